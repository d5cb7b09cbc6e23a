"""Kendall's shapes: landmarks without their position, size and orientation."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodesica._arrays import any_true, constant, like, namespace, on_host
from geodesica._formulas.orthogonal import Complement, frobenius, joined, skew, sylvester
from geodesica._formulas.skew import hat
from geodesica._formulas.spectral import eigh
from geodesica._typing import Array
from geodesica.manifolds.arrays import (
    InvalidPointError,
    as_finite,
    first_false,
    flatten_items,
    largest_entry,
    positive_integer,
)
from geodesica.manifolds.checking import checked
from geodesica.manifolds.orbits import OrbitSpace


@lru_cache(16)
def _averaging(count: int, d: int) -> Array:
    return np.tile(np.eye(d) / count, (count, 1))


def _centroids(landmarks: Array) -> Array:
    count, d = landmarks.shape[-2:]
    return (flatten_items(landmarks, (count, d)) @ like(_averaging(count, d), landmarks))[..., None, :]


class KendallShapes(OrbitSpace):
    """Kendall's shape space: configurations of landmarks, without their position, size and orientation.

    A point is a pre-shape in any orientation: centred, with squares that sum to 1. `projection` makes one of raw
    landmarks. A mirror image is another shape. `random_point` is uniform on the sphere of pre-shapes. Its metric is
    `Procrustes`.

    Args:
        n_landmarks: The number of landmarks, at least 3 and at least d.
        d: The dimension in which they lie, at least 2. Points have shape (n_landmarks, d).
    """

    allows_reflections = False

    def __init__(self, n_landmarks: int, d: int) -> None:
        self.d = positive_integer(d, "d", 2)
        self.n_landmarks = positive_integer(n_landmarks, "n_landmarks", max(3, self.d))
        self.point_shape = (self.n_landmarks, self.d)
        self.dim = self.d * (self.n_landmarks - 1) - 1 - self.d * (self.d - 1) // 2

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.n_landmarks}, {self.d})"

    def projection(self, array: ArrayLike) -> Array:
        """Centre landmarks, and scale them to unit size."""
        landmarks = as_finite(array, "array", self.point_shape)
        offsets = landmarks - landmarks[..., :1, :]  # exact far from the origin, where the centroid is not
        sizes = largest_entry(offsets, self.point_shape)
        if not (apart := sizes > 1e-14 * largest_entry(landmarks, self.point_shape)).all():
            cause = "has all its landmarks in one place, so it has no shape. Leave it out."
            raise InvalidPointError("array", first_false(apart), cause)
        return self.smooth_projection(offsets / sizes[..., None, None])

    @checked
    def to_tangent(self, array: Array, base_point: Array) -> Array:
        """Take out what moves, scales or turns the landmarks."""
        vectors = array - _centroids(array)
        turns = sylvester(base_point.mT @ base_point, 2 * skew(base_point.mT @ vectors))
        return vectors - frobenius(vectors, base_point)[..., None, None] * base_point - base_point @ turns

    def lift(self, coords: Array, bases: Array) -> Array:
        columns = self._complement(bases).lift(coords[..., None])
        return columns.reshape(*columns.shape[:-2], *self.point_shape)

    def lower(self, vectors: Array, bases: Array) -> Array:
        return self._complement(bases).lower(flatten_items(vectors, self.point_shape)[..., None])[..., 0]

    def _complement(self, bases: Array) -> Complement:
        """Of the similarities' velocities."""
        (count, d), xp = self.point_shape, namespace(bases)
        spreads = eigh(constant(bases.mT @ bases))[0]
        if d > 2 and any_true(singular := (spreads < 1e-13).sum(-1) > 1):
            raise InvalidPointError(
                "base_point",
                first_false(~on_host(singular)),
                f"has landmarks that span fewer than {d - 1} dimensions. The space of shapes is singular there, and "
                "has no coordinates. Choose another base point, or drop the empty dimensions.",
            )
        turns = bases[..., None, :, :] @ like(hat(np.eye(d * (d - 1) // 2), d), bases)
        turns = flatten_items(turns, self.point_shape)
        for _ in range(2):  # once is not enough for nearly collinear landmarks
            turns = xp.linalg.inv(xp.linalg.cholesky(turns @ turns.mT)) @ turns
        shifts = like(np.tile(np.eye(d), count) / count**0.5, bases)
        return Complement(joined([shifts, flatten_items(bases, self.point_shape)[..., None, :], turns], -2).mT)

    def defect(self, array: Array, dtype: np.dtype[Any]) -> Array:
        with np.errstate(all="ignore"):
            centroids = _centroids(array)
            offsets = (self.n_landmarks * frobenius(centroids, centroids)) ** 0.5
            return abs(frobenius(array, array) ** 0.5 - 1) + offsets

    def snap(self, points: Array, rounded: Array) -> Array:
        snapped = points.copy()
        snapped[rounded] = self.smooth_projection(points[rounded])
        return snapped

    def smooth_projection(self, points: Array) -> Array:
        centred = points - _centroids(points)
        return centred / frobenius(centred, centred)[..., None, None] ** 0.5

    def diagnose(self, point: Array) -> str:
        centroid, size = (np.hypot.reduce(part.ravel()) for part in (_centroids(point), point - _centroids(point)))
        return (
            f"is not a pre-shape: its centroid is {centroid:.3g} from the origin and its size is {size:.6g}, where 0 "
            "and 1 are needed. Centre and scale landmarks with manifold.projection(landmarks)."
        )
