"""Which pairs are outliers: those of landmarks, and those of frames.

Least trimmed squares proposes subsets of every size from a half upwards, and the most probable one is kept. Unlike a
threshold on residuals, that needs no estimate of the noise, and allows for how well a few pairs can agree by chance.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import chdtri, gammaln, zeta

from geodesica._typing import Array
from geodesica.registration.result import Registration

MAX_SEARCHED = 256
"""The search sees at most this many pairs, drawn at random."""
_BEST_STARTS = 4
_SIZES = 26
_LOG_RANGE = math.log(1000)  # the size of an outlier is taken as uniform in its logarithm, over three decades
_LOG_ODDS = math.log(20)  # the evidence asked for before anything is left out
_FALSE_ALARM = 0.01  # for a whole set, once the noise is known


def searched(count: int, generator: np.random.Generator) -> Array:
    return np.arange(count) if count <= MAX_SEARCHED else generator.choice(count, MAX_SEARCHED, replace=False)


def likeliest_subset(squares: Array, refit: Callable[[Array, Array], Array], smallest: int, known: bool) -> Array:
    """A mask (N,), from the squared residuals (B, N, K) of B first guesses. Each of K kinds has three coordinates.

    `refit(masks, variances)` gives the same for fits to subsets (B, N), under variances (B, K) of each kind. Squares
    are positive, or NaN where a fit is not unique. If the noise is `known`, they are in units of its variance.
    """
    count = squares.shape[1]
    half = max(smallest, (count + 1) // 2)
    trimmed = np.partition(squares, half - 1, axis=1)[:, :half].mean(axis=1)
    best = np.argsort(trimmed.sum(axis=1) if known else np.log(trimmed).sum(axis=1))[:_BEST_STARTS]
    grid = np.unique(np.linspace(half, count, _SIZES).round().astype(int))
    sizes = np.tile(grid, len(best))
    squares, variances = np.repeat(squares[best], len(grid), axis=0), np.repeat(trimmed[best], len(grid), axis=0) / 3
    for _ in range(3):
        variances = np.ones_like(variances) if known else variances
        order = np.argsort((squares / variances[:, None]).sum(axis=-1), axis=1)
        masks = np.empty(order.shape, bool)
        np.put_along_axis(masks, order, np.arange(count) < sizes[:, None], axis=1)
        squares = refit(masks, np.nan_to_num(variances, nan=1.0))
        variances = (masks[:, None] @ squares)[:, 0] / (3 * sizes[:, None])
    rest = np.where((sizes < count)[:, None], ~masks, True)
    evidence = _log_evidence(squares, refit(rest, np.nan_to_num(variances, nan=1.0)), masks, known)
    return np.ones(count, bool) if np.isnan(evidence).all() else masks[np.nanargmax(evidence)]


def _log_evidence(squares: Array, rival: Array, masks: Array, known: bool) -> Array:
    """The probability of each split, with transforms and scales integrated out. `rival` is of a fit to the outliers."""
    count, kinds = squares.shape[1:]
    kept = masks.sum(axis=1)
    left = count - kept
    dof, total = (3 * kept - 6 / kinds)[:, None], (masks[:, None] @ squares)[:, 0]
    inliers = -(total + dof * math.log(2 * math.pi)) / 2 if known else _any_scale(total, dof)
    # Outliers each have a size of their own, or share one, or have moved together. None is smaller than the noise.
    variances = 1.0 if known else total / dof
    wide, others = squares + 3 * np.broadcast_to(variances, total.shape)[:, None], ~masks[:, None]
    apart = -(others @ (1.5 * np.log(wide) + math.log(4 * math.pi * _LOG_RANGE)))[:, 0]
    some, spread = np.maximum(left, 1)[:, None], (others @ wide)[:, 0] + (left == 0)[:, None]
    free = np.where(left[:, None] >= 3, 3 * some - 6 / kinds, np.nan)
    together = _any_scale(np.maximum((others @ rival)[:, 0], free * variances), free)
    together -= 3 / kinds * np.log(2 * math.pi * spread / 3)  # the price of a second transform
    shared = np.fmax(_any_scale(spread, 3 * some), together) - math.log(2 * _LOG_RANGE)
    outliers = np.maximum(apart, shared).sum(axis=1) - _LOG_ODDS
    prior = gammaln(kept + 1) + gammaln(left + 1)  # every number of outliers is as likely
    return inliers.sum(axis=1) - 3 * np.log(kept) + prior + np.where(left > 0, outliers, 0)


def _any_scale(total: Array, dof: Array) -> Array:
    return gammaln(dof / 2) - dof / 2 * np.log(math.pi * total)


def settle(inliers: Array, fit: Callable[[Array], tuple[Registration, Array]], dim: int, smallest: int) -> Registration:
    """Refit until the inliers are the pairs that the fit explains. `fit` also gives each pair's χ² of `dim` degrees."""
    limit = chdtri(dim, _FALSE_ALARM / len(inliers))
    for _ in range(30):
        result, misfits = fit(inliers)
        # A gross outlier spoils the others' residuals, so the worst go first.
        chosen = misfits <= np.where(inliers, max(limit, misfits[inliers].max() / 4), limit)
        if (chosen == inliers).all():
            break
        if np.count_nonzero(chosen) < smallest:
            if misfits[inliers].max() < 2 * limit:  # the fewest possible, with an unlucky residual
                break
            raise ValueError(
                f"Fewer than {smallest} of the pairs agree within the noise. "
                "Check that the rows correspond, or leave noise as None to estimate it."
            )
        inliers = chosen
    return _widened(result, misfits[~inliers] / limit, dim)


def _widened(result: Registration, excesses: Array, dim: int) -> Registration:
    """Allow for the choice of inliers, from the χ² of those left out, in units of the limit.

    An error of the fit lets pairs cross the limit on one side and sends them out on the other, and both add to it. So
    the slope of the estimating equation, as in Huber's variance, loses 2/dim of the density of log χ² at the limit.
    """
    kept = np.count_nonzero(np.asarray(result.inliers))
    width = 1.06 * math.sqrt(zeta(2, dim / 2)) * (kept + len(excesses)) ** -0.2  # Silverman's rule, for log χ²
    density = np.exp(-0.5 * (np.log(np.maximum(excesses, 1)) / width) ** 2).sum() * math.sqrt(2 / math.pi) / width
    factor = max(1 - 2 / dim * density / kept, 0.5) ** -2
    centred = np.asarray(result.centred_covariance)
    return replace(result, covariance=factor * result.covariance, centred_covariance=factor * centred)
