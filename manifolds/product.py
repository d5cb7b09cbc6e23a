"""Tuples of points, one from each of several manifolds."""

import math
from collections.abc import Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodesica._arrays import namespace
from geodesica._typing import Array
from geodesica.manifolds.arrays import as_finite, as_real, flatten_items
from geodesica.manifolds.base import Manifold
from geodesica.manifolds.checking import checked
from geodesica.manifolds.layout import Layout


def gather_factors(given: tuple[Any, ...], kind: type, owner: str, example: str) -> tuple[Any, ...]:
    """The factors, whether they came one by one or as a single list."""
    factors = tuple(given[0]) if len(given) == 1 and isinstance(given[0], list | tuple) else given
    if not factors or not all(isinstance(factor, kind) for factor in factors):
        raise ValueError(f"{owner} needs one or more {example}, not {list(factors)!r}.")
    return factors


class Product(Manifold):
    """A product manifold, whose points hold one point of each factor. Its metric is `ProductMetric`.

    A point is one vector: the flattened entries of its parts, in order. `join` builds it, and `split` takes it apart.

    Args:
        *manifolds: The factors, one by one or as a list. They must have real entries.

    Examples:
        >>> import numpy as np
        >>> from geodesica.manifolds import SPD, EuclideanSpace, Product
        >>> space = Product(EuclideanSpace(2), SPD(2))
        >>> point = space.join([5, 6], np.eye(2))
        >>> point.shape, [part.shape for part in space.split(point)]
        ((6,), [(2,), (2, 2)])
    """

    def __init__(self, *manifolds: Manifold | Sequence[Manifold]) -> None:
        example = "manifolds, as in Product(EuclideanSpace(3), Sphere(2))"
        self.factors: tuple[Manifold, ...] = gather_factors(manifolds, Manifold, "Product", example)
        if any(factor.is_complex for factor in self.factors):
            raise ValueError("A Product has real entries. For HPD, join the coordinates that TangentSpace gives.")
        self.dim = sum(factor.dim for factor in self.factors)
        self.point_shape = (sum(math.prod(factor.point_shape) for factor in self.factors),)

    @cached_property
    def layout(self) -> Layout:
        """Splits and joins valid arrays, and applies a function to each factor's part."""
        return Layout(self.factors)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.factors))})"

    def split(self, points: ArrayLike) -> tuple[Array, ...]:
        """Take points or tangent vectors apart into their factors. Only shapes are checked.

        Args:
            points: Points or tangent vectors of shape (..., *point_shape).

        Returns:
            One array for each factor, of shape (..., *factor.point_shape).
        """
        return tuple(self.layout.split(as_real(points, "points", self.point_shape).copy()))

    def join(self, *parts: ArrayLike) -> Array:
        """Put points or tangent vectors together from their factors. It is the inverse of `split`.

        Args:
            *parts: One array for each factor, of shape (..., *factor.point_shape). Leading axes broadcast.

        Returns:
            Vectors of shape (..., *point_shape).
        """
        if len(parts) == 1 < len(self.factors) and isinstance(parts[0], list | tuple):
            parts = tuple(parts[0])
        if len(parts) != len(self.factors):
            raise ValueError(f"{self!r} joins {len(self.factors)} parts, one for each factor, not {len(parts)}.")
        return self.layout.join(
            [as_real(part, f"part {k}", tuple(self.factors[k].point_shape)) for k, part in enumerate(parts)]
        )

    def projection(self, array: ArrayLike) -> Array:
        """Project each part onto its factor."""
        return self.layout.join(
            self.layout.each(lambda factor, x: factor.projection(x), as_finite(array, "array", self.point_shape))
        )

    def tangent_basis(self, base_point: ArrayLike) -> Array:
        """The bases of the factors, one after the other."""
        base = self.validate(base_point, "base_point")
        basis, row = np.zeros((*base.shape[:-1], self.dim, *self.point_shape)), 0
        for k, (factor, part) in enumerate(zip(self.factors, self.layout.split(base), strict=True)):
            block = flatten_items(np.asarray(factor.tangent_basis(part)), factor.point_shape)
            basis[..., row : row + factor.dim, self.layout.columns[k][1]] = block
            row += factor.dim
        return basis

    def belongs(self, points: ArrayLike) -> Array:
        """Whether every part belongs to its factor."""
        return np.all(
            self.layout.each(lambda factor, x: factor.belongs(x), self.layout.as_given(points, "points")), axis=0
        )

    def validate(self, points: ArrayLike, name: str = "points") -> Array:
        """As in each factor. An error names the factor as well as the sample."""
        array, changed = self.layout.as_given(points, name), []

        def check(factor: Manifold, part: Array) -> Array:
            valid = factor.validate(part, name)
            changed.append(valid is not part)
            return valid

        parts = self.layout.each(check, array)
        return self.layout.join(parts) if any(changed) else array

    def validate_tangent(self, tangent_vec: ArrayLike, base_point: Array, name: str = "tangent_vec") -> Array:
        """As in each factor."""
        vectors = as_real(tangent_vec, name, self.point_shape)
        bases = as_real(base_point, "base_point", self.point_shape)
        self.layout.each(lambda factor, v, base: factor.validate_tangent(v, base, name), vectors, bases)
        return vectors

    @property
    def may_have_holes(self) -> bool:  # type: ignore[override]
        """Whether a factor may."""
        return any(factor.may_have_holes for factor in self.factors)

    @checked
    def random_point(self, n_samples: int = 1, random_state: Any = None) -> Array:
        return self.layout.join([factor.random_point(n_samples, random_state) for factor in self.factors])

    def defect(self, array: Array, dtype: np.dtype[Any]) -> Array:
        return reduce(namespace(array).maximum, self.layout.each(lambda factor, x: factor.defect(x, dtype), array))

    def snap(self, points: Array, rounded: Array) -> Array:
        return self.layout.join(self.layout.each(lambda factor, x: factor.snap(x, rounded), points))

    def smooth_projection(self, points: Array) -> Array:
        return self.layout.join(self.layout.each(lambda factor, x: factor.smooth_projection(x), points))

    @checked
    def to_tangent(self, array: Array, base_point: Array) -> Array:
        return self.layout.join(
            self.layout.each(lambda factor, x, base: factor.unchecked.to_tangent(x, base), array, base_point)
        )

    def tangent_defect(self, vectors: Array, base_point: Array) -> Array:
        defects = self.layout.each(lambda factor, v, base: factor.tangent_defect(v, base), vectors, base_point)
        return np.max(np.broadcast_arrays(*defects), axis=0)
