"""Many differential equations at once, each with its own steps. SciPy's solvers would make them share one."""

from collections.abc import Callable

import numpy as np

from geodesica._typing import Array

_MAX_ATTEMPTS = 2000


def flow(rate: Callable[[Array], Array], states: Array, error_size: Callable[[Array, Array], Array]) -> Array:
    """The states (M, size) at time 1 under y′ = rate(y), by Dormand and Prince's method of order 8.

    `error_size(states, errors)` is the relative size of errors (2, M, size), of shape (2, M). `rate` is NaN outside
    its domain, and a state that runs into the edge comes back as NaN.
    """
    from scipy.integrate import DOP853 as tableau

    result = np.full(states.shape, np.nan)
    active, remaining, steps = np.arange(len(states)), np.ones(len(states)), np.full(len(states), 0.5)
    slope = rate(states)
    for attempt in range(_MAX_ATTEMPTS):
        if not len(active):
            break
        steps = np.minimum(steps, remaining)
        stages = np.empty((13, *states.shape))
        stages[0] = slope
        for k, weights in enumerate([*tableau.A[1:], tableau.B], 1):
            trial = states + steps[:, None] * np.einsum("k,kms->ms", weights[:k], stages[:k])
            stages[k] = rate(trial)
        fifth, third = error_size(states, np.einsum("ek,kms->ems", [tableau.E5, tableau.E3], stages))
        error = steps * fifth**2 / np.sqrt(fifth**2 + 0.01 * third**2 + 1e-300)
        # A rate with noise in it cannot meet the tightest tolerance with any step.
        error /= min(1e-11 * max(1.0, attempt / 40) ** 6, 1e-7)
        accepted = (error <= 1) & np.isfinite(stages[12].sum(axis=1))
        states, slope = np.where(accepted[:, None], trial, states), np.where(accepted[:, None], stages[12], slope)
        remaining = np.where(accepted, remaining - steps, remaining)
        factor = np.where(np.isnan(error), 0.25, np.clip(0.8 * (error + 1e-300) ** -0.125, 0.2, 5))
        steps = steps * np.where(accepted, factor, np.minimum(factor, 0.7))
        arrived = remaining <= 0
        result[active[arrived]] = states[arrived]
        going = ~arrived & (steps > 1e-6 * remaining)
        active, states, slope, remaining, steps = (part[going] for part in (active, states, slope, remaining, steps))
    return result
