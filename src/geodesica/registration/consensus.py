"""Which pairs are outliers: those of landmarks, and those of frames.

Least trimmed squares proposes subsets of every size from a half upwards, and the most probable one is kept. Unlike a
threshold on residuals, that needs no estimate of the noise, and allows for how well a few pairs can agree by chance.
"""

import itertools
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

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
_NEARLY, _AS_CLOSE = 0.7, 10  # a second group has this share of the inliers, and at most this many times their variance
_FALSE_ALARM = 0.01  # for a whole set, once the noise is known
_TRIPLES = 128  # with half the pairs wrong, all of them fail once in 26 million


class Split(NamedTuple):
    """The most probable inliers, and what the less probable choices say about them."""

    inliers: Array
    doubt: float = 1.0
    """The squared error of their fit, averaged over all choices, in units of what it is if theirs is right."""


def draw_triples(count: int, generator: np.random.Generator) -> Array:
    """Minimal samples (B, 3) of range(count): all, if they are few."""
    if math.comb(count, 3) <= _TRIPLES:
        return np.array(list(itertools.combinations(range(count), 3)))
    return np.argpartition(generator.random((_TRIPLES, count)), 3, axis=1)[:, :3]


def searched(count: int, generator: np.random.Generator) -> Array:
    return np.arange(count) if count <= MAX_SEARCHED else generator.choice(count, MAX_SEARCHED, replace=False)


def likeliest_subset(squares: Array, refit: Callable[[Array, Array], Array], smallest: int, known: bool) -> Split:
    """From the squared residuals (B, N, K) of B first guesses. Each of K kinds has three coordinates.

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
    if np.isnan(evidence).all():
        return Split(np.ones(count, bool))
    values, distinct = np.unique(np.nan_to_num(evidence, nan=-np.inf), return_index=True)
    odds, chosen = np.exp(values - values[-1]), distinct[-1]
    # A pair that comes in raises the variance, and moves the fit by as much again.
    growths = np.nan_to_num((variances[distinct] / variances[chosen]).mean(axis=1) - 1).clip(0)
    return Split(masks[chosen], 1.0 if known else 1 + 2 * float(odds @ growths / odds.sum()))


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


def settle(split: Split, fit: Callable[[Array], tuple[Registration, Array]], dim: int, smallest: int) -> Registration:
    """Refit until the inliers are the pairs that the fit explains. `fit` also gives each pair's χ² of `dim` degrees."""
    inliers = split.inliers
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
    return result if inliers.all() else widened(result, split.doubt * _crossings(misfits / limit, inliers, dim))


def _crossings(misfits: Array, inliers: Array, dim: int) -> float:
    """What the choice of inliers multiplies the variance by, from each pair's χ² in units of the limit.

    An error of the fit lets pairs cross the limit on one side and sends them out on the other, and both add to it. So
    the slope of the estimating equation, as in Huber's variance, loses 2/dim of the density of log χ² at the limit.
    """
    kept, excesses = np.count_nonzero(inliers), misfits[~inliers]
    width = 1.06 * math.sqrt(zeta(2, dim / 2)) * (kept + len(excesses)) ** -0.2  # Silverman's rule, for log χ²
    density = np.exp(-0.5 * (np.log(np.maximum(excesses, 1)) / width) ** 2).sum() * math.sqrt(2 / math.pi) / width
    return max(1 - 2 / dim * density / kept, 0.5) ** -2


def with_second_pose(result: Registration, fit: Callable[[Array], Registration]) -> Registration:
    """Name the pose of the pairs left out, if nearly as many agree on it. `fit` is robust, and takes a mask."""
    inliers = np.asarray(result.inliers)
    enough = max(_NEARLY * inliers.sum(), 3)
    if (~inliers).sum() >= enough:
        with suppress(ValueError):  # they fix no pose
            rival = fit(~inliers)
            close = (_variances(rival) <= _AS_CLOSE * _variances(result)).all()
            if close and np.asarray(rival.inliers).sum() >= enough:
                return replace(result, alternative=rival.transform)
    return result


def _variances(result: Registration) -> Array:
    """Of the inliers' residuals, for each kind. One that is lost beside the outliers' counts as that much."""
    squares = np.asarray(result.residuals).reshape(len(np.asarray(result.inliers)), -1, 3) ** 2
    return squares[result.inliers].mean(axis=(0, 2)) + 1e-12 * squares.mean(axis=(0, 2))


def widened(result: Registration, factor: float) -> Registration:
    centred = np.asarray(result.centred_covariance)
    return replace(result, covariance=factor * result.covariance, centred_covariance=factor * centred)
