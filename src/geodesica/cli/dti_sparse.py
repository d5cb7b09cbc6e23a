"""From a grid of tensors to scattered positions and back: `geodesica dti interpolate` and `extrapolate`."""

from pathlib import Path
from typing import Annotated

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
    is_image,
    load_tensors,
    masked,
    read_grid,
)
from geodesica.cli.options import Json, Plot, argument, file_option, output_option
from geodesica.cli.output import complain, progress_bars, table
from geodesica.cli.positions import At, parse_positions

_ROWS_SHOWN = 20


def interpolate(
    tensors: TensorFile,
    at: At = None,
    positions: Annotated[Path | None, file_option("A table of x y z, in world RAS mm.")] = None,
    output: Annotated[Path | None, output_option("Save the positions and tensors: .csv.")] = None,
    metric: Metric = None,
    convention: Convention = None,
    mask: Mask = None,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Print the tensors at positions between the voxels, in world RAS axes."""
    job = ImageJob([tensors, positions, mask], plot, as_json)
    job.claim([".csv"], output)
    if positions is None and not at:
        raise ValueError("Say where to interpolate, with --at X,Y,Z or --positions FILE.")
    typed, geometry = parse_positions(at), job.metric(metric)
    import numpy as np

    from geodesica import imaging
    from geodesica.io.tensor_table import COLUMNS, read_positions, tensor_rows, write_tensor_table

    with progress_bars():
        places = np.vstack(typed if positions is None else [*typed, read_positions(positions)])
        values = imaging.interpolate(load_tensors(tensors, convention, mask).field, places, metric=geometry)
    found = np.isfinite(values[:, 0, 0])
    if not found.any():
        raise ValueError(f"No position lies among the tensors of {tensors}. Give world RAS mm, not voxel indices.")
    if not found.all():
        complain("Note", f"{np.sum(~found):,} of the positions lie outside the tensors, and get none.")
    job.results |= {"positions": places, "tensors": [v if ok else None for v, ok in zip(values, found, strict=True)]}
    job.save(output, lambda draft: write_tensor_table(places, values, draft))
    rows = [[f"{value:.3g}" for value in row] for row in tensor_rows(places[:_ROWS_SHOWN], values[:_ROWS_SHOWN])]
    more = [f"and {len(places) - len(rows):,} more (--output saves them all)"] if len(places) > len(rows) else []
    job.finish([table(list(COLUMNS), rows), *more], lambda draw: draw.tensors_figure(values, tensors.name))


def extrapolate(
    sources: Annotated[
        Path, argument("SOURCES", "A table of x y z xx xy xz yy yz zz in world RAS, or a tensor image with gaps.")
    ],
    output: Output,
    like: Like = None,
    smoothness: Annotated[
        float | None, typer.Option(metavar="WEIGHT", help="Approximate the sources, with this weight on smoothness.")
    ] = None,
    sigma: Annotated[
        float | None, typer.Option(metavar="MM", help="Approximate the sources, each over a Gaussian of this width.")
    ] = None,
    metric: Metric = None,
    convention: Convention = None,
    to: To = None,
    mask: Annotated[Path | None, file_option("Fill only the voxels where this image is not zero.")] = None,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Fill a grid with tensors, by diffusion from sparse ones."""
    job = ImageJob([sources, like, mask], plot, as_json)
    job.claim_tensors(output, to)
    if not (is_image(sources) or like or mask):
        raise ValueError("A table has no grid. Name an image that has one, with --like or --mask.")
    geometry = job.metric(metric)
    import numpy as np

    from geodesica import imaging
    from geodesica.io.tensor_table import read_tensor_table

    with progress_bars():
        if is_image(sources):
            field, written = load_tensors(sources, convention)
            places, values = field.to_world(np.argwhere(field.mask)), field.values[field.mask]
        else:
            (places, values), written = read_tensor_table(sources), None
        grid = masked(read_grid(like or mask or sources), mask)
        result = imaging.extrapolate(places, values, grid, metric=geometry, smoothness=smoothness, sigma=sigma)
    job.results |= {"sources": len(places), "voxels": int(result.mask.sum())}
    job.results |= job.save_tensors(output, result, to, written)
    line = f"Filled {job.results['voxels']:,} voxels from {len(places):,} tensors."
    job.finish([line], lambda draw: draw.field_figure(result, output.name))
