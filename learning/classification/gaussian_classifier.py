"""Classification by Bayes' rule, with one Gaussian distribution for each class."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.runtime.threads import serial_blas
from geodesica._typing import Array
from geodesica.learning._base.checks import check_fitted
from geodesica.learning._base.label_means import means_by_label
from geodesica.learning.classification.base import MetricClassifier
from geodesica.learning.distributions.components import Components, Groups, wrapped_gaussian
from geodesica.learning.distributions.covariance import DENSE_DIM
from geodesica.learning.distributions.gaussian import WrappedGaussian
from geodesica.learning.distributions.normal import Normal
from geodesica.learning.distributions.shrinkage import Shrinkage, check_shrinkage, merge_repeats
from geodesica.metrics.core.means.samples import normalise_weights
from geodesica.metrics.names import MetricLike


class GaussianClassifier(MetricClassifier):
    """Quadratic discriminant analysis (QDA) on a manifold: Bayes' rule with a `WrappedGaussian` for each class.

    Args:
        metric: A Riemannian metric, or a name such as "affine-invariant", which takes its size from the samples.
        shrinkage: With "auto", a class with 5 samples per dimension keeps its sample covariance. That of a smaller
            class is shrunk, and averaged with the pooled covariance within classes, so even one sample will do. A
            number from 0 (or None) to 1 shrinks each class by that amount, as in `RiemannianGaussian`.
        priors: The prior probabilities of `classes_`. None takes their shares of the samples' weight.

    Attributes:
        classes_: The labels, sorted.
        priors_: Their prior probabilities.
        laws_: The fitted distribution of each class.
        means_: The Fréchet mean of each class, of shape (n_classes, *point_shape).
        offsets_: What is added to each class's log density. The error of a mean of n samples lowers that by dim / 2n,
            which in high dimension would give every close call to the largest class. So with "auto", above 1,000
            dimensions, it is given back. Otherwise the offsets are 0.

    Examples:
        Two classes with one mean are told apart by their spread.

        >>> import numpy as np
        >>> from geodesica.learning import GaussianClassifier
        >>> labels = np.repeat(["tight", "wide"], 50)
        >>> points = np.random.default_rng(0).normal(size=(100, 2)) * np.repeat([0.1, 3], 50)[:, None]
        >>> GaussianClassifier("euclidean").fit(points, labels).predict([[0, 0], [2, 0]]).tolist()
        ['tight', 'wide']
    """

    def __init__(self, metric: MetricLike, shrinkage: Shrinkage = "auto", priors: ArrayLike | None = None) -> None:
        self.metric = metric
        self.shrinkage = shrinkage
        self.priors = priors

    @serial_blas()
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit a distribution to each class.

        Args:
            X: Points of shape (n_samples, *point_shape).
            y: The class label of each sample, of shape (n_samples,).
            sample_weight: Non-negative weights of shape (n_samples,). None weighs all samples alike.

        Returns:
            The fitted estimator.
        """
        points, codes, weights = self._check_labelled(X, y, sample_weight)
        try:
            self._fit_laws(points, codes, weights)
        except BaseException:  # the new classes must not be left beside the distributions of an earlier fit
            for attribute in self._fitted_attributes():
                delattr(self, attribute)
            raise
        return self

    def _fit_laws(self, points: Array, codes: Array, weights: Array) -> None:
        amount, classes = check_shrinkage(self.shrinkage), np.arange(len(self.classes_))
        self.priors_ = np.bincount(codes, weights) if self.priors is None else self._given_priors(self.priors)
        self.means_ = means_by_label(self.metric_, points, weights, codes, classes)[0]
        members, masses = [], []
        for code in classes:
            rows = np.flatnonzero(codes == code)
            kept, merged = merge_repeats(points.take(rows, axis=0), weights[rows])
            members.append(rows[kept])
            masses.append(merged)
        groups = Groups(members, masses, amount, self.metric_.resolution(self.means_))
        self.laws_ = [self._fit_distribution(points, groups, code) for code in classes]
        self._components = Components(self.laws_)
        self.offsets_, dim = np.zeros(len(classes)), self.metric_.manifold.dim
        if amount is None and dim > DENSE_DIM:  # only then is a new sample's squared Mahalanobis distance near dim
            self.offsets_ += [0.5 * dim * (shares @ shares) for shares in groups.shares]

    @property
    def covariances_(self) -> Array:
        """The covariances (n_classes, dim, dim), each in the chart at its mean.

        They are formed on each call, and refused where they take far more room than the factors in `laws_`.
        """
        check_fitted(self, "laws_")
        return self._components.covariances()

    def _fit_distribution(self, points: Array, groups: Groups, code: int) -> WrappedGaussian:
        chart = self.metric_.chart(self.means_[code])
        covariance = groups.covariance(code, lambda rows: chart.unchecked.to_coords(points.take(rows, axis=0)))
        return wrapped_gaussian(self.metric_, chart, Normal.of(covariance))

    def _given_priors(self, priors: ArrayLike) -> Array:
        if np.shape(priors) != self.classes_.shape:
            raise ValueError(f"priors must give one probability for each of the {len(self.classes_)} classes.")
        return normalise_weights(priors, len(self.classes_), "priors")

    def _scores(self, X: ArrayLike) -> Array:
        return self._components.log_joint_densities(self.priors_, X) + self.offsets_
