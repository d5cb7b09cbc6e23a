"""Checked samples and weights, laid out for many means at once."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array, Shape
from geodesica.manifolds import Manifold
from geodesica.manifolds.arrays import as_real, first_false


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


class Samples(NamedTuple):
    """Points (N, B, *point_shape) and weights (N, B) for the B = prod(batch) means. Axes of length 1 broadcast."""

    points: Array
    weights: Array
    batch: Shape
    given_weights: Array | None

    @classmethod
    def check(cls, manifold: Manifold, points: ArrayLike, weights: ArrayLike | None) -> "Samples":
        array, point_shape = manifold.validate(points), tuple(manifold.point_shape)
        leading = array.shape[: array.ndim - len(point_shape)]
        if not leading or not leading[0]:
            raise ValueError(f"A mean needs at least one sample along axis 0, but points has shape {array.shape}.")
        given = None if weights is None else normalise_weights(weights, leading[0])
        shares = np.full(1, 1 / leading[0]) if given is None else given
        try:
            batch = np.broadcast_shapes(leading[1:], shares.shape[1:]) if shares.ndim > 1 else leading[1:]
        except ValueError:
            raise ValueError(f"weights of shape {shares.shape} do not match points of shape {array.shape}.") from None
        return cls(_by_problem(array, batch, point_shape), _by_problem(shares, batch, ()), batch, given)


def _by_problem(array: Array, batch: Shape, item_shape: Shape) -> Array:
    own = array.shape[1 : array.ndim - len(item_shape)]
    if math.prod(own) == 1:
        return array.reshape(len(array), 1, *item_shape)
    aligned = array.reshape(len(array), *(1,) * (len(batch) - len(own)), *own, *item_shape)
    return np.broadcast_to(aligned, (len(array), *batch, *item_shape)).reshape(
        len(array), math.prod(batch), *item_shape
    )
