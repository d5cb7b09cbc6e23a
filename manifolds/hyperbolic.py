"""Hyperbolic space, as a hyperboloid or as a ball."""

from abc import abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodesica._arrays import any_true, like, namespace, zeros
from geodesica._formulas import hyperbolic
from geodesica._formulas.hyperbolic import height, margin, with_time
from geodesica._formulas.rows import dot
from geodesica._typing import Array
from geodesica.manifolds.arrays import as_finite, positive_integer
from geodesica.manifolds.base import Manifold
from geodesica.manifolds.checking import checked


def _squares(vectors: Array, first: int = 0) -> Array:
    """Their sum from this entry on. NumPy is slow to slice and sum along a short axis."""
    return (vectors * vectors) @ like(1.0 * (np.arange(vectors.shape[-1]) >= first), vectors)


class HyperbolicModel(Manifold):
    """What the two models share. The axes at a point are those of the origin, carried straight there."""

    may_have_holes = False

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dim})"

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

    @abstractmethod
    def seen_from(self, points: Array, bases: Array) -> Array:
        """The direction to each point in the axes of its base point, times the sinh of the distance.

        Args:
            points: Valid points of shape (..., *point_shape). They are not checked.
            bases: Valid base points of shape (..., *point_shape). They are not checked.

        Returns:
            Vectors of shape (..., dim).
        """

    @abstractmethod
    def placed(self, seen: Array, bases: Array) -> Array:
        """The inverse of `seen_from`.

        Args:
            seen: Vectors of shape (..., dim), as `seen_from` gives them.
            bases: Valid base points of shape (..., *point_shape). They are not checked.

        Returns:
            Points of shape (..., *point_shape).
        """

    @abstractmethod
    def in_ball(self, points: Array) -> tuple[Array, Array]:
        """Write points in the Poincaré ball, with their margin from its edge.

        Args:
            points: Valid points of shape (..., *point_shape). They are not checked.

        Returns:
            The points x of the ball, of shape (..., dim), and 1 − |x|², of shape (..., 1).
        """

    @checked
    def tangent_basis(self, base_point: Array) -> Array:
        """The axes, which are orthonormal under `Hyperbolic`."""
        return self.lift(np.eye(self.dim), base_point[..., None, :])

    @checked
    def random_point(self, n_samples: int = 1, random_state: Any = None) -> Array:
        """Points about one unit from the origin."""
        seen = random_state.normal(size=(n_samples, self.dim)) / self.dim**0.5
        return self.placed(seen, self.projection(np.zeros(self.point_shape)))


class Hyperboloid(HyperbolicModel):
    """The hyperboloid (Lorentz) model of hyperbolic space: points (t, x) with t > 0 and t² − |x|² = 1.

    Its metric is `Hyperbolic`.

    Args:
        d: The dimension. Points have shape (d + 1,), with the time t first.
    """

    tolerance = 1e-3

    def __init__(self, d: int) -> None:
        self.dim = positive_integer(d, "d")
        self.point_shape = (self.dim + 1,)

    def projection(self, array: ArrayLike) -> Array:
        """Keep the space coordinates, and set the time from them."""
        return with_time(as_finite(array, "array", self.point_shape)[..., 1:])

    @checked
    def to_tangent(self, array: Array, base_point: Array) -> Array:
        """The nearest vector that is orthogonal to the base point in Minkowski's sense."""
        normals = namespace(array).concat([-base_point[..., :1], base_point[..., 1:]], axis=-1)
        return array - dot(array, normals) / dot(normals, normals) * normals

    def to_ball(self, points: ArrayLike) -> Array:
        """Convert points to the Poincaré ball model.

        Args:
            points: Points of shape (..., d + 1).

        Returns:
            The same points in `PoincareBall(d)`, of shape (..., d).
        """
        return self.in_ball(self.validate(points))[0]

    def lift(self, coords: Array, bases: Array) -> Array:
        time = dot(coords, bases[..., 1:])
        return namespace(time).concat([time, coords + time / (1 + bases[..., :1]) * bases[..., 1:]], axis=-1)

    def lower(self, vectors: Array, bases: Array) -> Array:
        t, x = bases[..., :1], bases[..., 1:]
        far, along, across = hyperbolic.split(vectors[..., 1:], x)
        return across + namespace(t).where(far, along, -dot(across, x) / (1 + t)) / t * x

    def seen_from(self, points: Array, bases: Array) -> Array:
        return hyperbolic.boost(points[..., 1:], bases[..., 1:])

    def placed(self, seen: Array, bases: Array) -> Array:
        return with_time(hyperbolic.boost(seen, -bases[..., 1:]))

    def in_ball(self, points: Array) -> tuple[Array, Array]:
        return points[..., 1:] / (1 + points[..., :1]), 2 / (1 + points[..., :1])

    def defect(self, array: Array, dtype: np.dtype[Any]) -> Array:
        with np.errstate(all="ignore"):
            return abs(array[..., 0] / (1 + _squares(array, 1)) ** 0.5 - 1)

    def snap(self, points: Array, rounded: Array) -> Array:
        return np.where(np.asarray(rounded)[..., None], self.smooth_projection(points), points)

    def smooth_projection(self, points: Array) -> Array:
        t = height(points[..., 1:])
        return with_time(points[..., 1:] * (1 + (points[..., :1] - t) / (2 * t - 1 / t)))

    def diagnose(self, point: Array) -> str:
        size = np.hypot.reduce(point[1:], initial=1.0)
        if size > 1e150:
            return "is more than 345 from the origin, where its squares overflow. Leave it out."
        return (
            f"is not on the hyperboloid: its first entry is {point[0]:.6g}, and the others ask for {size:.6g}. Put the "
            "time first, or set it with manifold.projection(point). For points of the ball, use PoincareBall."
        )


class PoincareBall(HyperbolicModel):
    """The Poincaré ball model of hyperbolic space: vectors that are shorter than 1.

    Floating point reaches a distance of about 36 from the origin. Its metric is `Hyperbolic`.

    Args:
        d: The dimension. Points have shape (d,).
    """

    def __init__(self, d: int) -> None:
        self.dim = positive_integer(d, "d")
        self.point_shape = (self.dim,)

    def projection(self, array: ArrayLike) -> Array:
        """Points stay. Other vectors are shortened to 1 − 1e-5."""
        vectors = as_finite(array, "array", self.point_shape)
        lengths = np.hypot.reduce(vectors, axis=-1, initial=0.0, keepdims=True).clip(min=0.5)
        return np.where(self.belongs(vectors)[..., None], vectors, (1 - 1e-5) * vectors / lengths)

    @checked
    def to_tangent(self, array: Array, base_point: Array) -> Array:
        """Every vector is tangent."""
        return array + zeros(base_point.shape, array)

    def to_hyperboloid(self, points: ArrayLike) -> Array:
        """Convert points to the hyperboloid model.

        Args:
            points: Points of shape (..., d).

        Returns:
            The same points in `Hyperboloid(d)`, of shape (..., d + 1).
        """
        return with_time(self.seen_from(self.validate(points), np.zeros(self.dim)))

    def lift(self, coords: Array, bases: Array) -> Array:
        return coords * (0.5 * margin(bases))

    def lower(self, vectors: Array, bases: Array) -> Array:
        return vectors * (2 / margin(bases))

    def seen_from(self, points: Array, bases: Array) -> Array:
        return hyperbolic.seen_in_ball(points, bases)

    def placed(self, seen: Array, bases: Array) -> Array:
        return hyperbolic.placed_in_ball(seen, bases)

    def in_ball(self, points: Array) -> tuple[Array, Array]:
        return points, margin(points)

    def defect(self, array: Array, dtype: np.dtype[Any]) -> Array:
        with np.errstate(all="ignore"):
            if any_true(~(inside := _squares(array) < 1 - 1e-12)):
                inside = margin(array)[..., 0] > 0
        return namespace(array).where(inside, 0.0, np.inf)

    def diagnose(self, point: Array) -> str:
        return (
            f"is not inside the unit ball: its length is {np.hypot.reduce(point, initial=0.0):.6g}. Leave it out, or "
            "pull it in with manifold.projection(point). Hyperboloid holds points that are too far out for the ball."
        )
