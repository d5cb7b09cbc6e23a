"""The iteration of k-means on a manifold. Points are valid, and weights positive with sum 1."""

from typing import NamedTuple

import numpy as np

from geodesica._typing import Array
from geodesica.learning._base.nearest import distance, nearest_centre
from geodesica.learning.cluster.partitions import Partition, StoredPartition
from geodesica.metrics import RiemannianMetric

_ROUGH = 1e-5  # the tolerance of means on the way, which only have to sort the samples
_TRIAL_SAMPLES, _TRIAL_SAMPLES_PER_CLUSTER = 2000, 200


class Clustering(NamedTuple):
    centres: Array
    partition: Partition
    """The clusters whose means the centres are. They are the nearest too, unless `tol` ended the run."""
    variance: float
    n_iter: int
    converged: bool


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
        parts = [StoredPartition(metric, np.concatenate([part, start]), shares) for start in starts]
        found = [lloyd(*pair, tol, max_iter).centres for pair in zip(parts, starts, strict=True)]
        starts = [min(found, key=lambda centres: weights @ nearest_centre(metric, points, centres, distance)[0] ** 2)]
    runs = (lloyd(StoredPartition(metric, points, weights), start, tol, max_iter) for start in starts)
    return min(runs, key=lambda run: run.variance)


def lloyd(partition: Partition, start: Array, tol: float, max_iter: int, mean_tol: float = _ROUGH) -> Clustering:
    """Alternate between means and nearest centres."""
    metric, centres, n_iter = partition.metric, start.copy(), 0
    partition.assign(centres)
    while True:
        n_iter += 1
        means, variance = partition.means(centres, mean_tol)
        shifts, centres = np.sqrt(metric.unchecked.squared_dist(means, centres)), means
        settled = bool(shifts @ shifts <= tol * variance / metric.manifold.dim)
        if settled or n_iter == max_iter:
            return Clustering(centres, partition, variance, n_iter, settled)
        if not partition.reassign(centres, shifts):
            return Clustering(centres, partition, variance, n_iter + 1, True)
