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
from geodesica.manifolds import SPD
from geodesica.metrics import AffineInvariant


def _labelled_sets() -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
    """Names, points, labels, and which samples to train on."""
    for count, n in [(300, 3), (5000, 3), (1000, 8), (400, 16)]:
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
