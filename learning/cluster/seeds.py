"""The samples from which runs of k-means start. Weights are positive."""

import math
from collections.abc import Callable

import numpy as np

from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array
from geodesica.metrics import RiemannianMetric


def draw_seeds(
    squares_from: Callable[[Array], Array],
    weights: Array,
    shape: tuple[int, int],
    generator: np.random.Generator,
    init: str = "k-means++",
) -> Array:
    """Indices of shape (runs, clusters). `squares_from(indices)` gives the squared distances from those to all."""
    runs, count = shape
    if init == "random":
        few, chances = len(weights) < count, weights / weights.sum()
        return np.stack([generator.choice(len(weights), count, replace=few, p=chances) for _ in range(runs)])
    batches = spans(runs, 100_000 // len(weights))
    return np.concatenate([_spread(squares_from, weights, len(range(runs)[b]), count, generator) for b in batches])


def seed_points(
    metric: RiemannianMetric,
    points: Array,
    weights: Array,
    shape: tuple[int, int],
    generator: np.random.Generator,
    init: str = "k-means++",
) -> Array:
    """The points that `draw_seeds` picks by their distances on the manifold."""

    def squares_from(rows: Array) -> Array:
        return np.square(metric.unchecked.pairwise_dist(points, points[rows]).T, order="C")

    return points[draw_seeds(squares_from, weights, shape, generator, init)]


def _spread(
    squares_from: Callable[[Array], Array], weights: Array, runs: int, count: int, generator: np.random.Generator
) -> Array:
    """Greedy k-means++: each seed is the best of a few samples, drawn by their squared distance from earlier seeds."""
    seeds, nearest, each = np.empty((runs, count), np.intp), np.full((runs, 1, 1), np.inf), np.arange(runs)
    chances, trials = np.tile(weights / weights.sum(), (runs, 1)), 1
    for column in range(count):
        # The chances of each run sum to 1, so one search through all of them draws for every run.
        drawn = chances.cumsum().searchsorted(each[:, None] + generator.random((runs, trials))) % len(weights)
        squares = np.minimum(squares_from(drawn.ravel()).reshape(runs, trials, -1), nearest)
        totals = squares @ weights
        best = totals.argmin(axis=1)
        seeds[:, column], nearest, trials = drawn[each, best], squares[each, best, None], 2 + int(math.log(count))
        left = totals[each, best, None]
        np.divide(weights * nearest[:, 0], left, out=chances, where=left > 0)
    return seeds
