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
    """The point that minimises the weighted sum of distances to the samples.

    The search starts from `init`, if given. It ends when the weighted mean of the unit vectors towards the samples is
    at most `tol` long or is down to rounding, or else after `max_iter` passes. If the median is a sample, that very
    sample is returned.

    Attributes:
        median_: The median.
        spread_: The weighted mean of the distances to it.
        n_iter_: Passes over the samples.
        converged_: Whether the median was reached. If not, a `ConvergenceWarning` is given.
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
        """Find the median of the points `X`, of shape (n_samples, *point_shape). `y` is ignored."""
        self.median_ = self._find_centre(X, sample_weight, 1.0)
        return self


class AlphaCentre(_CentreEstimator):
    """The point that minimises the weighted sum of dist^`alpha`.

    It is the median for 1 and the mean for 2. It tends to the centre of the smallest enclosing ball as `alpha` grows,
    and to a mode as it shrinks. Below 1, every sample is a local minimum, and the lowest is looked for.
    `init`, `tol` and `max_iter` are as in `GeometricMedian`.

    Attributes:
        centre_: The centre.
        spread_: The weighted mean of dist^alpha, to the power 1/alpha.
        n_iter_: Passes over the samples.
        converged_: Whether the centre was reached. If not, a `ConvergenceWarning` is given.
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
        """Find the centre of the points `X`, of shape (n_samples, *point_shape). `y` is ignored."""
        self.centre_ = self._find_centre(X, sample_weight, positive_number(self.alpha, "alpha"))
        return self
