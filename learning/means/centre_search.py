"""The search for α-centres, written once for every metric."""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from geodesica._typing import Array
from geodesica.learning.means.flat_spread import FlatSpread
from geodesica.manifolds.arrays import InvalidPointError, flatten_items
from geodesica.metrics import RiemannianMetric, WorkingChart
from geodesica.metrics.core.logs import distances_not_finite
from geodesica.metrics.core.means.restarts import power_mean, restart_points, spreads
from geodesica.metrics.core.means.subsample import spread_evenly
from geodesica.optimize.secants import Secants

_STALLED, _HOPELESS = 3, 40  # passes in a row without progress, before looking at rounding, and before giving up
_MEMORY, _PROBES, _SAMPLE_PAIRS = 8, 4, 4_000_000
_MOST_AXES = 12  # in more dimensions, an orthonormal basis in each pass costs more than its Newton steps save


class Centre(NamedTuple):
    chart: WorkingChart
    view: FlatSpread
    n_iter: int
    converged: bool


class CentreSearch:
    """Minimise Σ w·dist^α over valid points, with positive weights that sum to 1.

    Newton's step for the flat chart is corrected for curvature by L-BFGS, which costs no pass of its own in any
    dimension. For α < 2 the cost has a point or a cusp at each sample, so a sample that captures the search is tried.
    """

    def __init__(
        self, metric: RiemannianMetric, points: Array, weights: Array, alpha: float, tol: float, max_iter: int
    ) -> None:
        self.metric, self.points, self.weights = metric, points, weights
        self.alpha, self.tol, self.max_iter = alpha, tol, max_iter
        self._samples = points[:, None], weights[:, None]

    def run(self, start: Array | None = None) -> Centre:
        if start is None and len(self.points) == 1:
            start = self.points[0]
        elif start is None and len(self.points) == 2:  # if all points between them tie, the middle is the natural one
            start = self.metric.mean(self.points, self.weights)
        with np.errstate(all="ignore"):  # a trial step may overshoot, and is then taken back
            best = self._descend(self.metric.initial_mean(*self._samples)[0] if start is None else start)
            if best.view.spread and (self.alpha < 1 or self._may_be_local(best)):
                best = self._try_starts(best, self._restart_points(best))
                if self.alpha < 1.5:
                    best = self._try_starts(best, self._lowest_samples(best))
        return best

    def _try_starts(self, best: Centre, starts: Array) -> Centre:
        minima = [best]
        for start in starts:
            restarted = self._descend(start, minima)
            minima.append(restarted)
            if restarted.converged and (restarted.view.spread < (1 - 1e-12) * best.view.spread or not best.converged):
                best = restarted._replace(n_iter=best.n_iter + restarted.n_iter)
        return best

    def _restart_points(self, centre: Centre) -> Array:
        if self.metric.has_numerical_geodesics:  # they are too dear
            return self.points[:0]
        base, spread = centre.chart.base_point[None], np.array([centre.view.spread])
        return restart_points(self.metric, *self._samples, base, spread, self.alpha)[:, 0]

    def _lowest_samples(self, centre: Centre) -> Array:
        """Of all samples or, if they are very many, of the nearest, the heaviest and some others."""
        # From α = 1 on, a sample is no minimum of its own, and the dent that it makes is shallow if there are many.
        count = max(_SAMPLE_PAIRS // ((3 if self.alpha < 1 else 100) * len(self.points)), 16)
        nearest, heaviest = centre.view.distances.argsort()[:count], self.weights.argsort()[-count:]
        chosen = self.points[np.unique(np.concatenate([nearest, heaviest, spread_evenly(len(self.points), count)]))]
        if self.alpha >= 1:
            return chosen[np.argsort(spreads(self.metric, *self._samples, chosen[:, None], self.alpha)[:, 0])[:2]]
        distances = self.metric.unchecked.pairwise_dist(
            self.points, None if len(chosen) == len(self.points) else chosen
        )
        # The rounding in a sample's distance from itself, or from a copy, would count for much.
        distances[distances <= 4 * self.metric.resolution(chosen)] = 0.0
        for column, sample in zip(distances.T, chosen, strict=True):
            near = np.flatnonzero(~(column > 1e-6 * np.nanmax(column, initial=0)))
            column[near[flatten_items(self.points[near] == sample, sample.shape).all(axis=-1)]] = 0.0
        return chosen[np.argsort(power_mean(distances, self.weights[:, None], self.alpha))[:2]]

    def _may_be_local(self, centre: Centre) -> bool:
        """A lower minimum lies within twice the spread. Is the cost convex so far out, as seen from a few samples?"""
        chart, view = centre.chart, centre.view
        if chart.is_flat or self.metric.has_numerical_geodesics or self.metric.injectivity_radius == np.inf:
            return False
        count = _PROBES if self.metric.manifold.dim < 100 else 1
        farthest = np.argpartition(-view.distances, min(count, len(self.points) - 1))[:count]
        chosen = np.union1d(farthest, np.linspace(0, len(self.points) - 1, 4 * (count - 1), dtype=int))
        chosen = chosen[view.distances[chosen] > 0]
        lengths = view.distances[chosen] + 2 * view.spread
        coords = view.coords[chosen] * (lengths / view.distances[chosen])[:, None]
        pattern = np.cos(np.arange(1, coords.shape[1] + 1))
        sideways = _tangent(chart, pattern)
        sideways = sideways * 0.1 * view.spread * np.sqrt(np.mean(pattern**2) / chart.inner_product(sideways, sideways))
        usable, ends = chart.usable(chart.unchecked.from_coords(np.vstack([0 * sideways, sideways, -sideways, coords])))
        reached, left, right = np.sqrt(self.metric.unchecked.squared_dist(ends[3:, None], ends[:3])).T
        doubtful = reached < 0.995 * lengths
        if self.alpha < 2 and usable[:3].all():  # distance stops being convex half way to a conjugate point
            doubtful |= left + right - 2 * reached < -1e-5 * view.spread
        doubtful &= usable[3:]
        return bool(doubtful.any() and not chart.unchecked.leaves_manifold(coords[doubtful]).all())

    @cached_property
    def _rounding_of_samples(self) -> float:
        return float(np.median(self.metric.resolution(self.points[spread_evenly(len(self.points), 8)])))

    def _rounding(self, base: Array) -> float:
        return float(self.metric.resolution(base)) + self._rounding_of_samples

    def _look(self, base: Array) -> tuple[WorkingChart, FlatSpread]:
        own = self.metric.chart(base)
        chart = self.metric.working_chart(own.base_point) if own.needs_basis and own.dim > _MOST_AXES else own
        coords = chart.unchecked.to_coords(self.points)
        view = FlatSpread(chart, coords, self.weights, self.alpha)
        if view.distances[view.nearest] > 1e-6 * view.spread:
            return chart, view
        # Many a `log` gives noise at its own base point.
        same = flatten_items(self.points == base, base.shape).all(axis=-1, keepdims=True)
        floor = 4 * float(self.metric.resolution(base))
        return chart, FlatSpread(chart, np.where(same, 0.0, coords), self.weights, self.alpha, floor)

    def _descend(self, start: Array, known: list[Centre] | None = None) -> Centre:
        """Go down to a local minimum, or stop on the way to one that is `known`."""
        chart, view = self._look(start)
        if not np.isfinite(view.spread):
            raise distances_not_finite(self.metric)
        history = Secants(_MEMORY)  # steps, and how much each lessened the pull
        tried, step, failures, record = set(), None, 0, view.gradient_norm
        for passes in range(1, self.max_iter + 1):
            captured = view.is_captured() and view.nearest not in tried
            goal = self.tol * view.spread
            if failures >= _STALLED:
                goal = max(goal, 1e-8 * view.spread, 100 * self._rounding(chart.base_point) * view.stiffness)
            if view.gradient_norm <= goal:
                return Centre(chart, view, passes, True)
            if failures >= _HOPELESS or passes == self.max_iter or (known and self._has_joined(view, known)):
                break
            if captured:
                tried.add(view.nearest)
                there = self._look(self.points[view.nearest])
                if there[1].spread <= view.spread * (1 + 1e-13):
                    (chart, view), step, record = there, None, there[1].gradient_norm
                    history.clear()
                continue
            step = _quasi_newton(view, history) if step is None else step / 4
            failures += 1
            try:
                new_chart, new = self._look(chart.unchecked.from_coords(step))
            except InvalidPointError:  # the step has left the manifold
                history.clear()
                continue
            # Old steps are of use only if the two charts have nearly parallel axes.
            parallel, change = view.is_parallel(new, step), new.spread / view.spread - 1
            better = lower = change < -1e-11
            if not lower and (change < 1e-11 or change < 100 * self._rounding(chart.base_point) / view.spread):
                # Changes of cost drown in rounding long before the gradient does, which must then show the way down.
                back = _tangent(new_chart, -step) if parallel else new_chart.unchecked.to_coords(chart.base_point)
                better = bool(new.inner(new.pull, back) < 0.9 * view.inner(view.pull, step))
            if better:
                if lower or new.gradient_norm < 0.9 * record:
                    failures, record = 0, new.gradient_norm
                if not parallel or view.on_sample or not 0.5 < new.stiffness / view.stiffness < 2:
                    history.clear()
                else:
                    _remember(new_chart, history, step, view.pull - new.pull)
                chart, view, step = new_chart, new, None
            elif history:
                history.clear()
                step = None
        return Centre(chart, view, passes, False)

    def _has_joined(self, view: FlatSpread, known: list[Centre]) -> bool:
        """Whether all samples are as far from here as from an earlier end, well within the size of one's dent."""
        close = 0.05 * view.spread * min(self.weights.mean(), 0.1)
        return any(
            view.spread >= other.view.spread and abs(view.distances - other.view.distances).max() < close
            for other in known
        )


def _quasi_newton(view: FlatSpread, history: Secants) -> Array:
    """The step of L-BFGS about the flat Hessian."""
    if view.on_sample:
        step = view.pull * (view.gradient_norm / view.pull_length / view.stiffness)
        return step * view.stride(step)
    scale = 1.0
    if history:
        _, change, overlap = history.last
        scale = min(max(float(overlap / view.inner(change, view.newton(change))), 0.01), 10)
    step = history.solve(view.pull, lambda pull: scale * view.newton(pull), view.inner)
    return step * view.stride(step)


def _remember(chart: WorkingChart, history: Secants, moved: Array, change: Array) -> None:
    """Bring the history to the base of this chart, and add one more step."""
    if not chart.is_orthonormal:
        history.carry(partial(_tangent, chart))
        moved, change = _tangent(chart, np.array([moved, change]))
    history.add(moved, change, chart.inner_product)


def _tangent(chart: WorkingChart, rows: Array) -> Array:
    """Any rows are coordinates, but entries must be projected to be those of a tangent vector."""
    if chart.is_orthonormal:
        return rows
    vectors = rows.reshape(rows.shape[:-1] + chart.base_point.shape)
    return chart.manifold.unchecked.to_tangent(vectors, chart.base_point).reshape(rows.shape)
