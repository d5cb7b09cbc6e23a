"""Congruences of stacks of symmetric matrices, most so small that a call to BLAS costs more than the arithmetic."""

import math
from contextlib import nullcontext

import numpy as np

from geodesica._kernels.linalg.packing import symmetric_part
from geodesica._kernels.runtime.jit import inline, kernel
from geodesica._kernels.runtime.pairing import flat, pair_up
from geodesica._kernels.runtime.patience import standing_in_for
from geodesica._kernels.runtime.threads import parallel_map, run_kernel, serial_blas, spans
from geodesica._kernels.simd.lane_blocks import choose, gather, scatter_symmetric, times_transpose
from geodesica._kernels.simd.lane_matrices import size_of, symmetrise
from geodesica._kernels.simd.lanes import LANES, Tile, keep_alive, new_scratch, tile_of
from geodesica._kernels.spd import spectral
from geodesica._typing import Array


def in_lanes(n: int, count: int) -> bool:
    """Whether products are quicker in lanes, which cost the same however few are filled, than in BLAS."""
    return n <= 16 or (n <= 64 and count >= 6)


def congruence(frames: Array, matrices: Array) -> Array:
    """F·M·Fᵀ for the symmetric part of M, symmetric bit for bit. Leading axes broadcast."""
    n = matrices.shape[-1]
    shape, matrices, repeats, frames = pair_up(matrices, 2, frames)
    count = math.prod(shape)
    if count == 1 and not in_lanes(n, count):
        with serial_blas() if n > 64 else nullcontext():
            return symmetric_part(frames @ matrices @ frames.mT)
    out = np.empty((count, n * n))
    (_small_congruence if in_lanes(n, count) else _congruence_by_blas)(matrices, repeats, frames, out)
    return out.reshape(*shape, n, n)


def _congruence_in_lanes(matrices: Array, repeats: int, frames: Array, out: Array) -> None:
    n = matrices.shape[-1]
    arguments = spectral.order_of(n), flat(matrices), repeats, flat(frames), out
    run_kernel(_congruence, len(out), 4 * spectral.chunk_size(n), *arguments)


def _congruence_by_blas(matrices: Array, repeats: int, frames: Array, out: Array) -> None:
    n = matrices.shape[-1]
    matrices, frames = matrices.reshape(-1, n, n), frames.reshape(-1, n, n)

    def fill(span: slice) -> None:
        items = np.arange(span.start, span.stop)
        some = frames if len(frames) == 1 else frames[items % len(frames)]
        half = matrices[span if repeats == 1 else items // repeats] @ np.ascontiguousarray(some.mT)
        out[span] = symmetric_part(some @ half).reshape(-1, n * n)

    with serial_blas():
        parallel_map(fill, spans(len(out), 60_000 // n**2))


_small_congruence = standing_in_for(_congruence_in_lanes)(_congruence_by_blas)


@inline
def transform(frame: Tile, matrix: Tile, work: Tile, n: int) -> None:
    """Replace the symmetric `matrix` by the lower triangle of frame·matrix·frameᵀ."""
    times_transpose(frame, matrix, work, n, False)
    times_transpose(work, frame, matrix, n, True)


@kernel
def _congruence(
    start: int, stop: int, order: int | None, matrices: Array, repeats: int, frames: Array, out: Array
) -> None:
    n = size_of(order)
    n_frames, indices, scratch = len(frames) // (n * n), np.empty(LANES, np.intp), new_scratch(3, n)
    frame, matrix, work = tile_of(scratch, 0, n), tile_of(scratch, 1, n), tile_of(scratch, 2, n)
    for first in range(start, stop, LANES):
        if first == start or n_frames > 1:
            choose(indices, first, stop, 1, n_frames)
            gather(frame, frames, indices, n)
        choose(indices, first, stop, repeats, stop)
        gather(matrix, matrices, indices, n)
        symmetrise(matrix, n)
        transform(frame, matrix, work, n)
        scatter_symmetric(matrix, out, first, min(LANES, stop - first), n)
    keep_alive(scratch)
