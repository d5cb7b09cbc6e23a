"""Many small least-squares problems at once."""

import numpy as np

from geodesica._kernels.runtime.jit import kernel
from geodesica._kernels.simd.lanes import LANES, keep_alive, minimum, new_scratch, splat, tile_of
from geodesica._typing import Array


@kernel
def invert_packed(packed: Array, n: int) -> Array:
    """Invert in place the positive n×n matrices whose lower triangles are the columns. Returns their least pivots."""
    count = packed.shape[1]
    pivots = np.empty(count)
    scratch = new_scratch(2, n)
    matrix, column = tile_of(scratch, 0, n), tile_of(scratch, 1, n)
    for first in range(0, count, LANES):
        used = min(LANES, count - first)
        for i in range(n):
            for j in range(i + 1):
                for lane in range(LANES):
                    matrix[i, j, lane] = packed[np.uintp(i * (i + 1) // 2 + j), np.uintp(first + min(lane, used - 1))]
        least = splat(np.inf)
        for k in range(n):  # sweeping every pivot leaves minus the inverse
            least = minimum(matrix[k, k], least)
            reciprocal = 1.0 / matrix[k, k]
            for i in range(n):
                column[0, i] = matrix[max(i, k), min(i, k)]
            for i in range(n):
                ratio = column[0, i] * reciprocal
                for j in range(i + 1):
                    matrix[i, j] = matrix[i, j] - ratio * column[0, j]
            for i in range(n):
                matrix[max(i, k), min(i, k)] = column[0, i] * reciprocal
            matrix[k, k] = -reciprocal
        column[0, 0] = least
        for lane in range(used):
            pivots[first + lane] = column[0, 0, lane]
        for i in range(n):
            for j in range(i + 1):
                for lane in range(used):
                    packed[np.uintp(i * (i + 1) // 2 + j), np.uintp(first + lane)] = -matrix[i, j, lane]
    keep_alive(scratch)
    return pivots
