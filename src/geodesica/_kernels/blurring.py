"""Rescaling, blurring and thinning of volumes, in single precision and without full-size temporaries."""

import numpy as np

from geodesica._kernels.jit import frozen, inline, kernel
from geodesica._kernels.threads import run_kernel
from geodesica._typing import Array

_VOXELS_PER_TASK = 1 << 20


@kernel
def _rescale(start: int, stop: int, values: Array, mask: Array, limits: Array, out: Array) -> None:
    low, high, zero = limits[0], limits[1], limits[2]
    factor = 1 / (high - low)
    for i in range(np.uintp(start), np.uintp(stop)):
        out[i] = (min(max(values[i], low), high) - zero) * factor if mask[i] else 0.0


def rescale(values: Array, mask: Array, low: float, high: float, zero: float) -> Array:
    """(clip(values, low, high) − zero) / (high − low) inside the mask, and 0 outside."""
    out, limits = np.empty(values.size, np.float32), np.array([low, high, zero])
    run_kernel(_rescale, out.size, _VOXELS_PER_TASK, frozen(values).ravel(), frozen(mask).ravel(), limits, out)
    return out.reshape(values.shape)


@inline
def _mix_rows(rows: Array, centre: int, taps: Array, out: Array) -> None:
    first = centre - len(taps) // 2
    for i in range(len(out)):
        out[i] = 0
    for index in range(max(first, 0), min(first + len(taps), len(rows))):
        tap, row = taps[index - first], rows[index]
        for i in range(len(out)):
            out[i] += tap * row[i]


@kernel
def _blur(start: int, stop: int, planes: Array, depth: int, taps: tuple, steps: Array, out: Array) -> None:
    plane = np.empty(planes.shape[1], np.float32)
    rows = plane.reshape(-1, depth)
    margin = len(taps[2]) // 2 + steps[2]
    line, mixed = np.zeros(depth + 3 * margin, np.float32), np.empty(out.shape[2] * steps[2], np.float32)
    for x in range(start, stop):
        _mix_rows(planes, (x - 1) * steps[0], taps[0], plane)
        for y in range(out.shape[1]):
            _mix_rows(rows, (y - 1) * steps[1], taps[1], line[margin : margin + depth])
            for z in range(len(mixed)):
                mixed[z] = 0
            for index in range(len(taps[2])):
                tap, shifted = taps[2][index], line[index:]
                for z in range(min(len(mixed), len(shifted))):
                    mixed[z] += tap * shifted[z]
            for z in range(out.shape[2]):
                out[x, y, z] = mixed[np.uintp(z * steps[2])]


def blur(volume: Array, sigmas: Array, steps: Array) -> Array:
    """Gaussian blur of a float32 or boolean volume that is 0 beyond its grid, kept at every `steps`-th voxel.

    The result has a margin: its index i is the input's (i − 1)·steps.
    """
    reaches = np.ceil(2.5 * sigmas).astype(int)
    bells = [np.exp(-0.5 * (np.arange(-n, n + 1) / sigma) ** 2) for n, sigma in zip(reaches, sigmas, strict=True)]
    taps = tuple((bell / bell.sum()).astype(np.float32) for bell in bells)
    out = np.empty((np.array(volume.shape) - 1 + steps // 2) // steps + 3, np.float32)
    planes = frozen(volume).reshape(len(volume), -1)
    size = max(len(out) * _VOXELS_PER_TASK // volume.size, 1)
    run_kernel(_blur, len(out), size, planes, volume.shape[2], taps, steps, out)
    return out
