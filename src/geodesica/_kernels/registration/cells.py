"""The passes over all points of a scan: leaving out missing echoes, and averaging over the cells of a grid."""

import math
from typing import NamedTuple

import numpy as np

from geodesica._kernels.linalg.triples import dot, plus, read, scaled, write
from geodesica._kernels.runtime.jit import inline, kernel
from geodesica._typing import Array

_BITS = 21
_MIDDLE = 2.0 ** (_BITS - 1) + 0.381966  # no round coordinate falls on a face
_SUMS = 5  # numbers a cell: the sum of its points, of their squares, and their count
_JOINED = 0.7


class Cells(NamedTuple):
    centres: Array
    spreads: Array
    """The mean squared distance of a cell's points from their centre."""
    counts: Array
    labels: Array
    """The cell of each point."""


@kernel
def copy_echoes(points: Array, zeros: bool, echoes: Array, kept: Array) -> int:
    """Copy the points without NaN, and all-zero ones only with `zeros`. Returns how many, or -1 if one is infinite."""
    count = 0
    for i in range(len(kept)):
        point = read(points, 3 * i, 1)
        length = abs(point[0]) + abs(point[1]) + abs(point[2])
        if length == math.inf:
            return -1
        write(echoes, 3 * count, 1, point)
        kept[i] = (length > 0) | (zeros & (length == 0))
        count += kept[i]
    return count


@inline
def _index(coordinate: float) -> int:
    place = coordinate + _MIDDLE
    place = place if place > 1.0 else 1.0
    return int(place if place < 2.0**_BITS - 2 else 2.0**_BITS - 2)


@inline
def _slot(table: Array, keys: Array, key: int) -> int:
    """Where in the open hash table the cell with this key stands, or would."""
    mask = len(table) - 1
    slot = ((key * 0x1E3779B97F4A7C15) >> 36 ^ key >> 2 * _BITS) & mask
    while table[np.uintp(slot)] >= 0 and keys[np.uintp(table[np.uintp(slot)])] != key:
        slot = (slot + 1) & mask
    return slot


@kernel
def _gather(points: Array, origin: Array, step: float, join: bool, table: Array, sums: Array, labels: Array) -> int:
    """Sum the points by cells, in units of `step`. Returns the number of cells, or -1 if there is no room."""
    keys, count, scale, zero = np.empty(len(sums) // _SUMS, np.int64), 0, 1 / step, read(origin, 0, 1)
    for i in range(len(labels)):
        point = scaled(scale, plus(read(points, 3 * i, 1), -1.0, zero))
        key = _index(point[0]) | _index(point[1]) << _BITS | _index(point[2]) << 2 * _BITS
        slot = np.uintp(_slot(table, keys, key))
        cell = table[slot]
        if cell < 0:
            if count == len(keys):
                return -1
            for k in range(_SUMS):
                sums[_SUMS * count + k] = 0.0
            cell, table[slot], keys[count], count = count, count, key, count + 1
        labels[i], at = cell, _SUMS * cell
        write(sums, at, 1, plus(read(sums, at, 1), 1.0, point))
        sums[np.uintp(at + 3)] += dot(point, point)
        sums[np.uintp(at + 4)] += 1.0
    if not join:
        return count

    # The grid cuts slivers off a surface, and splits a noisy one into layers. These join a fuller neighbour.
    hosts = np.empty(count, np.int64)
    for cell in range(count):
        mass, hosts[cell], least = sums[_SUMS * cell + 4], cell, _JOINED**2
        centre = scaled(1 / mass, read(sums, _SUMS * cell, 1))
        for axis in range(3):
            place = sums[_SUMS * cell + axis] / mass + _MIDDLE
            side = 2 * (int(2 * place) & 1) - 1
            other = table[_slot(table, keys, keys[cell] + side * (1 << axis * _BITS))]
            if other >= 0 and sums[_SUMS * other + 4] + 0.5 * side > mass:
                gap = plus(centre, -1 / sums[_SUMS * other + 4], read(sums, _SUMS * other, 1))
                if dot(gap, gap) < least:
                    hosts[cell], least = other, dot(gap, gap)
    for cell in range(count):
        while hosts[hosts[cell]] != hosts[cell]:
            hosts[cell] = hosts[hosts[cell]]
        if hosts[cell] != cell:
            for k in range(_SUMS):
                sums[_SUMS * hosts[cell] + k] += sums[_SUMS * cell + k]
    kept = 0
    for cell in range(count):
        if hosts[cell] == cell:
            for k in range(_SUMS):
                sums[_SUMS * kept + k] = sums[_SUMS * cell + k]
            keys[cell], kept = kept, kept + 1
    for cell in range(count):
        hosts[cell] = keys[hosts[cell]]
    for i in range(len(labels)):
        labels[i] = hosts[np.uintp(labels[i])]
    return kept


def _sums(points: Array, origin: Array, step: float, join: bool) -> tuple[Array, Array]:
    room, labels = min(len(points), max(len(points) // 8, 8192)), np.empty(len(points), np.int32)
    while True:
        table, sums = np.full(2 << room.bit_length(), -1, np.int32), np.empty((room, _SUMS))
        if (count := _gather(points.reshape(-1), origin, step, join, table, sums.reshape(-1), labels)) >= 0:
            return sums[:count], labels
        room = len(points)


def cell_labels(points: Array, step: float) -> Array:
    """The cell of each of the contiguous points (N, 3), numbered from 0."""
    return _sums(points, np.zeros(3), step, False)[1]


def average_cells(points: Array, origin: Array, step: float) -> Cells:
    """The means of contiguous points (N, 3), less `origin`, over cells about `step` wide."""
    sums, labels = _sums(points, origin, step, True)
    counts = sums[:, 4].copy()
    centres = sums[:, :3] / counts[:, None]
    spreads = np.clip(sums[:, 3] / counts - np.vecdot(centres, centres), 0, 1)
    return Cells(centres * step, spreads * step**2, counts, labels)
