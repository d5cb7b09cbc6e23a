"""The Bures–Wasserstein exponential of small matrices, for which BLAS spends more on calls than on arithmetic."""

import numpy as np

from geodesica._kernels.jit import kernel
from geodesica._kernels.lane_blocks import choose, gather, scatter_symmetric, times_transpose
from geodesica._kernels.lane_matrices import size_of, symmetrise
from geodesica._kernels.lanes import LANES, keep_alive, new_scratch, tile_of
from geodesica._typing import Array


@kernel
def exp_map(
    start: int,
    stop: int,
    order: int | None,
    vectors: Array,
    repeats: int,
    bases: Array,
    eigenvectors: Array,
    gains: Array,
    out: Array,
) -> None:
    """Vector k // repeats goes with base k modulo their number. `gains` turn it, in the eigenbasis, into its lift."""
    n = size_of(order)
    n_bases, indices, scratch = len(bases) // (n * n), np.empty(LANES, np.intp), new_scratch(7, n)
    base, gain = tile_of(scratch, 0, n), tile_of(scratch, 1, n)
    rows, columns = tile_of(scratch, 2, n), tile_of(scratch, 3, n)
    vector, lift, work = tile_of(scratch, 4, n), tile_of(scratch, 5, n), tile_of(scratch, 6, n)
    for first in range(start, stop, LANES):
        if first == start or n_bases > 1:
            choose(indices, first, stop, 1, n_bases)
            gather(base, bases, indices, n)
            gather(gain, gains, indices, n)
            gather(rows, eigenvectors, indices, n)
            symmetrise(base, n)
            for i in range(n):
                for j in range(n):
                    columns[i, j] = rows[j, i]
        choose(indices, first, stop, repeats, stop)
        gather(vector, vectors, indices, n)
        symmetrise(vector, n)
        times_transpose(rows, vector, work, n, False)
        times_transpose(work, rows, lift, n, True)
        for i in range(n):
            for j in range(i + 1):
                lift[i, j], lift[j, i] = lift[i, j] * gain[i, j], lift[i, j] * gain[j, i]
        times_transpose(columns, lift, work, n, False)
        times_transpose(work, work, lift, n, True)
        for i in range(n):
            for j in range(i + 1):
                lift[i, j] = lift[i, j] + vector[i, j] + base[i, j]
        scatter_symmetric(lift, out, first, min(LANES, stop - first), n)
    keep_alive(scratch)
