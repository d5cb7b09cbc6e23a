"""`minimize`: its arguments and its result."""

import math
import sys
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from geodesica.manifolds.arrays import positive_integer, positive_number
from geodesica.metrics import MovingFrame, RiemannianMetric
from geodesica.optimize import checks
from geodesica.optimize.lbfgs import lbfgs
from geodesica.optimize.objective import Objective, TensorObjective
from geodesica.optimize.progress import (
    AT_EDGE,
    BELIED,
    ILL_SCALED,
    OUT_OF_STEPS,
    ROUNDING,
    STUCK,
    Outcome,
    Progress,
    State,
    steepness,
)
from geodesica.optimize.trust_region import trust_region

if TYPE_CHECKING:
    from scipy.optimize import OptimizeResult

_METHODS = {"l-bfgs": lbfgs, "trust-region": trust_region}
_FEW = 30  # dimensions, in which Newton steps are cheap
_SEARCHES = 12


def minimize(
    cost: Callable[[Any], Any],
    x0: Any,
    metric: RiemannianMetric,
    gradient: Callable[[Any], Any] | None = None,
    hessian: Callable[[Any, Any], Any] | None = None,
    method: str | None = None,
    *,
    tol: float = 1e-7,
    max_iter: int = 10_000,
) -> "OptimizeResult":
    """Go down from `x0` to a local minimum of a smooth cost on the metric's manifold.

    Args:
        cost: Takes an array like `x0` and returns a number. Infinity makes the search step back. NaN is an error.
        x0: A point, or a stack of points that move together. If it is a PyTorch tensor, all functions get tensors of
            its dtype and device, and `x` is one.
        metric: Any metric. It shapes the steps, and has no bearing on where the minima are.
        gradient: The derivatives of the cost by the entries of the point. Without it they come from PyTorch, if `x0`
            is a tensor, or else from central differences, at two calls of `cost` for each dimension.
        hessian: `hessian(x, v)` is the derivative of `gradient` at x along v. Only the trust region uses it, and
            without it takes differences of gradients.
        method: `"l-bfgs"` or `"trust-region"`. By default the second if `hessian` is given.
        tol: The search ends when the way that is left is about this share of the way gone, and of the size of the
            manifold or, in flat space, of the point. It also ends where rounding hides any gain.
        max_iter: The most steps to take.

    Returns:
        SciPy's `OptimizeResult`, with the point `x`, its cost `fun`, `success`, a `message`, the number of steps
            `nit`, and those of costs `nfev`, gradients `njev` and products by `hessian` `nhev`. Without success, a
            `ConvergenceWarning` is given too.

    References:
        Absil, Baker and Gallivan (2007). Trust-region methods on Riemannian manifolds. Foundations of Computational
        Mathematics 7(3).

    Examples:
        >>> import numpy as np
        >>> from geodesica.manifolds import Sphere
        >>> from geodesica.metrics import Round
        >>> from geodesica.optimize import minimize
        >>> A = np.diag([3.0, 1.0, 2.0])  # the least Rayleigh quotient is the least eigenvalue
        >>> result = minimize(lambda x: x @ A @ x, np.ones(3) / 3**0.5, Round(Sphere(2)), lambda x: 2 * A @ x)
        >>> result.success, round(result.fun, 6)
        (True, 1.0)
    """
    from scipy.optimize import OptimizeResult

    if not isinstance(metric, RiemannianMetric):
        raise ValueError(f"metric must be a metric, such as Round(Sphere(2)), not {metric!r}.")
    for name, function in (("cost", cost), ("gradient", gradient), ("hessian", hessian)):
        if not callable(function) and (function is not None or name == "cost"):
            raise ValueError(f"{name} must be a function, not {function!r}.")
    if (search := _METHODS.get(str(method or ("trust-region" if hessian else "l-bfgs")).lower())) is None:
        raise ValueError(f"method must be {' or '.join(map(repr, _METHODS))}, not {method!r}.")
    tol, max_iter = positive_number(tol, "tol"), positive_integer(max_iter, "max_iter")
    if "torch" in sys.modules and sys.modules["torch"].is_tensor(x0):
        objective: Objective = TensorObjective(cost, gradient, hessian, x0)
        x0 = x0.numpy(force=True)
    elif hessian and not gradient:
        raise ValueError("hessian needs gradient as well: on a curved manifold it is only half of the Hessian.")
    else:
        objective = Objective(cost, gradient, hessian)
    objective.is_complex = metric.manifold.is_complex
    if not (start := metric.manifold.validate(x0, "x0")).size:
        raise ValueError("x0 holds no point.")

    with np.errstate(all="ignore"):  # a trial step may overshoot, and is then taken back
        state, outcome, n_iter = _descend(search, objective, metric.moving_frame(start), tol, max_iter)
    if not outcome.success:
        from sklearn.exceptions import ConvergenceWarning

        warnings.warn(f"minimize did not converge in {n_iter} steps. {outcome.message}", ConvergenceWarning, 2)
    counts = {"nit": n_iter, "nfev": objective.nfev, "njev": objective.njev, "nhev": objective.nhev}
    return OptimizeResult(x=objective.given(state.frame.point), fun=state.value, **outcome._asdict(), **counts)


def _descend(
    search: Callable[..., Any], objective: Objective, frame: MovingFrame, tol: float, max_iter: int
) -> tuple[State, Outcome, int]:
    """Search, and search again from any lower point that the checks of the result find."""
    if (start := _state_at(objective, frame)) is None:
        raise ValueError("The cost or its gradient is infinite at x0. Start where both are finite.")
    first_slopes, n_iter, longest = abs(start.slopes), 0, None
    for _ in range(_SEARCHES):
        state, outcome, progress = _search(search, objective, start, tol, max_iter - n_iter)
        n_iter += len(progress.lengths)
        longest = longest if longest and longest.travelled > progress.travelled else progress
        if outcome.success and checks.is_at_edge(state, progress):
            outcome = AT_EDGE
        if not outcome.success:
            lower = checks.off_the_edge(state, progress) if outcome in (AT_EDGE, STUCK) else None
        elif lower := checks.along_neglected_entries(state, first_slopes, longest):
            outcome = ILL_SCALED
        elif lower := _past_saddle(search, start, state, progress) or progress.lower_neighbour(state):
            outcome = BELIED
        if lower is None or (start := _state_at(objective, lower)) is None:
            break
        if n_iter >= max_iter:
            return state, OUT_OF_STEPS, n_iter
        first_slopes = np.maximum(first_slopes, abs(start.slopes))
    return state, outcome, n_iter


def _state_at(objective: Objective, frame: MovingFrame) -> State | None:
    if math.isinf(value := objective.value(frame.point)) or (slopes := objective.slopes(frame, value)) is None:
        return None
    return State(frame, value, slopes)


def _search(
    search: Callable[..., Any], objective: Objective, start: State, tol: float, max_iter: int
) -> tuple[State, Outcome, Progress]:
    progress = Progress(objective, start, tol, checks.off_the_edge)
    state, outcome = search(start, progress, max_iter) if steepness(start) else (start, ROUNDING)
    # L-BFGS stalls where the cost is 1e12 times stiffer one way than another, as with poses in ill-chosen units.
    if search is lbfgs and outcome in (ROUNDING, STUCK) and start.frame.width <= _FEW:
        objective.slopes(state.frame, state.value)  # `hessian` starts from the latest gradient
        state, outcome = trust_region(state, progress, max_iter)
    return state, outcome, progress


def _past_saddle(search: Callable[..., Any], start: State, state: State, progress: Progress) -> MovingFrame | None:
    """Only a start that is stationary or symmetric leads to a saddle. A rough search from nearby then ends lower."""
    if progress.has_moved and not checks.is_symmetric(start):
        return None
    if (frame := checks.nearby(state, progress)) is None or (aside := _state_at(progress.objective, frame)) is None:
        return None
    end = _search(search, progress.objective, aside, math.sqrt(progress.tol), max(len(progress.lengths), 30))[0]
    return end.frame if progress.is_lower(end.value, state) else None
