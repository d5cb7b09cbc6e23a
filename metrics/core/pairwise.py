"""All distances between two stacks of points, or within one if `Y` is None, in bounded memory."""

import math
from collections.abc import Callable

import numpy as np

from geodesica._kernels.runtime.threads import parallel_map, spans
from geodesica._typing import Array

SquaredDist = Callable[[Array, Array], Array]

NEAR = 1e-5  # a distance at which the difference of two images is within about 1e-11, and so is the midpoint rule
_ENTRIES = 2_000_000
_LONG_ROW = 2000  # entries, from which a row's work outweighs the call


def pairwise_by_blocks(squared_dist: SquaredDist, X: Array, Y: Array | None) -> Array:
    """With few calls, for any metric."""
    columns = X if Y is None else Y
    squares = np.zeros((len(X), len(columns)))
    rows_at_once = _ENTRIES // max(columns.size, 1)
    if Y is None:  # thin blocks waste little on the lower triangle
        rows_at_once = min(rows_at_once, max(len(X) // 16, 4))
    for rows in spans(len(X), rows_at_once):
        first = rows.start if Y is None else 0
        squares[rows, first:] = squared_dist(X[rows, None], columns[first:])
    return _finished(squares, Y is None)


def pairwise_by_rows(squared_dist: SquaredDist, X: Array, Y: Array | None) -> Array:
    """With one base point a call, for kernels that factor the base and may run in several threads."""
    if Y is not None and len(X) == 1 and len(Y):  # an online trial, for which the bookkeeping is a quarter of the time
        return np.sqrt(squared_dist(Y, X[0]))[None]
    columns = X if Y is None else Y
    if max(X.size, columns.size) < _LONG_ROW or max(len(X), len(columns)) < 16:
        return pairwise_by_blocks(squared_dist, X, Y)
    if len(X) > len(columns):
        return np.ascontiguousarray(pairwise_by_rows(squared_dist, columns, X).T)
    squares, columns = np.zeros((len(X), len(columns))), np.ascontiguousarray(columns)

    def fill(row: int) -> None:
        first = row + 1 if Y is None else 0
        squares[row, first:] = squared_dist(columns[first:], X[row])

    if len(X) < 8:  # the kernel shares each row out more evenly
        list(map(fill, range(len(X))))
    else:
        parallel_map(fill, range(len(X)))
    return _finished(squares, Y is None)


def _finished(squares: Array, upper_only: bool) -> Array:
    if upper_only:
        squares = np.triu(squares, 1)
        squares += squares.T
    return np.sqrt(squares, out=squares)


def refine_near(distances: Array, squared_dist: SquaredDist, X: Array, Y: Array | None) -> Array:
    """Measure the close pairs again, where the distances are those of images whose rounding would show."""
    near = (distances > 0) & (distances < NEAR)
    rows, columns = np.nonzero(np.triu(near) if Y is None else near)
    for run in spans(len(rows), _ENTRIES // math.prod(X.shape[1:])):
        i, j = rows[run], columns[run]
        distances[i, j] = np.sqrt(squared_dist(X[i], (X if Y is None else Y)[j]))
    if Y is None:
        distances[columns, rows] = distances[rows, columns]
    return distances
