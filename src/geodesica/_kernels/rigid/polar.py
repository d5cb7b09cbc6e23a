"""The rotations nearest to 3×3 matrices, eight at a time, for those that are no mirror and have rank 2 or more."""

import numpy as np

from geodesica._kernels.runtime.jit import kernel
from geodesica._kernels.runtime.pairing import flat
from geodesica._kernels.runtime.threads import run_kernel
from geodesica._kernels.simd.lanes import LANES, keep_alive, new_scratch, splat, sqrt, tile_of, where
from geodesica._typing import Array

_STEPS = 8  # the worst matrix that is accepted reaches rounding in 7


@kernel
def _nearest(start: int, stop: int, stack: Array, out: Array) -> None:
    """Newton's iteration with Frobenius scaling. It adds the cofactors for the inverse, so no determinant divides."""
    scratch = new_scratch(2, 3)
    m, cofactors = tile_of(scratch, 0, 3), tile_of(scratch, 1, 3)
    for first in range(start, stop, LANES):
        for lane in range(LANES):
            for k in range(9):
                m[k // 3, k % 3, lane] = stack[np.uintp(9 * min(first + lane, stop - 1) + k)]
        for step in range(_STEPS):
            size = area = determinant = splat(0.0)
            for i in range(3):
                for j in range(3):
                    a, b, c, d = (i + 1) % 3, (j + 1) % 3, (i + 2) % 3, (j + 2) % 3
                    cofactors[i, j] = minor = m[a, b] * m[c, d] - m[a, d] * m[c, b]
                    size, area = size + m[i, j] * m[i, j], area + minor * minor
                    determinant += m[i, j] * minor
            own, theirs = sqrt(0.75 / size), sqrt(0.75 / area)
            if not step:  # two singular values must stand clear of zero, and of a negative third
                ratio = sqrt(area) / size
                is_easy = (ratio > 1e-4) & (determinant > -0.3 * ratio * area / sqrt(size))
                is_easy = is_easy & (area > 1e-250) & (area < 1e250)
                own = where(is_easy, own, np.nan)
            for i in range(3):
                for j in range(3):
                    m[i, j] = own * m[i, j] + theirs * cofactors[i, j]
        for lane in range(min(LANES, stop - first)):
            for k in range(9):
                out[np.uintp(9 * (first + lane) + k)] = m[k // 3, k % 3, lane]
    keep_alive(scratch)


def nearest_rotations(matrices: Array) -> Array:
    """NaN for the other matrices."""
    out = np.empty(matrices.shape)
    run_kernel(_nearest, out.size // 9, 16_384, flat(matrices), out.ravel())
    return out
