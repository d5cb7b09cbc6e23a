"""The primitives of `spd_lanes` for matrices too large to interleave, on LAPACK and BLAS."""

import numpy as np

from geodesica._kernels.linalg.packing import pack, symmetric_part
from geodesica._kernels.simd.lane_matrices import whitening_limit
from geodesica._kernels.spd.spectral_lanes import (
    AMBIENT,
    EXP,
    LOG,
    PACKED,
    PLAIN,
    SPECTRUM,
    SQUARED_NORM,
    VALUES,
    WHITE,
)
from geodesica._typing import Array


def measure_asymmetry(matrices: Array, margin: float) -> Array:
    out = np.full(len(matrices), np.inf)
    with np.errstate(all="ignore"):
        for index, matrix in enumerate(matrices):
            scale = matrix.diagonal() ** -0.5
            correlation = matrix * scale
            correlation *= scale[:, None]
            skew = correlation - correlation.T
            asymmetry = skew.max()
            if np.isfinite(asymmetry):
                correlation -= 0.5 * skew
                np.fill_diagonal(correlation, 1 - margin)
                try:
                    np.linalg.cholesky(correlation)
                except np.linalg.LinAlgError:
                    continue
                out[index] = asymmetry
    return out


def factor_bases(bases: Array) -> tuple[Array, Array, Array]:
    """The symmetrised bases, their Cholesky factors and the inverses of those. Failure gives NaN."""
    from scipy.linalg.lapack import dpotrf, dtrtri

    bases = symmetric_part(bases)
    factors, whiteners = np.full_like(bases, np.nan), np.full_like(bases, np.nan)
    for index, base in enumerate(bases):
        factor, failed = dpotrf(base, lower=True)
        if not failed:
            factors[index], whiteners[index] = factor, dtrtri(factor, lower=True)[0]
    return bases, factors, whiteners


def balanced_sums(matrices: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Weighted sums over axis 0: of the matrices scaled to determinant 1, of their inverses, and of the log scales."""
    whiteners = factor_bases(matrices.reshape(-1, *matrices.shape[2:]))[2].reshape(matrices.shape)
    logs = -2 * np.log(whiteners.diagonal(0, 2, 3)).mean(axis=2)
    direct = np.einsum("kb,kbij->bij", weights * np.exp(-logs), matrices)
    inverse = np.einsum("kb,kbij->bij", weights * np.exp(logs), whiteners.mT @ whiteners)
    return direct, inverse, (weights * logs).sum(axis=0)


def _eigh(matrices: Array, with_vectors: bool) -> tuple[Array, Array]:
    """NaN in, NaN out, where LAPACK would raise for the whole stack."""
    broken = ~np.isfinite(np.trace(matrices, axis1=1, axis2=2))
    if broken.any():
        matrices = np.where(broken[:, None, None], 0.0, matrices)
    values, vectors = np.linalg.eigh(matrices) if with_vectors else (np.linalg.eigvalsh(matrices), matrices)
    values[broken] = np.nan
    return values, vectors


def _logs_from_factors(point: Array, whitener: Array) -> tuple[Array, Array]:
    from scipy.linalg.lapack import dgejsv

    ratio = whitener @ np.linalg.cholesky(point)
    vectors, singular, _ = np.linalg.svd(ratio)
    if singular[-1] < 1e-11 * singular[0]:  # only rows in very different units get here, and they need Jacobi's method
        singular, vectors, _, scales, _, _ = dgejsv(ratio, joba=2, jobv=3, jobr=0, jobt=0, jobp=0)
        singular = singular * (scales[0] / scales[1])
    return 2 * np.log(singular), vectors


def _relative_logs(points: Array, bases: Array, whiteners: Array, with_vectors: bool) -> tuple[Array, Array]:
    ratio = points[:, :1, 0] / bases[:, :1, 0]
    close = (ratio > 0.5) & (ratio < 2)
    values, vectors = _eigh(whiteners @ (points - close[:, None] * bases) @ whiteners.mT, with_vectors)
    logs = np.where(close, np.log1p(values), np.log(values))
    easy = (logs[:, -1] - logs[:, 0] < np.log(whitening_limit(points.shape[-1]))) & (abs(logs[:, 0]) < 570)
    whiteners = np.broadcast_to(whiteners, points.shape)
    for index in np.flatnonzero(~easy & np.isfinite(whiteners[:, 0, 0])):
        logs[index], vectors[index] = _logs_from_factors(points[index], whiteners[index])
    return logs, vectors


def map_spectra(
    matrices: Array, factored: tuple[Array, ...], frames: Array, function: int, frame: int, layout: int
) -> Array:
    """One row of results for each matrix. `factored` and `frames` hold one base for all, or one for each."""
    bases, factors, whiteners = factored
    matrices = symmetric_part(matrices)
    with_vectors = layout >= SPECTRUM
    with np.errstate(all="ignore"):
        if function == LOG:
            values, vectors = _relative_logs(matrices, bases, whiteners, with_vectors)
        else:
            values, vectors = _eigh(whiteners @ matrices @ whiteners.mT if function == EXP else matrices, with_vectors)
            if function != PLAIN:
                values = np.exp(values)
        if layout == SQUARED_NORM:
            return np.vecdot(values, values)[:, None]
        if layout == VALUES:
            return values
        if frame != WHITE:
            vectors = (factors if frame == AMBIENT else frames) @ vectors
        if layout == SPECTRUM:
            return np.concatenate([vectors.mT, values[:, None]], axis=1).reshape(len(values), -1)
        result = (vectors * values[:, None]) @ vectors.mT
        return pack(result) if layout == PACKED else symmetric_part(result).reshape(len(values), -1)
