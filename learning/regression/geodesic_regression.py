"""Linear regression on a manifold: the geodesic that passes closest to points observed over time."""

import math
import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.exceptions import ConvergenceWarning

from geodesica._typing import Array
from geodesica.learning._base.checks import check_fitted
from geodesica.learning._base.estimator import MetricEstimator
from geodesica.learning.regression.geodesic_descent import Line, Series, descend, squared_residuals
from geodesica.learning.regression.geodesic_start import ChartFit, line_on_manifold, winding_line
from geodesica.manifolds.arrays import as_finite, per_item, positive_integer, positive_number
from geodesica.metrics.names import MetricLike


class GeodesicRegression(RegressorMixin, MetricEstimator):
    """The geodesic t ↦ exp(t·coef_, intercept_) with the least weighted sum of squared distances to the points.

    It may wind round a sphere or a rotation group many times, if neighbouring samples are less than half a turn
    apart. The search ends when its step is at most `tol` times the RMS residual, or is down to rounding.

    Attributes:
        mean_time_: The weighted mean of t. Predictions start from there, so a far origin of time costs no accuracy.
        center_: The fitted point at that time.
        velocity_: The tangent vector there, per unit of t.
        n_iter_: Gradients taken on all samples.
    """

    def __init__(self, metric: MetricLike, *, tol: float = 1e-8, max_iter: int = 200) -> None:
        self.metric = metric
        self.tol = tol
        self.max_iter = max_iter

    def fit(self, t: ArrayLike, points: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Find the geodesic, from times `t` of shape (n_samples,) and one point for each."""
        times, samples, weights = self._check_series(t, points, sample_weight, reset=True)
        tol, max_iter = positive_number(self.tol, "tol"), positive_integer(self.max_iter, "max_iter")
        order = np.flatnonzero(weights)
        order = order[times[order].argsort(kind="stable")]
        first, duration = times[order[0]], np.ptp(times[order])
        if not duration:
            raise ValueError(f"t is {first:g} for all n_samples={len(order)}. A slope needs two different times.")
        # An origin that is a float near the mean keeps the differences exact.
        self.mean_time_ = float(first + weights[order] @ (times[order] - first))
        series = Series((times[order] - self.mean_time_) / duration, samples.take(order, axis=0), weights[order])
        with np.errstate(all="ignore"):  # a trial step may overshoot, and is then taken back
            line, self.n_iter_ = self._search(series, tol, max_iter)
            line = line.through(self.metric_, 0.0) if abs(line.time) > 1e-15 else line
        self.center_, self.velocity_, self._tick = line.point, line.velocity / duration, line.tick * duration
        if self.n_iter_ > max_iter:
            self.n_iter_ = max_iter
            message = f"The geodesic was not reached in {max_iter} iterations. Raise max_iter."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def _search(self, series: Series, tol: float, max_iter: int) -> tuple[Line, int]:
        fit = ChartFit.of(self.metric_, series)
        if fit.may_wind():
            start = winding_line(self.metric_, series, fit)
        elif fit.is_exact(series) and (line := fit.line(0.5 * fit.deviation) or fit.line()) is not None:
            return line, 1
        else:
            start = line_on_manifold(self.metric_, series, fit)
        line, _, n_iter = descend(self.metric_, series, start, tol, max_iter)
        return line, n_iter

    def _check_series(
        self, t: ArrayLike, points: ArrayLike, sample_weight: ArrayLike | None, *, reset: bool
    ) -> tuple[Array, Array, Array]:
        samples, weights = self._valid_fit_input(points, sample_weight, "points", reset=reset)
        times = _check_times(t)
        if times.shape != weights.shape:
            raise ValueError(
                f"t must give one time for each of the {len(samples)} points, but has shape {times.shape}."
            )
        return times, samples, weights

    def predict(self, t: ArrayLike) -> Array:
        """The points of the geodesic at these times. Under an incomplete metric they may be off the manifold."""
        check_fitted(self, "center_")
        offsets = per_item(_check_times(t) - self.mean_time_, self.center_.shape)
        return self.metric_.exp(offsets * self.velocity_, self.center_)

    def score(self, t: ArrayLike, points: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R²: one minus the mean squared distance from the predictions over the Fréchet variance of the points."""
        check_fitted(self, "center_")
        times, samples, weights = self._check_series(t, points, sample_weight, reset=False)
        residual = weights @ squared_residuals(self.metric_, samples, self.predict(times))
        variance = self.metric_.fit_mean(samples, weights, tol=1e-6).variance
        rounding = (100 * self.metric_.resolution(samples[0])) ** 2
        return float(1 - residual / variance if variance > rounding else residual <= rounding)

    @property
    def n_features_in_(self) -> int:
        """Time is the only feature."""
        check_fitted(self, "center_")
        return 1

    @property
    def intercept_(self) -> Array:
        """The point at t = 0."""
        check_fitted(self, "center_")
        try:
            return self.predict(0.0)
        except ValueError:
            raise ValueError(
                f"The geodesic cannot be followed from t = {self.mean_time_:g} back to 0. "
                "Use center_ and velocity_, or count t from a nearer origin."
            ) from None

    @property
    def coef_(self) -> Array:
        """The velocity at t = 0, a tangent vector at `intercept_`."""
        intercept, metric = self.intercept_, self.metric_
        far = math.copysign(max(abs(self.mean_time_), self._tick), self.mean_time_)
        if not metric.manifold.belongs(intercept):
            before, after = self.predict([-1e-5 * far, 1e-5 * far])
            return (after - before) / (2e-5 * far)
        whole = metric.log(self.predict(far), intercept) / far
        if math.isclose(metric.norm(whole, intercept), metric.norm(self.velocity_, self.center_), rel_tol=1e-9):
            return whole
        return metric.log(self.predict(self._tick), intercept) / self._tick  # a cut locus lies between

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.one_d_array, tags.input_tags.three_d_array = True, False
        tags.target_tags.multi_output, tags.target_tags.single_output = True, False
        return tags


def _check_times(t: ArrayLike) -> Array:
    times = as_finite(t, "t")
    if times.shape[1:] not in ((), (1,)):
        raise ValueError(f"t must have shape (n_samples,) or (n_samples, 1), but has shape {times.shape}.")
    return times.reshape(times.shape[:1])
