"""Positions, with or without a tensor at each, as text tables in world RAS axes."""

from pathlib import Path

import numpy as np

from geodesica._files import FilePath, whole_file
from geodesica._typing import Array
from geodesica.io.table import parse_table, read_lines
from geodesica.manifolds import SPD, InvalidPointError

COLUMNS = ("x", "y", "z", "xx", "xy", "xz", "yy", "yz", "zz")
_ENTRIES = [[3, 4, 5], [4, 6, 7], [5, 7, 8]]


def read_positions(path: FilePath) -> Array:
    """(N, 3), from three columns or from those that a header names x, y and z."""
    return _read_columns(Path(path), COLUMNS[:3])[0]


def read_tensor_table(path: FilePath) -> tuple[Array, Array]:
    """Positions (N, 3) and tensors (N, 3, 3), from the `COLUMNS` in their order or in that of a header."""
    values, lines = _read_columns(Path(path), COLUMNS)
    try:
        return values[:, :3], SPD(3).validate(values[:, _ENTRIES])
    except InvalidPointError as error:
        raise ValueError(
            f"{path}, line {lines[error.index[0]]}: the tensor is not positive definite. Remove the line or, if the "
            f"columns are not in the order {' '.join(COLUMNS)}, name them in a header."
        ) from None


def tensor_rows(positions: Array, tensors: Array) -> Array:
    """The `COLUMNS`, for each position."""
    return np.column_stack([positions, tensors[:, *np.triu_indices(3)]])


def write_tensor_table(positions: Array, tensors: Array, path: FilePath) -> None:
    with whole_file(path) as draft:
        np.savetxt(draft, tensor_rows(positions, tensors), "%.12g", ",", header=",".join(COLUMNS), comments="")


def _read_columns(path: Path, wanted: tuple[str, ...]) -> tuple[Array, Array]:
    table = parse_table(read_lines(path), path)
    headers = [[name.removeprefix("d").lstrip("_") for name in names] for names in table.headers]  # Dxx is xx
    names = next((names for names in headers if set(wanted) <= set(names[: table.values.shape[1]])), None)
    if names is None and table.values.shape[1] != len(wanted):
        raise ValueError(
            f"{path} has {table.values.shape[1]} columns. Give it the columns {' '.join(wanted)}, or a header that "
            "names them."
        )
    values = table.values if names is None else table.values[:, [names.index(name) for name in wanted]]
    finite = np.isfinite(values).all(axis=1)
    if not finite.all():
        raise ValueError(f"{path}, line {table.lines[finite.argmin()]}: a value is not finite. Remove the line.")
    return values, table.lines
