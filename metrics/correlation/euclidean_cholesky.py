"""The Euclidean–Cholesky metric on correlation matrices."""

import math
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from geodesica._arrays import like, namespace
from geodesica._formulas import correlation, log_cholesky
from geodesica._formulas.correlation import below_diagonal, diagonal, strictly_lower, take, times
from geodesica._formulas.matrices import cholesky, congruence, mirrored, symmetric_part, whitener
from geodesica._kernels.spd import unit_cholesky
from geodesica._kernels.spd.log_cholesky import COORDS, POINT
from geodesica._kernels.spd.spectral import identity
from geodesica._typing import Array
from geodesica.manifolds import Correlation, checked
from geodesica.manifolds.checking import bare_form
from geodesica.manifolds.spd import rank_margin
from geodesica.metrics.core.flat_pullback import FlatChart, FlatPullback
from geodesica.metrics.core.pairwise import NEAR

_MANY_ENTRIES = 4000  # fewer are not worth compiling for


class EuclideanCholesky(FlatPullback):
    """The Euclidean–Cholesky metric on correlation matrices: dist(A, B) = ‖Θ(A) − Θ(B)‖.

    Θ is the Cholesky factor with each row divided by its diagonal entry. The metric is flat, complete and cheap, but
    depends on the order of the variables.

    Args:
        correlation: `Correlation(n)`.

    References:
        Thanwerdas and Pennec (2022). Theoretically and computationally convenient geometries on full-rank correlation
        matrices. SIAM Journal on Matrix Analysis and Applications 43(4).

    Examples:
        >>> import numpy as np
        >>> from geodesica.manifolds import Correlation
        >>> from geodesica.metrics import EuclideanCholesky
        >>> metric = EuclideanCholesky(Correlation(2))
        >>> round(float(metric.dist(np.eye(2), [[1, 0.6], [0.6, 1]])), 6)  # 0.6 / 0.8
        0.75
    """

    manifold: Correlation
    keeps_geometry = True

    def __init__(self, correlation: Correlation) -> None:
        super().__init__(self.require(correlation, Correlation, "Correlation(n)"))

    def embed(self, points: Array) -> Array:
        """The entries of Θ below the diagonal, row by row."""
        n = points.shape[-1]
        packed = log_cholesky.convert(points, POINT, COORDS, identity(n))
        below, on, rows = _places(n)
        return take(packed, below) * take(namespace(packed).exp(-take(packed, on)), rows)

    def restore(self, vectors: Array) -> Array:
        """The correlations of Θ·Θᵀ."""
        lower = strictly_lower(vectors)
        factors = lower + like(np.eye(lower.shape[-1]), lower)
        with np.errstate(all="ignore"):
            return correlation.correlations(symmetric_part(factors @ factors.mT))

    def _compared(self, points: Any, base: Any, name: str, with_logs: bool) -> Array | None:
        """By the kernel, for many valid samples. Those so near the base point that it loses digits are redone."""
        manifold = self.manifold
        if type(points) is not np.ndarray or points.dtype != float or points.shape[1:] != manifold.point_shape:
            return None
        is_plain = (type(self), type(manifold)) == (EuclideanCholesky, Correlation)
        if not is_plain or np.ndim(base) != 2 or len(points) < 8 or points.size < _MANY_ENTRIES:
            return None
        margin, base = rank_margin(points.dtype, manifold.n), manifold.validate(base, name)
        squares, logs = unit_cholesky.compare(points, base, margin, with_logs)
        if np.isnan(squares).any():
            return None
        result = logs.reshape(points.shape) if with_logs else squares
        if (near := squares < NEAR**2).any():
            result[near] = (self.unchecked.log if with_logs else self.unchecked.squared_dist)(points[near], base)
        return result

    def _logs_if_valid(self, point: Any, base_point: Any) -> Array | None:
        return self._compared(point, base_point, "base_point", True)

    def _squares_if_valid(self, a: Any, b: Any) -> Array | None:
        return self._compared(b, a, "a", False) if np.ndim(a) == 2 else self._compared(a, b, "b", False)

    log = checked(fused=_logs_if_valid)(bare_form(FlatPullback.log))
    squared_dist = checked(fused=_squares_if_valid)(bare_form(FlatPullback.squared_dist))

    @checked
    def chart(self, base_point: Array) -> FlatChart:
        """Coordinates are the differences of the vectors that `embed` gives."""
        return _CholeskyChart(self, base_point, validate=False)

    @checked
    def log_volume_element(self, points: Array) -> Array:
        """−½(n + 1)·log det, less a constant for counting each correlation once."""
        return -0.5 * ((points.shape[-1] + 1) * np.linalg.slogdet(points).logabsdet + self.manifold.dim * math.log(2))


@lru_cache(8)
def _places(n: int) -> tuple[Array, Array, Array]:
    """Where log-Cholesky coordinates hold the entries below the diagonal and on it, and the rows of the former."""
    places, (rows, columns) = mirrored(np.arange(n * (n + 1) // 2)), np.tril_indices(n, -1)
    return places[rows, columns], places.diagonal().copy(), rows


class _CholeskyChart(FlatChart):
    @cached_property
    def _factors(self) -> tuple[Array, Array]:
        """Θ, and the lengths of its rows."""
        factors = cholesky(self.base_point)
        return factors / diagonal(factors)[..., None], 1 / diagonal(factors)

    @cached_property
    def _whitener(self) -> Array:
        return whitener(self.base_point)

    @checked
    def to_tangent(self, coords: Array) -> Array:
        factors, lengths = (like(part, coords) for part in self._factors)
        factors = factors / lengths[..., None]
        # Each row of the Cholesky factor keeps its length 1.
        change = strictly_lower(coords * take(2 / lengths, _places(lengths.shape[-1])[2]))
        change = change - namespace(change).einsum("...ij,...ij->...i", change, factors)[..., None] * factors
        return correlation.with_diagonal(symmetric_part(times(change, factors.mT)), 0.0)

    @checked
    def from_tangent(self, tangent_vec: Array) -> Array:
        factors, white = like(self._factors[0], tangent_vec), congruence(self._whitener, tangent_vec)
        halves = 0.5 * diagonal(white)
        rescaling = factors * (halves[..., None, :] - halves[..., :, None])
        return below_diagonal(factors @ namespace(white).tril(white, -1) + rescaling)

    def slopes(self, gradient: Array) -> Array:
        factors, lengths = self._factors
        return 2 * below_diagonal(correlation.covariance_gradient(gradient, self.base_point, lengths) @ factors)
