"""`geodesica register trajectories` and `hand-eye`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from geodesica.cli.job import Job
from geodesica.cli.options import Json, Plot, argument, name_option
from geodesica.cli.output import complain, progress_bars, table
from geodesica.cli.register_report import matrix_table

if TYPE_CHECKING:
    from geodesica.io import Trajectory
    from geodesica.registration import PoseErrors, Registration

_EPOCH_NANOSECONDS = 1e17  # no date in microseconds is as large

Offset = Annotated[float, typer.Option(metavar="TIME", help="Add this to the times of the first file.")]
MaxGap = Annotated[
    float | None,
    typer.Option(metavar="TIME", help="The longest interval to interpolate in. By default, 3.5 usual ones."),
]


def trajectories(
    estimate: Annotated[Path, argument("ESTIMATE", "Poses: TUM, KITTI, EuRoC, 4x4 matrices or a table with a header.")],
    reference: Annotated[Path, argument("REFERENCE", "The true poses, by the same clock.")],
    scale: Annotated[bool, typer.Option("--scale", help="Also fit a scale, as a single camera needs.")] = False,
    delta: Annotated[float, typer.Option(metavar="STEP", help="How far apart the poses of a relative error are.")] = 1,
    unit: Annotated[str, name_option("The unit of --delta: poses, time or distance.")] = "poses",
    offset: Offset = 0,
    max_gap: MaxGap = None,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Align an estimated trajectory with a reference, and give its absolute and relative errors (ATE and RPE)."""
    job = Job([estimate, reference], plot, as_json)
    from geodesica.registration import compare_trajectories

    with progress_bars():
        first, second = _read(estimate, reference, offset)
        result = compare_trajectories(first, second, scale, max_gap=max_gap)
        job.results |= {name: getattr(result, name) for name in ("transform", "scale", "aligned_by")}
        job.results |= _statistics(result) | {"n_estimate": len(first.times), "n_reference": len(second.times)}
        job.results["relative"] = _statistics(result.relative(delta, unit.lower())) | {"delta": delta, "unit": unit}
    title = f"{estimate.name} against {reference.name}"
    rows = _rows("Absolute", job.results) + _rows(f"Relative (delta {delta:g} in {unit})", job.results["relative"])
    lines = [
        f"{title}: {len(result.times):,} pairs, from {len(first.times):,} and {len(second.times):,} poses",
        table(["Error", "RMS", "95% interval", "Median", "Largest"], rows, labelled=True),
        f"\nMean error: {_size(result.mean)}. "
        f"The first mode holds {result.explained_variance_ratio[0]:.0%} of the variance.",
        "\nTransform, from the estimate's world to the reference's"
        + (f", after a scale of {result.scale:.6g}:" if scale else ":"),
        matrix_table(result.transform),
    ]
    if result.aligned_by != "positions":
        kind = "is straight" if result.aligned_by == "both" else "shows no common motion"
        lines.append(f"The run {kind}, so the orientations decide what the positions leave open.")
    job.finish(lines, lambda draw: draw.trajectories_figure(result, title))


def hand_eye(
    hand: Annotated[Path, argument("HAND", "Poses from the hand to the robot's base, or of any frame on a body.")],
    eye: Annotated[Path, argument("EYE", "Poses from the camera to the target, or of another frame on that body.")],
    robust: Annotated[
        bool, typer.Option("--robust", help="Leave out outliers: poses that disagree with the rest.")
    ] = False,
    invert: Annotated[bool, typer.Option("--invert", help="EYE holds poses from the target to the camera.")] = False,
    offset: Offset = 0,
    max_gap: MaxGap = None,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Hand-eye calibration: find X and Y in EYE = Y·HAND·X. Poses are paired by time, or else by row."""
    job = Job([hand, eye], plot, as_json)
    import numpy as np

    from geodesica.manifolds import SE3
    from geodesica.registration import calibrate_hand_eye

    with progress_bars():
        a, b = _read(hand, eye, offset)
        b = b._replace(poses=SE3().inverse(b.poses)) if invert else b
        result = calibrate_hand_eye(a, b, robust, max_gap=max_gap)
    assert result.world is not None
    inliers, residuals = np.asarray(result.inliers), np.asarray(result.residuals)
    turn, shift = np.sqrt(np.mean(residuals[inliers] ** 2, axis=0).reshape(2, 3).sum(axis=1)).tolist()
    job.results |= _uncertain(result) | {"world": _uncertain(result.world), "n": len(inliers), "times": result.times}
    job.results |= {"inliers": inliers, "residuals": residuals, "rotation_rmse": turn, "position_rmse": shift}
    lines: list[object] = [
        f"{len(inliers):,} pairs of poses" + (f", of which {np.sum(~inliers):,} were left out" if robust else ""),
        f"Residuals: {math.degrees(turn):.3g}° and {shift:.3g} RMS",
    ]
    for name, fit in ("X, from the eye to the hand", result), ("Y, from the base to the target", result.world):
        error = f"{math.degrees(fit.sigma_rot):.2g}° and {fit.sigma_trans:.2g}"
        lines += [f"\n{name}, with an expected error of {error} RMS:", matrix_table(fit.transform)]
    job.finish(lines, lambda draw: draw.hand_eye_figure(result, f"{eye.name} against {hand.name}"))


def _read(first: Path, second: Path, offset: float) -> list["Trajectory"]:
    """With dates in nanoseconds, as EuRoC has them, turned to seconds."""
    from geodesica.io import read_poses

    found = [read_poses(first), read_poses(second)]
    for k, path in enumerate((first, second)):
        if found[k].times[0] > _EPOCH_NANOSECONDS:
            complain("Note", f"The times of {path.name} are nanoseconds, and were turned to seconds.")
            found[k] = found[k]._replace(times=found[k].times / 1e9)
    return [found[0]._replace(times=found[0].times + offset), found[1]]


def _statistics(errors: "PoseErrors") -> dict[str, Any]:
    import numpy as np

    names = "position_rmse", "rotation_rmse", "mean", "covariance", "modes", "explained_variance_ratio"
    results = {"n": len(errors.times), "intervals": errors.intervals()._asdict()}
    for kind, sizes in ("position", errors.position_errors), ("rotation", errors.rotation_errors):
        results |= {f"{kind}_median": np.median(sizes), f"{kind}_max": sizes.max()}
    return results | {name: getattr(errors, name) for name in names}


def _rows(label: str, results: dict[str, Any]) -> list[list[str]]:
    rows = []
    for kind, factor, sign in ("position", 1, ""), ("rotation", math.degrees(1), "°"):
        values = *results["intervals"][f"{kind}_rmse"], *(results[f"{kind}_{x}"] for x in ("rmse", "median", "max"))
        low, high, rms, *rest = (f"{factor * value:.4g}{sign}" for value in values)
        rows.append([f"{label} {kind}", rms, f"{low} to {high}", *rest])
    return rows


def _size(pose: Any) -> str:
    from geodesica.manifolds import to_rotvec

    return f"{math.hypot(*pose[:3, 3]):.3g} and {math.degrees(math.hypot(*to_rotvec(pose[:3, :3]))):.3g}°"


def _uncertain(fit: "Registration") -> dict[str, Any]:
    return {name: getattr(fit, name) for name in ("transform", "covariance", "sigma_rot", "sigma_trans", "dof")}
