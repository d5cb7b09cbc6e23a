"""What one pass over SPD samples tells about their weighted variance, in the base's whitened frame.

Shapes are those of `sums`.
In the eigenbasis of a sample's logarithm, the Hessian of ½dist² scales entry (i, j) by δ·coth δ, δ = (λi − λj)/2.
"""

import math
from collections.abc import Callable

import numpy as np

from geodesica._kernels.linalg.packing import pack, unpack
from geodesica._kernels.linalg.products import transform
from geodesica._kernels.linalg.sums import select, sum_over_samples, weight_at
from geodesica._kernels.runtime.jit import inline, kernel
from geodesica._kernels.runtime.threads import parallel_map, spans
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
    squared_norm,
)
from geodesica._kernels.simd.lanes import LANES, Pack, Tile, any_lane, keep_alive, new_scratch, splat, tile_of, where
from geodesica._kernels.spd import spectral
from geodesica._typing import Array

_SQRT2 = math.sqrt(2)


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
def _excess(difference: Pack) -> Pack:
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
def _accumulate_3x3(scratch: Array, sums: Tile, weight: Pack) -> None:
    """Row 6 of `sums` takes the packed logarithm, row 7 the squared distance, and rows 0 to 5 the Hessian less I."""
    vectors, matrix = tile_of(scratch, VECTORS, 3), tile_of(scratch, MATRIX, 3)
    sums[7, 0] += weight * squared_norm(scratch, 3)
    recompose(scratch, 3)
    position = 0
    for j in range(3):
        for i in range(j, 3):
            sums[6, position] += weight * matrix[i, j]
            position += 1
    for i in range(3):
        j = (i + 1) % 3
        stiffness = weight * _excess(vectors[3, i] - vectors[3, j])
        ux, uy, uz = vectors[0, i], vectors[1, i], vectors[2, i]
        vx, vy, vz = vectors[0, j], vectors[1, j], vectors[2, j]
        shear = (ux * vx, ux * vy + uy * vx, ux * vz + uz * vx, uy * vy, uy * vz + uz * vy, uz * vz)
        for row in range(6):
            for column in range(row + 1):
                sums[row, column] += stiffness * shear[row] * shear[column]


# The factors that turn the kernel's sums into orthonormal packed coordinates.
_LOG_SCALE = np.array([1, _SQRT2, _SQRT2, 1, _SQRT2, 1])
_HESSIAN_SCALE = np.outer(_SQRT2 / _LOG_SCALE, _SQRT2 / _LOG_SCALE) * (1 - np.eye(6) / 2)


@kernel
def _sum_3x3(samples: int, points: Array, point_sets: int, weights: Array, bases: Array, out: Array) -> None:
    """Fill `out` (B, 8, 6). Lanes take different problems if there are enough of them, and otherwise samples."""
    problems = len(out)
    sharing = LANES if problems < LANES else 1
    scratch, sum_scratch = new_scratch(TILES, 3), new_scratch(1, 7)
    point, base, sums = tile_of(scratch, POINT, 3), tile_of(scratch, BASE, 3), tile_of(sum_scratch, 0, 7)
    set_identity(tile_of(scratch, FRAME, 3), 3)
    for first in range(0, problems, LANES // sharing):
        count = LANES if sharing > 1 else min(LANES, problems - first)
        problem_step, sample_step = (0, 1) if sharing > 1 else (1, 0)
        for lane in range(LANES):
            load(base, lane, bases, first + problem_step * min(lane, count - 1), 3)
        factor_base(scratch, 3)
        for row in range(8):
            for column in range(6):
                sums[row, column] = splat(0.0)
        for first_sample in range(0, samples, sharing):
            for lane in range(LANES):
                problem = first + problem_step * min(lane, count - 1)
                wanted = first_sample + sample_step * lane
                sample = min(wanted, samples - 1)
                load(point, lane, points, sample * point_sets + min(problem, point_sets - 1), 3)
                point[3, 0, lane] = weight_at(weights, sample, problem) if wanted < samples else 0.0
            if any_lane(point[3, 0] > 0.0):  # a filter's windows reach into the background
                relative_logs(scratch, None, True)
                _accumulate_3x3(scratch, sums, point[3, 0])
        for lane in range(count):
            for row in range(8):
                for column in range(6):
                    out[first + problem_step * lane, row, column] += sums[row, column, lane]
    keep_alive(scratch)
    keep_alive(sum_scratch)


def _moments_3x3(points: Array, weights: Array, bases: Array) -> tuple[Array, Array, Array]:
    sums = sum_over_samples(_sum_3x3, (8, 6), spectral.chunk_size(3), points, weights, bases).sum(axis=0)
    lower = sums[:, :6] * _HESSIAN_SCALE
    return sums[:, 7, 0], sums[:, 6] * _LOG_SCALE, lower + lower.mT + spectral.identity(6)


@kernel
def _excess_in_lanes(rows: Array, logs: Array, weights: Array, matrices: Array, out: Array) -> None:
    """`_Spectra.excess_times` for matrices so small that a call to BLAS costs more than their product."""
    n, count = logs.shape[1], len(logs) // len(out)
    scratch = new_scratch(6, n)
    vectors, columns, matrix = tile_of(scratch, 0, n), tile_of(scratch, 1, n), tile_of(scratch, 2, n)
    entries, work, total = tile_of(scratch, 3, n), tile_of(scratch, 4, n), tile_of(scratch, 5, n)
    for problem in range(len(out)):
        for i in range(n):
            for j in range(n):
                matrix[i, j], total[i, j] = matrices[problem, i, j], 0.0
        for first in range(0, count, LANES):
            for lane in range(LANES):
                item = problem * count + min(first + lane, count - 1)
                load(vectors, lane, rows, item, n)
                matrix[n, 0, lane] = weights[item] if first + lane < count else 0.0
                for i in range(n):
                    vectors[n, i, lane] = logs[item, i]
            for i in range(n):
                for j in range(n):
                    entries[i, j] = matrix[i, j]
            transform(vectors, entries, work, n)
            for i in range(n):
                for j in range(n):
                    columns[j, i] = vectors[i, j]
                for j in range(i + 1):
                    stiffness = matrix[n, 0] * _excess(vectors[n, i] - vectors[n, j])
                    entries[i, j] = entries[j, i] = stiffness * entries[i, j]
            transform(columns, entries, work, n)
            for i in range(n):
                for j in range(i + 1):
                    total[i, j] += entries[i, j]
        for i in range(n):
            for j in range(n):
                for lane in range(LANES):
                    out[problem, i, j] += total[max(i, j), min(i, j), lane]
    keep_alive(scratch)


@kernel
def _stiffen(entries: Array, logs: Array, weights: Array) -> None:
    """Multiply entry (i, j) of matrix k by weights[k]·(δ·coth δ − 1)."""
    for k in range(len(entries)):
        for i in range(entries.shape[1]):
            for j in range(entries.shape[2]):
                entries[k, i, j] *= weights[k] * _excess(logs[k, i] - logs[k, j])


class _Spectra:
    """Eigen-decompositions of a run of samples, with problems along axis 0 and eigenvectors as rows."""

    def __init__(self, points: Array, weights: Array, bases: Array) -> None:
        spectra = spectral.log_spectrum(points, bases if len(bases) > 1 else bases[0])
        logs, vectors = (part.swapaxes(0, 1) for part in spectra)
        problems, count, n = logs.shape
        weighted = logs * weights.T[..., None]
        self.variance = np.vecdot(weighted, logs).sum(axis=1)
        rows = vectors.reshape(problems, -1, n)
        self.mean_log = (rows * weighted.reshape(problems, -1, 1)).mT @ rows
        # Single precision is ample for a Hessian: it halves the memory and doubles the speed of its products.
        self.logs = logs.reshape(-1, n).astype(np.float32, order="C")
        self.rows = rows.astype(np.float32, order="C")
        self.weights = np.full((problems, count), weights.T, np.float32).reshape(-1)

    def excess_times(self, matrices: Array) -> Array:
        """The weighted sum of (Hessian − I)·matrix."""
        n = matrices.shape[-1]
        if n <= 26:
            out = np.zeros(matrices.shape)
            _excess_in_lanes(self.rows.reshape(-1), self.logs, self.weights, matrices, out)
            return out
        vectors = self.rows.reshape(-1, n, n)
        entries = (self.rows @ matrices).reshape(vectors.shape) @ vectors.mT
        _stiffen(entries, self.logs, self.weights)
        return self.rows.mT @ (entries @ vectors).reshape(self.rows.shape)


def _moments_any_size(points: Array, weights: Array, bases: Array) -> tuple[Array, Array, Callable[[Array], Array]]:
    tasks = spans(len(points), spectral.chunk_size(points.shape[-1]) // len(bases), spectral.grain(points.shape[-1]))
    parts = parallel_map(lambda run: _Spectra(points[run], select(weights, run), bases), tasks)

    def hessian_times(vectors: Array) -> Array:
        matrices = unpack(vectors).astype(np.float32)
        return vectors + pack(sum(parallel_map(lambda part: part.excess_times(matrices), parts), np.zeros(1)))

    mean_log = sum((part.mean_log for part in parts), np.zeros(1))
    return sum((part.variance for part in parts), np.zeros(1)), pack(mean_log), hessian_times


def moments(points: Array, weights: Array, bases: Array) -> tuple[Array, Array, Array | Callable[[Array], Array]]:
    """The variance (B,), the packed mean logarithm (B, dim), and the Hessian of half the variance or its product."""
    if points.shape[-1] == 3:
        return _moments_3x3(points, weights, bases)
    return _moments_any_size(points, weights, bases)
