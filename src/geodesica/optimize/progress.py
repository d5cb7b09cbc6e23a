"""When a search ends, and whether it has converged, by tests that hold in any units."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from geodesica._typing import Array
from geodesica.metrics.core.frame import MovingFrame
from geodesica.metrics.core.gradient import probes

if TYPE_CHECKING:
    from geodesica.optimize.objective import Objective

_EPS = float(np.finfo(float).eps)
_SUMS = 30  # how many times its own rounding a computed number may be out


class Outcome(NamedTuple):
    success: bool
    message: str


REACHED = Outcome(True, "The steps are within tol.")
ROUNDING = Outcome(True, "The cost and its gradient are down to rounding.")
OUT_OF_STEPS = Outcome(False, "max_iter was reached. Raise it, or go on from x.")
UNBOUNDED = Outcome(False, "The cost has no minimum this way: it falls on and on.")
BELIED = Outcome(
    False,
    "The gradient vanishes, but the cost is lower nearby. Check that the gradient is that of the cost, and that the "
    "cost is free of noise.",
)
AT_EDGE = Outcome(
    False,
    "The cost does not rise towards the edge of the manifold, which the search has all but reached. Its least value "
    "may lie on the edge. If not, another start or metric may help.",
)
ILL_SCALED = Outcome(
    False, "The search ends again and again where the cost can still be lowered. Give the coordinates like units."
)
STUCK = Outcome(
    False,
    "No step lowers the cost, though its gradient is not zero. Check that the gradient is that of the cost, that the "
    "cost is smooth and free of noise, and that the minimum is not at an edge or at infinity. Another start or metric "
    "may help.",
)


class State(NamedTuple):
    frame: MovingFrame
    value: float
    slopes: Array


Escape = Callable[[State, "Progress", float], MovingFrame | None]
"""Finds a point that is lower by more than a given gain, that of the later half of the steps, if the search crawls."""


def size_of(frame: MovingFrame) -> float:
    """A length that is natural here: that over which the geometry changes or, if it is flat, that of the point."""
    return frame.radius if frame.radius < math.inf else frame.resolution / _EPS


def steepness(state: State) -> float:
    """The length of the gradient."""
    return math.sqrt(abs(state.slopes.dot(state.frame.steepest(state.slopes))))


def any_direction(frame: MovingFrame) -> Array:
    """A row of length 1, in general position."""
    row = frame.steepest(frame.slopes(probes(frame.point.shape)[0]))
    return row / frame.length(row)


class Progress:
    """The record of a search.

    Attributes:
        curvature: The latest estimate of the cost's second derivative, along its stiffer directions. Zero if none.
        reach: How long a step may be at first try.
        size: `size_of` a recent point, but not vanishing with one that tends to the origin.
        goal: The length of a step that no longer matters.
        lowest: The least cost so far.
        travelled: The length of all steps.
        promised: The fall of the cost that their first slopes foretold.
    """

    def __init__(self, objective: "Objective", start: State, tol: float, escape: Escape) -> None:
        self._escape, self._promised_before = escape, 0.0
        self.objective, self.tol, self.eps = objective, tol, objective.eps
        self.lengths: list[float] = []
        self.reach = 0.5 * size_of(start.frame) or abs(start.value) / (steepness(start) or math.inf) or 1.0
        self.size = self._first_size = 2 * self.reach
        self.goal, self.lowest = self.eps * self.size, start.value
        self.curvature = self.travelled = self.promised = self._rate = self._steepest = self._since_sized = 0.0
        self._sized, self._edge = start.frame, math.inf
        self._idle, self._shortest, self._longest = 0, math.inf, 0.0
        self._entries, self._largest_row = abs(start.frame.point).max(), start.slopes.dot(start.slopes)

    @property
    def resolution(self) -> float:
        return max(self._sized.resolution / _EPS, self.size) * self.eps

    @property
    def _scale(self) -> float:
        """`size`, unless that only tells how far away the origin is."""
        return self.size if self._sized.radius < math.inf else min(self.size, self.travelled)

    @property
    def has_moved(self) -> bool:
        """Whether the start was clearly no stationary point."""
        return self.travelled > self.eps ** (1 / 3) * self.size

    @property
    def extent(self) -> float:
        """The scale on which the search has happened."""
        return min(self._largest_size, self.travelled)

    def rounding(self, value: float) -> float:
        """That of a cost which is no difference of large terms."""
        return _SUMS * self.eps * abs(value)

    def telling_step(self, rate: float) -> float:
        """A step down this slope that `tol` does not allow to be left, for its length or for its gain."""
        return min(100 * self.goal, (100 * self.tol) ** 2 * self.promised / rate) or self.goal

    def is_noise(self, change: float, value: float, scale: float | None = None) -> bool:
        """Whether a change of cost is at most its rounding. A cost near zero may be a difference of large terms."""
        terms = _SUMS * self.curvature * (self._scale if scale is None else scale)
        change -= self.rounding(value)
        # The first two tests spare the resolution, which is dear.
        if change <= terms * self.eps * self.size:
            return True
        return change < 1e8 * terms * self.eps * self.size and change <= terms * self.resolution

    def meet_edge(self, length: float) -> None:
        """A step of this length has left the manifold, or the domain of the cost."""
        self._edge = self.reach = length

    def record(self, state: State, length: float, slope: float) -> None:
        """A step to `state`, along which the cost at first promised the change `slope`."""
        self.lengths.append(length)
        self.travelled += length
        self.promised -= slope
        self._since_sized += length
        self._edge += length
        if self._since_sized > 0.1 * self.size:
            self._sized, self._since_sized = state.frame, 0.0
            self.size = max(size_of(state.frame), _EPS * self._first_size)
        # The way gone keeps the goal fine where all happens on a small scale, or far from the origin.
        self.goal = max(self.tol * min(self.size, self.travelled), self.eps * self.size)
        self._rate, self._largest_row = -slope / length, max(self._largest_row, state.slopes.dot(state.slopes))
        self.reach, self._steepest = max(self.reach, 2 * length), max(self._steepest, self._rate)
        # Below the rounding of the cost, steps that shrink or grow still show that something is happening.
        if self.lowest - state.value > _SUMS * self.eps * (abs(state.value) + self.curvature * self._scale * self.size):
            self.lowest, self._idle, self._shortest, self._longest = state.value, 0, length, length
        elif not 0.5 * self._shortest < length < 2 * self._longest:
            self._idle, self._shortest, self._longest = 0, min(self._shortest, length), max(self._longest, length)
        else:
            self._idle += 1

    def outcome(self, state: State, left: float) -> Outcome | None:
        """After a step, from which the minimum seems to be the distance `left` away."""
        # Short steps may be in stiff directions alone. They must also gain little, and have left no larger gradient.
        is_short = left <= self.goal and self._rate * self.lengths[-1] <= self.tol**2 * self.promised
        if is_short and steepness(state) <= self.curvature * left and self._is_level(state):
            return REACHED
        last = self.lengths[-1]
        growth = not self._since_sized and self._entries and abs(state.frame.point).max() / self._entries
        if growth and not 1e-100 < growth < 1e100:  # before squares overflow
            return UNBOUNDED
        if self._idle > max(10, len(self.lengths) // 5) or self._rate < 1e-80 * self._steepest:
            wasted, self._idle = self.lengths[-self._idle - 1 :], 0
            return self.verdict(state, sum(wasted) / len(wasted))
        if (count := len(self.lengths)) >= 64 and not count & (count - 1):  # at powers of 2
            gain, self._promised_before = self.promised - self._promised_before, self.promised
            if self._escape(state, self, gain):
                return STUCK
        if last < 1e3 * self.goal and self._edge < 1e3 * self.goal:
            return STUCK
        return None

    def verdict(self, state: State, wander: float = 0.0) -> Outcome:
        """Where no step helps, or steps of the length `wander` have long been of no use."""
        if (slope := steepness(state)) and not (self.curvature and self._is_level(state)):
            return STUCK
        size, left = self._largest_size, slope and slope / self.curvature
        noise = _SUMS * (self.eps * abs(state.value) + self.curvature * size * max(self.resolution, self.eps * size))
        is_inside = self._edge > 1e3 * self.resolution
        return ROUNDING if max(left, wander) <= 1e-2 * size and slope * left <= noise and is_inside else STUCK

    def is_lower(self, value: float, state: State) -> bool:
        """Whether this cost belies a minimum at `state`."""
        return not self.is_noise(state.value - value, state.value, self._largest_size)

    def lower_neighbour(self, state: State) -> MovingFrame | None:
        """One may lie beyond a level stretch, or where a wrong gradient vanishes."""
        size = self._largest_size if self.size < self.tol * self._first_size else self.size  # at the origin it has none
        length = max(self.eps**0.25 * min(size, self.travelled), 100 * self.goal)
        row = min(length, 0.1 * size) * any_direction(state.frame)
        ends = filter(None, map(state.frame.moved, (row, -row)))
        return next((there for there in ends if self.is_lower(self.objective.probe(there.point), state)), None)

    @property
    def _largest_size(self) -> float:
        return self.size if self._sized.radius < math.inf else max(self.size, self._first_size)

    def _is_level(self, state: State) -> bool:
        """At a kink the steps shrink, and the gradient does not. Towards an edge at infinity, its row does not."""
        if not self.has_moved:
            return True
        return steepness(state) <= 1e-2 * self._steepest and state.slopes.dot(state.slopes) <= 1e-4 * self._largest_row
