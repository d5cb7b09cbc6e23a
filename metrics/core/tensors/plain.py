"""Gradients for methods that take NumPy arrays only."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from geodesica._formulas.acceleration import Linearised
from geodesica._typing import Array
from geodesica.manifolds.arrays import largest_entry, per_item
from geodesica.manifolds.checking import POINTS, TANGENTS, Method
from geodesica.manifolds.tensors import TensorCall
from geodesica.metrics.core.gradient import lowered, require_real
from geodesica.metrics.core.logs import sure_log
from geodesica.metrics.core.metric import RiemannianMetric

_STEPS = 1e-4 * 16.0 ** -np.arange(5)  # relative to the largest entry. The later ones are for ill-conditioned points.
_AGREEMENT = 1e-4  # between a step and its half. Their extrapolation is then within about its square.


def linearised_squared_dist(metric: RiemannianMetric, squared_dist: Method, a: Array, b: Array) -> Linearised:
    """The Riemannian gradient at either end is −2 times the log of the other."""

    def pullback(gradient: Array, wanted: Sequence[bool]) -> list[Array | None]:
        factors = -2 * per_item(gradient, metric.manifold.point_shape)
        return [
            factors * lowered(metric, sure_log(metric, there, here, always=True), here) if want else None
            for (here, there), want in zip([valid, valid[::-1]], wanted, strict=True)
        ]

    valid = metric.manifold.validate(a, "a"), metric.manifold.validate(b, "b")
    return squared_dist(*valid), pullback


def linearised_by_differences(
    metric: RiemannianMetric, name: str, function: Method, call: TensorCall, *given: Array
) -> Linearised:
    """Each entry of an argument is moved along the manifold, in all samples at once."""
    require_real(metric)
    manifold, arrays = metric.manifold, call.arrays()
    shapes = {key: call.item_shape(key) for key in arrays}
    leading = np.broadcast_shapes(*(array.shape[: array.ndim - len(shapes[key])] for key, array in arrays.items()))

    def moved(key: str, change: Array) -> Array:
        changed = dict(arrays)
        if key in POINTS:
            changed[key] = manifold.validate(metric.exp(change, arrays[key]))
        else:
            changed[key] = arrays[key] + change
        for vector in filter(TANGENTS.__contains__, arrays):
            changed[vector] = manifold.unchecked.to_tangent(changed[vector], changed["base_point"])
        return np.reshape(function(*changed.values()), (*leading, -1))

    def by_argument(key: str, gradient: Array) -> Array:
        shape, base = shapes[key], arrays.get("base_point" if key in TANGENTS else key)
        # A point at the origin has no size of its own, and a vector moves one that has.
        alike = [array for other, array in arrays.items() if shape and shapes[other] == shape]
        largest = max((abs(array).max(initial=0) for array in alike), default=0) or 1.0
        own = largest_entry(arrays[key], shape) if key in POINTS else np.zeros(())
        steps = [share * np.where(own > 1e-6 * largest, own, largest) for share in _STEPS]
        steps += [share * np.where(own > 0, own, largest) for share in _STEPS]  # for a small point near an edge
        slopes = []
        for unit in np.eye(math.prod(shape)).reshape(-1, *shape):
            direction = manifold.unchecked.to_tangent(unit, base) if key in POINTS + TANGENTS else unit
            slope = _slope(lambda step, d=direction: moved(key, per_item(step, shape) * d), steps, gradient)  # type: ignore[misc]
            if slope is None:
                raise ValueError(
                    f"{name} has no derivative by {key} that differences can find under {metric!r}: it jumps there, "
                    "or is too noisy. Detach that argument, or write the metric against the array API."
                )
            slopes.append(slope)
        return np.stack(slopes, axis=-1).reshape(leading + shape)

    def pullback(gradient: Array, wanted: Sequence[bool]) -> list[Array | None]:
        rows = gradient.reshape(*leading, -1)
        return [by_argument(key, rows) if want else None for key, want in zip(arrays, wanted, strict=True)]

    return function(*arrays.values()), pullback


@np.errstate(all="ignore")
def _slope(curve: Callable[[Array], Array], steps: list[Array], gradient: Array) -> Array | None:
    """That of gradient·curve at 0, from the first step at which each sample's differences agree."""
    slopes = np.full(gradient.shape[:-1], np.nan)
    for step in steps:
        try:
            ahead, behind, half_ahead, half_behind = (curve(share * step) for share in (1, -1, 0.5, -0.5))
        except ValueError:  # the step has left the manifold
            continue
        whole, halves = ahead - behind, 2 * (half_ahead - half_behind)
        noise = 1e-11 * largest_entry(ahead, ahead.shape[-1:])
        agree = abs(whole - halves).max(axis=-1) <= _AGREEMENT * abs(whole).max(axis=-1) + noise
        slopes = np.where(np.isnan(slopes) & agree, np.vecdot(gradient, 4 * halves - whole) / (6 * step), slopes)
        if not np.isnan(slopes).any():
            return slopes
    return None
