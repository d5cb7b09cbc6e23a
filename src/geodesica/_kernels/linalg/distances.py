"""All distances between two sets of rows. They are sums of squared differences, so close rows keep their accuracy."""

import math

import numpy as np

from geodesica._kernels.runtime.jit import inline, kernel
from geodesica._kernels.runtime.pairing import flat
from geodesica._kernels.runtime.threads import parallel_map, spans
from geodesica._kernels.simd.lanes import LANES, Pack, Tile, keep_alive, new_scratch, splat, sqrt, tile_of
from geodesica._typing import Array

_ENTRIES = 400_000
_SIDE = 16  # a tile of this side holds _DEPTH entries of LANES rows
_DEPTH = _SIDE * _SIDE
_PANEL = 2 * LANES


@inline
def _add_squares(sums: tuple[Pack, Pack], entry: float, left: Pack, right: Pack) -> tuple[Pack, Pack]:
    left, right = left - entry, right - entry
    return sums[0] + left * left, sums[1] + right * right


@inline
def _put(sums: tuple[Pack, Pack], tile: Tile, out: Array, place: int, count: int, resumed: bool, last: bool) -> None:
    """Add the sums to `count` entries of `out`, and take their roots if they are complete."""
    tile[0, 0], tile[0, 1] = sums
    if resumed:
        for lane in range(count):
            tile[0, 0, lane] += out[np.uintp(place + lane)]
    if last:
        tile[0, 0], tile[0, 1] = sqrt(tile[0, 0]), sqrt(tile[0, 1])
    if count == _PANEL:
        for lane in range(_PANEL):
            out[np.uintp(place + lane)] = tile[0, 0, lane]
    else:
        for lane in range(count):
            out[np.uintp(place + lane)] = tile[0, 0, lane]


@kernel
def _all_gaps(top: int, bottom: int, left: int, right: int, n: int, rows: Array, columns: Array, out: Array) -> None:
    """Fill a block of `out`. Four rows meet a panel of columns, one in each lane, in registers."""
    width, scratch = len(columns) // n, new_scratch(3, _SIDE)
    low, high, result = tile_of(scratch, 0, _SIDE), tile_of(scratch, 1, _SIDE), tile_of(scratch, 2, _SIDE)
    for first in range(left, right, _PANEL):
        count = min(_PANEL, right - first)
        for begin in range(0, n, _DEPTH):
            depth = min(_DEPTH, n - begin)
            for lane in range(LANES):
                one, other = min(first + lane, right - 1) * n + begin, min(first + LANES + lane, right - 1) * n + begin
                for k in range(depth):
                    low[0, k, lane], high[0, k, lane] = columns[np.uintp(one + k)], columns[np.uintp(other + k)]
            for i in range(top, bottom, 4):
                a, b = i * n + begin, min(i + 1, bottom - 1) * n + begin
                c, d = min(i + 2, bottom - 1) * n + begin, min(i + 3, bottom - 1) * n + begin
                p = q = r = s = (splat(0.0), splat(0.0))
                for k in range(depth):
                    x, y = low[0, k], high[0, k]
                    p, q = _add_squares(p, rows[np.uintp(a + k)], x, y), _add_squares(q, rows[np.uintp(b + k)], x, y)
                    r, s = _add_squares(r, rows[np.uintp(c + k)], x, y), _add_squares(s, rows[np.uintp(d + k)], x, y)
                place, resumed, last = i * width + first, begin > 0, begin + depth == n
                _put(p, result, out, place, count, resumed, last)
                if i + 1 < bottom:
                    _put(q, result, out, place + width, count, resumed, last)
                if i + 2 < bottom:
                    _put(r, result, out, place + 2 * width, count, resumed, last)
                if i + 3 < bottom:
                    _put(s, result, out, place + 3 * width, count, resumed, last)
    keep_alive(scratch)


def all_gaps(X: Array, Y: Array | None = None) -> Array:
    """The distances (len(X), len(Y)) between rows. Without `Y`, those within `X`."""
    n, other = X.shape[1], X if Y is None else Y
    out = np.empty((len(X), len(other)))
    arguments = n, flat(X), flat(other), out.ravel()
    if out.size * (n + 16) <= 4 * _ENTRIES:
        _all_gaps(0, len(X), 0, len(other), *arguments)
        return out
    mirrored = Y is None and n > 32  # shorter rows are compared twice sooner than a result is copied
    height = 128 if n > 32 else max(32, 2 * _ENTRIES // (len(other) * math.isqrt(n + 16)))

    def fill(block: tuple[slice, slice]) -> None:
        down, across = block
        _all_gaps(down.start, down.stop, across.start, across.stop, *arguments)
        if mirrored and down != across:
            out[across, down] = out[down, across].T

    downs = spans(len(X), height, _PANEL)
    acrosses = downs if mirrored else spans(len(other), 8192 if n <= 32 else 512, _PANEL)
    parallel_map(fill, [(down, across) for k, down in enumerate(downs) for across in acrosses[k * mirrored :]])
    return out
