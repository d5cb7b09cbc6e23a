"""What the neighbours of some voxels (N, 3) say about noise and texture."""

import numpy as np

from geodesica._typing import Array
from geodesica.imaging.field import Field
from geodesica.metrics import Chart, RiemannianMetric

_TEXTURED = 1.5  # squared differences grow by more than this with their step; under white noise, by 1
_EDGE = 15  # those that grow by more than this cross an edge, which is no texture
_AXES = np.eye(3, dtype=int)
STAR = np.concatenate([[[0, 0, 0]], _AXES, -_AXES])


def at(volume: Array, voxels: Array) -> Array:
    return volume[voxels[..., 0], voxels[..., 1], voxels[..., 2]]


def stars(field: Field, voxels: Array) -> Array:
    """Each voxel and its six neighbours, (N, 7, 3). It stands in for those that are not usable."""
    around = np.clip(voxels[:, None] + STAR, 0, np.subtract(field.shape, 1))
    return np.where(at(field.mask, around)[..., None], around, voxels[:, None])


def local_means(field: Field, chart: Chart, voxels: Array) -> Array:
    """Coordinates averaged over each voxel's star. They show gaps that noise would hide."""
    return chart.to_coords(at(field.values, stars(field, voxels))).mean(axis=1)


def differences(
    field: Field, metric: RiemannianMetric, voxels: Array, within: Array, step: int, second: bool = False
) -> Array:
    """The variances per coordinate that would explain each first or `second` difference along the axes."""
    others = voxels[:, None] + np.multiply.outer([step, -step] if second else [step], _AXES)[:, None]
    on_grid = ((others >= 0) & (others < within.shape)).all(axis=-1)
    rows, axes = np.nonzero((on_grid & at(within, others * on_grid[..., None])).all(axis=0))
    if not len(rows):
        return np.zeros(1)
    centres, ends = at(field.values, voxels[rows]), at(field.values, others[:, rows, axes])
    if second:
        return np.square(metric.chart(centres).to_coords(ends).sum(axis=0)).mean(axis=1) / 6
    return metric.squared_dist(centres, ends[0]) / (2 * metric.manifold.dim)


def grows(near: Array, far: Array) -> bool:
    """Whether `differences` grow with their step, edges aside."""
    typical = np.median(near)
    within = far[far <= _EDGE * typical]
    return bool(typical > 0 and (not len(within) or np.median(within) > _TEXTURED * typical))
