"""The laws of the classes of a classifier, or of the components of a mixture."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array
from geodesica.learning.gaussian import WrappedGaussian
from geodesica.learning.shrinkage import Scatter, choose_shrinkage
from geodesica.manifolds import SPD
from geodesica.metrics import Chart

Members = tuple[Array, Array]
"""The rows of a group's samples, and their positive weights."""


def wrapped_law(chart: Chart, covariance: Array) -> WrappedGaussian:
    law = WrappedGaussian(chart.metric, shrinkage=None)
    law.chart_, law.mean_ = chart, chart.base_point
    return law._adopt(covariance, 0.0)


def log_joint_densities(laws: list[WrappedGaussian], priors: Array, X: ArrayLike) -> Array:
    """log(prior × density), of shape (..., len(laws))."""
    points = laws[0].metric.manifold.validate(X, "X")
    densities = np.stack([law._law.log_density(law.chart_._to_coords(points)) for law in laws])
    with np.errstate(divide="ignore"):
        return np.moveaxis(densities, 0, -1) + np.log(priors)


def group_covariance(
    chart: Chart, coords: Callable[[Array], Array], groups: list[Members], index: int, amount: float | None
) -> Array:
    """The covariance of one group in the chart at its mean, shrunk by `amount`. `coords` gives rows there.

    If the amount is None, a group with few samples borrows from the covariance within all groups, which counts as one sample
    for each dimension.
    """
    rows, weights = groups[index]
    resolution = float(chart.metric.resolution(chart.base_point))
    own = Scatter.of(coords(rows), weights / weights.sum(), resolution)
    if amount is None and not own.plenty:
        borrowed = chart.dim / (chart.dim + 1 / (own.weights @ own.weights))
        parts = [own.coords if k == index else coords(others) for k, (others, _) in enumerate(groups)]
        pooled = _pooled_covariance(parts, groups, resolution)
        return (1 - borrowed) * own.shrunk(choose_shrinkage(own)) + borrowed * pooled
    covariance = own.shrunk(amount or 0.0)
    if own.rank < (1 if amount else chart.dim) or not SPD(chart.dim).belongs(covariance):
        raise ValueError(
            f"The covariance of group {index} is singular: its {len(rows)} samples have rank {own.rank}, in dimension "
            f'{chart.dim}. Use shrinkage="auto".'
        )
    return covariance


def _pooled_covariance(parts: list[Array], groups: list[Members], resolution: float) -> Array:
    shares = [weights / weights.sum() for _, weights in groups]
    centred = [part - share @ part for part, share in zip(parts, shares, strict=True)]
    weights, all_shares = np.concatenate([weights for _, weights in groups]), np.concatenate(shares)
    varied = all_shares < 1 - 1e-9  # a group of one says nothing about spread
    if varied.any():
        within = Scatter.of(np.concatenate(centred)[varied], weights[varied] / weights[varied].sum(), resolution)
        if within.rank:
            return within.shrunk(choose_shrinkage(within, all_shares[varied]))
    coords = np.concatenate(parts)
    between = Scatter.of(coords - coords.mean(axis=0), np.full(len(coords), 1 / len(coords)), resolution)
    if not between.rank:
        raise ValueError("All samples are the same point, so they have no density. Use more varied samples.")
    return between.shrunk(1.0)
