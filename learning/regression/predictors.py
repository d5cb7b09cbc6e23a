"""The predictors of a regression: numbers, integer stamps or dates, read without losing a digit."""

from typing import Any, NamedTuple

import numpy as np

from geodesica._typing import Array
from geodesica.manifolds.arrays import as_finite, as_real

_DEPENDENT = 1e-7  # the share of a column's deviation that the earlier columns must leave unexplained


class Predictors(NamedTuple):
    """Each value is the sum of two floats, since one cannot hold a stamp in nanoseconds. Dates are in seconds."""

    coarse: Array
    fine: Array

    @classmethod
    def of(cls, t: Any) -> "Predictors":
        if hasattr(t, "iloc") and t.ndim == 2:  # as one array, a table's columns would share a type
            columns = [_split(t.iloc[:, column]) for column in range(t.shape[1])]
            coarse, fine = (np.stack(part, axis=1) for part in zip(*columns, strict=True))
        else:
            coarse, fine = _split(t)
        return cls(as_finite(coarse, "t", coarse.shape[1:]), fine)

    def since(self, origin: Array | float) -> Array:
        return (self.coarse - origin) + self.fine


def _split(t: Any) -> tuple[Array, Array]:
    is_zoned = getattr(getattr(t, "dtype", None), "tz", None) is not None  # pandas' dates, which are given as UTC
    try:
        array = np.asarray(t, f"M8[{t.dtype.unit}]" if is_zoned else None)
    except ValueError:
        array = as_real(t, "t")  # it has the more telling error
    if (kind := array.dtype.kind) in "Mm":
        seconds = array.astype(f"{kind}8[s]")
        missing = np.isnat(seconds) | (t.mask if isinstance(t, np.ma.MaskedArray) else False)
        return np.where(missing, np.nan, seconds.astype(np.int64)), (array - seconds) / np.timedelta64(1, "s")
    coarse = as_real(t, "t")
    if kind not in "iu" or array.itemsize < 8:
        return coarse, np.zeros(coarse.shape)
    return np.where(np.isnan(coarse), np.nan, array - array % 2048), (array % 2048).astype(float)


def whitening(offsets: Array, weights: Array) -> Array:
    """The triangular matrix (k, k) after which the columns are uncorrelated and equally spread."""
    count, width = offsets.shape
    ranges = np.ptp(offsets, axis=0)
    if not ranges.all():
        which = "t" if width == 1 else f"Column {ranges.argmin()} of t"
        raise ValueError(f"{which} is the same for all n_samples={count}. A slope needs two different times or values.")
    if width == 1:
        return 1 / ranges[None]
    if count <= width:
        raise ValueError(f"n_samples={count} is too few for {width} predictors. Give at least {width + 1}.")
    scaled = np.sqrt(weights)[:, None] * ((offsets - weights @ offsets) / ranges)
    factor = np.asarray(np.linalg.qr(scaled, mode="r"))
    if (dependent := abs(factor.diagonal()) <= _DEPENDENT * np.linalg.norm(scaled, axis=0)).any():
        raise ValueError(
            f"Column {dependent.argmax()} of t follows from the earlier columns and a constant, so it has no slope of "
            "its own. Leave it out."
        )
    return np.linalg.inv(factor) / ranges[:, None]
