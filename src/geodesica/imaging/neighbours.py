"""What operations on fields need of a geometry: logs of many neighbours, and steps from many bases.

Neighbours are indices (K, B) into a stack of points. Tangent vectors are the rows of a `WorkingChart`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from geodesica._kernels.spd import spectral
from geodesica._typing import Array
from geodesica.manifolds.arrays import flatten_items
from geodesica.metrics import FlatMetric, RiemannianMetric, WorkingChart
from geodesica.metrics.core.basis import row_times
from geodesica.metrics.core.logs import distances_not_finite
from geodesica.metrics.core.working_chart import AmbientChart


class Mapping(NamedTuple):
    """A change of coordinates for rows of numbers or for points, and its inverse."""

    there: Callable[[Array], Array]
    back: Callable[[Array], Array]


UNCHANGED = Mapping(np.asarray, np.asarray)


class _Differences(WorkingChart):
    has_smooth_axes, temporaries = True, 4

    def to_coords(self, points: Array) -> Array:
        return points - self.base_point

    def from_coords(self, coords: Array) -> Array:
        return self.base_point + coords

    def neighbour_coords(self, points: Array, neighbours: Array) -> tuple[Array, Array]:
        logs = points.take(neighbours, axis=0)
        logs -= self.base_point
        return logs, self.inner_product(logs, logs)


class NeighbourModel:
    """If the metric is `flat`, all methods but `straightening` work on the vectors that it gives, and not on points."""

    def __init__(self, metric: RiemannianMetric, point: Array) -> None:
        self.metric = metric
        self.flat = isinstance(metric, FlatMetric) and metric.curvature_bounds == (0, 0)
        self._smooth = self.flat or metric.working_chart(point[None]).has_smooth_axes
        self.temporaries = self._chart(point[None]).temporaries

    def _chart(self, bases: Array) -> WorkingChart:
        if self.flat:
            return _Differences(self.metric, bases)
        return self.metric.working_chart(bases) if self._smooth else AmbientChart(self.metric, bases)

    def straightening(self, points: Array) -> Mapping | None:
        """From points to vectors whose averages are near the means of the points, if such a map is known.

        With no cut locus and no edge, a chart at their middle is one, and commutes with the metric's isometries.
        """
        if self.flat and isinstance(self.metric, FlatMetric):
            return Mapping(self.metric.embed, self.metric.restore)
        if self.metric.injectivity_radius < np.inf:
            return None
        centre = self.metric.unchecked.fit_mean(points[:: len(points) // 256 + 1, None], tol=1e-3, max_iter=20).mean[0]
        chart = self._chart(centre).unchecked
        return Mapping(chart.to_coords, chart.from_coords)

    def logs(self, points: Array, neighbours: Array, bases: Array) -> tuple[Array, Array]:
        """The logs (K, B, width) of points[neighbours] at the bases, and their squared norms."""
        logs, squares = self._chart(bases).neighbour_coords(points, neighbours)
        if not self._smooth and not np.isfinite(squares).all():
            raise distances_not_finite(self.metric, "some voxels")
        return logs, squares

    def squared_norm(self, vectors: Array, bases: Array) -> Array:
        return self._chart(bases).inner_product(vectors, vectors)

    def advance(self, vectors: Array, bases: Array) -> Array:
        """`exp`. A point that would leave the manifold stays where it is."""
        chart, complete = self._chart(bases), self.flat or (self._smooth and self.metric.injectivity_radius > 0)
        return chart.unchecked.from_coords(vectors) if complete else chart.step(vectors)

    def stiffness(self, squares: Array) -> Array:
        """A bound on the Hessian of ½dist², concave in these squared distances: δ·coth δ ≤ √(1 + δ²)."""
        return np.sqrt(1 + squares * max(-self.metric.curvature_bounds[0], 0))

    def alignment(self, bases: Array) -> Mapping:
        """From vectors at the bases to rows of the same length, which can be compared between nearby bases.

        A chart's axes may jump from one base to the next. The nearest orthonormal axes among the entries do not.
        """
        if self._smooth:
            return UNCHANGED
        chart, manifold = self.metric.chart(bases), self.metric.manifold
        frames = flatten_items(chart.to_tangent(np.eye(manifold.dim)[:, None]), manifold.point_shape).swapaxes(0, 1)
        values, rows = spectral.eigh(frames @ frames.mT)
        scales = np.maximum(values, 1e-14 * values.max(axis=-1, keepdims=True)) ** -0.5
        axes = rows.mT @ (scales[..., None] * rows) @ frames
        return Mapping(
            lambda vectors: row_times(chart.unchecked.from_tangent(vectors.reshape(bases.shape)), axes),
            lambda aligned: row_times(row_times(aligned, axes.mT), frames),
        )
