"""Values between voxels, and fields on other grids."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.imaging import trilinear
from geodesica._kernels.imaging.trilinear import Places
from geodesica._typing import Array
from geodesica.imaging.chunked_field import in_memory
from geodesica.imaging.field import Field, metric_for, require_field, require_point_shape
from geodesica.imaging.reorientation import Action, action_on, check_transform
from geodesica.imaging.voxels import Voxels, WeightedMeans, scatter
from geodesica.manifolds.arrays import InvalidPointError, as_finite
from geodesica.metrics import RiemannianMetric
from geodesica.metrics.core.means.search import TOLERANCE

_FEW = 1 / 16  # positions for each voxel, below which it is cheaper to check only the voxels round them


def interpolate(field: Field, positions: ArrayLike, metric: RiemannianMetric | None = None) -> Array:
    """The points at world positions (..., 3): Fréchet means of the voxels round each, with trilinear weights.

    Voxels outside the mask are left out, and the others share their weight. The result is NaN where none is left, and
    beyond the faces of the grid's outer voxels. `metric` is affine-invariant by default.
    """
    field, given = in_memory(field, "field"), as_finite(positions, "positions", (3,))
    places = Places.at(given, np.linalg.inv(field.affine))
    if not field.point_shape and metric is None:
        points, found = trilinear.averages(field.values[..., None], field.mask, places)
    else:
        points, found = _sample_few(field, metric, places) or _sample(Voxels(field, metric), places, "Interpolating")
    points[~found] = np.nan
    return points.reshape(given.shape[:-1] + field.point_shape)


def resample(
    field: Field,
    like: Field,
    transform: ArrayLike | None = None,
    metric: RiemannianMetric | None = None,
    *,
    reorient: bool | Action = True,
) -> Field:
    """`field` on the grid of `like`. The new mask holds the voxels where `interpolate` has an answer.

    Args:
        field: The source.
        like: Only its shape and affine count.
        transform: 4×4 in world RAS. It moves the anatomy of `field` into the space of `like`.
        metric: Affine-invariant by default.
        reorient: Points turn with the rotation part R of `transform`: tensors to R·Σ·Rᵀ, 3-vectors to R·v, and
            rotations to R·Q. Pass False for points that have no direction in space, or a function of (points, R).
    """
    field, move = in_memory(field, "field"), check_transform(transform)
    require_field(like, "like")
    places = Places.of_grid(like.shape, np.linalg.solve(move @ field.affine, like.affine))
    if not field.point_shape and metric is None and not callable(reorient):
        points, found = trilinear.averages(field.values[..., None], field.mask, places)
    else:
        voxels = Voxels(field, metric)
        turn = action_on(voxels.field, voxels.metric.manifold, move, reorient)
        points, found = _sample(voxels, places, "Resampling", turn)
    if not found.any():
        raise ValueError(
            "No usable voxel of field lands on the grid of like. Check both affines, and that transform moves "
            "positions of field to those of like."
        )
    return Field(points.reshape(like.shape + field.point_shape), like.affine, found.reshape(like.shape))


def _sample(
    voxels: Voxels, places: Places, task: str, finish: Callable[[Array], Array] = np.asarray
) -> tuple[Array, Array]:
    """The points at the places, after `finish`, and which places have one. The others get zeros."""
    points, means_of = voxels.points(), WeightedMeans(voxels.metric, TOLERANCE)
    if straightening := voxels.model.flat and voxels.model.straightening(points):
        points = voxels.convert(straightening.there, points)
        averages, found = trilinear.averages(scatter(points, voxels.mask), voxels.mask, places)
    else:
        found, numbers = trilinear.reached(voxels.mask, places), voxels.mask.cumsum(dtype=np.int32) - 1
    out, chosen = np.zeros((places.total, *voxels.field.point_shape)), np.flatnonzero(found)

    def fill(run: slice) -> None:
        if straightening:
            means = straightening.back(averages.take(chosen[run], axis=0))
        else:
            corners, weights = trilinear.corners(voxels.mask, places, chosen[run])
            means = _blend(means_of, points.take(numbers.take(corners), axis=0), weights)
        out[chosen[run]] = finish(means)

    voxels.runs(len(chosen), 0 if straightening else 16, 2.5).each(fill, task)
    means_of.check()
    return out, found


def _sample_few(field: Field, metric: RiemannianMetric | None, places: Places) -> tuple[Array, Array] | None:
    """The same without a pass over the field. None if places are many, or a voxel round them is no point."""
    if not field.point_shape or places.total > max(_FEW * field.mask.size, 8):
        return None
    metric, found = metric_for(field.point_shape, metric), trilinear.reached(field.mask, places)
    require_point_shape(field.point_shape, metric)
    out, means_of = np.zeros((places.total, *field.point_shape)), WeightedMeans(metric, TOLERANCE)
    if found.any():
        corners, weights = trilinear.corners(field.mask, places, np.flatnonzero(found))
        try:
            points = metric.manifold.validate(field.values[np.unravel_index(corners, field.shape)])
        except InvalidPointError:
            return None
        out[found] = _blend(means_of, points, weights)
        means_of.check()
    return out, found


def _blend(means_of: WeightedMeans, points: Array, weights: Array) -> Array:
    """Means of the corners (8, B, *point_shape). Where only one counts, it is returned exactly."""
    counting = weights > 0
    mixed, needed = counting.sum(axis=0) > 1, counting.any(axis=1)
    if mixed.all() and needed.all():
        return means_of(points, weights)
    means = points[0]
    if mixed.any():
        means[mixed] = means_of(points[np.ix_(needed, mixed)], weights[np.ix_(needed, mixed)])
    return means
