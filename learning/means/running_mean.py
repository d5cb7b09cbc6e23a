"""The mean of a stream, in bounded memory.

The past is kept as a few samples, shifted in the chart at the mean so that their mean and variance are those of all.
So the variance of the whole stream is known there with its gradient, and its Hessian is estimated.
"""

import copy
import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array
from geodesica.learning._base.checks import with_weight
from geodesica.learning._base.chunked_set import ChunkedSet
from geodesica.learning._base.sample_sets import SampleSet
from geodesica.manifolds.arrays import as_real
from geodesica.metrics import RiemannianMetric
from geodesica.metrics.core.logs import distances_not_finite
from geodesica.metrics.core.means.search import MAX_ITER, TOLERANCE, MeanResult
from geodesica.metrics.core.means.subsample import subsample

_MOST, _ENTRIES = 128, 2**18  # samples that stand for the past, and their size
_GROWTH = 4  # how many times as many are held before they are thinned
_ROUGH = 1e-4  # the tolerance for longer streams, whose error is larger anyway
_STALE = 0.02  # how far single steps may move the mean, as a share of the RMS distance, before it is searched for again


def total_weight(samples: SampleSet, sample_weight: ArrayLike | None) -> float:
    """In the units of the weights from which the set was made."""
    if isinstance(samples, ChunkedSet):
        return samples.total_weight
    return float(samples.count if sample_weight is None else as_real(sample_weight, "sample_weight").sum())


def few_rows(points: Array, classes: int = 1) -> slice:
    """Those that a fit should keep. An odd stride meets both of two alternating classes."""
    return slice(None, None, -(-len(points) // (classes * _capacity(points.size // len(points)))) | 1)


def _capacity(size: int) -> int:
    return min(max(_ENTRIES // size, 1), _MOST)


class RunningMean:
    """The `mean`, `variance` and total weight `mass` of some samples, of which `points` are a few or all.

    The points may be unchecked, and their weights in any unit. Nothing is computed before `added` is called.
    """

    n_iter, converged = 0, True

    def __init__(
        self, metric: RiemannianMetric, mean: Array, variance: float, mass: float, points: Array, weights: Array
    ) -> None:
        self.metric, self.mean, self.variance, self.mass = metric, mean, variance, mass
        self._held, self._count = [(points.copy(), weights.copy())], len(points)
        self._lost: float | None = None  # the sum of squares that the held samples lack, once they are balanced
        self._searched = mean

    @classmethod
    def of(cls, samples: SampleSet, found: MeanResult, sample_weight: ArrayLike | None) -> Self:
        """The state after a fit."""
        rows, mass = few_rows(samples.points), total_weight(samples, sample_weight)
        return cls(samples.metric, found.mean, float(found.variance), mass, samples.points[rows], samples.weights[rows])

    @property
    def samples(self) -> tuple[Array, Array]:
        """Valid points that stand for all, and their weights, which sum to `mass`."""
        points, weights = map(np.concatenate, zip(*self._held, strict=True))
        if not weights.any():
            return self.mean[None], np.array([self.mass])
        weights, points = with_weight(weights, points)
        points = self.metric.manifold.validate(points) if self._lost is None else points
        return points, weights * (self.mass / weights.sum())

    def added(self, points: Array, weights: Array, tol: float = TOLERANCE, max_iter: int = MAX_ITER) -> Self:
        """The state after these valid points. This one is left as it is, so a batch that fails changes nothing."""
        new = copy.copy(self)
        weights, points = with_weight(weights, points)
        new._add(weights, points, tol, max_iter)
        return new

    def faded(self, mass: float) -> Self:
        """The state in which the samples so far weigh `mass` at most."""
        if mass >= self.mass:
            return self
        new, factor = copy.copy(self), mass / self.mass
        new.mass, new._held = mass, [(points, factor * weights) for points, weights in self._held]
        new._lost = None if self._lost is None else factor * self._lost
        return new

    def _add(self, weights: Array, points: Array, tol: float, max_iter: int) -> None:
        capacity, earlier = _capacity(self.mean.size), self.mass
        lost = self._balance(*self.samples) if self._lost is None else self._lost
        self._held, self._count = [*self._held, (points.copy(), weights)], self._count + len(points)
        self.mass += float(weights.sum())
        is_full = self._count > _GROWTH * capacity
        is_cheap = self._count <= min(capacity, 16 * len(points))
        if not (is_full or is_cheap) and self._step(points, weights, earlier):
            return
        points, weights = self.samples
        tol = tol if self._count <= capacity else max(tol, _ROUGH)
        found = self.metric.fit_mean(points, weights, init=self.mean, tol=tol, max_iter=max_iter)
        self.mean, self.variance, self._searched = found.mean, float(found.variance) + lost / self.mass, found.mean
        self.n_iter, self.converged = int(found.n_iter), bool(found.converged)
        if is_full:
            drawn = subsample(points[:, None], weights[:, None] / self.mass, capacity)[0][:, 0]
            self._balance(drawn, np.full(capacity, self.mass / capacity))

    def _step(self, points: Array, weights: Array, earlier: float) -> bool:
        """Take one step, which is exact in flat space, if it is short. The next search takes back its error."""
        chart = self.metric.working_chart(self.mean)
        rows = chart.unchecked.to_coords(np.concatenate([self._searched[None], points]))
        searched, coords = rows[0], rows[1:]
        step, added = weights @ coords / self.mass, float(weights @ chart.inner_product(coords, coords))
        if not math.isfinite(added):
            raise distances_not_finite(self.metric, "the new samples and the mean")
        if not chart.inner_product(step - searched, step - searched) <= _STALE**2 * self.variance:
            return False
        squares = (earlier * self.variance + added) / self.mass - chart.inner_product(step, step)
        self.mean, self.variance, self.n_iter = chart.step(step), max(float(squares), 0.0), 1
        return True

    def _balance(self, points: Array, weights: Array) -> float:
        """Hold these samples, shifted and scaled to the mean and variance. Return the sum of squares that they lack."""
        chart, shares = self.metric.working_chart(self.mean), weights / self.mass
        coords = chart.unchecked.to_coords(points)
        coords = coords - shares @ coords
        spread = float(shares @ chart.inner_product(coords, coords))
        scale = min((self.variance / spread) ** 0.5, 2.0) if spread > 0 else 0.0
        for factor in (scale, 0.9 * scale, 0.5 * scale):  # less, if one would leave the manifold or the chart
            with np.errstate(all="ignore"):
                moved = chart.step(factor * coords)
                errors = chart.unchecked.to_coords(moved) - factor * coords
            if chart.inner_product(errors, errors).max() <= 1e-10 * self.variance:
                break
        else:
            factor, moved, weights = 0.0, self.mean[None], np.array([self.mass])
        self._held, self._count = [(moved, weights)], len(moved)
        self._lost = self.mass * max(self.variance - factor**2 * spread, 0.0)
        return self._lost
