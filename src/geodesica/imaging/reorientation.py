"""How the points of a field turn when its anatomy is moved."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.linalg.packing import symmetric_part
from geodesica._typing import Array
from geodesica.imaging.field import Field
from geodesica.manifolds import SE3, SO3, Manifold
from geodesica.manifolds.arrays import as_finite

Action = Callable[[Array, Array], Array]


def check_transform(transform: ArrayLike | None) -> Array:
    matrix = np.eye(4) if transform is None else as_finite(transform, "transform", (4, 4))
    if matrix.ndim != 2 or abs(matrix[3] - [0, 0, 0, 1]).max() > 1e-6 or not np.linalg.cond(matrix[:3, :3]) < 1e8:
        raise ValueError("transform must be one invertible 4×4 matrix whose last row is [0, 0, 0, 1].")
    return matrix


def action_on(field: Field, manifold: Manifold, transform: Array, reorient: bool | Action) -> Callable[[Array], Array]:
    """The function that turns a stack of the field's points by the polar factor of `transform`."""
    left, _, right = np.linalg.svd(transform[:3, :3])
    turn = left @ right
    proper = turn * np.sign(np.linalg.det(turn))  # a mirrored frame has its axes reversed, to stay right-handed
    if callable(reorient):
        return lambda points: manifold.validate(reorient(points, turn), "the result of reorient")
    if not reorient or field.point_shape == (1,) or np.array_equal(transform, np.eye(4)):
        return np.asarray
    if isinstance(manifold, SE3):
        return lambda poses: _move_poses(poses, transform, proper)
    if abs(turn - np.eye(3)).max() < 1e-12:
        return np.asarray
    if field.point_shape == (3,):
        return lambda vectors: manifold.validate(vectors @ turn.T, "the turned vectors")
    if field.point_shape == (3, 3):
        if _holds_rotations(field, manifold):
            return lambda rotations: proper @ rotations
        both_sides = np.kron(turn, turn).T
        tidy = symmetric_part if manifold.dim == 6 else np.asarray
        return lambda tensors: tidy((tensors.reshape(-1, 9) @ both_sides).reshape(tensors.shape))
    raise _unknown_action(manifold)


def local_action_on(field: Field, manifold: Manifold, reorient: bool | Action) -> Action | None:
    """The function that turns a stack of the field's points, each by its own rotation. None if they stay."""
    if callable(reorient):
        return lambda points, turns: manifold.validate(reorient(points, turns), "the result of reorient")
    if not reorient or field.point_shape == (1,):
        return None
    if field.point_shape == (3,):
        return lambda vectors, turns: manifold.validate((turns @ vectors[..., None])[..., 0], "the turned vectors")
    if field.point_shape != (3, 3):
        raise _unknown_action(manifold)
    if _holds_rotations(field, manifold):
        return lambda rotations, turns: np.sign(np.linalg.det(turns))[:, None, None] * turns @ rotations
    tidy = symmetric_part if manifold.dim == 6 else np.asarray
    return lambda tensors, turns: tidy(turns @ tensors @ turns.mT)


def _holds_rotations(field: Field, manifold: Manifold) -> bool:
    return manifold.dim == 3 and bool(SO3().belongs(field.values[field.mask]).all())


def _unknown_action(manifold: Manifold) -> ValueError:
    return ValueError(
        f"It is not known how points of {manifold!r} turn with the anatomy. Pass reorient=False if they do not, "
        "or a function of (points, rotation)."
    )


def _move_poses(poses: Array, transform: Array, rotation: Array) -> Array:
    moved = transform @ poses
    moved[:, :3, :3] = rotation @ poses[:, :3, :3]
    return moved
