"""The search for means when the samples come in chunks: each pass is a sum of their `Moments`."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from geodesica._typing import Array
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.means.search import MeanResult, descend, warn_unless_converged
from geodesica.metrics.core.means.variance import (
    Departure,
    Expansion,
    VarianceModel,
    newton_expansion,
    secant_curvature,
)
from geodesica.metrics.core.metric import RiemannianMetric


class Moments(NamedTuple):
    """Weighted sums over the samples of each group, in the chart at its base point."""

    weight: Array
    squares: Array
    coords: Array
    hessian: Array
    """Zero unless the chart gets it at little cost, and NaN if it cannot vouch for it."""


Statistic = Callable[[Array, Array, Array | None], tuple[Array, ...]]
"""Of a chunk's valid points, its weights, and its group numbers or None if there is one group."""


def find_summed_means(
    metric: RiemannianMetric,
    total: Callable[[Statistic], tuple[Array, ...]],
    subsample: tuple[Array, Array, Array],
    groups: Array,
    starts: Array,
    tol: float,
    max_iter: int,
) -> tuple[MeanResult, Array]:
    """The mean of each of `groups`, and its total weight. A group without weight keeps its start.

    `total` sums a statistic over all chunks. `subsample` are a few of the points, with their weights and groups.
    """
    model = _SummedModel(metric, total, subsample)
    with np.errstate(all="ignore"):
        result, _ = descend(model, groups[None], np.ones((1, 1)), starts, tol, max_iter)
    warn_unless_converged(result, len(groups) > 1)
    return result, np.array([model.weights[group] for group in groups])


def _chunk_moments(
    metric: RiemannianMetric, groups: Array, bases: Array, points: Array, weights: Array, codes: Array | None
) -> Moments:
    parts = []
    for group, base in zip(groups, bases, strict=True):
        own, shares = points, weights
        if codes is not None:
            rows = np.flatnonzero(codes == group)
            own, shares = points.take(rows, axis=0), weights.take(rows)
        squares, coords, hessian = metric.chart(base)._moments(own, shares) if len(shares) else (0.0, np.zeros(1), None)
        parts.append((shares.sum(), squares, coords, hessian if isinstance(hessian, np.ndarray) else np.zeros((1, 1))))
    return Moments(*(np.stack(np.broadcast_arrays(*column)) for column in zip(*parts, strict=True)))


class _SummedModel(VarianceModel):
    """Newton steps in charts. Where the search passes points, it has the (1, B) numbers of the groups instead."""

    may_stride = True

    def __init__(
        self, metric: RiemannianMetric, total: Callable[[Statistic], tuple[Array, ...]], subsample: tuple[Array, ...]
    ) -> None:
        super().__init__(metric)
        self.total, self.subsample = total, subsample
        self.weights: dict[int, float] = {}
        self.least_variances: dict[int, float] = {}

    def expand(self, points: Array, weights: Array, bases: Array, departure: Departure | None) -> Expansion:
        groups, charts = points[0], [self.metric.chart(base) for base in bases]
        if departure is not None and charts[0].is_flat:  # the first step was exact, and needs no pass to confirm it
            least = np.array([self.least_variances[group] for group in groups])
            return Expansion(least, np.zeros(len(groups)), np.zeros_like)
        sums = Moments(*self.total(partial(_chunk_moments, self.metric, groups, bases)))
        totals = np.where(sums.weight > 0, sums.weight, 1.0)
        variance, mean = sums.squares / totals, sums.coords / totals[:, None] + np.zeros(charts[0].dim)
        gradient_norm = np.linalg.norm(mean, axis=1)
        if departure is None and not np.isfinite(variance).all():
            raise ValueError(f"The distances between the points are not finite under {self.metric!r}. Check its log.")
        self.weights.update(zip(groups, sums.weight, strict=True))
        self.least_variances.update(zip(groups, np.maximum(variance - gradient_norm**2, 0), strict=True))
        exact = np.trace(sums.hessian, axis1=1, axis2=2) > 0
        if exact.all():
            return newton_expansion(variance, mean, sums.hessian / totals[:, None, None], 0.0, charts[0]._symmetry)

        def step(goal: Array) -> Array:
            steps = np.zeros(mean.shape)
            for k in np.flatnonzero(gradient_norm > goal):
                hessian = sums.hessian[k] / totals[k] if exact[k] else self._hessian(charts[k], groups[k])
                if hessian is not None:
                    stack = hessian if callable(hessian) else hessian[None]
                    steps[k] = newton_expansion(variance[k, None], mean[k, None], stack).step(goal[k, None])[0]
                if not steps[k] @ mean[k] > 0:  # there is no Hessian, or it is not positive
                    steps[k] = mean[k]
                    if departure is not None:
                        back = charts[k].to_coords(departure.base[k])
                        steps[k] /= np.clip(
                            secant_curvature(departure.gradient_norm[k], back @ back, back @ mean[k]), 0.05, 1e3
                        )
            return steps

        return Expansion(variance, gradient_norm, step)

    def _hessian(self, chart: Chart, group: int) -> Array | Callable[[Array], Array] | None:
        """That of the subsample. Its error only slows the search, by a pass or so."""
        points, weights, codes = self.subsample
        rows = np.flatnonzero((codes == group) & (weights > 0))
        if chart.is_flat or not len(rows):
            return None
        return chart._moments(points[rows], weights[rows] / weights[rows].sum(), with_hessian=True)[2]

    def advance(self, steps: Array, bases: Array) -> Array:
        return super().advance(self.metric.chart(bases).to_tangent(np.nan_to_num(steps)), bases)

    def rounding_floor(self, points: Array, weights: Array, bases: Array) -> Array:
        some = self.subsample[0]
        return super().rounding_floor(some[:, None], np.full((1, 1), 1 / len(some)), bases)
