"""The Euclidean–Cholesky metric on correlation matrices."""

import math
from functools import cached_property

import numpy as np

from geodesica._arrays import like, namespace
from geodesica._formulas import correlation
from geodesica._formulas.correlation import below_diagonal, diagonal, strictly_lower
from geodesica._formulas.matrices import cholesky, congruence, symmetric_part, whitener
from geodesica._typing import Array
from geodesica.manifolds import Correlation, checked
from geodesica.metrics.core.flat_pullback import FlatChart, FlatPullback


class EuclideanCholesky(FlatPullback):
    """dist(A, B) = ‖Θ(A) − Θ(B)‖, for the Cholesky factor Θ with each row divided by its diagonal entry.

    It is flat, complete and cheap, but depends on the order of the variables (Thanwerdas and Pennec).
    """

    def __init__(self, correlation: Correlation) -> None:
        super().__init__(self.require(correlation, Correlation, "Correlation(n)"))

    def embed(self, points: Array) -> Array:
        """The entries of Θ below the diagonal, row by row."""
        factors = cholesky(points)
        return below_diagonal(factors / diagonal(factors)[..., None])

    def restore(self, vectors: Array) -> Array:
        """The correlations of Θ·Θᵀ."""
        lower = strictly_lower(vectors)
        factors = lower + like(np.eye(lower.shape[-1]), lower)
        with np.errstate(all="ignore"):
            return correlation.correlations(symmetric_part(factors @ factors.mT))

    @checked
    def chart(self, base_point: Array) -> FlatChart:
        """Coordinates are the differences of the vectors that `embed` gives."""
        return _CholeskyChart(self, base_point, validate=False)

    @checked
    def log_volume_element(self, points: Array) -> Array:
        """−½(n + 1)·log det, less a constant for counting each correlation once."""
        return -0.5 * ((points.shape[-1] + 1) * np.linalg.slogdet(points).logabsdet + self.manifold.dim * math.log(2))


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
        half = strictly_lower(coords) @ factors.mT
        return correlation.correlation_change(half + half.mT, like(self.base_point, coords), lengths)

    @checked
    def from_tangent(self, tangent_vec: Array) -> Array:
        factors, white = like(self._factors[0], tangent_vec), congruence(self._whitener, tangent_vec)
        halves = 0.5 * diagonal(white)
        rescaling = factors * (halves[..., None, :] - halves[..., :, None])
        return below_diagonal(factors @ namespace(white).tril(white, -1) + rescaling)

    def slopes(self, gradient: Array) -> Array:
        factors, lengths = self._factors
        return 2 * below_diagonal(correlation.covariance_gradient(gradient, self.base_point, lengths) @ factors)
