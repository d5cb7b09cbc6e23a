"""Whether a local minimum of the variance is the lowest, judged from a few geodesics. Shapes are those of `search`."""

import math
from typing import TYPE_CHECKING

import numpy as np

from geodesica._typing import Array
from geodesica.manifolds.arrays import all_true
from geodesica.metrics.core.means.subsample import subsample
from geodesica.metrics.core.working_chart import AmbientChart

if TYPE_CHECKING:
    from geodesica.metrics.core.metric import RiemannianMetric

NEAR, LEAST_RISE = 0.5, 0.1  # in RMS distances, and as a share of the rise in flat space
_MOST_PROBES, _PROBED_ENTRIES = 64, 1000  # each probe costs three logs, so large points get few
_RAYS, _WITNESSES = 4, 24


def convexity_radius(metric: "RiemannianMetric") -> float:
    """Within this distance of a sample, the distance from it is convex."""
    high = metric.curvature_bounds[1]
    return min(metric.injectivity_radius, 0.5 * math.pi / math.sqrt(high) if high > 0 else math.inf)


def is_only_basin(
    metric: "RiemannianMetric", points: Array, weights: Array, means: Array, variance: Array, reach: Array
) -> Array:
    """A lower minimum would lie within twice the RMS distance, and beyond the cut locus of some samples.

    If a cut locus is in that range, it must be clear of the mean, and the variance must rise well beyond it.
    """
    if not all_true(reach < np.inf):
        reach = np.sqrt(np.where(weights > 0, metric.unchecked.squared_dist(points, means), 0).max(axis=0))
    rms = np.sqrt(variance)
    if all_true(sure := reach + 2 * rms < convexity_radius(metric)):
        return sure
    count = min(max(len(points) // 16, _PROBED_ENTRIES // means[0].size, 3), _MOST_PROBES)
    if all_true(sure := sure | _Probes(metric, points, weights, means, count).stay_shortest(reach + 2 * rms)):
        return sure
    probes = _Probes(metric, points, weights, means, max(count, _WITNESSES))
    clear = probes.stay_shortest(reach + NEAR * rms)
    return sure | (clear & probes.see_rise(rms)) if clear.any() else sure


class _Probes:
    """The geodesics from the means towards a few samples."""

    def __init__(self, metric: "RiemannianMetric", points: Array, weights: Array, means: Array, count: int) -> None:
        few, shares = subsample(points, weights, count)
        lone = len(means) == 1  # without the axis of means, which suits simple subclasses
        self.points, self.shares = (few[:, 0], shares[:, 0]) if lone else (few, shares)
        self.chart = AmbientChart(metric, means[0] if lone else means)
        self.coords = self.chart.to_coords(self.points)
        self.squares = self.chart.inner_product(self.coords, self.coords)
        self.directions = self.coords / np.sqrt(np.where(self.squares > 0, self.squares, np.inf))[..., None]

    def stay_shortest(self, radius: Array) -> Array:
        usable, ends = self.chart.usable(self.chart.from_coords(self.directions * radius[:, None]))
        coords = self.chart.to_coords(ends)
        shortened = usable & (self.squares > 0) & (self.chart.inner_product(coords, coords) < 0.99 * radius**2)
        return ~shortened.any(axis=0).reshape(-1)

    def see_rise(self, rms: Array) -> Array:
        """Away from the farthest samples. The logs of all samples sum to zero, so their term is left out as noise."""
        chart, farthest = self.chart, np.argsort(-self.squares, axis=0)[:_RAYS]
        lengths = np.outer(2 - np.arange(len(farthest)) % 2, rms).reshape(farthest.shape)
        steps = -lengths[..., None] * np.take_along_axis(self.directions, farthest[..., None], 0)
        usable, ends = chart.usable(chart.from_coords(steps))
        rises = chart.metric.unchecked.squared_dist(self.points[:, None], ends) - self.squares[:, None]
        rises += 2 * chart.inner_product(self.coords[:, None], steps[None])
        mean = (self.shares[:, None] * rises).sum(axis=0)
        error = np.sqrt(np.square(self.shares[:, None] * (rises - mean)).sum(axis=0))
        return (~usable | (mean - 2 * error > LEAST_RISE * lengths**2)).all(axis=0).reshape(-1)
