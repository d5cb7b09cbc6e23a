"""Conversions between points, tangent vectors and log-Cholesky coordinates about a base, one matrix per lane.

With L·Lᵀ the base and K·Kᵀ the point, the coordinates are the lower triangle of K − L, column by column, with
log(K_jj / L_jj) on the diagonal.
"""

import math

import numpy as np

from geodesica._kernels import spd
from geodesica._kernels.jit import inline, kernel
from geodesica._kernels.lane_blocks import block_cholesky, choose, gather, scatter_symmetric
from geodesica._kernels.lane_matrices import size_of, symmetrise
from geodesica._kernels.lanes import (
    LANES,
    Mask,
    Tile,
    any_lane,
    dot,
    keep_alive,
    log_shifted,
    maximum,
    new_scratch,
    splat,
    tile_of,
    where,
)
from geodesica._kernels.pairing import flat, pair_up
from geodesica._kernels.threads import run_kernel
from geodesica._typing import Array

POINT, TANGENT, COORDS, SQUARED_NORM = range(4)

_CLOSE = 1 / 16  # factors whose diagonals differ by less than this share would lose digits in a subtraction


def convert(items: Array, source: int, target: int, bases: Array) -> Array:
    """Turn items of the kind `source` into the kind `target`. Leading axes broadcast."""
    n = bases.shape[-1]
    shape, items, repeats, bases = pair_up(items, 1 if source == COORDS else 2, bases)
    result_shape = [(n, n), (n, n), (n * (n + 1) // 2,), ()][target]
    out = np.empty((math.prod(shape), math.prod(result_shape)))
    if len(out):
        arguments = spd.order_of(n), flat(items), repeats, flat(bases), source, target, out
        run_kernel(_convert, len(out), 4 * spd.chunk_size(n), *arguments)
    return out.reshape(shape + result_shape)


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
            gather(base, bases, indices, n)
            symmetrise(base, n)
            block_cholesky(base, factor, n)
        choose(indices, first, stop, repeats, stop)
        if source == COORDS:
            _gather_coords(coords, items, indices, n)
        else:
            gather(matrix, items, indices, n)
            symmetrise(matrix, n)

        if source == POINT:
            _from_point(matrix, base, factor, other, coords, n)
        elif source == TANGENT:
            _factor_change(matrix, factor, factor, coords, splat(1.0) > 0.0, n)
            for i in range(n):
                coords[i, i] *= factor[n, i]

        if target == SQUARED_NORM:
            total = splat(0.0)
            for i in range(n):
                total += dot(coords, i, coords, i, 0, i + 1)
            matrix[0, 0] = total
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
def _from_point(point: Tile, base: Tile, factor: Tile, own_factor: Tile, coords: Tile, n: int) -> None:
    block_cholesky(point, own_factor, n)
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
