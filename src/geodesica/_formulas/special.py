"""Scalar functions that several geometries share, accurate over their whole range, and so are their derivatives."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from geodesica._arrays import namespace
from geodesica._formulas.acceleration import Linearised, accelerated
from geodesica._typing import Array

_SMALL, _TERMS = 1e-2, range(8)


def log_sinhc(x: Array) -> Array:
    """log(sinh x / x), for constants."""
    xp, size = namespace(x), abs(x) + 1e-300
    return size + xp.log(xp.expm1(-2 * size) / (-2 * size))


def _linearised_root(squares: Array) -> Linearised:
    roots = np.sqrt(squares)
    slopes = 0.5 / np.where(roots > 0, roots, np.inf)
    return roots, lambda gradient, _: [gradient * slopes]


@accelerated(np.sqrt, _linearised_root)
def root(squares: Array) -> Array:
    """The square root, with the gradient 0 at 0, where a distance is least."""
    xp = namespace(squares)
    return xp.where(squares == 0, 0.0, xp.sqrt(squares + (squares == 0)))


def _even(squares: Array, function: Callable[[Array], Array], series: Sequence[float]) -> Array:
    """A function of θ, from θ². Each branch gets a harmless argument where the other holds, or its gradient is NaN."""
    xp, small = namespace(squares), squares < _SMALL
    near, total = xp.where(small, squares, 0.0), series[-1]
    for coefficient in series[-2::-1]:
        total = total * near + coefficient
    return xp.where(small, total, function(xp.sqrt(xp.where(small, 1.0, squares))))


def _sine_series(order: int) -> list[float]:
    return [(-1) ** k / math.factorial(2 * k + order) for k in _TERMS[:6]]


def sinc(squares: Array) -> Array:
    """sin θ / θ."""
    return _even(squares, lambda angles: namespace(angles).sin(angles) / angles, _sine_series(1))


def versine_ratio(squares: Array) -> Array:
    """(1 − cos θ) / θ²."""
    return 0.5 * sinc(0.25 * squares) ** 2


def sine_remainder(squares: Array) -> Array:
    """(θ − sin θ) / θ³."""
    return _even(squares, lambda angles: (angles - namespace(angles).sin(angles)) / angles**3, _sine_series(3))


def angle_over_sine(squares: Array, cosines: Array) -> Array:
    """atan2(s, c) / s, from s² and c. Where s is 0 and c negative it is finite, and means nothing."""
    xp, small = namespace(squares), (squares < _SMALL * cosines**2) & (cosines > 0)
    near, sines = xp.where(small, cosines, 1.0), xp.sqrt(xp.where(small | (squares == 0), 1.0, squares))
    ratios = xp.where(small, squares, 0.0) / near**2
    total = ratios * 0
    for k in _TERMS[::-1]:
        total = 1 / (2 * k + 1) - ratios * total
    return xp.where(small, total / near, xp.atan2(sines, cosines) / sines)
