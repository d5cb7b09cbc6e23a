"""What the transformers from epochs to matrices share."""

from collections.abc import Collection
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone

from geodesica._typing import Array
from geodesica.learning._base.checks import check_fitted
from geodesica.learning._base.coordinate_names import row_names
from geodesica.learning._base.point_output import PointTransformerMixin
from geodesica.signals.dead_channels import completed, usual_covariance, usual_variances
from geodesica.signals.epochs import Epochs, read_epochs
from geodesica.signals.estimators import ESTIMATORS, sample_covariances

_FEW = 8  # epochs that show the usual variances


class EpochTransformer(PointTransformerMixin, BaseEstimator):
    """Turns epochs into matrices. A subclass says which series they are the covariances of."""

    estimator: str
    _estimators: ClassVar[Collection[str]] = ESTIMATORS
    _needs_fit: ClassVar[bool] = False

    def fit(self, X: Any, y: ArrayLike | None = None) -> Self:
        """Learn the channels and their usual covariance, from which channels that drop out are inferred.

        Args:
            X: An array (n_epochs, n_channels, n_times), a list of arrays (n_channels, n_times), or MNE's `Epochs`.
            y: The class label of each epoch. Only `ERPCovariances` and `XdawnCovariances` use it.

        Returns:
            The fitted transformer.
        """
        epochs = read_epochs(X)
        epochs.require_finite()
        self._fit(epochs, y)
        return self

    def transform(self, X: Any) -> Array:
        """Estimate a matrix from each epoch.

        Args:
            X: An array (n_epochs, n_channels, n_times), a list of arrays (n_channels, n_times), or MNE's `Epochs`.

        Returns:
            Matrices of shape (n_epochs, n_rows, n_rows). `get_feature_names_out` names the rows.
        """
        if not hasattr(self, "_usual"):
            if not self._needs_fit:
                return clone(self).fit_transform(X)
            check_fitted(self, "_usual")
        epochs = read_epochs(X, self.channels_)
        if epochs.n_channels != self.n_features_in_:
            raise ValueError(
                f"X has {epochs.n_channels} channels, but the fit had {self.n_features_in_}. "
                "Give the same channels, as (n_epochs, n_channels, n_times)."
            )
        self._check(epochs)
        return epochs.map(self._matrices)

    def fit_transform(self, X: Any, y: ArrayLike | None = None) -> Array:
        """Fit to the epochs, and estimate a matrix from each.

        Args:
            X: An array (n_epochs, n_channels, n_times), a list of arrays (n_channels, n_times), or MNE's `Epochs`.
            y: The class label of each epoch. Only `ERPCovariances` and `XdawnCovariances` use it.

        Returns:
            Matrices of shape (n_epochs, n_rows, n_rows).
        """
        self._fit(epochs := read_epochs(X), y)
        return epochs.map(self._matrices)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Name the rows of the matrices.

        Args:
            input_features: The names of the channels. None takes MNE's, or else their numbers.

        Returns:
            Strings of shape (n_rows,).
        """
        check_fitted(self, "_usual")
        channels = row_names(self.channels_ if input_features is None else input_features, self.n_features_in_)
        return np.array(self._row_names(channels), object)

    def _fit(self, epochs: Epochs, y: ArrayLike | None) -> None:
        if not isinstance(self.estimator, str) or self.estimator not in self._estimators:
            raise ValueError(
                f"estimator must be one of {', '.join(map(repr, self._estimators))}, not {self.estimator!r}."
            )
        self.__dict__.pop("_usual", None)  # if this fit fails, the last must not pass for its result
        self._learn(epochs, y)
        usual = usual_variances(few := epochs.map(self._sample_matrices, max(len(epochs.series) // _FEW, 1) | 1))
        if usual.min() < 0:
            usual = usual_variances(few := epochs.map(self._sample_matrices))
        if usual.max() < 0:
            raise ValueError(
                "Every channel of X is flat in every epoch. Check the recording, and the order of the axes."
            )
        self._reference = usual_covariance(few, usual, epochs.series[0].shape[1])
        self.n_features_in_, self.channels_, self._usual = epochs.n_channels, epochs.names, usual

    def _learn(self, epochs: Epochs, y: ArrayLike | None) -> None:
        """Check the parameters, and find what `_series` needs."""

    def _check(self, epochs: Epochs) -> None:
        """Refuse epochs that do not suit the fit."""

    def _series(self, stack: Array) -> Array:
        return stack

    def _sample_matrices(self, stack: Array) -> Array:
        return sample_covariances(self._series(stack))

    def _estimates(self, stack: Array) -> Array:
        return ESTIMATORS[self.estimator](self._series(stack), self._usual)

    def _matrices(self, stack: Array) -> Array:
        matrices = self._estimates(stack)
        return matrices if self.estimator == "scm" else completed(matrices, self._usual, self._reference)

    def _row_names(self, channels: list[str]) -> list[str]:
        return channels

    def channel_patterns(self, patterns: Array) -> Array:
        """Map spatial patterns from the rows of the matrices back to the channels, as `patterns` does.

        Args:
            patterns: Patterns of shape (..., n_rows).

        Returns:
            Patterns of shape (..., n_channels). A filter bank's keep the channels of each band in turn.
        """
        return patterns

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_usual")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.requires_fit = tags.target_tags.required = self._needs_fit
        return tags
