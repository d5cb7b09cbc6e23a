"""The field of least harmonic energy, given fixed voxels or springs to data."""

import math
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from geodesica import _progress
from geodesica._typing import Array
from geodesica.imaging.field import Field
from geodesica.imaging.multigrid import Multigrid
from geodesica.imaging.neighbours import NeighbourModel
from geodesica.imaging.runs import Runs
from geodesica.imaging.stencil import Neighbourhood, laplacian
from geodesica.imaging.voxels import warn_unconverged
from geodesica.optimize.secants import Secants

_TASK = "Extrapolating"
_MEMORY, _MOST_PASSES, _PATIENCE, _HALVINGS = 5, 1000, 20, 30
_NOISE = 1e-10  # a relative change of energy that rounding might cause
_BUDGET = 12_000_000


class Springs(NamedTuple):
    """Each pulls a voxel towards a source."""

    voxels: Array
    sources: Array
    weights: Array


class Grid:
    """The graph of a mask: neighbours (K, N) and the weights of the Laplacian, which are zero where there is none."""

    def __init__(self, like: Field) -> None:
        stencil = laplacian(like)
        self.cells, self.spacing = np.argwhere(like.mask), like.voxel_size
        self.neighbours, present = Neighbourhood(like.mask, stencil.offsets).of(slice(None))
        self.weights = stencil.weights[:, None] * present

    def adjacency(self) -> Any:
        from scipy import sparse

        degree, count = self.weights.shape
        starts = np.arange(count + 1, dtype=np.int32) * degree
        matrix = sparse.csr_array((self.weights.T.flatten(), self.neighbours.T.flatten(), starts), (count, count))
        matrix.eliminate_zeros()
        return matrix


class Energy:
    """½Σ weight·dist² over the edges of the grid and the springs, as a function of the free voxels."""

    def __init__(self, model: NeighbourModel, grid: Grid, free: Array, sources: Array, springs: Springs) -> None:
        from scipy import sparse

        self.model, self.free, self.sources = model, np.flatnonzero(free), sources
        self.neighbours, self.weights = grid.neighbours[:, free], grid.weights[:, free]
        self.shares = self.weights * np.where(free[self.neighbours], 0.25, 0.5)  # free pairs are met from both ends
        used = np.flatnonzero(free[springs.voxels])
        used = used[np.argsort(springs.voxels[used], kind="stable")]
        self.springs = Springs((free.cumsum() - 1)[springs.voxels[used]], springs.sources[used], springs.weights[used])
        diagonal = self.weights.sum(axis=0) + np.bincount(self.springs.voxels, self.springs.weights, len(self.free))
        # The small excess keeps the matrix regular where the springs are lost in rounding.
        matrix = sparse.diags_array(diagonal * (1 + 1e-14)) - grid.adjacency()[self.free][:, self.free]
        self.precondition = Multigrid(matrix.tocsr(), grid.cells[free], grid.spacing)
        samples = len(self.weights) + 2 + len(used) // len(self.free)
        self.runs = Runs(len(self.free), samples * sources[0].size * model.temporaries, _BUDGET, samples)

    def __call__(self, points: Array) -> tuple[float, Array]:
        """The energy, and minus its gradient."""
        parts: dict[int, tuple[float, Array]] = {}

        def fill(run: slice) -> None:
            bases = points.take(self.free[run], axis=0)
            logs, squares = self.model.logs(points, self.neighbours[:, run], bases)
            energy, force = (self.shares[:, run] * squares).sum(), np.einsum("kb,kbi->bi", self.weights[:, run], logs)
            first, last = np.searchsorted(self.springs.voxels, [run.start, run.stop])
            if last > first:
                voxels, sources, weights = (column[first:last] for column in self.springs)
                logs, squares = self.model.logs(self.sources, sources[None], bases.take(voxels - run.start, axis=0))
                starts = np.flatnonzero(np.diff(voxels, prepend=-1))
                force[voxels[starts] - run.start] += np.add.reduceat(weights[:, None] * logs[0], starts)
                energy += 0.5 * weights @ squares[0]
            parts[run.start] = energy, force

        self.runs.each(fill)
        energies, forces = zip(*(parts[run.start] for run in self.runs.spans), strict=True)
        return sum(energies), np.concatenate(forces)

    def moved(self, points: Array, steps: Array) -> Array:
        result = points.copy()

        def fill(run: slice) -> None:
            result[self.free[run]] = self.model.advance(steps[run], points.take(self.free[run], axis=0))

        self.runs.each(fill)
        return result


def minimise(energy: Energy, points: Array, spread: float, goal: float) -> Array:
    """L-BFGS from the inverse of the flat Laplacian, until no voxel has farther to go than `goal`."""
    history = Secants(_MEMORY)
    value, force = energy(points)
    alignment = energy.model.alignment(points[energy.free])
    force, done = alignment.there(force), 0.0
    record, stalled, damping = math.inf, 0, 1.0

    def first_guess(entries: Array) -> Array:
        guess = energy.precondition(entries.reshape(force.shape)).ravel()
        guess *= damping
        return guess

    for _ in range(_MOST_PASSES):
        step = history.solve(force.ravel(), first_guess).reshape(force.shape)
        longest = math.sqrt(np.einsum("bi,bi->b", step, step).max())
        if longest <= goal * damping:
            return points
        record, stalled = (longest, 0) if longest < record else (record, stalled + 1)
        if stalled > _PATIENCE:  # where springs are much stiffer than the grid, the energy hides steps that overshoot
            history.clear()
            record, damping = math.inf, damping / 2
            continue
        done = max(done, math.log(spread / longest) / math.log(spread / goal))
        _progress.report(_TASK, done)
        step *= min(1, 0.5 * spread / longest)
        for _ in range(_HALVINGS):
            with suppress(ValueError):  # the metric may fail where a step has overshot
                trial = energy.moved(points, alignment.back(step))
                new_value, new_force = energy(trial)
                if new_value <= value * (1 + _NOISE) - 1e-4 * np.vdot(step, force):
                    break
            step /= 2
        else:
            break
        alignment = energy.model.alignment(trial[energy.free])
        new_force = alignment.there(new_force)
        if not history.add(step.ravel(), (force - new_force).ravel()):
            history.clear()
        points, value, force = trial, new_value, new_force
    warn_unconverged("The extrapolation")
    return points
