"""Geometric features of three-dimensional space, which rigid transforms move."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodesica._arrays import is_tensor
from geodesica._formulas import rigid
from geodesica._formulas.spheres import normalise
from geodesica._typing import Array
from geodesica.manifolds.arrays import real_or_tensor
from geodesica.manifolds.checking import checked
from geodesica.manifolds.euclidean_space import EuclideanSpace
from geodesica.manifolds.homogeneous import HomogeneousSpace
from geodesica.manifolds.layout import side_by_side
from geodesica.manifolds.product import Product
from geodesica.manifolds.rigid import SE3
from geodesica.manifolds.sphere import Sphere

_SPHERE = Sphere(2)
_PARTS = Product(EuclideanSpace(3), _SPHERE)
_ORIGIN = np.array([0.0, 0.0, 0.0, 0.0, 0.0, 1.0])


def _move_oriented_point(poses: ArrayLike, features: ArrayLike) -> Array:
    return rigid.act_on_oriented_points(
        real_or_tensor(poses, "poses", (4, 4)), real_or_tensor(features, "points", (6,))
    )


def _move_line(poses: Array, features: Array) -> Array:
    return _slide_to_foot(_move_oriented_point(poses, features))


def _slide_to_foot(features: Array) -> Array:
    position, direction = _PARTS.layout.split(features)
    return side_by_side([_SPHERE.unchecked.to_tangent(position, direction), direction])


def _place(features: ArrayLike) -> Array:
    """A pose at the feature's position, whose third axis is its direction."""
    position, direction = _PARTS.layout.split(real_or_tensor(features, "points", (6,)))
    return rigid.place(position, normalise(direction) if is_tensor(direction) else _SPHERE.projection(direction))


class _Directed(HomogeneousSpace):
    """A position, then a unit vector. They are checked apart, so that the unit of length has no say."""

    tolerance, may_have_holes = Sphere.tolerance, False

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def defect(self, array: Array, dtype: np.dtype[Any]) -> Array:
        return _PARTS.defect(array, dtype)

    def diagnose(self, point: Array) -> str:
        return f"has a direction (its last three entries) that {_SPHERE.diagnose(point[3:])}"


class OrientedPoints(_Directed):
    """Oriented points in space, such as surface points with their normals (surfels).

    A point has six entries: a position, then a unit vector. Rigid transforms act on it, and rotations about that vector
    leave it in place. Its metric is `OrientedPointMetric`.
    """

    def __init__(self) -> None:
        super().__init__(SE3(), _move_oriented_point, _ORIGIN, _place)
        self._origin_basis = super().placed_basis(np.eye(4))

    def placed_basis(self, placements: Array) -> Array:
        return rigid.act_on_oriented_points(placements[..., None, :, :], self._origin_basis, False)

    def snap(self, points: Array, rounded: Array) -> Array:
        return _PARTS.snap(points, rounded)

    def smooth_projection(self, points: Array) -> Array:
        return _PARTS.smooth_projection(points)

    @checked
    def to_tangent(self, array: Array, base_point: Array) -> Array:
        return _PARTS.unchecked.to_tangent(array, base_point)

    def tangent_defect(self, vectors: Array, base_point: Array) -> Array:
        return _SPHERE.tangent_defect(vectors[..., 3:], base_point[..., 3:])


class Lines(_Directed):
    """Directed lines in space, as an example of a space that has no metric invariant under rigid transforms.

    A line has six entries: any of its points, then its unit direction. `validate` replaces that point by the one
    nearest to the origin.
    """

    _why_no_metric = (
        "A translation along a line leaves it in place, yet carries a line that crosses it at an angle as far off as "
        "one likes. Mark a point on each line and use OrientedPoints, or keep only the direction, on Sphere(2)."
    )

    def __init__(self) -> None:
        super().__init__(SE3(), _move_line, _ORIGIN, _place)

    def validate(self, points: ArrayLike, name: str = "points") -> Array:
        """The lines, each by its point nearest to 0."""
        return _slide_to_foot(super().validate(points, name))
