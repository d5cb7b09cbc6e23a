"""The log-Euclidean metric on positive-definite matrices."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels import spd
from geodesica._kernels.packing import pack, symmetric_part, unpack
from geodesica._typing import Array
from geodesica.manifolds import SPD
from geodesica.metrics.chart import Chart, FlatChart
from geodesica.metrics.flat import FlatMetric
from geodesica.metrics.numerical import OVERFLOW, require_finite
from geodesica.metrics.special import log_sinhc


class LogEuclidean(FlatMetric):
    """dist(A, B) = ‖log A − log B‖. It is flat and complete, and unchanged by rotating, scaling or inverting."""

    def __init__(self, spd: SPD) -> None:
        super().__init__(self._require(spd, SPD, "SPD(n)"))

    def inner_product(self, u: ArrayLike, v: ArrayLike, base_point: ArrayLike) -> Array:
        chart = _LogChart(self, base_point)
        return np.vecdot(chart.from_tangent(u), chart.from_tangent(v))

    def exp(self, tangent_vec: ArrayLike, base_point: ArrayLike) -> Array:
        chart = _LogChart(self, base_point)
        points = chart.from_coords(chart.from_tangent(tangent_vec))
        return require_finite(points, self.manifold.point_shape, "tangent_vec", OVERFLOW)

    def log(self, point: ArrayLike, base_point: ArrayLike) -> Array:
        chart = _LogChart(self, base_point)
        return chart.to_tangent(chart.to_coords(point))

    def chart(self, base_point: ArrayLike) -> Chart:
        """Coordinates are the upper triangle of log X − log Σ, row by row, off-diagonal entries times √2."""
        return _LogChart(self, base_point)

    def log_volume_element(self, points: ArrayLike) -> Array:
        return -np.triu(_log_gains(spd.log_spectrum(self.manifold.validate(points))[0])).sum(axis=(-2, -1))

    def _embed(self, points: Array) -> Array:
        return spd.packed_log(points)

    def _restore(self, vectors: Array) -> Array:
        return spd.white_exp(unpack(vectors))


def _log_gains(logs: Array) -> Array:
    """log((λi − λj) / (log λi − log λj)): how the matrix exponential stretches entry (i, j) in its eigenbasis."""
    rows, columns = 0.5 * logs[..., :, None], 0.5 * logs[..., None, :]
    return rows + columns + log_sinhc(rows - columns)


class _LogChart(FlatChart):
    @cached_property
    def _origin(self) -> Array:
        return spd.packed_log(self.base_point)

    @cached_property
    def _differential(self) -> tuple[Array, Array]:
        logs, rows = spd.log_spectrum(self.base_point)
        return rows, np.exp(_log_gains(logs))

    def _to_coords(self, points: Array) -> Array:
        return spd.packed_log(points) - self._origin

    def _from_coords(self, coords: Array) -> Array:
        return spd.white_exp(unpack(coords + self._origin))

    def _to_tangent(self, coords: Array) -> Array:
        rows, gains = self._differential
        return symmetric_part(rows.mT @ (rows @ unpack(coords) @ rows.mT * gains) @ rows)

    def _from_tangent(self, vectors: Array) -> Array:
        rows, gains = self._differential
        return pack(rows.mT @ (rows @ vectors @ rows.mT / gains) @ rows)

    def _contains(self, coords: Array) -> Array:
        return self._constant(True, coords)
