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
from geodesica.learning._base.checks import check_fitted, with_weight
from geodesica.learning._base.chunkwise import chunkwise
from geodesica.learning._base.labels import as_labels, check_labels
from geodesica.learning._base.nearest import nearest_centre
from geodesica.learning._base.sample_sets import PROBES, WholeSet
from geodesica.learning.classification.base import MetricClassifier
from geodesica.learning.means.running_mean import RunningMean, few_rows, total_weight
from geodesica.metrics.core.means.subsample import spread_evenly
from geodesica.metrics.names import MetricLike


class MinimumDistanceClassifier(ClassNamePrefixFeaturesOutMixin, TransformerMixin, MetricClassifier):
    """The minimum distance to mean (MDM) classifier, which gives each point the class whose Fréchet mean is nearest.

    Probabilities are proportional to exp(−distance² / temperature_), so they do not depend on units. The temperature is
    the one under which the training labels are likeliest, but no less than that of isotropic normal classes.

    Args:
        metric: A Riemannian metric, or a name such as "affine-invariant", which takes its size from the samples.

    Attributes:
        classes_: The labels, sorted.
        means_: The mean of each class, of shape (n_classes, *point_shape).
        n_passes_: How often out-of-core samples were read. An array in memory counts as read once.

    References:
        Barachant, Bonnet, Congedo and Jutten (2012). Multiclass brain-computer interface classification by Riemannian
        geometry. IEEE Transactions on Biomedical Engineering 59(4).

    Examples:
        >>> import numpy as np
        >>> from geodesica.learning import MinimumDistanceClassifier
        >>> covariances = [np.diag(powers) for powers in ([4.0, 1], [5.0, 1], [1.0, 4], [1.0, 5])]
        >>> mdm = MinimumDistanceClassifier("affine-invariant").fit(covariances, ["left", "left", "right", "right"])
        >>> mdm.predict([np.diag([3.0, 2])]).tolist()
        ['left']
    """

    def __init__(self, metric: MetricLike) -> None:
        self.metric = metric

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Find the mean of each class.

        Args:
            X: Points of shape (n_samples, *point_shape).
            y: The class label of each sample, of shape (n_samples,).
            sample_weight: Non-negative weights of shape (n_samples,). None weighs all samples alike.

        Returns:
            The fitted estimator.
        """
        samples = self._labelled_set(X, y, sample_weight)
        self._n_features_out = len(self.classes_)
        self.means_, variances, shares = samples.class_means()
        self._calibration: _Calibration | None = self._calibrated(*samples.probes, float(shares @ variances))
        self.n_passes_ = samples.n_passes
        rows, masses = few_rows(samples.points, len(shares)), shares * total_weight(samples, sample_weight)
        points, weights, codes = samples.points[rows], samples.weights[rows], samples.codes[rows]
        self._running = [
            RunningMean(self.metric_, self.means_[k], variances[k], masses[k], points[own], weights[own])
            for k, own in enumerate((codes == k).nonzero()[0] for k in range(len(shares)))
        ]
        return self

    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Update the class means online with a batch of samples, as `FrechetMean.partial_fit` does.

        Args:
            X: Points of shape (n_samples, *point_shape).
            y: The class label of each sample, of shape (n_samples,).
            classes: The only labels that may occur. None allows any: a class joins `classes_` with its first sample.
            sample_weight: Non-negative weights of shape (n_samples,), on the scale of earlier batches. None gives each
                sample the weight 1.

        Returns:
            The updated estimator.
        """
        if classes is not None and len(others := np.setdiff1d(as_labels(y), as_labels(classes))):
            raise ValueError(f"y has the label {others.tolist()[0]!r}, which is not in classes. Add it there.")
        if not hasattr(self, "means_"):
            return self.fit(X, y, sample_weight)
        points, weights = self._next_batch(X, sample_weight)
        weights, points, labels = with_weight(weights, points, check_labels(y, len(points)))
        running = dict(zip(self.classes_.tolist(), self._running, strict=True))
        if isinstance(labels.item(0), str) != isinstance(self.classes_.item(0), str):
            raise ValueError(f"y has labels like {labels.item(0)!r}, but the classes so far are {list(running)}.")
        for label in np.unique(labels).tolist():
            own = points[labels == label], weights[labels == label]
            if label in running:
                running[label] = running[label].added(*own)
            else:
                samples = WholeSet(self.metric_, own[0], own[1] / own[1].sum())
                running[label] = RunningMean.of(samples, samples.fit_mean(), own[1])
        if len(running) > len(self.classes_):
            self.classes_, self._n_features_out = np.union1d(self.classes_, labels), len(running)
        self._running = [running[label] for label in self.classes_.tolist()]
        self.means_, self._calibration = np.stack([one.mean for one in self._running]), None
        return self

    def _calibrated(self, points: Array, weights: Array, codes: Array, variance: float) -> "_Calibration":
        distances = self.metric_.unchecked.pairwise_dist(points, self.means_)
        return _Calibration(distances, codes, weights, 2 * variance / self.metric_.manifold.dim)

    @property
    def temperature_(self) -> float:
        """The squared distance that scales the probabilities. It is solved for on first use."""
        check_fitted(self, "means_")
        if self._calibration is None:  # after partial_fit, on the samples that stand for each class
            held = [one.samples for one in self._running]
            points, weights = map(np.concatenate, zip(*held, strict=True))
            codes, some = (
                np.repeat(np.arange(len(held)), [len(own) for own, _ in held]),
                spread_evenly(len(points), PROBES),
            )
            variance = sum(one.mass * one.variance for one in self._running) / weights.sum()
            self._calibration = self._calibrated(points[some], weights[some], codes[some], variance)
        return self._calibration.temperature

    @chunkwise
    def predict(self, X: ArrayLike) -> Array:
        """Predict the class whose mean is nearest to each point."""
        points = self._valid_samples(X, "means_")
        return self.classes_[nearest_centre(self.metric_, points, self.means_)[0]]

    @chunkwise
    def transform(self, X: ArrayLike) -> Array:
        """Compute the geodesic distances to the class means.

        Args:
            X: Points of shape (n_samples, *point_shape).

        Returns:
            Distances of shape (n_samples, n_classes), in the order of `classes_`.
        """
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
