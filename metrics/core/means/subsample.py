"""A few samples that stand for many. Points are (N, B, *point_shape) and weights (N, B), as for B means."""

from functools import lru_cache

import numpy as np

from geodesica._kernels.runtime.jit import frozen
from geodesica._typing import Array


def draw(points: Array, weights: Array, quantiles: Array) -> Array:
    """For each problem, the samples at these quantiles of its weights."""
    if len(weights) == 1:
        chosen = (quantiles * len(points)).astype(int)
        return points.take(chosen, 0) if points.flags.c_contiguous else points[chosen]  # `take` would copy them all
    problems = np.arange(weights.shape[1])
    ends = (weights.cumsum(axis=0) + 2 * problems).T.ravel()
    chosen = np.searchsorted(ends, quantiles[:, None] + 2 * problems) - len(points) * problems
    return points[np.minimum(chosen, len(points) - 1), np.arange(points.shape[1])]


def spread_evenly(count: int, most: int) -> Array:
    """At most `most` rising indices, one from each equal stretch, jittered so that no period in the data matches."""
    if count <= most:
        return np.arange(count)
    edges = np.arange(most + 1) * count // most
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def subsample(points: Array, weights: Array, most: int) -> tuple[Array, Array]:
    """At most `most` samples, spread evenly over the weights, and the weights with which they stand for all."""
    if len(points) <= most:
        return points, weights
    return draw(points, weights, _quantiles(most)), np.full((1, 1), 1 / most)


@lru_cache(maxsize=8)
def _quantiles(count: int) -> Array:
    return frozen((spread_evenly(2**32, count) + 0.5) / 2**32)
