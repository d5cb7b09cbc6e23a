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
    """Tangent space mapping: turns points into feature vectors by the log map at their mean.

    The features are orthonormal coordinates, so any scikit-learn estimator can follow in a pipeline.

    Args:
        metric: A Riemannian metric, or a name such as "affine-invariant", which takes its size from the samples.
        base_point: The reference point, whose features are zero. None takes the Fréchet mean of the fitted samples.

    Attributes:
        base_point_: The reference point that is used.
        chart_: Orthonormal coordinates of the tangent space there.
        n_passes_: How often out-of-core samples were read. An array in memory counts as read once.

    References:
        Barachant, Bonnet, Congedo and Jutten (2012). Multiclass brain-computer interface classification by Riemannian
        geometry. IEEE Transactions on Biomedical Engineering 59(4).

    Examples:
        >>> import numpy as np
        >>> from geodesica.learning import TangentSpace
        >>> matrices = [np.eye(2), np.diag([np.e**2, 1.0])]
        >>> features = TangentSpace("affine-invariant").fit_transform(matrices)
        >>> features.shape, features[:, 0].round(6).tolist()
        ((2, 3), [-1.0, 1.0])
    """

    def __init__(self, metric: MetricLike, base_point: ArrayLike | None = None) -> None:
        self.metric = metric
        self.base_point = base_point

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Place the tangent space at the mean of the samples, or at `base_point`.

        Args:
            X: Points of shape (n_samples, *point_shape).
            y: Ignored.
            sample_weight: Non-negative weights of shape (n_samples,). None weighs all samples alike.

        Returns:
            The fitted estimator.
        """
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
        """Move the tangent space to the mean of all samples so far, as `FrechetMean.partial_fit` finds it.

        Args:
            X: Points of shape (n_samples, *point_shape).
            y: Ignored.
            sample_weight: Non-negative weights of shape (n_samples,), on the scale of earlier batches. None gives each
                sample the weight 1.

        Returns:
            The updated estimator.
        """
        if not hasattr(self, "chart_"):
            return self.fit(X, y, sample_weight)
        batch = self._next_batch(X, sample_weight)
        if self._running is not None:
            self._running = self._running.added(*batch)
            self.chart_, self.base_point_ = self.metric_.chart(self._running.mean), self._running.mean
        return self

    @chunkwise
    def transform(self, X: ArrayLike) -> Array:
        """Map points to the tangent space by the log map.

        Args:
            X: Points of shape (n_samples, *point_shape).

        Returns:
            Coordinates of shape (n_samples, dim). The length of a row is the point's distance from `base_point_`.
        """
        check_fitted(self, "chart_")
        return self.chart_.to_coords(X)

    @chunkwise
    def inverse_transform(self, X: ArrayLike) -> Array:
        """Map tangent coordinates back to the manifold by the exponential map.

        Args:
            X: Coordinates of shape (n_samples, dim).

        Returns:
            Points of shape (n_samples, *point_shape).
        """
        check_fitted(self, "chart_")
        return self.chart_.from_coords(X)

    def kept_samples(self) -> Array:
        """Give the subsample that represents the fitted samples in `partial_fit`.

        Returns:
            Points of shape (n_kept, *point_shape). With a given `base_point` there are none.
        """
        check_fitted(self, "chart_")
        return self.base_point_[None][:0] if self._running is None else self._running.samples[0]

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Name the features, by pairs of channels such as "C3:C4" where they are the entries of a matrix.

        Args:
            input_features: The names of the matrices' rows. With None, the features are numbered.

        Returns:
            Strings of shape (dim,).
        """
        check_fitted(self, "chart_")
        names = None if input_features is None else pair_names(self.chart_, input_features)
        return super().get_feature_names_out(input_features) if names is None else np.array(names, object)
