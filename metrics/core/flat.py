"""What metrics share when they are a Euclidean space in disguise."""

from abc import abstractmethod

import numpy as np

from geodesica._kernels.linalg.distances import all_gaps
from geodesica._kernels.linalg.rows import SQUARED_GAP, combine
from geodesica._kernels.linalg.sums import residual_sums, weighted_sum
from geodesica._typing import Array
from geodesica.metrics.core.means.search import MeanResult
from geodesica.metrics.core.metric import RiemannianMetric
from geodesica.metrics.core.neighbours import FlatNeighbours, Mapping, NeighbourModel


def average(vectors: Array, weights: Array) -> MeanResult:
    """Weighted means of vectors (N, B, d). A second pass removes the rounding that a far origin causes."""
    mean = weighted_sum(vectors, weights)
    drift, squares = residual_sums(vectors, weights, mean)
    variance = np.maximum(squares - drift**2, 0).sum(axis=1)
    return MeanResult(mean + drift, variance, np.zeros(len(mean)), np.ones(len(mean), int), np.ones(len(mean), bool))


class FlatMetric(RiemannianMetric):
    """A metric whose distances are those between the vectors that `_embed` gives."""

    @abstractmethod
    def _embed(self, points: Array) -> Array: ...

    @abstractmethod
    def _restore(self, vectors: Array) -> Array: ...

    def _squared_dist(self, a: Array, b: Array) -> Array:
        return combine(self._embed(a), self._embed(b), SQUARED_GAP)[0]

    def _pairwise_dist(self, X: Array, Y: Array | None) -> Array:
        return all_gaps(self._embed(X), None if Y is None else self._embed(Y))

    def _geodesic(self, a: Array, b: Array, t: Array) -> Array:
        return self._restore((1 - t[..., None]) * self._embed(a) + t[..., None] * self._embed(b))

    def _neighbour_model(self) -> NeighbourModel:
        return FlatNeighbours(self, Mapping(self._embed, self._restore))

    def _transport(self, v: Array, base: Array, end: Array) -> Array:
        """The charts of a flat metric are all parallel."""
        return self.chart(end)._to_tangent(self.chart(base)._from_tangent(v))

    def _curvature(self, u: Array, v: Array, w: Array, base: Array) -> Array:
        return np.zeros(np.broadcast_shapes(u.shape, v.shape, w.shape, base.shape))

    def _ricci(self, u: Array, v: Array, base: Array) -> Array:
        shape = np.broadcast_shapes(u.shape, v.shape, base.shape)
        return np.zeros(shape[: len(shape) - len(self.manifold.point_shape)])

    def _scalar_curvature(self, base: Array) -> Array:
        return self._ricci(base, base, base)

    def _find_means(self, points: Array, weights: Array, start: Array | None, tol: float, max_iter: int) -> MeanResult:
        result = average(self._embed(points), weights)
        return result._replace(mean=self._restore(result.mean))
