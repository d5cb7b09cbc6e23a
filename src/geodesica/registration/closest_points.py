"""Iterative closest points."""

from numpy.typing import ArrayLike

from geodesica._kernels.registration.kdtree import nearest
from geodesica.manifolds.arrays import positive_number
from geodesica.registration.cloud import scans, some_of
from geodesica.registration.motions import moved, shift_origins
from geodesica.registration.partners import fit_pairs, pair_copy, pair_nearby
from geodesica.registration.result import Matching, NoMatchError, Registration, starting_transform
from geodesica.registration.surface import resample
from geodesica.registration.surface_fit import fit_surfaces

_REMEDY = "Start nearer, with init=match(source, target), or give max_distance if the shapes really differ."


def icp(
    source: ArrayLike,
    target: ArrayLike,
    init: ArrayLike | Registration | None = None,
    *,
    method: str = "plane",
    max_distance: float | None = None,
) -> Matching:
    """Register two overlapping point clouds by iterative closest points (ICP), from a rough initial alignment.

    Both clouds are resampled evenly, so they need no voxel filter and no normals. If the fit from `init` is doubtful,
    nearby poses are searched. Use `match` where no initial alignment is known.

    Args:
        source: (N, 3), best in the order of scanning. Missing echoes are left out and counted: points with NaN, several
            at (0, 0, 0), and many at exactly the greatest range from there.
        target: (M, 3), in the same unit.
        init: The 4×4 transform from source to target to start from, or a result such as that of `match`. None is the
            identity.
        method: "plane" is point-to-plane ICP, on quadric patches of the surface, and "point" is point-to-point ICP.
            Sparse sets and volumes have no surface, and are always fitted point to point.
        max_distance: The largest distance between corresponding points, in the clouds' unit. With it, shapes that
            really differ are fitted and not refused. None takes it from the data.

    Returns:
        The transform from source to target, with its covariance and the corresponding `pairs`.

    Raises:
        NoMatchError: If the clouds end with no part in common.
        ValueError: If that part can slide on itself, as a plane or a corridor can.

    Examples:
        Two different samplings of a wavy surface are registered.

        >>> import numpy as np
        >>> from geodesica.registration import icp
        >>> x, y = np.random.default_rng(0).uniform(-50, 50, (2, 4000))
        >>> surface = np.column_stack([x, y, 8 * np.sin(x / 11 + (y / 30) ** 2) + 6 * np.cos(y / 9)])
        >>> icp(surface[:2000], surface[2000:] + [2, -1, 3]).transform[:3, 3].round(1)
        array([ 2., -1.,  3.])

    References:
        Besl and McKay (1992). A method for registration of 3-D shapes. IEEE Transactions on Pattern Analysis and
        Machine Intelligence 14(2).

        Chen and Medioni (1992). Object modelling by registration of multiple range images. Image and Vision Computing
        10(3).
    """
    if method not in ("plane", "point"):
        raise ValueError(f"method must be 'plane' or 'point', not {method!r}.")
    start = starting_transform(init)
    limit = None if max_distance is None else positive_number(max_distance, "max_distance")
    clouds = scans(source, target)
    moving, fixed = resample(*clouds)
    pose = shift_origins(start, clouds[0].origin, clouds[1].origin)
    reach = limit or max(cloud.size for cloud in clouds)
    # The cells stand in for the points, unless the range is finer than they are.
    tree, slack = (fixed.tree, fixed.step) if reach > fixed.step / 2 else (clouds[1].tree, 0.0)
    places = moved(pose, moving.points)
    if all((nearest(tree, some, reach + slack)[1] < 0).all() for some in (some_of(places, 32), places)):
        raise NoMatchError(f"Nothing matches: no point of source is within {reach:.3g} of target. {_REMEDY}")

    if (pairs := pair_copy(moving, fixed, pose)) is not None:
        return fit_pairs(*clouds, pairs)
    if not fixed.is_surface:
        if (pairs := pair_nearby(clouds[0], fixed, pose, reach)) is not None:
            return fit_pairs(*clouds, pairs)
        if fixed.is_volume and not moving.is_surface and (limit is None or len(fixed) < 30):
            raise NoMatchError(f"Nothing matches: no more points have partners than chance would give. {_REMEDY}")
    try:
        return fit_surfaces(moving, fixed, pose, limit, method)
    except NoMatchError as error:
        raise NoMatchError(f"{error} {_REMEDY}") from None
