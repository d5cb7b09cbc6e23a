"""Covariances from few samples: (1 − a)·S + a·(mean variance)·Id, with a chosen by leave-one-out likelihood.

The identity of an orthonormal chart is the metric itself, so the result keeps every invariance that the metric has.
"""

import numbers
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.special import xlogy

from geodesica._typing import Array
from geodesica.learning.distributions.covariance import DENSE_DIM, Covariance, add_ridge, second_moment

Shrinkage = Literal["auto"] | float | None

PLENTY = 5  # samples per dimension, from which the plain covariance is kept
_CLEAR_GAIN = 0.02  # in log likelihood per sample and dimension
_LEAST = 1e-8  # the amount for samples that keep to a subspace, whose likelihood has no maximum
_AMOUNTS = np.concatenate([np.geomspace(1e-10, 0.1, 72, endpoint=False), np.linspace(0.1, 1, 37)])


class Scatter:
    """Centred coordinates, their weights (which sum to 1), and their plain covariance.

    Deviations within 100 times `resolution` are rounding, and count as none.
    """

    def __init__(self, coords: Array, weights: Array, resolution: float) -> None:
        self.coords, self.weights, self.resolution, self.dim = coords, weights, resolution, coords.shape[1]
        self._rows = coords * np.sqrt(weights)[:, None]
        self.covariance = second_moment(self._rows)

    @property
    def mean_variance(self) -> float:
        return float(self.covariance.trace()) / self.dim

    @cached_property
    def modes(self) -> tuple[Array, Array]:
        """The variances that are not zero, and their axes as columns."""
        rows, few = self._rows, len(self._rows) <= self.dim
        variances, axes = np.linalg.eigh(rows @ rows.T if few else np.asarray(self.covariance))
        noise = 1e-14 * variances[-1]
        if not few and variances[0] < 1e-10 * variances[-1]:  # squaring has lost the small ones
            _, deviations, transposed = np.linalg.svd(np.linalg.qr(rows, mode="r"))
            variances, axes, noise = deviations**2, transposed.T, 1e-28 * variances[-1]
        varying = variances > (100 * self.resolution) ** 2 + noise
        variances, axes = variances[varying], axes[:, varying]
        return variances, rows.T @ (axes / np.sqrt(variances)) if few else axes

    @property
    def rank(self) -> int:
        """Centring takes one away, also where the mean is a little off."""
        return min(len(self.modes[0]), len(self.coords) - 1)

    @property
    def plenty(self) -> bool:
        """Whether the plain covariance needs no help."""
        return PLENTY * self.dim * (self.weights @ self.weights) <= 1 + 1e-9 and self.rank == self.dim

    def shrunk(self, amount: float) -> Covariance:
        return add_ridge((1 - amount) * self.covariance, amount * self.mean_variance)


def merge_repeats(rows: Array, weights: Array) -> tuple[Array | slice, Array]:
    """Which rows to keep, and their weights. A sample is not left out as long as a copy of it stays in."""
    rows = rows.reshape(len(rows), -1)
    keys = np.einsum("ij,j", rows, np.cos(np.arange(rows.shape[1])))
    if weights.all() and np.diff(np.sort(keys)).all():
        return slice(None), weights
    order = keys.argsort()  # copies become neighbours, far sooner than by sorting whole rows
    firsts = _run_starts(rows.take(order, axis=0))
    if not np.diff(keys[order[firsts]]).all():  # a huge entry has drowned those that tell some rows apart
        order = np.lexsort(rows.T)
        firsts = _run_starts(rows.take(order, axis=0))
    totals = np.add.reduceat(weights[order], firsts)
    return order[firsts[totals > 0]], totals[totals > 0]


def _run_starts(rows: Array) -> Array:
    return np.flatnonzero(np.append(True, (rows[1:] != rows[:-1]).any(axis=1)))


def check_shrinkage(shrinkage: Shrinkage) -> float | None:
    """The amount, or None if the data are to choose it."""
    if isinstance(shrinkage, str) and shrinkage == "auto":
        return None
    if shrinkage is None:
        return 0.0
    if isinstance(shrinkage, bool) or not isinstance(shrinkage, numbers.Real) or not 0 <= float(shrinkage) <= 1:
        raise ValueError(f'shrinkage must be "auto", None or a number from 0 to 1, not {shrinkage!r}.')
    return float(shrinkage)


def choose_shrinkage(scatter: Scatter, shares: Array | None = None) -> float:
    """The amount that best predicts each sample from the others, or 0 if samples are plenty or that is nearly as good.

    Where groups were centred apart, `shares` gives the weight of each sample in the mean of its group.
    """
    dim = scatter.dim
    if scatter.plenty or not scatter.rank:
        return 0.0
    regular = scatter.rank == dim
    amounts = np.append(0.0, _AMOUNTS) if regular else _AMOUNTS[_AMOUNTS >= _LEAST]
    shares = scatter.weights if shares is None else shares
    scores = _left_out_scores(scatter, shares, amounts)
    if regular and scores.max() - scores[0] < _CLEAR_GAIN * dim:
        return 0.0
    if dim > DENSE_DIM:  # a ridge that is off by a share δ loses dim·δ²/4, which would swamp the gaps between metrics
        best = int(scores.argmax())
        amounts = np.linspace(amounts[max(best - 1, 0)], amounts[min(best + 1, len(amounts) - 1)], 201)
        scores = _left_out_scores(scatter, shares, amounts)
    return float(amounts[scores.argmax()])


def _left_out_scores(scatter: Scatter, shares: Array, amounts: Array) -> Array:
    """The mean log likelihood for each amount, up to a constant. Leaving a sample out is a change of rank one."""
    weights, rest = scatter.weights, np.maximum(1 - shares, 1e-12)[:, None]
    kept = (1 - amounts) / max(1 - weights @ weights, 1e-12)
    variances, axes = scatter.modes
    ridges = amounts * scatter.mean_variance
    spectra = variances[:, None] * kept + ridges
    log_determinants = np.log(spectra).sum(axis=0) + xlogy(scatter.dim - len(variances), ridges)
    distances = np.square(scatter.coords @ axes) @ (1 / spectra)
    remaining = np.maximum(1 - kept * weights[:, None] / rest * distances, 1e-15)
    return -0.5 * (log_determinants + weights @ (np.log(remaining) + distances / (remaining * rest**2)))
