"""Primitives on stacks of complex Hermitian matrices: each picks SIMD lanes or LAPACK, and shares out the work."""

import math

import numpy as np

from geodesica._kernels.runtime.jit import frozen
from geodesica._kernels.runtime.pairing import pair_up
from geodesica._kernels.runtime.threads import run_kernel
from geodesica._kernels.simd.lane_matrices import whitening_limit
from geodesica._kernels.spd import hermitian_lanes
from geodesica._kernels.spd.spectral import chunk_size
from geodesica._typing import Array

_LARGEST_IN_LANES = 64


def in_lanes(n: int, count: int) -> bool:
    """LAPACK takes a few entries in a fraction of a millisecond, which is not worth compiling for."""
    return n <= _LARGEST_IN_LANES and count >= 6 and count * n * n >= 4000


def _flat(matrices: Array) -> Array:
    return frozen(np.ascontiguousarray(matrices, complex).view(float).ravel())


def asymmetry(matrices: Array, margin: float) -> Array:
    """That of each coherency matrix, or infinity unless its eigenvalues all exceed `margin`. In lanes."""
    n, out = matrices.shape[-1], np.empty(matrices.shape[:-2])
    run_kernel(hermitian_lanes.measure_asymmetry, out.size, 2 * chunk_size(n), n, _flat(matrices), margin, out.ravel())
    return out


def relative_logs(points: Array, bases: Array, whiteners: Array, frames: Array | None) -> tuple[Array, Array]:
    """Σ log²λ over the eigenvalues of W = M·point·Mᴴ, for the lower triangular whiteners M, and F·log W·Fᴴ if there
    are frames F. The sum is NaN where W is too ill conditioned for that way."""
    n = points.shape[-1]
    shape, items, repeats, spread = pair_up(points, 2, bases)
    if not in_lanes(n, count := math.prod(shape)):
        return _by_lapack(points, bases, whiteners, frames)
    given = np.empty((3, *spread.shape), complex)
    for k, part in enumerate((bases, whiteners, whiteners if frames is None else frames)):
        given[k] = part.reshape(part.shape[-spread.ndim :])
    squares, out = np.empty(count), np.empty((count, 0 if frames is None else 2 * n * n))
    arguments = n, _flat(items), repeats, _flat(given).reshape(3, -1), squares, out
    run_kernel(hermitian_lanes.take_logs, count, chunk_size(n), *arguments)
    return squares.reshape(shape), out if frames is None else out.view(complex).reshape(*shape, n, n)


def _by_lapack(points: Array, bases: Array, whiteners: Array, frames: Array | None) -> tuple[Array, Array]:
    with np.errstate(all="ignore"):
        ratios = points[..., :1, 0].real / bases[..., :1, 0].real
        close = (ratios > 0.5) & (ratios < 2)
        white = np.nan_to_num(whiteners @ (points - close[..., None] * bases) @ whiteners.conj().mT, nan=-2.0)
        values, vectors = (np.linalg.eigvalsh(white), white) if frames is None else np.linalg.eigh(white)
        logs = np.where(close, np.log1p(values), np.log(values))
        easy = (logs[..., -1] - logs[..., 0] < math.log(whitening_limit(points.shape[-1]))) & (abs(logs[..., 0]) < 570)
        if frames is not None:
            vectors = frames @ vectors
            half = (vectors * (0.5 * logs[..., None, :])) @ vectors.conj().mT
            vectors = half + half.conj().mT
        return np.where(easy, np.vecdot(logs, logs), np.nan), vectors
