"""Skew matrices of any size, and the logarithm of rotations."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from geodesica._arrays import any_true, constant, like, namespace, on_host, zeros
from geodesica._formulas.matrices import first_order
from geodesica._formulas.orthogonal import arc_ratio, eye, needs_gradient, skew
from geodesica._formulas.spectral import eigh
from geodesica._typing import Array

Function = Callable[[Array], Array]

_NEAR_HALF_TURN = -0.997  # below this cosine, θ/sin θ would lose more than two digits


@lru_cache(32)
def planes(n: int) -> tuple[Array, Array]:
    """The pairs of axes i < j, row by row."""
    return np.triu_indices(n, 1)


def hat(turns: Array, n: int) -> Array:
    """The skew matrices that turn axis i towards axis j at these rates."""
    first, second = (like(axes, turns) for axes in planes(n))
    lower = zeros((*turns.shape[:-1], n, n), turns)
    lower[..., second, first] = turns
    return lower - lower.mT


def vee(matrices: Array) -> Array:
    """The inverse of `hat`, for the skew part."""
    first, second = (like(axes, matrices) for axes in planes(matrices.shape[-1]))
    return 0.5 * (matrices[..., second, first] - matrices[..., first, second])


def angle_cotangent(angles: Array) -> Array:
    """φ·cot φ of constants, kept finite at its pole."""
    within = abs(angles).clip(1e-100, math.pi - 1e-7)
    return within / namespace(angles).tan(within)


def plane_angles(skews: Array) -> Array:
    """The n // 2 rates at which skew matrices turn their planes, largest first."""
    squares = np.sort(eigh(skews.mT @ skews)[0], axis=-1)[..., ::-1]
    return np.sqrt(abs(squares[..., 1::2]))


def root_spectrum(angles: Array, unpaired: int) -> tuple[Array, Array]:
    """The squares of θi ± θj for i < j, each once, and of each θi, `unpaired` times: values and multiplicities."""
    first, second = planes(angles.shape[-1])
    roots = [angles[..., first] + angles[..., second], angles[..., first] - angles[..., second], angles]
    return np.concatenate(roots, axis=-1) ** 2, np.repeat([1, unpaired], [2 * len(first), angles.shape[-1]])


def bracket_function(function: Function, skews: Array) -> Function:
    """The linear map of skew matrices that is `function` of |ad L|/2, whose eigenvalues are |θi ± θj|/2."""
    squares, rows = eigh(skews.mT @ skews)
    angles, inner = namespace(skews).sqrt(squares.clip(min=1e-14)), rows @ skews @ rows.mT
    first, second = angles[..., None], angles[..., None, :]
    of_sum, of_gap = function(0.5 * (first + second)), function(0.5 * (first - second))
    even, odd = 0.5 * (of_sum + of_gap), (of_sum - of_gap) / (2 * first * second)

    def times(matrices: Array) -> Array:
        entries = rows @ matrices @ rows.mT
        return skew(rows.mT @ (even * entries + odd * (inner @ entries @ inner)) @ rows)

    return times


def log_derivative(logs: Array) -> Function:
    """From RᵀdR to the change of L = log R."""
    even = bracket_function(angle_cotangent, logs)
    return lambda spins: even(spins) + skew(logs @ spins)


def rotation_log(excess: Array) -> Array:
    """The logarithms of the rotations I + excess, which turn no plane by more than π."""
    fixed = constant(excess)
    values, rows = eigh(0.5 * (fixed + fixed.mT))
    logs = skew(skew(fixed) @ (rows.mT * arc_ratio(1 + values)[..., None, :]) @ rows)
    if any_true(hard := (1 + values < _NEAR_HALF_TURN).any(-1)):
        logs[hard] = like(_log_by_schur(on_host(fixed[hard]) + np.eye(fixed.shape[-1])), logs)
    if not needs_gradient(excess):
        return logs
    return first_order(logs, log_derivative(logs)(skew((eye(fixed.shape[-1], fixed) + fixed.mT) @ excess)))


def _log_by_schur(rotations: Array) -> Array:
    """The real Schur form has a block for each plane. Axes that are reversed exactly are paired in their order."""
    from scipy.linalg.lapack import dgees

    forms, axes = np.empty((2, *rotations.shape))
    for k, rotation in enumerate(rotations):
        forms[k], _, _, _, axes[k], *_ = dgees(lambda *_: None, rotation)
    cosines, below, above = (forms.diagonal(k, 1, 2) for k in (0, -1, 1))
    angles, steps = np.zeros(forms.shape), np.arange(forms.shape[-1] - 1)
    angles[:, steps + 1, steps] = np.where(below != 0, np.arctan2(0.5 * (below - above), cosines[:, 1:]), 0.0)
    in_block = np.pad(below != 0, ((0, 0), (1, 1)))
    samples, reversed_axes = np.nonzero((cosines < 0) & ~in_block[:, 1:] & ~in_block[:, :-1])
    angles[samples[::2], reversed_axes[1::2], reversed_axes[::2]] = math.pi
    return 2 * skew(axes @ angles @ axes.mT)
