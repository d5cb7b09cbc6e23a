"""Iterative closest points."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.registration.kdtree import nearest
from geodesica._kernels.registration.patches import HEIGHT
from geodesica._typing import Array
from geodesica.manifolds import SE3
from geodesica.manifolds.arrays import positive_number
from geodesica.registration.cloud import Cloud, quantile
from geodesica.registration.contact import approach, settle, touch, uncertainty
from geodesica.registration.motions import moved, shift_origins
from geodesica.registration.partners import pair_coincident, pair_copy, pair_nearby, point_to_point
from geodesica.registration.points import register_points
from geodesica.registration.result import Matching, NoMatchError, NotUniqueError, Registration, starting_transform

_SE3 = SE3()
_FEW, _SOME = 200, 1024
_LEAST_OVERLAP = 0.15
_REMEDY = "Start nearer, with init=match(source, target), or give max_distance if the shapes really differ."


def icp(
    source: ArrayLike,
    target: ArrayLike,
    init: ArrayLike | Registration | None = None,
    *,
    method: str = "plane",
    max_distance: float | None = None,
) -> Matching:
    """Register two clouds of points that overlap, by iterative closest points from a pose that is roughly right.

    Args:
        source: (N, 3).
        target: (M, 3).
        init: The 4×4 transform to start from, or a result such as that of `match`. By default the identity.
        method: "plane" minimises distances to the target's surface, and "point" those to its nearest points. Sparse
            sets and volumes have no surface, and are always fitted point to point.
        max_distance: How far apart a pair may be. By default the range starts at the radius of the clouds and shrinks.

    Raises:
        NoMatchError: If the clouds end with no part in common.
    """
    if method not in ("plane", "point"):
        raise ValueError(f"method must be 'plane' or 'point', not {method!r}.")
    start = starting_transform(init)
    limit = None if max_distance is None else positive_number(max_distance, "max_distance")
    moving, fixed = Cloud(source, "source"), Cloud(target, "target")
    pose, reach = shift_origins(start, moving.origin, fixed.origin), limit or max(moving.size, fixed.size)
    points = moving.sample(_FEW * min(math.ceil((moving.size / fixed.size) ** 2 - 0.5) or 1, 50))
    if (nearest(fixed.tree, moved(pose, points), reach)[1] < 0).all():
        raise NoMatchError(f"Nothing matches: no point of source is within {reach:.3g} of target. {_REMEDY}")

    if (places := pair_copy(moving, fixed, pose)) is not None:
        return fit_pairs(moving, fixed, places)
    if not fixed.is_surface:
        if (places := pair_nearby(points, moving, fixed, pose, reach)) is not None:
            return fit_pairs(moving, fixed, places)
        if fixed.is_volume and not moving.is_surface and (limit is None or len(fixed) < 30):
            raise NoMatchError(f"Nothing matches: no more points have partners than chance would give. {_REMEDY}")

    # A wide range reaches farther, and a narrow one keeps a small overlap from being dragged away.
    starts = [
        lambda: approach(points, fixed, pose, reach),
        lambda: approach(points, fixed, pose, min(reach, fixed.patch_radius)),
        lambda: approach(points, fixed, point_to_point(points, fixed, pose, reach), reach),
    ]
    failures = []
    for near_pose in starts:
        try:
            return fit_surfaces(moving, fixed, near_pose(), limit, method)
        except NoMatchError as error:
            failures.append(error)
    raise NoMatchError(f"{failures[0]} {_REMEDY}")


def fit_pairs(source: Cloud, target: Cloud, places: Array) -> Matching:
    """Points with true partners are landmarks."""
    pairs = source.pairs_with(target, places)
    return Matching.of(register_points(source.given[pairs[:, 0]], target.given[pairs[:, 1]]), pairs)


def fit_surfaces(
    source: Cloud, target: Cloud, pose: Array, limit: float | None = None, method: str = "plane", strict: bool = False
) -> Matching:
    """Finish from a pose between the centred clouds. `strict` asks for a closer fit, as befits the best of many."""
    while True:
        try:
            return _fit_surfaces(source, target, pose, limit, method, strict)
        except NotUniqueError:  # a gentle relief may yet show through the noise
            wider = source.with_wider_patches(), target.with_wider_patches()
            if wider == (source, target):
                raise
            source, target = wider


def _fit_surfaces(
    source: Cloud, target: Cloud, pose: Array, limit: float | None, method: str, strict: bool
) -> Matching:
    # The denser cloud describes the surface better.
    swapped = source.spacing < 0.7 * target.spacing and source.is_surface
    moving, fixed = (target, source) if swapped else (source, target)
    pose = _SE3.inverse(pose) if swapped else pose
    size, noise = min(source.size, target.size), math.hypot(min(moving.roughness, 0.1 * moving.size), fixed.roughness)
    reach = limit or max(1.5 * fixed.patch_radius, 3 * noise, 0.03 * size)

    some = moving.sample(_SOME * min(math.ceil((moving.size / size) ** 2 - 0.5), 50))
    if len(moving) > 2 * len(some):
        pose = settle(some, fixed, pose, reach, 1.0)[0]
        if limit is None:
            _check_contact(some, fixed, pose, size, noise, strict)
    pose, contact = settle(moving.points, fixed, pose, reach, 0.05)
    if limit is None and len(moving) <= 2 * len(some):
        _check_contact(moving.sample(_SOME // 2), fixed, pose, size, noise, strict)
    # Smoothed patches would blur an answer that true partners give exactly.
    if fixed.is_noisy and (places := pair_coincident(moving, fixed, pose)) is not None:
        return fit_pairs(source, target, places[:, ::-1] if swapped else places)
    used = np.flatnonzero(contact.weights(contact.scale))
    overlap = max(len(used) / len(moving), np.count_nonzero(np.bincount(contact.partners[used])) / len(fixed))
    if limit is None and overlap < _LEAST_OVERLAP:
        raise NoMatchError(f"Nothing matches: only {overlap:.0%} of one cloud ends on the other.")
    covariance, dof = uncertainty(moving.points, fixed, pose, contact, reach)

    if method == "point":
        # Its error is that of the better estimate, which is known, and the way from one to the other.
        own = point_to_point(moving.points[used], fixed, pose, reach)
        gap = _SE3.group_log(_SE3.inverse(own) @ pose)
        pose, covariance = own, covariance + np.outer(gap, gap)
    fit = Registration.about(moving.origin, shift_origins(pose, -moving.origin, -fixed.origin), covariance, dof)
    places = np.column_stack([used, contact.partners[used]])
    fit, pairs = (fit.inverse(), places[:, ::-1]) if swapped else (fit, places)
    pairs = source.pairs_with(target, pairs)
    residuals = target.given.take(pairs[:, 1], axis=0) - moved(fit.transform, source.given.take(pairs[:, 0], axis=0))
    return Matching.of(replace(fit, residuals=residuals), pairs)


def _check_contact(points: Array, surface: Cloud, pose: Array, size: float, noise: float, strict: bool) -> None:
    """Surfaces that are the same stay together wherever one lies over the other. Others only cross or graze."""
    allowed = max(2.2 * noise, 0.008 * size) if strict else max(2.5 * noise, 0.012 * size)
    contact = touch(points, surface, pose, max(0.3 * size, 4 * allowed))
    gaps = abs(contact.rows[HEIGHT][contact.over])
    if len(gaps) < 12 or quantile(gaps, 0.6) > allowed / 2:
        raise NoMatchError("Nothing matches: the surfaces cross or touch, but do not lie on each other.")
