"""`geodesica register points` and `geodesica register surfaces`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from geodesica.cli.options import Json, Plot
from geodesica.cli.output import complain
from geodesica.cli.register_report import Init, Inverse, Output, check_paths, report

if TYPE_CHECKING:
    from geodesica._typing import Array
    from geodesica.io import Landmarks

Source = Annotated[Path, typer.Argument(help="The points to move: .fcsv, .mrk.json, .csv, .ply, .pdb or .cif.")]
Target = Annotated[Path, typer.Argument(help="The points to move them onto.")]


def points(
    source: Source,
    target: Target,
    robust: Annotated[bool, typer.Option("--robust", help="Leave out landmarks that disagree with the rest.")] = False,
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
    """Register landmarks, paired by label where both files have labels, and else by order."""
    check_paths(output, inverse, plot, source, target)
    import numpy as np

    from geodesica.io import read_landmarks
    from geodesica.manifolds import SE3
    from geodesica.registration import register_points

    first, second = read_landmarks(source), read_landmarks(target)
    rows, partners, paired_by = _pair(first, second, by_order)
    moving, fixed = first.points[rows], second.points[partners]
    labels = [first.labels[row] if first.labels else str(row + 1) for row in rows]
    result = register_points(moving, fixed, noise, robust)
    distances = np.linalg.norm(fixed - SE3().act(result.transform, moving), axis=1)
    inliers = np.ones(len(rows), bool) if result.inliers is None else result.inliers
    outliers = [label for label, kept in zip(labels, inliers, strict=True) if not kept]
    rms = float(np.sqrt(np.mean(distances[inliers] ** 2)))
    if plot is not None:
        from geodesica.plot import landmarks_figure, save_figure

        save_figure(landmarks_figure(result, moving, fixed, labels, f"{source.name} onto {target.name}"), plot)
    lines = [
        f"{len(rows)} landmarks, paired by {paired_by}.",
        f"Residuals: {rms:.3g} RMS; the largest is {distances.max():.3g}, at {labels[distances.argmax()]}.",
        *([f"Left out: {', '.join(outliers)}."] if outliers else []),
    ]
    details = {"n": len(rows), "paired_by": paired_by, "labels": labels, "residuals": distances, "outliers": outliers}
    report(result, moving, output, inverse, as_json, details | {"rms": rms}, lines)


def _pair(first: "Landmarks", second: "Landmarks", by_order: bool) -> tuple[list[int], list[int], str]:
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


def surfaces(
    source: Source,
    target: Target,
    init: Init = None,
    method: Annotated[
        str, typer.Option(metavar="NAME", help="Minimise distances to the surface (plane) or to its points (point).")
    ] = "plane",
    max_distance: Annotated[
        float | None, typer.Option(metavar="LENGTH", help="The range of a pair. By default, taken from the data.")
    ] = None,
    output: Output = None,
    inverse: Inverse = None,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Register scans, unpaired points or proteins. Without --init, the pose is searched for."""
    check_paths(output, inverse, plot, source, target, init)
    import numpy as np

    from geodesica.io import proteins, read_frames, read_points, read_transform
    from geodesica.registration import icp, match

    method = method.lower()
    if method not in ("plane", "point"):
        raise ValueError(f"--method must be plane or point, not {method!r}.")
    chains = {source.suffix.lower(), target.suffix.lower()} <= set(proteins.SUFFIXES)
    if chains and init is None:
        sets = read_frames(source), read_frames(target)
        moving, fixed = (frames[:, :3, 3] for frames in sets)
    else:
        sets = moving, fixed = read_points(source), read_points(target)
    if init is None and method == "plane" and max_distance is None:
        result = match(*sets)  # which ends with that ICP
    else:
        start = match(*sets) if init is None else read_transform(init)
        result = icp(moving, fixed, start, method=method, max_distance=max_distance)
    pairs: Array = np.asarray(result.pairs)
    distances = np.linalg.norm(np.asarray(result.residuals)[:, -3:], axis=1)
    rms = float(np.sqrt(np.mean(distances**2)))
    if plot is not None:
        from geodesica.plot import matching_figure, save_figure

        save_figure(matching_figure(result, moving, fixed, f"{source.name} onto {target.name}", chains=chains), plot)
    kind = "amino acids" if chains else "points"
    line = f"{len(pairs):,} pairs between {len(moving):,} and {len(fixed):,} {kind}, {rms:.3g} RMS apart."
    details: dict[str, Any] = {"n_source": len(moving), "n_target": len(fixed), "n_pairs": len(pairs), "rms": rms}
    report(
        result, moving[pairs[:, 0]], output, inverse, as_json, details | ({"pairs": pairs} if chains else {}), [line]
    )
