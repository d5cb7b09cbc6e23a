"""The registration of two surfaces, from the search to the covariance."""

import math
from contextlib import suppress
from functools import partial

import numpy as np

from geodesica._kernels.registration.kdtree import nearest
from geodesica._progress import report
from geodesica._typing import Array
from geodesica.manifolds import SE3
from geodesica.registration.contact import Overlay
from geodesica.registration.contact_error import uncertainty
from geodesica.registration.motions import moved, shift_origins
from geodesica.registration.partners import NearestPartners, fit_pairs, pair_overlap, point_to_point
from geodesica.registration.planar import out_of_plane_covariance, planar_twists
from geodesica.registration.resting_poses import TASK, require_more_than_walls, resting_poses
from geodesica.registration.result import Matching, NoMatchError, NotUniqueError, Registration
from geodesica.registration.surface import Surface

_SE3 = SE3()
_FIRM_TURN = math.radians(1)


def fit_surfaces(
    source: Surface,
    target: Surface,
    start: Array,
    limit: float | None = None,
    method: str = "plane",
    anywhere: bool = False,
) -> Matching:
    """Register from a pose between the centred clouds: near it, or `anywhere`."""
    fit = partial(_fit, start=start, limit=limit, method=method, anywhere=anywhere)
    while True:
        try:
            return fit(source, target)
        except NotUniqueError:
            if source.is_coarse and target.is_coarse and not target.is_widened:  # the cells may hide a fine relief
                with suppress(NoMatchError, NotUniqueError):
                    return fit(source.finer(), target.finer())
            wider = source.with_wider_patches(), target.with_wider_patches()  # and noise a gentle one
            if wider == (source, target):
                raise
            source, target = wider


def _source_stays(source: Surface, target: Surface) -> bool:
    """The cloud that describes the surface better stays fixed, and of equals the larger."""
    if source.is_planar != target.is_planar:
        return target.is_planar
    if 0.7 < source.patch_radius / target.patch_radius < 1 / 0.7:
        return source.is_surface and source.outline_step > 1.3 * target.outline_step
    return source.is_surface and source.patch_radius < target.patch_radius


def _fit(source: Surface, target: Surface, start: Array, limit: float | None, method: str, anywhere: bool) -> Matching:
    swapped = _source_stays(source, target)
    moving, fixed, start = (target, source, _SE3.inverse(start)) if swapped else (source, target, start)

    def solve(free: Array) -> Matching:
        overlay = Overlay(moving, fixed, limit, free)
        poses, agree = resting_poses(overlay, start, anywhere)
        report(TASK, 0.7)
        result, poses[0], inflation = _finish(overlay, start, poses, agree, method, swapped)
        with suppress(NotUniqueError):
            while _is_blurred(overlay, inflation):
                overlay = Overlay(overlay.moving.finer(), overlay.fixed.finer(), limit, free)
                result, poses[0], inflation = _finish(overlay, start, poses, agree, method, swapped)
        report(TASK, 1.0)
        return result

    if moving.is_planar and not fixed.is_planar:
        with suppress(NoMatchError, NotUniqueError):  # a profile fixes all six on a curved surface, but not on walls
            fit = solve(np.eye(6))
            if fit.sigma_rot < _FIRM_TURN:
                return fit
    return solve(planar_twists(moving)[0] if moving.is_planar else np.eye(6))


def _is_blurred(overlay: Overlay, inflation: float) -> bool:
    """Whether the size of the cells limits the fit. It does not with true partners, or with gaps between lines."""
    surfaces = overlay.fixed, overlay.moving
    return inflation < math.inf and overlay.fixed.doubt is None and all(s.hides_detail(inflation) for s in surfaces)


def _finish(
    overlay: Overlay, start: Array, poses: list[Array], agree: bool, method: str, swapped: bool
) -> tuple[Matching, Array, float]:
    """The result, the pose where the cells rest, and how much errors of long range inflate its covariance."""
    moving, fixed, order = overlay.moving, overlay.fixed, -1 if swapped else 1
    source, target = (moving.cloud, fixed.cloud)[::order]
    pose, contact = overlay.settle(overlay.all, poses[0], 1.0, 0.0)
    used = np.flatnonzero(contact.weights(contact.scale, 0.0))
    cells = overlay.all.cells[used]
    # Cells and patches would blur an answer that true partners give exactly.
    if len(used) and (places := pair_overlap((moving, fixed), (cells, contact.partners[used]), pose)) is not None:
        return fit_pairs(source, target, places[:, ::order]), pose, math.inf
    covariance, dof, inflation = uncertainty(overlay, pose, contact)
    error = math.sqrt(np.vdot(covariance, overlay.metric))
    if overlay.limit is None:
        require_more_than_walls(overlay, pose, error)
    apart = overlay.tolerance + 4 * error
    other = next((other for other in poses[1:] if overlay.distances(other, pose) > apart), None)
    if overlay.free.shape[1] < 6:
        covariance = covariance + out_of_plane_covariance(moving, fixed, overlay.metric)

    own, rest = None, pose
    if not agree and overlay.misfit(pose) > overlay.misfit(start):
        # Shapes that differ may slide apart until a small part fits. Steps between nearest points cannot lose.
        own = point_to_point(overlay.all.points, fixed.tree, start, overlay.reach)
        cells = overlay.all.cells[nearest(fixed.tree, moved(own, overlay.all.points), overlay.reach)[1] >= 0]
    elif method == "point":
        points = moving.cloud.echoes[moving.echoes_in(cells)] - moving.cloud.origin
        own = point_to_point(points, fixed.cloud.tree, pose, overlay.reach)
    if own is not None:
        # Its error is that of the fit to the surface, which is known, and the way from one to the other.
        gap = _SE3.group_log(_SE3.inverse(own) @ pose)
        pose, covariance = own, covariance + np.outer(gap, gap)
    origins = -moving.cloud.origin, -fixed.cloud.origin
    other = None if other is None else shift_origins(other, *origins)
    fit = Registration.about(moving.cloud.origin, shift_origins(pose, *origins), covariance, dof, alternative=other)
    partners = NearestPartners(moving, fixed.cloud, cells, pose, overlay.limit or math.inf, swapped)
    result = Matching.of(
        fit.inverse() if swapped else fit,
        pairs=partners.pairs,
        residuals=partners.residuals,
        n_missing=(source.n_missing, target.n_missing),
    )
    return result, rest, inflation
