"""The Fréchet mean as an estimator."""

from typing import Self

from numpy.typing import ArrayLike

from geodesica.learning.base import MetricEstimator
from geodesica.metrics import RiemannianMetric
from geodesica.metrics.mean import MAX_ITER, TOLERANCE


class FrechetMean(MetricEstimator):
    """The point that minimises the weighted sum of squared distances to the samples.

    The search starts from `init`, or where the metric suggests. It ends when the gradient is at most `tol` times the
    RMS distance from the mean, or is down to the rounding of ill-conditioned data. Otherwise it sets `converged_` to
    False and gives a `ConvergenceWarning`.

    Attributes:
        mean_: The mean.
        variance_: The weighted mean of the squared distances to it.
        n_iter_: Passes over the samples.
        converged_: Whether the mean was reached.
    """

    def __init__(
        self,
        metric: RiemannianMetric,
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
        points, weights = self._check_fit_input(X, sample_weight)
        result = self.metric.fit_mean(points, weights, init=self.init, tol=self.tol, max_iter=self.max_iter)
        self.mean_ = result.mean
        self.variance_ = float(result.variance)
        self.n_iter_ = int(result.n_iter)
        self.converged_ = bool(result.converged)
        return self
