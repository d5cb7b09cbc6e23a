"""The search for Fréchet means, written once for every metric. Shapes are those of `variance`."""

from typing import NamedTuple

import numpy as np

from geodesica._kernels.sums import select
from geodesica._kernels.threads import spans
from geodesica._typing import Array
from geodesica.manifolds.arrays import per_item
from geodesica.metrics.variance import Departure, VarianceModel

TOLERANCE = 1e-10
MAX_ITER = 500

_GROUP_ENTRIES = 2_000_000  # means are taken in groups of about this many numbers, which bounds the memory
_STALLED, _HOPELESS = 3, 40  # failed steps in a row before looking at the rounding floor, and before giving up
_PATIENCE = 10  # passes before steps are lengthened
_NOISE = 1e-9  # a relative change of variance that rounding might cause
_PROBES, _RIVAL_CANDIDATES, _RIVAL_STARTS, _RIVAL_SAMPLES = 64, 96, 12, 512


class MeanResult(NamedTuple):
    """Each field has one entry per mean."""

    mean: Array
    variance: Array
    """The weighted mean of the squared distances to `mean`."""
    gradient_norm: Array
    n_iter: Array
    """Passes over the samples."""
    converged: Array


def find_means(
    model: VarianceModel, points: Array, weights: Array, start: Array | None, tol: float, max_iter: int
) -> MeanResult:
    problems = max(points.shape[1], weights.shape[1])
    results = []
    with np.errstate(all="ignore"):  # a trial step may overshoot, and is then taken back
        for group in spans(problems, _GROUP_ENTRIES // points[:, 0].size):
            some_points, some_weights = (
                np.ascontiguousarray(select(points, problems=group)),
                select(weights, problems=group),
            )
            first = model.start(some_points, some_weights) if start is None else start[group]
            result, reach = _descend(model, some_points, some_weights, first, tol, max_iter)
            probes = some_points if len(weights) == 1 else _at_most(_PROBES, some_points, some_weights)[0]
            doubtful = result.converged & model.may_be_local(probes, result.mean, result.variance, reach)
            if doubtful.any():
                _try_rivals(model, some_points, some_weights, result, np.flatnonzero(doubtful), tol, max_iter)
            results.append(result)
    return results[0] if len(results) == 1 else MeanResult(*map(np.concatenate, zip(*results, strict=True)))


def _descend(
    model: VarianceModel, points: Array, weights: Array, start: Array, tol: float, max_iter: int
) -> tuple[MeanResult, Array]:
    """Take the model's steps, halving any that does not help. Also return the distance to the farthest sample."""
    count = len(start)
    result = MeanResult(start.copy(), np.empty(count), np.empty(count), np.empty(count, int), np.empty(count, bool))
    reaches, active = np.full(count, np.inf), np.arange(count)
    base = trial = start
    variance, slope, record, reach = np.full((4, count), np.inf)
    failures, stride, steps = np.zeros(count, int), np.ones(count), np.zeros(())
    for passes in range(1, max_iter + 1):
        there = model.expand(points, weights, trial, Departure(base, slope) if passes > 1 else None)
        # Near the mean, changes of variance drown in rounding long before the gradient does. There the gradient
        # judges, leniently: gradient steps converge much faster if it may rise now and then.
        lower = there.variance < variance * (1 - _NOISE)
        near = slope**2 < 100 * _NOISE * variance
        level = near & (there.variance <= variance * (1 + _NOISE)) & (there.slope < 10 * record)
        better = lower | level | ((there.slope < slope) & (there.variance <= variance * 1.001))
        progress = (lower & ~near) | (better & (there.slope < 0.9 * record))
        failures, record = np.where(progress, 0, failures + 1), np.where(progress, there.slope, record)
        if model.may_stride and passes > _PATIENCE:
            slow = there.slope > 0.6 * slope
            stride = np.where(lower | level, np.where(slow, 2.5 * stride, np.maximum(stride / 2.5, 1)), 1.0)
        base, variance = _pick(better, trial, base), np.where(better, there.variance, variance)
        slope, reach = np.where(better, there.slope, slope), np.where(better, there.reach, reach)
        if passes == 1 and not better.all():
            model.metric.log(points, trial)  # it may have a more telling error
            raise ValueError(
                f"The distances between the points are not finite under {model.metric!r}. "
                "Check its log and inner_product on these points."
            )

        goal = tol * np.sqrt(variance)
        converged = slope <= goal
        if failures.max() >= _STALLED:
            converged |= (failures >= _STALLED) & (slope <= model.rounding_floor(points, base))
        going = ~converged & (failures < _HOPELESS) & (passes < max_iter)
        if not going.all():
            for column, values in zip(
                (*result, reaches), (base, variance, slope, passes, converged, reach), strict=True
            ):
                column[active] = values
            if not going.any():
                break
        steps = 0.5 * steps
        if better.any():
            fresh = there.step(goal)
            steps = _pick(better, fresh * per_item(stride, fresh.shape[1:]), steps)
        del there  # it may hold half as much memory as the samples
        if not going.all():
            points, weights = select(points, problems=going), select(weights, problems=going)
            state = active, base, variance, slope, record, reach, failures, stride, steps
            active, base, variance, slope, record, reach, failures, stride, steps = (values[going] for values in state)
        trial = model.advance(steps, base)
        trial = _pick(model.metric.manifold.belongs(trial), trial, base)
    return result, reaches


def _pick(condition: Array, if_true: Array, if_false: Array) -> Array:
    return if_true if condition.all() else np.where(per_item(condition, if_true.shape[1:]), if_true, if_false)


def _draw(points: Array, weights: Array, quantiles: Array) -> Array:
    """For each problem, the samples at these quantiles of its weights."""
    if len(weights) == 1:
        return points[(quantiles * len(points)).astype(int)]
    problems = np.arange(weights.shape[1])
    ends = (weights.cumsum(axis=0) + 2 * problems).T.ravel()
    chosen = np.searchsorted(ends, quantiles[:, None] + 2 * problems) - len(points) * problems
    return points[np.minimum(chosen, len(points) - 1), np.arange(points.shape[1])]


def _at_most(count: int, points: Array, weights: Array) -> tuple[Array, Array]:
    """Samples and weights that stand for all of them."""
    if len(points) <= count:
        return points, weights
    quantiles = (np.arange(count) + np.random.default_rng(0).random(count)) / count
    return _draw(points, weights, quantiles), np.full((1, 1), 1 / count)


def _try_rivals(
    model: VarianceModel, points: Array, weights: Array, result: MeanResult, doubtful: Array, tol: float, max_iter: int
) -> None:
    """Search a part of the samples from many starts, and take over a minimum that is lower on all of them."""
    partial = len(points) > _RIVAL_SAMPLES
    few_points, few_weights = _at_most(_RIVAL_SAMPLES, points, weights)
    for group in spans(len(doubtful), _GROUP_ENTRIES // (few_points[:, 0].size * _RIVAL_CANDIDATES)):
        problems = doubtful[group]
        starts = _rival_starts(
            model, select(few_points, problems=problems), select(few_weights, problems=problems), result.mean[problems]
        )
        owners = np.tile(problems, len(starts))
        some_points, some_weights = select(few_points, problems=owners), select(few_weights, problems=owners)
        found, _ = _descend(model, some_points, some_weights, starts.reshape(-1, *starts.shape[2:]), 1e-5, max_iter)
        minima, variances = found.mean.reshape(starts.shape), found.variance.reshape(len(starts), -1)
        if partial:  # a part cannot rank close rivals, so the best one elsewhere gets a full trial
            elsewhere = model.metric.squared_dist(minima, minima[0]) > 0.1 * variances[0]
            variances = np.where(elsewhere, variances, np.inf)
            promising = variances.min(axis=0) < 1.2 * result.variance[problems]
        else:
            promising = variances.min(axis=0) < (1 - _NOISE) * variances[0]
        if promising.any():
            best, problems = minima[variances.argmin(axis=0), np.arange(len(problems))][promising], problems[promising]
            all_points, all_weights = select(points, problems=problems), select(weights, problems=problems)
            rival, _ = _descend(model, all_points, all_weights, best, tol, max_iter)
            wins = rival.converged & (rival.variance < result.variance[problems])
            passes = result.n_iter[problems] + rival.n_iter
            for column, values in zip(result, rival, strict=True):
                column[problems[wins]] = values[wins]
            result.n_iter[problems] = passes


def _rival_starts(model: VarianceModel, points: Array, weights: Array, means: Array) -> Array:
    """The means so far, then the best of many points on and beyond the geodesics between samples."""
    metric, generator = model.metric, np.random.default_rng(0)
    a, b = (_draw(points, weights, generator.random(_RIVAL_CANDIDATES)) for _ in range(2))
    candidates = metric._geodesic(a, b, generator.uniform(-0.5, 1.5, (_RIVAL_CANDIDATES, 1)))
    candidates = np.where(per_item(metric.manifold.belongs(candidates), model.point_shape), candidates, means)
    variances = (weights[:, None] * metric._squared_dist(points[:, None], candidates)).sum(axis=0)
    return np.concatenate([means[None], candidates[variances.argsort(axis=0)[:_RIVAL_STARTS], np.arange(len(means))]])
