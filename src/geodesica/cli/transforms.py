"""Transforms that a command is given."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from geodesica._typing import Array


def load_transform(path: Path | None) -> "Array | None":
    if path is None:
        return None
    import numpy as np

    from geodesica.io import read_transform

    matrix = read_transform(path)
    if matrix.ndim > 2 or not np.linalg.det(matrix):
        held = f"{len(matrix)} transforms" if matrix.ndim > 2 else "a singular matrix"
        raise ValueError(f"{path} holds {held}. Give a file with one invertible transform.")
    return matrix
