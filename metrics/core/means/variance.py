"""What the search for a mean needs to know about a geometry: the variance near a point, and how to move from it.

Points are (N, B, *point_shape), weights (N, B) and bases (B, *point_shape). Axes of length 1 broadcast.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from geodesica._kernels.linalg.descent import conjugate_step, land
from geodesica._kernels.linalg.sums import select, weighted_sum
from geodesica._kernels.runtime.jit import frozen
from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array
from geodesica.manifolds.arrays import flatten_items, per_item, zero_where_equal

if TYPE_CHECKING:
    from geodesica.metrics.core.metric import RiemannianMetric

_SLACK = 0.3  # the share of the goal that an iterative solver may leave


class Departure(NamedTuple):
    """Where the last step began, and the gradient's norm there."""

    base: Array
    gradient_norm: Array


class Symmetry(NamedTuple):
    """Of a symmetric space: its largest curvature in size, and how far samples may be for `descent.land`."""

    curvature: float
    horizon: float = np.inf


class Expansion(NamedTuple):
    """The variance about each base, and the norm of the mean log, which is the gradient of half the variance."""

    variance: Array
    gradient_norm: Array
    step: Callable[[Array], Array]  # towards the mean; its argument is the gradient that would be small enough
    reach: Array | float = np.inf  # the distance to the farthest sample, if known
    lands: Callable[[Array, Array, Array], Array] | None = None  # `descent.land` on a state, steps and candidates


def draw(points: Array, weights: Array, quantiles: Array) -> Array:
    """For each problem, the samples at these quantiles of its weights."""
    if len(weights) == 1:
        chosen = (quantiles * len(points)).astype(int)
        return points.take(chosen, 0) if points.flags.c_contiguous else points[chosen]  # `take` would copy them all
    problems = np.arange(weights.shape[1])
    ends = (weights.cumsum(axis=0) + 2 * problems).T.ravel()
    chosen = np.searchsorted(ends, quantiles[:, None] + 2 * problems) - len(points) * problems
    return points[np.minimum(chosen, len(points) - 1), np.arange(points.shape[1])]


def spread_evenly(count: int, most: int) -> Array:
    """At most `most` rising indices, one from each equal stretch, jittered so that no period in the data matches."""
    if count <= most:
        return np.arange(count)
    edges = np.arange(most + 1) * count // most
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def subsample(points: Array, weights: Array, most: int) -> tuple[Array, Array]:
    """At most `most` samples, spread evenly over the weights, and the weights with which they stand for all."""
    if len(points) <= most:
        return points, weights
    return draw(points, weights, _quantiles(most)), np.full((1, 1), 1 / most)


@lru_cache(maxsize=8)
def _quantiles(count: int) -> Array:
    return frozen((spread_evenly(2**32, count) + 0.5) / 2**32)


def secant_curvature(old_gradient_norm: Array, square: Array, overlap: Array) -> Array:
    """Half the variance's second derivative along the last step, or 1 where it does not seem positive.

    `square` is the squared length of the way back, and `overlap` its inner product with the new mean log.
    """
    bend = (old_gradient_norm * np.sqrt(square) + overlap) / square
    return np.where(bend > 0, bend, 1.0)


class VarianceModel:
    """For any metric: gradient steps, scaled by the curvature of the variance along the previous step."""

    may_stride = False
    """Whether to lengthen steps that gain little: samples that cross a cut locus flatten the variance unseen."""
    least_gradient_norm = 0.0
    """A gradient that is rounding wherever the points lie. It spares equal samples a search for `rounding_floor`."""

    def __init__(self, metric: "RiemannianMetric") -> None:
        self.metric = metric
        self.point_shape = tuple(metric.manifold.point_shape)

    def start(self, points: Array, weights: Array) -> Array:
        """The projected average of the entries or, where that is no point, the heaviest sample."""
        heaviest = points[weights.argmax(axis=0), np.arange(points.shape[1])]
        try:
            averages = self.metric.manifold.projection(weighted_sum(points, weights))
        except ValueError:
            return heaviest
        return np.where(per_item(self.metric.manifold.belongs(averages), self.point_shape), averages, heaviest)

    def expand(self, points: Array, weights: Array, bases: Array, departure: Departure | None) -> Expansion:
        variance, mean_log = np.zeros(len(bases)), np.zeros(bases.shape)
        for run in spans(len(points), 500_000 // bases.size):
            logs, squares = self._logs(points[run], bases)
            variance += (select(weights, run) * squares).sum(axis=0)
            mean_log += weighted_sum(logs, select(weights, run))

        def step(_: Array) -> Array:
            if departure is None:
                return mean_log
            back = self.metric.log(departure.base, bases)
            square, overlap = (self.metric.inner_product(x, back, bases) for x in (back, np.nan_to_num(mean_log)))
            return mean_log / per_item(
                np.clip(secant_curvature(departure.gradient_norm, square, overlap), 0.05, 1e3), self.point_shape
            )

        return Expansion(variance, np.sqrt(abs(self._squares(mean_log, bases))), step)

    def _logs(self, points: Array, bases: Array) -> tuple[Array, Array]:
        """Logs (N, B, ...) and their squared norms. A lone base loses its axis, which suits simple subclasses."""
        if len(bases) == 1:
            points, bases = points[:, 0], bases[0]
        logs = np.asarray(self.metric._try_log(points, bases), float)
        if np.isnan(logs).any():  # many a `log` divides zero by zero at its base point
            logs = zero_where_equal(logs, points, bases, self.point_shape)
        logs, squares = logs.reshape(len(points), -1, *self.point_shape), self._squares(logs, bases)
        return logs, squares.reshape(len(points), -1)

    def _squares(self, vectors: Array, bases: Array) -> Array:
        """NaN for a vector that is not finite, which `inner_product` might refuse."""
        finite = np.isfinite(flatten_items(vectors, self.point_shape)).all(axis=-1)
        if not finite.all():
            vectors = np.where(per_item(finite, self.point_shape), vectors, 0.0)
        return np.where(finite, self.metric.inner_product(vectors, vectors, bases), np.nan)

    def advance(self, steps: Array, bases: Array) -> Array:
        """Project after each step: many a `log` amplifies its base point's drift off the manifold."""
        manifold, points = self.metric.manifold, self.metric._try_exp(steps, bases)
        points = np.where(per_item(manifold.belongs(points), self.point_shape), points, bases)
        return manifold._tidy(points, manifold._inspect(points, "points")[1] <= manifold.tolerance)

    def may_be_local(self, points: Array, weights: Array, bases: Array, variance: Array, reach: Array) -> Array:
        """Whether a better minimum may exist. It would lie within twice the RMS distance, so look for a cut locus."""
        logs, squares = self._logs(subsample(points, weights, 64)[0], bases)
        lengths = np.sqrt(squares)
        stretched = lengths + 2 * np.sqrt(variance)
        ends = self.metric.exp(logs * per_item(stretched / np.where(lengths > 0, lengths, 1), self.point_shape), bases)
        usable = self.metric.manifold.belongs(ends) & (lengths > 0)
        ends = np.where(per_item(usable, self.point_shape), ends, bases)
        return (usable & (self._logs(ends, bases)[1] < 0.99 * stretched**2)).any(axis=0)

    def rounding_floor(self, points: Array, weights: Array, bases: Array) -> Array:
        """A gradient that rounding alone can explain."""
        of_samples = self.metric.resolution(subsample(points, weights, 16)[0]).mean(axis=0)
        return 100 * (self.metric.resolution(bases) + of_samples)


def newton_expansion(
    variance: Array,
    mean_log: Array,
    hessian: Array | Callable[[Array], Array],
    reach: Array | float = np.inf,
    symmetry: Symmetry | None = None,
) -> Expansion:
    """From the mean log (B, dim) and the Hessian, or the product by it, in an orthonormal frame.

    Given `symmetry` and the exact Hessian, the last step needs no pass to check it.
    """
    gradient_norm = np.sqrt(np.vecdot(mean_log, mean_log))

    def step(goal: Array) -> Array:
        if not callable(hessian):
            return np.linalg.solve(hessian, mean_log[..., None])[..., 0]
        # Newton's own error is about 1e-3·gradient²/RMS distance, and solving more closely than that gains nothing.
        rms = np.sqrt(variance)
        useful = np.minimum(1e-3 * gradient_norm / rms, 1e-4) * gradient_norm
        if symmetry is not None:
            useful[symmetry.curvature * rms * gradient_norm**2 < 1e3 * goal] = 0
        return conjugate_gradients(hessian, mean_log, np.maximum(useful, _SLACK * goal), _SLACK * goal)

    def lands(state: Array, steps: Array, candidates: Array) -> Array:
        assert symmetry is not None
        land(state, frozen(mean_log), frozen(steps), *symmetry, _SLACK if callable(hessian) else 0.0, candidates)
        return candidates

    return Expansion(variance, gradient_norm, step, reach, None if symmetry is None else lands)


def conjugate_gradients(times: Callable[[Array], Array], target: Array, precision: Array, goal: Array) -> Array:
    """Solve B systems at once. SciPy's solver takes one, and costs more per call than a small mean does."""
    vectors, squares = np.zeros((3, *target.shape)), np.vecdot(target, target)
    vectors[1:] = target
    limits = np.empty((2, len(target)))
    limits[0], limits[1] = precision, goal
    squares[squares <= limits[0] ** 2] = 0
    for _ in range(25 if np.count_nonzero(squares) else 0):
        if not conjugate_step(frozen(times(vectors[2])), vectors, squares, *limits):
            break
    return vectors[0]
