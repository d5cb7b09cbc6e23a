"""The Gaussian distributions of a Riemannian manifold."""

import math
import warnings
from contextlib import suppress
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.linalg.packing import symmetric_part
from geodesica._typing import Array
from geodesica.learning._base.checks import check_fitted
from geodesica.learning.distributions.base import Density, Gaussian, one_matrix
from geodesica.learning.distributions.covariance import DENSE_DIM, add_ridge, is_regular, second_moment
from geodesica.learning.distributions.cut_locus import reach
from geodesica.learning.distributions.max_entropy import MaxEntropyDistribution, NoSuchDistributionError, Tilt
from geodesica.learning.distributions.normal import Normal
from geodesica.learning.distributions.truncated_normal import SLIGHT_LOSS, TruncatedNormal
from geodesica.manifolds.arrays import as_finite, positive_number
from geodesica.metrics import Chart
from geodesica.metrics.names import MetricLike

_DRAWS = 4096


class RiemannianGaussian(Gaussian):
    """The Riemannian normal distribution: that of maximum entropy for a given Fréchet mean and covariance.

    Its density with respect to the Riemannian volume is k·exp(−½xᵀΓx − βᵀx), where x are the coordinates in `chart_`. Γ
    and β are solved for, so the distribution has the stated moments also when it is widely spread. It takes at most
    1,000 dimensions. `WrappedGaussian` is far quicker to fit, and has no such limit.

    Under an incomplete metric, such as the Euclidean one on SPD, no such distribution may exist. A warning then says
    that the normal distribution with these moments is used instead, truncated to the manifold and normalised there.

    Args:
        metric: A Riemannian metric, or a name such as "affine-invariant", which takes its size from the samples.
        shrinkage: How far, from 0 (or None) to 1, the covariance is moved towards the multiple of the identity that has
            its trace. "auto" keeps the sample covariance from 5 samples per dimension. With fewer, it takes the amount
            with the best leave-one-out likelihood.

    Attributes:
        mean_: The Fréchet mean.
        chart_: Orthonormal coordinates of the tangent space there.
        covariance_: The covariance (dim, dim) in that chart, with divisor N, and then shrunk.
        shrinkage_: The amount of shrinkage.
        concentration_: The concentration matrix Γ. It is the inverse of the covariance only in flat space.
        linear_term_: β, which is zero unless the volume or the domain is asymmetric about the mean.
        log_normalizer_: log k.
        log_normalizer_error_: Its standard error, from the quadrature.
        outside_share_: The share of the normal distribution with these moments that falls off the manifold.
        n_passes_: How often out-of-core samples were read. An array in memory counts as read once.

    References:
        Pennec (2006). Intrinsic statistics on Riemannian manifolds: basic tools for geometric measurements. Journal of
        Mathematical Imaging and Vision.

    Examples:
        >>> import numpy as np
        >>> from geodesica.learning import RiemannianGaussian
        >>> truth = RiemannianGaussian.from_moments("round", [0, 0, 1], 0.1 * np.eye(2))
        >>> directions = truth.sample(2000, random_state=0)
        >>> RiemannianGaussian("round").fit(directions).covariance_.diagonal().round(1)
        array([0.1, 0.1])
    """

    @classmethod
    def from_concentration(cls, metric: MetricLike, mean: ArrayLike, concentration: ArrayLike) -> Self:
        """Make the distribution k·exp(−½xᵀΓx) from its concentration Γ.

        Args:
            metric: A Riemannian metric, or a name, which takes its size from `mean`.
            mean: One point.
            concentration: A matrix (dim, dim) in the coordinates of `metric.chart(mean)`, or a number for that multiple
                of the identity. On a compact manifold, 0 gives the uniform distribution.

        Returns:
            A distribution that needs no `fit`. Its `covariance_` is the second moment about `mean`.
        """
        law, chart = cls._unfitted(metric, mean)
        identity = np.eye(chart.dim)
        given = np.multiply(concentration, identity) if np.ndim(concentration) == 0 else concentration
        matrix = one_matrix(given, "concentration", chart.dim)
        values, axes = np.linalg.eigh(matrix)
        if values[0] < -1e-12 * values[-1] or abs(matrix - matrix.T).max() > 1e-6 * values[-1]:
            raise ValueError("concentration must be symmetric, with no negative eigenvalue.")
        with np.errstate(divide="ignore"):
            deviations = abs(values) ** -0.5
        # The nodes are spread no wider than the uniform distribution on a ball that fills the domain.
        limits = np.tile(np.sqrt(len(axes) + 2) * deviations, 2)
        lengths = reach(chart, np.concatenate([axes.T, -axes.T]), limits).reshape(2, -1).max(axis=0)
        if not np.isfinite(lengths).all():
            raise ValueError(f"concentration must be positive definite, since {law.metric_!r} is unbounded.")
        factor = np.linalg.cholesky((axes * lengths**2 / (len(axes) + 2)) @ axes.T)
        tilt = Tilt(symmetric_part(factor.T @ matrix @ factor) - identity, np.zeros(len(axes)))
        try:
            found = MaxEntropyDistribution(chart, factor, tilt)
        except NoSuchDistributionError:
            raise ValueError(
                f"This concentration is too low to be normalised under {law.metric_!r}. Raise it."
            ) from None
        return law.set_law(chart, Normal.of(symmetric_part(factor @ found.moment @ factor.T)), found)

    def set_law(self, chart: Chart, normal: Normal, density: Density | None = None) -> Self:
        super().set_law(chart, normal, density)
        tilt = self.density_.tilt if isinstance(self.density_, MaxEntropyDistribution) else Tilt.none(chart.dim)
        inverse, identity = self.density_.normal.whitener, np.eye(chart.dim)
        self.concentration_ = symmetric_part(inverse @ (identity + tilt.quadratic) @ inverse.T)
        self.linear_term_ = inverse @ tilt.linear
        return self

    def _find_density(self, chart: Chart, normal: Normal) -> Density:
        factor = normal.factor
        with suppress(NoSuchDistributionError):
            return MaxEntropyDistribution(chart, factor)
        law: Density
        try:
            law = MaxEntropyDistribution(chart, factor, Tilt.none(len(factor)))
        except NoSuchDistributionError:  # so little is left in the domain that the nodes miss it
            law = TruncatedNormal(chart, normal)
        failure = f"No Gaussian under {self.metric_!r} was found with this covariance."
        if not law.off_manifold:
            raise ValueError(
                f"{failure} It is too widely spread: reduce it, split the data into groups, or use WrappedGaussian."
            )
        warnings.warn(
            f"{failure} The normal distribution with these moments is used instead, less the "
            f"{law.off_manifold:.1%} of it that falls off the manifold. A complete metric, such as AffineInvariant on "
            "SPD, has no such loss.",
            stacklevel=5,
        )
        return law


class SmallVarianceGaussian(RiemannianGaussian):
    """The small-variance approximation of the Riemannian normal distribution: Γ = covariance⁻¹ − Ric/3, and β = 0.

    The density is normalised, but it has the covariance `covariance_` only while variance × curvature is small. The
    attributes are those of `RiemannianGaussian`.

    Args:
        metric: A Riemannian metric, or a name such as "affine-invariant", which takes its size from the samples.
        shrinkage: "auto", None, or an amount from 0 to 1, as in `RiemannianGaussian`.

    References:
        - Pennec (2006). Intrinsic statistics on Riemannian manifolds: basic tools for geometric measurements. Journal
          of Mathematical Imaging and Vision.
        - Lenglet, Rousson, Deriche and Faugeras (2004). Statistics on multivariate normal distributions: a geometric
          approach and its application to diffusion tensor MRI. INRIA RR-5242.

    Examples:
        The Ricci curvature of the unit sphere is 1.

        >>> import numpy as np
        >>> from geodesica.learning import SmallVarianceGaussian
        >>> gaussian = SmallVarianceGaussian.from_moments("round", [0, 0, 1], 0.1 * np.eye(2))
        >>> gaussian.concentration_.diagonal().round(3)
        array([9.667, 9.667])
    """

    def _find_density(self, chart: Chart, normal: Normal) -> Density:
        factor = normal.factor
        correction = symmetric_part(factor.T @ chart.ricci_matrix() @ factor) / -3
        if np.linalg.eigvalsh(correction)[0] > -1:
            with suppress(NoSuchDistributionError):
                return MaxEntropyDistribution(chart, factor, Tilt(correction, np.zeros(len(factor))))
        raise ValueError("This covariance is too large for the small-variance distribution. Use RiemannianGaussian.")


class WrappedGaussian(Gaussian):
    """The wrapped normal distribution: a Gaussian in the tangent space at the mean, pushed through the exponential map.

    Its density with respect to the Riemannian volume is k·exp(−½xᵀΛ⁻¹x) / J(x), where x are the coordinates in `chart_`
    and J is their volume density. Draws that would pass the cut locus or leave the manifold are drawn again, and k
    allows for that. Λ is `covariance_`, unless over 0.2% of the draws pass the cut locus: it is then widened until the
    distribution has that covariance again. Where over 0.2% fall off an incomplete manifold, the distribution is
    narrower than the Gaussian, and lies further from the edge. `mean_` and `covariance_` are then those of its draws,
    and `chart_` and `covariance_factor_` those of the Gaussian.

    It is quick to fit, and works in any dimension. Above 1,000, the covariance of few samples is held in factors, which
    take no more room than the samples, and a distribution that lies almost wholly off the manifold is refused.

    Args:
        metric: A Riemannian metric, or a name such as "affine-invariant", which takes its size from the samples.
        shrinkage: "auto", None, or an amount from 0 to 1, as in `RiemannianGaussian`.

    Attributes:
        mean_: The Fréchet mean.
        chart_: Orthonormal coordinates of the tangent space there.
        covariance_: The covariance (dim, dim) in that chart, with divisor N, and then shrunk.
        covariance_factor_: F, of shape (dim, rank), such that the covariance is F·Fᵀ + r·Id.
        covariance_ridge_: r.
        shrinkage_: The amount of shrinkage.
        log_normalizer_: log k.
        log_normalizer_error_: Its standard error, which is 0 where the whole Gaussian fits in the chart.
        outside_share_: The share of the Gaussian that falls off the manifold.
        n_passes_: How often out-of-core samples were read. An array in memory counts as read once.

    References:
        Mallasto and Feragen (2018). Wrapped Gaussian process regression on Riemannian manifolds. IEEE Conference on
        Computer Vision and Pattern Recognition.

    Examples:
        >>> import numpy as np
        >>> from geodesica.learning import WrappedGaussian
        >>> gaussian = WrappedGaussian.from_moments("affine-invariant", np.eye(3), 0.25 * np.eye(6))
        >>> gaussian.sample(10, random_state=0).shape
        (10, 3, 3)
        >>> gaussian.squared_mahalanobis([np.diag([np.e, 1, 1])]).round(6)  # two standard deviations away
        array([4.])
    """

    _max_dim = math.inf

    @property
    def mean_(self) -> Array:
        """The Fréchet mean of the distribution."""
        check_fitted(self, "density_")
        return self._drawn[0] if self._drawn else self.chart_.base_point

    @property
    def covariance_(self) -> Array:
        """The covariance (dim, dim) in `metric_.chart(mean_)`. If it is held in factors, each call forms it."""
        check_fitted(self, "density_")
        return self._drawn[1] if self._drawn else self.normal_.covariance()

    def set_law(self, chart: Chart, normal: Normal, density: Density | None = None) -> Self:
        self.__dict__.pop("_drawn", None)
        return super().set_law(chart, normal, density)

    @cached_property
    def _drawn(self) -> tuple[Array, Array] | None:
        """The mean and covariance of the draws, if the edge of the manifold has moved them."""
        if self.outside_share_ <= SLIGHT_LOSS or self.chart_.dim > DENSE_DIM:
            return None
        draws = self.sample(_DRAWS, random_state=0)
        mean = self.metric_.mean(draws)
        coords = self.metric_.chart(mean).to_coords(draws)
        return mean, coords.T @ coords / _DRAWS

    @classmethod
    def from_factor(cls, metric: MetricLike, mean: ArrayLike, factor: ArrayLike | None, ridge: float) -> Self:
        """Make the distribution with the low-rank covariance `factor @ factor.T + ridge·Id`, in any dimension.

        Args:
            metric: A Riemannian metric, or a name, which takes its size from `mean`.
            mean: One point.
            factor: A matrix (dim, rank) in the coordinates of `metric.chart(mean)`. None gives an isotropic Gaussian.
            ridge: The variance that is added in every direction.

        Returns:
            A distribution that needs no `fit`.
        """
        law, chart = cls._unfitted(metric, mean)
        columns = np.empty((chart.dim, 0)) if factor is None else as_finite(factor, "factor")
        if columns.shape[:-1] != (chart.dim,):
            raise ValueError(f"factor must have shape ({chart.dim}, rank), but has shape {columns.shape}.")
        covariance = add_ridge(second_moment(columns.T), positive_number(ridge, "ridge") if ridge else 0.0)
        if not is_regular(covariance):
            raise ValueError(f"With ridge={ridge!r} this covariance is singular. Raise it.")
        return law.set_law(chart, Normal.of(covariance))

    def _find_density(self, chart: Chart, normal: Normal) -> Density:
        return TruncatedNormal.keeping_covariance(chart, normal)
