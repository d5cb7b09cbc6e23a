"""The Fisher–Rao metric of a family of probability laws, from its log density."""

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array
from geodesica.manifolds import Manifold
from geodesica.metrics.information.expectations import Scores
from geodesica.metrics.information.phi_entropy import PhiEntropy
from geodesica.metrics.information.quadrature.rule import LogDensity


class FisherRao(PhiEntropy):
    """gᵢⱼ = E[∂ᵢ log p · ∂ⱼ log p], on a manifold of parameters such as an `OpenSubset`.

    `log_density(x, params)` takes `params` of shape (..., dim) and an `x` that broadcasts against `params[..., 0]`.
    It must be normalised and smooth. `support=(low, high)` is an interval, whose ends may be infinite but do not
    depend on the parameters, and `discrete=True` means its integers, ends included. For two or three continuous
    variables, give a sequence of intervals and read them as `x[..., 0]`, `x[..., 1]` and so on.
    """

    def __init__(self, manifold: Manifold, log_density: LogDensity, support: ArrayLike, discrete: bool = False) -> None:
        super().__init__(manifold, log_density, support, discrete, order=1)

    def __repr__(self) -> str:
        return super().__repr__().replace(", order=1.0", "")

    def skewness(self, base_point: ArrayLike) -> Array:
        """Amari and Chentsov's tensor Tᵢⱼₖ = E[∂ᵢ log p · ∂ⱼ log p · ∂ₖ log p], of shape (..., dim, dim, dim)."""
        return self._at(base_point, lambda points: self._tensor(_third_moments, "___", points, strict=True))


def _third_moments(scores: Scores) -> Array:
    return np.einsum("min,mjn,mkn->mijk", scores.first * scores.weights[:, None], scores.first, scores.first)
