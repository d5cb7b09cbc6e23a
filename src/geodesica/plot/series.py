"""A series of scans: one image line across time, and where the scans changed."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from scipy import ndimage

from geodesica._typing import Array
from geodesica.imaging.field import Field
from geodesica.imaging.interpolation import interpolate
from geodesica.manifolds import SE3
from geodesica.manifolds.arrays import as_finite
from geodesica.plot.canvas import new_figure
from geodesica.plot.slices import Slice

if TYPE_CHECKING:
    from geodesica.registration import SeriesRegistration


def series_figure(
    images: Sequence[Field], result: "SeriesRegistration", center: ArrayLike | None = None, title: str = ""
) -> Figure:
    """Plot a longitudinal series of scans before and after registration, and where they changed.

    Args:
        images: The scans that `result` was made from.
        result: The result of `register_series`.
        center: (3,), a world position of the first scan, through which a line runs from left to right. None means where
            the change is largest.
        title: The text above the figure.

    Returns:
        A figure of that line of the scans across time, above the first and last scans and the map of change.
    """
    if len(images) != len(result.images):
        raise ValueError(f"The result is of {len(result.images)} scans, but {len(images)} are given.")
    change, kept = result.change(), result.kept
    first, last = result.images[kept[0]], result.images[kept[-1]]
    center = (
        _largest(change, [result.images[index] for index in kept])
        if center is None
        else as_finite(center, "center", (3,))
    )
    low, high = np.quantile(first.values[first.mask], [0.01, 0.995])
    figure = new_figure(10.5, 7, title)
    above, below = figure.subplots(2, 3, height_ratios=[2, 3])

    axis = abs(change.affine[0, :3] / change.voxel_size).argmax()
    voxels = np.tile(change.to_voxel(center), (change.shape[axis], 1))
    voxels[:, axis] = np.arange(len(voxels))[:: 1 if change.affine[0, axis] > 0 else -1]
    line = change.to_world(voxels)
    rows = np.full((3, len(images), len(line)), np.nan)
    for index, scan in enumerate(images):
        rows[0, index] = interpolate(scan, line)
        if index in kept:
            rows[1, index] = interpolate(scan, SE3().act(SE3().inverse(result.poses[index]), line))
            rows[2, index] = interpolate(result.images[index], line)
    reach = change.voxel_size[axis] / 2
    extent = line[0, 0] - reach, line[-1, 0] + reach, len(images) - 0.5, -0.5
    for axes, name, values in zip(above, ("as acquired", "aligned", "aligned and corrected"), rows, strict=True):
        brightest = high * np.nanmax(result.gains) ** 0.5
        axes.imshow(values, "gray", vmin=low, vmax=brightest, aspect="auto", interpolation="nearest", extent=extent)
        axes.set(title=name, xlabel="left to right", facecolor="mistyrose")
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    above[0].set_ylabel("scan")

    for axes, index, image in (below[0], kept[0], first), (below[1], kept[-1], last):
        Slice(image, "axial", center).draw_map(axes, image.values, vmin=low, vmax=high)
        axes.set_title(f"scan {index}")
    limit = (high - low) / 2
    mesh = Slice(change, "axial", center).draw_map(below[2], change.values, cmap="RdBu_r", vmin=-limit, vmax=limit)
    below[2].set_title("change from first to last")
    figure.colorbar(mesh, ax=below[2], shrink=0.7)
    return figure


def _largest(change: Field, scans: list[Field]) -> Array:
    """Over a few voxels, and deep in what all scans show, since skin and jaws move between visits."""
    first = scans[0]
    inside = np.all([scan.mask for scan in scans], axis=0) & (first.values > first.values.mean(where=first.mask) / 2)
    depth = np.rint((inside.sum() * first.voxel_size.prod()) ** (1 / 3) / 6 / first.voxel_size).astype(int) | 1
    deep = ndimage.uniform_filter(inside.astype(np.float32), depth, mode="constant") ** 16
    sizes = abs(ndimage.uniform_filter(change.values.astype(np.float32), depth // 3 | 1)) * deep
    return change.to_world(np.unravel_index(sizes.argmax(), change.shape))
