"""What probability laws on a manifold share."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin

from geodesica._kernels.linalg.packing import symmetric_part
from geodesica._kernels.runtime.threads import serial_blas
from geodesica._typing import Array, Seed
from geodesica.learning._base.checks import check_fitted, one_point
from geodesica.learning._base.chunkwise import chunkwise
from geodesica.learning._base.estimator import MetricEstimator
from geodesica.learning._base.sample_sets import SampleSet
from geodesica.learning.distributions.max_entropy import MaxEntropyDistribution
from geodesica.learning.distributions.normal import Normal
from geodesica.learning.distributions.shrinkage import (
    Scatter,
    Shrinkage,
    check_shrinkage,
    choose_shrinkage,
    merge_repeats,
)
from geodesica.learning.distributions.truncated_normal import TruncatedNormal
from geodesica.manifolds import SPD
from geodesica.manifolds.arrays import as_finite, positive_integer
from geodesica.metrics import Chart, RiemannianMetric

MAX_DIM = 1000


class Distribution(ABC):
    """A law with a normalised density."""

    metric: RiemannianMetric

    @abstractmethod
    def score_samples(self, X: ArrayLike) -> Array:
        """The log density of each point, against the metric's volume."""

    def score(self, X: ArrayLike, y: object = None) -> float:
        """The mean log density against the volume of the points' entries, so that it can rank different metrics."""
        return float(np.mean(self._common_scores(X)))

    @chunkwise
    def _common_scores(self, X: ArrayLike) -> Array:
        return self.score_samples(X) + self.metric.log_volume_element(X)


class Gaussian(Distribution, DensityMixin, MetricEstimator):
    """A law given by a mean, and a covariance in the chart there. A subclass says which law that is."""

    def __init__(self, metric: RiemannianMetric, shrinkage: Shrinkage = "auto") -> None:
        self.metric = metric
        self.shrinkage = shrinkage

    @classmethod
    def from_moments(cls, metric: RiemannianMetric, mean: ArrayLike, covariance: ArrayLike) -> Self:
        """The law with this mean, and this covariance in `metric.chart(mean)`."""
        law = cls(metric)
        matrix = law._place(mean, covariance, "covariance")
        if not SPD(len(matrix)).belongs(matrix):
            raise ValueError("covariance must be symmetric and positive definite. If singular, add to its diagonal.")
        return law._adopt(symmetric_part(matrix), 0.0)

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Take the mean and covariance of the points `X`, of shape (n_samples, *point_shape). `y` is ignored."""
        with serial_blas():
            return self._adopt(*self._fit_moments(self._sample_set(X, sample_weight)))

    def _fit_moments(self, samples: SampleSet) -> tuple[Array, float]:
        """Set `mean_` and `chart_`, and return the covariance and how far it was shrunk."""
        amount, count, dim = check_shrinkage(self.shrinkage), samples.count, check_dim(self.metric)
        self.mean_ = samples.fit_mean().mean
        self.chart_ = self.metric.chart(self.mean_)
        coords = self.chart_.to_coords(samples.points)
        kept, weights = merge_repeats(coords, samples.weights)
        scatter = Scatter(coords[kept], weights, float(self.metric.resolution(self.mean_)))
        if not samples.complete:  # the subsample then serves only to choose the shrinkage
            scatter.covariance = symmetric_part(samples.total(partial(_second_moment, self.chart_), np.add))
        self.n_passes_ = samples.n_passes
        if amount is None:
            # Samples that keep to a subspace, and not for want of numbers, have no best amount.
            confined = scatter.rank < min(dim, len(weights) - 1) and len(weights) > 2 * (scatter.rank + 1)
            amount = 0.0 if confined else choose_shrinkage(scatter)
        covariance = scatter.shrunk(amount)
        if scatter.rank < (1 if amount else dim) or not SPD(dim).belongs(covariance):
            remedy = ", or set shrinkage to a number such as 0.01" if scatter.rank else ""
            raise ValueError(
                f"The covariance of these {count} samples is singular (rank {min(scatter.rank, dim - 1)} at most, in "
                f"dimension {dim}), so they have no density. Use more varied samples{remedy}."
            )
        return covariance, amount

    @chunkwise
    def squared_mahalanobis(self, X: ArrayLike) -> Array:
        """xᵀ·covariance_⁻¹·x for the coordinates x of each point."""
        check_fitted(self, "covariance_")
        return self._normal.squared_mahalanobis(self.chart_.to_coords(X))

    @chunkwise
    def score_samples(self, X: ArrayLike) -> Array:
        """The log density of each point, against the metric's volume."""
        check_fitted(self, "covariance_")
        return self._distribution.log_density(self.chart_.to_coords(X))

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> Array:
        """Independent draws from the law, of shape (n_samples, *point_shape)."""
        check_fitted(self, "covariance_")
        coords = self._distribution.sample(
            positive_integer(n_samples, "n_samples", 0), np.random.default_rng(random_state)
        )
        return self.chart_.from_coords(coords)

    def entropy(self) -> float:
        """Minus the expected log density, against the metric's volume."""
        check_fitted(self, "covariance_")
        return self._distribution.entropy

    @abstractmethod
    def _find_distribution(self, factor: Array) -> MaxEntropyDistribution | TruncatedNormal:
        """The law in `chart_` for the covariance `factor @ factor.T`."""

    def _place(self, mean: ArrayLike, matrix: ArrayLike, name: str) -> Array:
        """Set `mean_` and `chart_`, and return the checked matrix."""
        array = as_finite(matrix, name, (check_dim(self.metric),) * 2)
        self.chart_ = self.metric.chart(one_point(self.metric.manifold, mean, "mean"))
        self.mean_ = self.chart_.base_point
        if array.ndim != 2:
            raise ValueError(f"{name} must be one matrix, but has shape {array.shape}.")
        return array

    def _adopt(self, covariance: Array, shrinkage: float, law: MaxEntropyDistribution | None = None) -> Self:
        self._normal = Normal(np.linalg.cholesky(covariance))  # the law's own may be wider
        self._distribution = law or self._find_distribution(self._normal.factor)
        self.covariance_, self.shrinkage_ = covariance, shrinkage
        self.log_normalizer_, self.log_normalizer_error_ = (
            self._distribution.log_normalizer,
            self._distribution.log_mass_error,
        )
        self.outside_share_ = self._distribution.off_manifold
        return self


def _second_moment(chart: Chart, points: Array, weights: Array, codes: Array | None) -> Array:
    coords = chart.to_coords(points)
    return (coords.T * weights) @ coords


def check_dim(metric: RiemannianMetric) -> int:
    dim = metric.manifold.dim
    if dim > MAX_DIM:
        raise ValueError(
            f"A Gaussian is normalised in at most {MAX_DIM} dimensions, and {metric.manifold!r} has {dim}. "
            "Reduce the data with TangentPCA and fit a law to its coordinates."
        )
    return dim
