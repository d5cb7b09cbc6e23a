"""Arithmetic on rigid motions that are known to be valid. Twists put rotation first."""

import numpy as np

from geodesica._kernels.linalg.packing import symmetric_part
from geodesica._kernels.rigid import rotations
from geodesica._typing import Array

# Row k is the derivative, by coordinate k of a point, of the 3×6 Jacobian of its motion.
_LEVERS = np.concatenate([np.cross(np.eye(3)[:, None], np.eye(3)), np.zeros((3, 3, 3))], axis=-1).reshape(3, 18)
_SHIFTS = np.eye(3, 6, 3)


def moved(poses: Array, points: Array) -> Array:
    """Points (..., N, 3) under poses (..., 4, 4), which may hold NaN."""
    return points @ poses[..., :3, :3].mT + poses[..., None, :3, 3]


def advance(poses: Array, twists: Array) -> Array:
    """`poses @ exp(twists)`."""
    return rotations.move(twists, poses, rotations.SCREW)


def shift(offset: Array) -> Array:
    """The translation by `offset`."""
    transform = np.eye(4)
    transform[:3, 3] = offset
    return transform


def shift_origins(poses: Array, source_origin: Array, target_origin: Array) -> Array:
    """The same motions (..., 4, 4), between coordinates taken from these two points."""
    shifted = poses.copy()
    shifted[..., :3, 3] += (poses[..., :3, :3] - _SHIFTS[:, 3:]) @ source_origin + (source_origin - target_origin)
    return shifted


def motion_jacobians(points: Array) -> Array:
    """How a twist moves points (N, 3): (N, 3, 6)."""
    return (points @ _LEVERS).reshape(-1, 3, 6) + _SHIFTS


def twists_about(point: Array) -> Array:
    """The 6×6 matrix that takes twists to a frame whose origin is at `point`."""
    matrix = np.eye(6)
    matrix[3:] = motion_jacobians(point)
    return matrix


def turned_covariance(covariance: Array, rotation: Array) -> Array:
    """The covariance of a twist whose two halves are multiplied by `rotation`."""
    both = np.zeros((6, 6))
    both[:3, :3] = both[3:, 3:] = rotation
    return symmetric_part(both @ covariance @ both.T)


def motion_metric(points: Array, ridge: float = 1e-12) -> Array:
    """The 6×6 matrix whose quadratic form is the mean squared distance that a twist moves points (N, 3) by.

    The `ridge` keeps it regular for points on a line.
    """
    second, (x, y, z) = points.T @ points / len(points), points.sum(axis=0) / len(points)
    metric = np.eye(6)
    metric[:3, :3] = second.trace() * (1 + ridge) * metric[:3, :3] - second
    metric[:3, 3:] = [[0, -z, y], [z, 0, -x], [-y, x, 0]]
    metric[3:, :3] = metric[:3, 3:].T
    return metric
