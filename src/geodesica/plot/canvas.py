"""Making and saving figures."""

from typing import Any

from matplotlib.figure import Figure
from matplotlib.text import Text

from geodesica._files import FilePath, whole_file
from geodesica._typing import Array

DOTS: dict[str, Any] = {"linewidths": 0, "rasterized": True}
"""The style of a scatter plot of many points, which keeps a vector file small."""


def new_figure(width: float, height: float, title: str = "") -> Figure:
    """The title may hold a user's file name, so it is not read as mathematics."""
    figure = Figure((width, height), layout="constrained")
    if title:
        figure.suptitle(title, parse_math=False)
    return figure


def square_panels(rows: int, columns: int, title: str) -> tuple[Figure, Array]:
    figure = new_figure(max(3.1 * columns, 6), 3.1 * rows + 0.5, title)
    return figure, figure.subplots(rows, columns, squeeze=False)


def row_below(figure: Figure, width: float, height: float, count: int) -> Any:
    """Enlarge a finished figure, and give a row of new panels below its own."""
    rows = figure.add_gridspec(2, 1, height_ratios=[figure.get_figheight(), height])
    places = {axes: place for axes in figure.axes if (place := axes.get_subplotspec())}  # colour bars follow them
    grid = rows[0].subgridspec(*next(iter(places.values())).get_gridspec().get_geometry())
    for axes, place in places.items():
        axes.set_subplotspec(grid[place.num1])
    figure.set_size_inches(max(figure.get_figwidth(), width), figure.get_figheight() + height)
    return rows[1].subgridspec(1, count).subplots()


def save_figure(figure: Figure, path: FilePath) -> None:
    """Save a figure at 130 dots an inch. The file is written whole or not at all.

    Args:
        figure: Any matplotlib figure.
        path: Its suffix names the format, such as .png, .svg or .pdf.
    """
    for text in figure.findobj(Text):  # a file name that is not UTF-8 holds characters that no font takes
        text.set_text(text.get_text().encode(errors="replace").decode())
    with whole_file(path) as draft:
        figure.savefig(draft, dpi=130, format=draft.suffix[1:].lower())
