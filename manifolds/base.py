"""The interface of a manifold."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array, Seed, Shape
from geodesica.manifolds.arrays import (
    NOT_FINITE,
    InvalidPointError,
    all_true,
    as_finite,
    as_real,
    first_false,
    flatten_items,
    per_item,
    positive_integer,
)
from geodesica.manifolds.value import Value

_ROUNDING = 1e-14
TANGENT_TOLERANCE = 1e-2


class Manifold(Value, ABC):
    """A set of points, each an array of shape `point_shape`.

    A subclass sets `dim` and `point_shape`, and writes `projection` and `tangent_basis`. Leading axes broadcast.
    """

    dim: int
    point_shape: Shape
    tolerance: ClassVar[float] = 1e-6
    """How far off the manifold, relative to its size, an array may be and still count as a rounded point."""

    @abstractmethod
    def projection(self, array: Array) -> Array:
        """The point nearest to each array of shape `point_shape`."""

    @abstractmethod
    def tangent_basis(self, base_point: Array) -> Array:
        """Any basis of the tangent space, of shape (..., dim, *point_shape)."""

    def belongs(self, points: ArrayLike) -> Array:
        """Whether each array is a point, up to `tolerance`."""
        return self._inspect(points, "points")[1] <= self.tolerance

    def validate(self, points: ArrayLike, name: str = "points") -> Array:
        """Return the points in float64, with rounded ones projected, or raise `InvalidPointError` at the first bad one.

        The input is never written to, and is returned itself when it needs no change.
        """
        array, defect = self._inspect(points, name)
        worst = np.maximum.reduce(defect, None, initial=0.0) if defect.ndim else float(defect)
        own_rule = type(self).belongs is not Manifold.belongs
        if own_rule or not worst <= self.tolerance:
            valid = np.asarray(self.belongs(array)) & ~np.isnan(defect) if own_rule else defect <= self.tolerance
            if not valid.all():
                index = first_false(valid)
                cause = self._diagnose(array[index]) if np.isfinite(array[index]).all() else NOT_FINITE
                raise InvalidPointError(name, index, cause)
        return array if worst <= _ROUNDING else self._tidy(array, (defect > _ROUNDING) & (defect <= self.tolerance))

    def validate_samples(self, points: ArrayLike, name: str = "X") -> Array:
        """`validate`, for exactly one leading axis."""
        array = self.validate(points, name)
        if array.ndim != len(self.point_shape) + 1:
            expected = ", ".join(["n_samples", *map(str, self.point_shape)])
            raise ValueError(f"{name} must have shape ({expected}), but has shape {array.shape}.")
        return array

    def validate_tangent(self, tangent_vec: ArrayLike, base_point: Array, name: str = "tangent_vec") -> Array:
        """Return the vectors in float64, or raise at the first that is not finite or clearly not tangent."""
        vectors = as_finite(tangent_vec, name, self.point_shape)
        bases = as_real(base_point, "base_point", tuple(self.point_shape))
        self._require_tangent(self._tangent_defect(vectors, bases), name)
        return vectors

    def to_tangent(self, array: ArrayLike, base_point: ArrayLike) -> Array:
        """The tangent vector nearest to each array, entry by entry."""
        return self._to_tangent(as_finite(array, "array", self.point_shape), self.validate(base_point, "base_point"))

    def random_point(self, n_samples: int = 1, random_state: Seed = None) -> Array:
        """Points of shape (n_samples, *point_shape), for tests and examples."""
        return self._draw(positive_integer(n_samples, "n_samples", 0), np.random.default_rng(random_state))

    @property
    def may_have_holes(self) -> bool:
        """Whether a geodesic may leave the manifold and come back. Only a user's own rule can allow that."""
        return not type(self).__module__.startswith("geodesica.")

    def _draw(self, count: int, generator: np.random.Generator) -> Array:
        return self.projection(generator.normal(size=(count, *self.point_shape)))

    def _inspect(self, points: ArrayLike, name: str) -> tuple[Array, Array]:
        """The points as an array, and how far each is from the manifold (NaN or infinity if unusable)."""
        array = as_real(points, name, tuple(self.point_shape))
        size = self._largest_entry(array)
        finite = np.isfinite(size)
        usable = array if finite.all() else np.where(per_item(finite, self.point_shape), array, 1.0)
        with np.errstate(all="ignore"):
            projected = np.asarray(self.projection(usable))
            gap = self._largest_entry(projected - usable)
            defect = np.where(finite, np.where(gap == 0, 0.0, gap / size), np.nan)
        moved = (gap > 1e-13 * np.maximum(size, 1)) & (defect <= self.tolerance)
        if moved.any():
            defect[moved] = np.where(
                self._clipped((projected - usable)[moved], projected[moved]), np.inf, defect[moved]
            )
        return array, defect

    def _clipped(self, moves: Array, points: Array) -> Array:
        """A projection that moves an array along the manifold has pulled it in over an edge: that is no rounding."""
        return self._largest_entry(moves - self._to_tangent(moves, points)) < 1e-2 * self._largest_entry(moves)

    def _tidy(self, points: Array, rounded: Array) -> Array:
        return np.where(per_item(rounded, self.point_shape), self.projection(points), points)

    def _diagnose(self, point: Array) -> str:
        """The rest of the sentence "Sample 3 of X …", for a finite array that does not belong."""
        return f"does not belong to {self!r}. Leave it out, or replace it by manifold.projection(point)."

    def _largest_entry(self, array: Array) -> Array:
        return abs(flatten_items(array, self.point_shape)).max(axis=-1)

    def _to_tangent(self, array: Array, base_point: Array) -> Array:
        normal_basis = np.linalg.qr(flatten_items(self.tangent_basis(base_point), self.point_shape).mT).Q
        projected = flatten_items(array, self.point_shape)[..., None, :] @ normal_basis @ normal_basis.mT
        return projected.reshape(projected.shape[:-2] + tuple(self.point_shape))

    def _tangent_defect(self, vectors: Array, base_point: Array) -> Array:
        """The relative size of the part that is not tangent. Noise far below the size of the base point is let be."""
        size = self._largest_entry(vectors) + 1e-9 * self._largest_entry(base_point) + np.finfo(float).tiny
        return self._largest_entry(vectors - self._to_tangent(vectors, base_point)) / size

    def _require_tangent(self, defect: Array, name: str) -> None:
        tangent = defect <= TANGENT_TOLERANCE
        if not all_true(tangent):
            cause = f"is not tangent to {self!r} at base_point. Use manifold.to_tangent(vector, base_point)."
            raise InvalidPointError(name, first_false(tangent), cause)
