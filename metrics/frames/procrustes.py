"""Kendall's metric on shapes."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from geodesica._arrays import is_tensor, like
from geodesica._formulas import spheres
from geodesica._formulas.orthogonal import arc_ratio, chosen, frobenius, nearest_rotation, residual, skew, sylvester
from geodesica._formulas.skew import planes
from geodesica._formulas.special import sinc, versine_ratio
from geodesica._formulas.spectral import eigh
from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array
from geodesica.manifolds import KendallShapes, checked
from geodesica.manifolds.arrays import flatten_items, require_finite
from geodesica.metrics.constructions.aligned import AlignedMetric, EntryChart
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.hessian import constant_curvature_hessian
from geodesica.metrics.core.means.samples import heaviest
from geodesica.metrics.core.means.search import MeanResult
from geodesica.metrics.core.symmetric_chart import LiftedChart
from geodesica.metrics.core.working_chart import Moments, WorkingChart
from geodesica.metrics.numerical.ode import flow
from geodesica.metrics.numerical.rows import row_by_row

_CLOSE = 1e-7  # a squared distance, below which plain products leave fewer than 12 digits
_NEAR = 1e-3  # the same for a cosine
_SINGULAR = "cannot be transported: the geodesic passes through a collinear shape. Choose another end point."


class Procrustes(AlignedMetric):
    """The Procrustes distance on Kendall's shape space: the angle between two pre-shapes, once they are aligned.

    It is at most π/2. Planar shapes form a complex projective space. In more dimensions, curvature grows without bound
    towards collinear shapes, and parallel transport is integrated numerically.

    Args:
        shapes: `KendallShapes(n_landmarks, d)`.

    References:
        Kendall (1984). Shape manifolds, Procrustean metrics, and complex projective spaces. Bulletin of the London
        Mathematical Society 16(2).

    Examples:
        >>> from geodesica.manifolds import KendallShapes
        >>> from geodesica.metrics import Procrustes
        >>> shapes = KendallShapes(3, 2)
        >>> a, b = shapes.projection([[[0, 0], [1, 0], [0, 2]], [[5, 5], [5, 8], [-1, 5]]])  # similar triangles
        >>> round(float(Procrustes(shapes).dist(a, b)), 6)
        0.0
    """

    manifold: KendallShapes

    def __init__(self, shapes: KendallShapes) -> None:
        super().__init__(self.require(shapes, KendallShapes, "shapes, such as KendallShapes(10, 2)"))

    @property
    def is_symmetric_space(self) -> bool:  # type: ignore[override]
        """In the plane."""
        return self.manifold.d == 2

    @property
    def curvature_bounds(self) -> tuple[float, float]:  # type: ignore[override]
        """At least 1, and in the plane at most 4."""
        return 1.0, 4.0 if self.manifold.d == 2 else math.inf

    @property
    def injectivity_radius(self) -> float:  # type: ignore[override]
        """π/2 in the plane."""
        return math.pi / 2 if self.manifold.d == 2 else 0.0

    @checked
    def exp(self, tangent_vec: Array, base_point: Array) -> Array:
        """Follow a great circle of pre-shapes."""
        return _on_sphere(spheres.exp, self.manifold.unchecked.to_tangent(tangent_vec, base_point), base_point)

    @checked
    def log(self, point: Array, base_point: Array) -> Array:
        """The arc to the aligned pre-shape."""
        turns = self.manifold.best_turn(point, base_point)
        logs = _on_sphere(spheres.log, point @ turns, base_point)
        if not is_tensor(logs) and (close := np.asarray(frobenius(logs, logs) < _CLOSE)).any():
            logs[close] = self._short_log(*chosen(close, point, base_point, turns))
        return logs

    def squared_length(self, a: Array, b: Array) -> Array:
        """From the cosine, where that has the digits."""
        if is_tensor(a):
            return super().squared_length(a, b)
        squares = np.asarray(np.arccos(_alignment(a, b)[1]) ** 2)
        if (close := squares < _NEAR).any():
            squares[close] = super().squared_length(*chosen(close, a, b))
        return squares

    def _short_log(self, points: Array, bases: Array, turns: Array) -> Array:
        """The turn is made orthogonal beyond rounding. What remains of its error is not tangent."""
        chords = 0.5 * bases @ residual(np.eye(self.manifold.d), turns.mT, turns) - residual(bases, points, turns)
        sines = self.manifold.unchecked.to_tangent(chords, bases) * (points != bases).any(axis=(1, 2), keepdims=True)
        return sines * (1 + frobenius(sines, sines)[:, None, None] / 6)

    def carry(self, vectors: Array, routes: Array, bases: Array) -> Array:
        """In the plane, the parts along the route and along its quarter turn go round with it."""
        if self.manifold.d > 2:
            entries = (flatten_items(array, self.manifold.point_shape) for array in (vectors, routes, bases))
            carried = require_finite(row_by_row(self._integrate, *entries), (-1,), "v", _SINGULAR)
            return carried.reshape(*carried.shape[:-1], *self.manifold.point_shape)
        squares, quarter = frobenius(routes, routes)[..., None, None], like(np.array([[0, 1.0], [-1, 0]]), routes)
        bend = sinc(squares) * bases + versine_ratio(squares) * routes
        along, across = (frobenius(vectors, axis)[..., None, None] for axis in (routes, routes @ quarter))
        return vectors - along * bend - across * (bend @ quarter)

    def _integrate(self, vectors: Array, routes: Array, bases: Array) -> Array:
        """A vector changes only by what keeps it tangent."""
        shape, size = self.manifold.point_shape, vectors.shape[1]
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-300

        def rate(states: Array) -> Array:
            vector, speed, point = states.reshape(-1, 3, *shape).swapaxes(0, 1)
            turn = sylvester(point.mT @ point, 2 * skew(vector.mT @ speed))
            pulls = (-frobenius(each, speed)[:, None, None] * point for each in (vector, speed))
            return np.stack([point @ turn + next(pulls), next(pulls), speed], axis=1).reshape(states.shape)

        start = np.concatenate([vectors / lengths, routes, bases], axis=1)
        return lengths * flow(rate, start, lambda _, errors: abs(errors).max(axis=-1))[:, :size]

    @checked
    def chart(self, base_point: Array) -> Chart:
        """Coordinates along `tangent_basis`. Collinear shapes in space have none."""
        return _ShapeChart(self, base_point, validate=False)

    def working_chart(self, base_point: Array) -> WorkingChart:
        """The entries of the tangent vectors."""
        return _ShapeEntryChart(self, base_point)

    @checked
    def curvature(self, u: Array, v: Array, w: Array, base_point: Array) -> Array:
        """That of the sphere, and O'Neill's terms."""

        def turn(first: Array, second: Array) -> Array:
            return sylvester(base_point.mT @ base_point, 2 * skew(second.mT @ first))

        spherical = frobenius(v, w)[..., None, None] * u - frobenius(u, w)[..., None, None] * v
        turned = 2 * w @ turn(u, v) - u @ turn(v, w) - v @ turn(w, u)
        return spherical + self.manifold.unchecked.to_tangent(turned, base_point)

    def initial_mean(self, points: Array, weights: Array) -> Array:
        """The average of the samples, each turned onto the heaviest."""
        turns = _alignment(points, heaviest(points, weights))[0]
        return self.manifold.smooth_projection(_turned_sum(points, weights[..., None, None] * turns))

    def is_global_mean(self, points: Array, weights: Array, found: MeanResult, reach: Array) -> Array:
        """In the plane, wherever the mean of θ·cot 2θ is positive.

        θ² is a convex function of cos²θ, which is a Hermitian form. The variance thus lies above such a form that
        touches it here, and that is lowest here if this one eigenvalue is over half its trace.
        """
        if self.manifold.d == 2:
            angles = np.arccos(_alignment(points, found.mean)[1]) + 1e-100
            if (sure := (weights * angles / np.tan(2 * angles)).sum(axis=0) > 1e-9).all():
                return sure
        return super().is_global_mean(points, weights, found, reach)


def _alignment(points: Array, bases: Array) -> tuple[Array, Array]:
    """The best turns, and the cosines that they reach. One base for all takes one large product."""
    count, d = bases.shape[-2:]
    if bases.size == count * d and bases.ndim <= points.ndim:
        spread = (bases.reshape(count, 1, 1, d) * np.eye(d)[..., None]).reshape(count * d, d * d)
        overlaps = (points.reshape(-1, count * d) @ spread).reshape(*points.shape[:-2], d, d)
    else:
        overlaps = points.mT @ bases
    turns = nearest_rotation(overlaps)
    return turns, np.minimum(frobenius(turns, overlaps), 1.0)


def _turned_sum(points: Array, turns: Array) -> Array:
    """Σ point·turn along axis 0 of (N, B, …)."""
    shape, d = points.shape[-2:], turns.shape[-1]
    products = flatten_items(points, shape).transpose(1, 2, 0) @ flatten_items(turns, (d, d)).swapaxes(0, 1)
    return np.einsum("bkiij->bkj", products.reshape(-1, *shape, d, d))


class _ShapeEntryChart(EntryChart):
    def to_coords(self, points: Array) -> Array:
        """To absolute precision, which is all that a search needs."""
        aligned = points @ _alignment(points, self.base_point)[0]
        return flatten_items(_on_sphere(spheres.log, aligned, self.base_point), self.manifold.point_shape)

    def from_coords(self, coords: Array) -> Array:
        rows = spheres.exp(coords, flatten_items(self.base_point, self.manifold.point_shape))
        return rows.reshape(*rows.shape[:-1], *self.manifold.point_shape)

    def step(self, coords: Array) -> Array:
        return self.manifold.smooth_projection(self.from_coords(coords))

    def moments(self, points: Array, weights: Array) -> Moments:
        """A log is θ/sin θ times the aligned sample's part across the base, so their sum needs none of them."""
        turns, cosines = _alignment(points, self.base_point)
        angles = np.arccos(cosines)
        variance, shares = (weights * angles**2).sum(axis=0), weights * arc_ratio(cosines)
        if variance.min() < _NEAR:
            return super().moments(points, weights)
        sums = _turned_sum(points, shares[..., None, None] * turns)
        mean = sums - frobenius(sums, self.base_point)[:, None, None] * self.base_point
        return Moments(variance, mean.reshape(len(mean), -1), reach=np.where(weights > 0, angles, 0.0).max(axis=0))


def _on_sphere(function: Callable[[Array, Array], Array], first: Array, bases: Array) -> Array:
    shape = tuple(bases.shape[-2:])
    rows = function(flatten_items(first, shape), flatten_items(bases, shape))
    return rows.reshape(*rows.shape[:-1], *shape)


def _plane_sums(values: Array) -> Array:
    first, second = planes(values.shape[-1])
    return values[..., first] + values[..., second]


class _ShapeChart(LiftedChart):
    """For the eigenvalues λ of XᵀY, turning Y in the plane (i, j) lowers its overlap with X at the rate λi + λj."""

    manifold: KendallShapes

    def _ends(self, coords: Array) -> tuple[Array, Array]:
        ends = _on_sphere(spheres.exp, self.unchecked.to_tangent(coords), self.base_point)
        return np.linalg.norm(coords, axis=-1), ends

    @checked
    def contains(self, coords: Array) -> Array:
        angles, ends = self._ends(coords)
        return (angles < 2) & (_plane_sums(eigh(self.base_point.mT @ ends)[0]) >= -1e-14).all(axis=-1)

    @checked
    def log_volume_density(self, coords: Array) -> Array:
        """The sphere's, times the cosines between the orbits at the two ends."""
        (angles, y), x = self._ends(coords), self.base_point
        xy, xx, yy = (np.log(abs(_plane_sums(eigh(a.mT @ b)[0])) + 1e-300) for a, b in [(x, y), (x, x), (y, y)])
        return (self.dim - 1) * np.log(abs(np.sinc(angles / math.pi))) + (xy - 0.5 * (xx + yy)).sum(axis=-1)

    def hessian(self, coords: ArrayLike, weights: ArrayLike | None = None) -> Array:
        """The sphere's, less what each sample gains by turning."""
        rows, shares = self.weighted_coords(coords, weights)
        hessian, (first, second) = constant_curvature_hessian(rows, shares, 1.0), planes(self.manifold.d)
        for run in spans(len(rows), 200_000 // self.base_point.size):
            angles, ends = self._ends(rows[run])
            values, axes = eigh(self.base_point.mT @ ends)
            spins = 2 * skew(axes[:, first, :, None] * axes[:, second, None, :])
            pulls = self.unchecked.from_tangent(ends[:, None] @ spins).reshape(-1, self.dim)
            gains = (shares[run] / np.sinc(angles / math.pi))[:, None] / _plane_sums(values).clip(min=1e-8)
            hessian -= (pulls.T * gains.ravel()) @ pulls
        return hessian
