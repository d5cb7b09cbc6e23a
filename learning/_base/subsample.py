"""Which samples of a chunked array are kept in memory, to stand for all."""

import math
import operator
from functools import partial
from typing import Any

import numpy as np

from geodesica._chunks import add, fold
from geodesica._typing import Array, Shape
from geodesica.learning._base.sample_sets import PROBES
from geodesica.metrics.core.means.samples import check_weights
from geodesica.metrics.core.means.subsample import spread_evenly

_FEWEST, _MOST, _MOST_BYTES = 5000, 2**16, 2**26


def subsample_size(shape: Shape) -> int:
    affordable = max(_MOST_BYTES // (8 * math.prod(shape[1:])), 16)
    return min(max(min(shape[0] // 64, _MOST), _FEWEST), affordable)


class Subsample:
    """Rows spread evenly over the samples that have weight, and as many again over the weight. No point is read.

    Attributes:
        rows: Rising indices.
        probes: Those among them that are the probes of the same samples in memory.
    """

    def __init__(self, shape: Shape, weights: Any) -> None:
        self._size = subsample_size(shape)
        pieces = [(0, shape[0], shape[0])] if weights is None else fold(_tally, operator.add, [weights], "Weights")
        offsets, counts, sums = zip(*pieces, strict=True)
        self._count, self.total_weight = sum(counts), float(sum(sums))
        if not 0 < self.total_weight < math.inf:
            raise ValueError(f"sample_weight sums to {self.total_weight}. Give weights with a positive, finite sum.")
        rows, probes = spread_evenly(self._count, self._size), spread_evenly(self._count, min(PROBES, self._size))
        rows = _union(rows, probes)
        self._by_count = len(rows) / self._count
        if weights is not None:
            jittered = np.arange(self._size) + np.random.default_rng(1).random(self._size)
            masses = _by_piece(jittered / self._size * self.total_weight, sums)
            targets = zip(_by_piece(rows, counts), _by_piece(probes, counts), masses, strict=True)
            found = fold(partial(_locate, dict(zip(offsets, targets, strict=True))), add, [weights], "Weights")
            rows, probes = map(np.concatenate, found)
        self.rows, self.probes = rows, probes

    def shares(self, weights: Array) -> Array:
        """What samples of these weights stand for: each weight over its chance of being kept, scaled to sum to 1."""
        by_weight = np.minimum(self._size * (weights / self.total_weight), 1)
        shares = weights / self.total_weight / (self._by_count + (1 - self._by_count) * by_weight)
        return shares / shares.sum()


def _union(first: Array, second: Array) -> Array:
    """Of rising indices. `np.union1d` does not gain from their order, and takes ten times as long."""
    merged = np.sort(np.concatenate([first, second]), kind="stable")
    return merged[np.diff(merged, prepend=-1) > 0]


def _tally(offset: int, weights: Array) -> list[tuple[int, int, float]]:
    checked = check_weights(weights, "sample_weight", offset)
    return [(offset, int(np.count_nonzero(checked)), checked.sum())]


def _by_piece(places: Array, lengths: tuple[float, ...]) -> list[Array]:
    """Rising places along pieces that are laid end to end, each counted from the start of its piece."""
    starts = np.cumsum([0, *lengths[:-1]])
    return [part - start for part, start in zip(np.split(places, places.searchsorted(starts[1:])), starts, strict=True)]


def _locate(targets: dict[int, tuple[Array, ...]], offset: int, weights: Array) -> tuple[list[Array], list[Array]]:
    ranks, probes, masses = targets[offset]
    positive = np.flatnonzero(weights)
    heavy = np.cumsum(weights[positive], dtype=float).searchsorted(masses)
    return [offset + positive[_union(ranks, heavy[heavy < len(positive)])]], [offset + positive[probes]]
