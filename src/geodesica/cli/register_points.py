"""`geodesica register points`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from geodesica.cli.job import Job
from geodesica.cli.options import Json, Plot, argument
from geodesica.cli.output import complain, progress_bars
from geodesica.cli.register_report import TRANSFORM_SUFFIXES, Inverse, Output, report

if TYPE_CHECKING:
    from geodesica.io import Landmarks

Source = Annotated[Path, argument("SOURCE", "The points to move: .fcsv, .mrk.json, .csv, .ply, .pdb or .cif.")]
Target = Annotated[Path, argument("TARGET", "The points to move them onto.")]


def points(
    source: Source,
    target: Target,
    robust: Annotated[
        bool, typer.Option("--robust", help="Leave out outliers: landmarks that disagree with the rest.")
    ] = False,
    noise: Annotated[
        float | None,
        typer.Option(metavar="SIGMA", help="Standard deviation of a residual's coordinate. By default, estimated."),
    ] = None,
    by_order: Annotated[bool, typer.Option("--by-order", help="Pair row with row, whatever the labels.")] = False,
    output: Output = None,
    inverse: Inverse = None,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Register landmarks (Kabsch), paired by label where both files have labels, and else by order."""
    job = Job([source, target], plot, as_json)
    job.claim(TRANSFORM_SUFFIXES, output, inverse)
    import numpy as np

    from geodesica.io.points import read_all_landmarks
    from geodesica.manifolds import SE3
    from geodesica.registration import register_points

    (first, _), (second, _) = read_all_landmarks(source), read_all_landmarks(target)
    rows, partners, paired_by = _pair(first, second, by_order)
    finite = np.flatnonzero(np.isfinite(np.hstack([first.points[rows], second.points[partners]])).all(axis=1))
    rows, partners = [rows[k] for k in finite], [partners[k] for k in finite]
    moving, fixed = first.points[rows], second.points[partners]
    labels = [first.labels[row] if first.labels else str(row + 1) for row in rows]
    with progress_bars():
        result = register_points(moving, fixed, noise, robust)
    distances = np.linalg.norm(fixed - SE3().act(result.transform, moving), axis=1)
    inliers = np.ones(len(rows), bool) if result.inliers is None else result.inliers
    outliers = [label for label, kept in zip(labels, inliers, strict=True) if not kept]
    rms = float(np.sqrt(np.mean(distances[inliers] ** 2)))
    lines = [
        f"{len(rows):,} landmarks, paired by {paired_by}.",
        f"Residuals: {rms:.3g} RMS; the largest is {distances.max():.3g}, at {labels[distances.argmax()]}.",
        *([f"Left out: {', '.join(outliers)}."] if outliers else []),
    ]
    job.results |= {"n": len(rows), "paired_by": paired_by, "labels": labels, "residuals": distances}
    job.results |= {"outliers": outliers, "rms": rms}
    title = f"{source.name} onto {target.name}"
    job.finish(
        [*lines, *report(job, result, moving, output, inverse)],
        lambda draw: draw.landmarks_figure(result, moving, fixed, labels, title),
    )


def _pair(first: "Landmarks", second: "Landmarks", by_order: bool) -> tuple[list[int], list[int], str]:
    # Rows that one program numbers from 0 and another from 1 would be paired with their neighbours.
    countings = [[str(start + row) for row in range(len(first.points))] for start in (0, 1)]
    by_order |= [first.labels, second.labels] in (countings, countings[::-1])
    if not by_order and first.labels and second.labels:
        own, other = _rows_by_label(first.labels), _rows_by_label(second.labels)
        common = [label for label in own if label in other]
        if len(common) >= 3:
            for labels in (first.labels, second.labels):
                counts = Counter(label.strip().casefold() for label in labels)
                if repeated := [label for label in common if counts[label] > 1]:
                    raise ValueError(f"The label {repeated[0]!r} occurs twice in a file. Rename it, or use --by-order.")
            if alone := len(first.labels) + len(second.labels) - 2 * len(common):
                complain("Note", f"{alone} landmarks have no partner of the same label: left out.")
            return [own[label] for label in common], [other[label] for label in common], "label"
        complain("Note", "The files share fewer than 3 labels, so row is paired with row.")
    if len(first.points) != len(second.points):
        raise ValueError(
            f"Cannot pair {len(first.points)} landmarks with {len(second.points)} by order. Give partners the same "
            "label, or let 'geodesica register surfaces' find the pairs."
        )
    return list(range(len(first.points))), list(range(len(first.points))), "order"


def _rows_by_label(labels: list[str]) -> dict[str, int]:
    return {label.strip().casefold(): row for row, label in enumerate(labels) if label.strip()}
