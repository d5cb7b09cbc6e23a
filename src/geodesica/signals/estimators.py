"""Estimators of the covariances of a stack of epochs. All but the sample covariance are positive definite.

They shrink the correlations and leave the variances, so a change of a channel's unit only scales its row and column.
"""

import math

import numpy as np

from geodesica._kernels.runtime.jit import frozen
from geodesica._kernels.signals import scatter
from geodesica._typing import Array

_MOST_IN_KERNEL = 80  # channels, beyond which BLAS is quicker despite the centred copy
_NO_MOMENTS = np.empty(0)
_MAD = 0.6744897501960817  # the median absolute deviation of the standard normal distribution
_MOST_STEPS, _TOLERANCE = 200, 1e-8


def sample_covariances(stack: Array, usual: Array | None = None) -> Array:
    if stack.shape[1] > _MOST_IN_KERNEL:
        return _by_blas(stack)
    out = np.empty((*stack.shape[:2], stack.shape[1]))
    if not scatter.sample_covariances(frozen(stack), out):
        raise FloatingPointError
    return out


def _by_blas(stack: Array) -> Array:
    with np.errstate(all="ignore"):
        series = np.subtract(stack, stack[..., :1], dtype=float, order="C")  # so that a flat channel gives exact zeros
        series -= series.mean(axis=2, keepdims=True)
        out = series @ series.mT
    if not np.isfinite(out.diagonal(0, 1, 2)).all():
        raise FloatingPointError
    out *= 1 / stack.shape[2]
    return out


def live_precisions(matrices: Array, usual: Array) -> Array:
    out = np.empty(matrices.shape[:2])
    scatter.live_precisions(matrices, usual, out)
    return out


def shrunk(matrices: Array, usual: Array, dof: float) -> Array:
    """By OAS, in place, for matrices that average `dof` independent products."""
    scatter.shrink(matrices, live_precisions(matrices, usual), usual, float(dof), _NO_MOMENTS)
    return matrices


def oas(stack: Array, usual: Array) -> Array:
    return shrunk(sample_covariances(stack), usual, stack.shape[2])


def ledoit_wolf(stack: Array, usual: Array) -> Array:
    matrices, fourth, length = sample_covariances(stack), np.empty(len(stack)), stack.shape[2]
    precisions = live_precisions(matrices, usual)
    scatter.fourth_moments(frozen(stack), stack @ np.full(length, 1 / length), precisions, fourth)
    scatter.shrink(matrices, precisions, usual, float(length), fourth)
    return matrices


def tyler(stack: Array, usual: Array) -> Array:
    """Tyler's shape needs many samples that span the channels. Without them, each of its steps is shrunk."""
    matrices, (_, n, length) = sample_covariances(stack), stack.shape
    scales = np.sqrt(live_precisions(matrices, usual))
    correlations = matrices * scales[..., None] * scales[:, None] + np.eye(n) * (scales == 0)[..., None]
    spanning = (np.linalg.eigvalsh(correlations)[:, 0] > 1e-8) & (length > 2 * n)
    standard = (stack - np.median(stack, axis=2, keepdims=True)) * scales[..., None]
    for chosen, dof in ((spanning, math.inf), (~spanning, length)):
        if chosen.any():
            matrices[chosen] = _tyler_fixed_point(standard[chosen], dof)
    units = np.divide(1, scales, out=np.zeros(scales.shape), where=scales > 0)
    return shrunk(matrices * (units[..., None] * units[:, None]), usual, math.inf)


def _tyler_fixed_point(series: Array, dof: float) -> Array:
    """With the centre of Hettmansperger and Randles (2002), and the size of the median absolute deviations."""
    deviations, ones = np.median(abs(series), axis=2) / _MAD, np.ones(series.shape[1])
    spread = deviations > 0
    wanted, counts = 2 * np.log(np.where(spread, deviations, 1)), np.maximum(spread.sum(axis=1), 1)
    matrices, before = shrunk(sample_covariances(series), ones, dof), np.zeros(series.shape[::2])
    for _ in range(_MOST_STEPS):
        white = np.linalg.inv(np.linalg.cholesky(matrices)) @ series
        squares = np.einsum("ijk,ijk->ik", white, white)
        weights = (squares / (squares.mean(axis=1, keepdims=True) + 1e-300) + 1e-12) ** -0.5
        series = series - series @ (weights / weights.sum(axis=1, keepdims=True))[..., None]
        signs = series * weights[:, None]
        matrices = shrunk(signs @ signs.mT / series.shape[2], ones, dof)
        if abs(before / weights - 1).max() < _TOLERANCE:
            break
        before = weights
    gaps = ((wanted - np.log(np.einsum("...ii->...i", matrices))) * spread).sum(axis=1)
    return matrices * np.exp(gaps / counts)[:, None, None]


ESTIMATORS = {"oas": oas, "lwf": ledoit_wolf, "scm": sample_covariances, "tyler": tyler}
