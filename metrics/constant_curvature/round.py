"""The usual metric of the sphere."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.linalg.rows import DOT, combine
from geodesica._kernels.linalg.sums import weighted_sum
from geodesica._kernels.spd.spectral import identity
from geodesica._kernels.sphere import spheres
from geodesica._typing import Array
from geodesica.manifolds import Sphere
from geodesica.manifolds.arrays import as_real
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.hessian import constant_curvature_hessian
from geodesica.metrics.core.means.search import MeanResult, find_means
from geodesica.metrics.core.means.variance import Departure, Expansion, Symmetry, VarianceModel, newton_expansion
from geodesica.metrics.core.metric import RiemannianMetric

_LARGEST_HESSIAN = 24  # in higher dimensions, products by the Hessian cost less than forming it
_LEAST_BEND = 1e-3
_SYMMETRY = Symmetry(1.0, 2.0)  # nearer to the antipode, the Hessian changes ever faster


class Round(RiemannianMetric):
    """The distance is the angle between two unit vectors, and geodesics are great circles.

    At the antipode of the base point, `log` has length π and follows the first axis of the chart.
    """

    manifold: Sphere

    def __init__(self, sphere: Sphere) -> None:
        super().__init__(self._require(sphere, Sphere, "a sphere, such as Sphere(2)"))

    def inner_product(self, u: ArrayLike, v: ArrayLike, base_point: ArrayLike) -> Array:
        """The dot product."""
        products = self._if_clean(spheres.inner_products, u=u, v=v, base_point=base_point)
        if products is None:
            base, first, second = self._tangents(base_point, u=u, v=v)
            return np.einsum("...i,...i", first, second) + np.zeros(base.shape[:-1])
        return products[()]

    def exp(self, tangent_vec: ArrayLike, base_point: ArrayLike) -> Array:
        """Follow a great circle for the length of the vector."""
        points = self._if_clean(spheres.exp, tangent_vec=tangent_vec, base_point=base_point)
        if points is None:
            base, vectors = self._tangents(base_point, tangent_vec=tangent_vec)
            return spheres.exp(vectors, base)[0]
        return points

    def log(self, point: ArrayLike, base_point: ArrayLike) -> Array:
        """The direction of the shorter arc to `point`, times its angle."""
        return self._between(spheres.log, point=point, base_point=base_point)

    def squared_dist(self, a: ArrayLike, b: ArrayLike) -> Array:
        """The squared angle."""
        return self._between(spheres.squared_angles, a=a, b=b)[()]

    def parallel_transport(self, v: ArrayLike, base_point: ArrayLike, end_point: ArrayLike) -> Array:
        """Turn a vector with the great circle from `base_point` to `end_point`."""
        carried = self._if_clean(spheres.transport, v=v, base_point=base_point, end_point=end_point)
        return super().parallel_transport(v, base_point, end_point) if carried is None else carried

    def chart(self, base_point: ArrayLike) -> Chart:
        """Coordinates along `tangent_basis`. On the circle, that is the anticlockwise angle from the base point."""
        return _ReflectionChart(self, base_point)

    def log_volume_element(self, points: ArrayLike) -> Array:
        """Zero: volumes are those of the surrounding space."""
        return np.zeros(self.manifold.validate(points).shape[:-1])

    def _if_clean(self, kernel: Callable[..., tuple[Array, bool]], **arguments: ArrayLike) -> Array | None:
        """The kernel's result, unless it saw input that needs `validate`, which costs more than the work itself."""
        shape = self.manifold.point_shape
        result, clean = kernel(*[as_real(array, name, shape) for name, array in arguments.items()])
        return result if clean and type(self.manifold) is Sphere else None

    def _between(self, kernel: Callable[..., tuple[Array, bool]], **points: ArrayLike) -> Array:
        result = self._if_clean(kernel, **points)
        if result is None:
            return kernel(*(self.manifold.validate(array, name) for name, array in points.items()))[0]
        return result

    def _squared_dist(self, a: Array, b: Array) -> Array:
        return spheres.squared_angles(a, b)[0]

    def _pairwise_dist(self, X: Array, Y: Array | None) -> Array:
        return spheres.all_angles(X, Y)

    def _geodesic(self, a: Array, b: Array, t: Array) -> Array:
        return spheres.exp(t[..., None] * spheres.log(b, a)[0], a)[0]

    def _transport(self, v: Array, base: Array, end: Array) -> Array:
        return spheres.transport(v, base, end)[0]

    def _curvature(self, u: Array, v: Array, w: Array, base: Array) -> Array:
        tensor = combine(v, w, DOT)[0][..., None] * u - combine(u, w, DOT)[0][..., None] * v
        return tensor + np.zeros(base.shape) if base.ndim > 1 else tensor

    def _ricci(self, u: Array, v: Array, base: Array) -> Array:
        return (self.manifold.dim - 1) * np.vecdot(u, v) + np.zeros(base.shape[:-1])

    def _scalar_curvature(self, base: Array) -> Array:
        return np.full(base.shape[:-1], self.manifold.dim * (self.manifold.dim - 1.0))

    def _find_means(self, points: Array, weights: Array, start: Array | None, tol: float, max_iter: int) -> MeanResult:
        model = _CircleModel if self.manifold.dim == 1 and start is None else _SphereModel
        return find_means(model(self), points, weights, start, tol, max_iter)


class _ReflectionChart(Chart):
    def _to_coords(self, points: Array) -> Array:
        return spheres.log(points, self.base_point, spheres.COORDS)[0]

    def _from_coords(self, coords: Array) -> Array:
        return spheres.exp(coords, self.base_point, spheres.COORDS)[0]

    def _to_tangent(self, coords: Array) -> Array:
        return spheres.lift(coords, self.base_point)

    def _from_tangent(self, vectors: Array) -> Array:
        return spheres.lower(vectors, self.base_point)

    def _angles(self, coords: Array) -> Array:
        return np.sqrt(np.einsum("...i,...i", coords, coords)) + self._constant(0.0, coords)

    def _contains(self, coords: Array) -> Array:
        return self._angles(coords) <= math.pi * (1 + 1e-14)

    def _log_volume_density(self, coords: Array) -> Array:
        """(dim − 1)·log(sin θ / θ)."""
        return (self.dim - 1) * np.log(abs(np.sinc(self._angles(coords) / math.pi)))

    def _hessian(self, coords: Array, weights: Array) -> Array:
        return constant_curvature_hessian(coords, weights, 1.0)


class _SphereModel(VarianceModel):
    """Newton steps from the direction of the Euclidean mean.

    The Hessian of ½θ² is 1 along the log and θ·cot θ across it, which is negative beyond a quarter turn.
    """

    least_gradient_norm = 1e-15

    def start(self, points: Array, weights: Array) -> Array:
        sums = weighted_sum(points, weights)
        lengths = np.sqrt(np.vecdot(sums, sums))[:, None]
        # Among samples on one great circle, every step would stay on it, where the best point may be a saddle.
        nudges = 1e-3 * (1 - lengths) * np.cos(np.arange(1, sums.shape[1] + 1)) / math.sqrt(sums.shape[1])
        starts = np.where(lengths > 1e-8, sums / lengths, points[0]) + nudges
        return starts / np.sqrt(np.vecdot(starts, starts))[:, None]

    def expand(self, points: Array, weights: Array, bases: Array, departure: Departure | None) -> Expansion:
        dim = bases.shape[-1] - 1
        if dim > _LARGEST_HESSIAN:
            return self._expand_without_matrix(points, weights, bases)
        variance, mean_log, isotropic, rest, reach = spheres.moments(points, weights, bases)
        hessian = rest + isotropic[:, None, None] * identity(dim)
        if isotropic.min() >= _LEAST_BEND:
            return newton_expansion(variance, mean_log, hessian, reach, _SYMMETRY)
        indefinite = isotropic < _LEAST_BEND  # where the variance bends down, Newton's step would climb
        values, axes = np.linalg.eigh(hessian[indefinite])
        hessian[indefinite] = (axes * np.clip(abs(values), _LEAST_BEND, 1)[:, None]) @ axes.mT
        return newton_expansion(variance, mean_log, hessian, _certified(reach, isotropic))

    def _expand_without_matrix(self, points: Array, weights: Array, bases: Array) -> Expansion:
        logs = spheres.log(points, bases, spheres.COORDS)[0].swapaxes(0, 1)
        squares, shares = np.vecdot(logs, logs), weights.T
        angles = np.sqrt(squares)
        stiffness = np.maximum(np.cos(angles) / np.sinc(angles / math.pi), spheres.LEAST_STIFFNESS)
        isotropic = (shares * stiffness).sum(axis=1)
        along = shares * (1 - np.maximum(stiffness, -10)) / (squares + 1e-12)

        def combine(factors: Array) -> Array:
            return (factors[:, None] @ logs)[:, 0]

        def times(x: Array) -> Array:
            return np.maximum(isotropic, _LEAST_BEND)[:, None] * x + combine(along * (logs @ x[..., None])[..., 0])

        mean_log, reach = combine(shares + np.zeros_like(angles)), np.where(shares > 0, angles, 0).max(axis=1)
        variance, symmetry = (shares * squares).sum(axis=1), _SYMMETRY if isotropic.min() > 0.5 else None
        return newton_expansion(variance, mean_log, times, _certified(reach, isotropic), symmetry)

    def advance(self, steps: Array, bases: Array) -> Array:
        points = spheres.exp(steps, bases, spheres.COORDS)[0]
        return points / np.sqrt(np.vecdot(points, points))[:, None]

    def may_be_local(self, points: Array, weights: Array, bases: Array, variance: Array, reach: Array) -> Array:
        return reach == np.inf


def _certified(reach: Array, isotropic: Array) -> Array:
    """The reach where a critical point is surely the global minimum, and elsewhere infinity.

    θ² is a convex function of cos θ. So the variance at any y exceeds that at a critical point m by at least
    2·(1 − m·y) times the mean of θ·cot θ.
    """
    return np.where(isotropic > 1e-9, reach, np.inf)


class _CircleModel(_SphereModel):
    def start(self, points: Array, weights: Array) -> Array:
        """The global minimum: the plain mean of the angles, after the best of the N ways to cut the circle open."""
        angles, weights = np.broadcast_arrays(np.arctan2(points[..., 1], points[..., 0]), weights)
        order = angles.argsort(axis=0)
        angles, weights = np.take_along_axis(angles, order, 0), np.take_along_axis(weights, order, 0)
        means = (weights * angles).sum(axis=0) + 2 * math.pi * weights.cumsum(axis=0)
        variances = 4 * math.pi * (weights * (angles + math.pi)).cumsum(axis=0) - means**2  # up to a constant
        best = means[variances.argmin(axis=0), np.arange(means.shape[1])]
        return np.stack([np.cos(best), np.sin(best)], axis=-1)

    def may_be_local(self, points: Array, weights: Array, bases: Array, variance: Array, reach: Array) -> Array:
        return np.zeros(len(bases), bool)
