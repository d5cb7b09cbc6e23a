"""Positions, with or without a tensor at each, as text tables in world RAS axes."""

import re
from pathlib import Path

import numpy as np

from geodesica._files import FilePath, whole_file
from geodesica._typing import Array
from geodesica.io.point_tables import bare_names
from geodesica.io.table import Table, read_table
from geodesica.manifolds import SPD, InvalidPointError

COLUMNS = ("x", "y", "z", "xx", "xy", "xz", "yy", "yz", "zz")
_ENTRIES = [[3, 4, 5], [4, 6, 7], [5, 7, 8]]


def read_positions(path: FilePath) -> Array:
    """(N, 3), from three columns or from those that a header names x, y and z."""
    return _read_columns(Path(path), COLUMNS[:3])[0]


def read_tensor_table(path: FilePath) -> tuple[Array, Array]:
    """Positions (N, 3) and tensors (N, 3, 3), from the `COLUMNS` in their order or in that of a header."""
    values, table = _read_columns(Path(path), COLUMNS)
    try:
        return values[:, :3], SPD(3).validate(values[:, _ENTRIES])
    except InvalidPointError as error:
        raise table.error(
            error.index[0],
            "the tensor is not positive definite. Remove the line or, if the columns are not in the order "
            f"{' '.join(COLUMNS)}, name them in a header.",
        ) from None


def tensor_rows(positions: Array, tensors: Array) -> Array:
    """The `COLUMNS`, for each position."""
    return np.column_stack([positions, tensors[:, *np.triu_indices(3)]])


def write_tensor_table(positions: Array, tensors: Array, path: FilePath) -> None:
    with whole_file(path) as draft:
        np.savetxt(draft, tensor_rows(positions, tensors), "%.12g", ",", header=",".join(COLUMNS), comments="")


def _read_columns(path: Path, wanted: tuple[str, ...]) -> tuple[Array, Table]:
    def find(names: list[str]) -> list[int]:
        bare = [re.sub("^d_?(?=[xyz]{2}$)", "", name) for name in bare_names(names)]  # Dxx is xx
        bare = [name[::-1] if name in ("yx", "zx", "zy") and name[::-1] not in bare else name for name in bare]
        return [bare.index(name) for name in wanted] if set(wanted) <= set(bare) else []

    table = read_table(path, find, "positions")
    if not table.names and table.width != len(wanted):
        raise ValueError(
            f"{path} has {table.width} columns. Give it the columns {' '.join(wanted)}, or a header that names them."
        )
    return table.finite(find(table.names) or range(table.width)), table
