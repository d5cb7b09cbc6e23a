"""The geometric median, and Pennec's other central points."""

import warnings
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from geodesica._typing import Array
from geodesica.learning._base.checks import one_point, with_weight
from geodesica.learning._base.estimator import MetricEstimator
from geodesica.learning.means.centre_search import CentreSearch
from geodesica.manifolds.arrays import positive_integer, positive_number
from geodesica.metrics.core.means.search import MAX_ITER
from geodesica.metrics.names import MetricLike

TOLERANCE = 5e-9


class _CentreEstimator(MetricEstimator):
    init: ArrayLike | None
    tol: float
    max_iter: int

    def _find_centre(self, X: ArrayLike, sample_weight: ArrayLike | None, alpha: float) -> Array:
        points, weights = self._valid_fit_input(X, sample_weight)
        start = None if self.init is None else one_point(self.metric_.manifold, self.init, "init")
        weights, points = with_weight(weights, points)
        limits = positive_number(self.tol, "tol"), positive_integer(self.max_iter, "max_iter")
        centre = CentreSearch(self.metric_, points, weights, alpha, *limits).run(start)
        self.spread_, self.n_iter_, self.converged_ = centre.view.spread, centre.n_iter, centre.converged
        if not centre.converged:
            warnings.warn(
                f"{type(self).__name__} did not converge: after {centre.n_iter} passes its relative gradient is "
                f"{centre.view.gradient_norm / centre.view.spread:.2g}. Raise max_iter, or check that exp, log and "
                "inner_product are accurate and agree with each other.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return np.array(centre.chart.base_point)


class GeometricMedian(_CentreEstimator):
    """The geometric (Riemannian) median: the point that minimises the weighted sum of distances to the samples.

    It resists outliers, and has nothing to tune. If the median is a sample, that very sample is returned.

    Args:
        metric: A Riemannian metric, or a name such as "affine-invariant", which takes its size from the samples.
        init: The point from which the search starts. None lets the metric suggest one.
        tol: The search ends when the weighted mean of the unit vectors towards the samples is at most this long, or is
            down to rounding.
        max_iter: The largest number of passes over the samples.

    Attributes:
        median_: The median, of shape point_shape.
        spread_: The weighted mean of the distances to it.
        n_iter_: The number of passes made.
        converged_: Whether the median was reached. If not, `fit` gives a `ConvergenceWarning`.

    References:
        Fletcher, Venkatasubramanian and Joshi (2009). The geometric median on Riemannian manifolds with application to
        robust atlas estimation. NeuroImage 45(1).

    Examples:
        >>> import numpy as np
        >>> from geodesica.learning import GeometricMedian
        >>> tensors = [size * np.eye(2) for size in (1, 2, 1000)]
        >>> GeometricMedian("affine-invariant").fit(tensors).median_.diagonal().round(6)
        array([2., 2.])
    """

    def __init__(
        self,
        metric: MetricLike,
        *,
        init: ArrayLike | None = None,
        tol: float = TOLERANCE,
        max_iter: int = MAX_ITER,
    ) -> None:
        self.metric = metric
        self.init = init
        self.tol = tol
        self.max_iter = max_iter

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the median of the samples.

        Args:
            X: Points of shape (n_samples, *point_shape).
            y: Ignored.
            sample_weight: Non-negative weights of shape (n_samples,). None weighs all samples alike.

        Returns:
            The fitted estimator.
        """
        self.median_ = self._find_centre(X, sample_weight, 1.0)
        return self


class AlphaCentre(_CentreEstimator):
    """The Lᵖ centre of mass: the point that minimises the weighted sum of distances to the power `alpha`.

    Args:
        metric: A Riemannian metric, or a name such as "affine-invariant", which takes its size from the samples.
        alpha: The positive exponent. 1 gives the median and 2 the mean. The centre tends to that of the smallest
            enclosing ball as `alpha` grows, and to a mode as it shrinks. Below 1 every sample is a local minimum, and
            the search looks for the lowest.
        init: The point from which the search starts. None lets the metric suggest one.
        tol: The search ends when the gradient of `spread_` is at most this long, or is down to rounding.
        max_iter: The largest number of passes over the samples.

    Attributes:
        centre_: The centre, of shape point_shape.
        spread_: The weighted mean of dist^alpha, to the power 1/alpha.
        n_iter_: The number of passes made.
        converged_: Whether the centre was reached. If not, `fit` gives a `ConvergenceWarning`.

    References:
        Pennec (2006). Intrinsic statistics on Riemannian manifolds: basic tools for geometric measurements. Journal of
        Mathematical Imaging and Vision.

    Examples:
        >>> from geodesica.learning import AlphaCentre
        >>> points = [[0.0], [1.0], [2.0], [10.0]]
        >>> AlphaCentre("euclidean", alpha=100).fit(points).centre_.round(1)  # the middle of the range
        array([5.])
    """

    def __init__(
        self,
        metric: MetricLike,
        alpha: float = 2,
        *,
        init: ArrayLike | None = None,
        tol: float = TOLERANCE,
        max_iter: int = MAX_ITER,
    ) -> None:
        self.metric, self.alpha = metric, alpha
        self.init, self.tol, self.max_iter = init, tol, max_iter

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the centre of the samples.

        Args:
            X: Points of shape (n_samples, *point_shape).
            y: Ignored.
            sample_weight: Non-negative weights of shape (n_samples,). None weighs all samples alike.

        Returns:
            The fitted estimator.
        """
        self.centre_ = self._find_centre(X, sample_weight, positive_number(self.alpha, "alpha"))
        return self
