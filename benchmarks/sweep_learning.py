"""Estimators, laws and tests at three sizes, under metrics and in dimensions that the other benchmarks leave out."""

import contextlib
import io
import random
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
from estimators import PYRIEMANN_NAMES, blobs, geomstats_space
from geomstats.learning.geometric_median import GeometricMedian as GeomstatsMedian
from geomstats.learning.kmeans import RiemannianKMeans
from geomstats.learning.mdm import RiemannianMinimumDistanceToMean
from geomstats.learning.pca import TangentPCA as GeomstatsPCA
from geomstats.learning.preprocessing import ToTangentSpace
from pyriemann import artifact_detection, classification, clustering, stats, tangentspace
from pyriemann.datasets import sample_gaussian
from pyriemann.geometry.median import median_euclid, median_riemann
from sklearn import covariance, decomposition, discriminant_analysis, mixture
from sklearn.pipeline import make_pipeline
from timing import Case, sweep

from geodesica import learning
from geodesica.manifolds import SE3, SPD, EuclideanSpace, Sphere
from geodesica.metrics import (
    AffineInvariant,
    BuresWasserstein,
    Euclidean,
    LeftInvariant,
    LogCholesky,
    LogEuclidean,
    RiemannianMetric,
    Round,
)

CLASSES, PERMUTATIONS = 3, 999
AFFINE = {n: AffineInvariant(SPD(n)) for n in (2, 5, 12, 30)}


def _after_tangent_space(model: object) -> Callable[[str], object]:
    return lambda name: make_pipeline(tangentspace.TangentSpace(name), model)


# Our estimator from a metric, pyRiemann's from the metric's name, and geomstats' from a space.
ESTIMATORS = {
    "TangentSpace": (learning.TangentSpace, tangentspace.TangentSpace, ToTangentSpace),
    "TangentPCA": (learning.TangentPCA, _after_tangent_space(decomposition.PCA()), GeomstatsPCA),
    "MinimumDistanceClassifier": (
        learning.MinimumDistanceClassifier,
        classification.MDM,
        RiemannianMinimumDistanceToMean,
    ),
    "KMeans": (
        partial(learning.KMeans, n_clusters=CLASSES, random_state=0),
        lambda name: clustering.Kmeans(CLASSES, metric=name, random_state=0),
        partial(RiemannianKMeans, n_clusters=CLASSES),
    ),
    "GaussianClassifier": (
        learning.GaussianClassifier,
        _after_tangent_space(discriminant_analysis.LinearDiscriminantAnalysis("lsqr", "auto")),
        None,
    ),
    "GaussianMixture": (
        partial(learning.GaussianMixture, n_components=CLASSES, random_state=0),
        _after_tangent_space(mixture.GaussianMixture(CLASSES, random_state=0)),
        None,
    ),
    "RobustMean": (learning.RobustMean, _after_tangent_space(covariance.MinCovDet(random_state=0)), None),
}


def _samples(metric: RiemannianMetric, count: int, groups: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """The same matrices under every metric on SPD."""
    return blobs(AffineInvariant(metric.manifold) if isinstance(metric.manifold, SPD) else metric, count, groups)


def _name(call: str, metric: RiemannianMetric) -> str:
    return f"`{call}`, {type(metric).__name__} {metric.manifold!r}"


def _fit(model: object, X: np.ndarray, y: np.ndarray) -> object:
    random.seed(0)  # geomstats draws its starts from there
    return model.fit(X) if isinstance(model, RiemannianKMeans) else model.fit(X, y)


def _estimator(call: str, metric: RiemannianMetric, usual: int, least: int = 1) -> Case:
    """`fit`, or another method after a fit to the usual number of samples."""
    kind, method = call.split(".")
    ours, pyriemann, geomstats = ESTIMATORS[kind]
    name = PYRIEMANN_NAMES[type(metric)] if isinstance(metric.manifold, SPD) else None
    space = geomstats_space(metric)
    groups = 1 if kind == "RobustMean" else CLASSES

    def timed(model: object, count: int) -> Callable[[], object]:
        X, y = _samples(metric, count, groups)
        if method == "fit":
            return partial(_fit, model, X, y)
        _fit(model, *_samples(metric, usual, groups))
        return partial(getattr(model, method), model.transform(X) if method == "inverse_transform" else X)

    def prepare(count: int) -> tuple:
        peers = {"pyRiemann": name and pyriemann(name), "geomstats": space and geomstats and geomstats(space)}
        return timed(ours(metric), count), {
            key: timed(model, count) for key, model in peers.items() if model is not None
        }

    return Case(_name(call, metric), usual, prepare, least)


def _gaussian(call: str, metric: RiemannianMetric, usual: int, least: int = 1) -> Case:
    """pyRiemann has the wrapped law only, which it neither shrinks nor normalises on the manifold."""
    kind, method = call.split(".")

    def fit_theirs(X: np.ndarray) -> clustering.Gaussian:
        law, weights = clustering.Gaussian(X.shape[1], X[0], metric=PYRIEMANN_NAMES[type(metric)]), np.ones(len(X))
        law.update_mean(X, weights / len(X))
        law.update_covariance(X, weights / len(X))
        return law

    def prepare(count: int) -> tuple:
        X, ours = _samples(metric, count)[0], getattr(learning, kind)(metric)
        if method == "fit":
            return partial(ours.fit, X), {"pyRiemann": partial(fit_theirs, X)} if kind == "WrappedGaussian" else {}
        theirs = fit_theirs(training := _samples(metric, 6 * metric.manifold.dim)[0])
        ours.fit(training)
        if method == "sample":
            return partial(ours.sample, count), {"pyRiemann": partial(sample_gaussian, count, theirs.mu, theirs.sigma)}
        return partial(ours.score_samples, X), {"pyRiemann": partial(theirs.pdf, X)}

    return Case(_name(call, metric), usual, prepare, least)


def _function(
    call: str, metric: RiemannianMetric, usual: int, least: int, ours: Callable, groups: int = 1, **peers: Callable
) -> Case:
    """Functions of the samples."""

    def prepare(count: int) -> tuple:
        X = _samples(metric, count, groups)[0]
        return partial(ours, metric, X), {name: partial(peer, X) for name, peer in peers.items()}

    return Case(_name(call, metric), usual, prepare, least)


def _median(metric: RiemannianMetric, X: np.ndarray) -> object:
    return learning.GeometricMedian(metric).fit(X)


def _outliers(metric: RiemannianMetric, X: np.ndarray) -> object:
    return learning.find_outliers(learning.TangentPCA(metric).fit(X), X)


def _potato(X: np.ndarray) -> object:
    return artifact_detection.Potato().fit(X).predict(X)


def _two_samples(metric: RiemannianMetric, X: np.ndarray) -> object:
    return learning.two_sample_test(metric, X[::2], X[1::2], method="permutation", n_permutations=PERMUTATIONS)


def _permutation_distance(X: np.ndarray) -> object:
    with contextlib.redirect_stdout(io.StringIO()):
        return stats.PermutationDistance(PERMUTATIONS + 1).test(X, np.arange(len(X)) % 2, verbose=False)


def _region(metric: RiemannianMetric, X: np.ndarray) -> object:
    return learning.FrechetMean(metric).fit(X).confidence_region().contains(X[0])


def _five_metrics(metric: RiemannianMetric, X: np.ndarray) -> object:
    return learning.compare_metrics(X, [kind(metric.manifold) for kind in PYRIEMANN_NAMES])


def fitted_models() -> str:
    """The least input is one sample, as a brain-computer interface would pass it."""
    with warnings.catch_warnings(action="ignore"):
        return sweep(
            [
                _estimator("TangentSpace.transform", AFFINE[12], 100),
                _estimator("TangentSpace.transform", BuresWasserstein(SPD(5)), 200),
                _estimator("TangentSpace.transform", Euclidean(SPD(12)), 100),
                _estimator("TangentSpace.inverse_transform", LogEuclidean(SPD(30)), 50),
                _estimator("TangentPCA.transform", Round(Sphere(10)), 200),
                _estimator("TangentPCA.inverse_transform", Euclidean(EuclideanSpace(5)), 200),
                _estimator("MinimumDistanceClassifier.predict", AFFINE[30], 50),
                _estimator("MinimumDistanceClassifier.predict_proba", LogCholesky(SPD(5)), 200),
                _estimator("KMeans.predict", Round(Sphere(2)), 200),
                _estimator("GaussianClassifier.predict_proba", AFFINE[12], 100),
                _gaussian("WrappedGaussian.score_samples", AFFINE[12], 100),
                _gaussian("RiemannianGaussian.sample", AFFINE[5], 200),
            ]
        )


def fits_and_tests() -> str:
    """The samples on the sphere are spread widely enough for the median to look for rival minima."""
    sphere, poses = Round(Sphere(2)), LeftInvariant(SE3())
    their_median = GeomstatsMedian(geomstats_space(sphere))
    with warnings.catch_warnings(action="ignore"):
        return sweep(
            [
                _estimator("TangentPCA.fit", AFFINE[2], 200, 2),
                _estimator("TangentPCA.fit", LogEuclidean(SPD(30)), 50, 2),
                _estimator("MinimumDistanceClassifier.fit", Euclidean(SPD(12)), 100, 6),
                _estimator("KMeans.fit", BuresWasserstein(SPD(5)), 100, 6),
                _estimator("KMeans.fit", Round(Sphere(10)), 200, 6),
                _estimator("GaussianClassifier.fit", AFFINE[5], 200, 6),
                _estimator("GaussianMixture.fit", AFFINE[12], 100, 6),
                _estimator("RobustMean.fit", AFFINE[5], 200, 20),
                _gaussian("WrappedGaussian.fit", AFFINE[12], 100, 4),
                _gaussian("WrappedGaussian.fit", Euclidean(SPD(5)), 200, 4),
                _gaussian("RiemannianGaussian.fit", AFFINE[12], 100, 4),
                _function("GeometricMedian.fit", AFFINE[30], 50, 3, _median, pyRiemann=median_riemann),
                _function("GeometricMedian.fit", Euclidean(SPD(5)), 200, 3, _median, pyRiemann=median_euclid),
                _function("GeometricMedian.fit", sphere, 200, 3, _median, CLASSES, geomstats=their_median.fit),
                _function("find_outliers", AFFINE[12], 100, 4, _outliers, pyRiemann=_potato),
                _function("two_sample_test", AFFINE[5], 30, 6, _two_samples, pyRiemann=_permutation_distance),
                _function("confidence_region", poses, 200, 7, _region),
                _function("compare_metrics", AFFINE[5], 200, 10, _five_metrics),
            ]
        )
