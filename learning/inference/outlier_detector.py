"""An estimator that judges new samples."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin

from geodesica._typing import Array
from geodesica.learning._base.checks import check_fitted, check_level
from geodesica.learning._base.chunkwise import chunkwise
from geodesica.learning._base.estimator import MetricEstimator
from geodesica.learning._base.span_chart import sample_chart
from geodesica.learning.inference.outlier_rule import OutlierRule, representatives
from geodesica.manifolds.arrays import positive_integer, unmasked
from geodesica.metrics.names import MetricLike

_WINDOW = 200
_STALE = 0.1  # the share of new samples in the window at which the fit is renewed


class OutlierDetector(OutlierMixin, MetricEstimator):
    """Anomaly and artefact detection: flags samples that lie too far from the bulk of those fitted.

    It serves the purpose of the Riemannian potato, and judges by the Mahalanobis distance as well as the geodesic one.
    The fit is robust, so its samples need not be clean: 30% of them may be outliers, even in one cluster if that is
    far. A larger cluster is a second mode, and is not flagged.

    Args:
        metric: A Riemannian metric, or a name such as "affine-invariant", which takes its size from the samples.
        level: The largest probability that a new sample is flagged, if it is as Gaussian as the bulk.
        window: How many of the latest samples `partial_fit` follows. None takes as many as the first call gave, and at
            least 200.

    Attributes:
        mean_: The centre of the bulk.
        offset_: The threshold on `score_samples`, below which a sample is an outlier.

    References:
        - Barachant, Andreev and Congedo (2013). The Riemannian potato: an automatic and adaptive artifact detection
          method for online experiments using Riemannian geometry. TOBI Workshop IV.
        - Cerioli (2010). Multivariate outlier detection with high-breakdown estimators. Journal of the American
          Statistical Association 105(489).

    Examples:
        >>> import numpy as np
        >>> from geodesica.learning import OutlierDetector
        >>> from geodesica.manifolds import from_rotvec
        >>> rotations = from_rotvec(np.random.default_rng(0).normal(scale=0.05, size=(100, 3)))
        >>> OutlierDetector("bi-invariant").fit(rotations).predict(from_rotvec([[0, 0, 0.05], [0, 0, 1]])).tolist()
        [1, -1]
    """

    def __init__(self, metric: MetricLike, level: float = 0.001, *, window: int | None = None) -> None:
        self.metric = metric
        self.level = level
        self.window = window

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the bulk of the samples, and forget any that came before.

        Args:
            X: Points of shape (n_samples, *point_shape).
            y: Ignored.
            sample_weight: Non-negative weights of shape (n_samples,). None weighs all samples alike.

        Returns:
            The fitted estimator.
        """
        if chunked := self._chunked_set(X, sample_weight):
            points, weights = chunked.points, chunked.weights
        else:
            points, given = self._check_fit_input(X, sample_weight)
            points, weights = representatives(self.metric_.manifold.validate(points, "X"), given)
        size = self._window_size(len(points))
        self._fit_rule(points, weights, None)
        self._first_count, self._n_new = len(points), 0
        self._recent = [(points[-size:].copy(), len(points) * weights[-size:])]
        return self

    def partial_fit(self, X: ArrayLike, y: object = None) -> Self:
        """Add the next samples of a stream, outliers included. The fit is renewed once a tenth of its window is new.

        So it follows a drift, ignores a burst of artefacts, and adopts a change that lasts for a third of the window.

        Args:
            X: Points of shape (n_samples, *point_shape).
            y: Ignored.

        Returns:
            The updated estimator.
        """
        if not hasattr(self, "offset_"):
            return self.fit(X)
        new, _ = self._valid_fit_input(X, None, reset=False)
        size = self._window_size(self._first_count)
        self._recent = [*self._recent, (new[-size:].copy(), np.ones(len(new))[-size:])]
        self._n_new += len(new)
        if self._n_new >= _STALE * len(self._recent[0][0]):
            points, weights = (np.concatenate(parts)[-size:] for parts in zip(*self._recent, strict=True))
            self._recent, self._n_new = [(points, weights)], 0
            self._fit_rule(*representatives(points, weights / weights.sum()), self.mean_)
        return self

    @chunkwise
    def score_samples(self, X: ArrayLike) -> Array:
        """Score how normal each point is.

        Args:
            X: Points of shape (n_samples, *point_shape).

        Returns:
            Minus the scores that `Outliers` describes, of shape (n_samples,). The lower, the more abnormal.
        """
        check_fitted(self, "offset_")
        return -self._rule.scores(unmasked(X))

    def decision_function(self, X: ArrayLike) -> Array:
        """Score each point against the threshold.

        Args:
            X: Points of shape (n_samples, *point_shape).

        Returns:
            `score_samples` less `offset_`, of shape (n_samples,). It is negative for an outlier.
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: ArrayLike) -> Array:
        """Tell outliers from inliers.

        Args:
            X: Points of shape (n_samples, *point_shape).

        Returns:
            −1 for an outlier and 1 for an inlier, in shape (n_samples,).
        """
        return 1 - 2 * (self.decision_function(X) < 0)

    def _window_size(self, first_count: int) -> int:
        return max(first_count, _WINDOW) if self.window is None else positive_integer(self.window, "window", 3)

    def _fit_rule(self, points: Array, weights: Array, start: Array | None) -> None:
        level = check_level(self.level)
        near = self.metric_.fit_mean(points, weights, init=start, tol=0.1).mean
        self._rule = OutlierRule(sample_chart(self.metric_, near, points), points, weights, level)
        self.mean_, self.offset_ = self._rule.chart.from_coords(self._rule.centre), -self._rule.threshold
