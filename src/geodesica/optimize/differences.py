"""Gradients by central differences, with a step that is found from the cost itself, and so has no unit."""

import math
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from geodesica._typing import Array
from geodesica.metrics.core.frame import MovingFrame
from geodesica.optimize.progress import any_direction, size_of

if TYPE_CHECKING:
    from geodesica.optimize.objective import Objective

_RUNG, _RUNGS = 8.0, 40  # the ratio between the steps that are tried, and how many are on either side of the first


class Differences:
    def __init__(self, objective: "Objective") -> None:
        self._objective, self.step = objective, 0.0
        self._chosen_at: tuple[Array, float] | None = None  # a point, and how far its entries may move

    def slopes(self, frame: MovingFrame, value: float) -> Array | None:
        if math.isinf(value):
            return None
        if self._chosen_at is None or np.linalg.norm(frame.point - self._chosen_at[0]) > self._chosen_at[1]:
            self._choose_step(frame, value)
        total = np.zeros(frame.width)
        for row, dual in frame.axes():
            for step in self.step / _RUNG ** np.arange(8):  # shorter ones, near an edge
                if ends := self._ends(frame, step * row):
                    total += self._slope(frame, value, row, step, ends) * dual
                    break
            else:
                return None
        return frame.along(total)

    def _slope(self, frame: MovingFrame, value: float, row: Array, step: float, ends: tuple[float, float]) -> float:
        """Along an axis in other units, the step is lengthened until the cost changes by more than its rounding."""
        slope, noise = (ends[0] - ends[1]) / (2 * step), 100 * self._objective.eps * abs(value)
        if max(abs(ends[0] - value), abs(ends[1] - value)) > noise:
            return slope
        for longer in step * (_RUNG**2) ** np.arange(1, 11):
            if longer > 0.01 * frame.radius or not (others := self._ends(frame, longer * row, self._objective.probe)):
                break
            if (change := max(abs(others[0] - value), abs(others[1] - value))) > 100 * noise:
                # No parabola grows so fast: the step has left a plateau.
                return slope if change > 1e6 * noise else (others[0] - others[1]) / (2 * longer)
        return slope

    def _ends(self, frame: MovingFrame, row: Array, cost: Any = None) -> tuple[float, float] | None:
        ahead, behind = frame.moved(row), frame.moved(-row)
        if ahead is None or behind is None:
            return None
        cost = cost or self._objective.value
        values = cost(ahead.point), cost(behind.point)
        return values if math.isfinite(values[0] - values[1]) else None

    def _choose_step(self, frame: MovingFrame, value: float) -> None:
        """The step at which the cost is most like a parabola: rounding spoils shorter ones, and its shape longer."""
        row, eps, size = any_direction(frame), self._objective.eps, size_of(frame)
        if not (first := eps ** (1 / 3) * size):  # at the origin of a flat space, only the cost has a scale
            rise = abs(sum(self._ends(frame, 1e-5 * row) or (value, value)) - 2 * value)
            first = 1e-5 * (math.sqrt(abs(value) / rise) if rise > abs(value) > 0 else 1.0)
        if self.step and frame.radius == math.inf:
            first = self.step

        @cache
        def rises(rung: int) -> Array:
            return np.array(self._ends(frame, first * _RUNG**rung * row) or (math.nan, math.nan)) - value

        def misfit(rung: int) -> float:
            (ahead, behind), near = rises(rung + 1), rises(rung)
            odd, even = (ahead - behind) / (2 * _RUNG), (ahead + behind) / (2 * _RUNG**2)
            error, rise = abs(near - [even + odd, even - odd]).max() + eps * abs(value), abs(near).max()
            return error / rise if error < rise else math.inf

        def is_lost(rung: int) -> bool:
            """Whether noise may be what spoils it, and a longer step is safe to try."""
            is_short = first * _RUNG ** (rung + 2) < 0.2 * size
            return is_short or bool(abs(rises(rung)).max() <= math.sqrt(eps) * abs(value))

        misfits, low, high = {0: misfit(0)}, 0, 0
        for _ in range(_RUNGS):
            best = min(misfits, key=misfits.__getitem__)
            is_good = misfits[best] < 1e-2
            if misfits[best] < 10 * eps ** (2 / 3) or (is_good and low < best < high):
                break
            if best == low or not is_good:
                low -= 1
                misfits[low] = misfit(low)
            if (best == high and misfits[best] < misfits[best - 1]) or (not is_good and is_lost(high)):
                high += 1
                misfits[high] = misfit(high)
        self.step = first * _RUNG ** min(misfits, key=misfits.__getitem__)
        self._chosen_at = frame.point, 1e3 * self.step * float(np.linalg.norm(frame.tangent(row)))
