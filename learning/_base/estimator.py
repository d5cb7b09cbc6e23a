"""What estimators on a manifold share."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from geodesica._chunks import by_rows, is_chunked
from geodesica._typing import Array, Shape
from geodesica.learning._base.chunked_set import ChunkedSet
from geodesica.learning._base.sample_sets import SampleSet, WholeSet
from geodesica.learning._base.subsample import subsample_size
from geodesica.manifolds.arrays import as_real
from geodesica.metrics import RiemannianMetric
from geodesica.metrics.core.means.samples import normalise_weights


class MetricEstimator(BaseEstimator):
    """An estimator whose samples are points of `metric.manifold`."""

    metric: RiemannianMetric

    @property
    def n_features_in_(self) -> int:
        """The length of axis 1 of the samples, which is what scikit-learn counts for arrays of any rank."""
        check_is_fitted(self)
        return (*self.metric.manifold.point_shape, 1)[0]

    def _check_fit_input(
        self, X: ArrayLike, sample_weight: ArrayLike | None, name: str = "X"
    ) -> tuple[Array, Array | None]:
        """Check shapes, and normalise the weights. The metric checks the points themselves when it first sees them."""
        if issparse(X):
            raise ValueError(f"{name} is a sparse matrix, but points are dense arrays. Pass {name}.toarray().")
        if not hasattr(X, "dtype"):
            as_real(X, name)  # for its error, if the list is ragged
        points = np.asanyarray(X)  # the type is kept, because its precision decides what counts as rank deficient
        self._check_shape(points.shape, name)
        if sample_weight is None:
            return points, None
        weights = normalise_weights(sample_weight, len(points), "sample_weight")
        if weights.ndim != 1:
            raise ValueError(f"sample_weight must have shape ({len(points)},), but has shape {weights.shape}.")
        return points, weights

    def _valid_fit_input(self, X: ArrayLike, sample_weight: ArrayLike | None, name: str = "X") -> tuple[Array, Array]:
        """Valid points, and weights that sum to 1. Call it before taking subsets, so that errors name the right row."""
        points, weights = self._check_fit_input(X, sample_weight, name)
        points = self.metric.manifold.validate(points, name)
        return points, np.full(len(points), 1 / len(points)) if weights is None else weights

    def _sample_set(self, X: ArrayLike, sample_weight: ArrayLike | None) -> SampleSet:
        """The samples of an estimator that can work in chunks."""
        return self._chunked_set(X, sample_weight) or WholeSet(self.metric, *self._check_fit_input(X, sample_weight))

    def _chunked_set(self, X: Any, sample_weight: Any, y: Any = None) -> ChunkedSet | None:
        """None if the samples are in memory, or so few that they might as well be."""
        if not is_chunked(X) or (array := by_rows(X)).shape[0] <= subsample_size(array.shape):
            return None
        self._check_shape(array.shape, "X")
        return ChunkedSet(self.metric, array, sample_weight, y)

    def _check_shape(self, shape: Shape, name: str) -> None:
        if not isinstance(self.metric, RiemannianMetric):
            raise ValueError(f"metric must be a RiemannianMetric such as AffineInvariant(SPD(3)), not {self.metric!r}.")
        point_shape = tuple(self.metric.manifold.point_shape)
        if shape[1:] != point_shape or not shape or not shape[0]:
            expected = ", ".join(["n_samples", *map(str, point_shape)])
            raise ValueError(f"{name} must have shape ({expected}) with at least one sample, but has shape {shape}.")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags
