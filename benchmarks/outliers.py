"""The level, power and speed of outlier detection."""

from functools import partial

import numpy as np
from pyriemann.artifact_detection import Potato
from timing import race, table

from geodesica.learning import OutlierDetector, TangentPCA, find_outliers
from geodesica.manifolds import SPD
from geodesica.metrics import AffineInvariant


def _found(X: np.ndarray) -> np.ndarray:
    return find_outliers(TangentPCA("euclidean").fit(X), X).indices


def levels(repeats: int = 400) -> str:
    """The share of clean Gaussian sets with a flag, and the share found of a 30% cluster at 20 times the RMS radius."""
    rng, rows = np.random.default_rng(1), []
    for dim, count in [(3, 10), (3, 20), (3, 200), (6, 17), (6, 35), (6, 60), (21, 110)]:
        cells = []
        for others in (1, 0.2, 0.01):
            sets = rng.normal(size=(repeats, count, dim)) * np.append(1, np.full(dim - 1, others))
            cells.append(np.mean([len(_found(X)) > 0 for X in sets]))
        sets, wrong = rng.normal(size=(repeats // 10, count, dim)), 3 * count // 10
        sets[:, :wrong] += 20
        cells.append(np.mean([(_found(X) < wrong).sum() / wrong for X in sets]))
        rows.append([f"{count} in dimension {dim}", *(f"{cell:.1%}" for cell in cells)])
    return table(["samples", "alarms: round", "one axis 5 times the rest", "100 times", "cluster found"], rows)


def _judge(estimator: OutlierDetector | Potato, X: np.ndarray) -> object:
    return estimator.fit(X).predict(X)


def beside_potato() -> str:
    """`fit`, then `predict`."""
    rows = []
    for n, count in [(4, 200), (8, 200), (12, 100), (12, 1000), (32, 200)]:
        metric = AffineInvariant(SPD(n))
        signals = np.random.default_rng(0).normal(size=(count, n, 128))
        X = signals @ signals.mT
        times = race(partial(_judge, OutlierDetector(metric), X), partial(_judge, Potato(), X))
        rows.append([f"{count:,} of SPD({n})", *times])
    return table(["samples", "OutlierDetector", "pyRiemann"], rows)
