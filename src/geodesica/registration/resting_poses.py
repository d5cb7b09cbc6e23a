"""The poses at which one surface rests on another, and the choice among them."""

import numpy as np
from scipy.linalg import lapack

from geodesica._progress import report
from geodesica._typing import Array
from geodesica.registration.contact import Overlay, Verdict
from geodesica.registration.motions import advance
from geodesica.registration.planar import into_plane
from geodesica.registration.result import NoMatchError
from geodesica.registration.surface_search import surface_poses

TASK = "Fitting surfaces"
_LEAST_OVERLAP = 0.15
_VAGUE = 0.05  # an error, as a share of the radius
_RIVAL = 0.2  # the least score of a second pose, over that of the best


def resting_poses(overlay: Overlay, start: Array, anywhere: bool) -> tuple[list[Array], bool]:
    """The best pose, near the start or `anywhere`, and any that fit nearly as well; and whether the surfaces agree.

    Raises:
        NoMatchError: If the surfaces lie on each other at none. With a limit on the range, they need only touch.
    """
    start = into_plane(start[None], overlay.moving, overlay.fixed)[0]
    search = _Search(overlay, start, anywhere)
    search.run()
    everything, found = search.found, search.allowed
    record = max(verdict.score for verdict in found)
    found = [verdict for verdict in found if verdict.score >= _RIVAL * record]
    if len(found) > 1:  # a close call needs all cells
        found = [overlay.judge(overlay.flat, overlay.settle(overlay.all, each.pose, 1.0, 0.0)[0]) for each in found]
    best = max(found, key=lambda verdict: verdict.score)
    apart = max(4 * overlay.tolerance, 0.15 * overlay.size)
    others = [each for each in everything if overlay.distances(each.pose, best.pose) > apart]

    # Things move, and the two sides of a thin part hover over each other. Such a fit needs a clear lead.
    second = max((each.score for each in others if each.overlap > 0.6 * best.overlap), default=0.0)
    lead = min(best.support / 2, 0.3)
    if not _is_broad(best):
        if overlay.fixed.doubt is not None and overlay.moving.doubt is not None:
            lead = 0.0  # two sweeps of few rings have false patches that fit, wherever they were taken
    elif not anywhere and overlay.distances(best.pose, everything[0].pose) < apart:  # the start speaks for it too
        lead = 0.7
    leads = _is_plausible(best) and second < lead * best.score
    # A small part fits cleanly by chance, and a profile lies along any wall.
    least = 0.6 if overlay.moving.is_planar != overlay.fixed.is_planar and overlay.free.shape[1] == 6 else 0.0
    least = max([least, *(0.75 * each.overlap for each in others if _is_plausible(each) and each.score > 0.3 * record)])
    if (_holds(best) or leads) and best.overlap >= least:
        rivals = [verdict for verdict in found if verdict is best or _rivals(verdict, best)]
        rivals.sort(key=lambda each: -each.score if anywhere else float(overlay.distances(each.pose, start)))
        rivals[1:1] = [each for each in others if each.score > record and _is_plausible(each)]  # better, but far away
        return [verdict.pose for verdict in rivals], True
    if overlay.limit and np.count_nonzero(overlay.touch(overlay.some, everything[0].pose, overlay.reach).over) > 8:
        return [everything[0].pose], False
    if best.agreement > 0.9 and best.overlap < _LEAST_OVERLAP:
        raise NoMatchError(f"Nothing matches: only {best.overlap:.0%} of one cloud ends on the other.")
    raise NoMatchError("Nothing matches: the surfaces cross or touch, but do not lie on each other.")


def require_more_than_walls(overlay: Overlay, pose: Array, error: float) -> None:
    """Between sweeps of few rings, a floor and a wall fit wherever they were taken, and leave a large RMS `error`."""
    sparse = overlay.fixed.doubt is not None and overlay.moving.doubt is not None
    if sparse and error > _VAGUE * overlay.size and not _is_broad(overlay.judge(overlay.some, pose)):
        raise NoMatchError("Nothing matches: the scan lines are too few and overlap too little to show the same place.")


def _is_plausible(verdict: Verdict) -> bool:
    return verdict.overlap > 0.25 and verdict.agreement > 0.7 and verdict.support > 0.12


def _is_broad(verdict: Verdict) -> bool:
    return verdict.overlap * verdict.closeness > 0.55 and verdict.agreement > 0.8 and verdict.support > 0.4


def _holds(verdict: Verdict) -> bool:
    is_enough = verdict.overlap >= _LEAST_OVERLAP and verdict.overlap * verdict.closeness > 0.1
    return is_enough and verdict.agreement > 0.9 and verdict.support > 0.5


def _is_clear(verdict: Verdict) -> bool:
    return verdict.overlap > 0.35 and verdict.agreement > 0.9 and verdict.support > 0.8


def _rivals(other: Verdict, best: Verdict) -> bool:
    """Whether a pose scores about as well as the best, or overlaps less but is no more contradicted."""
    as_close = other.closeness > best.closeness - 0.03 and 1 - other.agreement < 1.5 * (1 - best.agreement) + 0.005
    # Along a corridor, the one thing that favours a pose may be that the rings of both scans coincide there.
    firmness = np.linalg.eigvalsh(best.stiffness[len(best.stiffness) // 2 :, len(best.stiffness) // 2 :])
    has_slid = firmness[0] < 0.03 * firmness.sum() and np.vdot(other.pose[:3, :3], best.pose[:3, :3]) > 2.99
    if has_slid and other.agreement > best.agreement - 0.04 and other.closeness > best.closeness - 0.04:
        as_close = True
    return other.score > (_RIVAL if as_close else 0.88) * best.score


class _Search:
    def __init__(self, overlay: Overlay, start: Array, anywhere: bool) -> None:
        self.overlay, self.start, self.anywhere = overlay, start, anywhere
        self.radius = max(overlay.moving.size, overlay.fixed.size)
        self.found: list[Verdict] = []
        """The first is where the start itself leads."""
        self.allowed: list[Verdict] = []
        """Those that may be returned. Far from the start, a pose can only cast doubt."""

    @property
    def best(self) -> Verdict:
        return max(self.allowed, key=lambda verdict: verdict.score)

    def run(self) -> None:
        """Search ever more widely, until a fit is clear."""
        overlay, starts, widest = self.overlay, self.start[None], self.radius / 2
        self.consider(np.concatenate([overlay.approach(starts, min(widest, overlay.limit or widest)), starts]), 1)
        if not _is_clear(self.best):
            # A wide range reaches farther, and a narrow one keeps a small overlap from being dragged away.
            widths = np.array([1, 0.25, 0]) * (widest if overlay.limit else overlay.size / 2)
            self.consider(overlay.approach(starts.repeat(3, axis=0), widths), 3)
        report(TASK, 0.2)
        if self.anywhere or not _is_clear(self.best):
            self.guess(1)
        report(TASK, 0.4)
        if not (_is_clear(self.best) or (_holds(self.best) and not self.anywhere)):
            self.guess(5)
        self.shove()

    def consider(self, poses: Array, most: int) -> None:
        """Settle and judge the most promising of the poses that are new."""
        overlay = self.overlay
        for verdict in self.found:
            poses = poses[overlay.distances(poses, verdict.pose) > 2 * overlay.tolerance]
        if not len(poses):
            return
        scores = overlay.scores(np.concatenate([poses, self.best.pose[None]]) if self.found else poses)
        order = np.argsort(-scores[: len(poses)], kind="stable")
        poses = poses[order[scores[order] >= 0.3 * scores.max()] if self.found else order]
        for pose in self._distinct(poses, 2 * overlay.tolerance, most):
            pose = overlay.settle(overlay.some, pose, 10.0, 2 * overlay.tolerance)[0]
            if all(overlay.distances(pose, other.pose) > overlay.tolerance for other in self.found):
                self.found.append(overlay.judge(overlay.some, pose))
                if self.anywhere or not self.allowed or overlay.distances(pose, self.start) < 1.5 * self.radius:
                    self.allowed.append(self.found[-1])

    def guess(self, effort: int) -> None:
        """Try poses from anywhere."""
        moving, fixed = self.overlay.moving, self.overlay.fixed
        held = moving.is_planar and not fixed.is_planar and self.overlay.free.shape[1] < 6
        if min(len(moving), len(fixed)) >= 50 and not (held or moving.is_volume or fixed.is_volume):
            poses, error = surface_poses(moving, fixed, effort)
            tried = self._distinct(into_plane(poses, moving, fixed), error, 12 * effort)
            self.consider(self.overlay.approach(np.array(tried), error, 120), 4)

    def shove(self) -> None:
        """Where a pattern repeats, a shove along the motions that meet the least resistance ends at another pose.

        So does a half turn in a room.
        """
        overlay, pose, free = self.overlay, self.best.pose, self.overlay.free
        stiffness, shifts = self.best.stiffness, slice(free.shape[1] // 2, None)
        screw = lapack.dsygv(stiffness, free.T @ overlay.metric @ free)[1][:, :1]
        slides = np.linalg.eigh(stiffness[shifts, shifts])[1][:, :2]
        twists = overlay.size * np.hstack([free @ screw, free[:, shifts] @ slides]).T
        shoved = advance(pose, np.concatenate([0.75 * twists, -0.35 * twists, [overlay.half_turn()]]))
        shoved[-1:] = into_plane(shoved[-1:], overlay.moving, overlay.fixed)
        self.consider(overlay.approach(shoved, 0.15 * overlay.size, 48, 5), 2)

    def _distinct(self, poses: Array, apart: float, most: int) -> list[Array]:
        kept: list[Array] = []
        while len(poses) and len(kept) < most:
            kept.append(poses[0])
            poses = poses[self.overlay.distances(poses, poses[0]) > apart]
        return kept
