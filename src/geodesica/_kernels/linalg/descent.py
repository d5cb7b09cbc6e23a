"""The bookkeeping of a descent on a variance, which in NumPy would cost more than the passes of a small mean.

A state has one column for each problem. Its first rows describe the point on trial, and the next the best so far.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from geodesica._kernels.runtime.jit import kernel
from geodesica._kernels.runtime.patience import standing_in_for
from geodesica._typing import Array

NEW_VARIANCE, NEW_GRADIENT_NORM, NEW_REACH, VARIANCE, GRADIENT_NORM, REACH, GOAL, FAILURES, STRIDE, _RECORD = range(10)

_FRESH = np.array([np.inf] * 7 + [0, 1, np.inf])[:, None]
_NOISE = 1e-9  # a relative change of variance that rounding might cause


def _plain_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel that Python can run as it stands."""
    return standing_in_for(kernel(function))(function)


def new_state(count: int) -> Array:
    return _FRESH.repeat(count, axis=1)


@_plain_kernel
def judge(state: Array, tol: float, least: float, may_stride: bool, better: Array, converged: Array) -> int:
    """Keep the trials that are `better`, and return the longest run of steps that made no progress."""
    most_failures = 0.0
    for k in range(len(better)):
        new_variance, new_gradient_norm = state[NEW_VARIANCE, k], state[NEW_GRADIENT_NORM, k]
        variance, gradient_norm, record = state[VARIANCE, k], state[GRADIENT_NORM, k], state[_RECORD, k]
        # Near the mean, changes of variance drown in rounding long before the gradient does. There the gradient
        # judges, leniently: gradient steps converge much faster if it may rise now and then.
        lower = new_variance < variance * (1 - _NOISE)
        near = gradient_norm * gradient_norm < 100 * _NOISE * variance
        level = near and new_variance <= variance * (1 + _NOISE) and new_gradient_norm < 10 * record
        better[k] = lower or level or (new_gradient_norm < gradient_norm and new_variance <= variance * 1.001)
        if (lower and not near) or (better[k] and new_gradient_norm < 0.9 * record):
            state[FAILURES, k], state[_RECORD, k] = 0.0, new_gradient_norm
        else:
            state[FAILURES, k] += 1
        if may_stride:
            stride = state[STRIDE, k] * (2.5 if new_gradient_norm > 0.6 * gradient_norm else 0.4)
            state[STRIDE, k] = stride if (lower or level) and stride > 1 else 1.0
        if better[k]:
            state[VARIANCE, k], state[GRADIENT_NORM, k], state[REACH, k] = (
                new_variance,
                new_gradient_norm,
                state[NEW_REACH, k],
            )
        goal = tol * np.sqrt(state[VARIANCE, k])
        state[GOAL, k] = goal if goal > least else least
        converged[k] = state[GRADIENT_NORM, k] <= state[GOAL, k]
        if state[FAILURES, k] > most_failures:
            most_failures = state[FAILURES, k]
    return int(most_failures)


@_plain_kernel
def land(
    state: Array, gradients: Array, steps: Array, curvature: float, horizon: float, slack: float, landed: Array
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
        variance, length, goal = state[VARIANCE, k] - gain, np.sqrt(square), state[GOAL, k]
        bend = curvature * variance  # the Hessian exceeds the identity by less than this, and than its root
        hessian_error = 1e-9 + 2e-6 * min(bend, np.sqrt(bend))  # some are summed in single precision
        gradient_norm = 0.6 * curvature * np.sqrt(variance) * square + hessian_error * length + slack * goal
        reach = state[REACH, k] + length
        landed[k] = (
            landed[k] and max(gain, square) < 0.01 * variance and gradient_norm < 0.99 * goal and reach <= horizon
        )
        if landed[k]:
            state[VARIANCE, k], state[GRADIENT_NORM, k], state[REACH, k] = variance, gradient_norm, reach


@_plain_kernel
def conjugate_step(images: Array, vectors: Array, squares: Array, precision: Array) -> bool:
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
        ratio = square / squares[k]
        for i in range(images.shape[1]):
            directions[k, i] = residuals[k, i] + ratio * directions[k, i]
        going = square > precision[k] * precision[k]
        squares[k], unsolved = square if going else 0.0, unsolved or going
    return unsolved
