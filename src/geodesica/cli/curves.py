"""`geodesica curves`."""

from pathlib import Path
from typing import Annotated

import typer

from geodesica.cli.images import ImageJob, To, masked, read_grid
from geodesica.cli.options import Json, Plot, argument, file_option, output_option
from geodesica.cli.output import progress_bars
from geodesica.cli.positions import parse_triple


def curves(
    files: Annotated[
        list[Path],
        argument("FILES", "Curves (.trk, .tck, .trx, .mrk.json, .fcsv, .csv), or a folder for each subject."),
    ],
    points: Annotated[int, typer.Option(min=2, max=10_000, metavar="N", help="Points on each mean curve.")] = 50,
    align: Annotated[bool, typer.Option("--align", help="First move each subject rigidly onto the others.")] = False,
    subjects: Annotated[bool, typer.Option("--subjects", help="Each file is a subject, whatever its folder.")] = False,
    keep: Annotated[int | None, typer.Option(metavar="N", help="Tensors to keep in all. By default a fifth.")] = None,
    pair: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A:B", help="Two families to mirror. Repeat it for more. By default those named left and right."
        ),
    ] = None,
    normal: Annotated[str, typer.Option(metavar="X,Y,Z", help="The normal of the mirror plane.")] = "1,0,0",
    through: Annotated[str, typer.Option(metavar="X,Y,Z", help="A point on the mirror plane.")] = "0,0,0",
    volume: Annotated[Path | None, file_option("Extrapolate the tensors, and save them as an image.")] = None,
    mask: Annotated[Path | None, file_option("Fill the voxels where this image is not zero.")] = None,
    voxel_size: Annotated[
        float | None, typer.Option(metavar="MM", help="Or fill a box round the curves with such voxels.")
    ] = None,
    to: To = None,
    held_out: Annotated[
        bool, typer.Option(help="Give the volume's error, by extrapolating again without each family in turn.")
    ] = True,
    output: Annotated[Path | None, output_option("Save the means and tensors: .csv.")] = None,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Find the mean of each family of curves and the covariance along it; compress, mirror and extrapolate those."""
    if volume is None and (mask, voxel_size, to) != (None, None, None):
        raise ValueError("--mask, --voxel-size and --to describe the extrapolated image. Name it with --volume FILE.")
    if mask is not None and voxel_size is not None:
        raise ValueError("--mask brings its own voxels. Leave out --voxel-size.")
    plane = parse_triple(normal, "--normal"), parse_triple(through, "--through")
    from geodesica.io.curves import curve_files, read_study

    inputs = curve_files(files)
    job = ImageJob([*inputs, mask], plot, as_json)
    job.claim([".csv"], output)
    if volume is not None:
        job.claim_tensors(volume, to)
    from geodesica.cli import curve_study
    from geodesica.curves import extrapolate_curves, grid_around, leave_one_curve_out

    with progress_bars():
        study = read_study(inputs, files_are_subjects=subjects)
        like = None if mask is None else masked(read_grid(mask), mask)
        pairs = curve_study.mirror_pairs(pair, [name for subject in study.values() for name in subject])
        fits = curve_study.fit(study, points, align)
        job.results |= {"subjects": len(study), "aligned": align} | curve_study.measure(fits, keep, pairs, *plane)
        if volume is not None:
            like = like or grid_around(fits, voxel_size)
            field = extrapolate_curves(fits, like)
            errors = leave_one_curve_out(fits, like) if held_out and len(fits) > 1 else None
            job.results["volume"] = job.save_tensors(volume, field, to) | curve_study.describe_held_out(fits, errors)
    job.save(output, lambda draft: curve_study.save_table(job.results, draft))
    title = files[0].name if len(files) == 1 else ""
    job.finish(curve_study.describe(job.results), lambda draw: draw.curves_figure(fits, title))
