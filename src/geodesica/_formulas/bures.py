"""Optimal transport between centred normal laws."""

from collections.abc import Sequence

import numpy as np

from geodesica._arrays import namespace
from geodesica._formulas.acceleration import Linearised, accelerated
from geodesica._formulas.matrices import cholesky, congruence, polar_factor, symmetric_part
from geodesica._formulas.spectral import log_frame
from geodesica._kernels.spd import bures
from geodesica._typing import Array


def weigh(vectors: Array, bases: Array, power: float) -> Array:
    """Multiply entry (i, j) in the eigenbasis of the base by (2λi + 2λj)^power."""

    def gain(x: Array, y: Array) -> Array:
        return (2 * namespace(x).exp(x) + 2 * namespace(x).exp(y)) ** power

    return log_frame(bases).weigh(vectors, gain)


def _inner_product_in_frame(u: Array, v: Array, bases: Array) -> Array:
    frame = bures.eigenframe(bases)
    left = frame.enter(u)
    return np.einsum("...ij,...ij", left * (0.5 / frame.sums), left if v is u else frame.enter(v))


@accelerated(_inner_product_in_frame)
def inner_product(u: Array, v: Array, bases: Array) -> Array:
    return (u * weigh(v, bases, -1)).sum((-2, -1))


def _displacement(points: Array, factors: Array) -> Array:
    """From a square root of the base to the nearest square root of the point."""
    own = cholesky(points)
    return own @ polar_factor(own.mT @ factors) - factors


def _linearised_squared_distance(a: Array, b: Array) -> Linearised:
    def slope(here: Array, there: Array) -> Array:
        """The identity less the optimal map."""
        frame = bures.eigenframe(here)
        return frame.leave(frame.enter(bures.log_map(there, here)) / -frame.sums)

    def pullback(gradient: Array, wanted: Sequence[bool]) -> list[Array | None]:
        ends = zip([(a, b), (b, a)], wanted, strict=True)
        return [gradient[..., None, None] * slope(*pair) if want else None for pair, want in ends]

    return bures.squared_distance(a, b), pullback


@accelerated(bures.squared_distance, _linearised_squared_distance)
def squared_distance(a: Array, b: Array) -> Array:
    return (_displacement(a, cholesky(b)) ** 2).sum((-2, -1))


@accelerated(bures.log_map)
def log_map(points: Array, bases: Array) -> Array:
    factors = cholesky(bases)
    return 2 * symmetric_part(_displacement(points, factors) @ factors.mT)


@accelerated(bures.exp_map)
def exp_map(vectors: Array, bases: Array) -> Array:
    """base + vector + L·base·L, where L·base + base·L = vector."""
    return symmetric_part(bases + vectors) + congruence(2 * weigh(vectors, bases, -1), bases)


def _geodesic_by_lifts(a: Array, b: Array, t: Array) -> Array:
    frame = bures.eigenframe(a)
    return bures.displace(t[..., None, None] * bures.lifts(b, frame), frame)


@accelerated(_geodesic_by_lifts)
def geodesic(a: Array, b: Array, t: Array) -> Array:
    factors = cholesky(a)
    moved = factors + t[..., None, None] * _displacement(b, factors)
    return symmetric_part(moved @ moved.mT)
