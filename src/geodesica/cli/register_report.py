"""A registration on the command line: what every `register` command shares."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from geodesica.cli.output import check_output_path, check_plot_path, console, print_json, table

if TYPE_CHECKING:
    from geodesica._typing import Array
    from geodesica.registration import Registration

_TRANSFORM_SUFFIXES = (".tfm", ".txt", ".mat")

Output = Annotated[
    Path | None,
    typer.Option(
        "--output",
        "-o",
        metavar="FILE",
        help="Save an ITK transform (.tfm, .txt or .mat) that sends points of SOURCE to TARGET.",
    ),
]
Inverse = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="Save its inverse, with which Slicer, ANTs and SimpleITK resample SOURCE onto TARGET."
    ),
]
Init = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Start from this ITK transform, in the direction of --output.")
]


def check_paths(output: Path | None, inverse: Path | None, plot: Path | None, *inputs: Path | None) -> None:
    """Refuse before the work is done."""
    for path, other in ((output, inverse), (inverse, output)):
        if path is not None:
            check_output_path(path, _TRANSFORM_SUFFIXES, other, *inputs)
    check_plot_path(plot, *inputs)


def report(
    result: "Registration",
    points: "Array",
    output: Path | None,
    inverse: Path | None,
    as_json: bool,
    details: dict[str, Any],
    lines: Sequence[str] = (),
) -> None:
    """Save and print. Errors are over the source's `points` (N, 3); `details` join the JSON, `lines` the text."""
    from geodesica.io import write_transform
    from geodesica.manifolds import SE3, SO3

    for path, transform in ((output, result.transform), (inverse, SE3().inverse(result.transform))):
        if path is not None:
            write_transform(transform, path)
    errors = result.target_error(points)
    rms, largest = math.sqrt((errors**2).mean()), float(errors.max())
    rotation = SO3().group_log(result.transform[:3, :3])
    if as_json:
        law = {name: getattr(result, name) for name in ("transform", "covariance", "sigma_rot", "sigma_trans")}
        dof = result.dof if math.isfinite(result.dof) else None
        print_json(
            law | {"dof": dof, "rotation_vector": rotation, "target_error": {"rms": rms, "max": largest}} | details
        )
        return
    screen = console()
    for line in lines:
        screen.print(line)
    screen.print("\nTransform, from source to target:")
    screen.print(table(["x", "y", "z", "shift"], [[f"{value:.8g}" for value in row] for row in result.transform[:3]]))
    screen.print(f"\nRotation: {math.degrees(math.hypot(*rotation)):.5g}° ± {math.degrees(result.sigma_rot):.2g}°")
    screen.print(f"Expected error where the source lies: {rms:.3g} RMS, {largest:.3g} at worst")
    for path in filter(None, (output, inverse)):
        screen.print(f"Saved {path}")
