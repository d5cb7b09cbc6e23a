"""The residuals of a closed-form rigid fit, and the covariance of the fit about the centre of the source."""

import math

import numpy as np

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
    transpose,
    write,
)
from geodesica._kernels.registration.rigid_fit import add_outer, divided
from geodesica._kernels.runtime.jit import helper, inline, kernel
from geodesica._kernels.simd.lanes import (
    LANES,
    Pack,
    Tile,
    any_lane,
    keep_alive,
    maximum,
    new_scratch,
    splat,
    sqrt,
    tile_of,
    where,
)
from geodesica._typing import Array

ROUNDING = 2 * float(np.finfo(float).eps)
# The 95% quantile of χ²₂₀/20: a symmetric 6×6 matrix of given size has 20 free entries.
_BY_CHANCE = 1.5705


@helper
def _whitener(scatter: Matrix) -> Matrix:
    """The inverse Cholesky factor of the tensor of inertia."""
    (xx, xy, xz), (_, yy, yz), (_, _, zz) = scatter
    first = (1 / math.sqrt(yy + zz), 0.0, 0.0)
    yx, zx = -xy * first[0], -xz * first[0]
    second = scaled(1 / math.sqrt(xx + zz - yx * yx), plus((0.0, 1.0, 0.0), -yx, first))
    zy = (-yz - zx * yx) * second[1]
    third = plus(plus((0.0, 0.0, 1.0), -zx, first), -zy, second)
    return first, second, scaled(1 / math.sqrt(xx + yy - zx * zx - zy * zy), third)


@inline
def _mix(a: float, m: Matrix, b: float) -> Matrix:
    """a·m + b·Id."""
    return (
        plus(scaled(a, m[0]), b, (1.0, 0.0, 0.0)),
        plus(scaled(a, m[1]), b, (0.0, 1.0, 0.0)),
        plus(scaled(a, m[2]), b, (0.0, 0.0, 1.0)),
    )


@inline
def _squared_norm(m: Matrix) -> float:
    return dot(m[0], m[0]) + dot(m[1], m[1]) + dot(m[2], m[2])


@inline
def _undo_shrinkage(error: Vector, slopes: Matrix, free: float, trace: Pack, square: Pack) -> Vector:
    """(Id − H)^-½·error for the leverage H = (1 − free)·Id + K, with K = slopesᵀ·slopes. NaN where H reaches 1."""
    once = apply_transpose(slopes, apply(slopes, error))
    if not any_lane(trace >= 1e-3):
        return scaled(1 / math.sqrt(free), plus(error, 0.5 / free, once))
    # K has the eigenvalues 0, low and high, at which Newton's polynomial interpolates.
    radius = sqrt(maximum(2 * square - trace * trace, 0.0))
    low, high = 0.5 * (trace - radius), 0.5 * (trace + radius)
    p, q, r = math.sqrt(free), sqrt(free - low), sqrt(where(free - high > 1e-6, free - high, math.nan))
    twice = plus(apply_transpose(slopes, apply(slopes, once)), -low, once)
    linear = 1 / (p * q * (p + q))
    return plus(plus(scaled(1 / p, error), linear, once), linear * (p + q + r) / (r * (p + r) * (q + r)), twice)


@inline
def _total(pack: Pack, work: Tile) -> float:
    work[0, 0] = pack
    total = 0.0
    for lane in range(LANES):
        total += work[0, 0, lane]
    return total


@helper
def _totals(m: Matrix, work: Tile) -> Matrix:
    a, b, c = m
    return (
        (_total(a[0], work), _total(a[1], work), _total(a[2], work)),
        (_total(b[0], work), _total(b[1], work), _total(b[2], work)),
        (_total(c[0], work), _total(c[1], work), _total(c[2], work)),
    )


@helper
def _sandwich(
    source: Array, residuals: Array, centre: Vector, back: Matrix, whitener: Matrix
) -> tuple[Matrix, Matrix, Matrix, float]:
    """The blocks of the covariance and its degrees of freedom, in coordinates where the textbook one is the identity.

    `back` turns residuals to the source's axes, in units of their standard deviation.
    """
    count, zero, scratch = len(source) // 3, (0.0, 0.0, 0.0), new_scratch(1, 3)
    share, work, nothing = 1 / count, tile_of(scratch, 0, 3), (splat(0.0), splat(0.0), splat(0.0))
    turns = mixes = shifts = (nothing, nothing, nothing)
    chances, seconds, fourths = nothing
    for first in range(0, count, LANES):
        for lane in range(LANES):
            item, live = min(first + lane, count - 1), 1.0 if first + lane < count else 0.0
            work[0, 0, lane], work[0, 1, lane], work[0, 2, lane] = scaled(
                live, plus(read(source, 3 * item, 1), -1.0, centre)
            )
            work[1, 0, lane], work[1, 1, lane], work[1, 2, lane] = scaled(live, read(residuals, 3 * item, 1))
        arm, error = (work[0, 0], work[0, 1], work[0, 2]), apply(back, (work[1, 0], work[1, 1], work[1, 2]))
        a, b, c = slopes = cross(whitener[0], arm), cross(whitener[1], arm), cross(whitener[2], arm)
        aa, bb, cc, ab, ac, bc = dot(a, a), dot(b, b), dot(c, c), dot(a, b), dot(a, c), dot(b, c)
        trace, square = aa + bb + cc, aa * aa + bb * bb + cc * cc + 2 * (ab * ab + ac * ac + bc * bc)
        error = _undo_shrinkage(error, slopes, 1 - share, trace, square)
        torque, size = apply(slopes, error), dot(error, error)
        turns, mixes = add_outer(turns, torque, torque), add_outer(mixes, torque, error)
        shifts = add_outer(shifts, error, error)
        chances, seconds, fourths = chances + trace * trace + square, seconds + size, fourths + size * size
    chance = _total(chances, work) + 36 * share  # Σ (tr H)² + tr H², since the traces of K add up to 3
    second, fourth, turn = _total(seconds, work), _total(fourths, work), _totals(turns, work)
    mixed, shift = divided(_totals(mixes, work), math.sqrt(count)), divided(_totals(shifts, work), float(count))
    keep_alive(scratch)

    # As in Ledoit and Wolf's shrinkage, the weight is the share of this squared distance that chance cannot explain.
    distance = _squared_norm(_mix(1.0, turn, -1.0)) + 2 * _squared_norm(mixed) + _squared_norm(_mix(1.0, shift, -1.0))
    if not distance > _BY_CHANCE * chance:
        return _mix(0.0, whitener, 1.0), (zero, zero, zero), _mix(0.0, whitener, 1.0), 3.0 * count - 6
    weight = 1 - _BY_CHANCE * chance / distance
    # The blend is as noisy as a 6×6 Wishart matrix of ν degrees of freedom, whose squared error is 6·7/ν. That raises
    # the mean of μ² by 7/ν, as F's 2/dof does. Heavy tails leave the common variance fewer degrees too, as Box found.
    per_nu = weight * weight * chance / 42
    tails = max((fourth * share - (second * share) ** 2) / 6, 1.0)
    dof = 1 / ((1 - weight + weight * tails) / (3 * count - 6) + 7 / 2 * per_nu)
    return _mix(weight, turn, 1 - weight), _mix(weight, mixed, 0.0), _mix(weight, shift, 1 - weight), dof


@kernel
def landmark_errors(source: Array, target: Array, fit: Array, variance: float, residuals: Array, out: Array) -> float:
    """Fill in the flat residuals and 6×6 covariance of `fit_moments`' fit, and return the degrees of freedom.

    `variance` is that of a coordinate of weight 1. If it is NaN, it is estimated, and the fit must have no weights.
    """
    count, rotation, total = len(source) // 3, rotation_at(fit, 0, 4), fit[31]
    centre, image, scatter = read(fit, 16, 1), read(fit, 19, 1), rotation_at(fit[22:31], 0, 3)
    squares = 0.0
    for item in range(count):
        moved = apply(rotation, plus(read(source, 3 * item, 1), -1.0, centre))
        residual = plus(plus(read(target, 3 * item, 1), -1.0, image), -1.0, moved)
        write(residuals, 3 * item, 1, residual)
        squares += dot(residual, residual)

    whitener, zero = divided(_whitener(scatter), math.sqrt(total)), (0.0, 0.0, 0.0)
    turn = shift = _mix(0.0, whitener, 1.0)
    mixed, dof = (zero, zero, zero), math.inf
    if math.isnan(variance):
        reach = dot(centre, centre) + dot(image, image) + scatter[0][0] + scatter[1][1] + scatter[2][2]
        dof = 3.0 * count - 6
        variance = max(squares / dof, ROUNDING**2 * reach)
        if variance == squares / dof:
            back = divided(transpose(rotation), math.sqrt(variance))
            turn, mixed, shift, dof = _sandwich(source, residuals, centre, back, whitener)

    colour = divided(transpose(whitener), 1 / variance)
    turn, mixed = product(product(colour, turn), whitener), divided(product(colour, mixed), math.sqrt(total))
    for k in range(3):
        write(out, 6 * k, 1, turn[k])
        write(out, 6 * k + 3, 1, mixed[k])
        write(out, 6 * k + 21, 1, scaled(variance / total, shift[k]))
    for row in range(6):
        for column in range(row):
            out[6 * row + column] = out[6 * column + row]
    return dof
