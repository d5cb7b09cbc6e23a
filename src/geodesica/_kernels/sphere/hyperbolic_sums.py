"""The variance in hyperbolic space, its gradient and its Hessian, in one sum over the samples' logs."""

import numpy as np

from geodesica._kernels.linalg.rows import plus
from geodesica._kernels.linalg.sums import sum_over_samples, weight_at
from geodesica._kernels.runtime.jit import kernel
from geodesica._typing import Array

_BLOCK = 128


@kernel
def _add(samples: int, rows: Array, row_sets: int, weights: Array, _: Array, out: Array) -> None:
    """A block of samples is transposed, so that every sum runs along contiguous numbers."""
    d = out.shape[1] - 1
    columns, factors = np.empty((d + 2, _BLOCK)), np.empty((2, _BLOCK))
    for problem in range(len(out)):
        for first in range(0, samples, _BLOCK):
            count = min(_BLOCK, samples - first)
            for s in range(count):
                factors[0, s] = weight_at(weights, first + s, problem)
            for k in range(d + 2):
                for s in range(count):
                    columns[k, s] = rows[np.uintp(((first + s) * row_sets + problem) * (d + 2) + k)]
            for s in range(count):
                factors[1, s] = factors[0, s] * (1 - columns[d + 1, s]) / (columns[d, s] + 1e-30)
            for k in range(d + 2):
                total = 0.0
                for s in range(count):
                    total = plus(total, factors[0, s] * columns[k, s])
                out[problem, d, k] += total
            for i in range(d):
                for j in range(i + 1):
                    total = 0.0
                    for s in range(count):
                        total = plus(total, factors[1, s] * columns[i, s] * columns[j, s])
                    out[problem, i, j] += total
                    out[problem, j, i] = out[problem, i, j]


def moments(rows: Array, weights: Array) -> tuple[Array, Array, Array]:
    """From rows (N, B, d + 2) of the coordinates, r² and r·coth r, and weights that broadcast against (N, B)."""
    d, count = rows.shape[2] - 2, max(rows.shape[1], weights.shape[1])
    rows = rows if rows.shape[1] == count else rows.repeat(count, axis=1)
    sums = sum_over_samples(_add, (d + 1, d + 2), 250_000 // (d + 2), rows, weights, np.empty((count, 1))).sum(axis=0)
    return sums[:, d, d], sums[:, d, :d], sums[:, :d, :d] + sums[:, d:, d + 1 :] * np.eye(d)
