"""Which measurements of a diffusion-weighted scan are spoilt.

Both searches set aside the fifth of the measurements that lie farthest from a fit of least absolute deviations, and
take back those that the rest predict. Dropping the worst of a least-squares fit, one at a time, fails on bright
outliers in neighbouring directions: they gain weight and vouch for each other.

Most of a shell is never left out. Real signals are not quite exponential in b, and that misfit is no corruption.
"""

import numpy as np
from scipy.special import stdtrit

from geodesica._typing import Array
from geodesica.imaging.signal_model import UNKNOWNS, SignalModel, Solution, squared_signals

_FALSE_ALARMS = 0.05  # nominal, for a voxel
_ROUNDS = 4
_LEAST_NOISE = 1e-6  # of a voxel's largest signal: above the rounding of float32
_LEAST_VOXELS = 8


def spoilt_volumes(model: SignalModel, logs: Array, used: Array) -> Array:
    """The volumes whose residuals are large all over these voxels: a far surer sign than any one voxel gives."""
    volumes, voxels = logs.shape
    if voxels < _LEAST_VOXELS:
        return np.zeros(volumes, bool)
    # A median of n absolute residuals has a relative standard error of 1.17 / √n.
    limit = 1.3 + 4 / np.sqrt(voxels)
    shells, shell_of = np.unique(model.same_shell, axis=0, return_inverse=True)
    spoilt = _farthest(
        np.median(_first_deviations(model, logs, used), axis=1, keepdims=True), np.any(used, axis=1, keepdims=True)
    )
    for _ in range(_ROUNDS):
        deviations = _deviations(model, *_solve_without(model, logs, used, spoilt))
        sizes = np.median(deviations * used, axis=1)
        typical = np.array([np.median(sizes[shell]) for shell in shells])[shell_of]
        before, spoilt = spoilt, (sizes > limit * np.maximum(typical, max(np.median(sizes), _LEAST_NOISE)))[:, None]
        if np.array_equal(before, spoilt):
            break
    return spoilt[:, 0]


def inliers(model: SignalModel, logs: Array, used: Array, spoilt: Array) -> Array:
    """`used`, without the `spoilt` measurements and those that disagree with the rest of their voxel."""
    if spoilt.any():
        used = _solve_without(model, logs, used, spoilt)[1]
    limits = stdtrit(np.arange(len(logs)).clip(1), 1 - _FALSE_ALARMS / 2 / len(logs))
    outliers = _farthest(_first_deviations(model, logs, used), used)
    active = np.arange(logs.shape[1])
    for _ in range(_ROUNDS):
        solution, kept = _solve_without(model, logs[:, active], used[:, active], outliers[:, active])
        noise = np.maximum(np.sqrt(solution.variance), _LEAST_NOISE)
        found = used[:, active] & (_deviations(model, solution, kept) > limits[solution.spare.clip(0)] * noise)
        changed = (found != outliers[:, active]).any(axis=0) & found.any(axis=0)
        outliers[:, active] = found
        if not len(active := active[changed]):
            break
    shells = model.same_shell.astype(np.float32)
    outliers &= 2 * shells @ outliers <= shells @ used
    return _solve_without(model, logs, used, outliers)[1]


def _first_deviations(model: SignalModel, logs: Array, used: Array) -> Array:
    predicted = model.least_absolute(logs, used)
    return abs(logs - predicted) * np.sqrt(squared_signals(predicted)) * used


def _farthest(deviations: Array, used: Array) -> Array:
    """The worst fifth in each column, but never more than half of what the fit can spare."""
    count = used.sum(axis=0)
    most = np.minimum(count // 5, (count - UNKNOWNS) // 2).clip(0)
    return deviations > np.take_along_axis(np.sort(deviations, axis=0), -1 - most[None], axis=0)


def _solve_without(model: SignalModel, logs: Array, used: Array, doubtful: Array) -> tuple[Solution, Array]:
    """A fit and what it used: everything, in voxels that cannot do without the doubtful measurements."""
    kept = used & ~doubtful
    solution = model.solve(logs, kept)
    if (needy := np.flatnonzero(solution.spare < 0)).size:
        kept[:, needy] = used[:, needy]
        for whole, part in zip(solution, model.solve(logs[:, needy], kept[:, needy]), strict=True):
            whole[..., needy] = part
    return solution, kept


def _deviations(model: SignalModel, solution: Solution, kept: Array) -> Array:
    """Absolute residuals, scaled to one variance whether or not the fit used them."""
    shares = 1 + model.leverages(solution) * np.where(kept, -1, 1)
    return abs(solution.residuals) * np.sqrt(solution.precisions / np.maximum(shares, 0.05))
