"""How far a sample may lie from a robust fit."""

import math

import numpy as np
from scipy.special import ndtri

from geodesica._kernels.runtime.threads import serial_blas
from geodesica._typing import Array
from geodesica.learning._base.span_chart import SpanChart, sample_chart
from geodesica.learning._base.subsample import Subsample, subsample_size
from geodesica.learning.distributions.normal import squared_lengths
from geodesica.learning.inference.confidence import noise_level
from geodesica.learning.means.capped_fit import DOUBTFUL, Ellipsoid, is_few, robust_ball, robust_ellipsoid
from geodesica.metrics import Chart

_CORE = 0.99  # the share of Gaussian samples that the fit keeps
_PER_DIMENSION = 3  # samples, from which directions are judged
_DISTANCE_SHARE = 0.5  # of the level. The samples that distance flags are mostly those that direction flags too.
_MOST_CHARTS = 4


class OutlierRule:
    """Scores that a sample like the bulk of `points` exceeds with probability `level` at most. Weights sum to 1.

    A score is a squared Mahalanobis distance or, if that is more, the squared distance, scaled so that their limits
    agree. With too few samples for a covariance, it is the distance.

    Attributes:
        chart: One near the mean of the bulk. The chart that is given is left if outliers have drawn it away.
        own_scores: Those of `points`.
    """

    def __init__(self, chart: Chart, points: Array, weights: Array, level: float) -> None:
        for remaining in reversed(range(_MOST_CHARTS)):
            coords, floor = chart.unchecked.to_coords(points), noise_level(chart)
            with serial_blas():
                ball = robust_ball(coords, weights, floor)
            if not remaining or ball.centre @ ball.centre <= ball.mean / 4 + ball.least:
                break
            near = chart.metric.fit_mean(points[ball.chosen], weights[ball.chosen], tol=1e-2).mean
            chart = sample_chart(chart.metric, near, points)
        self.chart, self.centre = chart, ball.centre
        self.ellipsoid: Ellipsoid | None = None
        self.threshold = math.sqrt(limit := ball.limit(1 - _DISTANCE_SHARE * level))
        with serial_blas():
            if 1 / (weights @ weights) > _PER_DIMENSION * chart.metric.manifold.dim - 1e-6 and limit < math.inf:
                core = min(_CORE, 1 - level)
                self.ellipsoid = robust_ellipsoid(coords, weights, floor, False, core, ball)
                self.threshold = _mahalanobis_limit(self.ellipsoid, core, level)
            self.scale = self.threshold / limit if self.ellipsoid else 1.0
            self.own_scores = self._scores(coords, 0.0)

    def scores(self, points: Array) -> Array:
        coords = self.chart.to_coords(points)
        beyond: Array | float = 0.0
        if isinstance(self.chart, SpanChart):  # which drops the directions that no fitted sample had
            beyond = abs(self.chart.metric.squared_dist(points, self.chart.base_point) - squared_lengths(coords))
        return self._scores(coords, beyond)

    def _scores(self, coords: Array, beyond: Array | float) -> Array:
        squares = squared_lengths(coords - self.centre) + beyond
        if self.ellipsoid is None:
            return np.sqrt(squares)
        return np.maximum(self.ellipsoid.mahalanobis(coords - self.ellipsoid.centre), self.scale * squares)


def representatives(points: Array, weights: Array | None) -> tuple[Array, Array]:
    """The samples in memory to fit a rule to: those with weight or, of very many, those that chunks would give."""
    if len(points) > subsample_size(points.shape):
        subsample = Subsample(points.shape, weights)
        given = np.ones(len(subsample.rows)) if weights is None else weights[subsample.rows]
        return points[subsample.rows], subsample.shares(given)
    if weights is None:
        return points, np.full(len(points), 1 / len(points))
    return points[weights > 0], weights[weights > 0]


def _mahalanobis_limit(fit: Ellipsoid, core: float, level: float) -> float:
    """A Gaussian's quantile (Cerioli 2010), raised where the samples show a longer tail."""
    searched = not is_few(fit.weights, len(fit.centre))  # the best of several starts is too tight, unless rows are many
    share = fit.count / (fit.count + DOUBTFUL) if searched else 1.0
    limit = fit.quantile(1 - share * level) * fit.correction(fit.rank, core)
    # Cube roots of squares are nearly normal. Their spread counts as far as it exceeds its own error.
    roots, near = np.cbrt(fit.squares), fit.chosen
    for _ in range(20):
        shares = fit.weights * near / (fit.weights @ near)
        centre = shares @ roots
        width = math.sqrt(shares @ (roots - centre) ** 2)
        if not ((more := roots <= centre + 3 * width) & ~near).any():
            break
        near = near | more
    return max(limit, float(centre - ndtri(level) * width * max(1 - math.sqrt(2 / fit.count), 0)) ** 3)
