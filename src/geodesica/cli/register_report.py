"""A registration on the command line: the options and the report that the `register` commands share."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from geodesica.cli.job import Job
from geodesica.cli.options import file_option, output_option
from geodesica.cli.output import table

if TYPE_CHECKING:
    from geodesica._typing import Array
    from geodesica.imaging import Field
    from geodesica.registration import Registration

TRANSFORM_SUFFIXES = (".tfm", ".txt", ".mat", ".h5")

Output = Annotated[
    Path | None, output_option("Save the ITK transform that sends points of SOURCE to TARGET: .tfm, .txt, .mat or .h5.")
]
Inverse = Annotated[
    Path | None, file_option("Save its inverse, with which Slicer, ANTs and SimpleITK resample SOURCE onto TARGET.")
]
Init = Annotated[Path | None, file_option("Start from this transform, in the direction of --output.")]


def report(
    job: Job, result: "Registration", points: "Array", output: Path | None, inverse: Path | None, *images: "Field"
) -> list[object]:
    """Give the job its results and files, and return the lines to print. Errors are over the source's `points`."""
    from geodesica.io import write_transform
    from geodesica.manifolds import SE3, to_rotvec

    job.save(output, lambda draft: write_transform(result.transform, draft, *images))
    job.save(inverse, lambda draft: write_transform(SE3().inverse(result.transform), draft, *images[::-1]))
    errors, rotvec = result.target_error(points), to_rotvec(result.transform[:3, :3])
    rms, largest = math.sqrt((errors**2).mean()), float(errors.max())
    job.results |= {name: getattr(result, name) for name in ("transform", "covariance", "sigma_rot", "sigma_trans")}
    job.results |= {"dof": result.dof, "rotvec": rotvec, "target_error": {"rms": rms, "max": largest}}
    job.results["alternative"] = result.alternative
    unit = " mm" if images else ""
    lines: list[object] = [
        "\nTransform, from source to target:",
        matrix_table(result.transform),
        f"\nRotation: {math.degrees(math.hypot(*rotvec)):.5g}° ± {math.degrees(result.sigma_rot):.2g}°",
        f"Expected error where the source lies: {rms:.3g}{unit} RMS, {largest:.3g}{unit} at worst",
    ]
    if result.alternative is not None:
        gaps = SE3().act(result.alternative, points) - SE3().act(result.transform, points)
        apart = math.sqrt((gaps**2).sum(axis=-1).mean())
        lines.append(f"\nAmbiguous: a second pose, {apart:.3g}{unit} RMS away, fits nearly as well:")
        lines.append(matrix_table(result.alternative))
    return lines


def matrix_table(transform: "Array") -> object:
    return table(["x", "y", "z", "shift"], [[f"{value:.8g}" for value in row] for row in transform[:3]])
