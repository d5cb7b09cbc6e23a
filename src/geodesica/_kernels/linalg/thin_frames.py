"""An optimiser's steps on one small matrix of orthonormal columns, where NumPy's calls cost more than their work."""

import numpy as np

from geodesica._kernels.runtime.jit import helper, kernel
from geodesica._typing import Array


@helper
def _product(a: Array, b: Array, out: Array) -> None:
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            total = 0.0
            for k in range(a.shape[1]):
                total += a[i, k] * b[k, j]
            out[i, j] = total


@kernel
def weigh(point: Array, columns: Array, spin: float, out: Array) -> None:
    """X·A + H becomes X·skew(A)·spin + H."""
    n, p = point.shape
    within, removed = np.empty((p, p)), np.empty((p, p))
    _product(point.T, columns, within)
    for i in range(p):
        for j in range(p):
            removed[i, j] = within[i, j] - 0.5 * spin * (within[i, j] - within[j, i])
    _product(point, removed, out)
    for i in range(n):
        for j in range(p):
            out[i, j] = columns[i, j] - out[i, j]


@kernel
def orthonormalise(columns: Array) -> None:
    """In place, the polar factor of well-conditioned columns, by Newton–Schulz steps on their Gram matrix."""
    n, p = columns.shape
    gram, root, factor, work = np.empty((p, p)), np.empty((p, p)), np.empty((p, p)), np.empty((p, p))
    _product(columns.T, columns, gram)
    bound = 1.0
    for i in range(p):
        total = 0.0
        for j in range(p):
            total += abs(gram[i, j])
        bound = max(bound, total / 1.5)  # the steps converge for eigenvalues below 3
    for i in range(p):
        for j in range(p):
            gram[i, j], root[i, j] = gram[i, j] / bound, (i == j) / np.sqrt(bound)
    for _ in range(30):
        defect = 0.0
        for i in range(p):
            for j in range(p):
                factor[i, j] = 1.5 * (i == j) - 0.5 * gram[i, j]
                defect += (gram[i, j] - (i == j)) ** 2
        _product(root, factor, work)
        root, work = work, root
        if defect < 1e-17:  # a step squares it
            break
        _product(gram, factor, work)
        _product(factor, work, gram)
    for i in range(n):
        _product(columns[i : i + 1], root, work)
        for j in range(p):
            columns[i, j] = work[0, j]
