"""Structures in a field with texture, such as a brain, by how their voxels stand apart from its bulk.

There a distribution that is fitted to a region widens with each voxel that it takes, until it holds all the white
matter. These rules learn only a mean, and never ask for less than a fixed contrast.
"""

from collections.abc import Iterator

import numpy as np
from numpy.linalg import norm
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import chdtri

from geodesica._progress import report
from geodesica._typing import Array
from geodesica.imaging.field import Field
from geodesica.imaging.surface import best_region, box_around, count_around, part_with_most, parts_with, touching
from geodesica.metrics import Chart

_BULK, _TRIMMINGS = 0.9, 3  # the share of the voxels that shapes the bulk's covariance
_LEAST, _SHARE = 2.25, 0.4  # a voxel's contrast, in the bulk's standard deviations and as a share of its structure's
_FAINTEST, _FAINT_SHARE = 1.25, 0.6  # likewise, for a structure that itself has little more
_CONE = 0.5  # how much contrast across the structure's direction counts against a voxel
_WIDER = 1.7  # it counts this many times less once the direction is final
_SHARPNESS = 6  # the log-likelihood that a voxel without contrast loses
_SUPPLE = 4  # a core that keeps its direction cannot spread far, so its surface may cost this many times less
_STRONG, _ALIGNED = 0.96, 0.9  # a ridge lies above this quantile of contrast, with this cosine between neighbours
_TAIL = 3  # with structures, the square of that quantile is this many times what a normal distribution would give
_EXTREME = 0.995  # contrast is cut at this quantile, or one nearly singular tensor would be a structure of its own
_ROOTED = 0.1  # the least share of a ridge that lies in the core to which it belongs
_FADED = 0.9  # a core with less than this share of another's mean contrast has spread from it into weaker tissue
_ALIKE, _PARTNER = 0.5, 0.7  # the least cosines of a seed with the structure beside it, and with a voxel that joins it
_DRIFT = 0.8  # the least cosine between a core and its start
_NEAR, _REACH = 3, 8  # in voxels: how far a structure may be from its seed, and how far a core grows in a step
_SETTLED, _MOST_STEPS, _PEAKS = 0.002, 40, 6
_WHOLE = (slice(0, None),) * 3


class Contrast:
    """Chart coordinates (X, Y, Z, dim) in which the bulk of a field has mean 0 and variance 1.

    Attributes:
        has_structures: Whether some voxels stand far apart from the bulk. If a bundle fills the field, none does.
    """

    def __init__(self, field: Field, chart: Chart, sample: Array, offsets: Array, costs: Array) -> None:
        """`sample` holds points from all over the field. `offsets` and `costs` price a surface, as in `best_region`."""
        some = chart.to_coords(sample)
        centre = np.median(some, axis=0)
        self.mask, self.offsets, self.costs = field.mask, offsets, costs
        self.joined = touching(field.affine[:3, :3])  # not for cores, which would slip into their neighbours
        self.coords = np.zeros((*field.shape, chart.dim), np.float32)
        self.coords[field.mask] = (chart.to_coords(field.values[field.mask]) - centre) @ _whitening(some - centre)
        self.sizes = np.sqrt(np.vecdot(self.coords, self.coords))
        weak, strong, most = np.quantile(self.sizes[field.mask], [0.25, _STRONG, _EXTREME]).astype(np.float32)
        normal_tail = chdtri(chart.dim, 1 - _STRONG) / chdtri(chart.dim, 0.75)
        self.has_structures = bool(strong**2 > _TAIL * normal_tail * weak**2)
        self.coords *= (most / np.maximum(self.sizes, most))[..., None]
        self.sizes = np.minimum(self.sizes, most)
        self.cone = _CONE / max(chart.dim / 6, 1) ** 0.5  # noise across grows with the dimension
        self.ridges = self._label_ridges(self.sizes > strong)
        self.lengths = np.bincount(self.ridges.ravel())

    def structures(self, seed: Array, turning: bool) -> Array:
        """Those of all the connected parts of a seed. If `turning`, they are followed where their direction changes."""
        found, (labels, count) = np.zeros_like(seed), ndimage.label(seed)
        for done, label in enumerate(1 + np.argsort(-np.bincount(labels[seed])[1:], kind="stable")):
            report("Segmenting", done / count)
            if not (found & (part := labels == label)).any():
                found |= self._structure(part, turning)
        report("Segmenting", 1)
        return found | seed

    def _structure(self, seed: Array, turning: bool) -> Array:
        """It is grown again from its peak, so that the result does not depend on where in it the seed lies."""
        own = self._core(self._with_alike(seed), alike=True)
        for core in self._summits(own) if own.any() else ():
            whole = self._along_ridges(self._centred(core)) if turning else core
            if _holds_most(whole, seed):
                return whole
            # A seed beside the structure belongs to it if it is alike. Otherwise the climb has led to a neighbour.
            link = self._link(whole, seed)
            is_alike = link.any() and _cosine(self._mean(seed), self._mean(link & whole)) > _ALIKE
            if is_alike and _holds_most(whole, own):
                return whole | link
        return own if (own & seed).any() else self._core(seed, held=True, alike=True)

    def _summits(self, core: Array) -> Iterator[Array]:
        """The cores that may be the heart of the structure that has this one, from the boldest guess on."""
        if (main := self._main_core(self._ridges_in(count_around(core) > 0, 0))).any():
            yield self._climb(main)
        yield self._climb(core)
        yield self._climb(core, alike=True)

    def _main_core(self, ridges: Array) -> Array:
        """Of the cores of the highest peaks along some ridges, the one with the most and the densest strong voxels."""
        best, most, left = np.zeros_like(ridges), 0.0, ridges.copy()
        for _ in range(_PEAKS):
            if np.count_nonzero(left) <= most:
                break
            core = self._core(peak := self._peak(left)[1])
            if (score := float(np.count_nonzero(self.ridges[core]) ** 2 / (np.count_nonzero(core) or 1))) > most:
                best, most = core, score
            left &= count_around(core | peak) == 0
        return best

    def _with_alike(self, seed: Array) -> Array:
        """The seed and those of its neighbours that stand apart in about its direction, to even out its noise."""
        box, start, mean = box_around(seed, _WHOLE, 1), seed.copy(), self._mean(seed)
        is_alike = self.coords[box] @ mean > np.maximum(_PARTNER * self.sizes[box], _FAINTEST) * norm(mean)
        start[box] |= ndimage.binary_dilation(seed[box]) & is_alike
        return start

    def _mean(self, region: Array) -> Array:
        return self.coords[region].mean(axis=0)

    def _core(self, start: Array, held: bool = False, alike: bool = False) -> Array:
        """The connected voxels that stand apart in the direction in which their mean does.

        Unless the `start` is `held`, the core may leave it behind, or vanish. If `alike`, it keeps its direction.
        """
        region, box, before = start.copy(), box_around(start, _WHOLE, _REACH), np.zeros(0)
        first, previous = self._mean(start), start
        for step in range(_MOST_STEPS):
            mask, inside, kept = self.mask[box], region[box], start[box] & held
            mean = self.coords[box][inside].mean(axis=0)
            if not mean.any() or (step > 1 and norm(mean - before) < _SETTLED * norm(mean)):
                break
            if alike and _cosine(mean, first) < _DRIFT:  # it has slid into a neighbour
                return previous
            gains, previous = self._gains(box, mean) * (_SUPPLE if alike else 1), region.copy()
            proposal = parts_with((gains > 0) & mask | inside, inside)
            if step:
                free = (count_around(proposal) > 0) & mask & ~kept
                proposal = best_region(gains[free], free, kept, mask, self.offsets, self.costs)
                proposal = parts_with(proposal, kept) if held else part_with_most(proposal, inside)
            else:  # a few voxels could not pay for their surface
                proposal = ndimage.binary_dilation(inside, iterations=_NEAR, mask=proposal)
            region[box], before = proposal, mean
            if not proposal.any():
                break
            box = box_around(proposal, box, _REACH)
        return region

    def _climb(self, core: Array, alike: bool = False) -> Array:
        """The core of the highest peak that a chain of touching cores leads to. If `alike`, it keeps its direction."""
        height = 0.0
        while True:
            before, (height, start) = height, self._peak(core, alike)
            if height <= 1.0001 * before:
                return core
            higher = self._core(start, alike=alike)
            if not (higher & start).any() or norm(self._mean(higher)) < _FADED * norm(self._mean(core)):
                return core
            core = higher

    def _peak(self, region: Array, alike: bool = False) -> tuple[float, Array]:
        """The most contrast that 3×3×3 voxels in or beside a region add up to, and those voxels."""
        box, voxels = box_around(region, _WHOLE, 2), np.zeros_like(region)
        counted = self.mask[box] & (self._gains(box, self._mean(region)) > 0 if alike else True)
        heights = norm(_local_sums(self.coords[box] * counted[..., None], 3), axis=-1)
        heights *= (count_around(region[box]) > 0) & self.mask[box]
        voxels[box] = (count_around(heights == heights.max()) > 0) & counted
        return float(heights.max()), voxels

    def _ridges_in(self, region: Array, share: float) -> Array:
        """The ridges that have more than this share of their voxels in a region."""
        is_rooted = np.bincount(self.ridges[region], minlength=len(self.lengths)) > share * self.lengths
        return is_rooted[self.ridges] & (self.ridges > 0)

    def _centred(self, core: Array) -> Array:
        """With what lies in the mean direction of its ridges, since a core can settle on one arm of a bundle."""
        ridges = self._ridges_in(core, _ROOTED)
        if 2 * np.count_nonzero(ridges) < np.count_nonzero(core):  # too few to speak for it
            return core
        mean = self._mean(ridges)
        gains = self._gains(_WHOLE, mean * norm(self._mean(core)) / norm(mean), _WIDER)
        free = (count_around(parts_with((gains > 0) & self.mask | core, core, self.joined)) > 0) & self.mask & ~core
        return parts_with(best_region(gains[free], free, core, self.mask, self.offsets, self.costs), core, self.joined)

    def _along_ridges(self, core: Array) -> Array:
        """The core, the ridges that run out of it, and the voxels beside them that stand apart as they do."""
        region = self._ridges_in(core, _ROOTED)
        if not (region & ~core).any():
            return core
        box = box_around(region | core, _WHOLE, 2)
        ridges, mask, held = region[box], self.mask[box], core[box]
        counts = _local_sums(ridges[..., None].astype(np.float32), 5).clip(0.5)
        gains = self._gains(box, _local_sums(self.coords[box] * ridges[..., None], 5) / counts)
        free = (count_around(ridges & ~held) > 0) & mask & ~held
        region[box] = parts_with(
            best_region(gains[free], free, held, mask, self.offsets, self.costs), held, self.joined
        )
        return region

    def _gains(self, box: tuple[slice, ...], mean: Array, wider: float = 1) -> Array:
        """How far each voxel is within a cone around the `mean` contrast, which may vary from voxel to voxel."""
        size = np.sqrt(np.vecdot(mean, mean)).clip(1e-30)
        along = np.vecdot(self.coords[box], mean) / size
        least = np.maximum(_SHARE * size, np.clip(_FAINT_SHARE * size, _FAINTEST, _LEAST))
        across = np.maximum(self.sizes[box] ** 2 - along**2, 0)
        return _SHARPNESS / least * (along - np.sqrt(least**2 + (self.cone / wider) ** 2 * across))

    def _label_ridges(self, strong: Array) -> Array:
        """A label from 1 for each chain of strong voxels whose directions change little from one to the next."""
        voxels, directions = np.argwhere(strong), self.coords[strong] / self.sizes[strong][:, None]
        numbers = np.full(np.add(strong.shape, 1), -1, np.int32)
        numbers[*voxels.T] = np.arange(len(voxels))
        forward = np.argwhere(self.joined)[self.joined.sum() // 2 + 1 :] - 1
        nexts = numbers[*(voxels[:, None] + forward).T].T
        rows, axes = np.nonzero((nexts >= 0) & (np.vecdot(directions[:, None], directions[nexts]) > _ALIGNED))
        graph = coo_array((np.ones(len(rows)), (rows, nexts[rows, axes])), shape=(len(voxels), len(voxels)))
        labels = np.zeros(strong.shape, np.int32)
        labels[strong] = 1 + connected_components(graph, directed=False)[1]
        return labels

    def _link(self, region: Array, seed: Array) -> Array:
        """The seed and its shortest ways to a region. Empty if that is not near."""
        box, link = box_around(seed, _WHOLE, _NEAR), np.zeros_like(seed)
        fronts = [seed[box]]
        while not (reached := fronts[-1] & region[box]).any():
            if len(fronts) > _NEAR:
                return link
            fronts.append(ndimage.binary_dilation(fronts[-1], mask=self.mask[box]))
        link[box] = seed[box] | reached
        for front in fronts[-2::-1]:
            link[box] |= (reached := front & ndimage.binary_dilation(reached))
        return link


def _whitening(coords: Array) -> Array:
    kept = np.ones(len(coords), bool)
    for _ in range(_TRIMMINGS + 1):
        values, vectors = np.linalg.eigh(coords[kept].T @ coords[kept])
        whitening = vectors / np.sqrt(np.maximum(values, 1e-6 * values[-1]))
        squares = np.square(coords @ whitening).sum(axis=1)
        kept = squares <= np.quantile(squares, _BULK)
    return whitening * np.sqrt(chdtri(coords.shape[1], 0.25) / np.quantile(squares, 0.75))


def _holds_most(region: Array, part: Array) -> bool:
    return bool(2 * np.count_nonzero(region & part) >= np.count_nonzero(part))


def _cosine(a: Array, b: Array) -> float:
    return float(a @ b / (norm(a) * norm(b) or 1))


def _local_sums(coords: Array, width: int) -> Array:
    return width**3 * ndimage.uniform_filter(coords, (width, width, width, 1), mode="constant")
