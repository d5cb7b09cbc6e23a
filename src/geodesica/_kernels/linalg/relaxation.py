"""Gauss–Seidel sweeps over a sparse matrix, for several right-hand sides at once."""

from typing import Any

import numpy as np

from geodesica._kernels.runtime.jit import kernel
from geodesica._typing import Array


@kernel
def _sweep(starts: Array, columns: Array, entries: Array, target: Array, solution: Array, forward: bool) -> None:
    count, width = solution.shape
    for step in range(count):
        row = np.uintp(step if forward else count - 1 - step)
        for first in range(0, width, 3):  # three sums stay in registers; past the last column they repeat it
            i, j, k = np.uintp(first), np.uintp(min(first + 1, width - 1)), np.uintp(min(first + 2, width - 1))
            a, b, c, diagonal = target[row, i], target[row, j], target[row, k], 1.0
            for position in range(np.uintp(starts[row]), np.uintp(starts[row + np.uintp(1)])):
                column, entry = np.uintp(columns[position]), entries[position]
                if column == row:
                    diagonal = entry
                else:
                    a -= entry * solution[column, i]
                    b -= entry * solution[column, j]
                    c -= entry * solution[column, k]
            inverse = 1.0 / diagonal
            solution[row, i], solution[row, j], solution[row, k] = a * inverse, b * inverse, c * inverse


def gauss_seidel(matrix: Any, target: Array, solution: Array, *, forward: bool) -> None:
    """Improve `solution` of matrix @ solution = target in place. The matrix is in CSR form."""
    starts, columns = matrix.indptr.astype(np.int32, copy=False), matrix.indices.astype(np.int32, copy=False)
    _sweep(starts, columns, matrix.data, np.ascontiguousarray(target), solution, forward)
