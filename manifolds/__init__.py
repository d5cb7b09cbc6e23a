"""Sets of points: what belongs to them, their tangent spaces and their group operations. No metric is known here."""

from geodesica.manifolds.arrays import InvalidPointError
from geodesica.manifolds.base import Manifold
from geodesica.manifolds.checking import checked
from geodesica.manifolds.conversions import (
    from_quaternion,
    from_rotvec,
    from_scipy,
    make_pose,
    to_quaternion,
    to_rotvec,
    to_scipy,
)
from geodesica.manifolds.correlation import Correlation
from geodesica.manifolds.euclidean_space import EuclideanSpace
from geodesica.manifolds.features import Lines, OrientedPoints
from geodesica.manifolds.fixed_rank import FixedRankPSD
from geodesica.manifolds.frames import Grassmann, Stiefel
from geodesica.manifolds.homogeneous import HomogeneousSpace, NoInvariantMetricError
from geodesica.manifolds.hpd import HPD
from geodesica.manifolds.hyperbolic import Hyperboloid, PoincareBall
from geodesica.manifolds.lie_group import LieGroup
from geodesica.manifolds.motions import SE, SO
from geodesica.manifolds.open_subset import OpenSubset
from geodesica.manifolds.product import Product
from geodesica.manifolds.rank_deficiency import common_range, project_onto_range, shrink
from geodesica.manifolds.rigid import SE3, SO3
from geodesica.manifolds.shapes import KendallShapes
from geodesica.manifolds.simplex import Simplex
from geodesica.manifolds.spd import SPD
from geodesica.manifolds.sphere import Sphere
from geodesica.manifolds.symmetries import (
    axis_symmetries,
    crystal_symmetries,
    non_oriented_symmetries,
    semi_oriented_symmetries,
)
from geodesica.manifolds.torus import Torus

__all__ = [
    "HPD",
    "SE",
    "SE3",
    "SO",
    "SO3",
    "SPD",
    "Correlation",
    "EuclideanSpace",
    "FixedRankPSD",
    "Grassmann",
    "HomogeneousSpace",
    "Hyperboloid",
    "InvalidPointError",
    "KendallShapes",
    "LieGroup",
    "Lines",
    "Manifold",
    "NoInvariantMetricError",
    "OpenSubset",
    "OrientedPoints",
    "PoincareBall",
    "Product",
    "Simplex",
    "Sphere",
    "Stiefel",
    "Torus",
    "axis_symmetries",
    "checked",
    "common_range",
    "crystal_symmetries",
    "from_quaternion",
    "from_rotvec",
    "from_scipy",
    "make_pose",
    "non_oriented_symmetries",
    "project_onto_range",
    "semi_oriented_symmetries",
    "shrink",
    "to_quaternion",
    "to_rotvec",
    "to_scipy",
]
