"""How far geodesics from a base point run before the cut locus or the edge of the manifold."""

import numpy as np

from geodesica._typing import Array
from geodesica.learning.distributions.quadrature import last_inside
from geodesica.metrics import Chart

_FARTHEST = 2.0**100


def reach(chart: Chart, directions: Array, limit: Array | float) -> Array:
    """The length of the domain along each unit vector, or `limit` if that is less. Both may be infinite."""
    limits = np.broadcast_to(limit, len(directions))
    inside, outside = np.zeros(len(directions)), np.where(np.isfinite(limits), limits, 1.0)
    going = np.arange(len(directions))
    with np.errstate(all="ignore"):
        while len(going):
            going = going[chart.contains(directions[going] * outside[going, None])]
            inside[going] = np.where(
                outside[going] < np.minimum(limits[going], _FARTHEST), outside[going], limits[going]
            )
            going = going[inside[going] < limits[going]]
            outside[going] *= 2
        going = np.flatnonzero(inside == 0)
        while len(going):
            within = chart.contains(directions[going] * (0.5 * outside[going, None]))
            inside[going[within]] = 0.5 * outside[going[within]]
            going = going[~within & (outside[going] > 1 / _FARTHEST)]
            outside[going] *= 0.5
        cut = inside < limits
        rays = directions[cut]
        inside[cut] = last_inside(lambda r: chart.contains(rays * r[:, None]), inside[cut], outside[cut], 40)
    return inside
