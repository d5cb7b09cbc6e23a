"""The figure of `register_multiple`."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy.special import chdtri

from geodesica._typing import Array
from geodesica.plot.canvas import DOTS, new_figure
from geodesica.plot.ellipses import draw_ellipses, round_down

if TYPE_CHECKING:
    from geodesica.registration import MultipleRegistration

_MOST_ELLIPSES, _MOST_DOTS = 40, 3000


def pose_graph_figure(result: "MultipleRegistration", title: str = "") -> Figure:
    """Plot an optimised pose graph, with its rejected edges and the 95% confidence regions of its positions.

    Args:
        result: The result of `register_multiple`.
        title: The text above the figure.

    Returns:
        A figure of the graph, seen along its thinnest axis, and of each edge's squared Mahalanobis residual against χ².
    """
    figure = new_figure(12, 5.6, title)
    panels = figure.subplot_mosaic([["graph", "pairs"], ["graph", "law"]], width_ratios=[1.4, 1])
    _draw_graph(panels["graph"], result)
    _draw_residuals(panels["pairs"], panels["law"], result)
    return figure


def _draw_graph(axes: Axes, result: "MultipleRegistration") -> None:
    positions = result.poses[:, :-1, -1]
    view, names = np.eye(2), ["x", "y"]
    if positions.shape[1] == 3:
        view, names = np.linalg.eigh(np.cov(positions.T))[1].T[:0:-1], ["principal axis 0", "principal axis 1"]
    flat = positions @ view.T
    width = 0.9 if len(result.pairs) < 300 else 0.4
    for chosen, colour, name in (~result.inliers, "C3", "failed"), (result.inliers, "0.55", "inliers"):
        edges = LineCollection(list(flat[result.pairs[chosen]]), colors=colour, linewidths=width, rasterized=True)
        edges.set_label(f"{chosen.sum():,} {name}")
        axes.add_collection(edges)
    axes.scatter(flat[:, 0], flat[:, 1], s=16 if len(flat) < 200 else 1, color="C0", zorder=3, rasterized=True)
    axes.scatter(*flat[0], marker="s", color="black", zorder=4, label="first pose")
    if not result.placed.all():
        axes.scatter(*flat[~result.placed].T, marker="x", color="C3", zorder=4, label="not placed")
    axes.set(title=_draw_regions(axes, result, flat, view), xlabel=names[0], ylabel=names[1])
    axes.set_aspect("equal", adjustable="datalim")
    axes.margins(0.08)
    axes.legend(loc="upper right", fontsize="small")


def _draw_regions(axes: Axes, result: "MultipleRegistration", flat: Array, view: Array) -> str:
    """The outlines of some poses' error ellipsoids, scaled to be seen. Returns a title."""
    shown = np.flatnonzero(result.placed & np.isfinite(result.covariances).all(axis=(1, 2)))
    shown = shown[shown > 0][:: len(shown) // _MOST_ELLIPSES + 1]
    if not len(shown) or not result.placed[0] or not np.ptp(flat):
        return "Positions"
    onto, n = view @ result.poses[shown, :-1, :-1], view.shape[1]
    covariances, radius = onto @ result.covariances[shown, -n:, -n:] @ onto.mT, chdtri(n, 0.05) ** 0.5
    zoom = round_down(0.1 * np.ptp(flat, axis=0).max() / (radius * np.linalg.eigvalsh(covariances).max() ** 0.5))
    draw_ellipses(axes, flat[shown], covariances, zoom * radius, "C0")
    return f"Positions and their 95% {'ellipsoids' if n == 3 else 'ellipses'}" + (
        "" if zoom == 1 else f", drawn × {zoom:g}"
    )


def _draw_residuals(by_pair: Axes, law: Axes, result: "MultipleRegistration") -> None:
    squares, dim = result.squared_mahalanobis, result.residuals.shape[1]
    name = "χ²₆" if dim == 6 else "χ²₃"
    checked = squares > 1e-9 * result.variance_factor
    for chosen, colour in (result.inliers & checked, "0.4"), (~result.inliers & checked, "C3"):
        by_pair.scatter(np.flatnonzero(chosen), squares[chosen], s=9, color=colour, **DOTS)
    by_pair.axhline(chdtri(dim, 1e-3), color="C0", linestyle="--", linewidth=1)
    by_pair.set(
        xlabel="pair", ylabel="μ²", yscale="log", title=f"Each pair against the others (dashes: 99.9% of {name})"
    )

    ordered = np.sort(squares[result.inliers & checked])
    expected = chdtri(dim, 1 - (np.arange(len(ordered)) + 0.5) / max(len(ordered), 1))
    stride = len(ordered) // _MOST_DOTS + 1
    law.scatter(expected[::-stride], ordered[::-stride], s=9, color="0.4", **DOTS)
    law.axline((0, 0), slope=1, color="C0", linewidth=1)
    law.update_datalim([(expected.max(initial=1),) * 2])
    law.autoscale_view()
    law.set(
        xlabel=f"quantile of {name}",
        ylabel="μ²",
        title=f"Inliers against {name}" if len(ordered) else "No loop to test",
    )
