"""The logarithm of the Fisher metric on probability vectors, which checks its points on the way."""

from typing import Any

import numpy as np

from geodesica._kernels.linalg.rows import plus, run_on_rows
from geodesica._kernels.runtime.jit import kernel
from geodesica._kernels.runtime.pairing import paired_indices
from geodesica._kernels.simd.lane_matrices import size_of
from geodesica._typing import Array


@kernel
def _log(
    start: int, stop: int, order: Any, points: Array, repeats: int, bases: Array, out: Array, doubt: Array
) -> None:
    n, last, faults = size_of(order), -1, 0
    roots, squares, n_bases = np.empty(n), np.empty(stop - start), len(bases) // n
    for item in range(start, stop):
        i, j = paired_indices(item, repeats, n_bases)
        if j != last:
            last, total = j, 0.0
            for k in range(n):
                q = bases[np.uintp(j * n + k)]
                roots[k], total, faults = np.sqrt(q), total + q, faults + (not q > 0)
            faults += not abs(total - 1) <= 1e-14
        total = square = along = 0.0
        for k in range(n):
            p, root = points[np.uintp(i * n + k)], roots[k]
            out[np.uintp(item * n + k)] = chord = (p - bases[np.uintp(j * n + k)]) / (np.sqrt(p) + root)
            total, square, along = plus(total, p), plus(square, chord * chord), plus(along, chord * root)
            faults += not p > 0
        faults += not abs(total - 1) <= 1e-14
        squares[item - start] = square
        for k in range(n):
            out[np.uintp(item * n + k)] = roots[k] * (out[np.uintp(item * n + k)] - along * roots[k])
    for k in range(len(squares)):  # in a loop of their own, the slow functions of several rows overlap
        half = 0.5 * np.sqrt(squares[k]) + 1e-100  # the sine of half the angle
        squares[k] = 2 * np.arcsin(half) / (half * np.sqrt(1 - half * half))
    for item in range(start, stop):
        for k in range(n):
            out[np.uintp(item * n + k)] *= squares[item - start]
    if faults:
        doubt[0] = 1.0


def log(points: Array, bases: Array) -> Array | None:
    """None unless the input was clean."""
    rows, clean = run_on_rows(_log, 100_000, points, bases, bases.shape[-1:])
    return rows if clean else None
