"""Parallel transport from exp and log alone, by the pole ladder."""

from typing import TYPE_CHECKING

import numpy as np

from geodesica._typing import Array
from geodesica.manifolds.arrays import per_item
from geodesica.metrics.core.curvature import clean_log, tame_radius, unit_vectors

if TYPE_CHECKING:
    from geodesica.metrics.core.metric import RiemannianMetric


def ladder_transport(metric: "RiemannianMetric", v: Array, base: Array, end: Array) -> Array:
    """Reflect the tip of a short vector through points along the geodesic.

    That is exact in symmetric spaces. Elsewhere the error is a series in 1/rungs², which Romberg's scheme removes.
    """
    manifold = metric.manifold
    route, (direction, length) = clean_log(metric, end, base), unit_vectors(metric, v, base)
    size = per_item(0.04 * np.minimum(tame_radius(metric, base), tame_radius(metric, end)), manifold.point_shape)
    # Four tips give a derivative of fourth order, so the vector can be long enough for a noisy `log`.
    first_tips = metric.exp(np.stack([share * size * direction for share in (1, -1, 0.5, -0.5)]), base)
    previous: list[Array] = []
    for rungs in 2 ** np.arange(1, 10):
        tips = first_tips
        for rung in range(rungs):
            pole = manifold.validate(metric.exp((rung + 0.5) / rungs * route, base)) if route.any() else base
            tips = manifold.validate(metric.exp(-clean_log(metric, tips, pole), pole))
        ahead, behind, half_ahead, half_behind = clean_log(metric, tips, end)
        row = [(8 * (half_ahead - half_behind) - (ahead - behind)) / (6 * size)]
        for order, coarser in enumerate(previous, 1):
            row.append(row[-1] + (row[-1] - coarser) / (4**order - 1))
        if previous:
            change = unit_vectors(metric, manifold.unchecked.to_tangent(row[-1] - previous[-1], end), end)[1]
            noise = 1e3 * per_item(metric.resolution(base) + metric.resolution(end), manifold.point_shape) / size
            if (change <= (1e-8 if rungs < 32 else 1e-6) + noise).all():
                return length * row[-1]
        previous = row
    raise ValueError(f"Parallel transport under {metric!r} did not converge. Check the accuracy of its exp and log.")
