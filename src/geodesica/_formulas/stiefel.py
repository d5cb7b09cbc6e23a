"""The logarithm of orthonormal frames, by the method of Zimmermann and Hüper, with restarts.

A frame [M; N] of p + q rows is completed to a rotation, and the q new columns are turned until the logarithm of that
rotation is least. It is then [[A, −Bᵀ], [B, 0]], and [A; B] is the velocity of a geodesic from [I; 0].
"""

import math

import numpy as np

from geodesica._arrays import like
from geodesica._formulas.orthogonal import expm1, frobenius, joined, singular_function, skew, svd, sylvester
from geodesica._formulas.skew import hat, log_derivative, rotation_log, vee
from geodesica._formulas.spectral import eigh
from geodesica._typing import Array

SURELY_SHORTEST = math.sqrt(0.8) * math.pi
"""No conjugate point is nearer, as curvature is at most 5/4, and no closed geodesic is shorter than 2π."""

_MAX_ITER, _RESTARTS = 300, 2


def generator(steps: Array) -> Array:
    """The skew matrices (..., p + q, p + q), for [M − I; N]. NaN where no geodesic is found."""
    size, p = steps.shape[-2:]
    excess = _completed(steps.reshape(-1, size, p))
    logs = _descend(excess, p)
    doubtful = np.flatnonzero(~(frobenius(logs, logs) < 2 * SURELY_SHORTEST**2))
    if len(doubtful) and size - p > 1:
        turns = np.random.default_rng(0).normal(size=(_RESTARTS, 1, size - p, size - p))
        starts = _turned(excess[doubtful], singular_function(turns, proper=True) - np.eye(size - p))
        others = _descend(starts.reshape(-1, size, size), p).reshape(starts.shape)
        found = np.concatenate([logs[None, doubtful], others])
        squares = np.nan_to_num(frobenius(found, found), nan=np.inf)
        logs[doubtful] = found[(squares <= squares.min(axis=0) * (1 + 1e-12)).argmax(axis=0), np.arange(len(doubtful))]
    return logs.reshape(*steps.shape[:-2], size, size)


def _completed(steps: Array) -> Array:
    """R − I, for the completion whose lower right block is nearest to the identity."""
    p = steps.shape[-1]
    left, cosines, right = svd(steps[:, :p] + np.eye(p))
    sines = steps[:, p:] @ right.mT
    excess = joined([steps, -joined([left, sines / (1 + cosines[:, None])], -2) @ sines.mT], -1)
    mirrored = np.linalg.det(left @ right) < 0
    if not sines.shape[1]:
        excess[mirrored] = np.nan
    elif mirrored.any():
        values, axes = eigh(excess[mirrored, p:, p:])
        weakest = axes[np.arange(len(axes)), values.argmin(axis=1)]
        excess[mirrored] = _turned(excess[mirrored], -2 * weakest[:, :, None] * weakest[:, None])
    return excess


def _turned(excess: Array, turns: Array) -> Array:
    """With the last q columns multiplied by I + turns."""
    size, q = excess.shape[-1], turns.shape[-1]
    last = excess[..., size - q :]
    return joined([excess[..., : size - q], last + (last + np.eye(size)[:, size - q :]) @ turns], -1)


def _descend(excess: Array, p: int) -> Array:
    """The lower right block is the gradient. Steps take the Hessian to second order, and a secant corrects them."""
    found, active = np.full(excess.shape, np.nan), np.flatnonzero(np.isfinite(excess).all(axis=(1, 2)))
    excess, before = excess[active], None
    for _ in range(_MAX_ITER):
        logs = rotation_log(excess)
        slopes, moves = logs[:, p:, p:], logs[:, p:, :p]
        going = frobenius(slopes, slopes) > 1e-26 * frobenius(logs, logs)
        found[active[~going]] = logs[~going]
        if not going.any():
            break
        gram = moves @ np.ascontiguousarray(moves.mT)
        damping = np.maximum(12, 1.2 * np.sqrt(2 * frobenius(gram, gram)))[:, None, None]
        plain = -sylvester(0.5 * np.eye(gram.shape[-1]) - gram / damping, slopes)
        steps = plain
        if before is not None:
            change = plain - before[1]
            with np.errstate(all="ignore"):
                stretch = -frobenius(before[0], change) / frobenius(change, change)
            longest = np.maximum(0.5 / np.sqrt(frobenius(plain, plain) + 1e-300), 1)
            steps = plain * np.minimum(np.where(stretch > 0, stretch, 4.0), longest)[:, None, None]
        excess, active, before = (
            _turned(excess[going], expm1(steps[going])),
            active[going],
            (steps[going], plain[going]),
        )
    return found


def completion_hessian(logs: Array, p: int) -> tuple[Array, Array]:
    """For each unit turn of the last q columns: the change of the logarithm, and that of its lower right block."""
    size = logs.shape[-1]
    units = np.pad(hat(np.eye((size - p) * (size - p - 1) // 2), size - p), ((0, 0), (p, 0), (p, 0)))
    changes = log_derivative(logs[..., None, :, :])(like(units, logs))
    return changes, vee(changes[..., p:, p:])


def generator_change(logs: Array, columns: Array) -> Array:
    """The change of [A; B] for a small change of [M; N], which may be a tensor."""
    p = columns.shape[-1]
    changes, hessian = completion_hessian(logs, p)
    amends = np.linalg.pinv(hessian) @ changes[..., :p].reshape(*changes.shape[:-2], logs.shape[-1] * p)
    body = columns + like(expm1(logs).mT, columns) @ columns
    spins = body @ like(np.eye(p, logs.shape[-1]), body)
    spins = 2 * skew(spins * like(np.where(np.arange(logs.shape[-1]) < p, 0.5, 1.0)[:, None], spins))
    free = log_derivative(like(logs, spins))(spins)
    return free[..., :p] - (vee(free[..., p:, p:])[..., None, :] @ like(amends, free)).reshape(body.shape)
