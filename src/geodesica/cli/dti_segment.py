"""`geodesica dti segment`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from geodesica.cli.images import Convention, ImageJob, Mask, Metric, TensorFile, load_tensors
from geodesica.cli.options import Json, Plot, argument, file_option, name_option
from geodesica.cli.output import progress_bars
from geodesica.cli.positions import At, parse_positions

if TYPE_CHECKING:
    from geodesica._typing import Array
    from geodesica.imaging import Field


class Model(StrEnum):
    gaussian = "gaussian"
    distance = "distance"


def segment(
    tensors: TensorFile,
    output: Annotated[Path, argument("OUTPUT", "Save the region: .nii, .nii.gz, .nrrd or .mif.")],
    seed_mask: Annotated[Path | None, file_option("Start from the voxels where this image is not zero.")] = None,
    at: At = None,
    radius: Annotated[float, typer.Option(min=0, metavar="MM", help="Also seed this far around each position.")] = 0,
    model: Annotated[Model, name_option("The distribution of a region: gaussian or distance.")] = Model.gaussian,
    smoothness: Annotated[
        float | None,
        typer.Option(
            metavar="WEIGHT", help="The cost of surface. By default 1.25, or 1.5 for distance. Raise it on leaks."
        ),
    ] = None,
    metric: Metric = None,
    convention: Convention = None,
    mask: Mask = None,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Grow a structure from a seed, given as an image or as positions, and save its mask."""
    job = ImageJob([tensors, seed_mask, mask], plot, as_json)
    job.claim_volumes(output)
    if seed_mask is None and not at:
        raise ValueError("Say where the structure is, with --seed-mask FILE or --at X,Y,Z.")
    positions, geometry = parse_positions(at), job.metric(metric)
    import numpy as np

    from geodesica import imaging
    from geodesica.io import read_image

    with progress_bars():
        field = load_tensors(tensors, convention, mask).field
        seed = field.check_volume(read_image(seed_mask), str(seed_mask)) if seed_mask else np.zeros(field.shape, bool)
        for position in positions:
            seed |= _ball(field, position, radius)
        region = imaging.segment(field, seed, model.value, smoothness, metric=geometry)

    inside, size = field.values[region], int(region.sum())
    volume = size * abs(np.linalg.det(field.affine))
    fa, md = imaging.fractional_anisotropy(inside).mean(), imaging.mean_diffusivity(inside).mean()
    job.results |= {"model": model, "seed_voxels": int((seed & field.mask).sum()), "voxels": size, "volume": volume}
    job.results |= {"fa": fa, "md": md, "mean": geometry.mean(inside), "output": str(output)}
    job.save_volume(output, region, field)
    line = f"The region has {size:,} voxels ({volume:,.0f} mm³), with a mean FA of {fa:.3f} and MD of {md:.3g}."
    job.finish([line], lambda draw: draw.region_figure(field, region, tensors.name, seed=seed))


def _ball(field: "Field", position: list[float], radius: float) -> "Array":
    """The voxel at a position, and the usable ones within `radius` of it."""
    import numpy as np

    ball, usable, nearest = np.zeros(field.shape, bool), np.argwhere(field.mask), np.rint(field.to_voxel(position))
    places = field.to_world(usable)
    ball[field.mask] = (usable == nearest).all(axis=1) | (np.linalg.norm(places - position, axis=1) <= radius)
    if not ball.any():
        extent = ", ".join(f"{low:.0f} to {high:.0f}" for low, high in zip(places.min(0), places.max(0), strict=True))
        raise ValueError(
            f"There is no usable voxel at {position}. Give world RAS mm, not voxel indices: the tensors span {extent}."
        )
    return ball
