"""The usual metric of the sphere."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from geodesica._arrays import namespace, zeros
from geodesica._formulas import spheres as formulas
from geodesica._kernels.linalg.rows import DOT, combine
from geodesica._kernels.linalg.sums import weighted_sum
from geodesica._kernels.spd.spectral import identity
from geodesica._kernels.sphere import spheres
from geodesica._typing import Array
from geodesica.manifolds import Sphere, checked
from geodesica.manifolds.arrays import as_real
from geodesica.manifolds.checking import Method
from geodesica.metrics.constant_curvature.torus import mean_angles
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.frame import Linear, MovingFrame
from geodesica.metrics.core.hessian import constant_curvature_hessian
from geodesica.metrics.core.means.search import MeanResult
from geodesica.metrics.core.metric import RiemannianMetric
from geodesica.metrics.core.working_chart import Moments

_LARGEST_HESSIAN = 24  # in higher dimensions, products by the Hessian cost less than forming it
_LEAST_BEND = 1e-3
_MANY = 20_000  # entries, from which a few calls to BLAS are quicker than a loop


def _if_clean(kernel: Callable[..., tuple[Array, bool]], *names: str) -> Method:
    """The kernel's result, unless it saw input that needs `validate`, which costs more than the work itself."""

    def fused(metric: "Round", *arrays: ArrayLike) -> Array | None:
        shape = metric.manifold.point_shape
        result, clean = kernel(*[as_real(array, names[k], shape) for k, array in enumerate(arrays)])
        return result if clean and type(metric.manifold) is Sphere else None

    return fused


class Round(RiemannianMetric):
    """The usual metric of the sphere: the great-circle distance, which is the angle in radians.

    At the antipode of the base point, `log` has length π and follows the first axis of the chart.

    Args:
        sphere: `Sphere(d)`.

    References:
        Buss and Fillmore (2001). Spherical averages and applications to spherical splines and interpolation. ACM
        Transactions on Graphics 20(2).

    Examples:
        >>> import numpy as np
        >>> from geodesica.manifolds import Sphere
        >>> from geodesica.metrics import Round
        >>> metric = Round(Sphere(2))
        >>> round(float(np.degrees(metric.dist([1, 0, 0], [0, 1, 0]))), 6)
        90.0
        >>> metric.mean(np.eye(3)).round(3).tolist()
        [0.577, 0.577, 0.577]
    """

    manifold: Sphere
    curvature_bounds, injectivity_radius, is_symmetric_space = (1.0, 1.0), math.pi, True

    def __init__(self, sphere: Sphere) -> None:
        super().__init__(self.require(sphere, Sphere, "a sphere, such as Sphere(2)"))

    @checked(fused=_if_clean(spheres.inner_products, "u", "v", "base_point"))
    def inner_product(self, u: Array, v: Array, base_point: Array) -> Array:
        """The dot product."""
        return namespace(u).einsum("...i,...i", u, v) + zeros(base_point.shape[:-1], u)

    @checked(fused=_if_clean(spheres.exp, "tangent_vec", "base_point"))
    def exp(self, tangent_vec: Array, base_point: Array) -> Array:
        """Follow a great circle for the length of the vector."""
        return formulas.exp(tangent_vec, base_point)

    @checked(fused=_if_clean(spheres.log, "point", "base_point"))
    def log(self, point: Array, base_point: Array) -> Array:
        """The direction of the shorter arc to `point`, times its angle."""
        return formulas.log(point, base_point)

    @checked(fused=_if_clean(spheres.squared_angles, "a", "b"))
    def squared_dist(self, a: Array, b: Array) -> Array:
        """The squared angle."""
        return formulas.squared_angles(a, b)

    @checked
    def pairwise_dist(self, X: Array, Y: Array | None = None) -> Array:
        """The angles between all pairs."""
        return spheres.all_angles(X, Y)

    @checked
    def geodesic(self, a: Array, b: Array, t: Array) -> Array:
        """The shorter arc."""
        return formulas.exp(t[..., None] * formulas.log(b, a), a)

    @checked(fused=_if_clean(spheres.transport, "v", "base_point", "end_point"))
    def parallel_transport(self, v: Array, base_point: Array, end_point: Array) -> Array:
        """Turn a vector with the great circle from `base_point` to `end_point`."""
        return formulas.transport(v, base_point, end_point)

    @checked
    def chart(self, base_point: Array) -> Chart:
        """Coordinates along `tangent_basis`. On the circle, that is the anticlockwise angle from the base point."""
        return _ReflectionChart(self, base_point, validate=False)

    def working_chart(self, base_point: Array) -> Chart:
        """The same as `chart`."""
        return _ReflectionChart(self, base_point, validate=False)

    def moving_frame(self, base_point: Array) -> MovingFrame:
        """A step is added to the point, and the sum scaled back."""
        return (_ScaledFrame if base_point.ndim == 1 else _StackFrame)(self, base_point)

    @checked
    def riemannian_gradient(self, gradient: Array, base_point: Array) -> Array:
        """The part across the base point."""
        return spheres.tangent_parts(gradient, base_point)[0]

    @checked
    def log_volume_element(self, points: Array) -> Array:
        """Zero: volumes are those of the surrounding space."""
        return np.zeros(points.shape[:-1])

    @checked
    def curvature(self, u: Array, v: Array, w: Array, base_point: Array) -> Array:
        """⟨v, w⟩u − ⟨u, w⟩v."""
        tensor = combine(v, w, DOT)[0][..., None] * u - combine(u, w, DOT)[0][..., None] * v
        return tensor + np.zeros(base_point.shape) if base_point.ndim > 1 else tensor

    @checked
    def ricci(self, u: Array, v: Array, base_point: Array) -> Array:
        """(dim − 1)·⟨u, v⟩."""
        return (self.manifold.dim - 1) * np.vecdot(u, v) + np.zeros(base_point.shape[:-1])

    @checked
    def scalar_curvature(self, base_point: Array) -> Array:
        """dim·(dim − 1)."""
        return np.full(base_point.shape[:-1], self.manifold.dim * (self.manifold.dim - 1.0))

    def initial_mean(self, points: Array, weights: Array) -> Array:
        """The direction of the average. On the circle, the global minimum itself."""
        if self.manifold.dim == 1:
            return _circular_mean(points, weights)
        sums = weighted_sum(points, weights)
        lengths = np.sqrt(np.vecdot(sums, sums))[:, None]
        # Among samples on one great circle, every step would stay on it, where the best point may be a saddle.
        nudges = 1e-3 * (1 - lengths) * np.cos(np.arange(1, sums.shape[1] + 1)) / math.sqrt(sums.shape[1])
        starts = np.where(lengths > 1e-8, sums / lengths, points[0]) + nudges
        return starts / np.sqrt(np.vecdot(starts, starts))[:, None]

    def is_global_mean(self, points: Array, weights: Array, found: MeanResult, reach: Array) -> Array:
        """Wherever the mean of θ·cot θ is positive. Only there do the chart's moments give a reach.

        θ² is a convex function of cos θ. So the variance at any y exceeds that at a critical point m by at least
        2·(1 − m·y) times that mean.
        """
        if type(self).working_chart is not Round.working_chart:
            return super().is_global_mean(points, weights, found, reach)
        sure = reach < np.inf
        if self.manifold.dim == 1 and not sure.all():
            sure |= spheres.squared_angles(found.mean, _circular_mean(points, weights))[0] < 1e-20
        return sure


def _circular_mean(points: Array, weights: Array) -> Array:
    best = mean_angles(np.arctan2(points[..., 1], points[..., 0]), weights)
    return np.stack([np.cos(best), np.sin(best)], axis=-1)


class _ReflectionChart(Chart):
    rounding = 1e-15

    @checked
    def to_coords(self, points: Array) -> Array:
        return formulas.log(points, self.base_point, spheres.COORDS)

    @checked
    def from_coords(self, coords: Array) -> Array:
        return formulas.exp(coords, self.base_point, spheres.COORDS)

    @checked
    def to_tangent(self, coords: Array) -> Array:
        return formulas.lift(coords, self.base_point)

    @checked
    def from_tangent(self, tangent_vec: Array) -> Array:
        return formulas.lower(tangent_vec, self.base_point)

    def step(self, coords: Array) -> Array:
        points = spheres.exp(coords, self.base_point, spheres.COORDS)[0]
        return points / np.sqrt(np.vecdot(points, points))[..., None]

    def _angles(self, coords: Array) -> Array:
        return np.sqrt(np.einsum("...i,...i", coords, coords)) + self.constant(0.0, coords)

    @checked
    def contains(self, coords: Array) -> Array:
        return self._angles(coords) <= math.pi * (1 + 1e-14)

    @checked
    def log_volume_density(self, coords: Array) -> Array:
        """(dim − 1)·log(sin θ / θ)."""
        return (self.dim - 1) * np.log(abs(np.sinc(self._angles(coords) / math.pi)))

    def hessian(self, coords: ArrayLike, weights: ArrayLike | None = None) -> Array:
        return constant_curvature_hessian(*self.weighted_coords(coords, weights), 1.0)

    def moments(self, points: Array, weights: Array) -> Moments:
        """The Hessian of ½θ² is 1 along the log and θ·cot θ across it, which is negative beyond a quarter turn."""
        bases = self.base_point.reshape(-1, self.dim + 1)
        is_large = len(bases) == 1 and self.dim > 3 and points.size > _MANY
        if is_large and (found := _moments_by_cosines(points[:, 0], weights, bases[0])):
            return found
        if self.dim > _LARGEST_HESSIAN:
            return _moments_without_matrix(points, weights, bases)
        variance, mean, isotropic, rest, reach = spheres.moments(points, weights, bases)
        hessian = rest + isotropic[:, None, None] * identity(self.dim)
        if isotropic.min() >= _LEAST_BEND:
            return Moments(variance, mean, hessian, reach)
        indefinite = isotropic < _LEAST_BEND  # where the variance bends down, Newton's step would climb
        values, axes = np.linalg.eigh(hessian[indefinite])
        hessian[indefinite] = (axes * np.clip(abs(values), _LEAST_BEND, 1)[:, None]) @ axes.mT
        return Moments(variance, mean, hessian, np.where(isotropic > 1e-9, reach, np.inf), is_exact=False)


def _moments_by_cosines(points: Array, weights: Array, base: Array) -> Moments | None:
    """A log is θ/sin θ times the sample's part across the base, so sums of logs are products with the samples.

    None where cosines lack the digits, for samples all near the base or one near its antipode, or at a saddle.
    """
    cosines, shares = points @ base, np.broadcast_to(weights[:, 0], len(points))
    if not (cosines.min() > -1 and shares @ (1 / (1 + cosines)) < 100):  # by how much far samples amplify rounding
        return None
    angles = np.arccos(np.minimum(cosines, 1 - 1e-16, out=cosines))
    squared_sines = (1 - cosines) * (1 + cosines)
    pulls = shares * angles / np.sqrt(squared_sines)
    variance, isotropic = (shares * angles) @ angles, pulls @ cosines
    if variance < 1e-2 or isotropic < _LEAST_BEND:
        return None
    along = (shares - pulls * cosines) / np.maximum(squared_sines, 1e-8)

    def times(rows: Array) -> Array:
        vector = spheres.lift(rows[0], base)
        return isotropic * rows + formulas.lower((along * (points @ vector)) @ points, base)

    mean, reach = formulas.lower(pulls @ points, base), angles.max(where=shares > 0, initial=0)
    return Moments(variance[None], mean[None], times, reach[None], bool(isotropic > 0.5))


def _moments_without_matrix(points: Array, weights: Array, bases: Array) -> Moments:
    logs = spheres.log(points, bases, spheres.COORDS)[0].swapaxes(0, 1)
    squares, shares = np.vecdot(logs, logs), weights.T
    angles = np.sqrt(squares)
    stiffness = np.maximum(np.cos(angles) / np.sinc(angles / math.pi), spheres.LEAST_STIFFNESS)
    isotropic = (shares * stiffness).sum(axis=1)
    along = shares * (1 - np.maximum(stiffness, -10)) / (squares + 1e-12)

    def mixed(factors: Array) -> Array:
        return (factors[:, None] @ logs)[:, 0]

    def times(x: Array) -> Array:
        return np.maximum(isotropic, _LEAST_BEND)[:, None] * x + mixed(along * (logs @ x[..., None])[..., 0])

    reach = np.where(isotropic > 1e-9, np.where(shares > 0, angles, 0).max(axis=1), np.inf)
    variance, is_exact = (shares * squares).sum(axis=1), bool(isotropic.min() > 0.5)
    return Moments(variance, mixed(shares + np.zeros_like(angles)), times, reach, is_exact)


class _ScaledFrame(MovingFrame):
    """For one point. Its rows are the vectors themselves."""

    radius, resolution = 1.0, float(np.finfo(float).eps)

    def project(self, row: Array) -> Array:
        part = self.point * -row.dot(self.point)
        part += row
        return part

    def slopes(self, gradient: Array) -> Array:
        return self.project(gradient)

    def tangent(self, row: Array) -> Array:
        return row

    def moved(self, row: Array) -> MovingFrame:
        there = _ScaledFrame(self.metric, self.point + row)
        square = float(there.point.dot(there.point))
        there.point *= square**-0.5
        there.is_near = square < 1.5
        return there

    def bend(self, gradient: Array) -> Linear:
        inward = -gradient.dot(self.point)
        return lambda row: inward * row


class _StackFrame(MovingFrame):
    radius = 1.0

    def project(self, row: Array) -> Array:
        return spheres.tangent_parts(self.tangent(row), self.point)[0].ravel()

    def slopes(self, gradient: Array) -> Array:
        return self.project(gradient)

    def tangent(self, row: Array) -> Array:
        return row.reshape(self.point.shape)

    def moved(self, row: Array) -> MovingFrame:
        vectors = self.tangent(row)
        there = _StackFrame(self.metric, spheres.normalise(self.point + vectors)[0])
        there.is_near = bool(np.vecdot(vectors, vectors).max() < 0.5)
        return there

    def bend(self, gradient: Array) -> Linear:
        inward = -np.vecdot(gradient, self.point)[..., None]
        return lambda row: (inward * self.tangent(row)).ravel()
