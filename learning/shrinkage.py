"""Covariances from few samples: (1 − a)·S + a·(mean variance)·Id, with a chosen by leave-one-out likelihood.

The identity of an orthonormal chart is the metric itself, so the result keeps every invariance that the metric has.
"""

import numbers
from typing import Literal, NamedTuple

import numpy as np

from geodesica._kernels.packing import symmetric_part
from geodesica._typing import Array

Shrinkage = Literal["auto"] | float | None

_PLENTY = 5  # samples per dimension, from which the plain covariance is kept
_CLEAR_GAIN = 0.02  # in log likelihood per sample and dimension
_AMOUNTS = np.concatenate([np.geomspace(1e-10, 0.1, 72, endpoint=False), np.linspace(0.1, 1, 37)])


class Scatter(NamedTuple):
    """Centred coordinates, their weights (which sum to 1), and their plain covariance with its eigensystem."""

    coords: Array
    weights: Array
    covariance: Array
    variances: Array
    axes: Array
    rank: int

    @classmethod
    def of(cls, coords: Array, weights: Array, resolution: float) -> "Scatter":
        """Deviations within 100 times `resolution` are rounding, and count as none."""
        rows = coords * np.sqrt(weights)[:, None]
        covariance = symmetric_part(rows.T @ rows)
        variances, axes = np.linalg.eigh(covariance)
        if variances[0] < 1e-10 * variances[-1]:  # squaring has lost the small ones
            _, deviations, transposed = np.linalg.svd(np.linalg.qr(rows, mode="r"))
            variances, axes = np.pad(deviations, (0, len(axes) - len(deviations)))[::-1] ** 2, transposed[::-1].T
        varying = np.sqrt(variances) > 100 * resolution + 1e-14 * np.sqrt(variances[-1])
        return cls(coords, weights, covariance, np.where(varying, variances, 0.0), axes, int(varying.sum()))

    def shrunk(self, amount: float) -> Array:
        return (1 - amount) * self.covariance + amount * self.variances.mean() * np.eye(len(self.axes))

    def distinct(self) -> tuple[Array, Array]:
        """Coordinates and weights with repeats merged, since a sample is not left out while its copy stays in."""
        coords, weights = self.coords[self.weights > 0], self.weights[self.weights > 0]
        keys = (coords * np.cos(np.arange(coords.shape[1]))).sum(axis=1)
        _, first, groups = np.unique(keys, return_index=True, return_inverse=True)
        return coords[first], np.bincount(groups, weights)


def check_shrinkage(shrinkage: Shrinkage) -> float | None:
    """The amount, or None if the data are to choose it."""
    if isinstance(shrinkage, str) and shrinkage == "auto":
        return None
    if shrinkage is None:
        return 0.0
    if isinstance(shrinkage, bool) or not isinstance(shrinkage, numbers.Real) or not 0 <= float(shrinkage) <= 1:
        raise ValueError(f'shrinkage must be "auto", None or a number from 0 to 1, not {shrinkage!r}.')
    return float(shrinkage)


def choose_shrinkage(scatter: Scatter) -> float:
    """The amount that best predicts each sample from the others, or 0 if samples are plenty or that is nearly as good.

    It is 0 too for samples that keep to a subspace, whose likelihood grows without bound as the amount falls.
    """
    coords, weights = scatter.distinct()
    dim, typical = coords.shape[1], weights @ weights
    regular = scatter.rank == dim
    if not scatter.rank or (regular and _PLENTY * dim * typical <= 1 + 1e-9):
        return 0.0
    if scatter.rank < min(dim, len(coords) - 1):
        return 0.0
    amounts = np.append(0.0, _AMOUNTS) if regular else _AMOUNTS
    scores = _left_out_scores(np.square(coords @ scatter.axes), weights, scatter.variances, amounts)
    if regular and scores.max() - scores[0] < _CLEAR_GAIN * dim:
        return 0.0
    return float(amounts[scores.argmax()]) if np.isfinite(scores.max()) else 1.0


def _left_out_scores(squares: Array, weights: Array, variances: Array, amounts: Array) -> Array:
    """The mean log likelihood for each amount, up to a constant. Leaving a sample out is a change of rank one."""
    rest = np.maximum(1 - weights, 1e-12)[:, None]
    kept = (1 - amounts) / max(1 - weights @ weights, 1e-12)
    spectra = variances[:, None] * kept + amounts * variances.mean()
    distances = squares @ (1 / spectra)
    remaining = np.maximum(1 - kept * weights[:, None] / rest * distances, 1e-15)
    return -0.5 * (np.log(spectra).sum(axis=0) + weights @ (np.log(remaining) + distances / (remaining * rest**2)))
