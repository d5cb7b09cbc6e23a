"""`geodesica dti filter`, `resample`, `interpolate` and `extrapolate`."""

import math
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from geodesica.cli.cluster import Scheduler, Workers, cluster
from geodesica.cli.dti_files import IMAGE_SUFFIXES, Convention, Mask, Output, TensorFile, To, load_tensors
from geodesica.cli.dti_job import At, Job, Metric, parse_positions, read_grid
from geodesica.cli.options import Json, Plot
from geodesica.cli.output import check_output_path, complain, progress_bars, table

if TYPE_CHECKING:
    from geodesica._typing import Array
    from geodesica.imaging import Field

MOST_VOXELS = 100_000_000
_ROWS_SHOWN = 20

Like = Annotated[Path | None, typer.Option(metavar="FILE", help="Any image whose grid the result takes.")]


class Method(StrEnum):
    anisotropic = "anisotropic"
    gaussian = "gaussian"
    harmonic = "harmonic"


def filter_tensors(
    tensors: TensorFile,
    output: Output,
    method: Annotated[
        Method | None,
        typer.Option(case_sensitive=False, help="By default anisotropic, which keeps edges; with --sigma, gaussian."),
    ] = None,
    sigma: Annotated[float | None, typer.Option(metavar="MM", help="Gaussian: its width. By default a voxel.")] = None,
    truncate: Annotated[float | None, typer.Option(help="Gaussian: its reach in sigmas. By default 3.")] = None,
    time: Annotated[
        float | None, typer.Option(metavar="MM²", help="Harmonic, anisotropic: how long to diffuse. It equals σ²/2.")
    ] = None,
    edge_scale: Annotated[
        float | None, typer.Option(help="Anisotropic: the distance that makes an edge. By default, from the noise.")
    ] = None,
    metric: Metric = None,
    convention: Convention = None,
    to: To = None,
    mask: Mask = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Remove noise from tensors."""
    job = Job([tensors, mask], [output], plot, to)
    method = method or (Method.anisotropic if sigma is None else Method.gaussian)
    options = {"sigma": sigma, "truncate": truncate, "time": time, "edge_scale": edge_scale}
    settings: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    own = {"gaussian": ("sigma", "truncate"), "harmonic": ("time",), "anisotropic": ("time", "edge_scale")}[method]
    if foreign := [name for name in settings if name not in own]:
        raise ValueError(f"--{foreign[0].replace('_', '-')} does not apply to the {method} filter. Choose a --method.")
    geometry = job.metric(metric)
    from geodesica import imaging, io

    def apply(field: "Field") -> "Field":
        voxel = float(field.voxel_size.min())
        used = {"gaussian": {"sigma": voxel}, "harmonic": {"time": voxel**2 / 2}}.get(method, {}) | settings
        job.results |= {"method": method.value} | used
        return getattr(imaging, f"{method}_filter")(field, **used, metric=geometry)

    field: Field
    with cluster(workers, scheduler) as clustered, progress_bars():
        if tensors.suffix.lower() == ".zarr":
            field, written = io.open_tensors(tensors, mask=io.read_image(mask) if mask else None), None
            job.results["voxels"] = int(field.mask.sum())
            if not job.results["voxels"]:
                raise ValueError(f"{tensors} has no positive-definite tensor" + (f" inside {mask}." if mask else "."))
            result = apply(field)
        else:
            field, written = loaded = load_tensors(tensors, convention, mask)
            job.results |= loaded.counts
            result = apply(imaging.ChunkedField(field.values, field.affine, field.mask) if clustered else field)
        line = f"The {method} filter ran on {job.results['voxels']:,} tensors."
        if output.suffix.lower() != ".zarr" or plot is not None or not isinstance(result, imaging.ChunkedField):
            field, result = field.compute(), result.compute()
            moves = geometry.squared_dist(result.values[result.mask], field.values[result.mask])
            job.results["rms_change"] = math.sqrt(moves.mean())
            line += f" It moved them by an RMS distance of {job.results['rms_change']:.3g}."
        job.save_tensors(output, result, written)
        job.finish([line], lambda draw: draw.field_figure({tensors.name: field, output.name: result}), as_json)


def resample(
    tensors: TensorFile,
    output: Output,
    like: Like = None,
    voxel_size: Annotated[float | None, typer.Option(metavar="MM", help="Make the voxels this large.")] = None,
    transform: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A 4×4 text matrix that moves the anatomy, in world RAS mm.")
    ] = None,
    metric: Metric = None,
    convention: Convention = None,
    to: To = None,
    mask: Mask = None,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Put tensors on another grid, and turn them with the anatomy."""
    job = Job([tensors, like, transform, mask], [output], plot, to)
    if like is None and voxel_size is None and transform is None:
        raise ValueError("Say what is to change, with --like, --voxel-size or --transform.")
    geometry, matrix = job.metric(metric), None if transform is None else _read_matrix(transform)
    from geodesica import imaging

    loaded = load_tensors(tensors, convention, mask)
    grid = loaded.field if like is None else read_grid(like)
    with progress_bars():
        result = imaging.resample(loaded.field, _refined(grid, voxel_size), matrix, metric=geometry)
    job.results |= {"voxels": int(result.mask.sum()), "shape": result.shape, "voxel_size": result.voxel_size}
    job.save_tensors(output, result, loaded.convention)
    line = f"The grid of {'×'.join(map(str, result.shape))} voxels holds {job.results['voxels']:,} tensors."
    job.finish([line], lambda draw: draw.field_figure({tensors.name: loaded.field, output.name: result}), as_json)


def interpolate(
    tensors: TensorFile,
    at: At = None,
    positions: Annotated[Path | None, typer.Option(metavar="FILE", help="A table of x y z, in world RAS mm.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Save a .csv table.")] = None,
    metric: Metric = None,
    convention: Convention = None,
    mask: Mask = None,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Print the tensors at positions between the voxels, in world RAS axes."""
    job = Job([tensors, positions, mask], [], plot)
    if output is not None:
        check_output_path(output, [".csv"], tensors, positions, mask)
    if positions is None and not at:
        raise ValueError("Say where to interpolate, with --at X,Y,Z or --positions FILE.")
    typed, geometry = parse_positions(at or []), job.metric(metric)
    import numpy as np

    from geodesica import imaging
    from geodesica.io.tensor_table import COLUMNS, read_positions, tensor_rows, write_tensor_table

    places = np.vstack(typed if positions is None else [*typed, read_positions(positions)])
    field = load_tensors(tensors, convention, mask).field
    with progress_bars():
        values = imaging.interpolate(field, places, metric=geometry)
    found = np.isfinite(values[:, 0, 0])
    if not found.any():
        raise ValueError(f"No position lies among the tensors of {tensors}. Give world RAS mm, not voxel indices.")
    if not found.all():
        complain("Note", f"{np.sum(~found):,} of the positions lie outside the tensors, and get none.")
    job.results |= {"positions": places, "tensors": [v if ok else None for v, ok in zip(values, found, strict=True)]}
    job.save(output, lambda draft: write_tensor_table(places, values, draft))
    rows = [[f"{value:.3g}" for value in row] for row in tensor_rows(places, values)[:_ROWS_SHOWN]]
    more = [f"and {len(places) - len(rows):,} more (--output saves them all)"] if len(places) > len(rows) else []
    job.finish([table(list(COLUMNS), rows), *more], lambda draw: draw.tensors_figure(values, tensors.name), as_json)


def extrapolate(
    sources: Annotated[
        Path, typer.Argument(help="A table of x y z xx xy xz yy yz zz in world RAS, or a tensor image with gaps.")
    ],
    output: Output,
    like: Like = None,
    mask: Annotated[Path | None, typer.Option(metavar="FILE", help="Fill only where this image is not zero.")] = None,
    smoothness: Annotated[float | None, typer.Option(help="Only attach the field to the sources, with this λ.")] = None,
    sigma: Annotated[float | None, typer.Option(metavar="MM", help="Only attach it, over this reach.")] = None,
    metric: Metric = None,
    convention: Convention = None,
    to: To = None,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Fill a grid with tensors, by diffusion from sparse ones."""
    job = Job([sources, like, mask], [output], plot, to)
    geometry = job.metric(metric)
    import numpy as np

    from geodesica import imaging
    from geodesica.io import read_image
    from geodesica.io.tensor_table import read_tensor_table

    if sources.name.lower().endswith((*IMAGE_SUFFIXES, ".nhdr", ".mih")):
        field, convention = load_tensors(sources, convention)
        places, values = field.to_world(np.argwhere(field.mask)), field.values[field.mask]
    elif like or mask:
        (places, values), convention = read_tensor_table(sources), None
    else:
        raise ValueError("A table has no grid. Name an image that has one, with --like or --mask.")
    grid = read_grid(like or mask or sources)
    if mask is not None:
        grid = imaging.Field(grid.values, grid.affine, grid.check_volume(read_image(mask), str(mask)))
    with progress_bars():
        result = imaging.extrapolate(places, values, grid, metric=geometry, smoothness=smoothness, sigma=sigma)
    job.results |= {"sources": len(places), "voxels": int(result.mask.sum())}
    job.save_tensors(output, result, convention)
    line = f"Filled {job.results['voxels']:,} voxels from {len(places):,} tensors."
    job.finish([line], lambda draw: draw.field_figure(result, output.name), as_json)


def _read_matrix(path: Path) -> "Array":
    from geodesica.io.table import parse_table, read_lines

    foreign = path.suffix.lower() in (".mat", ".tfm")
    matrix = None if foreign else parse_table(read_lines(path), path).values
    if matrix is None or matrix.shape != (4, 4):
        cause = "is FLIRT's or ITK's, whose axes are not the world's" if foreign else "is not four rows of four numbers"
        raise ValueError(f"{path} {cause}. Give a text file with the 4×4 matrix from source to target in RAS mm.")
    return matrix


def _refined(grid: "Field", voxel_size: float | None) -> "Field":
    """A grid with the same centre and directions that covers this one."""
    if voxel_size is None:
        return grid
    import numpy as np

    from geodesica.imaging import Field
    from geodesica.manifolds.arrays import positive_number

    scales = positive_number(voxel_size, "--voxel-size") / grid.voxel_size
    counts = np.maximum(np.ceil(grid.shape / scales - 1e-3), 1)
    if math.prod(counts.tolist()) > MOST_VOXELS:
        raise ValueError(
            f"Voxels of {voxel_size:g} mm would be more than the {MOST_VOXELS:,} allowed. Use larger ones."
        )
    indices = np.diag([*scales, 1])
    indices[:3, 3] = (np.subtract(grid.shape, 1) - scales * (counts - 1)) / 2
    return Field(np.zeros(counts.astype(int)), grid.affine @ indices)
