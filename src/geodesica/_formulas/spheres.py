"""Unit vectors. Coordinates at a base are the last entries after the reflection that takes it onto the first axis."""

import math
from collections.abc import Sequence

import numpy as np

from geodesica._arrays import any_true, like, namespace
from geodesica._formulas.acceleration import Linearised, accelerated, first_of
from geodesica._formulas.rows import dot
from geodesica._formulas.special import angle_over_sine, sinc, versine_ratio
from geodesica._kernels.sphere import sphere_pullbacks, spheres
from geodesica._kernels.sphere.spheres import COORDS, TANGENT
from geodesica._typing import Array


@accelerated(spheres.length_errors)
def length_errors(vectors: Array) -> Array:
    return abs(dot(vectors, vectors)[..., 0] ** 0.5 - 1)


@accelerated(first_of(spheres.normalise))
def normalise(vectors: Array) -> Array:
    return vectors / dot(vectors, vectors) ** 0.5


@accelerated(first_of(spheres.tangent_parts))
def tangent_parts(vectors: Array, bases: Array) -> Array:
    return vectors - dot(vectors, bases) * bases


def _side(bases: Array) -> Array:
    return 1 - 2 * namespace(bases).signbit(bases[..., :1])


@accelerated(spheres.lift)
def lift(coords: Array, bases: Array) -> Array:
    """The tangent vectors with these coordinates."""
    side, along = _side(bases), dot(coords, bases[..., 1:])
    rest = side * (coords - along / (1 + side * bases[..., :1]) * bases[..., 1:])
    return namespace(rest).concat([-along, rest], axis=-1)


def lower(vectors: Array, bases: Array) -> Array:
    """The inverse of `lift`."""
    bases = like(bases, vectors)
    side = _side(bases)
    radial = namespace(bases).linalg.vecdot(vectors, bases)[..., None]
    along = (radial + side * vectors[..., :1]) / (1 + side * bases[..., :1])
    return side * (vectors[..., 1:] - along * bases[..., 1:])


def _in_tangent_layout(*arguments: object) -> bool:
    return len(arguments) == 2


@accelerated(first_of(spheres.exp), sphere_pullbacks.linearised_exp, _in_tangent_layout)
def exp(vectors: Array, bases: Array, layout: int = TANGENT) -> Array:
    if layout == COORDS:
        return exp(lift(vectors, bases), bases)
    vectors = tangent_parts(vectors, bases)
    squares = dot(vectors, vectors)
    return (1 - squares * versine_ratio(squares)) * bases + sinc(squares) * vectors


@accelerated(first_of(spheres.log), sphere_pullbacks.linearised_log, _in_tangent_layout)
def log(points: Array, bases: Array, layout: int = TANGENT) -> Array:
    """To the antipode it follows the first axis."""
    if layout == COORDS:
        return lower(log(points, bases), bases)
    xp, cosines = namespace(points), dot(points, bases)
    across = tangent_parts(points - _side(cosines) * bases, bases)  # taking off the nearer pole is exact close to it
    squares = dot(across, across)
    vectors = angle_over_sine(squares, cosines) * across
    if any_true(opposite := (squares == 0) & (cosines < 0)):
        half_turn = like(math.pi * np.eye(1, bases.shape[-1] - 1)[0], bases)
        vectors = xp.where(opposite, lift(half_turn, bases), vectors)
    return vectors


def _linearised_squared_angles(a: Array, b: Array) -> Linearised:
    def pullback(gradient: Array, wanted: Sequence[bool]) -> list[Array | None]:
        ends = zip([(b, a), (a, b)], wanted, strict=True)
        return [-2 * gradient[..., None] * spheres.log(*pair)[0] if want else None for pair, want in ends]

    return spheres.squared_angles(a, b)[0], pullback


@accelerated(first_of(spheres.squared_angles), _linearised_squared_angles)
def squared_angles(a: Array, b: Array) -> Array:
    vectors = log(a, b)
    return dot(vectors, vectors)[..., 0]


@accelerated(first_of(spheres.transport))
def transport(vectors: Array, bases: Array, ends: Array) -> Array:
    """Reflect across the midpoint of the arc."""
    middles = exp(0.5 * log(ends, bases), bases)
    return vectors - 2 * dot(vectors, middles) * middles
