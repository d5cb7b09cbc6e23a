"""Mixtures of Gaussian laws, fitted by expectation and maximisation."""

import math
import numbers
import warnings
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from geodesica._kernels.threads import serial_blas
from geodesica._typing import Array, Seed
from geodesica.learning.base import MetricEstimator
from geodesica.learning.components import Groups, log_joint_densities, wrapped_law
from geodesica.learning.cut_normal import log_wrapped_density
from geodesica.learning.gaussian import WrappedGaussian
from geodesica.learning.law import Law, check_dim
from geodesica.learning.lloyd import lloyd, spread_seeds
from geodesica.learning.shrinkage import Shrinkage, check_shrinkage, merge_repeats
from geodesica.manifolds.arrays import positive_integer
from geodesica.metrics import Chart, RiemannianMetric

_NEGLIGIBLE = 1e-10  # a weight, beside the largest of its component
_MEAN_TOLERANCE = 1e-5  # of the least deviation along an axis, which is far below the standard error


class _View(NamedTuple):
    """The samples as seen from the mean of a component."""

    chart: Chart
    coords: Array

    @classmethod
    def at(cls, metric: RiemannianMetric, mean: Array, points: Array) -> "_View":
        chart = metric.chart(mean)
        return cls(chart, chart._to_coords(points))

    def towards_mean(self, points: Array, weights: Array) -> "_View":
        """The average of the coordinates costs no pass over the samples. Where curvature spoils it, search properly."""
        metric, step = self.chart.metric, weights @ self.coords
        if step @ step <= _MEAN_TOLERANCE**2 * np.min(weights @ np.square(self.coords)):
            return self
        if self.chart.contains(step):
            moved = self.at(metric, self.chart.from_coords(step), points)
            if np.linalg.norm(weights @ moved.coords) <= 0.5 * np.linalg.norm(step):
                return moved
        return self.at(metric, metric.fit_mean(points, weights, init=self.chart.base_point).mean, points)


class _Run(NamedTuple):
    weights: Array
    charts: list[Chart]
    covariances: Array
    likelihood: float
    n_iter: int
    converged: bool


class GaussianMixture(Law, DensityMixin, MetricEstimator):
    """A weighted sum of normalised `WrappedGaussian` laws. In flat space it is scikit-learn's, with full covariances.

    Each of `n_init` runs starts with a few steps of k-means, and the most likely is kept. A run ends when the mean
    log likelihood gains less than `tol`.

    Args:
        shrinkage: With "auto", a component with under 5 samples a dimension is shrunk, and averaged with the covariance
            within all components. So none can collapse, whatever the units. A number from 0 or None to 1 shrinks each
            by that amount, as in `RiemannianGaussian`.
        means_init: Points from which k-means starts, once.

    Attributes:
        weights_: The probability of each component.
        means_: Their weighted Fréchet means.
        covariances_: (n_components, dim, dim), each in the chart at its mean.
        laws_: The components.
        converged_: Whether the run that was kept ended before `max_iter`.
        n_iter_: Its iterations.
        lower_bound_: Its mean log likelihood, against the metric's volume.
    """

    weights_: Array
    means_: Array
    covariances_: Array
    laws_: list[WrappedGaussian]

    def __init__(
        self,
        metric: RiemannianMetric,
        n_components: int = 1,
        *,
        shrinkage: Shrinkage = "auto",
        tol: float = 1e-3,
        max_iter: int = 100,
        n_init: int = 1,
        means_init: ArrayLike | None = None,
        random_state: Seed = None,
    ) -> None:
        self.metric = metric
        self.n_components = n_components
        self.shrinkage = shrinkage
        self.tol = tol
        self.max_iter = max_iter
        self.n_init = n_init
        self.means_init = means_init
        self.random_state = random_state

    @serial_blas()
    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        points, weights = self._valid_fit_input(X, sample_weight)
        check_dim(self.metric)
        kept, weights = merge_repeats(points, weights)
        points, count = points[kept], positive_integer(self.n_components, "n_components")
        if count > len(points):
            raise ValueError(f"n_components={count} is more than the {len(points)} distinct samples. Ask for fewer.")
        if not isinstance(self.tol, numbers.Real) or not self.tol >= 0:
            raise ValueError(f"tol must be a number that is not negative, not {self.tol!r}.")
        amount, max_iter = check_shrinkage(self.shrinkage), positive_integer(self.max_iter, "max_iter")
        runs = (self._run(points, weights, start, amount, max_iter) for start in self._starts(points, weights))
        best = max(runs, key=lambda run: run.likelihood)
        self.weights_, charts, self.covariances_, self.lower_bound_, self.n_iter_, self.converged_ = best
        self.means_ = np.stack([chart.base_point for chart in charts])
        self.laws_ = [wrapped_law(*pair) for pair in zip(charts, self.covariances_, strict=True)]
        if not self.converged_:
            warnings.warn(
                f"The mixture did not converge in {max_iter} iterations. Raise max_iter or tol.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return self

    def _starts(self, points: Array, weights: Array) -> list[Array]:
        if self.means_init is None:
            generator, runs = np.random.default_rng(self.random_state), range(positive_integer(self.n_init, "n_init"))
            return [spread_seeds(self.metric, points, weights, self.n_components, generator) for _ in runs]
        start = self.metric.manifold.validate(self.means_init, "means_init")
        if start.shape != (shape := (self.n_components, *points.shape[1:])):
            raise ValueError(f"means_init must hold one point for each component, in shape {shape}, not {start.shape}.")
        return [start]

    def _run(self, points: Array, weights: Array, start: Array, amount: float | None, max_iter: int) -> _Run:
        """The mass that a component has beyond its chart is allowed for only once the run has ended."""
        means, labels, _, _ = lloyd(self.metric, points, weights, start, tol=0.1, max_iter=3)
        resolutions = self.metric.resolution(means)
        posteriors, previous = (labels == np.arange(len(means))[:, None]).astype(float), -math.inf
        views = [_View.at(self.metric, mean, points) for mean in means]
        for n_iter in range(1, max_iter + 1):
            masses = (posteriors + 1e-300) * weights
            masses *= masses >= _NEGLIGIBLE * masses.max(axis=1, keepdims=True)
            members = [np.flatnonzero(mass > 0) for mass in masses]
            groups = Groups(members, list(map(np.take, masses, members)), amount, resolutions)
            shares, covariances, log_joint = masses.sum(axis=1) / masses.sum(), [], np.empty(masses.shape)
            for k, mass in enumerate(masses):
                chart, coords = views[k] = views[k].towards_mean(points, mass / mass.sum())
                covariances.append(groups.covariance(k, partial(coords.take, axis=0)))
                log_joint[k] = log_wrapped_density(chart, np.linalg.cholesky(covariances[k]), coords)
            posteriors, log_densities = _bayes(log_joint + np.log(shares)[:, None], axis=0)
            likelihood = float(weights @ log_densities)
            # Fréchet means and shrinkage are not quite the most likely, so the last steps may lose a little.
            charts = [view.chart for view in views]
            run = _Run(shares, charts, np.stack(covariances), likelihood, n_iter, likelihood - previous < self.tol)
            if run.converged:
                break
            previous = likelihood
        return run

    def _bayes(self, X: ArrayLike) -> tuple[Array, Array]:
        check_is_fitted(self, "laws_")
        return _bayes(log_joint_densities(self.laws_, self.weights_, X), axis=-1)

    def score_samples(self, X: ArrayLike) -> Array:
        """The log density of each point, against the metric's volume."""
        return self._bayes(X)[1]

    def predict_proba(self, X: ArrayLike) -> Array:
        """The probability (n_samples, n_components) that each point came from each component."""
        return self._bayes(X)[0]

    def predict(self, X: ArrayLike) -> Array:
        """The most probable component of each point."""
        return self.predict_proba(X).argmax(axis=-1)

    def fit_predict(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Array:
        """`fit`, then `predict`."""
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> tuple[Array, Array]:
        """Independent draws, and the component of each. Without `random_state`, the estimator's is used."""
        check_is_fitted(self, "laws_")
        generator = np.random.default_rng(self.random_state if random_state is None else random_state)
        labels = generator.choice(len(self.laws_), positive_integer(n_samples, "n_samples", 0), p=self.weights_)
        points = np.empty((len(labels), *self.means_.shape[1:]))
        for label in np.unique(labels):
            points[labels == label] = self.laws_[label].sample(np.count_nonzero(labels == label), generator)
        return points, labels

    def entropy(self, n_samples: int = 20_000, random_state: Seed = 0) -> float:
        """Minus the expected log density, against the metric's volume. Only the overlap is estimated from draws."""
        points, labels = self.sample(n_samples, random_state)
        overlap = np.log(self.predict_proba(points)[np.arange(len(labels)), labels]).mean()
        return float(self.weights_ @ ([law.entropy() for law in self.laws_] - np.log(self.weights_)) + overlap)

    def bic(self, X: ArrayLike) -> float:
        """The Bayesian information criterion, on the measure of `score`. Lower is better."""
        count = len(np.asarray(X))
        return -2 * count * self.score(X) + self._n_parameters() * math.log(count)

    def aic(self, X: ArrayLike) -> float:
        """Akaike's information criterion, on the measure of `score`. Lower is better."""
        return -2 * len(np.asarray(X)) * self.score(X) + 2 * self._n_parameters()

    def _n_parameters(self) -> int:
        count, dim, _ = self.covariances_.shape
        return count * (1 + dim + dim * (dim + 1) // 2) - 1


def _bayes(log_joint: Array, axis: int) -> tuple[Array, Array]:
    """The posteriors, and the logarithm of the total."""
    top = log_joint.max(axis=axis, keepdims=True)
    joint = np.exp(log_joint - top)
    total = joint.sum(axis=axis, keepdims=True)
    return joint / total, (top + np.log(total)).squeeze(axis)[()]
