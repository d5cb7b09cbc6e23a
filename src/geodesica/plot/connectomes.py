"""Connectomes, and the edges in which they differ."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from geodesica._typing import Array
from geodesica.learning._base.coordinate_names import coordinate_pairs, row_names
from geodesica.manifolds.arrays import as_finite, positive_integer
from geodesica.plot.canvas import new_figure

if TYPE_CHECKING:
    from geodesica.learning import RegressionTest

_MOST_TICKS, _MOST_LABELS = 40, 120
_LETTER = 0.0031  # the width of a letter for each point of its size, as a share of the graph's radius


def connectome_figure(
    matrix: ArrayLike,
    names: ArrayLike | None = None,
    positions: ArrayLike | None = None,
    n_edges: int = 100,
    title: str = "",
) -> Figure:
    """Plot a connectivity matrix, and its strongest edges as a graph.

    Args:
        matrix: (n, n), such as a mean of `Correlations`, or the difference of two. Its diagonal is not drawn.
        names: Those of the n regions or channels. None numbers them.
        positions: Their coordinates (n, 2), or (n, 3) to be seen from above. With None they stand in a circle.
        n_edges: How many edges the graph has at most.
        title: The text above the figure.

    Returns:
        A figure of the matrix beside the graph, in which positive edges are red and negative ones blue.

    Examples:
        >>> from geodesica import plot
        >>> figure = plot.connectome_figure([[1, 0.6, 0], [0.6, 1, -0.3], [0, -0.3, 1]], names=["V1", "M1", "PCC"])
        >>> figure.axes[1].get_title()
        'The 2 strongest'
    """
    entries = as_finite(matrix, "matrix")
    if entries.ndim != 2 or not 2 <= len(entries) == entries.shape[1]:
        raise ValueError(f"matrix must be one square matrix of two rows or more, but has shape {entries.shape}.")
    entries = 0.5 * (entries + entries.T) * (1 - np.eye(len(entries)))
    rows, columns = np.nonzero(np.triu(entries))
    kept = np.argsort(-abs(entries[rows, columns]))[: positive_integer(n_edges, "n_edges")]
    headings = "All edges", f"The {len(kept)} strongest"
    return _figure(entries, rows[kept], columns[kept], names, positions, headings, title)


def edges_figure(
    result: "RegressionTest", level: float = 0.05, positions: ArrayLike | None = None, column: int = 0, title: str = ""
) -> Figure:
    """Plot the edges of a connectome on which a variable has a significant effect.

    Args:
        result: The result of `geodesica.learning.regression_test` on real matrices.
        level: Edges whose corrected p-value is at most this are drawn.
        positions: The regions' coordinates (n, 2), or (n, 3) to be seen from above. With None they stand in a circle.
        column: The index of the tested column whose effect is shown.
        title: The text above the figure.

    Returns:
        A figure of the effect on each edge, beside the graph. A ring marks a region whose diagonal entry differs.
    """
    manifold = result.chart.manifold
    if (pairs := coordinate_pairs(result.chart)) is None or manifold.is_complex:
        raise ValueError(
            f"The coordinates of {result.chart.metric!r} are not the entries of a real matrix. "
            "Test under 'affine-invariant', 'log-euclidean' or 'off-log'."
        )
    (rows, columns), found = pairs, result.coordinate_pvalues <= level
    effects = np.zeros(manifold.point_shape)
    effects[rows, columns] = effects[columns, rows] = result.coefficients[column]
    headings = "Effect on each coordinate", f"{found.sum():,} of {len(found):,} with corrected p ≤ {level:g}"
    return _figure(effects, rows[found], columns[found], result.names, positions, headings, title)


def _figure(
    matrix: Array,
    rows: Array,
    columns: Array,
    names: ArrayLike | None,
    positions: ArrayLike | None,
    headings: tuple[str, str],
    title: str,
) -> Figure:
    n, limit = len(matrix), abs(matrix).max() or 1.0
    labels, norm = [name[:24] for name in row_names(names, n)], Normalize(-limit, limit)
    figure = new_figure(12, 5.6, title)
    left, right = figure.subplots(1, 2)
    figure.colorbar(left.imshow(matrix, "RdBu_r", norm, aspect="auto", interpolation="nearest"), shrink=0.8)
    if n <= _MOST_TICKS:
        left.set_xticks(range(n), labels, rotation=90, parse_math=False, fontsize=7)
        left.set_yticks(range(n), labels, parse_math=False, fontsize=7)
    _draw_graph(right, rows, columns, matrix[rows, columns], labels, positions)
    left.set_title(headings[0])
    right.set_title(headings[1])
    return figure


def _draw_graph(
    axes: Axes, rows: Array, columns: Array, values: Array, labels: list[str], positions: ArrayLike | None
) -> None:
    n = len(labels)
    angles = np.pi / 2 - 2 * np.pi * np.arange(n) / n
    places = np.column_stack([np.cos(angles), np.sin(angles)])
    if positions is not None:
        places = as_finite(positions, "positions")
        if places.shape not in ((n, 2), (n, 3)):
            raise ValueError(f"positions must have shape ({n}, 2) or ({n}, 3), but has shape {places.shape}.")
    starts, ends, t = places[rows, None, :2], places[columns, None, :2], np.linspace(0, 1, 17)[:, None]
    bends = (starts + ends) * (0.2 if positions is None else 0.5)  # neighbours on the circle are joined by an arc
    curves = (1 - t) ** 2 * starts + 2 * t * (1 - t) * bends + t**2 * ends
    colours, widths = np.where(values > 0, "C3", "C0"), 0.4 + 1.6 * abs(values) / (abs(values).max(initial=0) or 1)
    own = rows == columns
    axes.add_collection(
        LineCollection(list(curves[~own]), colors=colours[~own].tolist(), linewidths=widths[~own], alpha=0.7)
    )
    axes.scatter(places[:, 0], places[:, 1], s=10, color="0.3", zorder=3)
    rings = places[rows[own]]
    axes.scatter(rings[:, 0], rings[:, 1], s=70, facecolors="none", edgecolors=colours[own].tolist(), zorder=3)
    joined = np.union1d(rows, columns)
    for k in range(n) if n <= _MOST_TICKS else joined[: _MOST_LABELS * (len(joined) <= _MOST_LABELS)]:
        style: dict = {
            "fontsize": 8 if n <= _MOST_TICKS or len(joined) <= 20 else 6,
            "va": "center",
            "parse_math": False,
        }
        if positions is None:
            flipped = places[k, 0] < 0
            style |= {"rotation": np.degrees(angles[k]) + 180 * flipped, "ha": "right" if flipped else "left"}
            axes.text(1.06 * places[k, 0], 1.06 * places[k, 1], labels[k], rotation_mode="anchor", **style)
        else:
            axes.annotate(labels[k], tuple(places[k, :2]), (5, 0), textcoords="offset points", **style)
    axes.margins(0.13)
    if positions is None:  # the labels must fit within the axes, below the title
        longest = max((len(text.get_text()) * float(text.get_fontsize()) for text in axes.texts), default=0)
        reach = 1.1 / (1 - longest * _LETTER)
        axes.set(xlim=(-reach, reach), ylim=(-reach, reach))
    axes.set_aspect("equal")
    axes.set_axis_off()
