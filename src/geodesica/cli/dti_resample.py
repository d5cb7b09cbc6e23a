"""`geodesica dti resample`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from geodesica.cli.images import (
    Convention,
    ImageJob,
    Like,
    Mask,
    Metric,
    Output,
    TensorFile,
    To,
    load_tensors,
    read_grid,
)
from geodesica.cli.options import Json, Plot, file_option
from geodesica.cli.output import progress_bars
from geodesica.cli.transforms import load_transform

if TYPE_CHECKING:
    from geodesica.imaging import Field

_MOST_VOXELS = 100_000_000


def resample(
    tensors: TensorFile,
    output: Output,
    like: Like = None,
    voxel_size: Annotated[float | None, typer.Option(metavar="MM", help="Make the voxels this large.")] = None,
    transform: Annotated[
        Path | None,
        file_option(
            "Send points of TENSORS to OUTPUT with this, as 'register --output' and FLIRT save it. Not for ANTs' files."
        ),
    ] = None,
    inverse: Annotated[
        Path | None, file_option("Or give its inverse, as ANTs, Slicer and 'register --inverse' save it.")
    ] = None,
    metric: Metric = None,
    convention: Convention = None,
    to: To = None,
    mask: Mask = None,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Put tensors on another grid, and turn them with the anatomy."""
    job = ImageJob([tensors, like, transform, inverse, mask], plot, as_json)
    job.claim_tensors(output, to)
    if (like, voxel_size, transform, inverse) == (None,) * 4:
        raise ValueError("Say what is to change, with --like, --voxel-size, --transform or --inverse.")
    if transform and inverse:
        raise ValueError("--transform and --inverse each move the anatomy. Leave one out.")
    import numpy as np

    from geodesica import imaging

    geometry = job.metric(metric)
    with progress_bars():
        field, written = load_tensors(tensors, convention, mask)
        target = None if like is None else read_grid(like)
        matrix = load_transform(transform, field, target)
        if (backward := load_transform(inverse, target, field)) is not None:
            matrix = np.linalg.inv(backward)
        # Anatomy that has moved has left the space that its file named.
        own = field if matrix is None else imaging.Field(np.zeros(field.shape), np.asarray(field.affine))
        grid = own if target is None else target
        result = imaging.resample(field, _refined(grid, voxel_size), matrix, metric=geometry)
    job.results |= {"voxels": int(result.mask.sum()), "shape": result.shape, "voxel_size": result.voxel_size}
    job.results |= job.save_tensors(output, result, to, written)
    line = f"The grid of {'×'.join(map(str, result.shape))} voxels holds {job.results['voxels']:,} tensors."
    job.finish([line], lambda draw: draw.field_figure({"before": field, "after": result}, tensors.name))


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
