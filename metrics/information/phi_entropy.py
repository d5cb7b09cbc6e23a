"""Burbea and Rao's metrics on a family of probability distributions: the Hessians of φ-entropies."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array
from geodesica.manifolds import InvalidPointError, Manifold
from geodesica.manifolds.arrays import positive_number
from geodesica.metrics.information.expectations import Family, Scores, as_support
from geodesica.metrics.information.quadrature.rule import LogDensity
from geodesica.metrics.numerical.coordinate import CoordinateMetric
from geodesica.metrics.numerical.rows import row_by_row
from geodesica.metrics.numerical.shortest_path import Variation, vary_by_connection


class PhiEntropy(CoordinateMetric):
    """The Burbea–Rao metric gᵢⱼ = ∫ φ″(p)·∂ᵢp·∂ⱼp dx of the entropy −∫ φ(p) dx, on a family of distributions.

    Give either `order` or `phi_second_derivative`.

    Args:
        manifold: The valid parameters, usually an `OpenSubset`.
        log_density: The normalised `log_density(x, params)`, as for `FisherRao`.
        support: An interval `(low, high)`, or two or three of them, as for `FisherRao`.
        discrete: Whether the variable takes the integers of the interval, ends included.
        order: A positive number, for φ″(p) = p^(order − 2). Order 1 is Fisher's metric, and order 2 the L² metric of
            densities.
        phi_second_derivative: φ″, as a positive function of arrays of densities.

    References:
        Burbea and Rao (1982). Entropy differential metric, distance and divergence measures in probability spaces: a
        unified approach. Journal of Multivariate Analysis 12(4).

    Examples:
        >>> import numpy as np
        >>> from geodesica.manifolds import OpenSubset
        >>> from geodesica.metrics import PhiEntropy
        >>> def exponential(x, params):
        ...     return np.log(params[..., 0]) - params[..., 0] * x
        >>> rates = OpenSubset(1, lambda params: params[..., 0] > 0)
        >>> PhiEntropy(rates, exponential, (0, np.inf), order=2).metric_matrix([2]).round(6).tolist()  # 1/(4·rate)
        [[0.125]]
    """

    def __init__(
        self,
        manifold: Manifold,
        log_density: LogDensity,
        support: ArrayLike,
        discrete: bool = False,
        *,
        order: float | None = None,
        phi_second_derivative: Callable[[Array], Array] | None = None,
    ) -> None:
        super().__init__(manifold)
        if not callable(log_density):
            raise ValueError(f"log_density must be a function of (x, params), not {log_density!r}.")
        if (order is None) != callable(phi_second_derivative):
            raise ValueError("PhiEntropy needs either a number as order or a function as phi_second_derivative.")
        self._family = Family(manifold, log_density, as_support(support, discrete))
        self.log_density, self.support, self.discrete = log_density, np.array(support, float).tolist(), bool(discrete)
        self.order = None if order is None else positive_number(order, "order")
        self.phi_second_derivative = phi_second_derivative

    def metric_matrix(self, base_point: ArrayLike) -> Array:
        """The matrices (..., dim, dim). Raises where a density does not integrate to 1, or is not smooth."""
        return self._at(base_point, partial(self._tensor, _gram, "__", strict=True))

    def _at(self, base_point: ArrayLike, function: Callable[[Array], Array]) -> Array:
        return row_by_row(function, self.manifold.validate(base_point, "base_point"))

    def _log_weight(self, log_density: Array) -> Array:
        """log(p²·φ″(p)), which is to the products of scores what log p is in Fisher's metric."""
        if self.order is not None:
            return log_density if self.order == 1 else self.order * log_density
        assert self.phi_second_derivative is not None
        bend = np.asarray(self.phi_second_derivative(np.exp(log_density)), float)
        if (bend < 0).any():
            raise ValueError("phi_second_derivative must be positive: φ is convex, as p·log(p) is.")
        return 2 * log_density + np.log(bend)

    def _tensor(self, reduce: Callable[[Scores], Array], indices: str, points: Array, strict: bool = False) -> Array:
        """Components in the coordinates, with an axis for each of `indices`: ^ for an upper one and _ for a lower.

        Searches for geodesics try extreme laws, and need NaN there. Users need to be told: that is `strict`.
        """
        order, shape = (1 if reduce is _gram else 2), (self.manifold.dim,) * len(indices)
        values, steps, failures = self._family.integrate(points, self._log_weight, order, reduce, shape)
        if strict and failures:
            row = min(failures)
            raise InvalidPointError(
                f"The distribution with parameters {points[row].tolist()}", (), f"fails: {failures[row]}"
            )
        return _unscaled(values, steps, indices)

    def _accelerations(self, scores: Scores, alpha: float) -> tuple[Array, Array]:
        """Second derivatives (M, dim², N) of the laws as functions, and their parts (M, dim, dim²) along the scores.

        With ψ′² = φ″, the laws ψ(p) form a submanifold of L² that has this metric. ∂ᵢ∂ⱼψ(p) is ψ′(p)·p times these.
        """
        power: Array | float | None = self.order
        if power is None:
            ahead, behind = (self._log_weight(scores.log_density + step) for step in (1e-4, -1e-4))
            power = np.nan_to_num((ahead - behind) / 2e-4, posinf=0, neginf=0)[:, None, None]
        first = scores.first
        second = scores.second + (0.5 * (1 - alpha) * power) * first[:, :, None] * first[:, None]
        second = second.reshape(len(first), -1, first.shape[-1])
        return second, _solve(scores.gram, (first * scores.weights[:, None]) @ second.mT)

    def _connection(self, points: Array, alpha: float = 0.0, strict: bool = False) -> Array:
        def symbols(scores: Scores) -> Array:
            return self._accelerations(scores, alpha)[1].reshape(*scores.gram.shape, -1)

        return self._tensor(symbols, "^__", points, strict)

    def _gauss_tensor(self, points: Array, alpha: float = 0.0) -> Array:
        def components(scores: Scores) -> Array:
            return _gauss_equation(scores, self._accelerations(scores, -alpha), self._accelerations(scores, alpha))

        return self._tensor(components, "^___", points, strict=True)

    def _vary(self, positions: Array, velocities: Array) -> Variation:
        """One integration gives the metric, its connection and its curvature. Differences would take ten or more."""
        dim = self.manifold.dim

        def tensors(scores: Scores) -> Array:
            accelerations = self._accelerations(scores, 0.0)
            parts = _gram(scores), accelerations[1], _gauss_equation(scores, accelerations, accelerations)
            return np.concatenate([part.reshape(len(part), dim, -1) for part in parts], axis=-1)

        values, steps, _ = self._family.integrate(positions, self._log_weight, 2, tensors, (dim, dim + dim**2 + dim**3))
        parts = np.split(values, [dim, dim + dim**2], axis=-1)
        matrices, symbols, riemann = (
            _unscaled(part, steps, kind) for part, kind in zip(parts, ("__", "^__", "^___"), strict=True)
        )
        return vary_by_connection(matrices, symbols, riemann, velocities)

    def _field(self, points: Array) -> Array:
        return self._inside(partial(self._tensor, _gram, "__"), points, 2)

    def _symbols(self, points: Array) -> Array:
        return self._connection(points)

    def _riemann(self, base: Array) -> Array:
        return row_by_row(self._gauss_tensor, base)


def _unscaled(values: Array, steps: Array, indices: str) -> Array:
    """Components in the coordinates, from those with each parameter measured in its step."""
    values = values.reshape(len(steps), *steps.shape[1:] * len(indices))
    for axis, index in enumerate(indices, 1):
        factors = np.expand_dims(steps, [other for other in range(1, values.ndim) if other != axis])
        values = values * factors if index == "^" else values / factors
    return values


def _gauss_equation(scores: Scores, dual: tuple[Array, Array], own: tuple[Array, Array]) -> Array:
    """Curvature from the parts of two connections' accelerations across the scores.

    This spares the third derivatives that differences of Christoffel symbols would amount to.
    """
    count, dim, _ = scores.gram.shape
    across = own[0] - own[1].mT @ scores.first
    dual_across = across if dual is own else dual[0] - dual[1].mT @ scores.first
    products = (dual_across * scores.weights[:, None]) @ across.mT
    half = _solve(scores.gram, products.reshape(count, dim, -1)).reshape(count, dim, dim, dim, dim)
    return half - half.swapaxes(2, 3)


def _gram(scores: Scores) -> Array:
    return 0.5 * (scores.gram + scores.gram.mT)


def _solve(gram: Array, columns: Array) -> Array:
    """NaN for a law whose parameters are redundant, where NumPy would raise for the whole batch."""
    usable = np.linalg.slogdet(gram).sign[:, None, None] > 0
    return np.where(usable, np.linalg.solve(np.where(usable, gram, np.eye(gram.shape[-1])), columns), np.nan)
