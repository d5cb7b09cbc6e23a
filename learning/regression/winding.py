"""Starts for a regression on one predictor whose data may wind round, between neighbours or unseen in the gaps."""

import math
from collections.abc import Iterator

import numpy as np

from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array
from geodesica.learning.regression.geodesic_descent import Line, Series, descend, mean_square, squared_speeds
from geodesica.learning.regression.geodesic_start import ChartFit, line_on_manifold
from geodesica.manifolds.arrays import per_item
from geodesica.metrics import RiemannianMetric
from geodesica.metrics.core.logs import safe_log
from geodesica.metrics.core.means.subsample import spread_evenly

_WINDOW_SAMPLES = 200
_ANCHORS = (0.5, 0.25, 0.75, 0.375, 0.625)  # as shares of the samples
_EVIDENCE = 8.0  # the gain in log likelihood that makes winding more than a way of fitting the noise
_GAP = 0.25  # the share of the longest step in time from which a step parts two bursts
_MOST_SPEEDS, _BEST_SPEEDS = 1024, 3


def winding_line(metric: RiemannianMetric, series: Series, fit: ChartFit, wraps: bool) -> Line | None:
    """None if the data give no sign of winding. `wraps` says whether the residuals in a chart do."""
    line = _followed_line(metric, series, fit) if wraps else None
    if metric.injectivity_radius == math.inf:
        return line
    return _across_gaps(metric, series, fit, line) or line


def _followed_line(metric: RiemannianMetric, series: Series, fit: ChartFit) -> Line:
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
    for rows in _windows(series.times[:, 0], anchor):
        window = series.part(rows)
        stages.append((window, ChartFit.of(metric, window)))
        if len(stages) > 1 and not stages[-1][1].may_wind():
            break
    followed = None
    for window, fit in reversed(stages):
        line, cost, *_ = descend(metric, window, line_on_manifold(metric, window, fit), 1e-2, 3)
        if followed is not None and mean_square(metric, window, followed) < 4 * cost:
            followed, followed_cost, *_ = descend(metric, window, followed, 1e-2, 3)
            if followed_cost < cost * _handicap(metric, window, followed):
                line = followed
        followed = line
    assert followed is not None
    return followed


def _handicap(metric: RiemannianMetric, window: Series, line: Line) -> float:
    """A geodesic that winds unseen between samples can come near to any points, so it has to do clearly better."""
    chart = metric.chart(line.point)
    if chart.contains(np.diff(window.times[:, 0]).max() * chart.unchecked.from_tangent(line.velocity[0])):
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


def _across_gaps(metric: RiemannianMetric, series: Series, fit: ChartFit, slow: Line | None) -> Line | None:
    """Whole turns between bursts of samples leave no trace but the speed within the bursts, so start from that."""
    times, weights = series.times[:, 0], series.weights
    steps = np.diff(times)
    parts = steps > _GAP * steps.max()
    if parts.all():
        return None
    bursts = np.concatenate([[0], parts.cumsum()])
    offsets = times - times[bursts.searchsorted(bursts)]
    offsets -= (np.bincount(bursts, weights * offsets) / np.bincount(bursts, weights))[bursts]
    if not (spreads := np.bincount(bursts, weights * offsets**2)).any():
        return None
    rows = np.flatnonzero(bursts == spreads.argmax())
    burst = series.part(rows)
    own = ChartFit.of(metric, burst)
    local = winding_line(metric, burst, own, own.may_wind()) or line_on_manifold(metric, burst, own)
    squares = metric.unchecked.squared_dist(series.points[:-1][~parts], series.points[1:][~parts])
    margin = 4 * math.sqrt(squares.mean() / (2 * own.chart.dim * len(rows))) / own.deviation  # in standard errors
    speed = math.sqrt(squared_speeds(metric, local)[0])
    if (cut := _cut_distance(metric, local, 2 * (speed + margin) * steps.max())) is None:
        return None
    local = local._replace(tick=max(local.tick, 0.1 * cut / (speed + margin)))  # a short one would cost digits

    slow, least, *_ = descend(metric, series, slow or line_on_manifold(metric, series, fit), 1e-2, 5)
    followed = local
    for window in reversed(list(_windows(times, rows[len(rows) // 2]))):
        if times[window[0]] < times[rows[0]] or times[window[-1]] > times[rows[-1]]:
            followed = _refined(metric, series.part(window), followed) or followed
    # One burst may be too short to count the turns. All together can, and any count keeps to much the same track.
    few = series.part(spread_evenly(len(times), _WINDOW_SAMPLES))
    starts = _other_speeds(metric, few, local, speed, margin)
    if metric.manifold.belongs(slow.at(metric, own.time)):
        track = slow.through(metric, own.time)
        starts += [line for sign in (1, -1) for line in _other_speeds(metric, few, track, sign * speed, margin)]
    starts.sort(key=lambda line: mean_square(metric, few, line))
    lines = [line for start in (followed, *starts[:_BEST_SPEEDS]) if (line := _refined(metric, series, start))]
    best = min(lines, key=lambda line: mean_square(metric, series, line), default=slow)
    # A fast line can pass through any few bursts, so the motion within them must speak for it.
    freedom = np.count_nonzero(~parts) * own.chart.dim
    within = [_scatter_within(metric, series, bursts, line) for line in (best, slow)]
    is_seen = within[0] < within[1] * math.exp(-(2 * _EVIDENCE + own.chart.dim) / freedom)
    return best if is_seen and mean_square(metric, series, best) < least else None


def _refined(metric: RiemannianMetric, series: Series, line: Line) -> Line | None:
    return descend(metric, series, line, 1e-2, 4).line if mean_square(metric, series, line) < math.inf else None


def _cut_distance(metric: RiemannianMetric, line: Line, most: float) -> float | None:
    """How far the line stays shortest, within a factor of two. None if it meets no cut locus within `most`."""
    chart = metric.chart(line.point)
    slope, lengths = chart.unchecked.from_tangent(line.velocity[0]), most * 0.5 ** np.arange(40)
    if not slope.any() or chart.contains(most * (direction := slope / np.linalg.norm(slope))):
        return None
    inside = chart.contains(probes := np.outer(lengths, direction))
    return None if chart.leaves_manifold(probes[~inside]).all() else float(lengths[inside.argmax()])


def _other_speeds(metric: RiemannianMetric, series: Series, line: Line, speed: float, margin: float) -> list[Line]:
    """The line at the speeds, within `margin` of this one, that fit better than their neighbours. The best few."""
    offsets = series.times[:, 0] - line.time[0]
    reach = abs(offsets).max()
    if (cut := _cut_distance(metric, line, 2 * (abs(speed) + margin) * reach)) is None:
        return []
    step, direction = cut / (4 * reach), line.velocity / math.sqrt(squared_speeds(metric, line)[0])
    count = min(math.ceil(margin / step), _MOST_SPEEDS)
    speeds, costs = speed + step * np.arange(-count, count + 1), np.full(2 * count + 3, np.inf)
    for run in spans(len(speeds), 500_000 // series.points.size):
        vectors = per_item(np.outer(speeds[run], offsets), line.point.shape) * direction[0]
        fitted = metric.unchecked.exp(vectors, line.point)
        if metric.manifold.belongs(fitted[:, [0, -1]]).all():
            costs[1:-1][run] = metric.unchecked.squared_dist(series.points, fitted) @ series.weights
    dips = np.flatnonzero((costs[1:-1] < costs[:-2]) & (costs[1:-1] <= costs[2:]))
    best = speeds[dips[costs[dips + 1].argsort()[:_BEST_SPEEDS]]]
    return [Line(line.time, line.point, own * direction, min(line.tick, 0.25 * cut / abs(own))) for own in best if own]


def _scatter_within(metric: RiemannianMetric, series: Series, bursts: Array, line: Line) -> float:
    """The mean square of the residuals about their average in each burst."""
    firsts, shape = np.flatnonzero(np.diff(bursts, prepend=-1)), line.point.shape
    bases, weights = series.points[firsts[bursts]], series.weights
    residuals = np.subtract(*safe_log(metric, np.stack([series.points, line.at(metric, series.times)]), bases))
    shares = per_item(weights / np.bincount(bursts, weights)[bursts], shape)
    residuals -= np.add.reduceat(shares * residuals, firsts)[bursts]
    return float(weights @ metric.unchecked.inner_product(residuals, residuals, bases))
