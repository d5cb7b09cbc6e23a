"""Left-invariant metrics on Lie groups, with closed forms for isotropic rotations and rigid transforms."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.rigid import rigid_groups, rotations
from geodesica._typing import Array
from geodesica.manifolds import SO3, SPD, LieGroup
from geodesica.manifolds.arrays import as_real, flatten_items, per_item, positive_number, require_finite
from geodesica.manifolds.rigid import RigidGroup
from geodesica.metrics.core.chart import Chart, Hessian
from geodesica.metrics.core.flat import average
from geodesica.metrics.core.hessian import constant_curvature_hessian
from geodesica.metrics.core.means.search import MeanResult, find_means
from geodesica.metrics.core.means.variance import Symmetry
from geodesica.metrics.core.metric import RiemannianMetric
from geodesica.metrics.lie.euler_arnold import EulerArnold
from geodesica.metrics.lie.rotation_mean import RotationModel
from geodesica.metrics.numerical.rows import LEFT_DOMAIN, NO_GEODESIC, NUMERICAL_NODES, LocalModel


class LeftInvariant(RiemannianMetric):
    """The metric ξᵀ·inertia·ξ on body-frame twists ξ. Distances do not change with the world frame.

    On SE3, translations are first divided by `length_scale`, the displacement that counts as much as one radian.
    `inertia` is a positive-definite (dim, dim) matrix or its diagonal. Without it, on SO3 and SE3,
    dist² = θ² + |Δt|²/length_scale², and geodesics turn and translate separately: they are not the screw motions of
    `group_exp`. With it, and on other groups, geodesics are found numerically.
    """

    _fixed = ("manifold", "length_scale", "inertia")
    manifold: LieGroup

    def __init__(self, group: LieGroup, length_scale: float = 1, inertia: ArrayLike | None = None) -> None:
        super().__init__(self._require(group, LieGroup, "a Lie group, such as SE3()"))
        self.length_scale = positive_number(length_scale, "length_scale")
        if self.length_scale != 1 and not isinstance(group, RigidGroup):
            raise ValueError(f"length_scale applies to SE3. Weigh the twists of {group!r} with inertia.")
        self.inertia = None if inertia is None else _as_inertia(inertia, group.dim)

    @property
    def _closed_form(self) -> bool:
        return self.inertia is None and isinstance(self.manifold, RigidGroup)

    @cached_property
    def _twists(self) -> EulerArnold:
        dim = self.manifold.dim
        units = np.where(np.arange(dim) < 3, 1.0, self.length_scale)
        return EulerArnold(
            self.manifold, (np.eye(dim) if self.inertia is None else self.inertia) / np.outer(units, units)
        )

    def inner_product(self, u: ArrayLike, v: ArrayLike, base_point: ArrayLike) -> Array:
        """ξᵀ·inertia·η for the body-frame twists of the two vectors."""
        base = self.manifold.validate(base_point, "base_point")
        first = self.manifold._body_twist(u, base, "u")
        return self._twists.inner_product(first, first if v is u else self.manifold._body_twist(v, base, "v"))

    def exp(self, tangent_vec: ArrayLike, base_point: ArrayLike) -> Array:
        """Where a free rigid body with this inertia and velocity is at time 1."""
        base = self.manifold.validate(base_point, "base_point")
        return self._move(self.manifold._body_twist(tangent_vec, base), base)

    def log(self, point: ArrayLike, base_point: ArrayLike) -> Array:
        """The velocity of a shortest geodesic to `point`. A numerical one is shorter than all its neighbours."""
        points, base = self.manifold.validate(point, "point"), self.manifold.validate(base_point, "base_point")
        if self._closed_form:
            return rotations.relative_log(points, base, rotations.TANGENT)
        return self.manifold._velocity(self._twist_to(points, base), base)

    def chart(self, base_point: ArrayLike) -> Chart:
        """Coordinates are body-frame twists times the square root of their metric: by default (ω, Δt/length_scale)."""
        return (_IsotropicChart if self._closed_form else _BodyChart)(self, base_point)

    def log_volume_element(self, points: ArrayLike) -> Array:
        """On SO3 and SE3, a constant."""
        if not isinstance(self.manifold, RigidGroup):
            return super().log_volume_element(points)
        constant = 0.5 * np.linalg.slogdet(self._twists.inertia).logabsdet - 1.5 * math.log(2)
        return np.full(self.manifold.validate(points).shape[:-2], constant)

    def _move(self, twists: Array, bases: Array) -> Array:
        if self._closed_form:
            return rotations.move(twists, bases, rotations.STRAIGHT)
        ends = require_finite(self._twists.follow(twists)[0], self.manifold.point_shape, "tangent_vec", LEFT_DOMAIN)
        return self.manifold._compose(bases, self.manifold.projection(ends))

    def _try_twist_to(self, points: Array, bases: Array) -> Array:
        if self._closed_form:
            return rotations.relative_log(points, bases, rotations.STRAIGHT)
        twists = self._twists.log(self.manifold._compose(self.manifold._inverse(bases), points))
        same = flatten_items(points == bases, self.manifold.point_shape).all(axis=-1)
        return np.where(per_item(same, (0,)), 0.0, twists)

    def _twist_to(self, points: Array, bases: Array) -> Array:
        return require_finite(self._try_twist_to(points, bases), (self.manifold.dim,), "point", NO_GEODESIC)

    def _squared_dist(self, a: Array, b: Array) -> Array:
        if self._closed_form:
            return rotations.relative_log(a, b, rotations.SQUARED_NORM, self.length_scale)
        return np.asarray(self._twists.squared_norm(self._twist_to(a, b)))

    def _geodesic(self, a: Array, b: Array, t: Array) -> Array:
        return self._move(t[..., None] * self._twist_to(b, a), a)

    def _transport(self, v: Array, base: Array, end: Array) -> Array:
        twists = self.manifold._body_twist(v, base)
        return self.manifold._velocity(self._carry(twists, self._twist_to(end, base)), end)

    def _carry(self, twists: Array, routes: Array) -> Array:
        """What body-frame twists become along the geodesics with the twists `routes`."""
        if not self._closed_form:
            return self._twists.follow(routes, twists)[1]
        # The turn is undone by half, and the translation wholly.
        parts = len(self.manifold.identity) - 2
        back = rotations.from_rotvecs(routes[..., None, :3] * np.array([[-0.5], [-1.0]])[:parts])
        return flatten_items(rigid_groups.act(back, twists.reshape(*twists.shape[:-1], parts, 3)), (parts, 3))

    def _curvature(self, u: Array, v: Array, w: Array, base: Array) -> Array:
        twists = (self.manifold._body_twist(vector, base) for vector in (u, v, w))
        return self.manifold._velocity(self._twists.curvature(*twists), base)

    def _find_means(self, points: Array, weights: Array, start: Array | None, tol: float, max_iter: int) -> MeanResult:
        if self._closed_form:
            return self._isotropic_means(points, weights, start, tol, max_iter)
        if start is None and isinstance(self.manifold, RigidGroup):
            start = self._isotropic_means(points, weights, None, 1e-3, max_iter).mean
        return find_means(LocalModel(self), points, weights, start, tol, max_iter)

    def _isotropic_means(
        self, points: Array, weights: Array, start: Array | None, tol: float, max_iter: int
    ) -> MeanResult:
        """The two parts are solved apart, so that the unit of length cannot affect the accuracy of the rotation."""
        first = None if start is None else start[:, :3, :3]
        turn = find_means(RotationModel(LeftInvariant(SO3())), points[..., :3, :3], weights, first, tol, max_iter)
        if self.manifold.dim == 3:
            return turn
        shift = average(points[..., :3, 3], weights)
        poses = np.zeros((len(turn.mean), 4, 4))
        poses[:, :3, :3], poses[:, :3, 3], poses[:, 3, 3] = turn.mean, shift.mean, 1.0
        return turn._replace(
            mean=poses, variance=turn.variance + shift.variance / self.length_scale / self.length_scale
        )


def _as_inertia(inertia: ArrayLike, dim: int) -> Array:
    matrix = as_real(inertia, "inertia")
    if matrix.shape not in ((dim,), (dim, dim)):
        raise ValueError(f"inertia must have shape ({dim},) or ({dim}, {dim}), but has shape {matrix.shape}.")
    matrix = SPD(dim).validate(np.diag(matrix) if matrix.ndim == 1 else matrix, "inertia").copy()
    matrix.setflags(write=False)
    return matrix


class _BodyChart(Chart):
    metric: LeftInvariant
    manifold: LieGroup
    quadrature_nodes = NUMERICAL_NODES

    @property
    def _roots(self) -> tuple[Array, Array]:
        return self.metric._twists.roots

    def _to_coords(self, points: Array) -> Array:
        return self.metric._twist_to(points, self.base_point) @ self._roots[0]

    def _try_coords(self, points: Array) -> Array:
        return self.metric._try_twist_to(points, self.base_point) @ self._roots[0]

    def _from_coords(self, coords: Array) -> Array:
        return self.metric._move(coords @ self._roots[1], self.base_point)

    def _to_tangent(self, coords: Array) -> Array:
        return self.manifold._velocity(coords @ self._roots[1], self.base_point)

    def _from_tangent(self, vectors: Array) -> Array:
        return self.manifold._body_twist(vectors, self.base_point) @ self._roots[0]

    def _log_determinant(self, coords: Array) -> Array:
        """Nearby ends differ by a twist that `group_log` gives, with no geodesic to find."""
        length, offsets, step = self._difference_steps(coords)
        ahead, behind = self._from_coords(np.stack([coords + offsets, coords - offsets]))
        chords = self.manifold.group_log(self.manifold.compose(self.manifold.inverse(behind), ahead)) @ self._roots[0]
        return np.where(length > 0, np.linalg.slogdet(np.moveaxis(chords / (2 * step[..., None]), 0, -1))[1], 0.0)


class _IsotropicChart(_BodyChart):
    quadrature_nodes = Chart.quadrature_nodes
    _symmetry: Symmetry = Symmetry(0.25, 0.01)

    def _to_coords(self, points: Array) -> Array:
        return rotations.relative_log(points, self.base_point, rotations.STRAIGHT, self.metric.length_scale)

    def _from_coords(self, coords: Array) -> Array:
        return rotations.move(coords, self.base_point, rotations.STRAIGHT, self.metric.length_scale)

    def _angles(self, coords: Array) -> Array:
        return np.sqrt(np.einsum("...i,...i", coords[..., :3], coords[..., :3])) + self._constant(0.0, coords)

    def _contains(self, coords: Array) -> Array:
        return self._angles(coords) <= math.pi * (1 + 1e-15)

    def _log_volume_density(self, coords: Array) -> Array:
        """2·log(sin(θ/2) / (θ/2))."""
        return 2 * np.log(abs(np.sinc(self._angles(coords) / (2 * math.pi))))

    def _hessian(self, coords: Array, weights: Array) -> Array:
        hessian = weights.sum() * np.eye(self.dim)
        hessian[:3, :3] = constant_curvature_hessian(coords[:, :3], weights, 0.25)
        return hessian

    def _moments(
        self, points: Array, weights: Array, with_hessian: bool = False
    ) -> tuple[float, Array, Hessian | None]:
        """For rotations, from the mean's own kernel."""
        if self.dim != 3:
            return super()._moments(points, weights, with_hessian)
        squares, logs, hessian, reach = rotations.moments(points[:, None], weights[:, None], self.base_point[None])
        trusted = with_hessian or reach[0] < math.pi - self._symmetry.horizon
        return squares[0], logs[0], hessian[0] if trusted else np.full((3, 3), np.nan)
