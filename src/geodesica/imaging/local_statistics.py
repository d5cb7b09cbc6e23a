"""What the neighbours of some voxels (N, 3) say about noise and texture."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from geodesica._typing import Array
from geodesica.imaging.field import Field
from geodesica.metrics import Chart, RiemannianMetric

_EXCESS = 2.5  # squared differences of local means exceed those of white noise by this factor
_UNEVEN = 1.35  # and spread this many times as widely as a χ²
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


def differences(field: Field, metric: RiemannianMetric, voxels: Array, within: Array, step: int) -> Array:
    """The variances per coordinate that would explain each difference along the axes."""
    starts, ends = _pairs(voxels, within, step)
    if not len(starts):
        return np.zeros(1)
    return metric.squared_dist(at(field.values, starts), at(field.values, ends)) / (2 * metric.manifold.dim)


class Texture(NamedTuple):
    """How values vary away from the edges between tissues. A brain has both traits, and correlated noise the first."""

    is_correlated: bool  # even the most similar of local means differ by more than white noise explains
    is_uneven: bool  # and they differ more in some places than in others


def texture_of(field: Field, chart: Chart, voxels: Array) -> Texture:
    """Only low quantiles of differences count, which leaves out the edges."""
    near, far = _pairs(voxels, field.mask, 1), _pairs(voxels, field.mask, 3)
    if not len(near[0]) or not len(far[0]):
        return Texture(False, False)
    noise = np.square(np.subtract(*(chart.to_coords(at(field.values, ends)) for ends in near))).sum(axis=1)
    changes = np.square(np.subtract(*(local_means(field, chart, ends) for ends in far))).sum(axis=1)
    least, quartile = np.quantile(changes, [0.05, 0.25])
    evenly = chdtri(chart.dim, 0.75) / chdtri(chart.dim, 0.95)
    is_correlated = len(STAR) * quartile > _EXCESS * np.quantile(noise, 0.25) > 0
    return Texture(bool(is_correlated), bool(quartile > _UNEVEN * evenly * least))


def _pairs(voxels: Array, within: Array, step: int) -> tuple[Array, Array]:
    ends = voxels[:, None] + step * _AXES
    on_grid = (ends < within.shape).all(axis=-1)
    rows, axes = np.nonzero(on_grid & at(within, ends * on_grid[..., None]))
    return voxels[rows], ends[rows, axes]
