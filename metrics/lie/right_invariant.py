"""Right-invariant metrics on Lie groups: inversion carries them to the left-invariant ones."""

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array
from geodesica.manifolds import LieGroup
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.means.search import MeanResult
from geodesica.metrics.core.metric import RiemannianMetric
from geodesica.metrics.lie.left_invariant import LeftInvariant


class RightInvariant(RiemannianMetric):
    """The metric of `LeftInvariant` on world-frame twists: dist(a, b) is its distance between a⁻¹ and b⁻¹.

    Distances do not change with the frame attached to the body.
    """

    _fixed = ("manifold", "length_scale", "inertia")
    manifold: LieGroup

    def __init__(self, group: LieGroup, length_scale: float = 1, inertia: ArrayLike | None = None) -> None:
        super().__init__(self._require(group, LieGroup, "a Lie group, such as SE3()"))
        self._left = LeftInvariant(group, length_scale, inertia)
        self.length_scale, self.inertia = self._left.length_scale, self._left.inertia

    def inner_product(self, u: ArrayLike, v: ArrayLike, base_point: ArrayLike) -> Array:
        """ξᵀ·inertia·η for the world-frame twists of the two vectors."""
        base = self.manifold.validate(base_point, "base_point")
        first = self._world_twist(u, base, "u")
        return self._left._twists.inner_product(first, first if v is u else self._world_twist(v, base, "v"))

    def exp(self, tangent_vec: ArrayLike, base_point: ArrayLike) -> Array:
        """The inverse of the left-invariant geodesic from the inverse of `base_point`."""
        base, inverse = self.manifold.validate(base_point, "base_point"), self.manifold._inverse
        return inverse(self._left._move(-self._world_twist(tangent_vec, base), inverse(base)))

    def log(self, point: ArrayLike, base_point: ArrayLike) -> Array:
        """The velocity of a shortest geodesic to `point`. A numerical one is shorter than all its neighbours."""
        points, base = self.manifold.validate(point, "point"), self.manifold.validate(base_point, "base_point")
        inverse = self.manifold._inverse
        return self._velocity(-self._left._twist_to(inverse(points), inverse(base)), base)

    def chart(self, base_point: ArrayLike) -> Chart:
        """Coordinates are world-frame twists times the square root of their metric."""
        return _MirroredChart(self, base_point)

    def log_volume_element(self, points: ArrayLike) -> Array:
        """That of `LeftInvariant`, plus the log determinant of the adjoint."""
        stretch = np.linalg.slogdet(self.manifold.adjoint(points)).logabsdet
        return self._left.log_volume_element(points) + stretch

    def _world_twist(self, vectors: ArrayLike, bases: Array, name: str = "tangent_vec") -> Array:
        """Minus the body-frame twist of the vector's image under inversion."""
        return self.manifold._conjugate(self.manifold._body_twist(vectors, bases, name), bases)

    def _velocity(self, twists: Array, bases: Array) -> Array:
        """The inverse of `_world_twist`."""
        return self.manifold._velocity(self.manifold._conjugate(twists, self.manifold._inverse(bases)), bases)

    def _squared_dist(self, a: Array, b: Array) -> Array:
        return self._left._squared_dist(self.manifold._inverse(a), self.manifold._inverse(b))

    def _geodesic(self, a: Array, b: Array, t: Array) -> Array:
        inverse = self.manifold._inverse
        return inverse(self._left._geodesic(inverse(a), inverse(b), t))

    def _transport(self, v: Array, base: Array, end: Array) -> Array:
        routes = self._left._twist_to(self.manifold._inverse(end), self.manifold._inverse(base))
        return self._velocity(self._left._carry(self._world_twist(v, base), routes), end)

    def _curvature(self, u: Array, v: Array, w: Array, base: Array) -> Array:
        twists = (self._world_twist(vector, base) for vector in (u, v, w))
        return self._velocity(self._left._twists.curvature(*twists), base)

    def _find_means(self, points: Array, weights: Array, start: Array | None, tol: float, max_iter: int) -> MeanResult:
        inverse = self.manifold._inverse
        result = self._left._find_means(
            inverse(points), weights, None if start is None else inverse(start), tol, max_iter
        )
        return result._replace(mean=inverse(result.mean))


class _MirroredChart(Chart):
    metric: RightInvariant
    manifold: LieGroup

    def __init__(self, metric: RightInvariant, base_point: ArrayLike) -> None:
        super().__init__(metric, base_point)
        self._left = metric._left.chart(self.manifold._inverse(self.base_point))
        self.quadrature_nodes, self._roots = self._left.quadrature_nodes, metric._left._twists.roots

    def _to_coords(self, points: Array) -> Array:
        return -self._left._to_coords(self.manifold._inverse(points))

    def _from_coords(self, coords: Array) -> Array:
        return self.manifold._inverse(self._left._from_coords(-coords))

    def _to_tangent(self, coords: Array) -> Array:
        return self.metric._velocity(coords @ self._roots[1], self.base_point)

    def _from_tangent(self, vectors: Array) -> Array:
        return self.metric._world_twist(vectors, self.base_point) @ self._roots[0]

    def _contains(self, coords: Array) -> Array:
        return self._left._contains(-coords)

    def _log_volume_density(self, coords: Array) -> Array:
        return self._left._log_volume_density(-coords)

    def _hessian(self, coords: Array, weights: Array) -> Array:
        return self._left._hessian(-coords, weights)
