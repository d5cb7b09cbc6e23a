"""Samples that a Gaussian law would not have produced."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv, ndtri

from geodesica._chunks import by_rows, is_chunked, map_rows
from geodesica._typing import Array
from geodesica.learning._base.checks import check_fitted, check_level
from geodesica.learning.decomposition.tangent_pca import TangentPCA


class Outliers(NamedTuple):
    """The result of `find_outliers`.

    Attributes:
        indices: Those of the samples whose score exceeds `threshold`, worst first.
        scores: One for each sample.
        threshold: The highest score that is no outlier's.
        rule: What the scores are: "mahalanobis" (squared) or "distance".
    """

    indices: Array
    scores: Array
    threshold: float
    rule: str


def find_outliers(pca: TangentPCA, X: ArrayLike, level: float = 0.05) -> Outliers:
    """Find outliers among the samples `X` to which `pca` was fitted, with all its modes and no weights.

    With at least three samples per dimension, squared Mahalanobis distances are compared with their exact law: if the
    coordinates are Gaussian, the chance of flagging any sample is at most `level`. With fewer, the covariance is too
    uncertain, and distances are compared with their own median and spread; `level` is then only a rough guide.
    """
    check_fitted(pca, "components_")
    level = check_level(level)
    points: Any = by_rows(X) if is_chunked(X) else np.asanyarray(X)
    count, deviations = points.shape[0], np.sqrt(pca.explained_variance_)
    noise = 100 * pca.metric_.resolution(pca.mean_)
    varying = deviations > max(1e-9 * deviations[0], noise)
    rank = int(varying.sum())

    def squares(scales: Array) -> Array:
        return np.asarray(map_rows(lambda _, some: np.square(pca.transform(some) / scales).sum(1), points, np.empty(0)))

    if rank and count >= 3 * rank:
        rule, scores = "mahalanobis", squares(np.where(varying, deviations, np.inf))
        threshold = (count - 1) * betaincinv(rank / 2, (count - rank - 1) / 2, 1 - level / count)
    else:
        rule, scores = "distance", np.sqrt(squares(np.ones(1)))
        middle = np.median(scores)
        spread = np.median(abs(scores - middle)) / ndtri(0.75)
        threshold = max(middle - ndtri(level / count) * spread, 1.5 * middle, noise)
    found = np.flatnonzero(scores > threshold)
    return Outliers(found[np.argsort(-scores[found], kind="stable")], scores, float(threshold), rule)
