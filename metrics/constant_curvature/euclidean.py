"""The Euclidean metric on the entries of points."""

import math

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.linalg.packing import pack, symmetric_part, unpack
from geodesica._kernels.linalg.rows import DIFFERENCE, DOT, SQUARED_GAP, SUM, combine
from geodesica._typing import Array
from geodesica.manifolds import SPD, EuclideanSpace, Manifold
from geodesica.manifolds.arrays import as_real, flatten_items
from geodesica.metrics.core.chart import Chart, FlatChart
from geodesica.metrics.core.flat import FlatMetric


class Euclidean(FlatMetric):
    """Straight lines, and the sum of squared entries, on a convex part of a linear space such as SPD(n).

    On SPD it is incomplete: `exp`, principal modes and extrapolated geodesics can leave the cone.
    """

    def __init__(self, manifold: Manifold) -> None:
        super().__init__(manifold)
        if not isinstance(manifold, SPD) and manifold.dim != math.prod(manifold.point_shape):
            points = manifold.random_point(8, random_state=0)
            points = points[manifold.belongs(points)]
            chords = points[1:] - points[:-1]
            if (abs(manifold.to_tangent(chords, points[1:]) - chords) > 1e-6 * abs(chords).max(initial=0)).any():
                raise ValueError(
                    f"Straight lines leave {manifold!r}, so Euclidean is no metric on it. "
                    "Use one that follows the manifold, such as BiInvariant on SO3 or LeftInvariant on SE3."
                )

    def inner_product(self, u: ArrayLike, v: ArrayLike, base_point: ArrayLike) -> Array:
        """The sum of the products of the entries."""
        base, products = self.manifold.validate(base_point, "base_point"), self._if_finite(DOT, u=u, v=v)
        if products is None:
            first = self.manifold.validate_tangent(u, base, "u")
            second = first if v is u else self.manifold.validate_tangent(v, base, "v")
            products = combine(self._embed(first), self._embed(second), DOT)[0]
        leading = self._embed(base).shape[:-1]
        return products + np.zeros(leading) if leading else products[()]

    def exp(self, tangent_vec: ArrayLike, base_point: ArrayLike) -> Array:
        """`base_point + tangent_vec`."""
        points = self._if_finite(SUM, tangent_vec=tangent_vec, base_point=base_point)
        if points is None:
            base, vectors = self._tangents(base_point, tangent_vec=tangent_vec)
            return self._restore(combine(self._embed(vectors), self._embed(base), SUM)[0])
        return points

    def log(self, point: ArrayLike, base_point: ArrayLike) -> Array:
        """`point - base_point`."""
        vectors = self._if_finite(DIFFERENCE, point=point, base_point=base_point)
        if vectors is None:
            return self.manifold.validate(point, "point") - self.manifold.validate(base_point, "base_point")
        return vectors

    def squared_dist(self, a: ArrayLike, b: ArrayLike) -> Array:
        """The sum of the squared differences of the entries."""
        squares = self._if_finite(SQUARED_GAP, a=a, b=b)
        return super().squared_dist(a, b) if squares is None else squares[()]

    def chart(self, base_point: ArrayLike) -> Chart:
        """Coordinates are the differences from the base point, packed on SPD."""
        if isinstance(self.manifold, SPD):
            return _PackedChart(self, base_point)
        return (_VectorChart if isinstance(self.manifold, EuclideanSpace) else _StraightChart)(self, base_point)

    def log_volume_element(self, points: ArrayLike) -> Array:
        """Zero: this is the volume that the others are measured against."""
        return np.zeros(self._embed(self.manifold.validate(points)).shape[:-1])

    def _if_finite(self, task: int, **arguments: ArrayLike) -> Array | None:
        """Among plain vectors, a finite result vouches for the input. Otherwise None."""
        if type(self.manifold) is not EuclideanSpace:
            return None
        a, b = [as_real(array, name, self.manifold.point_shape) for name, array in arguments.items()]
        result, finite = combine(a, b, task)
        return result if finite else None

    def _transport(self, v: Array, base: Array, end: Array) -> Array:
        carried = np.empty(np.broadcast(v, base, end).shape)
        carried[...] = v
        return carried

    def _embed(self, points: Array) -> Array:
        return flatten_items(points, self.manifold.point_shape)

    def _restore(self, vectors: Array) -> Array:
        points = vectors.reshape(vectors.shape[:-1] + tuple(self.manifold.point_shape))
        return symmetric_part(points) if isinstance(self.manifold, SPD) else points


class _StraightChart(FlatChart):
    def _to_coords(self, points: Array) -> Array:
        return self._from_tangent(points - self.base_point)

    def _contains(self, coords: Array) -> Array:
        return self.manifold.belongs(self._from_coords(coords))


class _VectorChart(_StraightChart):
    def _to_coords(self, points: Array) -> Array:
        return combine(points, self.base_point, DIFFERENCE)[0]

    def _from_coords(self, coords: Array) -> Array:
        return combine(coords, self.base_point, SUM)[0]

    def _to_tangent(self, coords: Array) -> Array:
        return coords.copy() if self.base_point.ndim == 1 else coords + np.zeros_like(self.base_point)

    _from_tangent = _to_tangent  # type: ignore[assignment]


class _PackedChart(_StraightChart):
    def _from_coords(self, coords: Array) -> Array:
        return unpack(coords) + symmetric_part(self.base_point)

    def _to_tangent(self, coords: Array) -> Array:
        return unpack(self._spread(coords))

    def _from_tangent(self, vectors: Array) -> Array:
        return self._spread(pack(vectors))

    def _spread(self, coords: Array) -> Array:
        return coords if self.base_point.ndim == 2 else coords + self._constant(0.0, coords)[..., None]
