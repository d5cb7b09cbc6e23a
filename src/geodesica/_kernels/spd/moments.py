"""What one pass over SPD samples tells about their weighted variance, in the base's whitened frame.

Shapes are those of `sums`.
In the eigenbasis of a sample's logarithm, the Hessian of ½dist² scales entry (i, j) by δ·coth δ, δ = (λi − λj)/2.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from geodesica._kernels.linalg.packing import pack, unpack
from geodesica._kernels.linalg.products import transform
from geodesica._kernels.linalg.sums import select, weight_at
from geodesica._kernels.runtime.jit import frozen, kernel
from geodesica._kernels.runtime.pairing import flat
from geodesica._kernels.runtime.patience import standing_in_for
from geodesica._kernels.runtime.threads import parallel_map
from geodesica._kernels.simd.lane_blocks import times_transpose
from geodesica._kernels.simd.lane_matrices import MATRIX, POINT, TILES, VECTORS, recompose
from geodesica._kernels.simd.lanes import LANES, keep_alive, new_scratch, tile_of
from geodesica._kernels.simd.singles import put_pack, take_pack
from geodesica._kernels.spd import spectral
from geodesica._kernels.spd.moments_large import sum_singly
from geodesica._kernels.spd.moments_summed import excess, summed_moments
from geodesica._kernels.spd.spectral_lanes import LOG
from geodesica._typing import Array

Product: TypeAlias = Callable[[Array], Array]

_LARGEST_IN_LANES = 28


@kernel
def _interleave(spectra: Array, weights: Array, sums: Array, kept: Array) -> None:
    """Add up the logarithms in `sums` (B, n, n).

    `kept` (B, blocks, entries) gets the eigenvectors lane by lane, then the stiffness of each pair of them.
    """
    problems, n = len(sums), sums.shape[2]
    count, scratch, place = len(spectra) // (problems * (n + 1) * n), new_scratch(TILES, n), 0
    vectors, matrix, total = tile_of(scratch, VECTORS, n), tile_of(scratch, MATRIX, n), tile_of(scratch, POINT, n)
    for problem in range(problems):
        for i in range(n):
            for j in range(n):
                total[i, j] = 0.0
        for block in range(kept.shape[1]):
            for lane in range(LANES):
                wanted = block * LANES + lane
                sample = min(wanted, count - 1)
                start = (sample * problems + problem) * (n + 1) * n
                matrix[n, 0, lane] = weight_at(weights, sample, problem) if wanted < count else 0.0
                for k in range(n):
                    vectors[n, k, lane] = spectra[np.uintp(start + n * n + k)]
                    for i in range(n):
                        vectors[i, k, lane] = spectra[np.uintp(start + k * n + i)]
            weight = matrix[n, 0]
            recompose(scratch, n)
            for i in range(n):
                for j in range(n):
                    put_pack(kept, place, vectors[i, j])
                    place += LANES
            for i in range(n):
                total[i, i] += weight * matrix[i, i]
                for j in range(i):
                    total[i, j] += weight * matrix[i, j]
                    put_pack(kept, place, weight * excess(vectors[n, i] - vectors[n, j]))
                    place += LANES
        for lane in range(LANES):
            for i in range(n):
                for j in range(n):
                    sums[problem, i, j] += total[max(i, j), min(i, j), lane]
    keep_alive(scratch)


@kernel
def _excess_in_lanes(kept: Array, matrices: Array, out: Array) -> None:
    n = out.shape[1]
    scratch, place = new_scratch(6, n), 0
    rows, columns, matrix = tile_of(scratch, 0, n), tile_of(scratch, 1, n), tile_of(scratch, 2, n)
    entries, work, total = tile_of(scratch, 3, n), tile_of(scratch, 4, n), tile_of(scratch, 5, n)
    for problem in range(len(out)):
        for i in range(n):
            for j in range(n):
                matrix[i, j], total[i, j] = matrices[problem, i, j], 0.0
        for _ in range(kept.shape[1]):
            for i in range(n):
                for j in range(n):
                    columns[i, j] = rows[j, i] = take_pack(kept, place)
                    place += LANES
            times_transpose(rows, matrix, work, n, False)
            times_transpose(work, rows, entries, n, True)
            for i in range(n):
                entries[i, i] = 0.0
                for j in range(i):
                    entries[i, j] = entries[j, i] = take_pack(kept, place) * entries[i, j]
                    place += LANES
            transform(columns, entries, work, n)
            for i in range(n):
                for j in range(i + 1):
                    total[i, j] += entries[i, j]
        for i in range(n):
            for j in range(n):
                for lane in range(LANES):
                    out[problem, i, j] += total[max(i, j), min(i, j), lane]
    keep_alive(scratch)


def _sum_in_lanes(spectra: Array, weights: Array) -> tuple[Array, Product]:
    count, problems, _, n = spectra.shape
    kept = np.empty((problems, -(-count // LANES), LANES * n * (3 * n - 1) // 2), np.float32)
    sums = np.zeros((problems, n, n))
    _interleave(flat(spectra), frozen(weights), sums, kept)

    def excess_times(matrices: Array) -> Array:
        out = np.zeros(matrices.shape)
        _excess_in_lanes(kept, matrices, out)
        return out

    return sums, excess_times


def _sum_by_kernel(spectra: Array, weights: Array) -> tuple[Array, Product]:
    """The kernels keep eigenvectors in single precision, which is ample for a Hessian."""
    return (_sum_in_lanes if spectra.shape[-1] <= _LARGEST_IN_LANES else sum_singly)(spectra, weights)


@standing_in_for(_sum_by_kernel)
def _sum_spectra(spectra: Array, weights: Array) -> tuple[Array, Product]:
    """The weighted sums of the logarithms (their upper triangles at least), and of (Hessian − I)·matrix."""
    rows, logs, shares = spectra[:, :, :-1], spectra[:, :, -1:], weights[..., None, None]
    halves = 0.5 * abs(logs - logs.mT) + 1e-100
    stiffness = shares * (halves / np.tanh(halves) - 1)

    def excess_times(matrices: Array) -> Array:
        return (rows.mT @ (stiffness * (rows @ matrices @ rows.mT)) @ rows).sum(axis=0)

    return ((shares * logs * rows.mT) @ rows).sum(axis=0), excess_times


def _moments_with_product(points: Array, weights: Array, bases: Array) -> tuple[Array, Array, Product]:
    def add_up(run: slice) -> tuple[Array, Array, Product]:
        spectra = spectral.spectra(points[run], bases if len(bases) > 1 else bases[0], LOG, ambient=False)
        logs, shares = spectra[:, :, -1], select(weights, run)
        return (shares * np.einsum("...i,...i", logs, logs)).sum(axis=0), *_sum_spectra(spectra, shares)

    parts = parallel_map(add_up, spectral.runs_of(len(points), points.shape[-1], len(bases)))
    variances, mean_logs, products = zip(*parts, strict=True)

    def hessian_times(vectors: Array) -> Array:
        matrices = unpack(vectors)
        return vectors + pack(sum(parallel_map(lambda times: times(matrices), products), np.zeros(1)))

    return sum(variances, np.zeros(1)), pack(sum(mean_logs, np.zeros(1))), hessian_times


@standing_in_for(summed_moments)
def _moments_with_matrix(points: Array, weights: Array, bases: Array) -> tuple[Array, Array, Array]:
    variance, mean, times = _moments_with_product(points, weights, bases)
    hessian = np.stack([times(axis + 0 * mean) for axis in spectral.identity(mean.shape[1])], axis=1)
    return variance, mean, 0.5 * (hessian + hessian.mT)


def moments(points: Array, weights: Array, bases: Array) -> tuple[Array, Array, Array | Product]:
    """The variance (B,), the packed mean logarithm (B, dim), and the Hessian of half the variance or its product."""
    return (_moments_with_matrix if points.shape[-1] in (2, 3) else _moments_with_product)(points, weights, bases)
