"""Mean curves, coloured by their variance, with ellipsoids."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from mpl_toolkits.mplot3d.art3d import Line3DCollection, Poly3DCollection

from geodesica._typing import Array
from geodesica.plot.canvas import new_figure

if TYPE_CHECKING:
    from geodesica.curves import MeanCurve

_MOST_INSTANCES, _MOST_ELLIPSOIDS, _MOST_NAMES = 300, 250, 10


def curves_figure(fits: "MeanCurve | Mapping[Any, MeanCurve]", title: str = "") -> Figure:
    """Plot mean curves among their samples in 3-D, with ellipsoids of one standard deviation.

    Args:
        fits: A fitted `MeanCurve`, or a mapping of names to several.
        title: The text above the figure.

    Returns:
        A figure of the curves, coloured by their variance, beside the spread along each.
    """
    named = fits if isinstance(fits, Mapping) else {"": fits}
    figure = new_figure(11, 5.6, title)
    grid = figure.add_gridspec(1, 2, width_ratios=[1.9, 1])
    space: Any = figure.add_subplot(grid[0], projection="3d", proj_type="ortho", computed_zorder=False)
    variances = np.concatenate([fit.spread_ for fit in named.values()]) ** 2
    colours = ScalarMappable(Normalize(0, variances.max() or 1), "viridis")

    instances = [curve for fit in named.values() for curve in fit.matched_]
    instances = instances[:: len(instances) // _MOST_INSTANCES + 1]
    space.add_collection(
        Line3DCollection(instances, colors="0.6", linewidths=0.4, alpha=0.5, zorder=0.5), autolim=False
    )
    faces, shades = [], []
    for fit in named.values():
        segments = np.stack([fit.mean_[:-1], fit.mean_[1:]], axis=1)
        shown = colours.to_rgba((fit.spread_[:-1] ** 2 + fit.spread_[1:] ** 2) / 2)
        space.add_collection(Line3DCollection(segments, colors=shown, linewidths=3, capstyle="round"), autolim=False)
        for k in _apart(fit, _MOST_ELLIPSOIDS // len(named)):
            faces.append(fit.mean_[k] + _sphere() @ _root(fit.covariances_[k]))
            shades += [colours.to_rgba(fit.spread_[k] ** 2, alpha=0.75)] * len(faces[-1])
    surface = Poly3DCollection(np.concatenate(faces), facecolors=shades, shade=True, linewidths=0, rasterized=True)
    space.add_collection(surface, autolim=False)
    _frame(space, np.concatenate([*instances, np.concatenate(faces).reshape(-1, 3)]))
    figure.colorbar(colours, ax=space, shrink=0.6, pad=0.08, label="variance across the curve")

    profile = figure.add_subplot(grid[1], xlabel="share of the length", title="RMS distance across the curve")
    lines = [np.column_stack([np.linspace(0, 1, len(fit.spread_)), fit.spread_]) for fit in named.values()]
    if 1 < len(named) <= _MOST_NAMES:
        legend = profile.legend([profile.plot(*line.T)[0] for line in lines], list(map(str, named)))
        for text in legend.get_texts():
            text.set_parse_math(False)
    else:
        profile.add_collection(LineCollection(lines, linewidths=1.5 if len(lines) == 1 else 0.6))
    profile.set(xlim=(0, 1), ylim=(0, 1.1 * np.sqrt(variances.max()) or 1))
    return figure


def _apart(fit: "MeanCurve", most: int) -> Array:
    """Points of the mean whose ellipsoids hardly overlap."""
    length = np.linalg.norm(np.diff(fit.mean_, axis=0), axis=1).sum()
    count = np.clip(length / (2.2 * fit.spread_.mean() + length / 15), 2, max(most, 2))
    return np.unique(np.linspace(0, len(fit.mean_) - 1, round(count) + 1).round().astype(int))


def _root(tensor: Array) -> Array:
    values, vectors = np.linalg.eigh(tensor)
    return (vectors * np.sqrt(values)) @ vectors.T


def _sphere() -> Array:
    """The unit sphere as quadrilaterals (F, 4, 3)."""
    polar, turn = np.meshgrid(np.linspace(0.02, np.pi - 0.02, 11), np.linspace(0, 2 * np.pi, 21), indexing="ij")
    mesh = np.stack([np.sin(polar) * np.cos(turn), np.sin(polar) * np.sin(turn), np.cos(polar)], axis=-1)
    return np.stack([mesh[:-1, :-1], mesh[1:, :-1], mesh[1:, 1:], mesh[:-1, 1:]], axis=2).reshape(-1, 4, 3)


def _frame(space: Any, points: Array) -> None:
    """Equal scales, seen from near the direction in which the points are thinnest."""
    centre, sides = (points.min(axis=0) + points.max(axis=0)) / 2, np.ptp(points, axis=0)
    sides = np.maximum(sides, 0.35 * sides.max())
    for axis, low, high in zip("xyz", centre - sides / 2, centre + sides / 2, strict=True):
        space.set(**{f"{axis}lim": (low, high), f"{axis}label": axis})
        space.locator_params(axis=axis, nbins=4)
    space.set_box_aspect(sides)
    x, y, z = np.linalg.eigh(np.cov(points.T))[1][:, 0]
    azimuth = np.degrees(np.arctan2(y * np.copysign(1, z), x * np.copysign(1, z)))
    elevation = np.clip(np.degrees(np.arcsin(min(abs(z), 1))), 20, 55)
    space.view_init(elevation, azimuth // 90 * 90 + np.clip(azimuth % 90, 20, 70))
