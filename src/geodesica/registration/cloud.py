"""A cloud of points, prepared for matching."""

import copy
import math
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.registration import patches
from geodesica._kernels.registration.kdtree import build_tree, neighbours
from geodesica._typing import Array
from geodesica.manifolds.arrays import as_finite

_PROBES = 48
SMALLEST_PATCH, _LARGEST_PATCH = 20, 640
# A patch has a usable normal when its noise is below this share of its width.
_FLAT = 0.25
_NOISY = 0.5


def quantile(values: Array, share: float = 0.5) -> float:
    """An order statistic, at a tenth of the cost of `np.quantile` on short arrays."""
    rank = int(share * len(values))
    return float(np.partition(values, rank)[rank])


def spread_indices(total: int, count: int) -> Array:
    """At most `count` of range(total), evenly spaced."""
    return np.arange(total) if total <= count else (np.arange(count) * 2 + 1) * total // (2 * count)


class Cloud:
    """Points without repeats, moved to the origin and sorted in space."""

    def __init__(self, points: ArrayLike, name: str, fewest: int = 4) -> None:
        self.given = given = as_finite(points, name, (3,))
        if given.ndim != 2:
            raise ValueError(f"{name} must have shape (N, 3), but has shape {given.shape}.")
        self._check_count(len(given), name, fewest)
        some = given[spread_indices(len(given), 255)]
        self.origin = np.partition(some, len(some) // 2, axis=0)[len(some) // 2]
        self.tree = build_tree(given - self.origin)
        self.order = self.tree.order
        gaps = self._gaps()
        if not gaps.all():  # meshes repeat their vertices
            kept = np.unique(given, axis=0, return_index=True)[1]
            self._check_count(len(kept), name, fewest)
            self.tree = build_tree(given[kept] - self.origin)
            self.order = kept[self.tree.order]
            gaps = self._gaps()
        self.points, self._least_patch = self.tree.points, SMALLEST_PATCH
        self.spacing = quantile(gaps)
        """The median distance to the nearest neighbour."""
        some = self.sample(255)
        self.size = math.sqrt(quantile(np.vecdot(some, some)))
        """The median distance from the middle, which stray points do not change."""
        if not 1e-50 < self.size < 1e50:
            raise ValueError(f"The size of {name} is beyond 1e±50. Give it in other units.")

    def __len__(self) -> int:
        return len(self.order)

    def sample(self, count: int) -> Array:
        """At most so many points, from all over the cloud."""
        return self.tree.points[spread_indices(len(self), count)]

    def pairs_with(self, other: "Cloud", places: Array) -> Array:
        """Pairs (M, 2) of places in the sorted clouds, as indices of the given points, in the order of these."""
        pairs = np.column_stack([self.order[places[:, 0]], other.order[places[:, 1]]])
        return pairs.take(np.argsort(pairs[:, 0]), axis=0)

    def with_wider_patches(self) -> "Cloud":
        """The same points, with normals that are less noisy. Itself, if it has too few for that."""
        size = min(4 * self.patch_size, _LARGEST_PATCH, len(self) // 10)
        if size < 2 * self.patch_size:
            return self
        wider = copy.copy(self)
        wider.__dict__ = {name: value for name, value in vars(self).items() if not hasattr(Cloud, name)}  # no caches
        wider._least_patch = size  # noqa: SLF001
        return wider

    @cached_property
    def _probes(self) -> tuple[int, Array, bool]:
        """The fewest points that make a patch flat in spite of noise, some such patches, and whether they are flat."""
        size, seeds = min(self._least_patch, len(self)), self.sample(_PROBES)
        while True:
            probes = patches.fit_patches(self.tree, seeds, size)
            width = probes[:, patches.WIDTH]
            # Points along one scan line are not yet a patch.
            good = (probes[:, patches.ROUGHNESS] < _FLAT * width) & (width > 0.2 * probes[:, patches.RADIUS])
            flat = bool(2 * np.count_nonzero(good) > len(good))
            if flat or 2 * size > min(_LARGEST_PATCH, len(self) // 10):
                return size, probes, flat
            size *= 2

    @property
    def patch_size(self) -> int:
        return self._probes[0]

    @property
    def is_widened(self) -> bool:
        return self._least_patch > SMALLEST_PATCH

    @property
    def is_surface(self) -> bool:
        return self._probes[2] and len(self) >= 4 * SMALLEST_PATCH

    @property
    def is_volume(self) -> bool:
        """Whether no layer shows through the noise, or there are too few points to tell."""
        probes, solid = self._probes[1], 0.75 if self.patch_size < 80 else 0.55
        # Inside a volume a patch is 0.9 times as rough as wide, and less near its faces, which large patches reach.
        return len(self) < 30 or quantile(probes[:, patches.ROUGHNESS] - solid * probes[:, patches.WIDTH]) > 0

    @cached_property
    def patch_radius(self) -> float:
        return quantile(self._probes[1][:, patches.RADIUS])

    @cached_property
    def roughness(self) -> float:
        """The typical distance of a point from its patch: noise, and detail too fine to resolve."""
        return max(quantile(self._probes[1][:, patches.ROUGHNESS]), 1e-3 * self.patch_radius)

    @cached_property
    def is_noisy(self) -> bool:
        """Whether noise decides which point is nearest, so that patches describe the surface better than points do."""
        return self.roughness > _NOISY * self.spacing

    @cached_property
    def cover(self) -> patches.Cover:
        cover = patches.cover_with_patches(self.tree, self.patch_size)
        if self.is_noisy:
            patches.level_patches(self.tree, cover)
        return cover

    def _gaps(self) -> Array:
        return neighbours(self.tree, self.sample(_PROBES), 2)[0][:, 1]

    @staticmethod
    def _check_count(count: int, name: str, fewest: int) -> None:
        if count < fewest:
            raise ValueError(f"The transform is not unique: {name} has {count} distinct points. Give {fewest} or more.")
