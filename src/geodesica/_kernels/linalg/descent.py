"""The bookkeeping of a descent on a variance, which in NumPy would cost more than the passes of a small mean.

A ledger has one column for each problem. Its first rows describe the point on trial, and the next the best so far.
"""

import math

import numpy as np

from geodesica._kernels.runtime.jit import kernel
from geodesica._typing import Array

NEW_VARIANCE, NEW_SLOPE, NEW_REACH, VARIANCE, SLOPE, REACH, GOAL, FAILURES, STRIDE, _RECORD = range(10)

_FRESH = np.array([np.inf] * 7 + [0, 1, np.inf])[:, None]
_NOISE = 1e-9  # a relative change of variance that rounding might cause


def new_ledger(count: int) -> Array:
    return _FRESH.repeat(count, axis=1)


@kernel
def judge(ledger: Array, tol: float, least: float, may_stride: bool, better: Array, converged: Array) -> int:
    """Keep the trials that are `better`, and return the longest run of steps that made no progress."""
    most_failures = 0.0
    for k in range(len(better)):
        new_variance, new_slope = ledger[NEW_VARIANCE, k], ledger[NEW_SLOPE, k]
        variance, slope, record = ledger[VARIANCE, k], ledger[SLOPE, k], ledger[_RECORD, k]
        # Near the mean, changes of variance drown in rounding long before the gradient does. There the gradient
        # judges, leniently: gradient steps converge much faster if it may rise now and then.
        lower = new_variance < variance * (1 - _NOISE)
        near = slope * slope < 100 * _NOISE * variance
        level = near and new_variance <= variance * (1 + _NOISE) and new_slope < 10 * record
        better[k] = lower or level or (new_slope < slope and new_variance <= variance * 1.001)
        if (lower and not near) or (better[k] and new_slope < 0.9 * record):
            ledger[FAILURES, k], ledger[_RECORD, k] = 0.0, new_slope
        else:
            ledger[FAILURES, k] += 1
        if may_stride:
            stride = ledger[STRIDE, k] * (2.5 if new_slope > 0.6 * slope else 0.4)
            ledger[STRIDE, k] = stride if (lower or level) and stride > 1 else 1.0
        if better[k]:
            ledger[VARIANCE, k], ledger[SLOPE, k], ledger[REACH, k] = new_variance, new_slope, ledger[NEW_REACH, k]
        goal = tol * math.sqrt(ledger[VARIANCE, k])
        ledger[GOAL, k] = goal if goal > least else least
        converged[k] = ledger[SLOPE, k] <= ledger[GOAL, k]
        if ledger[FAILURES, k] > most_failures:
            most_failures = ledger[FAILURES, k]
    return int(most_failures)


@kernel
def land(
    ledger: Array, gradients: Array, steps: Array, curvature: float, horizon: float, slack: float, landed: Array
) -> None:
    """Leave `landed` true only where a Newton step surely reaches the goal, and enter the state after it.

    In a symmetric space, while no sample is beyond the `horizon`, the Hessian of half the variance changes at a rate of
    at most 2/√3·|curvature|·RMS distance. `slack` is the residual of the solver, as a share of the goal.
    """
    for k in range(len(landed)):
        square = gain = 0.0
        for i in range(steps.shape[1]):
            square += steps[k, i] * steps[k, i]
            gain += steps[k, i] * gradients[k, i]
        variance, length, goal = ledger[VARIANCE, k] - gain, math.sqrt(square), ledger[GOAL, k]
        hessian_error = 1e-9 + 2e-6 * curvature * variance  # some are summed in single precision
        slope = curvature * math.sqrt(variance) * square + hessian_error * length + slack * goal
        reach = ledger[REACH, k] + length
        landed[k] = landed[k] and max(gain, square) < 0.01 * variance and slope < 0.99 * goal and reach <= horizon
        if landed[k]:
            ledger[VARIANCE, k], ledger[SLOPE, k], ledger[REACH, k] = variance, slope, reach


@kernel
def conjugate_step(images: Array, vectors: Array, squares: Array, precision: Array, goal: Array) -> bool:
    """One iteration of conjugate gradients on each unsolved system. Return whether any needs another.

    `vectors` are the solutions, residuals and directions, and `images` the matrix times those directions. `squares` are
    those of the residuals, or zero once a system is solved.
    """
    solutions, residuals, directions = vectors[0], vectors[1], vectors[2]
    unsolved = False
    for k in range(len(squares)):
        if not squares[k] > 0:
            continue
        stiffness = square = 0.0
        for i in range(images.shape[1]):
            stiffness += directions[k, i] * images[k, i]
        length = squares[k] / stiffness
        for i in range(images.shape[1]):
            solutions[k, i] += length * directions[k, i]
            residuals[k, i] -= length * images[k, i]
            square += residuals[k, i] * residuals[k, i]
        ratio, enough = square / squares[k], goal[k] * goal[k]
        for i in range(images.shape[1]):
            directions[k, i] = residuals[k, i] + ratio * directions[k, i]
        # For concentrated samples Newton's step is all but exact, and two more iterations can save a whole pass.
        going = square > precision[k] * precision[k] or square * ratio * ratio < enough < square
        squares[k], unsolved = square if going else 0.0, unsolved or going
    return unsolved
