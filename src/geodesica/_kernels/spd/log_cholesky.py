"""Conversions between points, tangent vectors and log-Cholesky coordinates about a base, one matrix per lane.

With L·Lᵀ the base and K·Kᵀ the point, the coordinates are the lower triangle of K − L, column by column, with
log(K_jj / L_jj) on the diagonal.

Validating a point costs as much as converting it, so the two can share one pass. Given `limits`, the rank margin and
the tolerance for asymmetry, a point that fails them gives NaN.
"""

import math

import numpy as np

from geodesica._kernels.runtime.jit import frozen, inline, kernel
from geodesica._kernels.runtime.pairing import flat, pair_up
from geodesica._kernels.runtime.threads import parallel_map, run_kernel, spans
from geodesica._kernels.simd.lane_blocks import cholesky, choose, gather, scatter_symmetric
from geodesica._kernels.simd.lane_matrices import size_of, symmetrise
from geodesica._kernels.simd.lanes import (
    LANES,
    Mask,
    Pack,
    Tile,
    any_lane,
    dot,
    keep_alive,
    log_shifted,
    maximum,
    new_scratch,
    splat,
    sqrt,
    tile_of,
    where,
)
from geodesica._kernels.spd import spectral
from geodesica._kernels.spd.spectral_lanes import clears_margin, remove_asymmetry
from geodesica._typing import Array

POINT, TANGENT, COORDS, SQUARED_NORM = range(4)

_CLOSE = 1 / 16  # factors whose diagonals differ by less than this share would lose digits in a subtraction


Limits = tuple[float, float]
_TRUSTED = (0.0, math.inf)


def convert(items: Array, source: int, target: int, bases: Array, limits: Limits = _TRUSTED) -> Array:
    """Turn items of the kind `source` into the kind `target`. Leading axes broadcast."""
    n = bases.shape[-1]
    shape, items, repeats, bases = pair_up(items, 1 if source == COORDS else 2, bases)
    result_shape = [(n, n), (n, n), (n * (n + 1) // 2,), ()][target]
    out = np.empty((math.prod(shape), math.prod(result_shape)))
    if len(out):
        arguments = spectral.order_of(n), flat(items), repeats, flat(bases), source, target, limits, out
        run_kernel(_convert, len(out), 4 * spectral.chunk_size(n), *arguments)
    return out.reshape(shape + result_shape)


def moments(points: Array, weights: Array, base: Array, limits: Limits) -> tuple[Array, float]:
    """The weighted sums of the coordinates of points (N, n, n) and of their squared norms, without storing them."""
    n = len(base)

    def add_up(span: slice) -> Array:
        out = np.empty((LANES, n * (n + 1) // 2 + 1))
        _sum_coords(spectral.order_of(n), flat(points[span]), frozen(weights[span]), flat(base), limits, out)
        return out.sum(axis=0)

    total = np.sum(parallel_map(add_up, spans(len(points), 4 * spectral.chunk_size(n), LANES)), axis=0)
    return total[:-1], total[-1]


@kernel
def _convert(
    start: int,
    stop: int,
    order: int | None,
    items: Array,
    repeats: int,
    bases: Array,
    source: int,
    target: int,
    limits: Limits,
    out: Array,
) -> None:
    """Item k // repeats goes with base k modulo their number, and fills row k of `out`."""
    n = size_of(order)
    n_bases = len(bases) // (n * n)
    indices, scratch = np.empty(LANES, np.intp), new_scratch(5, n)
    base, factor, matrix = tile_of(scratch, 0, n), tile_of(scratch, 1, n), tile_of(scratch, 2, n)
    other, coords = tile_of(scratch, 3, n), tile_of(scratch, 4, n)
    for first in range(start, stop, LANES):
        count = min(LANES, stop - first)
        if first == start or n_bases > 1:
            choose(indices, first, stop, 1, n_bases)
            _factor_bases(base, factor, bases, indices, n)
        choose(indices, first, stop, repeats, stop)
        if source == COORDS:
            _gather_coords(coords, items, indices, n)
        else:
            gather(matrix, items, indices, n)

        if source == POINT:
            _from_point(matrix, base, factor, other, coords, limits, n)
        elif source == TANGENT:
            symmetrise(matrix, n)
            _factor_change(matrix, factor, factor, coords, splat(1.0) > 0.0, n)
            for i in range(n):
                coords[i, i] *= factor[n, i]

        if target == SQUARED_NORM:
            matrix[0, 0] = _squared_norm(coords, n)
            for lane in range(count):
                out[first + lane, 0] = matrix[0, 0, lane]
        elif target == COORDS:
            _scatter_coords(coords, out, first, count, n)
        else:
            if target == POINT:
                _to_point(coords, factor, matrix, count, n)
            else:
                _to_tangent(coords, factor, matrix, n)
            scatter_symmetric(matrix, out, first, count, n)
    keep_alive(scratch)


@kernel
def _sum_coords(order: int | None, points: Array, weights: Array, bases: Array, limits: Limits, out: Array) -> None:
    """Each lane fills a row of `out` with its share of `moments`."""
    n = size_of(order)
    indices, scratch = np.zeros(LANES, np.intp), new_scratch(6, n)
    base, factor, matrix = tile_of(scratch, 0, n), tile_of(scratch, 1, n), tile_of(scratch, 2, n)
    other, coords, sums = tile_of(scratch, 3, n), tile_of(scratch, 4, n), tile_of(scratch, 5, n)
    _factor_bases(base, factor, bases, indices, n)
    for i in range(n + 1):
        for j in range(n):
            sums[i, j] = 0.0
    for first in range(0, len(weights), LANES):
        choose(indices, first, len(weights), 1, len(weights))
        gather(matrix, points, indices, n)
        for lane in range(LANES):
            coords[n, 0, lane] = weights[first + lane] if first + lane < len(weights) else 0.0
        weight = coords[n, 0]
        _from_point(matrix, base, factor, other, coords, limits, n)
        sums[n, 0] += weight * _squared_norm(coords, n)
        for i in range(n):
            for j in range(i + 1):
                sums[i, j] += weight * coords[i, j]
    _scatter_coords(sums, out, 0, LANES, n)
    for lane in range(LANES):
        out[lane, -1] = sums[n, 0, lane]
    keep_alive(scratch)


@inline
def _factor_bases(base: Tile, factor: Tile, bases: Array, indices: Array, n: int) -> None:
    gather(base, bases, indices, n)
    symmetrise(base, n)
    cholesky(base, factor, n)


@inline
def _squared_norm(coords: Tile, n: int) -> Pack:
    total = splat(0.0)
    for i in range(n):
        total += dot(coords, i, coords, i, 0, i + 1)
    return total


@inline
def has_full_rank(point: Tile, factor: Tile, work: Tile, margin: float, n: int) -> Mask:
    """`clears_margin`, which can mostly be skipped: substitution with absolute values bounds the inverse factor."""
    size = splat(0.0)
    for i in range(n):
        total = sqrt(point[i, i])
        for j in range(i):
            total += abs(factor[i, j]) * work[0, j]
        work[0, i] = total * factor[n, i]
        size += work[0, i] * work[0, i]
    clear = 10 * margin * size < 1.0  # size exceeds the trace of the inverse correlation matrix
    if not any_lane(~clear):
        return clear
    for i in range(n):
        for j in range(i + 1):
            work[i, j] = point[i, j]
    return clears_margin(work, margin, n)


@inline
def _factor_change(difference: Tile, old: Tile, new: Tile, change: Tile, chosen: Mask, n: int) -> None:
    """In the chosen lanes, solve change·newᵀ + old·changeᵀ = difference for the lower triangular `change`.

    That is new − old, without cancellation. If both factors are the same, it is the differential of the factor.
    """
    for i in range(n):
        for j in range(i + 1):
            rest = difference[i, j] - dot(change, i, new, j, 0, j) - dot(old, i, change, j, 0, j)
            entry = (rest - old[i, j] * change[j, j]) * new[n, j] if j < i else rest / (old[i, i] + new[i, i])
            change[i, j] = where(chosen, entry, change[i, j])


@inline
def _from_point(point: Tile, base: Tile, factor: Tile, own_factor: Tile, coords: Tile, limits: Limits, n: int) -> None:
    margin, tolerance = limits
    valid = remove_asymmetry(point, n) <= tolerance
    cholesky(point, own_factor, n)
    if margin > 0:
        valid = valid & has_full_rank(point, own_factor, coords, margin, n)
    gap = splat(0.0)
    for i in range(n):
        for j in range(i + 1):
            coords[i, j] = own_factor[i, j] - factor[i, j]
        gap = maximum(abs(coords[i, i]) * factor[n, i], gap)
    close = gap < _CLOSE
    if any_lane(close):
        for i in range(n):
            for j in range(i + 1):
                point[i, j] -= base[i, j]
        _factor_change(point, factor, own_factor, coords, close, n)
    for i in range(n):
        ratio = where(close, coords[i, i], own_factor[i, i]) / factor[i, i]
        coords[i, i] = log_shifted(ratio, where(close, 1.0, 0.0))
    coords[0, 0] = where(valid, coords[0, 0], np.nan)


@inline
def _to_point(coords: Tile, factor: Tile, point: Tile, count: int, n: int) -> None:
    for i in range(n):
        for j in range(i):
            coords[i, j] += factor[i, j]
        for lane in range(count):
            coords[i, i, lane] = factor[i, i, lane] * math.exp(coords[i, i, lane])
        for j in range(i + 1):
            point[i, j] = dot(coords, i, coords, j, 0, j + 1)


@inline
def _to_tangent(coords: Tile, factor: Tile, vector: Tile, n: int) -> None:
    for i in range(n):
        coords[i, i] *= factor[i, i]
        for j in range(i + 1):
            vector[i, j] = dot(coords, i, factor, j, 0, j + 1) + dot(factor, i, coords, j, 0, j + 1)


@inline
def _column_offset(j: int, n: int) -> int:
    """Entry (i, j) is coordinate number i plus this."""
    return j * n - j * (j + 1) // 2


@inline
def _gather_coords(tile: Tile, coords: Array, indices: Array, n: int) -> None:
    for j in range(n):
        for lane in range(LANES):
            offset = indices[lane] * (n * (n + 1) // 2) + _column_offset(j, n)
            for i in range(j, n):
                tile[i, j, lane] = coords[np.uintp(offset + i)]


@inline
def _scatter_coords(tile: Tile, out: Array, first: int, count: int, n: int) -> None:
    for j in range(n):
        for lane in range(count):
            for i in range(j, n):
                out[np.uintp(first + lane), np.uintp(_column_offset(j, n) + i)] = tile[i, j, lane]
