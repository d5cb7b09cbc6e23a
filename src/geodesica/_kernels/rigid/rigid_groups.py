"""Kernels for the group operations of rotations (k = 3) and rigid transforms (k = 4), and for what belongs to them."""

import math

import numpy as np

from geodesica._kernels.linalg.triples import (
    Matrix,
    Vector,
    apply,
    apply_transpose,
    cross,
    dot,
    nearest_rotation,
    plus,
    plus_outer,
    product,
    read,
    rotation_at,
    scaled,
    store,
    translation_at,
    transpose,
    write,
)
from geodesica._kernels.rigid.rotations import half_angle, run_paired
from geodesica._kernels.runtime.jit import inline, kernel
from geodesica._kernels.runtime.pairing import flat, paired_indices
from geodesica._kernels.runtime.threads import run_kernel
from geodesica._typing import Array

_CHUNK = 32_768
_VELOCITY, _CONJUGATE, _POINT, _ORIENTED_POINT, _TWO_VECTORS = range(5)


@kernel
def _defect(start: int, stop: int, k: int, stack: Array, out: Array) -> None:
    for item in range(start, stop):
        x, y, z = rotation_at(stack, item, k)
        lengths = max(abs(dot(x, x) - 1), abs(dot(y, y) - 1), abs(dot(z, z) - 1))
        worst = max(lengths, abs(dot(x, y)), abs(dot(x, z)), abs(dot(y, z)))
        handedness = dot(cross(x, y), z)
        if k == 4:
            row, corner = read(stack, item * 16 + 12, 1), stack[item * 16 + 15]
            worst = max(worst, abs(row[0]), abs(row[1]), abs(row[2]), abs(corner - 1))
            handedness += dot(scaled(0.0, translation_at(stack, item, k)), row) + 0.0 * corner  # NaN unless finite
        out[item] = worst if handedness > 0 else np.inf


@kernel
def _orthonormalise(start: int, stop: int, k: int, stack: Array, chosen: Array, out: Array) -> None:
    for item in range(start, stop):
        m = rotation_at(stack, item, k)
        for _ in range(3 if chosen[item] else 0):  # Newton–Schulz steps towards the polar factor square the defect
            cube = product(m, product(transpose(m), m))
            x, y, z = plus(cube[0], -1.0, m[0]), plus(cube[1], -1.0, m[1]), plus(cube[2], -1.0, m[2])
            m = plus(m[0], -0.5, x), plus(m[1], -0.5, y), plus(m[2], -0.5, z)
        store(out, item, k, m, translation_at(stack, item, k), 1.0)


@kernel
def _project(start: int, stop: int, k: int, stack: Array, out: Array, unique: Array) -> None:
    for item in range(start, stop):
        x, y, z = rotation_at(stack, item, k)
        shrink = 1.0 / np.sqrt(dot(x, x) + dot(y, y) + dot(z, z))
        nearest, unique[item] = nearest_rotation((scaled(shrink, x), scaled(shrink, y), scaled(shrink, z)))
        store(out, item, k, nearest, translation_at(stack, item, k), 1.0)


@kernel
def _invert(start: int, stop: int, k: int, stack: Array, out: Array) -> None:
    for item in range(start, stop):
        turn = transpose(rotation_at(stack, item, k))
        store(out, item, k, turn, scaled(-1.0, apply(turn, translation_at(stack, item, k))), 1.0)


@kernel
def _compose(start: int, stop: int, k: int, firsts: Array, repeats: int, seconds: Array, out: Array) -> None:
    n_seconds = len(seconds) // (k * k)
    for item in range(start, stop):
        i, j = paired_indices(item, repeats, n_seconds)
        turn = rotation_at(seconds, j, k)
        shift = plus(translation_at(seconds, j, k), 1.0, apply(turn, translation_at(firsts, i, k)))
        store(out, item, k, product(turn, rotation_at(firsts, i, k)), shift, 1.0)


@kernel
def _carry(start: int, stop: int, k: int, vectors: Array, repeats: int, bases: Array, layout: int, out: Array) -> None:
    n_bases, width = len(bases) // (k * k), 3 if layout == _POINT else 3 * (k - 2)
    for item in range(start, stop):
        i, j = paired_indices(item, repeats, n_bases)
        base, first = rotation_at(bases, j, k), read(vectors, i * width, 1)
        shift = apply(base, read(vectors, i * 6 + 3, 1)) if width == 6 else (0.0, 0.0, 0.0)
        if layout == _VELOCITY:
            store(out, item, k, (cross(base[0], first), cross(base[1], first), cross(base[2], first)), shift, 0.0)
            continue
        turned = apply(base, first)
        if layout == _CONJUGATE:
            shift = plus(shift, 1.0, cross(translation_at(bases, j, k), turned))
        elif layout != _TWO_VECTORS:
            turned = plus(turned, 1.0, translation_at(bases, j, k))
        write(out, width * item, 1, turned)
        if width == 6:
            write(out, 6 * item + 3, 1, shift)


@inline
def _spin(diagonal: float, skew: Vector) -> Matrix:
    """diagonal·I + hat(skew)."""
    x, y, z = skew
    return (diagonal, -z, y), (z, diagonal, -x), (-y, x, diagonal)


@inline
def jacobian_terms(square: float, half_sinc: float, cosine: float) -> tuple[float, float, float, float, float]:
    """a, b and c of the right Jacobian, from θ² and `half_angle`, and the derivatives of b and c by θ, over θ."""
    a, b = 2.0 * half_sinc * cosine, -2.0 * half_sinc * half_sinc
    if square < 1e-2:
        c = 1 / 6 - square * (1 / 120 - square * (1 / 5040 - square * (1 / 362880 - square / 39916800)))
        b_rate = 1 / 12 - square * (1 / 180 - square * (1 / 6720 - square / 453600))
        c_rate = -1 / 60 + square * (1 / 1260 - square * (1 / 60480 - square / 4989600))
    else:
        c = (1.0 - a) / square
        b_rate, c_rate = -(a + 2.0 * b) / square, -(b + 3.0 * c) / square
    return a, b, c, b_rate, c_rate


@kernel
def _right_jacobians(start: int, stop: int, dim: int, twists: Array, out: Array) -> None:
    """a·I + b·hat(ω) + c·ωωᵀ for the turn ω. The block below it is its derivative along the translation."""
    for item in range(start, stop):
        turn, corner = read(twists, dim * item, 1), dim * dim * item
        square = dot(turn, turn)
        half_sinc, cosine = half_angle(square)
        a, b, c, b_rate, c_rate = jacobian_terms(square, half_sinc, cosine)
        block = plus_outer(_spin(a, scaled(b, turn)), scaled(c, turn), turn)
        for row in range(3):
            write(out, corner + row * dim, 1, block[row])
        if dim == 6:
            shift = read(twists, 6 * item + 3, 1)
            along = dot(turn, shift)
            below = _spin((b + c) * along, plus(scaled(b, shift), b_rate * along, turn))
            below = plus_outer(
                plus_outer(below, plus(scaled(c, shift), c_rate * along, turn), turn), scaled(c, turn), shift
            )
            for row in range(3):
                write(out, corner + 6 * row + 3, 1, (0.0, 0.0, 0.0))
                write(out, corner + 6 * row + 18, 1, below[row])
                write(out, corner + 6 * row + 21, 1, block[row])


@kernel
def _place(start: int, stop: int, positions: Array, directions: Array, out: Array) -> None:
    for item in range(start, stop):
        x, y, z = read(directions, 3 * item, 1)
        side, bend = math.copysign(1.0, x), 1.0 / (1.0 + abs(x))
        first = -y, side * (1.0 - bend * y * y), -side * bend * y * z  # the sphere's first tangent axis
        store(out, item, 4, transpose((first, cross((x, y, z), first), (x, y, z))), read(positions, 3 * item, 1), 1.0)


@kernel
def _body_twists(
    start: int, stop: int, k: int, vectors: Array, repeats: int, bases: Array, limit: float, doubt: Array, out: Array
) -> None:
    """Write the twists or, if `limit` is NaN, the defects. `doubt` is set unless all are within `limit`."""
    n_bases, clean = len(bases) // (k * k), True
    for item in range(start, stop):
        i, j = paired_indices(item, repeats, n_bases)
        base = rotation_at(bases, j, k)
        (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = product(transpose(base), rotation_at(vectors, i, k))
        turn, shift = scaled(0.5, (zy - yz, xz - zx, yx - xy)), apply_transpose(base, translation_at(vectors, i, k))
        stray = abs(xx) + abs(yy) + abs(zz) + abs(xy + yx) + abs(xz + zx) + abs(yz + zy)
        if k == 4:
            stray += dot(scaled(0.0, shift), shift)  # NaN unless finite
            for column in range(4):
                stray += abs(vectors[np.uintp(i * 16 + 12 + column)])
        defect = stray / (abs(turn[0]) + abs(turn[1]) + abs(turn[2]) + 1e-9)
        clean &= defect <= limit
        if np.isnan(limit):
            out[item] = defect
        else:
            write(out, item * 3 * (k - 2), 1, turn)
            if k == 4:
                write(out, item * 6 + 3, 1, shift)
    if not clean:
        doubt[0] = 1


def defect(matrices: Array) -> Array:
    """The largest entry of R·Rᵀ − I or error in the last row; infinite for reflections and non-finite matrices."""
    out = np.empty(matrices.shape[:-2])
    run_kernel(_defect, out.size, _CHUNK, matrices.shape[-1], flat(matrices), out.ravel())
    return out


def orthonormalise(matrices: Array, chosen: Array) -> Array:
    """Replace the chosen matrices, whose defect is under 1e-2, by the nearest rotation or rigid transform."""
    out = np.empty(matrices.shape)
    run_kernel(_orthonormalise, chosen.size, _CHUNK // 4, matrices.shape[-1], flat(matrices), flat(chosen), out.ravel())
    return out


def project(matrices: Array) -> tuple[Array, Array]:
    """The nearest rotations or rigid transforms, and which of them are well defined. The others may hold NaN."""
    out, unique = np.empty(matrices.shape), np.empty(matrices.shape[:-2], bool)
    run_kernel(_project, unique.size, _CHUNK // 32, matrices.shape[-1], flat(matrices), out.ravel(), unique.ravel())
    return out, unique


def invert(points: Array) -> Array:
    out, k = np.empty(points.shape), points.shape[-1]
    run_kernel(_invert, out.size // k**2, _CHUNK, k, flat(points), out.ravel())
    return out


def compose(a: Array, b: Array) -> Array:
    return run_paired(_compose, b, 2, a, a.shape[-2:])


def act(transforms: Array, points: Array) -> Array:
    return run_paired(_carry, points, 1, transforms, (3,), _POINT)


def act_on_oriented_points(poses: Array, features: Array, translate: bool = True) -> Array:
    """Turn both halves of six-vectors, and perhaps translate the first."""
    return run_paired(_carry, features, 1, poses, (6,), _ORIENTED_POINT if translate else _TWO_VECTORS)


def place(positions: Array, directions: Array) -> Array:
    """Poses at these positions, whose third axes are these unit vectors."""
    out = np.empty((*positions.shape[:-1], 4, 4))
    run_kernel(_place, out.size // 16, _CHUNK, flat(positions), flat(directions), out.ravel())
    return out


def right_jacobians(twists: Array) -> Array:
    dim = twists.shape[-1]
    out = np.empty((*twists.shape, dim))
    run_kernel(_right_jacobians, twists.size // dim, _CHUNK // 4, dim, flat(twists), out.ravel())
    return out


def conjugate(twists: Array, points: Array) -> Array:
    """The adjoint of each point, times its twist."""
    return run_paired(_carry, twists, 1, points, twists.shape[-1:], _CONJUGATE)


def velocity(twists: Array, bases: Array) -> Array:
    """base·hat(twist)."""
    return run_paired(_carry, twists, 1, bases, bases.shape[-2:], _VELOCITY)


def body_twists(vectors: Array, bases: Array, limit: float = np.inf) -> tuple[Array, bool]:
    """The twists of base⁻¹·vector, and whether the vectors were seen to be finite, with no defect above `limit`."""
    doubt = np.zeros(1)
    twists = run_paired(_body_twists, vectors, 2, bases, (3 * bases.shape[-1] - 6,), limit, doubt)
    return twists, twists.size > 0 and not doubt[0]


def tangent_defect(vectors: Array, bases: Array) -> Array:
    """The relative size of the part that no twist gives."""
    return run_paired(_body_twists, vectors, 2, bases, (), np.nan, np.zeros(1))
