"""Tensor files on the command line: the arguments, loading and saving that every `dti` command shares."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from geodesica.cli.output import check_output_path, complain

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
