"""The covariance of a sum whose terms are correlated with their neighbours in space."""

from functools import reduce

import numpy as np

from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array

_CELLS = 64  # between the middles of the windows
_REACH = 1.8  # of the outermost windows, in standard deviations of the points
_PROBES, _BATCH = 1000, 4000


def window_sums(points: Array, scores: Array, shares: Array | None = None) -> tuple[Array, float]:
    """Rows whose outer products add up to the covariance of the sum of `scores` (N, 6), which a fit has made zero.

    They are sums under smooth windows whose squares add up to 1. Sharp blocks would lose the correlation across their
    faces, and would take for noise the misfit that cancels between the two sides of a structure. Hotelling's factor
    is included, so that μ² follows 6·F(6, dof) with the degrees of freedom returned. `shares` (N,) say how much
    of the variance each point is expected to give, if that is uneven.
    """
    some: Array | slice = slice(None, None, len(points) // _PROBES + 1)
    if shares is not None:
        some = np.searchsorted(np.cumsum(shares), (np.arange(_PROBES) + 0.5) * shares.sum() / _PROBES)
    variances, axes = np.linalg.eigh(np.cov(points[some].T))
    deviations = np.sqrt(np.maximum(variances, 1e-6 * variances[-1]))
    heights = ((axes / deviations).T @ (points - points[some].mean(axis=0)).T).astype(np.float32)
    cells, windows = float(_CELLS), []
    for axis in range(3):  # thinnest first, since a slab has room for fewer cells than its share
        count = max(round(deviations[axis] * (cells / deviations[axis:].prod()) ** (1 / (3 - axis))), 1)
        cells /= count
        gaps = (heights[axis] / (2 * _REACH) + 0.5).clip(0, 1) * count - np.arange(count + 1, dtype=np.float32)[:, None]
        windows.append(np.sin((1 - abs(gaps)).clip(0) * (np.pi / 2)))
    sums = sum(
        _products(windows[0][:, part], windows[1][:, part]) @ _products(windows[2][:, part], scores[part].T.copy()).T
        for part in spans(len(points), _BATCH)
    )

    # Satterthwaite's count of independent windows, and the share of the variance that the fit has taken from them.
    shapes = reduce(_products, [window[:, some] for window in windows]).astype(float)
    shapes -= shapes.mean(axis=1, keepdims=True)
    gram = shapes @ shapes.T / shapes.shape[1]
    count = gram.trace() ** 2 / np.sum(gram**2)
    dof = max(count - 5, 1.0)
    return np.reshape(sums, (-1, 6)) * np.sqrt(count / dof / gram.trace()), float(dof)


def _products(first: Array, second: Array) -> Array:
    return (first[:, None] * second).reshape(-1, first.shape[1])
