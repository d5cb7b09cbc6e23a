"""The log-Cholesky metric on positive-definite matrices."""

import math
from typing import TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from geodesica._arrays import namespace
from geodesica._formulas.log_cholesky import convert
from geodesica._kernels.spd import spectral
from geodesica._kernels.spd.log_cholesky import COORDS, POINT, SQUARED_NORM, TANGENT, Limits, moments
from geodesica._typing import Array
from geodesica.manifolds import SPD, checked
from geodesica.manifolds.arrays import all_true
from geodesica.manifolds.checking import bare_form
from geodesica.manifolds.spd import rank_margin
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.flat import FlatMetric
from geodesica.metrics.core.means.samples import checked_mean, normalise_weights
from geodesica.metrics.core.means.search import MeanResult
from geodesica.metrics.core.metric import OVERFLOW


class LogCholesky(FlatMetric):
    """The log-Cholesky metric: the distance between Cholesky factors, with logarithms taken on their diagonals.

    It is flat, complete and needs no eigenvalues, and a mean's determinant is the geometric mean of the determinants.
    It depends on the order of the rows and on their units.

    Args:
        spd: `SPD(n)`.

    References:
        Lin (2019). Riemannian geometry of symmetric positive definite matrices via Cholesky decomposition. SIAM Journal
        on Matrix Analysis and Applications 40(4).

    Examples:
        >>> import numpy as np
        >>> from geodesica.manifolds import SPD
        >>> from geodesica.metrics import LogCholesky
        >>> mean = LogCholesky(SPD(2)).mean([np.eye(2), [[5, 3], [3, 5]]])  # the determinants are 1 and 16
        >>> round(float(np.linalg.det(mean)), 6)
        4.0
    """

    keeps_geometry, injectivity_radius = True, math.inf

    def __init__(self, spd: SPD) -> None:
        super().__init__(self.require(spd, SPD, "SPD(n)"))

    @checked
    def inner_product(self, u: Array, v: Array, base_point: Array) -> Array:
        """That of the changes to the Cholesky factor, relative ones on its diagonal."""
        if v is u:
            return convert(u, TANGENT, SQUARED_NORM, base_point)
        return namespace(u).einsum("...i,...i", *(convert(vector, TANGENT, COORDS, base_point) for vector in (u, v)))

    @checked(failure=OVERFLOW)
    def exp(self, tangent_vec: Array, base_point: Array) -> Array:
        """Move the Cholesky factor along a straight line, with logarithms on its diagonal."""
        return convert(tangent_vec, TANGENT, POINT, base_point)

    def _logs_if_valid(self, point: ArrayLike, base_point: ArrayLike) -> Array | None:
        return self._if_valid(point, TANGENT, base_point, "base_point")

    @checked(fused=_logs_if_valid)
    def log(self, point: Array, base_point: Array) -> Array:
        """The vector that `exp` takes to `point`."""
        return convert(point, POINT, TANGENT, base_point)

    def _squares_if_valid(self, a: ArrayLike, b: ArrayLike) -> Array | None:
        points, base, name = (a, b, "b") if np.ndim(b) <= np.ndim(a) else (b, a, "a")
        return self._if_valid(points, SQUARED_NORM, base, name)

    @checked(fused=_squares_if_valid)
    def squared_dist(self, a: Array, b: Array) -> Array:
        """The squared distance between the Cholesky factors, with logarithms on their diagonals."""
        points, bases = (b, a) if math.prod(b.shape) > math.prod(a.shape) else (a, b)
        return convert(points, POINT, SQUARED_NORM, bases)

    @checked
    def chart(self, base_point: Array) -> Chart:
        """Coordinates are the change in the Cholesky factor, column by column, with logarithms on the diagonal."""
        return _FactorChart(self, base_point, validate=False)

    @checked
    def riemannian_gradient(self, gradient: Array, base_point: Array) -> Array:
        """From the gradient by the Cholesky factor."""
        factor = np.linalg.cholesky(base_point)
        weights = np.tri(factor.shape[-1], k=-1) + spectral.identity(factor.shape[-1]) * factor**2
        half = (weights * ((gradient + gradient.mT) @ factor)) @ factor.mT
        return half + half.mT

    @checked
    def log_volume_element(self, points: Array) -> Array:
        """The log determinant of the map to coordinates."""
        n = self.manifold.point_shape[0]
        log_diagonals = self.embed(points)[..., np.equal(*np.triu_indices(n))]
        return -(log_diagonals @ np.arange(n + 1.0, 1, -1)) - n * (n + 3) / 4 * math.log(2)

    @checked
    def parallel_transport(self, v: Array, base_point: Array, end_point: Array) -> Array:
        """The change that the vector makes to the coordinates is kept."""
        return convert(convert(v, TANGENT, COORDS, base_point), COORDS, TANGENT, end_point)

    def _mean_if_valid(self, points: ArrayLike, weights: ArrayLike | None) -> MeanResult | None:
        if not self._is_plain(points) or points.ndim != 3 or (weights is not None and np.ndim(weights) != 1):
            return None
        shares = np.full(len(points), 1 / len(points)) if weights is None else normalise_weights(weights, len(points))
        base = points[shares.argmax()]  # near enough to the mean for one pass to give the variance too
        coords, square = moments(points, shares, base, self._limits(points))
        if not math.isfinite(square):
            return None
        fields = convert(coords, COORDS, POINT, base), max(square - coords @ coords, 0.0), 0.0, 1, True
        return MeanResult(*(np.asarray(field)[()] for field in fields))

    fit_mean = checked_mean(fused=_mean_if_valid)(bare_form(FlatMetric.fit_mean))

    def embed(self, points: Array) -> Array:
        """The Cholesky factors, column by column, with logarithms on their diagonals."""
        return convert(points, POINT, COORDS, spectral.identity(self.manifold.point_shape[0]))

    def restore(self, vectors: Array) -> Array:
        """The products of such factors with their transposes."""
        return convert(vectors, COORDS, POINT, spectral.identity(self.manifold.point_shape[0]))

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
        return rank_margin(points.dtype, points.shape[-1]), self.manifold.tolerance


class _FactorChart(Chart):
    is_flat = True

    @checked
    def to_coords(self, points: Array) -> Array:
        return convert(points, POINT, COORDS, self.base_point)

    @checked
    def from_coords(self, coords: Array) -> Array:
        return convert(coords, COORDS, POINT, self.base_point)

    @checked
    def to_tangent(self, coords: Array) -> Array:
        return convert(coords, COORDS, TANGENT, self.base_point)

    @checked
    def from_tangent(self, tangent_vec: Array) -> Array:
        return convert(tangent_vec, TANGENT, COORDS, self.base_point)
