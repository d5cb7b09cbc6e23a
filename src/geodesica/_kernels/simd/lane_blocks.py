"""Moving, multiplying and factoring matrices in lanes, with few loads and stores.

Matrices move a row of all lanes at a time, which stays in the nearest cache, and sums run over 2×2 blocks of entries.
"""

import numpy as np

from geodesica._kernels.runtime.jit import inline
from geodesica._kernels.simd.lanes import LANES, Pack, Tile, splat, sqrt
from geodesica._typing import Array


@inline
def choose(indices: Array, first: int, stop: int, repeats: int, period: int) -> None:
    """Give the lanes the numbers from `first` on, divided by `repeats`, modulo `period`. Spare ones repeat the last."""
    for lane in range(LANES):
        index = min(first + lane, stop - 1)
        index = index if repeats == 1 else index // repeats
        indices[lane] = index if index < period else index % period


@inline
def gather(tile: Tile, flat: Array, indices: Array, n: int) -> None:
    """Fill the lanes with these matrices of a flattened stack."""
    for i in range(n):
        for lane in range(LANES):
            row = (indices[lane] * n + i) * n
            for j in range(n):
                tile[i, j, lane] = flat[np.uintp(row + j)]


@inline
def scatter_symmetric(tile: Tile, out: Array, first: int, count: int, n: int) -> None:
    """Write `count` lanes to the rows of `out` from `first` on, given their lower triangles."""
    for i in range(n):
        for j in range(i + 1, n):
            tile[i, j] = tile[j, i]
        for lane in range(count):
            for j in range(n):
                out[np.uintp(first + lane), np.uintp(i * n + j)] = tile[i, j, lane]


@inline
def four_dots(a: Tile, i: int, i2: int, b: Tile, j: int, j2: int, stop: int) -> tuple[Pack, Pack, Pack, Pack]:
    """Products of the first `stop` entries of the rows (i, j), (i, j2), (i2, j) and (i2, j2)."""
    p = q = r = s = splat(0.0)
    for k in range(stop):
        upper, lower, left, right = a[i, k], a[i2, k], b[j, k], b[j2, k]
        p += upper * left
        q += upper * right
        r += lower * left
        s += lower * right
    return p, q, r, s


@inline
def times_transpose(a: Tile, b: Tile, out: Tile, n: int, lower_only: bool) -> None:
    """out = a·bᵀ. For odd n the last row is paired with itself."""
    for i in range(0, n, 2):
        i2 = min(i + 1, n - 1)
        for j in range(0, i + 1 if lower_only else n, 2):
            j2 = min(j + 1, n - 1)
            out[i, j], out[i, j2], out[i2, j], out[i2, j2] = four_dots(a, i, i2, b, j, j2, n)


@inline
def cholesky(matrix: Tile, factor: Tile, n: int) -> None:
    """Fill the lower triangle of `factor`, which may be `matrix`, and its row n with 1/diagonal. Failure gives NaN."""
    for i in range(0, n, 2):
        i2 = min(i + 1, n - 1)
        for j in range(0, i, 2):
            p, q, r, s = four_dots(factor, i, i2, factor, j, j + 1, j)
            p, r = (matrix[i, j] - p) * factor[n, j], (matrix[i2, j] - r) * factor[n, j]
            q = (matrix[i, j + 1] - q - p * factor[j + 1, j]) * factor[n, j + 1]
            s = (matrix[i2, j + 1] - s - r * factor[j + 1, j]) * factor[n, j + 1]
            factor[i, j], factor[i, j + 1], factor[i2, j], factor[i2, j + 1] = p, q, r, s
        p, _, r, s = four_dots(factor, i, i2, factor, i, i2, i)
        factor[i, i] = sqrt(matrix[i, i] - p)
        factor[n, i] = 1.0 / factor[i, i]
        if i2 > i:
            factor[i2, i] = r = (matrix[i2, i] - r) * factor[n, i]
            factor[i2, i2] = sqrt(matrix[i2, i2] - s - r * r)
            factor[n, i2] = 1.0 / factor[i2, i2]
