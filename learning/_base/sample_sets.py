"""The samples that an estimator is fitted to, whether they lie in memory or come in chunks."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodesica._chunks import add
from geodesica._typing import Array
from geodesica.learning._base.label_means import means_by_label
from geodesica.metrics import RiemannianMetric
from geodesica.metrics.core.means.search import MAX_ITER, TOLERANCE, MeanResult
from geodesica.metrics.core.means.subsample import spread_evenly

PROBES = 256


class SampleSet(ABC):
    """Points with weights that sum to 1, and perhaps classes.

    Attributes:
        count: The number of samples.
        points, weights, codes: Samples in memory that stand for all, their weights, and their indices into `classes`.
        complete: Whether those are all the samples.
        probes: The points, weights and codes of the same few samples, however they are stored.
        n_passes: How often the samples have been read. An array in memory counts as read once.
    """

    metric: RiemannianMetric
    count: int
    points: Array
    weights: Array
    codes: Array
    classes: Array
    complete: bool
    n_passes: int

    @property
    @abstractmethod
    def probes(self) -> tuple[Array, Array, Array]: ...

    @abstractmethod
    def total(self, statistic: Callable[[Array, Array, Array | None], Any], combine: Callable[..., Any] = add) -> Any:
        """Combine `statistic(points, weights, codes)` over the chunks. By default, add up tuples."""

    @abstractmethod
    def fit_mean(self, init: ArrayLike | None = None, tol: float = TOLERANCE, max_iter: int = MAX_ITER) -> MeanResult:
        """As the metric's."""

    @abstractmethod
    def class_means(self) -> tuple[Array, Array, Array]:
        """The mean, the variance and the total weight of each class."""


class WholeSet(SampleSet):
    """One chunk. Without classes the points may be unchecked, since the metric checks them when it first sees them."""

    complete, n_passes = True, 1

    def __init__(
        self,
        metric: RiemannianMetric,
        points: Array,
        weights: Array | None,
        classes: Array | None = None,
        codes: Array | None = None,
    ) -> None:
        self.metric, self.points, self.count, self.given_weights = metric, points, len(points), weights
        self.weights = _repeated(1 / len(points), len(points)) if weights is None else weights
        self.classes = np.zeros(1, int) if classes is None else classes
        self.codes = _repeated(0, len(points)) if codes is None else codes

    @property
    def probes(self) -> tuple[Array, Array, Array]:
        some = spread_evenly(self.count, PROBES)
        return self.points[some], self.weights[some], self.codes[some]

    def total(self, statistic: Callable[[Array, Array, Array | None], Any], combine: Callable[..., Any] = add) -> Any:
        return statistic(self.points, self.weights, self.codes)

    def fit_mean(self, init: ArrayLike | None = None, tol: float = TOLERANCE, max_iter: int = MAX_ITER) -> MeanResult:
        return self.metric.fit_mean(self.points, self.given_weights, init=init, tol=tol, max_iter=max_iter)

    def class_means(self) -> tuple[Array, Array, Array]:
        means = means_by_label(self.metric, self.points, self.weights, self.codes, np.arange(len(self.classes)))
        return *means, np.bincount(self.codes, self.weights)


@lru_cache(maxsize=16, typed=True)
def _repeated(value: float, count: int) -> Array:
    """A read-only view of one number. Making it takes a tenth of the time of a small mean."""
    return np.broadcast_to(value, count)
