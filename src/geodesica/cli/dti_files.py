"""Tensor files on the command line: `fit`, `convert`, and what every `dti` command shares."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from geodesica.cli.options import Json, Plot
from geodesica.cli.output import check_output_path, check_plot_path, complain, console, print_json, progress_bars

if TYPE_CHECKING:
    from geodesica.imaging import Field

IMAGE_SUFFIXES = (".nii", ".nii.gz", ".nrrd", ".mif", ".mif.gz")

TensorFile = Annotated[Path, typer.Argument(metavar="TENSORS", help="A tensor image: NIfTI, NRRD, .mif or .zarr.")]
Output = Annotated[Path, typer.Argument(metavar="OUTPUT", help="The file to save: .nii[.gz], .nrrd, .mif or .zarr.")]
Convention = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Who wrote the input, if its header does not say: fsl, mrtrix, ants or dipy."),
]
To = Annotated[
    str | None,
    typer.Option(
        "--to",
        metavar="NAME",
        help="The convention of a NIfTI output: fsl, mrtrix, ants or dipy. By default the input's, or else ants.",
    ),
]
Mask = Annotated[Path | None, typer.Option(metavar="FILE", help="Use only the voxels where this image is not zero.")]


class Loaded(NamedTuple):
    field: "Field"
    convention: str | None
    """The one that the file follows, or None for NRRD."""

    @property
    def counts(self) -> dict[str, Any]:
        return {"voxels": int(self.field.mask.sum()), "invalid": self.field.n_invalid}


def check_image_path(path: Path | None, *others: Path | None, to: str | None = None) -> None:
    """Refuse before the work is done. `others` are the command's inputs and its other outputs."""
    if path is not None:
        from geodesica.io.images import detached_data
        from geodesica.io.tensors import convention_to_write

        check_output_path(path, (*IMAGE_SUFFIXES, ".zarr"), *others, *map(detached_data, filter(None, others)))
        convention_to_write(path, to)


def load_tensors(path: Path, convention: str | None, mask: Path | None = None) -> Loaded:
    """Read a tensor image, and say on standard error how many voxels were left out."""
    from geodesica.io import read_image
    from geodesica.io.tensors import read_tensors_and_convention

    field, convention = read_tensors_and_convention(path, convention, None if mask is None else read_image(mask))
    if not field.mask.any():
        raise ValueError(f"{path} has no positive-definite tensor" + (f" inside {mask}." if mask else "."))
    if field.n_invalid:
        complain("Note", f"{field.n_invalid:,} voxels of {path} are not positive definite or not finite: left out.")
    return Loaded(field, convention)


def save_tensors(field: "Field", path: Path, to: str | None, inherited: str | None = None) -> dict[str, Any]:
    """Save in the convention `to`, or else in the input's where the format allows. Returns entries for `--json`."""
    from geodesica.io.tensors import convention_to_write, write_tensors

    convention = convention_to_write(path, to or (inherited if convention_to_write(path, None) == "ants" else None))
    write_tensors(field, path, convention)
    return {"output": str(path), "convention": convention or path.suffix[1:].lower()}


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
    inputs, extras = [scan, bvals, bvecs, mask], [s0, residuals, flagged]
    check_image_path(output, *inputs, to=to)
    for position, path in enumerate(extras):
        check_image_path(path, *inputs, output, *extras[:position])
    check_plot_path(plot, *inputs)
    from geodesica.imaging import Field, fit_tensors
    from geodesica.io import read_dwi, read_image, write_image

    dwi = read_dwi(scan, bvals, bvecs)
    with progress_bars():
        field = fit_tensors(dwi, None if mask is None else read_image(mask), robust)
    results = Loaded(field, None).counts | {"flagged": int(field.flagged.sum())} | save_tensors(field, output, to)
    for path, values in zip(extras, [field.s0, residuals and field.residuals(dwi), field.flagged], strict=True):
        if path is not None:
            write_image(Field(values, field.affine), path)  # type: ignore[arg-type]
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
    _finish(field, scan, results, lines, plot, as_json)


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
    check_image_path(output, tensors, mask, to=to)
    check_plot_path(plot, tensors, mask)
    loaded = load_tensors(tensors, convention, mask)
    results = loaded.counts | save_tensors(loaded.field, output, to, loaded.convention)
    lines = [f"Read {results['voxels']:,} tensors ({loaded.convention or 'nrrd'})."]
    _finish(loaded.field, tensors, results, lines, plot, as_json)


def _finish(
    field: "Field", source: Path, results: dict[str, Any], lines: list[str], plot: Path | None, as_json: bool
) -> None:
    if plot is not None:
        from geodesica.plot import field_figure, save_figure

        save_figure(field_figure({source.name: field}), plot)
    if as_json:
        print_json(results)
    else:
        console().print(*lines, f"Saved {results['output']} ({results['convention']}).", sep="\n")
