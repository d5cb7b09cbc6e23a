"""The classes of samples."""

import math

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
        for index, label in enumerate(labels, offset):
            if label is None or (isinstance(label, float | np.floating) and not math.isfinite(label)):
                kind = "None" if label is None else "NaN" if math.isnan(label) else "infinity"
                raise ValueError(
                    f"Input y contains {kind} at sample {index}, which is no label. Leave that sample out."
                )
        check_classification_targets(labels)
    return labels
