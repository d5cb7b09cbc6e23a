"""The checks of a mean's arguments, which also lay them out for many means at once."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array, Shape
from geodesica.manifolds import Manifold
from geodesica.manifolds.arrays import as_real, first_false, positive_integer, positive_number
from geodesica.manifolds.checking import Method, pair
from geodesica.metrics.core.means.search import MAX_ITER, TOLERANCE, MeanResult, warn_unless_converged

Fit = Callable[..., MeanResult]


def check_weights(weights: ArrayLike, name: str, offset: int = 0) -> Array:
    """Finite weights that are not negative. `offset` is the index of the first, if they are part of more."""
    array = as_real(weights, name)
    valid = (array >= 0) & (array < np.inf)
    if not valid.all():
        index = first_false(valid)
        place = ", ".join(map(str, (offset + index[0], *index[1:])))
        raise ValueError(
            f"{name}[{place}] is {array[index]}, but weights must be finite and not negative. "
            "Give a sample the weight 0 to leave it out."
        )
    return array


def normalise_weights(weights: ArrayLike, count: int, name: str = "weights") -> Array:
    """Weights of shape (count, ...), scaled to sum to 1 along axis 0."""
    array = as_real(weights, name)
    if array.shape[:1] != (count,):
        raise ValueError(f"{name} must give one weight for each of the {count} samples, but has shape {array.shape}.")
    largest = check_weights(array, name).max(axis=0)
    if not largest.all():
        place = f" for mean {first_false(largest > 0)}" if array.ndim > 1 else ""
        raise ValueError(f"{name} are all zero{place}. Give at least one sample a positive weight.")
    scaled = array / largest
    scaled /= scaled.sum(axis=0)
    return scaled


@overload
def checked_mean(method: Fit, /) -> Fit: ...
@overload
def checked_mean(*, fused: Method) -> Callable[[Fit], Fit]: ...
def checked_mean(method: Fit | None = None, /, *, fused: Method | None = None) -> Method:
    """Decorate an override of `fit_mean`, so that it gets valid arrays, laid out for B means at once.

    Args:
        method: It gets valid points (N, B, *point_shape), weights (N, B) whose columns sum to 1 or None for equal ones,
            and `init` (B, *point_shape) or None. Axes of length 1 broadcast. Each field of its result has B entries.
        fused: A function that is tried first, on the points and weights as they were given, unless there is an `init`.
            It returns a `MeanResult`, or None to go on.

    Returns:
        The method with its checks or, without `method`, a decorator.
    """
    if method is None:
        return partial(checked_mean, fused=fused)

    def checking(
        self: Any,
        points: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        init: ArrayLike | None = None,
        tol: float = TOLERANCE,
        max_iter: int = MAX_ITER,
    ) -> MeanResult:
        if tol is not TOLERANCE or max_iter is not MAX_ITER:
            tol, max_iter = positive_number(tol, "tol"), positive_integer(max_iter, "max_iter")
        if fused and init is None and (result := fused(self, points, weights)):
            return result
        samples, shares, batch = _laid_out(self.manifold, points, weights)
        shape, start = tuple(self.manifold.point_shape), None
        if init is not None:
            start = self.manifold.validate(init, "init")
            if start.shape not in (shape, batch + shape):
                raise ValueError(f"init must have the shape {batch + shape} of the mean, not {start.shape}.")
            start = np.broadcast_to(start, batch + shape).reshape(-1, *shape)
        if not math.prod(batch):
            return MeanResult(np.empty(batch + shape), *(np.empty(batch, kind) for kind in (float, float, int, bool)))
        result = method(self, samples, shares, init=start, tol=tol, max_iter=max_iter)
        warn_unless_converged(result, bool(batch))
        return MeanResult(*[part.reshape(batch + part.shape[1:])[()] for part in result])

    return pair(checking, method)


def heaviest(points: Array, weights: Array) -> Array:
    """For each mean, the sample with most weight."""
    return points[weights.argmax(axis=0), np.arange(points.shape[1])]


def _laid_out(manifold: Manifold, points: ArrayLike, weights: ArrayLike | None) -> tuple[Array, Array | None, Shape]:
    """The points, the weights, and the shape over which the means are asked for."""
    array, point_shape = manifold.validate(points), tuple(manifold.point_shape)
    leading = array.shape[: array.ndim - len(point_shape)]
    if not leading or not leading[0]:
        raise ValueError(f"A mean needs at least one sample along axis 0, but points has shape {array.shape}.")
    if weights is None:
        return _by_problem(array, leading[1:], point_shape), None, leading[1:]
    shares = normalise_weights(weights, leading[0])
    try:
        batch = np.broadcast_shapes(leading[1:], shares.shape[1:]) if shares.ndim > 1 else leading[1:]
    except ValueError:
        raise ValueError(f"weights of shape {shares.shape} do not match points of shape {array.shape}.") from None
    return _by_problem(array, batch, point_shape), _by_problem(shares, batch, ()), batch


def _by_problem(array: Array, batch: Shape, item_shape: Shape) -> Array:
    own = array.shape[1 : array.ndim - len(item_shape)]
    if math.prod(own) == 1:
        return array.reshape(len(array), 1, *item_shape)
    aligned = array.reshape(len(array), *(1,) * (len(batch) - len(own)), *own, *item_shape)
    return np.broadcast_to(aligned, (len(array), *batch, *item_shape)).reshape(
        len(array), math.prod(batch), *item_shape
    )
