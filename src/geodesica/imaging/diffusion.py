"""The heat equation on a field, by intrinsic steps."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from geodesica import _progress
from geodesica._typing import Array
from geodesica.imaging.chunked_field import ChunkedField
from geodesica.imaging.field import Field
from geodesica.imaging.neighbours import UNCHANGED
from geodesica.imaging.stencil import Neighbourhood, laplacian
from geodesica.imaging.voxels import Voxels, not_negative
from geodesica.metrics import RiemannianMetric

_SHARE = 2 / 3  # the most weight that a step gives to a voxel's neighbours; above ½ a chequerboard flips as it fades
_FEWEST_STEPS, _MOST_STEPS = 4, 1_000_000
_OVERSHOOT, _HALVINGS = 0.5, 8  # how far past its goal a step may go, as a share of the way there


def harmonic_filter(field: Field, time: float, metric: RiemannianMetric | None = None) -> Field:
    """Smooth a field by isotropic diffusion: the heat equation ∂Σ/∂t = ΔΣ, with no flow through the mask's border.

    Args:
        field: Tensors, numbers, or any points of `metric`.
        time: In squared world units. In flat space the result is that of a Gaussian filter with σ² = 2·time.
        metric: None means affine-invariant for tensors, and Euclidean for numbers.

    Returns:
        The smoothed field, with the same grid and mask. It is chunked if `field` is.

    References:
        Pennec, Fillard and Ayache (2006). A Riemannian framework for tensor computing. International Journal of
        Computer Vision 66(1), 41–66.
    """
    if isinstance(field, ChunkedField):
        return field.filtered(partial(harmonic_filter, time=time), flow_reach(field, time, _FEWEST_STEPS), metric)
    flow = HeatFlow(Voxels(field, metric))
    steps, duration = divide(flow.rate, time, _FEWEST_STEPS)
    for step in range(steps):
        flow.step(duration)
        _progress.report("Harmonic filter", (step + 1) / steps)
    return flow.finish()


def divide(rate: float, time: float, fewest: int = 1) -> tuple[int, float]:
    """How many stable steps make up this time, and their duration."""
    needed = not_negative(time, "time") * rate / _SHARE
    if needed > _MOST_STEPS:
        raise ValueError(
            f"time={time!r} takes {needed:.2g} steps on this grid, and at most {_MOST_STEPS:,} are allowed. "
            "It is in squared world units: smoothing over a length σ takes σ²/2."
        )
    steps = max(math.ceil(needed * (1 - 1e-6)), fewest)
    return (steps, time / steps) if needed else (0, 0.0)


def flow_reach(field: Field, time: float, fewest: int = 1) -> Array:
    """How many voxels along each axis the heat flows in this time."""
    stencil = laplacian(field)
    return divide(float(stencil.weights.sum()), time, fewest)[0] * abs(stencil.offsets).max(axis=0, initial=0)


class HeatFlow:
    """A field that diffuses. Each step reaches one neighbour farther."""

    def __init__(self, voxels: Voxels) -> None:
        self.voxels, self.model, self.stencil = voxels, voxels.model, laplacian(voxels.field)
        self.neighbourhood = Neighbourhood(voxels.mask, self.stencil.offsets)
        self.runs = voxels.runs(voxels.count, len(self.stencil.weights), 1.2)
        self.points = voxels.points()
        self._mapping = (self.model.flat and self.model.straightening(self.points)) or UNCHANGED
        self.points = voxels.convert(self._mapping.there, self.points)
        self.rate = float(self.stencil.weights.sum())
        self.longest_step = _SHARE / self.rate if self.rate else 0.0

    def step(self, duration: float, edge_scale: float = math.inf, watch: Callable[..., None] | None = None) -> None:
        """Σ ← exp(duration·Δ_gΣ). `watch` sees each run, its neighbours, their weights and their dist²/κ²."""
        moved, shares = np.empty_like(self.points), duration * self.stencil.weights[:, None]

        def fill(run: slice) -> None:
            neighbours, present = self.neighbourhood.of(run)
            logs, squares = self.model.logs(self.points, neighbours, self.points[run])
            weights = shares * present
            if edge_scale < math.inf:
                weights *= np.exp(-np.minimum(squares / edge_scale**2, 50))
            pull = np.einsum("kb,kbi->bi", weights, logs)
            del logs
            moved[run] = self.model.advance(pull, self.points[run])
            self._restrain(moved[run], self.points[run], pull, neighbours, weights, squares)
            if watch:
                watch(run, neighbours, weights, squares / edge_scale**2)

        self.runs.each(fill)
        self.points = moved

    def _restrain(
        self, moved: Array, old: Array, pull: Array, neighbours: Array, weights: Array, squares: Array
    ) -> None:
        """Halve the steps that negative curvature makes overshoot.

        A step heads for the weighted mean of a voxel and its neighbours, so it must lower their variance.
        """
        given, variance = weights.sum(axis=0), np.einsum("kb,kb->b", weights, squares)
        doubtful = np.flatnonzero(variance)
        excess = self.model.stiffness(variance[doubtful] / given[doubtful]) - 1
        doubtful = doubtful[given[doubtful] * excess > _OVERSHOOT]
        for _ in range(_HALVINGS):
            if not len(doubtful):
                return
            squares = self.model.logs(self.points, neighbours[:, doubtful], moved[doubtful])[1]
            length = self.model.squared_norm(pull[doubtful], old[doubtful])
            after = np.einsum("kb,kb->b", weights[:, doubtful], squares) + (1 - given[doubtful]) * length
            doubtful = doubtful[after + (1 - _OVERSHOOT) * length > variance[doubtful] * (1 + 1e-6)]
            if len(doubtful):
                pull[doubtful] /= 2
                moved[doubtful] = self.model.advance(pull[doubtful], old[doubtful])

    def finish(self) -> Field:
        if self._mapping is not UNCHANGED:
            self.points = self.voxels.convert(self._mapping.back, self.points)
        return self.voxels.to_field(self.points)
