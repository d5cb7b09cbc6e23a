"""The mean of tensors, differentiated at its optimum.

There Σ wᵢ·log(xᵢ, mean) is zero. So a gradient g by the mean gives, for H·u = g with the Hessian H of half the
variance, the gradient of ⟨u, Σ wᵢ·log(xᵢ, mean)⟩ by the points and the weights.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from geodesica._arrays import any_true, constant, is_tensor, like, on_host
from geodesica._formulas.autograd import has_kernels, last_derivatives, wrap
from geodesica._typing import Array
from geodesica.manifolds import Manifold
from geodesica.manifolds.arrays import per_item
from geodesica.manifolds.checking import bare_form
from geodesica.manifolds.tensors import TensorCall, attempt
from geodesica.metrics.core.flat import FlatMetric
from geodesica.metrics.core.gradient import lowered
from geodesica.metrics.core.isometric import IsometricMetric
from geodesica.metrics.core.logs import safe_log, sure_log
from geodesica.metrics.core.means.samples import normalise_weights
from geodesica.metrics.core.means.search import warn_unless_converged
from geodesica.metrics.core.means.steps import conjugate_gradients
from geodesica.metrics.core.metric import RiemannianMetric
from geodesica.metrics.core.tensors.device_search import search_on_device, weighted_total
from geodesica.metrics.core.working_chart import WorkingChart

_PRECISION = 1e-8  # of the gradients, relative to their size


def tensor_mean(metric: RiemannianMetric, points: Any, weights: Any) -> Any:
    call = TensorCall(metric.manifold, {"points": points, "weights": weights})
    if call.has_kernels and not call.needs_gradient:
        return call.result(metric.fit_mean(on_host(points), on_host(weights)).mean)
    del call.arguments["weights"]
    samples, shape = call.tensors()["points"], tuple(metric.manifold.point_shape)
    leading = tuple(samples.shape[: samples.ndim - len(shape)])
    shares = _shares(weights, leading, samples)
    try:
        batch = np.broadcast_shapes(leading[1:], shares.shape[1:])
    except ValueError:
        batch = (0,)
    if not leading or not leading[0] * math.prod(batch):  # the usual error, or an empty result
        return call.result(metric.fit_mean(on_host(points), on_host(weights)).mean)
    samples, shares = _by_problem(samples, batch, shape), _by_problem(shares, batch, ())
    means = attempt(lambda: _average(metric, samples, shares))
    return call.result((_Mean.apply(metric, samples, shares) if means is None else means).reshape(batch + shape))


def _shares(weights: Any, leading: tuple[int, ...], samples: torch.Tensor) -> torch.Tensor:
    count = leading[0] if leading else 0
    if weights is None or not count:
        return samples.new_full((count,), 1 / max(count, 1), dtype=torch.float64)
    if not is_tensor(weights):
        return like(normalise_weights(weights, count), samples)
    if weights.shape[:1] != (count,) or any_true(~((weights >= 0) & weights.isfinite() & (weights.amax(0) > 0))):
        normalise_weights(on_host(weights), count)
    scaled = weights.double() / constant(weights).amax(0)
    return scaled / scaled.sum(0)


def _by_problem(tensor: torch.Tensor, batch: tuple[int, ...], item_shape: tuple[int, ...]) -> torch.Tensor:
    """(N, B, *item_shape) for B means, or with B = 1 if all share it."""
    own = tensor.shape[1 : tensor.ndim - len(item_shape)]
    if math.prod(own) > 1:
        aligned = tensor.reshape(len(tensor), *(1,) * (len(batch) - len(own)), *own, *item_shape)
        tensor = aligned.expand(len(tensor), *batch, *item_shape)
    return tensor.reshape(len(tensor), -1, *item_shape)


def _average(metric: Any, points: torch.Tensor, weights: torch.Tensor) -> torch.Tensor | None:
    if bare_form(type(metric).fit_mean) is bare_form(IsometricMetric.fit_mean):
        return metric.from_image(metric.metric.mean(metric.to_image(points), weights))
    if bare_form(type(metric).fit_mean) is not bare_form(FlatMetric.fit_mean):
        return None
    return metric.restore(weighted_total(metric.embed(points), weights))


class _Mean(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, metric: RiemannianMetric, points: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        means = None if has_kernels(points) else attempt(lambda: search_on_device(metric, points, weights))
        if means is None:
            result = metric.unchecked.fit_mean(_valid(metric, points), on_host(weights))
            warn_unless_converged(result, len(result.mean) > 1)
            means = wrap(result.mean, points.device)
        context.metric, context.means = metric, means.clone()
        context.save_for_backward(points, weights)
        return means

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> Any:
        metric, (points, weights), means = context.metric, context.saved_tensors, on_host(context.means)
        condition = _by_autograd(metric, points, weights, context.means, context.needs_input_grad[1:])
        condition = condition or _by_differences(metric, _valid(metric, points), on_host(weights), means)
        target = metric.unchecked.riemannian_gradient(on_host(gradient), means)
        limits = _PRECISION**2 * _inner(metric, target, target, means)
        guess = _newton_guess(metric, on_host(points), on_host(weights), means, target) if has_kernels(points) else None
        if guess is None:
            gradients = condition.pull(_solve(metric, condition, target, means, limits))[1:]
        else:
            product, *gradients = condition.pull(guess)
            if (_inner(metric, left := target - product, left, means) > limits).any():
                gradients = condition.pull(guess + _solve(metric, condition, left, means, limits))[1:]
        gradients = [
            (part if is_tensor(part) else wrap(part, given.device)).sum_to_size(given.shape) if want else None
            for part, given, want in zip(gradients, (points, weights), context.needs_input_grad[1:], strict=True)
        ]
        return None, *last_derivatives(gradients, gradient, points, weights)


def _valid(metric: RiemannianMetric, points: torch.Tensor) -> Array:
    is_projected = type(metric.manifold).smooth_projection is not Manifold.smooth_projection
    return on_host(points) if is_projected else metric.manifold.validate(on_host(points))


def _inner(metric: RiemannianMetric, u: Array, v: Array, means: Array) -> Array:
    return per_item(metric.unchecked.inner_product(u, v, means), metric.manifold.point_shape)


def _newton_guess(metric: RiemannianMetric, points: Array, weights: Array, means: Array, target: Array) -> Array | None:
    """u by the Hessian that the search uses, if there is one. That need not be exact, but often is nearly so."""
    if type(metric).working_chart is RiemannianMetric.working_chart or not np.isfinite(target).all():
        return None
    chart: Any = metric.working_chart(means)
    if type(chart).moments is WorkingChart.moments or not hasattr(chart, "from_tangent"):
        return None
    hessian, coords = chart.moments(points, weights).hessian, chart.unchecked.from_tangent(target)
    if hessian is None:
        return None
    if not callable(hessian):
        return chart.unchecked.to_tangent(np.linalg.solve(hessian, coords[..., None])[..., 0])
    lengths = np.linalg.norm(coords, axis=1, keepdims=True) + 1e-300  # the products may be in single precision
    goals = np.full(len(coords), 0.1 * _PRECISION)
    return chart.unchecked.to_tangent(lengths * conjugate_gradients(hessian, coords / lengths, goals)[0])


class _Condition(NamedTuple):
    """The condition of the optimum, to first order."""

    hessian_times: Callable[[Array], Array]
    pull: Callable[[Array], Any]
    """From u: H·u, and the gradients by the points and by the weights."""


def _by_autograd(metric: RiemannianMetric, points: Any, weights: Any, means: Any, wanted: Any) -> _Condition | None:
    inputs = [
        tensor.detach().requires_grad_(want)
        for tensor, want in zip((means, points, weights), (True, *wanted), strict=True)
    ]

    def mean_log() -> torch.Tensor:
        return weighted_total(safe_log(metric, inputs[1], metric.manifold.smooth_projection(inputs[0])), inputs[2])

    def overlap(vectors: Any) -> torch.Tensor:
        return metric.unchecked.inner_product(like(vectors, means), total, means).sum()

    @torch.enable_grad()
    def pull(vectors: Array, count: int = 3) -> Any:
        asked = [tensor for tensor in inputs[:count] if tensor.requires_grad]
        found = iter(torch.autograd.grad(overlap(vectors), asked, retain_graph=True))
        product = -metric.unchecked.riemannian_gradient(on_host(next(found)), on_host(means))
        return product, *[next(found) if tensor.requires_grad else None for tensor in inputs[1:count]]

    with torch.enable_grad():
        total = attempt(mean_log)
        if total is None or attempt(lambda: overlap(0 * means)) is None:
            return None
    return _Condition(lambda vectors: pull(vectors, 1)[0], pull)


def _by_differences(metric: RiemannianMetric, points: Array, weights: Array, means: Array) -> _Condition:
    """Mixed derivatives commute, so one difference along u gives the gradients by all the points."""
    bare, shape = metric.unchecked, metric.manifold.point_shape
    logs = sure_log(metric, points, means, always=True)
    spread = np.sqrt((weights * bare.inner_product(logs, logs, means)).sum(axis=0))
    length = np.maximum(1e-5 * spread, 1e7 * metric.resolution(means))

    def along(function: Callable[[Array], Array], vectors: Array) -> Array:
        norms = np.sqrt(bare.inner_product(vectors, vectors, means))
        steps = per_item(np.where(norms * length > 0, length, 1.0) / np.where(norms > 0, norms, 1.0), shape)
        ahead, behind = (function(metric.manifold.validate(bare.exp(h * vectors, means))) for h in (steps, -steps))
        return (ahead - behind) / (2 * steps)

    def hessian_times(vectors: Array) -> Array:
        change = along(lambda bases: weighted_total(sure_log(metric, points, bases), weights), vectors)
        return -metric.manifold.unchecked.to_tangent(change, means)

    def pull(vectors: Array) -> tuple[Array, ...]:
        pulls = along(lambda ends: sure_log(metric, ends, points), vectors)
        pulls = metric.manifold.unchecked.to_tangent(pulls, points)
        by_points = per_item(weights, shape) * lowered(metric, pulls, points)
        return hessian_times(vectors), by_points, bare.inner_product(vectors, logs, means)

    return _Condition(hessian_times, pull)


def _solve(metric: RiemannianMetric, condition: _Condition, target: Array, means: Array, limits: Array) -> Array:
    """H·u = target at each mean, by conjugate gradients in the metric's own inner product."""
    inner = partial(_inner, metric, means=means)
    solution, residual, direction = np.zeros(target.shape), target, target
    squares = inner(target, target)
    for _ in range(2 * metric.manifold.dim + 20):
        if not (active := squares > limits).any():
            return solution + 0 * target  # a gradient that is NaN stays so
        product = condition.hessian_times(direction)
        bends = inner(direction, product)
        if not (bends[active] > 1e-9 * inner(direction, direction)[active]).all():
            break
        steps = active * squares / np.where(active, bends, 1.0)
        solution, residual = solution + steps * direction, residual - steps * product
        squares, before = inner(residual, residual), squares
        direction = residual + active * squares / np.where(active, before, 1.0) * direction
    raise ValueError(
        f"The mean has no derivative under {metric!r}: the variance is flat or not smooth there, so the points "
        "are spread too widely to have one mean. Detach it, or leave out the farthest points."
    )
