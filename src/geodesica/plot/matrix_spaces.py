"""Figures of correlation matrices, cross-spectra, angles and compositions."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from geodesica._typing import Array
from geodesica.manifolds import HPD, Simplex, Torus
from geodesica.plot.canvas import DOTS, new_figure, square_panels

if TYPE_CHECKING:
    from geodesica.learning import TangentPCA

_CORNERS = np.array([[0, 0], [1, 0], [0.5, math.sqrt(0.75)]])


def matrix_modes_figure(pca: "TangentPCA", n_modes: int = 2, title: str = "") -> Figure:
    """Plot the mean and the principal modes of real matrices, such as covariances or connectomes, as heat maps.

    Args:
        pca: A `TangentPCA` that was fitted on real matrices.
        n_modes: How many of the first modes are drawn.
        title: The text above the figure.

    Returns:
        A figure of the mean, and of its change from −1 to +1 standard deviation along each mode.
    """
    if pca.mean_.ndim != 2 or np.iscomplexobj(pca.mean_):
        raise ValueError(
            f"The points of {pca.metric_.manifold!r} are not real matrices. For HPD, use coherence_figure."
        )
    panels = {"Mean": pca.mean_}
    for k, share in enumerate(pca.explained_variance_ratio_[:n_modes]):
        panels[f"Mode {k} ({share:.0%})"] = pca.mode(k, 1) - pca.mode(k, -1)
    figure = new_figure(4 * len(panels), 3.6, title)
    for axes, (name, matrix) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        limit = abs(matrix).max() or 1.0
        figure.colorbar(axes.imshow(matrix, "RdBu_r", vmin=-limit, vmax=limit, interpolation="nearest"), shrink=0.8)
        axes.set_title(name)
    return figure


def coherence_figure(
    spectra: Mapping[str, ArrayLike], channels: Sequence[str] | None = None, title: str = ""
) -> Figure:
    """Plot cross-spectral matrices as the coherence and the phase difference between channels.

    Args:
        spectra: A mapping of names to Hermitian positive-definite matrices (n, n).
        channels: The n names. None numbers them.
        title: The text above the figure.

    Returns:
        A figure with a row for each matrix: the magnitude-squared coherence, and the phase in degrees.
    """
    figure, grid = square_panels(len(spectra), 2, title)
    figure.set_figwidth(7.5)
    for row, (name, given) in zip(grid, spectra.items(), strict=True):
        (matrix,) = HPD(np.shape(given)[-1]).validate_samples(np.asarray(given)[None], f"spectra[{name!r}]")
        powers = matrix.diagonal().real
        images = [
            row[0].imshow(abs(matrix) ** 2 / np.outer(powers, powers), "viridis", vmin=0, vmax=1),
            row[1].imshow(np.degrees(np.angle(matrix)), "twilight_shifted", vmin=-180, vmax=180),
        ]
        for axes, image, kind in zip(row, images, ("coherence", "phase (°)"), strict=True):
            figure.colorbar(image, shrink=0.8)
            axes.set_title(f"{name}: {kind}", parse_math=False)
            if channels is not None:
                axes.set_xticks(range(len(matrix)), channels, rotation=90)
                axes.set_yticks(range(len(matrix)), channels)
    return figure


def torus_figure(
    angles: ArrayLike,
    labels: ArrayLike | None = None,
    centres: ArrayLike | None = None,
    names: Sequence[str] = ("φ", "ψ"),
    title: str = "",
) -> Figure:
    """Plot pairs of angles in a square whose opposite edges meet, as in a Ramachandran plot.

    Args:
        angles: (N, 2), in radians.
        labels: (N,), the class of each pair. With None, all have one colour.
        centres: (K, 2), in radians, such as means, which are marked by crosses. None marks none.
        names: Those of the two angles.
        title: The text above the figure.

    Returns:
        A figure whose axes are in degrees.
    """
    figure, torus = new_figure(5, 5, title), Torus(2)
    ticks = range(-180, 181, 90)
    axes = figure.add_subplot(xlim=(-180, 180), ylim=(-180, 180), xticks=ticks, yticks=ticks, aspect=1)
    points = torus.validate_samples(angles, "angles")
    marks = None if centres is None else np.degrees(torus.projection(torus.validate(centres, "centres")))
    _scatter(axes, np.degrees(torus.projection(points)), labels, marks)
    axes.set(xlabel=f"{names[0]} (°)", ylabel=f"{names[1]} (°)")
    axes.grid(alpha=0.3)
    return figure


def simplex_figure(
    points: ArrayLike,
    labels: ArrayLike | None = None,
    centres: ArrayLike | None = None,
    names: Sequence[str] = ("0", "1", "2"),
    title: str = "",
) -> Figure:
    """Plot compositions of three parts in a ternary diagram.

    Args:
        points: (N, 3), positive shares that sum to 1.
        labels: (N,), the class of each point. With None, all have one colour.
        centres: (K, 3), such as means, which are marked by crosses. None marks none.
        names: Those of the three parts.
        title: The text above the figure.

    Returns:
        A figure of a triangle, with a corner for each part.
    """
    figure, simplex = new_figure(5.4, 5, title), Simplex(2)
    axes = figure.add_subplot(aspect=1)
    for share in np.arange(5) / 5:
        for k in range(3):
            ends = share * _CORNERS[k] + (1 - share) * np.delete(_CORNERS, k, axis=0)
            axes.plot(*ends.T, color="0.85" if share else "black", linewidth=0.8, zorder=0)
    for corner, name, offset in zip(_CORNERS, names, (-12, -12, 8), strict=True):
        axes.annotate(name, corner, (0, offset), textcoords="offset points", ha="center", va="center")
    marks = None if centres is None else simplex.validate(centres, "centres") @ _CORNERS
    _scatter(axes, simplex.validate_samples(points, "points") @ _CORNERS, labels, marks)
    axes.set_axis_off()
    return figure


def _scatter(axes: Axes, positions: Array, labels: ArrayLike | None, marks: Array | None) -> None:
    groups = np.zeros(len(positions)) if labels is None else np.asarray(labels)
    if groups.shape != positions.shape[:1]:
        raise ValueError(f"labels must have shape ({len(positions)},), but has shape {groups.shape}.")
    for group in np.unique(groups):
        x, y = positions[groups == group].T
        axes.scatter(x, y, s=14, label=str(group), **DOTS)
    if marks is not None:
        axes.scatter(marks[..., 0], marks[..., 1], marker="+", color="black", s=110)
    if labels is not None:
        axes.legend(loc="upper right")
