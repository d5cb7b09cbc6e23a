"""Kernels for unit vectors of n entries, stored as flattened stacks.

Coordinates at a base point are the last n − 1 entries after the reflection that takes it onto the first axis.
Checking a point costs as much as using it, so most kernels do both, and set `doubt` unless their input was clean.
"""

import math
from typing import Any

import numpy as np

from geodesica._kernels.linalg.distances import all_gaps
from geodesica._kernels.linalg.rows import dot, plus, run_on_rows
from geodesica._kernels.linalg.sums import sum_over_samples, weight_at
from geodesica._kernels.runtime.jit import inline, kernel
from geodesica._kernels.runtime.pairing import flat, paired_indices
from geodesica._kernels.runtime.threads import parallel_map, run_kernel, spans
from geodesica._kernels.simd.lane_matrices import size_of
from geodesica._kernels.spd.spectral import order_of
from geodesica._typing import Array

_ENTRIES = 80_000
_ROUNDING = 2e-14  # of a squared length
_TINY = 1e-150  # below this, squares underflow
_SHORT = 1e-10  # a squared chord in which the rounding of the lengths would show
LEAST_STIFFNESS = -1e8  # θ·cot θ has a pole at the antipode
COORDS, TANGENT = range(2)


@inline
def _is_unit(stack: Array, i: int, n: int) -> bool:
    return abs(dot(stack, i, stack, i, n) - 1.0) <= _ROUNDING


@inline
def _is_across(radial: float, square: float) -> bool:
    """Whether a vector of this squared length, and this part along the base, is finite and tangent."""
    return (radial * radial <= 1e-16 * square + 1e-28) & (square < np.inf)


@inline
def _products(a: Array, i: int, b: Array, j: int, n: int) -> tuple[float, float, float]:
    """a·a, a·b and b·b."""
    aa = ab = bb = 0.0
    for k in range(n):
        x, y = a[np.uintp(i + k)], b[np.uintp(j + k)]
        aa, ab, bb = plus(aa, x * x), plus(ab, x * y), plus(bb, y * y)
    return aa, ab, bb


@inline
def _angle(sine: float, cosine: float) -> float:
    """`atan2`, which is slower."""
    angle = math.atan(sine / abs(cosine))
    return math.pi - angle if cosine < 0 else angle


@inline
def _across(points: Array, i: int, bases: Array, j: int, n: int, out: Array, place: int) -> tuple[float, float]:
    """Write the coordinates of the point's part across the base. Return the sine and cosine of their angle."""
    cosine, pivot = dot(points, i, bases, j, n), bases[np.uintp(j)]
    # Taking off the nearer pole is exact close to it, so that both poles keep their relative accuracy.
    pole, side = math.copysign(1.0, cosine), math.copysign(1.0, pivot)
    along = side * (points[np.uintp(i)] - pole * pivot)
    for k in range(n):
        along = plus(along, (points[np.uintp(i + k)] - pole * bases[np.uintp(j + k)]) * bases[np.uintp(j + k)])
    along /= 1.0 + abs(pivot)
    square = 0.0
    for k in range(1, n):
        entry = bases[np.uintp(j + k)]
        value = side * ((points[np.uintp(i + k)] - pole * entry) - along * entry)
        out[np.uintp(place + k - 1)] = value
        square = plus(square, value * value)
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
    angle = _angle(sine, cosine)
    ratio = angle / sine
    for k in range(n - 1):
        out[np.uintp(place + k)] *= ratio
    return angle, max(ratio * cosine, LEAST_STIFFNESS)


@inline
def _log_vector(points: Array, i: int, bases: Array, j: int, n: int, cosine: float, out: Array, place: int) -> None:
    """Write the log without passing through coordinates, which only the antipode needs."""
    along = square = 0.0
    for k in range(n):
        chord = points[np.uintp(i + k)] - bases[np.uintp(j + k)]
        along, square = plus(along, chord * bases[np.uintp(j + k)]), plus(square, chord * chord)
    if not _SHORT < square < 2.0:
        square = 0.0
        for k in range(n):
            base = bases[np.uintp(j + k)]
            square = plus(square, ((points[np.uintp(i + k)] - base) - along * base) ** 2)
    else:
        square -= along * along
    sine = math.sqrt(square)
    ratio = _angle(sine, cosine) / sine if sine >= _TINY else 1.0
    for k in range(n):
        base = bases[np.uintp(j + k)]
        out[np.uintp(place + k)] = ratio * ((points[np.uintp(i + k)] - base) - along * base)


@inline
def _lift(coords: Array, i: int, bases: Array, j: int, n: int, out: Array, place: int) -> None:
    """Write the tangent vector with these coordinates."""
    pivot, along = bases[np.uintp(j)], dot(coords, i, bases, j + 1, n - 1)
    side, share = math.copysign(1.0, pivot), along / (1.0 + abs(pivot))
    for k in range(1, n):
        out[np.uintp(place + k)] = side * (coords[np.uintp(i + k - 1)] - share * bases[np.uintp(j + k)])
    out[np.uintp(place)] = -along


@kernel
def _log(
    start: int, stop: int, order: Any, points: Array, repeats: int, bases: Array, layout: int, out: Array, doubt: Array
) -> None:
    n = size_of(order)
    n_bases, clean, coords = len(bases) // n, True, np.empty(n)
    for item in range(start, stop):
        i, j = paired_indices(item, repeats, n_bases)
        square, cosine, base_square = _products(points, i * n, bases, j * n, n)
        clean &= (abs(square - 1.0) <= _ROUNDING) & (abs(base_square - 1.0) <= _ROUNDING)
        if layout == COORDS:
            _log_coords(points, i * n, bases, j * n, n, out, item * (n - 1))
        elif cosine > -0.99:
            _log_vector(points, i * n, bases, j * n, n, cosine, out, item * n)
        else:
            _log_coords(points, i * n, bases, j * n, n, coords, 0)
            _lift(coords, 0, bases, j * n, n, out, item * n)
    if not clean:
        doubt[0] = 1


@kernel
def _exp(
    start: int, stop: int, order: Any, vectors: Array, repeats: int, bases: Array, layout: int, out: Array, doubt: Array
) -> None:
    n = size_of(order)
    n_bases, clean = len(bases) // n, True
    for item in range(start, stop):
        i, j = paired_indices(item, repeats, n_bases)
        place, radial = item * n, 0.0
        if layout == COORDS:
            _lift(vectors, i * (n - 1), bases, j * n, n, out, place)
        else:
            radial = dot(vectors, i * n, bases, j * n, n)
            for k in range(n):
                out[np.uintp(place + k)] = vectors[np.uintp(i * n + k)] - radial * bases[np.uintp(j * n + k)]
        angle = math.sqrt(dot(out, place, out, place, n))
        clean &= _is_unit(bases, j * n, n) & (abs(radial) <= 1e-8 * angle + 1e-14) & (angle < np.inf)
        cosine, sinc = math.cos(angle), math.sin(angle) / angle if angle > _TINY else 1.0
        for k in range(n):
            out[np.uintp(place + k)] = cosine * bases[np.uintp(j * n + k)] + sinc * out[np.uintp(place + k)]
    if not clean:
        doubt[0] = 1


@kernel
def _half_tangents(
    start: int, stop: int, order: Any, points: Array, repeats: int, bases: Array, out: Array, doubt: Array
) -> None:
    """Write tan(θ/2), which is the ratio of the chords to the base and to its antipode."""
    n = size_of(order)
    n_bases, clean, scratch = len(bases) // n, True, np.empty(n)
    for item in range(start, stop):
        i, j = paired_indices(item, repeats, n_bases)
        near = far = mixed = 0.0
        for k in range(n):
            x, base = points[np.uintp(i * n + k)], bases[np.uintp(j * n + k)]
            less, more = x - base, x + base
            near, far, mixed = plus(near, less * less), plus(far, more * more), plus(mixed, less * more)
        # near + far is twice the sum of the two squared lengths, and mixed is their difference.
        clean &= abs(0.25 * (near + far) - 1.0) + 0.5 * abs(mixed) <= _ROUNDING
        if min(near, far) > _SHORT:
            out[np.uintp(item)] = math.sqrt(near / far)
        else:
            sine, cosine = _across(points, i * n, bases, j * n, n, scratch, 0)
            out[np.uintp(item)] = sine / (1.0 + cosine) if cosine > 0 else (1.0 - cosine) / sine
    if not clean:
        doubt[0] = 1


@kernel
def _lift_all(
    start: int, stop: int, order: Any, coords: Array, repeats: int, bases: Array, out: Array, doubt: Array
) -> None:
    n = size_of(order)
    for item in range(start, stop):
        i, j = paired_indices(item, repeats, len(bases) // n)
        _lift(coords, i * (n - 1), bases, j * n, n, out, item * n)


@kernel
def _tangent_parts(
    start: int, stop: int, order: Any, vectors: Array, repeats: int, bases: Array, out: Array, doubt: Array
) -> None:
    n = size_of(order)
    n_bases, clean = len(bases) // n, True
    for item in range(start, stop):
        i, j = paired_indices(item, repeats, n_bases)
        radial = dot(vectors, i * n, bases, j * n, n)
        clean &= _is_unit(bases, j * n, n) & (abs(radial) < np.inf)
        for k in range(n):
            out[np.uintp(item * n + k)] = vectors[np.uintp(i * n + k)] - radial * bases[np.uintp(j * n + k)]
    if not clean:
        doubt[0] = 1


@kernel
def _tangent_defects(
    start: int, stop: int, order: Any, vectors: Array, repeats: int, bases: Array, out: Array, doubt: Array
) -> None:
    n = size_of(order)
    for item in range(start, stop):
        i, j = paired_indices(item, repeats, len(bases) // n)
        square, radial, _ = _products(vectors, i * n, bases, j * n, n)
        out[np.uintp(item)] = abs(radial) / (math.sqrt(square) + 1e-9)


@kernel
def _inner_products(
    start: int, stop: int, order: Any, u: Array, repeats: int, bases: Array, v: Array, out: Array, doubt: Array
) -> None:
    n = size_of(order)
    n_bases, clean = len(bases) // n, True
    for item in range(start, stop):
        i, j = paired_indices(item, repeats, n_bases)
        uu = uv = vv = ub = vb = bb = 0.0
        for k in range(n):
            x, y, base = u[np.uintp(i * n + k)], v[np.uintp(i * n + k)], bases[np.uintp(j * n + k)]
            uu, uv, vv = plus(uu, x * x), plus(uv, x * y), plus(vv, y * y)
            ub, vb, bb = plus(ub, x * base), plus(vb, y * base), plus(bb, base * base)
        clean &= _is_across(ub, uu) & _is_across(vb, vv) & (abs(bb - 1.0) <= _ROUNDING)
        out[np.uintp(item)] = uv
    if not clean:
        doubt[0] = 1


@kernel
def _transport(
    start: int, stop: int, order: Any, vectors: Array, repeats: int, bases: Array, ends: Array, out: Array, doubt: Array
) -> None:
    """Reflect across the midpoint of the arc. Near the antipode, the sum of its ends no longer gives that."""
    n = size_of(order)
    n_bases, clean, coords, middle = len(bases) // n, True, np.empty(n), np.empty(n)
    for item in range(start, stop):
        i, j = paired_indices(item, repeats, n_bases)
        e = 0 if len(ends) == n else item * n
        square, radial, base_square = _products(vectors, i * n, bases, j * n, n)
        clean &= _is_across(radial, square) & (abs(base_square - 1.0) <= _ROUNDING) & _is_unit(ends, e, n)
        for k in range(n):
            middle[k] = bases[np.uintp(j * n + k)] + ends[np.uintp(e + k)]
        square = dot(middle, 0, middle, 0, n)
        if square < 1e-2:
            angle = _log_coords(ends, e, bases, j * n, n, coords, 0)[0]
            _lift(coords, 0, bases, j * n, n, middle, 0)
            cosine, sinc, square = math.cos(0.5 * angle), math.sin(0.5 * angle) / angle, 1.0
            for k in range(n):
                middle[k] = cosine * bases[np.uintp(j * n + k)] + sinc * middle[k]
        along = 2.0 * dot(vectors, i * n, middle, 0, n) / square
        for k in range(n):
            out[np.uintp(item * n + k)] = vectors[np.uintp(i * n + k)] - along * middle[k]
    if not clean:
        doubt[0] = 1


@kernel
def _length_errors(start: int, stop: int, order: Any, vectors: Array, out: Array) -> None:
    n = size_of(order)
    for item in range(start, stop):
        out[np.uintp(item)] = abs(math.sqrt(dot(vectors, item * n, vectors, item * n, n)) - 1.0)


@kernel
def _normalise(start: int, stop: int, order: Any, vectors: Array, out: Array, doubt: Array) -> None:
    n, clean = size_of(order), True
    for item in range(start, stop):
        length = math.sqrt(dot(vectors, item * n, vectors, item * n, n))
        clean &= (length > 1e-140) & (length < np.inf)
        for k in range(n):
            out[np.uintp(item * n + k)] = vectors[np.uintp(item * n + k)] / length
    if not clean:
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


def log(points: Array, bases: Array, layout: int = TANGENT) -> tuple[Array, bool]:
    return run_on_rows(_log, _ENTRIES, points, bases, (bases.shape[-1] - (layout == COORDS),), layout)


def exp(vectors: Array, bases: Array, layout: int = TANGENT) -> tuple[Array, bool]:
    return run_on_rows(_exp, _ENTRIES, vectors, bases, bases.shape[-1:], layout)


def squared_angles(points: Array, bases: Array) -> tuple[Array, bool]:
    out, clean = run_on_rows(_half_tangents, 2 * _ENTRIES, points, bases, ())
    np.arctan(out, out=out)  # NumPy's is vectorised, and numba's is not
    out += out
    return np.square(out, out=out), clean


def all_angles(X: Array, Y: Array | None = None) -> Array:
    """The angles (len(X), len(Y)), from chords. Pairs near either pole are measured again."""
    angles, other = all_gaps(X, Y), X if Y is None else Y

    def convert(span: slice) -> None:
        block = angles[span]
        rows, columns = np.divmod(np.flatnonzero((block < _SHORT**0.5) | (block > 1.99)), len(other))
        block *= 0.5
        block[rows, columns] = 0.0
        np.arcsin(block, out=block)
        block += block
        first, second = span.start + rows, columns
        if Y is None:  # in one order, so that the result is symmetric bit for bit
            first, second = np.minimum(first, second), np.maximum(first, second)
        for run in spans(len(rows), 10 * _ENTRIES // X.shape[1]):
            pairs = X.take(first[run], axis=0), other.take(second[run], axis=0)
            block[rows[run], columns[run]] = np.sqrt(squared_angles(*pairs)[0])

    parallel_map(convert, spans(len(X), 2 * _ENTRIES // max(len(other), 1)))
    return angles


def tangent_parts(vectors: Array, bases: Array) -> tuple[Array, bool]:
    return run_on_rows(_tangent_parts, 4 * _ENTRIES, vectors, bases, bases.shape[-1:])


def tangent_defects(vectors: Array, bases: Array) -> Array:
    """The relative size of the part along the base."""
    return run_on_rows(_tangent_defects, 4 * _ENTRIES, vectors, bases, ())[0]


def inner_products(u: Array, v: Array, bases: Array) -> tuple[Array, bool]:
    """Not clean unless `u` and `v` have one shape, and `bases` has it too or is one point."""
    if u.shape != v.shape or (bases.ndim > 1 and bases.shape != u.shape):
        return u, False
    return run_on_rows(_inner_products, 4 * _ENTRIES, u, bases, (), flat(v))


def transport(vectors: Array, bases: Array, ends: Array) -> tuple[Array, bool]:
    if ends.ndim > 1 and not (ends.shape == vectors.shape and bases.shape in (ends.shape, ends.shape[-1:])):
        vectors, bases, ends = np.broadcast_arrays(vectors, bases, ends)
    return run_on_rows(_transport, 2 * _ENTRIES, vectors, bases, bases.shape[-1:], flat(ends))


def length_errors(vectors: Array) -> Array:
    n, out = vectors.shape[-1], np.empty(vectors.shape[:-1])
    run_kernel(_length_errors, out.size, 8 * _ENTRIES // n + 1, order_of(n), flat(vectors), out.ravel())
    return out


def normalise(vectors: Array) -> tuple[Array, bool]:
    """Not clean where a length is zero, or its square out of range."""
    n, out, doubt = vectors.shape[-1], np.empty(vectors.shape), np.zeros(1)
    run_kernel(_normalise, out.size // n, 4 * _ENTRIES // n + 1, order_of(n), flat(vectors), out.ravel(), doubt)
    return out, not doubt[0]


def lift(coords: Array, bases: Array) -> Array:
    """The tangent vectors with these coordinates."""
    return run_on_rows(_lift_all, _ENTRIES, coords, bases, bases.shape[-1:])[0]


def moments(points: Array, weights: Array, bases: Array) -> tuple[Array, Array, Array, Array, Array]:
    """For points (N, B, n): variance, mean log, mean of θ·cot θ, the rest of the Hessian, and the largest angle."""
    n = bases.shape[-1]
    parts = sum_over_samples(_sum_logs, (3 + n * (n - 1),), _ENTRIES // n, points, weights, bases)
    sums = parts.sum(axis=0)
    return sums[:, 1], sums[:, 3 : n + 2], sums[:, 2], sums[:, n + 2 :].reshape(-1, n - 1, n - 1), parts[..., 0].max(0)
