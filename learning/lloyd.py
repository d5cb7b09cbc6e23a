"""The iteration of k-means on a manifold. Points are valid, and weights positive with sum 1."""

import math
from typing import NamedTuple

import numpy as np

from geodesica._typing import Array
from geodesica.learning.label_means import means_by_label
from geodesica.metrics import RiemannianMetric

_ROUGH = 1e-5  # the tolerance of means on the way, which only have to sort the samples
_TRIAL_SAMPLES, _TRIAL_SAMPLES_PER_CLUSTER = 2000, 200


class Clustering(NamedTuple):
    centres: Array
    labels: Array
    """The labels whose means the centres are. They are the nearest centres too, unless `tol` ended the run."""
    variance: float
    n_iter: int


def spread_seeds(
    metric: RiemannianMetric, points: Array, weights: Array, count: int, generator: np.random.Generator
) -> Array:
    """Greedy k-means++: each seed is the best of a few samples, drawn by their squared distance from earlier seeds."""
    seeds, nearest = [], np.full(len(points), np.inf)
    chances, trials = weights, 1
    for _ in range(count):
        drawn = generator.choice(len(points), trials, p=chances)
        squares = np.minimum(metric._pairwise_dist(points, points[drawn]) ** 2, nearest[:, None])
        totals = weights @ squares
        best = totals.argmin()
        seeds.append(drawn[best])
        nearest, trials = squares[:, best], 2 + int(math.log(count))
        chances = weights * nearest / totals[best] if totals[best] > 0 else weights
    return points[seeds]


def best_run(
    metric: RiemannianMetric,
    points: Array,
    weights: Array,
    starts: list[Array],
    tol: float,
    max_iter: int,
    generator: np.random.Generator,
) -> Clustering:
    """The lowest variance that the starts lead to. Many samples are stood in for by a part, until the best is known."""
    size = max(_TRIAL_SAMPLES, _TRIAL_SAMPLES_PER_CLUSTER * len(starts[0]))
    if len(starts) > 1 and len(points) > 2 * size:
        part = points[generator.choice(len(points), size, p=weights)]
        shares = np.full(size + len(starts[0]), 1 / (size + len(starts[0])))
        # The seeds join the part, which might miss a small, far cluster.
        found = [lloyd(metric, np.concatenate([part, start]), shares, start, tol, max_iter).centres for start in starts]
        starts = [min(found, key=lambda centres: weights @ metric._pairwise_dist(centres, points).min(axis=0) ** 2)]
    return min((lloyd(metric, points, weights, start, tol, max_iter) for start in starts), key=lambda run: run.variance)


def lloyd(
    metric: RiemannianMetric, points: Array, weights: Array, start: Array, tol: float, max_iter: int
) -> Clustering:
    """Alternate between means and nearest centres.

    By the triangle inequality, a sample keeps its label until the centres have moved by the gap between its two
    nearest, so most distances are never taken again (Hamerly's bound).
    """
    centres, count = start.copy(), len(start)
    labels, gaps = _two_nearest(metric._pairwise_dist(points, centres))
    variances, stale, n_iter = np.zeros(count), np.ones(count, bool), 0
    while True:
        n_iter += 1
        shares = np.bincount(labels, weights, count)
        if not shares.all():
            _fill_empty(metric, points, centres, labels, gaps)
            shares, stale = np.bincount(labels, weights, count), np.ones(count, bool)
        moving, shifts = np.flatnonzero(stale & (shares > 0)), np.zeros(count)
        means, variances[moving] = means_by_label(metric, points, weights, labels, moving, centres[moving], _ROUGH)
        shifts[moving] = np.sqrt(metric._squared_dist(means, centres[moving]))
        centres[moving], variance = means, float(shares @ variances)
        if n_iter == max_iter or shifts @ shifts <= tol * variance / metric.manifold.dim:
            return Clustering(centres, labels, variance, n_iter)

        others = np.where(np.eye(count, dtype=bool), 0.0, shifts).max(axis=1)
        gaps -= (shifts + others)[labels]
        doubtful = np.flatnonzero(gaps <= 0)
        nearest, gaps[doubtful] = _two_nearest(metric._pairwise_dist(points.take(doubtful, axis=0), centres))
        changed = nearest != labels[doubtful]
        if not changed.any():
            return Clustering(centres, labels, variance, min(n_iter + 1, max_iter))
        stale[:] = False
        stale[nearest[changed]] = stale[labels[doubtful[changed]]] = True
        labels[doubtful] = nearest


def _two_nearest(distances: Array) -> tuple[Array, Array]:
    """The nearest centre, and how much farther the next one is."""
    labels = np.zeros(len(distances), np.intp)
    first, second = np.full((2, len(distances)), np.inf)
    for label, column in enumerate(distances.T):  # NumPy is slow to reduce along a short axis
        np.putmask(labels, column < first, label)
        second = np.minimum(second, np.maximum(first, column))
        first = np.minimum(first, column)
    return labels, second - first


def _fill_empty(metric: RiemannianMetric, points: Array, centres: Array, labels: Array, gaps: Array) -> None:
    """Move each empty cluster to the sample that is farthest from its centre, as long as one is off its centre."""
    squares = metric._squared_dist(points, centres[labels])
    sizes = np.bincount(labels, minlength=len(centres))
    for empty in np.flatnonzero(sizes == 0):
        farthest = np.where(sizes[labels] > 1, squares, 0.0).argmax()
        fellows = points[labels == labels[farthest]]
        if (fellows == points[farthest]).all():
            return
        sizes[labels[farthest]] -= 1
        centres[empty], labels[farthest], gaps[:] = points[farthest], empty, 0.0
        squares = np.minimum(squares, metric._squared_dist(points, centres[empty]))
