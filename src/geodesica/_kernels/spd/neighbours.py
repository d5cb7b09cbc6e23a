"""Logarithms of the neighbours of 3×3 tensors, with one factorisation for each base and no gathered copy."""

import math

import numpy as np

from geodesica._kernels.runtime.jit import frozen, kernel
from geodesica._kernels.runtime.pairing import flat
from geodesica._kernels.simd.lane_matrices import (
    BASE,
    FRAME,
    MATRIX,
    POINT,
    TILES,
    factor_base,
    load,
    recompose,
    relative_logs,
    set_identity,
    squared_norm,
)
from geodesica._kernels.simd.lanes import LANES, keep_alive, new_scratch, tile_of
from geodesica._typing import Array

_SQRT2 = math.sqrt(2)


@kernel
def _logs_3x3(points: Array, neighbours: Array, bases: Array, logs: Array, squares: Array) -> None:
    problems = neighbours.shape[1]
    scratch = new_scratch(TILES, 3)
    point, base, matrix = tile_of(scratch, POINT, 3), tile_of(scratch, BASE, 3), tile_of(scratch, MATRIX, 3)
    set_identity(tile_of(scratch, FRAME, 3), 3)
    for first in range(0, problems, LANES):
        for lane in range(LANES):
            load(base, lane, bases, min(first + lane, problems - 1), 3)
        factor_base(scratch, 3)
        for k in range(len(neighbours)):
            for lane in range(LANES):
                load(point, lane, points, neighbours[k, np.uintp(min(first + lane, problems - 1))], 3)
            relative_logs(scratch, None, True)
            matrix[3, 0] = squared_norm(scratch, 3)
            recompose(scratch, 3)
            for lane in range(min(LANES, problems - first)):
                problem, position = np.uintp(first + lane), 0
                squares[k, problem] = matrix[3, 0, lane]
                for j in range(3):
                    for i in range(j, 3):
                        logs[k, problem, position] = matrix[i, j, lane] * (1.0 if i == j else _SQRT2)
                        position += 1
    keep_alive(scratch)


def packed_logs(points: Array, neighbours: Array, bases: Array) -> tuple[Array, Array]:
    """`spd.packed_log(points[neighbours], bases)` for indices (K, B), and the squared norms."""
    logs, squares = np.empty((*neighbours.shape, 6)), np.empty(neighbours.shape)
    _logs_3x3(flat(points), frozen(neighbours.astype(np.int32, copy=False)), flat(bases), logs, squares)
    return logs, squares
