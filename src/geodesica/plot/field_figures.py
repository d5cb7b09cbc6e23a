"""The figures of `geodesica dti`."""

import math
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from geodesica._typing import Array
from geodesica.imaging.field import Field
from geodesica.plot.canvas import square_panels
from geodesica.plot.ellipsoids import draw_ellipsoids, large_eigenvalue
from geodesica.plot.slices import BRIGHTNESS, PLANES, Slice

_ZOOM = 32  # voxels across a picture of ellipsoids
_MAPS_IN_A_ROW = 4


def field_figure(fields: Field | Mapping[str, Field], title: str = "", center: ArrayLike | None = None) -> Figure:
    """Plot tensor images as colour FA in three planes, and as ellipsoid glyphs close up.

    Args:
        fields: A field of tensors, or a mapping of names to several.
        title: The text above the figure.
        center: (3,), a world position that the planes pass through. None means the middle of the last field's mask.

    Returns:
        A figure with a row for each field.
    """
    named = {"": fields} if isinstance(fields, Field) else fields
    named = {name: field.compute() for name, field in named.items()}
    last = list(named.values())[-1]
    center = _middle(last, last.mask) if center is None else center
    planes, width = _planes(last), _ZOOM * float(np.median(last.voxel_size))
    figure, grid = square_panels(len(named), len(planes) + 1, title)
    voxels = np.flatnonzero(last.mask)
    largest = large_eigenvalue(last.values[np.unravel_index(voxels[:: len(voxels) // 5000 + 1], last.shape)])
    for row, (name, field) in zip(grid, named.items(), strict=True):
        place = field.to_world(np.clip(field.to_voxel(center), 0, np.subtract(field.shape, 1)))
        for axes, plane in zip(row, planes, strict=False):
            Slice(field, plane, place).draw_color_fa(axes)
        Slice(field, planes[0], place, width).draw_ellipsoids(row[-1], largest=largest)
        row[0].set_ylabel(name, parse_math=False)
    return figure


def maps_figure(field: Field, maps: Mapping[str, Array], title: str = "", center: ArrayLike | None = None) -> Figure:
    """Plot one axial slice of several maps, such as FA, MD and colour FA.

    Args:
        field: The field whose grid and mask the maps have.
        maps: A mapping of names to numbers (X, Y, Z), or to colours or directions (X, Y, Z, 3). Directions are
            coloured as colour FA is, whatever their signs.
        title: The text above the figure.
        center: (3,), a world position that the slice passes through. None means the middle of the mask.

    Returns:
        A figure with a panel for each map.

    Examples:
        >>> import numpy as np
        >>> from geodesica import imaging, plot
        >>> field = imaging.Field(np.tile(np.diag([1.7, 0.3, 0.3]), (8, 8, 4, 1, 1)))
        >>> figure = plot.maps_figure(field, {"FA": imaging.fractional_anisotropy(field)})  # for plot.save_figure
        >>> figure.axes[0].get_title()
        'FA'
    """
    rows = -(-len(maps) // _MAPS_IN_A_ROW)
    figure, grid = square_panels(rows, -(-len(maps) // rows), title)
    for unused in grid.flat[len(maps) :]:
        unused.remove()
    view = Slice(field, _planes(field)[0], center)
    for axes, (name, volume) in zip(grid.flat, maps.items(), strict=False):
        axes.set_title(name, parse_math=False)
        if volume.ndim == 4:
            view.draw_map(axes, abs(volume) if volume.min() < 0 else BRIGHTNESS * volume)
        else:
            _draw_with_scale(view, axes, volume)
    return figure


def region_figure(
    field: Field, region: ArrayLike, title: str = "", *, seed: ArrayLike | None = None, volume: Array | None = None
) -> Figure:
    """Plot the outline of a region of interest or a segmentation in three planes.

    Args:
        field: The field whose grid the region has.
        region: A boolean volume (X, Y, Z), which is outlined in yellow.
        title: The text above the figure.
        seed: A boolean volume, which is outlined in white and which the planes pass through. With None they pass
            through the middle of the region.
        volume: (X, Y, Z), the numbers to draw behind the outline. None means the field's colour FA.

    Returns:
        A figure of the axial, coronal and sagittal planes, or of the field's own plane if it is a single slice.
    """
    inside = field.check_volume(region, "region")
    marked = inside if seed is None else field.check_volume(seed, "seed")
    center, planes = _middle(field, marked if marked.any() else field.mask), _planes(field)
    figure, (row,) = square_panels(1, len(planes), title)
    for axes, plane in zip(row, planes, strict=True):
        view = Slice(field, plane, center)
        if volume is None:
            view.draw_color_fa(axes)
        else:
            _draw_with_scale(view, axes, volume)
        view.draw_outline(axes, inside)
        if seed is not None:
            view.draw_outline(axes, marked, "white")
    return figure


def tensors_figure(tensors: Array, title: str = "") -> Figure:
    """Plot a list of tensors as ellipsoid glyphs, seen from above.

    Args:
        tensors: (N, 3, 3), of which the first 1,024 are drawn.
        title: The text above the figure.

    Returns:
        A figure with the ellipsoids in reading order.
    """
    shown = tensors[: _ZOOM**2]
    columns = min(len(shown), max(math.isqrt(len(shown)), 10))
    cells = np.pad(shown, ((0, -len(shown) % columns), (0, 0), (0, 0))).reshape(-1, columns, 3, 3)
    figure, ((axes,),) = square_panels(1, 1, title)
    draw_ellipsoids(axes, cells[::-1])
    return figure


def _draw_with_scale(view: Slice, axes: Axes, volume: Array) -> None:
    values = volume[view.field.mask & np.isfinite(volume)]
    low, high = (min(values.min(), 0), np.quantile(values, 0.995)) if values.size else (0, 1)
    mesh = view.draw_map(axes, volume, vmin=low, vmax=high if high > low else values.max())
    axes.figure.colorbar(mesh, cax=axes.inset_axes((0.1, -0.06, 0.8, 0.035)), orientation="horizontal")


def _planes(field: Field) -> list[str]:
    """All three, unless the field is a single slice: then its own."""
    return list(PLANES) if min(field.shape) > 1 else [max(PLANES, key=lambda plane: Slice(field, plane).area)]


def _middle(field: Field, region: Array) -> Array:
    """The world position of the region's voxel nearest to its centroid, which may itself lie in a hollow."""
    positions = field.to_world(np.argwhere(region) if region.any() else [np.subtract(field.shape, 1) / 2])
    return positions[np.linalg.norm(positions - positions.mean(axis=0), axis=1).argmin()]
