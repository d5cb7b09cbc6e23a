"""Integration over an interval, whose ends may be infinite."""

import math
from dataclasses import dataclass

import numpy as np

from geodesica._typing import Array
from geodesica.metrics.information.quadrature.rule import (
    Bulk,
    LogDensity,
    LogWeight,
    Rule,
    Support,
    reaches,
    summit,
    tabulate,
)

SPACING = 0.1
RUNGS = np.array([0, 1.5, 1.85, 2.05, 2.25, 2.55, 3, 3.5, 4, 5, 6, 7, 8, 9, 10, 11])
_DECADES = np.array([0.5, 1.5, 3, 5, 8, 12, 20, 30, 45, 70, 100, 150])
_MAGNITUDES = 10.0 ** np.concatenate([-_DECADES[::-1], _DECADES])


def stretch(u: Array) -> tuple[Array, Array]:
    """sinh(2 sinh(u/2)) and the logarithm of its slope: nearly linear up to 1, and steep enough for power-law tails."""
    inner = 2 * np.sinh(u / 2)
    return np.sinh(inner), np.log(np.cosh(inner) * np.cosh(u / 2))


@dataclass(frozen=True)
class Interval(Support):
    """The trapezoid rule after two changes of variable, which converges exponentially for smooth densities.

    Nodes are values of t, which sends finite ends to infinity by a logarithm or a logit. They are evenly spaced in u,
    with t = centre + width·stretch(u).
    """

    low: float
    high: float

    def evaluate(self, log_density: LogDensity, nodes: Array, params: Array) -> Array:
        x = self.place(nodes)
        values = tabulate(log_density, x, params)
        # Floats cannot come near enough to an end for a density that is infinite there, such as Beta(½, ½) at 1.
        # Its power law is measured, and carries the values from where the nodes landed to where they were meant.
        for end, sign, logs in self._ends(nodes):
            anchors = self._anchors(end)
            near = logs < anchors[0] + (16 if end else 0)
            if near.any():
                pair = end + sign * np.exp(anchors)
                rise = np.diff(tabulate(log_density, np.tile(pair, (len(x), 1)), params))
                power = rise / np.diff(np.log(abs(pair - end)))
                values = values + np.where(np.isfinite(power), power, 0) * np.where(
                    near, logs - np.log(abs(x - end)), 0
                )
        return values

    def locate(self, log_density: LogDensity, log_weight: LogWeight, params: Array) -> Bulk:
        def height(nodes: Array, rows: Array) -> Array:
            return self.evaluate(log_density, nodes, params[None, rows])[0] + self.log_slope(nodes)

        centre, width = summit(height, self.first_grid(params), 0.0)
        ladder = self._spread(centre, 1.7 * width, np.concatenate([-RUNGS, RUNGS]))
        values = self.evaluate(log_density, np.nan_to_num(ladder.nodes), params[None])[0]
        below, above = reaches(values, ladder.log_weights, log_weight, RUNGS)
        heavy = np.minimum(below, above) >= 5  # power-law tails come with a sharp peak, which needs closer nodes
        return Bulk(centre, np.where(heavy, 1.0, 1.7) * width, below, above)

    def rule(self, bulk: Bulk, level: int) -> Rule:
        spacing = SPACING / 2**level
        below, above = bulk.below + 0.3 * level, bulk.above + 0.3 * level
        counts = np.arange(-math.ceil(below.max() / spacing), math.ceil(above.max() / spacing) + 1)
        u = spacing * counts
        nodes, log_weights, _ = self._spread(bulk.centre, bulk.width, u)
        log_weights = np.where((-below <= u) & (u <= above), log_weights + math.log(spacing), -np.inf)
        return Rule(nodes, log_weights, np.broadcast_to(2.0 * (counts % 2 == 0), nodes.shape))

    def probes(self, bulk: Bulk) -> Rule:
        return self._spread(bulk.centre, bulk.width, np.array([-0.9, -0.5, -0.15, 0.1, 0.4, 0.8]))

    def place(self, t: Array) -> Array:
        """The values of x, strictly inside the interval."""
        xs = [end + sign * np.exp(np.clip(logs, self._anchors(end)[0], 700)) for end, sign, logs in self._ends(t)]
        return np.where(t < 0, xs[0], xs[1]) if len(xs) == 2 else xs[0] if xs else t

    def first_grid(self, params: Array) -> Array:
        """Every order of magnitude, and the parameters themselves, for densities that underflow off their bulk."""
        lower, upper = math.isfinite(self.low), math.isfinite(self.high)
        if lower or upper:
            grid = np.log(_MAGNITUDES)
            hints = (np.log(params - self.low) if lower else 0) - (np.log(self.high - params) if upper else 0)
        else:
            grid, hints = np.concatenate([-_MAGNITUDES, _MAGNITUDES]), params
        return np.sort(np.hstack([np.tile(grid, (len(params), 1)), np.where(np.isfinite(hints), hints, 0.0)]))

    def log_slope(self, t: Array) -> Array | float:
        """log dx/dt, and no weight for nodes beyond the largest float."""
        logs = [end[2] for end in self._ends(t)]
        if len(logs) == 2:
            return logs[0] + logs[1] - math.log(self.high - self.low)
        return np.where(logs[0] < 700, logs[0], -np.inf) if logs else 0.0

    def _ends(self, t: Array) -> list[tuple[float, int, Array]]:
        """Each finite end, the direction in which the support leaves it, and the logarithm of the distance to it."""
        ends = [(end, sign, sign * t) for end, sign in [(self.low, 1), (self.high, -1)] if math.isfinite(end)]
        if len(ends) < 2:
            return ends
        return [(end, sign, math.log(self.high - self.low) - np.logaddexp(0, -s)) for end, sign, s in ends]

    def _spread(self, centre: Array, width: Array, u: Array) -> Rule:
        offsets, log_slopes = stretch(u)
        nodes = centre + width * offsets
        return Rule(nodes, np.log(width) + log_slopes + self.log_slope(nodes), np.ones(nodes.shape))

    @staticmethod
    def _anchors(end: float) -> Array:
        """Logarithms of the least distance from an end at which the density is asked for, and of a larger one."""
        return np.log(abs(end) * np.array([2.0**-46, 2.0**-38]) if end else [1e-150, 1e-130])
