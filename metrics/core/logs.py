"""Calls of a metric's own methods that allow for how formulas fail in floating point."""

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from geodesica._typing import Array
from geodesica.manifolds.arrays import flatten_items, per_item

if TYPE_CHECKING:
    from geodesica.metrics.core.metric import RiemannianMetric


def safe_log(metric: "RiemannianMetric", points: Array, bases: Array, always: bool = False) -> Array:
    """The unchecked `log`, but zero where a point is its base: many a formula divides zero by zero there.

    Points are compared only if there is a NaN, or `always`, which removes the noise that others give.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        logs = np.asarray(metric.unchecked.log(points, bases), float)
    if not (always or np.isnan(logs).any()):
        return logs
    shape = metric.manifold.point_shape
    same = flatten_items(np.isclose(points, bases, rtol=1e-14, atol=0), shape).all(axis=-1)
    return np.where(per_item(same, shape), 0.0, logs)


def sure_log(metric: "RiemannianMetric", points: Array, bases: Array, always: bool = False) -> Array:
    """`safe_log`, but a failure raises, if the metric has an error for it."""
    if metric.has_numerical_geodesics and not always:  # a search that fails is too dear to repeat for its error
        return metric.log(points, bases)
    logs = safe_log(metric, points, bases, always)
    if np.isnan(logs).any():
        metric.log(points, bases)
    return logs


def inner_product_or_nan(metric: "RiemannianMetric", u: Array, v: Array, bases: Array) -> Array:
    """NaN for a vector that is not finite, which `inner_product` might refuse."""
    with suppress(ValueError):  # any other cause raises again below
        return np.asarray(metric.unchecked.inner_product(u, v, bases))
    shape = metric.manifold.point_shape
    finite = flatten_items(np.isfinite(u) & np.isfinite(v), shape).all(axis=-1)
    u, v = (np.where(per_item(finite, shape), vectors, 0.0) for vectors in (u, v))
    return np.where(finite, metric.unchecked.inner_product(u, v, bases), np.nan)


def distances_not_finite(metric: "RiemannianMetric", between: str = "the points") -> ValueError:
    return ValueError(
        f"The distances between {between} are not finite under {metric!r}. "
        "Check its log and inner_product on these points."
    )
