"""The classes of samples."""

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array
from geodesica.manifolds.arrays import unmasked


def as_labels(values: ArrayLike) -> Array:
    """An array in which `is_missing` finds the gaps. NumPy would turn NaN among names into the name "nan"."""
    if isinstance(values, (list, tuple)) and not set(map(type, values)) <= {str, int, bool, np.str_, np.int64}:
        entries = np.array([np.nan if value is np.ma.masked else value for value in values], object)
        if is_missing(entries.ravel()).any():
            return entries
    return unmasked(values)


def check_labels(y: ArrayLike, count: int, offset: int = 0) -> Array:
    """`offset` is the index of the first label, if they are part of more."""
    labels = as_labels(y)
    if labels.ndim != 1:
        from sklearn.utils.validation import column_or_1d  # late, since images use this module too

        labels = column_or_1d(labels if labels.ndim else y, warn=True)
    if len(labels) != count:
        raise ValueError(f"y must give one label for each of the {count} samples, but has {len(labels)}.")
    if labels.dtype.kind not in "biuSU":
        unusable = ~np.isfinite(labels) if labels.dtype.kind == "f" else is_missing(labels)
        if unusable.any():
            label = labels[index := unusable.argmax()]
            kind = "None" if label is None else "NaN" if _is_missing(label) else "infinity"
            raise ValueError(
                f"Input y contains {kind} at sample {offset + index}, which is no label. "
                "Leave out the samples whose label is missing or masked."
            )
        from sklearn.utils.multiclass import check_classification_targets

        check_classification_targets(labels)
    return labels


def label_codes(values: ArrayLike, count: int, name: str) -> Array:
    """The number of each sample's label, among the sorted ones."""
    labels = as_labels(values)
    if labels.shape != (count,):
        raise ValueError(f"{name} must give one label for each of the {count} samples, but has shape {labels.shape}.")
    if (missing := is_missing(labels)).any():
        raise ValueError(f"{name}[{missing.argmax()}] is missing. Fill in that row, or leave the sample out.")
    return np.unique(labels.astype(str) if labels.dtype == object else labels, return_inverse=True)[1]


def is_missing(values: Array) -> Array:
    """Which labels are NaN or None."""
    if values.dtype != object:
        return values != values
    return np.array(list(map(_is_missing, values.tolist())), bool)


def _is_missing(value: object) -> bool:
    same = value == value  # neither true nor false for pandas' NA and NumPy's masked
    return value is None or not (same is True or same is np.True_)
