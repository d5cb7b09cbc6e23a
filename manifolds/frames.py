"""Matrices with orthonormal columns: as they are, and as the subspaces that they span."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodesica._arrays import namespace
from geodesica._formulas.orthogonal import Complement, eye, orthonormalise, skew
from geodesica._formulas.skew import hat, vee
from geodesica._typing import Array
from geodesica.manifolds.arrays import (
    InvalidPointError,
    as_finite,
    as_real,
    first_false,
    flatten_items,
    largest_entry,
    positive_integer,
)
from geodesica.manifolds.base import Manifold, require_room_for_basis
from geodesica.manifolds.checking import checked
from geodesica.manifolds.orbits import OrbitSpace


def frame_defect(frames: Array) -> Array:
    """The largest entry of XᵀX − I."""
    with np.errstate(all="ignore"):
        if isinstance(frames, np.ndarray):
            errors = np.ascontiguousarray(frames.mT) @ frames - eye(frames.shape[-1], frames)
            return largest_entry(errors, errors.shape[-2:])
        return abs(frames.mT @ frames - eye(frames.shape[-1], frames)).amax((-2, -1))


class Frames(Manifold):
    """What `Stiefel` and `Grassmann` share."""

    tolerance = 1e-3
    may_have_holes = False

    def __init__(self, n: int, p: int) -> None:
        self.n, self.p = self.point_shape = positive_integer(n, "n", 2), positive_integer(p, "p")
        if p > n:
            raise ValueError(f"{p} orthonormal columns do not fit in {n} dimensions. Give n first, then p ≤ n.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.n}, {self.p})"

    def projection(self, array: ArrayLike) -> Array:
        """The nearest orthonormal columns, which span the same subspace."""
        left, values, right = np.linalg.svd(as_finite(array, "array", self.point_shape), full_matrices=False)
        if not (independent := values[..., -1] > 1e-14 * values[..., 0]).all():
            cause = f"has dependent columns, which span fewer than {self.p} dimensions. Leave it out, or lower p."
            raise InvalidPointError("array", first_false(independent), cause)
        return left @ right

    def defect(self, array: Array, dtype: np.dtype[Any]) -> Array:
        return frame_defect(array)

    def snap(self, points: Array, rounded: Array) -> Array:
        snapped = points.copy()
        snapped[rounded] = orthonormalise(points[rounded])
        return snapped

    def smooth_projection(self, points: Array) -> Array:
        return orthonormalise(points)

    def diagnose(self, point: Array) -> str:
        return (
            f"does not have orthonormal columns: XᵀX is {frame_defect(point):.2g} from the identity, and rounding "
            f"explains {self.tolerance:g} at most. Leave it out, or orthonormalise it with manifold.projection(point)."
        )


class Grassmann(Frames, OrbitSpace):
    """The Grassmann manifold: linear subspaces of dimension p in Rⁿ, each given by any orthonormal basis.

    `random_point` is uniform. Its metric is `PrincipalAngles`.

    Args:
        n: The dimension of the surrounding space.
        p: The dimension of the subspaces, below n. Points have shape (n, p).
    """

    allows_reflections = True

    def __init__(self, n: int, p: int) -> None:
        super().__init__(n, p)
        if p == n:
            raise ValueError(f"The only subspace of dimension {n} is the whole space. Choose p < n.")
        self.dim = self.p * (self.n - self.p)

    def projection(self, array: ArrayLike) -> Array:
        """An orthonormal basis of the columns (n, p) or, for projectors (n, n), of the p leading eigenvectors."""
        if as_real(array, "array").shape[-2:] != (self.n, self.n):
            return super().projection(array)
        matrices = as_finite(array, "array", (self.n, self.n))
        values, axes = np.linalg.eigh(matrices)
        is_clear = values[..., -self.p] - values[..., -self.p - 1] > self.tolerance * abs(values).max(axis=-1)
        is_clear &= abs(matrices - matrices.mT).max(axis=(-2, -1)) <= self.tolerance * abs(values).max(axis=-1)
        if not is_clear.all():
            cause = f"is square, but no symmetric projector of rank {self.p}. Give {self.p} columns of a basis."
            raise InvalidPointError("array", first_false(is_clear), cause)
        return axes[..., -self.p :].copy()

    def validate(self, points: ArrayLike, name: str = "points") -> Array:
        if as_real(points, name).shape[-2:] == (self.n, self.n):
            raise ValueError(
                f"{name} must have shape (..., {self.n}, {self.p}): a basis of each subspace. "
                "Turn projectors into bases with manifold.projection(points)."
            )
        return super().validate(points, name)

    @checked
    def to_tangent(self, array: Array, base_point: Array) -> Array:
        """The part of each column that is orthogonal to the subspace."""
        return array - base_point @ (base_point.mT @ array)

    def lift(self, coords: Array, bases: Array) -> Array:
        return Complement(bases).lift(coords.reshape(*coords.shape[:-1], self.n - self.p, self.p))

    def lower(self, vectors: Array, bases: Array) -> Array:
        return flatten_items(Complement(bases).lower(vectors), (self.n - self.p, self.p))


class Stiefel(Frames):
    """The Stiefel manifold: orthonormal frames of p vectors in Rⁿ, as the columns of a matrix.

    `random_point` is uniform. With p = n, frames of opposite handedness are not connected, and `random_point` gives
    right-handed ones. Its metric is `Canonical`.

    Args:
        n: The dimension of the surrounding space.
        p: The number of vectors, at most n. Points have shape (n, p).
    """

    def __init__(self, n: int, p: int) -> None:
        super().__init__(n, p)
        self.dim = self.n * self.p - self.p * (self.p + 1) // 2

    @checked
    def to_tangent(self, array: Array, base_point: Array) -> Array:
        """The nearest V for which XᵀV is skew."""
        overlaps = base_point.mT @ array
        return array - base_point @ (overlaps - skew(overlaps))

    @checked
    def tangent_basis(self, base_point: Array) -> Array:
        """The turns within the frame, then the moves out of its span. They are orthonormal under `Canonical`."""
        require_room_for_basis(self)
        return self.lift(np.eye(self.dim), base_point[..., None, :, :])

    def blocks(self, coords: Array) -> tuple[Array, Array]:
        """Split components along `tangent_basis` into the turns within the frame and the moves out of its span.

        Args:
            coords: Coordinates of shape (..., dim).

        Returns:
            Skew matrices of shape (..., p, p), and matrices of shape (..., n − p, p).
        """
        turns = self.p * (self.p - 1) // 2
        moves = coords[..., turns:].reshape(*coords.shape[:-1], self.n - self.p, self.p)
        return hat(coords[..., :turns], self.p), moves

    def lift(self, coords: Array, bases: Array) -> Array:
        """Build tangent vectors from their components along `tangent_basis`.

        Args:
            coords: Coordinates of shape (..., dim).
            bases: Valid base points of shape (..., *point_shape). They are not checked.

        Returns:
            Tangent vectors of shape (..., n, p).
        """
        turns, moves = self.blocks(coords)
        return bases @ turns + Complement(bases).lift(moves)

    def lower(self, vectors: Array, bases: Array) -> Array:
        """The components of tangent vectors along `tangent_basis`. It is the inverse of `lift`.

        Args:
            vectors: Tangent vectors of shape (..., *point_shape).
            bases: Valid base points of shape (..., *point_shape). They are not checked.

        Returns:
            Components of shape (..., dim).
        """
        moves = flatten_items(Complement(bases).lower(vectors), (self.n - self.p, self.p))
        return namespace(moves).concat([vee(bases.mT @ vectors), moves], axis=-1)

    @checked
    def random_point(self, n_samples: int = 1, random_state: Any = None) -> Array:
        """Draw points from the uniform distribution."""
        frames = self.projection(random_state.normal(size=(n_samples, *self.point_shape)))
        if self.n == self.p:
            frames[..., 0] *= np.sign(np.linalg.det(frames))[:, None]
        return frames
