"""Classification, clustering and regression, beside pyRiemann and geomstats."""

import random
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from geomstats.geometry.euclidean import Euclidean as GeomstatsEuclidean
from geomstats.geometry.hypersphere import Hypersphere
from geomstats.geometry.spd_matrices import SPDMatrices
from geomstats.geometry.special_orthogonal import SpecialOrthogonal
from geomstats.learning.geodesic_regression import GeodesicRegression as GeomstatsRegression
from geomstats.learning.kmeans import RiemannianKMeans
from geomstats.learning.mdm import RiemannianMinimumDistanceToMean
from matrices import REAL_DATA
from pyriemann.classification import MDM
from pyriemann.clustering import Kmeans
from timing import race, table

from geodesica.learning import GeodesicRegression, KMeans, MinimumDistanceClassifier
from geodesica.manifolds import SO3, SPD, EuclideanSpace, Sphere
from geodesica.metrics import (
    AffineInvariant,
    BiInvariant,
    BuresWasserstein,
    Euclidean,
    LogCholesky,
    LogEuclidean,
    RiemannianMetric,
    Round,
)

PYRIEMANN_NAMES = {
    AffineInvariant: "riemann",
    LogEuclidean: "logeuclid",
    Euclidean: "euclid",
    BuresWasserstein: "wasserstein",
    LogCholesky: "logchol",
}


def geomstats_space(metric: RiemannianMetric) -> object:
    if isinstance(metric, AffineInvariant):
        return SPDMatrices(metric.manifold.n)
    if isinstance(metric, Round):
        return Hypersphere(metric.manifold.dim)
    if isinstance(metric.manifold, EuclideanSpace):
        return GeomstatsEuclidean(metric.manifold.dim)
    return SpecialOrthogonal(3) if isinstance(metric, BiInvariant) else None


def blobs(metric: RiemannianMetric, count: int, groups: int) -> tuple[np.ndarray, np.ndarray]:
    """Groups of RMS radius 0.3, whose centres are 0.6 from one point."""
    rng, dim = np.random.default_rng(0), metric.manifold.dim
    centres = rng.normal(size=(groups, dim))
    centres *= 0.6 / np.linalg.norm(centres, axis=1, keepdims=True)
    labels = np.arange(count) % groups
    coords = centres[labels] + rng.normal(scale=0.3 / dim**0.5, size=(count, dim))
    return metric.chart(metric.manifold.random_point(1, 0)[0]).from_coords(coords), labels


def _cases(large: int) -> Iterator[tuple[str, RiemannianMetric, np.ndarray, np.ndarray]]:
    if REAL_DATA.exists():
        emg, eeg = np.load(REAL_DATA / "emg_gestures.npz"), np.load(REAL_DATA / "eeg_motor_imagery.npz")
        for kind in (AffineInvariant, LogEuclidean, Euclidean):
            yield f"EMG, `{kind.__name__}`", kind(SPD(8)), emg["covs"], emg["labels"]
        yield "EEG of one subject", AffineInvariant(SPD(16)), eeg["covs"][:200], eeg["labels"][:200]
    sphere, tensors = Round(Sphere(2)), AffineInvariant(SPD(3))
    sizes = [(tensors, 100), (tensors, large), (AffineInvariant(SPD(32)), 100), (sphere, 100), (sphere, 5 * large)]
    for metric, count in [*sizes, (BiInvariant(SO3()), 100)]:
        yield f"{metric.manifold!r}, {count:,} points", metric, *blobs(metric, count, 3)


def _fit_predict(model: object, X: np.ndarray, y: np.ndarray) -> Callable[[], object]:
    return lambda: model.fit(X, y).predict(X)


def classification() -> str:
    rows = []
    for name, metric, X, labels in _cases(20_000):
        space, known, y = geomstats_space(metric), PYRIEMANN_NAMES.get(type(metric)), np.unique_inverse(labels)[1]
        models = (
            MinimumDistanceClassifier(metric),
            known and MDM(known),
            space and RiemannianMinimumDistanceToMean(space),
        )
        rows.append([name, *race(*(model and _fit_predict(model, X, y) for model in models))])
    return table(["fit and predict", "geodesica", "pyRiemann", "geomstats"], rows)


def _fit_geomstats(model: RiemannianKMeans, X: np.ndarray, start: np.ndarray | None) -> None:
    random.seed(0)
    model.init = "random" if start is None else start.copy()  # it moves the centres that it is given
    model.fit(X)


def _clustering_rows(given_start: bool) -> Iterator[list[str]]:
    for name, metric, X, labels in _cases(5000 if given_start else 2000):
        space, known, count = geomstats_space(metric), PYRIEMANN_NAMES.get(type(metric)), len(np.unique(labels))
        start = X[np.random.default_rng(0).choice(len(X), count, replace=False)] if given_start else None
        options = {"random_state": 0} | ({"init": start} if given_start else {})
        if not given_start and name.startswith("EMG"):
            X, name = X[::4], name.replace("EMG", "a quarter of EMG")
        ours = KMeans(metric, count, **options)
        pyriemann, geomstats = (
            known and Kmeans(count, metric=known, **options),
            space and RiemannianKMeans(space, count),
        )
        times = race(
            partial(ours.fit, X),
            pyriemann and partial(pyriemann.fit, X),
            geomstats and partial(_fit_geomstats, geomstats, X, start),
        )
        centres = [model.centroids() for model in [pyriemann] if model] + [m.cluster_centers_ for m in [geomstats] if m]
        best = min(np.sum(metric.pairwise_dist(X, found).min(axis=1) ** 2) for found in centres)
        yield [name, *times, f"{ours.inertia_ / best:.4f}"]


def clustering_from_given_centres() -> str:
    return table(
        ["`fit`", "geodesica", "pyRiemann", "geomstats", "inertia over the peers' best"], _clustering_rows(True)
    )


def clustering_with_defaults() -> str:
    return table(
        ["`fit`", "geodesica", "pyRiemann", "geomstats", "inertia over the peers' best"], _clustering_rows(False)
    )


def regression() -> str:
    sphere, tensors, rows = Round(Sphere(2)), AffineInvariant(SPD(3)), []
    for metric, count, length in [
        (sphere, 50, 1),
        (sphere, 50_000, 1),
        (sphere, 200, 10),
        (Round(Sphere(20)), 1000, 1),
        (BiInvariant(SO3()), 15, 1),
        (tensors, 50, 2),
        (tensors, 400, 2),
    ]:
        rng, dim = np.random.default_rng(0), metric.manifold.dim
        t, velocity = np.linspace(0, 1, count), np.full(dim, length / dim**0.5)
        truth = metric.chart(metric.manifold.random_point(1, 0)[0]).from_coords(np.outer(t, velocity))
        points = metric.chart(truth).from_coords(rng.normal(scale=0.1 / dim**0.5, size=(count, dim)))
        ours = GeodesicRegression(metric)
        theirs = GeomstatsRegression(geomstats_space(metric), initialization="frechet")
        times = race(partial(ours.fit, t, points), partial(theirs.fit, t, points))
        costs = [metric.squared_dist(model.predict(t), points).sum() for model in (ours, theirs)]
        rows.append([f"{metric.manifold!r}, {count:,} points, length {length}", *times, f"{costs[0] / costs[1]:.4f}"])
    return table(["`fit`", "geodesica", "geomstats", "sum of squares over geomstats'"], rows)
