"""Integration over a product of two or three intervals."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from geodesica._typing import Array
from geodesica.metrics.information.quadrature.interval import RUNGS, SPACING, Interval, stretch
from geodesica.metrics.information.quadrature.rule import (
    Bulk,
    LogDensity,
    LogWeight,
    Rule,
    Support,
    reaches,
    summit,
    tabulate,
    usable,
)
from geodesica.metrics.information.scores import stencil

_MOST_NODES = 400_000
_WIDTH = 2.8  # in standard deviations, as one interval finds it for a normal law
_FRACTIONS = np.concatenate([[0], 2.0 ** np.arange(-10, 4)])


@dataclass(frozen=True)
class Box(Support):
    """The rule of `Interval` along each axis of the law, which the Hessian at its mode gives.

    Nodes have a last axis for the variables, and the rows of `Bulk.width` (M, k, k) are the axes of the law.
    """

    sides: tuple[Interval, ...]
    levels = 4
    laws_at_once = 8

    def evaluate(self, log_density: LogDensity, nodes: Array, params: Array) -> Array:
        x = np.stack([side.place(nodes[..., i]) for i, side in enumerate(self.sides)], axis=-1)
        return tabulate(log_density, x, params)

    def locate(self, log_density: LogDensity, log_weight: LogWeight, params: Array) -> Bulk:
        def height(nodes: Array, rows: Array | slice = slice(None)) -> Array:
            return usable(self.evaluate(log_density, nodes, params[None, rows])[0] + self._log_slope(nodes))

        def along(axis: int, grid: Array, rows: Array) -> Array:
            return height(np.where(unit[axis] > 0, grid[..., None], centre[rows, None]), rows)

        count, unit = len(self.sides), np.eye(len(self.sides))
        centre, widths = np.zeros((2, len(params), count))
        for axis in [*range(count)] * 2:
            top, widths[:, axis, None] = summit(partial(along, axis), self.sides[axis].first_grid(params), 0.0)
            centre[:, axis, None] = np.nan_to_num(top)
        found = np.isfinite(widths).all(axis=1, keepdims=True)
        axes, (offsets, differences) = np.nan_to_num(widths)[..., None] * unit, stencil(count, 2)
        for _ in range(30):  # Newton's method, in a frame that each Hessian makes nearer to orthonormal
            slopes = np.nan_to_num(height(centre[:, None] + 0.1 * offsets @ axes) @ differences.T, posinf=0, neginf=0)
            bends, turn = np.linalg.eigh(-100 * slopes[:, count:].reshape(-1, count, count))
            whitener = turn.mT / np.sqrt(np.maximum(bends, 1e-2))[..., None]
            axes, step = whitener @ axes, 10 * slopes[:, None, :count] @ whitener.mT
            trials = centre[:, None] + _FRACTIONS[:, None] * (step @ axes)
            centre = trials[np.arange(len(params)), height(trials).argmax(axis=1)]
            if (abs(step) < 0.1).all() and (abs(bends - 1) < 0.2).all():
                break
        axes, ladder = _WIDTH * axes, np.concatenate([-RUNGS, RUNGS])
        ends: list[Array] = []
        for direction in unit:
            rule = self._spread(centre, axes, ladder[:, None] * direction)
            log_shell = (count - 1) * stretch(ladder)[1]  # far out, each rung stands for a whole sphere
            values = self.evaluate(log_density, rule.nodes, params[None])[0]
            ends += reaches(values, rule.log_weights + log_shell, log_weight, RUNGS)
        reach = np.max(ends, axis=0)
        return Bulk(np.where(found, centre, np.nan), axes, reach, reach)

    def rule(self, bulk: Bulk, level: int) -> Rule:
        count, reach = len(self.sides), bulk.above.max() + 0.3 * level
        spacing = max(SPACING / 2**level, 2 * reach / _MOST_NODES ** (1 / count))
        counts = self._lattice(math.ceil(reach / spacing))
        counts = counts[(stretch(spacing * counts)[0] ** 2).sum(axis=1) <= 1.1 * stretch(reach)[0] ** 2]
        nodes, log_weights, ones = self._spread(bulk.centre, bulk.width, spacing * counts)
        return Rule(nodes, log_weights + count * math.log(spacing), ones * 2**count * (counts % 2 == 0).all(axis=1))

    def probes(self, bulk: Bulk) -> Rule:
        return self._spread(bulk.centre, bulk.width, 0.5 * self._lattice(1) + 0.1)

    def _lattice(self, most: int) -> Array:
        return np.indices([2 * most + 1] * len(self.sides)).reshape(len(self.sides), -1).T - most

    def _spread(self, centre: Array, axes: Array, u: Array) -> Rule:
        offsets, log_slopes = stretch(u)
        nodes = centre[:, None] + offsets @ axes
        log_weights = np.linalg.slogdet(axes).logabsdet[:, None] + log_slopes.sum(axis=1) + self._log_slope(nodes)
        return Rule(nodes, log_weights, np.ones(log_weights.shape))

    def _log_slope(self, nodes: Array) -> Array | float:
        return sum(side.log_slope(nodes[..., i]) for i, side in enumerate(self.sides))
