"""The step towards a mean that one pass suggests: Newton's where there is a Hessian, or else the gradient's."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from geodesica._kernels.linalg.descent import conjugate_step
from geodesica._kernels.runtime.jit import frozen
from geodesica._typing import Array
from geodesica.metrics.core.working_chart import Moments, WorkingChart

SLACK = 0.3  # the share of the goal that an iterative solver may leave


class Departure(NamedTuple):
    """Where the last step began, and its coordinates, the gradient's norm and the `Moments.branch` there."""

    base: Array
    step: Array
    gradient_norm: Array
    branch: Array | None


def gradient_step(chart: WorkingChart, moments: Moments, departure: Departure | None) -> Array:
    """The mean log, over half the variance's second derivative along the last step. The unit step can diverge."""
    if departure is None:
        return moments.mean
    back = -departure.step if chart.has_smooth_axes else chart.unchecked.to_coords(departure.base)
    square, overlap = chart.inner_product(np.array([back, moments.mean]), back)
    bend = (departure.gradient_norm * np.sqrt(square) + overlap) / square
    # Across a jump of a log, the quotient would amplify rounding until equivalent samples end in different minima.
    known = bend > 0 if moments.branch is None else (bend > 0) & (moments.branch == departure.branch)
    least, most = (0.01, 1) if chart.metric.curvature_bounds[0] >= 0 else (0.05, 1e3)
    return moments.mean / np.where(known, bend, 1.0).clip(least, most)[:, None]


def newton_step(moments: Moments, gradient_norm: Array, goal: Array, curvature: float | None) -> tuple[Array, bool]:
    """The steps, and whether the solver finished. Given `curvature`, one that may be the last is solved fully."""
    variance, mean, hessian = moments[:3]
    if not callable(hessian):
        return np.linalg.solve(np.asarray(hessian), mean[..., None])[..., 0], True
    # Newton's own error is about 1e-3·gradient²/RMS distance, and solving more closely than that gains nothing.
    rms = np.sqrt(variance)
    useful = np.minimum(1e-3 * gradient_norm / rms, 1e-5) * gradient_norm
    if curvature is not None:
        useful[curvature * rms * gradient_norm**2 < 1e3 * goal] = 0
    return conjugate_gradients(hessian, mean, np.maximum(useful, SLACK * goal))


def conjugate_gradients(times: Callable[[Array], Array], target: Array, precision: Array) -> tuple[Array, bool]:
    """Solve B systems at once, and say if all are solved. SciPy's takes one, and costs more than a small mean."""
    vectors, squares = np.zeros((3, *target.shape)), np.vecdot(target, target)
    vectors[1:] = target
    limits = precision + np.zeros(len(target))
    squares[squares <= limits**2] = 0
    for _ in range(25 if np.count_nonzero(squares) else 0):
        if not conjugate_step(frozen(times(vectors[2])), vectors, squares, limits):
            break
    return vectors[0], not np.count_nonzero(squares)
