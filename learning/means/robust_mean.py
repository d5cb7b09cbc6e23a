"""A mean that resists outliers."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.linalg.packing import symmetric_part
from geodesica._typing import Array
from geodesica.learning._base.checks import check_fitted, check_level
from geodesica.learning._base.estimator import MetricEstimator
from geodesica.learning.inference.confidence import noise_level
from geodesica.learning.means.capped_fit import CappedFit, robust_fit, settle
from geodesica.learning.means.centre_search import CentreSearch
from geodesica.metrics.core.means.variance import subsample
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
        shrink = bool(1 / (weights @ weights) < 5 * self.metric_.manifold.dim + 5)

        chosen, seen, mean = self._first_inliers(points, weights, shrink), set(), None
        while True:
            mean = self.metric_.fit_mean(points[chosen], weights[chosen], init=mean).mean
            self.chart_ = self.metric_.chart(mean)
            coords, floor = self.chart_.to_coords(points), noise_level(self.chart_)
            seen.add(chosen.tobytes())
            following = settle(coords, weights, chosen, floor, shrink, self.level).chosen
            if following.tobytes() in seen or len(seen) == _MOST_MEANS:
                break
            chosen = following
        self.mean_, self._fit = mean, CappedFit(coords, weights, chosen, floor, shrink)
        self.inliers_[given > 0] = chosen
        return self

    @property
    def covariance_(self) -> Array:
        """It is formed on demand, since for 200×200 matrices it takes 3 GB."""
        check_fitted(self, "mean_")
        return symmetric_part(self._fit.covariance(self.level))

    def _first_inliers(self, points: Array, weights: Array, shrink: bool) -> Array:
        most = max(_START_SAMPLES, 10 * self.metric_.manifold.dim)
        few, shares = (part[:, 0] for part in subsample(points[:, None], weights[:, None], most))
        shares = shares + np.zeros(len(few))
        median = CentreSearch(self.metric_, few, shares, 1.0, 1e-3, 100).run()
        coords, floor = median.view.coords, noise_level(median.chart)
        chosen = robust_fit(coords, shares, floor, shrink, self.level).chosen
        if len(few) == len(points):
            return chosen
        # The other samples are judged by that fit, in which they have no weight.
        rows, absent = np.concatenate([coords, median.chart.to_coords(points)]), (0, len(points))
        fit = CappedFit(rows, np.pad(shares, absent), np.pad(chosen, absent), floor, shrink)
        return fit.squares[len(few) :] <= fit.cap(self.level)
