"""The invariant metric of a homogeneous space, from one chart at its origin."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.sphere import spheres
from geodesica._typing import Array
from geodesica.manifolds import EuclideanSpace, HomogeneousSpace, OrientedPoints, Product
from geodesica.manifolds.arrays import as_real, flatten_items, positive_number
from geodesica.manifolds.product import side_by_side
from geodesica.metrics.core.chart import Chart, row_times
from geodesica.metrics.core.means.search import MeanResult, find_means
from geodesica.metrics.core.means.variance import VarianceModel
from geodesica.metrics.core.metric import RiemannianMetric

_PARTS, _COORDS = Product(EuclideanSpace(3), EuclideanSpace(3)), Product(EuclideanSpace(3), EuclideanSpace(2))
_POLE = np.array([0.0, 0.0, 1.0])


@dataclass(frozen=True)
class PrincipalChart:
    """Normal coordinates at the origin: straight lines through 0 are geodesics, and lengths are distances."""

    to_coords: Callable[[Array], Array]
    from_coords: Callable[[Array], Array]


@dataclass(frozen=True)
class OrientedPointChart:
    """The principal chart of `OrientedPoints` for dist² = |Δposition|²/length_scale² + angle²."""

    length_scale: float = 1.0

    def __post_init__(self) -> None:
        positive_number(self.length_scale, "length_scale")

    def to_coords(self, points: Array) -> Array:
        """The position over `length_scale`, then the direction's normal coordinates at the pole."""
        positions, directions = _PARTS._split(as_real(points, "points", (6,)))
        return side_by_side([positions / self.length_scale, spheres.log(directions, _POLE, spheres.COORDS)[0]])

    def from_coords(self, coords: Array) -> Array:
        """The inverse of `to_coords`."""
        shifts, turns = _COORDS._split(as_real(coords, "coords", (5,)))
        return side_by_side([shifts * self.length_scale, spheres.exp(turns, _POLE, spheres.COORDS)[0]])


class HomogeneousMetric(RiemannianMetric):
    """dist(x, y) = |to_coords(placement(x)⁻¹·y)|, which no element of the space's group changes.

    `principal_chart` has `to_coords` and `from_coords` at the origin, as a `PrincipalChart` does. `OrientedPoints`
    needs none. `NoInvariantMetricError` is raised if the space has no invariant metric at all.
    """

    _fixed = ("manifold", "principal_chart")
    manifold: HomogeneousSpace

    def __init__(self, space: HomogeneousSpace, principal_chart: Any = None) -> None:
        super().__init__(self._require(space, HomogeneousSpace, "a homogeneous space, such as OrientedPoints()"))
        space.check_invariant_metric()
        if principal_chart is None and isinstance(space, OrientedPoints):
            principal_chart = OrientedPointChart()
        if not all(callable(getattr(principal_chart, name, None)) for name in ("to_coords", "from_coords")):
            raise ValueError(
                f"{space!r} has invariant metrics. Choose one by its normal coordinates at the origin: "
                "principal_chart=PrincipalChart(to_coords, from_coords)."
            )
        self.principal_chart = principal_chart
        coords = np.asarray(principal_chart.to_coords(space._neighbours))
        if coords.shape[2:] != (space.dim,):
            raise ValueError(f"to_coords must give {space.dim} coordinates a point, not the shape {coords.shape[2:]}.")
        self._require_principal(space.random_point(12, 1))
        self._jacobian = space._derivative(coords)  # row k: the coordinates of vector k of `tangent_basis`
        self._inverse_jacobian = np.linalg.inv(self._jacobian)

    def inner_product(self, u: ArrayLike, v: ArrayLike, base_point: ArrayLike) -> Array:
        """That of the coordinates of the vectors."""
        chart = _PlacedChart(self, base_point)
        first = chart._from_tangent(self.manifold.validate_tangent(u, chart.base_point, "u"))
        second = first if v is u else chart._from_tangent(self.manifold.validate_tangent(v, chart.base_point, "v"))
        return np.einsum("...i,...i", first, second)

    def exp(self, tangent_vec: ArrayLike, base_point: ArrayLike) -> Array:
        """The point that has the coordinates of the vector."""
        chart = _PlacedChart(self, base_point)
        return chart._from_coords(chart.from_tangent(tangent_vec))

    def log(self, point: ArrayLike, base_point: ArrayLike) -> Array:
        """The vector that has the coordinates of the point."""
        chart = _PlacedChart(self, base_point)
        return chart._to_tangent(chart._to_coords(self.manifold.validate(point, "point")))

    def chart(self, base_point: ArrayLike) -> Chart:
        """The principal chart, carried to `base_point` by its placement."""
        return _PlacedChart(self, base_point)

    def _seen_from(self, placements: Array, points: Array) -> Array:
        group = self.manifold.group
        inverses = group._inverse(as_real(placements, "placement(x)", tuple(group.point_shape)))
        return self.principal_chart.to_coords(self.manifold.action(inverses, points))

    def _squared_dist(self, a: Array, b: Array) -> Array:
        if a.size < b.size:  # placements cost more than actions
            a, b = b, a
        coords = self._seen_from(self.manifold.placement(b), a)
        return np.asarray(np.einsum("...i,...i", coords, coords))

    def _geodesic(self, a: Array, b: Array, t: Array) -> Array:
        chart = _PlacedChart(self, a)
        return chart._from_coords(t[..., None] * chart._to_coords(b))

    def _find_means(self, points: Array, weights: Array, start: Array | None, tol: float, max_iter: int) -> MeanResult:
        return find_means(_ChartModel(self), points, weights, start, tol, max_iter)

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
                np.square(self._seen_from(space.placement(points), space.origin)).sum(axis=-1),
                squares,
            ),
            "straight lines through 0 must be geodesics": (
                np.square(self._seen_from(space.placement(near), far)).sum(axis=-1),
                squares / 4,
            ),
        }
        for law, (actual, expected) in laws.items():
            if not abs(actual - expected).max() <= 1e-6 * abs(expected).max():
                raise ValueError(f"principal_chart is not that of an invariant metric on {space!r}: {law}.")


class _PlacedChart(Chart):
    metric: HomogeneousMetric
    manifold: HomogeneousSpace

    def __init__(self, metric: HomogeneousMetric, base_point: ArrayLike) -> None:
        super().__init__(metric, base_point)
        self._placements = self.manifold.placement(self.base_point)

    @cached_property
    def _basis(self) -> Array:
        return flatten_items(self.manifold._placed_basis(self._placements), self.manifold.point_shape)

    def _to_coords(self, points: Array) -> Array:
        return self.metric._seen_from(self._placements, points)

    def _from_coords(self, coords: Array) -> Array:
        return self.manifold.action(self._placements, self.metric.principal_chart.from_coords(coords))

    @cached_property
    def _axes(self) -> Array:
        return self.metric._inverse_jacobian @ self._basis

    def _to_tangent(self, coords: Array) -> Array:
        entries = row_times(coords, self._axes)
        return entries.reshape(entries.shape[:-1] + self.manifold.point_shape)

    @cached_property
    def _dual(self) -> Array:
        return np.linalg.solve(self._basis @ self._basis.mT, self._basis).mT @ self.metric._jacobian

    def _from_tangent(self, vectors: Array) -> Array:
        return row_times(flatten_items(vectors, self.manifold.point_shape), self._dual)


class _ChartModel(VarianceModel):
    """The general steps, without checking every sample again in every pass."""

    def _logs(self, points: Array, bases: Array) -> tuple[Array, Array]:
        if len(bases) > 1:
            return self._measure(points, bases)
        logs, squares = self._measure(points[:, 0], bases[0])
        return logs[:, None], squares[:, None]

    def _measure(self, points: Array, bases: Array) -> tuple[Array, Array]:
        chart = self.metric.chart(bases)
        coords = chart._to_coords(points)
        return chart._to_tangent(coords), np.einsum("...i,...i", coords, coords)
