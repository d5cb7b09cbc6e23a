"""Two ways to make rank-deficient covariances positive definite."""

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.linalg.packing import symmetric_part
from geodesica._typing import Array
from geodesica.manifolds.arrays import as_finite, as_real
from geodesica.manifolds.spd import SPD, correlation_eigenvalues, rank_margin


def _as_covariances(matrices: ArrayLike, name: str = "matrices") -> Array:
    """Symmetric matrices with no negative eigenvalue beyond rounding: the remedies must not hide other faults."""
    array = as_real(matrices, name)
    if array.ndim < 2 or not array.size:
        raise ValueError(f"{name} must have shape (..., n, n), but has shape {array.shape}.")
    n = array.shape[-1]
    SPD(n).validate(_nudged(as_finite(array, name, (n, n))), name)
    return symmetric_part(array)


def _variances(matrices: Array) -> Array:
    return np.diagonal(matrices, axis1=-2, axis2=-1)


def _plus_diagonal(matrices: Array, diagonal: Array) -> Array:
    result = matrices.astype(float)
    np.einsum("...ii->...i", result)[...] += diagonal
    return result


def _nudged(matrices: Array) -> Array:
    """Each channel by its own variance, so that large channels do not hide a fault in small ones."""
    variances = _variances(matrices)
    least = np.where(variances > 0, variances, np.inf).min(axis=-1, keepdims=True)
    with np.errstate(invalid="ignore"):
        return _plus_diagonal(matrices, 1e-5 * np.maximum(variances, np.where(least < np.inf, least, 0)))


def is_covariance(matrices: Array) -> Array:
    """Whether each matrix is one that the remedies accept: finite, symmetric, semi-definite and not zero."""
    return SPD(matrices.shape[-1]).belongs(_nudged(matrices))


def _usual_variances(matrices: Array) -> Array:
    """The mean of each channel's. One that is always dead gets a value that scales alike in any set of matrices."""
    usual = _variances(matrices).reshape(-1, matrices.shape[-1]).mean(axis=0)
    return np.where(usual > 0, usual, np.exp(np.log(usual[usual > 0]).mean()))


def shrink(matrices: ArrayLike, amount: float = 0.01, reference: ArrayLike | None = None) -> Array:
    """Regularise covariances by shrinkage towards their own diagonals, whatever the channels' units.

    Use this when matrices lack different directions, as with fewer time points than channels. A dead channel gets the
    fraction `amount` of its mean variance in `reference`.

    Args:
        matrices: Positive semi-definite matrices of shape (..., n, n).
        amount: The fraction of the way to the diagonal, above 0 and at most 1.
        reference: Covariances of shape (..., n, n), by default `matrices`. Pass the training data, if new data may have
            dead channels.

    Returns:
        Positive-definite matrices of the same shape.

    Examples:
        >>> from geodesica.manifolds import shrink
        >>> shrink([[1, 2], [2, 4]], 0.1).round(6).tolist()
        [[1.0, 1.8], [1.8, 4.0]]
    """
    if not 0 < amount <= 1:
        raise ValueError(f"amount must be above 0 and at most 1, not {amount!r}.")
    array = _as_covariances(matrices)
    usual = _usual_variances(array if reference is None else _as_covariances(reference, "reference"))
    if len(usual) != array.shape[-1]:
        raise ValueError(f"reference must have the {array.shape[-1]} channels of matrices, but has {len(usual)}.")
    variances = _variances(array)
    relative = variances / usual
    # A flat signal leaves the square of a rounding error, and seldom an exact zero.
    live = relative > np.finfo(float).eps * relative.max(axis=-1, keepdims=True)
    return _plus_diagonal((1 - amount) * array, amount * np.where(live, variances, usual))


def common_range(matrices: ArrayLike) -> Array:
    """Find a basis of the subspace that rank-deficient covariances span together.

    Args:
        matrices: Positive semi-definite matrices of shape (..., n, n).

    Returns:
        The basis, as the columns of an (n, rank) array. Each row is in its channel's unit: the columns are orthonormal
            once the channels are scaled to unit variance.
    """
    array = _as_covariances(matrices)
    n = array.shape[-1]
    stack = array.reshape(-1, n, n)
    sizes = (_variances(stack) / _usual_variances(stack)).mean(axis=1)
    pooled = np.tensordot(1 / sizes, stack, 1) / len(stack)
    scale = np.sqrt(np.maximum(pooled.diagonal(), 0))
    divisor = np.where(scale > 0, scale, 1.0)
    values, vectors = np.linalg.eigh(pooled / np.outer(divisor, divisor))
    # Data may have passed through single precision or text: negative eigenvalues show how large their rounding is.
    noise = max(
        rank_margin(np.asarray(matrices).dtype, n) * values[-1],
        -4 * min(correlation_eigenvalues(stack).min(), values[0]),
    )
    kept = values > noise
    return scale[:, None] * (np.eye(n)[:, scale > 0] if kept.sum() == np.count_nonzero(scale) else vectors[:, kept])


def project_onto_range(matrices: ArrayLike, basis: ArrayLike | None = None) -> Array:
    """Reduce rank-deficient covariances to smaller ones of full rank.

    Use this when all lack the same directions, as after an average reference or the removal of ICA components. Nothing
    is lost, and `basis @ result @ basis.T` gives them back.

    Args:
        matrices: Positive semi-definite matrices of shape (..., n, n).
        basis: Columns of shape (n, rank), by default the `common_range` of the matrices. Pass the training data's basis
            to project new data in the same way.

    Returns:
        Matrices of shape (..., rank, rank), without units.

    Examples:
        >>> import numpy as np
        >>> from geodesica.manifolds import project_onto_range
        >>> signals = np.random.default_rng(0).normal(size=(10, 4, 50))
        >>> signals -= signals.mean(axis=1, keepdims=True)  # an average reference
        >>> project_onto_range(signals @ signals.mT).shape
        (10, 3, 3)
    """
    array = _as_covariances(matrices)
    columns = common_range(matrices) if basis is None else as_finite(basis, "basis")
    if columns.ndim != 2 or len(columns) != array.shape[-1]:
        raise ValueError(f"basis must have shape ({array.shape[-1]}, rank), but has shape {columns.shape}.")
    filters = _left_inverse(columns)
    return symmetric_part(filters @ array @ filters.T)


def _left_inverse(basis: Array) -> Array:
    """Least squares with rows of one length, lest the rounding of large channels drown the small ones."""
    if np.allclose(basis.T @ basis, np.eye(basis.shape[1]), rtol=0, atol=1e-6):
        return basis.T  # the caller's own orthonormal axes, which need not span the data
    lengths = np.linalg.norm(basis, axis=1)
    weights = np.divide(1, lengths, out=np.zeros(len(basis)), where=lengths > 0)
    return np.linalg.pinv(basis * weights[:, None]) * weights
