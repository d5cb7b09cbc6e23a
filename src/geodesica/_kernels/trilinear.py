"""Trilinear weights of the usable voxels round places in a grid, and averages under those weights."""

from typing import NamedTuple

import numpy as np

from geodesica._kernels.jit import frozen, inline, kernel
from geodesica._kernels.threads import run_kernel
from geodesica._typing import Array, Shape

_ROUNDING = 1e-10  # a place this near a voxel's centre, in voxels, is at it
_NEGLIGIBLE = 1e-6  # of a weight, or of a voxel beyond the grid's faces
_CHUNK = 16384


class Places(NamedTuple):
    """Listed positions, or else the indices of a whole grid in C order, and the 4×4 matrix from those to voxels."""

    matrix: Array
    listed: Array
    grid: Shape
    total: int

    @classmethod
    def at(cls, positions: Array, matrix: Array) -> "Places":
        return cls(frozen(matrix), frozen(positions.reshape(-1, 3)), (0, 0, 0), positions.size // 3)

    @classmethod
    def of_grid(cls, shape: Shape, matrix: Array) -> "Places":
        return cls(frozen(matrix), frozen(np.empty((0, 3))), shape, shape[0] * shape[1] * shape[2])


@inline
def _along(matrix: Array, axis: int, position: tuple, length: int) -> tuple:
    """The voxels on either side along one axis, and their weights. Those off the grid have none."""
    index = (
        matrix[axis, 0] * position[0] + matrix[axis, 1] * position[1] + matrix[axis, 2] * position[2] + matrix[axis, 3]
    )
    if not abs(index - (length - 1) / 2) <= length / 2 + _NEGLIGIBLE:
        return (np.uintp(0), np.uintp(0)), (0.0, 0.0)
    high = int(index + (1 + _ROUNDING))
    share = index - (high - 1)
    share = share if share > _ROUNDING else 0.0
    weights = 1 - share if high > 0 else 0.0, share if high < length else 0.0
    return (np.uintp(max(high - 1, 0)), np.uintp(min(high, length - 1))), weights


@inline
def _cell(matrix: Array, listed: Array, grid: tuple, place: int, shape: tuple) -> tuple:
    if len(listed):
        position = listed[np.uintp(place), 0], listed[np.uintp(place), 1], listed[np.uintp(place), 2]
    else:  # floors of products are exact here, and much faster than integer division
        line = int((place + 0.5) * (1 / grid[2]))
        plane = int((line + 0.5) * (1 / grid[1]))
        position = float(plane), float(line - plane * grid[1]), float(place - line * grid[2])
    return (
        _along(matrix, 0, position, shape[0]),
        _along(matrix, 1, position, shape[1]),
        _along(matrix, 2, position, shape[2]),
    )


@inline
def _face(mask: Array, x: int, ys: tuple, zs: tuple, u: float, vs: tuple, ws: tuple) -> tuple:
    """The weights of the four corners at one x."""
    return (
        u * vs[0] * ws[0] if mask[x, ys[0], zs[0]] else 0.0,
        u * vs[0] * ws[1] if mask[x, ys[0], zs[1]] else 0.0,
        u * vs[1] * ws[0] if mask[x, ys[1], zs[0]] else 0.0,
        u * vs[1] * ws[1] if mask[x, ys[1], zs[1]] else 0.0,
    )


@inline
def _times(weight: float, value: float) -> float:
    return weight * value if weight else 0.0  # values outside the mask may be NaN


@inline
def _sum(volume: Array, x: int, ys: tuple, zs: tuple, channel: int, weights: tuple) -> float:
    low = _times(weights[0], volume[x, ys[0], zs[0], channel]) + _times(weights[1], volume[x, ys[0], zs[1], channel])
    high = _times(weights[2], volume[x, ys[1], zs[0], channel]) + _times(weights[3], volume[x, ys[1], zs[1], channel])
    return low + high


@kernel
def _average(
    start: int,
    stop: int,
    volume: Array,
    mask: Array,
    matrix: Array,
    listed: Array,
    grid: tuple,
    out: Array,
    found: Array,
) -> None:
    for place in range(start, stop):
        (xs, us), (ys, vs), (zs, ws) = _cell(matrix, listed, grid, place, mask.shape)
        near, far = _face(mask, xs[0], ys, zs, us[0], vs, ws), _face(mask, xs[1], ys, zs, us[1], vs, ws)
        total = (near[0] + near[1]) + (near[2] + near[3]) + ((far[0] + far[1]) + (far[2] + far[3]))
        if total > _NEGLIGIBLE:
            found[np.uintp(place)] = True
            for channel in range(np.uintp(out.shape[1])):
                value = _sum(volume, xs[0], ys, zs, channel, near) + _sum(volume, xs[1], ys, zs, channel, far)
                out[np.uintp(place), channel] = value / total


def averages(volume: Array, mask: Array, places: Places) -> tuple[Array, Array]:
    """The averages (N, C) of a volume (X, Y, Z, C), and which places have one. The others get zeros."""
    out, found = np.zeros((places.total, volume.shape[3])), np.zeros(places.total, bool)
    view = volume.view()  # in any layout, since a few places must not cost a copy
    view.setflags(write=False)
    run_kernel(_average, places.total, _CHUNK, view, frozen(mask), *places[:3], out, found)
    return out, found


def reached(mask: Array, places: Places) -> Array:
    """Which places have a usable voxel beside them."""
    return averages(np.empty((*mask.shape, 0)), mask, places)[1]


@kernel
def _weigh(
    mask: Array, matrix: Array, listed: Array, grid: tuple, chosen: Array, voxels: Array, weights: Array
) -> None:
    _, rows, depth = mask.shape
    for b in range(len(chosen)):
        (xs, us), (ys, vs), (zs, ws) = _cell(matrix, listed, grid, chosen[b], mask.shape)
        shares, heaviest = _face(mask, xs[0], ys, zs, us[0], vs, ws) + _face(mask, xs[1], ys, zs, us[1], vs, ws), 0
        for corner in range(8):
            i, j, k = corner >> 2, (corner >> 1) & 1, corner & 1
            voxels[corner, b] = (np.intp(xs[i]) * rows + np.intp(ys[j])) * depth + np.intp(zs[k])
            weights[corner, b] = shares[corner]
            heaviest = corner if weights[corner, b] > weights[heaviest, b] else heaviest
        for corner in range(8):
            voxels[corner, b] = voxels[corner if weights[corner, b] > 0 else heaviest, b]


def corners(mask: Array, places: Places, chosen: Array) -> tuple[Array, Array]:
    """Flat indices and weights (8, B) of the voxels round `reached` places. The heaviest stands in for the absent."""
    voxels, weights = np.empty((8, len(chosen)), np.intp), np.empty((8, len(chosen)))
    _weigh(frozen(mask), *places[:3], chosen, voxels, weights)
    return voxels, weights
