"""`geodesica dti fit` and `convert`."""

from pathlib import Path
from typing import Annotated

import typer

from geodesica.cli.images import Convention, ImageJob, Loaded, Mask, Output, TensorFile, To, load_tensors
from geodesica.cli.options import Json, Plot, argument, file_option
from geodesica.cli.output import progress_bars


def fit(
    scan: Annotated[Path, argument("DWI", "A diffusion-weighted scan: NIfTI, NRRD, .mif or .mgz.")],
    output: Output,
    bvals: Annotated[Path | None, file_option("The b-values. By default the .bval beside the scan.")] = None,
    bvecs: Annotated[
        Path | None, file_option("The directions, or an MRtrix .b file. By default the .bvec beside the scan.")
    ] = None,
    robust: Annotated[bool, typer.Option("--robust", help="Leave out spoilt volumes, slices and values.")] = False,
    s0: Annotated[Path | None, file_option("Save the fitted unweighted signal.")] = None,
    residuals: Annotated[Path | None, file_option("Save measured minus fitted signal.")] = None,
    flagged: Annotated[Path | None, file_option("Save where an eigenvalue was raised.")] = None,
    to: To = None,
    mask: Mask = None,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Fit positive tensors to a diffusion-weighted scan."""
    job = ImageJob([scan, bvals, bvecs, mask], plot, as_json)
    job.claim_tensors(output, to)
    job.claim_volumes(s0, residuals, flagged)
    from geodesica.imaging import fit_tensors
    from geodesica.io import read_dwi, read_image

    with progress_bars():
        dwi = read_dwi(scan, bvals, bvecs)
        field = fit_tensors(dwi, None if mask is None else read_image(mask), robust)
    results = job.results
    results |= Loaded(field, None).counts | {"flagged": int(field.flagged.sum())} | job.save_tensors(output, field, to)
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
    job.finish(lines, lambda draw: draw.field_figure(field, scan.name))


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
    job = ImageJob([tensors, mask], plot, as_json)
    job.claim_tensors(output, to)
    with progress_bars():
        field, written = loaded = load_tensors(tensors, convention, mask)
    job.results |= loaded.counts | job.save_tensors(output, field, to, written)
    line = f"Read {job.results['voxels']:,} tensors ({written or tensors.suffix[1:].lower()})."
    job.finish([line], lambda draw: draw.field_figure(field, tensors.name))
