"""Files of points on the command line: the options and loading of `stats`, `compare`, `classify` and `test`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from geodesica.cli.options import name_option

if TYPE_CHECKING:
    from geodesica._typing import Array
    from geodesica.io import Dataset
    from geodesica.io.spaces import Expected

FORMATS = "arrays (.npy, .npz), trajectories (TUM, KITTI, EuRoC, g2o), tables, or a list of landmark files"

ManifoldName = Annotated[
    str | None,
    name_option(
        "The space of the points: spd, hpd, fixed-rank-psd, correlation, so, se, grassmann, stiefel, kendall-shapes, "
        "euclidean-space, sphere, torus, simplex, hyperboloid or poincare-ball. "
        "Covariances, rotations and poses in 3D, Slicer's landmarks and TPS files need none."
    ),
]
Project = Annotated[bool, typer.Option("--project", help="Take the nearest point of the --manifold for each sample.")]
Key = Annotated[str | None, name_option("The array to read from a .npz file, or the columns of a table of vectors.")]
Shrink = Annotated[float | None, typer.Option(metavar="AMOUNT", help="Shrink rank-deficient covariances, by 0.01 say.")]
CommonRange = Annotated[
    bool, typer.Option("--common-range", help="Project rank-deficient covariances onto their common range.")
]
SkipInvalid = Annotated[bool, typer.Option("--skip-invalid", help="Leave out and count invalid samples.")]


@dataclass
class Source:
    """The files that a command was given, and the options that say how to read them."""

    files: list[Path]
    manifold: str | None
    project: bool
    key: str | None
    skip_invalid: bool
    shrink: float | None
    common_range: bool

    @cached_property
    def paths(self) -> list[Path]:
        """With the files that a list names in its place."""
        from geodesica.io.file_lists import expand_list

        return [path for file in self.files for path in expand_list(file)]

    @cached_property
    def _expected(self) -> "Expected | None":
        """None if the samples are to be recognised."""
        from geodesica.cli.spaces import choose_space

        are_landmarks = all(path.name.lower().endswith((".fcsv", ".mrk.json", ".tps")) for path in self.paths)
        if self.manifold is not None or are_landmarks:
            return choose_space("kendall-shapes" if self.manifold is None else self.manifold, self.project)
        if self.project:
            raise ValueError("--project needs a space to project onto. Name it with --manifold.")
        return None

    def load(self) -> "Dataset":
        """In memory."""
        from geodesica.io import read_dataset
        from geodesica.io.spaces import read_named
        from geodesica.manifolds import SPD, InvalidPointError

        if self.common_range and self._expected is not None and self._expected.kind is not SPD:
            raise ValueError("--common-range applies to covariances. For correlations, use --shrink.")
        repair = self._repaired if self.common_range or self.shrink is not None else None
        try:
            if self._expected is not None:
                return read_named(self.paths, self._expected, self.key, self.skip_invalid, repair)
            if len(self.paths) > 1:
                raise ValueError(
                    f"{self.files[0]} lists several files, but this command reads one. Join their samples."
                )
            return read_dataset(self.paths[0], key=self.key, skip_invalid=self.skip_invalid, repair=repair)
        except InvalidPointError as error:
            raise ValueError(f"{error} {self._remedies(error.cause, in_memory=True)}") from None

    def open(self, clustered: bool) -> "Dataset":
        """In memory if there is one file, of moderate size, and no cluster, or they are text. Otherwise in chunks."""
        from geodesica.io.arrays import MAX_BYTES, is_array_file

        first, suffix = self.paths[0], self.paths[0].suffix.lower()
        huge = (
            suffix == ".npy" and first.stat().st_size > MAX_BYTES // 2 and not self.common_range and find_spec("dask")
        )
        is_text = self._expected is not None and suffix != ".zarr" and not is_array_file(first)
        if is_text or not (clustered or len(self.paths) > 1 or suffix == ".zarr" or huge):
            return self.load()
        if self.common_range:
            raise ValueError("--common-range needs the matrices in memory, from one file. Use --shrink instead.")
        from geodesica.io.chunked_dataset import open_dataset

        return open_dataset(
            self.paths, key=self.key, skip_invalid=self.skip_invalid, amount=self.shrink, expected=self._expected
        )

    def _repaired(self, matrices: "Array") -> "Array":
        from geodesica.manifolds import project_onto_range, shrink

        matrices = project_onto_range(matrices) if self.common_range else matrices
        return matrices if self.shrink is None else shrink(matrices, self.shrink)

    def _remedies(self, cause: str, *, in_memory: bool) -> str:
        offered = {
            "--shrink 0.01": "shrink" in cause,
            "--common-range": "project_onto_range" in cause and in_memory,
            "--project": "projection" in cause and "degrees" not in cause and self.manifold and not self.project,
        }
        options = ", ".join(option for option, helps in offered.items() if helps)
        return f"On the command line, use {options + ' or ' if options else ''}--skip-invalid."

    @contextmanager
    def naming_files(self) -> Iterator[None]:
        """Samples that come in chunks are checked during the work. Say where a bad one lies."""
        from geodesica.manifolds import InvalidPointError

        try:
            yield
        except InvalidPointError as error:
            if error.name not in ("X", "points") or not error.index:
                raise
            place = str(self.paths[0])
            if len(self.paths) > 1:
                from geodesica.io.chunked_dataset import locate_sample

                path, index = locate_sample(self.paths, self.key, error.index[0], self._expected)
                place = f"all files, which is sample {index} of {path},"
            remedies = self._remedies(error.cause, in_memory=False)
            raise ValueError(f"Sample {error.index[0]} of {place} {error.cause} {remedies}") from None


def read_column(source: str, file: Path, data: "Dataset") -> "Array":
    """The label or group of each sample that was kept."""
    from geodesica.io.labels import read_labels
    from geodesica.learning._base.labels import is_missing

    values = read_labels(source, file, len(data.points) + data.skipped)[data.indices]
    if (missing := is_missing(values)).any():
        sample = data.indices[missing.argmax()]
        raise ValueError(f"{source} has no value for sample {sample}, counted from 0. Fill it in.")
    return values


def column_files(*sources: str | None) -> list[Path]:
    """The files that options of the form FILE or FILE:COLUMN may name, which no output may replace."""
    return [Path(name) for source in filter(None, sources) for name in (source, source.rpartition(":")[0]) if name]
