"""Principal modes of variation."""

import numbers
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from geodesica._typing import Array
from geodesica.learning._base.checks import check_fitted
from geodesica.learning._base.chunkwise import chunkwise
from geodesica.learning._base.estimator import MetricEstimator
from geodesica.learning._base.sample_sets import SampleSet
from geodesica.learning._base.span_chart import sample_chart
from geodesica.learning.decomposition.principal_axes import principal_axes, shortened
from geodesica.manifolds.arrays import as_finite
from geodesica.metrics import Chart
from geodesica.metrics.core.flat import average
from geodesica.metrics.core.flat_pullback import FlatPullback
from geodesica.metrics.names import MetricLike


def _chunk_root(chart: Chart, points: Array, weights: Array, codes: Array | None) -> Array:
    return shortened(chart.to_coords(points) * np.sqrt(weights)[:, None])


def _join_roots(first: Array, second: Array) -> Array:
    return shortened(np.concatenate([first, second]))


class TangentPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, MetricEstimator):
    """Principal component analysis in the tangent space at the Fréchet mean, also called linearised PGA.

    Args:
        metric: A Riemannian metric, or a name such as "affine-invariant", which takes its size from the samples.
        n_components: The number of modes to keep, or a share of the variance between 0 and 1. None keeps all.

    Attributes:
        mean_: The Fréchet mean.
        chart_: Orthonormal coordinates of the tangent space there. If they would need a large basis, they cover only
            the span of the samples.
        components_: The modes, as unit vectors (n_components_, chart_.dim). Modes beyond such a span are zero.
        explained_variance_: The variance along each mode, with divisor N, so that those of all modes add up to the
            Fréchet variance.
        explained_variance_ratio_: The same, as shares of the Fréchet variance.
        n_components_: The number of modes kept.
        n_passes_: How often out-of-core samples were read. An array in memory counts as read once.

    References:
        Fletcher, Lu, Pizer and Joshi (2004). Principal geodesic analysis for the study of nonlinear statistics of
        shape. IEEE Transactions on Medical Imaging 23(8).

    Examples:
        Tensors that differ only in size have a single mode.

        >>> import numpy as np
        >>> from geodesica.learning import TangentPCA
        >>> pca = TangentPCA("affine-invariant", 2).fit([size * np.eye(3) for size in (1, 2, 4)])
        >>> pca.explained_variance_ratio_.round(6)
        array([1., 0.])
    """

    chart_: Chart

    def __init__(self, metric: MetricLike, n_components: int | float | None = None) -> None:
        self.metric = metric
        self.n_components = n_components

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the mean and the principal modes.

        Args:
            X: Points of shape (n_samples, *point_shape).
            y: Ignored.
            sample_weight: Non-negative weights of shape (n_samples,). None weighs all samples alike.

        Returns:
            The fitted estimator.
        """
        samples = self._sample_set(X, sample_weight)
        metric, complete = self.metric_, samples.complete
        if complete and isinstance(metric, FlatPullback) and metric.curvature_bounds == (0, 0):  # one pass gives both
            vectors = metric.embed(metric.manifold.validate(samples.points, "X"))
            self.mean_ = metric.restore(centre := average(vectors[:, None], samples.weights[:, None]).mean[0])
            self.chart_, root = metric.chart(self.mean_), (vectors - centre) * np.sqrt(samples.weights)[:, None]
        else:
            self.mean_ = samples.fit_mean().mean
            self.chart_ = sample_chart(metric, self.mean_, samples.points) if complete else metric.chart(self.mean_)
            root = samples.total(partial(_chunk_root, self.chart_), _join_roots)
        singular, axes = principal_axes(root)
        if (missing := min(samples.count, metric.manifold.dim) - len(axes)) > 0:  # modes beyond the samples' span
            singular, axes = np.pad(singular, (0, missing)), np.pad(axes, ((0, missing), (0, 0)))
        self.n_passes_ = samples.n_passes
        variances, axes = self._modes(samples, singular**2, axes)
        self.n_components_ = self._n_features_out = kept = len(axes)
        self.components_ = axes * np.sign(axes[np.arange(kept), abs(axes).argmax(axis=1), None])
        self.explained_variance_, self.explained_variance_ratio_ = variances, variances / (singular @ singular or 1.0)
        return self

    def _modes(self, samples: SampleSet, variances: Array, axes: Array) -> tuple[Array, Array]:
        """The variances and axes that are kept, from all those of the chart."""
        kept = self._count(variances / (variances.sum() or 1.0))
        return variances[:kept], axes[:kept]

    def _count(self, ratios: Array) -> int:
        wanted = len(ratios) if self.n_components is None else self.n_components
        if isinstance(wanted, numbers.Integral) and 1 <= int(wanted) <= len(ratios):
            return int(wanted)
        if isinstance(wanted, float) and 0 < wanted < 1:
            return min(int(np.searchsorted(ratios.cumsum(), wanted)) + 1, len(ratios))
        raise ValueError(
            f"n_components must be an integer from 1 to {len(ratios)} (the number of samples or the dimension, "
            f"whichever is less), or a share between 0 and 1, not {wanted!r}."
        )

    @chunkwise
    def transform(self, X: ArrayLike) -> Array:
        """Project points onto the modes.

        Args:
            X: Points of shape (n_samples, *point_shape).

        Returns:
            Scores of shape (n_samples, n_components_), in the metric's unit of distance.
        """
        check_fitted(self, "components_")
        return self.chart_.to_coords(X) @ self.components_.T

    @chunkwise
    def inverse_transform(self, X: ArrayLike) -> Array:
        """Reconstruct points from their scores.

        Args:
            X: Scores of shape (n_samples, n_components_).

        Returns:
            Points of shape (n_samples, *point_shape).
        """
        check_fitted(self, "components_")
        return self.chart_.from_coords(as_finite(X, "X", (self.n_components_,)) @ self.components_)

    def mode(self, k: int, n_sigmas: ArrayLike = 1.0) -> Array:
        """Walk from the mean along a mode of variation, as for a picture of it.

        Args:
            k: The index of the mode, counted from 0.
            n_sigmas: How far to go, in standard deviations along that mode: a number or an array of any shape.

        Returns:
            One point for each entry of `n_sigmas`. Under an incomplete metric they may be off the manifold.
        """
        check_fitted(self, "components_")
        if not isinstance(k, numbers.Integral) or not 0 <= k < self.n_components_:
            raise ValueError(f"k must be an integer from 0 to {self.n_components_ - 1}, not {k!r}.")
        lengths = as_finite(n_sigmas, "n_sigmas") * np.sqrt(self.explained_variance_[k])
        return self.chart_.from_coords(lengths[..., None] * self.components_[k])
