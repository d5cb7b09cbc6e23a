"""Several angles at once."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodesica._arrays import any_true, constant, is_tensor, namespace, zeros
from geodesica._typing import Array
from geodesica.manifolds.arrays import as_finite, positive_integer
from geodesica.manifolds.base import Manifold
from geodesica.manifolds.checking import checked

_MOST_TURNS = 4
_TURN, _REST_OF_TURN = 6.28125, 0.001935307179586477  # multiples of the first are exact


def wrapped(angles: Array) -> Array:
    """The same angles, from −π to π."""
    return angles - math.tau * (constant(angles) / math.tau).round()


def angle_gaps(a: Array, b: Array) -> Array:
    """a − b, from −π to π."""
    gaps = a - b
    turns = (constant(gaps) / math.tau).round()
    result = gaps - math.tau * turns
    if not any_true((abs(result) < 1e-4) & (turns != 0)):
        return result
    back = gaps - a  # close angles on either side of the seam need what the subtraction has rounded off
    return gaps - _TURN * turns - _REST_OF_TURN * turns + constant((a - (gaps - back)) - (b + back))


class Torus(Manifold):
    """The torus: several angles in radians, such as a protein's dihedral angles, phases or times of day.

    Angles a whole turn apart are the same, and results lie from −π to π. Angles of more than four turns are taken for
    degrees and refused. `random_point` is uniform. Its metric is `Euclidean`.

    Args:
        d: The number of angles. Points have shape (d,).
    """

    may_have_holes = False

    def __init__(self, d: int) -> None:
        self.dim = positive_integer(d, "d")
        self.point_shape = (self.dim,)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dim})"

    def projection(self, array: ArrayLike) -> Array:
        """The same angles, from −π to π."""
        return wrapped(as_finite(array, "array", self.point_shape))

    @checked
    def to_tangent(self, array: Array, base_point: Array) -> Array:
        """Every vector is tangent."""
        return array + zeros(base_point.shape, array)

    @checked
    def tangent_basis(self, base_point: Array) -> Array:
        """The unit vectors along the axes."""
        return np.broadcast_to(np.eye(self.dim), (*base_point.shape, self.dim))

    @checked
    def random_point(self, n_samples: int = 1, random_state: Any = None) -> Array:
        return random_state.uniform(-math.pi, math.pi, (n_samples, self.dim))

    def defect(self, array: Array, dtype: np.dtype[Any]) -> Array:
        within = abs(array) <= _MOST_TURNS * math.tau
        if not is_tensor(array) and within.all():
            return np.zeros(array.shape[:-1])
        return namespace(array).where(within.all(-1), 0.0, math.inf)

    def diagnose(self, point: Array) -> str:
        return (
            f"has the angle {point[abs(point).argmax()]:.6g}, which is over {_MOST_TURNS} turns in radians. "
            "Convert degrees with np.radians, or wrap radians with manifold.projection(point)."
        )

    def tangent_defect(self, vectors: Array, base_point: Array) -> Array:
        return np.zeros(())
