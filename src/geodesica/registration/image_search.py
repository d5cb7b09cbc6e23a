"""From a rough start to the foot of the right maximum. For poses and views, see `image_pair`.

Coarse levels propose poses. Only fine detail can tell the right one from the many that fit a blurred image as well.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from geodesica._typing import Array
from geodesica.manifolds import make_pose
from geodesica.registration.image_pair import ImagePair
from geodesica.registration.motions import shift_origins
from geodesica.registration.similarity import Similarity

_NUDGE = np.radians(20)
_NUDGES = np.tile(np.eye(4), (6, 1, 1))
_NUDGES[:, :3, :3] = Rotation.from_rotvec(_NUDGE * np.vstack([np.eye(3), -np.eye(3)])).as_matrix()
_FAINT, _CONVINCING, _RICH = 0.02, 0.05, 0.3  # merits of detail, in nats a sample
_SCATTERED, _CLIMBED = 6000, 120  # poses in the last search for a part
_REACHES = (0.8, 1.4)  # round the start and round the middle, in RMS radii of the larger object
_OVERTURNED = 0.8  # the handicap of a pose that is over 45° from the start


class Candidates(NamedTuple):
    poses: Array
    """(n, 4, 4): the best, and then its rivals."""
    scores: Array
    """Of each, as a share of the first's."""
    views: list[str]
    """Those that may serve to finish, the most promising first."""


class Search:
    """Unless `wide`, only the maxima nearest to `start` take part."""

    def __init__(self, pair: ImagePair, start: Array, wide: bool) -> None:
        self.pair, self.start, self.wide = pair, start, wide
        if wide:
            coarse = _CoarseSearch(pair, start, "whole")
            poses = coarse.maxima(thorough=False)
            poses = np.concatenate([poses, coarse.overturned(poses[:1], "O", 4), [start]])
        else:
            poses = np.concatenate([pair.similarity(0, "whole").climb(start[None], 0.05), [start]])
        self._outlined = _descend(pair, poses, "whole", 3 if wide else 1)
        judge = pair.similarity(1, "detail", self._outlined[:1])
        self._detailed = judge.climb(self._outlined if wide else np.stack([self._outlined[0], start]), 0.05)
        self._merit, *others = judge.merit(self._detailed)
        apart = judge.distances(self._detailed[1:], self._detailed[0]) > 1
        self._contested = (apart & (np.array(others) > 0.6 * self._merit)).any()

    def quick(self) -> Candidates | None:
        """The best pose by the whole images, if their coarse detail bears out that one alone."""
        # A part fits in many places.
        if self._merit < _CONVINCING or self._contested or (self.wide and self.pair.partial):
            return None
        return Candidates(self._outlined[:1], np.ones(1), _views(self.pair, self._outlined[0], self._merit))

    def thorough(self) -> Candidates:
        """More poses, ranked by their finest detail times their fit as a whole, which decides where detail is faint."""
        pair, outlined, detailed = self.pair, self._outlined, self._detailed
        if self.wide:
            detailed = np.concatenate([_CoarseSearch(pair, self.start, "detail").maxima(thorough=True), detailed])
            detailed = np.concatenate([detailed, [self.start]])
        if self.wide and not pair.partial:
            coarse = _CoarseSearch(pair, self.start, "whole")
            overturned = coarse.overturned(np.stack([outlined[0], coarse.centred]), "I", 15)
            outlined = _descend(pair, np.concatenate([outlined, overturned]), "whole", 3)
        return self._ranked(np.concatenate([outlined, _descend(pair, detailed, "detail", 4)]))

    def exhaustive(self, known: Candidates) -> Candidates:
        """Many more. A small part has a narrow basin, which can lie between the places tried so far, or beyond them."""
        pair, poses = self.pair, [known.poses]
        for view in "whole", "detail":
            poses.append(_descend(pair, _CoarseSearch(pair, self.start, view).scattered(pair.generator), view, 4))
        return self._ranked(np.concatenate(poses))

    def _ranked(self, poses: Array) -> Candidates:
        pair = self.pair
        broad = pair.similarity(pair.last - 1, "whole" if pair.outlines_agree(poses[0]) else "inner", poses).merit(
            poses
        )
        judge = pair.similarity(pair.last, "detail", poses)
        climbed = judge.climb(poses, 0.05)
        merits = judge.merit(climbed).clip(0)
        poses = np.where(merits[:, None, None] > _FAINT, climbed, poses)
        scores = (merits + _FAINT) * (broad.clip(0) + _FAINT)
        # Between the poses of a symmetric object, the start decides.
        upright = np.einsum("nij,ij->n", poses[:, :3, :3], self.start[:3, :3]) > 1 + np.sqrt(2)
        kept = _apart(
            judge, poses, scores * np.where(upright, 1, _OVERTURNED), len(poses), pair.spacings[0] / judge.spacing
        )
        return Candidates(poses[kept], scores[kept] / scores[kept[0]], _views(pair, poses[kept[0]], merits[kept[0]]))


def _views(pair: ImagePair, pose: Array, detail: float) -> list[str]:
    if detail < _FAINT or (pair.source.blank is None and pair.target.blank is None):
        return ["whole", "detail"]
    if not pair.outlines_agree(pose):
        return ["inner", "detail"]
    # Where the inside tells much, an outline may add nothing but its partial volumes.
    return ["inner", "whole", "detail"] if detail > _RICH else ["whole", "inner", "detail"]


class _CoarseSearch:
    """At the coarsest level. Turns are about the centre of the smaller image, which visits all of the larger."""

    def __init__(self, pair: ImagePair, start: Array, view: str) -> None:
        self._similarity, self._start = pair.similarity(0, view), start
        self._source, self._target = pair.levels(0, view)
        self._in_source = np.linalg.det(self._source.moments[1]) > np.linalg.det(self._target.moments[1])
        self.centred = start.copy()
        self.centred[:3, 3] = self._source.moments[0] - start[:3, :3] @ self._target.moments[0]

    def maxima(self, thorough: bool) -> Array:
        """The highest of those near the start's orientation."""
        similarity, places = self._similarity, self._places(5.2 if thorough else 3.1)
        others = np.concatenate([places, self._turned(places, _NUDGES)]) if thorough else places
        starts = np.concatenate([[self._start, self.centred], _best(similarity, others, 40 if thorough else 6, 1)])
        poses = _best(similarity, similarity.climb(starts, 0.06), 8)
        poses = np.concatenate([poses, similarity.climb(self._turned(poses[: 3 if thorough else 1], _NUDGES), 0.06)])
        return _best(similarity, poses, 8 if thorough else 3)

    def scattered(self, generator: np.random.Generator) -> Array:
        """The highest maxima from random starts: half of them near the start, and half anywhere."""
        larger, similarity = self._source if self._in_source else self._target, self._similarity
        turns = Rotation.from_rotvec(generator.normal(0, _NUDGE / 2, (_SCATTERED // 2, 3))).as_matrix()
        poses = self._turned(np.stack([self._start, self.centred]), make_pose(turns, np.zeros(3)))
        directions = generator.normal(size=(_SCATTERED, 3))
        directions *= (generator.random(_SCATTERED) ** (1 / 3) / np.linalg.norm(directions, axis=1))[:, None]
        radii = np.sqrt(larger.moments[1].trace()) * np.repeat(_REACHES, _SCATTERED // 2)
        poses[:, :3, 3] += radii[:, None] * directions
        return _best(similarity, similarity.climb(_best(similarity, poses, _CLIMBED, 1), 0.06), 24)

    def overturned(self, poses: Array, group: str, steps: int) -> Array:
        """Maxima after the turns of the octahedron, "O", or the icosahedron, "I", that rival the first pose.

        A head that lies on its side or faces backwards has a maximum too, and a wrong one.
        """
        turns = make_pose(Rotation.create_group(group).as_matrix(), np.zeros(3))
        similarity, known = self._similarity, self._similarity.merit(poses[:1])[0]
        poses = similarity.climb(self._turned(poses, turns[np.linalg.trace(turns) < 3.9]), 0.06, steps)
        poses = _best(similarity, similarity.climb(_best(similarity, poses, 4), 0.06), 3)
        return poses[similarity.merit(poses) > 0.85 * known]

    def _turned(self, poses: Array, turns: Array) -> Array:
        centre = (self._target if self._in_source else self._source).moments[0]
        turns = shift_origins(turns, -centre, -centre)
        return (poses[:, None] @ turns if self._in_source else turns @ poses[:, None]).reshape(-1, 4, 4)

    def _places(self, radius: float) -> Array:
        """Poses oriented like the start, on a lattice of this radius that spans the larger image."""
        turn = self._start[:3, :3]
        spread = self._source.moments[1] if self._in_source else turn @ self._target.moments[1] @ turn.T
        variances, axes = np.linalg.eigh(spread)
        lattice = np.indices((2 * int(radius) + 1,) * 3).reshape(3, -1).T - int(radius)
        lattice = lattice[np.linalg.norm(lattice, axis=1) < radius]
        poses = np.tile(self.centred, (len(lattice), 1, 1))
        poses[:, :3, 3] += 2.1 / radius * lattice * np.sqrt(abs(variances)) @ axes.T
        return poses


def _descend(pair: ImagePair, poses: Array, view: str, count: int) -> Array:
    """At most `count` maxima of the finest level but one, best first."""
    for index in range(1, pair.last):
        similarity = pair.similarity(index, view, poses)
        poses = similarity.climb(_hopeful(similarity, poses), 0.02)
        poses = _best(similarity, poses, max(count, 2) if index < pair.last - 1 else count)
    return poses


def _hopeful(similarity: Similarity, poses: Array) -> Array:
    merits = similarity.merit(poses)
    return poses[merits >= merits.max() - 0.5 * abs(merits.max()) - _FAINT]


def _best(similarity: Similarity, poses: Array, count: int, apart: float = 0.5) -> Array:
    return poses[_apart(similarity, poses, similarity.merit(poses), count, apart)]


def _apart(similarity: Similarity, poses: Array, scores: Array, count: int, apart: float) -> list[int]:
    """The indices of at most `count` poses that lie `apart` spacings from each other, best first."""
    left = np.argsort(-scores, kind="stable")[: 8 * count]
    kept: list[int] = []
    while len(left) and len(kept) < count:
        kept.append(left[0])
        left = left[similarity.distances(poses[left], poses[left[0]]) > apart]
    return kept
