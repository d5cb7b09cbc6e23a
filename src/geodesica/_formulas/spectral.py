"""Logarithms, exponentials and powers of symmetric matrices, alone or relative to a base L·Lᵀ."""

import math
from functools import partial

import numpy as np

from geodesica._arrays import any_true, constant, is_tensor, like, namespace
from geodesica._formulas.acceleration import accelerated
from geodesica._formulas.eigenframe import Eigenframe, exp_gain, log_gain
from geodesica._formulas.matrices import cholesky, congruence, pack, symmetric_part, whitener
from geodesica._kernels.linalg.products import in_lanes
from geodesica._kernels.simd.lane_matrices import whitening_limit
from geodesica._kernels.spd import spectral, spectral_pullbacks
from geodesica._kernels.spd.spectral_lanes import EXP, LOG
from geodesica._typing import Array


def _in_lanes(matrices: Array, bases: Array | None = None) -> bool:
    count = max(math.prod(array.shape[:-2]) for array in (matrices, bases) if array is not None)
    return in_lanes(matrices.shape[-1], count)


def _identity(matrices: Array) -> Array:
    return like(spectral.identity(matrices.shape[-1]), matrices)


@accelerated(spectral.eigh)
def eigh(matrices: Array) -> tuple[Array, Array]:
    """Of constants: eigenvalues in no particular order, and eigenvectors as rows."""
    xp = namespace(matrices)
    sizes = xp.amax(abs(matrices), (-2, -1))[..., None] + 1e-300  # a GPU's solver has absolute tolerances
    values, vectors = xp.linalg.eigh(symmetric_part(matrices) / sizes[..., None])
    return sizes * values, vectors.mT


@accelerated(spectral.log_spectrum)
def log_spectrum(points: Array, bases: Array | None = None) -> tuple[Array, Array]:
    """Of constants: the logarithms of the eigenvalues of L⁻¹·point·L⁻ᵀ, and its eigenvectors as rows."""
    xp, bases = namespace(points), _identity(points) if bases is None else bases
    inverses, ratios = whitener(bases), points[..., :1, 0] / bases[..., :1, 0]
    close = (ratios > 0.5) & (ratios < 2)  # such points are subtracted first, which is exact
    values, rows = eigh(congruence(inverses, points - close[..., None] * bases))
    whole = values + close
    hard = xp.amax(whole, -1) > whitening_limit(points.shape[-1]) * xp.amin(whole, -1)
    logs = xp.where(close, xp.log1p(xp.where(close & (whole > 0), values, 0.0)), xp.log(abs(whole) + 1e-300))
    if any_true(hard):  # the singular values of the ratio of the factors have half the range
        vectors, singular, _ = xp.linalg.svd((inverses @ cholesky(points))[hard])
        logs[hard], rows[hard] = 2 * xp.log(singular), vectors.mT
    return logs, rows


def _white_log(points: Array, bases: Array | None) -> Array:
    frame = Eigenframe(*log_spectrum(constant(points), constant(bases)))
    white = symmetric_part(points) if bases is None else congruence(whitener(bases), points)
    return frame.function(white, frame.values, log_gain, is_inverse=True)


def _logm_by_kernel(points: Array) -> Array:
    return spectral.log_map(points, _identity(points))


@accelerated(_logm_by_kernel, partial(spectral_pullbacks.linearised_map, LOG), _in_lanes)
def logm(points: Array) -> Array:
    return _white_log(points, None)


@accelerated(spectral.white_exp, partial(spectral_pullbacks.linearised_map, EXP), _in_lanes)
def expm(matrices: Array) -> Array:
    frame = Eigenframe(*eigh(constant(matrices)))
    return frame.function(symmetric_part(matrices), namespace(matrices).exp(frame.values), exp_gain)


def log_frame(points: Array) -> Eigenframe:
    """The frame of the matrix logarithms."""
    logs, rows = log_spectrum(constant(points))
    return Eigenframe(logs, rows, logm(points) if getattr(points, "requires_grad", False) else None)


@accelerated(spectral.log_map, partial(spectral_pullbacks.linearised_map, LOG), _in_lanes)
def log_map(points: Array, bases: Array) -> Array:
    """L·log(L⁻¹·point·L⁻ᵀ)·Lᵀ."""
    return congruence(cholesky(bases), _white_log(points, bases))


@accelerated(spectral.exp_map, partial(spectral_pullbacks.linearised_map, EXP), _in_lanes)
def exp_map(vectors: Array, bases: Array) -> Array:
    """L·exp(L⁻¹·vector·L⁻ᵀ)·Lᵀ."""
    return congruence(cholesky(bases), expm(congruence(whitener(bases), vectors)))


@accelerated(spectral.squared_distance, spectral_pullbacks.linearised_squared_distance, _in_lanes)
def squared_distance(points: Array, bases: Array) -> Array:
    """Σ log²λ over the eigenvalues of base⁻¹·point."""
    if math.prod(bases.shape) > math.prod(points.shape):
        points, bases = bases, points
    return (_white_log(points, bases) ** 2).sum((-2, -1))


@accelerated(spectral.packed_log)
def packed_log(points: Array, bases: Array | None = None, frames: Array | None = None) -> Array:
    """F·log(L⁻¹·point·L⁻ᵀ)·Fᵀ, packed."""
    if bases is None:
        return pack(logm(points))
    return pack(congruence(whitener(bases) if frames is None else frames @ whitener(bases), log_map(points, bases)))


@accelerated(spectral.white_exp)
def white_exp(vectors: Array, bases: Array | None = None, frames: Array | None = None) -> Array:
    """F·exp(vector)·Fᵀ, where F is L unless `frames` are given."""
    if bases is None:
        return expm(vectors)
    return congruence(cholesky(bases) if frames is None else frames, expm(vectors))


def _power_by_spectrum(points: Array, bases: Array, powers: Array) -> Array:
    logs, rows = spectral.log_spectrum(points, bases, ambient=True)
    return Eigenframe(logs, rows).compose(np.exp(powers[..., None] * logs))


@accelerated(_power_by_spectrum)
def power(points: Array, bases: Array, powers: Array) -> Array:
    """L·(L⁻¹·point·L⁻ᵀ)^power·Lᵀ."""
    return exp_map(powers[..., None, None] * log_map(points, bases), bases)


def _white_root_by_spectrum(points: Array, bases: Array) -> Array:
    logs, rows = spectral.log_spectrum(points, bases)
    return rows.mT @ (np.exp(0.5 * logs)[..., None] * rows)


@accelerated(_white_root_by_spectrum)
def white_root(points: Array, bases: Array) -> Array:
    """(L⁻¹·point·L⁻ᵀ)^½."""
    return expm(0.5 * congruence(whitener(bases), log_map(points, bases)))


@accelerated(spectral.asymmetry)
def asymmetry(matrices: Array, margin: float) -> Array:
    """Of constants: that of each correlation matrix, or infinity unless its eigenvalues all exceed `margin`."""
    xp = namespace(matrices)
    with np.errstate(all="ignore"):
        scales = matrices.diagonal(0, -2, -1) ** -0.5
        correlations = matrices * scales[..., None] * scales[..., None, :]
        skews = xp.amax(abs(correlations - correlations.mT), (-2, -1))
    shifted = symmetric_part(correlations) - margin * _identity(matrices)
    shifted = xp.where(xp.isfinite(skews)[..., None, None], shifted, 0.0)
    # NumPy's Cholesky factorisation cannot report a failure sample by sample.
    clear = xp.linalg.cholesky_ex(shifted).info == 0 if is_tensor(matrices) else np.linalg.eigvalsh(shifted)[..., 0] > 0
    return xp.where(clear, skews, math.inf)
