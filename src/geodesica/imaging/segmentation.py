"""Segmentation by a surface that evolves under region likelihoods, after Lenglet, Rousson, Deriche and Faugeras."""

import zlib
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from geodesica._progress import report
from geodesica._typing import Array
from geodesica.imaging.field import Field
from geodesica.imaging.region_laws import Bulk, RegionLaw, spread_sample
from geodesica.imaging.surface import area_weights, best_region
from geodesica.manifolds.arrays import positive_number
from geodesica.metrics import Chart, RiemannianMetric


class _Model(NamedTuple):
    isotropic: bool
    smoothness: float
    core: int  # a voxel weighs in its region's law as this power of the share of its neighbours that are inside too


_MODELS = {"gaussian": _Model(False, 1.25, 2), "distance": _Model(True, 1.5, 4)}
_PRIOR = 8  # the noise between neighbours counts as this many voxels in the inside law, so that a small seed has one
_FLOOR = 0.03  # no law is narrower than this share of the distance between the two means
_REFIT = 0.003  # the outside law is fitted again when it has lost or gained this share of its voxels
_MINORITY = 0.05  # the least share of the field that can pass for its background
_PATIENCE = 12  # steps without a new largest or smallest region
_SHELL = 3  # how many voxels deep the surroundings are
_TEXTURED = 1.5  # squared distances grow by more than this from one voxel apart to three; under white noise, by 1
_SUPPLE, _STIFF = 0.6, 1.4  # without texture nothing leaks: smoothness is scaled to pass thin parts, then to tidy up
_AXES = np.eye(3, dtype=int)
_STAR = np.concatenate([[[0, 0, 0]], _AXES, -_AXES])


def segment(
    field: Field,
    seed: ArrayLike | Field,
    model: Literal["gaussian", "distance"] = "gaussian",
    smoothness: float | None = None,
    *,
    metric: RiemannianMetric | None = None,
) -> Array:
    """The structure that holds `seed`, as a boolean volume within the field's mask.

    A law is fitted to each side of a surface, which then moves to where the likelihood less `smoothness` times its
    area is highest, until it rests. The result has every usable voxel of the seed, and only what is connected to one.

    Args:
        seed: A boolean volume. A few voxels are enough.
        model: "gaussian" has a full covariance in the chart at each mean. "distance" is a normal law of the geodesic
            distance from it.
        smoothness: The log-likelihood that one voxel face of surface costs: by default 1.25 for "gaussian" and 1.5 for
            "distance". Raise it if the region leaks, and lower it if thin parts are lost.
    """
    if not isinstance(model, str) or model not in _MODELS:
        raise ValueError(f"model must be 'gaussian' or 'distance', not {model!r}.")
    settings = _MODELS[model]
    if smoothness is not None:
        settings = settings._replace(smoothness=positive_number(smoothness, "smoothness"))
    field, metric = field.on(metric)
    marked = field.check_volume(seed, "seed")
    if not (marked & field.mask).any():
        cause = "lies outside the field's mask" if marked.any() else "is empty"
        raise ValueError(f"seed {cause}. Mark a few usable voxels inside the structure.")
    if marked[field.mask].all():
        raise ValueError("seed covers every usable voxel, which leaves none to set it against. Mark only a few.")

    surface = _Evolution(field, metric, marked & field.mask, settings)
    stages = surface.settle, surface.venture, surface.finish
    for done, stage in enumerate(stages):
        report("Segmenting", done / len(stages))
        stage()
    report("Segmenting", 1)
    return surface.region


class _Evolution:
    """Voxels are passed as indices (..., 3) into the field. Work on volumes is kept to `box`, around the region."""

    def __init__(self, field: Field, metric: RiemannianMetric, seed: Array, model: _Model) -> None:
        self.field, self.metric, self.seed, self.model = field, metric, seed, model
        self.region = seed.copy()
        self.box = _around(seed, (slice(0, None),) * 3)
        self.offsets, areas = area_weights(field.affine[:3, :3], field.shape)
        self.costs = model.smoothness * areas
        voxels = self._background()
        near, far = (self._roughness(voxels, field.mask, lag) for lag in (1, 3))
        self.textured = far > _TEXTURED * near
        self.noise, self.spread, self.floor = near, far, 0.0

    def settle(self) -> None:
        """Evolve against all the rest of the field.

        In a textured field such as a brain, one law cannot describe the rest, and a bundle would spread over all that
        is more like it than like the average. There the law of its surroundings may claim a voxel too.
        """
        self._evolve(self._background(), surroundings=self.textured)

    def finish(self) -> None:
        self._evolve(self._background(), surroundings=self.textured, stiffness=1 if self.textured else _STIFF)

    def venture(self) -> None:
        """Evolve against the bulk of the rest, and admit more than the inside law has seen, by the noise.

        A surface can rest halfway along a bundle that turns or forks, since the outside law has learnt the rest of it.
        In a textured field only voxels that stand apart from the bulk may be taken.
        """
        voxels = self._background()
        if len(voxels) < 10 * self.metric.manifold.dim or not self.floor:
            return
        chart = self._law(voxels).chart
        coords = self._local_means(chart, voxels)
        bulk = Bulk(coords, self.floor)
        background = bulk.contains(coords)
        if not self.textured and bulk.contains(chart.to_coords(self._inside_law().chart.base_point[None])).all():
            # Either the structure fills most of the field, or no gap parts it from the rest.
            background = ~background if background.mean() < 1 - _MINORITY else np.ones_like(background)

        def stands_apart(some: Array) -> Array:
            return ~bulk.contains(self._local_means(chart, some))

        allowed, stiffness = (stands_apart, 1) if self.textured else (None, _SUPPLE)
        for margin in (self.spread, 0.0):
            self._evolve(voxels[background], margin=margin, allowed=allowed, stiffness=stiffness)

    def _evolve(
        self,
        background: Array,
        *,
        surroundings: bool = False,
        margin: float = 0.0,
        stiffness: float = 1.0,
        allowed: Callable[[Array], Array] | None = None,
    ) -> None:
        """Fit and move until a region recurs, or only wavers, as a large one does since its laws see samples."""
        seen, sizes, outside, fitted_to = set(), [], None, 0
        while (state := (zlib.crc32(self.region[self.box].tobytes()), str(self.box))) not in seen:
            seen.add(state)
            sizes.append(np.count_nonzero(self.region[self.box]))
            early, recent = sizes[:-_PATIENCE], sizes[-_PATIENCE:]
            if early and min(early) <= min(recent) and max(recent) <= max(early):
                return
            remaining = background[~_at(self.region, background)]
            if not len(remaining):
                return
            if outside is None or abs(len(remaining) - fitted_to) > _REFIT * fitted_to:
                outside, fitted_to = self._law(remaining), len(remaining)
            inside = self._inside_law()
            contrast = self.metric.squared_dist(inside.chart.base_point, outside.chart.base_point)
            self.floor = _FLOOR**2 * float(contrast) + 1e-9 * float(np.trace(outside.covariance))

            # The surface moves a voxel at a time. Longer steps would jump thin walls.
            region, mask = self.region[self.box], self.field.mask[self.box]
            free = (_count_around(region) > 0) & (_count_around(mask & ~region) > 0) & mask & ~self.seed[self.box]
            if allowed is not None:
                free[free] = allowed(self._voxels(free))
            if not self.floor or not free.any():
                return
            rivals, points = [outside], _at(self.field.values, self._voxels(free))
            if surroundings:
                shell = self._voxels(ndimage.maximum_filter(region, 2 * _SHELL + 1) & mask & ~region)
                rivals += [self._law(spread_sample(shell))] if len(shell) > 3 * inside.chart.dim else []
            gains = inside.widened(self.floor + margin).log_likelihood(points)
            gains -= np.max([law.widened(self.floor).log_likelihood(points) for law in rivals], axis=0)
            self._keep_seeded(best_region(gains / stiffness, free, region & ~free, mask, self.offsets, self.costs))

    def _keep_seeded(self, proposal: Array) -> None:
        labels, count = ndimage.label(proposal)
        seeded = np.zeros(count + 1, bool)
        seeded[labels[self.seed[self.box]]] = True
        self.region[self.box] = seeded[labels]
        self.box = _around(self.region[self.box], self.box)

    def _law(self, voxels: Array, weights: Array | None = None) -> RegionLaw:
        weights = np.ones(len(voxels)) if weights is None else weights
        return RegionLaw.fit(self.metric, _at(self.field.values, voxels), weights, self.model.isotropic)

    def _inside_law(self) -> RegionLaw:
        """Voxels at the surface weigh little. They mix tissues, and a law that learns them leaks through them."""
        region, mask = self.region[self.box], self.field.mask[self.box]
        shares = _count_around(region)[region] / _count_around(mask)[region]
        voxels, weights = spread_sample(self._voxels(region)), spread_sample(shares) ** self.model.core
        law = self._law(voxels, weights)
        self.noise = self._roughness(voxels, self.region, 1) or self.noise
        prior = _PRIOR / (_PRIOR + weights.sum() ** 2 / np.square(weights).sum())
        return RegionLaw(law.chart, (1 - prior) * law.covariance).widened(prior * self.noise)

    def _roughness(self, voxels: Array, within: Array, lag: int) -> float:
        """The variance per coordinate that explains the median distance to voxels `lag` away."""
        others = voxels[:, None] + lag * _AXES
        on_grid = (others < within.shape).all(axis=-1)
        rows, axes = np.nonzero(on_grid & _at(within, others * on_grid[..., None]))
        if not len(rows):
            return 0.0
        squares = self.metric.squared_dist(
            *(_at(self.field.values, ends) for ends in (voxels[rows], others[rows, axes]))
        )
        return float(np.median(squares)) / (2 * self.metric.manifold.dim)

    def _local_means(self, chart: Chart, voxels: Array) -> Array:
        """Coordinates averaged over each voxel and its six neighbours. They show gaps that noise would hide."""
        stars = np.clip(voxels[:, None] + _STAR, 0, np.subtract(self.field.shape, 1))
        stars = np.where(_at(self.field.mask, stars)[..., None], stars, voxels[:, None])
        return chart.to_coords(_at(self.field.values, stars)).mean(axis=1)

    def _background(self) -> Array:
        chosen = spread_sample(np.flatnonzero(self.field.mask & ~self.region))
        return np.column_stack(np.unravel_index(chosen, self.field.shape))

    def _voxels(self, part: Array) -> Array:
        return np.argwhere(part) + np.array([side.start for side in self.box])


def _at(volume: Array, voxels: Array) -> Array:
    return volume[voxels[..., 0], voxels[..., 1], voxels[..., 2]]


def _count_around(volume: Array) -> Array:
    """How many of the 27 voxels around each are true."""
    counts = np.pad(volume, 1).view(np.uint8)
    counts = counts[:-2] + counts[1:-1] + counts[2:]
    counts = counts[:, :-2] + counts[:, 1:-1] + counts[:, 2:]
    return counts[..., :-2] + counts[..., 1:-1] + counts[..., 2:]


def _around(part: Array, box: tuple[slice, ...]) -> tuple[slice, ...]:
    """The bounding box of what is true in the `box` of a volume, with room for its surroundings."""
    (tight,) = ndimage.find_objects(part.view(np.uint8))
    ends = [(outer.start + inner.start, outer.start + inner.stop) for outer, inner in zip(box, tight, strict=True)]
    return tuple(slice(max(start - _SHELL, 0), stop + _SHELL) for start, stop in ends)
