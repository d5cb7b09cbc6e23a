"""The off-log metric on correlation matrices."""

import math
from functools import cached_property

import numpy as np

from geodesica._arrays import namespace
from geodesica._formulas import correlation, spectral
from geodesica._formulas.correlation import below_diagonal, diagonal, diagonal_matrix, strictly_lower, with_diagonal
from geodesica._formulas.eigenframe import Eigenframe, exp_gain, log_exp_gain, log_gain
from geodesica._typing import Array
from geodesica.manifolds import Correlation, checked
from geodesica.metrics.core.basis import row_times
from geodesica.metrics.core.flat_pullback import FlatChart, FlatPullback


class OffLog(FlatPullback):
    """The off-log metric on correlation matrices: dist(A, B) = ‖Off(log A − log B)‖.

    Off leaves out the diagonal. The metric is flat and complete, and does not depend on the order or the signs of the
    variables. For two variables, its mean is that of Fisher's z.

    Args:
        correlation: `Correlation(n)`.

    References:
        Thanwerdas (2024). Permutation-invariant log-Euclidean geometries on full-rank correlation matrices. SIAM
        Journal on Matrix Analysis and Applications.

    Examples:
        >>> import numpy as np
        >>> from geodesica.manifolds import Correlation
        >>> from geodesica.metrics import OffLog
        >>> metric = OffLog(Correlation(2))
        >>> round(float(metric.mean([np.eye(2), [[1, 0.8], [0.8, 1]]])[0, 1]), 6)  # tanh(artanh(0.8) / 2)
        0.5
    """

    def __init__(self, correlation: Correlation) -> None:
        super().__init__(self.require(correlation, Correlation, "Correlation(n)"))

    def embed(self, points: Array) -> Array:
        """√2 times the entries below the diagonal of the matrix logarithm, row by row."""
        return _coords(spectral.logm(points))

    def restore(self, vectors: Array) -> Array:
        """The matrix exponential, with the diagonal that makes it a correlation matrix."""
        return correlation.exp_with_unit_diagonal(_hollow(vectors))

    @checked
    def chart(self, base_point: Array) -> FlatChart:
        """Coordinates are the differences of the vectors that `embed` gives."""
        return _OffLogChart(self, base_point, validate=False)

    @checked
    def log_volume_element(self, points: Array) -> Array:
        """The differential of `embed` is a block of that of the logarithm, so Schur's complement gives it."""
        logs, rows = spectral.log_spectrum(points)
        whole = np.triu(log_exp_gain(logs[..., :, None], logs[..., None, :])).sum(axis=(-2, -1))
        return np.linalg.slogdet(correlation.diagonal_gain(logs, rows)).logabsdet - whole


def _coords(matrices: Array) -> Array:
    return math.sqrt(2) * below_diagonal(matrices)


def _hollow(coords: Array) -> Array:
    lower = strictly_lower(coords / math.sqrt(2))
    return lower + lower.mT


class _OffLogChart(FlatChart):
    @cached_property
    def _frame(self) -> Eigenframe:
        return spectral.log_frame(self.base_point)

    @cached_property
    def _inverse_gain(self) -> Array:
        gain = correlation.diagonal_gain(self._frame.values, self._frame.rows)
        return namespace(gain).linalg.inv(gain)

    def _change(self, matrices: Array) -> Array:
        """That of the exponential, if the diagonal of the logarithm moves so that its own does not."""
        # The inverse is held constant, and a second round makes up for its derivative.
        for _ in range(2 if getattr(self.base_point, "requires_grad", False) else 1):
            drift = diagonal(self._frame.weigh(matrices, exp_gain))
            matrices = matrices - diagonal_matrix(row_times(drift, self._inverse_gain))
        return with_diagonal(self._frame.weigh(matrices, exp_gain), 0.0)

    @checked
    def to_tangent(self, coords: Array) -> Array:
        return self._change(_hollow(coords))

    @checked
    def from_tangent(self, tangent_vec: Array) -> Array:
        return _coords(self._frame.weigh(tangent_vec, log_gain))

    def slopes(self, gradient: Array) -> Array:
        return _coords(self._change(gradient))
