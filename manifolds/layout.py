"""How the parts of a product lie side by side in one vector."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodesica._arrays import is_tensor, namespace
from geodesica._typing import Array
from geodesica.manifolds.arrays import InvalidPointError, as_real, flatten_items
from geodesica.manifolds.base import Manifold

_MANY = 2000  # entries, from which it pays to copy rows whole


class Layout:
    """The flattened entries of one point or tangent vector of each factor, in order."""

    def __init__(self, factors: Sequence[Manifold]) -> None:
        ends = list(accumulate((math.prod(factor.point_shape) for factor in factors), initial=0))
        self.factors, self.shape = factors, (ends[-1],)
        self.columns = [np.s_[..., start:end] for start, end in pairwise(ends)]
        self._shapes = {
            k: tuple(factor.point_shape) for k, factor in enumerate(factors) if len(factor.point_shape) != 1
        }

    def as_given(self, points: ArrayLike, name: str) -> Array:
        """`as_real`, but a float32 array keeps its type, because a factor may judge by its precision."""
        array = as_real(points, name, self.shape)
        return points if type(points) is np.ndarray and points.dtype == np.float32 else array

    def split(self, array: Array) -> list[Array]:
        parts = list(map(array.__getitem__, self.columns))
        # The factors' kernels would copy them more slowly.
        if type(array) is np.ndarray and array.size >= _MANY and _has_packed_rows(array):
            parts = [np.ascontiguousarray(_whole_rows(part)).view(float) for part in parts]
        for k, shape in self._shapes.items():
            parts[k] = parts[k].reshape(array.shape[:-1] + shape)
        return parts

    def join(self, parts: Sequence[Array]) -> Array:
        rows = list(parts if is_tensor(parts[0]) else map(np.asarray, parts))
        for k, shape in self._shapes.items():
            rows[k] = flatten_items(rows[k], shape)
        return side_by_side(rows)

    def each(self, function: Callable[..., Any], *arrays: Array, owners: Sequence[Any] | None = None) -> list[Any]:
        """`function(factor, *parts)` for each factor, or its entry of `owners`. An error names the first bad sample."""
        results, errors = [], []
        for k, arguments in enumerate(zip(owners or self.factors, *map(self.split, arrays), strict=True)):
            try:
                results.append(function(*arguments))
            except InvalidPointError as error:
                cause = f"has a part in factor {k}, {self.factors[k]!r}, that {error.cause}"
                errors.append(InvalidPointError(error.name, error.index, cause))
        if errors:
            raise min(errors, key=lambda error: error.index)
        return results


def side_by_side(rows: Sequence[Array]) -> Array:
    """Concatenate along the last axis, and broadcast the others."""
    xp, shapes = namespace(rows[0]), {row.shape[:-1] for row in rows}
    if len(shapes) > 1:
        leading = np.broadcast_shapes(*shapes)
        rows = [xp.broadcast_to(row, leading + row.shape[-1:]) for row in rows]
    if xp is not np or rows[0].size < _MANY or not all(map(_has_packed_rows, rows)):
        return xp.concat(rows, axis=-1)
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
