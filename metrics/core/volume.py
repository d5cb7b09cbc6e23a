"""The volume density of a chart, from differences of `exp`."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array
from geodesica.manifolds.arrays import per_item
from geodesica.manifolds.base import require_room_for_basis
from geodesica.metrics.core.basis import gram_matrix

if TYPE_CHECKING:
    from geodesica.metrics.core.chart import Chart

LogDeterminant = Callable[[Array, Array, Array], Array]
"""That of the differential of `exp` at coordinates, from offsets (dim, ..., dim) along each axis and their length."""


def _measured_by_log(chart: "Chart", coords: Array, offsets: Array, step: Array) -> Array:
    shape, move = chart.manifold.point_shape, chart.unchecked.from_coords
    _, points = chart.usable(move(coords))
    chords, widths = np.zeros(()), np.zeros(())
    for sign in (1, -1):  # beside the edge of the manifold, one side has to do
        usable, ends = chart.usable(move(coords + sign * offsets))
        chords = chords + np.where(per_item(usable, shape), sign * chart.metric.log(ends, points), 0.0)
        widths = widths + usable * step
    columns = np.moveaxis(chords / per_item(np.where(widths > 0, widths, 1.0), shape), 0, -1 - len(shape))
    return 0.5 * np.linalg.slogdet(gram_matrix(chart.metric, columns, points))[1]


def log_density_by_differences(chart: "Chart", coords: Array, measure: LogDeterminant | None = None) -> Array:
    """By central differences, in bounded memory."""
    require_room_for_basis(chart.manifold, "give the metric's chart a log_volume_density")
    coords, resolution = coords + chart.constant(0.0, coords)[..., None], chart.metric.resolution(chart.base_point)

    def of(rows: Array) -> Array:
        length = np.linalg.norm(rows, axis=-1)
        # No length is given but the vector's own, and rounding sets how much shorter than that a step may be.
        step = np.maximum(np.clip(1e10 * resolution, 1e-4 * length, 1e-2 * length), 1e7 * resolution)
        step = np.where(step > 0, step, 1.0)
        offsets = np.eye(chart.dim).reshape(chart.dim, *(1,) * length.ndim, chart.dim) * step[..., None]
        with np.errstate(all="ignore"):
            return np.where(length > 0, (measure or partial(_measured_by_log, chart))(rows, offsets, step), 0.0)

    runs = spans(len(coords), 500_000 * len(coords) // max(coords.size * chart.base_point.size, 1))
    if coords.ndim > 1 and len(runs) > 1 and chart.base_point.ndim == len(chart.manifold.point_shape):
        return np.concatenate([of(coords[run]) for run in runs])
    return of(coords)
