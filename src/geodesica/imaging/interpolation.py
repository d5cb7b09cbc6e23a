"""Values between voxels, and fields on other grids."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.imaging import trilinear
from geodesica._kernels.imaging.trilinear import Places
from geodesica._kernels.runtime.threads import parallel_map, spans
from geodesica._typing import Array
from geodesica.imaging.chunked_field import in_memory
from geodesica.imaging.deformation import Deformation, grid_positions
from geodesica.imaging.field import Field, metric_for, require_field, require_point_shape
from geodesica.imaging.reorientation import Action, action_on, check_transform, local_action_on
from geodesica.imaging.voxels import Voxels, WeightedMeans, scatter
from geodesica.manifolds.arrays import InvalidPointError, as_finite
from geodesica.metrics import RiemannianMetric
from geodesica.metrics.core.means.search import TOLERANCE

_FEW = 1 / 16  # positions for each voxel, below which it is cheaper to check only the voxels round them
_PATCHY = 0.5  # the share of neighbours that are equal in an image of labels
_TRIED, _FEW_LABELS = 10_000, 32


def interpolate(field: Field, positions: ArrayLike, metric: RiemannianMetric | None = None) -> Array:
    """Trilinear interpolation on a manifold: the weighted Fréchet mean of the voxels round each position.

    Voxels outside the mask are left out, and the others share their weight.

    Args:
        field: Tensors, numbers, or any points of `metric`.
        positions: (..., 3), in world RAS.
        metric: None means affine-invariant for tensors, and Euclidean for numbers.

    Returns:
        (..., *point_shape). It is NaN where no usable voxel is near, and beyond the faces of the grid's outer voxels.

    Examples:
        >>> import numpy as np
        >>> from geodesica.imaging import Field, interpolate
        >>> field = Field(np.array([np.eye(3), 4 * np.eye(3)]).reshape(2, 1, 1, 3, 3))
        >>> interpolate(field, [0.5, 0, 0]).diagonal().round(6)  # the geometric mean
        array([2., 2., 2.])

    References:
        Pennec, Fillard and Ayache (2006). A Riemannian framework for tensor computing. International Journal of
        Computer Vision 66(1), 41–66.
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
    transform: ArrayLike | Deformation | None = None,
    metric: RiemannianMetric | None = None,
    *,
    reorient: bool | Action = True,
    labels: bool | None = None,
) -> Field:
    """Resample an image onto another grid, and apply a transform or a warp with tensor reorientation.

    Args:
        field: The moving image: tensors, numbers, labels, or any points of `metric`.
        like: The reference image. Only its shape and affine count.
        transform: A matrix (4, 4) in world RAS, or a `Deformation`. It moves the anatomy of `field` into the space of
            `like`. With None, the anatomy stays where it is in the world.
        metric: None means affine-invariant for tensors, and Euclidean for numbers.
        reorient: Points turn with the rotation part R of `transform`, which is finite-strain reorientation: tensors to
            R·Σ·Rᵀ, 3-vectors to R·v, and rotations to R·Q. Pass False for points that have no direction in space, or a
            function of (points, R). Under a deformation R is that of its Jacobian, and the function gets one for each
            point, (N, 3, 3).
        labels: Whether the numbers name regions. Each voxel then takes the label that has most weight round it. With
            None, they do if they are whole numbers that form patches of one value.

    Returns:
        A field on the grid of `like`. Its mask holds the voxels where `interpolate` has an answer.

    Examples:
        >>> import numpy as np
        >>> from geodesica.imaging import Field, resample
        >>> fibre = Field(np.diag([3.0, 1, 1]).reshape(1, 1, 1, 3, 3))  # along x
        >>> quarter_turn = [[0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
        >>> resample(fibre, fibre, quarter_turn).values[0, 0, 0].diagonal().round(6)
        array([1., 3., 1.])

    References:
        Alexander, Pierpaoli, Basser and Gee (2001). Spatial transformations of diffusion tensor magnetic resonance
        images. IEEE Transactions on Medical Imaging 20(11), 1131–1139.
    """
    field = in_memory(field, "field")
    require_field(like, "like")
    if isinstance(transform, Deformation):
        positions = grid_positions(like).reshape(-1, 3)
        places = Places.at(transform.apply_inverse(positions), np.linalg.inv(field.affine))
    else:
        move = check_transform(transform)
        places = Places.of_grid(like.shape, np.linalg.solve(move @ field.affine, like.affine))
    if labels and (field.point_shape or metric is not None):
        raise ValueError("Labels are one number a voxel, and have no metric. Leave out labels or metric.")
    plain = not field.point_shape and metric is None and not callable(reorient)
    if labels or (labels is None and plain and holds_labels(field)):
        points, found = _votes(field, places)
    elif plain:
        points, found = trilinear.averages(field.values[..., None], field.mask, places)
    else:
        voxels = Voxels(field, metric)
        manifold = voxels.metric.manifold
        if isinstance(transform, Deformation):
            points, found = _sample(voxels, places, "Resampling")
            if act := local_action_on(voxels.field, manifold, reorient):
                points[found] = act(points[found], transform.rotations(positions[found]))
        else:
            points, found = _sample(voxels, places, "Resampling", action_on(voxels.field, manifold, move, reorient))
    if not found.any():
        raise ValueError(
            "No usable voxel of field lands on the grid of like. Check both affines, and that transform moves "
            "positions of field to those of like."
        )
    return Field(points.reshape(like.shape + field.point_shape), like.affine, found.reshape(like.shape))


def holds_labels(image: Field) -> bool:
    """Whether its numbers are whole, and form patches of one value. Those of a scan do not, for its noise."""
    values, mask = image.values, image.mask
    if image.point_shape or not mask.any():
        return False
    chosen = np.unravel_index(np.random.default_rng(0).integers(mask.size, size=_TRIED), mask.shape)
    voxels = np.array(chosen)[:, mask[chosen]]
    own = values[tuple(voxels)]
    if (np.rint(own) != own).any():
        return False
    names = np.unique(own, return_inverse=True)[1]
    for step in np.eye(3, dtype=int)[np.array(mask.shape) > 1]:
        alike = values[tuple(abs(voxels - step[:, None]))] == own
        shares = np.bincount(names, alike) / np.bincount(names)  # by value, or a blank background would outvote a scan
        if alike.sum() < _PATCHY * len(own) or (len(shares) > _FEW_LABELS and shares.mean() < _PATCHY / 2):
            return False
    return not (np.rint(values) != values).any(where=mask)


def _votes(image: Field, places: Places) -> tuple[Array, Array]:
    """The label with the most trilinear weight at each place, and which places have one."""
    found, out, values = trilinear.reached(image.mask, places), np.zeros(places.total), image.values.ravel()
    chosen = np.flatnonzero(found)

    def fill(run: slice) -> None:
        corners, weights = trilinear.corners(image.mask, places, chosen[run])
        names = values.take(corners)
        winners, mixed = names[0], np.flatnonzero((names != names[0]).any(axis=0))
        names, weights = names[:, mixed], weights[:, mixed]
        votes = np.array([np.einsum("kn,kn->n", names == name, weights) for name in names])
        winners[mixed] = np.take_along_axis(names, votes.argmax(axis=0)[None], axis=0)[0]
        out[chosen[run]] = winners

    parallel_map(fill, spans(len(chosen), 16384))
    return out, found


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
