"""The weighted least-squares rigid fit of paired points, in closed form."""

import math

import numpy as np

from geodesica._kernels.linalg.triples import (
    Matrix,
    Vector,
    apply,
    cross,
    dot,
    nearest_rotation,
    plus,
    read,
    scaled,
    store,
    write,
)
from geodesica._kernels.runtime.jit import frozen, helper, inline, kernel
from geodesica._kernels.runtime.threads import run_kernel
from geodesica._typing import Array

NO_WEIGHTS = frozen(np.empty(0))
# Points count as a line when they are this much thinner than long, which float32 cannot tell from none.
_THIN = 1e-6
_ROUNDING = 1e-15


@inline
def add_outer(m: Matrix, a: Vector, b: Vector) -> Matrix:
    return plus(m[0], a[0], b), plus(m[1], a[1], b), plus(m[2], a[2], b)


@helper
def _spans_plane(scatter: Matrix, centre: Vector) -> bool:
    """Whether points of this mean scatter are thicker than a line, and than the rounding of their coordinates."""
    x, y, z = scatter
    size = x[0] + y[1] + z[2]
    x, y, z = scaled(1 / size, x), scaled(1 / size, y), scaled(1 / size, z)
    thickness = (1 - dot(x, x) - dot(y, y) - dot(z, z)) / 2
    return thickness > _THIN**2 + _ROUNDING**2 * (dot(centre, centre) / size)


@inline
def divided(m: Matrix, divisor: float) -> Matrix:
    return scaled(1 / divisor, m[0]), scaled(1 / divisor, m[1]), scaled(1 / divisor, m[2])


@kernel
def _fit(start: int, stop: int, count: int, source: Array, target: Array, weights: Array, out: Array) -> None:
    zero = (0.0, 0.0, 0.0)
    for problem in range(start, stop):
        first = problem * count
        # Sums are taken from one of the points, so that a far origin costs no digits.
        anchor = first
        while len(weights) and anchor < first + count - 1 and weights[anchor] == 0:
            anchor += 1
        from_centre, to_centre = read(source, 3 * anchor, 1), read(target, 3 * anchor, 1)
        total, from_sum, to_sum = 0.0, zero, zero
        for item in range(first, first + count):
            weight = weights[item] if len(weights) else 1.0
            total += weight
            from_sum = plus(from_sum, weight, plus(read(source, 3 * item, 1), -1.0, from_centre))
            to_sum = plus(to_sum, weight, plus(read(target, 3 * item, 1), -1.0, to_centre))
        from_centre, to_centre = plus(from_centre, 1 / total, from_sum), plus(to_centre, 1 / total, to_sum)

        mixed = from_scatter = to_scatter = (zero, zero, zero)
        for item in range(first, first + count):
            weight = weights[item] if len(weights) else 1.0
            x = plus(read(source, 3 * item, 1), -1.0, from_centre)
            y = plus(read(target, 3 * item, 1), -1.0, to_centre)
            mixed = add_outer(mixed, scaled(weight, y), x)
            from_scatter = add_outer(from_scatter, scaled(weight, x), x)
            to_scatter = add_outer(to_scatter, scaled(weight, y), y)
        from_scatter, to_scatter = divided(from_scatter, total), divided(to_scatter, total)
        size = max(max(abs(mixed[0][0]), abs(mixed[0][1])), abs(mixed[0][2]))
        for row in (mixed[1], mixed[2]):
            size = max(size, abs(row[0]) + abs(row[1]) + abs(row[2]))
        rotation, unique = nearest_rotation(divided(mixed, size))
        unique = unique and _spans_plane(from_scatter, from_centre) and _spans_plane(to_scatter, to_centre)

        result = out[32 * problem : 32 * problem + 32]
        store(result, 0, 4, rotation, plus(to_centre, -1.0, apply(rotation, from_centre)), 1.0)
        write(result, 16, 1, from_centre)
        write(result, 19, 1, to_centre)
        for k in range(3):
            write(result, 22 + 3 * k, 1, from_scatter[k])
        result[31] = total
        if not unique:
            for k in range(16):
                result[k] = math.nan


def fit_moments(source: Array, target: Array, weights: Array = NO_WEIGHTS) -> Array:
    """One fit, from flat `frozen` arrays: 16 numbers of the transform, both centres, the mean scatter, total weight."""
    out = np.empty(32)
    _fit(0, 1, len(source) // 3, source, target, weights, out)
    return out


def fit_rigid(source: Array, target: Array, weights: Array | None = None) -> Array:
    """The transforms (..., 4, 4) that best take points (..., N, 3) to others. NaN where there is no single best one.

    Leading axes broadcast, those of the weights (..., N) too. N is at least 1.
    """
    shape = np.broadcast_shapes(source.shape[:-1], target.shape[:-1], () if weights is None else weights.shape)
    sets = [frozen(np.broadcast_to(np.asarray(points, float), (*shape, 3))).reshape(-1) for points in (source, target)]
    shares = NO_WEIGHTS if weights is None else frozen(np.broadcast_to(np.asarray(weights, float), shape)).reshape(-1)
    out = np.empty((*shape[:-1], 32))
    run_kernel(_fit, out.size // 32, max(65536 // (shape[-1] + 32), 8), shape[-1], *sets, shares, out.reshape(-1))
    return out[..., :16].reshape(*shape[:-1], 4, 4).copy()


@kernel
def _recentre(matrix: Array, offset: Array) -> None:
    arm = read(offset, 0, 1)
    for k in range(6):
        write(matrix, 6 * k + 3, 1, plus(read(matrix, 6 * k + 3, 1), 1.0, cross(read(matrix, 6 * k, 1), arm)))
    for k in range(6):
        write(matrix, 18 + k, 6, plus(read(matrix, 18 + k, 6), 1.0, cross(read(matrix, k, 6), arm)))
    for row in range(6):
        for column in range(row):
            matrix[6 * row + column] = matrix[6 * column + row]


def recentre(covariance: Array, offset: Array) -> Array:
    """The covariance of a twist, rotation first, once the origin has moved to `offset`."""
    matrix = covariance.flatten()
    _recentre(matrix, offset)
    return matrix.reshape(6, 6)
