"""Derivatives by central differences of fourth order, with steps that fit the function and its domain."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from geodesica._typing import Array
from geodesica.manifolds.arrays import per_item

_OFFSETS = np.array([-2.0, -1.0, 1.0, 2.0])
# The relative change of the metric over a step: below this band rounding dominates, and above it truncation.
_LEAST, _AIM, _MOST = 2e-4, 2e-3, 8e-3


def _on_stencil(function: Callable[[Array], Array], points: Array, steps: Array) -> Array:
    """Values (4, M, d, ...) at the offsets along each axis."""
    count, dim = points.shape
    values = function(
        (points[:, None] + _OFFSETS[:, None, None, None] * (steps[..., None] * np.eye(dim))).reshape(-1, dim)
    )
    return values.reshape(4, count, dim, *values.shape[1:])


def _slope(values: Array, steps: Array) -> Array:
    return (8 * (values[2] - values[1]) - (values[3] - values[0])) / per_item(12 * steps, values.shape[3:])


def partials(function: Callable[[Array], Array], points: Array, steps: Array) -> Array:
    """Derivatives (M, d, ...) along each axis, at points (M, d) with steps (M, d)."""
    return _slope(_on_stencil(function, points, steps), steps)


class Jet(NamedTuple):
    """A field of metric matrices near each of M points."""

    value: Array  # (M, d, d)
    around: Array  # (4, M, d, d, d)
    steps: Array  # (M, d)

    @property
    def slopes(self) -> Array:
        """∂ₗGᵢⱼ, with axes (M, l, i, j)."""
        return _slope(self.around, self.steps)


def metric_jet(field: Callable[[Array], Array], points: Array) -> Jet:
    """Sample `field`, which is NaN outside its domain. Steps have one metric length, which is searched for."""
    value = field(points)
    roots = np.sqrt(value.diagonal(axis1=1, axis2=2))
    count, dim = points.shape
    around, steps = np.full((4, count, dim, dim, dim), np.nan), np.full(points.shape, np.nan)
    active = np.flatnonzero(np.isfinite(roots.sum(axis=1)))
    lengths, may_grow = np.full(len(active), 1e-3), np.ones(len(active), bool)
    for attempt in range(30):
        if not len(active):
            break
        # Powers of two are added to the coordinates without rounding.
        tried = np.exp2(np.round(np.log2(lengths[:, None] / roots[active])))
        tried = np.maximum(tried, 4 * np.spacing(abs(points[active])))
        values = _on_stencil(field, points[active], tried)
        around[:, active], steps[active] = values, tried
        change = _roughness(values, value[active], roots[active])
        may_grow &= change <= _MOST
        again = ~(change <= _MOST) | (may_grow & (change < _LEAST) & (attempt < 3))
        lengths = lengths * np.where(np.isnan(change), 1 / 16, np.clip(_AIM / change, 1e-3, 1e4))
        active, lengths, may_grow = active[again], lengths[again], may_grow[again]
    return Jet(value, around, steps)


def _roughness(values: Array, centre: Array, roots: Array) -> Array:
    """The step over the length in which the metric changes, judged by its first three differences."""
    scale = (roots[:, :, None] * roots[:, None, :])[:, None]
    odd, even = values[2] - values[1], values[2] + values[1] - 2 * centre[:, None]
    first, second, third = (
        (abs(difference) / scale).reshape(len(roots), -1).max(axis=1)
        for difference in (odd, even, values[3] - values[0] - 2 * odd)
    )
    return np.maximum(np.maximum(first / 2, np.sqrt(second / 2)), np.cbrt(third / 6))


def second_partials_along(field: Callable[[Array], Array], points: Array, jet: Jet, vectors: Array) -> Array:
    """∂ₗ∂ₘ(vᵀGv) for fixed vectors v, roughly: Newton's method needs no more."""
    dim = points.shape[1]
    outer = (vectors[:, :, None] * vectors[:, None, :]).reshape(len(points), -1, 1)

    def along(matrices: Array) -> Array:
        return (matrices.reshape(len(points), -1, dim * dim) @ outer)[..., 0]

    centre, behind, ahead = along(jet.value), along(jet.around[1]), along(jet.around[2])
    result = np.zeros((len(points), dim, dim))
    result[:, range(dim), range(dim)] = ahead + behind - 2 * centre
    if dim > 1:
        rows, columns = np.triu_indices(dim, 1)
        corners = points[:, None] + jet.steps[:, None] * (np.eye(dim)[rows] + np.eye(dim)[columns])
        mixed = along(field(corners.reshape(-1, dim))) - ahead[:, rows] - ahead[:, columns] + centre
        result[:, rows, columns] = result[:, columns, rows] = np.nan_to_num(mixed)
    return result / (jet.steps[:, :, None] * jet.steps[:, None, :])
