"""`geodesica register images`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from geodesica.cli.image_kinds import kind_of, load_numbers
from geodesica.cli.images import Convention, ImageJob, bright_points, masked
from geodesica.cli.options import Json, Plot, argument, file_option, name_option
from geodesica.cli.output import progress_bars
from geodesica.cli.register_report import TRANSFORM_SUFFIXES, Init, Inverse, Output, report
from geodesica.cli.transforms import load_transform, note_other_places

if TYPE_CHECKING:
    from geodesica._typing import Array
    from geodesica.imaging import Field

Mask = Annotated[Path | None, file_option("Use only its voxels where this image is not zero.")]
Resampled = Annotated[Path | None, file_option("Save SOURCE on the grid of TARGET.")]


class Criterion(StrEnum):
    mi = "mi"
    cr = "cr"
    bcr = "bcr"


_CRITERIA = {"mi": "mutual information", "cr": "correlation ratio", "bcr": "bivariate correlation ratio"}


def images(
    source: Annotated[Path, argument("SOURCE", "The image to move: NIfTI, NRRD or .mif. Against ultrasound, the MR.")],
    target: Annotated[Path, argument("TARGET", "The fixed image.")],
    criterion: Annotated[
        Criterion, name_option("mi (mutual information), cr (correlation ratio) or bcr (bivariate, for ultrasound).")
    ] = Criterion.mi,
    init: Init = None,
    centres: Annotated[
        bool, typer.Option("--centres", help="Start with one image's centre on the other's, if they lie far apart.")
    ] = False,
    search: Annotated[bool, typer.Option(help="Also try poses far from the start.")] = True,
    source_mask: Mask = None,
    target_mask: Mask = None,
    output: Output = None,
    inverse: Inverse = None,
    resampled: Resampled = None,
    convention: Convention = None,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Register two images by their intensities: tensors by their FA, and a diffusion scan by its b = 0."""
    job = ImageJob([source, target, init, source_mask, target_mask], plot, as_json)
    job.claim((*TRANSFORM_SUFFIXES, ".fsl"), output, inverse)
    job.claim_volumes(resampled)
    if centres and init is not None:
        raise ValueError("--init and --centres each give a start. Leave one out.")
    from geodesica.registration import register_images

    with progress_bars():
        moving, fixed = load_scalars(source, convention), load_scalars(target, convention)
        start = load_transform(init, moving, fixed)
        if output or inverse:
            note_other_places({source: moving, target: fixed})
        used = masked(moving, source_mask)
        result = register_images(
            used, masked(fixed, target_mask), criterion.value, "centres" if centres else start, search=search
        )
        save_resampled(job, resampled, moving, fixed, result.transform)
    title = f"{source.name} onto {target.name}, by {_CRITERIA[criterion]}"
    job.results["criterion"] = criterion
    lines = [title, *report(job, result, bright_points(used), output, inverse, moving, fixed)]
    job.finish(lines, lambda draw: draw.overlay_figure(moving, fixed, result.transform, start, title))


def save_resampled(job: ImageJob, path: Path | None, moving: "Field", fixed: "Field", transform: "Array") -> None:
    if path is None:
        return
    from geodesica.imaging import Field, resample
    from geodesica.io import write_image
    from geodesica.manifolds import EuclideanSpace
    from geodesica.metrics import Euclidean

    moved = resample(Field(moving.values[..., None], moving.affine), fixed, transform, Euclidean(EuclideanSpace(1)))
    job.save(path, lambda draft: write_image(moved, draft))


def load_scalars(path: Path, convention: str | None = None) -> "Field":
    return load_numbers(path, kind_of(path, convention), convention)
