"""Spectral primitives on stacks of symmetric matrices: each picks SIMD lanes or LAPACK, and shares out the work."""

import math
from functools import lru_cache

import numpy as np

from geodesica._kernels.runtime.pairing import flat, pair_up
from geodesica._kernels.runtime.threads import parallel_map, run_kernel, serial_blas, spans
from geodesica._kernels.simd.lanes import LANES
from geodesica._kernels.spd import spectral_lanes, spectral_lapack
from geodesica._kernels.spd.spectral_lanes import (
    AMBIENT,
    EXP,
    FULL,
    GIVEN,
    LOG,
    PACKED,
    PLAIN,
    SPECTRUM,
    SQUARED_NORM,
    VALUES,
    WHITE,
    WHITE_EXP,
)
from geodesica._typing import Array

_LARGEST_IN_LANES = 128


def _in_lanes(n: int, count: int) -> bool:
    """A block of lanes costs the same however few are filled, and must stay near the cache."""
    return n <= 40 or (n <= _LARGEST_IN_LANES and count >= 4 + n // 32)


def order_of(n: int) -> int | None:
    return None if n == 3 else n


def chunk_size(n: int) -> int:
    """How many matrices make a task worth handing to a thread: a few tenths of a millisecond."""
    if n > _LARGEST_IN_LANES:
        return max(1, 200_000 // n**2)
    return 8192 if n == 3 else max(2 * LANES, 40_000 // n**2)


def grain(n: int) -> int:
    """A task wastes no lanes if its size is a multiple of this."""
    return LANES if n <= _LARGEST_IN_LANES else 1


@lru_cache(maxsize=8)
def identity(n: int) -> Array:
    matrix = np.eye(n)
    matrix.setflags(write=False)
    return matrix


def asymmetry(matrices: Array, margin: float) -> Array:
    """Asymmetry of each correlation matrix, or infinity unless its eigenvalues all exceed `margin`."""
    n = matrices.shape[-1]
    count = matrices.size // n**2
    if _in_lanes(n, count) or not count:
        out = np.empty(count)
        run_kernel(spectral_lanes.measure_asymmetry, count, 4 * chunk_size(n), order_of(n), flat(matrices), margin, out)
    else:
        stack = matrices.reshape(count, n, n)
        tasks = spans(count, chunk_size(n))
        with serial_blas():
            out = np.concatenate(
                parallel_map(lambda span: spectral_lapack.measure_asymmetry(stack[span], margin), tasks)
            )
    return out.reshape(matrices.shape[:-2])


def _map(matrices: Array, bases: Array | None, function: int, layout: int, frame: int | Array = WHITE) -> Array:
    """Apply `function` to the eigenvalues of L⁻¹·matrix·L⁻ᵀ, where L·Lᵀ is the base (by default the identity)."""
    n = matrices.shape[-1]
    shape, matrices, repeats, bases = pair_up(matrices, 2, identity(n) if bases is None else bases)
    frames = bases
    if not isinstance(frame, int):
        frames, frame = np.broadcast_to(frame.reshape(frame.shape[-bases.ndim :]), bases.shape), GIVEN
    result_shape = [(), (n,), (n + 1, n), (n * (n + 1) // 2,), (n, n)][layout]
    count = math.prod(shape)
    out = np.empty((count, math.prod(result_shape)))
    if count and _in_lanes(n, count):
        arguments = order_of(n), flat(matrices), repeats, flat(bases), flat(frames), function, frame, layout, out
        run_kernel(spectral_lanes.map_spectra, count, chunk_size(n), *arguments)
    elif count:
        stacks = (array.reshape(-1, n, n) for array in (matrices, bases, frames))
        _map_with_lapack(*stacks, repeats=repeats, options=(function, frame, layout), out=out)
    return out.reshape(shape + result_shape)


@serial_blas()
def _map_with_lapack(
    matrices: Array, bases: Array, frames: Array, *, repeats: int, options: tuple[int, int, int], out: Array
) -> None:
    shared = spectral_lapack.factor_bases(bases) if len(bases) == 1 else None

    def fill(span: slice) -> None:
        items = np.arange(span.start, span.stop)
        chosen = slice(None) if shared else items % len(bases)
        factored = shared or spectral_lapack.factor_bases(bases[chosen])
        stack = matrices[span if repeats == 1 else items // repeats]
        out[span] = spectral_lapack.map_spectra(stack, factored, frames[chosen], *options)

    parallel_map(fill, spans(len(out), chunk_size(matrices.shape[-1])))


def arithmetic_harmonic_mean(points: Array, weights: Array) -> Array:
    """For points (N, B, n, n), the midpoint of the two means. It is the Fréchet mean to second order, or NaN."""
    weights, runs = np.broadcast_to(weights, (len(points), weights.shape[1])), spans(len(points), 2 * LANES)
    parts = parallel_map(lambda run: spectral_lapack.balanced_sums(points[run], weights[run]), runs)
    direct, inverse, logs = (np.sum(terms, axis=0) for terms in zip(*parts, strict=True))
    whiteners = spectral_lapack.factor_bases(inverse)[2]
    return np.exp(logs)[:, None, None] * exp_map(0.5 * log_map(whiteners.mT @ whiteners, direct), direct)


def squared_distance(points: Array, bases: Array) -> Array:
    """Σ log²λ over the eigenvalues of base⁻¹·point."""
    if bases.size > points.size:
        points, bases = bases, points
    return _map(points, bases, LOG, SQUARED_NORM)


def checked_squared_distance(a: Array, b: Array, margin: float, tolerance: float) -> float:
    """`squared_distance` of one pair, or NaN if the pair needs the general route or a closer look."""
    n = len(a)
    if not _in_lanes(n, 1):
        return math.nan
    return spectral_lanes.checked_squared_distance(order_of(n), flat(a), flat(b), margin, tolerance)


def log_map(points: Array, bases: Array) -> Array:
    """L·log(L⁻¹·point·L⁻ᵀ)·Lᵀ."""
    return _map(points, bases, LOG, FULL, AMBIENT)


def packed_log(points: Array, bases: Array | None = None, frames: Array | None = None) -> Array:
    """F·log(L⁻¹·point·L⁻ᵀ)·Fᵀ, packed."""
    return _map(points, bases, LOG, PACKED, WHITE if frames is None else frames)


def log_spectrum(points: Array, bases: Array | None = None, *, ambient: bool = False) -> tuple[Array, Array]:
    """Logarithms of the eigenvalues of L⁻¹·point·L⁻ᵀ, and its eigenvectors u as rows (L·u if `ambient`)."""
    spectrum = _map(points, bases, LOG, SPECTRUM, AMBIENT if ambient else WHITE)
    return spectrum[..., -1, :], spectrum[..., :-1, :]


def ambient_spectra(matrices: Array, bases: Array | None, function: int) -> Array:
    """(..., n + 1, n): the rows L·u for the eigenvectors u of L⁻¹·matrix·L⁻ᵀ, then `function` of its eigenvalues."""
    return _map(matrices, bases, function, SPECTRUM, AMBIENT)


def exp_map(vectors: Array, bases: Array) -> Array:
    """L·exp(L⁻¹·vector·L⁻ᵀ)·Lᵀ."""
    return _map(vectors, bases, EXP, FULL, AMBIENT)


def white_exp(vectors: Array, bases: Array | None = None, frames: Array | None = None) -> Array:
    """F·exp(vector)·Fᵀ, where F is L unless `frames` are given."""
    return _map(vectors, bases, WHITE_EXP, FULL, AMBIENT if frames is None else frames)


def eigenvalues(matrices: Array) -> Array:
    """In no particular order."""
    return _map(matrices, None, PLAIN, VALUES)


def eigh(matrices: Array) -> tuple[Array, Array]:
    """Eigenvalues, in no particular order, and eigenvectors as rows."""
    spectrum = _map(matrices, None, PLAIN, SPECTRUM)
    return spectrum[..., -1, :], spectrum[..., :-1, :]
