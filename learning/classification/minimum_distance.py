"""Classification by the nearest class mean."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from geodesica._typing import Array
from geodesica.learning._base.checks import check_fitted
from geodesica.learning._base.chunkwise import chunkwise
from geodesica.learning._base.nearest import nearest_centre
from geodesica.learning.classification.base import MetricClassifier
from geodesica.metrics.names import MetricLike


class MinimumDistanceClassifier(ClassNamePrefixFeaturesOutMixin, TransformerMixin, MetricClassifier):
    """Give each point the class whose Fréchet mean is nearest.

    Probabilities are proportional to exp(−distance² / temperature_), so they do not depend on units. The temperature is
    the one under which the training labels are likeliest, but no less than that of isotropic normal classes.

    Attributes:
        classes_: The labels, sorted.
        means_: The mean of each class.
        n_passes_: How often the samples were read, as in `FrechetMean`.
    """

    def __init__(self, metric: MetricLike) -> None:
        self.metric = metric

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Find the mean of each class, from points (n_samples, *point_shape) and their labels `y`."""
        samples = self._labelled_set(X, y, sample_weight)
        self._n_features_out = len(self.classes_)
        self.means_, variances, shares = samples.class_means()
        isotropic = 2 * float(shares @ variances) / self.metric_.manifold.dim
        points, weights, codes = samples.probes
        self._calibration = _Calibration(
            self.metric_.unchecked.pairwise_dist(points, self.means_), codes, weights, isotropic
        )
        self.n_passes_ = samples.n_passes
        return self

    @property
    def temperature_(self) -> float:
        """A squared distance. Only probabilities need it, so it is solved for on first use."""
        check_fitted(self, "means_")
        return self._calibration.temperature

    @chunkwise
    def predict(self, X: ArrayLike) -> Array:
        """The class of each point's nearest mean."""
        points = self._valid_samples(X, "means_")
        return self.classes_[nearest_centre(self.metric_, points, self.means_)[0]]

    @chunkwise
    def transform(self, X: ArrayLike) -> Array:
        """Distances (n_samples, n_classes) to the class means."""
        return self._distances(X)

    def _distances(self, X: ArrayLike) -> Array:
        points = self._valid_samples(X, "means_")
        return self.metric_.unchecked.pairwise_dist(points, self.means_)

    def _scores(self, X: ArrayLike) -> Array:
        return self._distances(X) ** 2 / -self.temperature_


@dataclass(eq=False)
class _Calibration:
    """The distances of some training samples from the means, their classes and weights, and the lowest temperature."""

    distances: Array
    codes: Array
    weights: Array
    lowest: float

    @cached_property
    def temperature(self) -> float:
        """The log likelihood is concave in the inverse temperature, so its slope has one root at most."""
        squares = np.square(self.distances.T, order="C")
        excess = squares - squares.min(axis=0)
        scale = excess.max()
        if not scale:  # the means coincide, and any temperature gives equal probabilities
            return self.lowest or 1.0
        own = self.weights @ excess[self.codes, np.arange(len(self.codes))]

        def slope(log_temperature: float) -> float:
            odds = np.exp(excess * -math.exp(-log_temperature))
            return float(self.weights @ ((odds * excess).sum(axis=0) / odds.sum(axis=0)) - own)

        low = math.log(max(self.lowest, 1e-6 * scale))
        high = max(low, math.log(1e3 * scale))
        if slope(low) >= 0:
            return math.exp(low)
        return math.exp(high if slope(high) <= 0 else brentq(slope, low, high, xtol=1e-10))
