"""The figure of `compare_metrics`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from geodesica.manifolds import SPD, KendallShapes
from geodesica.plot.canvas import new_figure
from geodesica.plot.ellipsoids import draw_ellipsoids

if TYPE_CHECKING:
    from geodesica.learning import MetricComparison, MetricScore


def comparison_figure(comparison: "MetricComparison", title: str = "") -> Figure:
    """Plot a comparison of metrics, with a row for each.

    Args:
        comparison: The result of `compare_metrics`.
        title: The text above the figure.

    Returns:
        A figure of each metric's mean and first mode, its swelling, its log-likelihood below the best and its accuracy.
    """
    scores = comparison.scores
    panels: dict[str, list[tuple[float | None, float | None]]] = {
        "Swelling of the mean": [(score.swelling, None) for score in scores],
        "Log likelihood below the best": [(score.gap, score.gap_error) for score in scores],
        "Accuracy": [(score.accuracy, score.accuracy_error) for score in scores],
    }
    panels = {name: bars for name, bars in panels.items() if any(value is not None for value, _ in bars)}
    figure = new_figure(4.5 + 2.9 * len(panels), 1.7 + 0.85 * len(scores), f"{title}\n{comparison.verdict}".strip())
    modes, *others = figure.subplots(1, 1 + len(panels), sharey=True, width_ratios=[1.3] + [1] * len(panels))
    _draw_modes(modes, scores)
    for axes, (name, bars) in zip(others, panels.items(), strict=True):
        for row, (value, error) in enumerate(bars):
            if value is not None:
                spread = None if error is None else 2 * error
                axes.errorbar(value, row, xerr=spread, fmt="o", color="C0", capsize=4)
        axes.set(title=name, xlabel="determinant ratio" if name.startswith("Swelling") else "±2 standard errors")
        axes.tick_params(axis="y", length=0)
        axes.grid(alpha=0.3)
        if name.startswith("Swelling"):
            axes.axvline(1, color="grey", linewidth=1)
            axes.set_xscale("log" if max(value or 1 for value, _ in bars) > 10 else "linear")
    labels = [score.name + (f"\nmodes off: {score.modes_off}" if score.modes_off else "") for score in scores]
    modes.set_yticks(range(len(scores)), labels, parse_math=False)
    modes.set_ylim(len(scores) - 0.5, -0.5)
    return figure


def _draw_modes(axes: Axes, scores: Sequence["MetricScore"]) -> None:
    from geodesica.learning.model_selection.comparison import N_SIGMAS

    points = np.stack([score.first_mode for score in scores])
    valid = np.stack([score.metric.manifold.belongs(score.first_mode) for score in scores])
    if scores[0].metric.manifold == SPD(3):
        # The rows run downwards, so y is mirrored to keep the ellipsoids upright.
        draw_ellipsoids(axes, points * np.outer([1, -1, 1], [1, -1, 1]))
    elif isinstance(scores[0].metric.manifold, KendallShapes):
        places = 0.35 * points[..., :2] / abs(points).max() * [1, -1]
        for row, column in np.ndindex(valid.shape):
            axes.plot(*(places[row, column] + [column, row]).T, ".", color=("C0", "black", "C3")[column])
    else:
        for row, column in zip(*np.nonzero(valid), strict=True):
            entries = np.atleast_2d(points[row, column].real).reshape(-1, (points.shape[2:] or (1,))[-1])
            extent, top = (column - 0.45, column + 0.45, row + 0.45, row - 0.45), abs(entries).max()
            axes.imshow(entries, extent=extent, cmap="RdBu_r", vmin=-top, vmax=top)
        rows, columns = np.nonzero(~valid)
        axes.scatter(columns, rows, marker="x", color="firebrick", s=300)
    axes.set(title="Mean and first mode", frame_on=False)
    axes.set_aspect("equal", adjustable="datalim")
    axes.set_xticks(range(3), [f"−{N_SIGMAS}σ", "mean", f"+{N_SIGMAS}σ"])
    axes.tick_params(length=0)
