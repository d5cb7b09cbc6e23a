"""Starts for k-means from runs on coordinates, which cost far less than runs on the manifold."""

import numpy as np
from scipy.spatial.distance import cdist

from geodesica._kernels.linalg.nearest_sums import sums_by_nearest
from geodesica._typing import Array
from geodesica.learning._base.span_chart import sample_chart
from geodesica.learning.cluster.seeds import draw_seeds
from geodesica.learning.distributions.normal import squared_lengths
from geodesica.metrics import RiemannianMetric
from geodesica.metrics.core.means.subsample import spread_evenly

_PROBES, _MOST_DISTORTION, _MOST_STARTS = 16, 0.05, 3
_CORESET_PER_CLUSTER = 2000
_MOST_SPANNING = 128  # samples. What their span misses of the others counts as distortion.
_LEAST_GAIN, _MOST_STEPS = 1e-4, 300


def starts_from_chart(
    metric: RiemannianMetric,
    points: Array,
    weights: Array,
    shape: tuple[int, int],
    generator: np.random.Generator,
    init: str,
) -> list[Array]:
    """The centres of the best run, and of those that the chart cannot rank below it. Empty if it distorts much.

    `shape` gives the numbers of runs and of clusters.
    """
    probes = spread_evenly(len(points), 2 * _PROBES)
    base = metric.fit_mean(points[probes], tol=1e-2).mean
    chart = sample_chart(metric, base, points[:: len(points) // _MOST_SPANNING + 1])
    coords = chart.to_coords(points)
    lengths = squared_lengths(coords)
    if not 0 < lengths.max() < np.inf:
        return []
    distortion = 0.0
    if not chart.is_flat:
        rows, columns = np.append(probes[::2], lengths.argmax()), probes[1::2]
        true = metric.unchecked.pairwise_dist(points[rows], points[columns])
        seen, extent = cdist(coords[rows], coords[columns]), np.linalg.norm(true)
        # In high dimension, curvature changes all distances by nearly one factor, to which k-means is blind.
        factor = np.vdot(seen, true) / (np.vdot(seen, seen) or 1.0)
        if not np.linalg.norm(factor * seen - true) < _MOST_DISTORTION * extent:
            return []
        distortion = float(np.linalg.norm(seen - true) / extent)

    if len(coords) > 2 * (size := _CORESET_PER_CLUSTER * shape[1]):
        # Far samples are drawn more often and weigh less, so that a small, far cluster is not missed.
        chances = 0.5 * weights * (1 + lengths / (weights @ lengths))
        drawn = generator.choice(len(coords), size, p=chances)
        coords, weights = coords[drawn], weights[drawn] / chances[drawn]
    seeds = draw_seeds(lambda rows: cdist(coords[rows], coords, "sqeuclidean"), weights, shape, generator, init)
    centres, variances = _settle(coords, weights, coords[seeds])
    order = variances.argsort(kind="stable").tolist()
    kept = order[:1]
    for run in order[1:]:
        if 1.001 * variances[kept[-1]] < variances[run] < (1 + distortion) * variances[kept[0]]:
            kept.append(run)
    starts = chart.from_coords(centres[kept[:_MOST_STARTS]])
    return list(starts[metric.manifold.belongs(starts).all(axis=1)])


def _settle(coords: Array, weights: Array, centres: Array) -> tuple[Array, Array]:
    """Move each run's centres to the averages of their samples until that gains little. Also return its variance."""
    variances, going = np.full(len(centres), np.inf), np.arange(len(centres))
    for _ in range(_MOST_STEPS):
        own = centres[going]
        shares, squares, sums = sums_by_nearest(coords, weights, own)
        centres[going] = np.divide(sums, shares[..., None], out=own, where=shares[..., None] > 0)
        reached = squares.sum(axis=1)
        gaining, variances[going] = reached < (1 - _LEAST_GAIN) * variances[going], reached
        if not len(going := going[gaining]):
            break
    return centres, variances
