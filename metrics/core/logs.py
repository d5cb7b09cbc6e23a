"""Calls of a metric's own methods that allow for how formulas fail in floating point."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from geodesica._arrays import any_true, constant, is_tensor, like, namespace
from geodesica._formulas.matrices import first_order
from geodesica._typing import Array
from geodesica.manifolds.arrays import flatten_items, per_item

if TYPE_CHECKING:
    from geodesica.metrics.core.metric import RiemannianMetric


def safe_log(metric: "RiemannianMetric", points: Array, bases: Array, always: bool = False) -> Array:
    """The unchecked `log`, but zero where a point is its base: many a formula divides zero by zero there.

    Points are compared only if there is a NaN, or `always`, which removes the noise that others give.
    """
    if is_tensor(points) or is_tensor(bases):
        return _log_of_tensors(metric, like(points, bases), like(bases, points))
    with np.errstate(invalid="ignore", divide="ignore"):
        logs = np.asarray(metric.unchecked.log(points, bases), complex if metric.manifold.is_complex else float)
    if not (always or np.isnan(logs).any()):
        return logs
    shape = metric.manifold.point_shape
    same = flatten_items(np.isclose(points, bases, rtol=1e-14, atol=0), shape).all(axis=-1)
    return np.where(per_item(same, shape), 0.0, logs)


def _log_of_tensors(metric: "RiemannianMetric", points: Any, bases: Any) -> Any:
    """A NaN in a gradient cannot be masked afterwards, so the formula never sees a point that is its base."""
    xp, shape = namespace(points), metric.manifold.point_shape
    rows = [flatten_items(constant(array), shape) for array in (points, bases)]
    for entries in (slice(1), slice(None)):  # one entry nearly always tells them apart
        same = (abs(rows[0][..., entries] - rows[1][..., entries]) <= 1e-14 * abs(rows[1][..., entries])).all(-1)
        if not any_true(same):
            return metric.unchecked.log(points, bases)
    points, bases = (array.reshape(-1, *shape) for array in xp.broadcast_tensors(points, bases))
    apart = ~same.reshape(-1)
    logs: Any = first_order(xp.zeros_like(points), points - bases)
    # Called on no samples too, so that one for NumPy alone fails here as elsewhere.
    logs = logs.index_put((apart,), metric.unchecked.log(points[apart], bases[apart]))
    return logs.reshape(*same.shape, *shape)


def sure_log(metric: "RiemannianMetric", points: Array, bases: Array, always: bool = False) -> Array:
    """`safe_log`, but a failure raises, if the metric has an error for it."""
    if metric.has_numerical_geodesics and not always:  # a search that fails is too dear to repeat for its error
        return metric.log(points, bases)
    logs = safe_log(metric, points, bases, always)
    if not is_tensor(logs) and np.isnan(logs).any():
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
