"""What classifiers on a manifold share."""

import math
from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from geodesica._typing import Array
from geodesica.learning.base import MetricEstimator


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
        labels = _check_labels(y, len(points))
        if not weights.all():
            points, labels, weights = (values[weights > 0] for values in (points, labels, weights))
        self.classes_, codes = np.unique(labels, return_inverse=True)
        return points, codes, weights

    def predict(self, X: ArrayLike) -> Array:
        """The most probable class of each point."""
        check_is_fitted(self)
        return self.classes_[self._scores(X).argmax(axis=-1)]

    def predict_log_proba(self, X: ArrayLike) -> Array:
        """The logarithm of `predict_proba`, which stays finite where that underflows."""
        check_is_fitted(self)
        return log_softmax(self._scores(X), axis=-1)

    def predict_proba(self, X: ArrayLike) -> Array:
        """Probabilities (n_samples, n_classes), in the order of `classes_`."""
        return np.exp(self.predict_log_proba(X))


def _check_labels(y: ArrayLike, count: int) -> Array:
    labels = np.asarray(y)
    if labels.ndim != 1:
        labels = column_or_1d(y, warn=True)
    if len(labels) != count:
        raise ValueError(f"y must give one label for each of the {count} samples, but has {len(labels)}.")
    if labels.dtype.kind not in "biuSU":
        for index, label in enumerate(labels):
            if label is None or (isinstance(label, float | np.floating) and not math.isfinite(label)):
                kind = "None" if label is None else "NaN" if math.isnan(label) else "infinity"
                raise ValueError(
                    f"Input y contains {kind} at sample {index}, which is no label. Leave that sample out."
                )
        check_classification_targets(labels)
    return labels
