"""Files of matrices, rotations or poses on the command line: the options and loading of `stats` and `compare`."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from geodesica.cli.options import name_option

if TYPE_CHECKING:
    from geodesica._typing import Array
    from geodesica.io import Dataset

FORMATS = "arrays (.npy, .npz), trajectories (TUM, KITTI, EuRoC, g2o) or tables of orientations"

Key = Annotated[str | None, name_option("The array to read from a .npz file.")]
Shrink = Annotated[float | None, typer.Option(metavar="AMOUNT", help="Shrink rank-deficient covariances, by 0.01 say.")]
CommonRange = Annotated[
    bool, typer.Option("--common-range", help="Project rank-deficient covariances onto their common range.")
]
SkipInvalid = Annotated[bool, typer.Option("--skip-invalid", help="Leave out and count invalid samples.")]


def load(path: Path, key: str | None, skip_invalid: bool, amount: float | None, common_range: bool) -> "Dataset":
    from geodesica.io import read_dataset
    from geodesica.manifolds import InvalidPointError, project_onto_range, shrink

    def repair(matrices: "Array") -> "Array":
        matrices = project_onto_range(matrices) if common_range else matrices
        return matrices if amount is None else shrink(matrices, amount)

    repairing = common_range or amount is not None
    try:
        return read_dataset(path, key=key, skip_invalid=skip_invalid, repair=repair if repairing else None)
    except InvalidPointError as error:
        options = "--shrink 0.01, --common-range or --skip-invalid" if "shrink" in error.cause else "--skip-invalid"
        raise ValueError(f"{error} On the command line, use {options}.") from None


def load_many(
    paths: list[Path], key: str | None, skip_invalid: bool, amount: float | None, common_range: bool, clustered: bool
) -> "Dataset":
    """In memory if there is one file, of moderate size, and no cluster. Otherwise in chunks."""
    from geodesica.io.arrays import MAX_BYTES

    first, suffix = paths[0], paths[0].suffix.lower()
    huge = suffix == ".npy" and first.stat().st_size > MAX_BYTES // 2
    if not (clustered or len(paths) > 1 or suffix == ".zarr" or (huge and not common_range and find_spec("dask"))):
        return load(first, key, skip_invalid, amount, common_range)
    if common_range:
        raise ValueError("--common-range needs the matrices in memory, from one file. Use --shrink instead.")
    from geodesica.io.chunked_dataset import open_dataset

    return open_dataset(paths, key=key, skip_invalid=skip_invalid, amount=amount)


@contextmanager
def naming_files(paths: list[Path], key: str | None) -> Iterator[None]:
    """Samples that come in chunks are checked during the work. Say where a bad one lies."""
    from geodesica.manifolds import InvalidPointError

    try:
        yield
    except InvalidPointError as error:
        if error.name not in ("X", "points") or not error.index:
            raise
        place = str(paths[0])
        if len(paths) > 1:
            from geodesica.io.chunked_dataset import locate_sample

            path, index = locate_sample(paths, key, error.index[0])
            place = f"all files, which is sample {index} of {path},"
        options = "--shrink 0.01 or --skip-invalid" if "shrink" in error.cause else "--skip-invalid"
        raise ValueError(
            f"Sample {error.index[0]} of {place} {error.cause} On the command line, use {options}."
        ) from None
