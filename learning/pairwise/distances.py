"""Points as their distances from the fitted samples."""

from typing import Self

from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from geodesica._typing import Array
from geodesica.learning._base.chunkwise import chunkwise
from geodesica.learning._base.estimator import MetricEstimator
from geodesica.metrics.names import MetricLike


class Distances(ClassNamePrefixFeaturesOutMixin, TransformerMixin, MetricEstimator):
    """Pairwise geodesic distances to the fitted samples, for a next step that has `metric="precomputed"`.

    That gives k-nearest neighbours, hierarchical clustering, DBSCAN, Isomap and t-SNE on any manifold.

    Args:
        metric: A Riemannian metric, or a name such as "affine-invariant", which takes its size from the samples.

    Attributes:
        points_: The fitted samples.

    Examples:
        >>> import numpy as np
        >>> from geodesica.learning import Distances
        >>> np.degrees(Distances("round").fit([[1, 0, 0], [0, 0, 1]]).transform([[0.6, 0, 0.8]])).round()
        array([[53., 37.]])
    """

    def __init__(self, metric: MetricLike) -> None:
        self.metric = metric

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Keep a copy of the samples.

        Args:
            X: Points of shape (n_samples, *point_shape).
            y: Ignored.

        Returns:
            The fitted estimator.
        """
        self.points_ = self._valid_fit_input(X, None)[0].copy()
        self._n_features_out = len(self.points_)
        return self

    def fit_transform(self, X: ArrayLike, y: object = None) -> Array:
        """Fit, and compute the distance matrix of the samples, in half the time of `transform`.

        Args:
            X: Points of shape (n_samples, *point_shape).
            y: Ignored.

        Returns:
            Distances of shape (n_samples, n_samples), exactly symmetric and with a zero diagonal.
        """
        return self.fit(X).metric_.unchecked.pairwise_dist(self.points_)

    @chunkwise
    def transform(self, X: ArrayLike) -> Array:
        """Compute the distances from points to the fitted samples.

        Args:
            X: Points of shape (n_samples, *point_shape).

        Returns:
            Distances of shape (n_samples, n_fitted).
        """
        points = self._valid_samples(X, "points_")
        return self.metric_.unchecked.pairwise_dist(points, self.points_)
