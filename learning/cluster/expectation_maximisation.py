"""The iteration that fits a Gaussian mixture. Points are valid, and weights positive with sum 1.

A normal law that is off centre in a chart is a law too. So a chart stays while its component's mean is near the origin,
and most iterations need no `log` and no volume density. The charts move onto the means for the result.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from geodesica._typing import Array
from geodesica.learning._base.posteriors import bayes
from geodesica.learning.cluster.lloyd import lloyd
from geodesica.learning.cluster.partitions import StoredPartition
from geodesica.learning.distributions.components import Groups
from geodesica.learning.distributions.normal import Normal
from geodesica.metrics import Chart, RiemannianMetric

_NEGLIGIBLE = 1e-10  # a weight, beside the largest of its component
_LEEWAY = 0.3  # how far a mean may be from its chart's origin on the way, in RMS distances
_MEAN_TOLERANCE = 1e-5  # the same at the end, in the least deviation along an axis: far below the standard error


class Run(NamedTuple):
    weights: Array
    charts: list[Chart]
    normals: list[Normal]
    likelihood: float
    n_iter: int
    converged: bool


class _View(NamedTuple):
    """The samples as seen from near the mean of a component."""

    chart: Chart
    coords: Array
    log_volume: Array

    @classmethod
    def at(cls, metric: RiemannianMetric, origin: Array, points: Array) -> "_View":
        chart = metric.chart(origin)
        coords = chart.unchecked.to_coords(points)
        with np.errstate(divide="ignore"):
            return cls(chart, coords, chart.log_volume_density(coords))

    def is_centred(self, weights: Array, final: bool) -> bool:
        offset, squares = weights @ self.coords, weights @ np.square(self.coords)
        return bool(offset @ offset <= (_MEAN_TOLERANCE**2 * squares.min() if final else _LEEWAY**2 * squares.sum()))

    def at_mean(self, points: Array, weights: Array) -> "_View":
        metric, offset, members = self.chart.metric, weights @ self.coords, weights > 0
        start = self.chart.from_coords(offset) if self.chart.contains(offset) else self.chart.base_point
        return self.at(metric, metric.fit_mean(points[members], weights[members], init=start, tol=1e-4).mean, points)


def expect_and_maximise(
    metric: RiemannianMetric,
    points: Array,
    weights: Array,
    start: Array,
    amount: float | None,
    tol: float,
    max_iter: int,
) -> Run:
    """From a few steps of k-means. The mass that a component has beyond its chart is not allowed for."""
    partition = StoredPartition(metric, points, weights)
    means = lloyd(partition, start, tol=0.1, max_iter=3).centres
    resolutions = metric.resolution(means)
    views = [_View.at(metric, mean, points) for mean in means]

    def iterate(masses: Array, final: bool) -> tuple[list[Normal], Array, float]:
        """The normal laws for these masses, then the posteriors and the likelihood under them."""
        members = [np.flatnonzero(mass > 0) for mass in masses]
        groups = Groups(members, list(map(np.take, masses, members)), amount, resolutions)
        normals, log_joint = [], np.empty(masses.shape)
        for k, mass in enumerate(masses):
            shares = mass / mass.sum()
            if not views[k].is_centred(shares, final):
                views[k] = views[k].at_mean(points, shares)
            coords = views[k].coords if final else views[k].coords - shares @ views[k].coords
            normals.append(Normal.of(groups.covariance(k, partial(coords.take, axis=0))))
            log_joint[k] = normals[k].log_density(coords) - views[k].log_volume
        posteriors, log_densities = bayes(log_joint + np.log(masses.sum(axis=1) / masses.sum())[:, None], axis=0)
        return normals, posteriors, float(weights @ log_densities)

    posteriors, likelihood = (partition.labels == np.arange(len(means))[:, None]).astype(float), -math.inf
    n_iter, converged = 0, False
    while not converged and n_iter < max_iter:
        masses = (posteriors + 1e-300) * weights
        masses *= masses >= _NEGLIGIBLE * masses.max(axis=1, keepdims=True)
        previous, (normals, posteriors, likelihood) = likelihood, iterate(masses, final=False)
        # Shrinkage and a change of chart do not quite maximise the likelihood, so the last steps may lose a little.
        n_iter, converged = n_iter + 1, likelihood - previous < tol
    if not all(view.is_centred(mass / mass.sum(), final=True) for view, mass in zip(views, masses, strict=True)):
        normals, _, likelihood = iterate(masses, final=True)
    charts = [view.chart for view in views]
    return Run(masses.sum(axis=1) / masses.sum(), charts, normals, likelihood, n_iter, converged)
