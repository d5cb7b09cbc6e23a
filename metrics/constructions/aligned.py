"""Quotients by a continuous group of rotations, from the alignment of two points."""

from abc import abstractmethod
from typing import Any

import numpy as np

from geodesica._arrays import zeros
from geodesica._formulas.orthogonal import frobenius, with_slopes
from geodesica._typing import Array
from geodesica.manifolds import checked
from geodesica.manifolds.orbits import OrbitSpace
from geodesica.metrics.core.means.samples import checked_mean, heaviest
from geodesica.metrics.core.means.search import MeanResult, find_means, or_equal
from geodesica.metrics.core.metric import RiemannianMetric
from geodesica.metrics.core.working_chart import AmbientChart, WorkingChart


class AlignedMetric(RiemannianMetric):
    """The metric that an `OrbitSpace` inherits from the entries of its matrices.

    A geodesic is that from one matrix to the other's aligned form. A subclass writes `exp`, `log` and `carry`.
    """

    manifold: OrbitSpace

    @abstractmethod
    def carry(self, vectors: Array, routes: Array, bases: Array) -> Array:
        """Parallel transport along a geodesic, to the very matrix `exp(routes, bases)`.

        Args:
            vectors: Tangent vectors of shape (..., *point_shape).
            routes: The initial velocities of the geodesics, of shape (..., *point_shape).
            bases: Valid base points of shape (..., *point_shape). They are not checked.

        Returns:
            The transported vectors, of shape (..., *point_shape).
        """

    @checked
    def inner_product(self, u: Array, v: Array, base_point: Array) -> Array:
        """The sum of the products of the entries."""
        return frobenius(u, v) + zeros(base_point.shape[:-2], u)

    @checked
    def squared_dist(self, a: Array, b: Array) -> Array:
        """The same for all matrices that stand for the two points."""
        return with_slopes(self.squared_length, lambda there, here: -2 * self.unchecked.log(there, here), a, b)

    def squared_length(self, a: Array, b: Array) -> Array:
        """`squared_dist`, for valid arrays that need no gradient.

        Args:
            a: Points of shape (..., *point_shape).
            b: Points of shape (..., *point_shape), which broadcast against `a`.

        Returns:
            Squared distances of shape (...).
        """
        logs = self.unchecked.log(a, b)
        return frobenius(logs, logs)

    @checked
    def parallel_transport(self, v: Array, base_point: Array, end_point: Array) -> Array:
        """The result is tangent at the very matrix `end_point`."""
        routes = self.unchecked.log(end_point, base_point)
        turns = self.manifold.best_turn(self.unchecked.exp(routes, base_point), end_point)
        return self.carry(v, routes, base_point) @ turns

    @checked_mean
    def fit_mean(
        self, points: Array, weights: Array | None = None, *, init: Array | None = None, **search: Any
    ) -> MeanResult:
        """The mean is aligned with the heaviest sample, so that its matrix does not depend on the search.

        Args:
            **search: `tol` and `max_iter`. All arguments are those of `RiemannianMetric.fit_mean`.
        """
        found = find_means(self, points, weights, init, **search)
        if init is not None:  # a caller's coordinates keep their meaning
            return found
        return found._replace(
            mean=self.manifold.unchecked.align(found.mean, heaviest(points, or_equal(weights, points)))
        )

    @checked
    def riemannian_gradient(self, gradient: Array, base_point: Array) -> Array:
        """The tangent part."""
        return self.manifold.unchecked.to_tangent(gradient, base_point)

    @checked
    def log_volume_element(self, points: Array) -> Array:
        """Zero: lengths are those of the entries."""
        return np.zeros(points.shape[:-2])


class EntryChart(AmbientChart):
    """The working chart of an `AlignedMetric`, which needs no axes."""

    rounding = 2e-15

    def inner_product(self, a: Array, b: Array) -> Array:
        return WorkingChart.inner_product(self, a, b)
