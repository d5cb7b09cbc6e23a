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
    """The point that minimises the weighted sum of squared distances to the samples.

    The search starts from `init`, or where the metric suggests. It ends when the gradient is at most `tol` times the
    RMS distance from the mean, or is down to the rounding of ill-conditioned data. Otherwise it sets `converged_` to
    False and gives a `ConvergenceWarning`.

    Attributes:
        mean_: The mean.
        variance_: The weighted mean of the squared distances to it.
        n_iter_: Steps of the search.
        n_passes_: How often the samples were read, if they come in chunks. An array in memory counts as read once.
        converged_: Whether the mean was reached.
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
        """Find the mean of `X`, whose samples lie along axis 0. `y` is ignored."""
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
        """Add samples to those seen so far, in bounded memory. In curved space the result is close to `fit` on all."""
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
        """The region that holds the mean of the samples' law with probability `level`.

        It is computed from the array that `fit` was given, to which the estimator keeps a reference. Weights count as
        the samples' importance: doubling all of them changes nothing. Samples that share a label in `groups` are not
        independent. Without groups, correlation between successive samples is looked for, and allowed for.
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
