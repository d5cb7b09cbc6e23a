"""Correlation matrices, and the two ways to reach one from the logarithm of a matrix."""

import math
from functools import lru_cache

import numpy as np

from geodesica._arrays import any_true, constant, is_tensor, like, namespace, zeros
from geodesica._formulas import spectral
from geodesica._formulas.acceleration import accelerated
from geodesica._formulas.eigenframe import Eigenframe
from geodesica._formulas.matrices import first_order, symmetric_part
from geodesica._kernels.spd import balancing
from geodesica._kernels.spd.spectral import identity
from geodesica._typing import Array

_MOST_STEPS = 100


def diagonal(matrices: Array) -> Array:
    return matrices.diagonal(0, -2, -1)


def diagonal_matrix(entries: Array) -> Array:
    return entries[..., None] * like(identity(entries.shape[-1]), entries)


def with_diagonal(matrices: Array, value: float) -> Array:
    if is_tensor(matrices):
        return namespace(matrices).where(like(identity(matrices.shape[-1]) > 0, matrices), value, matrices)
    changed = matrices.copy()
    np.einsum("...ii->...i", changed)[...] = value
    return changed


def scaled(matrices: Array, scales: Array) -> Array:
    """Rows and columns alike, so that symmetry is kept bit for bit."""
    return matrices * (scales[..., :, None] * scales[..., None, :])


def correlations(covariances: Array) -> Array:
    return with_diagonal(scaled(covariances, diagonal(covariances) ** -0.5), 1.0)


def correlation_change(change: Array, points: Array, deviations: Array) -> Array:
    """The differential of `correlations`, at the covariances that have these correlations and standard deviations."""
    change = scaled(change, 1 / deviations)
    halves = 0.5 * diagonal(change)
    return with_diagonal(change - points * (halves[..., :, None] + halves[..., None, :]), 0.0)


def covariance_gradient(gradient: Array, points: Array, deviations: Array) -> Array:
    """The transpose of `correlation_change`."""
    gradient = with_diagonal(symmetric_part(gradient), 0.0)
    return scaled(gradient - diagonal_matrix((gradient * points).sum(-1)), 1 / deviations)


@lru_cache(8)
def _lower_places(n: int) -> tuple[Array, Array]:
    below = np.flatnonzero(np.tri(n, k=-1))
    places = np.zeros(n * n, int)
    places[below] = 1 + np.arange(len(below))
    return below, places


def take(rows: Array, indices: Array) -> Array:
    return rows.take(indices, -1) if isinstance(rows, np.ndarray) else rows[..., like(indices, rows)]


def below_diagonal(matrices: Array) -> Array:
    """Row by row."""
    n = matrices.shape[-1]
    return take(matrices.reshape(*matrices.shape[:-2], n * n), _lower_places(n)[0])


def strictly_lower(entries: Array) -> Array:
    """The inverse of `below_diagonal`."""
    n = math.isqrt(2 * entries.shape[-1]) + 1
    padded = namespace(entries).concat([zeros((*entries.shape[:-1], 1), entries), entries], axis=-1)
    return take(padded, _lower_places(n)[1]).reshape(*entries.shape[:-1], n, n)


def times(matrices: Array, other: Array) -> Array:
    """matrices @ other, in one product if all share it."""
    if other.ndim > 2:
        return matrices @ other
    return (matrices.reshape(-1, len(other)) @ other).reshape(*matrices.shape[:-1], other.shape[1])


def solve(matrices: Array, vectors: Array) -> Array:
    return namespace(matrices).linalg.solve(matrices, vectors[..., None])[..., 0]


def diagonal_gain(logs: Array, rows: Array, order: int = 0) -> Array:
    """Of constants: the derivative of the diagonal of exp S by that of S, from the eigenvalues and eigenvectors of S.

    It is ∫ exp(tS) ∘ exp((1 − t)S) dt over [0, 1], which Gauss's rule gives to rounding in O(n³), unless an even
    `order` asks for fewer nodes. The explicit sum takes O(n⁴).
    """
    xp, total = namespace(logs), 0 * rows
    order = order or (24 if any_true(xp.amax(logs, -1) - xp.amin(logs, -1) > 10) else 12)
    for node, weight in zip(*_half_rule(order), strict=True):
        early, late = (rows.mT @ (xp.exp(t * logs)[..., None] * rows) for t in (node, 1 - node))
        total = total + weight * early * late
    return total


@lru_cache
def _half_rule(order: int) -> tuple[list[float], list[float]]:
    nodes, weights = np.polynomial.legendre.leggauss(order)
    return (0.5 + 0.5 * nodes[: order // 2]).tolist(), weights[: order // 2].tolist()


def exp_with_unit_diagonal(hollow: Array) -> Array:
    """exp(S + D) for the one diagonal D that makes it a correlation matrix (Archakov and Hansen), or NaN.

    Newton's method solves log diag exp(S + D) = 0, and halves any step that does not help.
    """
    xp, fixed = namespace(hollow), constant(hollow)
    shifts = trial = step = 0 * diagonal(fixed)
    least = shifts[..., :1] + math.inf
    ridge = 1e-15 * like(identity(hollow.shape[-1]), hollow)
    with np.errstate(all="ignore"):
        for _ in range(_MOST_STEPS):
            logs, rows = spectral.eigh(fixed + diagonal_matrix(trial))
            top = xp.amax(logs, -1)[..., None]  # taken out, lest it overflow
            entries = (xp.exp(logs - top)[..., None] * rows**2).sum(-2) + 1e-300
            errors = xp.log(entries) + top
            size = (errors**2).sum(-1)[..., None]
            better = size < least
            # An inexact derivative costs a step at most, and takes a third of the time.
            gains = diagonal_gain(logs - top, rows, 8 if any_true(top - logs > 8) else 4) / entries[..., None]
            shifts, least = xp.where(better, trial, shifts), xp.where(better, size, least)
            step = xp.where(better, solve(xp.nan_to_num(gains) + ridge, errors), 0.5 * step)
            trial = shifts - step
            if not any_true((least > 1e-23) & (least < math.inf) & (xp.amax(abs(step), -1)[..., None] > 1e-13)):
                break
        logs = hollow + diagonal_matrix(xp.where(least < 1e-16, trial, math.nan))
        if getattr(hollow, "requires_grad", False):  # one more step carries the derivative of D
            frame = Eigenframe(*spectral.eigh(constant(logs)))
            drift = solve(diagonal_gain(frame.values, frame.rows), diagonal(spectral.expm(logs)))
            logs = first_order(logs, logs - diagonal_matrix(drift))
        return correlations(spectral.expm(logs))


def _scaling_step(points: Array, scales: Array) -> Array:
    """Newton's, as a share of each scale."""
    residuals = 1 / scales - (points @ scales[..., None])[..., 0]
    return solve(points + diagonal_matrix(scales**-2), residuals) / scales


def _scales_by_newton(points: Array) -> Array:
    """Each step is damped by its largest entry, which keeps the scales positive."""
    xp, n = namespace(points), points.shape[-1]
    scales = (0.5 + 0.5 * points.sum(-1).clip(0.5, None)) ** -0.5
    scales = scales * (n / (scales * (points @ scales[..., None])[..., 0]).sum(-1)[..., None]) ** 0.5
    for _ in range(_MOST_STEPS):
        step = _scaling_step(points, scales)
        size = xp.amax(abs(step), -1)[..., None]
        scales = scales * (1 + step / (1 + size * (size > 0.1)))
        if not any_true(size > 1e-8 + 1e-15 * (scales**2).sum(-1)[..., None]):
            break
    return scales


def _scales_by_kernel(points: Array) -> Array:
    scales = balancing.unit_row_scales(points)
    if (hard := np.isnan(scales[..., 0])).any():
        scales[hard] = _scales_by_newton(points[hard])
    return scales


constant_row_scales = accelerated(_scales_by_kernel)(_scales_by_newton)


def unit_row_scales(points: Array) -> Array:
    """The positive x for which the rows of diag(x)·C·diag(x) sum to 1. It minimises ½xᵀCx − Σ log x."""
    scales = constant_row_scales(constant(points))
    for _ in range(2 if getattr(points, "requires_grad", False) else 0):  # each step doubles the derivatives' order
        scales = scales * (1 + _scaling_step(points, scales))
    return scales
