"""The Euclidean–Cholesky distance and logarithm from one base point, with the samples validated on the way."""

import numpy as np

from geodesica._kernels.runtime.jit import kernel
from geodesica._kernels.runtime.pairing import flat
from geodesica._kernels.runtime.threads import run_kernel
from geodesica._kernels.simd.lane_blocks import cholesky, choose, gather, scatter_symmetric
from geodesica._kernels.simd.lanes import LANES, dot, keep_alive, maximum, new_scratch, splat, tile_of, where
from geodesica._kernels.spd.log_cholesky import has_full_rank
from geodesica._kernels.spd.spectral import chunk_size
from geodesica._kernels.spd.spectral_lanes import remove_asymmetry
from geodesica._typing import Array


def compare(points: Array, base: Array, margin: float, with_logs: bool) -> tuple[Array, Array]:
    """Squared distances, and the logs as rows if asked. NaN unless a point of (N, n, n) is valid as it stands."""
    n, count, factor = len(base), len(points), np.linalg.cholesky(base)
    squares, logs = np.empty(count), np.empty((count, n * n if with_logs else 0))
    run_kernel(_compare, count, 4 * chunk_size(n), n, flat(points), flat(factor), margin, squares, logs)
    return squares, logs


@kernel
def _compare(
    start: int, stop: int, n: int, points: Array, base: Array, margin: float, squares: Array, out: Array
) -> None:
    indices, scratch = np.empty(LANES, np.intp), new_scratch(4, n)
    matrix, own, change = tile_of(scratch, 0, n), tile_of(scratch, 1, n), tile_of(scratch, 2, n)
    factor = tile_of(scratch, 3, n)
    for i in range(n):
        for j in range(i + 1):
            factor[i, j] = base[i * n + j]
    for first in range(start, stop, LANES):
        count = min(LANES, stop - first)
        choose(indices, first, stop, 1, stop)
        gather(matrix, points, indices, n)
        defect, total = remove_asymmetry(matrix, n), splat(0.0)
        cholesky(matrix, own, n)
        clear = has_full_rank(matrix, own, change, margin, n)
        for i in range(n):
            defect = maximum(abs(matrix[i, i] - 1.0), defect)
            ratio, square = factor[i, i] * own[n, i], splat(0.0)
            for j in range(i):  # the change of Θ, times the base's diagonal entry
                change[i, j] = gap = ratio * own[i, j] - factor[i, j]
                square += gap * gap
            total += square / (factor[i, i] * factor[i, i])
        matrix[n, 0] = where(clear & (defect <= 1e-14), total, np.nan)
        for lane in range(count):
            squares[first + lane] = matrix[n, 0, lane]
        if out.size:
            for i in range(n):
                along = dot(change, i, factor, i, 0, i)
                change[i, i] = matrix[i, i] = 0.0
                for j in range(i + 1):
                    change[i, j] -= along * factor[i, j]
                for j in range(i):
                    matrix[i, j] = dot(change, i, factor, j, 0, j + 1) + dot(factor, i, change, j, 0, j + 1)
            scatter_symmetric(matrix, out, first, count, n)
    keep_alive(scratch)
