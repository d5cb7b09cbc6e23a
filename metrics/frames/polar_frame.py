"""The moving frame of subspaces and of orthonormal frames."""

from typing import TYPE_CHECKING, Any

import numpy as np

from geodesica._formulas.orthogonal import skew
from geodesica._kernels.linalg import thin_frames
from geodesica._kernels.spd.spectral import identity
from geodesica._typing import Array
from geodesica.metrics.core.frame import Linear, MovingFrame

if TYPE_CHECKING:
    from geodesica.metrics.core.metric import RiemannianMetric

_SMALL = 3000  # n·p², up to which plain loops are quicker than BLAS


class PolarFrame(MovingFrame):
    """A step is added to the columns, which are then replaced by the nearest orthonormal ones.

    A row holds the entries of X·A + H, and stands for X·A·spin + H. `spin` is 0 for subspaces and √2 for frames.
    """

    radius = 1.0

    def __init__(self, metric: "RiemannianMetric", point: Array, spin: float) -> None:
        super().__init__(metric, point)
        self._spin = spin
        self._times: Any = np.ndarray.dot if point.ndim == 2 else np.matmul  # the one starts sooner
        self._is_small = point.ndim == 2 and point.size * point.shape[1] <= _SMALL

    def _weighed(self, entries: Array, spin: float) -> Array:
        columns = entries.reshape(self.point.shape)
        if self._is_small:
            thin_frames.weigh(self.point.copy(), columns.copy(), spin, out := np.empty(columns.shape))
            return out
        within = self._times(self.point.mT, columns)
        return columns - self._times(self.point, within - (0.5 * spin) * (within - within.mT) if spin else within)

    def slopes(self, gradient: Array) -> Array:
        return self._weighed(gradient, self._spin).ravel()

    def tangent(self, row: Array) -> Array:
        return self._weighed(row, self._spin)

    def project(self, row: Array) -> Array:
        return self._weighed(row, float(self._spin > 0)).ravel()

    def moved(self, row: Array) -> MovingFrame | None:
        if not (square := row.dot(row)) < 1e100:
            return None
        ends = self.point + (self.tangent(row) if self._spin else row.reshape(self.point.shape))
        if square > 10:  # the Gram matrix would lose digits
            left, _, right = np.linalg.svd(ends, full_matrices=False)
            ends = left @ right
        elif self._is_small:
            thin_frames.orthonormalise(ends := np.ascontiguousarray(ends))
        elif square > 1e-4:
            values, axes = np.linalg.eigh(self._times(ends.mT, ends))
            ends = self._times(ends, self._times(axes / np.sqrt(values)[..., None, :], axes.mT))
        else:
            for _ in range(1 + (square > 1e-9)):  # each Newton–Schulz step squares the defect
                ends = self._times(ends, 1.5 * identity(ends.shape[-1]) - 0.5 * self._times(ends.mT, ends))
        there = PolarFrame(self.metric, ends, self._spin)
        there.is_near = square < 1
        return there

    def bend(self, gradient: Array) -> Linear:
        """The velocity X·A + H has the acceleration X·(A² − HᵀH) + H·A."""
        x, spin, dot = self.point, self._spin, self._times
        overlaps = x.mT @ gradient
        pull, outside = -0.5 * (overlaps + overlaps.mT), 0.5 * (gradient - x @ overlaps)

        def times(row: Array) -> Array:
            columns = row.reshape(x.shape)
            within = dot(x.mT, columns)
            across = columns - dot(x, within)
            if not spin:
                return dot(across, pull).ravel()
            turn = spin * skew(within)
            return (across @ pull - outside @ turn + x @ (spin * skew(turn @ pull + across.mT @ outside))).ravel()

        return times
