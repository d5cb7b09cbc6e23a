"""Probability vectors."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodesica._arrays import constant, is_tensor, like, namespace, zeros
from geodesica._typing import Array
from geodesica.manifolds.arrays import InvalidPointError, as_finite, first_false, positive_integer
from geodesica.manifolds.base import Manifold
from geodesica.manifolds.checking import checked


def _sums(array: Array) -> Array:
    return array @ like(np.ones(array.shape[-1]), array)  # NumPy is slow to reduce along a short last axis


class Simplex(Manifold):
    """The open probability simplex: positive numbers that sum to 1, such as histograms and compositional data.

    The entries of a tangent vector sum to 0. `random_point` is uniform. Its metric is `FisherSimplex`.

    Args:
        d: The dimension, which is one less than the number of categories. Points have shape (d + 1,).

    Examples:
        >>> from geodesica.manifolds import Simplex
        >>> Simplex(2).projection([10, 30, 60]).round(6).tolist()  # from counts
        [0.1, 0.3, 0.6]
    """

    tolerance = 1e-3
    may_have_holes = False

    def __init__(self, d: int) -> None:
        self.dim = positive_integer(d, "d")
        self.point_shape = (self.dim + 1,)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dim})"

    def projection(self, array: ArrayLike) -> Array:
        """The shares of counts or amounts. An entry that is not positive counts as 1e-12 of the largest."""
        amounts = as_finite(array, "array", self.point_shape)
        largest = abs(amounts).max(axis=-1)
        if not largest.all():
            raise InvalidPointError("array", first_false(largest > 0), "is zero, so it has no shares. Leave it out.")
        amounts = amounts / largest[..., None]
        amounts = np.where(amounts > 0, amounts, 1e-12)
        return amounts / _sums(amounts)[..., None]

    @checked
    def to_tangent(self, array: Array, base_point: Array) -> Array:
        """Each vector less its mean."""
        return array - _sums(array)[..., None] / (self.dim + 1) + zeros(base_point.shape, array)

    @checked
    def random_point(self, n_samples: int = 1, random_state: Any = None) -> Array:
        return random_state.dirichlet(np.ones(self.dim + 1), n_samples)

    def defect(self, array: Array, dtype: np.dtype[Any]) -> Array:
        with np.errstate(all="ignore"):
            gaps, positive = abs(_sums(array) - 1), array > 0
        if not is_tensor(array) and positive.all():
            return np.asarray(gaps)
        return namespace(array).where(positive.all(-1), gaps, math.inf)

    def snap(self, points: Array, rounded: Array) -> Array:
        return self.smooth_projection(points)

    def smooth_projection(self, points: Array) -> Array:
        """A shift of all entries or, where small ones would feel that, a rescaling with the derivative of a shift."""
        xp, sums = namespace(points), _sums(points)[..., None]
        shifts = (sums - 1) / (self.dim + 1)
        shifted, harmless = points - shifts, abs(shifts) < 1e-3 * xp.amin(points, -1)[..., None]
        return xp.where(harmless, shifted, constant(points / sums) + (shifted - constant(shifted)))

    def diagnose(self, point: Array) -> str:
        if (least := point.min()) < 0:
            return f"is not a probability vector: entry {point.argmin()} is negative ({least:.3g}). Leave it out."
        if abs(point.sum() - 1) > self.tolerance:
            return (
                f"is not a probability vector: its entries sum to {point.sum():.6g}, not 1. "
                "Turn counts or percentages into shares with manifold.projection(point)."
            )
        return (
            f"lies on the edge of the simplex: entry {point.argmin()} is 0. Add half a count to every entry, "
            "or move it just inside with manifold.projection(point)."
        )
