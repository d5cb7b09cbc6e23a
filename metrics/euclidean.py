"""The Euclidean metric on the entries of points."""

import math

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.distances import squared_gaps
from geodesica._kernels.packing import pack, symmetric_part, unpack
from geodesica._typing import Array
from geodesica.manifolds import SPD, EuclideanSpace, Manifold
from geodesica.manifolds.arrays import all_true, as_real, flatten_items
from geodesica.metrics.chart import Chart, FlatChart
from geodesica.metrics.flat import FlatMetric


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
        base, first, second = map(self._embed, self._tangents(base_point, u=u, v=v))
        products = np.einsum("...i,...i", first, second)
        return products + np.zeros(base.shape[:-1]) if base.ndim > 1 else products

    def exp(self, tangent_vec: ArrayLike, base_point: ArrayLike) -> Array:
        """`base_point + tangent_vec`."""
        base, vectors = self._tangents(base_point, tangent_vec=tangent_vec)
        return symmetric_part(base + vectors) if isinstance(self.manifold, SPD) else base + vectors

    def log(self, point: ArrayLike, base_point: ArrayLike) -> Array:
        """`point - base_point`."""
        return self.manifold.validate(point, "point") - self.manifold.validate(base_point, "base_point")

    def squared_dist(self, a: ArrayLike, b: ArrayLike) -> Array:
        """The sum of the squared differences of the entries."""
        if type(self.manifold) is EuclideanSpace:  # a finite result vouches for the input
            shape = self.manifold.point_shape
            squares = squared_gaps(as_real(a, "a", shape), as_real(b, "b", shape))
            if squares.size and all_true(np.isfinite(squares)):
                return squares[()]
        return super().squared_dist(a, b)

    def chart(self, base_point: ArrayLike) -> Chart:
        """Coordinates are the differences from the base point, packed on SPD."""
        if isinstance(self.manifold, SPD):
            return _PackedChart(self, base_point)
        return (_VectorChart if isinstance(self.manifold, EuclideanSpace) else _StraightChart)(self, base_point)

    def log_volume_element(self, points: ArrayLike) -> Array:
        """Zero: this is the volume that the others are measured against."""
        return np.zeros(self._embed(self.manifold.validate(points)).shape[:-1])

    def _transport(self, v: Array, base: Array, end: Array) -> Array:
        return v.copy() if v.shape == base.shape == end.shape else v + np.zeros(np.broadcast(base, end).shape)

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
        return points - self.base_point

    def _from_coords(self, coords: Array) -> Array:
        return coords + self.base_point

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
