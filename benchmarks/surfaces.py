"""ICP and matching, beside small_gicp and trimesh, and how often ICP's 95% region holds the truth."""

import os
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import small_gicp
import trimesh
from scipy.spatial import KDTree
from timing import duration, seconds, table

from geodesica.io import read_frames, read_points
from geodesica.manifolds import SE3
from geodesica.registration import icp, match

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
import shapes

DATA = Path(__file__).parents[2] / "shared" / "data" / "points"
THREADS = int(os.environ.get("OMP_NUM_THREADS", os.cpu_count()))


def _bunnies() -> list[np.ndarray]:
    return [read_points(DATA / name) for name in ("bun045.ply", "bun000.ply")]


def _icp(source, target, start, pairs=False) -> np.ndarray:
    result = icp(source, target, start)
    assert not pairs or len(result.pairs)
    return result.transform


def _small_gicp(source, target, start, reach, voxel=None) -> np.ndarray:
    """Point to plane. Only the target gets a tree and normals, which is the least that it needs."""
    make = (
        small_gicp.PointCloud
        if voxel is None
        else partial(small_gicp.voxelgrid_sampling, downsampling_resolution=voxel)
    )
    moving, fixed = make(source), make(target)
    tree = small_gicp.KdTree(fixed, num_threads=THREADS)
    small_gicp.estimate_normals(fixed, tree, num_threads=THREADS)
    options = {"max_correspondence_distance": reach, "num_threads": THREADS, "max_iterations": 50}
    fit = small_gicp.align(fixed, moving, tree, start, "PLANE_ICP", translation_epsilon=reach / 1000, **options)
    return fit.T_target_source


def _trimesh(source, target, start, reach) -> np.ndarray:
    return trimesh.registration.icp(source, target, start, (reach / 1000) ** 2, 20, reflection=False, scale=False)[0]


def _cell(call, source, target, truth) -> str:
    began = time.perf_counter()
    places = SE3().act(call(), source)
    elapsed = time.perf_counter() - began
    if truth is None:
        error = f"{(KDTree(target).query(places, distance_upper_bound=1e-3)[0] < 1e-3).mean():.1%}"
    else:
        error = f"{np.linalg.norm(places - SE3().act(truth, source), axis=1).mean():.1e}"
    # All is warm after the bunny, so a long call need not be repeated.
    return f"{duration(elapsed if elapsed > 3 and truth is not None else seconds(call))} ({error})"


def closest_points() -> str:
    rng, rows = np.random.default_rng(0), []
    bunnies = _bunnies()
    off = shapes.small_motion(rng, 0.1, 0.003)
    cases = {"`bun045` onto `bun000`": (*bunnies, icp(*bunnies).transform @ off, 0.005, None)}
    for count in (1000, 40_000, 400_000):
        truth = shapes.small_motion(rng)
        scans = shapes.scans(rng, *(shapes.bumpy_ellipsoid(rng, count) for _ in "ab"), 0.002, truth)
        cases[f"{count:,} simulated points"] = (*scans, np.eye(4), 0.15, truth)
    for name, (source, target, start, reach, truth) in cases.items():
        calls = [
            partial(_icp, source, target, start),
            partial(_icp, source, target, start, pairs=True),
            partial(_small_gicp, source, target, start, reach),
            partial(_small_gicp, source, target, start, reach, 0.4 * reach),
            partial(_trimesh, source, target, start, reach) if len(source) < 100_000 else None,
        ]
        rows.append([name, *(_cell(call, source, target, truth) if call else "" for call in calls)])
    return table(["clouds", "`icp`", "`icp`, `pairs` read", "small_gicp", "small_gicp, voxels", "trimesh"], rows)


def lidar() -> str:
    source, target = (read_points(DATA / f"lidar_{name}.ply") for name in ("source", "target"))
    truth, points = np.loadtxt(DATA / "lidar_source_to_target.txt"), source[source.any(axis=1)]

    def peer(kind: str, voxel: float) -> np.ndarray:
        options = {"registration_type": kind, "downsampling_resolution": voxel, "num_threads": THREADS}
        return small_gicp.align(target, source, **options).T_target_source

    calls = {"`icp`": partial(_icp, source, target, None), "`match`": lambda: match(source, target).transform}
    for kind, voxel in (("GICP", 0.25), ("PLANE_ICP", 0.25), ("PLANE_ICP", 1.0), ("VGICP", 0.25)):
        calls[f"small_gicp, {kind}, voxels of {voxel:g} m"] = partial(peer, kind, voxel)
    rows = []
    for name, call in calls.items():
        gap = (call() - truth)[:3]
        errors = np.linalg.norm(gap[:, 3]), np.linalg.norm(points @ gap[:, :3].T + gap[:, 3], axis=1).mean()
        rows.append([name, duration(seconds(call)), *(f"{100 * error:.1f} cm" for error in errors)])
    return table(["method", "time", "off at the scanner", "off at the points, on average"], rows)


def matching() -> str:
    rng = np.random.default_rng(0)
    source, target = _bunnies()
    cases = {
        "`bun045` onto `bun000`, ICP included": (SE3().act(SE3().random_point(1, 0)[0], source), target),
        "Two globins, by frames": (read_frames(DATA / "d1mbaa_.pdb"), read_frames(DATA / "d1ecaa_.pdb")),
    }
    for count in (20, 300):
        cases[f"{count} points, 60% in common"] = shapes.features(rng, count, 0.6, 0.01, SE3().random_point(1, 1)[0])
    return table(
        ["sets", "`match`"], ([name, duration(seconds(partial(match, *sets)))] for name, sets in cases.items())
    )


def _coverage(sample, area: float, trials: int = 100) -> str:
    rows = []
    for name, count, cut in (("500", 500, 0), ("1,000, overlapping in part", 1000, 0.2), ("5,000", 5000, 0)):
        cells = []
        for noise in (0.05, 0.5, 1.5):
            rng, covered = np.random.default_rng(count), {"plane": [], "point": []}
            for _ in range(trials):
                truth, (source, target) = shapes.small_motion(rng), sample(rng, count)
                low, high = np.quantile(target[:, 0], [cut, 1 - cut])
                parts = source[source[:, 0] >= low], target[target[:, 0] <= high]
                scans = shapes.scans(rng, *parts, noise * np.sqrt(area / count) / 2, truth)
                for method, results in covered.items():
                    try:
                        results.append(icp(*scans, method=method).pvalue(truth) > 0.05)
                    except ValueError:
                        break
            refused = trials - len(covered["plane"])
            shares = " / ".join(f"{np.mean(results):.0%}" for results in covered.values() if results)
            cells.append(shares + (f" ({refused} refused)" if refused else ""))
        rows.append([name, *cells])
    return table(["points", "noise 0.05", "noise 0.5", "noise 1.5"], rows)


def ellipsoid_coverage() -> str:
    return _coverage(lambda rng, count: [shapes.bumpy_ellipsoid(rng, count, 7) for _ in "ab"], 12)


def height_field_coverage() -> str:
    return _coverage(lambda rng, count: [shapes.height_field(rng, count, 7) for _ in "ab"], 4.5)


def bunny_coverage() -> str:
    bunny = _bunnies()[1] / 0.06
    return _coverage(lambda rng, count: np.split(bunny[rng.permutation(len(bunny))[: 2 * count]], 2), 6)
