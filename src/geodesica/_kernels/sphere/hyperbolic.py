"""The logarithm of hyperbolic space, which checks its points on the way.

It leaves to the formulas all that is rounded or invalid, and bases that are far out on the hyperboloid.
"""

import math
from typing import Any

import numpy as np

from geodesica._kernels.linalg.rows import run_on_rows
from geodesica._kernels.runtime.jit import inline, kernel
from geodesica._kernels.runtime.pairing import paired_indices
from geodesica._kernels.simd.lane_matrices import size_of
from geodesica._typing import Array

SQUARED_NORM, TANGENT, COORDS, SEEN, BENDS = range(5)
"""A row of SEEN is sinh r times the direction, then cosh r. One of BENDS is the coordinates, then r² and r·coth r."""


@inline
def _exact_margin(stack: Array, i: int, n: int) -> float:
    high, low = 1.0, 0.0
    for k in range(n):
        entry = stack[np.uintp(i + k)]
        leading = np.rint(entry * 2.0**25) / 2.0**25
        high, low = high - leading * leading, low + (entry - leading) * (entry + leading)
    return high - low


@inline
def _log_rows(
    start: int, stop: int, n: int, points: Array, repeats: int, bases: Array, first: int, layout: int, out: Array
) -> bool:
    """The direction is gain·(point − base) + shift·base, in the entries from `first` on."""
    n_bases, clean, d = len(bases) // n, True, n - first
    width = 1 if layout == SQUARED_NORM else n if layout == TANGENT else d + layout - COORDS
    for item in range(start, stop):
        i, j = paired_indices(item, repeats, n_bases)
        i, j, place = i * n, j * n, item * width
        yy = xx = steps = along = 0.0
        for k in range(first, n):
            y, x = points[np.uintp(i + k)], bases[np.uintp(j + k)]
            yy, xx, steps, along = yy + y * y, xx + x * x, steps + (y - x) * (y - x), along + (y - x) * x
        if first:
            s, t = points[np.uintp(i)], bases[np.uintp(j)]
            clean &= (abs(s * s - yy - 1) <= 2e-14 * s * s) & (abs(t * t - xx - 1) <= 2e-14 * t * t)
            clean &= (s > 0) & (s < 1e100) & (t > 0) & (t < 20)
            gain, shift = 1.0, (along * (s + t) - (steps + 2 * along) * (1 + t)) / ((1 + t) * (s + t))
            square = steps + shift * (2 * along + shift * xx)
            own = (along + shift * xx) / (1 + t)
        else:
            theirs = 1 - yy if yy < 0.99 else _exact_margin(points, i, n)
            t = own = 1 - xx if xx < 0.99 else _exact_margin(bases, j, n)
            clean &= (theirs > 0) & (own > 0)
            both = 2 / (own * theirs)
            gain, shift, square = both * own, -both * steps, 2 * both * steps * (1 + 0.5 * both * steps)
        cosh = math.sqrt(1 + square)
        if square < 1e-3:
            ratio = 1 + square * (-1 / 6 + square * (3 / 40 + square * (-15 / 336 + square * (105 / 3456))))
        else:
            sinh = math.sqrt(square)
            ratio = math.log(sinh + cosh) / sinh
        if layout == SQUARED_NORM:
            out[np.uintp(place)] = square * ratio * ratio
            continue
        if layout == TANGENT and first:
            out[np.uintp(place)], shift, place = ratio * own * (1 + t), shift + own, place + 1
        elif layout == TANGENT:
            ratio *= 0.5 * own
        elif layout == SEEN:
            out[np.uintp(place + d)], ratio = cosh, 1.0
        elif layout == BENDS:
            out[np.uintp(place + d)], out[np.uintp(place + d + 1)] = square * ratio * ratio, ratio * cosh
        gain, shift = ratio * gain, ratio * shift
        for k in range(d):
            x = bases[np.uintp(j + first + k)]
            out[np.uintp(place + k)] = gain * (points[np.uintp(i + first + k)] - x) + shift * x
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
    rows, clean = run_on_rows(_log, 80_000, points, bases, shape, n - dim, layout)
    return rows if clean else None
