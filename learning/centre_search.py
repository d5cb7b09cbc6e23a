"""The search for α-centres, written once for every metric."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from geodesica._typing import Array
from geodesica.learning.flat_spread import FlatSpread
from geodesica.manifolds.arrays import flatten_items
from geodesica.metrics import RiemannianMetric
from geodesica.metrics.chart import Chart
from geodesica.metrics.rivals import rival_starts, spreads
from geodesica.metrics.variance import VarianceModel, spread_evenly

_STALLED, _HOPELESS = 3, 40  # passes in a row without progress, before looking at rounding, and before giving up
_MEMORY, _PROBES, _SAMPLE_PAIRS = 8, 4, 4_000_000


class Centre(NamedTuple):
    chart: Chart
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
        if start is None and len(self.points) == 2:  # if all points between them tie, the middle is the natural one
            start = self.metric.mean(self.points, self.weights)
        with np.errstate(all="ignore"):  # a trial step may overshoot, and is then taken back
            best = self._descend(VarianceModel(self.metric).start(*self._samples)[0] if start is None else start)
            if best.view.spread and (self.alpha < 1 or self._may_be_local(best)):
                best = self._try_starts(best, self._rivals(best))
                if self.alpha < 1.5:
                    best = self._try_starts(best, self._lowest_samples(best))
        return best

    def _try_starts(self, best: Centre, starts: Array) -> Centre:
        minima = [best]
        for start in starts:
            rival = self._descend(start, minima)
            minima.append(rival)
            if rival.converged and (rival.view.spread < (1 - 1e-12) * best.view.spread or not best.converged):
                best = rival._replace(n_iter=best.n_iter + rival.n_iter)
        return best

    def _rivals(self, centre: Centre) -> Array:
        if centre.chart.quadrature_nodes < Chart.quadrature_nodes:  # numerical geodesics are too dear
            return self.points[:0]
        base, spread = centre.chart.base_point[None], np.array([centre.view.spread])
        return rival_starts(self.metric, *self._samples, base, spread, self.alpha)[:, 0]

    def _lowest_samples(self, centre: Centre) -> Array:
        """Of all samples or, if they are very many, of the nearest, the heaviest and some others."""
        count = max(_SAMPLE_PAIRS // (3 * len(self.points)), 16)
        nearest, heaviest = centre.view.distances.argsort()[:count], self.weights.argsort()[-count:]
        chosen = self.points[np.unique(np.concatenate([nearest, heaviest, spread_evenly(len(self.points), count)]))]
        # One at a time if α < 1, where the rounding in a sample's distance from itself would count for much.
        costs = (
            [self._look(sample)[1].spread for sample in chosen]
            if self.alpha < 1
            else spreads(self.metric, *self._samples, chosen[:, None], self.alpha)[:, 0]
        )
        return chosen[np.argsort(costs)[:2]]

    def _may_be_local(self, centre: Centre) -> bool:
        """A lower minimum lies within twice the spread. Is the cost convex so far out, as seen from a few samples?"""
        chart, view = centre.chart, centre.view
        if chart.quadrature_nodes < Chart.quadrature_nodes:
            return False
        farthest = np.argpartition(-view.distances, min(_PROBES, len(self.points) - 1))[:_PROBES]
        chosen = np.union1d(farthest, spread_evenly(len(self.points), 4 * _PROBES if chart.dim < 30 else 1))
        chosen = chosen[view.distances[chosen] > 0]
        lengths, directions = view.distances[chosen] + 2 * view.spread, view.coords[chosen]
        # Distance stops being convex half way to a conjugate point. Its square holds out if no sample is near one.
        coords = directions * (lengths / view.distances[chosen])[:, None]
        usable, ends = chart._usable_points(coords)
        reached = np.sqrt(self.metric._squared_dist(ends, chart.base_point))
        cut = usable & (reached < 0.995 * lengths)
        if cut.any() and not chart._leaves_manifold(coords[cut]).all():
            return True
        if self.alpha >= 2 or chart.dim == 1:
            return False
        sideways = np.cos(np.arange(1, chart.dim + 1)) * 0.1 * view.spread / chart.dim**0.5
        valid, sides = chart._usable_points(np.stack([sideways, -sideways]))
        bend = np.sqrt(self.metric._squared_dist(ends[:, None], sides)).sum(axis=1) - 2 * reached
        concave = usable & valid.all() & (bend < -1e-5 * view.spread)
        return bool(concave.any() and not chart._leaves_manifold(coords[concave]).all())

    @cached_property
    def _rounding_of_samples(self) -> float:
        return float(np.median(self.metric.resolution(self.points[spread_evenly(len(self.points), 8)])))

    def _rounding(self, base: Array) -> float:
        return float(self.metric.resolution(base)) + self._rounding_of_samples

    def _look(self, base: Array) -> tuple[Chart, FlatSpread]:
        chart = self.metric.chart(base)
        coords = chart._to_coords(self.points)
        view = FlatSpread(coords, self.weights, self.alpha)
        if view.distances[view.nearest] > 1e-6 * view.spread:
            return chart, view
        # Many a `log` gives noise, or divides zero by zero, at its own base point.
        same = flatten_items(self.points == base, base.shape).all(axis=-1)
        floor = 4 * float(self.metric.resolution(base))
        return chart, FlatSpread(np.where(same[:, None], 0.0, coords), self.weights, self.alpha, floor)

    def _descend(self, start: Array, known: list[Centre] | None = None) -> Centre:
        """Go down to a local minimum, or stop on the way to one that is `known`."""
        chart, view = self._look(start)
        if not np.isfinite(view.spread):
            raise ValueError(
                f"The distances between the points are not finite under {self.metric!r}. "
                "Check its log and inner_product on these points."
            )
        history: list[tuple[Array, Array]] = []
        tried, step, failures, record = set(), None, 0, view.slope
        for passes in range(1, self.max_iter + 1):
            captured = view.is_captured() and view.nearest not in tried and len(self.points) > 1
            goal = self.tol * view.spread
            if failures >= _STALLED:
                goal = max(goal, 1e-8 * view.spread, 100 * self._rounding(chart.base_point) * view.stiffness)
            if view.slope <= goal:
                return Centre(chart, view, passes, True)
            if failures >= _HOPELESS or passes == self.max_iter or (known and self._has_joined(view, known)):
                break
            if captured:
                tried.add(view.nearest)
                there = self._look(self.points[view.nearest])
                if there[1].spread <= view.spread * (1 + 1e-13):
                    (chart, view), history, step, record = there, [], None, there[1].slope
                continue
            step = _quasi_newton(view, history) if step is None else step / 4
            usable, trial = chart._usable_points(step)
            new_chart, new = self._look(trial)
            # Changes of cost drown in rounding long before the gradient does, which must then show the way down.
            back, change = new_chart._to_coords(chart.base_point), new.spread / view.spread - 1
            lower, failures = change < -1e-11, failures + 1
            downhill = new.pull @ back < 0.9 * view.pull @ step
            if usable and (lower or (downhill and change < self._noise(trial, view.spread, change))):
                if lower or new.slope < 0.9 * record:
                    failures, record = 0, new.slope
                # Old steps are of use only if the two charts have nearly parallel axes.
                parallel = np.linalg.norm(back + step) < 0.3 * np.linalg.norm(step)
                if not parallel or view.on_sample or not 0.5 < new.stiffness / view.stiffness < 2:
                    history.clear()
                elif step @ (view.pull - new.pull) > 0:
                    history[:] = [*history[1 - _MEMORY :], (step, view.pull - new.pull)]
                chart, view, step = new_chart, new, None
            elif history:
                history, step = [], None
        return Centre(chart, view, passes, False)

    def _noise(self, base: Array, spread: float, change: float) -> float:
        """A relative change of the spread that rounding might cause. It is only measured if `change` needs that."""
        return 1e-11 if change < 1e-11 else 100 * self._rounding(base) / spread

    def _has_joined(self, view: FlatSpread, known: list[Centre]) -> bool:
        """Whether all samples are as far from here as from an earlier end, well within the size of one's dent."""
        close = 0.05 * view.spread * min(self.weights.mean(), 0.1)
        return any(
            view.spread >= other.view.spread and abs(view.distances - other.view.distances).max() < close
            for other in known
        )


def _quasi_newton(view: FlatSpread, history: list[tuple[Array, Array]]) -> Array:
    """The two loops of L-BFGS about the flat Hessian. `history` holds steps, and how much each lessened the pull."""
    if view.on_sample:
        step = view.pull * (view.slope / np.linalg.norm(view.pull) / view.stiffness)
        return step * view.stride(step)
    pull, factors = view.pull, []
    for moved, change in reversed(history):
        factors.append(moved @ pull / (moved @ change))
        pull = pull - factors[-1] * change
    step = view.newton(pull)
    if history:
        moved, change = history[-1]
        step *= np.clip(moved @ change / (change @ view.newton(change)), 0.01, 10)
    for (moved, change), factor in zip(history, reversed(factors), strict=True):
        step += (factor - change @ step / (moved @ change)) * moved
    return step * view.stride(step)
