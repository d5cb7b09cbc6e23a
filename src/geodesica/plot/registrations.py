"""Registered points: overlays, residuals and error ellipsoids."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy.special import fdtri

from geodesica._typing import Array
from geodesica.manifolds import SE3
from geodesica.plot.canvas import DOTS, new_figure
from geodesica.plot.ellipses import draw_ellipses, round_down
from geodesica.registration.cloud import some_of

if TYPE_CHECKING:
    from geodesica.registration import Matching, Registration

_VIEWS = ([0, 1], [0, 2], [1, 2])
_MOST_DOTS, _MOST_BARS = 6000, 60


def landmarks_figure(result: "Registration", source: Array, target: Array, labels: Sequence[str], title: str) -> Figure:
    """Plot a landmark registration: its residuals, and the 95% error ellipsoids of the moved landmarks.

    Args:
        result: The result of `register_points`.
        source: (N, 3), the landmarks before they were moved.
        target: (N, 3), their partners.
        labels: The N names.
        title: The text above the figure.

    Returns:
        A figure of three views, above the length of each residual and the expected target registration error (TRE).
    """
    figure = new_figure(12, 7.2, title)
    grid = figure.add_gridspec(2, 3, height_ratios=[2, 1])
    moved = SE3().act(result.transform, source)
    distances = np.linalg.norm(target - moved, axis=1)
    inliers = np.ones(len(source), bool) if result.inliers is None else result.inliers
    shown = _some(len(source), _MOST_BARS)
    zoom = _zoom(result, source)
    for column, view in enumerate(_VIEWS):
        axes = _overlay(figure.add_subplot(grid[0, column]), view, moved, target, size=14)
        axes.add_collection(LineCollection(list(np.stack([moved, target], 1)[shown][..., view]), colors="C3"))
        _ellipses(axes, view, result, source[shown], zoom)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right upper")

    worst = np.sort(np.argsort(-distances)[:_MOST_BARS])
    bars = figure.add_subplot(grid[1, :], title="Residuals (red: left out), and the expected error of the transform")
    bars.bar(np.arange(len(worst)), distances[worst], color=np.where(inliers[worst], "C0", "C3").tolist())
    bars.plot(result.target_error(source[worst]), "k_")
    bars.set_xticks(range(len(worst)), [labels[k][:16] for k in worst], rotation=90, fontsize=8, parse_math=False)
    return figure


def matching_figure(result: "Matching", source: Array, target: Array, title: str, *, chains: bool = False) -> Figure:
    """Plot two point clouds before and after registration by ICP or by matching.

    Args:
        result: The result of `icp` or `match`.
        source: (N, 3), the points before they were moved.
        target: (M, 3).
        title: The text above the figure.
        chains: Whether to join the points in their order, as for the backbone of a protein.

    Returns:
        A figure of three views with 95% error ellipsoids, above the clouds as given and the residuals.
    """
    figure = new_figure(12, 7.6, title)
    # Missing echoes are not drawn.
    source, target = (
        np.where(points.any(axis=1, keepdims=True), points, np.nan) if missing else points
        for points, missing in zip((source, target), result.n_missing, strict=True)
    )
    top, (before, where, histogram) = figure.subplots(2, 3)
    moved, pairs = source @ result.transform[:3, :3].T + result.transform[:3, 3], np.asarray(result.pairs)
    size, marked = 12 if len(source) < 1000 else 1.5, source[pairs[_some(len(pairs), 9), 0]]
    zoom = _zoom(result, source[pairs[:, 0]])
    for axes, view in zip(top, _VIEWS, strict=True):
        _ellipses(_overlay(axes, view, moved, target, size, chains), view, result, marked, zoom)
    figure.legend(*top[0].get_legend_handles_labels(), loc="outside right upper")
    _overlay(before, _VIEWS[0], source, target, size, chains).set_title("Before")

    distances = np.linalg.norm(target[pairs[:, 1]] - moved[pairs[:, 0]], axis=1)
    shown = _some(len(pairs), 2 * _MOST_DOTS)
    where.scatter(*moved[_some(len(moved), _MOST_DOTS), :2].T, s=size, color="0.8", **DOTS)
    dots = where.scatter(*moved[pairs[shown, 0], :2].T, c=distances[shown], s=2 * size, **DOTS)
    figure.colorbar(dots, ax=where)
    where.set(title="Distance to the partner (grey: none)", xlabel="x", ylabel="y")
    where.set_aspect("equal", adjustable="datalim")
    histogram.hist(distances, bins=30, range=(0, distances.max() or 1))
    histogram.set(title=f"{len(pairs):,} pairs", xlabel="distance to the partner")
    return figure


def _overlay(axes: Axes, view: list[int], source: Array, target: Array, size: float, chains: bool = False) -> Axes:
    for points, colour, label in ((target, "C0", "target"), (source, "C1", "source")):
        shown = points[_some(len(points), _MOST_DOTS)][:, view]
        axes.scatter(shown[:, 0], shown[:, 1], s=size, color=colour, label=label, **DOTS)
        if chains:
            axes.plot(*shown.T, color=colour, linewidth=0.8)
    axes.set(xlabel="xyz"[view[0]], ylabel="xyz"[view[1]])
    axes.set_aspect("equal", adjustable="datalim")
    return axes


def _zoom(result: "Registration", points: Array) -> float:
    """A round factor that makes the ellipsoids visible."""
    extent = float(np.ptp(points, axis=0).max())
    return round_down(max(0.025 * extent / max(float(result.target_error(points).max()), 1e-9 * extent), 1))


def _ellipses(axes: Axes, view: list[int], result: "Registration", points: Array, zoom: float) -> None:
    """The outlines of the 95% ellipsoids of where the points are sent."""
    centres, covariances = SE3().act(result.transform, points), result.target_covariance(points)
    radius = zoom * np.sqrt(3 * fdtri(3, min(result.dof, 1e6), 0.95))
    draw_ellipses(axes, centres[:, view], covariances[:, view][:, :, view], radius, "black", f"95% error × {zoom:g}")


def _some(total: int, most: int) -> Array:
    return some_of(np.arange(total), most)
