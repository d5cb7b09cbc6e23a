"""A covariance is a matrix or, with fewer samples than dimensions, of low rank plus a multiple of the identity."""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from geodesica._typing import Array
from geodesica.manifolds import SPD

DENSE_DIM = 1000  # up to here dim × dim matrices are cheap, whatever the number of samples
LARGEST_DIM = 10_000  # of a matrix that is formed although the samples take less room: 800 MB


@dataclass(frozen=True, eq=False)
class LowRank:
    """`rows.T @ rows + ridge·Id`. It is scaled and added as the matrix would be."""

    rows: Array
    ridge: float = 0.0

    __array_ufunc__ = None  # so that NumPy leaves the arithmetic to this class

    def __rmul__(self, scale: float) -> "LowRank":
        return LowRank(math.sqrt(scale) * self.rows, scale * self.ridge)

    def __add__(self, other: "Covariance") -> "Covariance":
        if isinstance(other, LowRank):
            return LowRank(np.concatenate([self.rows, other.rows]), self.ridge + other.ridge)
        return add_ridge(self.rows.T @ self.rows + other, self.ridge)

    __radd__ = __add__

    def trace(self) -> float:
        return float(np.vdot(self.rows, self.rows)) + self.ridge * self.rows.shape[1]


Covariance: TypeAlias = Array | LowRank


def second_moment(rows: Array) -> Covariance:
    """`rows.T @ rows`, as a matrix if that is small, or smaller than the rows."""
    return rows.T @ rows if rows.shape[1] <= DENSE_DIM or rows.shape[1] < len(rows) else LowRank(rows)


def add_ridge(covariance: Covariance, ridge: float) -> Covariance:
    """Add a multiple of the identity. A matrix is changed in place."""
    if isinstance(covariance, LowRank):
        return LowRank(covariance.rows, covariance.ridge + ridge)
    covariance.flat[:: len(covariance) + 1] += ridge
    return covariance


def is_regular(covariance: Covariance) -> bool:
    """Whether it is positive definite by more than rounding."""
    if isinstance(covariance, LowRank):
        return bool(covariance.ridge > np.finfo(float).eps * covariance.trace())
    return bool(SPD(len(covariance)).belongs(covariance))
