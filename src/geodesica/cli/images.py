"""Images on the command line: the options, loading and saving that all commands on them share."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from geodesica.cli.job import Job
from geodesica.cli.options import MATRIX_METRICS, argument, file_option, name_option
from geodesica.cli.output import complain

if TYPE_CHECKING:
    from geodesica._typing import Array
    from geodesica.imaging import Field
    from geodesica.metrics import RiemannianMetric

_SUFFIXES = (".nii", ".nii.gz", ".nrrd", ".mif", ".mif.gz")
VOLUME_SUFFIXES = (*_SUFFIXES, ".mgh", ".mgz")
TENSOR_SUFFIXES = (*_SUFFIXES, ".zarr")
SAVE_TENSORS = "Save the tensors: .nii, .nii.gz, .nrrd, .mif or .zarr."

TensorFile = Annotated[Path, argument("TENSORS", "A tensor image: NIfTI, NRRD, .mif or .zarr.")]
Output = Annotated[Path, argument("OUTPUT", SAVE_TENSORS)]
Convention = Annotated[
    str | None, name_option("The input's convention, if not in its header: ants, fsl, mrtrix, dipy or dtitk.")
]
To = Annotated[
    str | None,
    name_option(
        "The convention for NIfTI tensors: ants, fsl, mrtrix, dipy or dtitk. By default as the input, or else ants."
    ),
]
Mask = Annotated[Path | None, file_option("Use only the voxels where this image is not zero.")]
Like = Annotated[Path | None, file_option("Any image whose grid the result takes.")]
Metric = Annotated[str | None, name_option(f"One of {MATRIX_METRICS}")]


class Loaded(NamedTuple):
    field: "Field"
    convention: str | None
    """The one that the file follows, or None for NRRD and Zarr."""

    @property
    def counts(self) -> dict[str, Any]:
        return {"voxels": int(self.field.mask.sum()), "invalid": self.field.n_invalid}


class ImageJob(Job):
    """A job that reads or saves images."""

    def __init__(self, inputs: Iterable[Path | None], plot: Path | None, as_json: bool) -> None:
        from geodesica.io.images import detached_data

        given = list(filter(None, inputs))
        super().__init__([*given, *(file for path in given for file in detached_data(path))], plot, as_json)

    def metric(self, name: str | None) -> "RiemannianMetric":
        from geodesica.cli.metric_names import choose_metric
        from geodesica.manifolds import SPD

        self.results["metric"], metric = choose_metric(name, SPD(3), None)
        return metric

    def claim_volumes(self, *paths: Path | None) -> None:
        self.claim(VOLUME_SUFFIXES, *paths)

    def claim_tensors(self, path: Path, to: str | None) -> None:
        from geodesica.io.tensors import convention_to_write

        self.claim(TENSOR_SUFFIXES, path)
        convention_to_write(path, to)

    def save_volume(self, path: Path | None, volume: "Array", like: "Field") -> None:
        from geodesica.imaging import Field
        from geodesica.io import write_image

        self.save(path, lambda draft: write_image(Field(volume, like.affine), draft))

    def save_tensors(self, path: Path, field: "Field", to: str | None, inherited: str | None = None) -> dict[str, str]:
        """In the convention `to`, or else in the input's where the format allows. Returns entries for `--json`."""
        from geodesica.io.tensors import convention_to_write, write_tensors

        convention = convention_to_write(path, to or (inherited if convention_to_write(path, None) == "ants" else None))
        name = convention or path.suffix[1:].lower()
        self.save(path, lambda draft: write_tensors(field, draft, convention), name)
        return {"output": str(path), "convention": name}


def is_image(path: Path) -> bool:
    """Of a pair, only the header counts."""
    from geodesica.io.images import READ_SUFFIXES

    name = path.name.lower()
    return name.endswith((*READ_SUFFIXES, ".zarr")) and not name.endswith((".img", ".img.gz"))


def load_tensors(path: Path, convention: str | None, mask: Path | None = None) -> Loaded:
    """Read a tensor image, and say on standard error how many voxels were left out."""
    from geodesica.io import read_image
    from geodesica.io.tensors import read_tensors_and_convention

    try:
        field, convention = read_tensors_and_convention(path, convention, None if mask is None else read_image(mask))
    except ValueError as error:
        if "Give the convention" not in str(error):
            raise
        raise ValueError(f"{error} On the command line, use --convention.") from None
    count_tensors(field, path, mask)
    if field.n_invalid:
        complain("Note", f"{field.n_invalid:,} voxels of {path} are not positive definite or not finite: left out.")
    return Loaded(field, convention)


def count_tensors(field: "Field", path: Path, mask: Path | None) -> int:
    """Refuses a field that has none."""
    if not (count := int(field.mask.sum())):
        raise ValueError(f"{path} has no positive-definite tensor" + (f" inside {mask}." if mask else "."))
    return count


def masked(field: "Field", mask: Path | None) -> "Field":
    """The field where an image on its grid is not zero."""
    from geodesica.imaging import Field
    from geodesica.io import read_image

    return field if mask is None else Field(field.values, field.affine, field.check_volume(read_image(mask), str(mask)))


def bright_points(field: "Field") -> "Array":
    """Some world positions of what an image shows."""
    import numpy as np

    bright = np.flatnonzero(field.mask & (field.values > field.values.mean(where=field.mask)))
    return field.to_world(np.column_stack(np.unravel_index(bright[:: len(bright) // 10_000 + 1], field.shape)))


def read_grid(path: Path) -> "Field":
    from geodesica.io import tensors

    return tensors.read_grid(path)
