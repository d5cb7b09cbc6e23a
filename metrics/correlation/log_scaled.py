"""The log-scaled metric on correlation matrices."""

import math
from functools import cached_property, lru_cache

import numpy as np

from geodesica._arrays import like, namespace
from geodesica._formulas import correlation, spectral
from geodesica._formulas.correlation import scaled, times, unit_row_scales
from geodesica._formulas.eigenframe import Eigenframe, exp_gain, log_exp_gain, log_gain
from geodesica._formulas.matrices import pack, symmetric_part, unpack
from geodesica._typing import Array
from geodesica.manifolds import Correlation, checked
from geodesica.metrics.core.basis import row_times
from geodesica.metrics.core.flat_pullback import FlatChart, FlatPullback


class LogScaled(FlatPullback):
    """The log-scaled metric on correlation matrices: dist(A, B) = ‖log A* − log B*‖.

    The star scales rows and columns alike until each row sums to 1. The metric is flat and complete, and does not
    depend on the order of the variables. No distance changes if each matrix is replaced by the correlations of its
    inverse.

    Args:
        correlation: `Correlation(n)`.

    References:
        Thanwerdas (2024). Permutation-invariant log-Euclidean geometries on full-rank correlation matrices. SIAM
        Journal on Matrix Analysis and Applications.

    Examples:
        >>> import numpy as np
        >>> from geodesica.manifolds import Correlation
        >>> from geodesica.metrics import LogScaled
        >>> metric = LogScaled(Correlation(2))
        >>> round(float(metric.mean([np.eye(2), [[1, 0.8], [0.8, 1]]])[0, 1]), 6)
        0.5
    """

    def __init__(self, correlation: Correlation) -> None:
        super().__init__(self.require(correlation, Correlation, "Correlation(n)"))

    def embed(self, points: Array) -> Array:
        """The logarithm, whose rows sum to 0, packed in an orthonormal basis of the vectors that sum to 0."""
        return _coords(spectral.logm(scaled(points, unit_row_scales(points))))

    def restore(self, vectors: Array) -> Array:
        """The correlations of the matrix exponential."""
        with np.errstate(all="ignore"):
            return correlation.correlations(spectral.expm(_centred(vectors)))

    @checked
    def chart(self, base_point: Array) -> FlatChart:
        """Coordinates are the differences of the vectors that `embed` gives."""
        return _LogScaledChart(self, base_point, validate=False)

    @checked
    def log_volume_element(self, points: Array) -> Array:
        """By the coarea formula, for the matrices whose rows sum to 1 among all positive ones."""
        scales, n = unit_row_scales(points), points.shape[-1]
        logs = spectral.log_spectrum(scaled(points, scales))[0]
        whole = np.triu(log_exp_gain(logs[..., :, None], logs[..., None, :])).sum(axis=(-2, -1))
        each = (n + 1) * np.log(scales) + log_exp_gain(logs, 0 * logs) - np.logaddexp(logs, 0)
        return each.sum(axis=-1) - whole + 0.5 * (n * math.log(2 * n) + math.log(2))


@lru_cache(8)
def _contrasts(n: int) -> Array:
    """(n, n − 1): the axes but the last, after the reflection that takes the last to (1, …, 1)/√n."""
    normal = np.eye(n)[-1] - n**-0.5
    return (np.eye(n) - np.outer(normal, normal / normal[-1]))[:, :-1].copy()


def _coords(matrices: Array) -> Array:
    """Of symmetric matrices whose rows sum to 0, the reflection shifts each entry by a term for its row and column."""
    n = matrices.shape[-1]
    shifts = (matrices[..., -1, :-1] + matrices[..., -1, -1:] / (2 * (n**0.5 - 1))) / (n**0.5 - 1)
    inner = matrices[..., :-1, :-1] + shifts[..., None, :]
    inner += shifts[..., :, None]
    return pack(inner)


def _centred(coords: Array) -> Array:
    matrices = unpack(coords)
    axes = like(_contrasts(matrices.shape[-1] + 1), coords)
    return symmetric_part(times(times(matrices, axes.mT).mT, axes.mT))


class _LogScaledChart(FlatChart):
    @cached_property
    def _scales(self) -> Array:
        return unit_row_scales(self.base_point)

    @cached_property
    def _scaled(self) -> Array:
        return scaled(self.base_point, self._scales)

    @cached_property
    def _frame(self) -> Eigenframe:
        return spectral.log_frame(self._scaled)

    @cached_property
    def _rebalancing(self) -> Array:
        """From a change of the row sums to the relative change of the scales that would cause it."""
        unit = like(np.eye(self._scaled.shape[-1]), self._scaled)
        return namespace(unit).linalg.inv(unit + self._scaled)

    @checked
    def to_tangent(self, coords: Array) -> Array:
        change = self._frame.weigh(_centred(coords), exp_gain)
        return correlation.correlation_change(change, like(self.base_point, coords), like(self._scales, coords))

    @checked
    def from_tangent(self, tangent_vec: Array) -> Array:
        change = scaled(symmetric_part(tangent_vec), like(self._scales, tangent_vec))
        shares = row_times(change.sum(-1), self._rebalancing)
        change = change - like(self._scaled, change) * (shares[..., :, None] + shares[..., None, :])
        return _coords(self._frame.weigh(change, log_gain))

    def slopes(self, gradient: Array) -> Array:
        by_scaled = correlation.covariance_gradient(gradient, self.base_point, self._scales)
        slopes = self._frame.weigh(by_scaled, exp_gain)
        slopes = slopes - slopes.mean(axis=-1, keepdims=True)
        return _coords(slopes - slopes.mean(axis=-2, keepdims=True))
