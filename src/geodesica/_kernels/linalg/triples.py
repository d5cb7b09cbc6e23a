"""Three-dimensional algebra inside kernels: a vector is a tuple of three numbers, and a matrix a tuple of three rows.

Rotations (k = 3) and rigid transforms (k = 4) are stored as flattened stacks of k×k matrices.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from geodesica._kernels.runtime.jit import helper, inline
from geodesica._typing import Array

Vector: TypeAlias = Any
Matrix: TypeAlias = Any


@inline
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def scaled(factor: float, a: Vector) -> Vector:
    return factor * a[0], factor * a[1], factor * a[2]


@inline
def plus(a: Vector, factor: float, b: Vector) -> Vector:
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@inline
def apply(m: Matrix, a: Vector) -> Vector:
    return dot(m[0], a), dot(m[1], a), dot(m[2], a)


@inline
def apply_transpose(m: Matrix, a: Vector) -> Vector:
    return plus(plus(scaled(a[0], m[0]), a[1], m[1]), a[2], m[2])


@inline
def transpose(m: Matrix) -> Matrix:
    return (m[0][0], m[1][0], m[2][0]), (m[0][1], m[1][1], m[2][1]), (m[0][2], m[1][2], m[2][2])


@inline
def product(a: Matrix, b: Matrix) -> Matrix:
    return apply_transpose(b, a[0]), apply_transpose(b, a[1]), apply_transpose(b, a[2])


@inline
def read(values: Array, start: int, step: int) -> Vector:
    return values[np.uintp(start)], values[np.uintp(start + step)], values[np.uintp(start + 2 * step)]


@inline
def write(values: Array, start: int, step: int, a: Vector) -> None:
    values[np.uintp(start)], values[np.uintp(start + step)], values[np.uintp(start + 2 * step)] = a


@inline
def rotation_at(stack: Array, index: int, k: int) -> Matrix:
    start = index * k * k
    return read(stack, start, 1), read(stack, start + k, 1), read(stack, start + 2 * k, 1)


@inline
def translation_at(stack: Array, index: int, k: int) -> Vector:
    return read(stack, index * 16 + 3, 4) if k == 4 else (0.0, 0.0, 0.0)


@inline
def store(stack: Array, index: int, k: int, block: Matrix, column: Vector, corner: float) -> None:
    start = index * k * k
    write(stack, start, 1, block[0])
    write(stack, start + k, 1, block[1])
    write(stack, start + 2 * k, 1, block[2])
    if k == 4:
        write(stack, start + 3, 4, column)
        write(stack, start + 12, 1, (0.0, 0.0, 0.0))
        stack[np.uintp(start + 15)] = corner


@inline
def plus_outer(m: Matrix, a: Vector, b: Vector) -> Matrix:
    return plus(m[0], a[0], b), plus(m[1], a[1], b), plus(m[2], a[2], b)


@helper
def _orthogonalise(a: Vector, u: Vector, b: Vector, v: Vector) -> tuple[Vector, Vector, Vector, Vector]:
    """Turn a and b in their plane until they are orthogonal, the longer first, and u and v alike."""
    gap, twice = dot(a, a) - dot(b, b), 2 * dot(a, b)
    radius = math.sqrt(gap * gap + twice * twice)
    if not radius > 1e-150:
        return a, u, b, v
    cosine, sine = (radius + gap, twice) if gap >= 0 else (twice, radius - gap)
    norm = 1 / math.sqrt(cosine * cosine + sine * sine)
    cosine, sine = cosine * norm, sine * norm
    return (
        plus(scaled(cosine, a), sine, b),
        plus(scaled(cosine, u), sine, v),
        plus(scaled(cosine, b), -sine, a),
        plus(scaled(cosine, v), -sine, u),
    )


@helper
def nearest_rotation(m: Matrix) -> tuple[Matrix, bool]:
    """The rotation R that maximises ⟨R, m⟩, by a one-sided Jacobi SVD, and whether it is the only one."""
    a, b, c = m
    u, v, w = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)
    for _ in range(12):
        a, u, b, v = _orthogonalise(a, u, b, v)
        a, u, c, w = _orthogonalise(a, u, c, w)
        b, v, c, w = _orthogonalise(b, v, c, w)
        first, second = dot(a, a), dot(b, b)
        skew = dot(a, b) ** 2 + dot(a, c) ** 2
        if first >= second and skew <= 1e-30 * first * second:
            break
    first, second = math.sqrt(dot(a, a)), math.sqrt(dot(b, b))
    a, b = scaled(1 / first, a), scaled(1 / second, b)
    normal, across = cross(a, b), cross(u, v)
    rotation = plus_outer(plus_outer((scaled(u[0], a), scaled(u[1], a), scaled(u[2], a)), v, b), across, normal)
    return rotation, second + dot(normal, c) * dot(across, w) > 1e-12 * first
