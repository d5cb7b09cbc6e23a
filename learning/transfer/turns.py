"""The turn about a point that brings some points nearest to as many others."""

from collections.abc import Callable
from functools import partial

import numpy as np

from geodesica._formulas.matrices import congruence
from geodesica._kernels.spd.joint_turn import sweep
from geodesica._typing import Array
from geodesica.learning._base.span_chart import SpanChart
from geodesica.manifolds import SPD
from geodesica.metrics import AffineInvariant, RiemannianMetric
from geodesica.metrics.core.logs import safe_exp, sure_log

Turn = Callable[[Array], Array]

_WEAKEST = 1e-9  # the share of the largest singular value below which a direction is not determined
_STARTS, _MOST_SWEEPS, _LEAST_GAIN = 3, 200, 1e-5


def best_turn(metric: RiemannianMetric, centre: Array, sources: Array, targets: Array, weights: Array) -> Turn:
    """A map of points that keeps their distances from `centre`. The weights sum to 1."""
    if isinstance(metric, AffineInvariant) and isinstance(metric.manifold, SPD):
        factor = np.linalg.cholesky(centre)
        whitener = np.linalg.inv(factor)
        logs = (congruence(whitener, metric.unchecked.log(means, centre)) for means in (sources, targets))
        return partial(congruence, factor @ _best_congruence(next(logs), next(logs), weights) @ whitener)
    chart = SpanChart(metric, centre, np.concatenate([sources, targets]))
    a, b = (coords - weights @ coords for coords in map(chart.to_coords, (sources, targets)))
    left, values, right = np.linalg.svd((a.T * weights) @ b)
    rank = np.count_nonzero(values > _WEAKEST * values[0])
    # What the means leave open is turned as little as possible.
    rest = np.linalg.svd(left[:, rank:].T @ right[rank:].T)
    rotation = left[:, :rank] @ right[:rank] + left[:, rank:] @ rest.U @ rest.Vh @ right[rank:]
    return partial(_in_span, chart, rotation - np.eye(chart.dim))


def _in_span(chart: SpanChart, change: Array, points: Array) -> Array:
    logs = sure_log(chart.metric, points, chart.base_point)
    return safe_exp(chart.metric, logs + chart.to_tangent(chart.from_tangent(logs) @ change), chart.base_point)


def _best_congruence(sources: Array, targets: Array, weights: Array) -> Array:
    """The orthogonal Q with the least Σ weight·‖Q·source·Qᵀ − target‖², for symmetric matrices.

    One pair meets best where its eigenvectors do, in order and with any signs. That settles two classes, whose logs are
    opposite. For more, each principal mixture of the classes gives a start for a local search.
    """
    count, n = sources.shape[:2]
    roots = np.sqrt(weights)[:, None, None]
    a, b = (roots * (logs - np.tensordot(weights, logs, 1)) for logs in (sources, targets))
    sources, targets = roots * sources, roots * targets

    def cost(turn: Array) -> float:
        return float(np.square(turn @ sources @ turn.T - targets).sum())

    starts = []
    for mixture in np.linalg.eigh(np.tensordot(b, b, ((1, 2), (1, 2)))).eigenvectors.T[:0:-1]:
        u, v = (np.linalg.eigh(np.tensordot(mixture, logs, 1)).eigenvectors for logs in (a, b))
        u = u * np.copysign(1, np.vecdot(u.T, v.T))
        starts += [v @ u.T, (v * _agreeing_signs(((u.T @ sources @ u) * (v.T @ targets @ v)).sum(axis=0))) @ u.T]
    if count == 2 or n == 1:  # signs show only through curvature, so those nearest to no turn get the benefit of doubt
        return starts[1] if cost(starts[1]) < 0.5 * cost(starts[0]) else starts[0]
    return min((_refined(start, sources, targets) for start in sorted(starts, key=cost)[:_STARTS]), key=cost)


def _refined(start: Array, sources: Array, targets: Array) -> Array:
    turn, turned, before = start.copy(), start @ sources @ start.T, np.inf
    for _ in range(_MOST_SWEEPS):
        if not (left := np.square(turned - targets).sum()) < (1 - _LEAST_GAIN) * before:
            break
        sweep(turned, targets, turn)
        before = left
    return turn


def _agreeing_signs(products: Array) -> Array:
    """Signs s, mostly positive, that no single flip would give a larger sᵀ·products·s."""
    products = products - np.diag(products.diagonal())
    signs = np.copysign(1, np.linalg.eigh(products).eigenvectors[:, -1])
    while (support := signs * (products @ signs)).min() < -_WEAKEST * abs(support).max():
        signs[support.argmin()] *= -1
    return signs * np.copysign(1, signs.sum())
