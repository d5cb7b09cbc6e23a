"""The figure of `geodesica test`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from geodesica._typing import Array
from geodesica.manifolds import SPD
from geodesica.plot.canvas import DOTS, new_figure

if TYPE_CHECKING:
    from geodesica.learning import RegressionTest

_MOST_PANELS, _MOST_NAMES = 3, 24


class Column(Protocol):
    """Numbers, or the index of each sample's name among the `levels`."""

    @property
    def name(self) -> str: ...
    @property
    def values(self) -> Array: ...
    @property
    def levels(self) -> list[str]: ...
    @property
    def columns(self) -> dict[str, Array]: ...


def effect_figure(
    result: "RegressionTest",
    points: Array,
    names: Sequence[str],
    tested: Sequence[Column],
    confounds: Sequence[Column],
    groups: Array | None,
    level: float,
    title: str,
) -> Figure:
    """Plot the test of a linear model, as `geodesica test` does.

    Args:
        result: The result of `geodesica.learning.regression_test`.
        points: (N, *point_shape), the samples that were tested.
        names: One for each coordinate of the result's chart.
        tested: The variables of interest, of which the first three are drawn. Each has a `name`, `values` (N,), a list
            of `levels` that the values index (empty for a quantity), and `columns`, a mapping to its design columns.
        confounds: The covariates, in the same form. Their fitted effects are subtracted from the samples.
        groups: (N,), integers that join repeated measures by lines. None joins none.
        level: Coordinates whose corrected p-value is at most this are red.
        title: The text above the figure.

    Returns:
        A figure of each coordinate's statistic, and of the strongest coordinate against each tested variable.
    """
    shown, best = tested[:_MOST_PANELS], int(result.coordinate_statistics.argmax())
    figure = new_figure(5.5 + 4.5 * len(shown), 4.8, title)
    overview, *panels = figure.subplots(1, 1 + len(shown))
    _draw_coordinates(overview, result, names, level)
    values = result.chart.to_coords(points)[:, best]
    for axes, variable in zip(panels, shown, strict=True):
        others = [other for other in (*tested, *confounds) if other is not variable]
        _draw_samples(axes, variable, *_adjusted(values, variable, others), groups)
        axes.set_title(f"The strongest coordinate, corrected p = {result.coordinate_pvalues[best]:.3g}")
        axes.set_ylabel(names[best] + ", less the other columns' effects" * bool(others), parse_math=False)
    return figure


def _draw_coordinates(axes: Axes, result: "RegressionTest", names: Sequence[str], level: float) -> None:
    statistics, found = result.coordinate_statistics, result.coordinate_pvalues <= level
    manifold = result.chart.manifold
    if isinstance(manifold, SPD):
        rows, columns = np.triu_indices(manifold.n)
        matrix = np.zeros(manifold.point_shape)
        matrix[rows, columns] = matrix[columns, rows] = statistics
        axes.figure.colorbar(axes.imshow(matrix, cmap="Blues", vmin=0), label="statistic")
        axes.scatter(columns[found], rows[found], np.clip(600 / manifold.n, 12, 80), "C3", linewidths=0)
        for axis in axes.xaxis, axes.yaxis:
            axis.set_major_locator(MaxNLocator(integer=True))
    else:
        places = names if len(names) <= _MOST_NAMES else np.arange(len(names))
        axes.barh(places, statistics, color=np.where(found, "C3", "C0").tolist())
        axes.set(xlabel="statistic", ylim=(len(names) - 0.5, -0.5))
    axes.set_title(f"Coordinates, red where corrected p ≤ {level:g}")


def _adjusted(values: Array, variable: Column, others: Sequence[Column]) -> tuple[Array, Array]:
    """The values less the fitted effects of the others, and the fit of this variable."""
    columns = np.column_stack([column for each in (variable, *others) for column in each.columns.values()])
    columns -= columns.mean(axis=0)
    columns /= np.where(columns.any(axis=0), abs(columns).max(axis=0), 1)
    parts, own = columns * np.linalg.lstsq(columns, values)[0], len(variable.columns)
    return values - parts[:, own:].sum(axis=1), values.mean() + parts[:, :own].sum(axis=1)


def _draw_samples(axes: Axes, variable: Column, values: Array, fit: Array, groups: Array | None) -> None:
    places, firsts = np.unique(variable.values, return_index=True)
    x = variable.values + (np.random.default_rng(0).uniform(-0.12, 0.12, len(values)) if variable.levels else 0)
    if groups is not None:  # a line for each group, through its mean at each value
        cells, members = np.unique(np.column_stack([groups, variable.values]), axis=0, return_inverse=True)
        means = np.column_stack([cells[:, 1], np.bincount(members.ravel(), values) / np.bincount(members.ravel())])
        lines = np.split(means, np.flatnonzero(np.diff(cells[:, 0])) + 1)
        axes.add_collection(LineCollection(lines, colors="0.7", linewidths=0.7, zorder=0))
    axes.scatter(x, values, s=14, alpha=0.7, **DOTS)
    if variable.levels:
        axes.hlines(fit[firsts], places - 0.25, places + 0.25, "black")
        crowded = sum(map(len, variable.levels)) > 40
        axes.set_xticks(places, [name[:24] for name in variable.levels], parse_math=False, rotation=90 * crowded)
    else:
        axes.plot(places, fit[firsts], color="black")
    axes.set_xlabel(variable.name, parse_math=False)
