"""The distributions of the classes of a classifier, or of the components of a mixture."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array
from geodesica.learning.distributions.covariance import Covariance
from geodesica.learning.distributions.gaussian import WrappedGaussian
from geodesica.learning.distributions.normal import Normal
from geodesica.learning.distributions.shrinkage import Scatter, choose_shrinkage
from geodesica.metrics import Chart, RiemannianMetric

_FEW_POINTS, _FEW_COORDS = 32, 2**18


def wrapped_gaussian(metric: RiemannianMetric, chart: Chart, normal: Normal) -> WrappedGaussian:
    law = WrappedGaussian(metric, shrinkage=None)
    law.metric_ = metric
    return law.set_law(chart, normal)


class Components:
    """Laws that score the same points. For few points, one call on all their charts costs little more than on one."""

    def __init__(self, laws: list[WrappedGaussian]) -> None:
        self.laws = laws
        self._charts = laws[0].metric_.chart(np.stack([law.chart_.base_point for law in laws]))

    def covariances(self) -> Array:
        return np.stack([law.normal_.covariance(len(self.laws)) for law in self.laws])

    def log_joint_densities(self, priors: Array, X: ArrayLike) -> Array:
        """log(prior × density), of shape (..., n_components)."""
        points, shape = self._charts.manifold.validate(X, "X"), self._charts.base_point.shape[1:]
        rows = points.reshape(-1, *shape)
        with np.errstate(divide="ignore"):
            if len(rows) <= _FEW_POINTS and len(rows) * len(self.laws) * self._charts.dim <= _FEW_COORDS:
                densities = self._few_densities(rows)
            else:
                densities = np.array(
                    [law.density_.log_density(law.chart_.unchecked.to_coords(rows)) for law in self.laws]
                )
            return (densities.T + np.log(priors)).reshape(*points.shape[: points.ndim - len(shape)], len(priors))

    def _few_densities(self, points: Array) -> Array:
        coords = self._charts.unchecked.to_coords(points[:, None])
        flat = [
            law.log_normalizer_ - 0.5 * law.density_.normal.squared_mahalanobis(coords[:, k])
            for k, law in enumerate(self.laws)
        ]
        return np.array(flat) - self._charts.log_volume_density(coords).T


class _Joined(NamedTuple):
    """All groups, one after another."""

    rows: Array
    weights: Array
    shares: Array
    sizes: Array


class Groups:
    """Groups of samples, each given by its rows and their positive weights, whose covariances are shrunk by `amount`.

    If that is None, a group with few samples borrows from the covariance within all groups, which counts as one sample
    for each dimension.
    """

    def __init__(self, rows: list[Array], weights: list[Array], amount: float | None, resolutions: Array) -> None:
        self.rows, self.weights, self.amount, self.resolutions = rows, weights, amount, resolutions
        self.shares = [part / part.sum() for part in weights]
        self._pooled_amount: float | None = None  # nearly the same in every chart, so it is chosen once

    def covariance(self, index: int, coords: Callable[[Array], Array]) -> Covariance:
        """That of one group in the chart at its mean, where `coords` gives the coordinates of rows."""
        own = Scatter(coords(self.rows[index]), self.shares[index], self.resolutions[index])
        if self.amount is None and not own.plenty:
            borrowed = own.dim / (own.dim + 1 / (own.weights @ own.weights))
            pooled = self._pooled(coords(self._all.rows), own.resolution)
            return (1 - borrowed) * own.shrunk(choose_shrinkage(own)) + borrowed * pooled
        if own.rank < (1 if self.amount else own.dim):
            raise ValueError(
                f"The covariance of group {index} is singular: its {len(own.coords)} samples have rank {own.rank}, in "
                f'dimension {own.dim}. Use shrinkage="auto".'
            )
        return own.shrunk(self.amount or 0.0)

    @cached_property
    def _all(self) -> _Joined:
        rows, weights, shares = map(np.concatenate, (self.rows, self.weights, self.shares))
        return _Joined(rows, weights, shares, np.array([len(part) for part in self.rows]))

    def _pooled(self, coords: Array, resolution: float) -> Covariance:
        _, weights, shares, sizes = self._all
        centred = coords - np.add.reduceat(coords * shares[:, None], sizes.cumsum() - sizes).repeat(sizes, axis=0)
        varied = shares < 1 - 1e-9  # a group of one says nothing about spread
        if varied.any():
            within = Scatter(centred.compress(varied, axis=0), weights[varied] / weights[varied].sum(), resolution)
            if self._pooled_amount or within.rank:
                self._pooled_amount = self._pooled_amount or choose_shrinkage(within, shares[varied])
                return within.shrunk(self._pooled_amount)
        between = Scatter(coords - coords.mean(axis=0), np.full(len(coords), 1 / len(coords)), resolution)
        if not between.rank:
            raise ValueError("All samples are the same point, so they have no density. Use more varied samples.")
        return between.shrunk(1.0)
