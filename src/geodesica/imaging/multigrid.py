"""An approximate inverse of the Laplacian on a mask, by smoothed aggregation."""

from typing import Any

import numpy as np

from geodesica._kernels.linalg.relaxation import gauss_seidel
from geodesica._typing import Array

_DIRECT = 1500  # unknowns that a factorisation handles faster than another level
_BLOCK = 3


class Multigrid:
    """For a positive-definite CSR matrix whose unknowns sit at integer `cells` (N, 3) of a grid with this spacing."""

    def __init__(self, matrix: Any, cells: Array, spacing: Array) -> None:
        from scipy import sparse
        from scipy.sparse.linalg import splu

        self._levels = []
        while matrix.shape[0] > _DIRECT and (extended := np.ptp(cells, axis=0) > 0).any():
            # Sweeps do not smooth along an axis with long steps, so it waits until the others have caught up.
            factors = np.where(extended & (spacing < 2 * spacing[extended].min()), _BLOCK, 1)
            cells, spacing = cells // factors, spacing * factors
            blocks = np.ravel_multi_index(tuple(cells.T), cells.max(axis=0) + 1)
            _, members, groups = np.unique(blocks, return_index=True, return_inverse=True)
            plain = sparse.csr_array((np.ones(len(groups)), groups, np.arange(len(groups) + 1)))
            damping = sparse.diags_array(4 / 3 / abs(matrix).sum(axis=1))
            spread = sparse.csr_array(plain - damping @ (matrix @ plain))
            collect = spread.T.tocsr()
            self._levels.append((matrix, spread, collect))
            matrix, cells = collect @ (matrix @ spread), cells[members]
        self._coarsest = splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})

    def __call__(self, target: Array, level: int = 0) -> Array:
        """One symmetric V-cycle towards the solution of matrix @ x = target, for each column."""
        if level == len(self._levels):
            return self._coarsest.solve(target)
        matrix, spread, collect = self._levels[level]
        solution = np.zeros(target.shape)
        for forward in (True, False):
            gauss_seidel(matrix, target, solution, forward=forward)
        solution += spread @ self(collect @ (target - matrix @ solution), level + 1)
        for forward in (True, False):
            gauss_seidel(matrix, target, solution, forward=forward)
        return solution
