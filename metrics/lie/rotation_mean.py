"""Steps towards the mean of rotations under the bi-invariant metric."""

import math

import numpy as np

from geodesica._kernels.linalg.sums import select, weighted_sum
from geodesica._kernels.rigid import rotations
from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array
from geodesica.metrics.core.means.variance import Departure, Expansion, Symmetry, VarianceModel, newton_expansion


class RotationModel(VarianceModel):
    """Newton steps with the exact Hessian, from the chordal mean."""

    may_stride, least_gradient_norm = True, 1e-15

    def start(self, points: Array, weights: Array) -> Array:
        return self.metric.manifold.projection(weighted_sum(points, weights))

    def expand(self, points: Array, weights: Array, bases: Array, departure: Departure | None) -> Expansion:
        return newton_expansion(*rotations.moments(points, weights, bases), Symmetry(0.25, math.pi))

    def advance(self, steps: Array, bases: Array) -> Array:
        return rotations.move(steps, bases, rotations.STRAIGHT)

    def may_be_local(self, points: Array, weights: Array, bases: Array, variance: Array, reach: Array) -> Array:
        """The variance is convex as long as no sample is half a turn away."""
        doubtful = reach + 2 * np.sqrt(variance) >= math.pi
        if doubtful.any():
            some = slice(None) if doubtful.all() else np.flatnonzero(doubtful)
            doubtful[some] = ~_is_lowest(select(points, problems=some), select(weights, problems=some), bases[some])
        return doubtful


def _is_lowest(points: Array, weights: Array, bases: Array) -> Array:
    """Whether a critical point is surely the global minimum.

    θ² is a convex function of cos θ, which is linear in the matrix. So the variance lies above a chordal variance that
    touches it here, with the weights θ/sin θ. The base minimises that if no two eigenvalues of baseᵀ·ΣwR sum below 0.
    """
    total = np.zeros(bases.shape)
    for run in spans(len(points), 500_000 // bases.size):
        angles = np.sqrt(rotations.relative_log(points[run], bases, rotations.SQUARED_NORM)) + 1e-100
        total += weighted_sum(points[run], select(weights, run) * angles / np.maximum(np.sin(angles), 1e-200))
    values = np.linalg.eigvalsh(bases.mT @ total)
    return values[:, 0] + values[:, 1] > 1e-6 * abs(values[:, 2])
