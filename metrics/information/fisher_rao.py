"""The Fisher–Rao metric of a family of probability distributions, from its log density."""

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array
from geodesica.manifolds import Manifold
from geodesica.metrics.information.expectations import Scores
from geodesica.metrics.information.phi_entropy import PhiEntropy
from geodesica.metrics.information.quadrature.rule import LogDensity


class FisherRao(PhiEntropy):
    """The Fisher–Rao metric of any parametric family of distributions, from its log density.

    Its `metric_matrix` is the Fisher information matrix gᵢⱼ = E[∂ᵢ log p · ∂ⱼ log p], found by numerical integration.
    Geodesics are found numerically too.

    Args:
        manifold: The valid parameters, usually an `OpenSubset`.
        log_density: `log_density(x, params)` takes `params` of shape (..., dim) and an `x` that broadcasts against
            `params[..., 0]`. It must be normalised and smooth.
        support: An interval `(low, high)`, whose ends may be infinite but do not depend on the parameters. For two or
            three continuous variables, give a sequence of intervals and read them as `x[..., 0]`, `x[..., 1]` and so
            on.
        discrete: Whether the variable takes the integers of the interval, ends included.

    References:
        Rao (1945). Information and the accuracy attainable in the estimation of statistical parameters. Bulletin of the
        Calcutta Mathematical Society 37.

    Examples:
        >>> import numpy as np
        >>> from geodesica.manifolds import OpenSubset
        >>> from geodesica.metrics import FisherRao
        >>> def exponential(x, params):
        ...     return np.log(params[..., 0]) - params[..., 0] * x
        >>> rates = OpenSubset(1, lambda params: params[..., 0] > 0)
        >>> FisherRao(rates, exponential, (0, np.inf)).metric_matrix([2]).round(6).tolist()  # 1/rate²
        [[0.25]]
    """

    def __init__(self, manifold: Manifold, log_density: LogDensity, support: ArrayLike, discrete: bool = False) -> None:
        super().__init__(manifold, log_density, support, discrete, order=1)

    def __repr__(self) -> str:
        return super().__repr__().replace(", order=1.0", "")

    def skewness(self, base_point: ArrayLike) -> Array:
        """The Amari–Chentsov tensor Tᵢⱼₖ = E[∂ᵢ log p · ∂ⱼ log p · ∂ₖ log p].

        Args:
            base_point: Parameters of shape (..., dim).

        Returns:
            Tensors of shape (..., dim, dim, dim).
        """
        return self._at(base_point, lambda points: self._tensor(_third_moments, "___", points, strict=True))


def _third_moments(scores: Scores) -> Array:
    return np.einsum("min,mjn,mkn->mijk", scores.first * scores.weights[:, None], scores.first, scores.first)
