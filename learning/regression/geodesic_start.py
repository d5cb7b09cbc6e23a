"""Where a geodesic regression starts: a straight line in a chart, or one followed outwards if the data wind round."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from geodesica._typing import Array
from geodesica.learning.regression.geodesic_descent import (
    Line,
    Series,
    descend,
    line_between,
    mean_square,
)
from geodesica.metrics import RiemannianMetric
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.means.subsample import spread_evenly

_TICK = 0.03  # in standard deviations of time
_WINDOW_SAMPLES = 200
_ANCHORS = (0.5, 0.25, 0.75, 0.375, 0.625)  # as shares of the samples
_EVIDENCE = 8.0  # the gain in log likelihood that makes winding more than a way of fitting the noise


class ChartFit(NamedTuple):
    """Ordinary least squares on coordinates."""

    chart: Chart
    residuals: Array
    time: float
    deviation: float
    centre: Array
    slope: Array

    @classmethod
    def of(cls, metric: RiemannianMetric, series: Series) -> "ChartFit":
        time, deviation = series.moments()
        middle = int(np.searchsorted(series.times, time))
        near = series.points[max(middle - 4, 0) : middle + 4]
        chart = metric.chart(
            near[np.nansum(metric.unchecked.pairwise_dist(near, None), axis=1).argmin()]
        )  # not an outlier
        coords = np.nan_to_num(chart.unchecked.to_coords(series.points))
        centre = series.weights @ coords
        slope = (series.weights * (series.times - time)) @ (coords - centre) / deviation**2
        return cls(chart, coords - centre - np.outer(series.times - time, slope), time, deviation, centre, slope)

    def line(self, tick: float | None = None) -> Line | None:
        tick = tick or _TICK * self.deviation
        ends = self.chart.unchecked.from_coords(np.stack([self.centre, self.centre + tick * self.slope]))
        return line_between(self.chart.metric, ends, self.time, tick)

    def is_exact(self, series: Series) -> bool:
        """Whether the residuals in the chart are the true ones, as they are in flat space."""
        rows = spread_evenly(len(series.times), _WINDOW_SAMPLES)
        fitted, metric = self.centre + np.outer(series.times[rows] - self.time, self.slope), self.chart.metric
        try:
            true = np.sqrt(metric.unchecked.squared_dist(series.points[rows], self.chart.unchecked.from_coords(fitted)))
        except ValueError:  # the metric does not measure off its manifold
            return False
        error = abs(true - np.linalg.norm(self.residuals[rows], axis=1)).max()
        return bool(error <= 1e-12 * (true.max() + abs(fitted).max()) + 10 * metric.resolution(self.chart.base_point))

    def may_wind(self) -> bool:
        """Whether some residuals reach well towards a cut locus, as those of samples that wrap round do."""
        farthest = np.vecdot(self.residuals, self.residuals).argmax()
        probes = 2.5 * self.residuals[np.append(spread_evenly(len(self.residuals), 16), farthest)]
        beyond = ~self.chart.contains(probes)
        return bool(beyond.any() and not self.chart.leaves_manifold(probes[beyond]).all())


def line_on_manifold(metric: RiemannianMetric, series: Series, fit: ChartFit) -> Line:
    """The chart's line, slowed down if it runs off the manifold."""
    for slowing in 0.5 ** np.arange(10):
        line = fit._replace(slope=slowing * fit.slope).line()
        if line is not None and metric.manifold.belongs(line.at(metric, series.times[[0, -1]])).all():
            return line
    return Line(fit.time, fit.chart.base_point, np.zeros_like(fit.chart.base_point), _TICK * fit.deviation)


def winding_line(metric: RiemannianMetric, series: Series, fit: ChartFit) -> Line:
    """Follow the data outwards from one time after another, until a geodesic fits far better than the chart's line.

    One start is not enough, because noise or a gap among its few neighbours can mislead it for good.
    """
    goal = 0.25 * series.weights @ np.vecdot(fit.residuals, fit.residuals)
    best, lowest = None, math.inf
    for anchor in dict.fromkeys(int(share * len(series.times)) for share in _ANCHORS):
        line = _follow_outwards(metric, series, anchor)
        cost = mean_square(metric, series, line) / _handicap(metric, series, line)
        if best is None or cost < lowest:
            best, lowest = line, cost
        if lowest <= goal:
            break
    assert best is not None
    return best


def _follow_outwards(metric: RiemannianMetric, series: Series, anchor: int) -> Line:
    """Fit ever longer stretches of time, each from the last one's geodesic unless a fresh start does better."""
    stages = []
    for rows in _windows(series.times, anchor):
        window = series.part(rows)
        stages.append((window, ChartFit.of(metric, window)))
        if len(stages) > 1 and not stages[-1][1].may_wind():
            break
    followed = None
    for window, fit in reversed(stages):
        line, cost, _ = descend(metric, window, line_on_manifold(metric, window, fit), 1e-2, 3)
        if followed is not None and mean_square(metric, window, followed) < 4 * cost:
            followed, followed_cost, _ = descend(metric, window, followed, 1e-2, 3)
            if followed_cost < cost * _handicap(metric, window, followed):
                line = followed
        followed = line
    assert followed is not None
    return followed


def _handicap(metric: RiemannianMetric, window: Series, line: Line) -> float:
    """A geodesic that winds unseen between samples can come near to any points, so it has to do clearly better."""
    chart = metric.chart(line.point)
    if chart.contains(np.diff(window.times).max() * chart.unchecked.from_tangent(line.velocity)):
        return 1.0
    return math.exp(-2 * _EVIDENCE / (max(len(window.times) - 2, 1) * chart.dim))


def _windows(times: Array, middle: int) -> Iterator[Array]:
    """Indices of stretches about one sample, halving from all of them down to a pair of neighbours."""
    offsets = abs(times - times[middle])
    neighbour = np.where(offsets > 0, offsets, np.inf).argmin()
    radius, size = offsets.max(), 0
    while radius >= offsets[neighbour]:
        rows = np.flatnonzero(offsets <= radius)
        if len(rows) != size:
            inner = rows[1:-1]
            yield np.concatenate([rows[:1], inner[spread_evenly(len(inner), _WINDOW_SAMPLES)], rows[-1:]])
        size, radius = len(rows), radius / 2
    yield np.sort([middle, neighbour])
