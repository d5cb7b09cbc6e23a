"""Spaces whose points are matrices up to a rotation from the right."""

from abc import abstractmethod

import numpy as np

from geodesica._formulas.orthogonal import nearest_rotation, singular_function
from geodesica._typing import Array
from geodesica.manifolds.base import Manifold, require_room_for_basis
from geodesica.manifolds.checking import checked


class OrbitSpace(Manifold):
    """X and X·R are one point. A tangent vector belongs to one such matrix, and is orthogonal to all its turns."""

    tolerance = 1e-3
    may_have_holes = False
    allows_reflections: bool
    """Whether R may be any orthogonal matrix."""

    @checked
    def align(self, points: Array, base_point: Array) -> Array:
        """The same points, each written as its matrix nearest to `base_point`."""
        return points @ self.best_turn(points, base_point)

    def best_turn(self, points: Array, bases: Array) -> Array:
        """The R of `align`, for valid arrays."""
        return (singular_function if self.allows_reflections else nearest_rotation)(points.mT @ bases)

    @abstractmethod
    def lift(self, coords: Array, bases: Array) -> Array:
        """The tangent vectors with these components along `tangent_basis`, for valid arrays."""

    @abstractmethod
    def lower(self, vectors: Array, bases: Array) -> Array:
        """The inverse of `lift`."""

    @checked
    def tangent_basis(self, base_point: Array) -> Array:
        """An orthonormal basis."""
        require_room_for_basis(self)
        return self.lift(np.eye(self.dim), base_point[..., None, :, :])
