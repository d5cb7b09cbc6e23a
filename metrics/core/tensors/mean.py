"""The mean of tensors, differentiated at its optimum.

There Σ wᵢ·log(xᵢ, mean) is zero. So a gradient g by the mean gives, for H·u = g with the Hessian H of half the
variance, the gradient of ⟨u, Σ wᵢ·log(xᵢ, mean)⟩ by the points and the weights.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from geodesica._arrays import any_true, constant, is_tensor, like, on_host
from geodesica._formulas.autograd import has_kernels, last_derivatives, wrap
from geodesica._typing import Array
from geodesica.manifolds.arrays import per_item
from geodesica.manifolds.checking import bare_form
from geodesica.manifolds.tensors import TensorCall, attempt
from geodesica.metrics.core.flat import FlatMetric
from geodesica.metrics.core.logs import safe_log, sure_log
from geodesica.metrics.core.means.samples import normalise_weights
from geodesica.metrics.core.means.search import warn_unless_converged
from geodesica.metrics.core.metric import RiemannianMetric
from geodesica.metrics.core.tensors.device_search import search_on_device, weighted_total
from geodesica.metrics.core.tensors.plain import lowered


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
        return samples.new_full((count,), 1 / max(count, 1))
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
    if bare_form(type(metric).fit_mean) is not bare_form(FlatMetric.fit_mean):
        return None
    return metric.restore(weighted_total(metric.embed(points), weights))


class _Mean(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, metric: RiemannianMetric, points: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        means = None if has_kernels(points) else attempt(lambda: search_on_device(metric, points, weights))
        if means is None:
            valid = metric.manifold.validate(on_host(points))  # a user's manifold has not projected them yet
            result = metric.unchecked.fit_mean(valid, on_host(weights))
            warn_unless_converged(result, len(result.mean) > 1)
            means = wrap(result.mean, points.device)
        context.metric = metric
        context.save_for_backward(points, weights)
        context.means = means.clone()
        return means

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> Any:
        metric, (points, weights), means = context.metric, context.saved_tensors, context.means
        try:
            condition = _by_autograd(metric, points, weights, means)
        except _NeedsArrays:
            condition = _by_differences(metric, *map(on_host, (points, weights, means)))
        target = metric.unchecked.riemannian_gradient(on_host(gradient), on_host(means))
        by_points, by_weights = condition.pull(_solve(metric, condition, target, on_host(means)))
        gradients = [
            (part if is_tensor(part) else wrap(part, given.device)).sum_to_size(given.shape)
            for part, given in [(by_points, points), (by_weights, weights)]
        ]
        return None, *last_derivatives(gradients, gradient, points, weights)


class _Condition(NamedTuple):
    """The condition of the optimum, to first order."""

    hessian_times: Callable[[Array], Array]
    pull: Callable[[Array], Any]
    """From u, the gradients by the points and the weights."""
    precision: float


class _NeedsArrays(Exception):
    pass


def _by_autograd(metric: RiemannianMetric, points: Any, weights: Any, means: Any) -> _Condition:
    inputs = [tensor.detach().requires_grad_() for tensor in (points, weights, means)]

    def mean_log() -> torch.Tensor:
        return weighted_total(safe_log(metric, inputs[0], metric.manifold.smooth_projection(inputs[2])), inputs[1])

    def overlap(vectors: Any) -> torch.Tensor:
        return metric.unchecked.inner_product(like(vectors, means), total, means).sum()

    with torch.enable_grad():
        total = attempt(mean_log)
        if total is None or attempt(lambda: overlap(means * 0)) is None:
            raise _NeedsArrays

    @torch.enable_grad()
    def hessian_times(vectors: Array) -> Array:
        (slopes,) = torch.autograd.grad(overlap(vectors), inputs[2], retain_graph=True)
        return -metric.unchecked.riemannian_gradient(on_host(slopes), on_host(means))

    @torch.enable_grad()
    def pull(vectors: Array) -> Any:
        return torch.autograd.grad(overlap(vectors), inputs[:2])

    return _Condition(hessian_times, pull, 1e-10)


def _by_differences(metric: RiemannianMetric, points: Array, weights: Array, means: Array) -> _Condition:
    """Mixed derivatives commute, so one difference along u gives the gradients by all the points."""
    bare, shape, points = metric.unchecked, metric.manifold.point_shape, metric.manifold.validate(points)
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

    def pull(vectors: Array) -> tuple[Array, Array]:
        pulls = along(lambda ends: sure_log(metric, ends, points), vectors)
        pulls = metric.manifold.unchecked.to_tangent(pulls, points)
        return per_item(weights, shape) * lowered(metric, pulls, points), bare.inner_product(vectors, logs, means)

    return _Condition(hessian_times, pull, 1e-8)


def _solve(metric: RiemannianMetric, condition: _Condition, target: Array, means: Array) -> Array:
    """H·u = target at each mean, by conjugate gradients in the metric's own inner product."""

    def inner(u: Array, v: Array) -> Array:
        return per_item(metric.unchecked.inner_product(u, v, means), metric.manifold.point_shape)

    solution, residual, direction = np.zeros(target.shape), target, target
    squares = inner(target, target)
    limits = condition.precision**2 * squares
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
