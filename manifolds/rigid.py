"""Rotations and rigid transforms of three-dimensional space."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels import rotations
from geodesica._kernels.spd import identity
from geodesica._typing import Array
from geodesica.manifolds.arrays import as_finite, as_real
from geodesica.manifolds.lie_group import LieGroup


class RigidGroup(LieGroup):
    """What SO3 and SE3 share: square matrices whose upper left 3×3 block is a rotation."""

    _fixed = ("dim", "point_shape", "identity", "tolerance")
    tolerance = 1e-3

    def projection(self, array: ArrayLike) -> Array:
        points = as_finite(array, "array", self.point_shape).copy()
        left, _, right = np.linalg.svd(points[..., :3, :3])
        left[..., 2] *= np.sign(np.linalg.det(left @ right))[..., None]
        points[..., :3, :3] = left @ right
        points[..., 3:, :] = self.identity[3:]
        return points

    def compose(self, a: ArrayLike, b: ArrayLike) -> Array:
        return self.validate(a, "a") @ self.validate(b, "b")

    def inverse(self, point: ArrayLike) -> Array:
        points = self.validate(point, "point")
        inverses = points.mT.copy()
        inverses[..., 3:, :] = self.identity[3:]
        inverses[..., :3, 3:] = -np.einsum("...ji,...jk->...ik", points[..., :3, :3], points[..., :3, 3:])
        return inverses

    def hat(self, twist: ArrayLike) -> Array:
        return self._hat(as_finite(twist, "twist", (self.dim,)))

    def _hat(self, twists: Array) -> Array:
        matrices = np.zeros(twists.shape[:-1] + self.point_shape)
        matrices[..., [2, 0, 1], [1, 2, 0]] = twists[..., :3]
        matrices[..., [1, 2, 0], [2, 0, 1]] = -twists[..., :3]
        if self.dim == 6:
            matrices[..., :3, 3] = twists[..., 3:]
        return matrices

    def vee(self, tangent_vec: ArrayLike) -> Array:
        return self.body_twist(tangent_vec, self.identity)

    def body_twist(self, tangent_vec: ArrayLike, base_point: ArrayLike, name: str = "tangent_vec") -> Array:
        """The twist ξ for which `tangent_vec = base_point @ hat(ξ)`."""
        vectors = as_finite(tangent_vec, name, self.point_shape)
        twists, defect = rotations.body_velocity(vectors, self.validate(base_point, "base_point"))
        self._require_tangent(defect, name)
        return twists

    def group_exp(self, twist: ArrayLike) -> Array:
        return rotations.move(as_finite(twist, "twist", (self.dim,)), self.identity, rotations.SCREW)

    def group_log(self, point: ArrayLike) -> Array:
        return rotations.relative_log(self.validate(point, "point"), self.identity, rotations.SCREW)

    def tangent_basis(self, base_point: ArrayLike) -> Array:
        return super().tangent_basis(self.validate(base_point, "base_point"))

    def act(self, transform: ArrayLike, points: ArrayLike) -> Array:
        """Move points (..., 3) of space."""
        matrices, vectors = self.validate(transform, "transform"), as_finite(points, "points", (3,))
        return np.einsum("...ij,...j", matrices[..., :3, :3], vectors) + matrices[..., :3, 3:].sum(axis=-1)

    def act_jacobians(self, transform: ArrayLike, points: ArrayLike) -> tuple[Array, Array]:
        """The derivatives of `act` by a body-frame perturbation (..., 3, dim), and by the points (..., 3, 3)."""
        turn = self.validate(transform, "transform")[..., :3, :3]
        by_turn = -turn @ SO3().hat(as_finite(points, "points", (3,)))
        by_points = turn + np.zeros_like(by_turn)
        return np.concatenate([by_turn, by_points], axis=-1)[..., : self.dim], by_points

    @cached_property
    def _structure(self) -> Array:
        units = self.hat(np.eye(self.dim))
        return self.vee(units[:, None] @ units - units @ units[:, None]).mT

    def _velocity(self, twists: Array, bases: Array) -> Array:
        return bases @ self._hat(twists)

    def _draw(self, count: int, generator: np.random.Generator) -> Array:
        points = np.tile(self.identity, (count, 1, 1))
        points[:, :3, :3] = rotations.move(generator.normal(size=(count, 4)), identity(3), rotations.QUATERNION)
        points[:, :3, 3:] = generator.normal(size=points[:, :3, 3:].shape)
        return points

    def _inspect(self, points: ArrayLike, name: str) -> tuple[Array, Array]:
        array = as_real(points, name, self.point_shape)
        return array, rotations.defect(array)

    def _tidy(self, points: Array, rounded: Array) -> Array:
        return rotations.orthonormalise(points, np.asarray(rounded))

    def _diagnose(self, point: Array) -> str:
        if abs(point[3:] - self.identity[3:]).max(initial=0) > self.tolerance:
            return (
                f"is not a rigid transform: its last row is {point[3].tolist()}, not [0, 0, 0, 1]. "
                "If that row holds the translation, transpose the matrix."
            )
        block = point[:3, :3]
        error = abs(block @ block.T - np.eye(3)).max()
        if not error <= self.tolerance:
            return (
                f"is not orthogonal: R·Rᵀ is {error:.2g} from the identity, and rounding explains {self.tolerance:g} "
                "at most. Leave it out, or take the nearest rotation with manifold.projection(point)."
            )
        if np.linalg.det(block) < 0:
            return "is a reflection (determinant −1), not a rotation. Negate one axis to make the frame right-handed."
        return super()._diagnose(point)

    def _to_tangent(self, array: Array, base_point: Array) -> Array:
        return self._velocity(rotations.body_velocity(array, base_point)[0], base_point)

    def _tangent_defect(self, vectors: Array, base_point: Array) -> Array:
        return rotations.body_velocity(vectors, base_point)[1]


class SO3(RigidGroup):
    """Rotations, as 3×3 matrices. A twist is a rotation vector. `random_point` is uniform."""

    dim = 3
    point_shape = (3, 3)
    identity = identity(3)

    def adjoint(self, point: ArrayLike) -> Array:
        return self.validate(point, "point").copy()

    def right_jacobian(self, twist: ArrayLike) -> Array:
        turns = as_finite(twist, "twist", (3,))
        square = np.einsum("...i,...i", turns, turns)
        angle = np.sqrt(square)
        sinc = np.sinc(angle / np.pi)
        series = 1 / 6 - square * (1 / 120 - square * (1 / 5040 - square / 362880))
        along = np.where(square < 1e-2, series, (1 - sinc) / np.maximum(square, 1e-2))
        jacobians = self._hat(-0.5 * np.sinc(angle / (2 * np.pi))[..., None] ** 2 * turns)
        jacobians += (along[..., None] * turns)[..., None] * turns[..., None, :]
        jacobians[..., range(3), range(3)] += sinc[..., None]
        return jacobians


class SE3(RigidGroup):
    """Rigid transforms, as 4×4 matrices [[R, t], [0, 1]]. A twist is a rotation vector, then three of translation."""

    dim = 6
    point_shape = (4, 4)
    identity = identity(4)

    def adjoint(self, point: ArrayLike) -> Array:
        poses = self.validate(point, "point")
        matrices = np.zeros((*poses.shape[:-2], 6, 6))
        matrices[..., :3, :3] = matrices[..., 3:, 3:] = poses[..., :3, :3]
        matrices[..., 3:, :3] = SO3().hat(poses[..., :3, 3]) @ poses[..., :3, :3]
        return matrices
