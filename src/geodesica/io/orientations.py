"""Tables of rotations, whose header names a quaternion or the nine entries of a matrix, and no position."""

import numpy as np

from geodesica._typing import Array
from geodesica.io.pose_columns import as_matrices, find_rotation, has_position
from geodesica.io.table import Table
from geodesica.manifolds import SO3


def parse_orientations(table: Table) -> tuple[Array, str] | None:
    """Unchecked matrices, with NaN for gaps, and how they were read. None unless the table holds rotations alone."""
    if not table.names:
        return None
    columns, description = find_rotation(table)
    if has_position(table, columns):
        return None
    matrices = as_matrices(table.numbers(columns, gaps=True))
    valid = SO3().belongs(matrices)
    wrong = ~valid & np.isfinite(matrices[:, 0, 0])
    if not valid.any() or wrong.sum() > valid.sum():
        raise table.error(
            np.argmax(wrong if wrong.any() else ~valid),
            f"this row, like most, holds no rotation. Check that the header names the columns of the {description}.",
        )
    return matrices, description
