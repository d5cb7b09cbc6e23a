"""Right-invariant metrics on Lie groups: inversion carries them to the left-invariant ones."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodesica._formulas.orthogonal import TOO_FAR, TOO_LONG
from geodesica._typing import Array
from geodesica.manifolds import LieGroup, checked
from geodesica.metrics.core.basis import row_times
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.means.samples import checked_mean
from geodesica.metrics.core.means.search import MeanResult
from geodesica.metrics.core.metric import RiemannianMetric
from geodesica.metrics.lie.left_invariant import LeftInvariant


class RightInvariant(RiemannianMetric):
    """A right-invariant metric on a Lie group: dist(a, b) is the distance of `LeftInvariant` between a⁻¹ and b⁻¹.

    It measures world-frame twists, so distances do not change with the frame attached to the body.

    Args:
        group: A Lie group, such as `SE3()`.
        length_scale: On SE(n), the displacement that counts as much as one radian. Translations are first divided by
            it.
        inertia: A positive-definite matrix of shape (dim, dim), or its diagonal. None means the identity.

    References:
        Park (1995). Distance metrics on the rigid-body motions with applications to mechanism design. Journal of
        Mechanical Design 117(1).

    Examples:
        >>> import numpy as np
        >>> from geodesica.manifolds import SE3
        >>> from geodesica.metrics import RightInvariant
        >>> metric = RightInvariant(SE3())
        >>> a, b, tool = SE3().random_point(3, random_state=0)
        >>> bool(np.isclose(metric.dist(a @ tool, b @ tool), metric.dist(a, b)))
        True
    """

    manifold: LieGroup

    def __init__(self, group: LieGroup, length_scale: float = 1, inertia: ArrayLike | None = None) -> None:
        super().__init__(self.require(group, LieGroup, "a Lie group, such as SE3()"))
        self._left = LeftInvariant(group, length_scale, inertia)
        self.length_scale, self.inertia = self._left.length_scale, self._left.inertia

    @property
    def has_numerical_geodesics(self) -> bool:  # type: ignore[override]
        """As for `LeftInvariant`."""
        return self._left.has_numerical_geodesics

    @checked(skip=("u", "v"))
    def inner_product(self, u: Array, v: Array, base_point: Array) -> Array:
        """ξᵀ·inertia·η for the world-frame twists of the two vectors."""
        first = _world_twist(self.manifold, u, base_point, "u")
        second = first if v is u else _world_twist(self.manifold, v, base_point, "v")
        return self._left.twist_geometry.inner_product(first, second)

    @checked(skip=("tangent_vec",), failure=TOO_LONG)
    def exp(self, tangent_vec: Array, base_point: Array) -> Array:
        """The inverse of the left-invariant geodesic from the inverse of `base_point`."""
        inverse = self.manifold.unchecked.inverse
        return inverse(
            self._left.twist_geometry.move(-_world_twist(self.manifold, tangent_vec, base_point), inverse(base_point))
        )

    @checked
    def log(self, point: Array, base_point: Array) -> Array:
        """The velocity of a shortest geodesic to `point`. A numerical one is shorter than all its neighbours."""
        return _velocity(self.manifold, -self._route(point, base_point), base_point)

    @checked
    def squared_dist(self, a: Array, b: Array) -> Array:
        """That of `LeftInvariant` between the inverses."""
        inverse = self.manifold.unchecked.inverse
        return self._left.unchecked.squared_dist(inverse(a), inverse(b))

    @checked(failure=TOO_FAR)
    def geodesic(self, a: Array, b: Array, t: Array) -> Array:
        """The inverse of the left-invariant geodesic between the inverses."""
        inverse = self.manifold.unchecked.inverse
        return inverse(self._left.unchecked.geodesic(inverse(a), inverse(b), t))

    @checked
    def chart(self, base_point: Array) -> Chart:
        """Coordinates are world-frame twists times the square root of their metric."""
        return _MirroredChart(self, base_point, self._left)

    def log_volume_element(self, points: ArrayLike) -> Array:
        """That of `LeftInvariant`, plus the log determinant of the adjoint."""
        return self._left.log_volume_element(points) + np.linalg.slogdet(self.manifold.adjoint(points)).logabsdet

    @checked
    def parallel_transport(self, v: Array, base_point: Array, end_point: Array) -> Array:
        """That of `LeftInvariant`, on world-frame twists."""
        carried = self._left.twist_geometry.carry(
            _world_twist(self.manifold, v, base_point), self._route(end_point, base_point)
        )
        return _velocity(self.manifold, carried, end_point)

    @checked
    def curvature(self, u: Array, v: Array, w: Array, base_point: Array) -> Array:
        """That of `LeftInvariant`, on world-frame twists."""
        twists = (_world_twist(self.manifold, vector, base_point) for vector in (u, v, w))
        return _velocity(self.manifold, self._left.twist_geometry.curvature(*twists), base_point)

    @checked_mean
    def fit_mean(
        self, points: Array, weights: Array | None = None, *, init: Array | None = None, **search: Any
    ) -> MeanResult:
        """The inverse of the left-invariant mean of the inverses.

        Args:
            **search: `tol` and `max_iter`. All arguments are those of `RiemannianMetric.fit_mean`.
        """
        inverse = self.manifold.unchecked.inverse
        start = None if init is None else inverse(init)
        result = self._left.unchecked.fit_mean(inverse(points), weights, init=start, **search)
        return result._replace(mean=inverse(result.mean))

    def _route(self, points: Array, bases: Array) -> Array:
        inverse = self.manifold.unchecked.inverse
        return self._left.twist_geometry.sure_between(inverse(points), inverse(bases))


def _world_twist(group: LieGroup, vectors: Array, bases: Array, name: str = "tangent_vec") -> Array:
    """Minus the body-frame twist of the vector's image under inversion."""
    return group.adjoint_times(group.unchecked.body_twist(vectors, bases, name), bases)


def _velocity(group: LieGroup, twists: Array, bases: Array) -> Array:
    """The inverse of `_world_twist`."""
    return group.from_body_twist(group.adjoint_times(twists, group.unchecked.inverse(bases)), bases)


class _MirroredChart(Chart):
    metric: RightInvariant
    manifold: LieGroup

    def __init__(self, metric: RightInvariant, base_point: Array, left: LeftInvariant) -> None:
        super().__init__(metric, base_point, validate=False)
        self._left = left.unchecked.chart(self.manifold.unchecked.inverse(base_point))
        self.quadrature_nodes, self._roots = self._left.quadrature_nodes, left.twist_geometry.roots

    @checked
    def to_coords(self, points: Array) -> Array:
        return -self._left.unchecked.to_coords(self.manifold.unchecked.inverse(points))

    @checked
    def from_coords(self, coords: Array) -> Array:
        return self.manifold.unchecked.inverse(self._left.unchecked.from_coords(-coords))

    @checked
    def to_tangent(self, coords: Array) -> Array:
        return _velocity(self.manifold, row_times(coords, self._roots[1]), self.base_point)

    @checked
    def from_tangent(self, tangent_vec: Array) -> Array:
        return row_times(_world_twist(self.manifold, tangent_vec, self.base_point), self._roots[0])

    @checked
    def contains(self, coords: Array) -> Array:
        return self._left.unchecked.contains(-coords)

    @checked
    def log_volume_density(self, coords: Array) -> Array:
        return self._left.unchecked.log_volume_density(-coords)

    def hessian(self, coords: ArrayLike, weights: ArrayLike | None = None) -> Array:
        rows, shares = self.weighted_coords(coords, weights)
        return self._left.hessian(-rows, shares)
