"""Between our matrices and other ways to write rotations and poses."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.rigid import rotations
from geodesica._typing import Array
from geodesica.manifolds.arrays import InvalidPointError, as_finite, as_real, first_false
from geodesica.manifolds.rigid import SE3, SO3

_ROTATIONS = SO3()


def from_quaternion(quaternion: ArrayLike, *, scalar_first: bool = False) -> Array:
    """Rotations from quaternions (x, y, z, w), or (w, x, y, z) if `scalar_first`, of any sign and non-zero length."""
    quaternions = as_real(quaternion, "quaternion", (4,))
    matrices, clean = rotations.from_quaternions(quaternions, bool(scalar_first))
    if clean:
        return matrices
    squares = np.einsum("...i,...i", quaternions, quaternions)
    index = first_false((squares > 1e-200) & (squares < 1e200))
    cause = "is zero" if squares[index] <= 1e-200 else "is not finite, or is enormous"
    raise InvalidPointError("quaternion", index, f"{cause}, so it names no rotation. Leave it out.")


def to_quaternion(rotation: ArrayLike, *, scalar_first: bool = False) -> Array:
    """Unit quaternions (x, y, z, w), or (w, x, y, z) if `scalar_first`, with w ≥ 0."""
    quaternions = rotations.relative_log(_ROTATIONS.validate(rotation, "rotation"), SO3.identity, rotations.QUATERNION)
    return quaternions.take([3, 0, 1, 2], axis=-1) if scalar_first else quaternions


def from_rotvec(rotvec: ArrayLike) -> Array:
    """Rotations from vectors along the axis, as long as the angle in radians."""
    return _ROTATIONS.group_exp(rotvec)


def to_rotvec(rotation: ArrayLike) -> Array:
    """Rotation vectors, of length π at most."""
    return _ROTATIONS.group_log(rotation)


def make_pose(rotation: ArrayLike, translation: ArrayLike) -> Array:
    """The 4×4 transforms x ↦ rotation·x + translation."""
    block, column = _ROTATIONS.validate(rotation, "rotation"), as_finite(translation, "translation", (3,))
    poses = np.zeros((*np.broadcast_shapes(block.shape[:-2], column.shape[:-1]), 4, 4))
    poses[..., :3, :3], poses[..., :3, 3], poses[..., 3, 3] = block, column, 1.0
    return poses


def from_scipy(transform: Any) -> Array:
    """Matrices from a SciPy `Rotation` or `RigidTransform`."""
    from scipy.spatial.transform import RigidTransform, Rotation

    if not isinstance(transform, Rotation | RigidTransform):
        raise ValueError(f"Expected a SciPy Rotation or RigidTransform, not {type(transform).__name__}.")
    return np.array(transform.as_matrix())


def to_scipy(points: ArrayLike) -> Any:
    """A SciPy `RigidTransform` from 4×4 matrices, or a `Rotation` from 3×3 ones."""
    from scipy.spatial.transform import RigidTransform, Rotation

    array = as_real(points, "points")
    if array.shape[-2:] == (4, 4):
        return RigidTransform(SE3().validate(array).copy(), normalize=False, copy=False)
    return Rotation.from_quat(to_quaternion(array))
