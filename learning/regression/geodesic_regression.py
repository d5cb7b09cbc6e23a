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
from geodesica.learning.regression.geodesic_descent import Series, combine
from geodesica.learning.regression.geodesic_search import best_line
from geodesica.learning.regression.predictors import Predictors, whitening
from geodesica.manifolds.arrays import positive_integer, positive_number
from geodesica.metrics.names import MetricLike


class GeodesicRegression(RegressorMixin, MetricEstimator):
    """Geodesic regression: least squares of points on time, or on several predictors.

    The model is the geodesic t ↦ exp(t·coef_, intercept_). It may wind round a sphere or a rotation group many times,
    if neighbouring samples are less than half a turn apart, at least within bursts.

    With k predictors the model is exp(Σⱼ (tⱼ − `mean_time_[j]`)·`velocity_[j]`, `center_`), and `mean_time_`,
    `velocity_` and `coef_` have a first axis of length k.

    Args:
        metric: A Riemannian metric, or a name such as "affine-invariant", which takes its size from the samples.
        tol: The search ends when its step is at most this times the RMS residual, or is down to rounding.
        max_iter: The largest number of gradients taken on all samples.

    Attributes:
        mean_time_: The weighted mean of t. Predictions start from there, so a far origin of time costs no accuracy.
        center_: The fitted point at that time.
        velocity_: The tangent vector there, per unit of t.
        n_iter_: The number of gradients taken on all samples.
        converged_: Whether a minimum was reached. If not, `fit` gives a `ConvergenceWarning`.

    References:
        Fletcher (2013). Geodesic regression and the theory of least squares on Riemannian manifolds. International
        Journal of Computer Vision 105(2).

    Examples:
        Geodesics of the affine-invariant metric grow exponentially.

        >>> import numpy as np
        >>> from geodesica.learning import GeodesicRegression
        >>> model = GeodesicRegression("affine-invariant").fit([0, 1, 2], [size * np.eye(2) for size in (1, 2, 4)])
        >>> model.predict(3).diagonal().round(4)
        array([8., 8.])
    """

    def __init__(self, metric: MetricLike, *, tol: float = 1e-8, max_iter: int = 200) -> None:
        self.metric = metric
        self.tol = tol
        self.max_iter = max_iter

    def fit(self, t: ArrayLike, points: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Find the geodesic with the least weighted sum of squared distances to the points.

        Args:
            t: Times of shape (n_samples,), or predictors of shape (n_samples, k). Dates and durations (`datetime64`,
                `timedelta64`) count in seconds.
            points: The responses, of shape (n_samples, *point_shape).
            sample_weight: Non-negative weights of shape (n_samples,). None weighs all samples alike.

        Returns:
            The fitted estimator.
        """
        given, samples, weights = self._check_series(t, points, sample_weight, reset=True)
        tol, max_iter = positive_number(self.tol, "tol"), positive_integer(self.max_iter, "max_iter")
        # An origin that is a float near the mean keeps the differences exact.
        first = given.coarse[weights.argmax()]
        origin = first + weights @ given.since(first)
        offsets, order = given.since(origin).reshape(len(weights), -1), np.flatnonzero(weights)
        order = order[offsets[order, 0].argsort(kind="stable")]
        offsets, weights = offsets.take(order, axis=0), weights[order]
        scaling = whitening(offsets, weights)
        series = Series(combine(offsets, scaling), samples.take(order, axis=0), weights)
        columns = 1 / scaling if len(scaling) == 1 else np.linalg.inv(scaling)
        with np.errstate(all="ignore"):  # a trial step may overshoot, and is then taken back
            line, _, self.n_iter_, self.converged_ = best_line(self.metric_, series, columns, tol, max_iter)
        self.center_, self._velocities = line.point, combine(scaling, line.velocity)
        self._rounding, self._ticks = line.time @ columns, line.tick / abs(scaling).max(axis=1)
        self.mean_time_: Any = origin.item() if len(scaling) == 1 else origin
        self.velocity_ = self._velocities[0] if len(scaling) == 1 else self._velocities
        if not self.converged_:
            remedy = "Raise max_iter."
            if self.n_iter_ < max_iter:
                remedy = "No step helps: it may be at the edge of the manifold, or exp and log may be inaccurate there."
            message = f"The geodesic was not reached in {self.n_iter_} iterations. {remedy}"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def _check_series(
        self, t: ArrayLike, points: ArrayLike, sample_weight: ArrayLike | None, *, reset: bool
    ) -> tuple[Predictors, Array, Array]:
        samples, weights = self._valid_fit_input(points, sample_weight, "points", reset=reset)
        given = Predictors.of(t)
        if (shape := given.coarse.shape)[:1] != weights.shape or len(shape) > 2 or 0 in shape:
            raise ValueError(
                f"t must give one time for each of the {len(samples)} points, or one row of predictors, but has shape "
                f"{shape}."
            )
        return given, samples, weights

    def predict(self, t: ArrayLike) -> Array:
        """Evaluate the fitted geodesic.

        Args:
            t: One time or row of predictors, or n_samples of them, in the form that `fit` was given.

        Returns:
            A point for each. Under an incomplete metric they may be off the manifold.
        """
        given, width = Predictors.of(t), self.n_features_in_
        shape = given.coarse.shape
        if width == 1 and len(shape) < 2:
            given = Predictors(given.coarse[..., None], given.fine[..., None])
        elif len(shape) > 2 or shape[-1:] != (width,):
            raise ValueError(f"t must have shape (n_samples, {width}), as in fit, but has shape {shape}.")
        return self.metric_.exp(combine(given.since(self.mean_time_) - self._rounding, self._velocities), self.center_)

    def score(self, t: ArrayLike, points: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Compute the coefficient of determination R².

        Args:
            t: Times of shape (n_samples,), or predictors of shape (n_samples, k).
            points: The responses, of shape (n_samples, *point_shape).
            sample_weight: Non-negative weights of shape (n_samples,). None weighs all samples alike.

        Returns:
            One minus the mean squared distance from the predictions over the Fréchet variance of the points.
        """
        check_fitted(self, "center_")
        _, samples, weights = self._check_series(t, points, sample_weight, reset=False)
        residual = weights @ self.metric_.unchecked.squared_dist(samples, self.predict(t))
        variance = self.metric_.fit_mean(samples, weights, tol=1e-6).variance
        rounding = (100 * self.metric_.resolution(samples[0])) ** 2
        return float(1 - residual / variance if variance > rounding else residual <= rounding)

    @property
    def n_features_in_(self) -> int:
        """The number of predictors."""
        check_fitted(self, "center_")
        return len(self._velocities)

    @property
    def intercept_(self) -> Array:
        """The point at t = 0."""
        check_fitted(self, "center_")
        try:
            return self.predict(np.zeros_like(self.mean_time_))
        except ValueError:
            raise ValueError(
                f"The geodesic cannot be followed from t = {self.mean_time_} back to 0. "
                "Use center_ and velocity_, or count t from a nearer origin."
            ) from None

    @property
    def coef_(self) -> Array:
        """The velocity at t = 0, a tangent vector at `intercept_`. With several predictors, the derivative by each."""
        intercept, metric, tick = self.intercept_, self.metric_, self._ticks[0]
        if len(self._ticks) > 1:
            steps = np.diag(1e-3 * self._ticks)
            ends = np.stack([self.predict(steps), self.predict(-steps)])
            after, before = metric.log(ends, intercept) if metric.manifold.belongs(intercept) else ends
            return combine(np.linalg.inv(2 * steps), after - before)
        far = math.copysign(max(abs(self.mean_time_), tick), self.mean_time_)
        if not metric.manifold.belongs(intercept):
            before, after = self.predict([-1e-5 * far, 1e-5 * far])
            return (after - before) / (2e-5 * far)
        whole = metric.log(self.predict(far), intercept) / far
        if math.isclose(metric.norm(whole, intercept), metric.norm(self.velocity_, self.center_), rel_tol=1e-9):
            return whole
        return metric.log(self.predict(tick), intercept) / tick  # a cut locus lies between

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.one_d_array, tags.input_tags.three_d_array = True, False
        tags.target_tags.multi_output, tags.target_tags.single_output = True, False
        return tags
