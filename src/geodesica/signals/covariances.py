"""Covariances and correlations between channels."""

import numpy as np

from geodesica._kernels.linalg.packing import symmetric_part
from geodesica._typing import Array
from geodesica.manifolds import SPD
from geodesica.signals.base import EpochTransformer


class Covariances(EpochTransformer):
    """The covariance of each epoch, (n_epochs, n_channels, n_channels), with the divisor n_times.

    Shrinkage acts on the correlations and keeps the variances, so affine-invariant distances do not depend on the
    channels' units. A channel that is flat in an epoch is inferred from the others, by the fitted covariance. One that
    is flat in all fitted epochs gets a fixed variance and no covariances from then on. `transform` needs no `fit`.

    Args:
        estimator: `"oas"` (Chen et al. 2010) or `"lwf"` (Ledoit and Wolf 2004), which shrink; `"tyler"` (1987), which
            spikes hardly move; or `"scm"`, the plain sample covariance, which alone may be singular.

    Attributes:
        channels_: The names of the channels that are used, if the epochs were MNE's, or else None.
    """

    def __init__(self, estimator: str = "oas") -> None:
        self.estimator = estimator


class Correlations(EpochTransformer):
    """The correlation matrix of each epoch, such as a subject's connectome: a point of `Correlation` and of `SPD`.

    Args:
        estimator: As in `Covariances`.
        partial: Give the correlation of each pair given all other channels. The matrix need not be positive definite.
    """

    def __init__(self, estimator: str = "oas", *, partial: bool = False) -> None:
        self.estimator = estimator
        self.partial = partial

    def _matrices(self, stack: Array) -> Array:
        matrices = _normalised(super()._matrices(stack))
        if not self.partial:
            return matrices
        if not SPD(stack.shape[1]).belongs(matrices).all():
            raise ValueError("Partial correlations need covariances of full rank. Use the estimator 'oas'.")
        return 2 * np.eye(stack.shape[1]) - _normalised(symmetric_part(np.linalg.inv(matrices)))


def _normalised(matrices: Array) -> Array:
    variances = np.einsum("...ii->...i", matrices)
    scales = np.where(variances > 0, variances, np.inf) ** -0.5
    matrices *= scales[..., None] * scales[:, None]
    variances[...] = 1
    return matrices
