"""Coordinates without a basis of the whole tangent space: N samples span N directions at most."""

import math

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array
from geodesica.manifolds.arrays import as_finite
from geodesica.metrics import Chart, RiemannianMetric
from geodesica.metrics.core.logs import safe_log

_LARGEST_BASIS = 2_000_000  # entries. Making one of this size orthonormal takes seconds.
_ENTRIES = 4_000_000  # in the broadcast arguments of one call, which a user's metric may materialise
_WEAKEST = 1e-4  # the least ratio of eigenvalues at which a Gram matrix gives directions to twelve digits


def has_large_basis(chart: Chart) -> bool:
    return chart.needs_basis and chart.dim * chart.base_point.size > _LARGEST_BASIS


def sample_chart(metric: RiemannianMetric, base_point: Array, points: Array) -> Chart:
    """A chart that holds these points: the metric's own, unless that of their span spares a large basis."""
    chart = metric.chart(base_point)
    return SpanChart(metric, base_point, points) if has_large_basis(chart) and len(points) < chart.dim else chart


class SpanChart(Chart):
    """Orthonormal coordinates in the span of the logs of some points. Other points are projected onto it.

    Attributes:
        dim: The rank of the logs. If they are all zero, there is one coordinate, which is always zero.
        basis: The tangent vectors (dim, *point_shape) along the axes.
    """

    def __init__(self, metric: RiemannianMetric, base_point: Array, points: ArrayLike) -> None:
        super().__init__(metric, base_point)
        basis = self._orthonormalise(self._logs(self.manifold.validate_samples(points, "X")))
        self.basis = basis if len(basis) else np.zeros((1, *self.base_point.shape))
        self.dim = len(self.basis)

    @property
    def needs_basis(self) -> bool:
        return False

    def to_coords(self, points: ArrayLike) -> Array:
        return self._project(self._logs(self.manifold.validate(points)))

    def to_tangent(self, coords: ArrayLike) -> Array:
        return np.tensordot(as_finite(coords, "coords", (self.dim,)), self.basis, 1)

    def from_tangent(self, tangent_vec: ArrayLike) -> Array:
        return self._project(self.manifold.validate_tangent(tangent_vec, self.base_point))

    def _logs(self, points: Array) -> Array:
        stack = points.reshape(-1, *self.base_point.shape)
        logs = np.empty(stack.shape, stack.dtype)
        for rows in spans(len(stack), _ENTRIES // self.base_point.size):
            logs[rows] = safe_log(self.metric, stack[rows], self.base_point)
        if not np.isfinite(logs).all():
            sample = np.isfinite(logs).reshape(len(logs), -1).all(axis=1).argmin()
            raise ValueError(
                f"Sample {sample} has no finite log at the chart's base point under {self.metric!r}. "
                "Leave it out, or check the metric's log."
            )
        return logs.reshape(points.shape)

    def _project(self, vectors: Array) -> Array:
        coords = self._products(vectors.reshape(-1, *self.base_point.shape), self.basis)
        return coords.reshape(*vectors.shape[: vectors.ndim - self.base_point.ndim], self.dim)

    def _products(self, first: Array, second: Array) -> Array:
        """All inner products of two stacks, in square blocks, so that work on a single vector is seldom repeated."""
        products, side = np.zeros((len(first), len(second))), math.isqrt(_ENTRIES // self.base_point.size)
        for rows in spans(len(first), side):
            for columns in spans(len(second), side):
                if first is second and columns.start < rows.start:
                    products[rows, columns] = products[columns, rows].T
                else:
                    pair = first[rows, None], second[None, columns]
                    products[rows, columns] = self.metric.unchecked.inner_product(*pair, self.base_point)
        return products

    def _orthonormalise(self, vectors: Array) -> Array:
        """A Gram matrix squares the ratios of lengths, so each round takes only the strong directions from it.

        The weak combinations are formed, and measured afresh in the next round, until only rounding is left.
        """
        basis, floor = vectors[:0], float(self.metric.resolution(self.base_point))
        while len(vectors):
            squares, mixtures = np.linalg.eigh(self._products(vectors, vectors))
            if not len(basis) and not squares[0] >= -1e-3 * squares[-1] - floor**2:
                raise ValueError(f"The inner_product of {self.metric!r} is not positive definite. Check its formula.")
            floor = max(floor, 1e-14 * math.sqrt(abs(squares[-1])))
            strong = squares > max(_WEAKEST * squares[-1], (10 * floor) ** 2)
            if not strong.any():
                break
            mixtures[:, strong] /= np.sqrt(squares[strong])
            # Where long vectors cancel, their rounding is left, which need not be tangent.
            vectors = self.manifold.to_tangent(np.tensordot(mixtures.T, vectors, 1), self.base_point)
            basis, vectors = np.concatenate([basis, vectors[strong]]), vectors[~strong]
            vectors -= np.tensordot(self._products(vectors, basis), basis, 1)
        return basis
