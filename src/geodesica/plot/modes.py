"""The figures of a `TangentPCA`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from geodesica._typing import Array
from geodesica.plot import spaces
from geodesica.plot.canvas import DOTS, new_figure, row_below
from geodesica.plot.ellipsoids import draw_ellipsoids, large_eigenvalue

if TYPE_CHECKING:
    from geodesica.learning import Outliers, TangentPCA

_MOST_DOTS, _MOST_SHOWN = 20_000, 2000


def summary_figure(
    pca: "TangentPCA", points: Array, outliers: "Outliers", title: str, indices: Array, picture: str | None = None
) -> Figure:
    """Plot the principal components and the outliers of a data set, as `geodesica stats` does.

    Args:
        pca: A `TangentPCA` that was fitted to the points.
        points: (N, *point_shape).
        outliers: The result of `find_outliers` on the points.
        title: The text above the figure.
        indices: (N,), the number under which each sample is shown.
        picture: A picture of the space to put above: "matrices", "coherence", "frames", "poses", "shapes", "angles",
            "shares" or "disc". None adds none.

    Returns:
        A figure of the samples along the first two modes, the explained variance and each sample's outlier score.
    """
    if picture is None:
        figure = new_figure(12, 4, title)
        plane, bars, scores = figure.subplots(1, 3)
    else:
        figure = getattr(spaces, picture)(pca, np.asarray(points[:: len(points) // _MOST_SHOWN + 1]))
        figure.suptitle(title, parse_math=False)
        plane, bars, scores = row_below(figure, 12, 4, 3)
    ratios = np.append(pca.explained_variance_ratio_, 0.0)

    ordinary = np.arange(0, len(points), len(points) // _MOST_DOTS + 1)
    for chosen, colour, label in (
        (ordinary, "C0", "samples"),
        (np.sort(outliers.indices[:_MOST_DOTS]), "C3", "outliers"),
    ):
        coords = np.pad(pca.transform(np.asarray(points[chosen])), ((0, 0), (0, 1)))
        style = {"s": 8, "color": colour} | DOTS
        plane.scatter(coords[:, 0], coords[:, 1], label=label, **style)
        scores.scatter(indices[chosen], outliers.scores[chosen], **style)
    plane.scatter(0, 0, marker="+", color="black", s=90, label="mean")
    plane.set(xlabel=f"mode 0 ({ratios[0]:.0%})", ylabel=f"mode 1 ({ratios[1]:.0%})", title="Principal plane")
    plane.set_aspect("equal", adjustable="datalim")
    plane.legend()

    shown = pca.explained_variance_ratio_[:12]
    bars.bar(np.arange(len(shown)), shown)
    bars.set(xlabel="mode", title="Share of the variance")
    bars.xaxis.set_major_locator(MaxNLocator(integer=True))
    bars.yaxis.set_major_formatter(PercentFormatter(1))

    scores.axhline(outliers.threshold, color="C3", linestyle="--", linewidth=1)
    name = "Squared Mahalanobis distance" if outliers.rule == "mahalanobis" else "Distance from the bulk"
    scores.set(xlabel="sample", title=name, ylim=(0, None))
    return figure


def tensor_modes_figure(field: Array, region: Array, fits: Mapping[str, "TangentPCA"], n_sigmas: float) -> Figure:
    """Plot a slice of tensors beside the mean and first two principal modes of a region, under several metrics.

    Args:
        field: (rows, columns, 3, 3), the slice.
        region: (rows, columns), true in the region. Other tensors are drawn paler.
        fits: A mapping of each metric's name to a `TangentPCA` that was fitted to the region.
        n_sigmas: How many standard deviations each mode is followed, both ways.

    Returns:
        A figure of ellipsoids, in which a cross stands for a matrix that is not positive definite.
    """
    figure = new_figure(12, 6.4)
    grid = figure.add_gridspec(len(fits), 2, width_ratios=[1.35, 1])
    axes = figure.add_subplot(grid[:, 0], title="One slice of the noisy field, and the region")
    draw_ellipsoids(axes, field, largest=large_eigenvalue(field), faint=~region)

    steps = np.array([-n_sigmas, 0, n_sigmas])
    modes = {name: np.stack([pca.mode(k, steps) for k in (1, 0)]) for name, pca in fits.items()}
    largest = max(np.linalg.eigvalsh(tensors).max() for tensors in modes.values())
    for row, (name, tensors) in enumerate(modes.items()):
        axes = figure.add_subplot(grid[row, 1], title=name)
        draw_ellipsoids(axes, tensors, largest=largest)
        axes.set_xticks(range(3), [f"−{n_sigmas:g}σ", "mean", f"+{n_sigmas:g}σ"])
        axes.set_yticks(range(2), ["mode 1", "mode 0"])
        axes.tick_params(length=0)
    axes.set_xlabel("×  not positive definite", color="firebrick")
    return figure
