"""Bures–Wasserstein maps of small matrices, for which BLAS spends more on calls than on arithmetic.

Item k // repeats goes with base k modulo their number. A base comes with its eigenvectors as rows, and its eigenvalues.
"""

import numpy as np

from geodesica._kernels.linalg.products import transform
from geodesica._kernels.runtime.jit import inline, kernel
from geodesica._kernels.simd.lane_blocks import choose, gather, scatter_symmetric, times_transpose
from geodesica._kernels.simd.lane_matrices import (
    BASE,
    FRAME,
    MATRIX,
    POINT,
    TILES,
    VECTORS,
    WORK,
    decompose,
    set_identity,
    size_of,
    symmetrise,
)
from geodesica._kernels.simd.lanes import (
    LANES,
    Tile,
    dot,
    keep_alive,
    maximum,
    minimum,
    new_scratch,
    splat,
    sqrt,
    tile_of,
    where,
)
from geodesica._typing import Array

SQUARED_NORM, LIFT, TANGENT = range(3)
PRODUCT_LIMIT = 1e7  # the condition number past which a plain eigensolver leaves too few digits in small eigenvalues


@inline
def _load_frame(base: Tile, rows: Tile, columns: Tile, frames: tuple[Array, ...], indices: Array, n: int) -> None:
    """Row n of `base` gets the eigenvalues, and row n of `rows` their roots."""
    gather(base, frames[0], indices, n)
    gather(rows, frames[2], indices, n)
    symmetrise(base, n)
    for i in range(n):
        for lane in range(LANES):
            base[n, i, lane] = frames[1][np.uintp(indices[lane] * n + i)]
        rows[n, i] = sqrt(base[n, i])
        for j in range(n):
            columns[i, j] = rows[j, i]


@kernel
def exp_map(
    start: int,
    stop: int,
    order: int | None,
    vectors: Array,
    repeats: int,
    frames: tuple[Array, ...],
    layout: int,
    out: Array,
) -> None:
    """`layout` says whether the vectors are TANGENT, or each a LIFT."""
    n = size_of(order)
    n_bases, indices, scratch = len(frames[1]) // n, np.empty(LANES, np.intp), new_scratch(7, n)
    base, gain = tile_of(scratch, 0, n), tile_of(scratch, 1, n)
    rows, columns = tile_of(scratch, 2, n), tile_of(scratch, 3, n)
    vector, lift, work = tile_of(scratch, 4, n), tile_of(scratch, 5, n), tile_of(scratch, 6, n)
    for first in range(start, stop, LANES):
        if first == start or n_bases > 1:
            choose(indices, first, stop, 1, n_bases)
            _load_frame(base, rows, columns, frames, indices, n)
            for i in range(n):
                for j in range(n):
                    gain[i, j] = rows[n, i] / (base[n, i] + base[n, j])
        choose(indices, first, stop, repeats, stop)
        if layout == LIFT:
            gather(lift, vectors, indices, n)
            for i in range(n):
                lift[i, i] += rows[n, i]
        else:
            gather(vector, vectors, indices, n)
            symmetrise(vector, n)
            times_transpose(rows, vector, work, n, False)
            times_transpose(work, rows, lift, n, True)
            for i in range(n):
                for j in range(i + 1):
                    lift[i, j], lift[j, i] = lift[i, j] * gain[i, j], lift[i, j] * gain[j, i]
        times_transpose(columns, lift, work, n, False)
        times_transpose(work, work, lift, n, True)
        if layout == TANGENT:
            for i in range(n):
                for j in range(i + 1):
                    lift[i, j] = lift[i, j] + vector[i, j] + base[i, j]
        scatter_symmetric(lift, out, first, min(LANES, stop - first), n)
    keep_alive(scratch)


@kernel
def log_map(
    start: int,
    stop: int,
    order: int | None,
    points: Array,
    repeats: int,
    frames: tuple[Array, ...],
    layout: int,
    out: Array,
) -> None:
    """The steps of `bures._turned_lifts`. A row of `out` starts with NaN where that would need singular values."""
    n = size_of(order)
    n_bases, indices, scratch = len(frames[1]) // n, np.empty(LANES, np.intp), new_scratch(TILES + 3, n)
    base, excess, matrix = tile_of(scratch, BASE, n), tile_of(scratch, POINT, n), tile_of(scratch, MATRIX, n)
    vectors, work, rows = tile_of(scratch, VECTORS, n), tile_of(scratch, WORK, n), tile_of(scratch, TILES, n)
    columns, scaled = tile_of(scratch, TILES + 1, n), tile_of(scratch, TILES + 2, n)
    set_identity(tile_of(scratch, FRAME, n), n)
    for first in range(start, stop, LANES):
        count = min(LANES, stop - first)
        if first == start or n_bases > 1:
            choose(indices, first, stop, 1, n_bases)
            _load_frame(base, rows, columns, frames, indices, n)
            _scale_rows(rows, scaled, n)
        choose(indices, first, stop, repeats, stop)
        gather(excess, points, indices, n)
        _square_of_product(base, rows, scaled, excess, matrix, work, n)
        decompose(scratch, order, True)

        least, total, square = vectors[n, 0], splat(0.0), splat(0.0)
        for k in range(n):
            least, total = minimum(vectors[n, k], least), total + vectors[n, k]
            vectors[n, k] = sqrt(abs(vectors[n, k]))
            for i in range(n):
                matrix[k, i] = vectors[i, k]
        times_transpose(excess, matrix, work, n, False)
        for j in range(n):
            for k in range(n):
                work[j, k] /= (vectors[n, k] + scaled[n, j] * rows[n, j]) * scaled[n, j]
            square += dot(work, j, work, j, 0, n)
        failure = where(least * (n * PRODUCT_LIMIT) >= total, 0.0, np.nan)

        if layout == SQUARED_NORM:
            work[0, 0] = square + failure
            for lane in range(count):
                out[first + lane, 0] = work[0, 0, lane]
            continue
        times_transpose(vectors, work, matrix, n, False)
        matrix[0, 0] += failure
        if layout == LIFT:
            for lane in range(count):
                for i in range(n):
                    for j in range(n):
                        out[np.uintp(first + lane), np.uintp(i * n + j)] = matrix[i, j, lane]
        else:
            for i in range(n):
                for j in range(i + 1):
                    matrix[i, j] = matrix[j, i] = rows[n, i] * matrix[i, j] + rows[n, j] * matrix[j, i]
            transform(columns, matrix, work, n)
            scatter_symmetric(matrix, out, first, count, n)
    keep_alive(scratch)


@inline
def _scale_rows(rows: Tile, scaled: Tile, n: int) -> None:
    """Multiply each eigenvector by its root over the largest. Those ratios go in row n."""
    largest = splat(0.0)
    for i in range(n):
        largest = maximum(rows[n, i], largest)
    for i in range(n):
        scaled[n, i] = rows[n, i] / largest
        for j in range(n):
            scaled[i, j] = scaled[n, i] * rows[i, j]


@inline
def _square_of_product(base: Tile, rows: Tile, scaled: Tile, point: Tile, square: Tile, work: Tile, n: int) -> None:
    """Put S² in `square`, and replace `point` by S² − Λ²."""
    symmetrise(point, n)
    trace = base_trace = splat(0.0)
    for i in range(n):
        trace, base_trace = trace + point[i, i], base_trace + base[n, i]
    shift = where((trace > 0.5 * base_trace) & (trace < 2.0 * base_trace), 1.0, 0.0)
    for i in range(n):
        for j in range(n):
            point[i, j] -= shift * base[i, j]
    transform(scaled, point, work, n)
    for i in range(n):
        for j in range(i):
            square[i, j] = square[j, i] = point[j, i] = point[i, j]
        own = scaled[n, i] * rows[n, i]
        square[i, i], point[i, i] = point[i, i] + shift * own * own, point[i, i] - (1.0 - shift) * own * own
