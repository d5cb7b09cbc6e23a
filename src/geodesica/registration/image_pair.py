"""Two images, and the resolutions and views in which they are compared.

A pose is a 4×4 matrix from the target's frame to the source's. Images are seen in one of three ways:

- "whole": as they are. Outlines give this view a wide reach.
- "inner": without their blanks, whose edges may be the end of a field of view and no anatomy.
- "detail": also without slow trends, such as attenuation, which explain each other by chance at wrong poses.
"""

import numpy as np

from geodesica._typing import Array
from geodesica.registration.pyramid import Level, Pyramid
from geodesica.registration.similarity import Similarity

_COARSEST, _FINEST = 1000, 1_000_000  # voxels in the smaller object
_PARTIAL = 0.4  # of the larger object's volume
_SAMPLES = (1000, 4000, 16_000)  # at the coarsest level, at those between, and at the finest


class ImagePair:
    """`spacings` run from coarse to fine, and `last` is the index of the finest.

    Errors are judged by `resolution`, which is the finest spacing unless that is tiny beside the object. The pair is
    `partial` if one image shows only a small part of what the other does.
    """

    def __init__(self, source: Pyramid, target: Pyramid, criterion: str, generator: np.random.Generator) -> None:
        self.source, self.target, self.criterion, self.generator = source, target, criterion, generator
        volume = min(source.volume, target.volume)
        self.partial = volume < _PARTIAL * max(source.volume, target.volume)
        finest = max(source.voxel, target.voxel, (volume / _FINEST) ** (1 / 3))
        coarsest = max((volume / _COARSEST) ** (1 / 3), 1.5 * finest)
        self.spacings = np.geomspace(coarsest, finest, max(round(np.log2(coarsest / finest)) + 1, 3))
        self.resolution = max(finest, coarsest / 7)
        self.last = len(self.spacings) - 1

    def levels(self, index: int, view: str) -> tuple[Level, Level]:
        return self._level(self.source, index, view), self._level(self.target, index, view)

    def _level(self, image: Pyramid, index: int, view: str) -> Level:
        finest = index == self.last
        return image.level(tuple(self.spacings[-1:] if finest else self.spacings[index:-1][::-1]), view, finest=finest)

    def forget(self) -> None:
        """Free the coarse levels. They are made again if need be."""
        self.source.forget()
        self.target.forget()

    def similarity(self, index: int, view: str, near: Array | None = None, count: int | None = None) -> Similarity:
        return self.similarity_at(index, view, self.draw(index, view, near, count))

    def similarity_at(self, index: int, view: str, draw: tuple[Array, Array]) -> Similarity:
        # One level at a time, since the finest take most of the memory.
        level = self._level(self.target, index, view)
        samples, room = level.samples(*draw), level.volume
        del level
        level = self._level(self.source, index, view)
        return Similarity(level, samples, self.criterion, self.spacings[index], min(room, level.volume))

    def draw(self, index: int, view: str, near: Array | None, count: int | None = None) -> tuple[Array, Array]:
        """Points of the target, mostly where it has edges and one of the poses `near` overlaps the source."""
        outline, guide = self.levels(min(index, 1), view)
        centres, interest = guide.cells
        if near is not None:
            least = 0.1 if index <= 1 else 0.0  # finer levels trust more of the border
            covered = np.max([outline.covers(centres, pose, least) for pose in near], axis=0)
            # A coarse pose may yet move. But the few samples elsewhere weigh much, which would shake the final one.
            interest = interest * (covered + (0 if covered.any() and (count or index == self.last) else 0.05))
        if count is None and index == 0:  # enough of them must fall on a small source
            count = int(_SAMPLES[0] * np.clip(self.target.volume / self.source.volume, 1, 8))
        return guide.draw(interest, count or _SAMPLES[1 if index < self.last else 2], self.generator)

    def outlines_agree(self, pose: Array) -> bool:
        """Whether, where both images are usable, they are blank at the same places."""
        (source, target), (inner_source, inner_target) = self.levels(1, "whole"), self.levels(1, "inner")
        points = target.cells[0][:: len(target.cells[0]) // 10_000 + 1]
        points = points[source.covers(points, pose)]
        first, second = inner_source.covers(points, pose), inner_target.covers(points, np.eye(4))
        return bool((first & second).sum() > 0.8 * (first | second).sum())
