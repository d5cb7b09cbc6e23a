"""A cloud resampled evenly, so that rings, lines and crowding leave no trace, and covered with quadric patches."""

import math
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from geodesica._kernels.registration import patches
from geodesica._kernels.registration.cells import average_cells, cell_labels
from geodesica._kernels.registration.kdtree import Tree, build_tree, neighbours
from geodesica._kernels.runtime.threads import parallel_map
from geodesica._progress import report
from geodesica._typing import Array
from geodesica.registration.cloud import (
    Cloud,
    middle_and_size,
    quantile,
    some_of,
    spacing,
    spread_indices,
    weighted_indices,
)

_CELLS, _POINTS_PER_CELL, _OUTLINE, _PROBES = 2600, 28, 200, 48
_MOST_CELLS = 40_000  # more are not refined
_THREADED = 10_000
SMALLEST_PATCH, _SMALLEST_ARC, _LARGEST_PATCH = 20, 10, 640
_FLAT = 0.25  # a patch has a usable normal when its noise is below this share of its width
_NOISY = 0.5
# From where a sign of false patches is absent to where it is sure: the share of the variance about planes that quadrics
# leave, the radius of a patch over that of the surface, and the share of cells whose nearest lie in a line.
_MISSED, _WIDE, _IN_LINES = (0.15, 0.5), (0.25, 0.5), (0.1, 0.25)
_AROUND = 6  # a point is off the surface if so many points of it would be expected nearer than its partner
_NO_PLANE = np.zeros(3)


class Sample(NamedTuple):
    """Some cells of a surface."""

    cells: Array
    """Their places in the surface."""
    points: Array
    scarcity: Array
    """How many times fewer points each holds than its neighbours do."""

    def take(self, places: Array) -> "Sample":
        return Sample(*(column.take(places, axis=0) for column in self))


def step_for(points: Array, cells: float, size: float) -> float:
    """The step of a grid in which a surface through centred points of this size would fill about so many cells."""
    points, step, count = some_of(points, 3072), size / 3, 0
    wanted = min(_OUTLINE, len(points) / 6)
    for _ in range(4):
        # Stray points are nearly alone in their cells.
        last, count = count, int(np.count_nonzero(np.bincount(cell_labels(points, step)) > 2))
        if 0.6 * wanted < count < 1.6 * wanted or count <= last < wanted:
            break
        step *= math.sqrt(count / wanted)
    else:
        count = int(wanted)
    return step * math.sqrt(max(count, last, 1) / cells)


def resample(source: Cloud, target: Cloud) -> tuple["Surface", "Surface"]:
    """Both at one step, so that they are smoothed alike."""
    report("Resampling", 0.0)
    # Large clouds get more cells, and small ones so many that only their crowded points are merged.
    least = _CELLS * min(max(_CELLS / max(len(source.echoes), len(target.echoes)), 1), 4)
    step = min(
        step_for(some_of(each.echoes, 3072) - each.origin, max(least, len(each.echoes) / _POINTS_PER_CELL), each.size)
        for each in (source, target)
    )
    if min(len(source.echoes), len(target.echoes)) < _THREADED:
        surfaces = Surface(source, step), Surface(target, step)
    else:
        first, second = parallel_map(partial(_covered, step=step), (source, target))
        surfaces = first, second
    if all(surface.is_coarse and not surface.is_surface for surface in surfaces):  # as among trees
        surfaces = surfaces[0].finer(), surfaces[1].finer()
    report("Resampling", 1.0)
    return surfaces


def _covered(cloud: Cloud, step: float) -> "Surface":
    """With its patches, unless they are so many that threads share them anyway."""
    surface = Surface(cloud, step)
    if surface.is_surface and len(surface) < _THREADED:
        _ = surface.skin
    return surface


class Surface:
    """The means of a cloud over cells of about one `step`, from its origin, sorted in space."""

    def __init__(self, cloud: Cloud, step: float, least_patch: int = 0) -> None:
        self.cloud, self.step, self.is_widened = cloud, step, least_patch > 0
        cells = average_cells(cloud.echoes, cloud.origin, step)
        while len(cells.counts) < SMALLEST_PATCH and step > 1e-3 * self.step:
            cells = average_cells(cloud.echoes, cloud.origin, step := step / 4)
        self.tree, self._labels = build_tree(cells.centres), cells.labels
        self.points, self.counts = self.tree.points, cells.counts[self.tree.order]
        self._seeds = self.points[weighted_indices(np.minimum(self.counts, 2 * self.counts.mean()), _PROBES)]
        self.up, self.thickness = self._plane()
        """The normal of the plane of a planar scan, or zero; and the RMS distance of the cells from that plane."""
        self.patch_size, probes, flat = self._probe(
            least_patch or (_SMALLEST_ARC if self.is_planar else SMALLEST_PATCH)
        )
        self.is_surface = flat and len(self) >= 4 * SMALLEST_PATCH
        # Inside a volume a patch is 0.9 times as rough as wide, and less near its faces, which large patches reach.
        solid = probes[:, patches.ROUGHNESS] - (0.75 if self.patch_size < 80 else 0.55) * probes[:, patches.WIDTH]
        self.is_volume = len(self) < 30 or (not flat and quantile(solid) > 0)
        """Whether no layer shows through the noise, or there are too few points to tell."""
        self.patch_radius = quantile(probes[:, patches.RADIUS])
        roughness = probes[:, patches.ROUGHNESS]  # edges and leaves are rougher than the noise
        self.roughness = max(min(quantile(roughness), 2.5 * quantile(roughness, 0.15)), 1e-3 * self.patch_radius)
        """The typical distance of a cell from its patch: noise, and detail too fine to resolve."""
        self._spreads = cells.spreads[self.tree.order] * (2 if self.is_planar else 1)

    def __len__(self) -> int:
        return len(self.points)

    @property
    def is_planar(self) -> bool:
        return self.up is not _NO_PLANE

    @property
    def is_coarse(self) -> bool:
        """Whether smaller cells would show more."""
        return len(self._labels) > 5 * len(self)

    @cached_property
    def smoothing(self) -> float:
        """How far to trust patches over cells: wholly, where noise decides which cell is nearest."""
        return 1.0 if self.roughness > _NOISY * spacing(self.tree) else 0.5

    @cached_property
    def doubt(self) -> Array | None:
        """How far the surface may be from each cell's patch, if patches bridge the gaps between scan lines blindly.

        A quadric passes through any three lines, be they on a floor and two walls. A second sweep then has the same
        false patch, so no residual shows the error. Bends are suspect if quadrics miss them elsewhere, as at creases,
        or if patches are so wide that there is no elsewhere.
        """
        roughness, thickness = self.skin.roughness, self.skin.thickness
        missed = np.maximum(roughness**2 - 2 * quantile(roughness, 0.15) ** 2, 0).sum() / (thickness @ thickness or 1)
        suspect = max(np.interp(missed, _MISSED, (0, 1)), np.interp(self.patch_radius / self.size, _WIDE, (0, 1)))
        if self.is_planar or len(self) < SMALLEST_PATCH or not suspect:
            return None
        near = self.points[neighbours(self.tree, self._seeds, 5)[1]]
        near -= near.mean(axis=1, keepdims=True)
        variances = np.linalg.eigvalsh(near.mT @ near)
        in_lines = np.interp(np.mean(variances[:, 1] < 0.04 * variances[:, 2]), _IN_LINES, (0, 1))
        return 1.5 * suspect * in_lines * thickness if in_lines else None

    @cached_property
    def skin(self) -> "Skin":
        return Skin(self, self._fit(SMALLEST_PATCH if self.is_volume else self.patch_size), self._spreads)

    @cached_property
    def outline_step(self) -> float:
        return step_for(self.points[self.skin.flat], _OUTLINE, self.cloud.size)

    @cached_property
    def size(self) -> float:
        """The median distance of the surface from its middle."""
        return middle_and_size(self.points[self.thinned(self.outline_step)])[1] or self.cloud.size

    def thinned(self, step: float) -> Array:
        """One flat cell in each cell of a coarser grid."""
        labels = cell_labels(self.points[self.skin.flat], step)
        chosen = np.empty(labels.max() + 1, int)
        chosen[labels] = self.skin.flat
        return chosen

    def sample(self, cells: Array, most: float = math.inf) -> Sample:
        """These cells, or at most so many of them."""
        cells = cells if len(cells) <= most else cells[spread_indices(len(cells), int(most))]
        return Sample(cells, self.points.take(cells, axis=0), self.skin.scarcity[cells])

    def echoes_in(self, places: Array) -> Array:
        """Which echoes of the cloud lie in these cells."""
        chosen = np.zeros(len(self), bool)
        chosen[self.tree.order[places]] = True
        return np.flatnonzero(chosen.take(self._labels))

    def echoes_around(self, places: Array, count: int) -> Tree:
        """About so many echoes near each of a few places, which spares a tree of all."""
        cells = neighbours(self.tree, places, min(math.ceil(count * len(self) / len(self._labels)), len(self)))[1]
        return build_tree(self.cloud.echoes.take(self.echoes_in(cells), axis=0) - self.cloud.origin)

    def hides_detail(self, inflation: float) -> bool:
        """Whether smaller cells would fit better, where errors of long range inflate the covariance so many times."""
        # A large inflation is the scanner's own, unless there is no noise.
        may_blur, may_be_exact = self.is_coarse and inflation < 5, self.roughness < 0.02 * self.patch_radius
        if len(self) > min(0.7 * len(self._labels), _MOST_CELLS) or not (may_blur or may_be_exact):
            return False
        seeds = self._seeds[::4]
        echoes = self.echoes_around(seeds, 2 * SMALLEST_PATCH)
        sizes = (min(SMALLEST_PATCH, len(echoes.order)),) * 2
        own = patches.fit_patches(echoes, np.ones(len(echoes.order)), self.up, sizes, seeds).patches
        roughness, radius, width = own[:, [patches.ROUGHNESS, patches.RADIUS, patches.WIDTH]].T
        # Without noise, smaller patches are smoother even for their size. So is any that holds just one scan line.
        exact = (roughness * self.patch_radius < 0.8 * self.roughness * radius) & (width > 0.25 * radius)
        return bool(exact.mean() > 0.5) or (may_blur and quantile(roughness) < self.roughness)

    def finer(self) -> "Surface":
        return Surface(self.cloud, self.step / 2.5)

    def with_wider_patches(self) -> "Surface":
        """The same cells, with normals that are less noisy. Itself, if it has too few, or its shape forbids that."""
        size = min(4 * self.patch_size, _LARGEST_PATCH, len(self) // 10)
        if size < 2 * self.patch_size:
            return self
        wider = Surface(self.cloud, self.step, size)
        return wider if wider.roughness < 2 * self.roughness else self

    def _fit(self, size: int, seeds: Array | None = None) -> patches.Cover:
        sizes = min(size, len(self)), min(max(size, 8 * SMALLEST_PATCH), max(size, len(self) // 4), len(self))
        return patches.fit_patches(self.tree, self.counts, self.up, sizes, seeds)

    def _probe(self, size: int) -> tuple[int, Array, bool]:
        """The fewest cells that make a patch flat in spite of noise, some such patches, and whether they are flat."""
        last, flat_before = None, 0.0
        while True:
            probes = self._fit(size, self._seeds).patches
            ratios = probes[:, patches.ROUGHNESS] / np.maximum(probes[:, patches.WIDTH], 1e-300)
            flat = float(np.mean(ratios < _FLAT))
            # Where some are very flat, or wider ones no flatter, the rest lie in clutter and not in noise.
            if flat > 0.5 or quantile(ratios, 0.25) < _FLAT / 2:
                return size, probes, True
            if last is not None and 0.2 < flat_before >= flat:
                return size // 2, last, True
            if 2 * size > min(_LARGEST_PATCH, len(self) // 10):
                return size, probes, False
            size, last, flat_before = 2 * size, probes, flat

    def _plane(self) -> tuple[Array, float]:
        """A scan is planar if it traces curves, and strays from their plane no more than from them."""
        offsets = self._seeds - self._seeds.mean(axis=0)
        variances = np.linalg.eigvalsh(offsets.T @ offsets)
        if len(self) < 2 * SMALLEST_PATCH or variances[0] > 1e-3 * variances[2]:
            return _NO_PLANE, math.inf
        variances, axes = np.linalg.eigh(np.cov(self.points.T))
        self.up, thickness = axes[:, 0].copy(), math.sqrt(max(variances[0], 0))
        probes = self._fit(_SMALLEST_ARC, self._seeds).patches
        curves = quantile(probes[:, patches.ROUGHNESS] / probes[:, patches.WIDTH]) < 0.4
        if not curves or thickness > 3 * quantile(probes[:, patches.ROUGHNESS]) + 1e-3 * self.step:
            return _NO_PLANE, math.inf
        return self.up, thickness


class Skin:
    """The patches of a surface, and what they say of each cell."""

    def __init__(self, surface: Surface, cover: patches.Cover, spreads: Array) -> None:
        self.cover = cover
        self.normals, flat = patches.drape(surface.tree, cover, surface.counts, spreads)
        columns = patches.RADIUS, patches.ROUGHNESS, patches.THICKNESS, patches.WIDTH, patches.SIZE, patches.MASS
        radius, roughness, self.thickness, width, size, mass = (cover.patches[:, k][cover.owners] for k in columns)
        self.is_bent = self.thickness > 0.02 * width
        """Whether a patch is more than a plane, which its points could not be by chance."""
        flat &= (roughness < np.maximum(0.12 * radius, 4 * surface.roughness)) & (width > 0.12 * radius)
        flat |= np.count_nonzero(flat) < 8
        self.flat = np.flatnonzero(flat)
        """The cells that are neither among strays or leaves, nor on a lone line."""
        self.normals[~flat], self.roughness = 0, roughness
        self.variance, self.scarcity = roughness**2 + surface.roughness**2, mass / surface.counts
        self.around = np.where(flat, np.maximum(_AROUND / size, 0.12) * radius**2, -math.inf)
        """The squared distance from each cell within which a point lies over the surface."""
        self.tilt = (
            self.variance / (2 * size) + 0.1 * np.maximum(roughness**2 - 4 * surface.roughness**2, 0)
        ) / radius**2
        """The variance of the normal that noise causes, up to a factor."""
