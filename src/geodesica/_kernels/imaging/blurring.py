"""Blurring and thinning of volumes, without full-size temporaries."""

import numpy as np

from geodesica._kernels.runtime.jit import frozen, inline, kernel
from geodesica._kernels.runtime.threads import run_kernel
from geodesica._typing import Array

_VOXELS_PER_TASK = 1 << 18


@inline
def _mix_rows(rows: Array, centre: int, taps: Array, out: Array) -> None:
    first = centre - len(taps) // 2
    low, high = max(first, 0), min(first + len(taps), len(rows))
    for i in range(len(out)):
        out[i] = 0
    for index in range(low, high, 4):  # four rows at a time, which saves most loads and stores of the sums
        j, k, m = min(index + 1, high - 1), min(index + 2, high - 1), min(index + 3, high - 1)
        a, b, c, d = taps[index - first], taps[j - first], taps[k - first], taps[m - first]
        b, c, d = b if j > index else b - b, c if k > j else c - c, d if m > k else d - d
        for i in range(len(out)):
            out[i] += (a * rows[index, i] + b * rows[j, i]) + (c * rows[k, i] + d * rows[m, i])


@kernel
def _blur(start: int, stop: int, planes: Array, depth: int, taps: tuple, steps: Array, margin: int, out: Array) -> None:
    plane = np.empty(planes.shape[1], out.dtype)
    rows = plane.reshape(-1, depth)
    room = len(taps[2]) // 2 + margin * steps[2]
    mixed = np.empty(out.shape[2] * steps[2], out.dtype)
    line, last = (
        np.zeros(len(mixed) + len(taps[2]) + room + depth + 3, out.dtype),
        np.zeros(len(taps[2]) + 3, out.dtype),
    )
    for index in range(len(taps[2])):
        last[index] = taps[2][index]
    for x in range(start, stop):
        _mix_rows(planes, (x - margin) * steps[0], taps[0], plane)
        for y in range(out.shape[1]):
            _mix_rows(rows, (y - margin) * steps[1], taps[1], line[room : room + depth])
            for z in range(len(mixed)):
                mixed[z] = 0
            for index in range(0, len(taps[2]), 4):
                a, b, c, d, near = last[index], last[index + 1], last[index + 2], last[index + 3], line[index:]
                for z in range(len(mixed)):
                    mixed[z] += (a * near[z] + b * near[z + 1]) + (c * near[z + 2] + d * near[z + 3])
            for z in range(out.shape[2]):
                out[x, y, z] = mixed[np.uintp(z * steps[2])]


def bells(sigmas: Array, radii: Array, kind: type) -> tuple[Array, ...]:
    """Gaussian taps for each axis, which sum to 1."""
    curves = [np.exp(np.square(np.arange(-n, n + 1) / sigma) / -2) for n, sigma in zip(radii, sigmas, strict=True)]
    return tuple((curve / curve.sum()).astype(kind) for curve in curves)


def blur(volume: Array, sigmas: Array, steps: Array, margin: int = 1) -> Array:
    """`convolve` with Gaussians, in single precision."""
    return convolve(volume, bells(sigmas, np.ceil(2.5 * sigmas).astype(int), np.float32), steps, margin)


def convolve(volume: Array, taps: tuple[Array, ...], steps: Array, margin: int) -> Array:
    """Separable filtering of a volume that is 0 beyond its grid, kept at every `steps`-th voxel, in the taps' type.

    The result's index i is the input's (i − margin)·steps.
    """
    out = np.empty((np.array(volume.shape) - 1 + steps // 2) // steps + 1 + 2 * margin, taps[0].dtype)
    planes = frozen(volume).reshape(len(volume), -1)
    size = max(len(out) * _VOXELS_PER_TASK // volume.size, 1)
    run_kernel(_blur, len(out), size, planes, volume.shape[2], taps, steps, margin, out)
    return out
