"""Poses at which the extremal points of two images coincide.

One pair of frames fixes a pose, and curvatures say which pairs to try. So the true pose is where the guesses crowd.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy
from scipy.special import pdtrc

from geodesica._typing import Array
from geodesica.manifolds.symmetries import semi_oriented_symmetries
from geodesica.registration.extremal import ExtremalPoints
from geodesica.registration.frame_pairs import FramePairs
from geodesica.registration.motions import moved

SYMMETRIES = semi_oriented_symmetries()
FEWEST = 12
"""How many frames must match."""
_ROUNDS = ((400, 10), (2000, 16))  # how many of the best frames are hashed, and how many partners each tries
_CROWD, _TRIED = 6, 12  # the guesses that make a crowd, and the crowds that are followed up
_NEAR, _TURN, _UNLIKE = 0.6, 0.3, 0.2  # of partners: the distance in scales, the angle, and the gap of `_invariants`
_NEARLY = 0.8  # the share of the best pose's pairs that makes a rival
_CLOSE = 0.2  # guesses of one crowd, in radii of the object
_RING, _CHANCE = 4.0, 1e-7  # the outer radius of the ring, in units of `_NEAR`, and the p-value of a pose


class Pose(NamedTuple):
    transform: Array
    pairs: Array
    """(M, 2), of the frames that coincide."""


class FrameSets:
    """Two sets of extremal points, at one scale."""

    def __init__(self, source: ExtremalPoints, target: ExtremalPoints) -> None:
        self.source, self.target, self.scale = source, target, source.scale
        self._keys = _invariants(source), _invariants(target)
        self._tree = scipy.spatial.KDTree(target.frames[:, :3, 3])

    def search(self, holds: Callable[[Pose], bool]) -> list[Pose]:
        """The best pose that chance cannot explain and that `holds`, and after it any that are nearly as good."""
        for count, partners in _ROUNDS:
            found: list[Pose] = []
            least = 3.0
            for guess in self._crowds(count, partners):
                pose = None if any(self._same(guess, other) for other in found) else self._grow(guess, count, least)
                if pose and not any(self._same(pose.transform, other, 1) for other in found) and holds(pose):
                    found.append(pose)
                    least = max(least, _NEARLY / 2 * np.count_nonzero(pose.pairs[:, 0] < count))
            if found or count >= max(len(self.source), len(self.target)):
                break
        found.sort(key=lambda pose: -len(pose.pairs))
        return [pose for pose in found if len(pose.pairs) >= _NEARLY * len(found[0].pairs)]

    def mirror_beats(self, pose: Pose) -> int:
        """How many frames coincide once the source is mirrored, if that is clearly more than at `pose`, or else 0."""
        mirror = np.diag([-1.0, 1, 1, 1])
        other = FrameSets(replace(self.source, frames=mirror @ self.source.frames @ mirror), self.target)
        count, partners = _ROUNDS[0]
        least, own = max(int(np.count_nonzero(pose.pairs[:, 0] < count)), 3), len(pose.pairs)
        for guess in other._crowds(count, partners):
            found = len(rival.pairs) if (rival := other._grow(guess, count, least)) else 0
            if own < _NEARLY * found and found - own > 3 * math.sqrt(found + own):
                return found
        return 0

    def _same(self, transform: Array, pose: Pose, reach: float = 4) -> bool:
        points = self.source.frames[pose.pairs[:, 0], :3, 3]
        gaps = np.linalg.norm(moved(transform, points) - moved(pose.transform, points), axis=1)
        return bool(np.median(gaps) < reach * self.scale)

    def _crowds(self, count: int, partners: int) -> list[Array]:
        keys, others = (keys[:count] for keys in self._keys)
        alike = scipy.spatial.KDTree(others).query(keys, min(partners, len(others)))[1]
        rows = np.arange(len(keys)).repeat(alike.shape[1])
        pairs = FramePairs(self.source.frames[rows], self.target.frames[alike.ravel()], None)
        guesses = pairs.guesses(np.arange(len(rows)), SYMMETRIES)
        # A pose is measured by where it sends the centre and two arms.
        points = self.source.frames[:count, :3, 3]
        radius = np.sqrt(points.var(axis=0).sum()) + self.scale
        places = np.hstack([moved(guesses, points.mean(axis=0)[None])[:, 0] / radius, *guesses[:, :3, :2].T.mT / 2])
        gaps, near = scipy.spatial.KDTree(places).query(places, _CROWD, distance_upper_bound=_CLOSE)
        taken = np.zeros(len(places), bool)
        crowds: list[Array] = []
        for index in np.argsort(np.minimum(gaps, _CLOSE).sum(axis=1))[: 50 * _TRIED]:
            members = near[index, gaps[index] < np.inf]
            if len(crowds) < _TRIED and len(members) > 2 and not taken[members].any():
                crowd = pairs[members // len(SYMMETRIES)].aligned(guesses[index], SYMMETRIES)
                crowds.append(self._fit(crowd))
                taken |= np.linalg.norm(places - places[index], axis=1) < 0.75 * _CLOSE
        return crowds

    def _fit(self, pairs: FramePairs) -> Array:
        return pairs.closed_form(np.ones((1, len(pairs.source))), np.array([[_TURN, _NEAR * self.scale]]) ** 2)[0]

    def _grow(self, transform: Array, count: int, least: float) -> Pose | None:
        """Iterate closest frames, for the best `count` of the source. None for under `least` pairs, or chance ones."""
        for reach in (4, 3, 2, 1.5, 1, 1, _NEAR, _NEAR):
            pairs = one_to_one(*self.candidates(transform, reach, count=count))
            if len(pairs) < (3 if reach > 3 else least):
                return None
            transform = self._fit(self.paired(pairs, transform))
        # Frames on a crest or a face are alike wherever they lie. So a ring shows chance, in 1 to 2 dimensions.
        pairs, gaps = self.candidates(transform, _RING * _NEAR, count=count)
        near = gaps < _NEAR
        expected, found = (np.count_nonzero(~near) + 3) / (_RING**1.5 - 1), len(one_to_one(pairs[near], gaps[near]))
        if found < FEWEST or pdtrc(found - 2, expected) > _CHANCE:
            return None
        return Pose(transform, one_to_one(*self.candidates(transform, _NEAR)))

    def candidates(
        self, transform: Array, reach: float, slack: float = 1, count: int | None = None
    ) -> tuple[Array, Array]:
        """The pairs (M, 2) within `reach` that are turned and curved alike, and their distances, both in scales."""
        frames = transform @ self.source.frames[:count]
        tree = scipy.spatial.KDTree(frames[:, :3, 3])
        near = tree.sparse_distance_matrix(self._tree, reach * self.scale, output_type="ndarray")
        near = near[np.linalg.norm(self._keys[0][near["i"]] - self._keys[1][near["j"]], axis=1) < slack * _UNLIKE]
        first, second, normal = (frames[near["i"], :3, :3] * self.target.frames[near["j"], :3, :3]).sum(axis=1).T
        near = near[abs(first + second) + normal > 1 + 2 * np.cos(slack * _TURN)]
        return np.column_stack([near["i"], near["j"]]), near["v"] / self.scale

    def paired(self, pairs: Array, transform: Array) -> FramePairs:
        frames = FramePairs(self.source.frames[pairs[:, 0]], self.target.frames[pairs[:, 1]], None)
        return frames.aligned(transform, SYMMETRIES)


def one_to_one(pairs: Array, costs: Array) -> Array:
    """The pairs that are the cheapest for both their frames."""
    return pairs[cheapest(pairs, costs)]


def cheapest(pairs: Array, costs: Array) -> Array:
    order = np.argsort(costs)
    first, second = (np.unique(side[order], return_index=True)[1] for side in pairs.T)
    return order[np.intersect1d(first, second)]


def _invariants(points: ExtremalPoints) -> Array:
    """The curvatures, on a scale along which their errors are about even: those of sharp ones are relative."""
    return np.arcsinh(4 * points.scale * points.curvatures) / 2
