"""The Gaussian laws of a Riemannian manifold."""

import warnings
from contextlib import suppress
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.linalg.packing import symmetric_part
from geodesica._typing import Array
from geodesica.learning.distributions.base import Gaussian
from geodesica.learning.distributions.cut_locus import reach
from geodesica.learning.distributions.max_entropy import MaxEntropyDistribution, NoSuchDistributionError, Tilt
from geodesica.learning.distributions.truncated_normal import TruncatedNormal
from geodesica.metrics import RiemannianMetric


class RiemannianGaussian(Gaussian):
    """The law of greatest entropy among those with a given Fréchet mean and covariance.

    Its density against the metric's volume is k·exp(−½xᵀΓx − βᵀx), where x are the coordinates in `chart_`.
    Γ and β are solved for, so the law has the stated moments also when it is widely spread.

    Under an incomplete metric, such as the Euclidean one on SPD, no such law may exist. A warning then says that the
    normal law with these moments is used instead, cut to the manifold and normalised there.

    Args:
        shrinkage: How far, from 0 or None to 1, the covariance is moved towards the multiple of the identity that has
            its trace. "auto" keeps the plain covariance from 5 samples a dimension. With fewer, it takes the amount
            with the best leave-one-out likelihood.

    Attributes:
        mean_: The Fréchet mean.
        chart_: The chart there.
        covariance_: (dim, dim), in that chart, with divisor N, and then shrunk.
        shrinkage_: By how much.
        concentration_: Γ. It is the inverse of the covariance only in flat space.
        linear_term_: β, which is zero unless the volume or the domain is lopsided.
        log_normalizer_: log k.
        log_normalizer_error_: Its standard error, from the quadrature.
        outside_share_: How much of the normal law with these moments falls off the manifold.
        n_passes_: How often the samples were read, as in `FrechetMean`.
    """

    @classmethod
    def from_concentration(cls, metric: RiemannianMetric, mean: ArrayLike, concentration: ArrayLike) -> Self:
        """The law k·exp(−½xᵀΓx) in `metric.chart(mean)`. On a compact manifold, Γ = 0 gives the uniform law.

        A number stands for that multiple of the identity. `covariance_` is the second moment about `mean`.
        """
        law, identity = cls(metric), np.eye(metric.manifold.dim)
        given = np.multiply(concentration, identity) if np.ndim(concentration) == 0 else concentration
        matrix = law._place(mean, given, "concentration")
        values, axes = np.linalg.eigh(matrix)
        if values[0] < -1e-12 * values[-1] or abs(matrix - matrix.T).max() > 1e-6 * values[-1]:
            raise ValueError("concentration must be symmetric, with no negative eigenvalue.")
        with np.errstate(divide="ignore"):
            deviations = abs(values) ** -0.5
        # The nodes are spread no wider than the uniform law on a ball that fills the domain.
        limits = np.tile(np.sqrt(len(axes) + 2) * deviations, 2)
        lengths = reach(law.chart_, np.concatenate([axes.T, -axes.T]), limits).reshape(2, -1).max(axis=0)
        if not np.isfinite(lengths).all():
            raise ValueError(f"concentration must be positive definite, since {metric!r} is unbounded.")
        factor = np.linalg.cholesky((axes * lengths**2 / (len(axes) + 2)) @ axes.T)
        tilt = Tilt(symmetric_part(factor.T @ matrix @ factor) - identity, np.zeros(len(axes)))
        try:
            found = MaxEntropyDistribution(law.chart_, factor, tilt)
        except NoSuchDistributionError:
            raise ValueError(f"This concentration is too low to be normalised under {metric!r}. Raise it.") from None
        return law._adopt(symmetric_part(factor @ found.moment @ factor.T), 0.0, found)

    def _adopt(self, covariance: Array, shrinkage: float, law: MaxEntropyDistribution | None = None) -> Self:
        super()._adopt(covariance, shrinkage, law)
        identity = np.eye(len(covariance))
        tilt = (
            self._distribution.tilt
            if isinstance(self._distribution, MaxEntropyDistribution)
            else Tilt.none(len(covariance))
        )
        inverse = self._distribution.normal.whitener
        self.concentration_ = symmetric_part(inverse @ (identity + tilt.quadratic) @ inverse.T)
        self.linear_term_ = inverse @ tilt.linear
        return self

    def _find_distribution(self, factor: Array) -> MaxEntropyDistribution | TruncatedNormal:
        with suppress(NoSuchDistributionError):
            return MaxEntropyDistribution(self.chart_, factor)
        law: MaxEntropyDistribution | TruncatedNormal
        try:
            law = MaxEntropyDistribution(self.chart_, factor, Tilt.none(len(factor)))
        except NoSuchDistributionError:  # so little is left in the domain that the nodes miss it
            law = TruncatedNormal(self.chart_, factor)
        failure = f"No Gaussian under {self.metric!r} was found with this covariance."
        if not law.off_manifold:
            raise ValueError(
                f"{failure} It is too widely spread: reduce it, split the data into groups, or use WrappedGaussian."
            )
        warnings.warn(
            f"{failure} The normal law with these moments is used instead, less the {law.off_manifold:.1%} of it "
            "that falls off the manifold. A complete metric, such as AffineInvariant on SPD, has no such loss.",
            stacklevel=5,
        )
        return law


class SmallVarianceGaussian(RiemannianGaussian):
    """The approximation of Pennec and of Lenglet: Γ = covariance⁻¹ − Ric/3, and β = 0.

    The density is normalised, but it has the covariance `covariance_` only while variance × curvature is small.
    Arguments and attributes are those of `RiemannianGaussian`.
    """

    def _find_distribution(self, factor: Array) -> MaxEntropyDistribution:
        correction = symmetric_part(factor.T @ self.chart_.ricci_matrix() @ factor) / -3
        if np.linalg.eigvalsh(correction)[0] > -1:
            with suppress(NoSuchDistributionError):
                return MaxEntropyDistribution(self.chart_, factor, Tilt(correction, np.zeros(len(factor))))
        raise ValueError("This covariance is too large for the small-variance law. Use RiemannianGaussian.")


class WrappedGaussian(Gaussian):
    """A flat normal law in the chart at the mean, pushed through `exp`. It is far quicker to fit than the others.

    Its density against the metric's volume is k·exp(−½xᵀΛ⁻¹x) / J(x), where x are the coordinates in `chart_` and J is
    their volume density. Draws that would pass the cut locus or leave the manifold are drawn again, and k allows for
    that. Λ is `covariance_`, unless over 0.2% of the draws pass the cut locus: it is then widened until the law has
    that covariance again. What falls off an incomplete manifold does leave the law narrower.

    Args:
        shrinkage: As in `RiemannianGaussian`.

    Attributes:
        mean_: The Fréchet mean.
        chart_: The chart there.
        covariance_: (dim, dim), in that chart, with divisor N, and then shrunk.
        shrinkage_: By how much.
        log_normalizer_: log k.
        log_normalizer_error_: Its standard error, which is 0 where the whole normal law fits in the chart.
        outside_share_: How much of the normal law falls off the manifold.
        n_passes_: How often the samples were read, as in `FrechetMean`.
    """

    def _find_distribution(self, factor: Array) -> TruncatedNormal:
        return TruncatedNormal.keeping_covariance(self.chart_, factor)
