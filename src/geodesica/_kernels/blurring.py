"""Blurring and thinning of volumes, without full-size temporaries."""

import numpy as np

from geodesica._kernels.jit import frozen, inline, kernel
from geodesica._kernels.threads import run_kernel
from geodesica._typing import Array

_VOXELS_PER_TASK = 1 << 18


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
def _blur(start: int, stop: int, planes: Array, depth: int, taps: tuple, steps: Array, margin: int, out: Array) -> None:
    plane = np.empty(planes.shape[1], out.dtype)
    rows = plane.reshape(-1, depth)
    room = len(taps[2]) // 2 + margin * steps[2]
    line, mixed = np.zeros(depth + 3 * room, out.dtype), np.empty(out.shape[2] * steps[2], out.dtype)
    for x in range(start, stop):
        _mix_rows(planes, (x - margin) * steps[0], taps[0], plane)
        for y in range(out.shape[1]):
            _mix_rows(rows, (y - margin) * steps[1], taps[1], line[room : room + depth])
            for z in range(len(mixed)):
                mixed[z] = 0
            for index in range(len(taps[2])):
                tap, shifted = taps[2][index], line[index:]
                for z in range(min(len(mixed), len(shifted))):
                    mixed[z] += tap * shifted[z]
            for z in range(out.shape[2]):
                out[x, y, z] = mixed[np.uintp(z * steps[2])]


def blur(volume: Array, sigmas: Array, steps: Array, margin: int = 1, radii: Array | None = None) -> Array:
    """Gaussian blur of a volume that is 0 beyond its grid, kept at every `steps`-th voxel.

    The result's index i is the input's (i − margin)·steps. It is in float64 if the volume is, and else in float32.
    """
    kind = np.float64 if volume.dtype == np.float64 else np.float32
    radii = np.ceil(2.5 * sigmas).astype(int) if radii is None else radii
    bells = [np.exp(-0.5 * (np.arange(-n, n + 1) / sigma) ** 2) for n, sigma in zip(radii, sigmas, strict=True)]
    taps = tuple((bell / bell.sum()).astype(kind) for bell in bells)
    out = np.empty((np.array(volume.shape) - 1 + steps // 2) // steps + 1 + 2 * margin, kind)
    planes = frozen(volume).reshape(len(volume), -1)
    size = max(len(out) * _VOXELS_PER_TASK // volume.size, 1)
    run_kernel(_blur, len(out), size, planes, volume.shape[2], taps, steps, margin, out)
    return out
