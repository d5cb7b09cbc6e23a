"""Least squares of distances from a geodesic, with nothing but exp, log and the inner product.

The gradient comes from Jacobi fields. For each sample, let K vanish at its fitted point, with the residual as its
derivative there. Jacobi's equation is self-adjoint, so the sum of these fields gives the gradient: −K′(0) for the point
at time 0, and K(0) for the velocity. A field is a difference of two geodesics, whatever the dimension.
With several predictors, each sample has its own geodesic from the centre, and its field counts for each in proportion.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array
from geodesica.manifolds.arrays import per_item
from geodesica.metrics import RiemannianMetric
from geodesica.metrics.core.basis import gram_matrix
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.logs import safe_log
from geodesica.metrics.core.means.subsample import spread_evenly
from geodesica.optimize.secants import Secants

_SIGNS = np.array([1.0, -1.0])
_MEMORY = 50
_ROUNDING = 100  # far along a geodesic, rounding can be this many times that at its centre
_STUCK = 1e-6  # the share of the cost that the gradient may still promise where no step helps


class Series(NamedTuple):
    """Valid points, their times (N, k), and positive weights that sum to 1.

    One predictor is in order, and not constant. Several are uncorrelated, and equally spread.
    """

    times: Array
    points: Array
    weights: Array

    def part(self, rows: Array) -> "Series":
        return Series(self.times[rows], self.points[rows], self.weights[rows] / self.weights[rows].sum())

    def moments(self) -> tuple[Array, float]:
        """The mean time and the standard deviation."""
        mean = self.weights @ self.times
        return mean, math.sqrt(self.weights @ (self.times[:, 0] - mean[0]) ** 2)

    def extremes(self) -> Array:
        """The times at which a line would first leave the manifold."""
        return self.times[:: len(self.times) - 1] if self.times.shape[1] == 1 else self.times


class Line(NamedTuple):
    """The geodesics that pass `point` at `time` (k,), with a velocity for each predictor and all their combinations.

    Within a `tick` of time, they are far from reaching a cut locus.
    """

    time: Array
    point: Array
    velocity: Array
    tick: float

    def at(self, metric: RiemannianMetric, times: Array) -> Array:
        """Off the manifold, or NaN, where the geodesic has left it."""
        return metric.unchecked.exp(combine(times - self.time, self.velocity), self.point)

    def through(self, metric: RiemannianMetric, time: Array) -> "Line":
        """The same geodesic, described at another time. There must be one predictor."""
        tick = math.copysign(self.tick, self.time[0] - time[0])
        ends = metric.manifold.validate(self.at(metric, time + np.array([[0], [tick]])))
        return Line(time, ends[0], safe_log(metric, ends[1:], ends[0]) / tick, self.tick)


class Descent(NamedTuple):
    line: Line
    cost: float
    n_iter: int
    converged: bool


def combine(factors: Array, vectors: Array) -> Array:
    """The combinations (..., k) of k tangent vectors."""
    if len(vectors) == 1:
        return per_item(factors[..., 0], vectors.shape[1:]) * vectors[0]
    return np.tensordot(factors, vectors, 1)


def line_in_chart(chart: Chart, point: Array, slopes: Array, time: Array, tick: float) -> Line | None:
    """The line that has these coordinates at `time`, and follows the slopes (k, dim) for a `tick`, if it can."""
    metric, ends = chart.metric, chart.unchecked.from_coords(np.concatenate([point[None], point + tick * slopes]))
    if not metric.manifold.belongs(ends).all():
        return None
    ends = metric.manifold.validate(ends)
    return Line(time, ends[0], safe_log(metric, ends[1:], ends[0]) / tick, tick)


def mean_square(metric: RiemannianMetric, series: Series, line: Line | None) -> float:
    """The weighted mean of the squared residuals, or infinity if the geodesic leaves the manifold."""
    if line is None or not metric.manifold.belongs(line.at(metric, series.extremes())).all():
        return math.inf
    total = 0.0
    for run in _runs(series):
        fitted = line.at(metric, series.times[run])
        total += series.weights[run] @ metric.unchecked.squared_dist(series.points[run], fitted)
    return total if total >= 0 else math.inf


def descend(metric: RiemannianMetric, series: Series, line: Line, tol: float, max_iter: int) -> Descent:
    """L-BFGS from a line on the manifold. The unknowns are scaled so that the first step is exact in flat space."""
    (middle, deviation), cost = series.moments(), mean_square(metric, series, line)
    if len(middle) == 1 and line.time[0] != middle[0]:
        line = line.through(metric, middle)
    length = math.sqrt(squared_speeds(metric, line).sum()) * float(np.ptp(series.times))
    resolution = float(metric.resolution(line.point)) + 4e-16 * length
    chart: Chart | None = None
    has_drifted, record, stalls = False, math.inf, 0
    history, pending = Secants(_MEMORY), None  # the last step and the gradient before it, until the next is known
    for n_iter in range(1, max_iter + 1):
        if not cost:
            return Descent(line, cost, n_iter, True)
        if chart is None or has_drifted:
            earlier, chart = chart, metric.chart(line.point)
            pending = None if earlier is None or pending is None else _carried(earlier, chart, pending)
            if earlier is None or pending is None:
                history.clear()
            else:
                history.carry(partial(_carried, earlier, chart))
            unknowns = np.zeros(chart.dim), deviation * chart.unchecked.from_tangent(line.velocity)
            stretch = _velocity_stretch(chart, series, line, deviation)
        rms = math.sqrt(cost)
        by_point, by_velocity = _gradient(chart, series, line, min(1.0, 2 * (resolution / rms) ** 0.25) or 1e-4)
        gradient = np.concatenate([by_point, stretch(by_velocity.ravel()) / deviation])
        if pending is not None:
            history.add(pending[0], gradient - pending[1])
        step = history.solve(-gradient, partial(np.multiply, _last_scale(history)))
        slope, noise = float(np.linalg.norm(gradient)), 1e-14 * cost + 4 * rms * resolution
        # Once the gain or the residuals drown in rounding, only a shrinking gradient shows progress.
        is_drowned = -step @ gradient < noise or rms < _ROUNDING * resolution
        stalls = stalls + 1 if is_drowned and slope > 0.7 * record else 0
        record = min(record, slope)
        least = tol * rms + resolution
        if stalls >= 2 or np.linalg.norm(step) <= least:
            return Descent(line, cost, n_iter, True)
        while np.linalg.norm(step) > least:
            point = unknowns[0] + step[: chart.dim]
            velocity = unknowns[1] + stretch(step[chart.dim :]).reshape(-1, chart.dim)
            slopes = velocity / deviation
            trial = _at_speed(metric, line_in_chart(chart, point, slopes, line.time, line.tick), slopes)
            if trial is not None and (trial_cost := mean_square(metric, series, trial)) <= cost + noise:
                break
            step /= 2
        else:
            if not (unknowns[0].any() or history) or slope**2 < noise:
                return Descent(line, cost, n_iter, slope**2 < noise + _STUCK * cost + (_ROUNDING * resolution) ** 2)
            chart = None  # the longer the geodesic, the sooner a chart that it has moved away from misleads
            continue
        if trial_cost >= cost and not is_drowned:  # likewise, if it has promised a gain and given none
            chart = None
        line, cost, unknowns = trial, trial_cost, (point, velocity)
        pending = np.array([step, gradient])
        has_drifted = float(point @ point) > 0.1 * cost  # the gradient is only right near the chart's base
    return Descent(line, cost, max_iter, False)


def _last_scale(history: Secants) -> float:
    """The inverse Hessian along the last step. In high dimension, curvature changes it alike in most directions."""
    if not history:
        return 1.0
    _, change, overlap = history.last
    return float(overlap / (change @ change))


def _carried(old: Chart, new: Chart, rows: Array) -> Array | None:
    """What L-BFGS has learnt, in the next chart. None if that is so far away that projection changes lengths."""
    vectors = new.manifold.to_tangent(old.unchecked.to_tangent(rows.reshape(-1, old.dim)), new.base_point)
    carried = new.unchecked.from_tangent(vectors).reshape(rows.shape)
    return carried if np.allclose(np.vecdot(carried, carried), np.vecdot(rows, rows), 0.1, 0) else None


def _velocity_stretch(chart: Chart, series: Series, line: Line, deviation: float) -> Callable[[Array], Array]:
    """The symmetric map after which a unit change of velocity, in any direction, moves the fitted points equally far.

    Geodesics that wind meet again and again, so a sideways change does far less than in flat space.
    """
    metric, velocity = chart.metric, deviation * chart.unchecked.from_tangent(line.velocity)
    if (inside := chart.contains(velocity)).all() or chart.leaves_manifold(velocity[~inside]).all():
        return np.positive
    times, nudge = series.times[spread_evenly(len(series.times), 32 * len(velocity))], 1e-6 * np.linalg.norm(velocity)
    turned = chart.unchecked.to_tangent(velocity + nudge * np.eye(velocity.size).reshape(-1, *velocity.shape))
    ends = metric.unchecked.exp(combine((times - line.time) / deviation, turned.swapaxes(0, 1)), line.point)
    fitted = line.at(metric, times)
    fields = safe_log(metric, ends, fitted[:, None]) / nudge
    squares, axes = np.linalg.eigh(gram_matrix(metric, fields, fitted).mean(axis=0))
    return ((axes / np.sqrt(np.maximum(squares, 1e-8))) @ axes.T).dot


def squared_speeds(metric: RiemannianMetric, line: Line) -> Array:
    return abs(metric.unchecked.inner_product(line.velocity, line.velocity, line.point))


def _at_speed(metric: RiemannianMetric, line: Line | None, slopes: Array) -> Line | None:
    """A chart distorts speeds a little away from its base, which over many turns would outweigh the step itself."""
    if line is None or not (squares := squared_speeds(metric, line)).min() > 0:
        return line
    factors = np.sqrt(np.vecdot(slopes, slopes) / squares)
    return line._replace(velocity=per_item(factors, line.point.shape) * line.velocity)


def _gradient(chart: Chart, series: Series, line: Line, nudge: float) -> tuple[Array, Array]:
    """For the point and the velocities, from K a tick before and after the line's own time. `nudge` is the share of the
    residuals by which the geodesics are turned aside."""
    metric, shape = chart.metric, line.point.shape
    by_point, by_velocity = np.zeros(chart.dim), np.zeros((len(line.time), chart.dim))
    for run in _runs(series):
        times, weights = series.times[run], series.weights[run]
        offsets = times - line.time
        lengths = np.sqrt(np.einsum("nk,nk->n", offsets, offsets))
        outwards = offsets / np.maximum(lengths, 1e-150)[:, None]
        fitted, neighbours = line.at(metric, np.stack([times, times - line.tick * outwards]))
        residuals, chords = safe_log(metric, np.stack([series.points[run], neighbours]), fitted)
        turned = np.multiply.outer(nudge * _SIGNS, residuals) - chords / line.tick
        durations = (line.tick * _SIGNS)[:, None, None] - lengths
        coords = chart.unchecked.to_coords(metric.unchecked.exp(per_item(durations, shape) * turned, fitted))
        after, before = coords[:, 0] - coords[:, 1]
        by_point += weights @ (before - after)
        by_velocity += (weights * outwards.T) @ (after + before)
    return by_point / (4 * nudge * line.tick), by_velocity / (4 * nudge)


def _runs(series: Series) -> list[slice]:
    return spans(len(series.times), 100_000 // series.points[0].size)
