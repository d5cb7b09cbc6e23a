"""Trilinear weights of the usable voxels round places in a grid, and averages under those weights."""

from typing import NamedTuple

import numpy as np

from geodesica._kernels.linalg.triples import Vector, apply, plus, read, rotation_at, translation_at
from geodesica._kernels.runtime.jit import frozen, inline, kernel
from geodesica._kernels.runtime.pairing import flat
from geodesica._kernels.runtime.threads import run_kernel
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
        return cls(flat(matrix), flat(positions), (1, 1, 1), positions.size // 3)

    @classmethod
    def of_grid(cls, shape: Shape, matrix: Array) -> "Places":
        return cls(flat(matrix), flat(np.empty(0)), shape, shape[0] * shape[1] * shape[2])


@inline
def _unravel(place: int, grid: tuple) -> Vector:
    """Floors of products are exact here, and much faster than integer division."""
    line = np.floor((place + 0.5) * (1 / grid[2]))
    plane = np.floor((line + 0.5) * (1 / grid[1]))
    return plane, line - plane * grid[1], place - line * grid[2]


@inline
def _split(index: float) -> tuple[int, float]:
    """The voxel below an index of at least −1, and the share of the way to the next."""
    low = int(index + (1 + _ROUNDING)) - 1
    return low, index - low if index - low > _ROUNDING else 0.0


@inline
def _along(index: float, length: int) -> tuple:
    """The voxels on either side along one axis, and their weights. Those off the grid have none."""
    if not abs(index - (length - 1) / 2) <= length / 2 + _NEGLIGIBLE:
        return 0, 0, 0.0, 0.0
    low, share = _split(index)
    return max(low, 0), min(low + 1, length - 1), 1 - share if low >= 0 else 0.0, share if low + 1 < length else 0.0


@inline
def _corner(cell: tuple, corner: int, strides: tuple) -> np.uintp:
    x, y, z = cell
    offset = (x[1] if corner & 4 else x[0]) * strides[0] + (y[1] if corner & 2 else y[0]) * strides[1]
    return np.uintp(offset + (z[1] if corner & 1 else z[0]) * strides[2])


@inline
def _weight(cell: tuple, corner: int) -> float:
    x, y, z = cell
    return (x[3] if corner & 4 else x[2]) * (y[3] if corner & 2 else y[2]) * (z[3] if corner & 1 else z[2])


@inline
def _cell(index: Vector, shape: tuple) -> tuple:
    return _along(index[0], shape[0]), _along(index[1], shape[1]), _along(index[2], shape[2])


@inline
def _square(values: Array, at: int, strides: tuple) -> tuple:
    y, z = strides[1], strides[2]
    return values[np.uintp(at)], values[np.uintp(at + z)], values[np.uintp(at + y)], values[np.uintp(at + y + z)]


@inline
def _all_usable(mask: Array, at: int, rows: tuple) -> bool:
    (a, b, c, d), (e, f, g, h) = _square(mask, at, rows), _square(mask, at + rows[0], rows)
    return a & b & c & d & e & f & g & h


@inline
def _bilinear(values: Array, at: int, strides: tuple, v: float, w: float) -> float:
    a, b, c, d = _square(values, at, strides)
    low, high = a + w * (b - a), c + w * (d - c)
    return low + v * (high - low)


@kernel
def _average(start: int, stop: int, volume: tuple, mask: Array, places: tuple, out: Array, found: Array) -> None:
    (values, shape, strides), (matrix, listed, grid), channels = volume, places, len(out) // max(len(found), 1)
    linear, offset, rows = rotation_at(matrix, 0, 4), translation_at(matrix, 0, 4), (shape[1] * shape[2], shape[2], 1)
    ends = plus(shape, -1.0 - 2 * _NEGLIGIBLE, (1.0, 1.0, 1.0))
    for place in range(start, stop):
        position = read(listed, 3 * place, 1) if len(listed) else _unravel(place, grid)
        x, y, z = index = plus(apply(linear, position), 1.0, offset)
        if 0 <= x < ends[0] and 0 <= y < ends[1] and 0 <= z < ends[2]:
            (i, u), (j, v), (k, w) = _split(x), _split(y), _split(z)
            if _all_usable(mask, i * rows[0] + j * rows[1] + k, rows):  # most cells are, and need no weights
                found[np.uintp(place)] = True
                for channel in range(channels):
                    at = i * strides[0] + j * strides[1] + k * strides[2] + channel * strides[3]
                    near, far = _bilinear(values, at, strides, v, w), _bilinear(values, at + strides[0], strides, v, w)
                    out[np.uintp(place * channels + channel)] = near + u * (far - near)
                continue
        cell, total = _cell(index, shape), 0.0
        for corner in range(8):
            total += _weight(cell, corner) * mask[_corner(cell, corner, rows)]
        found[np.uintp(place)] = total > _NEGLIGIBLE
        for channel in range(channels if total > _NEGLIGIBLE else 0):
            value, shift = 0.0, np.uintp(channel * strides[3])
            for corner in range(8):
                if mask[_corner(cell, corner, rows)]:
                    value += _weight(cell, corner) * values[_corner(cell, corner, strides) + shift]
            out[np.uintp(place * channels + channel)] = value / total


def averages(volume: Array, mask: Array, places: Places) -> tuple[Array, Array]:
    """The averages (N, C) of a volume (X, Y, Z, C), and which places have one. The others get zeros."""
    out, found = np.zeros((places.total, volume.shape[3])), np.zeros(places.total, bool)
    volume = volume if volume.flags.forc else volume.copy()  # in either order, a few places cost no copy
    strides = tuple(stride // volume.itemsize for stride in volume.strides)
    given = frozen(volume.ravel("K")), mask.shape, strides
    run_kernel(_average, places.total, _CHUNK, given, flat(mask), places[:3], out.reshape(-1), found)
    return out, found


def reached(mask: Array, places: Places) -> Array:
    """Which places have a usable voxel beside them."""
    return averages(np.empty((*mask.shape, 0)), mask, places)[1]


@kernel
def _weigh(mask: Array, shape: tuple, places: tuple, chosen: Array, voxels: Array, weights: Array) -> None:
    matrix, listed, grid = places
    linear, offset, rows = rotation_at(matrix, 0, 4), translation_at(matrix, 0, 4), (shape[1] * shape[2], shape[2], 1)
    for b in range(len(chosen)):
        position = read(listed, 3 * chosen[b], 1) if len(listed) else _unravel(chosen[b], grid)
        cell, heaviest = _cell(plus(apply(linear, position), 1.0, offset), shape), 0
        for corner in range(8):
            weights[corner, b] = _weight(cell, corner) * mask[_corner(cell, corner, rows)]
            heaviest = corner if weights[corner, b] > weights[heaviest, b] else heaviest
        for corner in range(8):
            voxels[corner, b] = _corner(cell, corner if weights[corner, b] > 0 else heaviest, rows)


def corners(mask: Array, places: Places, chosen: Array) -> tuple[Array, Array]:
    """Flat indices and weights (8, B) of the voxels round `reached` places. The heaviest stands in for the absent."""
    voxels, weights = np.empty((8, len(chosen)), np.intp), np.empty((8, len(chosen)))
    _weigh(flat(mask), mask.shape, places[:3], chosen, voxels, weights)
    return voxels, weights
