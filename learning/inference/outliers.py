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

_GRADUAL = 0.25  # the share of its excess over the median distance that a sample may gain in one step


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
    scores = rule.own_scores
    if len(few) < count:
        scores = np.asarray(map_rows(lambda _, some: rule.scores(np.asarray(some)), points, np.empty(0)))
    found = _abrupt(np.sqrt(scores) if rule.ellipsoid else scores, scores > rule.threshold)
    name = "mahalanobis" if rule.ellipsoid else "distance"
    return Outliers(found[np.argsort(-scores[found], kind="stable")], scores, rule.threshold, name)


def _abrupt(distances: Array, far: Array) -> Array:
    """The far samples, less those that lie only a little farther than the last ordinary one before or after them.

    A steeper step is gradual too if the next few go on rising like it.
    """
    excess, far = distances - np.median(distances), far.copy()
    for flags, values in ((far, excess), (far[::-1], excess[::-1])):
        last = -np.inf
        for row in np.flatnonzero(flags):
            if row and not flags[row - 1]:
                last = values[row - 1]
            step, next_steps = values[row] - last, np.diff(values[row : row + 4])
            ramp = len(next_steps) == 3 and next_steps.min() > _GRADUAL * step
            flags[row] = step > _GRADUAL * values[row] and not ramp
    return np.flatnonzero(far)
