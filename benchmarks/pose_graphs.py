"""`register_multiple`: its speed beside GTSAM, and how well it finds failures."""

import time
import tracemalloc
import warnings
from collections.abc import Callable
from functools import partial
from itertools import combinations
from pathlib import Path

import gtsam
import numpy as np
from timing import duration, race, seconds, table

from geodesica.io import read_points, read_pose_graph
from geodesica.manifolds import SE3, from_rotvec, make_pose
from geodesica.registration import register_multiple, register_points
from geodesica.registration.multiple import TOLERANCE

DATA = Path(__file__).resolve().parents[2] / "shared" / "data" / "poses"
G = SE3()
SIGMAS = np.repeat([0.01, 0.1], 3)


def measure(pairs: np.ndarray, poses: np.ndarray, rng: np.random.Generator, gain: object = 1) -> np.ndarray:
    return (
        G.inverse(poses[pairs[:, 0]]) @ poses[pairs[:, 1]] @ G.group_exp(gain * rng.normal(0, SIGMAS, (len(pairs), 6)))
    )


def complete(n: int) -> np.ndarray:
    return np.array(list(combinations(range(n), 2)))


def scatter(n: int, rng: np.random.Generator) -> np.ndarray:
    poses = G.random_point(n, rng)
    poses[:, :3, 3] *= 10
    return poses


def helix(turns: int) -> tuple[np.ndarray, ...]:
    """As sphere2500: each pose is tied to the next, and to the one a turn later."""
    steps = np.arange(turns * turns)
    turned = from_rotvec(np.outer(2 * np.pi * steps / turns, [0, 0, 1]))
    poses = make_pose(turned, turned[:, :, 0] * turns / 2 + np.outer(3 * steps / turns, [0, 0, 1]))
    pairs = np.vstack([np.column_stack([steps[:-gap], steps[gap:]]) for gap in (1, turns)])
    return pairs, measure(pairs, poses, np.random.default_rng(0)), np.diag(SIGMAS**2)


def gtsam_graph(pairs: np.ndarray, transforms: np.ndarray, covariances: np.ndarray) -> gtsam.NonlinearFactorGraph:
    graph = gtsam.NonlinearFactorGraph()
    graph.add(gtsam.PriorFactorPose3(0, gtsam.Pose3(), gtsam.noiseModel.Isotropic.Sigma(6, 1e-6)))
    for (i, j), Z, C in zip(pairs, transforms, np.broadcast_to(covariances, (len(pairs), 6, 6)), strict=True):
        graph.add(gtsam.BetweenFactorPose3(i, j, gtsam.Pose3(Z), gtsam.noiseModel.Gaussian.Covariance(C)))
    return graph


def gtsam_solve(graph: gtsam.NonlinearFactorGraph, start: gtsam.Values | None = None) -> gtsam.Values:
    options = gtsam.GaussNewtonParams()
    options.setRelativeErrorTol(TOLERANCE)
    options.setAbsoluteErrorTol(0)
    start = gtsam.InitializePose3.initialize(graph) if start is None else start
    return gtsam.GaussNewtonOptimizer(graph, start, options).optimize()


def gtsam_marginals(graph: gtsam.NonlinearFactorGraph) -> list[np.ndarray]:
    values = gtsam_solve(graph)
    marginals = gtsam.Marginals(graph, values)
    return [marginals.marginalCovariance(key) for key in range(values.size())]


def our_marginals(*problem: np.ndarray) -> np.ndarray:
    return register_multiple(*problem, robust=False).covariances


def once(function: Callable[[], object]) -> float:
    """The time of a call that is too slow to repeat."""
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def marginals_race(problem: tuple[np.ndarray, ...], graph: gtsam.NonlinearFactorGraph) -> list[str]:
    if len(problem[0]) < 1000:
        return race(partial(our_marginals, *problem), partial(gtsam_marginals, graph))
    own = seconds(partial(our_marginals, *problem))
    return [duration(own), f"{once(partial(gtsam_marginals, graph)) / own:,.0f}×"]


def beside_gtsam() -> str:
    rng = np.random.default_rng(0)
    problems = {
        f"All pairs of {n}": (complete(n), measure(complete(n), scatter(n, rng), rng), np.diag(SIGMAS**2))
        for n in (12, 100)
    }
    problems |= {f"`{name}`": read_pose_graph(DATA / f"{name}.g2o")[:3] for name in ("parking-garage", "sphere2500")}
    rows = []
    for name, problem in problems.items():
        graph, ours = gtsam_graph(*problem), partial(register_multiple, *problem, robust=False)
        values = gtsam.Values()
        for key, pose in enumerate(ours().poses):
            values.insert(key, gtsam.Pose3(pose))
        start = gtsam.InitializePose3.initialize(graph)
        rows.append(
            [
                name,
                f"{graph.error(values) / graph.error(gtsam_solve(graph)) - 1:.0e}",
                *race(ours, partial(gtsam_solve, graph), partial(gtsam_solve, graph, start)),
                *marginals_race(problem, graph),
                duration(seconds(partial(register_multiple, *problem))),
            ]
        )
    headers = ["Graph", "Cost over GTSAM's, less 1", "Poses", "GTSAM", "GTSAM, start given", "With marginals", "GTSAM"]
    return table([*headers, "Robust"], rows)


def growth() -> str:
    rows = []
    for turns in 50, 158:
        problem = helix(turns)
        own = seconds(partial(register_multiple, *problem, robust=False))
        solve = duration(own), f"{once(partial(gtsam_solve, gtsam_graph(*problem))) / own:.1f}×"
        marginals = duration((seconds if turns < 100 else once)(partial(our_marginals, *problem)))
        tracemalloc.start()
        our_marginals(*problem)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        rows.append([f"{turns**2:,}", *solve, marginals, f"{peak / 1e6:.0f} MB"])
    return table(["Poses in the graph", "Poses", "GTSAM", "With marginals", "Peak memory"], rows)


def failures() -> str:
    rng, rows = np.random.default_rng(0), []
    graphs = {f"All pairs of {n}": complete(n) for n in (8, 12, 30)}
    graphs["Ring of 40, 8 pairs a pose"] = np.array([(i, (i + step) % 40) for i in range(40) for step in range(1, 5)])
    for name, pairs in graphs.items():
        for kind in "none", "gross", "10 × noise":
            outcomes = np.mean([_trial(pairs, kind, rng) for _ in range(200)], axis=0)
            rows.append([name, kind, *(f"{share:.1%}" for share in outcomes)])
    return table(["Graph", "Failures", "Labels right", "Both σ within 20%", "Truth in 95% region"], rows)


def _trial(pairs: np.ndarray, kind: str, rng: np.random.Generator) -> list[float]:
    poses = scatter(pairs.max() + 1, rng)
    failed = rng.permutation(len(pairs)) < (0 if kind == "none" else round(0.3 * len(pairs)))
    transforms = measure(pairs, poses, rng, np.where(failed, 10, 1)[:, None])
    if kind == "gross":
        transforms[failed] = scatter(failed.sum(), rng)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of poses left with one good pair or none
        result = register_multiple(pairs, transforms)
    ratios = np.array([result.sigma_rot, result.sigma_trans]) / (np.sqrt(3) * SIGMAS[2:4])
    errors = G.group_log(G.inverse(poses[0] @ result.poses[1:]) @ poses[1:])
    squares = np.vecdot(errors, np.linalg.solve(result.covariances[1:], errors[..., None])[..., 0])
    return [np.mean(result.inliers != failed), (abs(ratios - 1) < 0.2).all(), np.mean(squares < 12.592)]


def raters() -> str:
    sets = [read_points(path) for path in sorted(DATA.parent.glob("points/afids_colin27/*.fcsv"))]
    pairs, rows = complete(len(sets)), []
    for name, robust in ("Least squares", False), ("Robust", True):
        fits = [register_points(sets[j], sets[i], robust=robust) for i, j in pairs]
        transforms, covariances = (np.array([getattr(fit, key) for fit in fits]) for key in ("transform", "covariance"))
        covered = []
        for first in range(len(sets)):
            result = register_multiple((pairs - first) % len(sets), transforms, covariances)
            errors = G.group_log(result.poses[1:])
            covered.append(
                np.vecdot(errors, np.linalg.solve(result.covariances[1:], errors[..., None])[..., 0]) < 12.592
            )
        blind, real = register_multiple(pairs, transforms), np.sqrt(3 * np.mean(G.group_log(transforms)[:, :3] ** 2))
        angles = (f"{np.degrees(angle):.2f}°" for angle in (blind.sigma_rot, real))
        failed = np.mean(~blind.inliers), *(_failed_in_subsets(pairs, transforms, count) for count in (8, 12))
        rows.append([name, f"{np.mean(covered):.0%}", *(f"{share:.1%}" for share in failed), *angles])
    headers = ["Truth in 95% region", "Pairs failed", "Among 8", "Among 12", "`sigma_rot`", "True RMS error"]
    return table(["Pairs", *headers], rows)


def _failed_in_subsets(pairs: np.ndarray, transforms: np.ndarray, count: int) -> float:
    rng, shares = np.random.default_rng(0), []
    for _ in range(100):
        kept = np.isin(pairs, rng.choice(pairs.max() + 1, count, replace=False)).all(axis=1)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of poses left with one good pair or none
            shares.append(np.mean(~register_multiple(complete(count), transforms[kept]).inliers))
    return float(np.mean(shares))
