"""Right-invariant metrics on Lie groups: inversion carries them to the left-invariant ones."""

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array
from geodesica.manifolds import LieGroup
from geodesica.metrics.base import RiemannianMetric
from geodesica.metrics.chart import Chart
from geodesica.metrics.left_invariant import LeftInvariant
from geodesica.metrics.mean import MeanResult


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

    def _inverse(self, points: ArrayLike, name: str) -> Array:
        return self.manifold.inverse(self.manifold.validate(points, name))

    def _mirror(self, vectors: ArrayLike, base_point: ArrayLike, name: str = "tangent_vec") -> Array:
        """The differential of inversion."""
        group = self.manifold
        twists = group.body_twist(vectors, base_point, name)
        return group._velocity(
            (group.inverse_jacobian(base_point) @ twists[..., None])[..., 0], self._inverse(base_point, "base_point")
        )

    def inner_product(self, u: ArrayLike, v: ArrayLike, base_point: ArrayLike) -> Array:
        mirrored = self._mirror(u, base_point, "u"), self._mirror(v, base_point, "v")
        return self._left.inner_product(*mirrored, self._inverse(base_point, "base_point"))

    def exp(self, tangent_vec: ArrayLike, base_point: ArrayLike) -> Array:
        base = self._inverse(base_point, "base_point")
        return self.manifold.inverse(self._left.exp(self._mirror(tangent_vec, base_point), base))

    def log(self, point: ArrayLike, base_point: ArrayLike) -> Array:
        points, base = self._inverse(point, "point"), self._inverse(base_point, "base_point")
        return self._mirror(self._left.log(points, base), base)

    def chart(self, base_point: ArrayLike) -> Chart:
        """Coordinates are world-frame twists times the square root of their metric."""
        return _MirroredChart(self, base_point)

    def log_volume_element(self, points: ArrayLike) -> Array:
        stretch = np.linalg.slogdet(self.manifold.adjoint(points)).logabsdet
        return self._left.log_volume_element(points) + stretch

    def _squared_dist(self, a: Array, b: Array) -> Array:
        return self._left._squared_dist(self.manifold.inverse(a), self.manifold.inverse(b))

    def _transport(self, v: Array, base: Array, end: Array) -> Array:
        start, finish = self.manifold.inverse(base), self.manifold.inverse(end)
        return self._mirror(self._left._transport(self._mirror(v, base), start, finish), finish)

    def _curvature(self, u: Array, v: Array, w: Array, base: Array) -> Array:
        inverse, (u, v, w) = self.manifold.inverse(base), (self._mirror(vector, base) for vector in (u, v, w))
        return self._mirror(self._left._curvature(u, v, w, inverse), inverse)

    def _find_means(self, points: Array, weights: Array, start: Array | None, tol: float, max_iter: int) -> MeanResult:
        inverse = self.manifold.inverse
        result = self._left._find_means(
            inverse(points), weights, None if start is None else inverse(start), tol, max_iter
        )
        return result._replace(mean=inverse(result.mean))


class _MirroredChart(Chart):
    metric: RightInvariant
    manifold: LieGroup

    def __init__(self, metric: RightInvariant, base_point: ArrayLike) -> None:
        super().__init__(metric, base_point)
        self._left = metric._left.chart(self.manifold.inverse(self.base_point))
        self.quadrature_nodes = self._left.quadrature_nodes

    def _to_coords(self, points: Array) -> Array:
        return -self._left._to_coords(self.manifold.inverse(points))

    def _from_coords(self, coords: Array) -> Array:
        return self.manifold.inverse(self._left._from_coords(-coords))

    def _to_tangent(self, coords: Array) -> Array:
        return self.metric._mirror(self._left._to_tangent(-coords), self._left.base_point)

    def _from_tangent(self, vectors: Array) -> Array:
        return -self._left._from_tangent(self.metric._mirror(vectors, self.base_point))

    def _contains(self, coords: Array) -> Array:
        return self._left._contains(-coords)

    def _log_volume_density(self, coords: Array) -> Array:
        return self._left._log_volume_density(-coords)

    def _hessian(self, coords: Array, weights: Array) -> Array:
        return self._left._hessian(-coords, weights)
