"""`compare_trajectories` beside evo: agreement, speed from files, and the coverage of its intervals."""

import copy
import subprocess
import sys
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
from evo.core import metrics, sync
from evo.core.trajectory import PosePath3D
from evo.tools import file_interface
from pose_graphs import DATA, once
from scipy.signal import lfilter
from timing import duration, race, seconds, table, times

from geodesica.io import Trajectory, read_poses
from geodesica.manifolds import SE3, make_pose, to_quaternion
from geodesica.registration import compare_trajectories

G = SE3()
RUNS = {
    "`fr2_desk`, with scale": ("fr2_desk_ORB_kf_mono.txt", "fr2_desk_groundtruth.txt", "tum", True),
    "`freiburg1_xyz`": ("freiburg1_xyz-rgbdslam.txt", "freiburg1_xyz-groundtruth.txt", "tum", False),
    "KITTI 00": ("KITTI_00_ORB.txt", "KITTI_00_gt.txt", "kitti", False),
    "EuRoC V1_02": ("V102.txt", "V102_groundtruth_20hz.csv", "euroc", False),
}


def figures(estimate: Trajectory, reference: Trajectory, scale: bool) -> list[float]:
    result = compare_trajectories(estimate, reference, scale)
    step = result.relative(1)
    return [result.position_rmse, result.rotation_rmse, step.position_rmse, step.rotation_rmse, result.scale]


def ours(estimate: Path, reference: Path, kind: str, scale: bool) -> list[float]:
    truth = read_poses(reference)
    return figures(read_poses(estimate), truth._replace(times=truth.times / 1e9) if kind == "euroc" else truth, scale)


def evo_pairs(estimate: Path, reference: Path, kind: str) -> tuple[PosePath3D, PosePath3D]:
    if kind == "kitti":
        return file_interface.read_kitti_poses_file(estimate), file_interface.read_kitti_poses_file(reference)
    read = file_interface.read_euroc_csv_trajectory if kind == "euroc" else file_interface.read_tum_trajectory_file
    return sync.associate_trajectories(read(reference), file_interface.read_tum_trajectory_file(estimate))[::-1]


def evo_figures(estimate: PosePath3D, reference: PosePath3D, scale: bool) -> list[float]:
    factor, found = estimate.align(reference, correct_scale=scale)[2], []
    for kind in metrics.APE, metrics.RPE:
        for relation in metrics.PoseRelation.translation_part, metrics.PoseRelation.rotation_angle_rad:
            metric = kind(relation)
            metric.process_data((reference, estimate))
            found.append(metric.get_statistic(metrics.StatisticsType.rmse))
    return [*found, factor]


def evo(estimate: Path, reference: Path, kind: str, scale: bool) -> list[float]:
    return evo_figures(*evo_pairs(estimate, reference, kind), scale)


def beside_evo() -> str:
    rows = []
    for name, (estimate, reference, kind, scale) in RUNS.items():
        files = DATA / estimate, DATA / reference
        paired = evo_pairs(*files, kind)
        same = [Trajectory(np.arange(path.num_poses), np.array(path.poses_se3)) for path in paired]
        theirs = evo_figures(*copy.deepcopy(paired), scale)
        gap = abs(np.subtract(figures(*same, scale), theirs)).max()
        calls = partial(ours, *files, kind, scale), partial(evo, *files, kind, scale)
        own = _command("geodesica", "register", "trajectories", *files, *["--scale"] * scale)
        peer = _command("evo_ape", kind, *files[::-1], "-as" if scale else "-a")
        errors = (f"{1000 * found[0]:.2f} mm" for found in (calls[0](), theirs))
        rows.append([name, f"{gap:.0e}", *errors, *race(*calls), duration(own), times(peer / own)])
    headers = ["Run", "Largest difference", "Error", "evo's", "Time", "evo", "Command", "`evo_ape`"]
    return table(headers, rows)


def _command(program: str, *arguments: object) -> float:
    words = [Path(sys.executable).with_name(program)] if program == "evo_ape" else [sys.executable, "-m", program]
    run = partial(subprocess.run, [*words, *arguments], check=True, capture_output=True)
    return min(once(run), once(run))


def wander(times: np.ndarray) -> np.ndarray:
    return G.group_exp(np.sin(np.outer(times, [0.11, 0.23, 0.31, 0.13, 0.17, 0.29])) * [1, 1, 1, 5, 5, 2])


def growth() -> str:
    rng, rows = np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as folder:
        files = Path(folder, "estimate.tum"), Path(folder, "reference.tum")
        for count in 100, 10_000, 100_000, 1_000_000:
            for path, start in zip(files, (0.003, 0), strict=True):
                stamps = start + np.arange(count) / 100
                poses = wander(stamps) @ G.group_exp(rng.normal(0, start, (count, 6)))
                np.savetxt(path, np.column_stack([stamps, poses[:, :3, 3], to_quaternion(poses[:, :3, :3])]), "%.7f")
            call = partial(ours, *files, "tum", False)
            own = (seconds if count < 1e6 else once)(call)
            peer = times(once(partial(evo, *files, "tum", False)) / own) if count <= 10_000 else ""
            trajectories = read_poses(files[0]), read_poses(files[1])
            alone = once(partial(figures, *trajectories, False))
            tracemalloc.start()
            figures(*trajectories, False)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            rows.append([f"{count:,}", duration(own), peer, duration(alone), f"{peak / 1e6:.3g} MB"])
    return table(["Poses", "From files", "evo", "From arrays", "Its peak memory"], rows)


def coverage() -> str:
    rng, rows, count = np.random.default_rng(0), [], 2000
    reference = Trajectory(np.arange(count), wander(np.arange(count) / 10))
    sigmas, offset = np.repeat([0.01, 0.02], 3), np.array([0.01, 0, 0, 0, 0, 0])
    cases = {"Independent": (0, 0), "Memory of 20 poses": (20, 1), "Memory of 200 poses": (200, 1)}
    for name, (memory, share) in (cases | {"Jitter, and a fifth with a memory of 100": (100, 0.2)}).items():
        kept, hits = np.exp(-1 / memory) if memory else 0, []
        for _ in range(400):
            slow = lfilter([np.sqrt(1 - kept**2)], [1, -kept], rng.normal(size=(2 * count, 6)), axis=0)[count:]
            twists = sigmas * (np.sqrt(share) * slow + np.sqrt(1 - share) * rng.normal(size=(count, 6))) + offset
            errors = make_pose(G.group_exp(twists)[:, :3, :3], twists[:, 3:])
            result = compare_trajectories(reference._replace(poses=reference.poses @ errors), reference)
            found, squares = result.intervals(), result.position_errors**2
            truths = np.sqrt(3) * sigmas[3], np.sqrt(3 * sigmas[0] ** 2 + offset @ offset), offset
            naive = abs(squares.mean() - truths[0] ** 2) < 1.96 * squares.std() / np.sqrt(count)
            hits.append(
                [*(np.mean((low < x) & (x < high)) for (low, high), x in zip(found, truths, strict=True)), naive]
            )
        rows.append([name, *(f"{share:.0%}" for share in np.mean(hits, axis=0))])
    return table(["Errors", "Position RMS", "Rotation RMS", "Mean", "Position RMS, if independent"], rows)
