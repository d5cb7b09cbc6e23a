"""Where else to look, when a centre may be only a local minimum. Shapes are those of `search`.

The cost of a point is its *spread*: the weighted mean of dist^α to the samples, to the power 1/α.
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from geodesica._kernels.linalg.sums import select
from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array
from geodesica.manifolds.arrays import per_item
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.means.basin import LEAST_RISE, NEAR
from geodesica.metrics.core.means.subsample import draw, subsample
from geodesica.metrics.core.working_chart import WorkingChart

if TYPE_CHECKING:
    from geodesica.metrics.core.metric import RiemannianMetric

MOST_CANDIDATES = 512  # that are usually held at once for each problem

_LARGEST_GRID = 3  # in more dimensions, cells are too many and too wide to rule out
_FEWEST_CELLS, _MOST_CELLS, _CELL_BUDGET = 4, 256, 400_000  # cells kept at each scale, and cells × samples
_SCATTERED, _STARTS = 192, 16
_SCATTERED_ENTRIES = 1_000_000  # huge points get fewer candidates, which bounds the memory
_MANY_SAMPLES, _GLANCE = 8192, 512


def power_mean(distances: Array, weights: Array, alpha: float) -> Array:
    """(Σ w·dist^α)^(1/α) along axis 0, without overflow."""
    if alpha == 1:
        return (weights * distances).sum(axis=0)
    largest = np.maximum(distances.max(axis=0), np.finfo(float).tiny)
    return largest * (weights * (distances / largest) ** alpha).sum(axis=0) ** (1 / alpha)


def spreads(metric: "RiemannianMetric", points: Array, weights: Array, candidates: Array, alpha: float) -> Array:
    """The spread (K, B) about each of the candidates (K, B, *point_shape). Infinite where it cannot be measured."""
    result = np.empty(candidates.shape[:2])
    for run in spans(len(candidates), 1_000_000 // (len(points) * candidates[0].size)):
        squares = metric.unchecked.squared_dist(points[:, None], candidates[run])
        if alpha == 2:
            result[run] = np.sqrt(np.einsum("nkb,nb->kb", squares, weights))
        else:
            result[run] = power_mean(np.sqrt(squares), weights[:, None], alpha)
    return np.where(np.isnan(result), np.inf, result)


class Whole(NamedTuple):
    """All the samples, of which those at hand may be a part."""

    size: float
    spreads: Callable[[Array], Array]
    """About each of the candidates (K, B, *point_shape)."""


def restart_points(
    metric: "RiemannianMetric",
    points: Array,
    weights: Array,
    centres: Array,
    spread: Array,
    alpha: float = 2,
    whole: Whole | None = None,
) -> Array:
    """Starts (K, B, *point_shape), from one of which a descent reaches the lowest minimum. K may be 0."""
    whole = whole or Whole(len(points), partial(spreads, metric, points, weights, alpha=alpha))
    shares = weights * (len(points) / whole.size)
    if shares.max() < 1 / _MANY_SAMPLES and _rises_all_round(metric, points, weights, centres, alpha):
        return centres[:0, None]
    if metric.manifold.dim <= _LARGEST_GRID:
        return _subdivide(metric.chart(centres), whole, float(np.mean(shares**2, axis=0).min()), spread, alpha)
    candidates = _scatter(metric, points, weights, centres)
    count, part = _STARTS * len(candidates) // _SCATTERED, subsample(points, weights, _MANY_SAMPLES)
    candidates = np.concatenate([candidates, _stepped(metric, *subsample(points, weights, _GLANCE), candidates)])
    return _lowest(spreads(metric, *part, candidates, alpha), count, candidates)[0]


def _stepped(metric: "RiemannianMetric", points: Array, weights: Array, candidates: Array) -> Array:
    """One step on. Otherwise candidates are ranked by their luck in flat directions, such as a frame's position."""
    bases, stepped = candidates.reshape(-1, *candidates.shape[2:]), []
    for run in spans(len(bases), 1_000_000 // points[:, 0].size):
        chart, problems = metric.working_chart(bases[run]), np.arange(len(bases))[run] % candidates.shape[1]
        moments = WorkingChart.moments(chart, select(points, problems=problems), select(weights, problems=problems))
        stepped.append(chart.step(np.nan_to_num(moments.mean)))
    return np.concatenate(stepped).reshape(candidates.shape)


def _lowest(costs: Array, count: int, *arrays: Array) -> list[Array]:
    order = costs.argsort(axis=0, kind="stable")[:count]
    return [array[order, np.arange(costs.shape[1])] for array in arrays]


def _scatter(metric: "RiemannianMetric", points: Array, weights: Array, centres: Array) -> Array:
    """Points on and beyond the geodesics between samples."""
    generator, count = np.random.default_rng(0), min(max(_SCATTERED_ENTRIES // centres[0].size, 24), _SCATTERED)
    a, b = (draw(points, weights, generator.random(count)) for _ in range(2))
    candidates = metric.unchecked.geodesic(a, b, generator.uniform(-0.5, 1.5, (count, 1)))
    return np.where(per_item(metric.manifold.belongs(candidates), centres.shape[1:]), candidates, centres)


def _rises_all_round(metric: "RiemannianMetric", points: Array, weights: Array, centres: Array, alpha: float) -> bool:
    """Whether a part of the samples shows one clear basin. Minima within it differ by about a squared weight."""
    few = subsample(points, weights, _GLANCE)
    candidates = np.concatenate([centres[None], _scatter(metric, points, weights, centres)])
    squares, away = spreads(metric, *few, candidates, alpha) ** 2, metric.unchecked.squared_dist(candidates, centres)
    return bool(((squares - squares[0] >= LEAST_RISE * away) | (away < NEAR**2 * squares[0])).all())


def _subdivide(chart: Chart, whole: Whole, squared_weight: float, spread: Array, alpha: float) -> Array:
    """Branch and bound over cubes of the chart, down to the size of the dents that single samples make.

    Where curvature is not negative, `exp` shortens distances and the Hessian of dist² is at most 2. So within r of the
    lowest minimum the variance is at most r² above it, and a cube whose centre is higher than that cannot hold it.
    If too many cubes are left, as for thousands of uniform samples, the lowest are kept.
    """
    metric, dim = chart.metric, chart.dim
    corners = np.array(list(itertools.product((-1.0, 1.0), repeat=dim)))[:, None, None]
    steepness = 1 if alpha == 2 else max(alpha - 1, 2)
    width = int(np.clip(_CELL_BUDGET // whole.size, _FEWEST_CELLS, _MOST_CELLS))
    finest = min(0.5 * squared_weight * whole.size, 0.03)
    finest = max(finest, min(1e-7 * whole.size, 0.03), 1e-5)  # many samples leave dents too shallow to be worth it
    # By the triangle inequality, a point with less spread lies within `radius`.
    radius = 2 ** max(1, 1 / max(alpha, 0.25)) * spread
    cells, half, best = np.zeros((1, len(spread), dim)), radius, spread**2
    for level in itertools.count(1):
        half = half / 2
        cells = (cells + corners * half[:, None]).reshape(-1, len(spread), dim)
        if level < 3:
            continue
        slack, lengths = half * dim**0.5, np.sqrt(np.vecdot(cells, cells))
        usable, centres = chart.usable(chart.from_coords(cells))
        # Past the cut locus, the chart only repeats itself.
        usable &= lengths - slack <= np.minimum(
            radius, np.sqrt(metric.unchecked.squared_dist(centres, chart.base_point)) + slack
        )
        cells, centres, usable = _lowest(~usable, max(usable.sum(axis=0).max(), 1), cells, centres, usable)
        squares = np.where(usable, whole.spreads(centres) ** 2, np.inf)
        best = np.minimum(best, squares.min(axis=0))
        hopeful = int((squares <= best + steepness * slack**2).sum(axis=0).max())
        cells, centres = _lowest(squares, min(max(hopeful, _FEWEST_CELLS), width), cells, centres)
        if (slack <= finest * spread).all():
            break
    return centres[: _STARTS if whole.size <= _MANY_SAMPLES else _FEWEST_CELLS]
