"""`geodesica dti fit` and `convert`."""

import re
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from geodesica.cli.images import Convention, ImageJob, Loaded, Mask, Output, TensorFile, To, load_tensors
from geodesica.cli.options import Json, Plot, argument, file_option
from geodesica.cli.output import progress_bars

if TYPE_CHECKING:
    from geodesica._typing import Array

_B_TOLERANCE = 1.05  # scanners record a shell of 1,000 as 990 to 1,010


def fit(
    scan: Annotated[Path, argument("DWI", "A diffusion-weighted scan: NIfTI, NRRD, .mif or .mgz.")],
    output: Output,
    bvals: Annotated[Path | None, file_option("The b-values. By default the .bval beside the scan.")] = None,
    bvecs: Annotated[
        Path | None, file_option("The directions, or an MRtrix .b file. By default the .bvec beside the scan.")
    ] = None,
    robust: Annotated[
        bool, typer.Option("--robust", help="Leave out outliers: corrupted volumes, slices and values.")
    ] = False,
    max_b: Annotated[
        float | None,
        typer.Option(metavar="B", help="Fit the volumes up to this b-value. By default, the lowest shells."),
    ] = None,
    volumes: Annotated[
        str | None, typer.Option(metavar="LIST", help="Fit only these volumes, counted from 0, such as 0-6,9,12-30.")
    ] = None,
    fix_gradients: Annotated[
        bool, typer.Option("--fix-gradients", help="Flip or swap the gradients' axes so that the fibres join up.")
    ] = False,
    keep_gradients: Annotated[
        bool, typer.Option("--keep-gradients", help="Fit the gradients as they are, even if their axes look wrong.")
    ] = False,
    s0: Annotated[Path | None, file_option("Save the fitted unweighted signal.")] = None,
    residuals: Annotated[Path | None, file_option("Save measured minus fitted signal.")] = None,
    flagged: Annotated[Path | None, file_option("Save where an eigenvalue was raised.")] = None,
    save_mask: Annotated[Path | None, file_option("Save which voxels were fitted.")] = None,
    to: To = None,
    mask: Annotated[Path | None, file_option("Fit where this image is not zero. By default, in the brain.")] = None,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Fit positive tensors to a diffusion-weighted scan."""
    job = ImageJob([scan, bvals, bvecs, mask], plot, as_json)
    job.claim_tensors(output, to)
    job.claim_volumes(s0, residuals, flagged, save_mask)
    if fix_gradients and keep_gradients:
        raise ValueError("Give either --fix-gradients or --keep-gradients, not both.")
    from geodesica.imaging import brain_mask, fit_tensors
    from geodesica.imaging.gradient_axes import judge_axes
    from geodesica.io import read_dwi, read_image

    with progress_bars():
        dwi = read_dwi(scan, bvals, bvecs)
        chosen, inside = _choose(dwi.bvals, max_b, volumes), brain_mask(dwi) if mask is None else read_image(mask)
        field = fit_tensors(dwi, inside, robust, volumes=chosen, check=not (fix_gradients or keep_gradients))
        verdict, fixed = judge_axes(field), False
        if fix_gradients and verdict.turn is not None:
            dwi, fixed = dwi.turned(verdict.turn), True
            field = fit_tensors(dwi, inside, robust, volumes=chosen, check=False)
    results = job.results
    results |= Loaded(field, None).counts | {"flagged": int(field.flagged.sum())} | job.save_tensors(output, field, to)
    job.save_volume(s0, field.s0, field)
    job.save_volume(flagged, field.flagged, field)
    job.save_volume(save_mask, field.mask, field)
    if residuals is not None:
        job.save_volume(residuals, field.residuals(dwi), field)
    lines = [
        f"Fitted {results['voxels']:,} voxels, of which {results['flagged']:,} needed the positivity constraint. "
        f"{results['invalid']:,} had too little signal, or values that are not finite."
    ]
    used, count = field.volumes, len(dwi.bvals)
    results |= {"volumes": used, "max_b": dwi.bvals[used].max(), "gradients": verdict.change or None, "fixed": fixed}
    which = f"all {count} volumes" if len(used) == count else f"{len(used)} of {count} volumes ({_ranges(used)})"
    lines.append(f"Used {which}, with b up to {results['max_b']:g}.")
    if chosen is None and len(used) < count:
        lines.append("One tensor does not describe the higher shells. To choose, use --max-b or --volumes.")
    if fixed:
        lines.append(f"Put the gradients right: {verdict.change}.")
    elif verdict.change:
        lines.append(f"The gradients were kept, but the fibres say that {verdict.change}. See --fix-gradients.")
    elif fix_gradients:
        lines.append("The gradients were kept: no other axes make the fibres join up clearly better.")
    if robust:
        slices = {str(volume): int(count) for volume, count in enumerate(field.spoilt.sum(axis=0)) if count}
        results["spoilt_slices"] = slices
        lines += [f"Volume {volume} is spoilt in {n} of {field.shape[2]} slices." for volume, n in slices.items()]
    job.finish(lines, lambda draw: draw.field_figure(field, scan.name))


def _choose(bvals: "Array", max_b: float | None, listed: str | None) -> "Array | None":
    """The volumes that both options allow, or None if neither is given."""
    import numpy as np

    if max_b is None and listed is None:
        return None
    chosen = np.full(len(bvals), listed is None)
    for part in [] if listed is None else listed.split(","):
        ends = re.fullmatch(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?", part)
        if not ends or not int(ends[1]) <= int(ends[2] or ends[1]) < len(bvals):
            raise ValueError(f"--volumes takes numbers and ranges within 0-{len(bvals) - 1}, not {part!r}.")
        chosen[int(ends[1]) : int(ends[2] or ends[1]) + 1] = True
    if max_b is not None:
        chosen &= bvals <= max_b * _B_TOLERANCE
        if not (bvals[chosen] > bvals.min()).any():
            raise ValueError(f"--max-b {max_b:g} leaves no weighted volume. The scan has b up to {bvals.max():g}.")
    return chosen


def _ranges(indices: "Array") -> str:
    """As --volumes takes them."""
    runs = [[index for _, index in run] for _, run in groupby(enumerate(indices), lambda pair: pair[1] - pair[0])]
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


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
