"""What the estimators share whose clusters are the points nearest to a centre."""

import warnings

from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning

from geodesica._typing import Array
from geodesica.learning._base.chunkwise import chunkwise
from geodesica.learning._base.estimator import MetricEstimator
from geodesica.learning._base.nearest import nearest_centre
from geodesica.manifolds.arrays import positive_integer


class CentreClusters(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, MetricEstimator):
    """`fit` sets `cluster_centers_`."""

    cluster_centers_: Array

    @chunkwise
    def transform(self, X: ArrayLike) -> Array:
        """Compute the geodesic distances to the cluster centres.

        Args:
            X: Points of shape (n_samples, *point_shape).

        Returns:
            Distances of shape (n_samples, n_clusters).
        """
        points = self._valid_samples(X, "cluster_centers_")
        return self.metric_.unchecked.pairwise_dist(points, self.cluster_centers_)

    @chunkwise
    def predict(self, X: ArrayLike) -> Array:
        """Assign each point to its nearest centre.

        Args:
            X: Points of shape (n_samples, *point_shape).

        Returns:
            Indices into `cluster_centers_`, of shape (n_samples,).
        """
        points = self._valid_samples(X, "cluster_centers_")
        return nearest_centre(self.metric_, points, self.cluster_centers_)[0]


def cluster_count(n_clusters: int, n_samples: int) -> int:
    if (count := positive_integer(n_clusters, "n_clusters")) > n_samples:
        raise ValueError(f"n_clusters={count} is more than n_samples={n_samples}. Ask for fewer clusters.")
    return count


def warn_if_empty(used: int, count: int) -> None:
    if used < count:
        warnings.warn(
            f"Only {used} of the {count} clusters have samples, because there are too few distinct points.",
            ConvergenceWarning,
            stacklevel=3,
        )


def warn_unless_at_rest(converged: bool, max_iter: int) -> None:
    if not converged:
        message = f"The centres were still moving after max_iter={max_iter} iterations. Raise it."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
