"""The classes of samples."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from geodesica._typing import Array


def check_labels(y: ArrayLike, count: int, offset: int = 0) -> Array:
    """`offset` is the index of the first label, if they are part of more."""
    labels = np.asarray(y)
    if labels.ndim != 1:
        labels = column_or_1d(y, warn=True)
    if len(labels) != count:
        raise ValueError(f"y must give one label for each of the {count} samples, but has {len(labels)}.")
    if labels.dtype.kind not in "biuSU":
        unusable = ~np.isfinite(labels) if labels.dtype.kind == "f" else is_missing(labels)
        if unusable.any():
            label = labels[index := unusable.argmax()]
            kind = "None" if label is None else "NaN" if label != label else "infinity"
            raise ValueError(
                f"Input y contains {kind} at sample {offset + index}, which is no label. Leave that sample out."
            )
        check_classification_targets(labels)
    return labels


def is_missing(values: Array) -> Array:
    """Which labels are NaN or None."""
    if values.dtype != object:
        return values != values
    return np.array([value is None or value != value for value in values.tolist()], bool)
