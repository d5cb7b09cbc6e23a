"""The search for Fréchet means, written once for every metric.

Points are (N, B, *point_shape), weights (N, B) and bases (B, *point_shape), for B means. Axes of length 1 broadcast.
"""

import math
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from geodesica._kernels.linalg import descent
from geodesica._kernels.linalg.descent import FAILURES, GOAL, GRADIENT_NORM, REACH, STRIDE, VARIANCE
from geodesica._kernels.linalg.sums import select
from geodesica._kernels.runtime.jit import frozen
from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array
from geodesica.manifolds.arrays import all_true, per_item
from geodesica.metrics.core.logs import distances_not_finite
from geodesica.metrics.core.means.restarts import MOST_CANDIDATES, restart_points
from geodesica.metrics.core.means.steps import SLACK, Departure, gradient_step, newton_step
from geodesica.metrics.core.means.subsample import subsample
from geodesica.metrics.core.working_chart import WorkingChart

if TYPE_CHECKING:
    from geodesica.metrics.core.metric import RiemannianMetric

TOLERANCE = 1e-10
MAX_ITER = 500

_GROUP_ENTRIES = 2_000_000  # means are taken in groups of about this many numbers, which bounds the memory
_STALLED, _HOPELESS = 3, 40  # failed steps in a row before looking at the rounding floor, and before giving up
_FEW = 32
_PATIENCE = 10  # passes before steps are lengthened


class MeanResult(NamedTuple):
    """The result of `fit_mean`. Each field has one entry for each mean."""

    mean: Array
    """The Fréchet means, of shape (..., *point_shape)."""
    variance: Array
    """The weighted mean of the squared distances to `mean`."""
    gradient_norm: Array
    """As measured or, after a last step that needed no check, a bound that leaves out rounding."""
    n_iter: Array
    """Passes over the samples."""
    converged: Array
    """Whether the gradient fell to `tol` times the RMS distance, or to rounding."""


def or_equal(weights: Array | None, points: Array) -> Array:
    return np.array([[1 / len(points)]]) if weights is None else weights


def find_means(
    metric: "RiemannianMetric",
    points: Array,
    weights: Array | None,
    init: Array | None = None,
    tol: float = TOLERANCE,
    max_iter: int = MAX_ITER,
    singly: bool = False,
) -> MeanResult:
    """With `singly`, a few means are taken one by one, for the sake of a chart that takes one base point."""
    weights, search, results = or_equal(weights, points), Search(metric, max_iter), []
    count = max(points.shape[1], weights.shape[1])
    with np.errstate(all="ignore"):  # a trial step may overshoot, and is then taken back
        for group in spans(count, 1 if singly and count <= _FEW else _GROUP_ENTRIES // points[:, 0].size):
            some = np.ascontiguousarray(select(points, problems=group)), select(weights, problems=group)
            result, reach = search.descend(*some, metric.initial_mean(*some) if init is None else init[group], tol)
            sure = metric.is_global_mean(*some, result, reach)
            if not all_true(sure) and (doubtful := ~sure & result.converged & (result.variance > 0)).any():
                search.restart(*some, result, np.flatnonzero(doubtful), tol)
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


class Search:
    """Descents on the variance, which read the samples through `chart_at(bases).moments` alone."""

    def __init__(self, metric: "RiemannianMetric", max_iter: int) -> None:
        self.metric, self.max_iter = metric, max_iter
        self.chart_at: Callable[[Array], WorkingChart] = metric.working_chart
        (low, high), radius = metric.curvature_bounds, metric.injectivity_radius
        size, focal_length = max(-low, high), high**-0.5 if high > 0 else math.inf
        self.curvature = float(size) if metric.is_symmetric_space and size < math.inf else None
        # Towards a conjugate point, the Hessian changes ever faster.
        self.horizon = float(min(radius, 2 * focal_length))
        # Samples that cross a cut locus before any conjugate point flatten the variance unseen.
        self.may_stride = 0 < radius < 3 * focal_length < math.inf

    def descend(self, points: Array, weights: Array, start: Array, tol: float) -> tuple[MeanResult, Array]:
        """Take steps, halving any that does not help. Also return the distance to the farthest sample."""
        count = len(start)
        means, final = np.empty(start.shape, np.result_type(start, float)), descent.new_state(count)
        n_iter, reached, active = np.empty(count, int), np.empty(count, bool), np.arange(count)
        base, trial, state, steps, branch = start, start, descent.new_state(count), np.zeros(()), None
        for passes in range(1, self.max_iter + 1):
            chart = self.chart_at(trial)
            there = chart.moments(points, weights)
            departure = Departure(base, steps, state[GRADIENT_NORM].copy(), branch) if passes > 1 else None
            state[descent.NEW_GRADIENT_NORM] = gradient_norm = np.sqrt(abs(chart.inner_product(there.mean, there.mean)))
            state[descent.NEW_VARIANCE], state[descent.NEW_REACH] = there.variance, there.reach
            better, converged = np.empty(len(active), bool), np.empty(len(active), bool)
            may_stride = self.may_stride and passes > _PATIENCE
            failures = descent.judge(state, float(tol), chart.rounding, may_stride, better, converged)
            all_better = all_true(better)
            if passes == 1 and not all_better:
                self.refuse(points, trial)
            base = trial if all_better else _pick(better, trial, base)
            if there.branch is not None:
                branch = there.branch if branch is None else np.where(better, there.branch, branch)
            if failures >= _STALLED:
                floor = self.rounding_floor(points, weights, base)
                converged |= (state[FAILURES] >= _STALLED) & (state[GRADIENT_NORM] <= floor)
            going = ~converged if passes < self.max_iter else np.zeros(len(active), bool)
            if failures >= _HOPELESS:
                going &= state[FAILURES] < _HOPELESS

            moving, landing = going & better, False
            if not np.count_nonzero(moving):
                steps = 0.5 * steps
            else:
                if there.hessian is None:
                    fresh = gradient_step(chart, there, departure)
                else:
                    curvature = self.curvature if there.is_exact else None
                    fresh, solved = newton_step(there, gradient_norm, state[GOAL], curvature)
                    if solved and curvature is not None:
                        slack = SLACK if callable(there.hessian) else 0.0
                        descent.land(state, frozen(there.mean), frozen(fresh), curvature, self.horizon, slack, moving)
                        landing = bool(np.count_nonzero(moving))
                if passes > _PATIENCE:
                    fresh = fresh * np.where(moving & landing, 1.0, state[STRIDE])[:, None]
                steps = fresh if all_better else _pick(better, fresh, 0.5 * steps)
            del there  # it may hold half as much memory as the samples

            if landing:  # `moving` now marks the steps that need no pass to check them
                converged, going = converged | moving, going & ~moving
            if np.count_nonzero(going):
                chart = chart if all_better else self.chart_at(base)
                trial = chart.step(steps if all_true(going) else np.where((going | moving)[:, None], steps, 0.0))
            elif landing:
                trial = chart.unchecked.from_coords(steps)
            if landing:
                base = _pick(moving, trial, base)
            if not all_true(going):
                place = slice(None) if len(active) == count else active
                means[place], final[:, place], n_iter[place], reached[place] = base, state, passes, converged
                kept = going.nonzero()[0]
                if not len(kept):
                    break
                # Indexing would leave the samples strided, to be copied again in every pass.
                points, weights = (array.take(kept, 1) if array.shape[1] > 1 else array for array in (points, weights))
                active, base, trial, state = active[kept], base[kept], trial[kept], state.take(kept, 1)
                steps, branch = steps[kept], None if branch is None else branch[kept]
        return MeanResult(means, final[VARIANCE], final[GRADIENT_NORM], n_iter, reached), final[REACH]

    def refuse(self, points: Array, bases: Array) -> None:
        self.metric.log(points, bases)  # it may have a more telling error
        raise distances_not_finite(self.metric)

    def rounding_floor(self, points: Array, weights: Array, bases: Array) -> Array:
        """A gradient that rounding alone can explain. Numerical logs are only as exact as their differences."""
        metric, few = self.metric, subsample(points, weights, 16)[0]
        floor = 100 * (metric.resolution(bases) + metric.resolution(few).mean(axis=0))
        if metric.has_numerical_geodesics:
            chart = metric.working_chart(bases)
            coords = chart.unchecked.to_coords(few)
            floor += 1e-8 * np.sqrt(chart.inner_product(coords, coords).max(axis=0))
        return floor

    def restart_points(self, points: Array, weights: Array, means: Array, spread: Array) -> Array:
        return restart_points(self.metric, points, weights, means, spread)

    def restart(self, points: Array, weights: Array, result: MeanResult, doubtful: Array, tol: float) -> None:
        """Descend from other starts too, and take over a minimum that is lower."""

        def samples(problems: Array) -> tuple[Array, Array]:
            return select(points, problems=problems), select(weights, problems=problems)

        for group in spans(len(doubtful), 4 * _GROUP_ENTRIES // (points[:, 0].size * MOST_CANDIDATES)):
            problems = doubtful[group]
            spread = np.sqrt(result.variance[problems])
            starts = self.restart_points(*samples(problems), result.mean[problems], spread)
            if not len(starts):
                continue
            owners = np.tile(problems, len(starts))
            found, _ = self.descend(*samples(owners), starts.reshape(-1, *starts.shape[2:]), max(tol, 1e-6))
            best = found.variance.reshape(len(starts), -1).argmin(axis=0) * len(problems) + np.arange(len(problems))
            promising = found.variance[best] < (1 - 1e-12) * result.variance[problems]
            if promising.any():
                best, problems = best[promising], problems[promising]
                restarted, _ = self.descend(*samples(problems), found.mean[best], tol)
                wins = restarted.converged & (restarted.variance < result.variance[problems])
                passes = result.n_iter[problems] + restarted.n_iter
                for column, values in zip(result, restarted, strict=True):
                    column[problems[wins]] = values[wins]
                result.n_iter[problems] = passes


def _pick(condition: Array, if_true: Array, if_false: Array) -> Array:
    return if_true if all_true(condition) else np.where(per_item(condition, if_true.shape[1:]), if_true, if_false)
