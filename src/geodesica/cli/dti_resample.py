"""`geodesica dti resample`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from geodesica.cli.image_kinds import claim_image, kind_of, load_any, metric_of, save_image
from geodesica.cli.images import Convention, ImageJob, Like, Mask, Metric, To, read_grid
from geodesica.cli.options import Json, Plot, argument, file_option
from geodesica.cli.output import progress_bars
from geodesica.cli.transforms import load_transform

if TYPE_CHECKING:
    from geodesica.imaging import Field

_MOST_VOXELS = 100_000_000


def resample(
    image: Annotated[Path, argument("IMAGE", "Tensors, a map such as FA, or labels.")],
    output: Annotated[Path, argument("OUTPUT", "Save the result: .nii, .nii.gz, .nrrd or .mif.")],
    like: Like = None,
    voxel_size: Annotated[float | None, typer.Option(metavar="MM", help="Make the voxels this large.")] = None,
    transform: Annotated[
        Path | None,
        file_option(
            "Send points of IMAGE to OUTPUT with this, as 'register --output' and FLIRT save it. Not for ANTs' files."
        ),
    ] = None,
    inverse: Annotated[
        Path | None, file_option("Or give its inverse, as ANTs, Slicer and 'register --inverse' save it.")
    ] = None,
    warp: Annotated[
        Path | None, file_option("Warp by ITK's displacement field. With ANTs' 1Warp, give its affine as --inverse.")
    ] = None,
    backward: Annotated[
        bool, typer.Option("--backward", help="Undo the warp: IMAGE lies on its target, and --like on its source.")
    ] = False,
    labels: Annotated[
        bool | None,
        typer.Option(
            "--as-labels/--as-map", help="Never blend values. By default, if they are whole numbers that form patches."
        ),
    ] = None,
    metric: Metric = None,
    convention: Convention = None,
    to: To = None,
    mask: Mask = None,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Put tensors, a map or labels on another grid. Tensors turn with the anatomy."""
    job = ImageJob([image, like, transform, inverse, warp, mask], plot, as_json)
    if (kind := kind_of(image, convention)) == "scan":
        raise ValueError(f"{image} has more volumes than a tensor image. If it is a scan, fit tensors to it first.")
    claim_image(job, output, to, maps=(maps := kind == "map"))
    if (like, voxel_size, transform, inverse, warp) == (None,) * 5:
        raise ValueError("Say what is to change, with --like, --voxel-size, --transform, --inverse or --warp.")
    if transform and (inverse or warp):
        raise ValueError(f"--transform and --{'inverse' if inverse else 'warp'} each move the anatomy. Leave one out.")
    if backward and not (warp and like):
        raise ValueError("--backward needs the warp to undo as --warp, and an image in the warp's source as --like.")
    import numpy as np

    from geodesica import imaging
    from geodesica.imaging.interpolation import holds_labels
    from geodesica.io import read_deformation

    geometry = metric_of(job, metric, maps=maps)
    with progress_bars():
        field, written = load_any(image, kind, convention, mask, maps=maps)
        target = None if like is None else read_grid(like)
        move: Any
        if warp is not None:
            move = read_deformation(warp, inverse, *((target, field) if backward else (field, target)))
            move = move.inverse() if backward else move
            own = move.displacements
        else:
            move = load_transform(transform, field, target)
            if (reverse := load_transform(inverse, target, field)) is not None:
                move = np.linalg.inv(reverse)
            # Anatomy that has moved has left the space that its file named.
            own = field if move is None else imaging.Field(np.zeros(field.shape), np.asarray(field.affine))
        labels = holds_labels(field) if labels is None else labels
        result = imaging.resample(field, _refined(target or own, voxel_size), move, geometry, labels=labels)
    job.results |= {"voxels": int(result.mask.sum()), "shape": result.shape, "voxel_size": result.voxel_size}
    job.results["kind"] = held = "labels" if labels else "numbers" if maps else "tensors"
    save_image(job, output, result, to, written)
    line = f"The grid of {'×'.join(map(str, result.shape))} voxels holds {held} in {job.results['voxels']:,} of them."
    shown = {"before": field, "after": result}, image.name
    job.finish([line], lambda draw: draw.images_figure(*shown, labels=labels) if maps else draw.field_figure(*shown))


def _refined(grid: "Field", voxel_size: float | None) -> "Field":
    """A grid with the same centre and directions that covers this one."""
    if voxel_size is None:
        return grid
    import numpy as np

    from geodesica.imaging import Field
    from geodesica.imaging.space import regridded
    from geodesica.manifolds.arrays import positive_number

    scales = positive_number(voxel_size, "--voxel-size") / grid.voxel_size
    counts = np.maximum(np.ceil(grid.shape / scales - 1e-3), 1)
    if math.prod(counts.tolist()) > _MOST_VOXELS:
        raise ValueError(
            f"Voxels of {voxel_size:g} mm would be more than the {_MOST_VOXELS:,} allowed. Use larger ones."
        )
    indices = np.diag([*scales, 1])
    indices[:3, 3] = (np.subtract(grid.shape, 1) - scales * (counts - 1)) / 2
    return Field(np.zeros(counts.astype(int)), regridded(grid.affine, indices))
