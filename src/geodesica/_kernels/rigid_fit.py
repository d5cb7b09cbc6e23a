"""The weighted least-squares rigid fit of paired points, in closed form."""

import math

import numpy as np

from geodesica._kernels.jit import frozen, helper, inline, kernel
from geodesica._kernels.rotations import Matrix, Vector, _add, _apply, _cross, _dot, _read, _scale, _store, _write
from geodesica._kernels.threads import run_kernel
from geodesica._typing import Array

NO_WEIGHTS = frozen(np.empty(0))
# Points count as a line when they are this much thinner than long, which float32 cannot tell from none.
_THIN = 1e-6
_ROUNDING = 1e-15


@inline
def add_outer(m: Matrix, a: Vector, b: Vector) -> Matrix:
    return _add(m[0], a[0], b), _add(m[1], a[1], b), _add(m[2], a[2], b)


@helper
def _orthogonalise(a: Vector, u: Vector, b: Vector, v: Vector) -> tuple[Vector, Vector, Vector, Vector]:
    """Turn a and b in their plane until they are orthogonal, the longer first, and u and v alike."""
    gap, twice = _dot(a, a) - _dot(b, b), 2 * _dot(a, b)
    radius = math.sqrt(gap * gap + twice * twice)
    if not radius > 1e-150:
        return a, u, b, v
    cosine, sine = (radius + gap, twice) if gap >= 0 else (twice, radius - gap)
    norm = 1 / math.sqrt(cosine * cosine + sine * sine)
    cosine, sine = cosine * norm, sine * norm
    return (
        _add(_scale(cosine, a), sine, b),
        _add(_scale(cosine, u), sine, v),
        _add(_scale(cosine, b), -sine, a),
        _add(_scale(cosine, v), -sine, u),
    )


@helper
def _nearest_rotation(m: Matrix) -> tuple[Matrix, bool]:
    """The rotation R that maximises ⟨R, m⟩, by a one-sided Jacobi SVD, and whether it is the only one."""
    a, b, c = m
    u, v, w = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)
    for _ in range(12):
        a, u, b, v = _orthogonalise(a, u, b, v)
        a, u, c, w = _orthogonalise(a, u, c, w)
        b, v, c, w = _orthogonalise(b, v, c, w)
        first, second = _dot(a, a), _dot(b, b)
        skew = _dot(a, b) ** 2 + _dot(a, c) ** 2
        if first >= second and skew <= 1e-30 * first * second:
            break
    first, second = math.sqrt(_dot(a, a)), math.sqrt(_dot(b, b))
    a, b = _scale(1 / first, a), _scale(1 / second, b)
    normal, across = _cross(a, b), _cross(u, v)
    rotation = add_outer(add_outer((_scale(u[0], a), _scale(u[1], a), _scale(u[2], a)), v, b), across, normal)
    return rotation, second + _dot(normal, c) * _dot(across, w) > _THIN**2 * first


@helper
def _spans_plane(scatter: Matrix, centre: Vector) -> bool:
    """Whether points of this mean scatter are thicker than a line, and than the rounding of their coordinates."""
    x, y, z = scatter
    size = x[0] + y[1] + z[2]
    x, y, z = _scale(1 / size, x), _scale(1 / size, y), _scale(1 / size, z)
    thickness = (1 - _dot(x, x) - _dot(y, y) - _dot(z, z)) / 2
    return thickness > _THIN**2 + _ROUNDING**2 * (_dot(centre, centre) / size)


@inline
def divided(m: Matrix, divisor: float) -> Matrix:
    return _scale(1 / divisor, m[0]), _scale(1 / divisor, m[1]), _scale(1 / divisor, m[2])


@kernel
def _fit(start: int, stop: int, count: int, source: Array, target: Array, weights: Array, out: Array) -> None:
    zero = (0.0, 0.0, 0.0)
    for problem in range(start, stop):
        first = problem * count
        # Sums are taken from one of the points, so that a far origin costs no digits.
        anchor = first
        while len(weights) and anchor < first + count - 1 and weights[anchor] == 0:
            anchor += 1
        from_centre, to_centre = _read(source, 3 * anchor, 1), _read(target, 3 * anchor, 1)
        total, from_sum, to_sum = 0.0, zero, zero
        for item in range(first, first + count):
            weight = weights[item] if len(weights) else 1.0
            total += weight
            from_sum = _add(from_sum, weight, _add(_read(source, 3 * item, 1), -1.0, from_centre))
            to_sum = _add(to_sum, weight, _add(_read(target, 3 * item, 1), -1.0, to_centre))
        from_centre, to_centre = _add(from_centre, 1 / total, from_sum), _add(to_centre, 1 / total, to_sum)

        cross = from_scatter = to_scatter = (zero, zero, zero)
        for item in range(first, first + count):
            weight = weights[item] if len(weights) else 1.0
            x = _add(_read(source, 3 * item, 1), -1.0, from_centre)
            y = _add(_read(target, 3 * item, 1), -1.0, to_centre)
            cross = add_outer(cross, _scale(weight, y), x)
            from_scatter = add_outer(from_scatter, _scale(weight, x), x)
            to_scatter = add_outer(to_scatter, _scale(weight, y), y)
        from_scatter, to_scatter = divided(from_scatter, total), divided(to_scatter, total)
        size = max(max(abs(cross[0][0]), abs(cross[0][1])), abs(cross[0][2]))
        for row in (cross[1], cross[2]):
            size = max(size, abs(row[0]) + abs(row[1]) + abs(row[2]))
        rotation, unique = _nearest_rotation(divided(cross, size))
        unique = unique and _spans_plane(from_scatter, from_centre) and _spans_plane(to_scatter, to_centre)

        result = out[32 * problem : 32 * problem + 32]
        _store(result, 0, 4, rotation, _add(to_centre, -1.0, _apply(rotation, from_centre)), 1.0)
        _write(result, 16, 1, from_centre)
        _write(result, 19, 1, to_centre)
        for k in range(3):
            _write(result, 22 + 3 * k, 1, from_scatter[k])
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
    arm = _read(offset, 0, 1)
    for k in range(6):
        _write(matrix, 6 * k + 3, 1, _add(_read(matrix, 6 * k + 3, 1), 1.0, _cross(_read(matrix, 6 * k, 1), arm)))
    for k in range(6):
        _write(matrix, 18 + k, 6, _add(_read(matrix, 18 + k, 6), 1.0, _cross(_read(matrix, k, 6), arm)))
    for row in range(6):
        for column in range(row):
            matrix[6 * row + column] = matrix[6 * column + row]


def recentre(covariance: Array, offset: Array) -> Array:
    """The covariance of a twist, rotation first, once the origin has moved to `offset`."""
    matrix = covariance.flatten()
    _recentre(matrix, offset)
    return matrix.reshape(6, 6)
