"""`geodesica dti filter`."""

import math
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from geodesica.cli.cluster import Scheduler, Workers, cluster
from geodesica.cli.images import Convention, ImageJob, Mask, Metric, Output, TensorFile, To, count_tensors, load_tensors
from geodesica.cli.options import Json, Plot, name_option
from geodesica.cli.output import progress_bars

if TYPE_CHECKING:
    from geodesica.imaging import Field


class Method(StrEnum):
    anisotropic = "anisotropic"
    gaussian = "gaussian"
    harmonic = "harmonic"


def filter_tensors(
    tensors: TensorFile,
    output: Output,
    method: Annotated[
        Method | None, name_option("anisotropic (the default; it keeps edges), gaussian (with --sigma) or harmonic.")
    ] = None,
    sigma: Annotated[float | None, typer.Option(metavar="MM", help="Gaussian: its width. By default a voxel.")] = None,
    truncate: Annotated[
        float | None, typer.Option(metavar="SIGMAS", help="Gaussian: where its kernel ends. By default 3.")
    ] = None,
    time: Annotated[
        float | None, typer.Option(metavar="MM²", help="Harmonic, anisotropic: how long to diffuse, or sigma²/2.")
    ] = None,
    edge_scale: Annotated[
        float | None,
        typer.Option(metavar="DISTANCE", help="Anisotropic: what makes an edge. By default, from the noise."),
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
    job = ImageJob([tensors, mask], plot, as_json)
    job.claim_tensors(output, to)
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
            job.results["voxels"] = count_tensors(field, tensors, mask)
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
        job.results |= job.save_tensors(output, result, to, written)
        job.finish([line], lambda draw: draw.field_figure({"before": field, "after": result}, tensors.name))
