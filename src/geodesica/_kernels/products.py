"""Products of stacks of square matrices, some so small that a call to BLAS costs more than the arithmetic."""

import numpy as np

from geodesica._kernels import spd
from geodesica._kernels.jit import kernel
from geodesica._kernels.lane_matrices import size_of
from geodesica._kernels.pairing import flat
from geodesica._typing import Array

_LARGEST_IN_LOOPS = 4


def product(a: Array, b: Array) -> Array:
    """a @ b for stacks (count, n, n), of which either may have length 1."""
    n = a.shape[-1]
    if len(b) == 1 and a.flags.c_contiguous:
        return (a.reshape(-1, n) @ b[0]).reshape(a.shape)
    if n > _LARGEST_IN_LOOPS:
        return a @ b
    out = np.empty((max(len(a), len(b)), n, n))
    _multiply(spd.order_of(n), *_entries(a), *_entries(b), out)
    return out


def _entries(stack: Array) -> tuple[Array, int, int, int]:
    """The entries, and the steps between matrices, rows and columns. A transposed stack is not copied."""
    n = stack.shape[-1]
    step = n * n if len(stack) > 1 else 0
    return (flat(stack.mT), step, 1, n) if stack.strides[1] < stack.strides[2] else (flat(stack), step, n, 1)


@kernel
def _multiply(
    order: int | None,
    a: Array,
    a_step: int,
    a_row: int,
    a_column: int,
    b: Array,
    b_step: int,
    b_row: int,
    b_column: int,
    out: Array,
) -> None:
    n = size_of(order)
    for item in range(len(out)):
        for i in range(n):
            for j in range(n):
                left, right, total = item * a_step + i * a_row, item * b_step + j * b_column, 0.0
                for k in range(n):
                    total += a[np.uintp(left + k * a_column)] * b[np.uintp(right + k * b_row)]
                out[item, i, j] = total
