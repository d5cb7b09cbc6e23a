"""Spectral primitives on stacks of symmetric matrices: each takes eight at a time or one, and shares out the work."""

import math
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from geodesica._kernels.runtime.pairing import flat, pair_up
from geodesica._kernels.runtime.patience import standing_in_for
from geodesica._kernels.runtime.threads import parallel_map, run_kernel, serial_blas, spans
from geodesica._kernels.simd.lanes import LANES
from geodesica._kernels.spd import spectral_lanes, spectral_large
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

Options: TypeAlias = tuple[int, int, int]

_LARGEST_IN_LANES = 128
_LARGEST_SPECTRA = 30  # in lanes. Past it, one matrix at a time is quicker.


def _in_lanes(n: int, count: int, largest: int = 0) -> bool:
    """A block of lanes costs the same however few are filled, and must stay near the cache."""
    if n <= 40 and (n <= _LARGEST_SPECTRA or count < 2 * LANES):  # the other route has more to set up
        return True
    return n <= largest and count >= 4 + n // 32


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


def runs_of(count: int, n: int, problems: int = 1, has_threads: bool = True) -> list[slice]:
    """Tasks for decomposing `count` samples of each problem. Even large matrices share lanes for their eigenvalues."""
    if n <= _LARGEST_SPECTRA:
        return spans(count, chunk_size(n) // problems, LANES)
    size = max(LANES if n <= 512 else 1, 70_000 // n**2) // problems
    if count >= 4 * size >= 4 * LANES:
        return spans(count, size, LANES)
    return spans(count, min(size, -(-count // 2)) if n > 100 and has_threads else size)


@lru_cache(maxsize=8)
def identity(n: int) -> Array:
    matrix = np.eye(n)
    matrix.setflags(write=False)
    return matrix


def _asymmetry_in_lanes(matrices: Array, margin: float) -> Array:
    n, out = matrices.shape[-1], np.empty(matrices.shape[:-2])
    arguments = order_of(n), flat(matrices), margin, out.reshape(-1)
    run_kernel(spectral_lanes.measure_asymmetry, out.size, 4 * chunk_size(n), *arguments)
    return out


@serial_blas()
def _asymmetry_singly(matrices: Array, margin: float) -> Array:
    stack = matrices.reshape(-1, *matrices.shape[-2:])
    tasks = spans(len(stack), chunk_size(stack.shape[-1]))
    parts = parallel_map(lambda span: spectral_large.measure_asymmetry(stack[span], margin), tasks)
    return np.concatenate([np.empty(0), *parts]).reshape(matrices.shape[:-2])


_small_asymmetry = standing_in_for(_asymmetry_in_lanes)(_asymmetry_singly)


def asymmetry(matrices: Array, margin: float) -> Array:
    """Asymmetry of each correlation matrix, or infinity unless its eigenvalues all exceed `margin`."""
    n = matrices.shape[-1]
    is_small = _in_lanes(n, matrices.size // n**2, _LARGEST_IN_LANES)
    return (_small_asymmetry if is_small else _asymmetry_singly)(matrices, margin)


def _map(matrices: Array, bases: Array | None, function: int, layout: int, frame: int | Array = WHITE) -> Array:
    """Apply `function` to the eigenvalues of L⁻¹·matrix·L⁻ᵀ, where L·Lᵀ is the base (by default the identity)."""
    n, unwhitened = matrices.shape[-1], bases is None and function == LOG
    shape, matrices, repeats, bases = pair_up(matrices, 2, identity(n) if bases is None else bases)
    frames = bases
    if not isinstance(frame, int):
        frames, frame = np.broadcast_to(frame.reshape(frame.shape[-bases.ndim :]), bases.shape), GIVEN
    result_shape = [(), (n,), (n + 1, n), (n * (n + 1) // 2,), (n, n)][layout]
    count = math.prod(shape)
    out = np.empty((count, math.prod(result_shape)))
    if count:
        # Lanes are quicker with many bases, for eigenvalues alone, and on ill-conditioned matrices.
        is_small = _in_lanes(n, count, 96 if unwhitened else 64 if bases.size > n * n or layout < SPECTRUM else 0)
        (_map_small if is_small else _map_singly)(matrices, repeats, bases, frames, (function, frame, layout), out)
    return out.reshape(shape + result_shape)


def _map_in_lanes(matrices: Array, repeats: int, bases: Array, frames: Array, options: Options, out: Array) -> None:
    n = matrices.shape[-1]
    arguments = order_of(n), flat(matrices), repeats, flat(bases), flat(frames), *options, out
    run_kernel(spectral_lanes.map_spectra, len(out), chunk_size(n), *arguments)


def _map_singly(matrices: Array, repeats: int, bases: Array, frames: Array, options: Options, out: Array) -> None:
    n = matrices.shape[-1]
    matrices, bases, frames = (array.reshape(-1, n, n) for array in (matrices, bases, frames))

    def fill(span: slice) -> None:
        items = np.arange(span.start, span.stop)
        chosen = slice(None) if shared else items % len(bases)
        factored = shared or spectral_large.factor_bases(bases[chosen])
        stack = matrices[span if repeats == 1 else items // repeats]
        out[span] = spectral_large.map_spectra(stack, factored, frames[chosen], *options)

    with serial_blas() as threads:
        shared = spectral_large.factor_bases(bases) if len(bases) == 1 else None
        parallel_map(fill, runs_of(len(out), n, has_threads=threads > 1))


_map_small = standing_in_for(_map_in_lanes)(_map_singly)


def arithmetic_harmonic_mean(points: Array, weights: Array) -> Array:
    """For points (N, B, n, n), the midpoint of the two means. It is the Fréchet mean to second order, or NaN."""
    weights, runs = np.broadcast_to(weights, (len(points), weights.shape[1])), spans(len(points), 2 * LANES)
    parts = parallel_map(lambda run: spectral_large.balanced_sums(points[run], weights[run]), runs)
    direct, inverse, logs = (np.sum(terms, axis=0) for terms in zip(*parts, strict=True))
    whiteners = spectral_large.factor_bases(inverse)[2]
    return np.exp(logs)[:, None, None] * exp_map(0.5 * log_map(whiteners.mT @ whiteners, direct), direct)


def squared_distance(points: Array, bases: Array) -> Array:
    """Σ log²λ over the eigenvalues of base⁻¹·point."""
    if bases.size > points.size:
        points, bases = bases, points
    return _map(points, bases, LOG, SQUARED_NORM)


def _checked_squared_distance(a: Array, b: Array, margin: float, tolerance: float) -> float:
    """`squared_distance` of one pair, or NaN if the pair needs the general route or a closer look."""
    n = len(a)
    if not _in_lanes(n, 1):
        return math.nan
    return spectral_lanes.checked_squared_distance(order_of(n), flat(a), flat(b), margin, tolerance)


checked_squared_distance = standing_in_for(_checked_squared_distance)(lambda *_: math.nan)


def log_map(points: Array, bases: Array) -> Array:
    """L·log(L⁻¹·point·L⁻ᵀ)·Lᵀ."""
    return _map(points, bases, LOG, FULL, AMBIENT)


def packed_log(points: Array, bases: Array | None = None, frames: Array | None = None) -> Array:
    """F·log(L⁻¹·point·L⁻ᵀ)·Fᵀ, packed."""
    return _map(points, bases, LOG, PACKED, WHITE if frames is None else frames)


def spectra(matrices: Array, bases: Array | None, function: int, *, ambient: bool) -> Array:
    """(..., n + 1, n): eigenvectors u of L⁻¹·matrix·L⁻ᵀ as rows (L·u if `ambient`), then `function` of its values."""
    return _map(matrices, bases, function, SPECTRUM, AMBIENT if ambient else WHITE)


def log_spectrum(points: Array, bases: Array | None = None, *, ambient: bool = False) -> tuple[Array, Array]:
    """Logarithms of the eigenvalues of L⁻¹·point·L⁻ᵀ, and its eigenvectors u as rows (L·u if `ambient`)."""
    spectrum = spectra(points, bases, LOG, ambient=ambient)
    return spectrum[..., -1, :], spectrum[..., :-1, :]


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
