"""The Riemannian gradient from the Euclidean one, for any metric."""

import math
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array, Shape
from geodesica.manifolds.arrays import flatten_items, probe_generator
from geodesica.metrics.core.frame import Linear

if TYPE_CHECKING:
    from geodesica.metrics.core.chart import Chart
    from geodesica.metrics.core.metric import RiemannianMetric

LARGEST_FRAME = 600  # dimensions. Above, making a basis orthonormal takes seconds.
_FEW = 16  # up to here, one basis for each base point costs less than a loop over them


def general_gradient(metric: "RiemannianMetric", gradient: Array, base_point: Array) -> Array:
    manifold, shape = metric.manifold, tuple(metric.manifold.point_shape)
    if manifold.is_complex or (manifold.dim <= _FEW and base_point.shape != shape):
        return _by_chart(metric.unchecked.chart(base_point), gradient)
    if base_point.shape == shape:
        return _at_one_point(metric, gradient, base_point)
    gradient, base_point = np.broadcast_arrays(gradient, base_point)
    result = np.empty(gradient.shape)
    for index in np.ndindex(gradient.shape[: gradient.ndim - len(shape)]):
        result[index] = _at_one_point(metric, gradient[index], base_point[index])
    return result


def _at_one_point(metric: "RiemannianMetric", gradient: Array, base: Array) -> Array:
    if (form := short_form(metric, base)) is not None:
        return form(gradient)
    chart = metric.unchecked.chart(base)
    if metric.manifold.dim <= LARGEST_FRAME or not chart.needs_basis:
        return _by_chart(chart, gradient)
    solved = [_by_conjugate_gradients(metric, one, base) for one in gradient.reshape(-1, *base.shape)]
    return np.reshape(solved, gradient.shape)


@lru_cache(4)
def probes(shape: Shape) -> Array:
    """Three arrays in general position."""
    return probe_generator().normal(size=(3, *shape))


def short_form(metric: "RiemannianMetric", base: Array, roughly: bool = False) -> Linear | None:
    """The map as a multiple of a projected product of the gradient and the point, if probes show that it is one.

    Nothing else spares a metric that has only `inner_product` a call of it for each entry. `roughly` leaves out the
    probe that tests the directions which the form shrinks most.
    """
    to_tangent, arrays = metric.manifold.unchecked.to_tangent, probes(base.shape)

    def project(array: Array) -> Array:
        return np.asarray(to_tangent(array, base))

    forms: list[Linear] = [project]
    if base.ndim == 2:
        unit = base / (abs(base).max() or 1.0)
        forms.append(lambda array: project(unit @ project(array).mT @ unit))
        if base.shape[0] == base.shape[1]:
            forms.append(lambda array: project(unit @ project(array)))
    for form in forms:
        vectors = np.concatenate([form(arrays[:2]), project(arrays[2:])])
        rows = vectors.reshape(3, -1)
        slopes, sizes = rows @ arrays[0].ravel(), np.linalg.norm(rows, axis=1)
        products = np.asarray(metric.unchecked.inner_product(vectors[[0, 0, 0, 2]], vectors[[0, 1, 2, 2]], base))
        if slopes[0] > 0 and products[0] > 0:
            factor = slopes[0] / products[0]
            errors = abs(factor * products[:3] - slopes) / sizes
            condition = products[3] / products[0] * (sizes[0] / sizes[2]) ** 2
            if errors[: 2 if roughly else 3].max() <= min(1e-10 + 1e-14 * condition, 1e-3):
                return lambda array: factor * form(array)
    return None


def _units(size: int, entries: int) -> list[slice]:
    return list(spans(size, 2**18 // entries))


def _by_chart(chart: "Chart", gradient: Array) -> Array:
    """The coordinates are the slopes along the chart's axes."""
    shape, to_tangent = tuple(chart.manifold.point_shape), chart.unchecked.to_tangent
    room = (1,) * (max(gradient.ndim, chart.base_point.ndim) - len(shape))
    slopes = []
    for run in _units(chart.dim, max(chart.base_point.size, 1)):
        rows = np.eye(run.stop - run.start, chart.dim, run.start)
        axes = flatten_items(to_tangent(rows.reshape(len(rows), *room, chart.dim)), shape)
        slopes.append(np.vecdot(axes, flatten_items(gradient, shape)).real)
    return to_tangent(np.moveaxis(np.concatenate(slopes), 0, -1))


def at_each_entry(metric: "RiemannianMetric", function: Linear, bases: Array, full: Shape | None = None) -> Array:
    """A linear function of tangent vectors of the shape `full`, at the tangent part of each unit array, on axis 0."""
    shape, full = tuple(metric.manifold.point_shape), full or bases.shape
    size, room, values = math.prod(shape), (1,) * (len(full) - len(shape)), []
    for run in _units(size, max(math.prod(full), 1)):
        units = np.eye(run.stop - run.start, size, run.start).reshape(-1, *room, *shape)
        values.append(function(metric.manifold.unchecked.to_tangent(units, bases)))
    return np.concatenate(values)


def require_real(metric: "RiemannianMetric") -> None:
    if metric.manifold.is_complex:
        raise ValueError(
            f"{metric!r} takes NumPy arrays only, and differences do not cover complex points. "
            "Detach the tensors, or write the metric against the array API."
        )


def lowered(metric: "RiemannianMetric", vectors: Array, bases: Array) -> Array:
    """The Euclidean gradients for which `riemannian_gradient` gives these vectors."""
    require_real(metric)
    full = np.broadcast_shapes(vectors.shape, bases.shape)
    entries = at_each_entry(metric, lambda units: metric.unchecked.inner_product(vectors, units, bases), bases, full)
    return np.moveaxis(entries, 0, -1).reshape(full)


def _by_conjugate_gradients(metric: "RiemannianMetric", gradient: Array, base: Array) -> Array:
    from scipy.sparse.linalg import LinearOperator, cg

    def tangent(entries: Array) -> Array:
        return np.asarray(metric.manifold.unchecked.to_tangent(entries.reshape(base.shape), base))

    def lower(entries: Array) -> Array:
        return lowered(metric, tangent(entries), base).ravel()

    slopes = at_each_entry(metric, lambda units: flatten_items(units * gradient, base.shape).sum(axis=-1), base)
    operator = LinearOperator((base.size, base.size), lower, dtype=float)
    # Below the rounding of the gradient, the equations are no longer consistent.
    entries, failed = cg(operator, slopes, rtol=1e-12, atol=1e-15 * np.linalg.norm(gradient))
    if failed:
        raise ValueError(
            f"The Riemannian gradient was not found under {metric!r}. Check that inner_product is positive definite, "
            "or give the metric a riemannian_gradient."
        )
    return tangent(entries)
