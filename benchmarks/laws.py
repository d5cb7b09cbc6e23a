"""Gaussian classifiers and mixtures, beside pyRiemann. geomstats' RiemannianEM runs on the Poincaré ball only."""

import warnings
from collections.abc import Iterator

import numpy as np
from matrices import REAL_DATA, covariances
from pyriemann.classification import MDM
from pyriemann.clustering import GaussianMixture as PyriemannMixture
from pyriemann.tangentspace import TangentSpace as PyriemannTangentSpace
from sklearn.base import BaseEstimator
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture as FlatMixture
from sklearn.pipeline import make_pipeline
from timing import race, table

from geodesica.learning import GaussianClassifier, GaussianMixture
from geodesica.manifolds import SO3, SPD, EuclideanSpace
from geodesica.metrics import AffineInvariant, BiInvariant, Euclidean


def _labelled_sets() -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
    """Names, points, labels, and which samples to train on."""
    for count, n in [(300, 3), (5000, 3), (20_000, 3), (1000, 8), (400, 16)]:
        labels = np.arange(count) % 3
        gains = np.exp(0.6 * np.random.default_rng(0).normal(size=(3, n)))[labels]
        points = gains[:, :, None] * covariances(count, n) * gains[:, None]
        yield f"{count:,} of {n}×{n}", points, labels, np.arange(count) % 4 > 0
    if REAL_DATA.exists():
        eeg, emg = np.load(REAL_DATA / "eeg_motor_imagery.npz"), np.load(REAL_DATA / "emg_gestures.npz")
        yield "EEG: 200 of 16×16", eeg["covs"][:200].astype(float), eeg["labels"][:200], np.arange(200) % 4 > 0
        yield "EMG: 2,304 of 8×8", emg["covs"].astype(float), emg["labels"], emg["run"] % 3 > 0


def _classifier_row(name: str, X: np.ndarray, y: np.ndarray, train: np.ndarray) -> list[str]:
    def accuracy(model: BaseEstimator) -> float:
        return np.mean(model.fit(X[train], y[train]).predict(X[~train]) == y[~train])

    discriminant = make_pipeline(PyriemannTangentSpace(), LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto"))
    models = [GaussianClassifier(AffineInvariant(SPD(X.shape[1]))), MDM(), discriminant]
    times = race(*(lambda model=model: accuracy(model) for model in models))
    return [name, *times, " / ".join(f"{accuracy(model):.2f}" for model in models)]


def gaussian_classifier() -> str:
    headers = ["Fit and predict", "geodesica", "MDM", "Tangent space, LDA", "Accuracy of the three"]
    return table(headers, [_classifier_row(*data) for data in _labelled_sets()])


def _mixture_row(name: str, X: np.ndarray, y: np.ndarray) -> list[str]:
    count, metric = len(np.unique(y)), AffineInvariant(SPD(X.shape[1]))
    fits = [
        lambda: GaussianMixture(metric, count, random_state=0).fit(X).predict(X),
        lambda: PyriemannMixture(count, tol=1e-3 * len(X), random_state=0).fit(X).predict(X),  # its tol is on the sum
        lambda: make_pipeline(PyriemannTangentSpace(), FlatMixture(count, random_state=0)).fit_predict(X),
    ]
    agreements = []
    with warnings.catch_warnings(action="ignore"):
        for index, fit in enumerate(fits):
            if index == 1 and len(X) > 10_000:
                agreements.append("not run")  # it takes minutes
                fits[index] = None
                continue
            try:
                agreements.append(f"{adjusted_rand_score(y, fit()):.2f}")
            except ValueError:
                agreements.append("fails")
                fits[index] = None
        return [name, *race(*fits), " / ".join(agreements)]


def gaussian_mixture() -> str:
    headers = [
        "Fit and predict",
        "geodesica",
        "GaussianMixture",
        "Tangent space, flat mixture",
        "Adjusted Rand index",
    ]
    return table(headers, [_mixture_row(name, X, y) for name, X, y, _ in _labelled_sets()])


def mixture_optima(sets: int = 50) -> str:
    """How often a default fit is 0.05 a sample less likely than one from the true centres.

    The 2 to 7 clusters have heavy tails, random shapes, and sizes up to twelve times apart.
    """
    rows = []
    for metric, scale in [
        (Euclidean(EuclideanSpace(2)), 0.07),
        (BiInvariant(SO3()), 0.07),
        (AffineInvariant(SPD(3)), 0.1),
        (Euclidean(EuclideanSpace(10)), 0.2),
    ]:
        chart, worse = metric.chart(metric.manifold.random_point(1, 0)[0]), 0
        for seed in range(sets):
            rng, dim = np.random.default_rng(seed), chart.dim
            count = int(rng.integers(2, 8))
            centres = chart.from_coords(rng.normal(scale=0.8, size=(count, dim)))
            labels = np.repeat(np.arange(count), (8 * dim * np.exp(rng.uniform(0, 2.5, count))).astype(int))
            shapes, noise = rng.normal(scale=scale, size=(count, dim, dim)), rng.standard_t(8, (len(labels), dim))
            coords = np.einsum("nij,nj->ni", shapes[labels], noise) + rng.normal(scale=0.02, size=noise.shape)
            X = metric.chart(centres[labels]).from_coords(coords)
            best = GaussianMixture(metric, count, means_init=centres).fit(X).lower_bound_
            worse += GaussianMixture(metric, count, random_state=seed).fit(X).lower_bound_ < best - 0.05
        rows.append([repr(metric.manifold), f"{worse} of {sets}"])
    return table(["clusters on", "in a worse optimum"], rows)
