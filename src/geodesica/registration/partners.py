"""True partners of points, from a pose that is roughly right."""

import math
from collections.abc import Iterator

import numpy as np

from geodesica._kernels.registration.kdtree import nearest
from geodesica._kernels.registration.rigid_fit import fit_rigid
from geodesica._typing import Array
from geodesica.registration.cloud import Cloud, quantile
from geodesica.registration.feature_search import Features, is_match
from geodesica.registration.motions import moved

_MANY = 4096
_HALF_TURNS = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])


def pair_copy(source: Cloud, target: Cloud, pose: Array) -> Array | None:
    """The pairs (M, 2) of sorted places, if one cloud is the other moved, with noise well below the spacing.

    Principal axes find the motion, also along a plane or a sphere, and where a lattice would slip by a cell.
    """
    if len(source) != len(target):
        return None
    (centre, spreads, axes), (other_centre, other_spreads, other_axes) = map(_principal_axes, (source, target))
    if abs(spreads - other_spreads).max() > 0.5 * target.spacing:
        return None
    turns = (other_axes * _HALF_TURNS[:, None]) @ axes.T
    near = np.eye(4)
    near[:3, :3] = turns[np.argmax((turns * pose[:3, :3]).sum(axis=(1, 2)))]
    near[:3, 3] = other_centre - near[:3, :3] @ centre
    return pair_coincident(source, target, near)


def pair_coincident(source: Cloud, target: Cloud, pose: Array) -> Array | None:
    """The pairs (M, 2) of sorted places, if at this pose nearly every point of the source is one of the target."""
    # Half of the distances between unrelated points are above the spacing, and a seventh below half of it.
    if quantile(nearest(target.tree, moved(pose, source.sample(64)), target.spacing)[0]) > 0.5 * target.spacing:
        return None
    pairing = Features(source, target).pair_up(pose)
    return pairing.pairs if is_match(pairing) and len(pairing.pairs) > 0.9 * len(source) else None


def _principal_axes(cloud: Cloud) -> tuple[Array, Array, Array]:
    """The mean, the spread along each axis, and the axes as a rotation."""
    centre = np.ones(len(cloud)) @ cloud.points / len(cloud)
    variances, axes = np.linalg.eigh(cloud.points.T @ cloud.points / len(cloud) - np.outer(centre, centre))
    return centre, np.sqrt(np.maximum(variances, 0)), axes * np.sign(np.linalg.det(axes))


def pair_nearby(points: Array, source: Cloud, target: Cloud, pose: Array, reach: float) -> Array | None:
    """The pairs (M, 2) of sorted places, if more points find a partner than chance would give."""
    features = Features(source, target)
    for near in _starts(points, source, target, pose, reach):
        if is_match(pairing := features.pair_up(near), started_nearby=True):
            return pairing.pairs
    return None


def _starts(points: Array, source: Cloud, target: Cloud, pose: Array, reach: float) -> Iterator[Array]:
    """Poses at which features may pair up, the cheapest first."""
    yield pose
    yield point_to_point(points, target, pose, reach, shrink=True)
    many = source.sample(_MANY)
    yield point_to_point(many, target, point_to_point(many, target, pose, reach), reach, shrink=True)


def point_to_point(points: Array, target: Cloud, pose: Array, reach: float, shrink: bool = False) -> Array:
    """Besl and McKay's iteration. With `shrink`, the farther pairs count less and less."""
    for _ in range(60):
        places = moved(pose, points)
        distances, partners = nearest(target.tree, places, reach)
        width = max(2 * quantile(distances, 0.4), 1e-9 * reach) if shrink else math.inf
        fit = fit_rigid(
            points, target.points.take(partners, axis=0), (partners >= 0) / (1 + (distances / width) ** 2) ** 2
        )
        if np.isnan(fit).any():
            break
        pose = fit
        if abs(moved(pose, points) - places).max() <= 2e-3 * distances.mean() + 1e-12 * reach:
            break
    return pose
