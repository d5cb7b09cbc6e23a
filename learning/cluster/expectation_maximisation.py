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


class View(NamedTuple):
    """The samples as seen from near the mean of a component."""

    chart: Chart
    coords: Array
    log_volume: Array

    @classmethod
    def at(cls, metric: RiemannianMetric, origin: Array, points: Array) -> "View":
        chart = metric.chart(origin)
        coords = chart.unchecked.to_coords(points)
        with np.errstate(divide="ignore"):
            return cls(chart, coords, chart.log_volume_density(coords))

    def is_centred(self, weights: Array, final: bool) -> bool:
        offset, squares = weights @ self.coords, weights @ np.square(self.coords)
        return bool(offset @ offset <= (_MEAN_TOLERANCE**2 * squares.min() if final else _LEEWAY**2 * squares.sum()))

    def at_mean(self, points: Array, weights: Array) -> "View":
        metric, offset, members = self.chart.metric, weights @ self.coords, weights > 0
        start = self.chart.from_coords(offset) if self.chart.contains(offset) else self.chart.base_point
        return self.at(metric, metric.fit_mean(points[members], weights[members], init=start, tol=1e-4).mean, points)

    def about(self, shares: Array) -> "View":
        """With the coordinates counted from their average."""
        return self._replace(coords=self.coords - shares @ self.coords)

    def normal(self, groups: Groups, index: int) -> tuple[Normal, Array]:
        """A group's distribution about the origin, and its log density at all samples."""
        normal = Normal.of(groups.covariance(index, partial(self.coords.take, axis=0)))
        return normal, normal.log_density(self.coords) - self.log_volume


class Run(NamedTuple):
    weights: Array
    views: list[View]
    normals: list[Normal]
    log_joint: Array
    """(components, samples): the logarithms of weight × density."""
    likelihood: float
    n_iter: int
    converged: bool


class Problem(NamedTuple):
    """The samples and settings of a fit. The mass that a component has beyond its chart is not allowed for."""

    metric: RiemannianMetric
    points: Array
    weights: Array
    amount: float | None
    tol: float
    max_iter: int

    def from_means(self, start: Array) -> Run:
        """After a few steps of k-means."""
        partition = StoredPartition(self.metric, self.points, self.weights)
        means = lloyd(partition, start, tol=0.1, max_iter=3, mean_tol=0.03).centres
        views = [View.at(self.metric, mean, self.points) for mean in means]
        return self.from_posteriors((partition.labels == np.arange(len(means))[:, None]).astype(float), views)

    def from_posteriors(self, posteriors: Array, views: list[View]) -> Run:
        views, resolutions = views.copy(), self.resolutions(views)

        def iterate(masses: Array, final: bool) -> tuple[list[Normal], Array, Array, float]:
            """The Gaussians for these masses, then the joint densities, posteriors and likelihood under them."""
            groups, normals, log_joint = self.groups(masses, resolutions), [], np.empty(masses.shape)
            for k, mass in enumerate(masses):
                shares = mass / mass.sum()
                if not views[k].is_centred(shares, final):
                    views[k] = views[k].at_mean(self.points, shares)
                centred = views[k] if final else views[k].about(shares)
                normal, log_joint[k] = centred.normal(groups, k)
                normals.append(normal)
            log_joint += np.log(masses.sum(axis=1) / masses.sum())[:, None]
            posteriors, log_densities = bayes(log_joint, axis=0)
            return normals, log_joint, posteriors, float(self.weights @ log_densities)

        likelihood, n_iter, converged = -math.inf, 0, False
        while not converged and n_iter < self.max_iter:
            masses = self.masses(posteriors)
            previous, (normals, log_joint, posteriors, likelihood) = likelihood, iterate(masses, final=False)
            # Shrinkage and a change of chart do not quite maximise the likelihood, so the last steps may lose a little.
            n_iter, converged = n_iter + 1, likelihood - previous < self.tol
        if not all(view.is_centred(mass / mass.sum(), final=True) for view, mass in zip(views, masses, strict=True)):
            normals, log_joint, _, likelihood = iterate(masses, final=True)
        return Run(masses.sum(axis=1) / masses.sum(), views, normals, log_joint, likelihood, n_iter, converged)

    def masses(self, posteriors: Array) -> Array:
        masses = (posteriors + 1e-300) * self.weights
        masses *= masses >= _NEGLIGIBLE * masses.max(axis=1, keepdims=True)
        return masses

    def resolutions(self, views: list[View]) -> Array:
        return self.metric.resolution(np.stack([view.chart.base_point for view in views]))

    def groups(self, masses: Array, resolutions: Array) -> Groups:
        members = [np.flatnonzero(mass > 0) for mass in masses]
        return Groups(members, list(map(np.take, masses, members)), self.amount, resolutions)
