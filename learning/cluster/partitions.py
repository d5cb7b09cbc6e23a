"""Which centre each sample belongs to, during k-means. Points are valid, and weights positive with sum 1."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from geodesica._typing import Array
from geodesica.learning._base.chunked_set import ChunkedSet
from geodesica.learning._base.label_means import means_by_label
from geodesica.learning._base.nearest import label_and_gap, nearest_centre
from geodesica.learning._base.span_chart import has_large_basis
from geodesica.metrics import Chart, RiemannianMetric
from geodesica.metrics.core.means.search import TOLERANCE

_MOST_FLAT_CLUSTERS = 32  # with more, a weight for each cluster and sample costs more than it saves


class Partition(ABC):
    metric: RiemannianMetric
    shares: Array
    """The weight of each cluster, as of the last `means`."""

    @abstractmethod
    def assign(self, centres: Array) -> None:
        """Put each sample with its nearest centre."""

    def reassign(self, centres: Array, shifts: Array) -> bool:
        """The same, after the centres have moved this far. False if no sample has changed sides."""
        self.assign(centres)
        return True

    @abstractmethod
    def means(self, centres: Array, tol: float) -> tuple[Array, float]:
        """The clusters' means, sought from their centres, and the variance within them.

        An empty cluster moves to a sample that is far from its centre.
        """


class StoredPartition(Partition):
    """A label for each sample in memory.

    By the triangle inequality, a sample keeps its label until the centres have moved by the gap between its two
    nearest, so most distances are never taken again (Hamerly's bound).
    """

    def __init__(self, metric: RiemannianMetric, points: Array, weights: Array) -> None:
        self.metric, self.points, self.weights = metric, points, weights

    def assign(self, centres: Array) -> None:
        self.labels, self._gaps = nearest_centre(self.metric, self.points, centres, label_and_gap)
        self._variances, self._tolerances = np.zeros(len(centres)), np.full(len(centres), np.inf)

    def reassign(self, centres: Array, shifts: Array) -> bool:
        order = shifts.argsort()[-2:]
        others = np.full(len(shifts), shifts[order[-1]])  # the longest shift among the other centres
        others[order[-1]] = shifts[order[0]]
        self._gaps -= (shifts + others)[self.labels]
        doubtful = np.flatnonzero(self._gaps <= 0)
        points = self.points.take(doubtful, axis=0)
        nearest, self._gaps[doubtful] = nearest_centre(self.metric, points, centres, label_and_gap)
        changed = nearest != self.labels[doubtful]
        self._tolerances[nearest[changed]] = self._tolerances[self.labels[doubtful[changed]]] = np.inf
        self.labels[doubtful] = nearest
        return bool(changed.any())

    def means(self, centres: Array, tol: float) -> tuple[Array, float]:
        centres = centres.copy()
        self.shares = np.bincount(self.labels, self.weights, len(centres))
        if not self.shares.all():
            _fill_empty(self.metric, self.points, centres, self.labels, np.flatnonzero(self.shares == 0))
            self._gaps[:], self._tolerances[:] = 0.0, np.inf
            self.shares = np.bincount(self.labels, self.weights, len(centres))
        stale = np.flatnonzero((self._tolerances > tol) & (self.shares > 0))
        centres[stale], self._variances[stale] = self._means_of(stale, centres[stale], tol)
        self._tolerances[stale] = tol
        return centres, float(self.shares @ self._variances)

    def _means_of(self, clusters: Array, starts: Array, tol: float) -> tuple[Array, Array]:
        if tol > TOLERANCE and self._flat is not None:
            chart, coords, squares = self._flat
            shares = (self.labels == clusters[:, None]) * (self.weights / self.shares[self.labels])
            means, moments = shares @ coords, shares @ squares
            variances = moments - np.vecdot(means, means)
            if (variances > 1e-6 * moments).all():  # or else the clusters are too far out for their size
                return chart.unchecked.from_coords(means), variances
        return means_by_label(self.metric, self.points, self.weights, self.labels, clusters, starts, tol)

    @cached_property
    def _flat(self) -> tuple[Chart, Array, Array] | None:
        """A flat chart, the coordinates in it and their squared lengths. There, rough means are one matrix product."""
        chart = self.metric.chart(self.points[0])
        if not chart.is_flat or has_large_basis(chart) or len(self.shares) > _MOST_FLAT_CLUSTERS:
            return None
        coords = chart.unchecked.to_coords(self.points)
        return chart, coords, np.vecdot(coords, coords)


class ChunkedPartition(Partition):
    """No label is kept: each pass finds the nearest centres again."""

    def __init__(self, samples: ChunkedSet) -> None:
        self.metric, self.samples = samples.metric, samples

    def assign(self, centres: Array) -> None:
        self._centres = centres.copy()

    def means(self, centres: Array, tol: float) -> tuple[Array, float]:
        means, variances, self.shares = self.samples.cluster_means(self._centres, centres, tol)
        if not self.shares.all():
            (labels,) = nearest_centre(self.metric, self.samples.points, self._centres)
            _fill_empty(self.metric, self.samples.points, means, labels, np.flatnonzero(self.shares == 0))
        return means, float(self.shares @ variances)


def _fill_empty(metric: RiemannianMetric, points: Array, centres: Array, labels: Array, empties: Array) -> None:
    """Move each empty cluster to the sample that is farthest from its centre, as long as one is off its centre."""
    squares = metric.unchecked.squared_dist(points, centres[labels])
    sizes = np.bincount(labels, minlength=len(centres))
    for empty in empties:
        farthest = np.where(sizes[labels] > 1, squares, 0.0).argmax()
        fellows = points[labels == labels[farthest]]
        if (fellows == points[farthest]).all():
            return
        sizes[labels[farthest]] -= 1
        centres[empty], labels[farthest] = points[farthest], empty
        squares = np.minimum(squares, metric.unchecked.squared_dist(points, centres[empty]))
