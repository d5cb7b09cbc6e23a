"""Classify EEG and EMG covariances under each metric, print the accuracies, and draw them."""

import numpy as np
from matplotlib.figure import Figure
from pictures import data, save
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from geodesica.learning import GaussianClassifier, MinimumDistanceClassifier, TangentPCA, TangentSpace
from geodesica.manifolds import SPD
from geodesica.metrics import AffineInvariant, BuresWasserstein, Euclidean, LogCholesky, LogEuclidean

METRICS = [Euclidean, BuresWasserstein, LogCholesky, LogEuclidean, AffineInvariant]
CLASSIFIERS = {
    "minimum distance": MinimumDistanceClassifier,
    "Gaussian": GaussianClassifier,
    "tangent logistic": lambda metric: make_pipeline(
        TangentSpace(metric), StandardScaler(), LogisticRegression(C=0.1, max_iter=1000)
    ),
}


def fold_scores(covs: np.ndarray, labels: np.ndarray, folds: list) -> np.ndarray:
    """Accuracies of shape (classifiers, metrics, folds)."""
    metrics = [kind(SPD(covs.shape[-1])) for kind in METRICS]
    models = [[build(metric) for metric in metrics] for build in CLASSIFIERS.values()]
    return np.array([[cross_val_score(m, covs, labels, cv=folds, error_score="raise") for m in row] for row in models])


def report(name: str, title: str, scores: np.ndarray, covs: np.ndarray, labels: np.ndarray, shown: str) -> None:
    means, errors = 100 * scores.mean(axis=-1), 100 * scores.std(axis=-1, ddof=1) / np.sqrt(scores.shape[-1])
    print(title, *CLASSIFIERS, sep=" | ")
    for kind, row, spread in zip(METRICS, means.T, errors.T, strict=True):
        print(kind.__name__, *(f"{mean:.1f} ± {error:.1f}" for mean, error in zip(row, spread, strict=True)), sep=" | ")

    figure = Figure((11, 4), layout="constrained")
    figure.suptitle(title)
    dots, plane = figure.subplots(1, 2)
    for k, classifier in enumerate(CLASSIFIERS):
        dots.errorbar(means[k], np.arange(len(METRICS)) + 0.2 * (k - 1), xerr=errors[k], fmt="os^"[k], label=classifier)
    dots.set_yticks(range(len(METRICS)), [kind.__name__ for kind in METRICS])
    dots.set(xlabel="accuracy on held-out folds (%), ± one standard error")
    dots.invert_yaxis()
    dots.grid(axis="x", alpha=0.3)
    dots.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    coords = TangentPCA(AffineInvariant(SPD(covs.shape[-1])), 2).fit_transform(covs)
    for k, label in enumerate(np.unique(labels)):
        plane.scatter(*coords[labels == label].T, s=9, color=f"C{k + 3}", linewidths=0, label=label)
    plane.set(xlabel="mode 0", ylabel="mode 1", title=f"Affine-invariant principal plane of {shown}")
    plane.legend(markerscale=2)
    save(figure, f"{name}.png")


if __name__ == "__main__":
    eeg, emg = (dict(np.load(data(name))) for name in ("eeg_motor_imagery.npz", "emg_gestures.npz"))
    subjects = [np.flatnonzero(eeg["subject"] == subject) for subject in np.unique(eeg["subject"])]
    splitter = StratifiedKFold(5, shuffle=True, random_state=0)
    folds = [(rows[a], rows[b]) for rows in subjects for a, b in splitter.split(rows, eeg["labels"][rows])]
    scores, first = fold_scores(eeg["covs"], eeg["labels"], folds), subjects[0]
    report("eeg", "EEG motor imagery, within subject", scores, eeg["covs"][first], eeg["labels"][first], "one subject")

    folds = list(StratifiedGroupKFold(5).split(emg["covs"], emg["labels"], emg["run"]))
    scores = fold_scores(emg["covs"], emg["labels"], folds)
    report("emg", "EMG gestures, with whole runs held out", scores, emg["covs"], emg["labels"], "all windows")
