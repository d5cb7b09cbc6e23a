"""The search for means among samples that stay on a device. Only sums come back to the host, which takes the steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from geodesica._arrays import like, on_host
from geodesica._formulas.acceleration import Linearised, accelerated
from geodesica._formulas.autograd import wrap
from geodesica._kernels.linalg.sums import weighted_sum
from geodesica._typing import Array
from geodesica.manifolds.arrays import flatten_items, per_item
from geodesica.metrics.core.logs import safe_log
from geodesica.metrics.core.means.basin import convexity_radius
from geodesica.metrics.core.means.search import MAX_ITER, TOLERANCE, Search
from geodesica.metrics.core.means.subsample import spread_evenly
from geodesica.metrics.core.metric import RiemannianMetric
from geodesica.metrics.core.working_chart import AmbientChart, Moments


def _linearised_total(items: Array, weights: Array) -> Linearised:
    def pullback(gradient: Array, wanted: Sequence[bool]) -> list[Array | None]:
        rows, slopes = (flatten_items(array, items.shape[2:]) for array in (items, gradient))
        return [
            per_item(weights, items.shape[2:]) * gradient if wanted[0] else None,
            np.einsum("...i,...i", rows, slopes) if wanted[1] else None,
        ]

    return weighted_sum(items, weights), pullback


@accelerated(weighted_sum, _linearised_total, lambda items, weights: not getattr(items, "is_complex", bool)())
def weighted_total(items: Any, weights: Any) -> Any:
    """Along axis 0, for items (N, B, ...) and weights (N, B)."""
    return (per_item(weights, items.shape[2:]) * items).sum(0)


def search_on_device(metric: RiemannianMetric, points: torch.Tensor, weights: torch.Tensor) -> torch.Tensor | None:
    """The means, or None unless the metric's declared bounds show that no other minimum can be lower."""
    if not (radius := convexity_radius(metric)):
        return None
    search = _DeviceSearch(metric, points, weights)
    starts = metric.initial_mean(search.some, search.shares)
    with np.errstate(all="ignore"):
        result, reach = search.descend(np.arange(len(starts))[None], np.ones((1, 1)), starts, TOLERANCE)
    sure = result.converged & (reach + 2 * np.sqrt(result.variance) < radius)
    return wrap(result.mean, points.device) if sure.all() else None


class _DeviceSearch(Search):
    """Where a search passes points, this one has the (1, B) numbers of the means instead."""

    def __init__(self, metric: RiemannianMetric, points: torch.Tensor, weights: torch.Tensor) -> None:
        super().__init__(metric, MAX_ITER)
        few = like(spread_evenly(len(points), 32), points)
        self.some, shares = on_host(points[few]), on_host(weights[few]) + 1e-100
        self.shares = shares / shares.sum(axis=0)
        self.chart_at = lambda bases: _DeviceChart(metric, bases, points, weights)

    def rounding_floor(self, points: Array, weights: Array, bases: Array) -> Array:
        return super().rounding_floor(self.some[:, :1], self.shares[:, :1], bases)


class _DeviceChart(AmbientChart):
    def __init__(self, metric: RiemannianMetric, bases: Array, points: torch.Tensor, weights: torch.Tensor) -> None:
        super().__init__(metric, bases)
        self._all = points, weights

    def moments(self, points: Array, weights: Array) -> Moments:
        samples, shares = (
            tensor if tensor.shape[1] in (1, points.shape[1]) else tensor[:, like(points[0], tensor)]
            for tensor in self._all
        )
        bases = like(self.base_point, samples)
        logs = safe_log(self.metric, samples, bases)
        squares: Any = self.metric.unchecked.inner_product(logs, logs, bases)
        variance, mean = (shares * squares).sum(0), weighted_total(logs, shares).flatten(1)
        return Moments(on_host(variance), on_host(mean), reach=np.sqrt(on_host((squares * (shares > 0)).amax(0))))
