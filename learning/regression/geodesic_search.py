"""The lowest of the minima that the starts of a geodesic regression lead to."""

import math

import numpy as np

from geodesica._typing import Array
from geodesica.learning.regression.geodesic_descent import Descent, Line, Series, descend
from geodesica.learning.regression.geodesic_start import ChartFit, beats_any_constant, line_from_mean, line_on_manifold
from geodesica.learning.regression.winding import winding_line
from geodesica.metrics import RiemannianMetric


def best_line(metric: RiemannianMetric, series: Series, columns: Array, tol: float, max_iter: int) -> Descent:
    """`series.times @ columns` are the predictors as they were given. The result is no worse than a constant."""
    fit = ChartFit.of(metric, series)
    wraps = fit.may_wind()
    if len(columns) == 1:
        starts = [line] if (line := winding_line(metric, series, fit, wraps)) else []
    else:
        starts = [line for column in columns.T if (line := _winding_with(metric, series, column, wraps))]
    if not starts and fit.is_exact(series) and (line := fit.line(0.5 * fit.deviation) or fit.line()):
        return Descent(line, series.weights @ np.vecdot(fit.residuals, fit.residuals), 1, True)
    if not starts or len(columns) > 1:
        starts.append(line_on_manifold(metric, series, fit))
    runs = [descend(metric, series, start, tol, max_iter) for start in starts]
    best = min(runs, key=lambda run: run.cost)
    if best.converged and beats_any_constant(metric, series, best.cost):
        return best
    line, cost = line_from_mean(metric, series)
    if best.converged and best.cost <= cost:
        return best
    return min(descend(metric, series, line, tol, max_iter), best, key=lambda run: run.cost)


def _winding_with(metric: RiemannianMetric, series: Series, column: Array, wraps: bool) -> Line | None:
    """The line that winds with one combination of the predictors alone, if there is one."""
    if metric.injectivity_radius == math.inf:
        return None
    column = column / np.linalg.norm(column)
    times = series.times @ column[:, None]
    single = series._replace(times=times).part(times[:, 0].argsort(kind="stable"))
    # Whitening has parted equal values, as of a group's indicator, by rounding. That would pass for a burst of motion.
    apart = np.diff(single.times[:, 0], prepend=-math.inf) > 1e-9 * np.ptp(times)
    single = single._replace(times=single.times[apart][apart.cumsum() - 1])
    if (line := winding_line(metric, single, ChartFit.of(metric, single), wraps)) is None:
        return None
    time = series.moments()[0]
    line = descend(metric, single, line, 1e-4, 50).line
    return Line(time, line.point, np.multiply.outer(column, line.velocity[0]), line.tick)
