"""The log-Euclidean metric on positive-definite matrices."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.linalg.packing import pack, unpack
from geodesica._kernels.linalg.products import congruence
from geodesica._kernels.spd import spectral
from geodesica._typing import Array
from geodesica.manifolds import SPD
from geodesica.manifolds.arrays import require_finite
from geodesica.metrics.core.chart import Chart, FlatChart
from geodesica.metrics.core.flat import FlatMetric
from geodesica.metrics.core.special import log_sinhc
from geodesica.metrics.numerical.rows import OVERFLOW


class LogEuclidean(FlatMetric):
    """dist(A, B) = ‖log A − log B‖. It is flat and complete, and unchanged by rotating, scaling or inverting."""

    def __init__(self, spd: SPD) -> None:
        super().__init__(self._require(spd, SPD, "SPD(n)"))

    def inner_product(self, u: ArrayLike, v: ArrayLike, base_point: ArrayLike) -> Array:
        """The Frobenius product of the changes that the vectors make to the matrix logarithm."""
        base, first, second = self._tangents(base_point, u=u, v=v)
        rows, gains = _differential(base)
        left = congruence(rows, first) / gains
        return np.einsum("...ij,...ij", left, left if second is first else congruence(rows, second) / gains)

    def exp(self, tangent_vec: ArrayLike, base_point: ArrayLike) -> Array:
        """Follow a straight line in the space of matrix logarithms."""
        chart = _LogChart(self, base_point)
        points = chart._from_coords(chart.from_tangent(tangent_vec))
        return require_finite(points, self.manifold.point_shape, "tangent_vec", OVERFLOW)

    def log(self, point: ArrayLike, base_point: ArrayLike) -> Array:
        """The vector that changes the logarithm of `base_point` by the difference of the two logarithms."""
        chart = _LogChart(self, base_point)
        return chart._to_tangent(chart._to_coords(self.manifold.validate(point, "point")))

    def chart(self, base_point: ArrayLike) -> Chart:
        """Coordinates are the upper triangle of log X − log Σ, row by row, off-diagonal entries times √2."""
        return _LogChart(self, base_point)

    def log_volume_element(self, points: ArrayLike) -> Array:
        """The log determinant of the differential of the matrix logarithm."""
        return -np.triu(_log_gains(spectral.log_spectrum(self.manifold.validate(points))[0])).sum(axis=(-2, -1))

    def _transport(self, v: Array, base: Array, end: Array) -> Array:
        (rows, gains), (end_rows, end_gains) = _differential(base), _differential(end)
        return congruence(end_rows.mT, end_gains * congruence(end_rows @ rows.mT, congruence(rows, v) / gains))

    def _embed(self, points: Array) -> Array:
        return spectral.packed_log(points)

    def _restore(self, vectors: Array) -> Array:
        return spectral.white_exp(unpack(vectors))


def _log_gains(logs: Array) -> Array:
    """log((λi − λj) / (log λi − log λj)): how the matrix exponential stretches entry (i, j) in its eigenbasis."""
    rows, columns = 0.5 * logs[..., :, None], 0.5 * logs[..., None, :]
    return rows + columns + log_sinhc(rows - columns)


def _differential(points: Array) -> tuple[Array, Array]:
    """The eigenvectors as rows, and the gains of the matrix exponential in their basis."""
    logs, rows = spectral.log_spectrum(points)
    return rows, np.exp(_log_gains(logs))


class _LogChart(FlatChart):
    @cached_property
    def _origin(self) -> Array:
        return spectral.packed_log(self.base_point)

    @cached_property
    def _differential(self) -> tuple[Array, Array]:
        return _differential(self.base_point)

    def _to_coords(self, points: Array) -> Array:
        return spectral.packed_log(points) - self._origin

    def _from_coords(self, coords: Array) -> Array:
        return spectral.white_exp(unpack(coords + self._origin))

    def _to_tangent(self, coords: Array) -> Array:
        rows, gains = self._differential
        return congruence(rows.mT, congruence(rows, unpack(coords)) * gains)

    def _from_tangent(self, vectors: Array) -> Array:
        rows, gains = self._differential
        return pack(congruence(rows.mT, congruence(rows, vectors) / gains))

    def _contains(self, coords: Array) -> Array:
        return self._constant(True, coords)
