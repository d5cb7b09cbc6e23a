"""Sparse least squares with `dim` unknowns a node and as many equations an edge. Node 0 is held at zero."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csc_array
from scipy.sparse.linalg import spilu

from geodesica._kernels.linalg import block_cholesky
from geodesica._kernels.linalg.block_cholesky import as_matrices, new_blocks
from geodesica._progress import report
from geodesica._typing import Array

MAX_BLOCKS = 2**23  # 3 GiB
_EFFORT, _EDGES = 2**21, 2**15  # products of blocks, and edges, in one call of a kernel: about a tenth of a second
_ALWAYS_CHEAP = 24  # nodes, for which a dense factor takes less time than finding an order


class GraphSystem:
    """The normal equations of a connected graph. Jacobians are (E, 2, dim, dim): by each of the two nodes."""

    def __init__(self, pairs: Array, n_nodes: int, dim: int = 6) -> None:
        n, self._dim, self._size = n_nodes - 1, dim, (0,) * dim
        self._ranks = np.append(-1, _elimination_ranks(pairs[pairs.min(axis=1) > 0] - 1, n))
        self._ends = self._ranks[pairs]
        low, high = np.minimum(*self._ends.T), np.maximum(*self._ends.T)
        self._starts, self._columns = _fill(low[low >= 0], high[low >= 0], n)
        keys = np.repeat(np.arange(n) * n, np.diff(self._starts)) + self._columns
        self._slots = np.where(low >= 0, np.searchsorted(keys, low * n + high), -1)
        self.release()

    def release(self) -> None:
        """Free the factor, which takes nearly all the memory."""
        self._blocks = np.empty(0)

    def factorise(self, jacobians: Array) -> None:
        if not len(self._blocks):
            self._blocks = new_blocks(len(self._columns), self._dim)
        else:
            for first in range(0, len(self._blocks), _EFFORT):
                self._blocks[first : first + _EFFORT] = 0
        work = new_blocks(2, self._dim)
        for first in range(0, len(jacobians), _EDGES):
            part = slice(first, first + _EDGES)
            block_cholesky.assemble(
                self._size, self._starts, self._ends[part], self._slots[part], jacobians[part], self._blocks, work
            )
        self._sweep("Factorising", block_cholesky.factorise, work, np.full((4, len(self._ranks) - 1), -1))

    def _sweep(self, task: str, kernel: Callable[..., tuple[int, int]], *work: Array) -> None:
        """Run a kernel over all rows, a little at a time, so that Python can report progress and hear Ctrl-C."""
        rows = done = 0
        while True:
            rows, products = kernel(self._size, rows, _EFFORT, self._starts, self._columns, self._blocks, *work)
            finished, done = rows == len(self._starts) - 1, done + products
            if done > _EFFORT:
                report(task, 1 if finished else done / (np.sum(np.diff(self._starts) ** 2) / 2))
            if finished:
                return

    def solve(self, jacobians: Array, targets: Array) -> tuple[Array, float]:
        """The x (N, dim) that brings J·x nearest to `targets` (E, dim), and how much it lowers the sum of squares.

        That is exact for the Jacobians last factorised. For others near them, it is still a step downhill.
        """
        out = np.zeros((len(self._ranks), self._dim))  # the last row serves node 0
        work = new_blocks(len(out) // self._dim + 1, self._dim)
        gain = block_cholesky.solve(
            self._size, self._starts, self._columns, self._ends, jacobians, targets, self._blocks, work, out
        )
        return out[self._ranks], gain

    def invert(self) -> tuple[Array, Array]:
        """The blocks of (JᵀJ)⁻¹ for each node and for each pair. This uses up the factor."""
        self._sweep("Inverting", block_cholesky.invert, new_blocks(3 * np.diff(self._starts).max(), self._dim))
        inverse = as_matrices(self._blocks, self._dim)
        self.release()
        own, shared = inverse[self._starts[self._ranks.clip(0)]], inverse[self._slots]
        own[0] = shared[self._slots < 0] = 0
        backwards = self._ends[:, 0] > self._ends[:, 1]
        shared[backwards] = shared[backwards].mT
        return own, shared


def _elimination_ranks(pairs: Array, n: int) -> Array:
    """SuperLU's minimum-degree order. It comes with a factor, which dropping every entry makes cheap."""
    if n <= _ALWAYS_CHEAP:
        return np.arange(n)
    nodes = np.arange(n)
    entries = np.append(np.full(len(pairs), 1e-9), np.ones(n))
    pattern = csc_array((entries, (np.append(pairs[:, 0], nodes), np.append(pairs[:, 1], nodes))), shape=(n, n))
    options = {"SymmetricMode": True}
    return spilu(pattern, 0.5, 1, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options).perm_c.astype(int)


def _fill(low: Array, high: Array, n: int) -> tuple[Array, Array]:
    """The starts of the factor's rows, and their columns."""
    earlier = np.append(0, np.bincount(high, minlength=n).cumsum()), low[np.argsort(high)]
    counts = np.zeros(n, int)
    block_cholesky.trace_fill(*earlier, np.full((2, n), -1), counts, np.empty(0, int), MAX_BLOCKS)
    starts = np.append(0, counts.cumsum())
    if starts[-1] > MAX_BLOCKS:
        raise ValueError(
            f"The {n + 1:,} poses are too densely tied: solving for them takes over {MAX_BLOCKS:,} blocks of "
            "numbers. Leave out pairs between distant poses, or register the poses in groups."
        )
    columns = np.empty(starts[-1], int)
    block_cholesky.trace_fill(*earlier, np.full((2, n), -1), starts[:-1].copy(), columns, MAX_BLOCKS)
    return starts, columns
