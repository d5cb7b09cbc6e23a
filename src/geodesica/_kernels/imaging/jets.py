"""Filtering onto another grid, and the derivatives of a spline at any point."""

import math

import numpy as np

from geodesica._kernels.runtime.jit import frozen, kernel
from geodesica._kernels.runtime.threads import run_kernel
from geodesica._kernels.simd.lanes import keep_alive, new_scratch, splat, tile_of
from geodesica._typing import Array

TAPS = 8  # of a B-spline of degree 7. The third derivatives of a quintic one ripple by 1%.
VARIANCE = TAPS / 12
ORDERS = np.array(sorted((order for order in np.ndindex(5, 5, 5) if sum(order) <= 4), key=sum))
"""How often each entry of a jet is differentiated along each axis. The first 20 go up to the third order."""
ENTRIES = np.zeros((5, 5, 5), np.int64)
"""The place of each of those in a jet."""
ENTRIES[tuple(ORDERS.T)] = range(len(ORDERS))


def _pieces() -> Array:
    """The polynomials that weigh each tap, and their derivatives: (power, derivative and tap)."""
    pieces = np.zeros((TAPS, 5, TAPS))
    for tap in range(TAPS):
        terms = [(-1) ** k * math.comb(TAPS, k) * np.poly([tap + k + 1 - TAPS] * (TAPS - 1)) for k in range(TAPS - tap)]
        for order in range(5):
            pieces[order:, order, tap] = np.polyder(np.sum(terms, axis=0), order) / math.factorial(TAPS - 1)
    return pieces.reshape(TAPS, -1)


_PIECES = _pieces()


@kernel
def _filter_rows(start: int, stop: int, rows: Array, first: Array, step: float, table: Array, out: Array) -> None:
    phases, taps, length, count = len(table) - 1, table.shape[1], rows.shape[1], out.shape[1]
    line, weights, lows = np.empty(length + 2 * taps), np.empty((count, taps)), np.empty(count, np.int64)
    for row in range(start, stop):
        if row == start or first[row] != first[row - 1]:
            for i in range(count):
                place = min(max(first[row] + i * step, -1.0), length) + taps // 2 + 1
                lows[i] = int(place)
                phase = int((place - lows[i]) * phases)
                share = (place - lows[i]) * phases - phase
                for k in range(taps):
                    weights[i, k] = (1 - share) * table[np.uintp(phase), k] + share * table[np.uintp(phase + 1), k]
        for i in range(len(line)):
            line[i] = rows[row, min(max(i - taps, 0), length - 1)]
        for i in range(count):
            even = odd = 0.0
            for k in range(0, taps, 2):
                even += weights[i, np.uintp(k)] * line[np.uintp(lows[i] + k)]
                odd += weights[i, np.uintp(k + 1)] * line[np.uintp(lows[i] + k + 1)]
            out[row, i] = even + odd


def filter_rows(rows: Array, first: Array, step: float, count: int, table: Array) -> Array:
    """Each of the float32 `rows`, continued by its ends, filtered at `count` places from its own `first` on.

    `table` holds an even number of taps for even steps from a sample to the next. The first is tap `taps // 2 - 1`.
    """
    out = np.empty((len(rows), count), np.float32)
    run_kernel(_filter_rows, len(rows), 2048, frozen(rows), frozen(first), float(step), frozen(table), out)
    return out


@kernel
def _jets(start: int, stop: int, volume: Array, points: Array, pieces: Array, entries: Array, out: Array) -> None:
    orders = 4 if len(out) == 20 else 5
    # The taps along the last axis lie side by side in the lanes, of which there are as many.
    scratch, corner = new_scratch(4, TAPS), np.empty(3, np.int64)
    table, weights = tile_of(scratch, 0, TAPS), tile_of(scratch, 1, TAPS)
    patch, plane = tile_of(scratch, 2, TAPS), tile_of(scratch, 3, TAPS)
    for power in range(TAPS):
        for m in range(5 * TAPS):
            table[power, m // TAPS, m % TAPS] = pieces[power, m]
    for item in range(start, stop):
        for axis in range(3):
            place = min(max(points[axis, item], TAPS // 2 - 1.0), volume.shape[axis] - TAPS // 2 - 1e-9)
            corner[axis] = int(place) - TAPS // 2 + 1
            for order in range(orders):
                weight = splat(0.0)
                for power in range(TAPS):
                    weight = weight * (place - int(place)) + table[power, order]
                weights[axis, order] = weight
        x, y, z = corner[0], corner[1], corner[2]
        for a in range(TAPS):
            for b in range(TAPS):
                for c in range(TAPS):
                    patch[a, b, c] = volume[np.uintp(x + a), np.uintp(y + b), np.uintp(z + c)]
        for i in range(orders):
            for b in range(TAPS):
                total = splat(0.0)
                for a in range(TAPS):
                    total += weights[0, i, a] * patch[a, b]
                plane[0, b] = total
            for j in range(orders - i):
                line = splat(0.0)
                for b in range(TAPS):
                    line += weights[1, j, b] * plane[0, b]
                for k in range(orders - i - j):
                    plane[1, 0] = line * weights[2, k]
                    value = 0.0
                    for c in range(TAPS // 2):
                        value += plane[1, 0, c] + plane[1, 0, c + TAPS // 2]
                    out[np.uintp(entries[i, j, k]), item] = value
    keep_alive(scratch)


def jets(volume: Array, points: Array, fourth: bool = False) -> Array:
    """The derivatives (20 or 35, N), at finite indices (3, N), of the spline with the float32 coefficients `volume`."""
    out = np.empty((35 if fourth else 20, points.shape[1]))
    run_kernel(_jets, out.shape[1], 4096, frozen(volume), frozen(np.asarray(points, float)), _PIECES, ENTRIES, out)
    return out
