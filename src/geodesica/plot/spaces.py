"""The samples of a `TangentPCA`, drawn as the users of each space draw them."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import SubFigure
from matplotlib.patches import Circle
from matplotlib.ticker import MaxNLocator

from geodesica._typing import Array
from geodesica.manifolds import Hyperboloid
from geodesica.plot.canvas import DOTS

if TYPE_CHECKING:
    from geodesica.learning import TangentPCA

_N_SIGMAS = 2
_MEAN = {"marker": "+", "color": "black", "markersize": 11, "linestyle": "", "label": "mean"}


def draw_matrices(part: SubFigure, pca: "TangentPCA", points: Array) -> None:
    """The mean, and its change by one deviation along the first modes. Of complex entries, the moduli."""
    changes = pca.chart_.to_tangent(np.sqrt(pca.explained_variance_[:2, None]) * pca.components_[:2])
    titles = ["Mean", "Mode 0, one deviation", "Mode 1, one deviation"]
    for k, matrix in enumerate([pca.mean_, *changes]):
        axes, top = part.add_subplot(1, 3, k + 1, title=titles[k]), abs(matrix).max() or 1.0
        if np.iscomplexobj(matrix):
            part.colorbar(axes.imshow(abs(matrix), cmap="Blues", vmin=0, vmax=top), label="modulus")
        else:
            part.colorbar(axes.imshow(matrix, cmap="RdBu_r", vmin=-top, vmax=top, aspect="auto"))
        for axis in axes.xaxis, axes.yaxis:
            axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))


def draw_shapes(part: SubFigure, pca: "TangentPCA", points: Array) -> None:
    """The landmarks, turned onto the mean, and their paths along the first modes, in the mean's widest plane."""
    plane = np.eye(2) if pca.mean_.shape[1] == 2 else np.linalg.svd(pca.mean_, full_matrices=False).Vh[:2].T
    aligned = pca.metric_.exp(pca.metric_.log(points, pca.mean_), pca.mean_) @ plane
    panels = part.subplots(1, 1 + min(pca.n_components_, 2), sharex=True, sharey=True, squeeze=False)[0]
    panels[0].scatter(*aligned.reshape(-1, 2).T, s=5, alpha=0.6, **DOTS)
    panels[0].set_title("Aligned landmarks")
    for k, axes in enumerate(panels[1:]):
        paths = pca.mode(k, np.linspace(-_N_SIGMAS, _N_SIGMAS, 9)) @ plane
        axes.plot(paths[..., 0], paths[..., 1], color="C0", linewidth=1)
        axes.scatter(*paths[-1].T, s=14, color="C3", zorder=3)
        axes.set_title(f"Mode {k}, from −{_N_SIGMAS}σ to +{_N_SIGMAS}σ (red)")
    for axes in panels:
        axes.plot(*(pca.mean_ @ plane).T, "k.", markersize=4)
        axes.set(aspect="equal", xticks=[], yticks=[])


def draw_angles(part: SubFigure, pca: "TangentPCA", points: Array) -> None:
    """The first angles in pairs, in degrees, as in a Ramachandran plot. A lone angle is drawn on its circle."""
    if points.shape[1] == 1:
        axes = part.add_subplot(projection="polar", title="Samples and their mean", yticks=[])
        axes.hist(points[:, 0] % (2 * np.pi), np.linspace(0, 2 * np.pi, 37))
        axes.axvline(pca.mean_[0], color="black")
        return
    degrees, mean = ((np.degrees(angles) + 180) % 360 - 180 for angles in (points, pca.mean_))
    pairs, ticks = [(0, 1), (0, 2), (1, 2)][: 1 if len(mean) == 2 else 3], range(-180, 181, 90)
    for axes, (x, y) in zip(part.subplots(1, len(pairs), squeeze=False)[0], pairs, strict=True):
        axes.scatter(degrees[:, x], degrees[:, y], s=8, **DOTS)
        axes.plot(mean[x], mean[y], **_MEAN)
        axes.set(xlim=(-180, 180), ylim=(-180, 180), xticks=ticks, yticks=ticks, aspect="equal")
        axes.set(xlabel=f"angle {x} (°)", ylabel=f"angle {y} (°)")


def draw_shares(part: SubFigure, pca: "TangentPCA", points: Array) -> None:
    """Three shares in their triangle. Of any other number, the central 90% of each."""
    axes = part.add_subplot()
    if points.shape[1] == 3:
        corners = np.array([[0, 0], [1, 0], [0.5, 0.75**0.5]])
        axes.fill(*corners.T, fill=False)
        for k, corner in enumerate(corners):
            axes.text(*(1.15 * corner - 0.15 * corners.mean(axis=0)), f"entry {k}", ha="center", va="center")
        axes.scatter(*(points @ corners).T, s=8, **DOTS)
        axes.plot(*pca.mean_ @ corners, **_MEAN)
        axes.set(aspect="equal", ylim=(-0.1, 1))
        axes.set_axis_off()
    else:
        axes.vlines(range(points.shape[1]), *np.quantile(points, [0.05, 0.95], axis=0), label="central 90%")
        axes.plot(pca.mean_, **_MEAN)
        axes.set(xlabel="entry", ylabel="share", ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(loc="upper right")


def draw_disc(part: SubFigure, pca: "TangentPCA", points: Array) -> None:
    """The Poincaré disc, with the first mode. In other dimensions than two, that of the principal plane."""
    manifold, steps = pca.metric_.manifold, np.linspace(-_N_SIGMAS, _N_SIGMAS, 41)
    shown = np.concatenate([pca.mode(0, steps), points])
    if manifold.dim != 2:
        scores = np.pad(pca.transform(shown), ((0, 0), (0, 1)))[:, :2]
        lengths = np.maximum(np.linalg.norm(scores, axis=1, keepdims=True), 1e-300)
        shown = scores * (np.tanh(lengths / 2) / lengths)
    elif isinstance(manifold, Hyperboloid):
        shown = manifold.to_ball(shown)
    axes = part.add_subplot(title="Poincaré disc" + " of the principal plane" * (manifold.dim != 2))
    axes.add_patch(Circle((0, 0), 1, fill=False))
    axes.scatter(*shown[len(steps) :].T, s=8, **DOTS)
    axes.plot(*shown[: len(steps)].T, color="C1", label=f"mode 0, ±{_N_SIGMAS}σ")
    axes.plot(*shown[len(steps) // 2], **_MEAN)
    axes.set(xlim=(-1.03, 1.03), ylim=(-1.03, 1.03), aspect="equal")
    axes.set_axis_off()
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
