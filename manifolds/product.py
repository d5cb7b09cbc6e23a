"""Tuples of points, one from each of several manifolds."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array, Shape
from geodesica.manifolds.arrays import InvalidPointError, as_finite, as_real, flatten_items
from geodesica.manifolds.base import Manifold

_MANY = 2000  # entries, from which it pays to copy rows whole


def gather_factors(given: tuple[Any, ...], kind: type, owner: str, example: str) -> tuple[Any, ...]:
    """The factors, whether they came one by one or as a single list."""
    factors = tuple(given[0]) if len(given) == 1 and isinstance(given[0], list | tuple) else given
    if not factors or not all(isinstance(factor, kind) for factor in factors):
        raise ValueError(f"{owner} needs one or more {example}, not {list(factors)!r}.")
    return factors


def side_by_side(rows: Sequence[Array]) -> Array:
    """Concatenate along the last axis, and broadcast the others."""
    shapes = {row.shape[:-1] for row in rows}
    if len(shapes) > 1:
        leading = np.broadcast_shapes(*shapes)
        rows = [np.broadcast_to(row, leading + row.shape[-1:]) for row in rows]
    if rows[0].size < _MANY or not all(map(_has_packed_rows, rows)):
        return np.concatenate(rows, axis=-1)
    joined, end = np.empty((*rows[0].shape[:-1], sum(row.shape[-1] for row in rows))), 0
    for row in rows:
        end += row.shape[-1]
        _whole_rows(joined[..., end - row.shape[-1] : end])[...] = _whole_rows(row)
    return joined


def _has_packed_rows(array: Array) -> bool:
    return array.dtype == np.float64 and array.strides[-1] == 8


def _whole_rows(array: Array) -> Array:
    """A view with one item a row. NumPy copies short rows several times faster so."""
    return array.view(f"V{8 * array.shape[-1]}")


class Product(Manifold):
    """A point is a vector: the flattened entries of one point of each factor, in order. See `join` and `split`."""

    _fixed = ("factors", "dim", "point_shape")

    def __init__(self, *manifolds: Manifold | Sequence[Manifold]) -> None:
        example = "manifolds, as in Product(EuclideanSpace(3), Sphere(2))"
        self.factors: tuple[Manifold, ...] = gather_factors(manifolds, Manifold, "Product", example)
        self._ends = tuple(np.cumsum([0] + [math.prod(factor.point_shape) for factor in self.factors]).tolist())
        self.dim = sum(factor.dim for factor in self.factors)
        self.point_shape = (self._ends[-1],)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.factors))})"

    def split(self, points: ArrayLike) -> tuple[Array, ...]:
        """The part in each factor of points or tangent vectors, in that factor's shape. Only shapes are checked."""
        return tuple(self._split(as_real(points, "points", self.point_shape).copy()))

    def join(self, *parts: ArrayLike) -> Array:
        """The inverse of `split`, with one argument for each factor. Leading axes broadcast."""
        if len(parts) == 1 < len(self.factors) and isinstance(parts[0], list | tuple):
            parts = tuple(parts[0])
        if len(parts) != len(self.factors):
            raise ValueError(f"{self!r} joins {len(self.factors)} parts, one for each factor, not {len(parts)}.")
        return self._join(
            [as_real(part, f"part {k}", tuple(self.factors[k].point_shape)) for k, part in enumerate(parts)]
        )

    def projection(self, array: ArrayLike) -> Array:
        """Project each part onto its factor."""
        return self._join(
            self._each(lambda factor, x: factor.projection(x), as_finite(array, "array", self.point_shape))
        )

    def tangent_basis(self, base_point: ArrayLike) -> Array:
        """The bases of the factors, one after the other."""
        base = self.validate(base_point, "base_point")
        basis, row = np.zeros((*base.shape[:-1], self.dim, *self.point_shape)), 0
        for k, (factor, part) in enumerate(zip(self.factors, self._split(base), strict=True)):
            block = flatten_items(np.asarray(factor.tangent_basis(part)), factor.point_shape)
            basis[..., row : row + factor.dim, self._ends[k] : self._ends[k + 1]] = block
            row += factor.dim
        return basis

    def belongs(self, points: ArrayLike) -> Array:
        """Whether every part belongs to its factor."""
        return np.all(self._each(lambda factor, x: factor.belongs(x), self._as_given(points, "points")), axis=0)

    def validate(self, points: ArrayLike, name: str = "points") -> Array:
        """As in each factor. An error names the factor as well as the sample."""
        array, changed = self._as_given(points, name), []

        def check(factor: Manifold, part: Array) -> Array:
            valid = factor.validate(part, name)
            changed.append(valid is not part)
            return valid

        parts = self._each(check, array)
        return self._join(parts) if any(changed) else array

    def validate_tangent(self, tangent_vec: ArrayLike, base_point: Array, name: str = "tangent_vec") -> Array:
        """As in each factor."""
        vectors = as_real(tangent_vec, name, self.point_shape)
        bases = as_real(base_point, "base_point", self.point_shape)
        self._each(lambda factor, v, base: factor.validate_tangent(v, base, name), vectors, bases)
        return vectors

    def _as_given(self, points: ArrayLike, name: str) -> Array:
        """A float32 array keeps its type, because a factor may judge by its precision."""
        array = as_real(points, name, self.point_shape)
        return points if type(points) is np.ndarray and points.dtype == np.float32 else array

    @property
    def may_have_holes(self) -> bool:
        return any(factor.may_have_holes for factor in self.factors) or super()._may_have_holes

    @cached_property
    def _columns(self) -> list[tuple[Any, slice]]:
        return [np.s_[..., start:end] for start, end in pairwise(self._ends)]

    @cached_property
    def _shapes(self) -> dict[int, Shape]:
        """Those of the factors whose points are not vectors."""
        return {k: tuple(factor.point_shape) for k, factor in enumerate(self.factors) if len(factor.point_shape) != 1}

    def _split(self, array: Array) -> list[Array]:
        parts = list(map(array.__getitem__, self._columns))
        if array.size >= _MANY and _has_packed_rows(array):  # the factors' kernels would copy them more slowly
            parts = [np.ascontiguousarray(_whole_rows(part)).view(float) for part in parts]
        for k, shape in self._shapes.items():
            parts[k] = parts[k].reshape(array.shape[:-1] + shape)
        return parts

    def _join(self, parts: Sequence[Array]) -> Array:
        rows = list(map(np.asarray, parts))
        for k, shape in self._shapes.items():
            rows[k] = flatten_items(rows[k], shape)
        return side_by_side(rows)

    def _each(self, function: Callable[..., Any], *arrays: Array, owners: Sequence[Any] | None = None) -> list[Any]:
        """`function(factor, *parts)` for each factor, or its entry of `owners`. An error names the first bad sample."""
        results, errors = [], []
        for k, arguments in enumerate(zip(owners or self.factors, *map(self._split, arrays), strict=True)):
            try:
                results.append(function(*arguments))
            except InvalidPointError as error:
                cause = f"has a part in factor {k}, {self.factors[k]!r}, that {error.cause}"
                errors.append(InvalidPointError(error.name, error.index, cause))
        if errors:
            raise min(errors, key=lambda error: error.index)
        return results

    def _draw(self, count: int, generator: np.random.Generator) -> Array:
        return self._join([factor.random_point(count, generator) for factor in self.factors])

    def _inspect(self, points: ArrayLike, name: str) -> tuple[Array, Array]:
        array = as_real(points, name, self.point_shape)
        return array, np.max(self._each(lambda factor, x: factor._inspect(x, name)[1], array), axis=0)

    def _tidy(self, points: Array, rounded: Array) -> Array:
        return self._join(self._each(lambda factor, x: factor._tidy(x, rounded), points))

    def _to_tangent(self, array: Array, base_point: Array) -> Array:
        return self._join(self._each(lambda factor, x, base: factor._to_tangent(x, base), array, base_point))

    def _tangent_defect(self, vectors: Array, base_point: Array) -> Array:
        defects = self._each(lambda factor, v, base: factor._tangent_defect(v, base), vectors, base_point)
        return np.max(np.broadcast_arrays(*defects), axis=0)
