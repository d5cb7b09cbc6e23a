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
    """Pennec's mean with a capped Mahalanobis distance: a minimum of Σ min(μ², χ²), so the mean of the inliers.

    The cap keeps the share `level` of Gaussian samples. It is χ², widened for the error of the estimated covariance.
    The search starts from halves of the samples about their median, and keeps more than half of the weight.
    With fewer than about five samples per dimension, the covariance is shrunk towards a multiple of the identity.

    Attributes:
        mean_: The Fréchet mean of the inliers.
        chart_: The chart there.
        covariance_: (dim, dim), in that chart: the inliers', enlarged to make up for the tails that the cap removes.
        inliers_: A mask over the samples. Those of weight zero are left out.
        converged_: Whether the inliers came to rest, or to a cycle, and their mean was reached.
    """

    def __init__(self, metric: MetricLike, level: float = 0.99) -> None:
        self.metric = metric
        self.level = level

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the inliers among the points `X`, of shape (n_samples, *point_shape), and their mean."""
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
        """It is formed on demand, since for 200×200 matrices it takes 3 GB."""
        check_fitted(self, "mean_")
        return symmetric_part(self._fit.covariance(self.level))
