"""The flat normal distribution, on which the Gaussians of a manifold are built."""

import math
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dtrtri

from geodesica._kernels.runtime.threads import serial_blas, serial_blas_from
from geodesica._typing import Array
from geodesica.learning.distributions.covariance import LARGEST_DIM, Covariance, LowRank

_SMALL_PRODUCT = 2**16  # multiplications, for which BLAS starts no threads


class TooLargeError(ValueError, AttributeError):
    """An attribute would take too much memory. `hasattr` then finds none."""


class Normal:
    """The centred distribution with covariance `factor @ factor.T`, for a lower triangular factor."""

    ridge = 0.0

    def __init__(self, factor: Array, covariance: Array | None = None) -> None:
        self.factor, self.dim, self._covariance = factor, len(factor), covariance
        self.log_peak = -0.5 * len(factor) * math.log(2 * math.pi) - float(np.log(factor.diagonal()).sum())

    @staticmethod
    def of(covariance: Covariance) -> "Normal":
        if isinstance(covariance, LowRank):
            return LowRankNormal(covariance)
        return Normal(np.linalg.cholesky(covariance), covariance)

    def covariance(self, count: int = 1) -> Array:
        """As a matrix. If it is not at hand, it is formed only if `count` of its size are affordable."""
        if self._covariance is not None:
            return self._covariance
        if count * self.dim**2 > LARGEST_DIM**2:
            raise TooLargeError(
                f"As a dense array, this would take {8e-9 * count * self.dim**2:.2g} GB. Use the distribution's "
                "covariance_factor_ F and covariance_ridge_ r: its covariance is F @ F.T + r·Id. A classifier or "
                "a mixture has its distributions in laws_."
            )
        matrix = self.factor @ self.factor.T
        matrix.flat[:: self.dim + 1] += self.ridge
        return matrix

    @cached_property
    def whitener(self) -> Array:
        """The matrix that takes rows of coordinates to standardised ones, z."""
        with serial_blas_from(len(self.factor)):
            return dtrtri(self.factor.T)[0]

    def standardise(self, coords: Array) -> Array:
        return serial_product(coords, self.whitener)

    def colour(self, z: Array) -> Array:
        """The inverse of `standardise`."""
        return z @ self.factor.T

    def squared_mahalanobis(self, coords: Array) -> Array:
        return squared_lengths(self.standardise(coords))

    def log_density(self, coords: Array) -> Array:
        return self.log_peak - 0.5 * self.squared_mahalanobis(coords)


class LowRankNormal(Normal):
    """That with covariance `factor @ factor.T + ridge·Id`, for a factor of few, orthogonal columns.

    z is standardised by the symmetric square root. No formula divides by the length of a column, which may be noise.
    """

    def __init__(self, covariance: LowRank) -> None:
        variances, mixtures = np.linalg.eigh(covariance.rows @ covariance.rows.T)
        kept = np.flatnonzero(variances > 1e-15 * variances.max(initial=0))[::-1]
        self.factor, self.ridge = (mixtures.T[kept] @ covariance.rows).T, covariance.ridge
        self.dim, self._covariance = len(self.factor), None
        self._least, self._deviations = math.sqrt(self.ridge), np.sqrt(variances[kept] + self.ridge)
        log_stretch = float(np.log(self._deviations / self._least).sum())
        self.log_peak = -0.5 * self.dim * math.log(2 * math.pi * self.ridge) - log_stretch

    def standardise(self, coords: Array) -> Array:
        along = serial_product(coords, self.factor) / (self._deviations * (self._deviations + self._least))
        return (coords - serial_product(along, self.factor.T)) / self._least

    def colour(self, z: Array) -> Array:
        return self._least * z + (z @ self.factor / (self._deviations + self._least)) @ self.factor.T


def serial_product(rows: Array, matrix: Array) -> Array:
    """`rows @ matrix`, without waking BLAS's threads, which would slow the kernels that come next."""
    if rows.size * matrix.shape[1] <= _SMALL_PRODUCT:
        return rows @ matrix
    with serial_blas():
        return rows @ matrix


def squared_lengths(rows: Array) -> Array:
    return np.einsum("...i,...i", rows, rows)
