"""Landmark fits beside SciPy, SimpleITK and GTSAM, and the calibration of their covariance."""

import itertools
from functools import partial
from pathlib import Path

import gtsam
import numpy as np
import SimpleITK as sitk
from scipy import stats
from scipy.spatial.transform import Rotation
from timing import race, table

from geodesica.io import read_points
from geodesica.manifolds import SE3
from geodesica.registration import Registration, register_frames, register_points

GROUP = SE3()
TRUTH = GROUP.group_exp([0.9, -1.7, 0.6, 30, -20, 50])
RATERS = Path(__file__).resolve().parents[2] / "shared/data/points/afids_colin27"


def _scipy(x: np.ndarray, y: np.ndarray) -> object:
    centre, image = x.mean(axis=0), y.mean(axis=0)
    turn, misfit, sensitivity = Rotation.align_vectors(y - image, x - centre, return_sensitivity=True)
    return turn, image - turn.apply(centre), sensitivity * misfit**2 / (3 * len(x) - 6)


def _gtsam(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """`Align`'s fit, then its marginal in a graph of one pose. The residual of this factor is T·x − y."""
    pose = gtsam.Pose3.Align(np.asfortranarray(y.T), np.asfortranarray(x.T))
    variance = np.sum((y - pose.transformFrom(np.asfortranarray(x.T)).T) ** 2) / (3 * len(x) - 6)
    noise, graph, values = (
        gtsam.noiseModel.Isotropic.Variance(3, variance),
        gtsam.NonlinearFactorGraph(),
        gtsam.Values(),
    )
    for source, target in zip(x, y, strict=True):
        graph.add(gtsam.GPSFactorArm(0, target, source, noise))
    values.insert(0, pose)
    return gtsam.Marginals(graph, values).marginalCovariance(0)


def fits() -> str:
    generator, rows = np.random.default_rng(0), []
    for count in 7, 32, 1000, 100_000, 1_000_000:
        x = generator.normal(size=(count, 3)) * 50
        y = GROUP.act(TRUTH, x) + generator.normal(size=x.shape)
        # These two give no covariance, and get their input in the form that they want.
        itk = partial(
            sitk.LandmarkBasedTransformInitializer,
            sitk.VersorRigid3DTransform(),
            x.ravel().tolist(),
            y.ravel().tolist(),
        )
        align = partial(gtsam.Pose3.Align, np.asfortranarray(y.T), np.asfortranarray(x.T))
        peers = partial(_gtsam, x, y), partial(_scipy, x, y), itk, align
        rows.append([f"{count:,}", *race(partial(register_points, x, y), *peers)])
    headers = ["GTSAM, with marginals", "SciPy", "SimpleITK, no covariance", "GTSAM, no covariance"]
    return table(["Landmarks", "geodesica", *headers], rows)


def _row(name: str, results: list[Registration], truth: np.ndarray, probe: np.ndarray) -> list[str]:
    pvalues = np.array([result.pvalue(truth) for result in results])
    real = ((GROUP.act([result.transform for result in results], probe) - GROUP.act(truth, probe)) ** 2).sum(axis=1)
    ratio = np.sqrt(np.mean([result.target_error(probe) ** 2 for result in results]) / real.mean())
    distance = stats.kstest(pvalues, "uniform").statistic
    return [name, f"{len(results):,}", f"{np.mean(pvalues > 0.05):.1%}", f"{distance:.3f}", f"{ratio:.2f}"]


def calibration() -> str:
    generator = np.random.default_rng(0)

    def points(count: int, noise: object = None, spread: object = 1, wrong: int = 0, shift: float = 0) -> Registration:
        x = generator.normal(size=(count, 3)) * 50 + 1000
        y = GROUP.act(TRUTH, x) + generator.normal(size=x.shape) * spread
        y[:wrong] += shift or generator.normal(size=(wrong, 3)) * 50
        return register_points(x, y, noise, robust=wrong > 0)

    def frames() -> Registration:
        x = GROUP.random_point(7, generator)
        x[:, :3, 3] = x[:, :3, 3] * 50 + 1000
        y = TRUTH @ x @ GROUP.group_exp(generator.normal(size=(7, 6)) * np.repeat([0.05, 1], 3))
        y[generator.random(7) < 0.5, :3, :2] *= -1
        return register_frames(x, y, symmetries="semi-oriented")

    cases = {
        "7 landmarks, known noise": (partial(points, 7, 1), 5000),
        "7 landmarks": (partial(points, 7), 5000),
        "7 landmarks, known noise of 1:1:4": (partial(points, 7, [1, 1, 4], [1, 1, 4]), 1000),
        "32 landmarks, unknown noise of 1:1:4": (partial(points, 32, None, [1, 1, 4]), 1000),
        "10 landmarks, 4 scattered outliers": (partial(points, 10, wrong=4), 500),
        "30 landmarks, 12 shifted together by 17σ": (partial(points, 30, wrong=12, shift=10), 500),
        "7 semi-oriented frames": (frames, 500),
    }
    probe = np.array([1060.0, 950, 1030])
    rows = [_row(name, [draw() for _ in range(count)], TRUTH, probe) for name, (draw, count) in cases.items()]
    if RATERS.is_dir():
        sets = [read_points(path) for path in sorted(RATERS.glob("*.fcsv"))]
        for robust in False, True:
            results = [register_points(a, b, robust=robust) for a, b in itertools.combinations(sets, 2)]
            rows.append(_row("AFIDs placements" + ", robust" * robust, results, np.eye(4), sets[0].mean(axis=0)))
    return table(["Case", "Fits", "95% region covers", "KS distance", "Predicted / real target error"], rows)
