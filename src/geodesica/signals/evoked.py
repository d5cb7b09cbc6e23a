"""Covariances that hold the time course of an evoked response."""

from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array
from geodesica.learning._base.labels import as_labels, check_labels
from geodesica.manifolds.arrays import positive_integer
from geodesica.signals.base import EpochTransformer
from geodesica.signals.epochs import Epochs
from geodesica.signals.estimators import sample_covariances

_WEAKEST = 1e-10  # the share of the largest variance below which a direction is only rounding


class ERPCovariances(EpochTransformer):
    """Covariances for event-related potentials (ERP), such as the P300: each epoch below the classes' mean responses.

    The off-diagonal blocks say how well the epoch follows each response. The matrices have n_channels rows for each
    class, and then the epoch's. `fit` needs the labels `y`, and all epochs must have one length.

    Args:
        estimator: `"oas"`, `"lwf"`, `"tyler"` or `"scm"`, as in `Covariances`.
        classes: The labels whose responses are used. None takes all.

    Attributes:
        classes_: Those labels.
        prototypes_: The mean responses, one above the other, of shape (n_classes·n_channels, n_times).

    References:
        Barachant and Congedo (2014). A plug and play P300 BCI using information geometry. Research report.

    Examples:
        >>> import numpy as np
        >>> from geodesica.signals import ERPCovariances
        >>> epochs, labels = np.random.default_rng(0).normal(size=(20, 4, 100)), np.arange(20) % 2
        >>> ERPCovariances().fit_transform(epochs, labels).shape  # two responses and the epoch
        (20, 12, 12)
    """

    _needs_fit: ClassVar[bool] = True

    def __init__(self, estimator: str = "oas", *, classes: ArrayLike | None = None) -> None:
        self.estimator = estimator
        self.classes = classes

    def _learn(self, epochs: Epochs, y: ArrayLike | None) -> None:
        self.prototypes_ = np.concatenate(self._responses(epochs, y))

    def _responses(self, epochs: Epochs, y: ArrayLike | None) -> Array:
        if y is None:
            raise ValueError(f"{type(self).__name__} needs the labels y, to average the epochs of each class.")
        series = epochs.series
        _require_length(epochs, series[0].shape[1])
        labels = check_labels(y, len(series))
        self.classes_ = np.unique(labels if self.classes is None else as_labels(self.classes))
        members = np.array([labels == label for label in self.classes_]).reshape(-1, len(labels))
        if not members.size or not members.any(axis=1).all():
            raise ValueError(f"classes must be among the labels {np.unique(labels).tolist()}, not {self.classes!r}.")
        shares = (members / members.sum(axis=1, keepdims=True)).astype(series.dtype)
        with np.errstate(all="ignore"):
            responses = np.tensordot(shares, series, 1).astype(float)
        if not np.isfinite(responses).all():
            epochs.require_finite()
        # The mean of flat series may vary by rounding.
        responses[np.ptp(responses, axis=2) <= 64 * np.finfo(series.dtype).eps * abs(responses[..., 0])] = 0
        return responses

    def _check(self, epochs: Epochs) -> None:
        _require_length(epochs, self.prototypes_.shape[1])

    def _series(self, stack: Array) -> Array:
        return np.concatenate([np.broadcast_to(self.prototypes_, (len(stack), *self.prototypes_.shape)), stack], axis=1)

    def _row_names(self, channels: list[str]) -> list[str]:
        return [f"{channel} (mean of {label})" for label in self.classes_ for channel in channels] + channels

    def channel_patterns(self, patterns: Array) -> Array:
        """Keep the part of the patterns that lies on the epoch's own rows."""
        return patterns[..., len(self.prototypes_) :]


class XdawnCovariances(ERPCovariances):
    """`ERPCovariances` after xDAWN spatial filtering, which keeps the components where each response is strongest.

    The components have unit variance, so the matrices have no units. They have 2·n_classes·n_filters rows.

    Args:
        n_filters: The number of components for each class. No more are kept than the rank of the channels.
        estimator: `"oas"`, `"lwf"`, `"tyler"` or `"scm"`, as in `Covariances`.
        classes: The labels whose responses are used. None takes all.

    Attributes:
        filters_: The spatial filters, class by class, of shape (n_classes·n_filters, n_channels).
        patterns_: The spatial patterns, which say how each component shows in the channels, in the same shape.
        prototypes_: The components of the mean responses, of shape (n_classes·n_filters, n_times).

    References:
        Rivet, Souloumiac, Attina and Gibert (2009). xDAWN algorithm to enhance evoked potentials: application to
        brain-computer interface. IEEE Transactions on Biomedical Engineering 56(8).

    Examples:
        >>> import numpy as np
        >>> from geodesica.signals import XdawnCovariances
        >>> epochs, labels = np.random.default_rng(0).normal(size=(40, 8, 100)), np.arange(40) % 2
        >>> epochs[labels == 1, 5] += 3 * np.hanning(100)  # a response in channel 5
        >>> xdawn = XdawnCovariances(1, classes=[1]).fit(epochs, labels)
        >>> int(abs(xdawn.patterns_[0]).argmax()), xdawn.transform(epochs).shape
        (5, (40, 2, 2))
    """

    def __init__(self, n_filters: int = 4, estimator: str = "oas", *, classes: ArrayLike | None = None) -> None:
        self.n_filters = n_filters
        self.estimator = estimator
        self.classes = classes

    def _learn(self, epochs: Epochs, y: ArrayLike | None) -> None:
        count, responses = positive_integer(self.n_filters, "n_filters"), self._responses(epochs, y)
        total = epochs.map(sample_covariances).mean(axis=0)
        scales = np.where(total.diagonal() > 0, total.diagonal(), np.inf) ** -0.5
        values, vectors = np.linalg.eigh(total * np.outer(scales, scales))
        kept = values >= _WEAKEST * values[-1]
        whitener = (vectors[:, kept] / np.sqrt(np.maximum(values[kept], _WEAKEST))).T * scales
        responses -= responses.mean(axis=2, keepdims=True)
        filters = np.linalg.svd(whitener @ responses, full_matrices=False).U.mT[:, :count] @ whitener
        courses = filters @ responses
        signs = np.copysign(1, np.take_along_axis(courses, abs(courses).argmax(axis=2, keepdims=True), 2))
        self.filters_, self.prototypes_ = np.concatenate(signs * filters), np.concatenate(signs * courses)
        self.patterns_ = self.filters_ @ total

    def _series(self, stack: Array) -> Array:
        with np.errstate(all="ignore"):  # NaN is reported by the covariance
            return super()._series(self.filters_ @ stack)

    def _row_names(self, channels: list[str]) -> list[str]:
        count = len(self.filters_) // len(self.classes_)
        components = [f"component {k} of {label}" for label in self.classes_ for k in range(count)]
        return [f"{component} (mean)" for component in components] + components

    def channel_patterns(self, patterns: Array) -> Array:
        """Give what the part of the patterns on the epoch's own components predicts in the channels."""
        inverse = np.linalg.pinv(self.filters_ @ self.patterns_.T, _WEAKEST, hermitian=True)
        return super().channel_patterns(patterns) @ inverse @ self.patterns_


def _require_length(epochs: Epochs, length: int) -> None:
    for index, epoch in enumerate(epochs.series if isinstance(epochs.series, list) else epochs.series[:1]):
        if epoch.shape[1] != length:
            raise ValueError(
                f"Epoch {index} of X has {epoch.shape[1]} time points, but the mean responses have {length}. "
                "Cut all epochs alike around their events."
            )
