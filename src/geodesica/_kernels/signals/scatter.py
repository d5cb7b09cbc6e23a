"""Sample covariances of epochs (N, channels, time), and their shrinkage. Here the lanes of a pack run along time."""

import numpy as np

from geodesica._kernels.runtime.jit import inline, kernel
from geodesica._kernels.simd.lanes import LANES, Pack, Tile, keep_alive, splat, tile_of
from geodesica._typing import Array

_PACKS = 65  # of a row at a time, so that the rows of a block stay in the cache
FAINTEST = 1e-8  # the share of its usual variance below which a channel is dead: a flat one still rings after a filter
_LEAST_VARIANCE = 1e-200  # below which products would underflow
_LEAST_INTENSITY = 1e-9


@inline
def _total(spare: Tile, pack: Pack) -> float:
    spare[0, 0] = pack
    first = (spare[0, 0, 0] + spare[0, 0, 4]) + (spare[0, 0, 2] + spare[0, 0, 6])
    return first + (spare[0, 0, 1] + spare[0, 0, 5]) + (spare[0, 0, 3] + spare[0, 0, 7])


@inline
def _add_products(rows: Tile, i: int, j: int, packs: int, spare: Tile, sums: Array) -> None:
    """Those of rows i and i + 1 with rows j to j + 3. Eight sums keep the multipliers busy, and fit in registers."""
    a = b = c = d = e = f = g = h = splat(0.0)
    for k in range(packs):
        upper, lower = rows[i, k], rows[i + 1, k]
        w, x, y, z = rows[j, k], rows[j + 1, k], rows[j + 2, k], rows[j + 3, k]
        a, b, c, d = a + upper * w, b + upper * x, c + upper * y, d + upper * z
        e, f, g, h = e + lower * w, f + lower * x, g + lower * y, h + lower * z
    for place, pack in enumerate((a, b, c, d, e, f, g, h)):
        sums[i + place // 4, j + place % 4] += _total(spare, pack)


@kernel
def sample_covariances(epochs: Array, out: Array) -> bool:
    """Fill `out`, and say whether it is finite. Each series is taken from its first value, so a flat one gives 0."""
    count, n, length = epochs.shape
    height = (n + 3) // 4 * 4
    scratch, small = np.zeros((height * _PACKS + 1) * LANES), np.empty(2 * LANES)
    rows, spare = tile_of(scratch, 0, _PACKS), tile_of(small, 0, 1)
    sums, means, check = np.zeros((height, height)), np.empty(n), 0.0
    for index in range(count):
        for i in range(n):
            means[i] = 0.0
            for j in range(i + 1):
                sums[i, j] = 0.0
        for start in range(0, length, _PACKS * LANES):
            size = min(_PACKS * LANES, length - start)
            packs = (size + LANES - 1) // LANES
            for i in range(n):
                first, total = np.float64(epochs[index, i, 0]), splat(0.0)
                rows[i, packs - 1] = 0.0
                for t in range(size):
                    rows[i, 0, t] = epochs[index, i, np.uintp(start + t)] - first
                for k in range(packs):
                    total += rows[i, k]
                means[i] += _total(spare, total) / length
            for j in range(0, n, 4):
                for i in range(j, n, 2):
                    _add_products(rows, i, j, packs, spare, sums)
        for i in range(n):
            for j in range(i + 1):
                out[index, i, j] = out[index, j, i] = sums[i, j] * (1 / length) - means[i] * means[j]
            check += 0.0 * out[index, i, i]
    keep_alive(scratch)
    keep_alive(small)
    return check == 0


@kernel
def fourth_moments(epochs: Array, means: Array, precisions: Array, out: Array) -> None:
    """The mean over time of the squared sum over channels of (value − mean)²·precision."""
    count, n, length = epochs.shape
    squares = np.zeros(length)
    for index in range(count):
        for i in range(n):
            mean, precision = means[index, i], precisions[index, i]
            for t in range(length):
                squares[t] += (epochs[index, i, t] - mean) ** 2 * precision
        total = 0.0
        for t in range(length):
            total, squares[t] = total + squares[t] ** 2, 0.0
        out[index] = total / length


@kernel
def live_precisions(matrices: Array, usual: Array, out: Array) -> None:
    """1/variance, or 0 for a dead channel: one whose `usual` variance is negative, or that is very faint here."""
    count, n, _ = matrices.shape
    for index in range(count):
        floor = 0.0
        for i in range(n):
            floor = max(floor, FAINTEST * min(matrices[index, i, i].real / usual[i], 1.0))  # less if all are faint
        for i in range(n):
            variance = matrices[index, i, i].real
            out[index, i] = 1 / variance if variance / usual[i] > floor and variance > _LEAST_VARIANCE else 0.0


@kernel
def shrink(matrices: Array, precisions: Array, usual: Array, dof: float, fourth: Array) -> None:
    """Move real or complex matrices towards their diagonals, in place. Dead channels get their `usual` variance.

    The intensity is for their correlations, of `dof` samples: Ledoit and Wolf's if `fourth` has moments, else OAS.
    """
    count, n, _ = matrices.shape
    columns = np.zeros(n)
    for index in range(count):
        live, squares = 0, 0.0  # the latter sums the squared correlations off the diagonal
        for i in range(n):
            live += precisions[index, i] > 0
            for j in range(i):
                entry = matrices[index, i, j]
                columns[j] += (entry.real * precisions[index, i]) * entry.real
                columns[j] += (entry.imag * precisions[index, i]) * entry.imag if np.iscomplexobj(matrices) else 0.0
        for j in range(n):
            squares, columns[j] = squares + 2 * columns[j] * precisions[index, j], 0.0
        noise = (fourth[index] - squares - live) / dof if len(fourth) else (squares + live + live**2) / (dof + 1)
        kept = 1 - max(noise / squares, _LEAST_INTENSITY) if noise < squares else 0.0
        for i in range(n):
            variance, factor = matrices[index, i, i].real, kept if precisions[index, i] > 0 else 0.0
            for j in range(n):
                matrices[index, i, j] *= factor if precisions[index, j] > 0 else 0.0
            matrices[index, i, i] = variance if precisions[index, i] > 0 else abs(usual[i])
