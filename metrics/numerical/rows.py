"""What metrics share whose geodesics are found numerically, and so can fail."""

from collections.abc import Callable

import numpy as np

from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array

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
