"""Hotelling's statistic on coordinates (..., N, dim): its laws for normal samples, and its form for permutations."""

import itertools
import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import fdtrc, fdtri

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


def whiten(rows: Array, noise: ArrayLike = 0.0, *, partly: bool = False) -> Array:
    """Rows in coordinates where their sum of outer products is the identity, whichever group each belongs to.

    With few rows per dimension that would make all rows alike, so weak directions are then given less weight.
    `partly` does so for any number of rows.
    """
    left, singular, _ = varying_axes(rows, noise)
    rank = np.count_nonzero(singular, axis=-1, keepdims=True)
    middle = np.take_along_axis(singular, np.maximum(rank - 1, 0) // 2, axis=-1)
    ridge = np.where(partly | (rows.shape[-2] < 2 * rank + 2), middle, 0.0)
    return left * (singular / np.hypot(np.where(singular > 0, singular, 1.0), ridge))[..., None, :]


def separation(white: Array, members: Array) -> Array:
    """How far apart two groups' means are, (..., P), for centred, whitened rows (..., N, k) and groupings (P, N)."""
    return separation_statistic(white, int(members[0].sum()))(members)


def separation_statistic(white: Array, first: int, affordable: int = 0) -> Callable[[Array], Array]:
    """`separation` as a function of groupings with `first` members, which does once what they all share.

    The pairwise form keeps its level better when spreads differ, but costs N² a grouping. It serves where the rows are
    few for their dimension, or at most `affordable`.
    """
    count = white.shape[-2]
    few = count < max(12 * white.shape[-1], affordable + 1) and min(first, count - first) >= 3
    statistic = _pairwise_separation(white, first) if few else partial(_separation_of_means, white, first)
    return lambda members: statistic(members.T.astype(white.dtype))


def _separation_of_means(white: Array, first: int, shares: Array) -> Array:
    """The squared gap is divided by its expectation from each group's own spread, so that a difference of spread alone
    does not pass for one of means. For groups of equal size it rises and falls with Hotelling's T²."""
    count, second = len(shares), len(shares) - first
    sums = (white.mT.reshape(-1, count) @ shares).reshape(*white.shape[:-2], white.shape[-1], shares.shape[1])
    gap = np.einsum("...kp,...kp->...p", sums, sums)
    norms = np.vecdot(white, white)
    own, total = norms @ shares, norms.sum(axis=-1, keepdims=True)
    if min(first, second) < 3:  # too few to have a spread of their own
        expected = (total - gap * count / (first * second)) / max(count - 2, 1) * count / (first * second)
    else:
        expected = (own - gap / first) / (first * (first - 1)) + (total - own - gap / second) / (second * (second - 1))
    return gap * (count / (first * second)) ** 2 / np.maximum(expected, 1e-12 * total + 1e-30)


def _pairwise_separation(white: Array, first: int) -> Callable[[Array], Array]:
    """Chen and Qin's z-score, from the inner products of distinct rows, each whitened as if without those two rows.

    Whitening few rows by their own covariance makes those of the tighter group look alike, as a shared mean would.
    """
    count, second = white.shape[-2], white.shape[-2] - first
    distinct = ~np.eye(count, dtype=bool)
    hat = white @ white.mT + 1 / count
    free = 1 - np.einsum("...ii->...i", hat)
    left_out = np.maximum(free[..., :, None] * free[..., None, :] - hat * hat, 1e-6)
    products = distinct * (hat / left_out - 1 / (count - 2))
    powers = [(matrix, matrix.sum(axis=-1)) for matrix in (products, products * products)]
    pairs = first * (first - 1), second * (second - 1), first * second

    def averages(matrix: Array, row_sums: Array, shares: Array) -> list[Array]:
        """Over the pairs within the first group, within the second, and across them."""
        within = np.einsum("...np,np->...p", (matrix.reshape(-1, count) @ shares).reshape(*row_sums.shape, -1), shares)
        across = row_sums @ shares - within
        rest = row_sums.sum(axis=-1, keepdims=True) - within - 2 * across
        return [total / size for total, size in zip((within, rest, across), pairs, strict=True)]

    def score(shares: Array) -> Array:
        means, squares = (averages(*power, shares) for power in powers)
        terms = zip((2, 2, 4), means, squares, pairs, strict=True)
        variance = sum(factor * (square - mean * mean) / size for factor, mean, square, size in terms)
        return (means[0] + means[1] - 2 * means[2]) / np.sqrt(np.maximum(variance, 1e-9 / count**2))

    return score


def groupings(first: int, second: int, count: int, generator: np.random.Generator) -> Array:
    """Who is in the first group, (P, N): the truth, then `count` random groupings or, if there are no more, all."""
    truth = np.arange(first + second) < first
    if math.lgamma(first + second + 1) - math.lgamma(first + 1) - math.lgamma(second + 1) > math.log(count + 1.5):
        return np.vstack([truth, generator.permuted(np.broadcast_to(truth, (count, len(truth))), axis=1)])
    chosen = np.array(list(itertools.combinations(range(len(truth)), first)))
    members = np.zeros((len(chosen), len(truth)), bool)
    np.put_along_axis(members, chosen, True, axis=1)
    return members


def sign_flips(size: int, count: int, generator: np.random.Generator) -> Array:
    """Which rows keep their sign, (P, size): all of them, then `count` random choices or, if there are no more, all."""
    if size > math.log2(count + 1):
        return np.vstack([np.ones(size, bool), generator.integers(2, size=(count, size), dtype=bool)])
    return np.array(list(itertools.product([True, False], repeat=size)))


def permutation_pvalue(observed: ArrayLike, null: Array) -> Array:
    """The share of `null`, which includes the true grouping, that is as large. Ties survive rounding."""
    values = np.asarray(observed)
    below = np.searchsorted(np.sort(null), values - np.finfo(null.dtype).eps ** 0.5 * (abs(values) + 1))
    return (len(null) - below) / len(null)
