"""Gauss–Newton steps for the rigid fit of points or frames, under noise that leaves no closed form.

A step is a turn about the origin and a shift, along the axes of the target.
"""

import math

import numpy as np

from geodesica._kernels.linalg.triples import (
    Matrix,
    Vector,
    apply,
    cross,
    dot,
    plus,
    product,
    read,
    rotation_at,
    scaled,
    store,
    translation_at,
    transpose,
    write,
)
from geodesica._kernels.rigid.rotations import relative_quaternion, rotation_vector, turn_row
from geodesica._kernels.runtime.jit import helper, kernel
from geodesica._kernels.runtime.pairing import flat
from geodesica._typing import Array

_MAX_STEPS, _MAX_CUTS = 200, 8
_AXES = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)


@helper
def _linearise(
    pairs: tuple, whitening: Array, rotation: Matrix, shift: Vector, residuals: Array, system: Array
) -> None:
    """Fill in the residuals, and the 7×7 Gram matrix of the whitened Jacobian bordered by them."""
    source, target, turns = pairs
    size, zero = 6 if len(turns) else 3, (0.0, 0.0, 0.0)
    stride = size * size if len(whitening) > size * size else 0
    for entry in range(49):
        system[entry] = 0.0
    for item in range(len(source) // 3):
        place = plus(apply(rotation, read(source, 3 * item, 1)), 1.0, shift)
        gap, angle = plus(read(target, 3 * item, 1), -1.0, place), zero
        if size == 6:
            left_over = product(rotation_at(turns, item, 3), transpose(rotation))
            angle = rotation_vector(*relative_quaternion(left_over, _AXES))[0]
            write(residuals, 6 * item, 1, angle)
        write(residuals, size * item + size - 3, 1, gap)
        for row in range(size):
            at = stride * item + size * row
            by_angle, by_gap = read(whitening, at, 1) if size == 6 else zero, read(whitening, at + size - 3, 1)
            terms = (*plus(by_angle, 1.0, cross(place, by_gap)), *by_gap, dot(by_angle, angle) + dot(by_gap, gap))
            for i in range(7):
                for j in range(7):
                    system[7 * i + j] += terms[i] * terms[j]


@helper
def sweep(system: Array) -> None:
    """Sweep the six unknowns: that leaves minus their covariance, and the step beside it."""
    floors = 1e-16 * system[::8]  # whatever the units of length
    for k in range(6):
        pivot = max(system[8 * k], floors[k])
        for i in range(7):
            for j in range(7):
                if i != k and j != k:
                    system[7 * i + j] -= system[7 * i + k] * system[7 * k + j] / pivot
        for i in range(7):
            system[7 * i + k] = system[7 * k + i] = system[7 * i + k] / pivot
        system[8 * k] = -1 / pivot


@helper
def small_turn(vector: Vector) -> Matrix:
    """Cayley's rotation, which is that of the rotation vector to second order."""
    scalar = 1 / math.sqrt(1 + 0.25 * dot(vector, vector))
    half = scaled(0.5 * scalar, vector)
    return turn_row(half, scalar, _AXES[0]), turn_row(half, scalar, _AXES[1]), turn_row(half, scalar, _AXES[2])


@kernel
def _refine(pairs: tuple, whitening: Array, pose: Array, residuals: Array, system: Array) -> None:
    trial = np.empty(49)
    rotation, shift = rotation_at(pose, 0, 4), translation_at(pose, 0, 4)
    _linearise(pairs, whitening, rotation, shift, residuals, trial)
    for _ in range(_MAX_STEPS):
        cost = trial[48]
        for entry in range(49):
            system[entry] = trial[entry]
        sweep(system)
        if cost - system[48] <= 1e-14 * cost:
            break
        for cut in range(_MAX_CUTS):
            turn = small_turn(scaled(0.25**cut, read(system, 42, 1)))
            turned, shifted = product(turn, rotation), plus(apply(turn, shift), 0.25**cut, read(system, 45, 1))
            _linearise(pairs, whitening, turned, shifted, residuals, trial)
            if trial[48] < cost:
                rotation, shift = turned, shifted
                break
        else:  # only rounding is left
            _linearise(pairs, whitening, rotation, shift, residuals, trial)
            break
    store(pose, 0, 4, rotation, shift, 1.0)


def refine(source: Array, target: Array, turns: Array | None, whitening: Array, start: Array) -> tuple[Array, ...]:
    """The transform, the covariance of a step from it, and the residuals (N, k), for centred points (N, 3).

    Frames also have `turns` (N, 3, 3), the rotation that each pair suggests, and their residuals begin with what is
    left of it. `whitening` is (k, k) or (N, k, k).
    """
    pose, residuals, system = start.flatten(), np.empty((len(source), whitening.shape[-1])), np.empty((7, 7))
    pairs = flat(source), flat(target), flat(np.empty(0) if turns is None else turns)
    _refine(pairs, flat(whitening), pose, residuals.reshape(-1), system.reshape(-1))
    return pose.reshape(4, 4), -system[:6, :6], residuals
