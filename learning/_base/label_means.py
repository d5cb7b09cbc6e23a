"""One Fréchet mean for each group of samples, in few calls."""

import math

import numpy as np

from geodesica._typing import Array
from geodesica.metrics import RiemannianMetric
from geodesica.metrics.core.means.search import TOLERANCE, warn_unless_converged

_CALL_COST = 10_000  # a call costs about as much as this many entries of samples do


def means_by_label(
    metric: RiemannianMetric,
    points: Array,
    weights: Array,
    labels: Array,
    wanted: Array,
    starts: Array | None = None,
    tol: float = TOLERANCE,
) -> tuple[Array, Array]:
    """The means and variances of the `wanted` labels, each of which has samples. `starts` has a point for each.

    Points are valid, and weights positive.
    """
    return means_of_groups(metric, points, weights, [(labels == label).nonzero()[0] for label in wanted], starts, tol)


def means_of_groups(
    metric: RiemannianMetric,
    points: Array,
    weights: Array,
    members: list[Array],
    starts: Array | None = None,
    tol: float = TOLERANCE,
) -> tuple[Array, Array]:
    """The same for groups that are given by their rows, and may overlap."""
    means, variances = np.empty((len(members), *points.shape[1:]), points.dtype), np.empty(len(members))
    for batch in _batches([len(rows) for rows in members], _CALL_COST // points[0].size):
        rows = np.empty((len(members[batch[0]]), len(batch)), np.intp)
        shares = np.zeros(rows.shape)
        for column, group in enumerate(batch):  # short groups repeat a sample of their own, with no weight
            own = members[group]
            rows[: len(own), column], rows[len(own) :, column], masses = own, own[0], weights.take(own)
            shares[: len(own), column] = masses / masses.sum()
        init = None if starts is None else starts[batch]
        result = metric.unchecked.fit_mean(points.take(rows, axis=0), shares, init=init, tol=tol)
        warn_unless_converged(result, several=True)
        means[batch], variances[batch] = result.mean, result.variance
    return means, variances


def _batches(sizes: list[int], most_padding: int) -> list[list[int]]:
    """Groups by falling size. One joins the batch before it, unless that would cost more than another call."""
    batches: list[list[int]] = []
    for group in sorted(range(len(sizes)), key=lambda group: -sizes[group]):
        longest = sizes[batches[-1][0]] if batches else math.inf
        if longest - sizes[group] <= most_padding and longest <= 10 * most_padding:
            batches[-1].append(group)
        else:
            batches.append([group])
    return batches
