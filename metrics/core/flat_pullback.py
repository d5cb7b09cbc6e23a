"""Flat metrics that follow from a map onto a whole Euclidean space, and its differential."""

import math
from abc import abstractmethod
from functools import cached_property

import numpy as np

from geodesica._arrays import any_true, constant, is_tensor, like, namespace, zeros
from geodesica._formulas.rows import combine
from geodesica._kernels.linalg.distances import all_gaps
from geodesica._kernels.linalg.rows import DOT
from geodesica._typing import Array
from geodesica.manifolds import checked
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.flat import FlatMetric
from geodesica.metrics.core.metric import OVERFLOW
from geodesica.metrics.core.pairwise import NEAR, refine_near

_FEW_AXES = 70


class FlatPullback(FlatMetric):
    """On a convex set of arrays, which `embed` maps onto all vectors of `dim` numbers that have no unit.

    A subclass writes `embed`, `restore`, and a `chart` that returns a `FlatChart`.
    """

    keeps_geometry, injectivity_radius, is_symmetric_space = True, math.inf, True

    @abstractmethod
    def chart(self, base_point: Array) -> "FlatChart":
        """Coordinates are the differences of the vectors that `embed` gives."""

    @checked
    def inner_product(self, u: Array, v: Array, base_point: Array) -> Array:
        """The dot product of the changes that the vectors make to `embed`."""
        chart = self.unchecked.chart(base_point).unchecked
        left = chart.from_tangent(u)
        return combine(left, left if v is u else chart.from_tangent(v), DOT)

    @checked(failure=OVERFLOW)
    def exp(self, tangent_vec: Array, base_point: Array) -> Array:
        """Follow a straight line among the vectors."""
        chart = self.unchecked.chart(base_point).unchecked
        return chart.from_coords(chart.from_tangent(tangent_vec))

    @checked
    def log(self, point: Array, base_point: Array) -> Array:
        """The tangent vector that changes `embed` by the difference of the two vectors."""
        chart = self.unchecked.chart(base_point).unchecked
        coords, dim, shape = chart.to_coords(point), self.manifold.dim, self.manifold.point_shape
        if is_tensor(coords) or base_point.shape != shape or dim > _FEW_AXES or coords.size < 4 * dim * dim:
            return chart.to_tangent(coords)
        # Among many samples, one product with the axes is quicker. Its rounding need not be tangent.
        return self.manifold.unchecked.to_tangent(np.tensordot(coords, chart.to_tangent(np.eye(dim)), 1), base_point)

    @checked
    def squared_dist(self, a: Array, b: Array) -> Array:
        """The squared Euclidean distance between the vectors that `embed` gives."""
        gaps = self.refined(self.embed(a) - self.embed(b), a, b)
        return combine(gaps, gaps, DOT)

    @checked
    def pairwise_dist(self, X: Array, Y: Array | None = None) -> Array:
        """Each point is embedded once."""
        distances = all_gaps(self.embed(X), None if Y is None else self.embed(Y))
        return refine_near(distances, self.unchecked.squared_dist, X, Y)

    @checked
    def parallel_transport(self, v: Array, base_point: Array, end_point: Array) -> Array:
        """The change that the vector makes to `embed` is kept."""
        start, end = (self.unchecked.chart(point).unchecked for point in (base_point, end_point))
        return end.to_tangent(start.from_tangent(v))

    @checked
    def translate(self, points: Array, base_point: Array, end_point: Array) -> Array:
        """A shift of the vectors."""
        return self.restore(self.embed(points) - self.embed(base_point) + self.embed(end_point))

    @checked
    def riemannian_gradient(self, gradient: Array, base_point: Array) -> Array:
        """The tangent vector whose coordinates are the slopes along the axes."""
        chart = self.unchecked.chart(base_point)
        return chart.unchecked.to_tangent(chart.slopes(gradient))

    def refined(self, gaps: Array, a: Array, b: Array) -> Array:
        """Give differences of embedded points the digits that close points lose by the subtraction.

        Args:
            gaps: `embed(a) - embed(b)`, of shape (..., dim).
            a: Points of shape (..., *point_shape).
            b: Points of shape (..., *point_shape), which broadcast against `a`.

        Returns:
            The corrected differences, of the same shape.
        """
        squares = combine(constant(gaps), constant(gaps), DOT)
        if not any_true(near := (squares > 0) & (squares < NEAR**2)):
            return gaps
        xp, shape = namespace(gaps), (*gaps.shape[:-1], *self.manifold.point_shape)
        a, b = (xp.broadcast_to(constant(like(point, gaps)), shape)[near] for point in (a, b))
        corrections = zeros(gaps.shape, gaps)
        corrections[near] = self._by_midpoint(a, b) - constant(gaps)[near]
        return gaps + corrections

    def _by_midpoint(self, a: Array, b: Array) -> Array:
        middles = 0.5 * (a + b)
        return self.unchecked.chart(middles).unchecked.from_tangent(self.manifold.unchecked.to_tangent(a - b, middles))


class FlatChart(Chart):
    """A subclass writes `from_tangent` and `to_tangent`, which are the differentials of `embed` and `restore`."""

    metric: FlatPullback
    is_flat = True

    @abstractmethod
    def slopes(self, gradient: Array) -> Array:
        """The transpose of `to_tangent`: derivatives by the coordinates, from those by the entries."""

    @cached_property
    def _origin(self) -> Array:
        return self.metric.embed(self.base_point)

    @checked
    def to_coords(self, points: Array) -> Array:
        return self.metric.refined(self.metric.embed(points) - like(self._origin, points), points, self.base_point)

    @checked
    def from_coords(self, coords: Array) -> Array:
        return self.metric.restore(coords + like(self._origin, coords))
