"""Weighted sums of the Hessians of ½dist² to samples, at a chart's base point. Samples are coordinates (N, dim)."""

import math
from typing import TYPE_CHECKING

import numpy as np

from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array
from geodesica.manifolds.base import require_room_for_basis

if TYPE_CHECKING:
    from geodesica.metrics.core.chart import Chart


def constant_curvature_hessian(coords: Array, weights: Array, curvature: float) -> Array:
    """1 along the way to a sample, and φ·cot φ across it, for φ = √curvature × distance."""
    squares = np.vecdot(coords, coords)
    angles = np.sqrt(curvature * squares)
    across = np.cos(angles) / np.maximum(np.sinc(angles / math.pi), 1e-16)
    along = weights * (1 - across) / np.where(squares > 0, squares, 1.0)
    return (weights @ across) * np.eye(coords.shape[1]) + (coords.T * along) @ coords


def hessian_by_differences(chart: "Chart", coords: Array, weights: Array) -> Array:
    """Central differences of the mean log, read against the chart's axes at the displaced base points."""
    require_room_for_basis(chart.manifold, "give the metric's chart a hessian")
    metric, points = chart.metric, chart.from_coords(coords)
    lengths = np.linalg.norm(coords, axis=1)
    step = max(1e-4 * float(np.median(lengths)), 1e6 * float(metric.resolution(chart.base_point))) or 1.0
    offsets = step * np.eye(chart.dim)
    gradients = np.zeros((2, chart.dim, chart.dim))
    for axis, offset in enumerate(offsets):
        moved = []
        for origin in (offset, -offset):
            base = chart.from_coords(origin)
            ahead, behind = (metric.log(chart.from_coords(origin + side), base) for side in (offsets, -offsets))
            moved.append((base, (ahead - behind) / (2 * step)))
        for run in spans(len(points), 500_000 // (chart.dim * chart.base_point.size)):
            pulls = np.stack(
                [metric.inner_product(metric.log(points[run], base)[:, None], axes, base) for base, axes in moved]
            )
            # A sample whose cut locus lies between the two bases makes the log jump, which is no curvature.
            smooth = np.linalg.norm(pulls[0] - pulls[1], axis=1) < 0.1 * lengths[run] + 100 * step
            gradients[:, axis] += (weights[run] * smooth) @ pulls
    hessian = (gradients[1] - gradients[0]) / (2 * step)
    return 0.5 * (hessian + hessian.T)
