"""The Poincaré disc, the modes of shapes, the axes of frames, and poses in the plane."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from numpy.typing import ArrayLike

from geodesica._typing import Array
from geodesica.manifolds import SE, SO, Grassmann, Hyperboloid, KendallShapes, PoincareBall, Stiefel
from geodesica.metrics import Hyperbolic
from geodesica.plot.canvas import new_figure

if TYPE_CHECKING:
    from geodesica.learning import TangentPCA


def disc_figure(
    points: ArrayLike, labels: ArrayLike | None = None, edges: ArrayLike | None = None, title: str = ""
) -> Figure:
    """Plot points of the hyperbolic plane in the Poincaré disc.

    Args:
        points: (N, 2) on `PoincareBall(2)`, or (N, 3) on `Hyperboloid(2)`.
        labels: (N,), the class of each point. With None, all form one class.
        edges: (E, 2), pairs of indices to join by geodesics. None joins none.
        title: The text above the figure.

    Returns:
        A figure of the disc, with the Fréchet mean of each class marked.
    """
    metric = Hyperbolic(PoincareBall(2))
    points = metric.manifold.validate_samples(
        Hyperboloid(2).to_ball(points) if np.shape(points)[-1:] == (3,) else points, "points"
    )
    groups = np.full(len(points), "samples") if labels is None else np.asarray(labels)
    if groups.shape != (len(points),):
        raise ValueError(f"labels must have shape ({len(points)},), but has shape {groups.shape}.")
    figure = new_figure(6.5, 5, title)
    axes = figure.add_subplot(aspect="equal", xlim=(-1.02, 1.02), ylim=(-1.02, 1.02))
    axes.set_axis_off()
    axes.add_patch(Circle((0, 0), 1, fill=False))
    first, second = points[_pairs(edges, len(points)).T, None]
    arcs = metric.geodesic(first, second, np.linspace(0, 1, 33))
    axes.add_collection(LineCollection(list(arcs), colors="0.75", linewidths=0.7, zorder=0))
    for k, label in enumerate(np.unique(groups)):
        mean = metric.mean(own := points[groups == label])
        axes.scatter(own[:, 0], own[:, 1], s=20, color=f"C{k}", label=str(label))
        axes.scatter(mean[0], mean[1], s=130, marker="P", color=f"C{k}", edgecolors="black")
    axes.scatter([], [], s=130, marker="P", color="white", edgecolors="black", label="mean")
    figure.legend(loc="outside right center", frameon=False)
    return figure


def shape_modes_figure(
    pca: "TangentPCA", edges: ArrayLike | None = None, n_modes: int = 2, n_sigmas: float = 2, title: str = ""
) -> Figure:
    """Plot the principal modes of variation of landmark shapes.

    Args:
        pca: A `TangentPCA` that was fitted on `KendallShapes`.
        edges: (E, 2), pairs of landmarks to join by lines. None joins none.
        n_modes: How many of the first modes are drawn.
        n_sigmas: How many standard deviations each mode is followed, both ways.
        title: The text above the figure.

    Returns:
        A figure with a row of five shapes for each mode, over the mean in grey. Shapes in 3-D are seen in the mean's
            widest plane.
    """
    space = pca.metric_.manifold
    if not isinstance(space, KendallShapes):
        raise ValueError(f"shape_modes_figure needs a TangentPCA of KendallShapes, not of {space!r}.")
    pairs, steps = _pairs(edges, space.n_landmarks), np.linspace(-n_sigmas, n_sigmas, 5)
    view = np.eye(2) if space.d == 2 else np.linalg.svd(pca.mean_, full_matrices=False).Vh[1::-1].T
    ratios, mean = pca.explained_variance_ratio_[:n_modes], pca.mean_ @ view
    figure = new_figure(10, 2.4 * len(ratios) + 0.4, title)
    for k, row in enumerate(figure.subplots(len(ratios), 5, sharex=True, sharey=True, squeeze=False)):
        for axes, step, shape in zip(row, steps, pca.mode(k, steps) @ view, strict=True):
            for landmarks, colour in ((mean, "0.8"), (shape, f"C{k}")):
                axes.add_collection(LineCollection(list(landmarks[pairs]), colors=colour))
                axes.plot(*landmarks.T, ".", color=colour)
            axes.set(aspect="equal", xticks=[], yticks=[], title="" if k else f"{step:+g}σ" if step else "mean")
        row[0].set_ylabel(f"mode {k} ({ratios[k]:.0%})")
    return figure


def frame_modes_figure(pca: "TangentPCA", n_modes: int = 2, n_sigmas: float = 2, title: str = "") -> Figure:
    """Plot the principal modes of subspaces, orthonormal frames or rotations, column by column.

    Args:
        pca: A `TangentPCA` that was fitted on `Grassmann`, `Stiefel` or `SO`.
        n_modes: How many of the first modes are drawn.
        n_sigmas: How many standard deviations each mode is followed, both ways.
        title: The text above the figure.

    Returns:
        A figure with a row for each mode: the entries of the mean's first five columns, and where the mode takes them.
    """
    space = pca.metric_.manifold
    if not isinstance(space, Grassmann | Stiefel | SO):
        raise ValueError(f"frame_modes_figure needs a TangentPCA of Grassmann, Stiefel or SO(n), not of {space!r}.")
    ratios, count = pca.explained_variance_ratio_[:n_modes], min(space.point_shape[1], 5)
    figure = new_figure(max(3.1 * count, 6), 2.2 * len(ratios) + 0.6, title)
    styles = {f"−{n_sigmas:g}σ": "C0", "mean": "black", f"+{n_sigmas:g}σ": "C3"}
    for k, row in enumerate(figure.subplots(len(ratios), count, sharex=True, sharey=True, squeeze=False)):
        for frame, (label, colour) in zip(pca.mode(k, [-n_sigmas, 0, n_sigmas]), styles.items(), strict=True):
            for column, axes in enumerate(row):
                axes.plot(frame[:, column], ".-", color=colour, label=None if k or column else label)
                axes.set_title("" if k else f"column {column}")
        row[0].set_ylabel(f"mode {k} ({ratios[k]:.0%})")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


def poses_figure(pca: "TangentPCA", poses: ArrayLike, n_sigmas: float = 2, title: str = "") -> Figure:
    """Plot rigid poses as arrows in the xy plane, with their mean and their first two principal modes.

    Args:
        pca: A `TangentPCA` that was fitted on `SE(n)`.
        poses: (N, n + 1, n + 1), the samples to draw.
        n_sigmas: How many standard deviations each mode is followed, both ways.
        title: The text above the figure.

    Returns:
        A figure in which each arrow stands at a pose's position and points along its first axis.
    """
    space = pca.metric_.manifold
    if not isinstance(space, SE):
        raise ValueError(f"poses_figure needs a TangentPCA of SE(n), not of {space!r}.")
    figure = new_figure(7, 5, title)
    axes = figure.add_subplot(xlabel="x", ylabel="y")
    axes.set_aspect("equal", adjustable="datalim")
    sets = {"samples": (space.validate_samples(poses, "poses"), "0.7", 0.002)}
    for k, ratio in enumerate(pca.explained_variance_ratio_[:2]):
        along = pca.mode(k, np.linspace(-n_sigmas, n_sigmas, 7))
        sets[f"mode {k} ({ratio:.0%}), ±{n_sigmas:g}σ"] = along, f"C{k}", 0.004
    for label, (some, colour, width) in (sets | {"mean": (pca.mean_[None], "black", 0.007)}).items():
        axes.quiver(*some[:, :2, -1].T, *some[:, :2, 0].T, color=colour, width=width, scale=20, label=label)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return figure


def _pairs(edges: ArrayLike | None, count: int) -> Array:
    pairs = np.empty((0, 2), int) if edges is None or not np.size(edges) else np.asarray(edges)
    if pairs.shape[1:] != (2,) or pairs.dtype.kind not in "iu" or ((pairs < 0) | (pairs >= count)).any():
        raise ValueError(f"edges must be pairs of indices from 0 to {count - 1}, of shape (n_edges, 2).")
    return pairs
