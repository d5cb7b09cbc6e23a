"""Points as their distances from the fitted samples."""

from typing import Self

from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from geodesica._typing import Array
from geodesica.learning._base.chunkwise import chunkwise
from geodesica.learning._base.estimator import MetricEstimator
from geodesica.metrics.names import MetricLike


class Distances(ClassNamePrefixFeaturesOutMixin, TransformerMixin, MetricEstimator):
    """Geodesic distances to the fitted samples, for a next step that has `metric="precomputed"`.

    Attributes:
        points_: The fitted samples.
    """

    def __init__(self, metric: MetricLike) -> None:
        self.metric = metric

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Keep a copy of the points `X`, of shape (n_samples, *point_shape). `y` is ignored."""
        self.points_ = self._valid_fit_input(X, None)[0].copy()
        self._n_features_out = len(self.points_)
        return self

    def fit_transform(self, X: ArrayLike, y: object = None) -> Array:
        """The distances within `X`: exactly symmetric, with a zero diagonal, in half the time of `transform`."""
        return self.fit(X).metric_.unchecked.pairwise_dist(self.points_)

    @chunkwise
    def transform(self, X: ArrayLike) -> Array:
        """Distances (n_samples, n_fitted)."""
        points = self._valid_samples(X, "points_")
        return self.metric_.unchecked.pairwise_dist(points, self.points_)
