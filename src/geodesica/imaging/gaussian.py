"""Gaussian filtering by weighted Fréchet means."""

import operator
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from geodesica import _progress
from geodesica._kernels.imaging.blurring import bells, convolve
from geodesica._typing import Array
from geodesica.imaging.chunked_field import ChunkedField
from geodesica.imaging.field import Field, require_field
from geodesica.imaging.stencil import Neighbourhood, gaussian_window, is_sheared, window_radii
from geodesica.imaging.voxels import Voxels, WeightedMeans, not_negative, scatter
from geodesica.manifolds.arrays import positive_number
from geodesica.metrics import RiemannianMetric

_TASK = "Gaussian filter"
_STEPS = np.ones(3, int)
_TOLERANCE = 1e-7  # of the RMS distance within the window


def gaussian_filter(field: Field, sigma: float, truncate: float = 3, metric: RiemannianMetric | None = None) -> Field:
    """Gaussian smoothing: each voxel becomes the weighted Fréchet mean (barycenter) of its window.

    Args:
        field: Tensors, numbers, or any points of `metric`. Voxels outside its mask are left out of the means.
        sigma: The standard deviation in world units, which is the FWHM divided by 2.355.
        truncate: The window is a box of this many sigmas each way, as in SciPy.
        metric: None means affine-invariant for tensors, and Euclidean for numbers.

    Returns:
        The smoothed field, with the same grid and mask. It is chunked if `field` is.

    Examples:
        Tensors that cross keep their determinant, where an average of their entries would swell.

        >>> import numpy as np
        >>> from geodesica.imaging import Field, gaussian_filter
        >>> crossing = np.array([np.diag([4.0, 1, 1]), np.diag([1.0, 4, 1])])
        >>> smooth = gaussian_filter(Field(crossing.reshape(2, 1, 1, 3, 3)), sigma=1)
        >>> np.linalg.det(smooth.values).ravel().round(4)
        array([4., 4.])

    References:
        Pennec, Fillard and Ayache (2006). A Riemannian framework for tensor computing. International Journal of
        Computer Vision 66(1), 41–66.
    """
    sigma, truncate = not_negative(sigma, "sigma"), positive_number(truncate, "truncate")
    if isinstance(field, ChunkedField):
        reach = window_radii(field, sigma * truncate)
        return field.filtered(partial(gaussian_filter, sigma=sigma, truncate=truncate), reach, metric)
    require_field(field, "field")
    if not field.point_shape and metric is None and sigma and field.mask.any() and not is_sheared(field):
        average = _averager(field, sigma, truncate)
        values = average(field.values if field.mask.all() else np.where(field.mask, field.values, 0))
        _progress.report(_TASK, 1)
        return Field(values, field.affine, field.mask, flagged=field.flagged)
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
    average = _averager(voxels.field, sigma, truncate)
    for column in rows.T:
        column[:] = average(scatter(column, voxels.mask))[voxels.mask]
    return voxels.convert(straightening.back, rows)


def _averager(field: Field, sigma: float, truncate: float) -> Callable[[Array], Array]:
    """The function that takes Gaussian averages within the mask, of volumes that are zero outside it."""
    taps = bells(sigma / field.voxel_size, window_radii(field, sigma * truncate), float)
    axes = sorted(range(3), key=lambda axis: field.shape[axis] > 1)  # rows of one voxel would be slow

    def summed(volume: Array) -> Array:
        return convolve(volume.transpose(axes), tuple(taps[axis] for axis in axes), _STEPS, 0).reshape(field.shape)

    if field.mask.all():  # the weights on the grid are then a product along the axes
        x, y, z = (
            1 / np.convolve(np.ones(n), bell)[len(bell) // 2 :][:n] for n, bell in zip(field.shape, taps, strict=True)
        )
        factors = [x[:, None, None], y[:, None] * z]
    else:
        totals = summed(field.mask)
        factors = [np.divide(field.mask, totals, out=totals, where=totals > 0)]
    return lambda volume: reduce(operator.imul, factors, summed(volume))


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
