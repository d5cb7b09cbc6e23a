"""The search for means when the samples come in chunks: each pass is a sum of their moments."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from geodesica._chunks import add
from geodesica._typing import Array
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.means.restarts import Whole, restart_points, spreads
from geodesica.metrics.core.means.search import MeanResult, Search, warn_unless_converged
from geodesica.metrics.core.metric import RiemannianMetric
from geodesica.metrics.core.working_chart import Hessian, Moments, WorkingChart

_LARGEST_HESSIAN = 100
_LEAST_BEND = 1e-3

Statistic = Callable[[Array, Array, Array | None], tuple[Array, ...]]
"""Of a chunk's valid points, its weights, and its group numbers or None if there is one group."""
Total = Callable[[Statistic, Callable[..., tuple[Array, ...]]], tuple[Array, ...]]
"""Combines a statistic over all chunks."""


class _Sums(NamedTuple):
    """Weighted sums over the samples of each group."""

    weight: Array
    squares: Array
    coords: Array
    hessian: Array
    """Zero unless the chart gives it as a matrix, and NaN if the exact one is not to be had."""
    reach: Array

    def join(self, other: "_Sums") -> "_Sums":
        return _Sums(*map(np.add, self, other))._replace(reach=np.maximum(self.reach, other.reach))


def find_chunked_means(
    metric: RiemannianMetric,
    total: Total,
    subsample: tuple[Array, Array, Array],
    starts: Array,
    tol: float,
    max_iter: int,
    size: int = 0,
) -> tuple[MeanResult, Array]:
    """The mean of each group, and its total weight. A group without weight keeps its start.

    `subsample` holds a few of the points, with their weights and groups. Given the `size`, the number of all the
    samples, a minimum that may be only local is compared with others, as it is in memory.
    """
    search = _ChunkedSearch(metric, max_iter, total, subsample, len(starts), size)
    groups, ones = np.arange(len(starts))[None], np.ones((1, 1))
    known = [metric.mean_from_sums(partial(search.group_total, group)) for group in range(len(starts) if size else 0)]
    if known:
        starts = np.stack([start if own is None else own for start, own in zip(starts, known, strict=True)])
    with np.errstate(all="ignore"):
        result, _ = search.descend(groups, ones, starts, tol)
        for group, own in enumerate(known):
            if own is None and search.is_doubtful(group, result):
                search.restart(groups, ones, result, np.array([group]), tol)
    warn_unless_converged(result, len(starts) > 1)
    return result, search.weights


def _chart(metric: RiemannianMetric, base: Array) -> WorkingChart:
    """Where a basis is cheap it is worth having, for the sake of a Hessian."""
    chart = metric.working_chart(base)
    return chart if chart.is_orthonormal or metric.manifold.dim > _LARGEST_HESSIAN else metric.chart(base)


def _chunk_sums(
    metric: RiemannianMetric,
    lean: bool,
    groups: Array,
    bases: Array,
    points: Array,
    weights: Array,
    codes: Array | None,
) -> _Sums:
    """`lean` spares a Hessian that could not be summed."""
    parts = []
    for group, base in zip(groups, bases, strict=True):
        own, shares = points, weights
        if codes is not None:
            rows = np.flatnonzero(codes == group)
            own, shares = points.take(rows, axis=0), weights.take(rows)
        found = Moments(np.zeros(1), np.zeros((1, 1)), reach=0.0)
        if weight := shares.sum():
            chart = _chart(metric, base)
            found = (WorkingChart if lean else type(chart)).moments(chart, own[:, None], shares[:, None] / weight)
            if isinstance(found.hessian, np.ndarray) and not found.is_exact and isinstance(chart, Chart):
                # Made positive chunk by chunk, the Hessians would add up to far too much.
                exact = chart.hessian(chart.unchecked.to_coords(own), shares / weight)
                found = found._replace(hessian=exact[None], is_exact=True)
        hessian = found.hessian if isinstance(found.hessian, np.ndarray) else np.zeros((1, 1, 1))
        sums = (
            weight * part[0] for part in (found.variance, found.mean, hessian if found.is_exact else hessian * np.nan)
        )
        parts.append((weight, *sums, np.max(found.reach)))
    return _Sums(*(np.stack(np.broadcast_arrays(*column)) for column in zip(*parts, strict=True)))


def _of_group(
    statistic: Callable[..., tuple[Array, ...]], group: int, points: Array, weights: Array, codes: Array | None
) -> tuple[Array, ...]:
    rows = np.flatnonzero(weights if codes is None else weights * (codes == group))
    return statistic(points[rows], weights[rows])


def _squares(metric: RiemannianMetric, candidates: Array, points: Array, weights: Array) -> tuple[Array]:
    if not len(points):
        return (np.zeros(candidates.shape[:2]),)
    return (spreads(metric, points[:, None], weights[:, None], candidates, 2) ** 2,)


class _ChunkedSearch(Search):
    """Where a search passes points, this one has the (1, B) numbers of the groups instead."""

    def __init__(
        self, metric: RiemannianMetric, max_iter: int, total: Total, subsample: tuple[Array, ...], count: int, size: int
    ) -> None:
        super().__init__(metric, max_iter)
        self.total, self.subsample, self.chart_at, self.may_stride = total, subsample, partial(_Charts, self), True
        self.weights, self.least_variances = np.zeros(count), np.full(count, np.nan)
        self.size = size

    def part(self, group: int) -> tuple[Array, Array]:
        """The group's points (n, 1, *point_shape) in the subsample, and their weights (n, 1)."""
        points, weights, codes = self.subsample
        rows = np.flatnonzero((codes == group) & (weights > 0))
        return points[rows, None], weights[rows, None] / weights[rows].sum()

    def group_total(self, group: int, statistic: Callable[..., tuple[Array, ...]]) -> tuple[Array, ...]:
        return self.total(partial(_of_group, statistic, group), add)

    def is_doubtful(self, group: int, result: MeanResult) -> bool:
        if self.metric.injectivity_radius == np.inf or not result.variance[group] > 0:
            return False
        found, part = MeanResult(*(column[group, None] for column in result)), self.part(group)
        reach = self.metric.working_chart(found.mean).moments(*part).reach + np.zeros(1)
        return not self.metric.is_global_mean(*part, found, reach)[0]

    def restart_points(self, points: Array, weights: Array, means: Array, spread: Array) -> Array:
        group = points.item()

        def whole_spreads(candidates: Array) -> Array:
            (squares,) = self.group_total(group, partial(_squares, self.metric, candidates))
            return np.sqrt(squares / self.weights[group])

        part = self.part(group)
        whole = Whole(self.size * len(part[0]) / len(self.subsample[0]), whole_spreads)
        return restart_points(self.metric, *part, means, spread, whole=whole)

    def refuse(self, points: Array, bases: Array) -> None:
        super().refuse(self.subsample[0][:, None], bases)

    def rounding_floor(self, points: Array, weights: Array, bases: Array) -> Array:
        some = self.subsample[0]
        return super().rounding_floor(some[:, None], np.full((1, 1), 1 / len(some)), bases)


class _Charts(WorkingChart):
    """One chart for each group, built as the chunks build theirs, so that the axes agree."""

    def __init__(self, search: _ChunkedSearch, bases: Array) -> None:
        super().__init__(search.metric, bases)
        self.search, self.charts = search, [_chart(search.metric, base) for base in bases]

    def to_coords(self, points: Array) -> Array:
        return np.concatenate([chart.unchecked.to_coords(points[k, None]) for k, chart in enumerate(self.charts)])

    def from_coords(self, coords: Array) -> Array:
        return np.concatenate([chart.step(np.nan_to_num(coords[k, None])) for k, chart in enumerate(self.charts)])

    def inner_product(self, a: Array, b: Array) -> Array:
        products = [chart.inner_product(a[..., k, None, :], b[k, None]) for k, chart in enumerate(self.charts)]
        return np.concatenate(products, axis=-1)

    def moments(self, points: Array, weights: Array) -> Moments:
        search, groups = self.search, np.broadcast_to(points[0], len(self.charts))
        trial = self.charts[0].moments(search.subsample[0][:1, None], np.ones((1, 1)))
        origin, lean = np.zeros(trial.mean.shape), callable(trial.hessian)
        if self.charts[0].is_flat and np.isfinite(search.least_variances[groups]).all():  # the first step was exact
            return Moments(search.least_variances[groups], origin.repeat(len(groups), axis=0))
        sums = _Sums(*search.total(partial(_chunk_sums, self.metric, lean, groups, self.base_point), _Sums.join))
        totals = np.where(sums.weight > 0, sums.weight, 1.0)
        variance, mean = sums.squares / totals, sums.coords / totals[:, None] + origin
        search.weights[groups] = sums.weight
        search.least_variances[groups] = np.maximum(variance - self.inner_product(mean, mean), 0)
        if np.isfinite(sums.hessian).all() and sums.hessian.any(axis=(1, 2)).all():
            values, axes = np.linalg.eigh(hessian := sums.hessian / totals[:, None, None])
            if values.min() >= _LEAST_BEND:
                return Moments(variance, mean, hessian, sums.reach)
            positive = (axes * np.clip(abs(values), _LEAST_BEND, 1)[:, None]) @ axes.mT  # or the step would climb
            return Moments(variance, mean, positive, is_exact=False)
        estimates = [self._estimate(chart, group) for chart, group in zip(self.charts, groups, strict=True)]
        if all(estimate is None for estimate in estimates):
            return Moments(variance, mean)

        def times(rows: Array) -> Array:
            return np.concatenate([_times(estimate, rows[k, None]) for k, estimate in enumerate(estimates)])

        return Moments(variance, mean, times, is_exact=False)

    def _estimate(self, chart: WorkingChart, group: int) -> Hessian | None:
        """The Hessian of the subsample, if it is positive. Its error only slows the search, by a pass or so."""
        points, weights = (column[:, 0] for column in self.search.part(group))
        if chart.is_flat or not len(points):
            return None
        if type(chart).moments is not WorkingChart.moments:
            return chart.moments(points[:, None], weights[:, None]).hessian
        if not isinstance(chart, Chart) or chart.dim > _LARGEST_HESSIAN:
            return None
        some = slice(None, None, len(points) * chart.dim // 50_000 + 1)
        hessian = chart.hessian(chart.unchecked.to_coords(points[some]), weights[some] / weights[some].sum())
        return hessian[None] if np.isfinite(hessian).all() and np.linalg.eigvalsh(hessian)[0] > 0 else None


def _times(hessian: Hessian | None, row: Array) -> Array:
    return row if hessian is None else hessian(row) if callable(hessian) else row @ hessian[0]
