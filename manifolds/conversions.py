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
    """Convert quaternions to rotation matrices.

    Args:
        quaternion: Quaternions of shape (..., 4), of any sign and any length but zero.
        scalar_first: Whether the order is (w, x, y, z). By default it is (x, y, z, w), as in SciPy and ROS.

    Returns:
        Rotation matrices of shape (..., 3, 3).

    Examples:
        >>> from geodesica.manifolds import from_quaternion
        >>> (from_quaternion([0, 0, 1, 1]) @ [1, 0, 0]).round().astype(int)  # a quarter turn about z
        array([0, 1, 0])
    """
    quaternions = as_real(quaternion, "quaternion", (4,))
    matrices, clean = rotations.from_quaternions(quaternions, bool(scalar_first))
    if clean:
        return matrices
    squares = np.einsum("...i,...i", quaternions, quaternions)
    index = first_false((squares > 1e-200) & (squares < 1e200))
    cause = "is zero" if squares[index] <= 1e-200 else "is not finite, or is enormous"
    raise InvalidPointError("quaternion", index, f"{cause}, so it names no rotation. Leave it out.")


def to_quaternion(rotation: ArrayLike, *, scalar_first: bool = False) -> Array:
    """Convert rotation matrices to unit quaternions.

    Args:
        rotation: Rotation matrices of shape (..., 3, 3).
        scalar_first: Whether the order is (w, x, y, z). By default it is (x, y, z, w), as in SciPy and ROS.

    Returns:
        Unit quaternions of shape (..., 4), with w ≥ 0.
    """
    quaternions = rotations.relative_log(_ROTATIONS.validate(rotation, "rotation"), SO3.identity, rotations.QUATERNION)
    return quaternions.take([3, 0, 1, 2], axis=-1) if scalar_first else quaternions


def from_rotvec(rotvec: ArrayLike) -> Array:
    """Convert rotation vectors (the axis-angle form) to rotation matrices, by Rodrigues' formula.

    Args:
        rotvec: Vectors of shape (..., 3) along the axis of rotation, as long as the angle in radians.

    Returns:
        Rotation matrices of shape (..., 3, 3).
    """
    return _ROTATIONS.group_exp(rotvec)


def to_rotvec(rotation: ArrayLike) -> Array:
    """Convert rotation matrices to rotation vectors (the axis-angle form).

    Args:
        rotation: Rotation matrices of shape (..., 3, 3).

    Returns:
        Vectors of shape (..., 3) along the axis of rotation, as long as the angle in radians, which is at most π.
    """
    return _ROTATIONS.group_log(rotation)


def make_pose(rotation: ArrayLike, translation: ArrayLike) -> Array:
    """Build the homogeneous matrices of the rigid transforms x ↦ rotation·x + translation.

    Args:
        rotation: Rotation matrices of shape (..., 3, 3).
        translation: Vectors of shape (..., 3). Their leading axes broadcast against those of `rotation`.

    Returns:
        Points of `SE3`, of shape (..., 4, 4).

    Examples:
        >>> import numpy as np
        >>> from geodesica.manifolds import SE3, from_rotvec, make_pose
        >>> pose = make_pose(from_rotvec([0, 0, np.pi / 2]), [10, 0, 5])
        >>> SE3().act(pose, [1, 0, 0]).round(6).tolist()
        [10.0, 1.0, 5.0]
    """
    block, column = _ROTATIONS.validate(rotation, "rotation"), as_finite(translation, "translation", (3,))
    poses = np.zeros((*np.broadcast_shapes(block.shape[:-2], column.shape[:-1]), 4, 4))
    poses[..., :3, :3], poses[..., :3, 3], poses[..., 3, 3] = block, column, 1.0
    return poses


def from_scipy(transform: Any) -> Array:
    """Convert SciPy's rotations or rigid transforms to matrices.

    Args:
        transform: A `Rotation` or a `RigidTransform` from `scipy.spatial.transform`.

    Returns:
        Rotation matrices of shape (..., 3, 3), or poses of shape (..., 4, 4).
    """
    from scipy.spatial.transform import RigidTransform, Rotation

    if not isinstance(transform, Rotation | RigidTransform):
        raise ValueError(f"Expected a SciPy Rotation or RigidTransform, not {type(transform).__name__}.")
    return np.array(transform.as_matrix())


def to_scipy(points: ArrayLike) -> Any:
    """Convert matrices to SciPy's rotations or rigid transforms.

    Args:
        points: Rotation matrices of shape (..., 3, 3), or poses of shape (..., 4, 4).

    Returns:
        A `Rotation` or a `RigidTransform` from `scipy.spatial.transform`.
    """
    from scipy.spatial.transform import RigidTransform, Rotation

    array = as_real(points, "points")
    if array.shape[-2:] == (4, 4):
        return RigidTransform(SE3().validate(array).copy(), normalize=False, copy=False)
    return Rotation.from_quat(to_quaternion(array))
