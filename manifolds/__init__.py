"""Sets of points: what belongs to them, their tangent spaces and their group operations. No metric is known here."""

from geodesica.manifolds.arrays import InvalidPointError
from geodesica.manifolds.base import Manifold
from geodesica.manifolds.conversions import (
    from_quaternion,
    from_rotvec,
    from_scipy,
    make_pose,
    to_quaternion,
    to_rotvec,
    to_scipy,
)
from geodesica.manifolds.euclidean_space import EuclideanSpace
from geodesica.manifolds.lie_group import LieGroup
from geodesica.manifolds.open_subset import OpenSubset
from geodesica.manifolds.rank_deficiency import common_range, project_onto_range, shrink
from geodesica.manifolds.rigid import SE3, SO3
from geodesica.manifolds.spd import SPD

__all__ = [
    "SE3",
    "SO3",
    "SPD",
    "EuclideanSpace",
    "InvalidPointError",
    "LieGroup",
    "Manifold",
    "OpenSubset",
    "common_range",
    "from_quaternion",
    "from_rotvec",
    "from_scipy",
    "make_pose",
    "project_onto_range",
    "shrink",
    "to_quaternion",
    "to_rotvec",
    "to_scipy",
]
