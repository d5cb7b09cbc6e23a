"""Points of a space that is named, since their values do not tell it: from arrays, tables and landmark files."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from geodesica._typing import Array
from geodesica.io.arrays import Entry, as_transforms, is_array_file, list_arrays, read_stack
from geodesica.io.cells import names_in
from geodesica.io.dataset import Dataset, read_dataset, valid_dataset
from geodesica.io.specimens import read_specimens
from geodesica.io.table import read_table
from geodesica.manifolds import SE, SE3, SO, InvalidPointError, KendallShapes, Manifold


class Expected(NamedTuple):
    """What a reader is told of the samples."""

    kind: type[Manifold]
    point_shape: str
    """Such as "n, p"."""
    sized: Callable[[Array], Manifold]
    """Their manifold, from some of them."""
    project: bool
    """Whether each stands for the nearest point."""

    @property
    def ndim(self) -> int:
        return self.point_shape.count(",") + 1

    def choose(self, path: Path, entries: Mapping[str, Entry], key: str | None) -> str:
        """The array of a file that holds them."""
        contents = ", ".join(f"{name} {entry}".strip() for name, entry in entries.items()) or "nothing"
        if key is not None and key not in entries:
            raise ValueError(f"{path} has no array named {key!r}. It holds {contents}.")
        kinds = "iufc" if self.kind.is_complex else "iuf"
        names = [name for name, entry in entries.items() if entry.holds(self.ndim, kinds) and key in (None, name)]
        if not names:
            numbers = "numbers" if self.kind.is_complex else "real numbers"
            raise ValueError(f"{path} holds {contents}, but these points are {numbers} (N, {self.point_shape}).")
        if len(names) > 1:
            raise ValueError(f"{path} has several arrays that could be the points: {contents}. Name one with --key.")
        return names[0]


def projected(points: Array, manifold: Manifold) -> Array:
    """The nearest points. A sample that has none stays as it is, to be named or skipped."""
    with suppress(ValueError):
        return manifold.projection(points)
    if len(points) < 2:
        return points.astype(np.result_type(points, float))
    return np.concatenate([projected(half, manifold) for half in np.array_split(points, 2)])


def read_named(
    paths: Sequence[Path],
    expected: Expected,
    key: str | None = None,
    skip_invalid: bool = False,
    repair: Callable[[Array], Array] | None = None,
) -> Dataset:
    """`read_dataset`, for one file of samples or several of landmarks."""
    path, lines, specimens = paths[0], None, None
    if expected.kind is KendallShapes and not is_array_file(path):
        specimens = read_specimens(paths)
        points, source = specimens.points, f"{len(paths):,} landmark files" if len(paths) > 1 else "landmarks"
        lines = np.array(specimens.lines) if len(paths) == 1 else None
    elif len(paths) > 1:
        raise ValueError(f"{path} is one of several files, but the samples must be in one here. Join them.")
    elif is_array_file(path):
        points, source = read_samples(path, key, expected)
    elif expected.ndim == 1:
        points, source, lines = read_vectors(path, key)
    elif expected.kind in (SO, SE):
        data = read_dataset(path, key=key, skip_invalid=skip_invalid, repair=repair)
        if isinstance(data.manifold, SE3) != (expected.kind is SE):
            raise ValueError(f"{path} holds points of {data.manifold!r}. Leave out --manifold.")
        return data._replace(manifold=expected.sized(data.points))
    else:
        raise ValueError(f"{path} is no .npy or .npz file. Save the points as an array (N, {expected.point_shape}).")
    manifold = expected.sized(points)
    points = projected(points, manifold) if expected.project else points
    try:
        return valid_dataset(path, points, manifold, source, lines, skip_invalid, repair)
    except InvalidPointError as error:
        if specimens is None:
            raise
        file, line = specimens.files[bad := int(manifold.belongs(points).argmin())], specimens.lines[bad]
        raise InvalidPointError(f"{file}, line {line}: the specimen" if line else str(file), (), error.cause) from None


def read_samples(path: Path, key: str | None, expected: Expected) -> tuple[Array, str]:
    """Those of a .npy or .npz file, and a description of their source."""
    name = expected.choose(path, entries := list_arrays(path), key)
    stack = read_stack(path, name, entries[name], expected.ndim)
    return as_transforms(stack) if expected.kind is SE else stack, f"array {name!r}" if name else "NumPy array"


def read_vectors(path: Path, key: str | None) -> tuple[Array, str, Array]:
    """The rows of a table, their source and their lines. `key` lists columns. By default all numbers are taken."""
    wanted = names_in(key + ",")[0] if key else []
    table = read_table(path, lambda names: [names.index(one) for one in wanted] if set(wanted) <= set(names) else [])
    if key and not table.names:
        raise ValueError(f"{path} has no header with the columns {key}. Check their names.")
    columns = [table.names.index(one) for one in wanted] or [
        k for k in range(table.width) if k not in table.text_columns
    ]
    if not key and len(columns) > 1 and len(table) > 2 and table.counts_rows(columns[0]):
        del columns[0]
    source = f"columns {key}" if key else f"{len(columns)} columns of numbers"
    return table.numbers(columns or [0], gaps=True), source, table.rows.numbers
