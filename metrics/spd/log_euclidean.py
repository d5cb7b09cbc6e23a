"""The log-Euclidean metric on positive-definite matrices."""

import math
from functools import cached_property

import numpy as np

from geodesica._kernels.linalg.packing import pack, unpack
from geodesica._kernels.linalg.products import congruence
from geodesica._kernels.spd import spectral
from geodesica._typing import Array
from geodesica.manifolds import SPD, checked
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.flat import FlatMetric
from geodesica.metrics.core.metric import OVERFLOW
from geodesica.metrics.core.special import log_sinhc


class LogEuclidean(FlatMetric):
    """dist(A, B) = ‖log A − log B‖. It is flat and complete, and unchanged by rotating, scaling or inverting."""

    injectivity_radius = math.inf

    def __init__(self, spd: SPD) -> None:
        super().__init__(self.require(spd, SPD, "SPD(n)"))

    @checked
    def inner_product(self, u: Array, v: Array, base_point: Array) -> Array:
        """The Frobenius product of the changes that the vectors make to the matrix logarithm."""
        rows, gains = _differential(base_point)
        left = congruence(rows, u) / gains
        return np.einsum("...ij,...ij", left, left if v is u else congruence(rows, v) / gains)

    @checked(failure=OVERFLOW)
    def exp(self, tangent_vec: Array, base_point: Array) -> Array:
        """Follow a straight line in the space of matrix logarithms."""
        chart = _LogChart(self, base_point, validate=False).unchecked
        return chart.from_coords(chart.from_tangent(tangent_vec))

    @checked
    def log(self, point: Array, base_point: Array) -> Array:
        """The vector that changes the logarithm of `base_point` by the difference of the two logarithms."""
        chart = _LogChart(self, base_point, validate=False).unchecked
        return chart.to_tangent(chart.to_coords(point))

    @checked
    def chart(self, base_point: Array) -> Chart:
        """Coordinates are the upper triangle of log X − log Σ, row by row, off-diagonal entries times √2."""
        return _LogChart(self, base_point, validate=False)

    @checked
    def riemannian_gradient(self, gradient: Array, base_point: Array) -> Array:
        """The differential of the matrix exponential, applied twice."""
        rows, gains = _differential(base_point)
        return congruence(rows.mT, congruence(rows, 0.5 * (gradient + gradient.mT)) * gains * gains)

    @checked
    def log_volume_element(self, points: Array) -> Array:
        """The log determinant of the differential of the matrix logarithm."""
        return -np.triu(_log_gains(spectral.log_spectrum(points)[0])).sum(axis=(-2, -1))

    @checked
    def parallel_transport(self, v: Array, base_point: Array, end_point: Array) -> Array:
        """The change that the vector makes to the matrix logarithm is kept."""
        (rows, gains), (end_rows, end_gains) = _differential(base_point), _differential(end_point)
        return congruence(end_rows.mT, end_gains * congruence(end_rows @ rows.mT, congruence(rows, v) / gains))

    def embed(self, points: Array) -> Array:
        """The packed matrix logarithms."""
        return spectral.packed_log(points)

    def restore(self, vectors: Array) -> Array:
        """The matrix exponentials."""
        return spectral.white_exp(unpack(vectors))


def _log_gains(logs: Array) -> Array:
    """log((λi − λj) / (log λi − log λj)): how the matrix exponential stretches entry (i, j) in its eigenbasis."""
    rows, columns = 0.5 * logs[..., :, None], 0.5 * logs[..., None, :]
    return rows + columns + log_sinhc(rows - columns)


def _differential(points: Array) -> tuple[Array, Array]:
    """The eigenvectors as rows, and the gains of the matrix exponential in their basis."""
    logs, rows = spectral.log_spectrum(points)
    return rows, np.exp(_log_gains(logs))


class _LogChart(Chart):
    is_flat = True

    @cached_property
    def _origin(self) -> Array:
        return spectral.packed_log(self.base_point)

    @cached_property
    def _differential(self) -> tuple[Array, Array]:
        return _differential(self.base_point)

    @checked
    def to_coords(self, points: Array) -> Array:
        return spectral.packed_log(points) - self._origin

    @checked
    def from_coords(self, coords: Array) -> Array:
        return spectral.white_exp(unpack(coords + self._origin))

    @checked
    def to_tangent(self, coords: Array) -> Array:
        rows, gains = self._differential
        return congruence(rows.mT, congruence(rows, unpack(coords)) * gains)

    @checked
    def from_tangent(self, tangent_vec: Array) -> Array:
        rows, gains = self._differential
        return pack(congruence(rows.mT, congruence(rows, tangent_vec) / gains))
