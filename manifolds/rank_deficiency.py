"""Two ways to make rank-deficient covariances positive definite."""

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.linalg.packing import symmetric_part
from geodesica._typing import Array
from geodesica.manifolds.arrays import as_finite, as_real
from geodesica.manifolds.spd import SPD, correlation_eigenvalues, rank_margin


def _as_covariances(matrices: ArrayLike) -> Array:
    """Symmetric matrices with no negative eigenvalue beyond rounding: the remedies must not hide other faults."""
    array = as_real(matrices, "matrices")
    if array.ndim < 2 or not array.size:
        raise ValueError(f"matrices must have shape (..., n, n), but has shape {array.shape}.")
    n = array.shape[-1]
    SPD(n).validate(_nudged(as_finite(array, "matrices", (n, n))), "matrices")
    return symmetric_part(array)


def _isotropic(matrices: Array) -> Array:
    n = matrices.shape[-1]
    return np.trace(matrices, axis1=-2, axis2=-1)[..., None, None] / n * np.eye(n)


def _nudged(matrices: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return matrices + 1e-5 * _isotropic(matrices)


def is_covariance(matrices: Array) -> Array:
    """Whether each matrix is one that the remedies accept: finite, symmetric, semi-definite and not zero."""
    return SPD(matrices.shape[-1]).belongs(_nudged(matrices))


def shrink(matrices: ArrayLike, amount: float = 0.01) -> Array:
    """Move each covariance the fraction `amount` of the way to the multiple of the identity with the same trace.

    Use this when matrices lack different directions, as with fewer time points than channels.
    """
    if not 0 < amount <= 1:
        raise ValueError(f"amount must be above 0 and at most 1, not {amount!r}.")
    array = _as_covariances(matrices)
    return (1 - amount) * array + amount * _isotropic(array)


def common_range(matrices: ArrayLike) -> Array:
    """An orthonormal basis, as the columns of an (n, rank) array, of the space that the covariances span together."""
    array = _as_covariances(matrices)
    n = array.shape[-1]
    stack = array.reshape(-1, n, n)
    pooled = (stack / np.trace(stack, axis1=1, axis2=2)[:, None, None]).mean(axis=0)
    scale = np.sqrt(np.maximum(pooled.diagonal(), 0))
    divisor = np.where(scale > 0, scale, 1.0)
    values, vectors = np.linalg.eigh(pooled / np.outer(divisor, divisor))
    # Data may have passed through single precision or text: negative eigenvalues show how large their rounding is.
    noise = max(
        rank_margin(np.asarray(matrices).dtype, n) * values[-1],
        -4 * min(correlation_eigenvalues(stack).min(), values[0]),
    )
    kept = values > noise
    if kept.all():
        return np.eye(n)
    return _complement(vectors[:, ~kept] / divisor[:, None])


def _complement(null: Array) -> Array:
    """Pivoting mixes only the rows that the null space involves, which keeps rows in other units apart."""
    from scipy.linalg import qr

    order = qr(null.T, mode="r", pivoting=True)[1]
    basis = np.empty((len(null), len(null) - null.shape[1]))
    basis[order] = np.linalg.qr(null[order], mode="complete").Q[:, null.shape[1] :]
    return basis


def project_onto_range(matrices: ArrayLike, basis: ArrayLike | None = None) -> Array:
    """Express covariances in `basis` (by default their `common_range`), as smaller matrices.

    Use this when all lack the same directions. Nothing is lost, and `basis @ result @ basis.T` gives them back.
    Pass the training data's basis to project new data in the same way.
    """
    array = _as_covariances(matrices)
    columns = common_range(matrices) if basis is None else as_finite(basis, "basis")
    if columns.ndim != 2 or len(columns) != array.shape[-1]:
        raise ValueError(f"basis must have shape ({array.shape[-1]}, rank), but has shape {columns.shape}.")
    return symmetric_part(columns.T @ array @ columns)
