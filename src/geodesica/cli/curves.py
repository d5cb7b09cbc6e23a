"""The `curves` command."""

from pathlib import Path
from typing import Annotated

import typer

from geodesica.cli.dti_files import check_image_path, save_tensors
from geodesica.cli.options import Json, Plot
from geodesica.cli.output import check_output_path, check_plot_path, print_json, progress_bars

Triple = tuple[float, float, float]


def curves(
    files: Annotated[
        list[Path],
        typer.Argument(help="Curves (.trk, .tck, .mrk.json, .fcsv, .csv), or folders of them, one for each subject."),
    ],
    points: Annotated[int, typer.Option(min=2, max=10_000, help="Points on each mean curve.")] = 50,
    align: Annotated[bool, typer.Option("--align", help="First move each subject rigidly onto the others.")] = False,
    subjects: Annotated[bool, typer.Option("--subjects", help="Each file is a subject, whatever its folder.")] = False,
    keep: Annotated[int | None, typer.Option(metavar="N", help="Tensors to keep in all. By default a fifth.")] = None,
    pair: Annotated[
        list[str] | None,
        typer.Option(metavar="A:B", help="Two families to mirror. Repeat it; by default those named left and right."),
    ] = None,
    normal: Annotated[Triple, typer.Option(metavar="X Y Z", help="The normal of the mirror plane.")] = (1, 0, 0),
    through: Annotated[Triple, typer.Option(metavar="X Y Z", help="A point on the mirror plane.")] = (0, 0, 0),
    volume: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Extrapolate, and save the tensor image: .nii[.gz], .nrrd or .mif."),
    ] = None,
    mask: Annotated[Path | None, typer.Option(metavar="FILE", help="Fill this image where it is not zero.")] = None,
    voxel_size: Annotated[float | None, typer.Option(help="Or fill a box round the curves with such voxels.")] = None,
    to: Annotated[
        str | None, typer.Option(metavar="NAME", help="The convention of a NIfTI volume: ants, fsl, mrtrix or dipy.")
    ] = None,
    held_out: Annotated[
        bool, typer.Option(help="Give the volume's error, by extrapolating again without each family in turn.")
    ] = True,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the means and tensors as .csv.")] = None,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Find the mean of each family of curves and the covariance along it; compress, mirror and extrapolate those."""
    if volume is None and (mask, voxel_size, to) != (None, None, None):
        raise ValueError("--mask, --voxel-size and --to describe the extrapolated image. Name it with --volume FILE.")
    if mask is not None and voxel_size is not None:
        raise ValueError("--mask brings its own voxels. Leave out --voxel-size.")
    from geodesica.cli import curve_study
    from geodesica.curves import extrapolate_curves, grid_around, leave_one_curve_out
    from geodesica.imaging import Field
    from geodesica.io import read_image, read_study
    from geodesica.io.curves import curve_files

    inputs = curve_files(files)
    check_image_path(volume, *inputs, mask, to=to)
    check_plot_path(plot, *inputs)
    if output is not None:
        check_output_path(output, [".csv"], *inputs)
    study, like = read_study(inputs, files_are_subjects=subjects), None
    if mask is not None:
        image = read_image(mask)
        like = Field(image.values, image.affine, image.check_volume(image, str(mask)))
    pairs = curve_study.mirror_pairs(pair, [name for subject in study.values() for name in subject])
    with progress_bars():
        fits = curve_study.fit(study, points, align)
        results = {"subjects": len(study), "aligned": align} | curve_study.measure(fits, keep, pairs, normal, through)
        if volume is not None:
            like = like or grid_around(fits, voxel_size)
            field = extrapolate_curves(fits, like)
            errors = leave_one_curve_out(fits, like) if held_out and len(fits) > 1 else None
            results["volume"] = save_tensors(field, volume, to) | curve_study.describe_held_out(fits, errors)
    if output is not None:
        curve_study.save_table(results, output)
    if plot is not None:
        from geodesica.plot import curves_figure, save_figure

        save_figure(curves_figure(fits, files[0].name if len(files) == 1 else ""), plot)
    if as_json:
        print_json(results)
    else:
        curve_study.show(results)
