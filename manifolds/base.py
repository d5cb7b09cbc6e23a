"""The interface of a manifold."""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array, Shape
from geodesica.manifolds.arrays import (
    NOT_FINITE,
    InvalidPointError,
    all_true,
    as_complex,
    as_finite,
    as_real,
    first_false,
    flatten_items,
    largest_entry,
    per_item,
    probe_generator,
)
from geodesica.manifolds.checking import Method, checked
from geodesica.manifolds.interface import Interface
from geodesica.manifolds.value import Value

_ROUNDING = 1e-14
TANGENT_TOLERANCE = 1e-2
_LARGEST_BASIS = 2**27  # numbers, which take 1 GB


class Manifold(Value, Interface, ABC):
    """The base class of all manifolds: a set of points, each an array of shape `point_shape`.

    A manifold knows which arrays are points and which are tangent vectors. Distances come from a metric on it. A
    subclass sets `dim` and `point_shape`, and writes `projection` and one of `to_tangent` and `tangent_basis`. In all
    methods, leading axes broadcast.

    Attributes:
        dim: The intrinsic dimension, which is the number of coordinates of a tangent vector.
        point_shape: The shape of one point, and of one tangent vector.
    """

    dim: int
    point_shape: Shape
    tolerance: ClassVar[float] = 1e-6
    """How far off the manifold, relative to its size, an array may be and still count as a rounded point."""
    may_have_holes: bool = True
    """Whether a geodesic may leave the manifold and come back. If not, Gaussians are normalised sooner."""

    is_complex: ClassVar[bool] = False
    """Whether the entries of points and tangent vectors are complex. Coordinates are always real."""
    as_array = staticmethod(as_real)

    _depends_on: ClassVar = {"may_have_holes": ("belongs", "projection", "defect")}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.is_complex:
            cls.as_array = staticmethod(as_complex)
        own = cls.to_tangent is not Manifold.to_tangent, cls.tangent_basis is not Manifold.tangent_basis
        if all(own) if cls.is_complex else any(own):  # each is derived from the other for real entries alone
            cls._to_tangent_or_tangent_basis = None

    # Each of the two is derived from the other, so a class with neither is abstract.
    _to_tangent_or_tangent_basis: ClassVar[Any] = abstractmethod(lambda self: None)

    @property
    def _space(self) -> "Manifold":
        return self

    def _on_tensors(self, method: Method, arguments: dict[str, Any]) -> Any:
        from geodesica.manifolds.tensors import call_manifold

        return call_manifold(self, method, arguments)

    @abstractmethod
    def projection(self, array: Array) -> Array:
        """Project arrays onto the manifold. This is the way to turn raw data into valid points.

        Args:
            array: Any finite arrays of shape (..., *point_shape).

        Returns:
            The point nearest to each array, of the same shape.
        """

    @checked
    def to_tangent(self, array: Array, base_point: Array) -> Array:
        """Project arrays onto the tangent space. An override may be any linear projection onto it.

        Args:
            array: Any finite arrays of shape (..., *point_shape).
            base_point: The points at which the tangent spaces are taken, of shape (..., *point_shape).

        Returns:
            Tangent vectors of shape (..., *point_shape).
        """
        basis = flatten_items(self.unchecked.tangent_basis(base_point), self.point_shape)
        normal_basis = np.linalg.qr(basis.mT).Q
        projected = flatten_items(array, self.point_shape)[..., None, :] @ normal_basis @ normal_basis.mT
        return projected.reshape(projected.shape[:-2] + tuple(self.point_shape))

    @checked
    def tangent_basis(self, base_point: Array) -> Array:
        """A basis of the tangent space, which need not be orthonormal. Only coordinates need one.

        Args:
            base_point: Points of shape (..., *point_shape).

        Returns:
            The basis vectors at each point, of shape (..., dim, *point_shape).
        """
        require_room_for_basis(self)
        shape, size = tuple(self.point_shape), math.prod(self.point_shape)
        bases = np.expand_dims(base_point, -1 - len(shape))
        # The projections of vectors in general position are independent, and vary smoothly with the base point.
        rows = np.eye(size) if size == self.dim else probe_generator().normal(size=(self.dim, size))
        rows = flatten_items(self.unchecked.to_tangent(rows.reshape(-1, *shape), bases) + 0 * bases, shape)
        rows = np.linalg.qr(rows.mT).Q.mT
        return self.unchecked.to_tangent(rows.reshape(rows.shape[:-1] + shape), bases)

    def belongs(self, points: ArrayLike) -> Array:
        """Test whether each array is a point of the manifold, up to `tolerance`.

        Args:
            points: Arrays of shape (..., *point_shape). Those that hold NaN or infinity do not belong.

        Returns:
            Booleans of shape (...).
        """
        array = self.as_array(points, "points", tuple(self.point_shape))
        return self.defect(array, array.dtype if array is points else np.asarray(points).dtype) <= self.tolerance

    def validate(self, points: ArrayLike, name: str = "points") -> Array:
        """Check that arrays are points, and project those that rounding has moved off the manifold.

        Args:
            points: Arrays of shape (..., *point_shape). They are never written to.
            name: What an error message calls the argument.

        Returns:
            The points in float64, or in complex128 on a complex manifold. Input that needs no change is returned
                itself.

        Raises:
            InvalidPointError: At the first array that does not belong.
        """
        array = self.as_array(points, name, tuple(self.point_shape))
        defect = self.defect(array, array.dtype if array is points else np.asarray(points).dtype)
        worst = np.maximum.reduce(defect, None, initial=0.0) if defect.ndim else float(defect)
        own_rule = type(self).belongs is not Manifold.belongs
        if own_rule or not worst <= self.tolerance:
            valid = np.asarray(self.belongs(array)) & ~np.isnan(defect) if own_rule else defect <= self.tolerance
            if not valid.all():
                index = first_false(valid)
                cause = self.diagnose(array[index]) if np.isfinite(array[index]).all() else NOT_FINITE
                raise InvalidPointError(name, index, cause)
        return array if worst <= _ROUNDING else self.snap(array, (defect > _ROUNDING) & (defect <= self.tolerance))

    def validate_samples(self, points: ArrayLike, name: str = "X") -> Array:
        """Check a data set as `validate` does, and require exactly one leading axis.

        Args:
            points: Arrays of shape (n_samples, *point_shape).
            name: What an error message calls the argument.

        Returns:
            The valid points, of the same shape.
        """
        array = self.validate(points, name)
        if array.ndim != len(self.point_shape) + 1:
            expected = ", ".join(["n_samples", *map(str, self.point_shape)])
            raise ValueError(f"{name} must have shape ({expected}), but has shape {array.shape}.")
        return array

    def validate_tangent(self, tangent_vec: ArrayLike, base_point: Array, name: str = "tangent_vec") -> Array:
        """Check that vectors are finite, and tangent to within 1% of their size.

        Args:
            tangent_vec: Tangent vectors at the base point, of shape (..., *point_shape).
            base_point: Points of shape (..., *point_shape).
            name: What an error message calls the argument.

        Returns:
            The vectors in float64. They are not projected.

        Raises:
            InvalidPointError: At the first vector that fails.
        """
        vectors = as_finite(tangent_vec, name, tuple(self.point_shape), self.as_array)
        bases = self.as_array(base_point, "base_point", tuple(self.point_shape))
        tangent = self.tangent_defect(vectors, bases) <= TANGENT_TOLERANCE
        if not all_true(tangent):
            cause = f"is not tangent to {self!r} at base_point. Use manifold.to_tangent(vector, base_point)."
            raise InvalidPointError(name, first_false(tangent), cause)
        return vectors

    @checked
    def random_point(self, n_samples: int = 1, random_state: Any = None) -> Array:
        """Draw random points for tests and examples. They are uniform only where the class says so.

        Args:
            n_samples: How many to draw.
            random_state: A seed or a NumPy `Generator`. With None, each call draws anew.

        Returns:
            Points of shape (n_samples, *point_shape).
        """
        points = np.array(self.projection(random_state.normal(size=(n_samples, *self.point_shape))), float)
        outside = np.flatnonzero(~self.belongs(points))
        # A projection may stop at an edge, or leave an array outside an open set. Averages of such lie farther in.
        for scale in np.tile(0.5 ** np.arange(10), 20):
            if not len(outside):
                return points
            others = self.projection(random_state.normal(scale=scale, size=points[outside].shape))
            points[outside] = self.projection(0.5 * (points[outside] + others))
            outside = outside[~self.belongs(points[outside])]
        raise ValueError(f"No random point of {self!r} was found near the origin. Override its random_point.")

    def defect(self, array: Array, dtype: np.dtype[Any]) -> Array:
        """Measure how far arrays are from the manifold, which `belongs` and `validate` compare with `tolerance`.

        By default it is how far `projection` moves the array, so an override with a cheaper test speeds up all
        validation.

        Args:
            array: Arrays of shape (..., *point_shape), which need not be finite.
            dtype: The type in which the caller gave the arrays, and so the precision to expect of them.

        Returns:
            Distances of shape (...), relative to the size of each array. They are NaN or infinite for unusable arrays.
        """
        size = largest_entry(array, self.point_shape)
        finite = np.isfinite(size)
        usable = array if all_true(finite) else np.where(per_item(finite, self.point_shape), array, 1.0)
        with np.errstate(all="ignore"):
            projected = np.asarray(self.projection(usable))
            gap = largest_entry(projected - usable, self.point_shape)
            if usable is array and all_true((defect := gap / size) <= _ROUNDING):
                return defect
            defect = np.where(finite, np.where(gap == 0, 0.0, gap / size), np.nan)
        moved = (gap > 1e-13 * np.maximum(size, 1)) & (defect <= self.tolerance)
        if moved.any():
            defect[moved] = np.where(
                self._clipped((projected - usable)[moved], projected[moved]), np.inf, defect[moved]
            )
        return defect

    def _clipped(self, moves: Array, points: Array) -> Array:
        """A projection that moves an array along the manifold has pulled it in over an edge: that is no rounding."""
        across = largest_entry(moves - self.unchecked.to_tangent(moves, points), self.point_shape)
        return across < 1e-2 * largest_entry(moves, self.point_shape)

    def snap(self, points: Array, rounded: Array) -> Array:
        """Remove the rounding errors of points that are within `tolerance` of the manifold.

        Args:
            points: Points of shape (..., *point_shape).
            rounded: Booleans of shape (...), true for the points to correct.

        Returns:
            A copy of the points, in which those lie on the manifold.
        """
        return np.where(per_item(rounded, self.point_shape), self.projection(points), points)

    def smooth_projection(self, points: Array) -> Array:
        """A differentiable `snap` for PyTorch tensors, which makes gradients by points tangent.

        Its derivative must be the orthogonal projection onto the tangent space, and so must `to_tangent`. By default,
        tensors are checked and used as they are.

        Args:
            points: Tensors of shape (..., *point_shape), within `tolerance` of the manifold.

        Returns:
            The corrected points, of the same shape.
        """
        return points

    def diagnose(self, point: Array) -> str:
        """Explain why an array is not a point, for the message of an `InvalidPointError`.

        Args:
            point: One finite array of shape `point_shape` that does not belong.

        Returns:
            The rest of the sentence "Sample 3 of X …", with the cause and the remedy.
        """
        return f"does not belong to {self!r}. Leave it out, or replace it by manifold.projection(point)."

    def tangent_defect(self, vectors: Array, base_point: Array) -> Array:
        """Measure how far vectors are from tangent. Noise far below the size of the base point does not count.

        Args:
            vectors: Finite arrays of shape (..., *point_shape).
            base_point: Points of shape (..., *point_shape).

        Returns:
            The size of the part that is not tangent, relative to that of the vector. It broadcasts to the shape (...).
        """
        shape = self.point_shape
        size = largest_entry(vectors, shape) + 1e-9 * largest_entry(base_point, shape) + np.finfo(float).tiny
        return largest_entry(vectors - self.unchecked.to_tangent(vectors, base_point), shape) / size


def require_room_for_basis(
    manifold: Manifold, remedy: str = "let the metric's chart return a subclass of Chart with closed forms"
) -> None:
    if (size := manifold.dim * math.prod(manifold.point_shape)) > _LARGEST_BASIS:
        raise ValueError(
            f"A basis for the {manifold.dim} dimensions of {manifold!r} would take {size / 2**27:.0f} GB, and this "
            f"call needs one. Reduce the data with TangentPCA, or {remedy}."
        )
