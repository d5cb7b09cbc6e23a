"""Newton's method in a trust region, with steps by truncated conjugate gradients (Steihaug and Toint)."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from geodesica._typing import Array
from geodesica.metrics.core.frame import Linear
from geodesica.optimize.progress import OUT_OF_STEPS, UNBOUNDED, Outcome, Progress, State, steepness


class Proposal(NamedTuple):
    row: Array
    slope: float
    gain: float
    left: float
    """How far from the model's minimum it may end. Infinite if the radius has stopped it."""


def trust_region(state: State, progress: Progress, max_iter: int) -> tuple[State, Outcome]:
    objective, radius, steepest = progress.objective, progress.reach, 0.0
    first_radius, softness = radius, deque([math.inf], 4)  # the cost's curvature along the last Newton steps
    while len(progress.lengths) < max_iter:
        frame, _, slopes = state
        if not (slope := steepness(state)):
            return state, progress.verdict(state)
        steepest = max(steepest, slope)
        hessian = objective.hessian(frame, slopes, lambda: _nudge(progress))
        proposal = _truncated(state, hessian, radius, min(0.1, (slope / steepest) ** 0.5), min(softness), progress)
        length = frame.length(proposal.row)
        # A step that fails is shortened, since the model would only give much the same one again.
        t, curving = 1.0, -proposal.slope - proposal.gain
        while (found := _tried(state, t * proposal.row, t * proposal.slope, progress)) is None:
            t /= 4
            if not t * length > 0.1 * progress.eps * progress.size:
                return state, progress.verdict(state)
        new, gain = found
        if new.value == -math.inf or radius > 1e50 * first_radius:
            return state, UNBOUNDED
        agreement = gain / (-t * (proposal.slope + t * curving))
        if t < 1 or agreement < 0.25:
            radius = min(radius, t * length * (1 if agreement > 0.25 else 0.5))
        elif agreement > 0.75 and proposal.left == math.inf:
            radius *= 2 if agreement < 0.99 else 4
        elif proposal.left < math.inf:
            softness.append(2 * curving / length / length)
        state = new
        progress.record(state, t * length, t * proposal.slope)
        if outcome := progress.outcome(state, max(length, proposal.left) if t == 1 else math.inf):
            return state, outcome
    return state, OUT_OF_STEPS


def _nudge(progress: Progress) -> float:
    """The length of a difference of gradients: far below that of a step, and far above rounding."""
    objective = progress.objective
    step = progress.lengths[-1] if progress.lengths else progress.reach
    return max(1e-5 * step, objective.eps**-0.4 * progress.resolution, objective.least_step)


def _tried(state: State, row: Array, slope: float, progress: Progress) -> tuple[State, float] | None:
    """The state after the step, and the fall of the cost, if there is one."""
    objective = progress.objective
    if (there := state.frame.moved(row)) is None or (value := objective.value(there.point)) == math.inf:
        progress.meet_edge(state.frame.length(row))
        return None
    if value == -math.inf:
        return State(there, value, row), math.inf
    gain = state.value - value
    is_lower = gain > -1e-2 * slope
    if not (is_lower or progress.is_noise(-gain, value)) or (slopes := objective.slopes(there, value)) is None:
        return None
    if there.is_near and progress.is_noise(abs(gain), value):  # the slopes at the two ends tell more
        gain = -0.5 * (slope + float(slopes.dot(row)))
    return (State(there, value, slopes), gain) if gain > -1e-2 * slope else None


def _truncated(
    state: State, hessian: Linear, radius: float, forcing: float, softest: float, progress: Progress
) -> Proposal:
    """Go down the quadratic model, until its gradient has fallen by `forcing` or the radius is reached."""
    frame, goal = state.frame, progress.goal
    residual = -frame.along(state.slopes)
    direction = frame.steepest(residual).copy()
    row, gain = np.zeros_like(direction), 0.0
    if not (first := (square := float(residual.dot(direction)))) > 0:
        return Proposal(row, 0.0, 0.0, 0.0)
    row_row, row_direction, direction_direction = 0.0, 0.0, square  # inner products, which follow by recurrence
    for count in range(1, 10 * frame.width + 10):
        product = hessian(direction)
        curving = float(direction.dot(product))
        if count == 1 and curving:
            progress.curvature = abs(curving) / square
        t = square / curving if curving > 0 else math.inf
        if t == math.inf or (reached := row_row + t * (2 * row_direction + t * direction_direction)) >= radius**2:
            room = radius**2 - row_row
            t = room / (row_direction + math.sqrt(row_direction**2 + direction_direction * room))
            row += t * direction
            return Proposal(row, float(state.slopes.dot(row)), gain + t * (square - 0.5 * t * curving), math.inf)
        row += t * direction
        residual -= t * product
        gain, row_row = gain + 0.5 * t * square, reached
        steepest = frame.steepest(residual)
        square, previous = float(residual.dot(steepest)), square
        left = math.sqrt(abs(square)) / min(softest, 2 * gain / row_row)
        # A step that would end the search gets a few more rounds, in which soft directions can show.
        is_enough = (square <= forcing**2 * first or left <= 0.3 * goal) and (row_row > goal * goal or count > 2)
        if is_enough or not square > 1e-24 * first:
            break
        share = square / previous
        row_direction = share * (row_direction + t * direction_direction)
        direction_direction = square + share**2 * direction_direction
        direction *= share
        direction += steepest
    return Proposal(row, float(state.slopes.dot(row)), gain, left)
