"""Left-invariant metrics on Lie groups, with closed forms for isotropic rotations and rigid transforms."""

import math
from functools import cache, cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from geodesica._formulas import rigid
from geodesica._formulas.orthogonal import TOO_FAR, TOO_LONG
from geodesica._kernels.linalg.sums import select, weighted_sum
from geodesica._kernels.rigid import rotations
from geodesica._typing import Array
from geodesica.manifolds import SPD, LieGroup, checked
from geodesica.manifolds.arrays import all_true, as_real, positive_number
from geodesica.manifolds.motions import SO, MotionGroup
from geodesica.manifolds.rigid import RigidGroup
from geodesica.metrics.core.basis import row_times
from geodesica.metrics.core.chart import NUMERICAL_NODES, Chart
from geodesica.metrics.core.flat import average
from geodesica.metrics.core.frame import Linear, MovingFrame
from geodesica.metrics.core.hessian import constant_curvature_hessian
from geodesica.metrics.core.means.samples import checked_mean
from geodesica.metrics.core.means.search import MeanResult, find_means
from geodesica.metrics.core.metric import RiemannianMetric
from geodesica.metrics.core.volume import log_density_by_differences
from geodesica.metrics.core.working_chart import Moments
from geodesica.metrics.lie.any_dimension import PlaneChart, PlaneTwists
from geodesica.metrics.lie.euler_arnold import EulerArnold
from geodesica.metrics.lie.isotropic import IsotropicTwists, is_lowest_rotation


class LeftInvariant(RiemannianMetric):
    """A left-invariant metric on a Lie group, ξᵀ·inertia·ξ for body-frame twists ξ.

    Distances do not change with the world frame. Without an inertia, on SO(n) and SE(n), dist² = θ² +
    |Δt|²/length_scale², and geodesics turn and translate separately: they are not the screw motions of `group_exp`.
    With one, and on other groups, geodesics are found numerically.

    Args:
        group: A Lie group, such as `SE3()`.
        length_scale: On SE(n), the displacement that counts as much as one radian. Translations are first divided by
            it.
        inertia: A positive-definite matrix of shape (dim, dim), or its diagonal. None means the identity.

    References:
        Park (1995). Distance metrics on the rigid-body motions with applications to mechanism design. Journal of
        Mechanical Design 117(1).

        Milnor (1976). Curvatures of left invariant metrics on Lie groups. Advances in Mathematics 21(3).

    Examples:
        >>> import numpy as np
        >>> from geodesica.manifolds import SE3, from_rotvec, make_pose
        >>> from geodesica.metrics import LeftInvariant
        >>> pose = make_pose(from_rotvec([0, 0, 0.3]), [40, 0, 0])  # in millimetres
        >>> round(float(LeftInvariant(SE3(), length_scale=100).dist(np.eye(4), pose)), 6)
        0.5
    """

    manifold: LieGroup

    def __init__(self, group: LieGroup, length_scale: float = 1, inertia: ArrayLike | None = None) -> None:
        super().__init__(self.require(group, LieGroup, "a Lie group, such as SE3()"))
        self.length_scale = positive_number(length_scale, "length_scale")
        if self.length_scale != 1 and not isinstance(group, RigidGroup | MotionGroup):
            raise ValueError(f"length_scale applies to SE3 and SE(n). Weigh the twists of {group!r} with inertia.")
        self.inertia = None if inertia is None else _as_inertia(inertia, group.dim)

    @cached_property
    def twist_geometry(self) -> EulerArnold:
        """The same geometry in body-frame twists, for valid arrays."""
        if self._has_planes:
            return PlaneTwists(cast(MotionGroup, self.manifold), self.length_scale)
        dim = self.manifold.dim
        units = np.where(np.arange(dim) < self._n_turns, 1.0, self.length_scale)
        inertia = (np.eye(dim) if self.inertia is None else self.inertia) / np.outer(units, units)
        return (IsotropicTwists if self._is_isotropic else EulerArnold)(self.manifold, inertia)

    @cached_property
    def _is_isotropic(self) -> bool:
        return self.inertia is None and isinstance(self.manifold, RigidGroup)

    @cached_property
    def _has_planes(self) -> bool:
        """The same geometry in another dimension than three, where it has no kernels."""
        return self.inertia is None and isinstance(self.manifold, MotionGroup)

    @property
    def _n_turns(self) -> int:
        return self.manifold.n_turns if isinstance(self.manifold, MotionGroup) else 3

    @property
    def has_numerical_geodesics(self) -> bool:  # type: ignore[override]
        """With an inertia, or on a group other than SO(n) and SE(n)."""
        return not (self._is_isotropic or self._has_planes)

    @property
    def is_symmetric_space(self) -> bool:  # type: ignore[override]
        """Without an inertia, SO(n) and SE(n) are."""
        return self._is_isotropic or self._has_planes

    @property
    def curvature_bounds(self) -> tuple[float, float]:  # type: ignore[override]
        """For those, from 0 to ¼, or to ½ in more than three dimensions."""
        if self._has_planes:
            return 0.0, 0.5 if self._n_turns > 1 else 0.0
        return (0.0, 0.25) if self._is_isotropic else (-math.inf, math.inf)

    @property
    def injectivity_radius(self) -> float:  # type: ignore[override]
        """For those, half a turn."""
        return math.pi if self._is_isotropic or self._has_planes else 0.0

    @checked(skip=("u", "v"))
    def inner_product(self, u: Array, v: Array, base_point: Array) -> Array:
        """ξᵀ·inertia·η for the body-frame twists of the two vectors."""
        twist_of = self.manifold.unchecked.body_twist
        first = twist_of(u, base_point, "u")
        return self.twist_geometry.inner_product(first, first if v is u else twist_of(v, base_point, "v"))

    @checked(skip=("tangent_vec",), failure=TOO_LONG)
    def exp(self, tangent_vec: Array, base_point: Array) -> Array:
        """Where a free rigid body with this inertia and velocity is at time 1."""
        return self.twist_geometry.move(self.manifold.unchecked.body_twist(tangent_vec, base_point), base_point)

    @checked
    def log(self, point: Array, base_point: Array) -> Array:
        """The velocity of a shortest geodesic to `point`. A numerical one is shorter than all its neighbours."""
        if self._is_isotropic:
            return rigid.relative_log(point, base_point, rotations.TANGENT)
        return self.twist_geometry.velocity(point, base_point)

    @checked
    def squared_dist(self, a: Array, b: Array) -> Array:
        """Without an inertia, θ² + |Δt|²/length_scale²."""
        if self._is_isotropic:
            return rigid.relative_log(a, b, rotations.SQUARED_NORM, self.length_scale)
        return self.twist_geometry.squared_dist(a, b)

    @checked(failure=TOO_FAR)
    def geodesic(self, a: Array, b: Array, t: Array) -> Array:
        """The free motion from `a` to `b`."""
        return self.twist_geometry.move(t[..., None] * self.twist_geometry.sure_between(b, a), a)

    @checked
    def chart(self, base_point: Array) -> Chart:
        """Coordinates are body-frame twists times the square root of their metric: by default (ω, Δt/length_scale)."""
        return LeftInvariant.working_chart(self, base_point)

    def working_chart(self, base_point: Array) -> Chart:
        """The same as `chart`."""
        if self._has_planes:
            return PlaneChart(self, base_point, validate=False)
        kind = _RotationChart if self.manifold.dim == 3 else _IsotropicChart
        return (kind if self._is_isotropic else _BodyChart)(self, base_point, validate=False)

    def moving_frame(self, base_point: Array) -> MovingFrame:
        """Without an inertia, the coordinates of `chart`."""
        if not self._is_isotropic:
            return super().moving_frame(base_point)
        hats = self.manifold.from_body_twist(self.twist_geometry.roots[1], self.manifold.identity)
        return _TwistFrame(self, base_point, hats[:, :3].reshape(len(hats), -1))

    @checked
    def riemannian_gradient(self, gradient: Array, base_point: Array) -> Array:
        """Without an inertia, the tangent part, with turns doubled and shifts times length_scale²."""
        if isinstance(self.twist_geometry, PlaneTwists):
            return self.manifold.unchecked.to_tangent(gradient, base_point) * self.twist_geometry.gains
        if not self._is_isotropic:
            return super().riemannian_gradient(gradient, base_point)
        vectors = self.manifold.unchecked.to_tangent(gradient, base_point)
        return vectors * (2.0 if self.manifold.dim == 3 else np.array([2, 2, 2, self.length_scale**2]))

    @checked
    def log_volume_element(self, points: Array) -> Array:
        """On SO(n) and SE(n), a constant."""
        if not isinstance(self.manifold, RigidGroup | MotionGroup):
            return super().log_volume_element(points)
        weighted = 0.0 if self.inertia is None else 0.5 * np.linalg.slogdet(self.inertia).logabsdet
        units = 0.5 * self._n_turns * math.log(2) + (self.manifold.dim - self._n_turns) * math.log(self.length_scale)
        return np.full(points.shape[:-2], weighted - units)

    @checked
    def parallel_transport(self, v: Array, base_point: Array, end_point: Array) -> Array:
        """The body-frame twist is carried along the free motion."""
        twists, routes = (
            self.manifold.unchecked.body_twist(v, base_point),
            self.twist_geometry.sure_between(end_point, base_point),
        )
        return self.manifold.from_body_twist(self.twist_geometry.carry(twists, routes), end_point)

    @checked
    def curvature(self, u: Array, v: Array, w: Array, base_point: Array) -> Array:
        """From the brackets of the group, by Koszul's formula."""
        twists = (self.manifold.unchecked.body_twist(vector, base_point) for vector in (u, v, w))
        return self.manifold.from_body_twist(self.twist_geometry.curvature(*twists), base_point)

    @checked_mean
    def fit_mean(
        self, points: Array, weights: Array | None = None, *, init: Array | None = None, **search: Any
    ) -> MeanResult:
        """Without an inertia, turns and shifts are solved apart, so that the unit of length cannot affect the turn.

        Args:
            **search: `tol` and `max_iter`. All arguments are those of `RiemannianMetric.fit_mean`.
        """
        if not (self._is_isotropic or self._has_planes) or self.manifold.dim == self._n_turns:
            return find_means(self, points, weights, init, **search)
        n = points.shape[-1] - 1
        start = None if init is None else init[:, :n, :n]
        turn = find_means(_rotations(n), points[..., :n, :n], weights, start, **search)
        shift = average(points[..., :n, n], weights)
        poses = np.zeros((len(turn.mean), n + 1, n + 1))
        poses[:, :n, :n], poses[:, :n, n], poses[:, n, n] = turn.mean, shift.mean, 1.0
        variance = turn.variance + shift.variance / self.length_scale / self.length_scale
        return turn._replace(mean=poses, variance=variance)

    def initial_mean(self, points: Array, weights: Array) -> Array:
        """The chordal mean or, with an inertia, the mean without it."""
        if self._is_isotropic or self._has_planes:
            return self.manifold.projection(weighted_sum(points, weights))
        if isinstance(self.manifold, RigidGroup | MotionGroup):
            return LeftInvariant(self.manifold).unchecked.fit_mean(points, weights, tol=1e-3).mean
        return super().initial_mean(points, weights)

    def is_global_mean(self, points: Array, weights: Array, found: MeanResult, reach: Array) -> Array:
        """For rotations, a chordal bound certifies most means that convexity does not."""
        if not self._is_isotropic or self.manifold.dim != 3:
            return super().is_global_mean(points, weights, found, reach)
        sure = (
            reach + 2 * np.sqrt(found.variance) < math.pi
        )  # the variance is convex until a sample is half a turn away
        if not all_true(sure):
            some = np.flatnonzero(~sure) if sure.any() else slice(None)
            sure[some] = is_lowest_rotation(
                select(points, problems=some), select(weights, problems=some), found.mean[some]
            )
        return sure


@cache
def _rotations(n: int) -> LeftInvariant:
    return LeftInvariant(SO(n))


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
        return self.metric.twist_geometry.roots

    @checked
    def to_coords(self, points: Array) -> Array:
        return self.metric.twist_geometry.sure_between(points, self.base_point) @ self._roots[0]

    @checked
    def from_coords(self, coords: Array) -> Array:
        return self.metric.twist_geometry.move(coords @ self._roots[1], self.base_point)

    @checked
    def to_tangent(self, coords: Array) -> Array:
        return self.manifold.from_body_twist(row_times(coords, self._roots[1]), self.base_point)

    @checked
    def from_tangent(self, tangent_vec: Array) -> Array:
        return row_times(self.manifold.unchecked.body_twist(tangent_vec, self.base_point), self._roots[0])

    @checked
    def contains(self, coords: Array) -> Array:
        with np.errstate(all="ignore"):  # where no geodesic is found, `to_coords` would raise
            usable, points = self.usable(self.unchecked.from_coords(coords))
            return usable & self.comes_back(
                coords, self.metric.twist_geometry.between(points, self.base_point) @ self._roots[0]
            )

    @checked
    def log_volume_density(self, coords: Array) -> Array:
        return log_density_by_differences(self, coords, self._log_determinant)

    def _log_determinant(self, coords: Array, offsets: Array, step: Array) -> Array:
        """Nearby ends differ by a twist that `group_log` gives, with no geodesic to find."""
        ahead, behind = self.unchecked.from_coords(np.stack([coords + offsets, coords - offsets]))
        chords = self.manifold.group_log(self.manifold.compose(self.manifold.inverse(behind), ahead)) @ self._roots[0]
        return np.linalg.slogdet(np.moveaxis(chords / (2 * step[..., None]), 0, -1))[1]


class _IsotropicChart(_BodyChart):
    quadrature_nodes = Chart.quadrature_nodes

    @checked
    def to_coords(self, points: Array) -> Array:
        return rigid.relative_log(points, self.base_point, rotations.STRAIGHT, self.metric.length_scale)

    @checked
    def from_coords(self, coords: Array) -> Array:
        return rigid.move(coords, self.base_point, rotations.STRAIGHT, self.metric.length_scale)

    def _angles(self, coords: Array) -> Array:
        return np.sqrt(np.einsum("...i,...i", coords[..., :3], coords[..., :3])) + self.constant(0.0, coords)

    @checked
    def contains(self, coords: Array) -> Array:
        return self._angles(coords) <= math.pi * (1 + 1e-15)

    @checked
    def log_volume_density(self, coords: Array) -> Array:
        """2·log(sin(θ/2) / (θ/2))."""
        return 2 * np.log(abs(np.sinc(self._angles(coords) / (2 * math.pi))))

    def hessian(self, coords: ArrayLike, weights: ArrayLike | None = None) -> Array:
        rows, shares = self.weighted_coords(coords, weights)
        hessian = shares.sum() * np.eye(self.dim)
        hessian[:3, :3] = constant_curvature_hessian(rows[:, :3], shares, 0.25)
        return hessian


class _RotationChart(_IsotropicChart):
    rounding = 1e-15

    def moments(self, points: Array, weights: Array) -> Moments:
        return Moments(*rotations.moments(points, weights, self.base_point.reshape(-1, 3, 3)))

    def step(self, coords: Array) -> Array:
        return rotations.move(coords, self.base_point, rotations.STRAIGHT)


class _TwistFrame(MovingFrame):
    metric: LeftInvariant
    radius = 1.0

    def __init__(self, metric: LeftInvariant, point: Array, hats: Array) -> None:
        super().__init__(metric, point)
        self._hats = hats  # the upper three rows of the matrix of each unit twist

    @property
    def width(self) -> int:
        return self.point.size // self.point.shape[-1] ** 2 * self.metric.manifold.dim

    def _twists(self, row: Array) -> Array:
        return row.reshape(*self.point.shape[:-2], -1)

    def slopes(self, gradient: Array) -> Array:
        body = (self.point[..., :3, :3].mT @ gradient[..., :3, :]).reshape(*gradient.shape[:-2], -1)
        return (body @ self._hats.T).ravel()

    def tangent(self, row: Array) -> Array:
        return self.point[..., :3] @ (self._twists(row) @ self._hats).reshape(*self.point.shape[:-2], 3, -1)

    def moved(self, row: Array) -> MovingFrame:
        ends = rotations.move(self._twists(row), self.point, rotations.STRAIGHT, self.metric.length_scale)
        return _TwistFrame(self.metric, ends, self._hats)

    def bend(self, gradient: Array) -> Linear:
        """A turn ω accelerates R by R·(ωωᵀ − |ω|²·I), and a shift not at all."""
        body, dim = self.point[..., :3, :3].mT @ gradient[..., :3, :3], self.metric.manifold.dim
        matrices = np.zeros((*body.shape[:-2], dim, dim))
        matrices[..., :3, :3] = 0.5 * (body + body.mT) - np.einsum("...ii", body)[..., None, None] * np.eye(3)
        return lambda row: (matrices @ self._twists(row)[..., None]).ravel()
