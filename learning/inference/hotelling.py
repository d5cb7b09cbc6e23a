"""Hotelling's statistic on coordinates (..., N, dim): its distribution for normal samples, and for skewed ones."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtri, fdtrc, fdtri

from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array

_RANK_TOLERANCE = 1e-10


def t_squared_pvalue(t_squared: ArrayLike, dim: int, dof: float) -> Array:
    """The chance of a larger xᵀS⁻¹x, when S estimates the covariance of x with `dof` degrees of freedom."""
    return fdtrc(dim, dof - dim + 1, np.asarray(t_squared) * (dof - dim + 1) / (dim * dof))


def t_squared_quantile(level: float, dim: int, dof: float) -> float:
    """The value that T² stays below with probability `level`."""
    return float(fdtri(dim, dof - dim + 1, level) * dim * dof / (dof - dim + 1))


def varying_axes(rows: Array, noise: ArrayLike) -> tuple[Array, Array, Array]:
    """The SVD of rows, with zeros for the singular values that errors of size `noise` in each row would explain."""
    left, singular, right = np.linalg.svd(rows, full_matrices=False)
    floor = np.maximum(_RANK_TOLERANCE * singular[..., :1], math.sqrt(rows.shape[-2]) * np.asarray(noise)[..., None])
    return left, np.where(singular > floor, singular, 0.0), right


def middle(singular: Array) -> Array:
    """The median of the singular values that are not zero."""
    rank = np.count_nonzero(singular, axis=-1, keepdims=True)
    return np.take_along_axis(singular, np.maximum(rank - 1, 0) // 2, axis=-1)


def _squared_third_moments(rows: Array) -> float:
    """The sum of the squares of Σ x⊗x⊗x, without that tensor: by pairs of rows, or a slice at a time."""
    if len(rows) < rows.shape[1] ** 2:
        blocks = (rows[run] @ rows.T for run in spans(len(rows), 1_000_000 // len(rows)))
        return sum(float(np.vdot(block * block, block)) for block in blocks)
    return sum(float(np.square((rows.T * column) @ rows).sum()) for column in rows.T)


def skew_factor(sets: list[Array]) -> float:
    """By how much skew raises the upper quantiles of T², to order 1/N (Fujikoshi 1997).

    Each set has the centred contributions (N, dim) of its samples to the effect, whitened by the sum over all sets.
    What normal samples would show by chance is taken off.
    """
    dim, own = sets[0].shape[1], 0.0
    if not dim:
        return 1.0
    pooled, vector = np.concatenate(sets), np.zeros(dim)
    for rows in sets:
        count, covariance = len(rows), rows.T @ rows
        vector += np.vecdot(rows, rows) @ rows
        traces = [np.trace(np.linalg.matrix_power(covariance, power)) for power in (1, 2, 3)]
        own += (traces[0] ** 3 + 6 * traces[0] * traces[1] + 8 * traces[2]) / ((count + 1) * (count + 3) * (dim + 4))
    # Small samples show only a part of their skew.
    shown = np.mean([(len(rows) / (len(rows) + dim + 3)) ** 3 for rows in sets])
    first = max(_squared_third_moments(pooled) - (dim + 1) * own, 0.0) / shown
    second = max(vector @ vector - 2 * own, 0.0) / shown
    x = chdtri(dim, 0.05)
    terms = -first / 6, first / 3, first / 3 + second / 2
    return float(1 + 2 * (terms[0] + x / (dim + 2) * (terms[1] + x / (dim + 4) * terms[2])) / dim)
