"""Summation over a range of integers, whose ends may be infinite."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from geodesica._typing import Array
from geodesica.metrics.information.quadrature.rule import (
    Bulk,
    LogDensity,
    LogWeight,
    Rule,
    Support,
    reaches,
    summit,
    tabulate,
)

_FEW = 256  # so many terms are simply added up
_RUNGS = np.concatenate([[0], 1.5 ** np.arange(10), 64 * 4.0 ** np.arange(8), 2.0 ** np.arange(24, 200, 12)])


@dataclass(frozen=True)
class Integers(Support):
    """Sums that skip terms where the law is smooth, so that a wide law costs little more than a narrow one.

    Every s-th term, times s, sums a smooth bump with an exponentially small error. Smooth windows cut a law into
    such bumps, with strides that double away from the mode, or away from the end of the support that the law touches.
    """

    low: float
    high: float
    probes_everywhere = True

    def evaluate(self, log_density: LogDensity, nodes: Array, params: Array) -> Array:
        return tabulate(log_density, np.clip(np.rint(nodes), self.low, self.high), params)

    def locate(self, log_density: LogDensity, log_weight: LogWeight, params: Array) -> Bulk:
        if self.high - self.low < _FEW:
            return Bulk(*(np.full((len(params), 1), value) for value in (self.low, 1.0, 0.0, self.high - self.low)))

        def height(nodes: Array, rows: Array) -> Array:
            return self.evaluate(log_density, nodes, params[None, rows])[0]

        distances = np.concatenate([[0], 4.0 ** np.arange(21)])
        origins = [end for end in (self.low, self.high) if math.isfinite(end)] or [0.0]
        grid = np.unique(np.clip(np.add.outer(origins, [-distances, distances]), self.low, self.high))
        centre, width = summit(height, np.broadcast_to(grid, (len(params), len(grid))), 4.0)
        centre, width = np.rint(centre), np.maximum(width, 2.0)
        offsets = np.rint(width * np.concatenate([-_RUNGS, _RUNGS]))
        log_spacing = np.where(self._holds(centre + offsets), np.log(width + abs(offsets)), -np.inf)
        values = height(np.nan_to_num(centre + offsets), np.arange(len(params)))
        below, above = reaches(values, log_spacing, log_weight, _RUNGS)
        first, last = np.maximum(centre - width * below, self.low), np.minimum(centre + width * above, self.high)
        # An end cuts the law off, so no term may be skipped near it.
        centre = np.where(first == self.low, first, np.where(last == self.high, last, centre))
        stride = np.where((first == self.low) | (last == self.high), 1.0, 2 ** np.floor(np.log2(width / 4)))
        return Bulk(centre, stride, centre - first, last - centre)

    def rule(self, bulk: Bulk, level: int) -> Rule:
        if self.high - self.low < _FEW:
            nodes = bulk.centre + np.arange(self.high - self.low + 1)
            return Rule(nodes, np.zeros(nodes.shape), np.ones(nodes.shape))
        stride = np.maximum(bulk.width / 2**level, 1.0)
        below, above = (
            np.minimum(reach * 2**level + 2, room) / stride
            for reach, room in [(bulk.below, bulk.centre - self.low), (bulk.above, self.high - bulk.centre)]
        )
        octaves = math.ceil(math.log2(max(below.max(), above.max())))
        counts, weights, coarse, coarse_from_one = _graded_sum(level, octaves)
        kept = (-below.max() <= counts) & (counts <= above.max())
        counts, weights = counts[kept], weights[kept]
        log_weights = np.where((-below <= counts) & (counts <= above), np.log(stride * weights), -np.inf)
        coarsening = np.where(stride > 1, coarse[kept], coarse_from_one[kept]) / weights
        return Rule(bulk.centre + stride * counts, log_weights, coarsening)

    def probes(self, bulk: Bulk) -> Rule:
        """All the nodes: a rare outcome may hold most of the information."""
        return self.rule(bulk, 0)

    def _holds(self, x: Array) -> Array:
        return (self.low <= x) & (x <= self.high)


@cache
def _graded_sum(level: int, octaves: int) -> tuple[Array, Array, Array, Array]:
    """Integers within ±2**octaves and their weights; then the weights with all strides doubled, and all but 1."""
    from scipy.special import erfc  # every command would wait for it

    strides = 2.0 ** np.arange(max(octaves - level - 3, 2))[:, None]
    edges, blurs = 2**level * (64 + 26 * strides), 2**level * 5.2 * strides  # where each stride hands over to the next
    counts = np.unique(np.concatenate([np.arange(0, end, s) for end, s in np.hstack([edges + 5 * blurs, strides])]))
    counts = np.concatenate([-counts[:0:-1], counts])
    shares = np.diff(0.5 * erfc((abs(counts) - edges) / blurs), axis=0, prepend=0.0)
    fine, coarse = (shares * s * (counts % s == 0) for s in (strides, 2 * strides))
    return counts, fine.sum(axis=0), coarse.sum(axis=0), fine[0] + coarse[1:].sum(axis=0)
