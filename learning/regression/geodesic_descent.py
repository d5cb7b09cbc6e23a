"""Least squares of distances from a geodesic, with nothing but exp, log and the inner product.

The gradient comes from Jacobi fields. For each sample, let K vanish at its fitted point, with the residual as its
derivative there. Jacobi's equation is self-adjoint, so the sum of these fields gives the gradient: −K′(0) for the point
at time 0, and K(0) for the velocity. A field is a difference of two geodesics, whatever the dimension.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import LbfgsInvHessProduct

from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array
from geodesica.manifolds.arrays import per_item
from geodesica.metrics import RiemannianMetric
from geodesica.metrics.core.basis import gram_matrix
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.logs import safe_log
from geodesica.metrics.core.means.subsample import spread_evenly

_SIGNS = np.array([1.0, -1.0])


class Series(NamedTuple):
    """Valid points in order of time, with positive weights that sum to 1. Not all times are equal."""

    times: Array
    points: Array
    weights: Array

    def part(self, rows: Array) -> "Series":
        return Series(self.times[rows], self.points[rows], self.weights[rows] / self.weights[rows].sum())

    def moments(self) -> tuple[float, float]:
        """The mean time and the standard deviation."""
        mean = float(self.weights @ self.times)
        return mean, math.sqrt(self.weights @ (self.times - mean) ** 2)


class Line(NamedTuple):
    """The geodesic that passes `point` at `time`. Within a `tick` of time, it is far from reaching a cut locus."""

    time: float
    point: Array
    velocity: Array
    tick: float

    def at(self, metric: RiemannianMetric, times: Array | float) -> Array:
        """Off the manifold, or NaN, where the geodesic has left it."""
        return metric.unchecked.exp(per_item(times - self.time, self.point.shape) * self.velocity, self.point)

    def through(self, metric: RiemannianMetric, time: float) -> "Line":
        """The same geodesic, described at another time."""
        tick = math.copysign(self.tick, self.time - time)
        point, neighbour = metric.manifold.validate(self.at(metric, time + np.array([0, tick])))
        return Line(time, point, safe_log(metric, neighbour, point) / tick, self.tick)


def line_between(metric: RiemannianMetric, ends: Array, time: float, tick: float) -> Line | None:
    """The geodesic that is at the two `ends` at `time` and a `tick` later, if they are points."""
    if not metric.manifold.belongs(ends).all():
        return None
    point, neighbour = metric.manifold.validate(ends)
    return Line(time, point, safe_log(metric, neighbour, point) / tick, tick)


def mean_square(metric: RiemannianMetric, series: Series, line: Line | None) -> float:
    """The weighted mean of the squared residuals, or infinity if the geodesic leaves the manifold."""
    if line is None or not metric.manifold.belongs(line.at(metric, series.times[[0, -1]])).all():
        return math.inf
    total = 0.0
    for run in _runs(series):
        fitted = line.at(metric, series.times[run])
        total += series.weights[run] @ metric.unchecked.squared_dist(series.points[run], fitted)
    return total if total >= 0 else math.inf


def descend(metric: RiemannianMetric, series: Series, line: Line, tol: float, max_iter: int) -> tuple[Line, float, int]:
    """L-BFGS from a line on the manifold. The unknowns are scaled so that the first step is exact in flat space.

    Return the best line, its `mean_square`, and the number of iterations: max_iter + 1 if they did not suffice.
    """
    (middle, deviation), cost = series.moments(), mean_square(metric, series, line)
    line = line if line.time == middle else line.through(metric, middle)
    length = float(np.sqrt(metric.inner_product(line.velocity, line.velocity, line.point)) * np.ptp(series.times))
    resolution = float(metric.resolution(line.point)) + 4e-16 * length
    chart, record, stalls, gradient = None, math.inf, 0, np.empty(0)
    moves: list[Array] = []
    changes: list[Array] = []
    for n_iter in range(1, max_iter + 1):
        if not cost:
            return line, cost, n_iter
        if chart is None:
            chart, moves, changes = metric.chart(line.point), [], []
            unknowns = np.stack([np.zeros(chart.dim), deviation * chart.unchecked.from_tangent(line.velocity)])
            stretch = _velocity_stretch(chart, series, line, deviation)
        rms = math.sqrt(cost)
        field = _jacobi_sum(chart, series, line, min(1.0, 2 * (resolution / rms) ** 0.25) or 1e-4)
        previous, gradient = gradient, np.concatenate([-field[1], stretch(field[0]) / deviation])
        if moves:
            changes.append(gradient - previous)
            if not moves[-1] @ changes[-1] > 0:
                del moves[-1], changes[-1]
        step = -(LbfgsInvHessProduct(np.array(moves), np.array(changes)).matvec(gradient) if moves else gradient)
        slope, noise = float(np.linalg.norm(gradient)), 1e-14 * cost + 4 * rms * resolution
        # Once the gain drowns in rounding, only a shrinking gradient shows progress.
        stalls = stalls + 1 if -step @ gradient < noise and slope > 0.7 * record else 0
        record = min(record, slope)
        least = tol * rms + resolution
        if stalls >= 2 or np.linalg.norm(step) <= least:
            return line, cost, n_iter
        while np.linalg.norm(step) > least:
            point, velocity = unknowns[0] + step[: chart.dim], unknowns[1] + stretch(step[chart.dim :])
            ends = chart.unchecked.from_coords(np.stack([point, point + line.tick / deviation * velocity]))
            trial = _at_speed(metric, line_between(metric, ends, middle, line.tick), math.hypot(*velocity) / deviation)
            if trial is not None and (trial_cost := mean_square(metric, series, trial)) <= cost + noise:
                break
            step /= 2
        else:
            if not unknowns[0].any() or slope**2 < noise:
                return line, cost, n_iter
            chart = None  # the longer the geodesic, the sooner a chart that it has moved away from misleads
            continue
        line, cost, unknowns = trial, trial_cost, np.stack([point, velocity])
        moves.append(step)
        if point @ point > 0.1 * cost:  # the gradient is only right near the chart's base
            chart = None
    return line, cost, max_iter + 1


def _velocity_stretch(chart: Chart, series: Series, line: Line, deviation: float) -> Callable[[Array], Array]:
    """The symmetric map after which a unit change of velocity, in any direction, moves the fitted points equally far.

    Geodesics that wind meet again and again, so a sideways change does far less than in flat space.
    """
    metric, velocity = chart.metric, deviation * chart.unchecked.from_tangent(line.velocity)
    if chart.contains(velocity) or chart.leaves_manifold(velocity):
        return np.positive
    times, nudge = series.times[spread_evenly(len(series.times), 32)], 1e-6 * np.linalg.norm(velocity)
    turned = chart.unchecked.to_tangent(velocity + nudge * np.eye(chart.dim))
    durations = per_item((times[:, None] - line.time) / deviation, line.point.shape)
    fitted = line.at(metric, times)
    fields = safe_log(metric, metric.unchecked.exp(durations * turned, line.point), fitted[:, None]) / nudge
    squares, axes = np.linalg.eigh(gram_matrix(metric, fields, fitted).mean(axis=0))
    return ((axes / np.sqrt(np.maximum(squares, 1e-8))) @ axes.T).dot


def _at_speed(metric: RiemannianMetric, line: Line | None, speed: float) -> Line | None:
    """A chart distorts speeds a little away from its base, which over many turns would outweigh the step itself."""
    if line is None or not (square := float(metric.inner_product(line.velocity, line.velocity, line.point))) > 0:
        return line
    return line._replace(velocity=speed / math.sqrt(square) * line.velocity)


def _jacobi_sum(chart: Chart, series: Series, line: Line, nudge: float) -> Array:
    """K and K′ at the line's own time, from K a tick before and after. `nudge` is the share of the residuals by which
    the geodesics are turned aside."""
    metric, shape = chart.metric, line.point.shape
    sums = np.zeros((2, chart.dim))
    for run in _runs(series):
        times = series.times[run]
        inwards = np.copysign(line.tick, line.time - times)
        fitted, neighbours = line.at(metric, np.stack([times, times + inwards]))
        residuals, chords = safe_log(metric, np.stack([series.points[run], neighbours]), fitted)
        turned = chords / per_item(inwards, shape) + np.multiply.outer(nudge * _SIGNS, residuals)
        durations = (line.time + line.tick * _SIGNS)[:, None, None] - times
        ends = metric.unchecked.exp(per_item(durations, shape) * turned, fitted)
        coords = chart.unchecked.to_coords(ends)
        sums += series.weights[run] @ (coords[:, 0] - coords[:, 1])
    return np.stack([sums[0] + sums[1], (sums[0] - sums[1]) / line.tick]) / (4 * nudge)


def _runs(series: Series) -> list[slice]:
    return spans(len(series.times), 100_000 // series.points[0].size)
