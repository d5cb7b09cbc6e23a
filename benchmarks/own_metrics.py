"""Geometries from outside the package, beside the built-in ones."""

import sys
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from timing import duration, seconds, table, times

from geodesica import learning
from geodesica.manifolds import SO3, SPD, Sphere
from geodesica.metrics import AffineInvariant, BiInvariant, RiemannianMetric, Round
from geodesica.testing import check_metric

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from copies import copy_of
from plain import PlainAffine, PlainAngle, PlainRotations, PlainRound, ProjectedSphere


def scattered(metric: RiemannianMetric, count: int, spread: float) -> np.ndarray:
    """About this RMS distance from a random point, with variances that differ sixteenfold between the axes."""
    chart = metric.chart(metric.manifold.random_point(1, 1)[0])
    deviations = np.geomspace(1, 4, chart.dim)
    deviations *= spread / np.linalg.norm(deviations)
    return chart.from_coords(np.random.default_rng(0).normal(size=(count, chart.dim)) * deviations)


def _median(metric: RiemannianMetric, X: np.ndarray) -> object:
    return learning.GeometricMedian(metric).fit(X)


def _slowdowns(
    own: RiemannianMetric, built_in: RiemannianMetric, X: np.ndarray, *calls: Callable[..., object]
) -> list[float]:
    """The two take turns, so that a change in the machine's speed meets both."""

    def ratio(call: Callable[..., object]) -> float:
        return seconds(partial(call, own, X), 0.03, 0.05) / seconds(partial(call, built_in, X), 0.03, 0.05)

    return [float(np.median([ratio(call) for _ in range(5 if X.size < 10**6 else 1)])) for call in calls]


def _log(metric: RiemannianMetric, X: np.ndarray) -> object:
    return metric.log(X, X[0])


def copies() -> str:
    calls = {
        "`log`": _log,
        "`mean`": RiemannianMetric.mean,
        "median": _median,
        "`KMeans`": lambda metric, X: learning.KMeans(metric, 3, random_state=0).fit(X),
        "`TangentPCA`": lambda metric, X: learning.TangentPCA(metric).fit(X),
    }
    rows = []
    for metric, count in (AffineInvariant(SPD(3)), 20_000), (AffineInvariant(SPD(22)), 300), (Round(Sphere(2)), 100):
        ratios = _slowdowns(
            copy_of(type(metric))(metric.manifold), metric, scattered(metric, count, 0.5), *calls.values()
        )
        rows.append([f"{count:,} on {metric.manifold!r}", *(f"{ratio:.2f}" for ratio in ratios)])
    return table(["time of the copy over the original's", *calls], rows)


def _cases() -> list[tuple[RiemannianMetric, RiemannianMetric, int, float]]:
    spheres = [(2, 100, 0.4), (2, 100_000, 0.4), (20, 2000, 0.6), (300, 500, 0.6), (30_000, 50, 0.6)]
    matrices = [(3, 100, 1), (3, 20_000, 1), (8, 50, 2), (8, 2000, 2), (32, 200, 4), (200, 50, 8)]
    return [
        *((PlainRound(ProjectedSphere(d)), Round(Sphere(d)), *rest) for d, *rest in spheres),
        (PlainAngle(PlainRotations()), BiInvariant(SO3()), 10_000, 0.5),
        *((PlainAffine(SPD(n)), AffineInvariant(SPD(n)), *rest) for n, *rest in matrices),
    ]


def three_methods() -> str:
    rows = []
    for own, built_in, count, spread in _cases():
        log, *centres = _slowdowns(
            own, built_in, scattered(built_in, count, spread), _log, RiemannianMetric.mean, _median
        )
        cells = [f"{times(ratio)} ({ratio / log:.1f})" for ratio in centres]
        rows.append([f"{count:,} on {built_in.manifold!r}, RMS distance {spread}", times(log), *cells])
    return table(["samples", "`log`", "mean", "median"], rows)


def any_dimension() -> str:
    labels = np.arange(50) % 2
    calls: dict[str, Callable[..., object]] = {
        "mean": RiemannianMetric.mean,
        "median": _median,
        "`KMeans`": lambda metric, X: learning.KMeans(metric, 2, random_state=0).fit(X),
        "`MinimumDistanceClassifier`": lambda metric, X: learning.MinimumDistanceClassifier(metric).fit(X, labels),
        "`TangentPCA`": lambda metric, X: learning.TangentPCA(metric).fit(X),
        "`two_sample_test`": lambda metric, X: learning.two_sample_test(metric, X[::2], X[1::2]),
        "`check_metric`": check_metric,
    }
    rows = [[name] for name in calls]
    for own, built_in, count, spread in (case for case in _cases() if case[1].manifold.dim > 10_000):
        X = scattered(built_in, count, spread)
        for row, call in zip(rows, calls.values(), strict=True):
            tracemalloc.start()
            began = time.perf_counter()
            call(own, X)
            row += [duration(time.perf_counter() - began), f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB"]
            tracemalloc.stop()
    return table(["50 samples", "sphere of dimension 30,000", "peak", "200×200", "peak"], rows)
