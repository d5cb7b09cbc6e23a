"""What metrics share when they are a Euclidean space in disguise."""

from abc import abstractmethod
from typing import Any

import numpy as np

from geodesica._formulas.rows import combine
from geodesica._kernels.linalg.distances import all_gaps
from geodesica._kernels.linalg.rows import SQUARED_GAP
from geodesica._kernels.linalg.sums import residual_sums, weighted_sum
from geodesica._typing import Array
from geodesica.manifolds import checked
from geodesica.metrics.core.means.samples import checked_mean
from geodesica.metrics.core.means.search import MeanResult, or_equal
from geodesica.metrics.core.metric import RiemannianMetric


def average(vectors: Array, weights: Array | None) -> MeanResult:
    """Weighted means of vectors (N, B, d). A second pass removes the rounding that a far origin causes."""
    weights = or_equal(weights, vectors)
    mean = weighted_sum(vectors, weights)
    drift, squares = residual_sums(vectors, weights, mean)
    variance = np.maximum(squares - drift**2, 0).sum(axis=1)
    return MeanResult(mean + drift, variance, np.zeros(len(mean)), np.ones(len(mean), int), np.ones(len(mean), bool))


class FlatMetric(RiemannianMetric):
    """The base class of flat metrics, whose distances are the Euclidean ones between vectors that `embed` gives.

    The vectors must fill a convex set. Distances, geodesics, means and image filters then take no iteration. A subclass
    writes `embed` and `restore`, besides `inner_product`, `exp` and `log`.
    """

    curvature_bounds = (0.0, 0.0)

    @abstractmethod
    def embed(self, points: Array) -> Array:
        """Map points isometrically to vectors.

        Args:
            points: Valid points of shape (..., *point_shape). They are not checked.

        Returns:
            Vectors of shape (..., k).
        """

    @abstractmethod
    def restore(self, vectors: Array) -> Array:
        """Map vectors back to points. It is the inverse of `embed`.

        Args:
            vectors: Vectors of shape (..., k).

        Returns:
            Points of shape (..., *point_shape).
        """

    @checked
    def squared_dist(self, a: Array, b: Array) -> Array:
        """The squared Euclidean distance between the vectors that `embed` gives."""
        return combine(self.embed(a), self.embed(b), SQUARED_GAP)

    @checked
    def pairwise_dist(self, X: Array, Y: Array | None = None) -> Array:
        """Each point is embedded once."""
        return all_gaps(self.embed(X), None if Y is None else self.embed(Y))

    @checked
    def geodesic(self, a: Array, b: Array, t: Array) -> Array:
        """The straight line between the vectors."""
        return self.restore((1 - t[..., None]) * self.embed(a) + t[..., None] * self.embed(b))

    @checked
    def curvature(self, u: Array, v: Array, w: Array, base_point: Array) -> Array:
        """Zero."""
        return np.zeros(np.broadcast_shapes(u.shape, v.shape, w.shape, base_point.shape))

    @checked
    def ricci(self, u: Array, v: Array, base_point: Array) -> Array:
        """Zero."""
        shape = np.broadcast_shapes(u.shape, v.shape, base_point.shape)
        return np.zeros(shape[: len(shape) - len(self.manifold.point_shape)])

    @checked
    def scalar_curvature(self, base_point: Array) -> Array:
        """Zero."""
        return np.zeros(base_point.shape[: base_point.ndim - len(self.manifold.point_shape)])

    @checked_mean
    def fit_mean(self, points: Array, weights: Array | None = None, **search: Any) -> MeanResult:
        """The average of the vectors.

        Args:
            **search: `init`, `tol` and `max_iter`, which have no effect, since there is no search.
        """
        result = average(self.embed(points), weights)
        return result._replace(mean=self.restore(result.mean))
