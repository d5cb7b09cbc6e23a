"""The samples of a set that its bulk does not explain."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from geodesica._chunks import by_rows, is_chunked, map_rows
from geodesica._typing import Array
from geodesica.learning._base.checks import check_fitted, check_level
from geodesica.learning._base.chunked_set import ChunkedSet
from geodesica.learning._base.span_chart import SpanChart, sample_chart
from geodesica.learning._base.subsample import subsample_size
from geodesica.learning.decomposition.tangent_pca import TangentPCA
from geodesica.learning.inference.outlier_rule import OutlierRule, representatives
from geodesica.manifolds.arrays import unmasked


class Outliers(NamedTuple):
    """The result of `find_outliers`.

    Attributes:
        indices: The rows of the samples whose score exceeds `threshold` abruptly, worst first.
        scores: The outlier score of each sample, of shape (n_samples,).
        threshold: The highest score that is no outlier's.
        rule: What the scores are. "mahalanobis": the squared Mahalanobis distance from the bulk, or the squared
            distance on the same scale if that is more. "distance", with under three samples per dimension.
    """

    indices: Array
    scores: Array
    threshold: float
    rule: str


def find_outliers(pca: TangentPCA, X: ArrayLike, level: float = 0.05) -> Outliers:
    """Find the outliers within a data set. To judge new samples, use `OutlierDetector`.

    Samples are measured against a robust fit, so outliers do not mask each other. Samples that a series reaches
    gradually, as a trajectory does its far ends, are not flagged.

    Args:
        pca: A `TangentPCA` that was fitted to `X`. It gives the metric and the mean.
        X: Points of shape (n_samples, *point_shape).
        level: The family-wise error rate: about the largest probability of flagging any sample of a Gaussian set.

    Returns:
        The indices of the outliers, worst first, with every sample's score and the threshold.

    References:
        Cerioli (2010). Multivariate outlier detection with high-breakdown estimators. Journal of the American
        Statistical Association 105(489).

    Examples:
        >>> import numpy as np
        >>> from geodesica.learning import TangentPCA, find_outliers
        >>> points = np.random.default_rng(1).normal(size=(50, 2))
        >>> points[7] = 10, 10
        >>> find_outliers(TangentPCA("euclidean").fit(points), points).indices.tolist()
        [7]
    """
    if not isinstance(pca, TangentPCA):
        raise ValueError(f"pca must be a fitted TangentPCA, not {pca!r}. Pass TangentPCA(metric).fit(X).")
    check_fitted(pca, "components_")
    level, metric = check_level(level), pca.metric_
    points: Any = by_rows(X) if is_chunked(X) else X
    if is_chunked(points) and points.shape[0] > subsample_size(points.shape):
        samples = ChunkedSet(metric, points)
        few, weights = samples.points, samples.weights
    else:
        points = metric.manifold.validate_samples(unmasked(points), "X")
        few, weights = representatives(points, None)
    count = points.shape[0]
    chart = pca.chart_ if isinstance(pca.chart_, SpanChart) else sample_chart(metric, pca.mean_, few)
    rule = OutlierRule(chart, few, weights, level / count)
    scores, flagged = rule.own_scores, rule.own_outliers
    if len(few) < count:
        scores, linked = np.asarray(map_rows(lambda _, some: rule.survey(np.asarray(some)), points, np.empty((0, 2)))).T
        flagged = rule.abrupt(scores, linked > 0)
    found = np.flatnonzero(flagged)
    name = "mahalanobis" if rule.ellipsoid else "distance"
    return Outliers(found[np.argsort(-scores[found], kind="stable")], scores, rule.threshold, name)
