"""The log-Euclidean metric on positive-definite matrices."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from geodesica._arrays import like, namespace
from geodesica._formulas import spectral
from geodesica._formulas.eigenframe import Eigenframe, exp_gain, log_exp_gain, log_gain
from geodesica._formulas.matrices import congruence, pack, unpack
from geodesica._typing import Array
from geodesica.manifolds import HPD, SPD, checked
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.flat import FlatMetric
from geodesica.metrics.core.metric import OVERFLOW
from geodesica.metrics.core.variants import is_for, refuse_subclass


class LogEuclidean(FlatMetric):
    """The log-Euclidean metric on SPD matrices: dist(A, B) = ‖log A − log B‖, in the Frobenius norm.

    It is flat and complete, and unchanged by rotating, scaling or inverting the matrices. The mean is the matrix
    exponential of the average logarithm.

    Args:
        spd: `SPD(n)`, or `HPD(n)`, on which it gives a `HermitianLogEuclidean`.

    References:
        Arsigny, Fillard, Pennec and Ayache (2007). Geometric means in a novel vector space structure on symmetric
        positive-definite matrices. SIAM Journal on Matrix Analysis and Applications 29(1).

    Examples:
        >>> import numpy as np
        >>> from geodesica.manifolds import SPD
        >>> from geodesica.metrics import LogEuclidean
        >>> LogEuclidean(SPD(2)).mean([np.eye(2), np.diag([4, 9])]).diagonal().round(6).tolist()
        [2.0, 3.0]
    """

    injectivity_radius = math.inf

    def __new__(cls, *given: Any, **named: Any) -> Any:
        if cls is LogEuclidean and is_for(HPD, given, named):
            from geodesica.metrics.spd.hermitian import HermitianLogEuclidean

            return HermitianLogEuclidean(*given, **named)
        return super().__new__(cls)

    def __init__(self, spd: SPD) -> None:
        refuse_subclass(self, spd, HPD, "HermitianLogEuclidean")
        super().__init__(self.require(spd, SPD, "SPD(n) or HPD(n)"))

    @checked
    def inner_product(self, u: Array, v: Array, base_point: Array) -> Array:
        """The Frobenius product of the changes that the vectors make to the matrix logarithm."""
        frame = spectral.log_frame(base_point)
        left = frame.scale(frame.enter(u), log_gain)
        return namespace(u).einsum("...ij,...ij", left, left if v is u else frame.scale(frame.enter(v), log_gain))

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
        frame = spectral.log_frame(base_point)
        return frame.leave(frame.scale(frame.scale(frame.enter(gradient), exp_gain), exp_gain))

    @checked
    def log_volume_element(self, points: Array) -> Array:
        """The log determinant of the differential of the matrix logarithm."""
        logs = spectral.log_spectrum(points)[0]
        return -np.triu(log_exp_gain(logs[..., :, None], logs[..., None, :])).sum(axis=(-2, -1))

    @checked
    def parallel_transport(self, v: Array, base_point: Array, end_point: Array) -> Array:
        """The change that the vector makes to the matrix logarithm is kept."""
        start, end = spectral.log_frame(base_point), spectral.log_frame(end_point)
        change = congruence(end.rows @ start.rows.mT, start.scale(start.enter(v), log_gain))
        return end.leave(end.scale(change, exp_gain))

    def embed(self, points: Array) -> Array:
        """The packed matrix logarithms."""
        return spectral.packed_log(points)

    def restore(self, vectors: Array) -> Array:
        """The matrix exponentials."""
        return spectral.white_exp(unpack(vectors))


class _LogChart(Chart):
    is_flat = True

    @cached_property
    def _origin(self) -> Array:
        return spectral.packed_log(self.base_point)

    @cached_property
    def _frame(self) -> Eigenframe:
        return spectral.log_frame(self.base_point)

    @checked
    def to_coords(self, points: Array) -> Array:
        return spectral.packed_log(points) - like(self._origin, points)

    @checked
    def from_coords(self, coords: Array) -> Array:
        return spectral.white_exp(unpack(coords + like(self._origin, coords)))

    @checked
    def to_tangent(self, coords: Array) -> Array:
        return self._frame.weigh(unpack(coords), exp_gain)

    @checked
    def from_tangent(self, tangent_vec: Array) -> Array:
        return pack(self._frame.weigh(tangent_vec, log_gain))
