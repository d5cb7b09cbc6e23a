"""Matrices of fixed rank as their factors, among which the search for a mean factors each sample only once."""

import math

import numpy as np

from geodesica._formulas.low_rank import square
from geodesica._formulas.orthogonal import chosen, frobenius, singular_function, skew, sylvester
from geodesica._formulas.spectral import eigh
from geodesica._kernels.spd.spectral import eigenvalues
from geodesica._typing import Array
from geodesica.manifolds import FixedRankPSD, Manifold
from geodesica.manifolds.arrays import flatten_items
from geodesica.metrics.core.means.search import MeanResult
from geodesica.metrics.core.metric import RiemannianMetric
from geodesica.metrics.core.working_chart import WorkingChart


class Factors(Manifold):
    """Y and Y·R, for any orthogonal R, stand for the matrix Y·Yᵀ."""

    def __init__(self, matrices: FixedRankPSD) -> None:
        self.dim, self.point_shape = matrices.dim, (matrices.n, matrices.rank)

    def projection(self, array: Array) -> Array:
        return array

    def defect(self, array: Array, dtype: np.dtype) -> Array:
        return 0 * frobenius(array, array)

    def to_tangent(self, array: Array, base_point: Array) -> Array:
        sizes = frobenius(base_point, base_point)[..., None, None]
        turns = sylvester(base_point.mT @ base_point / sizes, 2 * skew(base_point.mT @ array) / sizes)
        return array - base_point @ turns


class FactorMetric(RiemannianMetric):
    """The Bures–Wasserstein geometry, for valid factors and to the absolute precision that a search needs."""

    curvature_bounds = (0.0, math.inf)

    def inner_product(self, u: Array, v: Array, base_point: Array) -> Array:
        return frobenius(u, v)

    def exp(self, tangent_vec: Array, base_point: Array) -> Array:
        return base_point + tangent_vec

    def log(self, point: Array, base_point: Array) -> Array:
        moves = point @ singular_function(_overlaps(point, base_point))
        moves -= base_point
        return moves

    def squared_dist(self, a: Array, b: Array) -> Array:
        """From the singular values alone, unless the points are close. It only ranks starts, so five digits do."""
        overlaps, sizes = a.mT @ b, np.asarray(frobenius(a, a) + frobenius(b, b))
        overlaps /= sizes[..., None, None]
        shares = np.asarray(1 - 2 * np.sqrt(abs(eigenvalues(overlaps.mT @ overlaps))).sum(axis=-1))
        if (close := shares < 1e-2).any():
            moves = self.log(*chosen(close, a, b))
            shares[close] = frobenius(moves, moves) / sizes[close]
        return shares * sizes

    def working_chart(self, base_point: Array) -> WorkingChart:
        return _MoveChart(self, base_point)

    def resolution(self, points: Array) -> Array:
        """That of the matrices, whose rounding moves the shortest column of a factor most."""
        values = np.linalg.svd(points, compute_uv=False)
        return np.finfo(float).eps * values[..., 0] * (values[..., 0] / values[..., -1])

    def is_global_mean(self, points: Array, weights: Array, found: MeanResult, reach: Array) -> Array:
        sure = is_lowest_of_any_rank(points, weights, found.mean)
        return sure if sure.all() else sure | super().is_global_mean(points, weights, found, reach)


def _overlaps(factors: Array, bases: Array) -> Array:
    """Up to a positive number that keeps their squares in range."""
    return factors.mT @ (bases / frobenius(bases, bases)[..., None, None])


def is_lowest_of_any_rank(factors: Array, weights: Array, means: Array) -> Array:
    """Where the average of the optimal maps stretches no direction, no matrix of any rank has less variance."""
    ends = factors @ singular_function(_overlaps(factors, means))
    values, axes = eigh(ends.mT @ means)
    roots = ends @ axes.mT * np.sqrt(weights[..., None] / np.maximum(values, 1e-300))[..., None, :]
    return eigenvalues(square(np.moveaxis(roots, 0, -2).reshape(*means.shape[:-1], -1))).max(axis=-1) < 1 + 1e-6


class _MoveChart(WorkingChart):
    has_smooth_axes = True

    def to_coords(self, points: Array) -> Array:
        return flatten_items(self.metric.log(points, self.base_point), self.manifold.point_shape)

    def from_coords(self, coords: Array) -> Array:
        return self.base_point + coords.reshape(coords.shape[:-1] + self.manifold.point_shape)
