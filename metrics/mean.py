"""The search for Fréchet means, written once for every metric. Shapes are those of `variance`."""

from typing import NamedTuple

import numpy as np

from geodesica._kernels.sums import select
from geodesica._kernels.threads import spans
from geodesica._typing import Array
from geodesica.manifolds.arrays import per_item
from geodesica.metrics.rivals import MOST_CANDIDATES, rival_starts
from geodesica.metrics.variance import Departure, VarianceModel

TOLERANCE = 1e-10
MAX_ITER = 500

_GROUP_ENTRIES = 2_000_000  # means are taken in groups of about this many numbers, which bounds the memory
_STALLED, _HOPELESS = 3, 40  # failed steps in a row before looking at the rounding floor, and before giving up
_PATIENCE = 10  # passes before steps are lengthened
_NOISE = 1e-9  # a relative change of variance that rounding might cause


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
            doubtful = model.may_be_local(some_points, some_weights, result.mean, result.variance, reach)
            doubtful = doubtful & result.converged & (result.variance > 0)
            if doubtful.any():
                _try_rivals(model, some_points, some_weights, result, np.flatnonzero(doubtful), tol, max_iter)
            results.append(result)
    return results[0] if len(results) == 1 else MeanResult(*map(np.concatenate, zip(*results, strict=True)))


def _descend(
    model: VarianceModel, points: Array, weights: Array, start: Array, tol: float, max_iter: int
) -> tuple[MeanResult, Array]:
    """Take the model's steps, halving any that does not help. Also return the distance to the farthest sample."""
    count = len(start)
    result = MeanResult(
        np.empty(start.shape), np.empty(count), np.empty(count), np.empty(count, int), np.empty(count, bool)
    )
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
            converged |= (failures >= _STALLED) & (slope <= model.rounding_floor(points, weights, base))
        going = ~converged & (failures < _HOPELESS) & (passes < max_iter)
        if not going.all():
            place = slice(None) if len(active) == count else active
            for column, values in zip(
                (*result, reaches), (base, variance, slope, passes, converged, reach), strict=True
            ):
                column[place] = values
            if not going.any():
                break
        steps = 0.5 * steps
        if better.any():
            fresh = there.step(goal)
            steps = _pick(better, fresh * per_item(stride, fresh.shape[1:]), steps)
        del there  # it may hold half as much memory as the samples
        if not going.all():
            kept = np.flatnonzero(going)
            # Indexing would leave the samples strided, to be copied again in every pass.
            points, weights = (array.take(kept, 1) if array.shape[1] > 1 else array for array in (points, weights))
            state = active, base, variance, slope, record, reach, failures, stride, steps
            active, base, variance, slope, record, reach, failures, stride, steps = (x.take(kept, 0) for x in state)
        trial = model.advance(steps, base)
        trial = _pick(model.metric.manifold.belongs(trial), trial, base)
    return result, reaches


def _pick(condition: Array, if_true: Array, if_false: Array) -> Array:
    return if_true if condition.all() else np.where(per_item(condition, if_true.shape[1:]), if_true, if_false)


def _try_rivals(
    model: VarianceModel, points: Array, weights: Array, result: MeanResult, doubtful: Array, tol: float, max_iter: int
) -> None:
    """Descend from other starts too, and take over a minimum that is lower."""
    for group in spans(len(doubtful), 4 * _GROUP_ENTRIES // (points[:, 0].size * MOST_CANDIDATES)):
        problems = doubtful[group]
        samples = select(points, problems=problems), select(weights, problems=problems)
        starts = rival_starts(model.metric, *samples, result.mean[problems], np.sqrt(result.variance[problems]))
        if not len(starts):
            continue
        owners = np.tile(problems, len(starts))
        samples = select(points, problems=owners), select(weights, problems=owners)
        found, _ = _descend(model, *samples, starts.reshape(-1, *starts.shape[2:]), max(tol, 1e-6), max_iter)
        best = found.variance.reshape(len(starts), -1).argmin(axis=0) * len(problems) + np.arange(len(problems))
        promising = found.variance[best] < (1 - 1e-12) * result.variance[problems]
        if promising.any():
            best, problems = best[promising], problems[promising]
            samples = select(points, problems=problems), select(weights, problems=problems)
            rival, _ = _descend(model, *samples, found.mean[best], tol, max_iter)
            wins = rival.converged & (rival.variance < result.variance[problems])
            passes = result.n_iter[problems] + rival.n_iter
            for column, values in zip(result, rival, strict=True):
                column[problems[wins]] = values[wins]
            result.n_iter[problems] = passes
