"""Clustering around samples, from distances alone."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array, Seed
from geodesica.learning._base.checks import check_fitted
from geodesica.learning._base.nearest import distance, label_and_distance, nearest_centre
from geodesica.learning.cluster.base import CentreClusters, cluster_count, warn_if_empty, warn_unless_at_rest
from geodesica.learning.cluster.seeds import draw_seeds
from geodesica.manifolds.arrays import as_real, positive_integer
from geodesica.metrics.core.logs import distances_not_finite
from geodesica.metrics.names import MetricLike

_MOST = 4096  # samples whose distances are held, in 128 MiB
_BLOCK = 2**15  # distances from which one swap is chosen


class KMedoids(CentreClusters):
    """K-medoids: the samples that minimise the sum of distances, not squared, from each sample to its nearest.

    As in partitioning around medoids (PAM), a run ends when no swap of a medoid for another sample lowers the sum. Of
    more than 4,096 samples, about so many take part in the swaps, and far ones are the likeliest to.

    Args:
        metric: A Riemannian metric, or a name such as "affine-invariant", which takes its size from the samples.
        n_clusters: The number of clusters.
        n_init: The number of runs, of which the best is kept.
        max_iter: The largest number of iterations in a run. In one, each sample is tried once for each cluster.
        random_state: A seed or a NumPy generator. None gives a different result in each call.

    Attributes:
        medoid_indices_: The rows of the medoids in `X`.
        cluster_centers_: The medoids, of shape (n_clusters, *point_shape).
        labels_: The index of each sample's nearest medoid.
        inertia_: The weighted sum of the distances to those medoids.
        n_iter_: The number of iterations in the run that was kept.
        converged_: Whether that run came to rest within `max_iter`.

    Examples:
        >>> import numpy as np
        >>> from geodesica.learning import KMedoids
        >>> tensors = [size * np.eye(3) for size in (1, 2, 3, 100, 200, 300)]
        >>> KMedoids("affine-invariant", 2, random_state=0).fit(tensors).medoid_indices_.tolist()
        [1, 4]
    """

    def __init__(
        self,
        metric: MetricLike,
        n_clusters: int = 8,
        *,
        n_init: int = 4,
        max_iter: int = 300,
        random_state: Seed = None,
    ) -> None:
        self.metric = metric
        self.n_clusters = n_clusters
        self.n_init = n_init
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster the samples.

        Args:
            X: Points of shape (n_samples, *point_shape).
            y: Ignored.
            sample_weight: Non-negative weights of shape (n_samples,). None weighs all samples alike.

        Returns:
            The fitted estimator.
        """
        points, weights = self._valid_fit_input(X, sample_weight)
        count, generator = cluster_count(self.n_clusters, len(points)), np.random.default_rng(self.random_state)
        runs, max_iter = positive_integer(self.n_init, "n_init"), positive_integer(self.max_iter, "max_iter")
        rows = np.flatnonzero(weights)
        shares = weights[rows]
        if len(rows) > max(_MOST, 4 * count):
            some, shares = self._coreset(points[rows], shares, count, generator)
            rows = rows[some]
        distances = self.metric_.unchecked.pairwise_dist(points[rows])
        if not np.isfinite(distances.max()):
            raise distances_not_finite(self.metric_)
        starts = draw_seeds(distances.__getitem__, shares, (runs, count), generator)
        best = min((_swapped(distances, shares, start, max_iter) for start in starts), key=lambda run: run.cost)
        self.medoid_indices_ = rows[np.sort(best.medoids)]
        self.cluster_centers_, self._n_features_out = points[self.medoid_indices_], count
        self.n_iter_, self.converged_ = best.n_iter, best.converged
        self.labels_, lengths = nearest_centre(self.metric_, points, self.cluster_centers_, label_and_distance)
        self.inertia_ = _total(lengths, sample_weight)
        warn_if_empty(len(np.unique(self.labels_[rows])), count)
        warn_unless_at_rest(self.converged_, max_iter)
        return self

    def _coreset(self, points: Array, weights: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Rows, and the weights with which they stand for all. Rough clusters show which samples must not be missed."""
        pairwise = self.metric_.unchecked.pairwise_dist
        seeds = draw_seeds(lambda rows: pairwise(points[rows], points), weights, (1, count), rng)[0]
        labels, lengths = nearest_centre(self.metric_, points, points[seeds], label_and_distance)
        needs = 1 + lengths / (weights @ lengths or 1.0) + 1 / (count * np.bincount(labels, weights)[labels])
        chances = np.minimum(weights * needs * (max(_MOST, 4 * count) / (weights @ needs)), 1)
        chances[seeds] = 1
        rows = np.flatnonzero(rng.random(len(points)) < chances)
        return rows, weights[rows] / chances[rows]

    def score(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """Measure how well the fitted medoids serve these points.

        Args:
            X: Points of shape (n_samples, *point_shape).
            y: Ignored.
            sample_weight: Non-negative weights of shape (n_samples,). None weighs all samples alike.

        Returns:
            Minus the weighted sum of distances to the nearest medoids, so that higher is better.
        """
        check_fitted(self, "cluster_centers_")
        points, _ = self._valid_fit_input(X, sample_weight, reset=False)
        return -_total(nearest_centre(self.metric_, points, self.cluster_centers_, distance)[0], sample_weight)


def _total(lengths: Array, sample_weight: ArrayLike | None) -> float:
    return float(lengths.sum() if sample_weight is None else as_real(sample_weight, "sample_weight") @ lengths)


class _Run(NamedTuple):
    medoids: Array
    cost: float
    n_iter: int
    converged: bool


def _swapped(distances: Array, weights: Array, medoids: Array, max_iter: int) -> _Run:
    """Make the best swap that each block of samples offers, until none offers one."""
    blocks, idle = spans(len(weights), max(_BLOCK // len(weights), 1)), 0
    first, second, members = _assigned(distances, weights, medoids)
    for step in range(max_iter * len(blocks) * len(medoids)):
        block = blocks[step % len(blocks)]
        # A newcomer takes the samples that it is nearer to. Those of the medoid that leaves fall back on their second.
        kept = np.minimum(distances[block], first)
        costs = (kept @ weights)[:, None] + (np.minimum(distances[block], second) - kept) @ members
        newcomer, leaver = np.unravel_index(costs.argmin(), costs.shape)
        if costs[newcomer, leaver] < (1 - 1e-12) * (weights @ first):
            medoids[leaver], idle = block.start + newcomer, 0
            first, second, members = _assigned(distances, weights, medoids)
        elif (idle := idle + 1) == len(blocks):
            break
    return _Run(medoids, float(weights @ first), step // (len(blocks) * len(medoids)) + 1, idle == len(blocks))


def _assigned(distances: Array, weights: Array, medoids: Array) -> tuple[Array, Array, Array]:
    """The distances to the nearest and the second nearest medoid, and the weights (N, k) in the column of the first."""
    rows, each = distances[medoids], np.arange(len(weights))
    labels, members = rows.argmin(axis=0), np.zeros(rows.shape[::-1])
    first = rows[labels, each]
    rows[labels, each], members[each, labels] = np.inf, weights
    return first, rows.min(axis=0), members
