"""The scales that give a positive-definite matrix unit row sums, from products with it alone."""

import numpy as np

from geodesica._kernels.linalg.rows import dot
from geodesica._kernels.runtime.jit import inline, kernel
from geodesica._kernels.runtime.pairing import flat
from geodesica._kernels.runtime.threads import run_kernel
from geodesica._typing import Array

_MOST_STEPS, _MOST_PRODUCTS = 30, 60


@inline
def _times(stack: Array, first: int, scales: Array, vector: Array, work: Array, out: Array) -> None:
    n = len(scales)
    for i in range(n):
        work[i] = scales[i] * vector[i]
    for i in range(n):
        out[i] = scales[i] * dot(stack, first + i * n, work, 0, n)


@kernel
def _balance(start: int, stop: int, n: int, stack: Array, out: Array) -> None:
    """The Newton steps of the formula, each solved by conjugate gradients only as closely as it needs."""
    rows = np.ones((6, n))
    ones, work, residual, direction, image, step = rows[0], rows[1], rows[2], rows[3], rows[4], rows[5]
    for item in range(start, stop):
        scales, first = out[item * n : (item + 1) * n], item * n * n
        for i in range(n):
            scales[i] = 1 / np.sqrt(0.5 + 0.5 * max(dot(stack, first + i * n, ones, 0, n), 0.5))
        _times(stack, first, scales, ones, work, image)
        size = np.sqrt(n / dot(image, 0, ones, 0, n))
        for i in range(n):
            scales[i] *= size
        for _ in range(_MOST_STEPS):
            _times(stack, first, scales, ones, work, image)
            for i in range(n):
                residual[i] = direction[i] = 1 - image[i]
                step[i] = 0.0
            square = dot(residual, 0, residual, 0, n)
            enough = max(min(square, 0.01) * square, 1e-33)
            for _ in range(_MOST_PRODUCTS):
                if not square > enough:
                    break
                _times(stack, first, scales, direction, work, image)
                length = square / (dot(direction, 0, direction, 0, n) + dot(direction, 0, image, 0, n))
                for i in range(n):
                    step[i] += length * direction[i]
                    residual[i] -= length * (direction[i] + image[i])
                before, square = square, dot(residual, 0, residual, 0, n)
                for i in range(n):
                    direction[i] = residual[i] + square / before * direction[i]
            size = 0.0 if square <= enough else np.nan
            for i in range(n):
                size = np.maximum(size, abs(step[i]))
            for i in range(n):
                scales[i] *= 1 + step[i] / (1 + size * (size > 0.1))
            if not size > 1e-8:
                break
        if size > 1e-8:
            scales[0] = np.nan


def unit_row_scales(matrices: Array) -> Array:
    """The first is NaN where the matrix is too ill conditioned for this way."""
    n, out = matrices.shape[-1], np.empty(matrices.shape[:-1])
    run_kernel(_balance, out.size // n, 50_000 // n**2 + 1, n, flat(matrices), out.ravel())
    return out
