"""`geodesica register multiple`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from geodesica.cli.job import Job
from geodesica.cli.options import Json, Plot, argument, name_option, output_option
from geodesica.cli.output import complain, progress_bars

if TYPE_CHECKING:
    from geodesica._typing import Array
    from geodesica.io import PoseGraph
    from geodesica.registration import MultipleRegistration

_MOST_LISTED = 10


def multiple(
    file: Annotated[Path, argument("FILE", "A pose graph in space or in the plane, in g2o's or TORO's format.")],
    output: Annotated[Path | None, output_option("Save the poses and the inliers: .g2o.")] = None,
    robust: Annotated[
        bool, typer.Option(help="Find failed pairs, such as false loop closures, and leave them out.")
    ] = True,
    estimate_noise: Annotated[
        bool, typer.Option("--estimate-noise", help="Ignore the file's information, and estimate one covariance.")
    ] = False,
    convention: Annotated[
        str, name_option("The convention of the information matrices: g2o, or gtsam (rotations × 4).")
    ] = "g2o",
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Optimise a pose graph: find the poses that best explain many pairwise registrations, and the failed pairs."""
    job = Job([file], plot, as_json)
    job.claim([".g2o"], output)
    from geodesica.io import read_pose_graph, write_pose_graph
    from geodesica.registration import register_multiple

    with progress_bars():
        graph = read_pose_graph(file, convention, strict=not estimate_noise)
        result = register_multiple(graph.pairs, graph.transforms, None if estimate_noise else graph.covariances, robust)
        poses = _in_file_frame(graph, result.poses)
        job.results |= _summary(graph, result) | {"ids": graph.ids, "poses": poses, "inliers": result.inliers}
        if as_json:  # they are computed when first read
            job.results["covariances"] = result.covariances if math.isfinite(result.sigma_rot) else None
    kept = {name: getattr(graph, name)[result.inliers] for name in ("pairs", "transforms", "covariances")}
    job.save(output, lambda draft: write_pose_graph(graph._replace(poses=poses, **kept), draft, convention))
    title = f"{file.name}: {len(poses):,} poses, {len(graph.pairs):,} pairs"
    lines = [title, *_sentences(job.results, stated=not estimate_noise)]
    job.finish(lines, lambda draw: draw.pose_graph_figure(result, title))


def _in_file_frame(graph: "PoseGraph", poses: "Array") -> "Array":
    """Move all poses, so that the first fixed vertex, or else the first of all, stays where the file has it."""
    from geodesica.manifolds import SE

    if len(graph.fixed) > 1:
        complain("Warning", f"The file fixes {len(graph.fixed)} vertices, but only the first is held in place.")
    anchor, group = graph.fixed[0] if graph.fixed else 0, SE(poses.shape[-1] - 1)
    target = group.identity if graph.poses is None else graph.poses[anchor]
    return target @ group.inverse(poses[anchor]) @ poses


def _summary(graph: "PoseGraph", result: "MultipleRegistration") -> dict[str, Any]:
    assert graph.ids is not None
    loops = result.loop_consistency
    return {
        "n_poses": len(result.poses),
        "n_pairs": len(result.pairs),
        "failed": graph.ids[result.pairs[~result.inliers]],
        "unplaced": graph.ids[~result.placed],
        **{name: getattr(result, name) for name in ("dof", "sigma_rot", "sigma_trans", "variance_factor")},
        "loop_consistency": loops._asdict() if loops.n_pairs else None,
    }


def _sentences(summary: dict[str, Any], stated: bool) -> list[str]:
    failed, loops = summary["failed"], summary["loop_consistency"]
    listed = [f"{i}–{j}" for i, j in failed[:_MOST_LISTED]] + ["…"] * (len(failed) > _MOST_LISTED)
    lines = [f"Failed pairs: {len(failed):,}" + (f" ({', '.join(listed)})" if listed else "")]
    if not summary["dof"]:
        return [*lines, "The pairs close no loop, so nothing checks them."]
    turn, shift = math.degrees(summary["sigma_rot"]), summary["sigma_trans"]
    lines.append(f"Consistency of one pair with the rest: {turn:.3g}° and {shift:.3g} RMS")
    if loops:
        lines.append(
            f"RMS gap of a loop: {math.degrees(loops['rotation']):.3g}° and {loops['translation']:.3g}, "
            f"over {loops['n_pairs']:,} shortest loops of {loops['length']:.1f} pairs on average"
        )
    if stated:
        lines.append(f"The residuals show {summary['variance_factor']:.3g} times the variance that the file states.")
    lines.append("Loops cannot show an error that belongs to one image, so the true errors may be larger.")
    return lines
