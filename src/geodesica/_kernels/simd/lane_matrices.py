"""Steps on symmetric matrices, one per lane: factoring, whitening, and the spectrum of one relative to another."""

import numpy as np

from geodesica._kernels.runtime.jit import helper, inline
from geodesica._kernels.simd.lane_blocks import cholesky
from geodesica._kernels.simd.lane_eigen import eigh_2x2, eigh_3x3, eigh_any_size, normalise, orthogonalise_rows
from geodesica._kernels.simd.lanes import (
    Mask,
    Pack,
    Tile,
    any_lane,
    dot,
    log_shifted,
    maximum,
    minimum,
    splat,
    sqrt,
    tile_of,
    where,
)
from geodesica._typing import Array

# Scratch slots. FACTOR is the Cholesky factor L of BASE, and WHITENER its inverse.
TILES = 8
POINT, BASE, FACTOR, WHITENER, FRAME, VECTORS, MATRIX, WORK = range(TILES)


def whitening_limit(n: int) -> float:
    """The condition number of a whitened matrix past which its small eigenvalues must come from Cholesky factors."""
    return min(1e3 * n, 1e5)


_whitening_limit = inline(whitening_limit)


@inline
def size_of(order: int | None) -> int:
    """Kernels take `order=None` for 3×3 matrices, which compiles a version of their own with unrolled loops."""
    if order is None:
        return 3
    return order


@inline
def load(tile: Tile, lane: int, flat: Array, index: int, n: int) -> None:
    """Put matrix number `index` of a flattened stack into one lane."""
    for i in range(n):
        for j in range(n):
            tile[i, j, lane] = flat[np.uintp((index * n + i) * n + j)]


@inline
def symmetrise(tile: Tile, n: int) -> None:
    for i in range(n):
        for j in range(i):
            tile[i, j] = tile[j, i] = 0.5 * tile[i, j] + 0.5 * tile[j, i]


@inline
def factor_base(scratch: Array, n: int) -> None:
    """From BASE, fill FACTOR and the lower triangle of WHITENER."""
    base, factor, whitener = tile_of(scratch, BASE, n), tile_of(scratch, FACTOR, n), tile_of(scratch, WHITENER, n)
    symmetrise(base, n)
    cholesky(base, factor, n)
    for j in range(n):
        whitener[j, j] = factor[n, j]
        for i in range(j + 1, n):  # the upper triangle holds the transpose, so that each sum runs along a row
            whitener[i, j] = whitener[j, i] = -dot(factor, i, whitener, j, j, i) * factor[n, i]
            factor[j, i] = 0.0


@inline
def whiten(scratch: Array, n: int) -> None:
    """Replace the symmetric MATRIX by the lower triangle of L⁻¹·MATRIX·L⁻ᵀ."""
    matrix, whitener, work = tile_of(scratch, MATRIX, n), tile_of(scratch, WHITENER, n), tile_of(scratch, WORK, n)
    for i in range(n):
        for j in range(i + 1):
            work[i, j] = dot(whitener, i, matrix, j, 0, i + 1)
    for i in range(n):
        for j in range(i + 1):
            matrix[i, j] = dot(work, i, whitener, j, 0, j + 1)


@inline
def decompose(scratch: Array, order: int | None, with_vectors: bool) -> None:
    """Put the eigenvalues of MATRIX in row n of VECTORS, and FRAME times its eigenvectors above them."""
    n = size_of(order)
    matrix, vectors, frame = tile_of(scratch, MATRIX, n), tile_of(scratch, VECTORS, n), tile_of(scratch, FRAME, n)
    if with_vectors:
        for i in range(n):
            for j in range(n):
                vectors[i, j] = frame[i, j]
    if order is None:
        eigh_3x3(matrix, vectors, with_vectors)
    if order is not None:
        if n == 2:
            eigh_2x2(matrix, vectors, with_vectors)
        else:
            eigh_any_size(matrix, vectors, tile_of(scratch, WORK, n), n, with_vectors)


@inline
def relative_logs(scratch: Array, order: int | None, with_vectors: bool) -> None:
    """As `decompose`, for the logarithm of L⁻¹·POINT·L⁻ᵀ."""
    n = size_of(order)
    point, base = tile_of(scratch, POINT, n), tile_of(scratch, BASE, n)
    matrix, vectors = tile_of(scratch, MATRIX, n), tile_of(scratch, VECTORS, n)
    symmetrise(point, n)
    # Points that may be close are subtracted first, which is exact, and the logarithm adds the identity back.
    shift = where((point[0, 0] > 0.5 * base[0, 0]) & (point[0, 0] < 2.0 * base[0, 0]), 1.0, 0.0)
    for i in range(n):
        for j in range(n):
            matrix[i, j] = point[i, j] - shift * base[i, j]
    whiten(scratch, n)
    decompose(scratch, order, with_vectors)
    smallest = largest = vectors[n, 0]
    total = splat(0.0)
    for i in range(n):
        value = vectors[n, i]
        smallest, largest, total = minimum(value, smallest), maximum(value, largest), total + abs(value)
        vectors[n, i] = log_shifted(value, shift)
    smallest, largest = smallest + shift, largest + shift
    hard = ~((largest < _whitening_limit(n) * smallest) & (smallest > 1e-250) & (total < 1e250))
    if any_lane(hard):
        _logs_from_factors(scratch, n, hard)


@helper
def _logs_from_factors(scratch: Array, n: int, chosen: Mask) -> None:
    """Redo the `chosen` lanes from the singular values of L⁻¹·chol(POINT), which have half the range."""
    factor, columns = tile_of(scratch, WORK, n), tile_of(scratch, MATRIX, n)
    vectors, frame = tile_of(scratch, VECTORS, n), tile_of(scratch, FRAME, n)
    whitener = tile_of(scratch, WHITENER, n)
    cholesky(tile_of(scratch, POINT, n), factor, n)
    for i in range(n):
        for j in range(i + 1):
            total = splat(0.0)
            for k in range(j, i + 1):
                total += whitener[i, k] * factor[k, j]
            columns[i, j] = where(chosen, total, 1.0 if i == j else 0.0)
    log_size = log_shifted(normalise(columns, n), splat(0.0))
    for i in range(n):
        for j in range(i):
            columns[j, i], columns[i, j] = columns[i, j], splat(0.0)
    orthogonalise_rows(columns, n)
    for k in range(n):
        length = sqrt(dot(columns, k, columns, k, 0, n))
        vectors[n, k] = where(chosen, 2.0 * (log_shifted(length, splat(0.0)) + log_size), vectors[n, k])
        for i in range(n):
            vectors[i, k] = where(chosen, dot(frame, i, columns, k, 0, n) / length, vectors[i, k])


@inline
def recompose(scratch: Array, n: int) -> None:
    """Fill the lower triangle of MATRIX from the eigenvectors and eigenvalues in VECTORS."""
    vectors, matrix, work = tile_of(scratch, VECTORS, n), tile_of(scratch, MATRIX, n), tile_of(scratch, WORK, n)
    for i in range(n):
        for k in range(n):
            work[0, k] = vectors[i, k] * vectors[n, k]
        for j in range(i + 1):
            matrix[i, j] = dot(work, 0, vectors, j, 0, n)


@inline
def squared_norm(scratch: Array, n: int) -> Pack:
    """The sum of the squared eigenvalues in VECTORS."""
    vectors = tile_of(scratch, VECTORS, n)
    return dot(vectors, n, vectors, n, 0, n)


@inline
def set_identity(tile: Tile, n: int) -> None:
    for i in range(n):
        for j in range(n):
            tile[i, j] = 1.0 if i == j else 0.0
