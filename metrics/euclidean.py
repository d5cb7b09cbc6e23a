"""The Euclidean metric on the entries of points."""

import math

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.packing import pack, symmetric_part, unpack
from geodesica._typing import Array
from geodesica.manifolds import SPD, EuclideanSpace, Manifold
from geodesica.manifolds.arrays import flatten_items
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
        base, shape = self.manifold.validate(base_point, "base_point"), self.manifold.point_shape
        u, v = self.manifold.validate_tangent(u, base, "u"), self.manifold.validate_tangent(v, base, "v")
        return np.vecdot(flatten_items(u, shape), flatten_items(v, shape)) + np.zeros(self._embed(base).shape[:-1])

    def exp(self, tangent_vec: ArrayLike, base_point: ArrayLike) -> Array:
        base = self.manifold.validate(base_point, "base_point")
        return self._restore(self._embed(base + self.manifold.validate_tangent(tangent_vec, base)))

    def log(self, point: ArrayLike, base_point: ArrayLike) -> Array:
        return self.manifold.validate(point, "point") - self.manifold.validate(base_point, "base_point")

    def chart(self, base_point: ArrayLike) -> Chart:
        if isinstance(self.manifold, SPD):
            return _PackedChart(self, base_point)
        return (_VectorChart if isinstance(self.manifold, EuclideanSpace) else _StraightChart)(self, base_point)

    def log_volume_element(self, points: ArrayLike) -> Array:
        return np.zeros(self._embed(self.manifold.validate(points)).shape[:-1])

    def _transport(self, v: Array, base: Array, end: Array) -> Array:
        return v + np.zeros(np.broadcast_shapes(base.shape, end.shape))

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
    def _to_tangent(self, coords: Array) -> Array:
        return coords + np.zeros_like(self.base_point)

    _from_tangent = _to_tangent  # type: ignore[assignment]


class _PackedChart(_StraightChart):
    def _to_tangent(self, coords: Array) -> Array:
        return unpack(coords) + np.zeros_like(self.base_point)

    def _from_tangent(self, vectors: Array) -> Array:
        return pack(vectors) + self._constant(0.0, np.empty(0))[..., None]
