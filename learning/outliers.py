"""Samples that a Gaussian law would not have produced."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv, ndtri

from geodesica._typing import Array
from geodesica.learning.tangent_pca import TangentPCA


class Outliers(NamedTuple):
    """`indices` are those of the samples whose score exceeds `threshold`, worst first."""

    indices: Array
    scores: Array
    threshold: float
    rule: str
    """What the scores are: "mahalanobis" (squared) or "distance"."""


def find_outliers(pca: TangentPCA, X: ArrayLike, level: float = 0.05) -> Outliers:
    """Find outliers among the samples `X` to which `pca` was fitted, with all its modes and no weights.

    With at least three samples per dimension, squared Mahalanobis distances are compared with their exact law: if the
    coordinates are Gaussian, the chance of flagging any sample is at most `level`. With fewer, the covariance is too
    uncertain, and distances are compared with their own median and spread; `level` is then only a rough guide.
    """
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, not {level!r}.")
    coords = pca.transform(X)
    count, deviations = len(coords), np.sqrt(pca.explained_variance_)
    noise = 100 * pca.metric.resolution(pca.mean_)
    varying = deviations > max(1e-9 * deviations[0], noise)
    rank = int(varying.sum())
    if rank and count >= 3 * rank:
        rule, scores = "mahalanobis", np.square(coords[:, varying] / deviations[varying]).sum(axis=1)
        threshold = (count - 1) * betaincinv(rank / 2, (count - rank - 1) / 2, 1 - level / count)
    else:
        rule, scores = "distance", np.linalg.norm(coords, axis=1)
        middle = np.median(scores)
        spread = np.median(abs(scores - middle)) / ndtri(0.75)
        threshold = max(middle - ndtri(level / count) * spread, 1.5 * middle, noise)
    order = np.argsort(-scores, kind="stable")
    return Outliers(order[scores[order] > threshold], scores, float(threshold), rule)
