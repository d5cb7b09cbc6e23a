"""Gaussian filtering by weighted Fréchet means."""

from functools import partial

import numpy as np

from geodesica import _progress
from geodesica._kernels.blurring import blur
from geodesica._typing import Array
from geodesica.imaging.chunked_field import ChunkedField
from geodesica.imaging.field import Field
from geodesica.imaging.stencil import Neighbourhood, gaussian_window, is_sheared, window_radii
from geodesica.imaging.voxels import Voxels, WeightedMeans, gather, not_negative, scatter
from geodesica.manifolds.arrays import positive_number
from geodesica.metrics import RiemannianMetric

_TASK = "Gaussian filter"
_TOLERANCE = 1e-7  # of the RMS distance within the window


def gaussian_filter(field: Field, sigma: float, truncate: float = 3, metric: RiemannianMetric | None = None) -> Field:
    """Replace each voxel by the Fréchet mean of its window, with Gaussian weights.

    Args:
        field: Voxels outside its mask or its grid are left out of the means, and stay out of the mask.
        sigma: In world units.
        truncate: The window is a box of this many sigmas each way, as in SciPy.
        metric: Affine-invariant by default.
    """
    sigma, truncate = not_negative(sigma, "sigma"), positive_number(truncate, "truncate")
    if isinstance(field, ChunkedField):
        reach = window_radii(field, sigma * truncate)
        return field.filtered(partial(gaussian_filter, sigma=sigma, truncate=truncate), reach, metric)
    voxels = Voxels(field, metric)
    if not window_radii(voxels.field, sigma * truncate).any():
        return voxels.to_field(voxels.points())
    means = _straight_means(voxels, sigma, truncate)
    if means is None or not voxels.model.flat or is_sheared(voxels.field):
        means = _true_means(voxels, sigma, truncate, means)
    _progress.report(_TASK, 1)
    return voxels.to_field(means)


def _straight_means(voxels: Voxels, sigma: float, truncate: float) -> Array | None:
    """Averages in flat coordinates, one axis at a time: a start, or the answer if nothing is curved or sheared."""
    rows = voxels.points()
    straightening = voxels.model.straightening(rows)
    if straightening is None:
        return None
    rows = voxels.convert(straightening.there, rows)
    field = voxels.field
    axes = np.argsort(np.greater(field.shape, 1), kind="stable")  # rows of one voxel would be slow, so those go first
    radii, sigmas = window_radii(field, sigma * truncate)[axes], sigma / field.voxel_size[axes]
    mask = voxels.mask.transpose(axes)

    def summed(values: Array) -> Array:
        return gather(blur(scatter(values, mask), sigmas, np.ones(3, int), 0, radii), mask)

    totals = summed(np.ones(voxels.count))
    for column in rows.T:
        np.divide(summed(column), totals, out=column)
    return voxels.convert(straightening.back, rows)


def _true_means(voxels: Voxels, sigma: float, truncate: float, starts: Array | None) -> Array:
    points, window = voxels.points(), gaussian_window(voxels.field, sigma, truncate)
    neighbourhood = Neighbourhood(voxels.mask, window.offsets)
    means, means_of = np.empty_like(points) if starts is None else starts, WeightedMeans(voxels.metric, _TOLERANCE)

    def fill(run: slice) -> None:
        neighbours, present = neighbourhood.of(run)
        start = None if starts is None else starts[run]
        means[run] = means_of(points.take(neighbours, axis=0), window.weights[:, None] * present, start)

    voxels.runs(voxels.count, len(window.weights), 2.5).each(fill, _TASK)
    means_of.check()
    return means
