"""Samples that are read a chunk at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from geodesica._chunks import add, by_rows, fold
from geodesica._typing import Array
from geodesica.learning._base.label_means import means_by_label
from geodesica.learning._base.labels import as_labels, check_labels
from geodesica.learning._base.nearest import distance, nearest_centre
from geodesica.learning._base.sample_sets import SampleSet
from geodesica.learning._base.subsample import Subsample
from geodesica.manifolds import InvalidPointError, Manifold
from geodesica.manifolds.arrays import as_complex, as_real, positive_integer, positive_number
from geodesica.metrics import RiemannianMetric
from geodesica.metrics.core.means.chunked import Statistic, Total, find_chunked_means
from geodesica.metrics.core.means.search import MAX_ITER, TOLERANCE, MeanResult


class _Survey(NamedTuple):
    """What the first pass keeps of some chunks: the wanted samples, and the heaviest other one of each label."""

    rows: Array
    points: Array
    weights: Array
    labels: Array
    wanted: Array
    as_stored: bool
    """Whether the checks left the points as they were."""


class ChunkedSet(SampleSet):
    """The first pass checks all samples, and keeps some from all over the array to start searches from."""

    complete = False

    def __init__(self, metric: RiemannianMetric, X: Any, weights: Any = None, labels: Any = None) -> None:
        self.metric, self.array, self.n_passes = metric, by_rows(X), 0
        self.count = self.array.shape[0]
        self._columns = [self._column(weights, "sample_weight"), self._column(labels, "y")]
        subsample = Subsample(self.array.shape, self._columns[0])
        survey = self._fold(partial(_survey, metric.manifold, subsample.rows), _join_surveys)
        if isinstance(survey, ValueError):
            raise survey
        self.total_weight, self._as_stored = subsample.total_weight, survey.as_stored
        rows, self.points, weights, labels = (column.compress(survey.weights > 0, axis=0) for column in survey[:4])
        self.weights = subsample.shares(weights)
        self.classes = np.unique(labels)
        self.codes = self.classes.searchsorted(labels)
        some = np.isin(rows, subsample.probes, assume_unique=True)
        self._probes = self.points[some], weights[some] / self.total_weight, self.codes[some]

    @property
    def probes(self) -> tuple[Array, Array, Array]:
        return self._probes

    def total(self, statistic: Callable[[Array, Array, Array | None], Any], combine: Callable[..., Any] = add) -> Any:
        manifold = None if self._as_stored else self.metric.manifold
        return self._fold(partial(_on_valid, statistic, manifold, self.total_weight, self.classes), combine)

    def fit_mean(self, init: ArrayLike | None = None, tol: float = TOLERANCE, max_iter: int = MAX_ITER) -> MeanResult:
        tol, max_iter = positive_number(tol, "tol"), positive_integer(max_iter, "max_iter")
        start = self.metric.fit_mean(self.points, self.weights, init=init, tol=1e-4).mean
        result, _ = self._search(self.total, np.zeros(len(self.points), int), start[None], tol, max_iter, self.count)
        return MeanResult(*(part[0] for part in result))

    def class_means(self) -> tuple[Array, Array, Array]:
        groups = np.arange(len(self.classes))
        starts, _ = means_by_label(self.metric, self.points, self.weights, self.codes, groups, tol=1e-4)
        result, shares = self._search(self.total, self.codes, starts, TOLERANCE, MAX_ITER, self.count)
        return result.mean, result.variance, shares

    def cluster_means(self, centres: Array, starts: Array, tol: float) -> tuple[Array, Array, Array]:
        """`class_means`, where each sample belongs to the nearest of `centres`."""
        (codes,) = nearest_centre(self.metric, self.points, centres)

        def total(statistic: Statistic, combine: Callable[..., Any]) -> tuple[Array, ...]:
            return self.total(partial(_by_nearest, statistic, self.metric, centres), combine)

        result, shares = self._search(total, codes, starts, tol, MAX_ITER)
        return result.mean, result.variance, shares

    def with_farthest(self, centres: Array) -> tuple[Array, Array]:
        """The subsample and the samples that `centres` serve worst, with weights. It finds small, far clusters."""
        most = len(self.points) // 8 + 1
        statistic = partial(_farthest, self.metric, centres, most)
        _, points, weights = self.total(statistic, partial(_join_costliest, most))
        weights = np.concatenate([self.weights, weights])
        return np.concatenate([self.points, points]), weights / weights.sum()

    def _search(
        self, total: Total, codes: Array, starts: Array, tol: float, max_iter: int, size: int = 0
    ) -> tuple[MeanResult, Array]:
        subsample = self.points, self.weights, codes
        return find_chunked_means(self.metric, total, subsample, starts, tol, max_iter, size)

    def _column(self, values: Any, name: str) -> Any:
        if values is None:
            return None
        column = by_rows(values) if hasattr(values, "chunks") else as_labels(values)
        if name == "y" and column.shape == (self.count, 1):
            column = column[:, 0]
        if column.shape != (self.count,):
            raise ValueError(f"{name} must have shape ({self.count},), one for each sample, not {column.shape}.")
        return column

    def _fold(self, statistic: Callable[..., Any], combine: Callable[..., Any]) -> Any:
        self.n_passes += 1
        return fold(statistic, combine, [self.array, *self._columns], f"Pass {self.n_passes}")


def in_whole_array(error: InvalidPointError, offset: int, name: str = "X") -> InvalidPointError:
    """The error about a sample of a chunk, with the index that it has in the whole array."""
    return InvalidPointError(name, (offset + error.index[0], *error.index[1:]), error.cause) if error.index else error


def _survey(
    manifold: Manifold, wanted: Array, offset: int, stored: Array, weights: Any, labels: Any
) -> _Survey | ValueError:
    """An error is returned, not raised, so that the first bad sample is named whichever chunk ends first."""
    try:
        points = manifold.validate(stored, "X")
        weights = np.ones(len(points)) if weights is None else as_real(weights, "sample_weight")
        names = np.zeros(len(points), np.int8) if labels is None else check_labels(labels, len(points), offset)
    except InvalidPointError as error:
        return in_whole_array(error, offset)
    except ValueError as error:
        return error
    rows = wanted[slice(*np.searchsorted(wanted, [offset, offset + len(points)]))] - offset
    others = rows[:0] if labels is None else _heaviest(weights, names)
    kept = np.concatenate([rows, others[~np.isin(others, rows, kind="table")]])
    as_stored = np.may_share_memory(points, stored) or np.array_equal(points, stored)
    is_wanted = np.arange(len(kept)) < len(rows)
    return _Survey(kept + offset, points.take(kept, axis=0), weights[kept], names[kept], is_wanted, as_stored)


def _heaviest(weights: Array, labels: Array) -> Array:
    """The index of the heaviest sample of each label."""
    order = np.argsort(-weights, kind="stable")
    return order[np.unique(labels[order], return_index=True)[1]]


def _join_surveys(first: _Survey | ValueError, second: _Survey | ValueError) -> _Survey | ValueError:
    if isinstance(first, ValueError):
        return first
    if isinstance(second, ValueError):
        return second
    rows, points, weights, labels, wanted = (np.concatenate(pair) for pair in zip(first[:5], second[:5], strict=True))
    kept, others = wanted.copy(), np.flatnonzero(~wanted)
    kept[others[_heaviest(weights[others], labels[others])]] = True
    as_stored = first.as_stored and second.as_stored
    return _Survey(rows[kept], points.compress(kept, axis=0), weights[kept], labels[kept], wanted[kept], as_stored)


def _on_valid(
    statistic: Callable[..., Any],
    manifold: Manifold | None,
    total_weight: float,
    classes: Array,
    offset: int,
    stored: Array,
    weights: Array | None,
    labels: Array | None,
) -> Any:
    convert = as_complex if np.iscomplexobj(stored) else as_real
    points = convert(stored, "X") if manifold is None else manifold.validate(stored, "X")
    shares = np.full(len(points), 1 / total_weight) if weights is None else as_real(weights, "weights") / total_weight
    return statistic(points, shares, None if labels is None else np.searchsorted(classes, labels))


def _farthest(
    metric: RiemannianMetric, centres: Array, most: int, points: Array, weights: Array, codes: Array | None
) -> tuple[Array, ...]:
    return _costliest(most, weights * nearest_centre(metric, points, centres, distance)[0] ** 2, points, weights)


def _join_costliest(most: int, first: tuple[Array, ...], second: tuple[Array, ...]) -> tuple[Array, ...]:
    return _costliest(most, *map(np.concatenate, zip(first, second, strict=True)))


def _costliest(most: int, costs: Array, points: Array, weights: Array) -> tuple[Array, ...]:
    least = np.partition(costs, -most - 1)[-most - 1] if len(costs) > most else 0
    return tuple(column[costs > least] for column in (costs, points, weights))


def _by_nearest(
    statistic: Statistic, metric: RiemannianMetric, centres: Array, points: Array, weights: Array, codes: Array | None
) -> tuple[Array, ...]:
    return statistic(points, weights, nearest_centre(metric, points, centres)[0])
