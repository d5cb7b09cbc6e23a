"""An iso-surface with its crest lines and extremal points."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from geodesica._typing import Array
from geodesica.plot.canvas import DOTS, new_figure

if TYPE_CHECKING:
    from geodesica.registration import ExtremalPoints, FeatureMatching

# Rows: to the right, upwards, and towards the eye, in RAS.
_VIEWS = {
    "from the front": np.array([[-1.0, 0, 0], [0, 0, 1], [0, 1, 0]]),
    "from the front, right and above": np.array([[-0.8, 0.6, 0], [-0.36, -0.48, 0.8], [0.48, 0.64, 0.6]]),
    "from below": np.array([[-1.0, 0, 0], [0, 1, 0], [0, 0, -1]]),
}
_LIGHT = np.array([-0.3, 0.4, 0.866])
_PIXELS, _MOST_DOTS = 420, 2000


def extremal_figure(points: "ExtremalPoints", title: str = "") -> Figure:
    """Plot an iso-surface with its crest lines and its 2,000 best extremal points.

    Args:
        points: The result of `extremal_points`.
        title: The text above the figure.

    Returns:
        A figure of three views.
    """
    figure = new_figure(12, 4.6, title)
    _draw_row(figure.subplots(1, 3), points, np.eye(4), {"extremal points": np.arange(len(points))})
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, markerscale=2)
    return figure


def features_figure(result: "FeatureMatching", title: str = "") -> Figure:
    """Plot the extremal points that a feature-based registration matched, and those that it did not.

    Args:
        result: The result of `register_features`.
        title: The text above the figure.

    Returns:
        A figure with three views of the moved source's surface, above the same views of the target's.
    """
    figure = new_figure(12, 8.4, title)
    sides = ("source, moved", result.source_points, result.transform), ("target", result.target_points, np.eye(4))
    for row, (name, points, pose), paired in zip(figure.subplots(2, 3), sides, np.asarray(result.pairs).T, strict=True):
        _draw_row(row, points, pose, {"matched": paired, "unmatched": np.setdiff1d(np.arange(len(points)), paired)})
        row[0].set_ylabel(name)
    for below, above in zip(figure.axes[3:], figure.axes, strict=False):
        both = Bbox.union([above.viewLim, below.viewLim])
        above.set(xlim=both.intervalx, ylim=both.intervaly)
        below.set(xlim=both.intervalx, ylim=both.intervaly, title="")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, markerscale=2)
    return figure


def _draw_row(row: Array, points: "ExtremalPoints", pose: Array, groups: dict[str, Array]) -> None:
    for axes, (name, view) in zip(row, _VIEWS.items(), strict=True):
        axes.set(title=name, xticks=[], yticks=[])
        if len(points.faces):
            _draw(axes, points, view @ pose[:3], groups)


def _draw(axes: Axes, points: "ExtremalPoints", view: Array, groups: dict[str, Array]) -> None:
    vertices, crests, places = (
        part @ view[:, :3].T + view[:, 3] for part in (points.vertices, points.crests, points.frames[:, :3, 3])
    )
    side = float(np.ptp(vertices[:, :2], axis=0).max()) + 2 * points.scale
    low, pixel = (vertices.min(axis=0) + vertices.max(axis=0) - side)[:2] / 2, side / _PIXELS
    depths, shades = _render((vertices - [*low, 0]) / pixel, points.faces, int(points.scale / pixel) + 2)

    def visible(spots: Array) -> Array:
        x, y = ((spots[:, :2] - low) / pixel).astype(int).clip(0, _PIXELS - 1).T
        return spots[:, 2] > depths[y, x] * pixel - points.scale

    extent = low[0], low[0] + side, low[1], low[1] + side
    axes.imshow(shades, cmap="gray", vmin=-0.7, vmax=1.1, origin="lower", extent=extent)
    shown = list(crests[visible(crests.mean(axis=1))][..., :2])
    axes.add_collection(LineCollection(shown, colors="C0", linewidths=0.6, label="crest lines", rasterized=True))
    for (label, members), colour in zip(groups.items(), ("C3", "gold"), strict=False):
        spots = places[members[members < _MOST_DOTS]]
        x, y, _ = spots[visible(spots)].T
        axes.scatter(x, y, s=7, color=colour, label=label, zorder=3, **DOTS)


def _render(vertices: Array, faces: Array, count: int) -> tuple[Array, Array]:
    """The depth and the light of the nearest surface in each pixel, from `count`² samples of each face."""
    corners = vertices[faces]
    normals = np.cross(corners[:, 2] - corners[:, 0], corners[:, 3] - corners[:, 1])
    light = abs(normals @ _LIGHT) / (np.linalg.norm(normals, axis=1) + 1e-30)
    light = (np.bincount(faces.ravel(), light.repeat(4)) / np.bincount(faces.ravel()).clip(1))[faces]
    table = np.dstack([corners, light]).transpose(2, 0, 1)
    depths, shades = np.full(_PIXELS**2, -np.inf), np.full(_PIXELS**2, np.nan)
    for u, v in (np.indices((count, count)).reshape(2, -1).T + 0.5) / count:
        x, y, z, shade = table @ [(1 - u) * (1 - v), u * (1 - v), u * v, (1 - u) * v]
        pixels = y.astype(int) * _PIXELS + x.astype(int)
        np.maximum.at(depths, pixels, z)
        nearest = depths[pixels] == z
        shades[pixels[nearest]] = shade[nearest]
    return depths.reshape(_PIXELS, -1), shades.reshape(_PIXELS, -1)
