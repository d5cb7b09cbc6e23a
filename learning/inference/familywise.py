"""Many tests at once, of voxels or coordinates, each set against the largest statistic of a draw.

The largest of many lies far in the tail, where a few samples that happen to agree would pass for an effect, the more
often the more skewed they are. So a test's variance is the larger of two. One comes from the groups' own residuals. The
other is pooled over all groups, each in the proportion that it has across the family.

Two kinds of draw are run, and the larger p-value counts. Permutations are exact for errors that are alike, as flips are
for symmetric ones. A wild bootstrap is approximate, but follows each group's own spread and skew.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv, fdtrc

from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array
from geodesica.learning.inference.design import weighted_fit
from geodesica.learning.inference.draws import PRIOR, Draws, beyond, inflation
from geodesica.learning.inference.hotelling import middle, varying_axes

TYPICAL = 512  # tests that show the groups' spreads across the family
_ALIKE = 1.2  # a ratio of variances across the family that counts as 1
# Shares of high weights in a wild draw. The fewer, the longer its tails on data that are not normal.
_MILD = 0.4
_MAMMEN = 0.25  # near Mammen's, which keeps third moments
_RARE = (1 - 0.5**0.5) / 2  # doubles them, as dividing a mean by its own spread does
_FEWEST_HIGH = 2.5  # on average, among the groups that an effect between sets rests on
# Skewnesses of a family
_CHANCE = 0.15  # normal errors show less
_UNMATCHED = 0.2  # what permutations may miss of it
_SKEWED = 0.6  # asks for the rare share. Beyond it, the share falls with its root.
_TELLING = 30  # tests that show a skewness about as large as its error
_NORMAL_ENTRIES = 2**20  # of the simulated errors that a skewness is set against
_KEPT = 4  # up to so many batches, draws are kept for the next block of tests
_TILE = 400_000  # entries of a product that stay in the cache


class Scores(NamedTuple):
    """What `Family.scores` returns."""

    observed: Array
    """The statistic of each of B tests. It is near 1 without an effect."""
    maxima: list[Array]
    """For each kind of draw, the largest of the B under each draw, the true design first."""


class Family:
    """Tests that share their draws. `typical` holds the `rows` of some that are spread evenly over all."""

    def __init__(self, draws: Draws, typical: Array) -> None:
        self._dim, self._tested = typical.shape[1], draws.tested.astype(draws.dtype)
        typical = typical.reshape(-1, typical.shape[2])
        # In more dimensions skew matters less, and one far sample would swamp the sum.
        share, even = _wild_weights(draws, self._errors(typical)) if self._dim == 1 else (_MAMMEN, True)
        if len(typical) > 2 * typical.shape[1]:
            typical = np.asarray(np.linalg.qr(typical, mode="r"))
        self._exact, self._wild = _Exact(draws, typical), _Wild(draws, self._errors(typical), share, even)

    def scores(self, rows: Array) -> Scores:
        """Score the `rows` of B tests."""
        observed, exact = self._exact.scores(rows)
        if self._wild.dof < 0.5:  # the model leaves no room for a copy of its columns
            return Scores(observed, [exact])
        wild = self._wild.scores(self._errors(rows))[1]
        # A copy is fitted beside the model, and so has fewer degrees of freedom. Give it those of the true design.
        first, dof = self._dim * self._tested.shape[1], self._dim * np.array([self._wild.dof, self._exact.dof])
        share = betaincinv(dof[1] / 2, first / 2, fdtrc(first, dof[0], wild.astype(float)))
        wild = np.minimum(wild, dof[1] / first * (1 - share) / np.maximum(share, 1e-100))
        return Scores(observed, [exact, np.concatenate([exact[:1], wild], dtype=exact.dtype)])

    def _errors(self, rows: Array) -> Array:
        flat = rows.reshape(-1, rows.shape[-1])
        return (flat - flat @ self._tested @ self._tested.T).reshape(rows.shape)


def family_rows(draws: Draws, residuals: Array, noise: ArrayLike) -> Array:
    """Residuals (B, N, k) as rows (B, k, rows) of one size. Lengths below `noise` are rounding."""
    count, size, dim = residuals.shape
    largest = abs(residuals).max(axis=(1, 2), initial=0)
    scale = np.where(largest > noise, largest, np.inf)
    flat = (residuals / scale[:, None, None]).swapaxes(0, 1).reshape(size, -1)
    rows = (draws.reduce @ flat).reshape(-1, count, dim).swapaxes(0, 1)
    if dim > 1:  # Full whitening would let no gap score far above the largest by chance.
        weights = draws.precisions(rows)
        weighted = weighted_fit(draws.nuisance, rows, weights)[0] * np.sqrt(draws.used * weights)[..., None]
        _, singular, axes = varying_axes(weighted, noise / scale * np.sqrt(weights.min(axis=1)))
        ridge = middle(singular) * np.hypot(1, 2 * dim / (size - draws.model.shape[1]))  # more, the fewer the samples
        gains = np.divide(1, np.hypot(singular, ridge), out=np.zeros(singular.shape), where=singular > 0)
        rows = rows @ (axes.mT * gains[:, None])
    lengths = np.sqrt(np.einsum("bnk,bnk->bn", rows, rows) @ draws.used) + 1e-150
    return np.ascontiguousarray(rows.mT / lengths[:, None, None], draws.dtype)


class _Batch(NamedTuple):
    """P draws of m orthonormal columns X. After a fit of X, data e leave a sum of squares eᵀWe − (Xᵀe)·(Uᵀe)."""

    linear: Array
    """(rows, 3·m·P): X, and U for the own variance and for the pooled one."""
    squares: Array
    """(pairs, P), or (pairs, 1) if all agree: W for the own variance."""
    pooled: Array | float = 1.0
    """What gives the pooled variance the size of the own one, across the family."""
    gain: Array | float = 1.0
    """A factor for the statistic."""


class _Kind(ABC):
    """One kind of draws, with what does not depend on the tests."""

    def __init__(self, draws: Draws, typical: Array, width: int, leverages: Array) -> None:
        self.draws, self.typical, self.width = draws, typical[None], width
        self.dof = float(draws.used @ (1 - leverages))
        spreads, gram = np.square(typical, dtype=float).sum(axis=0), (typical * draws.used) @ typical.T
        dim = gram.trace() ** 2 / (np.vdot(gram, gram) + 1e-30)  # neighbouring voxels tell the same
        self.trust = float(dim / (dim + PRIOR))  # in the spread that the family shows of a single row
        spreads = self.trust * spreads + (1 - self.trust) * np.average(spreads, weights=draws.used) + 1e-15
        self.weights = (draws.used * spreads.mean() / spreads).astype(draws.dtype)
        self._kept = list(self.batches()) if draws.count < _KEPT * draws.batch else None

    @abstractmethod
    def batches(self) -> Iterator[_Batch]: ...

    def scores(self, rows: Array) -> tuple[Array, Array]:
        """Each test's statistic under the first draw, and each draw's largest."""
        products, totals = self._totals(rows)
        first, parts = np.empty(len(rows)), list[Array]()
        for batch in self._kept or self.batches():
            top = np.zeros(batch.linear.shape[1] // (3 * self.width), rows.dtype)
            for run in spans(len(rows), max(_TILE // batch.linear.shape[1], 2 * rows.shape[2]) // rows.shape[1] + 1):
                values, own, pooled = self._sums(batch, rows[run], products[run], totals[run])
                pooled *= batch.pooled
                np.maximum(own, pooled, out=own)
                values /= np.maximum(own, 1e-5 / rows.shape[2], out=own)
                np.maximum(top, values.max(axis=0), out=top)
                if not parts:
                    first[run] = values[:, 0]
            parts.append(top * batch.gain)
        return first, np.concatenate(parts)

    def prepare(self, columns: Array, enlarged: Array) -> _Batch:
        """From draws (rows, m, P), and the tested columns (rows, q, P or 1), enlarged for their leverage."""
        columns, enlarged = columns.astype(self.draws.dtype), enlarged.astype(self.draws.dtype)
        draws, linear = self.draws, np.empty((len(columns), 3, *columns.shape[1:]), columns.dtype)
        own = sum(column * _within(draws, column * columns) for column in enlarged.swapaxes(0, 1)[:, :, None])
        linear[:, 0] = columns
        for place, weighted in enumerate([own, self.weights[:, None, None] * columns], 1):
            linear[:, place] = 2 * weighted - _times(columns, np.einsum("nmp,nlp->mlp", columns, weighted))
        batch = _Batch(linear.reshape(len(columns), -1), draws.squares(enlarged))
        _, own, pooled = self._sums(batch, self.typical, *self._totals(self.typical))
        return batch._replace(pooled=np.maximum(own[0], 0) / np.maximum(pooled[0], 1e-10))

    def _totals(self, rows: Array) -> tuple[Array, Array]:
        return self.draws.products(rows), np.einsum("bkn,bkn->bn", rows, rows) @ self.weights[:, None]

    def _sums(self, batch: _Batch, rows: Array, products: Array, totals: Array) -> tuple[Array, Array, Array]:
        """The squared effect (B, P), and its own and pooled variances."""
        parts = (rows.reshape(-1, rows.shape[2]) @ batch.linear).reshape(
            *rows.shape[:2], 3, self.width, batch.linear.shape[1] // (3 * self.width)
        )
        fits, effects = parts[:, :, 0], parts[:, :, 0, : self.draws.tested.shape[1]]
        values, own, pooled = (
            np.einsum("bkmp,bkmp->bp", *pair)
            for pair in [(effects, effects), (fits, parts[:, :, 1]), (fits, parts[:, :, 2])]
        )
        return values, np.subtract(products @ batch.squares, own, out=own), np.subtract(totals, pooled, out=pooled)


class _Exact(_Kind):
    """Permutations or flips, on what the confounds leave."""

    def __init__(self, draws: Draws, typical: Array) -> None:
        super().__init__(draws, typical, draws.tested.shape[1], np.square(draws.model).sum(axis=1))

    def batches(self) -> Iterator[_Batch]:
        draws = self.draws
        for drawn in draws.permutations() if draws.permutable else draws.flips():
            columns = _orthonormal(beyond(draws.nuisance, drawn))
            leverages = np.square(draws.nuisance).sum(axis=1)[:, None] + np.square(columns).sum(axis=1)
            yield self.prepare(columns, columns * inflation(leverages)[:, None])


class _Wild(_Kind):
    """Copies of the tested columns and the intercept, on what the whole model leaves.

    A copy is orthonormal like the original, so that two sets keep their shares of the effect's variance. The true
    design weighs the errors in that variance, so that a draw shows their long tail in full.
    """

    def __init__(self, draws: Draws, typical: Array, share: float, even: bool) -> None:
        self._share, self._even = share, even
        self._columns = draws.model[:, : draws.tested.shape[1] + 1]
        fitted, copied = np.square(draws.model).sum(axis=1), np.square(self._columns).sum(axis=1)
        self._inflation = inflation(fitted + np.minimum(copied, 0.75 * (1 - fitted)))[:, None, None]
        super().__init__(draws, typical, self._columns.shape[1], fitted + copied)

    def batches(self) -> Iterator[_Batch]:
        draws, tested = self.draws, self.draws.tested[..., None]
        spreads = draws.products(self.typical[0])
        parts = np.bincount(draws.codes[draws.pairs[0]], spreads * draws.squares(tested)[:, 0])
        true = parts.sum() + 1e-15
        # An effect that rests on n groups has few distinct draws. Simulation asks for a margin of 1/n².
        margin = 1 + (parts @ parts / true**2) ** 2
        for drawn in draws.wild(self._columns, self._share, even=self._even):
            columns = _orthonormal(drawn)
            # A draw that leans on a subject who is noisy throughout would raise all its statistics.
            copy = spreads @ draws.squares(columns[:, : tested.shape[1]]) + 1e-15
            yield self.prepare(columns, tested * self._inflation)._replace(gain=margin * (true / copy) ** self.trust)


def _wild_weights(draws: Draws, errors: Array) -> tuple[float, bool]:
    """The share of high weights for tests of numbers with the errors (B, rows), and whether each draw has just that.

    Draws that rest on very few groups show the longest tails. A skewed effect needs those, unless permutations show
    its skew too, as they do for errors that are alike.
    """
    skew = _skewness(draws, draws.tested, errors).max()
    if draws.permutable and draws.precisions(errors.T).min() > 1 / _ALIKE:
        drawn = beyond(draws.nuisance, next(draws.permutations())[..., -4:]).reshape(len(draws.tested), -1)
        if (surplus := _skewness(draws, drawn, errors).mean() - skew) > -_UNMATCHED:
            return float(np.interp(surplus, [_CHANCE, 2 * _CHANCE], [_MILD, _MAMMEN])), True
    share = np.interp(skew, [_CHANCE, _SKEWED], [_MAMMEN, _RARE]) * (_SKEWED / max(skew, _SKEWED)) ** 0.5
    if draws.permutable:  # in a small set, enough draws rest on one group already
        parts = draws.sum @ (np.square(draws.tested).sum(axis=1) * np.square(errors, dtype=float).sum(axis=0))
        share = max(share, min(_FEWEST_HIGH * (parts @ parts) / (parts.sum() ** 2 + 1e-100), _MAMMEN))
    return float(share), False


def _skewness(draws: Draws, columns: Array, errors: Array) -> Array:
    """That of the groups' parts in the effect of each column, across the tests. Sets that are alike cancel.

    A mean of cubes shows it best if all tests share its sign. If not, their products do, beyond those of normal errors.
    """

    def squared(rows: Array) -> tuple[Array, Array]:
        parts = np.stack([draws.sum @ (column * rows).T for column in columns.T])
        parts /= np.linalg.norm(parts, axis=1, keepdims=True) + 1e-100
        squares = parts * parts
        cubes, count = squares * parts, 1 / (np.square(squares.mean(axis=2)).sum(axis=1) + 1e-100)
        sums = cubes.sum(axis=1)
        return count * sums.mean(axis=1) ** 2, count * (sums**2 - np.square(cubes).sum(axis=1)).mean(axis=1)

    if not len(errors := errors[errors.any(axis=1)]):
        return np.zeros(columns.shape[1])
    tests = min(max(_NORMAL_ENTRIES // errors.shape[1], 8), TYPICAL)  # what chance shows falls as rows are added
    normal = np.random.default_rng(0).normal(size=(errors.shape[1], tests)) * np.linalg.norm(errors, axis=0)[:, None]
    shared, products = squared(errors)
    squares = np.maximum(shared, 2 * (products - squared(beyond(draws.model, normal).T)[1]))
    return np.sqrt(squares) * len(errors) / (len(errors) + _TELLING)


def _within(draws: Draws, values: Array) -> Array:
    """Each row's sum over its group."""
    if draws.sum.shape[0] == len(values):
        return values
    return (draws.sum @ values.reshape(len(values), -1)).astype(values.dtype)[draws.codes].reshape(values.shape)


def _times(columns: Array, matrices: Array) -> Array:
    return np.einsum("nmp,mlp->nlp", columns, matrices)


def _orthonormal(columns: Array) -> Array:
    """The nearest orthonormal ones to each draw's columns (rows, m, P). Directions that they lack stay empty."""
    squares, axes = np.linalg.eigh(np.einsum("nmp,nlp->pml", columns, columns))
    root = axes * ((squares > 1e-12) / np.sqrt(np.maximum(squares, 1e-12)))[:, None] @ axes.mT
    return _times(columns, np.ascontiguousarray(root.transpose(1, 2, 0)))
