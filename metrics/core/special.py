"""Scalar functions that several geometries share, accurate over their whole range."""

import numpy as np

from geodesica._typing import Array


def log_sinhc(x: Array) -> Array:
    """log(sinh x / x)."""
    size = np.maximum(abs(x), 1e-300)
    return size + np.log(np.expm1(-2 * size) / (-2 * size))
