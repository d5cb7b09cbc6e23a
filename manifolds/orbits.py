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
        """Align points with a base point, by solving the orthogonal Procrustes problem.

        Args:
            points: Points of shape (..., *point_shape).
            base_point: The points to align with, of shape (..., *point_shape).

        Returns:
            The same subspaces or shapes, each written as its matrix nearest to `base_point`.
        """
        return points @ self.best_turn(points, base_point)

    def best_turn(self, points: Array, bases: Array) -> Array:
        """The rotations R for which `points @ R` is `align(points, bases)`.

        Args:
            points: Valid points of shape (..., n, p). They are not checked.
            bases: Valid base points of shape (..., *point_shape). They are not checked.

        Returns:
            Orthogonal matrices of shape (..., p, p).
        """
        return (singular_function if self.allows_reflections else nearest_rotation)(points.mT @ bases)

    @abstractmethod
    def lift(self, coords: Array, bases: Array) -> Array:
        """Build tangent vectors from their components along `tangent_basis`.

        Args:
            coords: Coordinates of shape (..., dim).
            bases: Valid base points of shape (..., *point_shape). They are not checked.

        Returns:
            Tangent vectors of shape (..., *point_shape).
        """

    @abstractmethod
    def lower(self, vectors: Array, bases: Array) -> Array:
        """The components of tangent vectors along `tangent_basis`. It is the inverse of `lift`.

        Args:
            vectors: Tangent vectors of shape (..., *point_shape).
            bases: Valid base points of shape (..., *point_shape). They are not checked.

        Returns:
            Components of shape (..., dim).
        """

    @checked
    def tangent_basis(self, base_point: Array) -> Array:
        """An orthonormal basis."""
        require_room_for_basis(self)
        return self.lift(np.eye(self.dim), base_point[..., None, :, :])
