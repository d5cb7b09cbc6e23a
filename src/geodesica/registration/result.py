"""A rigid transform, and how wrong it may be."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc, fdtrc

from geodesica._typing import Array
from geodesica.manifolds import SE3

_SE3 = SE3()


@dataclass(frozen=True, eq=False)
class Registration:
    """A transform from source to target, with its uncertainty."""

    transform: Array
    """4×4."""
    covariance: Array
    """6×6, of the twist ξ in `transform @ exp(ξ)`, rotation first."""
    dof: float = math.inf
    """The degrees of freedom with which the size of the covariance was estimated. Infinite if it was known."""

    @property
    def sigma_rot(self) -> float:
        """The RMS error of the rotation, in radians."""
        return math.sqrt(self.covariance[:3, :3].trace())

    @property
    def sigma_trans(self) -> float:
        """The RMS error at the origin of the source. `target_error` gives it where the object is."""
        return math.sqrt(self.covariance[3:, 3:].trace())

    def squared_mahalanobis(self, transform: ArrayLike) -> Array:
        """μ² of other transforms (..., 4, 4)."""
        twists = _SE3.group_log(_SE3.compose(_SE3.inverse(self.transform), transform))
        return np.vecdot(twists, np.linalg.solve(self.covariance, twists[..., None])[..., 0])

    def pvalue(self, transform: ArrayLike) -> Array:
        """The chance of a larger μ², if `transform` were the truth."""
        squares = self.squared_mahalanobis(transform)
        return chdtrc(6, squares) if self.dof == math.inf else fdtrc(6, self.dof, squares / 6)

    def target_error(self, points: ArrayLike) -> Array:
        """The RMS distance from where points (..., 3) of the source are sent to where they belong."""
        jacobians = _SE3.act_jacobians(self.transform, points)[0]
        return np.sqrt(np.einsum("...ij,jk,...ik", jacobians, self.covariance, jacobians))
