"""Bayes' rule on logarithms."""

import numpy as np

from geodesica._typing import Array


def bayes(log_joint: Array, axis: int = -1) -> tuple[Array, Array]:
    """The posteriors, and the logarithm of the total. SciPy's `softmax` and `logsumexp` take several times as long."""
    # NumPy is slow to reduce along a short last axis.
    terms = np.array(log_joint.swapaxes(axis, 0), order="C")
    top = terms.max(axis=0, keepdims=True)
    terms -= top
    total = np.exp(terms, out=terms).sum(axis=0, keepdims=True)
    terms /= total
    return terms.swapaxes(axis, 0), (top + np.log(total)).swapaxes(axis, 0).squeeze(axis)[()]
