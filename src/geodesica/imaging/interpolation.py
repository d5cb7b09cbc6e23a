"""Values between voxels, and fields on other grids."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array
from geodesica.imaging.field import Field
from geodesica.imaging.reorientation import Action, action_on, check_transform
from geodesica.imaging.stencil import NEGLIGIBLE
from geodesica.imaging.voxels import Voxels, require_field
from geodesica.metrics import RiemannianMetric
from geodesica.metrics.mean import TOLERANCE

_ROUNDING = 1e-10  # a position this near a voxel's centre, in voxels, is at it


def interpolate(field: Field, positions: ArrayLike, metric: RiemannianMetric | None = None) -> Array:
    """The points at world positions (..., 3): Fréchet means of the voxels round each, with trilinear weights.

    Voxels outside the mask are left out, and the others share their weight. The result is NaN where none is left, and
    beyond the faces of the grid's outer voxels.
    """
    voxels = Voxels(field, metric)
    indices = field.to_voxel(positions)
    rows = indices.reshape(-1, 3)
    points = np.full((len(rows), *voxels.field.point_shape), np.nan)
    _sample(voxels, lambda chosen: rows[chosen], points, np.asarray, "Interpolating")
    return points.reshape(indices.shape[:-1] + field.point_shape)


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
    voxels = Voxels(field, metric)
    require_field(like, "like")
    move = check_transform(transform)
    turn = action_on(voxels.field, voxels.metric.manifold, move, reorient)
    to_source = np.linalg.solve(move @ field.affine, like.affine)

    def indices(rows: Array) -> Array:
        targets = np.column_stack(np.unravel_index(rows, like.shape))
        return targets @ to_source[:3, :3].T + to_source[:3, 3]

    points = np.zeros((like.mask.size, *voxels.field.point_shape))
    found = _sample(voxels, indices, points, turn, "Resampling")
    if not found.any():
        raise ValueError(
            "No usable voxel of field lands on the grid of like. Check both affines, and that transform moves "
            "positions of field to those of like."
        )
    return Field(points.reshape(like.shape + field.point_shape), like.affine, found.reshape(like.shape))


def _sample(
    voxels: Voxels, indices: Callable[[Array], Array], out: Array, finish: Callable[[Array], Array], task: str
) -> Array:
    """Fill the rows of `out` that have usable neighbours, and say which those are."""
    from scipy import ndimage

    points, shape = voxels.points(), np.array(voxels.mask.shape)
    numbers = np.full(shape + 2, -1, np.int32)
    numbers[1:-1, 1:-1, 1:-1][voxels.mask] = np.arange(voxels.count)
    occupied = ndimage.maximum_filter(numbers >= 0, 2, origin=-1)  # cells, by their lowest corner
    strides = np.array(numbers.strides) // numbers.itemsize
    corners = np.indices((2, 2, 2)).reshape(3, -1).T @ strides
    found = np.zeros(len(out), bool)

    def locate(run: slice) -> None:
        padded = indices(np.arange(run.start, run.stop)) + 1
        inside = (abs(padded - (shape + 1) / 2) <= shape / 2 + NEGLIGIBLE).all(axis=1)
        found[run][inside] = occupied.take((padded[inside] + _ROUNDING).astype(np.intp) @ strides)

    def fill(run: slice) -> None:
        rows = candidates[run]
        padded = indices(rows) + 1
        cells = (padded + _ROUNDING).astype(np.intp)
        x, y, z = (np.stack([1 - t, t]) for t in np.where(padded - cells > _ROUNDING, padded - cells, 0).T)
        neighbours = numbers.take(cells @ strides + corners[:, None])
        weights = (x[:, None, None] * y[:, None] * z).reshape(8, -1) * (neighbours >= 0)
        heaviest = neighbours[weights.argmax(axis=0), np.arange(len(rows))]
        found[rows] = usable = weights.sum(axis=0) > NEGLIGIBLE
        means, mixed = points[heaviest], usable & (np.count_nonzero(weights, axis=0) > 1)
        if mixed.any():
            needed = np.ix_(weights.any(axis=1), mixed)
            neighbours = np.where(weights > 0, neighbours, heaviest)
            means[mixed] = voxels.means(points, neighbours[needed], weights[needed], None, TOLERANCE)
        if usable.any():
            out[rows[usable]] = finish(means[usable])

    voxels.runs(len(out), 0, 1).each(locate)
    candidates = np.flatnonzero(found)
    voxels.runs(len(candidates), 16, 2.5).each(fill, task)
    voxels.check_means()
    return found
