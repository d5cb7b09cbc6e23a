"""`moments` of a run of large samples, one at a time, from their spectra.

In single precision a matrix has its rows padded to a multiple of four, and its columns to whole strips.
"""

from collections.abc import Callable

import numpy as np

from geodesica._kernels.linalg.sums import weight_at
from geodesica._kernels.runtime.jit import frozen, helper, inline, kernel
from geodesica._kernels.runtime.pairing import flat
from geodesica._kernels.simd.lanes import LANES, splat, where
from geodesica._kernels.simd.sheets import BOTH_FULL, clear_padding, lower_product, new_sheets, packs_in, sheet_of
from geodesica._kernels.simd.singles import WIDTH, Strip, multiply_add, put_pack, put_strip, repeat, take_strip
from geodesica._kernels.spd.moments_summed import excess
from geodesica._typing import Array


@inline
def _padded(n: int) -> tuple[int, int]:
    """The height, and the distance between rows. Rows a power of two apart would compete for the same cache sets."""
    return (n + 3) // 4 * 4, ((n + WIDTH - 1) // WIDTH | 1) * WIDTH


def _aligned_zeros(*shape: int) -> Array:
    memory = np.zeros(np.prod(shape) + WIDTH, np.float32)
    start = -memory.ctypes.data // 4 % WIDTH
    return memory[start : start - WIDTH].reshape(shape)


@kernel
def _absorb(spectra: Array, weights: Array, work: Array, sums: Array, kept: Array) -> None:
    """Add up the lower triangles of the logarithms in `sums` (B, n, n).

    `kept` (B, N, entries) gets the eigenvectors as rows, then the stiffness of the pairs below the diagonal.
    """
    problems, n = sums.shape[:2]
    (height, stride), packs = _padded(n), packs_in(n)
    rows, columns, log = sheet_of(work, 0, n), sheet_of(work, 1, n), sheet_of(work, 2, n)
    clear_padding(rows, n)
    clear_padding(columns, n)
    values, indices = packs * LANES, packs * LANES + 1
    for j in range(packs * LANES):
        rows[indices, 0, j] = j
    for problem in range(problems):
        for sample in range(kept.shape[1]):
            start, own = (sample * problems + problem) * (n + 1) * n, kept[problem, sample]
            weight = weight_at(weights, sample, problem)
            for k in range(n):
                rows[values, 0, k] = value = spectra[np.uintp(start + n * n + k)]
                for i in range(n):
                    rows[k, 0, i] = entry = spectra[np.uintp(start + k * n + i)]
                    columns[i, 0, k] = value * entry
                for pack in range(packs):
                    put_pack(own, k * stride + pack * LANES, rows[k, pack])
            lower_product(columns, rows, log, n, np.intp(BOTH_FULL))
            for i in range(n):
                for j in range(i + 1):
                    sums[problem, i, j] += weight * log[i, 0, j]
            place = height * stride
            for first in range(0, n, WIDTH):
                for i in range(first, height):
                    for pack in range(first // LANES, first // LANES + 2):
                        stiffness = splat(0.0)
                        if pack * LANES < i < n:
                            stiffness = weight * excess(rows[values, 0, i] - rows[values, pack])
                            stiffness = where(rows[indices, pack] < i, stiffness, 0.0)
                        put_pack(own, place, stiffness)
                        place += LANES


@inline
def _four_rows(a: Array, i: int, b: Array, first: int, stride: int, stop: int) -> tuple[Strip, Strip, Strip, Strip]:
    """Of a·b, from entry (i, first) on, with sums that end at `stop`."""
    p = q = r = s = repeat(0.0)
    for k in range(stop):
        entries = take_strip(b, k * stride + first)
        p = multiply_add(repeat(a[np.uintp(i * stride + k)]), entries, p)
        q = multiply_add(repeat(a[np.uintp((i + 1) * stride + k)]), entries, q)
        r = multiply_add(repeat(a[np.uintp((i + 2) * stride + k)]), entries, r)
        s = multiply_add(repeat(a[np.uintp((i + 3) * stride + k)]), entries, s)
    return p, q, r, s


@helper
def _product(a: Array, b: Array, out: Array, n: int, a_is_lower: bool, old: float) -> None:
    """out = a·b + old·out."""
    stride, share = _padded(n)[1], repeat(old)
    for first in range(0, n, WIDTH):
        for i in range(0, n, 4):
            strips = _four_rows(a, i, b, first, stride, min(n, i + 3) if a_is_lower else n)
            for row in range(4):
                place = (i + row) * stride + first
                put_strip(out, place, multiply_add(share, take_strip(out, place), strips[row]))


@kernel
def _add_excess(kept: Array, n: int, work: Array) -> None:
    """Add to work[1] a matrix that, with its transpose, gives the weighted sum of (Hessian − I)·work[0]."""
    (height, stride), zero = _padded(n), repeat(0.0)
    matrix, total, columns, half, entries = work[0], work[1], work[2], work[3], work[4]
    for sample in range(len(kept)):
        rows, place = kept[sample], height * stride
        for i in range(0, n, 4):
            for j in range(n):
                for row in range(i, i + 4):
                    columns[np.uintp(j * stride + row)] = rows[np.uintp(row * stride + j)]
        _product(rows, matrix, half, n, np.bool_(False), 0.0)
        for first in range(0, n, WIDTH):
            for i in range(first, n, 4):
                strips = _four_rows(half, i, columns, first, stride, n)
                for row in range(4):
                    put_strip(
                        entries, (i + row) * stride + first, multiply_add(take_strip(rows, place), strips[row], zero)
                    )
                    place += WIDTH
        _product(entries, rows, half, n, np.bool_(True), 0.0)
        _product(columns, half, total, n, np.bool_(False), 1.0)


def sum_singly(spectra: Array, weights: Array) -> tuple[Array, Callable[[Array], Array]]:
    count, problems, _, n = spectra.shape
    (height, stride), sums = _padded.py_func(n), np.zeros((problems, n, n))
    kept = _aligned_zeros(problems, count, height * stride + WIDTH * sum(range(height, height - n, -WIDTH)))
    _absorb(flat(spectra), frozen(weights), new_sheets(3, n), sums, kept)

    def excess_times(matrices: Array) -> Array:
        work = _aligned_zeros(problems, 5, height, stride)
        work[:, 0, :n, :n] = matrices
        for problem in range(problems):
            _add_excess(kept[problem], n, work[problem].reshape(5, -1))
        return work[:, 1, :n, :n] + work[:, 1, :n, :n].mT

    return sums.mT, excess_times
