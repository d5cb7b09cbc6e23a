"""The α-spread of samples as one chart sees it, and the step that would minimise it if the chart were flat."""

from functools import cached_property

import numpy as np

from geodesica._typing import Array
from geodesica.metrics import WorkingChart
from geodesica.metrics.core.means.restarts import power_mean
from geodesica.metrics.core.means.steps import conjugate_gradients

_LARGEST_HESSIAN = 40  # in higher dimensions, products by the Hessian cost less than forming it
_TINY = 1e-150


class FlatSpread:
    """S = (Σ w·dist^α)^(1/α) about the origin of `coords`. Samples within `floor` of it count as lying on it.

    Attributes:
        spread: S.
        pull: Minus the gradient of ½S² for the other samples. With α = 1, S times the mean of their unit vectors.
        gradient_norm: What is left of its length, after the samples at the origin have resisted as much as they can.
    """

    def __init__(self, chart: WorkingChart, coords: Array, weights: Array, alpha: float, floor: float = 0.0) -> None:
        self.coords, self.weights, self.alpha = coords, weights, alpha
        self.chart, self.inner = chart, chart.inner_product
        self.squares = abs(self.inner(coords, coords))
        self.distances = np.sqrt(self.squares)
        self.nearest = int(self.distances.argmin())
        self.on_sample = bool(self.distances[self.nearest] <= floor)
        resting = self.distances <= floor if self.on_sample else slice(0)
        self.distances[resting] = self.squares[resting] = 0.0
        self.spread = float(power_mean(self.distances, weights, alpha))
        self.shares = self._shares(self.distances, self.spread)
        self.shares[resting] = 0.0
        self.stiffness, self.pull = float(self.shares.sum()), self.shares @ coords
        self.gradient_norm = self.pull_length = float(np.sqrt(abs(self.inner(self.pull, self.pull))))
        if self.on_sample and self.spread:
            hold = weights[resting].sum() * self.spread * min(max(floor / self.spread, _TINY), 1) ** (alpha - 1)
            self.gradient_norm = max(self.gradient_norm - hold, 0.0)

    def _shares(self, distances: Array, spread: float) -> Array:
        """The weights with which the mean has the same gradient."""
        ratios = np.maximum(distances / (spread or 1.0), _TINY)
        return self.weights / ratios if self.alpha == 1 else self.weights * ratios ** (self.alpha - 2)

    def is_captured(self) -> bool:
        """Whether the nearest sample, with its duplicates, outweighs all others. The minimum may then lie on it."""
        twins = self.distances <= self.distances[self.nearest] * (1 + 1e-6)
        return self.alpha < 2 and not self.on_sample and self.shares[twins].sum() > 0.4 * self.stiffness

    def is_parallel(self, other: "FlatSpread", step: Array) -> bool:
        """Whether the axes of a chart that is `step` away point as these do, as far as a few samples show."""
        if not self.chart.is_orthonormal:  # the entries are the same axes everywhere
            return True
        moves = other.coords[:8] - self.coords[:8] + step
        return bool((np.vecdot(moves, moves) <= 1e-4 * self.squares[:8] + 25 * (step @ step)).all())

    @cached_property
    def _radial(self) -> Array:
        """The Hessian is `stiffness`·I plus these multiples of the samples' outer products, kept positive."""
        return max(self.alpha - 2, 1e-12 - 1) * self.shares / np.maximum(self.squares, _TINY**2)

    @cached_property
    def _inverse_hessian(self) -> Array:
        return np.linalg.inv((self.coords.T * self._radial) @ self.coords + self.stiffness * np.eye(len(self.pull)))

    def newton(self, pull: Array) -> Array:
        if not self.chart.is_orthonormal:  # each product by the Hessian would cost much of a pass
            return pull / self.stiffness
        if len(pull) <= _LARGEST_HESSIAN:
            return self._inverse_hessian @ pull
        radial = self._radial / self.stiffness

        def times(rows: Array) -> Array:
            return rows + (rows @ self.coords.T * radial) @ self.coords

        precision = 1e-4 * np.linalg.norm(pull, keepdims=True)
        return conjugate_gradients(times, pull[None], precision)[0][0] / self.stiffness

    def stride(self, step: Array) -> float:
        """The multiple of a Newton step to take, which is 1 unless the spread is far from quadratic along it."""
        along, square = self.inner(self.coords, step), float(self.inner(step, step))
        descent = float(self.shares @ along)
        # Whatever shortened the step, beyond the flat Hessian, is the curvature of the manifold.
        curving = 0.0 if self.on_sample else descent - self.stiffness * square - self._radial @ along**2
        low, high, t = 0.0, np.inf, min(1.0, self.spread / square**0.5)
        enough = 0.25 * descent * (self.gradient_norm / self.pull_length)
        for _ in range(60):
            distances = np.sqrt(abs(self.squares + t * (t * square - 2 * along)))
            spread = float(power_mean(distances, self.weights, self.alpha))
            rise = self._shares(distances, spread) @ (t * square - along) + t * curving
            if abs(rise) <= enough or high - low < 1e-4 * t:
                break
            low, high = (t, high) if rise < 0 else (low, t)
            if high == np.inf and (t * t * square >= 0.99 * self.spread**2 or (t >= 1 and curving < -0.25 * descent)):
                break
            t = 2 * t if high == np.inf else 0.5 * (low + high) if low else t / 4
        return t
