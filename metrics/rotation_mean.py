"""Steps towards the mean of rotations under the bi-invariant metric."""

import math

import numpy as np

from geodesica._kernels import rotations
from geodesica._kernels.sums import weighted_sum
from geodesica._typing import Array
from geodesica.metrics.variance import Departure, Expansion, VarianceModel, newton_expansion


class RotationModel(VarianceModel):
    """Newton steps with the exact Hessian, from the chordal mean."""

    may_stride = True

    def start(self, points: Array, weights: Array) -> Array:
        return self.metric.manifold.projection(weighted_sum(points, weights))

    def expand(self, points: Array, weights: Array, bases: Array, departure: Departure | None) -> Expansion:
        return newton_expansion(*rotations.moments(points, weights, bases))

    def advance(self, steps: Array, bases: Array) -> Array:
        return rotations.move(steps, bases, rotations.STRAIGHT)

    def may_be_local(self, points: Array, bases: Array, variance: Array, reach: Array) -> Array:
        """The variance is convex as long as no sample is half a turn away."""
        return reach + 2 * np.sqrt(variance) >= math.pi
