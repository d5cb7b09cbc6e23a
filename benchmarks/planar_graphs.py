"""Planar pose graphs: cost and speed beside GTSAM, and the level of their tests."""

import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path

import gtsam
import numpy as np
from pose_graphs import DATA, TOLERANCE, complete
from scipy.special import chdtri
from timing import duration, race, seconds, table

from geodesica.io import read_pose_graph
from geodesica.manifolds import SE
from geodesica.registration import MultipleRegistration, register_multiple

G = SE(2)
SIGMAS = np.array([0.01, 0.1, 0.1])


def ours(path: Path, robust: bool = False) -> MultipleRegistration:
    return register_multiple(*read_pose_graph(path)[:3], robust=robust)


def theirs(path: Path) -> float:
    """GTSAM's cost. Its LAGO takes only diagonal covariances. With others, it starts from the file's poses."""
    order = gtsam.NoiseFormat.NoiseFormatTORO if path.suffix == ".graph" else gtsam.NoiseFormat.NoiseFormatG2O
    graph, start = gtsam.load2D(str(path), None, 0, False, True, order)
    graph.add(gtsam.PriorFactorPose2(0, start.atPose2(0), gtsam.noiseModel.Isotropic.Sigma(3, 1e-6)))
    with suppress(ValueError):
        start = gtsam.lago.initialize(graph)
    options = gtsam.GaussNewtonParams()
    options.setRelativeErrorTol(TOLERANCE)
    options.setAbsoluteErrorTol(0)
    return graph.error(gtsam.GaussNewtonOptimizer(graph, start, options).optimize())


def beside_gtsam(paths: list[Path] | None = None) -> str:
    samples, rows = Path(gtsam.__file__).with_name("Data"), []
    for path in paths or [samples / "w100.graph", DATA / "intel.g2o", samples / "w10000.graph", samples / "w20000.txt"]:
        plain, robust = ours(path), ours(path, True)
        costs = (f"{cost:,.3f}" for cost in (plain.variance_factor * plain.dof / 2, theirs(path)))
        rows.append(
            [
                f"`{path.stem}`",
                f"{len(plain.poses):,}",
                *costs,
                *race(partial(ours, path), partial(theirs, path)),
                duration(seconds(partial(ours, path, True))),
                str(np.sum(~robust.inliers)),
            ]
        )
    return table(["Graph", "Poses", "Cost", "GTSAM's", "Time", "GTSAM", "Robust", "Pairs failed"], rows)


def failures() -> str:
    rng, rows = np.random.default_rng(0), []
    graphs = {f"All pairs of {n}": complete(n) for n in (8, 20)}
    graphs["Ring of 40, 8 pairs a pose"] = np.array([(i, (i + step) % 40) for i in range(40) for step in range(1, 5)])
    for name, pairs in graphs.items():
        for kind in "none", "gross":
            outcomes = np.mean([_trial(pairs, kind, rng) for _ in range(200)], axis=0)
            rows.append([name, kind, *(f"{share:.1%}" for share in outcomes)])
    return table(["Graph", "Failures", "Labels right", "All right", "Truth in 95% region"], rows)


def _trial(pairs: np.ndarray, kind: str, rng: np.random.Generator) -> list[float]:
    poses = G.group_exp(rng.normal(0, [2, 10, 10], (pairs.max() + 1, 3)))
    failed = rng.permutation(len(pairs)) < (0 if kind == "none" else round(0.3 * len(pairs)))
    twists = rng.normal(0, np.where(failed[:, None], [2, 10, 10], SIGMAS))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of poses left with one good pair or none
        result = register_multiple(pairs, G.inverse(poses[pairs[:, 0]]) @ poses[pairs[:, 1]] @ G.group_exp(twists))
    errors = G.group_log(G.inverse(poses[0] @ result.poses[1:]) @ poses[1:])
    squares = np.vecdot(errors, np.linalg.solve(result.covariances[1:], errors[..., None])[..., 0])
    right = result.inliers != failed
    return [right.mean(), right.all(), np.mean(squares < chdtri(3, 0.05))]
