"""The Fréchet mean as an estimator."""

from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from geodesica.learning._base.chunked_set import ChunkedSet
from geodesica.learning._base.estimator import MetricEstimator
from geodesica.learning.inference.confidence import ConfidenceRegion, noise_level
from geodesica.learning.means.running_mean import RunningMean
from geodesica.metrics.core.means.search import MAX_ITER, TOLERANCE
from geodesica.metrics.names import MetricLike


class FrechetMean(MetricEstimator):
    """The Fréchet mean, also called the Karcher mean, the Riemannian barycenter or the geometric mean of matrices.

    It is the point that minimises the weighted sum of squared geodesic distances to the samples. The samples may be
    out-of-core, as a Dask, Zarr or memory-mapped array.

    Args:
        metric: A Riemannian metric, or a name such as "affine-invariant", which takes its size from the samples.
        init: The point from which the search starts. None lets the metric suggest one.
        tol: The search ends when the gradient is at most this times the RMS distance from the mean, or is down to the
            rounding of ill-conditioned data.
        max_iter: The largest number of steps.

    Attributes:
        mean_: The mean, of shape point_shape.
        variance_: The Fréchet variance: the weighted mean of the squared distances to `mean_`.
        n_iter_: The number of steps taken.
        n_passes_: How often out-of-core samples were read. An array in memory counts as read once.
        converged_: Whether the mean was reached. If not, `fit` gives a `ConvergenceWarning`.

    References:
        Pennec (2006). Intrinsic statistics on Riemannian manifolds: basic tools for geometric measurements. Journal of
        Mathematical Imaging and Vision.

    Examples:
        >>> import numpy as np
        >>> from geodesica.learning import FrechetMean
        >>> tensors = [np.diag([1.0, 4.0]), np.diag([9.0, 1.0])]
        >>> FrechetMean("affine-invariant").fit(tensors).mean_.diagonal().round(6)  # geometric means
        array([3., 2.])
    """

    def __init__(
        self,
        metric: MetricLike,
        *,
        init: ArrayLike | None = None,
        tol: float = TOLERANCE,
        max_iter: int = MAX_ITER,
    ) -> None:
        self.metric = metric
        self.init = init
        self.tol = tol
        self.max_iter = max_iter

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the mean of the samples.

        Args:
            X: Points of shape (n_samples, *point_shape).
            y: Ignored.
            sample_weight: Non-negative weights of shape (n_samples,). None weighs all samples alike.

        Returns:
            The fitted estimator.
        """
        samples = self._sample_set(X, sample_weight)
        result = samples.fit_mean(self.init, self.tol, self.max_iter)
        self.mean_ = result.mean
        self.variance_ = float(result.variance)
        self.n_iter_ = int(result.n_iter)
        self.converged_ = bool(result.converged)
        self.n_passes_ = samples.n_passes
        self._samples = (samples.points, samples.weights) if samples.complete else None
        self._chunks = (samples.array, sample_weight) if isinstance(samples, ChunkedSet) else None
        self._running = RunningMean.of(samples, result, sample_weight)
        return self

    def partial_fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Update the mean online with a batch of samples, in bounded memory.

        The result equals that of `fit` on all samples under a flat metric, and is close to it in curved space.

        Args:
            X: Points of shape (n_samples, *point_shape).
            y: Ignored.
            sample_weight: Non-negative weights of shape (n_samples,), on the scale of earlier batches. None gives each
                sample the weight 1.

        Returns:
            The updated estimator.
        """
        if not hasattr(self, "mean_"):
            return self.fit(X, y, sample_weight)
        self._running = now = self._running.added(*self._next_batch(X, sample_weight), self.tol, self.max_iter)
        self.mean_, self.variance_, self.n_iter_, self.converged_ = now.mean, now.variance, now.n_iter, now.converged
        self._samples = self._chunks = None
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Chunked samples stay behind: they may be huge, or lie in an open file."""
        return {**super().__getstate__(), "_chunks": None}

    def confidence_region(self, level: float = 0.95, groups: ArrayLike | None = None) -> ConfidenceRegion:
        """Compute a confidence region for the population mean.

        It is computed from the array that `fit` was given, to which the estimator keeps a reference. Weights count as
        the samples' importance, so doubling all of them changes nothing.

        Args:
            level: The probability that the region holds the population mean.
            groups: A label for each sample, such as its subject. Samples that share one are not independent. With None,
                the samples are checked for serial correlation, and the region allows for it.

        Returns:
            The region, which tests points with `contains` and `pvalue`.
        """
        check_is_fitted(self)
        chart = self.metric_.chart(self.mean_)
        if self._samples is not None:
            points = self.metric_.manifold.validate(self._samples[0])
            region = ConfidenceRegion(chart, points, self._samples[1], level, groups)
        elif self._chunks is not None:
            region = ConfidenceRegion(chart, *self._chunks, level, groups)
        else:
            raise ValueError(
                "Samples that come in chunks, or through partial_fit, are not saved with the estimator. Call fit again."
            )
        if abs(region.variance**0.5 - self.variance_**0.5) > 1e-6 * region.variance**0.5 + 10 * noise_level(chart):
            raise ValueError("The samples have changed since fit. Call fit again.")
        return region
