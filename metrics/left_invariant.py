"""The left-invariant metric on rigid transforms, and on rotations as a part of them."""

import math

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels import rotations
from geodesica._kernels.sums import weighted_sum
from geodesica._typing import Array
from geodesica.manifolds import SO3, LieGroup
from geodesica.manifolds.arrays import positive_number
from geodesica.manifolds.rigid import RigidGroup
from geodesica.metrics.base import RiemannianMetric
from geodesica.metrics.chart import Chart
from geodesica.metrics.flat import average
from geodesica.metrics.mean import MeanResult, find_means
from geodesica.metrics.variance import Departure, Expansion, VarianceModel, newton_expansion


class LeftInvariant(RiemannianMetric):
    """dist² = θ² + |Δt|²/length_scale², where `length_scale` is the displacement that counts as much as one radian.

    Distances do not change with the world frame. Geodesics turn and translate separately: they are not the screw
    motions of `group_exp`.
    """

    _fixed = ("manifold", "length_scale")
    manifold: RigidGroup

    def __init__(self, group: LieGroup, length_scale: float = 1) -> None:
        super().__init__(self._require(group, RigidGroup, "SE3() or SO3()"))
        self.length_scale = positive_number(length_scale, "length_scale")

    @property
    def _units(self) -> Array:
        return np.repeat([1.0, self.length_scale], 3)[: self.manifold.dim]

    def inner_product(self, u: ArrayLike, v: ArrayLike, base_point: ArrayLike) -> Array:
        twists = self.manifold.body_twist(u, base_point, "u"), self.manifold.body_twist(v, base_point, "v")
        return np.einsum("...i,...i,i", *twists, self._units**-2)

    def exp(self, tangent_vec: ArrayLike, base_point: ArrayLike) -> Array:
        base = self.manifold.validate(base_point, "base_point")
        return rotations.move(self.manifold.body_twist(tangent_vec, base), base, rotations.STRAIGHT)

    def log(self, point: ArrayLike, base_point: ArrayLike) -> Array:
        points, base = self.manifold.validate(point, "point"), self.manifold.validate(base_point, "base_point")
        return rotations.relative_log(points, base, rotations.TANGENT)

    def chart(self, base_point: ArrayLike) -> Chart:
        """Coordinates are the rotation vector, then the translation over `length_scale`, in the base's own frame."""
        return _BodyChart(self, base_point)

    def log_volume_element(self, points: ArrayLike) -> Array:
        return np.full(self.manifold.validate(points).shape[:-2], -1.5 * math.log(2) - np.log(self._units).sum())

    def _squared_dist(self, a: Array, b: Array) -> Array:
        return rotations.relative_log(a, b, rotations.SQUARED_NORM, self.length_scale)

    def _geodesic(self, a: Array, b: Array, t: Array) -> Array:
        return rotations.move(t[..., None] * rotations.relative_log(b, a, rotations.STRAIGHT), a, rotations.STRAIGHT)

    def _find_means(self, points: Array, weights: Array, start: Array | None, tol: float, max_iter: int) -> MeanResult:
        """The two parts are solved apart, so that the unit of length cannot affect the accuracy of the rotation."""
        model = _RotationModel(LeftInvariant(SO3()))
        turn = find_means(
            model, points[..., :3, :3], weights, None if start is None else start[:, :3, :3], tol, max_iter
        )
        if self.manifold.dim == 3:
            return turn
        shift = average(points[..., :3, 3], weights)
        poses = np.zeros((len(turn.mean), 4, 4))
        poses[:, :3, :3], poses[:, :3, 3], poses[:, 3, 3] = turn.mean, shift.mean, 1.0
        return turn._replace(mean=poses, variance=turn.variance + shift.variance / self.length_scale**2)


class _BodyChart(Chart):
    metric: LeftInvariant
    manifold: RigidGroup

    def _to_coords(self, points: Array) -> Array:
        return rotations.relative_log(points, self.base_point, rotations.STRAIGHT, self.metric.length_scale)

    def _from_coords(self, coords: Array) -> Array:
        return rotations.move(coords, self.base_point, rotations.STRAIGHT, self.metric.length_scale)

    def _to_tangent(self, coords: Array) -> Array:
        return self.base_point @ self.manifold.hat(coords * self.metric._units)

    def _from_tangent(self, vectors: Array) -> Array:
        return rotations.body_velocity(vectors, self.base_point)[0] / self.metric._units

    def _angles(self, coords: Array) -> Array:
        return np.sqrt(np.einsum("...i,...i", coords[..., :3], coords[..., :3])) + self._constant(0.0, coords)

    def _contains(self, coords: Array) -> Array:
        return self._angles(coords) <= math.pi * (1 + 1e-15)

    def _log_volume_density(self, coords: Array) -> Array:
        """2·log(sin(θ/2) / (θ/2))."""
        return 2 * np.log(abs(np.sinc(self._angles(coords) / (2 * math.pi))))


class _RotationModel(VarianceModel):
    """Newton steps with the exact Hessian, from the chordal mean."""

    def start(self, points: Array, weights: Array) -> Array:
        return self.metric.manifold.projection(weighted_sum(points, weights))

    def expand(self, points: Array, weights: Array, bases: Array, departure: Departure | None) -> Expansion:
        return newton_expansion(*rotations.moments(points, weights, bases))

    def advance(self, steps: Array, bases: Array) -> Array:
        return rotations.move(steps, bases, rotations.STRAIGHT)

    def may_be_local(self, points: Array, bases: Array, variance: Array, reach: Array) -> Array:
        """The variance is convex as long as no sample is half a turn away."""
        return reach + 2 * np.sqrt(variance) >= math.pi
