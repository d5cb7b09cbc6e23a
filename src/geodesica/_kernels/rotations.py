"""Kernels for rotations (k = 3) and rigid transforms (k = 4), stored as flattened stacks of k×k matrices.

Inside them a vector is a tuple of three numbers, and a rotation a tuple of three rows.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from geodesica._kernels.jit import inline, kernel
from geodesica._kernels.pairing import flat, pair_up, paired_indices
from geodesica._kernels.sums import sum_over_samples, weight_at
from geodesica._kernels.threads import run_kernel
from geodesica._typing import Array, Shape

Vector: TypeAlias = Any
Matrix: TypeAlias = Any

_CHUNK = 8192
# What `relative_log` writes: rotation vector and body-frame translation; the same for the screw motion;
# the squared length of the former; the tangent vector as a matrix; the quaternion, scalar last.
STRAIGHT, SCREW, SQUARED_NORM, TANGENT, QUATERNION = range(5)


@inline
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def _scale(factor: float, a: Vector) -> Vector:
    return factor * a[0], factor * a[1], factor * a[2]


@inline
def _add(a: Vector, factor: float, b: Vector) -> Vector:
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@inline
def _apply(m: Matrix, a: Vector) -> Vector:
    return _dot(m[0], a), _dot(m[1], a), _dot(m[2], a)


@inline
def _apply_transpose(m: Matrix, a: Vector) -> Vector:
    return _add(_add(_scale(a[0], m[0]), a[1], m[1]), a[2], m[2])


@inline
def _transpose(m: Matrix) -> Matrix:
    return (m[0][0], m[1][0], m[2][0]), (m[0][1], m[1][1], m[2][1]), (m[0][2], m[1][2], m[2][2])


@inline
def _product(a: Matrix, b: Matrix) -> Matrix:
    return _apply_transpose(b, a[0]), _apply_transpose(b, a[1]), _apply_transpose(b, a[2])


@inline
def _read(values: Array, start: int, step: int) -> Vector:
    return values[np.uintp(start)], values[np.uintp(start + step)], values[np.uintp(start + 2 * step)]


@inline
def _write(values: Array, start: int, step: int, a: Vector) -> None:
    values[np.uintp(start)], values[np.uintp(start + step)], values[np.uintp(start + 2 * step)] = a


@inline
def _rotation(stack: Array, index: int, k: int) -> Matrix:
    start = index * k * k
    return _read(stack, start, 1), _read(stack, start + k, 1), _read(stack, start + 2 * k, 1)


@inline
def _translation(stack: Array, index: int, k: int) -> Vector:
    return _read(stack, index * 16 + 3, 4) if k == 4 else (0.0, 0.0, 0.0)


@inline
def _store(stack: Array, index: int, k: int, block: Matrix, column: Vector, corner: float) -> None:
    start = index * k * k
    _write(stack, start, 1, block[0])
    _write(stack, start + k, 1, block[1])
    _write(stack, start + 2 * k, 1, block[2])
    if k == 4:
        _write(stack, start + 3, 4, column)
        _write(stack, start + 12, 1, (0.0, 0.0, 0.0))
        stack[np.uintp(start + 15)] = corner


@inline
def _relative_quaternion(rotation: Matrix, base: Matrix) -> tuple[Vector, float]:
    """A multiple of the quaternion of baseᵀ·rotation, from its largest pivot; the scalar part is not negative."""
    # The difference is exact for close rotations, so small angles keep their relative accuracy.
    difference = _add(rotation[0], -1.0, base[0]), _add(rotation[1], -1.0, base[1]), _add(rotation[2], -1.0, base[2])
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = _product(_transpose(base), difference)
    skew, trace = (zy - yz, xz - zx, yx - xy), xx + yy + zz
    if trace + 2.0 >= max(xx, yy, zz):
        return skew, 4.0 + trace
    if xx >= yy and xx >= zz:
        vector, scalar = (xx - yy - zz, xy + yx, xz + zx), skew[0]
    elif yy >= zz:
        vector, scalar = (xy + yx, yy - xx - zz, yz + zy), skew[1]
    else:
        vector, scalar = (xz + zx, yz + zy, zz - xx - yy), skew[2]
    return _scale(-1.0 if scalar < 0 else 1.0, vector), abs(scalar)


@inline
def _rotation_vector(vector: Vector, scalar: float) -> tuple[Vector, float]:
    """The rotation vector of a quaternion, and (θ/2)·cot(θ/2)."""
    sine = math.sqrt(_dot(vector, vector))
    ratio = math.atan(sine / scalar) / sine if sine > 1e-100 else 1.0 / scalar
    return _scale(2.0 * ratio, vector), ratio * scalar


@inline
def _turn(vector: Vector, scalar: float, a: Vector) -> Vector:
    """Rotate `a` by the inverse of a unit quaternion, which is how a row of R becomes a row of R·exp(ω)."""
    once = _cross(a, vector)
    return _add(a, 2.0, _add(_cross(once, vector), scalar, once))


@kernel
def _defect(start: int, stop: int, k: int, stack: Array, out: Array) -> None:
    for item in range(start, stop):
        x, y, z = _rotation(stack, item, k)
        lengths = max(abs(_dot(x, x) - 1), abs(_dot(y, y) - 1), abs(_dot(z, z) - 1))
        worst = max(lengths, abs(_dot(x, y)), abs(_dot(x, z)), abs(_dot(y, z)))
        handedness = _dot(_cross(x, y), z)
        if k == 4:
            row, corner = _read(stack, item * 16 + 12, 1), stack[item * 16 + 15]
            worst = max(worst, abs(row[0]), abs(row[1]), abs(row[2]), abs(corner - 1))
            handedness += _dot(_scale(0.0, _translation(stack, item, k)), row) + 0.0 * corner  # NaN unless finite
        out[item] = worst if handedness > 0 else np.inf


@kernel
def _orthonormalise(start: int, stop: int, k: int, stack: Array, chosen: Array, out: Array) -> None:
    for item in range(start, stop):
        m = _rotation(stack, item, k)
        for _ in range(3 if chosen[item] else 0):  # Newton–Schulz steps towards the polar factor square the defect
            cube = _product(m, _product(_transpose(m), m))
            x, y, z = _add(cube[0], -1.0, m[0]), _add(cube[1], -1.0, m[1]), _add(cube[2], -1.0, m[2])
            m = _add(m[0], -0.5, x), _add(m[1], -0.5, y), _add(m[2], -0.5, z)
        _store(out, item, k, m, _translation(stack, item, k), 1.0)


@kernel
def _log(
    start: int, stop: int, k: int, points: Array, repeats: int, bases: Array, unit: float, layout: int, out: Array
) -> None:
    n_bases = len(bases) // (k * k)
    for item in range(start, stop):
        index, base_index = paired_indices(item, repeats, n_bases)
        base = _rotation(bases, base_index, k)
        vector, scalar = _relative_quaternion(_rotation(points, index, k), base)
        if layout == QUATERNION:
            shrink = 1.0 / math.sqrt(_dot(vector, vector) + scalar * scalar)
            _write(out, 4 * item, 1, _scale(shrink, vector))
            out[4 * item + 3] = shrink * scalar
            continue
        turn, stiffness = _rotation_vector(vector, scalar)
        shift = _scale(1.0 / unit, _add(_translation(points, index, k), -1.0, _translation(bases, base_index, k)))
        if layout == SQUARED_NORM:
            out[item] = _dot(turn, turn) + _dot(shift, shift)
        elif layout == TANGENT:
            _store(out, item, k, (_cross(base[0], turn), _cross(base[1], turn), _cross(base[2], turn)), shift, 0.0)
        elif k == 3:
            _write(out, 3 * item, 1, turn)
        else:
            shift = _apply_transpose(base, shift)
            if layout == SCREW:
                square = _dot(turn, turn)
                series = 1 / 12 + square * (1 / 720 + square * (1 / 30240 + square / 1209600))
                once = _cross(turn, shift)
                bend = series if square < 1e-2 else (1.0 - stiffness) / square
                shift = _add(_add(shift, -0.5, once), bend, _cross(turn, once))
            _write(out, 6 * item, 1, turn)
            _write(out, 6 * item + 3, 1, shift)


@kernel
def _exp(
    start: int, stop: int, k: int, twists: Array, repeats: int, bases: Array, unit: float, layout: int, out: Array
) -> None:
    n_bases = len(bases) // (k * k)
    width = 4 if layout == QUATERNION else 3 * (k - 2)
    for item in range(start, stop):
        index, base_index = paired_indices(item, repeats, n_bases)
        turn = _read(twists, index * width, 1)
        square = _dot(turn, turn)
        if layout == QUATERNION:
            half_sinc = 1.0 / math.sqrt(square + twists[4 * index + 3] ** 2)
            scalar = half_sinc * twists[4 * index + 3]
        else:
            angle = math.sqrt(square)
            half_sinc, scalar = math.sin(0.5 * angle) / angle if angle > 1e-100 else 0.5, math.cos(0.5 * angle)
        vector = _scale(half_sinc, turn)
        shift = _scale(unit, _read(twists, index * width + 3, 1)) if k == 4 else (0.0, 0.0, 0.0)
        if layout == SCREW:
            series = 1 / 6 - square * (1 / 120 - square * (1 / 5040 - square * (1 / 362880 - square / 39916800)))
            once = _cross(turn, shift)
            bend = series if square < 1e-2 else (1.0 - 2.0 * half_sinc * scalar) / square
            shift = _add(_add(shift, 2.0 * half_sinc * half_sinc, once), bend, _cross(turn, once))
        base = _rotation(bases, base_index, k)
        turned = _turn(vector, scalar, base[0]), _turn(vector, scalar, base[1]), _turn(vector, scalar, base[2])
        _store(out, item, k, turned, _add(_translation(bases, base_index, k), 1.0, _apply(base, shift)), 1.0)


@kernel
def _body_velocity(start: int, stop: int, k: int, vectors: Array, repeats: int, bases: Array, out: Array) -> None:
    n_bases = len(bases) // (k * k)
    for item in range(start, stop):
        index, base_index = paired_indices(item, repeats, n_bases)
        base = _rotation(bases, base_index, k)
        (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = _product(_transpose(base), _rotation(vectors, index, k))
        turn = _scale(0.5, (zy - yz, xz - zx, yx - xy))
        stray = abs(xx) + abs(yy) + abs(zz) + abs(xy + yx) + abs(xz + zx) + abs(yz + zy)
        place = item * (3 * k - 5)
        _write(out, place + 1, 1, turn)
        if k == 4:
            _write(out, place + 4, 1, _apply_transpose(base, _translation(vectors, index, k)))
            for column in range(4):
                stray += abs(vectors[index * 16 + 12 + column])
        out[place] = stray / (abs(turn[0]) + abs(turn[1]) + abs(turn[2]) + 1e-9)


@kernel
def _sum_logs(samples: int, points: Array, point_sets: int, weights: Array, bases: Array, out: Array) -> None:
    for problem in range(len(out)):
        base = _rotation(bases, problem, 3)
        total = row_x = row_y = row_z = (0.0, 0.0, 0.0)
        variance = isotropic = reach = 0.0
        for sample in range(samples):
            weight = weight_at(weights, sample, problem)
            rotation = _rotation(points, sample * point_sets + min(problem, point_sets - 1), 3)
            turn, stiffness = _rotation_vector(*_relative_quaternion(rotation, base))
            square = _dot(turn, turn)
            total = _add(total, weight, turn)
            variance += weight * square
            if weight > 0:
                reach = max(reach, square)
            # The Hessian of ½θ² is 1 along the axis and `stiffness` across it.
            isotropic += weight * stiffness
            along = _scale(weight * (1.0 - stiffness) / (square + 1e-12), turn)
            row_x, row_y = _add(row_x, turn[0], along), _add(row_y, turn[1], along)
            row_z = _add(row_z, turn[2], along)
        for row, values in enumerate((row_x, row_y, row_z, total, (variance, isotropic, reach))):
            _write(out[problem, row], 0, 1, values)


def _paired(kernel: Any, items: Array, item_ndim: int, bases: Array, result: Shape, *options: float) -> Array:
    shape, items, repeats, bases = pair_up(items, item_ndim, bases)
    out = np.empty(shape + result)
    arguments = bases.shape[-1], flat(items), repeats, flat(bases), *options, out.reshape(-1)
    run_kernel(kernel, math.prod(shape), _CHUNK, *arguments)
    return out


def defect(matrices: Array) -> Array:
    """The largest entry of R·Rᵀ − I or error in the last row; infinite for reflections and non-finite matrices."""
    out = np.empty(matrices.shape[:-2])
    run_kernel(_defect, out.size, 4 * _CHUNK, matrices.shape[-1], flat(matrices), out.reshape(-1))
    return out


def orthonormalise(matrices: Array, chosen: Array) -> Array:
    """Replace the chosen matrices, whose defect is under 1e-2, by the nearest rotation or rigid transform."""
    out = np.empty(matrices.shape)
    run_kernel(_orthonormalise, chosen.size, _CHUNK, matrices.shape[-1], flat(matrices), flat(chosen), out.reshape(-1))
    return out


def relative_log(points: Array, bases: Array, layout: int, unit: float = 1.0) -> Array:
    """The motion from base to point, with translations measured in `unit`."""
    k = bases.shape[-1]
    result = [(3 * k - 6,), (3 * k - 6,), (), (k, k), (4,)][layout]
    return _paired(_log, points, 2, bases, result, float(unit), layout)


def move(twists: Array, bases: Array, layout: int, unit: float = 1.0) -> Array:
    """The inverse of `relative_log`, for STRAIGHT, SCREW and QUATERNION."""
    return _paired(_exp, twists, 1, bases, bases.shape[-2:], float(unit), layout)


def body_velocity(vectors: Array, bases: Array) -> tuple[Array, Array]:
    """The twist of base⁻¹·vector, and the relative size of the part that no twist gives."""
    out = _paired(_body_velocity, vectors, 2, bases, (3 * bases.shape[-1] - 5,))
    return out[..., 1:], out[..., 0]


def moments(points: Array, weights: Array, bases: Array) -> tuple[Array, Array, Array, Array]:
    """For rotations (N, B, 3, 3): variance, mean rotation vector, Hessian of half the variance, and largest angle."""
    parts = sum_over_samples(_sum_logs, (5, 3), _CHUNK, points, weights, bases)
    sums = parts.sum(axis=0)
    hessian = sums[:, :3] + (sums[:, 4, 1, None, None] + 1e-9) * np.eye(3)  # half turns alone would make it singular
    return sums[:, 4, 0], sums[:, 3], hessian, np.sqrt(parts[:, :, 4, 2].max(axis=0))
