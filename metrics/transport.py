"""Parallel transport from exp and log alone, by the pole ladder."""

from typing import TYPE_CHECKING

import numpy as np

from geodesica._typing import Array
from geodesica.manifolds.arrays import per_item
from geodesica.metrics.curvature import tame_radius, unit_vectors

if TYPE_CHECKING:
    from geodesica.metrics.base import RiemannianMetric


def ladder_transport(metric: "RiemannianMetric", v: Array, base: Array, end: Array) -> Array:
    """Reflect the tip of a short vector through points along the geodesic.

    That is exact in symmetric spaces. Elsewhere the error is a series in 1/rungs², which Romberg's scheme removes.
    """
    manifold = metric.manifold
    route, (direction, length) = metric.log(end, base), unit_vectors(metric, v, base)
    size = per_item(2e-3 * np.minimum(tame_radius(metric, base), tame_radius(metric, end)), manifold.point_shape)
    previous: list[Array] = []
    for rungs in 2 ** np.arange(1, 10):
        tips = metric.exp(np.stack([size * direction, -size * direction]), base)
        for rung in range(rungs):
            pole = metric.exp((rung + 0.5) / rungs * route, base)
            tips = manifold.validate(metric.exp(-metric.log(tips, pole), pole))
        ahead, behind = metric.log(tips, end)
        row = [manifold._to_tangent((ahead - behind) / (2 * size), end)]
        for order, coarser in enumerate(previous, 1):
            row.append(row[-1] + (row[-1] - coarser) / (4**order - 1))
        if previous:
            change = unit_vectors(metric, manifold._to_tangent(row[-1] - previous[-1], end), end)[1]
            noise = 1e3 * per_item(metric.resolution(base) + metric.resolution(end), manifold.point_shape) / size
            if (change <= (1e-9 if rungs < 64 else 1e-6) + noise).all():
                return length * row[-1]
        previous = row
    raise ValueError(f"Parallel transport under {metric!r} did not converge. Run geodesica.testing.check_metric.")
