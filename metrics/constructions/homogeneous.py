"""The invariant metric of a homogeneous space, from one chart at its origin."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from geodesica._arrays import like, namespace
from geodesica._formulas import spheres
from geodesica._typing import Array
from geodesica.manifolds import EuclideanSpace, HomogeneousSpace, OrientedPoints, Product, checked
from geodesica.manifolds.arrays import flatten_items, positive_number, real_or_tensor
from geodesica.manifolds.layout import side_by_side
from geodesica.metrics.core.basis import row_times
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.metric import RiemannianMetric

_PARTS, _COORDS = Product(EuclideanSpace(3), EuclideanSpace(3)), Product(EuclideanSpace(3), EuclideanSpace(2))
_POLE = np.array([0.0, 0.0, 1.0])


@dataclass(frozen=True)
class PrincipalChart:
    """Normal coordinates at the origin of a homogeneous space, which define a `HomogeneousMetric`.

    Straight lines through 0 must be geodesics, and lengths must be distances from the origin.

    Args:
        to_coords: A function from points (..., *point_shape) to coordinates (..., dim).
        from_coords: Its inverse.
    """

    to_coords: Callable[[Array], Array]
    from_coords: Callable[[Array], Array]


@dataclass(frozen=True)
class OrientedPointChart:
    """The principal chart of `OrientedPoints` for dist² = |Δposition|²/length_scale² + angle².

    Args:
        length_scale: The displacement that counts as much as one radian, in the unit of the positions.
    """

    length_scale: float = 1.0

    def __post_init__(self) -> None:
        positive_number(self.length_scale, "length_scale")

    def to_coords(self, points: Array) -> Array:
        """The position over `length_scale`, then the direction's normal coordinates at the pole.

        Args:
            points: Oriented points of shape (..., 6).

        Returns:
            Coordinates of shape (..., 5).
        """
        positions, directions = _PARTS.layout.split(real_or_tensor(points, "points", (6,)))
        return side_by_side([positions / self.length_scale, spheres.log(directions, _POLE, spheres.COORDS)])

    def from_coords(self, coords: Array) -> Array:
        """The inverse of `to_coords`.

        Args:
            coords: Coordinates of shape (..., 5).

        Returns:
            Oriented points of shape (..., 6).
        """
        shifts, turns = _COORDS.layout.split(real_or_tensor(coords, "coords", (5,)))
        return side_by_side([shifts * self.length_scale, spheres.exp(turns, _POLE, spheres.COORDS)])


class HomogeneousMetric(RiemannianMetric):
    """The invariant metric of a homogeneous space: dist(x, y) = |to_coords(placement(x)⁻¹·y)|.

    No element of the space's group changes a distance.

    Args:
        space: A `HomogeneousSpace`.
        principal_chart: An object with `to_coords` and `from_coords` at the origin, such as a `PrincipalChart`. None is
            allowed for `OrientedPoints` alone, and means `OrientedPointChart()`.

    Raises:
        NoInvariantMetricError: If the space has no invariant metric at all.

    References:
        Pennec. Statistical Computing on Riemannian Manifolds. Lecture slides.

    Examples:
        >>> from geodesica.manifolds import OrientedPoints
        >>> from geodesica.metrics import HomogeneousMetric
        >>> metric = HomogeneousMetric(OrientedPoints())
        >>> round(float(metric.dist([0, 0, 0, 0, 0, 1], [3, 4, 0, 0, 0, 1])), 6)
        5.0
    """

    manifold: HomogeneousSpace

    def __init__(self, space: HomogeneousSpace, principal_chart: Any = None) -> None:
        super().__init__(self.require(space, HomogeneousSpace, "a homogeneous space, such as OrientedPoints()"))
        space.check_invariant_metric()
        if principal_chart is None and isinstance(space, OrientedPoints):
            principal_chart = OrientedPointChart()
        if not all(callable(getattr(principal_chart, name, None)) for name in ("to_coords", "from_coords")):
            raise ValueError(
                f"{space!r} has invariant metrics. Choose one by its normal coordinates at the origin: "
                "principal_chart=PrincipalChart(to_coords, from_coords)."
            )
        self.principal_chart = principal_chart
        points = space.random_point(12, 1)
        if (shape := np.shape(principal_chart.to_coords(points))[1:]) != (space.dim,):
            raise ValueError(f"to_coords must give {space.dim} coordinates a point, not the shape {shape}.")
        self._require_principal(points)
        jacobian = space.differentiate(principal_chart.to_coords)  # row k: the coordinates of vector k of the basis
        self._jacobians = np.stack([jacobian, np.linalg.inv(jacobian)])

    @checked
    def inner_product(self, u: Array, v: Array, base_point: Array) -> Array:
        """That of the coordinates of the vectors."""
        chart = self._chart(base_point).unchecked
        first = chart.from_tangent(u)
        return namespace(first).einsum("...i,...i", first, first if v is u else chart.from_tangent(v))

    @checked
    def exp(self, tangent_vec: Array, base_point: Array) -> Array:
        """The point that has the coordinates of the vector."""
        chart = self._chart(base_point).unchecked
        return chart.from_coords(chart.from_tangent(tangent_vec))

    @checked
    def log(self, point: Array, base_point: Array) -> Array:
        """The vector that has the coordinates of the point."""
        chart = self._chart(base_point).unchecked
        return chart.to_tangent(chart.to_coords(point))

    @checked
    def chart(self, base_point: Array) -> Chart:
        """The principal chart, carried to `base_point` by its placement."""
        return self._chart(base_point)

    def working_chart(self, base_point: Array) -> Chart:
        """The same as `chart`."""
        return self._chart(base_point)

    def _chart(self, base_point: Array) -> Chart:
        return _PlacedChart(self, base_point, self._jacobians)

    @checked
    def squared_dist(self, a: Array, b: Array) -> Array:
        """The squared length of the coordinates."""
        if math.prod(a.shape) < math.prod(b.shape):  # placements cost more than actions
            a, b = b, a
        coords = _seen_from(self, self.manifold.placement(b), a)
        return namespace(coords).einsum("...i,...i", coords, coords)

    @checked
    def geodesic(self, a: Array, b: Array, t: Array) -> Array:
        """A straight line in the chart at `a`."""
        chart = self._chart(a)
        return chart.unchecked.from_coords(t[..., None] * chart.unchecked.to_coords(b))

    def _require_principal(self, points: Array) -> None:
        space, chart = self.manifold, self.principal_chart
        coords = chart.to_coords(points)
        squares = np.vecdot(coords, coords)
        turned = chart.to_coords(space.action(space.random_isotropy(len(points), 2), points))
        near, far = chart.from_coords(0.25 * coords), chart.from_coords(0.75 * coords)
        laws = {
            "from_coords must undo to_coords": (chart.to_coords(chart.from_coords(coords)), coords),
            "the origin must have the coordinates 0": (coords + chart.to_coords(space.origin), coords),
            "dist(h·x, origin) must be dist(x, origin) for every h that fixes the origin": (
                np.vecdot(turned, turned),
                squares,
            ),
            "dist(x, origin) must be dist(origin, x)": (
                np.square(_seen_from(self, space.placement(points), space.origin)).sum(axis=-1),
                squares,
            ),
            "straight lines through 0 must be geodesics": (
                np.square(_seen_from(self, space.placement(near), far)).sum(axis=-1),
                squares / 4,
            ),
        }
        for law, (actual, expected) in laws.items():
            if not abs(actual - expected).max() <= 1e-6 * abs(expected).max():
                raise ValueError(f"principal_chart is not that of an invariant metric on {space!r}: {law}.")


def _seen_from(metric: HomogeneousMetric, placements: Array, points: Array) -> Array:
    group = metric.manifold.group
    inverses = group.unchecked.inverse(real_or_tensor(placements, "placement(x)", tuple(group.point_shape)))
    return metric.principal_chart.to_coords(metric.manifold.action(inverses, points))


class _PlacedChart(Chart):
    metric: HomogeneousMetric
    manifold: HomogeneousSpace

    def __init__(self, metric: HomogeneousMetric, base_point: Array, jacobians: Array) -> None:
        super().__init__(metric, base_point, validate=False)
        self._jacobians = like(jacobians, base_point)
        self._placements = self.manifold.placement(self.base_point)

    @cached_property
    def _placed(self) -> Array:
        return flatten_items(self.manifold.placed_basis(self._placements), self.manifold.point_shape)

    @checked
    def to_coords(self, points: Array) -> Array:
        return _seen_from(self.metric, self._placements, points)

    @checked
    def from_coords(self, coords: Array) -> Array:
        return self.manifold.action(self._placements, self.metric.principal_chart.from_coords(coords))

    @cached_property
    def _axes(self) -> Array:
        return self._jacobians[1] @ self._placed

    @checked
    def to_tangent(self, coords: Array) -> Array:
        entries = row_times(coords, self._axes)
        return entries.reshape(entries.shape[:-1] + self.manifold.point_shape)

    @cached_property
    def _dual(self) -> Array:
        return (
            namespace(self._placed).linalg.solve(self._placed @ self._placed.mT, self._placed).mT @ self._jacobians[0]
        )

    @checked
    def from_tangent(self, tangent_vec: Array) -> Array:
        return row_times(flatten_items(tangent_vec, self.manifold.point_shape), self._dual)
