"""Serial correlation: whether samples in their order have any, and how much they then tell about their mean."""

import math

import numpy as np
from scipy.fft import dct

from geodesica._typing import Array

_SIGMAS = 2.6  # independent samples pass for correlated once in a hundred sets
_BIAS = 0.1  # of the long-run variance, that the frequencies used may cause


def is_autocorrelated(rows: Array) -> bool:
    """Whether centred rows, of any width, point as their successors do by two standard errors more than by chance."""
    products = np.vecdot(rows[1:], rows[:-1])
    return bool(products.sum() > 2 * np.linalg.norm(products))


def lag_products(rows: Array) -> Array:
    """The products (2, dim, dim) of centred rows with themselves, and with their successors."""
    return np.array([rows.T @ rows, rows[1:].T @ rows[:-1]])


def slow_terms(products: Array, count: int, fewest: int) -> int | None:
    """How many of the slowest cosines vary as the mean does, or None if the samples look independent.

    It is the count of Lazarus et al. (2018), or fewer where the correlation is so strong that those would be biased.
    """
    scales = np.sqrt(products[0].diagonal())
    scales = np.where(scales > 1e-10 * scales.max(), scales, np.inf)
    same, lagged = products / scales / scales[:, None]
    variances, axes = np.linalg.eigh(same)
    axes = axes[:, variances > 1e-10] / np.sqrt(variances[variances > 1e-10])
    if not (rank := axes.shape[1]) or count <= fewest + 1:
        return None
    correlations = np.linalg.eigvalsh(axes.T @ (lagged + lagged.T) @ axes / 2)
    scores = (correlations + 1 / count) * math.sqrt(count)
    if scores.sum() < _SIGMAS * math.sqrt(rank) and scores[-1] < _SIGMAS + math.sqrt(2 * (rank - 1)):
        return None
    strongest = np.clip(correlations[-1], 1e-3, 1)
    unbiased = count / math.pi * (1 - strongest) * math.sqrt(3 * _BIAS / strongest)
    return min(max(int(min(unbiased, max(0.4 * count ** (2 / 3), 3 * rank))), fewest), count - 1)


def slow_rows(share: float, rows: Array) -> Array:
    """That share of the cosine terms of rows (..., N, k), scaled so that their products sum to the long-run ones."""
    count = rows.shape[-2]
    if count < 2:
        return rows
    kept = max(round(share * count), 2)
    return dct(rows, axis=-2, norm="ortho")[..., :kept, :] * math.sqrt((count - 1) / (kept - 1))
