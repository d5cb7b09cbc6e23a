"""Classification by the nearest class mean."""

import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from geodesica._typing import Array
from geodesica.learning.checks import check_fitted
from geodesica.learning.classifier import MetricClassifier
from geodesica.learning.lazy import chunkwise
from geodesica.metrics import RiemannianMetric


class MinimumDistanceClassifier(ClassNamePrefixFeaturesOutMixin, TransformerMixin, MetricClassifier):
    """Give each point the class whose Fréchet mean is nearest.

    Probabilities are proportional to exp(−distance² / temperature_), so they do not depend on units. The temperature is
    the one under which the training labels are likeliest, but no less than that of isotropic normal classes.

    Attributes:
        classes_: The labels, sorted.
        means_: The mean of each class.
        temperature_: A squared distance.
        n_passes_: How often the samples were read, as in `FrechetMean`.
    """

    def __init__(self, metric: RiemannianMetric) -> None:
        self.metric = metric

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Find the mean of each class, from points (n_samples, *point_shape) and their labels `y`."""
        samples = self._labelled_set(X, y, sample_weight)
        self._n_features_out = len(self.classes_)
        self.means_, variances, shares = samples.class_means()
        isotropic = 2 * float(shares @ variances) / self.metric.manifold.dim
        points, weights, codes = samples.probes
        squares = self.metric._pairwise_dist(points, self.means_) ** 2
        self.temperature_ = _fit_temperature(squares, codes, weights, isotropic)
        self.n_passes_ = samples.n_passes
        return self

    @chunkwise
    def transform(self, X: ArrayLike) -> Array:
        """Distances (n_samples, n_classes) to the class means."""
        check_fitted(self, "means_")
        return self._distances(X)

    def _distances(self, X: ArrayLike) -> Array:
        return self.metric._pairwise_dist(self.metric._stack(X, "X"), self.means_)

    def _scores(self, X: ArrayLike) -> Array:
        return self._distances(X) ** 2 / -self.temperature_


def _fit_temperature(squares: Array, codes: Array, weights: Array, lowest: float) -> float:
    """The log likelihood is concave in the inverse temperature, so its slope has one root at most."""
    excess = np.ascontiguousarray((squares - squares.min(axis=1, keepdims=True)).T)
    scale = excess.max()
    if not scale:  # the means coincide, and any temperature gives equal probabilities
        return lowest or 1.0
    own = weights @ excess[codes, np.arange(len(codes))]

    def slope(log_temperature: float) -> float:
        odds = np.exp(excess * -math.exp(-log_temperature))
        return float(weights @ ((odds * excess).sum(axis=0) / odds.sum(axis=0)) - own)

    low = math.log(max(lowest, 1e-6 * scale))
    high = max(low, math.log(1e3 * scale))
    if slope(low) >= 0:
        return math.exp(low)
    return math.exp(high if slope(high) <= 0 else brentq(slope, low, high, xtol=1e-10))
