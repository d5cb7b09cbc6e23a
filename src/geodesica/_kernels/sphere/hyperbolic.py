"""The logarithm of hyperbolic space, which checks its points on the way.

It leaves to the formulas all that is rounded or invalid, and bases that are far out on the hyperboloid.
"""

from typing import Any

import numpy as np

from geodesica._kernels.linalg.rows import dot, run_on_rows
from geodesica._kernels.runtime.jit import inline, kernel
from geodesica._kernels.runtime.pairing import paired_indices
from geodesica._kernels.simd.lane_matrices import size_of
from geodesica._kernels.simd.lanes import LANES, Tile, keep_alive, log_shifted, new_scratch, splat, sqrt, tile_of
from geodesica._typing import Array

SQUARED_NORM, TANGENT, COORDS, SEEN, BENDS = range(5)
"""A row of SEEN is sinh r times the direction, then cosh r. One of BENDS is the coordinates, then r² and r·coth r."""
_GAIN, _SHIFT, _SQUARE, _EXTRA, _RATIO, _COSH = range(6)


@inline
def _exact_margin(stack: Array, i: int, n: int) -> float:
    high, low = 1.0, 0.0
    for k in range(n):
        entry = stack[np.uintp(i + k)]
        leading = np.rint(entry * 2.0**25) / 2.0**25
        high, low = high - leading * leading, low + (entry - leading) * (entry + leading)
    return high - low


@inline
def _directions(
    start: int, count: int, n: int, points: Array, repeats: int, bases: Array, first: int, block: Tile
) -> bool:
    """sinh r times the direction is gain·(point − base) + shift·base, in the entries from `first` on."""
    n_bases, clean, last, xx, own = len(bases) // n, True, -1, 0.0, 0.0
    for item in range(count):
        i, j = paired_indices(start + item, repeats, n_bases)
        i, j = i * n, j * n
        if j != last:  # `own` is the base's time on the hyperboloid, and its 1 − |x|² in the ball
            last, xx = j, dot(bases, j + first, bases, j + first, n - first)
            own = bases[np.uintp(j)] if first else 1 - xx if xx < 0.99 else _exact_margin(bases, j, n)
            clean &= (own > 0) & (own < 20) & ((first == 0) | (abs(own * own - xx - 1) <= 2e-14 * own * own))
        yy = steps = along = 0.0
        if first:
            s = points[np.uintp(i)]
            for k in range(1, n):
                y, x = points[np.uintp(i + k)], bases[np.uintp(j + k)]
                yy, steps, along = yy + y * y, steps + (y - x) * (y - x), along + (y - x) * x
            clean &= (abs(s * s - yy - 1) <= 2e-14 * s * s) & (s > 0) & (s < 1e100)
            gain, shift = 1.0, (along * (s + own) - (steps + 2 * along) * (1 + own)) / ((1 + own) * (s + own))
            square, extra = steps + shift * (2 * along + shift * xx), along + shift * xx
        else:
            for k in range(n):
                y, x = points[np.uintp(i + k)], bases[np.uintp(j + k)]
                yy, steps = yy + y * y, steps + (y - x) * (y - x)
            theirs = 1 - yy if yy < 0.99 else _exact_margin(points, i, n)
            clean &= theirs > 0
            both = 2 / (own * theirs)
            gain, shift, square, extra = both * own, -both * steps, both * steps * (2 + both * steps), 0.5 * own
        group, lane = item // LANES, item % LANES
        block[_GAIN, group, lane], block[_SHIFT, group, lane] = gain, shift
        block[_SQUARE, group, lane], block[_EXTRA, group, lane] = square, extra
    return clean


@inline
def _log_rows(
    start: int, stop: int, n: int, points: Array, repeats: int, bases: Array, first: int, layout: int, out: Array
) -> bool:
    """Roots and logarithms, which are most of the work, are taken in lanes."""
    scratch, n_bases, clean, d = new_scratch(1, LANES), len(bases) // n, True, n - first
    block, width = tile_of(scratch, 0, LANES), n if layout == TANGENT else d + layout - COORDS
    for begin in range(start, stop, LANES * LANES):
        count = min(LANES * LANES, stop - begin)
        clean &= _directions(begin, count, n, points, repeats, bases, first, block)
        for group in range((count + LANES - 1) // LANES):
            squares = block[_SQUARE, group]
            sinh, cosh = sqrt(squares + 1e-300), sqrt(squares + 1.0)
            ratios = log_shifted(sinh + squares / (1.0 + cosh), splat(1.0)) / sinh
            block[_RATIO, group], block[_COSH, group], block[_SQUARE, group] = ratios, cosh, squares * ratios * ratios
        if layout == SQUARED_NORM:
            for item in range(count):
                out[np.uintp(begin + item)] = block[_SQUARE, item // LANES, item % LANES]
            continue
        for item in range(count):
            i, j = paired_indices(begin + item, repeats, n_bases)
            i, j, place, group, lane = i * n + first, j * n + first, (begin + item) * width, item // LANES, item % LANES
            ratio, shift, extra = block[_RATIO, group, lane], block[_SHIFT, group, lane], block[_EXTRA, group, lane]
            if layout == TANGENT and first:
                out[np.uintp(place)] = ratio * extra
                shift, place = shift + extra / (1 + bases[np.uintp(j - 1)]), place + 1
            elif layout == TANGENT:
                ratio *= extra
            elif layout == SEEN:
                out[np.uintp(place + d)], ratio = block[_COSH, group, lane], 1.0
            elif layout == BENDS:
                out[np.uintp(place + d)] = block[_SQUARE, group, lane]
                out[np.uintp(place + d + 1)] = ratio * block[_COSH, group, lane]
            gain, shift = ratio * block[_GAIN, group, lane], ratio * shift
            for k in range(d):
                x = bases[np.uintp(j + k)]
                out[np.uintp(place + k)] = gain * (points[np.uintp(i + k)] - x) + shift * x
    keep_alive(scratch)
    return clean


@kernel
def _log(
    start: int,
    stop: int,
    order: Any,
    points: Array,
    repeats: int,
    bases: Array,
    first: int,
    layout: int,
    out: Array,
    doubt: Array,
) -> None:
    if not _log_rows(start, stop, size_of(order), points, repeats, bases, first, layout, out):
        doubt[0] = 1.0


def log(points: Array, bases: Array, dim: int, layout: int) -> Array | None:
    """In the ball if points have `dim` entries, and on the hyperboloid if one more. None unless the input was clean."""
    n = bases.shape[-1]
    shape = [(), (n,), (dim,), (dim + 1,), (dim + 2,)][layout]
    rows, clean = run_on_rows(_log, 250_000, points, bases, shape, n - dim, layout)
    return rows if clean else None
