"""Sums along the rows of flattened stacks of vectors, inside kernels."""

import numba
import numpy as np

from geodesica._kernels.jit import inline
from geodesica._typing import Array


@numba.njit(forceinline=True, fastmath={"reassoc"})
def plus(total: float, term: float) -> float:
    """An addition whose order is free, so that a long sum is vectorised while its terms are computed as written."""
    return total + term


@inline
def dot(a: Array, i: int, b: Array, j: int, n: int) -> float:
    """The product of the n entries from a[i] and from b[j] on."""
    total = 0.0
    for k in range(n):
        total = plus(total, a[np.uintp(i + k)] * b[np.uintp(j + k)])
    return total
