"""L-BFGS in a moving frame."""

import math
from typing import NamedTuple

from geodesica._typing import Array
from geodesica.optimize.progress import OUT_OF_STEPS, UNBOUNDED, Outcome, Progress, State, steepness
from geodesica.optimize.secants import Secants

_HELD = 50_000  # about how many numbers the remembered steps take, so that they stay in the cache
_TRIALS, _LONGEST_RUN = 30, 20
_DECREASE, _FLATTENING = 1e-4, 0.9  # the constants of Wolfe's conditions


class Step(NamedTuple):
    """The end of a line search. `slope` and `end_slope` are the cost's derivatives along the whole of `row`."""

    state: State
    row: Array
    length: float
    slope: float
    end_slope: float

    @property
    def is_full(self) -> bool:
        """Whether the cost ended it, and not an edge."""
        return self.end_slope >= _FLATTENING * self.slope


def lbfgs(state: State, progress: Progress, max_iter: int) -> tuple[State, Outcome]:
    """Where the slopes at the ends of each step have foretold the cost, it is only audited after ever longer runs."""
    objective, secants = progress.objective, Secants(min(max(_HELD // state.frame.width, 4), 30))
    audited, run, run_left, may_run = state, 0, 0, objective.is_apart
    full_steps = 0
    while True:
        step = _search(state, _direction(state, secants, progress), progress, blind=run_left > 0)
        outcome = None
        if step is None:
            if not run_left and not secants:
                return state, progress.verdict(state)
            if not run_left:
                secants.clear()
        elif step.state.value == -math.inf:
            return state, UNBOUNDED
        else:
            foretold = state.value + 0.5 * (step.slope + step.end_slope)
            _learn(secants, state, step, progress)
            state, full_steps = step.state, full_steps + 1 if step.is_full else 0
            progress.record(state, step.length, step.slope)
            window = max(2, len(progress.lengths) // 20)
            outcome = progress.outcome(state, sum(progress.lengths[-window:]) if full_steps >= window else math.inf)
            outcome = outcome or (OUT_OF_STEPS if len(progress.lengths) >= max_iter else None)
            if run_left > 1 and not outcome:
                run_left -= 1
                continue
        if run_left and state is not audited:
            foretold, state = state.value, state._replace(value=objective.value(state.frame.point))
            if not progress.is_noise(state.value - audited.value, audited.value):
                state, may_run, outcome = audited, False, outcome if outcome is OUT_OF_STEPS else None
                secants.clear()
            progress.lowest = state.value
        if outcome:
            return state, outcome
        if step and may_run:
            error = abs(foretold - state.value)
            is_foretold = error <= 0.05 * (audited.value - state.value) or progress.is_noise(error, state.value)
            run = min(2 * run + 1, _LONGEST_RUN) if is_foretold else 0
        else:
            run = 0
        audited, run_left = state, run


def _direction(state: State, secants: Secants, progress: Progress) -> Array:
    frame = state.frame
    scale = 1 / progress.curvature if progress.curvature else progress.reach / (steepness(state) or 1.0)
    return frame.project(secants.solve(-state.slopes, lambda slopes: scale * frame.steepest(slopes)))


def _learn(secants: Secants, before: State, step: Step, progress: Progress) -> None:
    frame, row = step.state.frame, step.row
    if not frame.is_near:
        secants.clear()
        progress.curvature = max(step.end_slope - step.slope, -0.1 * step.slope) / step.length**2
        return
    change = step.state.slopes - before.slopes
    if secants and len(row) > 3:
        earlier, its_change, overlap = secants.last
        one, other, own = row.dot(its_change), earlier.dot(change), step.end_slope - step.slope
        # On a quadratic, a pair that is made conjugate to the last is that of an exact line search, at no call.
        if (one - other) ** 2 < 1e-2 * own * overlap and one * other < 0.999 * own * overlap:
            row, change = row - one / overlap * earlier, change - one / overlap * its_change
    if secants.add(row, change):
        progress.curvature = abs(change.dot(frame.steepest(change))) / secants.last[2] or progress.curvature


def _search(state: State, direction: Array, progress: Progress, blind: bool) -> Step | None:
    """A step that meets Wolfe's conditions or, short of an edge, the first. If `blind`, slopes tell the cost."""
    (frame, value, slopes), objective = state, progress.objective
    slope, length = float(slopes.dot(direction)), frame.length(direction)
    if not slope < 0 < length:
        return None
    low, high, best = 0.0, math.inf, None
    t, shrinking, growth, at_edge = min(1.0, progress.reach / length), 0.1, 4.0, False
    for _ in range(_TRIALS):
        row = direction if t == 1 else t * direction
        there, new_slopes, rise, end_slope = frame.moved(row), None, math.inf, math.nan
        if blind:
            if there is None or not there.is_near or (new_slopes := objective.slopes(there)) is None:
                return None
            new_value = value + (rise := 0.5 * t * (slope + float(new_slopes.dot(direction))))
        elif there:
            rise = (new_value := objective.value(there.point)) - value
            if new_value == -math.inf:
                return Step(State(there, new_value, slopes), row, t * length, slope, slope)
        is_lower = rise <= _DECREASE * t * slope
        if there and not progress.curvature and not is_lower and rise < math.inf:
            progress.curvature = 2 * (rise - t * slope) / (t * length) ** 2
        if there and (is_lower or (not blind and progress.is_noise(rise, value))):
            new_slopes = new_slopes if blind else objective.slopes(there, new_value)
            if new_slopes is None:
                rise = math.inf
            else:
                end_slope = float(new_slopes.dot(direction)) if there.is_near else 2 * rise / t - slope
                # Changes of cost drown in rounding long before the gradient does, which must then show the way down.
                if not is_lower or -t * slope < 1e3 * objective.eps * abs(value):
                    rise = 0.5 * t * (slope + end_slope)
        if there and new_slopes is not None and rise <= _DECREASE * t * slope:
            best = Step(State(there, new_value, new_slopes), row, t * length, t * slope, t * end_slope)
            if best.is_full or at_edge:
                return best
            low = t
            if high == math.inf:
                t *= min(growth, slope / (slope - end_slope)) if end_slope > slope else growth
                growth = min(2 * growth, 100)
                continue
        else:
            high, at_edge = t, rise == math.inf
            if at_edge:
                progress.meet_edge(t * length)
                if best:
                    return best
            if not low:
                t *= min(max(0.5 * t * slope / (t * slope - rise), shrinking), 0.5)
                shrinking = max(0.3 * shrinking, 1e-3)
                if t * length < 0.1 * progress.eps * progress.size:
                    return None
                continue
        if high < 1.01 * low:
            break
        t = math.sqrt(low * high)
    if best and high == math.inf and not blind and best.state.value < value + 0.5 * best.slope:  # it never levels off
        return best._replace(state=best.state._replace(value=-math.inf))
    return best if best and not blind and not progress.is_noise(value - best.state.value, value) else None
