"""Complex matrices as real ones of twice the size. Products, inverses and functions of matrices all carry over."""

import math
from functools import lru_cache

import numpy as np

from geodesica._arrays import is_tensor, namespace
from geodesica._formulas import spectral
from geodesica._formulas.acceleration import accelerated
from geodesica._formulas.correlation import below_diagonal, strictly_lower, times
from geodesica._formulas.matrices import pack, unpack
from geodesica._kernels.spd import hermitian
from geodesica._kernels.spd.spectral import identity
from geodesica._typing import Array


def hermitian_part(matrices: Array) -> Array:
    halves = 0.5 * matrices
    return halves + halves.conj().mT


def _blocks(real: Array, imaginary: Array) -> Array:
    xp = namespace(real)
    return xp.concat([xp.concat([real, -imaginary], axis=-1), xp.concat([imaginary, real], axis=-1)], axis=-2)


def _parts(matrices: Array) -> tuple[Array, Array]:
    n = matrices.shape[-1] // 2
    top, bottom = matrices[..., :n, :], matrices[..., n:, :]
    return 0.5 * top[..., :n] + 0.5 * bottom[..., n:], 0.5 * bottom[..., :n] - 0.5 * top[..., n:]


def doubled(matrices: Array) -> Array:
    """[[A, −B], [B, A]] for A + iB."""
    matrices = matrices + 0j if is_tensor(matrices) else matrices
    return _blocks(matrices.real, matrices.imag)


def halved(matrices: Array) -> Array:
    """The complex matrix whose `doubled` form is nearest."""
    real, imaginary = _parts(matrices)
    if is_tensor(matrices):
        return namespace(matrices).complex(real, imaginary)
    return np.stack([real, imaginary], axis=-1).view(np.complex128)[..., 0]


@lru_cache(8)
def _packing(n: int) -> tuple[Array, Array]:
    """Where each coordinate lies among the real and imaginary parts, and its weight."""
    (i, j), (k, m) = np.triu_indices(n), np.tril_indices(n, -1)
    weights = np.sqrt(np.concatenate([2.0 - (i == j), np.full(len(k), 2.0)]))
    return np.concatenate([2 * (i * n + j), 2 * (k * n + m) + 1]), weights


def _pack_by_index(matrices: Array) -> Array:
    n = matrices.shape[-1]
    places, weights = _packing(n)
    entries = np.ascontiguousarray(matrices, complex).view(float).reshape(*matrices.shape[:-2], 2 * n * n)
    coords = entries.take(places, -1)
    coords *= weights
    return coords


@accelerated(_pack_by_index)
def pack_hermitian(matrices: Array) -> Array:
    """n² orthonormal coordinates of the Hermitian A + iB: A packed, then √2 times B below the diagonal."""
    return namespace(matrices).concat([pack(matrices.real), math.sqrt(2) * below_diagonal(matrices.imag)], axis=-1)


def unpack_doubled(coords: Array) -> Array:
    """The doubled form of the matrices that have this `pack_hermitian`."""
    n = math.isqrt(coords.shape[-1])
    lower = strictly_lower(coords[..., n * (n + 1) // 2 :] / math.sqrt(2))
    return _blocks(unpack(coords[..., : n * (n + 1) // 2]), lower - lower.mT)


def turned(frames: Array, matrices: Array) -> Array:
    """F·M·Fᴴ for Hermitian M, up to rounding."""
    return times(times(matrices, frames.conj().mT).mT, frames.mT).mT


def asymmetry(matrices: Array, margin: float) -> Array:
    """`spectral.asymmetry`, for complex matrices."""
    if not is_tensor(matrices) and hermitian.in_lanes(matrices.shape[-1], math.prod(matrices.shape[:-2])):
        return hermitian.asymmetry(matrices, margin)
    return spectral.asymmetry(doubled(matrices), margin)


def _log_map(points: Array, bases: Array) -> Array:
    return halved(spectral.log_map(doubled(points), doubled(bases)))


def _squared_distance(points: Array, bases: Array) -> Array:
    return 0.5 * spectral.squared_distance(doubled(points), doubled(bases))


def _pick(hard: Array, *stacks: Array) -> list[Array]:
    return [np.broadcast_to(stack, hard.shape + stack.shape[-2:])[hard] for stack in stacks]


def framed_log(points: Array, bases: Array, factors: Array, frames: Array) -> Array:
    """Of arrays: F·log(L⁻¹·point·L⁻ᴴ)·Fᴴ, for the Cholesky factors L of the bases."""
    whiteners = np.linalg.inv(factors)
    squares, logs = hermitian.relative_logs(points, bases, whiteners, frames)
    if (hard := np.isnan(squares)).any():  # the real primitives have a way for any condition number
        points, bases, frames = _pick(hard, points, bases, frames @ whiteners)
        logs[hard] = hermitian_part(turned(frames, _log_map(points, bases)))
    return logs


def _squared_distance_in_complex(points: Array, bases: Array) -> Array:
    if bases.size > points.size:
        points, bases = bases, points
    squares = hermitian.relative_logs(points, bases, np.linalg.inv(np.linalg.cholesky(bases)), None)[0]
    if (hard := np.isnan(squares)).any():
        squares[hard] = _squared_distance(*_pick(hard, points, bases))
    return squares


def _log_map_in_complex(points: Array, bases: Array) -> Array:
    return framed_log(points, bases, factors := np.linalg.cholesky(bases), factors)


squared_distance = accelerated(_squared_distance_in_complex)(_squared_distance)
log_map = accelerated(_log_map_in_complex)(_log_map)


@accelerated(lambda points: framed_log(points, *[identity(points.shape[-1])] * 3))
def logm(points: Array) -> Array:
    return halved(spectral.logm(doubled(points)))
