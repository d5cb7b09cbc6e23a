"""Calls of a metric's own methods that allow for how formulas fail in floating point."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from geodesica._arrays import any_true, constant, is_tensor, like, namespace
from geodesica._formulas.matrices import first_order
from geodesica._typing import Array, Shape
from geodesica.manifolds.arrays import flatten_items, per_item
from geodesica.manifolds.orbits import OrbitSpace

if TYPE_CHECKING:
    from geodesica.metrics.core.metric import RiemannianMetric

_NEAR = 1e-4  # of the largest entry. Beyond it, an arc cosine has kept half of its digits.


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


def safe_exp(metric: "RiemannianMetric", vectors: Array, bases: Array) -> Array:
    """`exp`. On tensors, it has its true derivative at zero, which a formula that takes a length has not."""
    if not is_tensor(vectors):
        return metric.exp(vectors, bases)
    bases, shape = like(bases, vectors), metric.manifold.point_shape
    zero = (flatten_items(vectors, shape) == 0).all(-1)
    if not any_true(zero):
        return metric.exp(vectors, bases)
    return except_at(zero, first_order(bases + vectors, bases + vectors), metric.exp, vectors, bases, shape)


def except_at(flags: Any, others: Any, function: Callable[[Any, Any], Any], a: Any, b: Any, shape: Shape) -> Any:
    """`function(a, b)`, but `others` at the flagged pairs, which it never sees: a NaN in a gradient has no mask."""
    a, b = namespace(a).broadcast_tensors(a, b)
    leading = a.shape[: a.ndim - len(shape)]
    rest = ~flags.expand(leading).reshape(-1)
    # It is called on no samples too, so that one for NumPy alone fails here as elsewhere.
    results = function(a.reshape(-1, *shape)[rest], b.reshape(-1, *shape)[rest])
    return others.reshape(-1, *others.shape[len(leading) :]).index_put((rest,), results).reshape(others.shape)


def _log_of_tensors(metric: "RiemannianMetric", points: Any, bases: Any) -> Any:
    """At its base, and so near it that the formula has lost its digits, the log has the derivative of the chord."""
    xp, shape = namespace(points), tuple(metric.manifold.point_shape)
    logs = metric.unchecked.log(points, bases)
    if isinstance(metric.manifold, OrbitSpace):  # where a chord may only turn the matrix
        return logs
    rows: list[Any] = [flatten_items(constant(array), shape) for array in (bases, points, logs)]
    here, there, values = rows
    sizes = abs(here).amax(-1)
    flags = abs(there[..., 0] - here[..., 0]) <= _NEAR * sizes  # one entry nearly always tells them apart
    if any_true(flags):
        (here, there), sizes = xp.broadcast_tensors(here, there), sizes.expand(flags.shape)
        flags[flags.clone()] = abs(there[flags] - here[flags]).amax(-1) <= _NEAR * sizes[flags]
    if any_true(flags):
        values = values.nan_to_num(0.0, 0.0, 0.0)
        with xp.no_grad():
            values[flags], flags[flags.clone()] = _near_logs(metric, values[flags], there[flags], here[flags])
    if not any_true(flags):
        return logs
    chords = points - bases
    return except_at(
        flags, first_order(values.reshape(chords.shape), chords), metric.unchecked.log, points, bases, shape
    )


def _near_logs(metric: "RiemannianMetric", logs: Any, points: Any, bases: Any) -> tuple[Any, Any]:
    """For rows of entries: the logs, and whether each is zero, or leads back to its point worse than the chord does."""
    shape, bare = (len(points), *metric.manifold.point_shape), metric.unchecked

    def miss(vectors: Any) -> Any:
        return abs(bare.exp(vectors.reshape(shape), bases.reshape(shape)).reshape(points.shape) - points).amax(-1)

    logs = logs * ~(abs(points - bases) <= 1e-14 * abs(bases)).all(-1, keepdim=True)
    return logs, (logs == 0).all(-1) | (miss(logs) > miss(points - bases) + 1e-13 * abs(bases).amax(-1))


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
