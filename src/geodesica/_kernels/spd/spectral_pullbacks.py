"""Gradients of spectral maps of small matrices, from the spectrum that the forward pass leaves.

With base = Rᵀ·R and matrix = Rᵀ·Λ·R, a map is Rᵀ·f(Λ)·R. For S = R⁻ᵀ, a gradient G by it gives Sᵀ·(C ∘ R·G·Rᵀ)·S, where
C holds the divided differences of f for the matrix, and f(λi) − λi times those for the base.
"""

import math
from collections.abc import Sequence

import numpy as np

from geodesica._kernels.linalg.products import transform
from geodesica._kernels.runtime.jit import inline, kernel
from geodesica._kernels.runtime.pairing import flat, pair_up
from geodesica._kernels.runtime.threads import run_kernel
from geodesica._kernels.simd.lane_blocks import choose, gather, scatter_symmetric
from geodesica._kernels.simd.lane_matrices import (
    BASE,
    FRAME,
    MATRIX,
    POINT,
    TILES,
    VECTORS,
    WHITENER,
    WORK,
    factor_base,
    recompose,
    size_of,
    symmetrise,
)
from geodesica._kernels.simd.lanes import (
    LANES,
    Pack,
    Tile,
    dot,
    keep_alive,
    log_shifted,
    new_scratch,
    splat,
    tile_of,
    where,
)
from geodesica._kernels.spd import spectral
from geodesica._kernels.spd.spectral_lanes import EXP, LOG
from geodesica._typing import Array, Pullback

_SQUARED_LOG = -1
_NONE = np.empty((0, 0))


@inline
def _gather_spectra(tile: Tile, spectra: Array, first: int, stop: int, n: int, transposed: bool) -> None:
    """The rows R, or their transpose, and the values f(λ) in row n."""
    for i in range(n + 1):
        for lane in range(LANES):
            row = (min(first + lane, stop - 1) * (n + 1) + i) * n
            for j in range(n):
                if transposed and i < n:
                    tile[j, i, lane] = spectra[np.uintp(row + j)]
                else:
                    tile[i, j, lane] = spectra[np.uintp(row + j)]


@kernel
def _compose(start: int, stop: int, order: int | None, spectra: Array, out: Array) -> None:
    n = size_of(order)
    scratch = new_scratch(TILES, n)
    for first in range(start, stop, LANES):
        _gather_spectra(tile_of(scratch, VECTORS, n), spectra, first, stop, n, True)
        recompose(scratch, n)
        scatter_symmetric(tile_of(scratch, MATRIX, n), out, first, min(LANES, stop - first), n)
    keep_alive(scratch)


@inline
def _exp_gain(gap: Pack, a: Pack, b: Pack) -> Pack:
    """(a − b) / gap, where gap = log a − log b."""
    x = 0.25 * gap * gap
    return where(x < 1e-4, (a + b) * (0.5 - x * (1 / 6 - x * (1 / 15 - x * (17 / 630)))), (a - b) / gap)


@kernel
def _pull_back(
    start: int,
    stop: int,
    order: int | None,
    spectra: Array,
    gradients: Array,
    bases: Array,
    function: int,
    by_matrix: Array,
    by_base: Array,
) -> None:
    """No bases stand for the identity. An empty output is not wanted."""
    n = size_of(order)
    n_bases, indices, scratch = len(bases) // (n * n), np.empty(LANES, np.intp), new_scratch(TILES, n)
    rows, duals, turned = tile_of(scratch, POINT, n), tile_of(scratch, VECTORS, n), tile_of(scratch, FRAME, n)
    matrix, work, whitener = tile_of(scratch, MATRIX, n), tile_of(scratch, WORK, n), tile_of(scratch, WHITENER, n)
    for first in range(start, stop, LANES):
        count = min(LANES, stop - first)
        if n_bases > 1 or (n_bases == 1 and first == start):
            choose(indices, first, stop, 1, n_bases)
            gather(tile_of(scratch, BASE, n), bases, indices, n)
            factor_base(scratch, n)
        _gather_spectra(rows, spectra, first, stop, n, False)
        for k in range(n):
            for i in range(n):
                work[0, i] = dot(rows, k, whitener, i, 0, i + 1) if n_bases else rows[k, i]
            for i in range(n):
                duals[i, k] = dot(work, 0, whitener, i, i, n) if n_bases else work[0, i]

        # Row n of `rows` takes the logarithms, and that of `turned` their exponentials.
        for i in range(n):
            if function == EXP:
                turned[n, i] = rows[n, i]
                rows[n, i] = log_shifted(rows[n, i] + 1e-300, splat(0.0))
            else:
                for lane in range(LANES):
                    turned[n, i, lane] = math.exp(rows[n, i, lane])
        if function == _SQUARED_LOG:
            for lane in range(LANES):
                turned[0, 0, lane] = 2.0 * gradients[min(first + lane, stop - 1)]
        else:
            choose(indices, first, stop, 1, stop)
            gather(turned, gradients, indices, n)
            symmetrise(turned, n)
            transform(rows, turned, work, n)

        for side in range(2):
            out = by_base if side else by_matrix
            if not len(out):
                continue
            if function == _SQUARED_LOG:
                for k in range(n):
                    duals[n, k] = turned[0, 0] * rows[n, k] * (splat(-1.0) if side else 1.0 / turned[n, k])
                recompose(scratch, n)
            else:
                for i in range(n):
                    for j in range(i + 1):
                        gain = _exp_gain(rows[n, i] - rows[n, j], turned[n, i], turned[n, j])
                        inner, outer = 0.5 * (rows[n, i] + rows[n, j]), 0.5 * (turned[n, i] + turned[n, j])
                        if function == LOG:
                            gain, inner, outer = 1.0 / gain, outer, inner
                        matrix[i, j] = matrix[j, i] = turned[i, j] * (outer - inner * gain if side else gain)
                transform(duals, matrix, work, n)
            scatter_symmetric(matrix, out, first, count, n)
    keep_alive(scratch)


def _pullback(function: int, spectra: Array, matrices: Array, bases: Array | None) -> Pullback:
    n, shape = spectra.shape[-1], spectra.shape[:-2]
    count = math.prod(shape)

    def pullback(gradient: Array, wanted: Sequence[bool]) -> list[Array | None]:
        paired = _NONE if bases is None else pair_up(matrices, 2, bases)[3]
        outs = [np.empty((count, n * n)) if want else _NONE for want in (*wanted, False)[:2]]
        arguments = spectral.order_of(n), flat(spectra), flat(gradient), flat(paired), function, *outs
        run_kernel(_pull_back, count, spectral.chunk_size(n), *arguments)
        return [None if out is _NONE else out.reshape(*shape, n, n) for out in outs]

    return pullback


def linearised_map(function: int, matrices: Array, bases: Array | None = None) -> tuple[Array, Pullback]:
    """`log_map` or `exp_map`, and its pullback."""
    n, spectra = matrices.shape[-1], spectral.spectra(matrices, bases, function, ambient=True)
    out = np.empty((math.prod(spectra.shape[:-2]), n * n))
    run_kernel(_compose, len(out), 4 * spectral.chunk_size(n), spectral.order_of(n), flat(spectra), out)
    return out.reshape(*spectra.shape[:-2], n, n), _pullback(function, spectra, matrices, bases)


def linearised_squared_distance(points: Array, bases: Array) -> tuple[Array, Pullback]:
    if bases.size > points.size:
        squares, swapped = linearised_squared_distance(bases, points)
        return squares, lambda gradient, wanted: swapped(gradient, wanted[::-1])[::-1]
    spectra = spectral.spectra(points, bases, LOG, ambient=True)
    logs = spectra[..., -1, :]
    return np.einsum("...i,...i", logs, logs), _pullback(_SQUARED_LOG, spectra, points, bases)
