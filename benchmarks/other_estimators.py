"""Distances, kernels, medoids, modes, streams and principal geodesics, beside pyRiemann and geomstats."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from estimators import blobs, geomstats_space
from geomstats.geometry.hyperboloid import Hyperboloid as GeomstatsHyperboloid
from geomstats.learning.incremental_frechet_mean import IncrementalFrechetMean
from geomstats.learning.kmedoids import RiemannianKMedoids
from geomstats.learning.pca import ExactPGA
from geomstats.learning.riemannian_mean_shift import RiemannianMeanShift
from matrices import REAL_DATA
from pyriemann import clustering
from pyriemann.geometry.distance import pairwise_distance
from pyriemann.geometry.kernel import kernel
from timing import race, table

from geodesica.learning import Distances, FrechetMean, Kernel, KMedoids, MeanShift, PrincipalGeodesicAnalysis
from geodesica.manifolds import SPD, Hyperboloid, Sphere
from geodesica.metrics import AffineInvariant, Hyperbolic, RiemannianMetric, Round

_BATCH = 25


def _cases() -> Iterator[tuple[str, RiemannianMetric, np.ndarray]]:
    for metric in (Round(Sphere(2)), AffineInvariant(SPD(3))):
        yield f"{metric.manifold!r}, 100 points", metric, blobs(metric, 100, 3)[0]
    if REAL_DATA.exists():
        yield "EEG, 100 trials", AffineInvariant(SPD(16)), np.load(REAL_DATA / "eeg_motor_imagery.npz")["covs"][:100]


def _their_modes(X: np.ndarray, radius: float) -> None:
    model = clustering.MeanShift(bandwidth=radius)
    vars(model)["_bandwidth"] = radius  # its fit sets this only if it has to estimate one
    model.fit(X)


def beside_peers() -> str:
    rows = []
    for name, metric, X in _cases():
        space, is_spd = geomstats_space(metric), isinstance(metric, AffineInvariant)
        radius = MeanShift(metric).fit(X).bandwidth_
        calls = {
            "`Distances`": (
                partial(Distances(metric).fit_transform, X),
                partial(pairwise_distance, X) if is_spd else None,
                partial(space.metric.dist_pairwise, X),
            ),
            "`Kernel`": (partial(Kernel(metric).fit_transform, X), partial(kernel, X) if is_spd else None, None),
            "`KMedoids`": (
                partial(KMedoids(metric, 3, random_state=0).fit, X),
                None,
                partial(RiemannianKMedoids(space, 3).fit, X),
            ),
            "`MeanShift`": (
                partial(MeanShift(metric, radius).fit, X),
                partial(_their_modes, X, radius) if is_spd else None,
                None,
            ),
            "`MeanShift`, 3 seeds": (
                partial(MeanShift(metric, radius, seeds=X[:3]).fit, X),
                None,
                partial(RiemannianMeanShift(space, radius, n_clusters=3).fit, X),
            ),
        }
        rows += [[call, name, *race(*row)] for call, row in calls.items() if any(row[1:])]
    return table(["estimator", "data", "geodesica", "pyRiemann", "geomstats"], sorted(rows, key=lambda row: row[0]))


def _our_stream(metric: RiemannianMetric, X: np.ndarray, size: int) -> np.ndarray:
    model = FrechetMean(metric)
    for start in range(0, len(X), size):
        model.partial_fit(X[start : start + size])
    return model.mean_


def _their_stream(space: object, X: np.ndarray, size: int) -> np.ndarray:
    model = IncrementalFrechetMean(space, clean_state=False)
    for start in range(0, len(X), size):
        model.fit(X[start : start + size], init=model.estimate_)
    return model.estimate_


def streams() -> str:
    sphere, rows = Round(Sphere(2)), []
    points, labels = blobs(sphere, 2000, 3)
    cases = [("Sphere(2), 2,000 points, one group after another", sphere, points[labels.argsort()])]
    for name, file in [("EMG", "emg_gestures.npz"), ("EEG", "eeg_motor_imagery.npz")] * REAL_DATA.exists():
        X = np.load(REAL_DATA / file)["covs"]
        cases.append((f"{name}, {len(X):,} matrices as recorded", AffineInvariant(SPD(X.shape[1])), X))
    for name, metric, X in cases:
        whole = metric.fit_mean(X)
        for size in (1, _BATCH):
            runs = partial(_our_stream, metric, X, size), partial(_their_stream, geomstats_space(metric), X, size)
            errors = [metric.dist(metric.manifold.projection(run()), whole.mean) / whole.variance**0.5 for run in runs]
            rows.append([name, str(size), *race(*runs), *(f"{error:.2%}" for error in errors)])
    return table(["stream", "batch", "geodesica", "geomstats", "our error", "geomstats' error"], rows)


def principal_geodesics() -> str:
    metric, rows = Hyperbolic(Hyperboloid(2)), []
    for count in (30, 300, 3000):
        coords = np.random.default_rng(0).normal(size=(count, 2)) * [1, 0.5]
        coords[:, 1] += 0.3 * coords[:, 0] ** 2
        X = metric.chart(np.array([1.0, 0, 0])).from_coords(coords)
        ours, theirs = PrincipalGeodesicAnalysis(metric), ExactPGA(GeomstatsHyperboloid(2))
        times = race(partial(ours.fit, X), partial(theirs.fit, X))
        feet = ours.inverse_transform(ours.transform(X)), theirs.fit_transform(X)[0]
        costs = [metric.squared_dist(metric.manifold.projection(points), X).sum() for points in feet]
        rows.append([f"{count:,} points", *times, f"{costs[0] / costs[1]:.4f}"])
    return table(["`fit`", "geodesica", "geomstats", "squared residuals over geomstats'"], rows)
