"""The laws that segmentation fits to the voxels on either side of a surface."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtr, chdtri

from geodesica._typing import Array
from geodesica.metrics import RiemannianMetric
from geodesica.metrics.chart import Chart

_SAMPLES = 3000
_GOLDEN = (5**0.5 - 1) / 2
_CENTRAL_STEPS, _MOST_STEPS = 5, 40
_APART = 1e-4  # the share of a normal law that lies beyond the gap


class RegionLaw(NamedTuple):
    """A normal law in the chart at a Fréchet mean: Lenglet's law for concentrated data."""

    chart: Chart
    covariance: Array

    @classmethod
    def fit(cls, metric: RiemannianMetric, points: Array, weights: Array, isotropic: bool) -> "RegionLaw":
        """If `isotropic`, the density depends on the geodesic distance from the mean alone."""
        chart = metric.chart(metric.fit_mean(points, weights, tol=1e-3).mean)
        coords = chart.to_coords(points)
        covariance = (coords.T * weights) @ coords / weights.sum()
        return cls(chart, np.trace(covariance) / chart.dim * np.eye(chart.dim) if isotropic else covariance)

    def widened(self, variance: float) -> "RegionLaw":
        return RegionLaw(self.chart, self.covariance + variance * np.eye(self.chart.dim))

    def log_likelihood(self, points: Array) -> Array:
        """Up to a constant that all laws on the manifold share."""
        squares = _squared_mahalanobis(self.chart.to_coords(points), self.covariance)
        return -0.5 * (squares + np.linalg.slogdet(self.covariance).logabsdet)


def spread_sample(items: Array) -> Array:
    """Enough of the items to fit a law. Irrational steps cannot fall in with the rows of a grid."""
    if len(items) <= _SAMPLES:
        return items
    return items[np.sort(np.arange(_SAMPLES) * _GOLDEN % 1 * len(items)).astype(int)]


class Bulk:
    """The main population among some coordinates: all that no gap parts from their central half.

    The law of that half is widened over what it can explain, again and again, so a continuum is kept whole.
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
            # The central half of a normal law has this share of its variance.
            share = 2 * chdtr(dim + 2, chdtri(dim, 0.5)) if central else 1
            self._covariance = centred.T @ centred / (share * len(centred)) + floor * np.eye(dim)
            squares = _squared_mahalanobis(coords - self._mean, self._covariance)

    def contains(self, coords: Array) -> Array:
        return _squared_mahalanobis(coords - self._mean, self._covariance) <= self._gap


def _squared_mahalanobis(coords: Array, covariance: Array) -> Array:
    standard = coords @ np.linalg.inv(np.linalg.cholesky(covariance)).T
    return np.einsum("ij,ij->i", standard, standard)
