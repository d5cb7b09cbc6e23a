"""What stands in for a channel that is flat."""

import numpy as np

from geodesica._kernels.signals.scatter import FAINTEST
from geodesica._typing import Array
from geodesica.signals.estimators import live_precisions, shrunk


def usual_variances(matrices: Array) -> Array:
    """Each channel's geometric mean where it is live. For one that never is: minus that of the other channels."""
    variances = np.einsum("...ii->...i", matrices).real
    means = FAINTEST * variances.mean(axis=0)  # a wide margin, since one artefact may make up the mean
    live = live_precisions(matrices, np.where(means > 0, means, -1.0)) > 0
    counts = live.sum(axis=0)
    logs = np.log(np.where(live, variances, 1.0)).sum(axis=0) / np.maximum(counts, 1)
    logs += 1e-9  # so that `completed` takes no measured variance for it
    return np.where(counts > 0, np.exp(logs), -np.exp(logs.sum() / max(np.count_nonzero(counts), 1)))


def usual_covariance(matrices: Array, usual: Array, length: int) -> Array:
    """The usual variances, with the mean correlations of the sample covariances that have the most live channels."""
    scales = np.sqrt(live_precisions(matrices, usual))
    counts = np.count_nonzero(scales, axis=1)
    scales *= (counts == counts.max())[:, None] * np.sqrt(abs(usual) / np.count_nonzero(counts == counts.max()))
    return shrunk(np.einsum("kij,ki,kj->ij", matrices, scales, scales)[None].copy(), usual, length)[0]


def completed(matrices: Array, usual: Array, reference: Array) -> Array:
    """Give each channel that has dropped out its usual regression on the others, and its usual residual, in place.

    Shrinkage has left it its `usual` variance and no covariance. Among correlated channels, that is an outlier.
    """
    filled = matrices.diagonal(0, 1, 2) == usual
    if not np.count_nonzero(filled):
        return matrices
    units = np.outer(scales := np.sqrt(abs(usual)), scales)
    reference = reference / units
    for index in np.flatnonzero(filled.any(axis=1)):
        live, mixing = ~filled[index], np.eye(len(usual), dtype=matrices.dtype)
        mixing[np.ix_(~live, live)] = np.linalg.solve(reference[live][:, live], reference[live][:, ~live]).conj().T
        mixing, own = mixing[:, live], matrices[index] / units
        size = np.mean(own.diagonal().real[measured]) if (measured := live & (usual > 0)).any() else 1.0
        whole = size * reference + mixing @ (own - size * reference)[live][:, live] @ mixing.conj().T
        matrices[index] = 0.5 * (whole + whole.conj().T) * units
    return matrices
