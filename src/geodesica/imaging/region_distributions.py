"""The distributions that segmentation fits to the voxels on either side of a surface."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.cluster.vq import vq
from scipy.special import chdtr, chdtri

from geodesica._typing import Array
from geodesica.metrics import RiemannianMetric
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.means.subsample import spread_evenly

_SAMPLES = 3000
_CENTRAL_STEPS, _MOST_STEPS = 5, 40
_APART = 1e-4  # the share of a normal distribution that lies beyond the gap
_PRIOR = 8  # the noise between neighbours counts as this many voxels in a distribution, so that a small region has one
_MOST_PARTS, _LEAST_PART = 8, 40
_WINDOW = 5  # voxels across the neighbourhood of a local mean


class RegionDistribution(NamedTuple):
    """A normal distribution in the chart at a Fréchet mean: Lenglet's distribution for concentrated data."""

    chart: Chart
    covariance: Array

    @classmethod
    def fit(
        cls, metric: RiemannianMetric, points: Array, weights: Array, isotropic: bool, noise: float | None = None
    ) -> "RegionDistribution":
        """If `isotropic`, the density depends on the geodesic distance from the mean alone."""
        chart = metric.chart(metric.fit_mean(points, weights, tol=1e-3).mean)
        coords = chart.to_coords(points)
        return cls(chart, _covariance(coords, weights, isotropic, noise))

    def widened(self, variance: float) -> "RegionDistribution":
        return RegionDistribution(self.chart, self.covariance + variance * np.eye(self.chart.dim))

    def log_likelihood(self, points: Array) -> Array:
        """Up to a constant that all distributions on the manifold share."""
        return _log_normal(self.chart.to_coords(points), self.covariance)


class Mixture(NamedTuple):
    """Several normal distributions in one chart, for a region of several tissues."""

    chart: Chart
    shares: Array
    means: Array
    covariances: Array

    @classmethod
    def fit(cls, chart: Chart, coords: Array, smoothed: Array, noise: float, isotropic: bool) -> "Mixture":
        """Voxels are grouped by their `smoothed` coordinates, so that noise does not choose their group."""
        labels = _split(smoothed, min(_MOST_PARTS, len(coords) // _LEAST_PART + 1))
        parts = [coords[labels == label] for label in np.unique(labels)]
        means = np.array([part.mean(axis=0) for part in parts])
        covariances = [
            _covariance(part - mean, np.ones(len(part)), isotropic, noise)
            for part, mean in zip(parts, means, strict=True)
        ]
        return cls(chart, np.array([len(part) for part in parts]) / len(coords), means, np.array(covariances))

    def only(self, kept: Array) -> "Mixture":
        """These parts, or all if none is kept."""
        return Mixture(self.chart, self.shares[kept], self.means[kept], self.covariances[kept]) if kept.any() else self

    def widened(self, variance: float) -> "Mixture":
        return self._replace(covariances=self.covariances + variance * np.eye(self.chart.dim))

    def log_likelihood(self, points: Array, heard: Array | bool = True) -> Array:
        """`heard` (parts, points) says which parts count for each point."""
        parts = _log_normal(self.chart.to_coords(points) - self.means[:, None], self.covariances)
        return np.logaddexp.reduce(np.where(heard, parts + np.log(self.shares)[:, None], -np.inf))


class DriftingDistribution:
    """A normal distribution whose mean is that of the region's voxels nearby, for a bundle that turns.

    `coords` (X, Y, Z, dim) and `weights` cover a box, and the weights are zero outside the region.

    Attributes:
        drift: The squared distance that the mean moves from one voxel to the next, summed over the axes.
    """

    def __init__(self, coords: Array, weights: Array, noise: float, isotropic: bool) -> None:
        region = weights > 0
        own = np.concatenate([coords * weights[..., None], weights[..., None]], axis=-1)
        sums = ndimage.uniform_filter(own, _WINDOW, mode="constant", axes=(0, 1, 2)) * _WINDOW**3
        least = 1e-3 * weights[region].min()
        self._means = (sums - own)[..., :-1] / ((sums - own)[..., -1:] + least)  # no voxel vouches for itself
        self._covariance = _covariance((coords - self._means)[region], weights[region], isotropic, noise)
        means, self.drift = sums[..., :-1] / (sums[..., -1:] + least), 0.0
        for axis in range(3):
            along, inside = np.moveaxis(means, axis, 0), np.moveaxis(region, axis, 0)
            if (pairs := inside[1:] & inside[:-1]).any():
                self.drift += float(np.square(along[1:][pairs] - along[:-1][pairs]).sum(axis=1).mean())

    def squared_gaps(self, coords: Array, where: Array) -> Array:
        """(K, voxels): from K points to the local means of the voxels that `where` marks."""
        return np.square(coords[:, None] - self._means[where]).sum(axis=-1)

    def log_likelihood(self, coords: Array, where: Array, margin: float) -> Array:
        """Of the voxels that the boolean volume `where` marks, with `margin` added to the variances."""
        return _log_normal(coords - self._means[where], self._covariance + margin * np.eye(coords.shape[1]))


def spread_sample(items: Array) -> Array:
    """Enough of the items to fit a distribution."""
    return items[spread_evenly(len(items), _SAMPLES)]


class Bulk:
    """The main population among some coordinates: all that no gap parts from their central half.

    The distribution of that half is widened over what it can explain, again and again, so a continuum is kept whole.
    Spreads below the variance `floor` do not count.
    """

    def __init__(self, coords: Array, floor: float) -> None:
        dim = coords.shape[1]
        self._gap = chdtri(dim, _APART)
        kept, squares = np.ones(len(coords), bool), np.square(coords - np.median(coords, axis=0)).sum(axis=1)
        for step in range(_MOST_STEPS):
            central, before = step < _CENTRAL_STEPS, kept
            kept = squares <= (np.median(squares) if central else self._gap)
            if not central and np.array_equal(kept, before):
                break
            self._mean = coords[kept].mean(axis=0)
            centred = coords[kept] - self._mean
            # The central half of a normal distribution has this share of its variance.
            share = 2 * chdtr(dim + 2, chdtri(dim, 0.5)) if central else 1
            self._covariance = centred.T @ centred / (share * len(centred)) + floor * np.eye(dim)
            squares = _squared_mahalanobis(coords - self._mean, self._covariance)

    @property
    def variance(self) -> float:
        return float(np.trace(self._covariance))

    def contains(self, coords: Array) -> Array:
        return _squared_mahalanobis(coords - self._mean, self._covariance) <= self._gap


def _split(coords: Array, count: int) -> Array:
    """Labels of up to `count` clusters. The widest is halved along its main axis, and k-means tidies up."""
    labels, centres = np.zeros(len(coords), int), coords.mean(axis=0, keepdims=True)
    for _ in range(count - 1):
        offsets = coords - centres[labels]
        widest = np.bincount(labels, np.einsum("ij,ij->i", offsets, offsets)).argmax()
        members = offsets[labels == widest]
        values, vectors = np.linalg.eigh(members.T @ members / len(members))
        step = vectors[:, -1] * abs(values[-1]) ** 0.5
        centres = np.vstack([np.delete(centres, widest, axis=0), centres[widest] + step, centres[widest] - step])
        labels = vq(coords, centres, check_finite=False)[0]
        sizes = np.bincount(labels).clip(1)
        centres = np.column_stack([np.bincount(labels, column) / sizes for column in coords.T])
    return labels


def _covariance(offsets: Array, weights: Array, isotropic: bool, noise: float | None = None) -> Array:
    """With `noise`, it is drawn towards that variance, the more the fewer the voxels."""
    covariance, identity = (offsets.T * weights) @ offsets / weights.sum(), np.eye(offsets.shape[1])
    if isotropic:
        covariance = np.trace(covariance) / len(identity) * identity
    if noise is None:
        return covariance
    prior = _PRIOR / (_PRIOR + weights.sum() ** 2 / np.square(weights).sum())
    return (1 - prior) * covariance + prior * noise * identity


def _log_normal(offsets: Array, covariance: Array) -> Array:
    return -0.5 * (_squared_mahalanobis(offsets, covariance) + np.linalg.slogdet(covariance).logabsdet[..., None])


def _squared_mahalanobis(coords: Array, covariance: Array) -> Array:
    standard = coords @ np.linalg.inv(np.linalg.cholesky(covariance)).mT
    return np.einsum("...j,...j->...", standard, standard)
