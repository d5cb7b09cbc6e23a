"""Where a geodesic regression starts: a straight line in a chart, and never one that is worse than a constant."""

from typing import NamedTuple

import numpy as np

from geodesica._typing import Array
from geodesica.learning.regression.geodesic_descent import Line, Series, combine, line_in_chart, mean_square
from geodesica.metrics import RiemannianMetric
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.means.subsample import spread_evenly

_TICK = 0.03  # in standard deviations of time
_PROBES = 200


class ChartFit(NamedTuple):
    """Ordinary least squares on coordinates."""

    chart: Chart
    residuals: Array
    time: Array
    deviation: float
    centre: Array
    slope: Array

    @classmethod
    def of(cls, metric: RiemannianMetric, series: Series, base: Array | None = None) -> "ChartFit":
        """By default in the chart at a sample near the mean time that is no outlier."""
        time, deviation = series.moments()
        offsets = series.times - time
        if base is None:
            if len(time) == 1:
                middle = int(np.searchsorted(offsets[:, 0], 0))
                near = series.points[max(middle - 4, 0) : middle + 4]
            else:
                near = series.points[np.vecdot(offsets, offsets).argsort()[:8]]
            base = near[np.nansum(metric.unchecked.pairwise_dist(near, None), axis=1).argmin()]
        chart = metric.chart(base)
        coords = np.nan_to_num(chart.unchecked.to_coords(series.points))
        centre = series.weights @ coords
        slope = (series.weights * offsets.T) @ (coords - centre) / deviation**2
        return cls(chart, coords - centre - combine(offsets, slope), time, deviation, centre, slope)

    def line(self, tick: float | None = None) -> Line | None:
        return line_in_chart(self.chart, self.centre, self.slope, self.time, tick or _TICK * self.deviation)

    def is_exact(self, series: Series) -> bool:
        """Whether the residuals in the chart are the true ones, as they are in flat space."""
        rows = spread_evenly(len(series.times), _PROBES)
        fitted, metric = self.centre + combine(series.times[rows] - self.time, self.slope), self.chart.metric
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
        if line is not None and metric.manifold.belongs(line.at(metric, series.extremes())).all():
            return line
    base = fit.chart.base_point
    return Line(fit.time, base, np.zeros((len(fit.time), *base.shape)), _TICK * fit.deviation)


def beats_any_constant(metric: RiemannianMetric, series: Series, cost: float) -> bool:
    """A proof that needs no mean: two samples are, in all, at least as far from a point as from their midpoint."""
    half = len(series.times) // 2
    first, last = series.weights[:half], series.weights[: -half - 1 : -1]
    squares = metric.unchecked.squared_dist(series.points[:half], series.points[: -half - 1 : -1])
    return bool(cost <= (first * last / (first + last)) @ squares)


def line_from_mean(metric: RiemannianMetric, series: Series) -> tuple[Line, float]:
    """The line of the chart at the Fréchet mean, slowed down for as long as that helps, and its `mean_square`.

    There its slope is the way of steepest descent from the best constant.
    """
    mean = metric.fit_mean(series.points, series.weights, tol=1e-6)
    fit = ChartFit.of(metric, series, mean.mean)
    velocity = fit.chart.unchecked.to_tangent(fit.slope)
    best, least = Line(fit.time, mean.mean, 0 * velocity, _TICK * fit.deviation), float(mean.variance)
    for slowing in 0.5 ** np.arange(10):
        line = best._replace(velocity=slowing * velocity)
        if (cost := mean_square(metric, series, line)) < least:
            best, least = line, cost
        elif least < mean.variance:
            break
    return best, least
