"""From a rough start to the foot of the right maximum, at coarse resolutions.

A pose is a 4×4 matrix from the target's frame to the source's. Images are seen in one of three ways:

- "whole": as they are. Outlines give this view a wide reach.
- "inner": without their blanks, whose edges may be the end of a field of view and no anatomy.
- "detail": also without slow trends, such as attenuation, which explain each other by chance at wrong poses.
"""

import numpy as np

from geodesica._typing import Array
from geodesica.manifolds import SE3
from geodesica.registration.motions import shift_origins
from geodesica.registration.pyramid import Level, Pyramid
from geodesica.registration.similarity import Peak, Similarity

_SE3 = SE3()
_COARSEST, _FINEST = 1000, 1_000_000  # voxels in the smaller object
_SAMPLES = (1000, 4000, 32_000)  # at the coarsest level, at those between, and at the finest
_TURN = np.radians(20)
_FAINT, _CONVINCING, _RICH = 0.02, 0.1, 0.3  # merits of detail, in nats a sample


class ImagePair:
    """Two images, and the spacings at which they are compared, from coarse to fine."""

    def __init__(self, source: Pyramid, target: Pyramid, criterion: str, generator: np.random.Generator) -> None:
        self.source, self.target, self.criterion, self.generator = source, target, criterion, generator
        volume = min(source.volume, target.volume)
        finest = max(source.voxel, target.voxel, (volume / _FINEST) ** (1 / 3))
        coarsest = max((volume / _COARSEST) ** (1 / 3), 1.5 * finest)
        self.spacings = np.geomspace(coarsest, finest, max(round(np.log2(coarsest / finest)) + 1, 3))
        self.last = len(self.spacings) - 1

    def levels(self, index: int, view: str) -> tuple[Level, Level]:
        return self._level(self.source, index, view), self._level(self.target, index, view)

    def _level(self, image: Pyramid, index: int, view: str) -> Level:
        finest = index == self.last
        return image.level(tuple(self.spacings[-1:] if finest else self.spacings[index:-1][::-1]), view, finest=finest)

    def similarity(self, index: int, view: str, near: Array | None = None) -> Similarity:
        return self._similarity(index, view, self._draw(index, view, near))

    def peaks(self, poses: dict[str, Array]) -> list[Peak | None]:
        """The maximum at the finest level, for each view and its pose from `approach`."""
        draws = {view: self._draw(self.last, view, pose[None]) for view, pose in poses.items()}
        self.source.forget()
        self.target.forget()
        return [self._similarity(self.last, view, draws[view]).peak(pose) for view, pose in poses.items()]

    def _similarity(self, index: int, view: str, draw: tuple[Array, Array]) -> Similarity:
        # One level at a time, since the finest take most of the memory.
        samples = self._level(self.target, index, view).samples(*draw)
        return Similarity(self._level(self.source, index, view), samples, self.criterion, self.spacings[index])

    def _draw(self, index: int, view: str, near: Array | None) -> tuple[Array, Array]:
        """Points of the target, mostly where it has edges and one of the poses `near` overlaps the source."""
        outline, guide = self.levels(min(index, 1), view)
        centres, interest = guide.cells
        if near is not None:
            least = 0.1 if index <= 1 else 0.0  # finer levels trust more of the border
            interest = interest * (np.max([outline.covers(centres, pose, least) for pose in near], axis=0) + 0.05)
        count = _SAMPLES[0 if index == 0 else 2 if index == self.last else 1]
        if index == 0:  # enough of them must fall on a small source
            count = int(count * np.clip(self.target.volume / self.source.volume, 1, 8))
        return guide.draw(interest, count, self.generator)

    def approach(self, start: Array, search: bool) -> dict[str, Array]:
        """The views in which to finish, each with its best pose at the finest level but one."""
        candidates = self._search(start, "whole", thorough=False) if search else self._climb(start)
        pose = self._descend(candidates, "whole")
        judge = self.similarity(1, "detail", pose[None])
        rivals = judge.climb(np.stack([pose] if search else [pose, start]), 0.05)
        if search and judge.merit(rivals)[0] < _CONVINCING:
            rivals = np.concatenate([rivals, self._search(start, "detail", thorough=True)])
            judge = self.similarity(1, "detail", rivals)
            rivals = judge.climb(rivals, 0.03)
        rival = _best(judge, rivals, 1)[0]
        own, best = judge.merit(np.stack([pose, rival]))
        if best < _FAINT:
            return {"whole": pose}
        if own < 0.6 * best or not self._outlines_agree(pose):
            return {"inner": self._descend(rival[None], "inner")}
        # Where the inside tells much, an outline may add nothing but its partial volumes.
        blank = self.source.blank is not None or self.target.blank is not None
        return {"whole": pose} | ({"inner": pose} if blank and best > _RICH else {})

    def _climb(self, start: Array) -> Array:
        return np.concatenate([self.similarity(0, "whole").climb(start[None], 0.05), [start]])

    def _search(self, start: Array, view: str, thorough: bool) -> Array:
        """The highest maxima of the coarsest level, and `start`, whose own may be lost in the blur."""
        similarity = self.similarity(0, view)
        source, target = self.levels(0, view)
        # Turns are about the centre of the smaller image, and that centre visits all of the larger.
        in_source = np.linalg.det(source.moments[1]) > np.linalg.det(target.moments[1])
        places = _spread(start, source, target, in_source, 5.2 if thorough else 3.1)

        def turned(poses: Array) -> Array:
            turns = _SE3.group_exp(_TURN * np.concatenate([np.eye(6)[:3], -np.eye(6)[:3]]))
            centre = (target if in_source else source).moments[0]
            turns = shift_origins(turns, -centre, -centre)
            return (poses[:, None] @ turns if in_source else turns @ poses[:, None]).reshape(-1, 4, 4)

        others = np.concatenate([places[1:], turned(places)]) if thorough else places[1:]
        starts = np.concatenate([[start], places[:1], _best(similarity, others, 40 if thorough else 6, 1)])
        poses = _best(similarity, similarity.climb(starts, 0.06), 8)
        poses = np.concatenate([poses, similarity.climb(turned(poses[: 3 if thorough else 1]), 0.06)])
        return np.concatenate([_best(similarity, poses, 8 if thorough else 3), [start]])

    def _descend(self, poses: Array, view: str) -> Array:
        for index in range(1, self.last):
            similarity = self.similarity(index, view, poses)
            merits = similarity.merit(poses)
            hopeful = poses[merits >= merits.max() - 0.5 * abs(merits.max())]
            poses = _best(similarity, similarity.climb(hopeful, 0.02), 2)
        return poses[0]

    def _outlines_agree(self, pose: Array) -> bool:
        """Whether, where both images are usable, they are blank at the same places."""
        (source, target), (inner_source, inner_target) = self.levels(1, "whole"), self.levels(1, "inner")
        points = target.cells[0][:: len(target.cells[0]) // 10_000 + 1]
        points = points[source.covers(points, pose)]
        first, second = inner_source.covers(points, pose), inner_target.covers(points, np.eye(4))
        return bool((first & second).sum() > 0.8 * (first | second).sum())


def _best(similarity: Similarity, poses: Array, count: int, apart: float = 0.5) -> Array:
    """At most `count` poses that lie `apart` spacings from each other, best first."""
    poses = poses[np.argsort(-similarity.merit(poses), kind="stable")[: 8 * count]]
    kept: list[Array] = []
    while len(poses) and len(kept) < count:
        kept.append(poses[0])
        poses = poses[similarity.distances(poses, poses[0]) > apart]
    return np.array(kept)


def _spread(start: Array, source: Level, target: Level, in_source: bool, radius: float) -> Array:
    """Poses oriented like `start`, on a lattice of this radius that spans one image. The first joins the centres."""
    turn = start[:3, :3]
    (to, first), (origin, second) = source.moments, target.moments
    variances, axes = np.linalg.eigh(first if in_source else turn @ second @ turn.T)
    lattice = np.indices((2 * int(radius) + 1,) * 3).reshape(3, -1).T - int(radius)
    radii = np.linalg.norm(lattice, axis=1)
    lattice = lattice[np.argsort(radii, kind="stable")[: np.count_nonzero(radii < radius)]]
    poses = np.tile(start, (len(lattice), 1, 1))
    poses[:, :3, 3] = to - turn @ origin + 2.1 / radius * lattice * np.sqrt(abs(variances)) @ axes.T
    return poses
