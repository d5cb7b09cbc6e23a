"""Points as feature vectors."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from geodesica._typing import Array
from geodesica.learning._base.checks import check_fitted, one_point
from geodesica.learning._base.chunkwise import chunkwise
from geodesica.learning._base.coordinate_names import pair_names
from geodesica.learning._base.estimator import MetricEstimator
from geodesica.learning.means.running_mean import RunningMean
from geodesica.metrics.names import MetricLike


class TangentSpace(ClassNamePrefixFeaturesOutMixin, TransformerMixin, MetricEstimator):
    """Orthonormal coordinates at the mean, or at `base_point` if one is given, for any estimator of vectors.

    Attributes:
        base_point_: The point whose coordinates are zero.
        chart_: The chart there.
        n_passes_: How often the samples were read, as in `FrechetMean`.
    """

    def __init__(self, metric: MetricLike, base_point: ArrayLike | None = None) -> None:
        self.metric = metric
        self.base_point = base_point

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Place the chart at the mean of the points `X`, of shape (n_samples, *point_shape). `y` is ignored."""
        samples = self._sample_set(X, sample_weight)
        if self.base_point is None:
            running = RunningMean.of(samples, samples.fit_mean(), sample_weight)
            chart = self.metric_.chart(running.mean)
        else:
            running = None
            self.metric_.manifold.validate(samples.points, "X")
            chart = self.metric_.chart(one_point(self.metric_.manifold, self.base_point, "base_point"))
        self.chart_, self.base_point_, self._n_features_out = chart, chart.base_point, chart.dim
        self.n_passes_ = samples.n_passes
        self._running: RunningMean | None = running
        return self

    def partial_fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Move the chart to the mean of all samples so far, as `FrechetMean.partial_fit` finds it."""
        if not hasattr(self, "chart_"):
            return self.fit(X, y, sample_weight)
        batch = self._next_batch(X, sample_weight)
        if self._running is not None:
            self._running = self._running.added(*batch)
            self.chart_, self.base_point_ = self.metric_.chart(self._running.mean), self._running.mean
        return self

    @chunkwise
    def transform(self, X: ArrayLike) -> Array:
        """Coordinates (n_samples, dim). The length of a row is the distance from `base_point_`."""
        check_fitted(self, "chart_")
        return self.chart_.to_coords(X)

    @chunkwise
    def inverse_transform(self, X: ArrayLike) -> Array:
        """The points with these coordinates."""
        check_fitted(self, "chart_")
        return self.chart_.from_coords(X)

    def kept_samples(self) -> Array:
        """The few points that stand for the fitted ones in `partial_fit`. With a given `base_point` there are none."""
        check_fitted(self, "chart_")
        return self.base_point_[None][:0] if self._running is None else self._running.samples[0]

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Given the names of a matrix's rows, those of their pairs, such as "C3:C4", if the coordinates are entries."""
        check_fitted(self, "chart_")
        names = None if input_features is None else pair_names(self.chart_, input_features)
        return super().get_feature_names_out(input_features) if names is None else np.array(names, object)
