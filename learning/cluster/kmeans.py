"""Clustering by nearest Fréchet means."""

import operator
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from geodesica._chunks import is_dask
from geodesica._typing import Array, Seed
from geodesica.learning._base.checks import check_fitted, check_tolerance, one_point_each, with_weight
from geodesica.learning._base.chunked_set import ChunkedSet
from geodesica.learning._base.nearest import distance, label_and_distance, nearest_centre
from geodesica.learning.cluster.base import CentreClusters, cluster_count, warn_if_empty
from geodesica.learning.cluster.chart_clusters import starts_from_chart
from geodesica.learning.cluster.lloyd import best_run, lloyd
from geodesica.learning.cluster.partitions import ChunkedPartition
from geodesica.learning.cluster.seeds import seed_points
from geodesica.manifolds.arrays import as_real, positive_integer
from geodesica.metrics.core.means.search import TOLERANCE
from geodesica.metrics.names import MetricLike


class KMeans(CentreClusters):
    """Riemannian k-means: the centres that minimise the sum of squared distances from each sample to its nearest.

    The runs compete in the tangent space if that keeps distances well, or else on a subsample if the samples are many,
    and the best goes on. The samples may be out-of-core.

    Args:
        metric: A Riemannian metric, or a name such as "affine-invariant", which takes its size from the samples.
        n_clusters: The number of clusters.
        init: "k-means++", "random" for random samples, or starting centres of shape (n_clusters, *point_shape).
        n_init: The number of runs, of which the best is kept. "auto" means 10. Given centres need only one.
        max_iter: The largest number of iterations in a run.
        tol: A run ends when no label changes, or when the squared moves of the centres add up to at most this times the
            variance per dimension within clusters.
        random_state: A seed or a NumPy generator. None gives a different result in each call.

    Attributes:
        cluster_centers_: The Fréchet means of the clusters, of shape (n_clusters, *point_shape).
        labels_: The index of each sample's nearest centre.
        inertia_: The weighted sum of the squared distances to those centres.
        n_iter_: The number of iterations in the run that was kept.
        converged_: Whether that run came to rest within `max_iter`.
        n_passes_: How often out-of-core samples were read. An array in memory counts as read once.

    References:
        Arthur and Vassilvitskii (2007). k-means++: the advantages of careful seeding. ACM-SIAM Symposium on Discrete
        Algorithms.

    Examples:
        >>> import numpy as np
        >>> from geodesica.learning import KMeans
        >>> tensors = [size * np.eye(3) for size in (1, 4, 100, 400)]
        >>> centres = KMeans("affine-invariant", 2, random_state=0).fit(tensors).cluster_centers_
        >>> sorted(centres[:, 0, 0].round(6).tolist())
        [2.0, 200.0]
    """

    def __init__(
        self,
        metric: MetricLike,
        n_clusters: int = 8,
        *,
        init: str | ArrayLike = "k-means++",
        n_init: int | Literal["auto"] = 10,
        max_iter: int = 300,
        tol: float = 1e-4,
        random_state: Seed = None,
    ) -> None:
        self.metric = metric
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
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
        chunked = self._chunked_set(X, sample_weight)
        everything, weights = (chunked.points, chunked.weights) if chunked else self._valid_fit_input(X, sample_weight)
        weights, points = with_weight(weights, everything)
        count = cluster_count(self.n_clusters, chunked.count if chunked else len(everything))
        max_iter = positive_integer(self.max_iter, "max_iter")
        tol, generator = check_tolerance(self.tol), np.random.default_rng(self.random_state)
        if chunked and isinstance(self.init, str):
            seeds = seed_points(self.metric_, points, weights, (1, count), generator)[0]
            points, weights = chunked.with_farthest(seeds)
        starts = self._starts(points, weights, generator)
        if not chunked or isinstance(self.init, str):
            run = best_run(self.metric_, points, weights, starts, tol, max_iter, generator)
            starts = [run.centres]
        if chunked:
            run = lloyd(ChunkedPartition(chunked), starts[0], tol, max_iter)
        self.cluster_centers_ = run.partition.means(run.centres, TOLERANCE)[0]
        self.n_iter_, self.converged_, self._n_features_out = run.n_iter, run.converged, count
        if chunked:
            self.labels_, self.inertia_ = self.predict(chunked.array), self._summed_inertia(chunked)
        else:
            self.labels_, lengths = nearest_centre(self.metric_, everything, self.cluster_centers_, label_and_distance)
            self.inertia_ = _inertia(lengths, sample_weight)
        self.n_passes_ = chunked.n_passes + (not is_dask(chunked.array)) if chunked else 1
        warn_if_empty(int(np.count_nonzero(run.partition.shares)), count)
        return self

    def _starts(self, points: Array, weights: Array, generator: np.random.Generator) -> list[Array]:
        if not isinstance(self.init, str):
            return [one_point_each(self.metric_.manifold, self.init, "init", self.n_clusters, "cluster")]
        if self.init not in ("k-means++", "random"):
            raise ValueError(f'init must be "k-means++", "random" or an array of starting centres, not {self.init!r}.')
        runs = 10 if self.n_init == "auto" else positive_integer(self.n_init, "n_init")
        task = self.metric_, points, weights, (runs, self.n_clusters), generator, self.init
        return (starts_from_chart(*task) if runs > 1 else []) or list(seed_points(*task))

    def score(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """Measure how well the fitted centres serve these points.

        Args:
            X: Points of shape (n_samples, *point_shape).
            y: Ignored.
            sample_weight: Non-negative weights of shape (n_samples,). None weighs all samples alike.

        Returns:
            Minus the weighted sum of squared distances to the nearest centres, so that higher is better.
        """
        check_fitted(self, "cluster_centers_")
        if chunked := self._chunked_set(X, sample_weight, reset=False):
            return -self._summed_inertia(chunked)
        points, _ = self._valid_fit_input(X, sample_weight, reset=False)
        return -_inertia(nearest_centre(self.metric_, points, self.cluster_centers_, distance)[0], sample_weight)

    def _summed_inertia(self, samples: ChunkedSet) -> float:
        metric, centres = self.metric_, self.cluster_centers_
        return samples.total_weight * samples.total(
            lambda points, weights, _: _inertia(nearest_centre(metric, points, centres, distance)[0], weights),
            operator.add,
        )


def _inertia(lengths: Array, sample_weight: ArrayLike | None) -> float:
    squares = lengths**2
    return float(squares.sum() if sample_weight is None else as_real(sample_weight, "sample_weight") @ squares)
