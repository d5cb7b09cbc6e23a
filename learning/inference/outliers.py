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
from geodesica.learning.inference.outlier_rule import OutlierRule, abrupt, representatives
from geodesica.manifolds.arrays import unmasked


class Outliers(NamedTuple):
    """The result of `find_outliers`.

    Attributes:
        indices: Those of the samples whose score exceeds `threshold` abruptly, worst first.
        scores: One for each sample.
        threshold: The highest score that is no outlier's.
        rule: What the scores are. "mahalanobis": the squared Mahalanobis distance from the bulk, or the squared
            distance on the same scale if that is more. "distance", with under three samples per dimension.
    """

    indices: Array
    scores: Array
    threshold: float
    rule: str


def find_outliers(pca: TangentPCA, X: ArrayLike, level: float = 0.05) -> Outliers:
    """Find outliers among the samples `X` to which `pca` was fitted. To judge new ones, use `OutlierDetector`.

    They are measured against a robust fit, so they do not hide each other. If the coordinates are Gaussian, the chance
    of flagging any sample is about `level` or less. Samples that a series reaches gradually, as a trajectory does its
    far ends, are not flagged.
    """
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
        flagged = abrupt(scores > rule.threshold, linked > 0)
    found = np.flatnonzero(flagged)
    name = "mahalanobis" if rule.ellipsoid else "distance"
    return Outliers(found[np.argsort(-scores[found], kind="stable")], scores, rule.threshold, name)
