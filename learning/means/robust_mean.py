"""A mean that resists outliers."""

from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.linalg.packing import symmetric_part
from geodesica._typing import Array
from geodesica.learning._base.checks import check_fitted, check_level
from geodesica.learning._base.estimator import MetricEstimator
from geodesica.learning.inference.confidence import noise_level
from geodesica.learning.means.capped_fit import Ellipsoid, is_few, robust_ball, robust_ellipsoid, settle
from geodesica.learning.means.centre_search import CentreSearch
from geodesica.metrics.core.means.subsample import subsample
from geodesica.metrics.names import MetricLike

_START_SAMPLES, _MOST_MEANS = 1000, 10


class RobustMean(MetricEstimator):
    """A robust mean and covariance, from which outliers are rejected by their Mahalanobis distance μ.

    The mean is a minimum of Σ min(μ², χ²), and so the Fréchet mean of the inliers. As for the minimum covariance
    determinant (MCD), the search starts from halves of the samples, and keeps more than half of the weight. With fewer
    than about five samples per dimension, the covariance is shrunk towards a multiple of the identity.

    Args:
        metric: A Riemannian metric, or a name such as "affine-invariant", which takes its size from the samples.
        level: The share of Gaussian samples that count as inliers, between 0.5 and 1. The cap is that quantile of χ²,
            widened for the error of the estimated covariance.

    Attributes:
        mean_: The Fréchet mean of the inliers.
        chart_: Orthonormal coordinates of the tangent space there.
        inliers_: A mask of shape (n_samples,). Samples of weight zero are not inliers.
        converged_: Whether the set of inliers came to rest, or to a cycle, and its mean was reached.

    References:
        Pennec. Statistical computing on Riemannian manifolds: applications in medical image analysis. Lecture, INRIA.

    Examples:
        >>> import numpy as np
        >>> from geodesica.learning import RobustMean
        >>> points = np.random.default_rng(0).normal(size=(100, 2))
        >>> points[:30] += 20
        >>> robust = RobustMean("euclidean").fit(points)
        >>> bool(robust.inliers_[:30].any()), bool(abs(robust.mean_).max() < 0.5)
        (False, True)
    """

    def __init__(self, metric: MetricLike, level: float = 0.99) -> None:
        self.metric = metric
        self.level = level

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the inliers, and their mean.

        Args:
            X: Points of shape (n_samples, *point_shape).
            y: Ignored.
            sample_weight: Non-negative weights of shape (n_samples,). None weighs all samples alike.

        Returns:
            The fitted estimator.
        """
        points, given = self._valid_fit_input(X, sample_weight)
        check_level(self.level, 0.5)
        self.inliers_ = given > 0
        points, weights = points[self.inliers_], given[self.inliers_]
        shrink = is_few(weights, self.metric_.manifold.dim)

        few, shares = (part[:, 0] for part in subsample(points[:, None], weights[:, None], _START_SAMPLES))
        mean = CentreSearch(self.metric_, few, shares + np.zeros(len(few)), 1.0, 1e-3, 100).run().chart.base_point
        chart = self.metric_.chart(mean)
        coords, floor = chart.unchecked.to_coords(points), noise_level(chart)
        ball = robust_ball(coords, weights, floor)
        chosen, seen = robust_ellipsoid(coords, weights, floor, shrink, self.level, ball).chosen, set()
        while True:
            found = self.metric_.fit_mean(points[chosen], weights[chosen], init=mean)
            self.chart_ = self.metric_.chart(mean := found.mean)
            coords, floor = self.chart_.to_coords(points), noise_level(self.chart_)
            fit_to = partial(Ellipsoid, coords, weights, floor=floor, shrink=shrink)
            seen.add(chosen.tobytes())
            following = settle(fit_to, [chosen], self.level, ball.within(self.level))[0].chosen
            if following.tobytes() in seen or len(seen) == _MOST_MEANS:
                break
            chosen = following
        self.mean_, self._fit = mean, fit_to(chosen)
        self.converged_ = bool(found.converged) and following.tobytes() in seen
        self.inliers_[given > 0] = chosen
        return self

    @property
    def covariance_(self) -> Array:
        """The inliers' covariance (dim, dim) in `chart_`, enlarged to make up for the tails that the cap removes.

        It is formed on demand, since for 200×200 matrices it takes 3 GB.
        """
        check_fitted(self, "mean_")
        return symmetric_part(self._fit.covariance(self.level))
