"""Symmetric matrices as vectors of the same length: the upper triangle, row by row, off-diagonal entries times √2."""

import math

import numpy as np

from geodesica._kernels.runtime.jit import inline, kernel
from geodesica._kernels.runtime.pairing import flat
from geodesica._kernels.runtime.patience import standing_in_for
from geodesica._kernels.runtime.threads import run_kernel
from geodesica._typing import Array, Shape

_ENTRIES = 400_000
_SQRT2 = math.sqrt(2)
_PACK, _UNPACK, _SYMMETRISE = range(3)


@inline
def _rewrite_items(start: int, stop: int, n: int, entries: Array, task: int, out: Array) -> None:
    for item in range(start, stop):
        corner, place = item * n * n, item * (n * (n + 1) // 2)
        for i in range(n):
            row, column, packed = corner + i * n, corner + i, place + i * n - i * (i + 1) // 2
            if task == _PACK:
                out[np.uintp(packed + i)] = entries[np.uintp(row + i)]
                for j in range(i + 1, n):
                    out[np.uintp(packed + j)] = _SQRT2 * entries[np.uintp(row + j)]
            elif task == _UNPACK:
                out[np.uintp(row + i)] = entries[np.uintp(packed + i)]
                for j in range(i + 1, n):
                    out[np.uintp(row + j)] = out[np.uintp(column + j * n)] = entries[np.uintp(packed + j)] / _SQRT2
            else:
                for j in range(i, n):
                    upper, lower = np.uintp(row + j), np.uintp(column + j * n)
                    out[upper] = out[lower] = 0.5 * entries[upper] + 0.5 * entries[lower]


@kernel
def _rewrite(start: int, stop: int, n: int, entries: Array, task: int, out: Array) -> None:
    if n == 3:  # unrolled
        _rewrite_items(start, stop, 3, entries, task, out)
    else:
        _rewrite_items(start, stop, n, entries, task, out)


def _rewritten_by_kernel(array: Array, task: int, n: int, item: Shape, result: Shape) -> Array:
    leading = array.shape[: -len(item)]
    out, entries = np.empty(leading + result), flat(np.asarray(array, float).reshape(leading + item))
    run_kernel(_rewrite, math.prod(leading), _ENTRIES // (n * n + 1) + 1, n, entries, task, out.ravel())
    return out


@standing_in_for(_rewritten_by_kernel)
def _rewritten(array: Array, task: int, n: int, item: Shape, result: Shape) -> Array:
    array, (i, j) = np.asarray(array, float), np.triu_indices(n)
    if task == _SYMMETRISE:
        return np.ascontiguousarray(0.5 * array + 0.5 * array.mT)
    if task == _PACK:
        return np.ascontiguousarray(array[..., i, j] * np.where(i == j, 1, _SQRT2))
    out = np.empty(array.shape[:-1] + result)
    out[..., i, j] = out[..., j, i] = array / np.where(i == j, 1, _SQRT2)
    return out


def pack(matrices: Array) -> Array:
    n = matrices.shape[-1]
    return _rewritten(matrices, _PACK, n, (n, n), (n * (n + 1) // 2,))


def unpack(coords: Array) -> Array:
    n = math.isqrt(2 * coords.shape[-1])
    return _rewritten(coords, _UNPACK, n, (n * (n + 1) // 2,), (n, n))


def symmetric_part(matrices: Array) -> Array:
    n = matrices.shape[-1]
    return _rewritten(matrices, _SYMMETRISE, n, (n, n), (n, n))
