"""The nearest centre of each sample, without holding all the distances at once."""

from collections.abc import Callable

import numpy as np

from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array
from geodesica.metrics import RiemannianMetric

_DISTANCES = 2**20  # held at once
_FEWEST_ROWS = 64  # of a block, since a metric may factor all the centres again for each
_SHORT = 32  # NumPy is slow to reduce along a last axis of fewer entries


def label(distances: Array) -> tuple[Array]:
    return (distances.argmin(axis=1),)


def distance(distances: Array) -> tuple[Array]:
    return ((np.asfortranarray(distances) if distances.shape[1] < _SHORT else distances).min(axis=1),)


def label_and_distance(distances: Array) -> tuple[Array, Array]:
    return label(distances) + distance(distances)


def label_and_gap(distances: Array) -> tuple[Array, Array]:
    """The gap is how much farther the second nearest centre is."""
    if distances.shape[1] >= _SHORT:
        least = np.partition(distances, 1, axis=1)
        return distances.argmin(axis=1), least[:, 1] - least[:, 0]
    labels = np.zeros(len(distances), np.intp)
    first, second = np.full((2, len(distances)), np.inf)
    for index, column in enumerate(distances.T):
        np.putmask(labels, column < first, index)
        second = np.minimum(second, np.maximum(first, column))
        first = np.minimum(first, column)
    return labels, second - first


def nearest_centre(
    metric: RiemannianMetric, points: Array, centres: Array, summary: Callable[[Array], tuple[Array, ...]] = label
) -> tuple[Array, ...]:
    """What `summary`, one of the functions above, keeps of the distances from valid points to the centres."""
    if not len(points):  # a user's `pairwise_dist` may refuse these
        return summary(np.empty((0, len(centres))))
    if len(points) * len(centres) <= _DISTANCES:
        return summary(metric.unchecked.pairwise_dist(points, centres))
    blocks = spans(len(points), max(_DISTANCES // len(centres), _FEWEST_ROWS))
    parts = [summary(metric.unchecked.pairwise_dist(points[rows], centres)) for rows in blocks]
    return tuple(map(np.concatenate, zip(*parts, strict=True)))
