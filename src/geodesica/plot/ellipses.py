"""Error ellipsoids, as their outlines in a plane."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from geodesica._typing import Array


def draw_ellipses(axes: Axes, centres: Array, covariances: Array, radius: float, color: str, label: str = "") -> None:
    """Where the Mahalanobis distance under `covariances` (N, 2, 2) is `radius`."""
    variances, directions = np.linalg.eigh(covariances)
    angles = np.linspace(0, 2 * np.pi, 40)
    circle = radius * np.column_stack([np.cos(angles), np.sin(angles)])
    outlines = centres[:, None] + (circle * np.sqrt(variances.clip(0))[:, None]) @ directions.mT
    axes.add_collection(LineCollection(list(outlines), colors=color, linewidths=0.8, label=label, zorder=3))
    axes.autoscale_view()


def round_down(factor: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    power = 10 ** np.floor(np.log10(factor))
    return float(max(step * power for step in (1, 2, 5) if step * power <= factor * (1 + 1e-9)))
