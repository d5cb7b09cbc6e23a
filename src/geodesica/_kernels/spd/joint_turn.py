"""Jacobi sweeps that turn some symmetric matrices together towards as many others."""

import math

from geodesica._kernels.runtime.jit import inline, kernel
from geodesica._typing import Array

_OVERSHOOT = 1.5  # any factor below 2 still gains, and one above 1 takes fewer sweeps


@inline
def _rotate(matrix: Array, p: int, q: int, cos: float, sin: float) -> None:
    for r in range(matrix.shape[1]):
        matrix[p, r], matrix[q, r] = cos * matrix[p, r] + sin * matrix[q, r], cos * matrix[q, r] - sin * matrix[p, r]


@kernel
def sweep(sources: Array, targets: Array, turn: Array) -> None:
    """Raise Σ sources·targets by a rotation in each plane, in place. Each is applied to the rows of `turn` too.

    In a plane the sum is a·cos θ + b·sin θ + c·cos 2θ + d·sin 2θ. The step is its slope over a bound on its curvature.
    """
    count, n, _ = sources.shape
    for p in range(n):
        for q in range(p):
            a = b = c = d = 0.0
            for k in range(count):
                for r in range(n):
                    if r != p and r != q:
                        a += sources[k, p, r] * targets[k, p, r] + sources[k, q, r] * targets[k, q, r]
                        b += sources[k, q, r] * targets[k, p, r] - sources[k, p, r] * targets[k, q, r]
                own, other = 0.5 * (sources[k, p, p] - sources[k, q, q]), 0.5 * (targets[k, p, p] - targets[k, q, q])
                c += own * other + sources[k, p, q] * targets[k, p, q]
                d += sources[k, p, q] * other - own * targets[k, p, q]
            angle = _OVERSHOOT * (b + 2 * d) / (math.hypot(a, b) + 4 * math.hypot(c, d) + 1e-300)
            cos, sin = math.cos(angle), math.sin(angle)
            for k in range(count):
                _rotate(sources[k], p, q, cos, sin)
                for r in range(n):
                    left, right = sources[k, r, p], sources[k, r, q]
                    sources[k, r, p], sources[k, r, q] = cos * left + sin * right, cos * right - sin * left
            _rotate(turn, p, q, cos, sin)
