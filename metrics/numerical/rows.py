"""What metrics share whose geodesics are found numerically, and so can fail."""

from collections.abc import Callable

import numpy as np

from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array
from geodesica.metrics.core.means.variance import VarianceModel, subsample

NUMERICAL_NODES = (2**8, 2**11)
OVERFLOW = "is so long that its end point overflows. Check that it is in the units of the base point."
LEFT_DOMAIN = "leads along a geodesic that leaves the domain, or cannot be followed, before time 1. Shorten it."
NO_GEODESIC = (
    "was not reached: the search for a geodesic from base_point did not converge. The shortest path may leave the "
    "domain or be ambiguous, or the metric may not be smooth or vary too much along it. Try other coordinates."
)


def row_by_row(function: Callable[..., Array], *arrays: Array) -> Array:
    """Apply a function of arrays of rows (M, d) over broadcast leading axes, a bounded number of rows at a time."""
    arrays = tuple(np.broadcast_arrays(*arrays))
    *leading, dim = arrays[0].shape
    rows = [array.reshape(-1, dim) for array in arrays]
    with np.errstate(all="ignore"):
        runs = spans(len(rows[0]), 200_000 // dim**3) or [slice(0)]
        result = np.concatenate([function(*(array[run] for array in rows)) for run in runs])
    return result.reshape((*leading, *result.shape[1:]))


class LocalModel(VarianceModel):
    """No other starts are tried: each would cost a boundary-value problem per sample and step."""

    def may_be_local(self, points: Array, weights: Array, bases: Array, variance: Array, reach: Array) -> Array:
        return np.zeros(len(bases), bool)

    def rounding_floor(self, points: Array, weights: Array, bases: Array) -> Array:
        """The logs are only as exact as the differences behind them."""
        farthest = np.sqrt(self._logs(subsample(points, weights, 16)[0], bases)[1].max(axis=0))
        return super().rounding_floor(points, weights, bases) + 1e-8 * farthest
