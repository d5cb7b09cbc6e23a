"""`geodesica dti fit` and `convert`."""

from pathlib import Path
from typing import Annotated

import typer

from geodesica.cli.dti_files import Convention, Loaded, Mask, Output, TensorFile, To, load_tensors
from geodesica.cli.dti_job import Job
from geodesica.cli.options import Json, Plot
from geodesica.cli.output import progress_bars


def fit(
    scan: Annotated[Path, typer.Argument(metavar="DWI", help="A diffusion-weighted scan: NIfTI, NRRD or .mif.")],
    output: Output,
    bvals: Annotated[Path | None, typer.Option(metavar="FILE", help="By default the .bval beside the scan.")] = None,
    bvecs: Annotated[Path | None, typer.Option(metavar="FILE", help="By default the .bvec beside the scan.")] = None,
    mask: Mask = None,
    robust: Annotated[bool, typer.Option("--robust", help="Leave out spoilt volumes, slices and values.")] = False,
    to: Annotated[
        str | None, typer.Option(metavar="NAME", help="The convention of a NIfTI output: ants, fsl, mrtrix or dipy.")
    ] = None,
    s0: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the fitted unweighted signal.")] = None,
    residuals: Annotated[Path | None, typer.Option(metavar="FILE", help="Save measured minus fitted signal.")] = None,
    flagged: Annotated[Path | None, typer.Option(metavar="FILE", help="Save where an eigenvalue was raised.")] = None,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Fit positive tensors to a diffusion-weighted scan."""
    job = Job([scan, bvals, bvecs, mask], [output, s0, residuals, flagged], plot, to)
    from geodesica.imaging import fit_tensors
    from geodesica.io import read_dwi, read_image

    dwi = read_dwi(scan, bvals, bvecs)
    with progress_bars():
        field = fit_tensors(dwi, None if mask is None else read_image(mask), robust)
    results = job.results
    results |= Loaded(field, None).counts | {"flagged": int(field.flagged.sum())}
    job.save_tensors(output, field, None)
    job.save_volume(s0, field.s0, field)
    job.save_volume(flagged, field.flagged, field)
    if residuals is not None:
        job.save_volume(residuals, field.residuals(dwi), field)
    lines = [
        f"Fitted {results['voxels']:,} voxels, of which {results['flagged']:,} needed the positivity constraint. "
        f"{results['invalid']:,} had too little signal, or values that are not finite."
    ]
    if mask is None:
        lines.append("Without --mask, background noise is fitted too.")
    if robust:
        slices = {str(volume): int(count) for volume, count in enumerate(field.spoilt.sum(axis=0)) if count}
        results["spoilt_slices"] = slices
        lines += [f"Volume {volume} is spoilt in {n} of {field.shape[2]} slices." for volume, n in slices.items()]
    job.finish(lines, lambda draw: draw.field_figure({scan.name: field}), as_json)


def convert(
    tensors: TensorFile,
    output: Output,
    convention: Convention = None,
    to: To = None,
    mask: Mask = None,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Save tensors in another program's format, component order and axes."""
    job = Job([tensors, mask], [output], plot, to)
    loaded = load_tensors(tensors, convention, mask)
    job.results |= loaded.counts
    job.save_tensors(output, loaded.field, loaded.convention)
    line = f"Read {loaded.counts['voxels']:,} tensors ({loaded.convention or 'nrrd'})."
    job.finish([line], lambda draw: draw.field_figure({tensors.name: loaded.field}), as_json)
