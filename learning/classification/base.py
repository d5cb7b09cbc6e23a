"""What classifiers on a manifold share."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin

from geodesica._typing import Array
from geodesica.learning._base.checks import check_fitted, with_weight
from geodesica.learning._base.chunkwise import chunkwise
from geodesica.learning._base.estimator import MetricEstimator
from geodesica.learning._base.labels import as_labels, check_labels
from geodesica.learning._base.posteriors import bayes
from geodesica.learning._base.sample_sets import SampleSet, WholeSet


class MetricClassifier(ClassifierMixin, MetricEstimator, ABC):
    """A classifier that gives each class a score, which is its log posterior up to a term that all classes share."""

    @abstractmethod
    def _scores(self, X: ArrayLike) -> Array:
        """Shape (n_samples, n_classes)."""

    def _check_labelled(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> tuple[Array, Array, Array]:
        """Set `classes_`, and return valid points, their indices into it, and positive weights that sum to 1.

        Samples of weight 0 are left out, and so is a class that has no others.
        """
        points, weights = self._valid_fit_input(X, sample_weight)
        weights, points, labels = with_weight(weights, points, check_labels(y, len(points)))
        self.classes_ = np.unique(labels)
        return points, self.classes_.searchsorted(labels), weights

    def _labelled_set(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None) -> SampleSet:
        """`_check_labelled`, for an estimator that can work in chunks."""
        if y is None or (samples := self._chunked_set(X, sample_weight, y)) is None:
            points, codes, weights = self._check_labelled(X, y, sample_weight)
            return WholeSet(self.metric_, points, weights, self.classes_, codes)
        self.classes_ = samples.classes
        return samples

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Compute the accuracy.

        Args:
            X: Points of shape (n_samples, *point_shape).
            y: The class label of each sample, of shape (n_samples,).
            sample_weight: Non-negative weights of shape (n_samples,). None weighs all samples alike.

        Returns:
            The weighted share of the points whose class is predicted correctly.
        """
        labels = as_labels(y)
        return super().score(X, check_labels(labels, labels.size), sample_weight)

    @chunkwise
    def predict(self, X: ArrayLike) -> Array:
        """Predict the most probable class of each point.

        Args:
            X: Points of shape (n_samples, *point_shape).

        Returns:
            Labels of shape (n_samples,).
        """
        check_fitted(self, "means_")
        return self.classes_[self._scores(X).argmax(axis=-1)]

    @chunkwise
    def predict_log_proba(self, X: ArrayLike) -> Array:
        """Compute the logarithm of `predict_proba`, which stays finite where that underflows.

        Args:
            X: Points of shape (n_samples, *point_shape).

        Returns:
            Log probabilities of shape (n_samples, n_classes), in the order of `classes_`.
        """
        check_fitted(self, "means_")
        return log_softmax(self._scores(X), axis=-1)

    @chunkwise
    def predict_proba(self, X: ArrayLike) -> Array:
        """Compute the posterior probability of each class.

        Args:
            X: Points of shape (n_samples, *point_shape).

        Returns:
            Probabilities of shape (n_samples, n_classes), in the order of `classes_`.
        """
        check_fitted(self, "means_")
        return bayes(self._scores(X))[0]
