"""The spread of rows about the origin. Their products give it quickly, unless that would lose the weak directions."""

import numpy as np
from scipy.linalg.lapack import dpocon, dpotrf

from geodesica._kernels.runtime.threads import serial_blas_from
from geodesica._typing import Array

_WEAKEST = 1e-6  # the least ratio of variances at which products still give ten digits of each


def shortened(rows: Array) -> Array:
    """No more rows than columns, with the same sum of outer products."""
    if len(rows) <= rows.shape[1]:
        return rows
    products = rows.T @ rows
    if (units := np.sqrt(products.diagonal())).all():
        correlations = products / units / units[:, None]
        with serial_blas_from(len(units)):  # SciPy's BLAS and NumPy's would each keep threads spinning
            root, failed = dpotrf(correlations)
        if not failed and dpocon(root, 1.0)[0] > _WEAKEST:
            return root * units
    return np.asarray(np.linalg.qr(rows, mode="r"))


def principal_axes(rows: Array) -> tuple[Array, Array]:
    """Falling singular values, and the right singular vectors as rows. Few rows never lead to a dim×dim matrix."""
    if len(rows) >= rows.shape[1]:
        variances, axes = np.linalg.eigh(rows.T @ rows)
        if variances[0] > _WEAKEST * variances[-1]:
            return np.sqrt(variances[::-1]), axes.T[::-1]
    elif len(rows) > 16 and (found := _axes_of_few(rows)):
        return found
    axes, deviations, _ = np.linalg.svd(shortened(rows).T, full_matrices=False)
    return deviations, axes.T


def _axes_of_few(rows: Array) -> tuple[Array, Array] | None:
    """From the inner products of rows that are centred, and otherwise well apart. The last axis has no variance."""
    variances, mixtures = np.linalg.eigh(rows @ rows.T)
    if not variances[1] > _WEAKEST * variances[-1]:
        return None
    axes, deviations = mixtures.T[::-1] @ rows, np.sqrt(variances[:0:-1])
    if axes[-1] @ axes[-1] > 1e-18 * variances[-1]:
        return None
    varying = axes[:-1]
    varying /= deviations[:, None]
    spare = np.einsum("ij,ij->j", varying, varying).argmin()  # the coordinate that they cover least
    axes[-1] = -varying[:, spare] @ varying
    axes[-1, spare] += 1
    axes[-1] /= np.linalg.norm(axes[-1])
    return np.append(deviations, 0.0), axes
