"""The Gaussian law of a Riemannian manifold."""

import warnings
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

from geodesica._kernels.packing import symmetric_part
from geodesica._typing import Array, Seed
from geodesica.learning.base import MetricEstimator
from geodesica.learning.max_entropy import MAX_DIM, MaxEntropyLaw, NoSuchLawError, Tilt, standardise
from geodesica.manifolds import SPD
from geodesica.manifolds.arrays import as_finite, positive_integer
from geodesica.metrics import RiemannianMetric


class RiemannianGaussian(DensityMixin, MetricEstimator):
    """The law of greatest entropy among those with a given Fréchet mean and covariance.

    Its density against the metric's volume is k·exp(−½xᵀΓx − βᵀx), where x are the coordinates in `chart_`.
    Γ and β are solved for, so the law has the stated moments also when it is widely spread.

    Under an incomplete metric, such as the Euclidean one on SPD, no such law may exist. A warning then says that the
    normal law with these moments is used instead, cut to the manifold and normalised there.

    Attributes:
        mean_: The Fréchet mean.
        chart_: The chart there.
        covariance_: (dim, dim), in that chart, with divisor N.
        concentration_: Γ. It is the inverse of the covariance only in flat space.
        linear_term_: β, which is zero unless the volume or the domain is lopsided.
        log_normalizer_: log k.
        log_normalizer_error_: Its standard error, from the quadrature.
        outside_share_: How much of the normal law with these moments falls off the manifold.
    """

    def __init__(self, metric: RiemannianMetric) -> None:
        self.metric = metric

    @classmethod
    def from_moments(cls, metric: RiemannianMetric, mean: ArrayLike, covariance: ArrayLike) -> Self:
        """The law with this mean, and this covariance in `metric.chart(mean)`."""
        law = cls(metric)
        law.chart_ = metric.chart(metric.manifold.validate(mean, "mean"))
        law.mean_ = law.chart_.base_point
        matrix = as_finite(covariance, "covariance", (law.chart_.dim,) * 2)
        if not SPD(law.chart_.dim).belongs(matrix).all():
            raise ValueError("covariance must be symmetric and positive definite. If singular, add to its diagonal.")
        if matrix.ndim != 2 or law.mean_.shape != tuple(metric.manifold.point_shape):
            raise ValueError(f"Expected one mean and one covariance, not shapes {law.mean_.shape} and {matrix.shape}.")
        return law._solve(symmetric_part(matrix))

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        rows = self._weighted_coords(X, sample_weight)
        count, dim = rows.shape
        singular = np.linalg.svd(np.linalg.qr(rows, mode="r") if count > dim else rows, compute_uv=False)
        rank = int((singular > 100 * self.metric.resolution(self.mean_) + 1e-14 * singular[0]).sum())
        if rank < dim or not SPD(dim).belongs(covariance := symmetric_part(rows.T @ rows)):
            raise ValueError(
                f"The covariance of these {count} samples is singular (rank {min(rank, dim - 1)} at most, in "
                f"dimension {dim}), so they have no density. Use more varied samples, or add a multiple of the "
                "identity to their covariance and pass it to RiemannianGaussian.from_moments."
            )
        return self._solve(covariance)

    def _solve(self, covariance: Array) -> Self:
        if len(covariance) > MAX_DIM:
            raise ValueError(
                f"A Gaussian is normalised in at most {MAX_DIM} dimensions, and {self.metric.manifold!r} has "
                f"{len(covariance)}. Reduce the data with TangentPCA and fit a law to its coordinates."
            )
        factor = np.linalg.cholesky(covariance)
        law = self._find_law(factor)
        inverse = standardise(np.eye(len(factor)), factor)
        self._law = law
        self.covariance_ = covariance
        self.concentration_ = symmetric_part(inverse @ (np.eye(len(factor)) + law.tilt.quadratic) @ inverse.T)
        self.linear_term_ = inverse @ law.tilt.linear
        self.log_normalizer_, self.log_normalizer_error_ = float(law.log_normalizer), law.log_mass_error
        self.outside_share_ = law.off_manifold
        return self

    def _find_law(self, factor: Array) -> MaxEntropyLaw:
        try:
            return MaxEntropyLaw(self.chart_, factor)
        except NoSuchLawError as error:
            law = MaxEntropyLaw(self.chart_, factor, Tilt.none(len(factor)))
            if not law.off_manifold:
                raise ValueError(
                    f"{error} It is too widely spread: reduce it, or split the data into groups."
                ) from None
            warnings.warn(
                f"{error} The normal law with these moments is used instead, less the {law.off_manifold:.1%} of it "
                "that falls off the manifold. A complete metric, such as AffineInvariant on SPD, has no such loss.",
                stacklevel=4,
            )
            return law

    def squared_mahalanobis(self, X: ArrayLike) -> Array:
        """xᵀ·covariance_⁻¹·x for the coordinates x of each point."""
        check_is_fitted(self, "covariance_")
        standardised = standardise(self.chart_.to_coords(X), self._law.factor)
        return np.vecdot(standardised, standardised)

    def score_samples(self, X: ArrayLike) -> Array:
        """The log density of each point, against the metric's volume."""
        check_is_fitted(self, "covariance_")
        return self._law.log_density(self.chart_.to_coords(X))

    def score(self, X: ArrayLike, y: object = None) -> float:
        """The mean log density against the volume of the points' entries, so that it can rank different metrics."""
        return float(np.mean(self.score_samples(X) + self.metric.log_volume_element(X)))

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> Array:
        """Independent draws from the law, of shape (n_samples, *point_shape)."""
        check_is_fitted(self, "covariance_")
        coords = self._law.sample(positive_integer(n_samples, "n_samples", 0), np.random.default_rng(random_state))
        return self.chart_.from_coords(coords)


class SmallVarianceGaussian(RiemannianGaussian):
    """The approximation of Pennec and of Lenglet: Γ = covariance⁻¹ − Ric/3, and β = 0.

    The density is normalised, but it has the covariance `covariance_` only while variance × curvature is small.
    """

    def _find_law(self, factor: Array) -> MaxEntropyLaw:
        correction = symmetric_part(factor.T @ self.chart_.ricci_matrix() @ factor) / -3
        if np.linalg.eigvalsh(correction)[0] <= -1:
            raise ValueError("This covariance is too large for the small-variance law. Use RiemannianGaussian.")
        return MaxEntropyLaw(self.chart_, factor, Tilt(correction, np.zeros(len(factor))))
