"""Gradients of the maps of rotations and rigid transforms. Those by a point are right along the group."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from geodesica._kernels.linalg.triples import (
    Matrix,
    Vector,
    apply,
    apply_transpose,
    cross,
    dot,
    plus,
    plus_outer,
    read,
    rotation_at,
    scaled,
    store,
    translation_at,
    write,
)
from geodesica._kernels.rigid import rigid_groups, rotations
from geodesica._kernels.rigid.rigid_groups import jacobian_terms
from geodesica._kernels.rigid.rotations import (
    SCREW,
    SQUARED_NORM,
    STRAIGHT,
    TANGENT,
    half_angle,
    log_bend,
    relative_quaternion,
    rotation_vector,
    turn_row,
)
from geodesica._kernels.runtime.jit import inline, kernel
from geodesica._kernels.runtime.pairing import flat, pair_up, paired_indices
from geodesica._kernels.runtime.threads import run_kernel
from geodesica._kernels.spd.spectral import identity
from geodesica._typing import Array, Pullback

_CHUNK = 8192
_ZERO = (0.0, 0.0, 0.0)


@inline
def _times_hat(m: Matrix, turn: Vector) -> Matrix:
    return cross(m[0], turn), cross(m[1], turn), cross(m[2], turn)


@inline
def _torque(gradient: Matrix, m: Matrix) -> Vector:
    """The vector g for which ⟨gradient, m·hat(ω)⟩ = g·ω."""
    return plus(plus(cross(gradient[0], m[0]), 1.0, cross(gradient[1], m[1])), 1.0, cross(gradient[2], m[2]))


@inline
def _twist_at(twists: Array, index: int, k: int) -> tuple[Vector, Vector]:
    return read(twists, index * 3 * (k - 2), 1), read(twists, index * 6 + 3, 1) if k == 4 else _ZERO


@inline
def _write_twist(out: Array, index: int, k: int, turn: Vector, shift: Vector) -> None:
    write(out, index * 3 * (k - 2), 1, turn)
    if k == 4:
        write(out, index * 6 + 3, 1, shift)


@inline
def _bent(turn: Vector, b: float, c: float, x: Vector) -> Vector:
    """x + b·ω×x + c·ω×(ω×x). Its transpose has −b."""
    once = cross(turn, x)
    return plus(plus(x, b, once), c, cross(turn, once))


@inline
def _bent_by_turn(turn: Vector, b: float, c: float, b_rate: float, c_rate: float, x: Vector, g: Vector) -> Vector:
    """The gradient of g·_bent(ω, b, c, x) by ω. The rates are the derivatives by θ, over θ."""
    once = cross(turn, x)
    along = b_rate * dot(g, once) + c_rate * dot(g, cross(turn, once)) - 2.0 * c * dot(x, g)
    return plus(plus(plus(scaled(b, cross(x, g)), c * dot(turn, x), g), c * dot(turn, g), x), along, turn)


@kernel
def _log(
    start: int,
    stop: int,
    k: int,
    points: Array,
    repeats: int,
    bases: Array,
    gradients: Array,
    unit: float,
    layout: int,
    by_point: Array,
    by_base: Array,
) -> None:
    n_bases = len(bases) // (k * k)
    for item in range(start, stop):
        i, j = paired_indices(item, repeats, n_bases)
        point, base = rotation_at(points, i, k), rotation_at(bases, j, k)
        turn, stiffness = rotation_vector(*relative_quaternion(point, base))
        shift = scaled(1.0 / unit, plus(translation_at(points, i, k), -1.0, translation_at(bases, j, k)))
        square, direct = dot(turn, turn), (_ZERO, _ZERO, _ZERO)
        bend = log_bend(square, stiffness)
        if layout == SQUARED_NORM:
            by_turn, by_shift = scaled(2.0 * gradients[item], turn), scaled(2.0 * gradients[item], shift)
        elif layout == TANGENT:
            gradient = rotation_at(gradients, item, k)
            by_turn, by_shift = _torque(gradient, base), translation_at(gradients, item, k)
            direct = _times_hat(gradient, scaled(-1.0, turn))
        else:
            by_turn, by_shift = _twist_at(gradients, item, k)
            if k == 4:
                if layout == SCREW:
                    series = 1 / 360 + square * (1 / 7560 + square * (1 / 201600 + square / 5987520))
                    rate = series if square < 1e-2 else (0.25 - (stiffness + 2.0) * bend) / square
                    more = _bent_by_turn(turn, -0.5, bend, 0.0, rate, apply_transpose(base, shift), by_shift)
                    by_turn, by_shift = plus(by_turn, 1.0, more), _bent(turn, 0.5, bend, by_shift)
                direct, by_shift = plus_outer(direct, shift, by_shift), apply(base, by_shift)
        if len(by_point):
            block = _times_hat(point, scaled(0.5, _bent(turn, -0.5, bend, by_turn)))
            store(by_point, item, k, block, scaled(1.0 / unit, by_shift), 0.0)
        if len(by_base):
            x, y, z = _times_hat(base, _bent(turn, 0.5, bend, by_turn))
            block = plus(direct[0], -0.5, x), plus(direct[1], -0.5, y), plus(direct[2], -0.5, z)
            store(by_base, item, k, block, scaled(-1.0 / unit, by_shift), 0.0)


@kernel
def _move(
    start: int,
    stop: int,
    k: int,
    twists: Array,
    repeats: int,
    bases: Array,
    gradients: Array,
    unit: float,
    layout: int,
    by_twist: Array,
    by_base: Array,
) -> None:
    n_bases = len(bases) // (k * k)
    for item in range(start, stop):
        i, j = paired_indices(item, repeats, n_bases)
        (turn, shift), base = _twist_at(twists, i, k), rotation_at(bases, j, k)
        (x, y, z), by_end = rotation_at(gradients, item, k), translation_at(gradients, item, k)
        square = dot(turn, turn)
        half_sinc, scalar = half_angle(square)
        _, b, c, b_rate, c_rate = jacobian_terms(square, half_sinc, scalar)
        back = scaled(-half_sinc, turn)
        by_block = turn_row(back, scalar, x), turn_row(back, scalar, y), turn_row(back, scalar, z)
        by_turn, by_shift = _bent(turn, b, c, _torque(by_block, base)), scaled(unit, apply_transpose(base, by_end))
        if k == 4 and layout == SCREW:
            by_turn = plus(by_turn, 1.0, _bent_by_turn(turn, -b, c, -b_rate, c_rate, shift, by_shift))
            shift, by_shift = _bent(turn, -b, c, shift), _bent(turn, b, c, by_shift)
        if len(by_twist):
            _write_twist(by_twist, item, k, by_turn, by_shift)
        if len(by_base):
            store(by_base, item, k, plus_outer(by_block, by_end, scaled(unit, shift)), by_end, 0.0)


@kernel
def _by_base(start: int, stop: int, k: int, twists: Array, repeats: int, matrices: Array, out: Array) -> None:
    """matrix·hat(twist)ᵀ: the gradient of ⟨matrix, base·hat(twist)⟩ by the base."""
    n_matrices = len(matrices) // (k * k)
    for item in range(start, stop):
        i, j = paired_indices(item, repeats, n_matrices)
        turn, shift = _twist_at(twists, i, k)
        block = _times_hat(rotation_at(matrices, j, k), scaled(-1.0, turn))
        store(out, item, k, plus_outer(block, translation_at(matrices, j, k), shift), _ZERO, 0.0)


@kernel
def _tangent_parts(start: int, stop: int, k: int, vectors: Array, repeats: int, bases: Array, out: Array) -> None:
    n_bases = len(bases) // (k * k)
    for item in range(start, stop):
        i, j = paired_indices(item, repeats, n_bases)
        base = rotation_at(bases, j, k)
        block = _times_hat(base, scaled(0.5, _torque(rotation_at(vectors, i, k), base)))
        store(out, item, k, block, translation_at(vectors, i, k), 0.0)


def tangent_parts(vectors: Array, bases: Array) -> Array:
    """The orthogonal projection onto the tangent spaces, which is the pullback of that onto the group."""
    return rotations.run_paired(_tangent_parts, vectors, 2, bases, bases.shape[-2:])


def _pullback(loop: Any, items: Array, item_ndim: int, bases: Array, layout: int, unit: float) -> Pullback:
    def pullback(gradient: Array, wanted: Sequence[bool]) -> list[Array]:
        shape, paired, repeats, paired_bases = pair_up(items, item_ndim, bases)
        sizes = zip([items.shape[-item_ndim:], bases.shape[-2:]], [*wanted, False], strict=False)
        outs = [np.empty(shape + size if want else 0) for size, want in sizes]
        arguments = bases.shape[-1], flat(paired), repeats, flat(paired_bases), flat(gradient), float(unit), layout
        run_kernel(loop, math.prod(shape), _CHUNK, *arguments, outs[0].ravel(), outs[1].ravel())
        return outs

    return pullback


def linearised_log(points: Array, bases: Array, layout: int, unit: float = 1.0) -> tuple[Array, Pullback]:
    return rotations.relative_log(points, bases, layout, unit), _pullback(_log, points, 2, bases, layout, unit)


def linearised_move(twists: Array, bases: Array, layout: int, unit: float = 1.0) -> tuple[Array, Pullback]:
    return rotations.move(twists, bases, layout, unit), _pullback(_move, twists, 1, bases, layout, unit)


def linearised_from_rotvecs(rotvecs: Array) -> tuple[Array, Pullback]:
    return rotations.from_rotvecs(rotvecs), _pullback(_move, rotvecs, 1, identity(3), STRAIGHT, 1.0)


def _turns_times(factor: float, twists: Array) -> Array:
    """The entries of hat(ω) have twice the squared length of ω."""
    return factor * twists if twists.shape[-1] == 3 else twists * np.repeat([factor, 1.0], 3)


def linearised_velocity(twists: Array, bases: Array) -> tuple[Array, Pullback]:
    def pullback(gradient: Array, wanted: Sequence[bool]) -> list[Array | None]:
        return [
            _turns_times(2.0, rigid_groups.body_twists(gradient, bases)[0]) if wanted[0] else None,
            rotations.run_paired(_by_base, twists, 1, gradient, bases.shape[-2:]) if wanted[1] else None,
        ]

    return rigid_groups.velocity(twists, bases), pullback


def linearised_body_twists(vectors: Array, bases: Array) -> tuple[Array, Pullback]:
    def pullback(gradient: Array, wanted: Sequence[bool]) -> list[Array | None]:
        twists = _turns_times(0.5, gradient)
        return [
            rigid_groups.velocity(twists, bases) if wanted[0] else None,
            rotations.run_paired(_by_base, twists, 1, vectors, bases.shape[-2:]) if wanted[1] else None,
        ]

    return rigid_groups.body_twists(vectors, bases)[0], pullback
