"""What estimators on a manifold share."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from geodesica._chunks import by_rows, is_chunked
from geodesica._typing import Array
from geodesica.learning._base.checks import as_samples, check_fitted
from geodesica.learning._base.chunked_set import ChunkedSet
from geodesica.learning._base.sample_sets import SampleSet, WholeSet
from geodesica.learning._base.subsample import subsample_size
from geodesica.metrics import RiemannianMetric
from geodesica.metrics.core.means.samples import normalise_weights
from geodesica.metrics.names import MetricLike, resolve_metric


class MetricEstimator(BaseEstimator):
    """An estimator whose samples are points of a manifold. `metric` is a metric, or a name such as "affine-invariant".

    The methods that check the input of `fit` set `metric_`, which alone is used from then on. With `reset=False`, as in
    scikit-learn's `validate_data`, they check against it instead.
    """

    metric: MetricLike
    metric_: RiemannianMetric

    @property
    def n_features_in_(self) -> int:
        """The length of axis 1 of the samples, which is what scikit-learn counts for arrays of any rank."""
        check_is_fitted(self)
        return (*self.metric_.manifold.point_shape, 1)[0]

    def _check_fit_input(
        self, X: ArrayLike, sample_weight: ArrayLike | None, name: str = "X", *, reset: bool = True
    ) -> tuple[Array, Array | None]:
        """Check shapes, and normalise the weights. The metric checks the points themselves when it first sees them."""
        points = as_samples(X, name)
        self._check_shape(points, name, reset)
        if sample_weight is None:
            return points, None
        weights = normalise_weights(sample_weight, len(points), "sample_weight")
        if weights.ndim != 1:
            raise ValueError(f"sample_weight must have shape ({len(points)},), but has shape {weights.shape}.")
        return points, weights

    def _valid_fit_input(
        self, X: ArrayLike, sample_weight: ArrayLike | None, name: str = "X", *, reset: bool = True
    ) -> tuple[Array, Array]:
        """Valid points, and weights that sum to 1. Call it before taking subsets, so that errors name the right row."""
        points, weights = self._check_fit_input(X, sample_weight, name, reset=reset)
        points = self.metric_.manifold.validate(points, name)
        return points, np.full(len(points), 1 / len(points)) if weights is None else weights

    def _next_batch(self, X: ArrayLike, sample_weight: ArrayLike | None) -> tuple[Array, Array]:
        """Valid points for `partial_fit`, and their weights as given, since those compare across batches."""
        points = self._valid_fit_input(X, sample_weight, reset=False)[0]
        return points, np.ones(len(points)) if sample_weight is None else np.array(sample_weight, float)

    def _sample_set(self, X: ArrayLike, sample_weight: ArrayLike | None) -> SampleSet:
        """The samples of an estimator that can work in chunks."""
        if chunked := self._chunked_set(X, sample_weight):
            return chunked
        points, weights = self._check_fit_input(X, sample_weight)
        return WholeSet(self.metric_, points, weights)

    def _chunked_set(self, X: Any, sample_weight: Any, y: Any = None, *, reset: bool = True) -> ChunkedSet | None:
        """None if the samples are in memory, or so few that they might as well be."""
        if not is_chunked(X) or (array := by_rows(X)).shape[0] <= subsample_size(array.shape):
            return None
        self._check_shape(array, "X", reset)
        return ChunkedSet(self.metric_, array, sample_weight, y)

    def _valid_samples(self, X: ArrayLike, fitted_attribute: str) -> Array:
        """The input of a method that needs a fit."""
        check_fitted(self, fitted_attribute)
        return self.metric_.manifold.validate_samples(X, "X")

    def _check_shape(self, samples: Any, name: str, reset: bool) -> None:
        metric = resolve_metric(self.metric, samples, name) if reset else self.metric_
        shape, point_shape = samples.shape, tuple(metric.manifold.point_shape)
        if shape[1:] != point_shape or not shape or not shape[0]:
            expected = ", ".join(["n_samples", *map(str, point_shape)])
            raise ValueError(f"{name} must have shape ({expected}) with at least one sample, but has shape {shape}.")
        earlier = getattr(self, "metric_", metric)
        if earlier is not metric and earlier != metric:  # if this fit fails, the last must not pass for its result
            for attribute in self._fitted_attributes():
                delattr(self, attribute)
        self.metric_ = metric

    def _fitted_attributes(self) -> list[str]:
        return [name for name in vars(self) if name.endswith("_") and name != "metric_" and not name.startswith("__")]

    def __sklearn_is_fitted__(self) -> bool:
        return bool(self._fitted_attributes())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags
