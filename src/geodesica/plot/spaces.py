"""The picture that suits each space, for a `TangentPCA` of any size and some of its samples."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from geodesica._typing import Array
from geodesica.plot.curved_spaces import disc_figure, frame_modes_figure, poses_figure, shape_modes_figure
from geodesica.plot.matrix_spaces import coherence_figure, matrix_modes_figure, simplex_figure, torus_figure

if TYPE_CHECKING:
    from geodesica.learning import TangentPCA


def matrices(pca: "TangentPCA", points: Array) -> Figure:
    return matrix_modes_figure(pca)


def coherence(pca: "TangentPCA", points: Array) -> Figure:
    return coherence_figure({"Mean": pca.mean_})


def frames(pca: "TangentPCA", points: Array) -> Figure:
    return frame_modes_figure(pca)


def poses(pca: "TangentPCA", points: Array) -> Figure:
    return poses_figure(pca, points)


def shapes(pca: "TangentPCA", points: Array) -> Figure:
    return shape_modes_figure(pca)


def angles(pca: "TangentPCA", points: Array) -> Figure:
    """The first two, or the only one against itself."""
    pair = [0, min(len(pca.mean_) - 1, 1)]
    return torus_figure(points[:, pair], None, pca.mean_[pair], [f"angle {k}" for k in pair])


def shares(pca: "TangentPCA", points: Array) -> Figure:
    """The two largest, and the rest together."""
    pair, rows = np.sort(np.argsort(-pca.mean_)[:2]), np.vstack([pca.mean_, points])
    rows = np.column_stack([rows[:, pair], np.maximum(np.delete(rows, pair, axis=1).sum(axis=1), 1e-9)])
    return simplex_figure(rows[1:], None, rows[0], [*(f"entry {k}" for k in pair), "the rest"])


def disc(pca: "TangentPCA", points: Array) -> Figure:
    """In other dimensions than two, that of the principal plane."""
    if pca.metric_.manifold.dim == 2:
        return disc_figure(points)
    scores = np.pad(pca.transform(points), ((0, 0), (0, 1)))[:, :2]
    lengths = np.maximum(np.linalg.norm(scores, axis=1, keepdims=True), 1e-300)
    return disc_figure(scores * (np.tanh(np.minimum(lengths, 30) / 2) / lengths))
