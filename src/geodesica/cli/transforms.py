"""Transforms that a command is given."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from geodesica._typing import Array


def load_transform(path: Path | None) -> "Array | None":
    from geodesica.io import read_transform

    matrix = None if path is None else read_transform(path)
    if matrix is not None and matrix.ndim > 2:
        raise ValueError(f"{path} lists {len(matrix)} transforms. Give a file with one.")
    return matrix
