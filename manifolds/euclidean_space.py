"""Ordinary vectors."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodesica._arrays import is_tensor, namespace, zeros
from geodesica._typing import Array
from geodesica.manifolds.arrays import all_true, as_finite, positive_integer
from geodesica.manifolds.base import Manifold
from geodesica.manifolds.checking import checked


class EuclideanSpace(Manifold):
    """Ordinary vectors of real numbers. Its metric is `Euclidean`.

    Args:
        d: The dimension. Points have shape (d,).
    """

    may_have_holes = False

    def __init__(self, d: int) -> None:
        self.dim = positive_integer(d, "d")
        self.point_shape = (self.dim,)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dim})"

    def projection(self, array: ArrayLike) -> Array:
        """A copy of the vectors."""
        return as_finite(array, "array", self.point_shape).copy()

    @checked
    def tangent_basis(self, base_point: Array) -> Array:
        """The unit vectors along the axes."""
        return np.broadcast_to(np.eye(self.dim), (*base_point.shape, self.dim))

    def validate_tangent(self, tangent_vec: ArrayLike, base_point: Array, name: str = "tangent_vec") -> Array:
        """Every finite vector is tangent."""
        return as_finite(tangent_vec, name, self.point_shape)

    def defect(self, array: Array, dtype: np.dtype[Any]) -> Array:
        if is_tensor(array):
            return namespace(array).amax(0 * array, -1)
        finite = np.isfinite(array)
        return np.zeros(array.shape[:-1]) if all_true(finite) else np.where(finite.all(axis=-1), 0.0, np.nan)

    @checked
    def to_tangent(self, array: Array, base_point: Array) -> Array:
        return array + zeros(base_point.shape, array)

    def tangent_defect(self, vectors: Array, base_point: Array) -> Array:
        return np.zeros(())
