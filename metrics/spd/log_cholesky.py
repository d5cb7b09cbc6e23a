"""The log-Cholesky metric on positive-definite matrices."""

import math
from typing import TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.spd import spectral
from geodesica._kernels.spd.log_cholesky import COORDS, POINT, SQUARED_NORM, TANGENT, Limits, convert, moments
from geodesica._typing import Array
from geodesica.manifolds import SPD
from geodesica.manifolds.arrays import all_true, require_finite
from geodesica.manifolds.spd import rank_margin
from geodesica.metrics.core.chart import Chart, FlatChart
from geodesica.metrics.core.flat import FlatMetric
from geodesica.metrics.core.means.samples import normalise_weights
from geodesica.metrics.core.means.search import MeanResult
from geodesica.metrics.numerical.rows import OVERFLOW


class LogCholesky(FlatMetric):
    """The distance between Cholesky factors, with logarithms taken on their diagonals.

    It is flat, complete and needs no eigenvalues, and a mean's determinant is the geometric mean of the determinants.
    It depends on the order of the rows and on their units.
    """

    def __init__(self, spd: SPD) -> None:
        super().__init__(self._require(spd, SPD, "SPD(n)"))

    def inner_product(self, u: ArrayLike, v: ArrayLike, base_point: ArrayLike) -> Array:
        """That of the changes to the Cholesky factor, relative ones on its diagonal."""
        base, first, second = self._tangents(base_point, u=u, v=v)
        if second is first:
            return convert(first, TANGENT, SQUARED_NORM, base)[()]
        return np.einsum("...i,...i", convert(first, TANGENT, COORDS, base), convert(second, TANGENT, COORDS, base))

    def exp(self, tangent_vec: ArrayLike, base_point: ArrayLike) -> Array:
        """Move the Cholesky factor along a straight line, with logarithms on its diagonal."""
        base, vectors = self._tangents(base_point, tangent_vec=tangent_vec)
        points = convert(vectors, TANGENT, POINT, base)
        return require_finite(points, self.manifold.point_shape, "tangent_vec", OVERFLOW)

    def log(self, point: ArrayLike, base_point: ArrayLike) -> Array:
        """The vector that `exp` takes to `point`."""
        vectors = self._if_valid(point, TANGENT, base_point, "base_point")
        if vectors is None:
            points = self.manifold.validate(point, "point")
            return convert(points, POINT, TANGENT, self.manifold.validate(base_point, "base_point"))
        return vectors

    def squared_dist(self, a: ArrayLike, b: ArrayLike) -> Array:
        """The squared distance between the Cholesky factors, with logarithms on their diagonals."""
        points, base, name = (a, b, "b") if np.ndim(b) <= np.ndim(a) else (b, a, "a")
        squares = self._if_valid(points, SQUARED_NORM, base, name)
        return super().squared_dist(a, b) if squares is None else squares[()]

    def chart(self, base_point: ArrayLike) -> Chart:
        """Coordinates are the change in the Cholesky factor, column by column, with logarithms on the diagonal."""
        return _FactorChart(self, base_point)

    def log_volume_element(self, points: ArrayLike) -> Array:
        """The log determinant of the map to coordinates."""
        n = self.manifold.point_shape[0]
        log_diagonals = self._embed(self.manifold.validate(points))[..., np.equal(*np.triu_indices(n))]
        return -(log_diagonals @ np.arange(n + 1.0, 1, -1)) - n * (n + 3) / 4 * math.log(2)

    def _embed(self, points: Array) -> Array:
        return convert(points, POINT, COORDS, spectral.identity(self.manifold.point_shape[0]))

    def _restore(self, vectors: Array) -> Array:
        return convert(vectors, COORDS, POINT, spectral.identity(self.manifold.point_shape[0]))

    def _squared_dist(self, a: Array, b: Array) -> Array:
        points, bases = (b, a) if b.size > a.size else (a, b)
        return convert(points, POINT, SQUARED_NORM, bases)

    def _solve(
        self, points: ArrayLike, weights: ArrayLike | None, init: ArrayLike | None, tol: float, max_iter: int
    ) -> MeanResult:
        if self._is_plain(points) and points.ndim == 3 and init is None and (weights is None or np.ndim(weights) == 1):
            count = len(points)
            shares = np.full(count, 1 / count) if weights is None else normalise_weights(weights, count)
            base = points[shares.argmax()]  # near enough to the mean for one pass to give the variance too
            coords, square = moments(points, shares, base, self._limits(points))
            if math.isfinite(square):
                fields = convert(coords, COORDS, POINT, base), max(square - coords @ coords, 0.0), 0.0, 1, True
                return MeanResult(*(np.asarray(field)[()] for field in fields))
        return super()._solve(points, weights, init, tol, max_iter)

    def _if_valid(self, points: ArrayLike, target: int, base: ArrayLike, name: str) -> Array | None:
        """Convert points about one base point, and validate them on the way. None if that fails."""
        if not self._is_plain(points) or np.ndim(base) != 2:
            return None
        result = convert(points, POINT, target, self.manifold.validate(base, name), self._limits(points))
        return result if all_true(np.isfinite(result if target == SQUARED_NORM else result[..., 0, 0])) else None

    def _is_plain(self, points: ArrayLike) -> TypeGuard[Array]:
        """Whether the kernel can validate these points on its way. If one fails, the general route says why."""
        return (
            (type(self), type(self.manifold), type(points)) == (LogCholesky, SPD, np.ndarray)
            and isinstance(points, np.ndarray)
            and points.dtype == np.float64
            and points.shape[-2:] == self.manifold.point_shape
            and points.size > 0
        )

    def _limits(self, points: Array) -> Limits:
        return rank_margin(points, points.shape[-1]), self.manifold.tolerance


class _FactorChart(FlatChart):
    def _to_coords(self, points: Array) -> Array:
        return convert(points, POINT, COORDS, self.base_point)

    def _from_coords(self, coords: Array) -> Array:
        return convert(coords, COORDS, POINT, self.base_point)

    def _to_tangent(self, coords: Array) -> Array:
        return convert(coords, COORDS, TANGENT, self.base_point)

    def _from_tangent(self, vectors: Array) -> Array:
        return convert(vectors, TANGENT, COORDS, self.base_point)

    def _contains(self, coords: Array) -> Array:
        return self._constant(True, coords)
