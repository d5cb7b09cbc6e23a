"""The orthogonal factors of 3×3 matrices that are not far from orthogonal, such as the Jacobians of a warp."""

import math

import numpy as np

from geodesica._kernels.linalg.triples import Matrix, cross, dot, plus, rotation_at, scaled, write
from geodesica._kernels.runtime.jit import inline, kernel
from geodesica._kernels.runtime.pairing import flat
from geodesica._kernels.runtime.threads import run_kernel
from geodesica._typing import Array

IDENTITY = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)


@inline
def cofactors_of(m: Matrix) -> Matrix:
    return cross(m[1], m[2]), cross(m[2], m[0]), cross(m[0], m[1])


@inline
def mix(a: float, m: Matrix, b: float, n: Matrix) -> Matrix:
    return plus(scaled(a, m[0]), b, n[0]), plus(scaled(a, m[1]), b, n[1]), plus(scaled(a, m[2]), b, n[2])


@inline
def polar(m: Matrix, steps: int) -> Matrix:
    """The orthogonal factor, by Newton's iteration."""
    for _ in range(steps):
        cofactors = cofactors_of(m)
        m = mix(0.5, m, 0.5 / dot(m[0], cofactors[0]), cofactors)
    return m


@kernel
def _factor(start: int, stop: int, matrices: Array, steps: tuple, out: Array) -> None:
    for index in range(start, stop):
        m = rotation_at(matrices, index, 3)
        m = mix(math.sqrt(3 / (dot(m[0], m[0]) + dot(m[1], m[1]) + dot(m[2], m[2]))), m, 0.0, m)
        volume = abs(dot(m[0], cross(m[1], m[2])))
        m = polar(m if volume > 1e-8 else IDENTITY, steps[0] if volume > 0.5 else steps[1])
        for row in range(3):
            write(out, 9 * index + 3 * row, 1, m[row])


def polar_factors(matrices: Array) -> Array:
    """Of a stack (..., 3, 3). A mirror stays one, and a singular matrix gives the identity."""
    out = np.empty(matrices.shape)
    run_kernel(_factor, out.size // 9, 16384, flat(matrices), (6, 34), out.ravel())
    return out
