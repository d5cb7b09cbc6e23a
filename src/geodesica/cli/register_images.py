"""`geodesica register images`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from geodesica.cli.dti_files import check_image_path
from geodesica.cli.options import Json, Plot
from geodesica.cli.output import complain, console, progress_bars
from geodesica.cli.register_report import Init, Inverse, Output, check_paths, report

if TYPE_CHECKING:
    from geodesica.imaging import Field

_Mask = Annotated[Path | None, typer.Option(metavar="FILE", help="Use only its voxels where this image is not zero.")]


def images(
    source: Annotated[Path, typer.Argument(help="The image to move: NIfTI, NRRD or .mif. Against ultrasound, the MR.")],
    target: Annotated[Path, typer.Argument(help="The image that stays.")],
    criterion: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="mi (mutual information), cr (correlation ratio) or bcr (bivariate, for ultrasound)."
        ),
    ] = "mi",
    init: Init = None,
    centres: Annotated[
        bool, typer.Option("--centres", help="Start with one image's centre on the other's, if they lie far apart.")
    ] = False,
    search: Annotated[bool, typer.Option(help="Also try poses far from the start.")] = True,
    source_mask: _Mask = None,
    target_mask: _Mask = None,
    output: Output = None,
    inverse: Inverse = None,
    resampled: Annotated[Path | None, typer.Option(metavar="FILE", help="Save SOURCE on the grid of TARGET.")] = None,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Register two images by their intensities."""
    inputs = source, target, init, source_mask, target_mask
    check_paths(output, inverse, plot, *inputs)
    check_image_path(resampled, *inputs)
    if centres and init is not None:
        raise ValueError("--init and --centres each give a start. Leave one out.")
    import numpy as np

    from geodesica import io
    from geodesica.imaging import Field, resample
    from geodesica.manifolds import EuclideanSpace
    from geodesica.metrics import Euclidean
    from geodesica.registration import register_images

    start = None if init is None else io.read_transform(init)
    moving, fixed = _load(source), _load(target)
    used = _masked(moving, source_mask)
    with progress_bars():
        result = register_images(
            used, _masked(fixed, target_mask), criterion.lower(), "centres" if centres else start, search=search
        )
        if resampled is not None:
            numbers = Field(moving.values[..., None], moving.affine)
            io.write_image(resample(numbers, fixed, result.transform, Euclidean(EuclideanSpace(1))), resampled)
    title = f"{source.name} to {target.name}, by {criterion.lower()}"
    if plot is not None:
        from geodesica.plot import overlay_figure, save_figure

        save_figure(overlay_figure(moving, fixed, result.transform, start, title), plot)
    bright = np.flatnonzero(used.mask & (used.values > used.values.mean(where=used.mask)))
    points = used.to_world(np.column_stack(np.unravel_index(bright[:: len(bright) // 10_000 + 1], used.shape)))
    report(result, points, output, inverse, as_json, {"criterion": criterion.lower()}, [title])
    for path in () if as_json else filter(None, (resampled, plot)):
        console().print(f"Saved {path}")


def _load(path: Path) -> "Field":
    from geodesica.io import read_image

    field = read_image(path)
    if field.point_shape:
        raise ValueError(f"{path} holds {field.point_shape[0]} volumes. Save one of them, or a map, and register that.")
    if field.n_invalid:
        complain("Note", f"{field.n_invalid:,} voxels of {path} are not finite: left out.")
    return field


def _masked(field: "Field", mask: Path | None) -> "Field":
    from geodesica.imaging import Field
    from geodesica.io import read_image

    return field if mask is None else Field(field.values, field.affine, field.check_volume(read_image(mask), str(mask)))
