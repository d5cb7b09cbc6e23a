"""The figure of `geodesica classify`."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from geodesica._typing import Array
from geodesica.plot.canvas import new_figure

_MOST_NAMES = 20


def confusion_figure(counts: Array, classes: Sequence[str], title: str = "") -> Figure:
    """Plot a confusion matrix.

    Args:
        counts: (k, k), how often each true class, in the rows, was predicted as each class, in the columns.
        classes: The k names.
        title: The text above the figure.

    Returns:
        A figure whose colours are shares of the true class. Names and counts are written for up to 20 classes.
    """
    figure, shares = new_figure(6.5, 5.5, title), counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes = figure.subplots()
    figure.colorbar(axes.imshow(shares, "Blues", vmin=0, vmax=1), label="share of the true class", shrink=0.8)
    axes.set(xlabel="predicted", ylabel="true")
    if len(classes) <= _MOST_NAMES:
        names = [name[:24] for name in classes]
        axes.set_xticks(range(len(names)), names, parse_math=False, rotation=90 * (sum(map(len, names)) > 40))
        axes.set_yticks(range(len(names)), names, parse_math=False)
        for (row, column), count in np.ndenumerate(counts):
            axes.text(column, row, f"{count:,}", ha="center", va="center", color="wk"[int(shares[row, column] < 0.6)])
    return figure
