"""How far tensors are from the mirror images of their counterparts."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from geodesica._typing import Array
from geodesica.curves.compression import along_geodesics
from geodesica.curves.matching import NODES, match_to
from geodesica.curves.mean_curve import MeanCurve
from geodesica.curves.polylines import Polylines, between
from geodesica.imaging.field import metric_for
from geodesica.manifolds.arrays import as_finite
from geodesica.metrics import RiemannianMetric


def asymmetry(
    tensors: ArrayLike | MeanCurve,
    counterparts: ArrayLike | MeanCurve,
    normal: ArrayLike = (1, 0, 0),
    point: ArrayLike = (0, 0, 0),
    metric: RiemannianMetric | None = None,
    *,
    curves: tuple[ArrayLike, ArrayLike] | None = None,
) -> Array:
    """Left-right asymmetry: the geodesic distance from each tensor to the mirror image M·Σ·Mᵀ of its counterpart Σ.

    Args:
        tensors: (..., 3, 3), or a fitted `MeanCurve`.
        counterparts: Likewise, on the other side. Arrays are paired row for row, unless `curves` is given.
        normal: (3,), the normal of the mirror plane, of any length. The default plane is x = 0, the midline in RAS.
        point: (3,), a point on the plane. It matters only where counterparts have to be found.
        metric: The metric of the distance. None is affine-invariant.
        curves: The positions (n, 3) of `tensors` and (m, 3) of `counterparts`; two `MeanCurve`s bring their own. The
            second curve is mirrored and matched to the first, whichever way it runs, and its tensors are interpolated.

    Returns:
        (...), one distance for each of `tensors`. It is 0 where the two sides mirror each other.

    Examples:
        >>> from geodesica.curves import asymmetry
        >>> left = [[2, 1, 0], [1, 2, 0], [0, 0, 1]]
        >>> right = [[2, -1, 0], [-1, 2, 0], [0, 0, 1]]
        >>> asymmetry([left, left], [right, left]).round(2)
        array([0.  , 1.55])

    References:
        Fillard, Arsigny, Pennec, Thompson and Ayache (2005). Extrapolation of sparse tensor fields: application to the
        modeling of brain variability. Information Processing in Medical Imaging.
    """
    direction, origin = as_finite(normal, "normal", (3,)), as_finite(point, "point", (3,))
    if direction.ndim > 1 or origin.ndim > 1 or not direction.any():
        raise ValueError("The plane needs one normal that is not zero and one point, each of three numbers.")
    direction = direction / abs(direction).max()
    mirror = np.eye(3) - 2 * np.outer(direction, direction) / (direction @ direction)
    metric = metric_for((3, 3), metric)
    if isinstance(tensors, MeanCurve) and isinstance(counterparts, MeanCurve):
        for side in (tensors, counterparts):
            check_is_fitted(side)
        curves, tensors, counterparts = (
            (tensors.mean_, counterparts.mean_),
            tensors.covariances_,
            counterparts.covariances_,
        )
    if isinstance(tensors, MeanCurve) or isinstance(counterparts, MeanCurve):
        raise ValueError("tensors and counterparts must be two MeanCurves or two arrays, not one of each.")
    here, there = metric.manifold.validate(tensors, "tensors"), metric.manifold.validate(counterparts, "counterparts")
    if curves is not None:
        both = Polylines.check(curves)
        if [(count, 3, 3) for count in both.counts] != [here.shape, there.shape]:
            raise ValueError(
                f"curves must be two, with a point for each tensor. They have {both.counts.tolist()} points, for "
                f"tensors of shape {here.shape} and counterparts of shape {there.shape}."
            )
        own, other = np.split(both.vertices - origin, both.counts[:1])
        there = along_geodesics(metric, there, _counterpart_indices(own, other @ mirror))
    elif here.shape != there.shape:
        raise ValueError(
            f"tensors has shape {here.shape}, but counterparts has shape {there.shape}. Pass one counterpart for each "
            "tensor, or the positions of both as curves=(first, second)."
        )
    return metric.dist(here, mirror @ there @ mirror)


def _counterpart_indices(own: Array, other: Array) -> Array:
    """For each point of one curve, the fractional index of its match on the other."""
    first, second = Polylines.check([own]), Polylines.check([other])
    matching = match_to(first, second)
    places = between(matching.places[0], first.arcs * (NODES - 1))
    return np.interp(1 - places if matching.flipped[0] else places, second.arcs, np.arange(len(other)))
