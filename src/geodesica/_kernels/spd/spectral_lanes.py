"""Kernels for stacks of small symmetric matrices. Stacks come flattened; `order` is their size, or None for 3."""

import math

import numpy as np

from geodesica._kernels.runtime.jit import inline, kernel
from geodesica._kernels.simd.lane_blocks import cholesky, choose, gather
from geodesica._kernels.simd.lane_matrices import (
    BASE,
    FACTOR,
    FRAME,
    MATRIX,
    POINT,
    TILES,
    VECTORS,
    WORK,
    decompose,
    factor_base,
    recompose,
    relative_logs,
    set_identity,
    size_of,
    squared_norm,
    symmetrise,
    whiten,
)
from geodesica._kernels.simd.lanes import (
    LANES,
    Mask,
    Pack,
    Tile,
    keep_alive,
    maximum,
    new_scratch,
    splat,
    sqrt,
    tile_of,
    where,
)
from geodesica._typing import Array

# What is done to the eigenvalues of the whitened matrix. WHITE_EXP and PLAIN take a matrix that is white already.
LOG, EXP, WHITE_EXP, PLAIN = range(4)
# The frame F in the result F·f(W)·Fᵀ: the identity, the base's Cholesky factor, or one given for each base.
WHITE, AMBIENT, GIVEN = range(3)
# What is written: Σ f(λ)²; the values f(λ); the rows of (F·U)ᵀ, then those values; the packed matrix; the matrix.
SQUARED_NORM, VALUES, SPECTRUM, PACKED, FULL = range(5)

_SQRT2 = math.sqrt(2)


@inline
def remove_asymmetry(matrix: Tile, n: int) -> Pack:
    """Symmetrise the lower triangle, and return how asymmetric the correlation matrix was."""
    asymmetry = splat(0.0)
    for i in range(n):
        matrix[n, i] = 1.0 / sqrt(matrix[i, i])
        for j in range(i):
            below, above = matrix[i, j], matrix[j, i]
            asymmetry = maximum(abs(below - above) * matrix[n, i] * matrix[n, j], asymmetry)
            matrix[i, j] = 0.5 * below + 0.5 * above
    return asymmetry


@inline
def clears_margin(matrix: Tile, margin: float, n: int) -> Mask:
    """Whether all eigenvalues of the correlation matrix exceed `margin`. The matrix is overwritten."""
    for i in range(n):
        matrix[i, i] -= margin * matrix[i, i]
    cholesky(matrix, matrix, n)
    return matrix[n - 1, n - 1] > 0.0  # any NaN reaches the last pivot


@kernel
def measure_asymmetry(start: int, stop: int, order: int | None, flat: Array, margin: float, out: Array) -> None:
    """Asymmetry of each correlation matrix, or infinity unless its eigenvalues all exceed `margin`."""
    n = size_of(order)
    indices, scratch = np.empty(LANES, np.intp), new_scratch(1, n)
    matrix = tile_of(scratch, 0, n)
    for first in range(start, stop, LANES):
        choose(indices, first, stop, 1, stop)
        gather(matrix, flat, indices, n)
        asymmetry = remove_asymmetry(matrix, n)
        matrix[0, 0] = where(clears_margin(matrix, margin, n), asymmetry, np.inf)
        for lane in range(min(LANES, stop - first)):
            out[first + lane] = matrix[0, 0, lane]
    keep_alive(scratch)


@kernel
def map_spectra(
    start: int,
    stop: int,
    order: int | None,
    matrices: Array,
    repeats: int,
    bases: Array,
    frames: Array,
    function: int,
    frame: int,
    layout: int,
    out: Array,
) -> None:
    """Item k pairs matrix k // repeats with base k modulo their number, and fills row k of `out`."""
    n = size_of(order)
    n_bases = len(bases) // (n * n)
    with_vectors = layout >= SPECTRUM
    indices, scratch = np.empty(LANES, np.intp), new_scratch(TILES, n)
    source = tile_of(scratch, POINT if function == LOG else MATRIX, n)
    base, factor, frame_tile = tile_of(scratch, BASE, n), tile_of(scratch, FACTOR, n), tile_of(scratch, FRAME, n)
    vectors = tile_of(scratch, VECTORS, n)
    set_identity(frame_tile, n)
    for first in range(start, stop, LANES):
        count = min(LANES, stop - first)
        if first == start or n_bases > 1:
            choose(indices, first, stop, 1, n_bases)
            gather(base, bases, indices, n)
            if frame == GIVEN:
                gather(frame_tile, frames, indices, n)
            factor_base(scratch, n)
            if frame == AMBIENT:
                for i in range(n):
                    for j in range(n):
                        frame_tile[i, j] = factor[i, j]
        choose(indices, first, stop, repeats, stop)
        gather(source, matrices, indices, n)

        if function == LOG:
            relative_logs(scratch, order, with_vectors)
        else:
            symmetrise(source, n)
            if function == EXP:
                whiten(scratch, n)
            decompose(scratch, order, with_vectors)
            if function != PLAIN:
                for i in range(n):
                    for lane in range(count):
                        vectors[n, i, lane] = math.exp(vectors[n, i, lane])
        _write(scratch, n, layout, out, first, count)
    keep_alive(scratch)


@inline
def _write(scratch: Array, n: int, layout: int, out: Array, first: int, count: int) -> None:
    vectors, matrix, work = tile_of(scratch, VECTORS, n), tile_of(scratch, MATRIX, n), tile_of(scratch, WORK, n)
    if layout == SQUARED_NORM:
        work[0, 0] = squared_norm(scratch, n)
        for lane in range(count):
            out[first + lane, 0] = work[0, 0, lane]
    elif layout <= SPECTRUM:
        rows = n if layout == SPECTRUM else 0
        for lane in range(count):
            for k in range(n):
                out[first + lane, np.uintp(rows * n + k)] = vectors[n, k, lane]
                for i in range(rows):
                    out[first + lane, np.uintp(k * n + i)] = vectors[i, k, lane]
    else:
        recompose(scratch, n)
        for lane in range(count):
            position = 0
            for j in range(n):
                for i in range(j, n):
                    entry = matrix[i, j, lane]
                    if layout == PACKED:
                        out[first + lane, np.uintp(position)] = entry if i == j else _SQRT2 * entry
                        position += 1
                    else:
                        out[first + lane, np.uintp(i * n + j)] = out[first + lane, np.uintp(j * n + i)] = entry


@kernel
def checked_squared_distance(order: int | None, a: Array, b: Array, margin: float, tolerance: float) -> float:
    """Validate and compare one pair in a single call, since calls are what it costs. NaN if either is in doubt."""
    out = np.empty((2, 1))
    number = np.intp  # plain integers: literals would compile the kernels a second time
    measure_asymmetry(number(0), number(1), order, a, margin, out[0])
    measure_asymmetry(number(0), number(1), order, b, margin, out[1])
    if out[0, 0] > tolerance or out[1, 0] > tolerance:
        return np.nan
    map_spectra(number(0), number(1), order, a, number(1), b, b, number(LOG), number(WHITE), number(SQUARED_NORM), out)
    return float(out[0, 0])
