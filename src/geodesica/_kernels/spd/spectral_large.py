"""The primitives of `spectral_lanes`, one matrix at a time: for large ones, and for all before kernels are compiled."""

import numpy as np

from geodesica._kernels.linalg.packing import pack, symmetric_part
from geodesica._kernels.runtime.patience import standing_in_for
from geodesica._kernels.simd.lane_matrices import whitening_limit
from geodesica._kernels.spd import large_eigen
from geodesica._kernels.spd.spectral_lanes import (
    AMBIENT,
    EXP,
    LOG,
    PACKED,
    PLAIN,
    SPECTRUM,
    SQUARED_NORM,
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
    whiteners = whiteners * np.sqrt(weights * np.exp(logs))[..., None, None]  # weights may outnumber the sets
    rows = whiteners.swapaxes(0, 1).reshape(len(direct), -1, matrices.shape[-1])
    return direct, rows.mT @ rows, (weights * logs).sum(axis=0)


def _spectra_by_lapack(matrices: Array, bases: Array, shifts: Array, whiteners: Array | None, vectors: bool) -> Array:
    """NaN in, NaN out, where LAPACK would raise for the whole stack."""
    matrices = symmetric_part(matrices) - shifts[:, None, None] * bases
    if whiteners is not None:
        matrices = whiteners @ matrices @ whiteners.mT
    broken = ~np.isfinite(matrices).all(axis=(1, 2))
    matrices[broken] = 0.0
    if vectors:
        values, columns = np.linalg.eigh(matrices)
        spectra = np.concatenate([columns.mT, values[:, None]], axis=1)
    else:
        spectra = np.linalg.eigvalsh(matrices)[:, None]
    spectra[broken, -1] = np.nan
    return spectra


def _spectra_by_kernel(matrices: Array, bases: Array, shifts: Array, whiteners: Array | None, vectors: bool) -> Array:
    spectra, failed = large_eigen.whitened_spectra(matrices, bases, shifts, whiteners, vectors)
    if failed.any():
        own = failed if len(bases) > 1 else slice(None)
        factors = None if whiteners is None else whiteners[own]
        spectra[failed] = _spectra_by_lapack(matrices[failed], bases[own], shifts[failed], factors, vectors)
    return spectra


_whitened_spectra = standing_in_for(_spectra_by_kernel)(_spectra_by_lapack)


def _logs_from_factors(point: Array, whitener: Array) -> tuple[Array, Array]:
    from scipy.linalg.lapack import dgejsv

    ratio = whitener @ np.linalg.cholesky(symmetric_part(point))
    vectors, singular, _ = np.linalg.svd(ratio)
    if singular[-1] < 1e-11 * singular[0]:  # only rows in very different units get here, and they need Jacobi's method
        singular, vectors, _, scales, _, _ = dgejsv(ratio, joba=2, jobv=3, jobr=0, jobt=0, jobp=0)
        singular = singular * (scales[0] / scales[1])
    return 2 * np.log(singular), vectors


def _relative_logs(points: Array, bases: Array, whiteners: Array, with_vectors: bool) -> Array:
    ratio = points[:, 0, 0] / bases[:, 0, 0]
    close = (ratio > 0.5) & (ratio < 2)
    spectra = _whitened_spectra(points, bases, close.astype(float), whiteners, with_vectors)
    logs = spectra[:, -1]
    logs[:] = np.where(close[:, None], np.log1p(logs), np.log(logs))
    easy = (logs[:, -1] - logs[:, 0] < np.log(whitening_limit(points.shape[-1]))) & (abs(logs[:, 0]) < 570)
    for index in np.flatnonzero(~easy & np.isfinite(whiteners[:, 0, 0])):
        logs[index], vectors = _logs_from_factors(points[index], whiteners[index % len(whiteners)])
        if with_vectors:
            spectra[index, :-1] = vectors.T
    return spectra


def map_spectra(
    matrices: Array, factored: tuple[Array, ...], frames: Array, function: int, frame: int, layout: int
) -> Array:
    """One row of results for each matrix. `factored` and `frames` hold one base for all, or one for each."""
    bases, factors, whiteners = factored
    count, with_vectors = len(matrices), layout >= SPECTRUM
    with np.errstate(all="ignore"):
        if function == LOG:
            spectra = _relative_logs(matrices, bases, whiteners, with_vectors)
        else:
            whitening = whiteners if function == EXP else None
            spectra = _whitened_spectra(matrices, bases, np.zeros(count), whitening, with_vectors)
            if function != PLAIN:
                spectra[:, -1] = np.exp(spectra[:, -1])
        rows, values = spectra[:, :-1], spectra[:, -1]
        if layout == SQUARED_NORM:
            return np.vecdot(values, values)[:, None]
        if frame != WHITE and with_vectors:
            rows[:] = rows @ (factors if frame == AMBIENT else frames).mT
        if layout <= SPECTRUM:
            return spectra.reshape(count, -1)
        result = rows.mT @ (rows * values[..., None])
        return pack(result) if layout == PACKED else symmetric_part(result).reshape(count, -1)
