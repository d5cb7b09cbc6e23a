"""Rotations and rigid transforms of three-dimensional space."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodesica._arrays import is_tensor
from geodesica._formulas import rigid
from geodesica._kernels.rigid import rigid_groups, rotations
from geodesica._kernels.spd.spectral import identity
from geodesica._typing import Array
from geodesica.manifolds.arrays import all_true, as_finite, as_real, real_or_tensor
from geodesica.manifolds.base import TANGENT_TOLERANCE
from geodesica.manifolds.checking import checked
from geodesica.manifolds.lie_group import LieGroup


class RigidGroup(LieGroup):
    """What SO3 and SE3 share: square matrices whose upper left 3×3 block is a rotation."""

    tolerance = 2e-3  # three printed decimals move R·Rᵀ by up to 2·√3·0.0005
    may_have_holes = False

    def projection(self, array: ArrayLike) -> Array:
        """Replace the 3×3 block by the rotation nearest to it. A translation is kept."""
        matrices = as_finite(array, "array", self.point_shape)
        points, unique = rigid_groups.project(matrices)
        if not all_true(unique):
            left, _, right = np.linalg.svd(matrices[~unique, :3, :3])
            left[..., 2] *= np.sign(np.linalg.det(left @ right))[..., None]
            points[~unique, :3, :3] = left @ right
        return points

    @checked
    def compose(self, a: Array, b: Array) -> Array:
        """`a @ b`, which applies `b`, then `a`."""
        return rigid.compose(a, b)

    @checked
    def inverse(self, point: Array) -> Array:
        """The inverse matrix."""
        return rigid.invert(point)

    @checked
    def hat(self, twist: Array) -> Array:
        """The cross-product matrix of the rotation vector, with any translation in the last column."""
        return self.from_body_twist(twist, self.identity)

    def vee(self, tangent_vec: ArrayLike) -> Array:
        """The inverse of `hat`."""
        return self.unchecked.body_twist(tangent_vec, self.identity)

    @checked(skip=("tangent_vec", "name"))
    def body_twist(self, tangent_vec: ArrayLike, base_point: Array, name: str = "tangent_vec") -> Array:
        """The twist ξ for which `tangent_vec = base_point @ hat(ξ)`."""
        if is_tensor(tangent_vec):
            return rigid.body_twists(tangent_vec, base_point)
        vectors = as_real(tangent_vec, name, self.point_shape)
        twists, clean = rigid_groups.body_twists(vectors, base_point, TANGENT_TOLERANCE)
        if not clean:
            self.validate_tangent(vectors, base_point, name)
        return twists

    @checked
    def group_exp(self, twist: Array) -> Array:
        """The matrix exponential of `hat(twist)`: a screw motion."""
        return rigid.from_rotvecs(twist) if self.dim == 3 else rigid.move(twist, self.identity, rotations.SCREW)

    @checked
    def group_log(self, point: Array) -> Array:
        """The twist that `group_exp` takes to `point`, and that turns by π at most."""
        return rigid.relative_log(point, self.identity, rotations.SCREW)

    def tangent_basis(self, base_point: ArrayLike) -> Array:
        """`base_point @ hat(e)` for the unit twists e."""
        return self.from_body_twist(identity(self.dim), self._with_twist_axis(base_point, "base_point"))

    def right_jacobian(self, twist: ArrayLike) -> Array:
        """The matrix J for which `group_exp(twist + δ) ≈ group_exp(twist) @ group_exp(J·δ)`."""
        return rigid_groups.right_jacobians(as_finite(twist, "twist", (self.dim,)))

    def act(self, transform: ArrayLike, points: ArrayLike) -> Array:
        """Apply rotations or rigid transforms to points of space.

        Args:
            transform: Rotations of shape (..., 3, 3) on `SO3`, or poses of shape (..., 4, 4) on `SE3`.
            points: Positions of shape (..., 3). Their leading axes broadcast against those of `transform`.

        Returns:
            The moved positions, of shape (..., 3).
        """
        return rigid_groups.act(self.validate(transform, "transform"), as_finite(points, "points", (3,)))

    def act_jacobians(self, transform: ArrayLike, points: ArrayLike) -> tuple[Array, Array]:
        """The Jacobians of `act`.

        Args:
            transform: Rotations of shape (..., 3, 3) on `SO3`, or poses of shape (..., 4, 4) on `SE3`.
            points: Positions of shape (..., 3).

        Returns:
            The Jacobian by a body-frame perturbation of the transform, of shape (..., 3, dim), and that by the
                positions, of shape (..., 3, 3).
        """
        turn = self.validate(transform, "transform")[..., :3, :3]
        by_turn = -turn @ SO3().hat(as_finite(points, "points", (3,)))
        by_points = turn + np.zeros_like(by_turn)
        return np.concatenate([by_turn, by_points], axis=-1)[..., : self.dim], by_points

    @cached_property
    def _structure(self) -> Array:
        units = self.hat(np.eye(self.dim))
        return self.vee(units[:, None] @ units - units @ units[:, None]).mT

    def adjoint_times(self, twists: Array, points: Array) -> Array:
        return rigid.conjugate(twists, points)

    def from_body_twist(self, twists: Array, bases: Array) -> Array:
        return rigid.velocity(twists, bases)

    @checked
    def random_point(self, n_samples: int = 1, random_state: Any = None) -> Array:
        turns = rotations.from_quaternions(random_state.normal(size=(n_samples, 4)))[0]
        if self.dim == 3:
            return turns
        poses = np.zeros((n_samples, 4, 4))
        poses[:, :3, :3], poses[:, :3, 3], poses[:, 3, 3] = turns, random_state.normal(size=(n_samples, 3)), 1.0
        return poses

    def defect(self, array: Array, dtype: np.dtype[Any]) -> Array:
        return rigid.defect(array)

    def snap(self, points: Array, rounded: Array) -> Array:
        return rigid_groups.orthonormalise(points, np.asarray(rounded))

    def smooth_projection(self, points: Array) -> Array:
        return rigid.orthonormalise(points)

    def diagnose(self, point: Array) -> str:
        return diagnose_motion(point, 3, self.tolerance) or super().diagnose(point)

    @checked
    def to_tangent(self, array: Array, base_point: Array) -> Array:
        return rigid.tangent_parts(real_or_tensor(array, "array", self.point_shape), base_point)

    def tangent_defect(self, vectors: Array, base_point: Array) -> Array:
        return rigid_groups.tangent_defect(vectors, base_point)


def diagnose_motion(point: Array, n: int, tolerance: float) -> str | None:
    """Why a matrix is no rotation or rigid transform of n dimensions."""
    if abs(point[n:] - np.eye(len(point))[n:]).max(initial=0) > tolerance:
        return (
            f"is not a rigid transform: its last row is {point[n].tolist()}, not {[0] * n + [1]}. "
            "If that row holds the translation, transpose the matrix."
        )
    block = point[:n, :n]
    with np.errstate(over="ignore", invalid="ignore"):
        error = abs(block @ block.T - np.eye(n)).max()
    if not error <= tolerance:
        return (
            f"is not orthogonal: R·Rᵀ is {error:.2g} from the identity, and rounding explains {tolerance:g} "
            "at most. Leave it out, or take the nearest rotation with manifold.projection(point)."
        )
    if np.linalg.det(block) < 0:
        return "is a reflection (determinant −1), not a rotation. Negate one axis to make the frame right-handed."
    return None


class SO3(RigidGroup):
    """The rotation group SO(3), as 3×3 matrices. Its metric is `BiInvariant`.

    A twist is a rotation vector, in radians. `random_point` is uniform.

    Examples:
        >>> from geodesica.manifolds import SO3
        >>> group = SO3()
        >>> turn = group.group_exp([0.1, 0.2, 0.3])
        >>> group.group_log(group.compose(turn, turn)).round(6).tolist()
        [0.2, 0.4, 0.6]
    """

    dim = 3
    point_shape = (3, 3)
    identity = identity(3)

    def adjoint(self, point: ArrayLike) -> Array:
        """The rotation itself."""
        return self.validate(point, "point").copy()


class SE3(RigidGroup):
    """The group SE(3) of rigid transforms or poses, as 4×4 homogeneous matrices [[R, t], [0, 1]].

    A twist is a rotation vector in radians, then three entries of translation. Its metrics are `LeftInvariant` and
    `RightInvariant`.

    Examples:
        >>> from geodesica.manifolds import SE3
        >>> group = SE3()
        >>> shift = group.group_exp([0, 0, 0, 1, 2, 3])
        >>> group.act(group.inverse(shift), [0, 0, 0]).tolist()
        [-1.0, -2.0, -3.0]
    """

    dim = 6
    point_shape = (4, 4)
    identity = identity(4)

    def adjoint(self, point: ArrayLike) -> Array:
        """The 6×6 matrix [[R, 0], [hat(t)·R, R]]."""
        return np.ascontiguousarray(self.adjoint_times(identity(6), self._with_twist_axis(point, "point")).mT)
