"""The derivative of a map along tangent vectors, at whatever scale the map bends."""

from collections.abc import Callable

import numpy as np

from geodesica._typing import Array
from geodesica.manifolds import Manifold
from geodesica.manifolds.arrays import largest_entry, per_item

_RATIO, _ORDERS, _MOST_STEPS = 3.0, 4, 120


def directional_derivative(
    change: Callable[[Array], Array], manifold: Manifold, is_bent: bool, vectors: Array, bases: Array, values: Array
) -> Array:
    """By Ridders' method: central differences over ever shorter steps, extrapolated, until rounding takes over.

    `change(points)` is the map's value there less `values`, its value at `bases`. NaN where nothing converges.
    """
    shape = tuple(manifold.point_shape)
    out_shape = values.shape[bases.ndim - len(shape) :]
    vectors = vectors + np.zeros(bases.shape)
    lengths = largest_entry(vectors, shape)
    directions = vectors / per_item(np.where(lengths > 0, lengths, 1.0), shape)
    size, noise = largest_entry(bases, shape), 2e-16 * largest_entry(values, out_shape)
    step, least = 0.03 * np.maximum(size, 1) + np.zeros(lengths.shape), np.full(lengths.shape, np.inf)
    best, going, previous = np.zeros(lengths.shape + out_shape), lengths > 0, list[Array]()

    def at(offsets: Array) -> Array:
        points = bases + per_item(offsets, shape) * directions
        points = manifold.projection(np.nan_to_num(points)) if is_bent else points
        inside = manifold.belongs(points)
        changes = change(np.where(per_item(inside, shape), points, bases))
        return np.where(per_item(inside, out_shape), changes, np.nan)

    with np.errstate(all="ignore"):
        for _ in range(_MOST_STEPS):
            row = [(at(step) - at(-step)) / per_item(2 * step, out_shape)]
            for order, coarser in enumerate(previous[:_ORDERS], 1):
                row.append(row[-1] + (row[-1] - coarser) / (_RATIO ** (2 * order) - 1))
                errors = largest_entry(row[-1] - coarser, out_shape) / largest_entry(row[-1], out_shape)
                better = going & (errors < least)
                best, least = np.where(per_item(better, out_shape), row[-1], best), np.where(better, errors, least)
            rounding = noise / (step * largest_entry(best, out_shape)) + 2e-16 * size / step
            going &= ~((least < 1e-12) | ((least < rounding) & (least < 1e-3)))
            if not going.any():
                break
            step, previous = step / _RATIO, row
    return per_item(np.where((least < 1e-3) | (lengths == 0), lengths, np.nan), out_shape) * best
