"""The Euclidean metric on the entries of points."""

import math
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodesica._arrays import like, zeros
from geodesica._formulas.matrices import pack, symmetric_part, unpack
from geodesica._formulas.rows import combine
from geodesica._kernels.linalg import rows
from geodesica._kernels.linalg.rows import DIFFERENCE, DOT, SQUARED_GAP, SUM
from geodesica._typing import Array
from geodesica.manifolds import SPD, EuclideanSpace, Manifold, Torus, checked
from geodesica.manifolds.arrays import as_real, flatten_items
from geodesica.manifolds.checking import Method
from geodesica.metrics.constant_curvature.torus import FlatTorus
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.flat import FlatMetric
from geodesica.metrics.core.frame import Linear, MovingFrame
from geodesica.metrics.core.variants import is_for, refuse_subclass


def _if_finite(task: int, first: str, second: str) -> Method:
    """Among plain vectors, a finite result vouches for the input."""

    def fused(metric: "Euclidean", a: ArrayLike, b: ArrayLike) -> Array | None:
        if type(manifold := metric.manifold) is not EuclideanSpace:
            return None
        result, finite = rows.combine(
            as_real(a, first, manifold.point_shape), as_real(b, second, manifold.point_shape), task
        )
        return result if finite else None

    return fused


_dot_if_finite = _if_finite(DOT, "u", "v")


class Euclidean(FlatMetric):
    """The Euclidean (Frobenius) metric: geodesics are straight lines, and the mean is the arithmetic mean.

    On SPD matrices it is incomplete: `exp`, principal modes and extrapolated geodesics can leave the cone. On a `Torus`
    it gives a `FlatTorus`, whose straight lines wrap round.

    Args:
        manifold: `EuclideanSpace(d)`, `Torus(d)`, or a convex part of a real linear space, such as `SPD(n)`.

    Examples:
        >>> from geodesica.manifolds import EuclideanSpace
        >>> from geodesica.metrics import Euclidean
        >>> float(Euclidean(EuclideanSpace(2)).dist([0, 0], [3, 4]))
        5.0
    """

    keeps_geometry = True

    def __new__(cls, *given: Any, **named: Any) -> Any:
        if cls is Euclidean and is_for(Torus, given, named):
            return FlatTorus(*given, **named)
        return super().__new__(cls)

    def __init__(self, manifold: Manifold) -> None:
        super().__init__(manifold)
        if manifold.is_complex:
            raise ValueError(f"Euclidean takes real entries, and those of {manifold!r} are complex. Use LogEuclidean.")
        refuse_subclass(self, manifold, Torus, "FlatTorus")
        if not isinstance(manifold, SPD) and manifold.dim != math.prod(manifold.point_shape) and is_bent(manifold):
            raise ValueError(
                f"Straight lines leave {manifold!r}, so Euclidean is no metric on it. "
                "Use one that follows the manifold, such as BiInvariant on SO3 or LeftInvariant on SE3."
            )

    @property
    def injectivity_radius(self) -> float:  # type: ignore[override]
        """Infinite among plain vectors. Elsewhere there may be an edge."""
        return math.inf if type(self.manifold) is EuclideanSpace else 0.0

    def _finite_products(self, u: ArrayLike, v: ArrayLike, base_point: ArrayLike) -> Array | None:
        products = _dot_if_finite(self, u, v)
        return None if products is None else self._at_each(products, self.manifold.validate(base_point, "base_point"))

    @checked(fused=_finite_products)
    def inner_product(self, u: Array, v: Array, base_point: Array) -> Array:
        """The sum of the products of the entries."""
        return self._at_each(combine(self.embed(u), self.embed(v), DOT), base_point)

    @checked(fused=_if_finite(SUM, "tangent_vec", "base_point"))
    def exp(self, tangent_vec: Array, base_point: Array) -> Array:
        """`base_point + tangent_vec`."""
        return self.restore(combine(self.embed(tangent_vec), self.embed(base_point), SUM))

    @checked(fused=_if_finite(DIFFERENCE, "point", "base_point"))
    def log(self, point: Array, base_point: Array) -> Array:
        """`point - base_point`."""
        return point - base_point

    @checked(fused=_if_finite(SQUARED_GAP, "a", "b"))
    def squared_dist(self, a: Array, b: Array) -> Array:
        """The sum of the squared differences of the entries."""
        return combine(self.embed(a), self.embed(b), SQUARED_GAP)

    @checked
    def chart(self, base_point: Array) -> Chart:
        """Coordinates are the differences from the base point, packed on SPD."""
        kind = _VectorChart if isinstance(self.manifold, EuclideanSpace) else _StraightChart
        return (_PackedChart if isinstance(self.manifold, SPD) else kind)(self, base_point, validate=False)

    def moving_frame(self, base_point: Array) -> MovingFrame:
        """Among plain vectors, the entries."""
        if type(self.manifold) is not EuclideanSpace:
            return super().moving_frame(base_point)
        return _VectorFrame(self, base_point)

    @checked
    def riemannian_gradient(self, gradient: Array, base_point: Array) -> Array:
        """The nearest tangent vector."""
        if not isinstance(self.manifold, SPD) and self.manifold.dim != math.prod(self.manifold.point_shape):
            return super().riemannian_gradient(gradient, base_point)  # `to_tangent` may be oblique
        return self.restore(self.embed(gradient + np.zeros(base_point.shape)))

    @checked
    def log_volume_element(self, points: Array) -> Array:
        """Zero: this is the volume that the others are measured against."""
        return np.zeros(self.embed(points).shape[:-1])

    @checked
    def parallel_transport(self, v: Array, base_point: Array, end_point: Array) -> Array:
        """The vector itself."""
        return v + zeros(np.broadcast_shapes(base_point.shape, end_point.shape), v)

    def embed(self, points: Array) -> Array:
        """The entries."""
        return flatten_items(points, self.manifold.point_shape)

    def restore(self, vectors: Array) -> Array:
        """The points with these entries."""
        points = vectors.reshape(vectors.shape[:-1] + tuple(self.manifold.point_shape))
        return symmetric_part(points) if isinstance(self.manifold, SPD) else points

    def _at_each(self, values: Array, bases: Array) -> Array:
        leading = self.embed(bases).shape[:-1]
        return values + zeros(leading, values) if leading else values


def is_bent(manifold: Manifold) -> bool:
    with suppress(ValueError):  # with no random points, nothing speaks against it
        points = manifold.random_point(8, random_state=0)
        chords = points[1:] - points[:-1]
        return bool((abs(manifold.to_tangent(chords, points[1:]) - chords) > 1e-6 * abs(chords).max()).any())
    return False


class _StraightChart(Chart):
    is_flat = True

    @checked
    def to_coords(self, points: Array) -> Array:
        return self.unchecked.from_tangent(points - like(self.base_point, points))

    @checked
    def contains(self, coords: Array) -> Array:
        return self.manifold.belongs(self.unchecked.from_coords(coords))


class _VectorChart(_StraightChart):
    @checked
    def to_coords(self, points: Array) -> Array:
        return combine(points, self.base_point, DIFFERENCE)

    @checked
    def from_coords(self, coords: Array) -> Array:
        return combine(coords, self.base_point, SUM)

    @checked
    def to_tangent(self, coords: Array) -> Array:
        return coords + zeros(self.base_point.shape, coords)

    @checked
    def from_tangent(self, tangent_vec: Array) -> Array:
        return self.unchecked.to_tangent(tangent_vec)


class _PackedChart(_StraightChart):
    @checked
    def to_coords(self, points: Array) -> Array:
        return pack(points - like(self.base_point, points))

    @checked
    def from_coords(self, coords: Array) -> Array:
        return unpack(coords) + like(symmetric_part(self.base_point), coords)

    @checked
    def to_tangent(self, coords: Array) -> Array:
        return unpack(self._spread(coords))

    @checked
    def from_tangent(self, tangent_vec: Array) -> Array:
        return self._spread(pack(symmetric_part(tangent_vec)))

    def _spread(self, coords: Array) -> Array:
        return coords if self.base_point.ndim == 2 else coords + zeros((*self.base_point.shape[:-2], 1), coords)


class _VectorFrame(MovingFrame):
    def slopes(self, gradient: Array) -> Array:
        return gradient.flatten()

    def tangent(self, row: Array) -> Array:
        return row.reshape(self.point.shape)

    def moved(self, row: Array) -> MovingFrame:
        return _VectorFrame(self.metric, self.point + self.tangent(row))

    def bend(self, gradient: Array) -> Linear:
        return np.zeros_like
