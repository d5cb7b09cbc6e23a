"""Single passes over the intensities of large images, without temporaries."""

import math

import numpy as np

from geodesica._kernels.runtime.jit import frozen, kernel
from geodesica._kernels.runtime.threads import parallel_map, run_kernel, spans
from geodesica._typing import Array

LEVELS = 32_000
_VOXELS_PER_TASK = 1 << 17


@kernel
def _quantise(values: Array, mask: Array, low: float, high: float, zero: float, out: Array) -> None:
    factor = LEVELS / (high - low)
    for i in range(len(out)):
        out[i] = np.int32(np.rint((min(max(values[i], low), high) - zero) * factor if mask[i] else 0.0))


def quantise(values: Array, mask: Array, low: float, high: float, zero: float) -> Array:
    """LEVELS·(clip(values, low, high) − zero) / (high − low) in 16 bits, and 0 outside the mask."""
    out = np.empty(values.shape, np.int16)

    def fill(rows: slice) -> None:  # a slab across the middle axis is quick to copy, in either order of memory
        slab = np.empty(out[:, rows].shape, np.int16)
        given = frozen(values[:, rows]).ravel(), frozen(mask[:, rows]).ravel()
        _quantise(*given, float(low), float(high), float(zero), slab.ravel())
        out[:, rows] = slab

    parallel_map(fill, spans(values.shape[1], _VOXELS_PER_TASK // values[:, 0].size))
    return out


@kernel
def _normalise(start: int, stop: int, sums: Array, cover: Array, settings: Array) -> None:
    low, factor, steepness, tiny, zero, one = (
        settings[0],
        settings[1],
        settings[2],
        np.float32(1e-20),
        np.float32(0),
        np.float32(1),
    )
    for i in range(np.uintp(start), np.uintp(stop)):
        sums[i] = (sums[i] / (cover[i] + tiny) - low) * factor
        trust = min(max(cover[i] * steepness - one, zero), one)
        cover[i] = trust * trust


def normalise(sums: Array, cover: Array, low: float, width: float, full: float) -> None:
    """In place: `sums` becomes (sums / cover − low) / width, and `cover` a ramp from 0 at half of `full` to 1 at it."""
    settings = np.array([low, 1 / width, 2 / full], np.float32)
    run_kernel(_normalise, sums.size, 4 * _VOXELS_PER_TASK, sums.reshape(-1), cover.reshape(-1), settings)


@kernel
def _gradient_norm(start: int, stop: int, volume: Array, factors: Array, out: Array) -> None:
    for x in range(max(start, 1), min(stop, len(volume) - 1)):
        for y in range(1, volume.shape[1] - 1):
            left, right, front, back = volume[x - 1, y], volume[x + 1, y], volume[x, y - 1], volume[x, y + 1]
            below, above, row = volume[x, y], volume[x, y, 2:], out[x, y]
            a, b, c = factors[0], factors[1], factors[2]
            for z in range(len(above)):
                u, v, w = a * (right[z + 1] - left[z + 1]), b * (back[z + 1] - front[z + 1]), c * (above[z] - below[z])
                row[z + 1] = math.sqrt(u * u + v * v + w * w)


def gradient_norm(volume: Array, factors: Array) -> Array:
    """The norm of the central differences, each times its axis's factor. It is 0 on the faces of the grid."""
    out = np.zeros(volume.shape, np.float32)
    size = max(4 * _VOXELS_PER_TASK // volume[0].size, 1)
    run_kernel(_gradient_norm, len(volume), size, volume, factors.astype(np.float32), out)
    return out
