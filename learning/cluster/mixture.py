"""Mixtures of Gaussian distributions, fitted by expectation and maximisation."""

import math
import warnings
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin
from sklearn.exceptions import ConvergenceWarning

from geodesica._kernels.runtime.threads import serial_blas, spans
from geodesica._typing import Array, Seed
from geodesica.learning._base.checks import check_fitted, check_tolerance, one_point_each
from geodesica.learning._base.chunkwise import chunkwise
from geodesica.learning._base.estimator import MetricEstimator
from geodesica.learning._base.label_means import means_by_label
from geodesica.learning._base.posteriors import bayes
from geodesica.learning.cluster.expectation_maximisation import Problem
from geodesica.learning.cluster.kmeans import KMeans
from geodesica.learning.cluster.seeds import seed_points
from geodesica.learning.cluster.split_and_merge import improve
from geodesica.learning.decomposition.tangent_pca import TangentPCA
from geodesica.learning.distributions.base import Distribution
from geodesica.learning.distributions.components import Components, wrapped_gaussian
from geodesica.learning.distributions.covariance import DENSE_DIM
from geodesica.learning.distributions.gaussian import WrappedGaussian
from geodesica.learning.distributions.shrinkage import Shrinkage, check_shrinkage, merge_repeats
from geodesica.manifolds.arrays import positive_integer
from geodesica.metrics.names import MetricLike


class GaussianMixture(Distribution, DensityMixin, MetricEstimator):
    """A mixture of `WrappedGaussian` distributions (GMM), fitted by expectation-maximisation (EM).

    In flat space it is scikit-learn's, with full covariances. Each run starts with a few steps of k-means, which above
    1,000 dimensions starts from the clusters in the leading principal modes. After the best run, two components are
    merged and one is split, for as long as that raises the likelihood.

    Args:
        metric: A Riemannian metric, or a name such as "affine-invariant", which takes its size from the samples.
        n_components: The number of components.
        shrinkage: With "auto", the covariance of a component with under 5 samples per dimension is shrunk, and averaged
            with the pooled covariance within components. So none can collapse, whatever the units. A number from 0 (or
            None) to 1 shrinks each by that amount, as in `RiemannianGaussian`.
        tol: A run ends when the mean log likelihood gains less than this in an iteration.
        max_iter: The largest number of iterations in a run.
        n_init: The number of runs, of which the most likely is kept.
        means_init: Points (n_components, *point_shape) from which k-means starts, once. The components then keep their
            order, and are not merged. None draws the starts by k-means++.
        random_state: A seed or a NumPy generator. None gives a different result in each call.

    Attributes:
        weights_: The probability of each component.
        means_: Their weighted Fréchet means, of shape (n_components, *point_shape).
        laws_: The distribution of each component.
        converged_: Whether the run that was kept ended before `max_iter`.
        n_iter_: The number of its iterations.
        lower_bound_: Its mean log likelihood, with respect to the Riemannian volume.

    References:
        Ueda, Nakano, Ghahramani and Hinton (2000). SMEM algorithm for mixture models. Neural Computation 12(9).

    Examples:
        >>> import numpy as np
        >>> from geodesica.learning import GaussianMixture
        >>> points = np.random.default_rng(0).normal(size=(100, 2))
        >>> points[:25] += 10
        >>> sorted(GaussianMixture("euclidean", 2, random_state=0).fit(points).weights_.round(2).tolist())
        [0.25, 0.75]
    """

    weights_: Array
    means_: Array
    laws_: list[WrappedGaussian]

    def __init__(
        self,
        metric: MetricLike,
        n_components: int = 1,
        *,
        shrinkage: Shrinkage = "auto",
        tol: float = 1e-3,
        max_iter: int = 100,
        n_init: int = 1,
        means_init: ArrayLike | None = None,
        random_state: Seed = None,
    ) -> None:
        self.metric = metric
        self.n_components = n_components
        self.shrinkage = shrinkage
        self.tol = tol
        self.max_iter = max_iter
        self.n_init = n_init
        self.means_init = means_init
        self.random_state = random_state

    @serial_blas()
    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the mixture to the samples.

        Args:
            X: Points of shape (n_samples, *point_shape).
            y: Ignored.
            sample_weight: Non-negative weights of shape (n_samples,). None weighs all samples alike.

        Returns:
            The fitted estimator.
        """
        points, weights = self._valid_fit_input(X, sample_weight)
        kept, weights = merge_repeats(points, weights)
        points, count = points[kept], positive_integer(self.n_components, "n_components")
        if count > len(points):
            raise ValueError(f"n_components={count} is more than the {len(points)} distinct samples. Ask for fewer.")
        amount, tol = check_shrinkage(self.shrinkage), check_tolerance(self.tol)
        max_iter, starts = positive_integer(self.max_iter, "max_iter"), self._starts(points, weights)
        problem = Problem(self.metric_, points, weights, amount, tol, max_iter)
        best = max(map(problem.from_means, starts), key=lambda run: run.likelihood)
        if self.means_init is None:
            best = improve(problem, best)
        self.weights_, views, normals, _, self.lower_bound_, self.n_iter_, self.converged_ = best
        self.laws_ = [wrapped_gaussian(self.metric_, view.chart, law) for view, law in zip(views, normals, strict=True)]
        self.means_ = np.stack([law.chart_.base_point for law in self.laws_])
        self._components = Components(self.laws_)
        if not self.converged_:
            warnings.warn(
                f"The mixture did not converge in {max_iter} iterations. Raise max_iter or tol.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return self

    @property
    def covariances_(self) -> Array:
        """The covariances (n_components, dim, dim), each in the chart at its mean.

        They are formed on each call, and refused where they take far more room than the factors in `laws_`.
        """
        check_fitted(self, "laws_")
        return self._components.covariances()

    def _starts(self, points: Array, weights: Array) -> Array:
        metric, count = self.metric_, self.n_components
        if self.means_init is not None:
            return one_point_each(metric.manifold, self.means_init, "means_init", count, "component")[None]
        runs, generator = positive_integer(self.n_init, "n_init"), np.random.default_rng(self.random_state)
        if metric.manifold.dim <= DENSE_DIM or count == 1:
            return seed_points(metric, points, weights, (runs, count), generator)
        # In high dimension a sample holds on to any cluster that it has helped to fit, so the start must be right.
        scores = TangentPCA(metric, count).fit(points, sample_weight=weights).transform(points)
        clusters = KMeans("euclidean", count, random_state=generator)
        labels = (clusters.fit(scores, sample_weight=weights).labels_ for _ in range(runs))
        return np.stack([means_by_label(metric, points, weights, own, np.arange(count), tol=1e-2)[0] for own in labels])

    def _bayes(self, X: ArrayLike) -> tuple[Array, Array]:
        check_fitted(self, "laws_")
        return bayes(self._components.log_joint_densities(self.weights_, X))

    @chunkwise
    def score_samples(self, X: ArrayLike) -> Array:
        """Compute the log density of the mixture at each point, with respect to the Riemannian volume."""
        return self._bayes(X)[1]

    @chunkwise
    def predict_proba(self, X: ArrayLike) -> Array:
        """Compute the probability that each point came from each component.

        Args:
            X: Points of shape (n_samples, *point_shape).

        Returns:
            Responsibilities of shape (n_samples, n_components).
        """
        return self._bayes(X)[0]

    @chunkwise
    def predict(self, X: ArrayLike) -> Array:
        """Assign each point to its most probable component.

        Args:
            X: Points of shape (n_samples, *point_shape).

        Returns:
            Indices of components, of shape (n_samples,).
        """
        return self.predict_proba(X).argmax(axis=-1)

    def fit_predict(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Array:
        """Fit the mixture, and assign each sample to its most probable component.

        Args:
            X: Points of shape (n_samples, *point_shape).
            y: Ignored.
            sample_weight: Non-negative weights of shape (n_samples,). None weighs all samples alike.

        Returns:
            Indices of components, of shape (n_samples,).
        """
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> tuple[Array, Array]:
        """Draw independent samples from the mixture.

        Args:
            n_samples: The number of draws.
            random_state: A seed or a NumPy generator. None takes the estimator's.

        Returns:
            The points (n_samples, *point_shape), and the index of the component from which each came.
        """
        check_fitted(self, "laws_")
        generator = np.random.default_rng(self.random_state if random_state is None else random_state)
        labels = generator.choice(len(self.laws_), positive_integer(n_samples, "n_samples", 0), p=self.weights_)
        points = np.empty((len(labels), *self.means_.shape[1:]), self.means_.dtype)
        for label in np.unique(labels):
            points[labels == label] = self.laws_[label].sample(np.count_nonzero(labels == label), generator)
        return points, labels

    def entropy(self, n_samples: int | None = None, random_state: Seed = 0) -> float:
        """Compute the differential entropy. Only the overlap of the components is estimated by Monte Carlo.

        Args:
            n_samples: The number of draws. None takes 20,000, and fewer in proportion above 1,000 dimensions.
            random_state: A seed or a NumPy generator. None takes the estimator's.

        Returns:
            Minus the expected log density, in nats, with respect to the Riemannian volume.
        """
        check_fitted(self, "laws_")
        dim, overlap = self.metric_.manifold.dim, 0.0
        usual = math.ceil(20_000 * min(DENSE_DIM / dim, 1))
        count = usual if n_samples is None else positive_integer(n_samples, "n_samples")
        generator = np.random.default_rng(self.random_state if random_state is None else random_state)
        for run in spans(count, count if dim <= DENSE_DIM else 2**21 // dim):
            points, labels = self.sample(run.stop - run.start, generator)
            overlap += np.log(self.predict_proba(points)[np.arange(len(labels)), labels]).sum() / count
        return float(self.weights_ @ ([law.entropy() for law in self.laws_] - np.log(self.weights_)) + overlap)

    def bic(self, X: ArrayLike) -> float:
        """Compute the Bayesian information criterion, from the likelihood of `score`.

        Args:
            X: Points of shape (n_samples, *point_shape).

        Returns:
            The criterion, which is lower for a better model.
        """
        count = np.shape(X)[0]
        return -2 * count * self.score(X) + self._n_parameters() * math.log(count)

    def aic(self, X: ArrayLike) -> float:
        """Compute Akaike's information criterion, from the likelihood of `score`.

        Args:
            X: Points of shape (n_samples, *point_shape).

        Returns:
            The criterion, which is lower for a better model.
        """
        return -2 * np.shape(X)[0] * self.score(X) + 2 * self._n_parameters()

    def _n_parameters(self) -> int:
        count, dim = len(self.laws_), self.metric_.manifold.dim
        return count * (1 + dim + dim * (dim + 1) // 2) - 1
