"""Covariances and correlations between channels."""

import numpy as np

from geodesica._kernels.linalg.packing import symmetric_part
from geodesica._typing import Array
from geodesica.manifolds import SPD
from geodesica.signals.base import EpochTransformer


class Covariances(EpochTransformer):
    """The spatial covariance matrix of each epoch, of shape (n_epochs, n_channels, n_channels).

    The divisor is n_times. Shrinkage acts on the correlations and keeps the variances, so affine-invariant distances do
    not depend on the channels' units. A channel that is flat in an epoch is inferred from the others, by the fitted
    covariance. One that is flat in all fitted epochs gets a fixed variance and no covariances from then on. `transform`
    needs no `fit`.

    Args:
        estimator: `"oas"` (oracle approximating shrinkage), `"lwf"` (Ledoit–Wolf shrinkage), `"tyler"` (an M-estimator
            that spikes hardly move), or `"scm"`, the sample covariance matrix, which alone may be singular.

    Attributes:
        channels_: The names of the channels that are used, if the epochs were MNE's, or else None.

    References:
        - Chen, Wiesel, Eldar and Hero (2010). Shrinkage algorithms for MMSE covariance estimation. IEEE Transactions on
          Signal Processing 58(10).
        - Ledoit and Wolf (2004). A well-conditioned estimator for large-dimensional covariance matrices. Journal of
          Multivariate Analysis 88(2).
        - Tyler (1987). A distribution-free M-estimator of multivariate scatter. Annals of Statistics.

    Examples:
        The matrices are positive definite even with fewer time points than channels.

        >>> import numpy as np
        >>> from geodesica.signals import Covariances
        >>> matrices = Covariances().fit_transform(np.random.default_rng(0).normal(size=(10, 8, 5)))
        >>> matrices.shape, bool(np.linalg.eigvalsh(matrices).min() > 0)
        ((10, 8, 8), True)
    """

    def __init__(self, estimator: str = "oas") -> None:
        self.estimator = estimator


class Correlations(EpochTransformer):
    """The correlation matrix of each epoch, such as a subject's functional connectome.

    The matrices have shape (n_epochs, n_channels, n_channels), and are points of both `Correlation` and `SPD`.

    Args:
        estimator: `"oas"`, `"lwf"`, `"tyler"` or `"scm"`, as in `Covariances`.
        partial: Whether to give partial correlations: those of each pair given all other channels. Such a matrix need
            not be positive definite.

    Examples:
        Two regions that follow a third are correlated, but not once that is known.

        >>> import numpy as np
        >>> from geodesica.signals import Correlations
        >>> series = np.random.default_rng(0).normal(size=(1, 3, 5000))
        >>> series[:, 1:] += series[:, :1]
        >>> [abs(round(float(Correlations(partial=p).transform(series)[0, 1, 2]), 1)) for p in (False, True)]
        [0.5, 0.0]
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
