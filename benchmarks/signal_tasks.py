"""Public recordings as epochs and labels, and the models that both libraries fit to them."""

from functools import cache
from pathlib import Path

import numpy as np
from pyriemann import classification, estimation, tangentspace, transfer
from scipy.signal import butter, sosfiltfilt
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline

from geodesica import signals
from geodesica.learning import MinimumDistanceClassifier, ProcrustesAlignment, TangentSpace

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
METRIC, SFREQ, MICROVOLTS = "affine-invariant", 256, 0.48828125
BANDS = [(15, 25), (25, 35)]


def band_passed(series: np.ndarray, band: tuple[float, float]) -> np.ndarray:
    return sosfiltfilt(butter(4, band, "bandpass", fs=SFREQ, output="sos"), series)


def _epochs(name: str, session: str, channels: int, bands: list, start: int, stop: int) -> tuple[np.ndarray, ...]:
    epochs, labels = [], []
    with np.load(DATA / "signals" / name) as runs:
        for run in (runs[key] for key in runs if key.startswith(session)):
            raw = MICROVOLTS * run[:, :channels].T
            series = np.concatenate([band_passed(raw, band) for band in bands]) if bands else raw
            for event in np.flatnonzero(run[:, 5]):
                if event + start >= 0 and event + stop <= len(run):
                    epochs.append(series[:, event + start : event + stop])
                    labels.append(run[event, 5] == 2)
    return np.array(epochs), np.array(labels)


@cache
def p300(session: str) -> tuple[np.ndarray, ...]:
    """1 to 30 Hz, from −0.1 to 0.8 s, without the epochs above 100 µV from peak to peak."""
    X, y = _epochs("muse_p300.npz", session, 4, [(1, 30)], -26, 206)
    clean = np.ptp(X, axis=2).max(axis=1) < 100
    return X[clean], y[clean]


def ssvep(bands: list) -> tuple[np.ndarray, ...]:
    """From 1 to 3 s. The runs are filtered into the bands before they are cut."""
    return _epochs("muse_ssvep.npz", "", 5, bands, 256, 768)


def fmri() -> list[np.ndarray]:
    """(time, region) for each child."""
    with np.load(DATA / "signals" / "cni_aal.npz") as file:
        return np.split(file["ts"].astype(float), file["lengths"].cumsum()[:-1])


def matrices(name: str, domain: str) -> tuple[np.ndarray, ...]:
    with np.load(DATA / "spd" / name) as file:
        return file["covs"], file["labels"], file[domain].astype(str)


def erp_models(xdawn: bool = False) -> tuple[Pipeline, Pipeline]:
    ours = signals.XdawnCovariances(2) if xdawn else signals.ERPCovariances()
    theirs = estimation.XdawnCovariances(2, estimator="oas") if xdawn else estimation.ERPCovariances(estimator="oas")
    return (
        make_pipeline(ours, TangentSpace(METRIC), LogisticRegression()),
        make_pipeline(theirs, tangentspace.TangentSpace(), LogisticRegression()),
    )


def nearest_mean_models() -> tuple[Pipeline, Pipeline]:
    return (
        make_pipeline(signals.Covariances(), MinimumDistanceClassifier(METRIC)),
        make_pipeline(estimation.Covariances("oas"), classification.MDM()),
    )


def tangent_models() -> tuple[Pipeline, Pipeline]:
    return (
        make_pipeline(signals.Covariances(), TangentSpace(METRIC), LogisticRegression()),
        make_pipeline(estimation.Covariances("oas"), tangentspace.TangentSpace(), LogisticRegression()),
    )


def our_procrustes(X: np.ndarray, y: np.ndarray, domains: np.ndarray, target: str) -> tuple:
    """The aligned samples, and the map of the target's later ones."""
    model = ProcrustesAlignment(METRIC, target)
    return model.fit_transform(X, y, domains), model.transform


def their_procrustes(X: np.ndarray, y: np.ndarray, domains: np.ndarray, target: str) -> tuple:
    steps = transfer.TLCenter(target), transfer.TLScale(target, centered_data=True), transfer.TLRotate(target)
    labels = transfer.encode_domains(X, y, domains)[1]
    for step in steps:
        X = step.fit_transform(X, labels)
    return X, lambda new: steps[1].transform(steps[0].transform(new))
