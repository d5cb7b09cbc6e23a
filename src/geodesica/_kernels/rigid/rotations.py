"""Kernels for rotations (k = 3) and rigid transforms (k = 4): logarithms, exponentials and their sums."""

import math
from typing import Any

import numpy as np

from geodesica._kernels.linalg.sums import sum_over_samples, weight_at
from geodesica._kernels.linalg.triples import (
    Matrix,
    Vector,
    apply,
    apply_transpose,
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
from geodesica._kernels.runtime.jit import inline, inline_with, kernel
from geodesica._kernels.runtime.pairing import flat, pair_up, paired_indices
from geodesica._kernels.runtime.threads import run_kernel
from geodesica._kernels.spd.spectral import identity
from geodesica._typing import Array, Shape

_CHUNK = 8192
# What `relative_log` writes: rotation vector and body-frame translation; the same for the screw motion;
# the squared length of the former; the tangent vector as a matrix; the quaternion, scalar last.
STRAIGHT, SCREW, SQUARED_NORM, TANGENT, QUATERNION = range(5)

# sin(θ/2)/θ and cos(θ/2) as series in θ², highest power first. They reach rounding a little past half a turn.
_SERIES = tuple(
    (0.5 * (-0.25) ** k / math.factorial(2 * k + 1), (-0.25) ** k / math.factorial(2 * k)) for k in range(11)
)[::-1]
_LARGEST_SQUARE = 10.0


@inline
def relative_quaternion(rotation: Matrix, base: Matrix) -> tuple[Vector, float]:
    """A multiple of the quaternion of baseᵀ·rotation, from its largest pivot; the scalar part is not negative."""
    # The difference is exact for close rotations, so small angles keep their relative accuracy.
    difference = plus(rotation[0], -1.0, base[0]), plus(rotation[1], -1.0, base[1]), plus(rotation[2], -1.0, base[2])
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = product(transpose(base), difference)
    skew, trace = (zy - yz, xz - zx, yx - xy), xx + yy + zz
    if trace + 2.0 >= max(xx, yy, zz):
        return skew, 4.0 + trace
    if xx >= yy and xx >= zz:
        vector, scalar = (xx - yy - zz, xy + yx, xz + zx), skew[0]
    elif yy >= zz:
        vector, scalar = (xy + yx, yy - xx - zz, yz + zy), skew[1]
    else:
        vector, scalar = (xz + zx, yz + zy, zz - xx - yy), skew[2]
    return scaled(-1.0 if scalar < 0 else 1.0, vector), abs(scalar)


@inline
def rotation_vector(vector: Vector, scalar: float) -> tuple[Vector, float]:
    """The rotation vector of a quaternion, and (θ/2)·cot(θ/2)."""
    sine = math.sqrt(dot(vector, vector))
    ratio = math.atan(sine / scalar) / sine if sine > 1e-100 else 1.0 / scalar
    return scaled(2.0 * ratio, vector), ratio * scalar


@inline
def log_bend(square: float, stiffness: float) -> float:
    """(1 − (θ/2)·cot(θ/2)) / θ², the factor of hat(ω)² in the inverse Jacobians."""
    series = 1 / 12 + square * (1 / 720 + square * (1 / 30240 + square / 1209600))
    return series if square < 1e-2 else (1.0 - stiffness) / square


@inline
def turn_row(vector: Vector, scalar: float, a: Vector) -> Vector:
    """Rotate `a` by the inverse of a unit quaternion, which is how a row of R becomes a row of R·exp(ω)."""
    once = cross(a, vector)
    return plus(a, 2.0, plus(cross(once, vector), scalar, once))


@inline_with("contract")
def half_angle(square: float) -> tuple[float, float]:
    """sin(θ/2)/θ and cos(θ/2), from θ²."""
    if square > _LARGEST_SQUARE:
        angle = math.sqrt(square)
        return math.sin(0.5 * angle) / angle, math.cos(0.5 * angle)
    half_sinc = cosine = 0.0
    for odd, even in _SERIES:
        half_sinc, cosine = half_sinc * square + odd, cosine * square + even
    return half_sinc, cosine


@inline
def _matrix(vector: Vector, scalar: float, factor: float) -> Matrix:
    """The rotation of a quaternion. `factor` is 2 over its squared length."""
    (x, y, z), (xx, xy, xz) = vector, scaled(factor * vector[0], vector)
    yy, yz, zz, (wx, wy, wz) = factor * y * y, factor * y * z, factor * z * z, scaled(factor * scalar, (x, y, z))
    return (1.0 - (yy + zz), xy - wz, xz + wy), (xy + wz, 1.0 - (xx + zz), yz - wx), (xz - wy, yz + wx, 1.0 - (xx + yy))


@kernel
def _from_quaternions(start: int, stop: int, quaternions: Array, first: int, out: Array, doubt: Array) -> None:
    clean = True
    for item in range(start, stop):
        vector, scalar = read(quaternions, 4 * item + first, 1), quaternions[np.uintp(4 * item + 3 - 3 * first)]
        square = dot(vector, vector) + scalar * scalar
        clean &= (square > 1e-200) & (square < 1e200)
        store(out, item, 3, _matrix(vector, scalar, 2.0 / square), vector, 1.0)
    if not clean:
        doubt[0] = 1


@kernel
def _from_rotvecs(start: int, stop: int, rotvecs: Array, out: Array) -> None:
    for item in range(start, stop):
        turn = read(rotvecs, 3 * item, 1)
        half_sinc, scalar = half_angle(dot(turn, turn))
        store(out, item, 3, _matrix(scaled(half_sinc, turn), scalar, 2.0), turn, 1.0)


@kernel
def _log(
    start: int, stop: int, k: int, points: Array, repeats: int, bases: Array, unit: float, layout: int, out: Array
) -> None:
    n_bases = len(bases) // (k * k)
    for item in range(start, stop):
        index, base_index = paired_indices(item, repeats, n_bases)
        base = rotation_at(bases, base_index, k)
        vector, scalar = relative_quaternion(rotation_at(points, index, k), base)
        if layout == QUATERNION:
            shrink = 1.0 / math.sqrt(dot(vector, vector) + scalar * scalar)
            write(out, 4 * item, 1, scaled(shrink, vector))
            out[4 * item + 3] = shrink * scalar
            continue
        turn, stiffness = rotation_vector(vector, scalar)
        shift = scaled(1.0 / unit, plus(translation_at(points, index, k), -1.0, translation_at(bases, base_index, k)))
        if layout == SQUARED_NORM:
            out[item] = dot(turn, turn) + dot(shift, shift)
        elif layout == TANGENT:
            store(out, item, k, (cross(base[0], turn), cross(base[1], turn), cross(base[2], turn)), shift, 0.0)
        elif k == 3:
            write(out, 3 * item, 1, turn)
        else:
            shift = apply_transpose(base, shift)
            if layout == SCREW:
                once, bend = cross(turn, shift), log_bend(dot(turn, turn), stiffness)
                shift = plus(plus(shift, -0.5, once), bend, cross(turn, once))
            write(out, 6 * item, 1, turn)
            write(out, 6 * item + 3, 1, shift)


@kernel
def _exp(
    start: int, stop: int, k: int, twists: Array, repeats: int, bases: Array, unit: float, layout: int, out: Array
) -> None:
    n_bases, width = len(bases) // (k * k), 3 * (k - 2)
    for item in range(start, stop):
        index, base_index = paired_indices(item, repeats, n_bases)
        turn = read(twists, index * width, 1)
        square = dot(turn, turn)
        half_sinc, scalar = half_angle(square)
        vector = scaled(half_sinc, turn)
        shift = scaled(unit, read(twists, index * width + 3, 1)) if k == 4 else (0.0, 0.0, 0.0)
        if layout == SCREW:
            series = 1 / 6 - square * (1 / 120 - square * (1 / 5040 - square * (1 / 362880 - square / 39916800)))
            once = cross(turn, shift)
            bend = series if square < 1e-2 else (1.0 - 2.0 * half_sinc * scalar) / square
            shift = plus(plus(shift, 2.0 * half_sinc * half_sinc, once), bend, cross(turn, once))
        base = rotation_at(bases, base_index, k)
        turned = turn_row(vector, scalar, base[0]), turn_row(vector, scalar, base[1]), turn_row(vector, scalar, base[2])
        store(out, item, k, turned, plus(translation_at(bases, base_index, k), 1.0, apply(base, shift)), 1.0)


@kernel
def _sum_logs(samples: int, points: Array, point_sets: int, weights: Array, bases: Array, out: Array) -> None:
    for problem in range(len(out)):
        base = rotation_at(bases, problem, 3)
        total = row_x = row_y = row_z = (0.0, 0.0, 0.0)
        variance = isotropic = reach = 0.0
        for sample in range(samples):
            weight = weight_at(weights, sample, problem)
            rotation = rotation_at(points, sample * point_sets + min(problem, point_sets - 1), 3)
            turn, stiffness = rotation_vector(*relative_quaternion(rotation, base))
            square = dot(turn, turn)
            total = plus(total, weight, turn)
            variance += weight * square
            if weight > 0:
                reach = max(reach, square)
            # The Hessian of ½θ² is 1 along the axis and `stiffness` across it.
            isotropic += weight * (stiffness + 1e-9)  # half turns alone would make it singular
            along = scaled(weight * (1.0 - stiffness) / (square + 1e-12), turn)
            row_x, row_y = plus(row_x, turn[0], along), plus(row_y, turn[1], along)
            row_z = plus(row_z, turn[2], along)
        for row, values in enumerate((row_x, row_y, row_z, total, (variance, isotropic, reach))):
            write(out[problem, row], 0, 1, values)


def run_paired(kernel: Any, items: Array, item_ndim: int, bases: Array, result: Shape, *options: Any) -> Array:
    """A `result` for each item and its base, by `kernel(start, stop, k, items, repeats, bases, *options, out)`."""
    shape, items, repeats, bases = pair_up(items, item_ndim, bases)
    out = np.empty(shape + result)
    arguments = bases.shape[-1], flat(items), repeats, flat(bases), *options, out.ravel()
    run_kernel(kernel, math.prod(shape), _CHUNK, *arguments)
    return out


def from_quaternions(quaternions: Array, scalar_first: bool = False) -> tuple[Array, bool]:
    """Rotations, and whether every quaternion had a usable length."""
    out, doubt = np.empty((*quaternions.shape[:-1], 3, 3)), np.zeros(1)
    run_kernel(_from_quaternions, out.size // 9, 4 * _CHUNK, flat(quaternions), int(scalar_first), out.ravel(), doubt)
    return out, not doubt[0]


def from_rotvecs(rotvecs: Array) -> Array:
    out = np.empty((*rotvecs.shape, 3))
    run_kernel(_from_rotvecs, out.size // 9, 4 * _CHUNK, flat(rotvecs), out.ravel())
    return out


def relative_log(points: Array, bases: Array, layout: int, unit: float = 1.0) -> Array:
    """The motion from base to point, with translations measured in `unit`."""
    k = bases.shape[-1]
    result = [(3 * k - 6,), (3 * k - 6,), (), (k, k), (4,)][layout]
    return run_paired(_log, points, 2, bases, result, float(unit), layout)


def move(twists: Array, bases: Array, layout: int, unit: float = 1.0) -> Array:
    """The inverse of `relative_log`, for STRAIGHT and SCREW."""
    return run_paired(_exp, twists, 1, bases, bases.shape[-2:], float(unit), layout)


def moments(points: Array, weights: Array, bases: Array) -> tuple[Array, Array, Array, Array]:
    """For rotations (N, B, 3, 3): variance, mean rotation vector, Hessian of half the variance, and largest angle."""
    parts = sum_over_samples(_sum_logs, (5, 3), _CHUNK, points, weights, bases)
    sums = parts.sum(axis=0)
    hessian = sums[:, :3] + sums[:, 4, 1, None, None] * identity(3)
    return sums[:, 4, 0], sums[:, 3], hessian, np.sqrt(parts[:, :, 4, 2].max(axis=0))
