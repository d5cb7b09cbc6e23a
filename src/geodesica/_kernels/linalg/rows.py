"""Arithmetic on paired rows. NumPy is slow on short ones, and would need another pass to see that they are finite."""

import math
from typing import Any

import numpy as np

from geodesica._kernels.runtime.jit import inline, inline_with, kernel
from geodesica._kernels.runtime.pairing import flat, pair_up, paired_indices
from geodesica._kernels.runtime.threads import run_kernel
from geodesica._kernels.simd.lane_matrices import size_of
from geodesica._kernels.spd.spectral import order_of
from geodesica._typing import Array, Shape

_ENTRIES = 400_000
SUM, DIFFERENCE, DOT, SQUARED_GAP = range(4)


@inline_with("reassoc")
def plus(total: float, term: float) -> float:
    """An addition whose order is free, so that a long sum is vectorised while its terms are computed as written."""
    return total + term


@inline
def dot(a: Array, i: int, b: Array, j: int, n: int) -> float:
    """The product of the n entries from a[i] and from b[j] on."""
    total = 0.0
    for k in range(n):
        total = plus(total, a[np.uintp(i + k)] * b[np.uintp(j + k)])
    return total


@kernel
def _combine(
    start: int, stop: int, order: int | None, a: Array, repeats: int, b: Array, task: int, out: Array, doubt: Array
) -> None:
    n, sign = size_of(order), 1.0 if task == SUM else -1.0
    count = len(b) // n
    for item in range(start, stop):
        i, j = paired_indices(item, repeats, count)
        if task == DOT:
            out[np.uintp(item)] = dot(a, i * n, b, j * n, n)
        elif task == SQUARED_GAP:
            total = 0.0
            for k in range(n):
                gap = a[np.uintp(i * n + k)] - b[np.uintp(j * n + k)]
                total = plus(total, gap * gap)
            out[np.uintp(item)] = total
        else:
            for k in range(n):
                out[np.uintp(item * n + k)] = a[np.uintp(i * n + k)] + sign * b[np.uintp(j * n + k)]
    width, faults = 1 if task >= DOT else n, 0
    for k in range(start * width, stop * width):
        faults += not abs(out[np.uintp(k)]) < np.inf
    if faults:
        doubt[0] = 1


def run_on_rows(
    kernel: Any, entries: int, rows: Array, bases: Array, result: Shape, *options: Any
) -> tuple[Array, bool]:
    """A `result` for each row and its base, in tasks of about so many `entries`, and whether the input was clean."""
    n = bases.shape[-1]
    shape, rows, repeats, bases = pair_up(rows, 1, bases, 1)
    out, doubt, count = np.empty(shape + result), np.zeros(1), math.prod(shape)
    arguments = order_of(n), flat(rows), repeats, flat(bases), *options, out.ravel(), doubt
    run_kernel(kernel, count, entries // n + 1, *arguments)
    return out, count > 0 and not doubt[0]


def combine(a: Array, b: Array, task: int) -> tuple[Array, bool]:
    """The result along the last axis, and whether it shows that the rows were finite. The other axes broadcast."""
    if task != DIFFERENCE and b.size > a.size:
        a, b = b, a
    return run_on_rows(_combine, _ENTRIES, a, b, () if task >= DOT else a.shape[-1:], task)
