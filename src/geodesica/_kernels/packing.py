"""Symmetric matrices as vectors of the same length: the upper triangle, row by row, off-diagonal entries times √2."""

import math
from functools import lru_cache

import numpy as np

from geodesica._typing import Array


@lru_cache(maxsize=32)
def _indices(n: int) -> tuple[Array, Array, Array]:
    """Where each coordinate sits in the flat matrix, its weight, and which coordinate each entry takes."""
    rows, columns = np.triu_indices(n)
    coordinate = np.empty((n, n), np.intp)
    coordinate[rows, columns] = coordinate[columns, rows] = np.arange(len(rows))
    return rows * n + columns, np.where(rows == columns, 1.0, math.sqrt(2)), coordinate


def pack(matrices: Array) -> Array:
    n = matrices.shape[-1]
    positions, weights, _ = _indices(n)
    packed = matrices.reshape(*matrices.shape[:-2], n * n).take(positions, axis=-1)
    packed *= weights
    return packed


def unpack(coords: Array) -> Array:
    _, weights, coordinate = _indices(math.isqrt(2 * coords.shape[-1]))
    return (coords / weights).take(coordinate, axis=-1)


def symmetric_part(matrices: Array) -> Array:
    half = 0.5 * matrices
    return half + half.mT
