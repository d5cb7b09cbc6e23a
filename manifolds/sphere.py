"""Unit vectors."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodesica._formulas.spheres import length_errors, normalise, tangent_parts
from geodesica._kernels.sphere import spheres
from geodesica._typing import Array
from geodesica.manifolds.arrays import (
    InvalidPointError,
    as_finite,
    as_real,
    first_false,
    positive_integer,
    real_or_tensor,
)
from geodesica.manifolds.base import Manifold
from geodesica.manifolds.checking import checked


class Sphere(Manifold):
    """The unit sphere (hypersphere) of any dimension, for directional data. Its metric is `Round`.

    `Sphere(1)` is the circle, of points (cos θ, sin θ). `random_point` is uniform.

    Args:
        d: The dimension. Points are unit vectors of shape (d + 1,), so directions in space lie on `Sphere(2)`.

    Examples:
        >>> from geodesica.manifolds import Sphere
        >>> Sphere(2).projection([3, 0, 4]).round(6).tolist()
        [0.6, 0.0, 0.8]
    """

    tolerance = 1e-3
    may_have_holes = False

    def __init__(self, d: int) -> None:
        self.dim = positive_integer(d, "d")
        self.point_shape = (self.dim + 1,)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dim})"

    def projection(self, array: ArrayLike) -> Array:
        """The directions of vectors of any length but zero."""
        directions, clean = spheres.normalise(as_real(array, "array", self.point_shape))
        if clean:
            return directions
        vectors = as_finite(array, "array", self.point_shape)
        largest = abs(vectors).max(axis=-1)
        if not largest.all():
            raise InvalidPointError("array", first_false(largest > 0), "is zero, so it has no direction. Leave it out.")
        return spheres.normalise(vectors / largest[..., None])[0]  # the squares of the entries as given may overflow

    @checked
    def tangent_basis(self, base_point: Array) -> Array:
        """An orthonormal basis. On the circle it points anticlockwise."""
        return spheres.lift(np.eye(self.dim), base_point[..., None, :])

    def _tangent_parts_if_clean(self, array: ArrayLike, base_point: ArrayLike) -> Array | None:
        shape = self.point_shape
        parts, clean = spheres.tangent_parts(as_real(array, "array", shape), as_real(base_point, "base_point", shape))
        return parts if clean and type(self) is Sphere else None

    @checked(fused=_tangent_parts_if_clean)
    def to_tangent(self, array: Array, base_point: Array) -> Array:
        """The part of each vector across the base point."""
        return tangent_parts(real_or_tensor(array, "array", self.point_shape), base_point)

    @checked
    def random_point(self, n_samples: int = 1, random_state: Any = None) -> Array:
        """Draw points from the uniform distribution."""
        return self.projection(random_state.normal(size=(n_samples, self.dim + 1)))

    def defect(self, array: Array, dtype: np.dtype[Any]) -> Array:
        return length_errors(array)

    def snap(self, points: Array, rounded: Array) -> Array:
        return np.where(np.asarray(rounded)[..., None], spheres.normalise(points)[0], points)

    def smooth_projection(self, points: Array) -> Array:
        return normalise(points)

    def diagnose(self, point: Array) -> str:
        return (
            f"is not a unit vector: its length is {np.hypot.reduce(point):.6g}, and rounding explains an error of "
            f"{self.tolerance:g} at most. Leave it out, or take its direction with manifold.projection(point)."
        )

    def tangent_defect(self, vectors: Array, base_point: Array) -> Array:
        return spheres.tangent_defects(vectors, base_point)
