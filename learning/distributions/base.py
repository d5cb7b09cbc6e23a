"""What probability distributions on a manifold share."""

from abc import ABC, abstractmethod
from functools import partial
from typing import ClassVar, Self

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
from geodesica.learning.distributions.covariance import DENSE_DIM, Covariance, is_regular
from geodesica.learning.distributions.max_entropy import MaxEntropyDistribution
from geodesica.learning.distributions.normal import Normal
from geodesica.learning.distributions.shrinkage import (
    PLENTY,
    Scatter,
    Shrinkage,
    check_shrinkage,
    choose_shrinkage,
    merge_repeats,
)
from geodesica.learning.distributions.truncated_normal import TruncatedNormal
from geodesica.manifolds.arrays import as_finite, positive_integer
from geodesica.metrics import Chart, RiemannianMetric
from geodesica.metrics.names import MetricLike, resolve_metric

Density = MaxEntropyDistribution | TruncatedNormal


class Distribution(ABC):
    """A distribution with a normalised density."""

    metric_: RiemannianMetric

    @abstractmethod
    def score_samples(self, X: ArrayLike) -> Array:
        """Compute the log density at each point, with respect to the Riemannian volume.

        Args:
            X: Points of shape (n_samples, *point_shape).

        Returns:
            Log densities of shape (n_samples,).
        """

    def score(self, X: ArrayLike, y: object = None) -> float:
        """Compute the mean log likelihood on a scale that all metrics share, so that a grid search can rank them.

        Args:
            X: Points of shape (n_samples, *point_shape).
            y: Ignored.

        Returns:
            The mean log density with respect to the plain volume of the points' entries, not the Riemannian volume.
        """
        return float(np.mean(self._common_scores(X)))

    @chunkwise
    def _common_scores(self, X: ArrayLike) -> Array:
        return self.score_samples(X) + self.metric_.log_volume_element(X)


class Gaussian(Distribution, DensityMixin, MetricEstimator):
    """A distribution given by a mean, and a covariance in the chart there. A subclass says which one that is."""

    _max_dim: ClassVar[float] = DENSE_DIM

    def __init__(self, metric: MetricLike, shrinkage: Shrinkage = "auto") -> None:
        self.metric = metric
        self.shrinkage = shrinkage

    @classmethod
    def from_moments(cls, metric: MetricLike, mean: ArrayLike, covariance: ArrayLike) -> Self:
        """Make the distribution that has a given mean and covariance.

        Args:
            metric: A Riemannian metric, or a name, which takes its size from `mean`.
            mean: One point.
            covariance: A positive definite matrix (dim, dim), in the coordinates of `metric.chart(mean)`.

        Returns:
            A distribution that needs no `fit`.
        """
        law, chart = cls._unfitted(metric, mean)
        matrix = one_matrix(covariance, "covariance", chart.dim)
        if not is_regular(matrix):
            raise ValueError("covariance must be symmetric and positive definite. If singular, add to its diagonal.")
        return law.set_law(chart, Normal.of(symmetric_part(matrix)))

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Estimate the mean and the covariance from samples, which may be out-of-core.

        Args:
            X: Points of shape (n_samples, *point_shape).
            y: Ignored.
            sample_weight: Non-negative weights of shape (n_samples,). None weighs all samples alike.

        Returns:
            The fitted estimator.
        """
        with serial_blas():
            samples, amount = self._sample_set(X, sample_weight), check_shrinkage(self.shrinkage)
            self._check_dim(self.metric_)
            chart = self.metric_.chart(samples.fit_mean().mean)
            covariance, amount = _fit_covariance(chart, samples, amount)
            self.set_law(chart, Normal.of(covariance))
        self.shrinkage_, self.n_passes_ = amount, samples.n_passes
        return self

    def set_law(self, chart: Chart, normal: Normal, density: Density | None = None) -> Self:
        """Finish a constructor or a fit. This is for subclasses: use `from_moments` to make a distribution.

        Args:
            chart: The chart at the mean.
            normal: The flat normal distribution in that chart.
            density: The normalised density. None finds it from `normal`.

        Returns:
            The fitted estimator.
        """
        self.density_ = density or self._find_density(chart, normal)
        self.chart_, self.normal_, self.shrinkage_ = chart, normal, 0.0
        self.covariance_factor_, self.covariance_ridge_ = normal.factor, normal.ridge
        self.log_normalizer_, self.log_normalizer_error_ = self.density_.log_normalizer, self.density_.log_mass_error
        self.outside_share_ = self.density_.off_manifold
        return self

    @property
    def mean_(self) -> Array:
        """The Fréchet mean."""
        check_fitted(self, "density_")
        return self.chart_.base_point

    @property
    def covariance_(self) -> Array:
        """The covariance (dim, dim) in `chart_`. If it is held in factors, each call forms it."""
        check_fitted(self, "density_")
        return self.normal_.covariance()

    @chunkwise
    def squared_mahalanobis(self, X: ArrayLike) -> Array:
        """Compute the squared Mahalanobis distance of each point from the mean.

        Args:
            X: Points of shape (n_samples, *point_shape).

        Returns:
            xᵀ·covariance_⁻¹·x for the tangent coordinates x of each point, of shape (n_samples,).
        """
        check_fitted(self, "density_")
        return self.normal_.squared_mahalanobis(self.chart_.to_coords(X))

    @chunkwise
    def score_samples(self, X: ArrayLike) -> Array:
        """Compute the log density at each point, with respect to the Riemannian volume."""
        check_fitted(self, "density_")
        return self.density_.log_density(self.chart_.to_coords(X))

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> Array:
        """Draw independent samples from the distribution.

        Args:
            n_samples: The number of draws.
            random_state: A seed or a NumPy generator. None gives a different result in each call.

        Returns:
            Points of shape (n_samples, *point_shape).
        """
        check_fitted(self, "density_")
        coords = self.density_.sample(positive_integer(n_samples, "n_samples", 0), np.random.default_rng(random_state))
        return self.chart_.from_coords(coords)

    def entropy(self) -> float:
        """Compute the differential entropy.

        Returns:
            Minus the expected log density, in nats, with respect to the Riemannian volume.
        """
        check_fitted(self, "density_")
        return self.density_.entropy

    @abstractmethod
    def _find_density(self, chart: Chart, normal: Normal) -> Density:
        """The distribution in `chart` for the covariance of `normal`."""

    @classmethod
    def _unfitted(cls, metric: MetricLike, mean: ArrayLike) -> tuple[Self, Chart]:
        """A distribution that has only its `metric_`, and the chart at `mean`."""
        law = cls(metric)
        law.metric_ = resolve_metric(metric, np.asarray(mean)[None], "[mean]")
        cls._check_dim(law.metric_)
        return law, law.metric_.chart(one_point(law.metric_.manifold, mean, "mean"))

    @classmethod
    def _check_dim(cls, metric: RiemannianMetric) -> None:
        if metric.manifold.dim > cls._max_dim:
            raise ValueError(
                f"A {cls.__name__} is normalised in at most {cls._max_dim} dimensions, and {metric.manifold!r} has "
                f"{metric.manifold.dim}. Use WrappedGaussian, or reduce the data with TangentPCA."
            )


def one_matrix(matrix: ArrayLike, name: str, dim: int) -> Array:
    if (array := as_finite(matrix, name)).shape != (dim, dim):
        raise ValueError(
            f"{name} must be one matrix of shape ({dim}, {dim}), in the coordinates of the tangent space at the mean, "
            f"but has shape {array.shape}. For an isotropic one, pass a multiple of np.eye({dim})."
        )
    return array


def _fit_covariance(chart: Chart, samples: SampleSet, amount: float | None) -> tuple[Covariance, float]:
    """The covariance in `chart`, and how far it was shrunk."""
    dim, count = chart.dim, samples.count
    # In high dimension a subsample is too small to speak for the rest. Then all coordinates are gathered, unless they
    # are plenty: they take at most a few times the room of their covariance.
    whole = samples.complete or (dim > DENSE_DIM and count < PLENTY * dim)
    if whole and not samples.complete:
        coords, weights = map(np.concatenate, samples.total(partial(_coords, chart)))
    else:
        coords, weights = chart.to_coords(samples.points), samples.weights
    kept, weights = merge_repeats(coords, weights)
    scatter = Scatter(coords[kept], weights, float(chart.metric.resolution(chart.base_point)))
    if not whole:  # the subsample then serves only to choose the shrinkage
        scatter.covariance = symmetric_part(samples.total(partial(_second_moment, chart), np.add))
    rank = scatter.rank
    if not whole and dim > DENSE_DIM and rank:
        amount, rank = amount or 0.0, dim
    if amount is None:
        # Samples that keep to a subspace, and not for want of numbers, have no best amount.
        confined = rank < min(dim, len(weights) - 1) and len(weights) > 2 * (rank + 1)
        amount = 0.0 if confined else choose_shrinkage(scatter)
    covariance = scatter.shrunk(amount)
    if rank < (1 if amount else dim) or not is_regular(covariance):
        remedy = ", or set shrinkage to a number such as 0.01" if rank else ""
        raise ValueError(
            f"The covariance of these {count} samples is singular (rank {min(rank, dim - 1)} at most, in "
            f"dimension {dim}), so they have no density. Use more varied samples{remedy}."
        )
    return covariance, amount


def _coords(chart: Chart, points: Array, weights: Array, codes: Array | None) -> tuple[list[Array], list[Array]]:
    return [chart.to_coords(points)], [weights]


def _second_moment(chart: Chart, points: Array, weights: Array, codes: Array | None) -> Array:
    coords = chart.to_coords(points)
    return (coords.T * weights) @ coords
