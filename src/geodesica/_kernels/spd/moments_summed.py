"""`moments` for 2×2 and 3×3 matrices, whose Hessian is small enough to be summed in the same pass."""

from functools import cache
from typing import TypeAlias

import numpy as np

from geodesica._kernels.linalg.sums import sum_over_samples, weight_at
from geodesica._kernels.runtime.jit import inline, kernel
from geodesica._kernels.simd.lane_matrices import (
    BASE,
    FRAME,
    MATRIX,
    POINT,
    TILES,
    VECTORS,
    factor_base,
    load,
    recompose,
    relative_logs,
    set_identity,
    size_of,
    squared_norm,
)
from geodesica._kernels.simd.lanes import LANES, Pack, Tile, any_lane, keep_alive, new_scratch, splat, tile_of, where
from geodesica._kernels.spd import spectral
from geodesica._typing import Array

Shear: TypeAlias = tuple[Pack, Pack, Pack, Pack, Pack, Pack]


def _lambert(depth: int) -> tuple[tuple[float, ...], ...]:
    """δ·coth δ − 1 = x/(3 + x/(5 + …)) as a ratio of polynomials in x = δ², highest power first."""
    x = np.polynomial.Polynomial([0, 1])
    above, below = x, np.polynomial.Polynomial([2 * depth + 1])
    for k in range(depth - 1, 0, -1):
        above, below = x * below, (2 * k + 1) * below + above
    return tuple(tuple(polynomial.coef[::-1] / below.coef[0]) for polynomial in (above, below))


_ABOVE, _BELOW = _lambert(11)
_ASYMPTOTIC = 6.5  # from here δ − 1 is the better value; either is within 1e-5, which is ample for a Hessian


@inline
def excess(difference: Pack) -> Pack:
    """δ·coth δ − 1, for packs or numbers."""
    delta = 0.5 * abs(difference)
    x = delta * delta
    above = below = 0.0 * x
    for coefficient in _ABOVE:
        above = above * x + coefficient
    for coefficient in _BELOW:
        below = below * x + coefficient
    return where(delta < _ASYMPTOTIC, above / below, delta - 1.0)


@inline
def _shear(vectors: Tile, i: int, j: int, n: int) -> Shear:
    """The packed symmetric product of two eigenvectors, but for a factor on each entry."""
    ux, uy, uz = vectors[0, i], vectors[1, i], vectors[2, i]
    vx, vy, vz = vectors[0, j], vectors[1, j], vectors[2, j]
    third = uy * vy if n == 2 else ux * vz + uz * vx
    return ux * vx, ux * vy + uy * vx, third, uy * vy, uy * vz + uz * vy, uz * vz


@inline
def _add_row(sums: Tile, row: int, p: Pack, q: Pack, r: Pack, a: Shear, b: Shear, c: Shear, n: int) -> None:
    for column in range(row + 1):
        total = sums[row, column] + p * a[column]
        sums[row, column] = total if n == 2 else total + q * b[column] + r * c[column]


@inline
def _accumulate(scratch: Array, sums: Tile, weight: Pack, n: int) -> None:
    """The first rows of `sums` take the Hessian less I, the next the logarithm, and the last the squared distance."""
    vectors, matrix, dim = tile_of(scratch, VECTORS, n), tile_of(scratch, MATRIX, n), n * (n + 1) // 2
    x, y, z = vectors[n, 0], vectors[n, 1], vectors[n, n - 1]
    first, second, third = weight * excess(x - y), weight * excess(y - z), weight * excess(z - x)
    sums[dim + 1, 0] += weight * squared_norm(scratch, n)
    recompose(scratch, n)
    position = 0
    for j in range(n):
        for i in range(j, n):
            sums[dim, position] += weight * matrix[i, j]
            position += 1
    a, b, c = _shear(vectors, 0, 1, n), _shear(vectors, 1, n - 1, n), _shear(vectors, n - 1, 0, n)
    _add_row(sums, 0, first * a[0], second * b[0], third * c[0], a, b, c, n)
    _add_row(sums, 1, first * a[1], second * b[1], third * c[1], a, b, c, n)
    _add_row(sums, 2, first * a[2], second * b[2], third * c[2], a, b, c, n)
    if n == 3:
        _add_row(sums, 3, first * a[3], second * b[3], third * c[3], a, b, c, n)
        _add_row(sums, 4, first * a[4], second * b[4], third * c[4], a, b, c, n)
        _add_row(sums, 5, first * a[5], second * b[5], third * c[5], a, b, c, n)


@inline
def _sum_in_lanes(
    order: int | None, samples: int, points: Array, point_sets: int, weights: Array, bases: Array, out: Array
) -> None:
    """Fill `out` (B, dim + 2, dim). Lanes take different problems if there are enough of them, or else samples."""
    n, problems = size_of(order), len(out)
    sharing, dim = LANES if problems < LANES else 1, n * (n + 1) // 2
    scratch, sum_scratch = new_scratch(TILES, n), new_scratch(1, 7)
    point, base, sums = tile_of(scratch, POINT, n), tile_of(scratch, BASE, n), tile_of(sum_scratch, 0, 7)
    set_identity(tile_of(scratch, FRAME, n), n)
    for first in range(0, problems, LANES // sharing):
        count = LANES if sharing > 1 else min(LANES, problems - first)
        problem_step, sample_step = (0, 1) if sharing > 1 else (1, 0)
        for lane in range(LANES):
            load(base, lane, bases, first + problem_step * min(lane, count - 1), n)
        factor_base(scratch, n)
        for row in range(dim + 2):
            for column in range(dim):
                sums[row, column] = splat(0.0)
        for first_sample in range(0, samples, sharing):
            for lane in range(LANES):
                problem = first + problem_step * min(lane, count - 1)
                wanted = first_sample + sample_step * lane
                sample = min(wanted, samples - 1)
                load(point, lane, points, sample * point_sets + min(problem, point_sets - 1), n)
                point[n, 0, lane] = weight_at(weights, sample, problem) if wanted < samples else 0.0
            if any_lane(point[n, 0] > 0.0):  # a filter's windows reach into the background
                relative_logs(scratch, order, True)
                _accumulate(scratch, sums, point[n, 0], n)
        for lane in range(count):
            for row in range(dim + 2):
                for column in range(dim):
                    out[first + problem_step * lane, row, column] += sums[row, column, lane]
    keep_alive(scratch)
    keep_alive(sum_scratch)


@kernel
def _sum_2x2(samples: int, points: Array, point_sets: int, weights: Array, bases: Array, out: Array) -> None:
    _sum_in_lanes(np.intp(2), samples, points, point_sets, weights, bases, out)


@kernel
def _sum_3x3(samples: int, points: Array, point_sets: int, weights: Array, bases: Array, out: Array) -> None:
    _sum_in_lanes(None, samples, points, point_sets, weights, bases, out)


@cache
def _scales(n: int) -> tuple[Array, Array]:
    """The factors that turn the kernel's sums into orthonormal packed coordinates."""
    log_scale = np.sqrt(2 - np.eye(n))[np.triu_indices(n)]
    return log_scale, np.outer(2 / log_scale, 1 / log_scale) * (1 - np.eye(len(log_scale)) / 2)


def summed_moments(points: Array, weights: Array, bases: Array) -> tuple[Array, Array, Array]:
    n = points.shape[-1]
    (log_scale, hessian_scale), dim = _scales(n), n * (n + 1) // 2
    add, size = _sum_3x3 if n == 3 else _sum_2x2, spectral.chunk_size(n)
    sums = sum_over_samples(add, (dim + 2, dim), size, points, weights, bases).sum(axis=0)
    lower = sums[:, :dim] * hessian_scale
    return sums[:, dim + 1, 0], sums[:, dim] * log_scale, lower + lower.mT + spectral.identity(dim)
