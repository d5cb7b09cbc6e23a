"""The invariant metric of oriented points, in closed form."""

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array
from geodesica.manifolds import EuclideanSpace, OrientedPoints, Sphere
from geodesica.metrics.constant_curvature.euclidean import Euclidean
from geodesica.metrics.constant_curvature.round import Round
from geodesica.metrics.constructions.homogeneous import HomogeneousMetric, OrientedPointChart
from geodesica.metrics.constructions.product import ProductMetric
from geodesica.metrics.core.means.search import MeanResult

_PARTS = ProductMetric(Euclidean(EuclideanSpace(3)), Round(Sphere(2)))


class OrientedPointMetric(HomogeneousMetric):
    """dist² = |Δposition|²/length_scale² + angle², as `HomogeneousMetric(OrientedPoints())` has it, but faster.

    Position and direction move apart, so geodesics, transport and curvature are those of the product at any scale.
    """

    def __init__(self, length_scale: float = 1) -> None:
        super().__init__(OrientedPoints(), OrientedPointChart(length_scale))

    @property
    def length_scale(self) -> float:
        """The displacement that counts as much as one radian."""
        return float(self.principal_chart.length_scale)

    @property
    def _units(self) -> Array:
        return np.repeat([self.length_scale, 1.0], 3)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(length_scale={self.length_scale})"

    def inner_product(self, u: ArrayLike, v: ArrayLike, base_point: ArrayLike) -> Array:
        """That of the positions over length_scale², plus that of the directions."""
        shifts, turns = _PARTS._checked("inner_product", u=u, v=v, base_point=base_point)
        return shifts / self.length_scale**2 + turns

    def exp(self, tangent_vec: ArrayLike, base_point: ArrayLike) -> Array:
        """Move the position along a line, and the direction along a great circle."""
        return _PARTS.exp(tangent_vec, base_point)

    def log(self, point: ArrayLike, base_point: ArrayLike) -> Array:
        """The change of position, then the sphere's `log` of the direction."""
        return _PARTS.log(point, base_point)

    def squared_dist(self, a: ArrayLike, b: ArrayLike) -> Array:
        """|Δposition|²/length_scale² + angle²."""
        shifts, turns = _PARTS._checked("squared_dist", a=a, b=b)
        return shifts / self.length_scale**2 + turns

    def _squared_dist(self, a: Array, b: Array) -> Array:
        return np.asarray(OrientedPointMetric.squared_dist(self, a, b))

    def _pairwise_dist(self, X: Array, Y: Array | None) -> Array:
        return _PARTS._pairwise_dist(X / self._units, None if Y is None else Y / self._units)

    def _geodesic(self, a: Array, b: Array, t: Array) -> Array:
        return _PARTS._geodesic(a, b, t)

    def _transport(self, v: Array, base: Array, end: Array) -> Array:
        return _PARTS._transport(v, base, end)

    def _curvature(self, u: Array, v: Array, w: Array, base: Array) -> Array:
        return _PARTS._curvature(u, v, w, base)

    def _find_means(self, points: Array, weights: Array, start: Array | None, tol: float, max_iter: int) -> MeanResult:
        units = self._units
        result = _PARTS._find_means(points / units, weights, None if start is None else start / units, tol, max_iter)
        return result._replace(mean=result.mean * units)
