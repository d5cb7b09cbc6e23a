"""Segmentation by a surface that evolves under region likelihoods, after Lenglet, Rousson, Deriche and Faugeras."""

import zlib
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from geodesica._progress import report
from geodesica._typing import Array
from geodesica.imaging.contrast import Contrast
from geodesica.imaging.field import Field
from geodesica.imaging.local_statistics import STAR, at, differences, local_means, stars, texture_of
from geodesica.imaging.region_distributions import (
    Bulk,
    DriftingDistribution,
    Mixture,
    RegionDistribution,
    spread_sample,
)
from geodesica.imaging.surface import area_weights, best_region, box_around, count_around, front_of, parts_with
from geodesica.imaging.voxels import Voxels
from geodesica.manifolds.arrays import positive_number
from geodesica.metrics import Chart, RiemannianMetric


class _Model(NamedTuple):
    isotropic: bool
    smoothness: float
    core: int  # a voxel's weight in the fit is this power of the share of its neighbours that are inside too


_MODELS = {"gaussian": _Model(False, 1.25, 2), "distance": _Model(True, 1.5, 4)}
_FLOOR = 0.03  # no distribution is narrower than this share of the distance between the two means
_REFIT = 0.02  # the outside distribution is fitted again when its voxels change by this share
_MINORITY = 0.05  # the least share of the field that can pass for its background
_PATIENCE = 12  # steps without a new largest or smallest region
_ROOM = 3  # voxels around the region, within which a step stays
_SUPPLE, _STIFF = 0.6, 1.4  # smoothness is scaled to pass thin parts, then to tidy up
_LAG = 1.0  # a local mean lags behind a moving front: this share of its squared drift widens the distributions
_ALIKE = 2.0  # noise alone puts the parts of one tissue this many variances from its mean
_TISSUE = 0.15  # the least share of the field that counts as a second background


def segment(
    field: Field,
    seed: ArrayLike | Field,
    model: Literal["gaussian", "distance"] = "gaussian",
    smoothness: float | None = None,
    *,
    metric: RiemannianMetric | None = None,
) -> Array:
    """Segment the structure around a seed, such as a fibre bundle in a diffusion tensor image.

    A surface moves to where the evidence for the voxels inside it, less `smoothness` times its area, is highest. Among
    uniform tissues, the evidence is the likelihood ratio of a distribution for each side. In a field with texture, such
    as a brain, it is how far a voxel stands apart from the bulk of the field in the same way as the structure.

    Args:
        field: Tensors, numbers or points of any manifold. Mask out the background, and segment before blurring.
        seed: A boolean volume (X, Y, Z), or an image on the field's grid. One voxel is enough.
        model: "gaussian" follows a bundle that turns: it has a full covariance in the tangent space at each mean.
            "distance" suits uniform structures: it is a normal distribution of the geodesic distance from the mean.
        smoothness: The log-likelihood that one voxel face of surface costs. None means 1.25 for "gaussian" and 1.5 for
            "distance". Raise it if the region leaks, and lower it if thin parts are lost.
        metric: None means affine-invariant for tensors, and Euclidean for numbers.

    Returns:
        A boolean volume (X, Y, Z) within the field's mask. It has every usable voxel of the seed, and only what is
        connected to one.

    References:
        Lenglet, Rousson, Deriche and Faugeras (2004). Statistics on Multivariate Normal Distributions. INRIA RR-5242.

    Examples:
        >>> import numpy as np
        >>> from geodesica.imaging import Field, segment
        >>> image = np.random.default_rng(0).normal(0, 0.1, (12, 12, 6))
        >>> image[2:7, 2:7, 1:5] += 1
        >>> seed = np.zeros(image.shape, bool)
        >>> seed[4, 4, 2] = True
        >>> int(segment(Field(image), seed).sum())  # 5 × 5 × 4
        100
    """
    if not isinstance(model, str) or model not in _MODELS:
        raise ValueError(f"model must be 'gaussian' or 'distance', not {model!r}.")
    settings = _MODELS[model]
    if smoothness is not None:
        settings = settings._replace(smoothness=positive_number(smoothness, "smoothness"))
    voxels = Voxels(field, metric)
    field, metric = voxels.field, voxels.metric
    marked = field.check_volume(seed, "seed")
    if not (marked & field.mask).any():
        cause = "lies outside the field's mask" if marked.any() else "is empty"
        raise ValueError(f"seed {cause}. Mark a few usable voxels inside the structure.")
    if marked[field.mask].all():
        raise ValueError("seed covers every usable voxel, which leaves none to set it against. Mark only a few.")

    offsets, areas = area_weights(field.affine[:3, :3], field.shape)
    costs, marked = settings.smoothness * areas, marked & field.mask
    measured = _without_padding(field, marked) if metric.manifold.dim > 1 else field
    sample = _sample_of(measured.mask)
    points = at(field.values, sample)
    chart = RegionDistribution.fit(metric, points, np.ones(len(points)), isotropic=True).chart
    texture = texture_of(measured, chart, sample)
    if texture.is_correlated and texture.is_uneven and chart.dim > 1:
        contrast = Contrast(measured, chart, points, offsets, costs)
        if contrast.has_structures:
            return contrast.structures(marked, turning=not settings.isotropic)

    surface = _Evolution(field, metric, marked, settings, offsets, costs)
    stages = [surface.settle, surface.venture, surface.finish]
    if texture.is_correlated and chart.dim == 1:
        del stages[1:]  # numbers have no direction to follow, and would lead down every slope of the image
    for done, stage in enumerate(stages):
        report("Segmenting", done / len(stages))
        stage()
    report("Segmenting", 1)
    return surface.region


def _sample_of(volume: Array) -> Array:
    return np.column_stack(np.unravel_index(spread_sample(np.flatnonzero(volume)), volume.shape))


def _without_padding(field: Field, seed: Array) -> Field:
    """Some programs fill the air with one value. Measured voxels do not repeat, and it would pass for their bulk."""
    points = at(field.values, _sample_of(field.mask))
    values, counts = np.unique(points.reshape(len(points), -1), axis=0, return_counts=True)
    if counts.max() < max(_MINORITY * len(points), 2):
        return field
    mask = field.mask & (field.values.reshape(*field.shape, -1) != values[counts.argmax()]).any(axis=-1)
    return Field(field.values, field.affine, mask) if mask[seed].all() else field


class _Evolution:
    """Voxels are passed as indices (..., 3) into the field. Work on volumes is kept to `box`, around the region."""

    def __init__(
        self, field: Field, metric: RiemannianMetric, seed: Array, model: _Model, offsets: Array, costs: Array
    ) -> None:
        self.field, self.metric, self.seed, self.model = field, metric, seed, model
        self.region = seed.copy()
        self.box = box_around(seed, (slice(0, None),) * 3, _ROOM)
        self.offsets, self.costs = offsets, costs
        voxels = self._background()
        near, far = (differences(field, metric, voxels, field.mask, step) for step in (1, 3))
        self.field_noise = self.noise = float(np.median(near))
        self.spread, self.floor = float(np.median(far)), 0.0

    def settle(self) -> None:
        """Evolve against all the rest of the field."""
        self._evolve(self._background())

    def finish(self) -> None:
        """Follow what is continuous with the region however far it turns, and then tidy up."""
        self._evolve(self._background(), lag=_LAG, stiffness=_SUPPLE)
        self._evolve(self._background(), lag=0.0, stiffness=_STIFF)

    def venture(self) -> None:
        """Evolve against the bulk of the rest, and admit more than the inside distribution has seen, by the noise.

        A surface can rest halfway along a bundle that turns or forks, since the outside has learnt the rest of it.
        """
        voxels, fewest = self._background(), 10 * self.metric.manifold.dim
        if len(voxels) < fewest or not self.floor:
            return
        chart = self._distribution(voxels).chart
        coords = local_means(self.field, chart, voxels)
        bulk = Bulk(coords, self.floor)
        background = bulk.contains(coords)
        centre = chart.to_coords(self._inside_distribution().chart.base_point[None])
        if bulk.contains(centre).all():
            # Either the structure fills most of the field, or no gap parts it from the rest.
            background = ~background if background.mean() < 1 - _MINORITY else np.ones_like(background)
        elif (others := ~background).mean() > _TISSUE:
            second = Bulk(coords[others], self.floor)  # a uniform one is a tissue, and no bundle that turns
            if second.variance < 2 * bulk.variance and not second.contains(centre).all():
                background |= second.contains(coords)
        if not background.all():
            # The rim of a structure passes for background, and a fit that learns it would explain the structure too.
            around = local_means(self.field, chart, stars(self.field, voxels).reshape(-1, 3))
            sides = bulk.contains(around).reshape(len(voxels), -1)
            clear = background & (sides == sides[:, :1]).all(axis=1)
            background = clear if clear.sum() >= fewest else background
        for margin in (self.spread, 0.0):
            self._evolve(voxels[background], margin=margin, stiffness=_SUPPLE, least_share=_MINORITY)

    def _evolve(
        self,
        background: Array,
        *,
        margin: float = 0.0,
        lag: float | None = None,
        least_share: float = 0.0,
        stiffness: float = 1.0,
    ) -> None:
        """Fit and move until a region recurs, or only wavers, as a large one does since its distributions see samples.

        With a `lag`, the inside distribution has a local mean.
        """
        seen, sizes, fitted_to = set(), [], 0
        while (state := (zlib.crc32(self.region[self.box].tobytes()), str(self.box))) not in seen:
            seen.add(state)
            sizes.append(np.count_nonzero(self.region[self.box]))
            early, recent = sizes[:-_PATIENCE], sizes[-_PATIENCE:]
            if early and min(early) <= min(recent) and max(recent) <= max(early):
                return
            remaining = background[~at(self.region, background)]
            if not len(remaining):
                return
            if abs(len(remaining) - fitted_to) > _REFIT * fitted_to:
                outside, fitted_to = self._distribution(remaining), len(remaining)
                mixture = self._mixture(outside.chart, remaining)
            inside = self._inside_distribution()
            contrast = self.metric.squared_dist(inside.chart.base_point, outside.chart.base_point)
            self.floor = _FLOOR**2 * float(contrast) + 1e-9 * float(np.trace(outside.covariance))

            region, mask = self.region[self.box], self.field.mask[self.box]
            free = front_of(region, mask, deep=stiffness == _SUPPLE) & ~self.seed[self.box]
            if not self.floor or not free.any():
                return
            rest = mixture.only(self._foreign(mixture, inside, least_share))
            points = at(self.field.values, self._voxels(free))
            if lag is not None:
                gains = self._local_gains(inside.chart, rest, points, free, lag)
            else:
                gains = inside.widened(self.floor + margin).log_likelihood(points)
                gains -= rest.widened(self.floor).log_likelihood(points)
            self._keep_seeded(best_region(gains / stiffness, free, region & ~free, mask, self.offsets, self.costs))

    def _local_gains(self, chart: Chart, rest: Mixture, points: Array, free: Array, lag: float) -> Array:
        """Of the `free` voxels, under a local inside mean. Parts of `rest` that continue the region have no say."""
        drifting = self._drifting_distribution(chart)
        slack = self.floor + lag * drifting.drift
        gaps = drifting.squared_gaps(chart.to_coords(rest.chart.from_coords(rest.means)), free)
        # Such a part is within the noise of the local mean, and nearer to it than to the mean of all the rest.
        heard = gaps >= np.minimum(self._chance(len(STAR)), np.square(rest.means).sum(axis=1))[:, None]
        outside = rest.widened(slack).log_likelihood(points, heard | ~heard.any(axis=0))
        return drifting.log_likelihood(chart.to_coords(points), free, slack) - outside

    def _chance(self, count: int) -> float:
        """The squared distance that noise can put between a part of a mixture and the mean of so many voxels."""
        return self.noise * (_ALIKE + 2 * self.metric.manifold.dim / count) + self.floor

    def _keep_seeded(self, proposal: Array) -> None:
        self.region[self.box] = parts_with(proposal, self.seed[self.box])
        self.box = box_around(self.region[self.box], self.box, _ROOM)

    def _distribution(self, voxels: Array) -> RegionDistribution:
        return RegionDistribution.fit(
            self.metric, at(self.field.values, voxels), np.ones(len(voxels)), self.model.isotropic
        )

    def _mixture(self, chart: Chart, voxels: Array) -> Mixture:
        coords, smoothed = chart.to_coords(at(self.field.values, voxels)), local_means(self.field, chart, voxels)
        return Mixture.fit(chart, coords, smoothed, self.field_noise, self.model.isotropic)

    def _foreign(self, mixture: Mixture, inside: RegionDistribution, least_share: float) -> Array:
        """The parts that are not too small, and no mere remainder of a uniform structure."""
        voxels, dim = self._voxels(self.region[self.box]), inside.chart.dim
        if len(voxels) < len(STAR):
            voxels = np.unique(stars(self.field, voxels).reshape(-1, 3), axis=0)
            centre = mixture.chart.to_coords(at(self.field.values, voxels)).mean(axis=0)
        else:
            centre = mixture.chart.to_coords(inside.chart.base_point)
        squares = np.square(mixture.means - centre).sum(axis=1) + max(np.trace(inside.covariance) - dim * self.noise, 0)
        return (squares > self._chance(len(voxels))) & (mixture.shares >= least_share)

    def _inside_distribution(self) -> RegionDistribution:
        region = self.region[self.box]
        voxels, weights = spread_sample(self._voxels(region)), spread_sample(self._core()[region])
        self.noise = float(np.median(differences(self.field, self.metric, voxels, self.region, 1))) or self.noise
        return RegionDistribution.fit(
            self.metric, at(self.field.values, voxels), weights, self.model.isotropic, self.noise
        )

    def _drifting_distribution(self, chart: Chart) -> DriftingDistribution:
        region = self.region[self.box]
        coords = np.zeros((*region.shape, chart.dim))
        coords[region] = chart.to_coords(self.field.values[self.box][region])
        return DriftingDistribution(coords, self._core(), self.noise, self.model.isotropic)

    def _core(self) -> Array:
        """Voxels at the surface weigh little. They mix tissues, and a fit that learns them leaks through them."""
        region, mask = self.region[self.box], self.field.mask[self.box]
        return region * (count_around(region) / count_around(mask).clip(1)) ** self.model.core

    def _background(self) -> Array:
        return _sample_of(self.field.mask & ~self.region)

    def _voxels(self, part: Array) -> Array:
        return np.argwhere(part) + np.array([side.start for side in self.box])
