"""Kernels for unit vectors of n entries, stored as flattened stacks.

Coordinates at a base point are the last n − 1 entries after the reflection that takes it onto the first axis.
"""

import math
from typing import Any

import numba
import numpy as np

from geodesica._kernels.jit import inline, kernel
from geodesica._kernels.pairing import flat, pair_up, paired_indices
from geodesica._kernels.sums import sum_over_samples, weight_at
from geodesica._kernels.threads import run_kernel
from geodesica._typing import Array, Shape

_ENTRIES = 80_000
_ROUNDING = 2e-14  # of a squared length
_TINY = 1e-150  # below this, squares underflow
LEAST_STIFFNESS = -1e8  # θ·cot θ has a pole at the antipode
COORDS, TANGENT = range(2)


@numba.njit(forceinline=True, fastmath={"reassoc"})
def _plus(total: float, term: float) -> float:
    """An addition whose order is free, so that a long sum is vectorised while its terms are computed as written."""
    return total + term


@inline
def _dot(a: Array, i: int, b: Array, j: int, n: int) -> float:
    total = 0.0
    for k in range(n):
        total = _plus(total, a[np.uintp(i + k)] * b[np.uintp(j + k)])
    return total


@inline
def _is_unit(stack: Array, i: int, n: int) -> bool:
    return abs(_dot(stack, i, stack, i, n) - 1.0) <= _ROUNDING


@inline
def _across(points: Array, i: int, bases: Array, j: int, n: int, out: Array, place: int) -> tuple[float, float]:
    """Write the coordinates of the point's part across the base. Return the sine and cosine of their angle."""
    cosine, pivot = _dot(points, i, bases, j, n), bases[np.uintp(j)]
    # Taking off the nearer pole is exact close to it, so that both poles keep their relative accuracy.
    pole, side = math.copysign(1.0, cosine), math.copysign(1.0, pivot)
    along = side * (points[np.uintp(i)] - pole * pivot)
    for k in range(n):
        along = _plus(along, (points[np.uintp(i + k)] - pole * bases[np.uintp(j + k)]) * bases[np.uintp(j + k)])
    along /= 1.0 + abs(pivot)
    square = 0.0
    for k in range(1, n):
        entry = bases[np.uintp(j + k)]
        value = side * ((points[np.uintp(i + k)] - pole * entry) - along * entry)
        out[np.uintp(place + k - 1)] = value
        square = _plus(square, value * value)
    return math.sqrt(square), cosine


@inline
def _log_coords(points: Array, i: int, bases: Array, j: int, n: int, out: Array, place: int) -> tuple[float, float]:
    """Write the coordinates of the log. Return the angle θ, and θ·cot θ."""
    sine, cosine = _across(points, i, bases, j, n, out, place)
    if sine < _TINY:
        if cosine > 0:
            return sine, 1.0
        out[np.uintp(place)] = math.pi  # every direction leads to the antipode
        return math.pi, LEAST_STIFFNESS
    angle = math.atan(sine / abs(cosine))
    angle = math.pi - angle if cosine < 0 else angle
    ratio = angle / sine
    for k in range(n - 1):
        out[np.uintp(place + k)] *= ratio
    return angle, max(ratio * cosine, LEAST_STIFFNESS)


@inline
def _lift(coords: Array, i: int, bases: Array, j: int, n: int, out: Array, place: int) -> None:
    """Write the tangent vector with these coordinates."""
    pivot, along = bases[np.uintp(j)], _dot(coords, i, bases, j + 1, n - 1)
    side, share = math.copysign(1.0, pivot), along / (1.0 + abs(pivot))
    for k in range(1, n):
        out[np.uintp(place + k)] = side * (coords[np.uintp(i + k - 1)] - share * bases[np.uintp(j + k)])
    out[np.uintp(place)] = -along


@inline
def _log_items(
    start: int, stop: int, n: int, points: Array, repeats: int, bases: Array, layout: int, out: Array
) -> bool:
    n_bases, clean, coords = len(bases) // n, True, np.empty(n)
    for item in range(start, stop):
        i, j = paired_indices(item, repeats, n_bases)
        clean &= _is_unit(points, i * n, n) & _is_unit(bases, j * n, n)
        if layout == COORDS:
            _log_coords(points, i * n, bases, j * n, n, out, item * (n - 1))
        else:
            _log_coords(points, i * n, bases, j * n, n, coords, 0)
            _lift(coords, 0, bases, j * n, n, out, item * n)
    return clean


@inline
def _exp_items(
    start: int, stop: int, n: int, vectors: Array, repeats: int, bases: Array, layout: int, out: Array
) -> bool:
    n_bases, clean = len(bases) // n, True
    for item in range(start, stop):
        i, j = paired_indices(item, repeats, n_bases)
        place, radial = item * n, 0.0
        if layout == COORDS:
            _lift(vectors, i * (n - 1), bases, j * n, n, out, place)
        else:
            radial = _dot(vectors, i * n, bases, j * n, n)
            for k in range(n):
                out[np.uintp(place + k)] = vectors[np.uintp(i * n + k)] - radial * bases[np.uintp(j * n + k)]
        angle = math.sqrt(_dot(out, place, out, place, n))
        clean &= _is_unit(bases, j * n, n) & (abs(radial) <= 1e-8 * angle + 1e-14) & (angle < np.inf)
        cosine, sinc = math.cos(angle), math.sin(angle) / angle if angle > _TINY else 1.0
        for k in range(n):
            out[np.uintp(place + k)] = cosine * bases[np.uintp(j * n + k)] + sinc * out[np.uintp(place + k)]
    return clean


@inline
def _tangent_items(start: int, stop: int, n: int, points: Array, repeats: int, bases: Array, out: Array) -> bool:
    """Write tan(θ/2), which is the ratio of the chords to the base and to its antipode."""
    n_bases, clean, scratch = len(bases) // n, True, np.empty(n)
    for item in range(start, stop):
        i, j = paired_indices(item, repeats, n_bases)
        near = far = mixed = 0.0
        for k in range(n):
            x, base = points[np.uintp(i * n + k)], bases[np.uintp(j * n + k)]
            less, more = x - base, x + base
            near, far, mixed = _plus(near, less * less), _plus(far, more * more), _plus(mixed, less * more)
        # near + far is twice the sum of the two squared lengths, and mixed is their difference.
        clean &= abs(0.25 * (near + far) - 1.0) + 0.5 * abs(mixed) <= _ROUNDING
        if min(near, far) > 1e-10:
            out[np.uintp(item)] = math.sqrt(near / far)
        else:  # the rounding of the lengths would show in the chord
            sine, cosine = _across(points, i * n, bases, j * n, n, scratch, 0)
            out[np.uintp(item)] = sine / (1.0 + cosine) if cosine > 0 else (1.0 - cosine) / sine
    return clean


# Each kernel has a branch for n = 3, in which the loops over entries unroll.


@kernel
def _log(
    start: int, stop: int, n: int, points: Array, repeats: int, bases: Array, layout: int, out: Array, doubt: Array
) -> None:
    if not (
        _log_items(start, stop, 3, points, repeats, bases, layout, out)
        if n == 3
        else _log_items(start, stop, n, points, repeats, bases, layout, out)
    ):
        doubt[0] = 1


@kernel
def _exp(
    start: int, stop: int, n: int, vectors: Array, repeats: int, bases: Array, layout: int, out: Array, doubt: Array
) -> None:
    if not (
        _exp_items(start, stop, 3, vectors, repeats, bases, layout, out)
        if n == 3
        else _exp_items(start, stop, n, vectors, repeats, bases, layout, out)
    ):
        doubt[0] = 1


@kernel
def _half_tangents(
    start: int, stop: int, n: int, points: Array, repeats: int, bases: Array, _: int, out: Array, doubt: Array
) -> None:
    if not (
        _tangent_items(start, stop, 3, points, repeats, bases, out)
        if n == 3
        else _tangent_items(start, stop, n, points, repeats, bases, out)
    ):
        doubt[0] = 1


@inline
def _add_logs(n: int, samples: int, points: Array, point_sets: int, weights: Array, bases: Array, out: Array) -> None:
    coords = np.empty(n - 1)
    for problem in range(len(out)):
        sums = out[problem]
        variance = isotropic = reach = 0.0
        for sample in range(samples):
            weight = weight_at(weights, sample, problem)
            i = (sample * point_sets + min(problem, point_sets - 1)) * n
            angle, stiffness = _log_coords(points, i, bases, problem * n, n, coords, 0)
            variance += weight * angle * angle
            isotropic += weight * stiffness
            reach = max(reach, angle) if weight > 0 else reach
            along = weight * (1.0 - stiffness) / (angle * angle + 1e-12)
            for row in range(n - 1):
                sums[np.uintp(3 + row)] += weight * coords[row]
                for column in range(n - 1):
                    sums[np.uintp(3 + (row + 1) * (n - 1) + column)] += along * coords[row] * coords[column]
        sums[0], sums[1], sums[2] = reach, variance, isotropic


@kernel
def _sum_logs(samples: int, points: Array, point_sets: int, weights: Array, bases: Array, out: Array) -> None:
    n = len(bases) // len(out)
    if n == 3:
        _add_logs(3, samples, points, point_sets, weights, bases, out)
    else:
        _add_logs(n, samples, points, point_sets, weights, bases, out)


@kernel
def _lift_all(
    start: int, stop: int, n: int, coords: Array, repeats: int, bases: Array, _: int, out: Array, doubt: Array
) -> None:
    for item in range(start, stop):
        i, j = paired_indices(item, repeats, len(bases) // n)
        _lift(coords, i * (n - 1), bases, j * n, n, out, item * n)


def _paired(kernel: Any, items: Array, bases: Array, result: Shape, layout: int = TANGENT) -> tuple[Array, bool]:
    """The result, and whether the input was seen to be valid and to need no rounding."""
    n = bases.shape[-1]
    shape, items, repeats, bases = pair_up(items, 1, bases, 1)
    out, doubt, count = np.empty(shape + result), np.zeros(1), math.prod(shape)
    run_kernel(kernel, count, _ENTRIES // n + 1, n, flat(items), repeats, flat(bases), layout, out.reshape(-1), doubt)
    return out, count > 0 and not doubt[0]


def log(points: Array, bases: Array, layout: int = TANGENT) -> tuple[Array, bool]:
    return _paired(_log, points, bases, (bases.shape[-1] - (layout == COORDS),), layout)


def exp(vectors: Array, bases: Array, layout: int = TANGENT) -> tuple[Array, bool]:
    return _paired(_exp, vectors, bases, bases.shape[-1:], layout)


def squared_angles(points: Array, bases: Array) -> tuple[Array, bool]:
    out, clean = _paired(_half_tangents, points, bases, ())
    np.arctan(out, out=out)  # NumPy's is vectorised, and numba's is not
    out += out
    return np.square(out, out=out), clean


def lift(coords: Array, bases: Array) -> Array:
    """The tangent vectors with these coordinates."""
    return _paired(_lift_all, coords, bases, bases.shape[-1:])[0]


def lower(vectors: Array, bases: Array) -> Array:
    """The inverse of `lift`."""
    pivot = bases[..., :1]
    side = np.copysign(1.0, pivot)
    along = (np.vecdot(vectors, bases)[..., None] + side * vectors[..., :1]) / (1 + abs(pivot))
    return side * (vectors[..., 1:] - along * bases[..., 1:])


def moments(points: Array, weights: Array, bases: Array) -> tuple[Array, Array, Array, Array, Array]:
    """For points (N, B, n): variance, mean log, mean of θ·cot θ, the rest of the Hessian, and the largest angle."""
    n = bases.shape[-1]
    parts = sum_over_samples(_sum_logs, (3 + n * (n - 1),), _ENTRIES // n, points, weights, bases)
    sums = parts.sum(axis=0)
    return sums[:, 1], sums[:, 3 : n + 2], sums[:, 2], sums[:, n + 2 :].reshape(-1, n - 1, n - 1), parts[..., 0].max(0)
