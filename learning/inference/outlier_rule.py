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
from geodesica.learning.inference.serial import is_autocorrelated
from geodesica.learning.means.capped_fit import DOUBTFUL, Ball, Ellipsoid, is_few, robust_ball, robust_ellipsoid
from geodesica.metrics import Chart
from geodesica.metrics.core.means.subsample import spread_evenly

_CORE = 0.99  # the share of Gaussian samples that the fit keeps
_PER_DIMENSION = 3  # samples, from which directions are judged
_DISTANCE_SHARE = 0.5  # of the level. The samples that distance flags are mostly those that direction flags too.
_MOST_CHARTS = 4
_MOST_OUTLIERS = 0.31  # a share of the samples, and one sample more
_GRADUAL = 0.4  # the share of its distance from the bulk that a sample may cover in one step
_WANDERING = 0.25  # the share of far samples that, if reached gradually, widens the fit. Chance links a few.
_NEAR = 0.7  # the share of its distance from the bulk within which a sample has company
_SAME_MODE = 1.5  # a ratio of distances from the bulk
_COMPANY = 500  # samples among which it is looked for


class OutlierRule:
    """Scores that a sample like the bulk of `points` exceeds with probability `level` at most. Weights sum to 1.

    A score is a squared Mahalanobis distance or, if that is more, the squared distance, scaled so that their limits
    agree. With too few samples for a covariance, it is the distance.

    Attributes:
        chart: One near the mean of the bulk. The chart that is given is left if outliers have drawn it away.
        own_scores: Those of `points`.
        own_outliers: Which of them exceed the threshold `abrupt`ly. The others, and further modes, count as bulk.
    """

    def __init__(self, chart: Chart, points: Array, weights: Array, level: float) -> None:
        for remaining in reversed(range(_MOST_CHARTS)):
            coords, floor = chart.unchecked.to_coords(points), noise_level(chart)
            with serial_blas():
                ball = robust_ball(coords, weights, floor)
            if not remaining or ball.centre @ ball.centre <= ball.mean / 4 + ball.least:
                break
            chart = _chart_near(chart, points, weights, ball.chosen)
        self._level, self._core = level, min(_CORE, 1 - level)
        with serial_blas():
            many = 1 / (weights @ weights) > _PER_DIMENSION * chart.metric.manifold.dim - 1e-6 and ball.count >= 2.5
            ellipsoid = robust_ellipsoid(coords, weights, floor, False, self._core, ball) if many else None
            self._adopt(chart, coords, ball, ellipsoid)
            bulk = np.zeros(len(points), bool)
            for remaining in reversed(range(_MOST_CHARTS)):
                far = self.own_scores > self.threshold
                self.own_outliers = self.abrupt(self.own_scores, self._linked(points, coords, self.own_scores))
                spared, gradual = self._other_modes(coords, weights, self.own_outliers), far & ~self.own_outliers
                if self._is_series or weights @ gradual >= _WANDERING * (weights @ far):
                    spared |= gradual
                if not remaining or not (spared & ~bulk).any():
                    break
                bulk |= spared | ~far
                chart = _chart_near(chart, points, weights, bulk)
                coords, floor = chart.unchecked.to_coords(points), noise_level(chart)
                ellipsoid = Ellipsoid(coords, weights, bulk, floor, False) if many else None
                self._adopt(chart, coords, Ball(coords, weights, bulk, floor), ellipsoid)

    def _adopt(self, chart: Chart, coords: Array, ball: Ball, ellipsoid: Ellipsoid | None) -> None:
        self.chart, self.centre, self.ellipsoid = chart, ball.centre, ellipsoid
        limit = ball.limit(1 - _DISTANCE_SHARE * self._level)
        self.threshold = _mahalanobis_limit(ellipsoid, self._core, self._level) if ellipsoid else math.sqrt(limit)
        self.scale = self.threshold / limit if ellipsoid else 1.0
        # Among independent samples, a cluster that straddles the threshold has links across it by chance. There, a
        # chain of links must reach the core.
        self._is_series = is_autocorrelated(self._offsets(coords[(ellipsoid or ball).chosen]))
        core = ellipsoid.cap(_CORE) if ellipsoid else math.sqrt(ball.cap(_CORE))
        self._edge = self.threshold if self._is_series else min(core, self.threshold)
        self.own_scores = self._scores(coords, 0.0)

    def abrupt(self, scores: Array, linked: Array) -> Array:
        """The far samples that no chain of links joins to the bulk. A trajectory reaches its far ends gradually."""
        stretches = np.cumsum(~linked)
        return (scores > self.threshold) & (np.bincount(stretches, scores <= self._edge) == 0)[stretches]

    def _other_modes(self, coords: Array, weights: Array, flagged: Array) -> Array:
        """Flagged samples that are too many to be outliers, and so are other modes of the set.

        Only those count that have company. The nearest join the bulk, until the others are few enough.
        """
        found, most = np.zeros(len(coords), bool), _MOST_OUTLIERS + weights @ weights
        far = np.flatnonzero(flagged)
        if weights[far].sum() <= most:
            return found
        far = far[np.argsort(-self.own_scores[far])]
        offsets = self._offsets(coords[far])
        others = offsets[spread_evenly(len(far), _COMPANY)]
        lengths = squared_lengths(offsets)[:, None]
        far = far[(lengths + squared_lengths(others) - 2 * offsets @ others.T < _NEAR**2 * lengths).sum(axis=1) > 1]
        if len(surplus := far[weights[far].cumsum() > most]):
            reach = _SAME_MODE ** (2 if self.ellipsoid else 1) * self.own_scores[surplus[0]]
            found[far[self.own_scores[far] <= reach]] = True
        return found

    def scores(self, points: Array) -> Array:
        coords = self.chart.to_coords(points)
        beyond: Array | float = 0.0
        if isinstance(self.chart, SpanChart):  # which drops the directions that no fitted sample had
            beyond = abs(self.chart.metric.squared_dist(points, self.chart.base_point) - squared_lengths(coords))
        return self._scores(coords, beyond)

    def survey(self, points: Array) -> Array:
        """For successive samples, rows of their score and whether they are linked to the one before."""
        scores = self.scores(points)
        return np.column_stack([scores, self._linked(points, None, scores)])

    def _linked(self, points: Array, coords: Array | None, scores: Array) -> Array:
        """Which samples follow the one before, if either is beyond the edge: by a short step, or in a steady run."""
        outer = scores > self._edge
        linked, later = np.zeros(len(scores), bool), np.flatnonzero(outer[1:] | outer[:-1]) + 1
        if len(later):
            pairs = np.array([later - 1, later])
            ends = self.chart.unchecked.to_coords(points[pairs]) if coords is None else coords[pairs]
            # Across the cut locus a short step looks long in the chart.
            chords = squared_lengths(ends[1] - ends[0])
            across = np.flatnonzero(chords > 2 * squared_lengths(ends).max(axis=0))
            offsets = self._offsets(ends)
            steps = squared_lengths(moves := offsets[1] - offsets[0])
            if len(across):
                steps[across] *= self.chart.metric.unchecked.squared_dist(*points[pairs[:, across]]) / chords[across]
            linked[later] = steps < _GRADUAL**2 * squared_lengths(offsets).max(axis=0)
            alike = (np.diff(later) == 1) & (squared_lengths(np.diff(moves, axis=0)) < _GRADUAL**2 * steps[1:])
            # A steady run may begin or end with part of a step.
            starts = np.flatnonzero(alike[:-1] & alike[1:])[:, None]
            near = np.clip(starts + np.arange(-1, 4), 0, len(later) - 1)
            linked[later[near[(steps[near] < 4 * steps[starts]) & (later[near] - later[starts] == near - starts)]]] = (
                True
            )
        return linked

    def _offsets(self, coords: Array) -> Array:
        """From the bulk, in units of its spread."""
        return (coords - self.ellipsoid.centre) @ self.ellipsoid.whitener if self.ellipsoid else coords - self.centre

    def _scores(self, coords: Array, beyond: Array | float) -> Array:
        squares = squared_lengths(coords - self.centre) + beyond
        if self.ellipsoid is None:
            return np.sqrt(squares)
        return np.maximum(self.ellipsoid.mahalanobis(coords - self.ellipsoid.centre), self.scale * squares)


def _chart_near(chart: Chart, points: Array, weights: Array, chosen: Array) -> Chart:
    return sample_chart(chart.metric, chart.metric.fit_mean(points[chosen], weights[chosen], tol=1e-2).mean, points)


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
    roots, near, tails, gains = np.cbrt(fit.squares), fit.chosen, [], []
    for _ in range(20):
        shares = fit.weights * near / (fit.weights @ near)
        centre = shares @ roots
        width = math.sqrt(shares @ (roots - centre) ** 2)
        tails.append(float(centre - ndtri(level) * width * max(1 - math.sqrt(2 / fit.count), 0)) ** 3)
        gains.append(fit.weights @ (more := (roots <= centre + 3 * width) & ~near))
        if not more.any():
            break
        if gains[-1] > 2 * min(gains) + 3 * (fit.weights @ fit.weights):  # a tail thins out, so this is a cluster
            return max(limit, tails[int(np.argmin(gains))])
        near = near | more
    return max(limit, tails[-1])
