"""The one route that a call with tensors takes, for any metric.

Its method is run on the tensors as it stands. If it takes NumPy arrays only, it gets those, and the gradient comes from
the metric's `log` or from differences.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from geodesica._arrays import any_true, is_tensor, on_host
from geodesica._formulas.autograd import on_host_with_gradient
from geodesica._formulas.matrices import first_order
from geodesica._formulas.special import root
from geodesica._typing import Shape
from geodesica.manifolds import InvalidPointError
from geodesica.manifolds.arrays import flatten_items
from geodesica.manifolds.checking import Method, bare_form, has_checks
from geodesica.manifolds.tensors import TensorCall, attempt
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.logs import except_at
from geodesica.metrics.core.metric import RiemannianMetric
from geodesica.metrics.core.tensors.mean import tensor_mean
from geodesica.metrics.core.tensors.plain import linearised_by_differences, linearised_squared_dist


def call_metric(metric: RiemannianMetric, method: Method, arguments: dict[str, Any], rooted: bool = False) -> Any:
    """A method, checked or not, on arguments by name. `rooted` asks for the square root of its result."""
    name, bare = method.__name__, partial(bare_form(method), metric)
    if name == "chart":
        return TensorChart(metric, arguments["base_point"], bare)
    if name == "pairwise_dist":
        return _pairwise_dist(metric, **arguments)
    if name == "mean":  # a user's closed form
        return tensor_mean(metric, arguments["points"], arguments.get("weights"))
    call = TensorCall(metric.manifold, arguments)
    if name == "dist":  # a user's own, whose square has a derivative everywhere
        return call.result(root(_run(metric, "squared_dist", lambda a, b: bare(a, b) ** 2, None, call)))
    result = _run(metric, name, bare, partial(method, metric) if has_checks(method) else None, call)
    return call.result(root(result) if rooted else result)


def call_named(owner: RiemannianMetric | Chart, name: str, **arguments: Any) -> Any:
    """`owner.name(…)` with a gradient, also where the method is a user's own, in NumPy."""
    method = getattr(type(owner), name)
    return call_chart(owner, method, arguments) if isinstance(owner, Chart) else call_metric(owner, method, arguments)


def call_chart(chart: Chart, method: Method, arguments: dict[str, Any]) -> Any:
    """A method of a chart whose base point is a NumPy array."""
    call = TensorCall(chart.manifold, {**arguments, "base_point": chart.base_point})

    def function(checking: Method, given: Any, base: Any) -> Any:
        return checking(chart, given)

    bare = partial(function, bare_form(method))
    checking = partial(function, method) if has_checks(method) else None
    return call.result(_run(chart.metric, method.__name__, bare, checking, call))


def _run(metric: RiemannianMetric, name: str, bare: Method, checking: Method | None, call: TensorCall) -> Any:
    """`checking` is the method with its own checks, if it has any."""
    if call.has_kernels and not call.needs_gradient:
        with suppress(Exception):  # the error comes again below, unless the metric itself holds tensors
            return checking(*map(on_host, call.arguments.values())) if checking else bare(*call.arrays().values())
    tensors, checking = call.tensors().values(), checking or bare
    if name == "squared_dist":
        result = attempt(lambda: _squared_dist(bare, call.item_shape("a"), *tensors))
        linearised = partial(linearised_squared_dist, metric, checking)
    else:
        result = attempt(lambda: bare(*tensors))
        linearised = partial(linearised_by_differences, metric, name, checking, call)
    if result is None:
        return on_host_with_gradient(linearised, None, *tensors)
    if name in ("exp", "log") and any_true(~result.detach().sum().isfinite()):
        with suppress(RuntimeError, TypeError):
            checking(*call.arrays().values())  # it may have an error for this
    return result


def _squared_dist(bare: Method, shape: Shape, a: Any, b: Any) -> Any:
    """The gradient at zero is zero. A square of a root or of an arc cosine makes it NaN, as a trial shows."""
    squares = bare(a, b)
    if not squares.requires_grad or not any_true(zero := squares == 0):
        return squares
    ends = [end.detach().expand(*zero.shape, *shape)[zero].requires_grad_() for end in (a, b)]
    if all(part.isfinite().all() for part in torch.autograd.grad(bare(*ends).sum(), ends, materialize_grads=True)):
        return squares
    flat = first_order(squares, 0 * flatten_items(a - b, shape).sum(-1))
    return except_at(zero, flat, bare, a, b, shape)


def _pairwise_dist(metric: RiemannianMetric, X: Any, Y: Any = None) -> Any:
    def samples(points: Any, name: str) -> Any:
        if is_tensor(points) and points.ndim == len(metric.manifold.point_shape) + 1:
            return points
        return metric.manifold.validate_samples(on_host(points), name)

    X = samples(X, "X")
    try:
        distances: Any = metric.dist(X[:, None], X if Y is None else samples(Y, "Y"))
    except InvalidPointError as error:
        raise InvalidPointError("X" if error.name == "a" else "Y", error.index[:1], error.cause) from None
    return distances if Y is not None else (upper := distances.triu(1)) + upper.T


class TensorChart:
    """A chart at a tensor, through which gradients flow to the base point too. Other members are those for NumPy."""

    def __init__(self, metric: RiemannianMetric, base_point: Any, build: Callable[[Any], Chart] | None = None) -> None:
        self.metric, self.manifold, self.dim, self.base_point = metric, metric.manifold, metric.manifold.dim, base_point
        self._build = build or metric.unchecked.chart
        with torch.no_grad():
            TensorCall(self.manifold, {"base_point": base_point}).tensors()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._build(self.manifold.validate(on_host(self.base_point), "base_point")), name)

    @property
    def unchecked(self) -> "TensorChart":
        return self

    def to_coords(self, points: Any) -> Any:
        return self._call("to_coords", points=points)

    def from_coords(self, coords: Any) -> Any:
        return self._call("from_coords", coords=coords)

    def to_tangent(self, coords: Any) -> Any:
        return self._call("to_tangent", coords=coords)

    def from_tangent(self, tangent_vec: Any) -> Any:
        return self._call("from_tangent", tangent_vec=tangent_vec)

    def _call(self, name: str, **argument: Any) -> Any:
        # A chart is built for each call, so that each has a graph of its own and sees the base point as it is now.
        def bare(given: Any, base: Any) -> Any:
            return getattr(self._build(base).unchecked, name)(given)

        def checking(given: Any, base: Any) -> Any:
            return getattr(self._build(self.manifold.validate(base, "base_point")), name)(given)

        call = TensorCall(self.manifold, {**argument, "base_point": self.base_point})
        return call.result(_run(self.metric, name, bare, checking, call))
