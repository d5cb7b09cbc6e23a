"""`geodesica dti maps` and `segment`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from geodesica.cli.dti_files import Convention, Mask, Output, TensorFile, load_tensors
from geodesica.cli.dti_job import At, Job, Metric, parse_positions
from geodesica.cli.options import Json, Plot
from geodesica.cli.output import progress_bars, table

if TYPE_CHECKING:
    from geodesica._typing import Array
    from geodesica.imaging import Field


def maps(
    tensors: TensorFile,
    fa: Annotated[Path | None, typer.Option(metavar="FILE", help="Save fractional anisotropy.")] = None,
    md: Annotated[Path | None, typer.Option(metavar="FILE", help="Save mean diffusivity.")] = None,
    color_fa: Annotated[Path | None, typer.Option(metavar="FILE", help="Save colour FA, as three volumes.")] = None,
    ga: Annotated[Path | None, typer.Option(metavar="FILE", help="Save geodesic anisotropy.")] = None,
    convention: Convention = None,
    mask: Mask = None,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Summarise and save maps of FA, MD, colour FA and geodesic anisotropy."""
    job = Job([tensors, mask], [fa, md, color_fa, ga], plot)
    import numpy as np

    from geodesica import imaging

    loaded = load_tensors(tensors, convention, mask)
    field, rows, volumes = loaded.field, [], {}
    job.results |= loaded.counts
    for key, name, function, path in [
        ("fa", "FA", imaging.fractional_anisotropy, fa),
        ("md", "MD", imaging.mean_diffusivity, md),
        (None, "Colour FA", imaging.color_fa, color_fa),
        ("ga", "Geodesic anisotropy", imaging.geodesic_anisotropy, ga),
    ]:
        volumes[name] = function(field)
        job.save_volume(path, volumes[name], field)
        if key is not None:
            values = volumes[name][field.mask]
            low, median, high = np.quantile(values, [0.05, 0.5, 0.95])
            job.results[key] = {"mean": values.mean(), "median": median, "p5": low, "p95": high}
            rows.append([name, *(f"{value:.3g}" for value in job.results[key].values())])
    summary = table([f"{loaded.counts['voxels']:,} voxels", "mean", "median", "5%", "95%"], rows, labelled=True)
    job.finish([summary], lambda draw: draw.maps_figure(field, volumes, tensors.name), as_json)


def segment(
    tensors: TensorFile,
    output: Output,
    seed: Annotated[Path | None, typer.Option(metavar="FILE", help="An image that is not zero in the seed.")] = None,
    at: At = None,
    radius: Annotated[float, typer.Option(min=0, metavar="MM", help="Also seed this far around each position.")] = 0,
    model: Annotated[str, typer.Option(metavar="NAME", help="The law of a region: gaussian or distance.")] = "gaussian",
    smoothness: Annotated[
        float | None, typer.Option(help="The cost of surface: by default 1.25, or 1.5 for distance. Raise it on leaks.")
    ] = None,
    metric: Metric = None,
    convention: Convention = None,
    mask: Mask = None,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Grow a structure from a seed, given as an image or as positions, and save its mask."""
    job = Job([tensors, seed, mask], [output], plot)
    if seed is None and not at:
        raise ValueError("Say where the structure is, with --seed FILE or --at X,Y,Z.")
    positions, geometry = parse_positions(at or []), job.metric(metric)
    import numpy as np

    from geodesica import imaging
    from geodesica.io import read_image

    field = load_tensors(tensors, convention, mask).field
    marked = np.zeros(field.shape, bool) if seed is None else field.check_volume(read_image(seed), str(seed))
    for position in positions:
        marked |= _ball(field, position, radius)
    law: Any = model.lower()
    with progress_bars():
        region = imaging.segment(field, marked, law, smoothness, metric=geometry)

    inside, size = field.values[region], int(region.sum())
    volume = size * abs(np.linalg.det(field.affine))
    fa, md = imaging.fractional_anisotropy(inside).mean(), imaging.mean_diffusivity(inside).mean()
    job.results |= {"model": law, "seed_voxels": int((marked & field.mask).sum()), "voxels": size, "volume": volume}
    job.results |= {"fa": fa, "md": md, "mean": geometry.mean(inside), "output": str(output)}
    job.save_volume(output, region, field)
    line = f"The region has {size:,} voxels ({volume:,.0f} mm³), with a mean FA of {fa:.3f} and MD of {md:.3g}."
    job.finish([line], lambda draw: draw.region_figure(field, region, tensors.name, seed=marked), as_json)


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
