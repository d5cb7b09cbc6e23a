"""Principal modes by true distances."""

import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from geodesica._typing import Array
from geodesica.learning._base.checks import check_fitted, with_weight
from geodesica.learning._base.chunkwise import chunkwise
from geodesica.learning._base.sample_sets import SampleSet
from geodesica.learning.decomposition.projection import Feet, Projector
from geodesica.learning.decomposition.tangent_pca import TangentPCA
from geodesica.manifolds.arrays import positive_integer, positive_number
from geodesica.metrics.names import MetricLike
from geodesica.optimize.secants import Secants

_MEMORY = 30
_LONGEST_TURN = 0.4  # radians in one step
_STUCK = 1e-6  # the share of the variance that the gradient may still promise where no step helps


class PrincipalGeodesicAnalysis(TangentPCA):
    """Exact principal geodesic analysis (PGA): the geodesic submanifold through the mean that is nearest the samples.

    `TangentPCA` measures the residuals in the tangent space, where curvature distorts them. This estimator starts from
    its answer, minimises the squared geodesic residuals, and has the same attributes and methods. Within the
    submanifold, the first mode is the best geodesic, the second completes the best surface with it, and so on.

    Args:
        metric: A Riemannian metric, or a name such as "affine-invariant", which takes its size from the samples.
        n_components: The number of modes, a share of the variance between 0 and 1, or None for all. Each mode takes a
            search of its own.
        tol: A search ends when the modes have about this many radians left to turn.
        max_iter: The largest number of steps in each search.

    Attributes:
        explained_variance_: By how much each mode lowers the mean squared distance to the submanifold.
        n_iter_: The number of steps in the longest search.
        converged_: Whether all searches ended. If not, `fit` gives a `ConvergenceWarning`.

    References:
        Fletcher, Lu, Pizer and Joshi (2004). Principal geodesic analysis for the study of nonlinear statistics of
        shape. IEEE Transactions on Medical Imaging 23(8).

    Examples:
        Points on the equator lie on one geodesic.

        >>> import numpy as np
        >>> from geodesica.learning import PrincipalGeodesicAnalysis
        >>> angles = np.linspace(-1, 1, 9)
        >>> equator = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
        >>> PrincipalGeodesicAnalysis("round").fit(equator).explained_variance_ratio_.round(6)
        array([1.])
    """

    def __init__(
        self, metric: MetricLike, n_components: int | float | None = 1, *, tol: float = 1e-6, max_iter: int = 200
    ) -> None:
        self.metric = metric
        self.n_components = n_components
        self.tol = tol
        self.max_iter = max_iter

    def _modes(self, samples: SampleSet, variances: Array, axes: Array) -> tuple[Array, Array]:
        tol, max_iter = positive_number(self.tol, "tol"), positive_integer(self.max_iter, "max_iter")
        explained, modes = super()._modes(samples, variances, axes)
        self._projector, self.n_iter_, self.converged_ = None, 1, True
        if self.chart_.is_flat or not (total := variances.sum()):
            return explained, modes
        self._projector = Projector(self.chart_, total**0.5, tol / 10)
        weights, points = with_weight(samples.weights, samples.points)
        search = _Search(self._projector, self.metric_.manifold.validate(points), weights, tol, max_iter)
        rank = int(np.count_nonzero(variances > search.projector.noise(0.0) + 1e-14 * total))
        count, varying = min(len(modes), rank), (variances[:rank], axes[:rank])
        if not count:
            return explained, modes
        best = search.subspace(count, *varying)
        if isinstance(self.n_components, float):
            allowed = (1 - self.n_components) * search.variance
            while count > 1 and (smaller := search.subspace(count - 1, *varying)).cost <= allowed:
                best, count = smaller, count - 1
            while count < rank and best.cost > allowed:
                best = search.subspace(count := count + 1, *varying)
            modes = axes[:count]
        ordered, costs = search.nested(best)
        gains = np.maximum(-np.diff(costs, prepend=search.variance), 0) * (total / search.variance)
        self.n_iter_, self.converged_ = search.n_iter, search.converged
        if not self.converged_:
            edge = "The nearest point of a sample may be at an edge of the manifold, or not unique. Use TangentPCA."
            remedy = "Raise max_iter." if self.n_iter_ == max_iter else edge
            message = f"The modes did not converge in {self.n_iter_} steps. {remedy}"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return np.pad(gains, (0, len(modes) - count)), np.concatenate([ordered, modes[count:]])

    @chunkwise
    def transform(self, X: ArrayLike) -> Array:
        """Project points onto the submanifold: the scores are those of its nearest points."""
        check_fitted(self, "components_")
        coords = self.chart_.to_coords(X)
        if self._projector is None or not coords.size:
            return coords @ self.components_.T
        points = self.metric_.manifold.validate(X).reshape(-1, *self.mean_.shape)
        feet = self._projector(points, coords.reshape(len(points), -1), self.components_)
        return feet.scores.reshape(*coords.shape[:-1], -1)


class _Fit(NamedTuple):
    axes: Array
    feet: Feet
    cost: float


class _Search:
    """Turns orthonormal axes (k, dim) to lower the weighted mean of the squared distances to their submanifold."""

    def __init__(self, projector: Projector, points: Array, weights: Array, tol: float, max_iter: int) -> None:
        self.projector, self.points, self.weights, self.tol, self.max_iter = projector, points, weights, tol, max_iter
        self.coords = projector.chart.unchecked.to_coords(points)
        self.variance = float(weights @ np.vecdot(self.coords, self.coords))
        self.n_iter, self.converged = 1, True

    def subspace(self, count: int, variances: Array, axes: Array) -> _Fit:
        """The best `count` axes, from the principal ones of the chart."""
        return self._descend(
            self._start(axes[: count - 1], variances[count - 1 :], axes[count - 1 :]), 0, variances, axes
        )

    def nested(self, whole: _Fit) -> tuple[Array, list[float]]:
        """Axes of the same subspace of which each is the best after those before it, and the cost after each."""
        chosen, rest, costs = whole.axes[:0], whole.axes, []
        rows = np.sqrt(self.weights)[:, None] * whole.feet.scores @ whole.axes
        while len(rest) > 1:
            _, deviations, turn = np.linalg.svd(rows @ rest.T, full_matrices=False)
            variances, rest = deviations**2, turn @ rest
            fit = self._descend(self._start(chosen, variances, rest), len(chosen), variances, rest, confined=True)
            chosen, rest = fit.axes, np.linalg.svd(fit.axes[-1:] @ rest.T).Vh[1:] @ rest
            costs.append(fit.cost)
        return np.concatenate([chosen, rest]), [*costs, whole.cost]

    def _start(self, first: Array, variances: Array, candidates: Array) -> _Fit:
        """Add one axis. Curvature can change the order of those with like variances, and by symmetry hide that."""
        rivals = candidates[:3][variances[:3] >= 0.5 * variances[0]]
        return min((self._fit(np.vstack([first, axis])) for axis in rivals), key=lambda fit: fit.cost)

    def _fit(self, axes: Array, near: Feet | None = None) -> _Fit:
        feet = self.projector(self.points, self.coords, axes, near)
        return _Fit(axes, feet, float(self.weights @ feet.squares))

    def _descend(self, start: _Fit, held: int, variances: Array, principal: Array, confined: bool = False) -> _Fit:
        """The end of `_follow`, judged by the feet that `transform` finds, or the start if that is better.

        Where the submanifold winds past a sample more than once, a foot that was followed may be another one.
        """
        end = self._follow(start, held, variances, principal, confined)
        if end is start or self.projector.chart.metric.injectivity_radius == np.inf:
            return end
        return min(self._fit(end.axes), start, key=lambda fit: fit.cost)

    def _follow(self, fit: _Fit, held: int, variances: Array, principal: Array, confined: bool) -> _Fit:
        """L-BFGS on all but the first `held` axes. If `confined`, they stay within the span of the `principal` axes."""
        own = np.maximum(variances[: len(fit.axes) - held, None], 1e-14 * self.variance)
        gaps = np.maximum(abs(own - variances), 0.1 * own)

        def across(rows: Array) -> Array:
            rows = rows.reshape(len(own), -1)
            rows = rows @ principal.T @ principal if confined else rows
            return (rows - rows @ fit.axes.T @ fit.axes).ravel()

        def flat_step(slopes: Array) -> Array:
            """The inverse of the Hessian that flat space would give."""
            rows = across(slopes).reshape(len(own), -1)
            return across(rows / own + (rows @ principal.T * (1 / gaps - 1 / own)) @ principal)

        history, last = Secants(_MEMORY), None
        for n_iter in range(1, self.max_iter + 1):
            self.n_iter = max(self.n_iter, n_iter)
            gradient = across(-(self.weights * fit.feet.scores[:, held:].T) @ fit.feet.pulls)
            if last is not None and not history.add(last[0], gradient - last[1]):
                history.clear()
            step, noise = across(history.solve(-gradient, flat_step)), self.projector.noise(fit.cost)
            gain, length = -step @ gradient, float(np.linalg.norm(step))
            if length <= self.tol or gain <= noise:
                return fit
            step *= min(1, _LONGEST_TURN / length)
            while (trial := self._turned(fit, held, step)).cost > fit.cost + noise:
                step /= 4
                if np.linalg.norm(step) <= self.tol:
                    self.converged &= bool(gain <= _STUCK * self.variance)
                    return fit
            fit, last = trial, (step, gradient)
        self.converged = False
        return fit

    def _turned(self, fit: _Fit, held: int, step: Array) -> _Fit:
        """The nearest orthonormal axes, so that the scores still hold about."""
        left, _, right = np.linalg.svd(fit.axes[held:] + step.reshape(-1, fit.axes.shape[1]), full_matrices=False)
        return self._fit(np.concatenate([fit.axes[:held], left @ right]), fit.feet)
