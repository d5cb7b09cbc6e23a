"""The invariant metric of oriented points, in closed form."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodesica._arrays import is_tensor
from geodesica._typing import Array
from geodesica.manifolds import EuclideanSpace, OrientedPoints, Sphere, checked
from geodesica.metrics.constant_curvature.euclidean import Euclidean
from geodesica.metrics.constant_curvature.round import Round
from geodesica.metrics.constructions.homogeneous import HomogeneousMetric, OrientedPointChart
from geodesica.metrics.constructions.product import ProductMetric
from geodesica.metrics.core.means.samples import checked_mean
from geodesica.metrics.core.means.search import MeanResult

_PARTS = ProductMetric(Euclidean(EuclideanSpace(3)), Round(Sphere(2)))


class OrientedPointMetric(HomogeneousMetric):
    """The invariant metric of positions with normals: dist² = |Δposition|²/length_scale² + angle².

    It is `HomogeneousMetric(OrientedPoints())` in closed form. Position and direction move apart, so geodesics,
    transport and curvature are those of the product at any scale.

    Args:
        length_scale: The displacement that counts as much as one radian, in the unit of the positions.

    References:
        Pennec. Statistical Computing on Riemannian Manifolds. Lecture slides.

    Examples:
        >>> from geodesica.metrics import OrientedPointMetric
        >>> metric = OrientedPointMetric(length_scale=10)
        >>> round(float(metric.dist([0, 0, 0, 0, 0, 1], [3, 4, 0, 0, 0, 1])), 6)
        0.5
    """

    keeps_geometry = True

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

    @checked(skip=("u", "v", "base_point"))
    def inner_product(self, u: ArrayLike, v: ArrayLike, base_point: ArrayLike) -> Array:
        """That of the positions over length_scale², plus that of the directions."""
        return self._weighted("inner_product", u=u, v=v, base_point=base_point)

    def exp(self, tangent_vec: ArrayLike, base_point: ArrayLike) -> Array:
        """Move the position along a line, and the direction along a great circle."""
        return _PARTS.exp(tangent_vec, base_point)

    def log(self, point: ArrayLike, base_point: ArrayLike) -> Array:
        """The change of position, then the sphere's `log` of the direction."""
        return _PARTS.log(point, base_point)

    @checked(skip=("a", "b"))
    def squared_dist(self, a: ArrayLike, b: ArrayLike) -> Array:
        """|Δposition|²/length_scale² + angle²."""
        return self._weighted("squared_dist", a=a, b=b)

    @checked
    def pairwise_dist(self, X: Array, Y: Array | None = None) -> Array:
        """Those of the product, with positions in units of `length_scale`."""
        return _PARTS.unchecked.pairwise_dist(X / self._units, None if Y is None else Y / self._units)

    @checked
    def geodesic(self, a: Array, b: Array, t: Array) -> Array:
        """The same as on the product of positions and directions."""
        return _PARTS.unchecked.geodesic(a, b, t)

    @checked
    def parallel_transport(self, v: Array, base_point: Array, end_point: Array) -> Array:
        """The same as on the product of positions and directions."""
        return _PARTS.unchecked.parallel_transport(v, base_point, end_point)

    @checked
    def curvature(self, u: Array, v: Array, w: Array, base_point: Array) -> Array:
        """The same as on the product of positions and directions."""
        return _PARTS.unchecked.curvature(u, v, w, base_point)

    @checked_mean
    def fit_mean(
        self, points: Array, weights: Array | None = None, *, init: Array | None = None, **search: Any
    ) -> MeanResult:
        """That of the product.

        Args:
            **search: `tol` and `max_iter`. All arguments are those of `RiemannianMetric.fit_mean`.
        """
        units = self._units
        result = _PARTS.unchecked.fit_mean(
            points / units, weights, init=None if init is None else init / units, **search
        )
        return result._replace(mean=result.mean * units)

    def _weighted(self, method: str, **arguments: ArrayLike) -> Array:
        layout = _PARTS.manifold.layout
        arrays: list[Any] = [x if is_tensor(x) else layout.as_given(x, name) for name, x in arguments.items()]
        shifts, turns = layout.each(lambda factor, *own: getattr(factor, method)(*own), *arrays, owners=_PARTS.factors)
        return shifts / self.length_scale**2 + turns
