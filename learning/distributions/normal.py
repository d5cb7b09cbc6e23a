"""The flat normal law, on which the Gaussians of a manifold are built."""

import math
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dtrtri

from geodesica._kernels.runtime.threads import serial_blas, serial_blas_from
from geodesica._typing import Array

_SMALL_PRODUCT = 2**16  # multiplications, for which BLAS starts no threads


class Normal:
    """The centred law with covariance `factor @ factor.T`, for a lower triangular factor."""

    def __init__(self, factor: Array) -> None:
        self.factor = factor
        self.log_peak = -0.5 * len(factor) * math.log(2 * math.pi) - float(np.log(factor.diagonal()).sum())

    @cached_property
    def whitener(self) -> Array:
        """The matrix that takes rows of coordinates to standardised ones, z."""
        with serial_blas_from(len(self.factor)):
            return dtrtri(self.factor.T)[0]

    def standardise(self, coords: Array) -> Array:
        return serial_product(coords, self.whitener)

    def squared_mahalanobis(self, coords: Array) -> Array:
        return squared_lengths(self.standardise(coords))

    def log_density(self, coords: Array) -> Array:
        return self.log_peak - 0.5 * self.squared_mahalanobis(coords)


def serial_product(rows: Array, matrix: Array) -> Array:
    """`rows @ matrix`, without waking BLAS's threads, which would slow the kernels that come next."""
    if rows.size * matrix.shape[1] <= _SMALL_PRODUCT:
        return rows @ matrix
    with serial_blas():
        return rows @ matrix


def squared_lengths(rows: Array) -> Array:
    return np.einsum("...i,...i", rows, rows)
