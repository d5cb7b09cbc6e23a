"""A moving frame for any metric, in any dimension."""

import inspect
import math
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from geodesica._typing import Array
from geodesica.manifolds import InvalidPointError
from geodesica.metrics.core.frame import JointFrame, Linear, MovingFrame
from geodesica.metrics.core.gradient import LARGEST_FRAME, at_each_entry, probes, short_form

if TYPE_CHECKING:
    from geodesica.metrics.core.metric import RiemannianMetric

_NEAR = 0.3  # the relative change that a vector may suffer by being projected to another point


def ambient_frame(metric: "RiemannianMetric", points: Array, general: object) -> MovingFrame:
    """`general` is the default `riemannian_gradient`, which is too dear to call at every step."""
    if metric.manifold.is_complex:
        return ChartFrame(metric, points)
    shape = tuple(metric.manifold.point_shape)
    is_closed = inspect.unwrap(type(metric).riemannian_gradient) is not inspect.unwrap(general)  # type: ignore[arg-type]
    if points.shape == shape:
        return AmbientFrame(metric, points, is_closed)
    parts = [AmbientFrame(metric, point, is_closed) for point in points.reshape(-1, *shape)]
    return JointFrame(metric, points, parts, list(np.arange(points.size).reshape(-1, *shape)))


class ChartFrame(MovingFrame):
    """The rows are the coordinates of the metric's chart, which are real although the entries are complex."""

    radius = 1.0

    def __init__(self, metric: "RiemannianMetric", point: Array) -> None:
        super().__init__(metric, point)
        self._chart = metric.unchecked.chart(point).unchecked
        self._shape = (*point.shape[: point.ndim - len(metric.manifold.point_shape)], metric.manifold.dim)

    @property
    def width(self) -> int:
        return math.prod(self._shape)

    def slopes(self, gradient: Array) -> Array:
        return self._chart.from_tangent(self.metric.unchecked.riemannian_gradient(gradient, self.point)).flatten()

    def tangent(self, row: Array) -> Array:
        return self._chart.to_tangent(row.reshape(self._shape))

    def moved(self, row: Array) -> MovingFrame | None:
        end = self._chart.from_coords(row.reshape(self._shape))
        return ChartFrame(self.metric, end) if self.metric.manifold.belongs(end).all() else None


class AmbientFrame(MovingFrame):
    """The rows are the entries of the tangent vectors, and are carried along by projection."""

    def __init__(self, metric: "RiemannianMetric", point: Array, is_closed: bool) -> None:
        super().__init__(metric, point)
        self._is_closed = is_closed
        self._came_by: tuple[Array, float] | None = None  # the last step, and its length where it began
        self._earlier: tuple[Linear, float] | None = None  # an earlier `_raising`, and the distortion since

    def tangent(self, row: Array) -> Array:
        return row.reshape(self.point.shape)

    def project(self, row: Array) -> Array:
        return np.ravel(self.metric.manifold.unchecked.to_tangent(self.tangent(row), self.point))

    def length(self, row: Array) -> float:
        vector = self.tangent(row)
        return math.sqrt(abs(float(self.metric.unchecked.inner_product(vector, vector, self.point))))

    def slopes(self, gradient: Array) -> Array:
        return self.along(gradient.flatten())

    def along(self, slopes: Array) -> Array:
        if self._is_orthogonal:
            return self.project(slopes)
        return at_each_entry(self.metric, lambda units: units.reshape(len(units), -1) @ slopes, self.point)

    @cached_property
    def _is_orthogonal(self) -> bool:
        """Whether `to_tangent` is its own transpose."""
        a, b = probes(self.point.shape)[:2].reshape(2, -1)
        return bool(abs(a @ self.project(b) - b @ self.project(a)) <= 1e-13 * math.sqrt(self.width))

    def moved(self, row: Array) -> "AmbientFrame | None":
        """A short step goes straight on, if the manifold allows: that is what differences of rows take it to be."""
        manifold, vector, length = self.metric.manifold, self.tangent(row), self.length(row)

        def frame_at(end: Array) -> AmbientFrame:
            there = AmbientFrame(self.metric, end, self._is_closed)
            there._came_by, there._earlier = (row, length), self._raising
            return there

        try:
            end = self.point + vector
            is_point = manifold.defect(end, end.dtype) <= 1e-14 and manifold.belongs(end)
            if is_point and (there := frame_at(end)).distortion < 1:
                return there
            return frame_at(manifold.validate(self.metric.unchecked.exp(vector, self.point)))
        except (InvalidPointError, np.linalg.LinAlgError):
            return None

    @cached_property
    def distortion(self) -> float:
        """By how much the last step, seen from its end, differs in direction and length."""
        if self._came_by is None or not self._came_by[1]:
            return 0.0
        row, length = self._came_by
        carried = self.project(row)
        return float(np.linalg.norm(carried - row) / np.linalg.norm(row) + abs(np.log(self.length(carried) / length)))

    @property
    def is_near(self) -> bool:  # type: ignore[override]
        return self.distortion < _NEAR

    @cached_property
    def radius(self) -> float:  # type: ignore[override]
        """From steps that grow until they are distorted."""
        row = self.steepest(self.slopes(probes(self.point.shape)[0]))
        row, reach = row / self.length(row), 1e3 * self.resolution or 1e-12
        for _ in range(12):
            if (there := self.moved(reach * row)) is None or math.isnan(distortion := there.distortion):
                break
            reach *= math.sqrt(_NEAR / max(distortion, 1e-6 * _NEAR))
            if distortion > 0.1 * _NEAR:
                return reach
        return math.inf

    def steepest(self, slopes: Array) -> Array:
        """Only about right unless the metric has a closed form: an optimiser needs no more."""
        return self.project(self._raising[0](self.tangent(slopes)))

    @cached_property
    def _raising(self) -> tuple[Linear, float]:
        """A positive map from slopes to vectors, and how much the geometry has changed since it was made."""
        metric, point = self.metric, self.point
        if self._is_closed:
            return lambda slopes: metric.unchecked.riemannian_gradient(slopes, point), 0.0
        if self._earlier and (change := self._earlier[1] + self.distortion) < _NEAR:
            return self._earlier[0], change
        if form := short_form(metric, point):
            return form, 0.0
        if (axes := self._orthonormal()) is not None:
            return lambda slopes: axes @ slopes.ravel() @ axes, 0.0
        if form := short_form(metric, point, roughly=True):
            return form, 0.0
        probe = self.project(probes(point.shape)[0])
        factor = probe @ probe / self.length(probe) ** 2
        return lambda slopes: factor * slopes, 0.0

    def _orthonormal(self) -> Array | None:
        if (dim := self.metric.manifold.dim) > LARGEST_FRAME:
            return None
        try:
            return self.metric.unchecked.chart(self.point).unchecked.to_tangent(np.eye(dim)).reshape(dim, -1)
        except ValueError:
            if self._came_by is None:
                raise
            return None  # the search has strayed to where the metric is too ill conditioned

    def axes(self) -> Iterator[tuple[Array, Array]]:
        if (axes := self._orthonormal()) is not None:
            sizes = np.linalg.norm(axes, axis=1, keepdims=True)
            yield from zip(axes, np.linalg.pinv(axes / sizes).T / sizes, strict=True)
            return
        for row, unit in super().axes():
            if abs(row).max() > 1e-14:
                length = self.length(row)
                yield row / length, unit * length
