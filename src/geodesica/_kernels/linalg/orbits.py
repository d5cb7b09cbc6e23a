"""The nearest of several candidates, entry by entry."""

import math

import numpy as np

from geodesica._kernels.runtime.jit import kernel
from geodesica._kernels.runtime.pairing import flat, pair_up, paired_indices
from geodesica._kernels.runtime.threads import run_kernel
from geodesica._typing import Array


@kernel
def _nearest(
    start: int, stop: int, points: Array, repeats: int, orbits: Array, width: int, index: Array, least: Array, size: int
) -> None:
    n_orbits, squares = len(orbits) // (size * width), np.empty(size)
    for item in range(start, stop):
        i, j = paired_indices(item, repeats, n_orbits)
        squares[:] = 0.0
        for k in range(width):
            entry, row = points[np.uintp(i * width + k)], (j * width + k) * size
            for candidate in range(size):
                squares[candidate] += (entry - orbits[np.uintp(row + candidate)]) ** 2
        best, square = 0, squares[0]
        for candidate in range(1, size):
            if squares[candidate] < square:
                best, square = candidate, squares[candidate]
        index[item], least[item] = best, square


def nearest(points: Array, orbits: Array) -> tuple[Array, Array]:
    """For vectors (..., n) and candidates (..., n, m): which is nearest, and its squared distance."""
    width, size = orbits.shape[-2:]
    shape, points, repeats, orbits = pair_up(points, 1, orbits)
    index, least = np.empty(shape, np.intp), np.empty(shape)
    arguments = flat(points), repeats, flat(orbits), width, index.reshape(-1), least.reshape(-1), size
    run_kernel(_nearest, math.prod(shape), 1_000_000 // (width * size) + 1, *arguments)
    return index, least
