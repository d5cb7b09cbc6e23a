"""The search for Fréchet means, written once for every metric. Shapes are those of `variance`."""

import math
import warnings
from typing import NamedTuple

import numpy as np

from geodesica._kernels.linalg.descent import (
    FAILURES,
    GOAL,
    GRADIENT_NORM,
    NEW_GRADIENT_NORM,
    NEW_REACH,
    NEW_VARIANCE,
    REACH,
    STRIDE,
    VARIANCE,
    judge,
    new_state,
)
from geodesica._kernels.linalg.sums import select
from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array
from geodesica.manifolds.arrays import all_true, per_item
from geodesica.metrics.core.means.restarts import MOST_CANDIDATES, restart_points
from geodesica.metrics.core.means.variance import Departure, VarianceModel

TOLERANCE = 1e-10
MAX_ITER = 500

_GROUP_ENTRIES = 2_000_000  # means are taken in groups of about this many numbers, which bounds the memory
_STALLED, _HOPELESS = 3, 40  # failed steps in a row before looking at the rounding floor, and before giving up
_PATIENCE = 10  # passes before steps are lengthened


class MeanResult(NamedTuple):
    """Each field has one entry per mean."""

    mean: Array
    variance: Array
    """The weighted mean of the squared distances to `mean`."""
    gradient_norm: Array
    """As measured or, after a last step that needed no check, a bound that leaves out rounding."""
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
            result, reach = descend(model, some_points, some_weights, first, tol, max_iter)
            doubtful = model.may_be_local(some_points, some_weights, result.mean, result.variance, reach)
            if np.count_nonzero(doubtful) and (doubtful := doubtful & result.converged & (result.variance > 0)).any():
                _restart(model, some_points, some_weights, result, np.flatnonzero(doubtful), tol, max_iter)
            results.append(result)
    return results[0] if len(results) == 1 else MeanResult(*map(np.concatenate, zip(*results, strict=True)))


def warn_unless_converged(result: MeanResult, several: bool) -> None:
    if all_true(result.converged):
        return
    from sklearn.exceptions import ConvergenceWarning

    failed = int(np.argmin(result.converged))
    which = f" (number {failed}, the first of {np.sum(~result.converged)})" if several else ""
    warnings.warn(
        f"The mean{which} did not converge: after {result.n_iter[failed]} passes its gradient is "
        f"{result.gradient_norm[failed]:.2g}, for an RMS distance of {math.sqrt(result.variance[failed]):.2g}. "
        "Raise max_iter, or check that exp, log and inner_product are accurate and agree with each other.",
        ConvergenceWarning,
        stacklevel=4,
    )


def descend(
    model: VarianceModel, points: Array, weights: Array, start: Array, tol: float, max_iter: int
) -> tuple[MeanResult, Array]:
    """Take the model's steps, halving any that does not help. Also return the distance to the farthest sample."""
    count = len(start)
    means, final = np.empty(start.shape), new_state(count)
    n_iter, reached, active = np.empty(count, int), np.empty(count, bool), np.arange(count)
    base, trial, state, steps = start, start, new_state(count), np.zeros(())
    for passes in range(1, max_iter + 1):
        there = model.expand(
            points, weights, trial, Departure(base, state[GRADIENT_NORM].copy()) if passes > 1 else None
        )
        state[NEW_VARIANCE], state[NEW_GRADIENT_NORM], state[NEW_REACH] = (
            there.variance,
            there.gradient_norm,
            there.reach,
        )
        better, converged = np.empty(len(active), bool), np.empty(len(active), bool)
        may_stride = model.may_stride and passes > _PATIENCE
        failures = judge(state, float(tol), model.least_gradient_norm, may_stride, better, converged)
        if passes == 1 and not all_true(better):
            model.metric.log(points, trial)  # it may have a more telling error
            raise ValueError(
                f"The distances between the points are not finite under {model.metric!r}. "
                "Check its log and inner_product on these points."
            )
        base = _pick(better, trial, base)
        if failures >= _STALLED:
            floor = model.rounding_floor(points, weights, base)
            converged |= (state[FAILURES] >= _STALLED) & (state[GRADIENT_NORM] <= floor)
        going = ~converged if passes < max_iter else np.zeros(len(active), bool)
        if failures >= _HOPELESS:
            going &= state[FAILURES] < _HOPELESS

        moving = going & better
        if np.count_nonzero(moving):
            fresh = there.step(state[GOAL])
            if there.lands is not None and np.count_nonzero(landed := there.lands(state, fresh, moving)):
                base = _pick(landed, model.advance(fresh, base), base)
                converged, going = converged | landed, going & ~landed
            if passes > _PATIENCE:
                fresh = fresh * per_item(state[STRIDE], fresh.shape[1:])
            steps = fresh if all_true(better) else _pick(better, fresh, 0.5 * steps)
        else:
            steps = 0.5 * steps
        del there  # it may hold half as much memory as the samples

        if not all_true(going):
            place = slice(None) if len(active) == count else active
            means[place], final[:, place], n_iter[place], reached[place] = base, state, passes, converged
            kept = going.nonzero()[0]
            if not len(kept):
                break
            # Indexing would leave the samples strided, to be copied again in every pass.
            points, weights = (array.take(kept, 1) if array.shape[1] > 1 else array for array in (points, weights))
            active, base, steps, state = active[kept], base[kept], steps[kept], state.take(kept, 1)
        trial = model.advance(steps, base)
        trial = _pick(model.metric.manifold.belongs(trial), trial, base)
    return MeanResult(means, final[VARIANCE], final[GRADIENT_NORM], n_iter, reached), final[REACH]


def _pick(condition: Array, if_true: Array, if_false: Array) -> Array:
    return if_true if all_true(condition) else np.where(per_item(condition, if_true.shape[1:]), if_true, if_false)


def _restart(
    model: VarianceModel, points: Array, weights: Array, result: MeanResult, doubtful: Array, tol: float, max_iter: int
) -> None:
    """Descend from other starts too, and take over a minimum that is lower."""
    for group in spans(len(doubtful), 4 * _GROUP_ENTRIES // (points[:, 0].size * MOST_CANDIDATES)):
        problems = doubtful[group]
        samples = select(points, problems=problems), select(weights, problems=problems)
        starts = restart_points(model.metric, *samples, result.mean[problems], np.sqrt(result.variance[problems]))
        if not len(starts):
            continue
        owners = np.tile(problems, len(starts))
        samples = select(points, problems=owners), select(weights, problems=owners)
        found, _ = descend(model, *samples, starts.reshape(-1, *starts.shape[2:]), max(tol, 1e-6), max_iter)
        best = found.variance.reshape(len(starts), -1).argmin(axis=0) * len(problems) + np.arange(len(problems))
        promising = found.variance[best] < (1 - 1e-12) * result.variance[problems]
        if promising.any():
            best, problems = best[promising], problems[promising]
            samples = select(points, problems=problems), select(weights, problems=problems)
            restarted, _ = descend(model, *samples, found.mean[best], tol, max_iter)
            wins = restarted.converged & (restarted.variance < result.variance[problems])
            passes = result.n_iter[problems] + restarted.n_iter
            for column, values in zip(result, restarted, strict=True):
                column[problems[wins]] = values[wins]
            result.n_iter[problems] = passes
