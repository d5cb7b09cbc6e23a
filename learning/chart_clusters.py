"""Starts for k-means from runs on coordinates, which cost far less than runs on the manifold."""

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

from geodesica._typing import Array
from geodesica.metrics import RiemannianMetric
from geodesica.metrics.variance import spread_evenly

_PROBES, _MOST_DISTORTION, _MOST_STARTS = 16, 0.05, 3
_CORESET_PER_CLUSTER = 2000


def starts_from_chart(
    metric: RiemannianMetric,
    points: Array,
    weights: Array,
    count: int,
    init: str,
    n_init: int,
    generator: np.random.Generator,
) -> list[Array]:
    """The centres of the best run, and of those that the chart cannot rank below it. Empty if it distorts much."""
    probes = spread_evenly(len(points), 2 * _PROBES)
    chart = metric.chart(metric.fit_mean(points[probes], tol=1e-2).mean)
    coords = chart._to_coords(points)
    lengths = np.vecdot(coords, coords)
    if not np.isfinite(lengths).all() or len(np.unique(lengths)) <= count:  # perhaps too few distinct points
        return []
    rows, columns = np.append(probes[::2], lengths.argmax()), probes[1::2]
    true = metric._pairwise_dist(points[rows], points[columns])
    error, extent = np.linalg.norm(cdist(coords[rows], coords[columns]) - true), np.linalg.norm(true)
    if not error < _MOST_DISTORTION * extent:
        return []

    if len(coords) > 2 * (size := _CORESET_PER_CLUSTER * count):
        # Far samples are drawn more often and weigh less, so that a small, far cluster is not missed.
        chances = 0.5 * weights * (1 + lengths / (weights @ lengths))
        drawn = generator.choice(len(coords), size, p=chances)
        coords, weights = coords[drawn], weights[drawn] / chances[drawn]
    seeds = generator.integers(2**31, size=n_init)
    runs = [KMeans(count, init=init, n_init=1, random_state=seed).fit(coords, sample_weight=weights) for seed in seeds]
    runs.sort(key=lambda run: run.inertia_)
    kept = runs[:1]
    for run in runs[1:]:
        if 1.001 * kept[-1].inertia_ < run.inertia_ < (1 + error / extent) * kept[0].inertia_:
            kept.append(run)
    # The labels are the same whatever the number of threads, but the last digits of scikit-learn's centres are not.
    members = [weights * (run.labels_ == np.arange(count)[:, None]) for run in kept[:_MOST_STARTS]]
    starts = [chart._from_coords(m @ coords / m.sum(axis=1, keepdims=True)) for m in members if m.any(axis=1).all()]
    return [start for start in starts if metric.manifold.belongs(start).all()]
