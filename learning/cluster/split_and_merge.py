"""Out of a mixture's local optima: merge two components that share a cluster, and split one that covers two.

The moves are those of Ueda and others' SMEM. Cheap estimates of their gains decide whether one is tried.
"""

import math
from typing import NamedTuple

import numpy as np

from geodesica._typing import Array
from geodesica.learning._base.posteriors import bayes
from geodesica.learning.cluster.expectation_maximisation import Problem, Run, View
from geodesica.learning.distributions.shrinkage import PLENTY

_WITNESSES = 256  # samples of a component that are searched for two modes
_EVIDENCE = 6.0  # the gain in log likelihood that a second mode must bring them
_OVERLAP = 0.02  # the share of a component's samples that others claim, from which it may be superfluous
_CHEAP = 0.1  # the loss in log likelihood, for each of its samples, below which a merger frees a component
_SLOW = 3  # in tolerances: what iterations may still gain when they stop
_STEPS = 12
_HOPE = 0.5  # the least ratio of a split's estimated gain to a merger's loss. Iterating adds to the one.


class _Split(NamedTuple):
    gain: float
    component: int
    side: Array
    """For each sample, whether it goes to the new component."""


class _Merger(NamedTuple):
    likelihood: float
    posteriors: Array
    views: list[View]
    component: int


def improve(problem: Problem, run: Run) -> Run:
    """Make moves for as long as they raise the likelihood."""
    for _ in range(2 * len(run.views) - 2):
        try:
            moved = _move(problem, run)
        except (ValueError, np.linalg.LinAlgError):  # without shrinkage, a new component may be singular
            if problem.amount is None:
                raise
            break
        if moved is None:
            break
        run, gain = moved, moved.likelihood - run.likelihood
        if gain < 10 * problem.tol:
            break
    return run


def _move(problem: Problem, run: Run) -> Run | None:
    posteriors = bayes(run.log_joint, axis=0)[0]
    masses = posteriors * problem.weights
    is_shared = np.vecdot(masses, 1 - posteriors) >= _OVERLAP * masses.sum(axis=1)
    if not is_shared.any() and _best_split(masses, run.views).gain <= 0:
        return None
    merger = _best_merger(problem, run, posteriors)
    merged, loss = merger.posteriors * problem.weights, run.likelihood - merger.likelihood
    split = _best_split(merged, merger.views, thorough=loss < _CHEAP * merged[merger.component].sum())
    if split.gain > max(_HOPE * loss, 0):
        moved = _divided(problem, merger.posteriors, merger.views, split, 1.0)
        if moved.likelihood > max(run.likelihood + problem.tol, merger.likelihood):
            return moved
    if loss > _SLOW * problem.tol or not _is_comparable(problem, masses, merger, split):
        return None
    # Iterations slow down so much where components overlap that they may stop short of what fewer components reach.
    fewer = improve(problem, problem.from_posteriors(merger.posteriors, merger.views))
    if fewer.likelihood <= run.likelihood:
        return None
    posteriors = bayes(fewer.log_joint, axis=0)[0]
    split = _best_split(posteriors * problem.weights, fewer.views)
    moved = _divided(problem, posteriors, fewer.views, split, 0.75)
    return moved if moved.likelihood >= fewer.likelihood else _doubled(fewer, split.component)


def _is_comparable(problem: Problem, masses: Array, merger: _Merger, split: _Split) -> bool:
    """A merger may seem more likely only because it has more samples, and so is shrunk less."""

    def are_plenty(masses: Array) -> Array:
        return masses.sum(axis=1) ** 2 >= PLENTY * merger.views[0].chart.dim * np.vecdot(masses, masses)

    if problem.amount is not None or are_plenty(masses).all():
        return True
    return split.gain <= 0 and bool(are_plenty(merger.posteriors * problem.weights)[merger.component])


def _divided(problem: Problem, posteriors: Array, views: list[View], split: _Split, sharpness: float) -> Run:
    new = posteriors[split.component] * np.where(split.side, sharpness, 1 - sharpness)
    posteriors = np.concatenate([posteriors, new[None]])
    posteriors[split.component] -= new
    return problem.from_posteriors(posteriors, [*views, views[split.component]])


def _doubled(run: Run, index: int) -> Run:
    """The same distribution, with one component twice."""
    order = [*range(len(run.views)), index]
    factors = np.where(np.equal(order, index), 0.5, 1.0)
    return run._replace(
        weights=run.weights[order] * factors,
        views=[run.views[k] for k in order],
        normals=[run.normals[k] for k in order],
        log_joint=run.log_joint[order] + np.log(factors)[:, None],
    )


def _best_merger(problem: Problem, run: Run, posteriors: Array) -> _Merger:
    """Among those of each component with the one that next best explains its samples."""
    affinities = (posteriors * problem.weights) @ np.maximum(run.log_joint, -1e100).T
    np.fill_diagonal(affinities, -np.inf)
    pairs = {tuple(sorted(pair, key=lambda k: (run.weights[k], k))) for pair in enumerate(affinities.argmax(axis=1))}
    resolutions, best = problem.resolutions(run.views), None
    for light, heavy in sorted(pairs):
        kept, index = np.delete(np.arange(len(posteriors)), light), heavy - (heavy > light)
        merged = posteriors[kept]
        merged[index] += posteriors[light]
        masses = problem.masses(merged)
        weight = masses[index].sum()
        centred = run.views[heavy].about(masses[index] / weight)
        _, density = centred.normal(problem.groups(masses, resolutions[kept]), index)
        log_joint = run.log_joint[kept]
        log_joint[index] = density + math.log(weight)
        likelihood = float(problem.weights @ bayes(log_joint, axis=0)[1])
        if best is None or likelihood > best.likelihood:
            best = _Merger(likelihood, merged, [run.views[k] for k in kept], index)
    assert best is not None
    return best


def _best_split(masses: Array, views: list[View], thorough: bool = False) -> _Split:
    """The gain is that of two normal distributions over one, along a single direction, less what chance would give.

    A `thorough` search goes on from there in all directions, and so also parts clusters that differ mainly in shape.
    """
    best = _Split(-math.inf, int(masses.sum(axis=1).argmax()), np.zeros(masses.shape[1], bool))
    for index, (mass, view) in enumerate(zip(masses, views, strict=True)):
        totals, dim = mass.cumsum(), view.chart.dim
        if (count := min(int(totals[-1] ** 2 / max(mass @ mass, 1e-300)), _WITNESSES)) < 4:
            continue
        coords = view.coords[totals.searchsorted((np.arange(count) + 0.5) * (totals[-1] / count))]
        centre = coords.sum(axis=0) / count
        directions = _directions(coords := coords - centre)
        gain, which, threshold = _two_modes(directions @ coords.T)
        if (gain := totals[-1] * (gain - _EVIDENCE / count)) > best.gain:
            best = _Split(gain, index, view.coords @ directions[which] > threshold + directions[which] @ centre)
        if thorough and count >= 2 * PLENTY * dim:
            gain, side = _two_shapes(coords, directions @ coords.T > 0, view.coords - centre)
            if (gain := totals[-1] * (gain - (_EVIDENCE + dim * (dim + 3) / 2) / count)) > best.gain:
                best = _Split(gain, index, side)
    return best


def _two_shapes(coords: Array, sides: Array, others: Array) -> tuple[float, Array]:
    """The best gain of two Gaussians fitted to centred coordinates from these starts, and the sides of the `others`."""
    count, dim = coords.shape
    whole = coords.T @ coords / count
    whole += (1e-12 * whole.trace() + 1e-300) * np.eye(dim)
    posteriors = np.stack([sides, ~sides], axis=1).astype(float)
    for _ in range(_STEPS):
        sizes = posteriors.sum(axis=2, keepdims=True) + 1  # with one sample from the whole, so that none collapses
        means = (posteriors @ coords / sizes)[..., None]
        offsets = coords.T - means
        factors = np.linalg.cholesky(((offsets * posteriors[:, :, None]) @ offsets.mT + whole) / sizes[..., None])
        whiteners = np.linalg.inv(factors)
        peaks = np.log(sizes / (count + 2)) - np.log(factors.diagonal(0, 2, 3)).sum(axis=2, keepdims=True)
        posteriors, totals = bayes(peaks - 0.5 * np.square(whiteners @ offsets).sum(axis=2), axis=1)
    best = totals.sum(axis=1).argmax()
    first, second = peaks[best] - 0.5 * np.square(whiteners[best] @ (others.T - means[best])).sum(axis=1)
    return totals[best].mean() + 0.5 * (dim + np.linalg.slogdet(whole)[1]), first > second


def _directions(coords: Array) -> Array:
    """Where two clusters may part: along the widest axis or, if samples are plenty, the most skewed or least peaked."""
    count, dim = coords.shape
    if count < PLENTY * dim:
        widest = np.cos(np.arange(count) ** 2) @ coords
        for _ in range(8):
            widest = coords @ (widest / (np.linalg.norm(widest) or 1.0)) @ coords
        return widest[None] / (np.linalg.norm(widest) or 1.0)
    variances, axes = np.linalg.eigh(coords.T @ coords)
    whitener = axes / np.sqrt(np.maximum(variances, 1e-12 * variances[-1]) + 1e-300)
    white = coords @ whitener
    weighted = white.T * np.vecdot(white, white)
    flattest = np.linalg.eigh(weighted @ white)[1][:, 0]
    return np.array([whitener[:, -1], whitener @ weighted.sum(axis=1), whitener @ flattest])


def _two_modes(values: Array) -> tuple[float, int, float]:
    """For rows of centred values: the best gain in mean log likelihood from cutting one in two, the row and the cut."""
    count, scales = values.shape[1], np.sqrt(np.vecdot(values, values) / values.shape[1]) + 1e-300
    values = np.sort(values) / scales[:, None]
    below, sums = np.arange(2, count - 1) / count, values.cumsum(axis=1)[:, 1:-2] / count
    within = np.maximum(1 - sums**2 / (below * (1 - below)), 1e-12)
    # A cut near an end costs little, and always looks good, so the cut of k-means is judged too.
    entropies = -below * np.log(below) - (1 - below) * np.log1p(-below)
    rows = np.tile(np.arange(len(values)), 2)
    cuts = np.concatenate([within.argmin(axis=1), (0.5 * np.log(within) + entropies).argmin(axis=1)])
    share, total, variance, own = below[cuts, None], sums[rows, cuts, None], within[rows, cuts, None], values[rows]
    first = np.log(share) - (own - total / share) ** 2 / (2 * variance)
    second = np.log1p(-share) - (own + total / (1 - share)) ** 2 / (2 * variance)
    gains = np.logaddexp(first, second).mean(axis=1) + 0.5 * (1 - np.log(variance[:, 0]))
    row, cut = rows[gains.argmax()], cuts[gains.argmax()]
    return float(gains.max()), int(row), float(scales[row] * values[row, cut + 1 : cut + 3].mean())
