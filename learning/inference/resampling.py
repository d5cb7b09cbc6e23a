"""The resampling behind every test: the rows of the design are redrawn, and the data scored against each draw.

Flipping the signs of independent groups is valid whatever their spreads, if errors are symmetric. Permuting the groups
is valid whatever the errors' shape, if spreads are equal. Both are run, and the larger p-value counts.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array, Seed
from geodesica.learning.inference.design import Design
from geodesica.learning.inference.hotelling import varying_axes
from geodesica.manifolds.arrays import positive_integer

MOST_PERMUTATIONS = 10_000_000
_BATCH = 1_000_000  # entries of the draws that are held at once
_KEPT = 4_000_000  # up to so many entries, draws are kept for the next block of voxels
_TILE = 200_000  # entries of a product that stay in the cache
_MANY = 500  # from here on, one tie lost to single precision cannot matter
_COUNTLESS = 1000
_PRIOR = 4  # dimensions' worth of belief that all samples are equally spread


class Scores(NamedTuple):
    """What `Resampling.scores` returns."""

    observed: Array
    """The statistic of each of B tests. It is near 1 without an effect."""
    maxima: list[Array]
    """For each kind of draw, the largest of the B under each draw, the true design first."""


class Resampling:
    """The draws for a design, which are the same in each call, and are made in batches.

    Within a group, only the part of the data that lies in the span of the design's columns matters. So each group is
    reduced to a few rows, and the cost does not grow with its size.

    One test takes its variance from what the confounds leave, which stays unbiased in any dimension. The largest of
    many lies far in the tail, where only the residuals of the whole model will do: that is `familywise`.
    """

    def __init__(self, design: Design, n_permutations: int, random_state: Seed, *, familywise: bool = False) -> None:
        if positive_integer(n_permutations, "n_permutations") > MOST_PERMUTATIONS:
            raise ValueError(f"n_permutations is limited to {MOST_PERMUTATIONS:,}. A few thousand are enough.")
        self.design, self._count, self._familywise = design, n_permutations, familywise
        self._seed = int(np.random.default_rng(random_state).integers(2**63))
        self._reduce, self._codes = _reduction(design)
        self._nuisance, self._tested = self._reduce @ design.nuisance, self._reduce @ design.tested
        rows = np.arange(len(self._codes))
        self._sum = csr_array((np.ones(len(rows)), (self._codes, rows)))
        self._pairs = np.array((self._sum.T @ self._sum).nonzero())
        self._pairs = self._pairs[:, self._pairs[0] <= self._pairs[1]]
        self._columns = self._sandwich_columns() if familywise else self._tested

        # Only groups of one length change places. Unless most of the tested variance lies between such groups, the
        # draws would all be near the true design, and hide any effect.
        sizes, lengths = np.bincount(design.codes), np.bincount(self._codes)
        means = np.stack([np.bincount(design.codes, column) / sizes for column in design.tested.T], axis=1)
        for length in np.unique(lengths):
            means[lengths == length] -= means[lengths == length].mean(axis=0)
        permute = design.nuisance.shape[1] and (sizes @ means**2).mean() > 0.5
        self._kinds = [self._flips, self._permutations] if permute else [self._flips]
        self._batch = max(_BATCH // (self._pairs.shape[1] * design.tested.shape[1] + self._columns.size), 1)
        self._type = np.float32 if n_permutations >= _MANY and design.n_groups > 12 else np.float64
        self._kept: list[Iterable[tuple[Array, Array]]] | None = None
        if n_permutations <= self._batch * _KEPT // _BATCH:
            self._kept = [list(map(self._contrasts, kind())) for kind in self._kinds]

    def residuals(self, coords: Array, present: Array | None = None) -> Array:
        """What the confounds leave of coordinates (B, N, k). It is zero where `present` (B, N) is false."""
        basis = self.design.nuisance
        rest = coords - basis @ (basis.T @ coords)
        if present is not None and (gaps := ~present.all(axis=1)).any():
            rest[gaps] = _weighted_fit(basis, coords[gaps], present[gaps])[0] * present[gaps][..., None]
        return rest

    def scores(self, residuals: Array, noise: ArrayLike) -> Scores:
        """Score residuals (B, N, k), in which lengths below `noise` are rounding.

        The statistic is the squared effect of a draw, over the variance that the groups' own residuals give it.
        """
        count, size, dim = residuals.shape
        largest = abs(residuals).max(axis=(1, 2), initial=0)
        scale = np.where(largest > noise, largest, np.inf)
        flat = (residuals / scale[:, None, None]).swapaxes(0, 1).reshape(size, -1)
        rows = (self._reduce @ flat).reshape(-1, count, dim).swapaxes(0, 1)
        if dim > 1:
            rows, errors = self._whiten(rows, noise / scale)
        else:
            errors = rows * _inflation(np.square(self._nuisance).sum(axis=1))[:, None]
        if self._familywise:
            errors = rows
        tested = self._tested.shape[1]
        first, second = self._pairs
        products = (np.vecdot(errors[:, first], errors[:, second]) * (2 - (first == second))).astype(self._type)
        floor = 1e-5 * np.square(errors).mean(axis=(1, 2)).astype(self._type)[:, None] + 1e-30
        rows = np.ascontiguousarray(rows.mT, self._type)
        observed, maxima = np.empty(count), []
        for batches in self._kept or (map(self._contrasts, kind()) for kind in self._kinds):
            parts: list[Array] = []
            for contrasts, squares in batches:
                top = np.zeros(squares.shape[1], self._type)
                for run in spans(count, max(_TILE // (rows.shape[1] * contrasts.shape[1]), 1)):
                    effects = rows[run].reshape(-1, len(contrasts)) @ contrasts
                    effects = effects.reshape(*rows[run].shape[:2], -1, len(top))
                    values = np.einsum("bkjp,bkjp->bp", effects[:, :, :tested], effects[:, :, :tested])
                    variances = products[run] @ squares
                    if self._familywise:
                        variances -= np.einsum("bkjp,bkjp->bp", *np.split(effects, 2, axis=2))
                    values /= np.maximum(variances, floor[run], out=variances)
                    np.maximum(top, values.max(axis=0), out=top)
                    if not parts:
                        observed[run] = values[:, 0]
                parts.append(top)
            maxima.append(np.concatenate(parts))
        return Scores(observed, maxima)

    def _whiten(self, rows: Array, noise: Array) -> tuple[Array, Array]:
        """Rows, and their errors, in coordinates in which no direction drowns the others.

        The confounds are fitted afresh, with less weight on widely spread groups. Else those would leave a shared
        error in all the others, which in many dimensions passes for an effect.
        """
        dim = rows.shape[-1]
        if dim > rows.shape[1]:
            rows = np.asarray(np.linalg.qr(rows.mT, mode="r")).mT
        fitted = np.square(self._nuisance).sum(axis=1)
        squares = np.vecdot(rows, rows) * _inflation(fitted) ** 2
        if not self._familywise:  # Distances by the other rows' covariance, so that all directions tell of the spreads.
            left, singular, _ = varying_axes(rows, noise)
            dim = int(np.count_nonzero(singular, axis=1).max())
            if dim >= rows.shape[1] - self._nuisance.shape[1]:  # the rows cannot show how many more there are
                dim = _COUNTLESS
            elif self.design.n_groups >= 2 * dim + 2:
                rows, noise, singular = left * (singular > 0)[:, None], np.zeros(len(rows)), np.sign(singular)
            own = np.square(left * (singular / np.hypot(singular, _middle(singular) + 1e-300))[:, None]).sum(axis=2)
            squares = own * (_inflation(fitted) * _inflation(fitted + own)) ** 2
        spreads = (dim * squares + _PRIOR * squares.mean(axis=1, keepdims=True)) / (dim + _PRIOR) + 1e-30
        rows, leverages = _weighted_fit(self._nuisance, rows, 1 / spreads)
        # Only the rows that the tested columns use say which directions are noisy.
        used = np.square(self._tested).sum(axis=1)
        used /= (self._sum @ used)[self._codes] + 1e-12 * used.max()
        weights = np.sqrt(used * spreads.min(axis=1, keepdims=True) / spreads)
        _, singular, axes = varying_axes(rows * weights[..., None], noise * weights.mean(axis=1))
        rank = np.count_nonzero(singular, axis=-1, keepdims=True)
        # Full whitening makes few rows all alike. In a field it would let no gap score far above the largest by chance.
        ridge = _middle(singular) * (self._familywise | (self.design.n_groups < 2 * rank + 2))
        gains = np.divide(singular[:, :1], np.hypot(singular, ridge), out=np.zeros(singular.shape), where=singular > 0)
        rows = rows @ (axes.mT * gains[:, None])
        rows /= np.maximum(abs(rows).max(axis=(1, 2), keepdims=True), 1e-300)
        return rows, rows * _inflation(leverages)[..., None]

    def _sandwich_columns(self) -> Array:
        """The model X, columns U, and the tested ones A, enlarged for their leverage.

        For data e, the sandwich variance is the sum over groups of |Aᵀe|², less (Xᵀe)·(Uᵀe). So no draw needs a fit.
        """
        model = np.column_stack([self._tested, self._nuisance])
        enlarged = self._tested * _inflation(np.square(model).sum(axis=1))[:, None]
        shared = np.stack([self._sum @ (column[:, None] * model) for column in enlarged.T], axis=1)
        crossed = np.einsum("nq,nqm->nm", enlarged, shared[self._codes])
        return np.column_stack([model, 2 * crossed - model @ np.einsum("gqm,gql->ml", shared, shared), enlarged])

    def _contrasts(self, columns: Array) -> tuple[Array, Array]:
        """From draws (rows, columns, P), what multiplies the data, and what multiplies their products within groups."""
        if self._familywise:
            linear, tested = np.split(columns.astype(self._type), [-self._tested.shape[1]], axis=1)
        else:
            fitted = np.tensordot(self._nuisance, np.tensordot(self._nuisance.T, columns, 1), 1)
            linear = tested = (columns - fitted).astype(self._type)
        return linear.reshape(len(columns), -1), np.einsum("nqp,nqp->np", *tested[self._pairs])

    def _flips(self) -> Iterator[Array]:
        size, generator = self.design.n_groups, np.random.default_rng([self._seed, 0])
        every = size - 1 <= math.log2(self._count + 1)  # flipping all signs changes nothing
        total = 2 ** (size - 1) if every else self._count + 1
        for start in range(0, total, self._batch):
            index = np.arange(start, min(start + self._batch, total))
            flips = index >> np.arange(size)[:, None] & 1 if every else generator.integers(2, size=(size, len(index)))
            yield self._columns[..., None] * (1 - 2 * flips * (index > 0))[self._codes, None]

    def _permutations(self) -> Iterator[Array]:
        size, generator = self.design.n_groups, np.random.default_rng([self._seed, 1])
        columns, lengths = self._columns, np.bincount(self._codes)
        firsts = np.unique(self._codes, return_index=True)[1]
        # Two plain sets have few enough groupings to list.
        levels = columns[[0, abs(columns - columns[0]).sum(axis=1).argmax()]]
        alike = abs(columns[:, None] - levels).max(axis=2) < 1e-12
        chosen, every = int(alike[:, 0].sum()), len(columns) == size and alike.any(axis=1).all()
        if every:
            ways = math.lgamma(size + 1) - math.lgamma(chosen + 1) - math.lgamma(size - chosen + 1)
            every = ways < math.log(self._count + 1.5)
        total = math.comb(size, chosen) if every else self._count + 1
        order = np.argsort(~alike[:, 0], kind="stable")
        subsets = itertools.combinations(order.tolist(), chosen)
        for start in range(0, total, self._batch):
            index = np.arange(start, min(start + self._batch, total))
            if every:
                members = np.fromiter(itertools.chain.from_iterable(itertools.islice(subsets, len(index))), np.intp)
                sources = np.full((len(index), size), order[-1])
                np.put_along_axis(sources, members.reshape(-1, chosen), 0, axis=1)
            else:
                places = np.tile(np.arange(size), (len(index), 1))
                for length in np.unique(lengths):  # only groups with as many rows can change places
                    drawn = np.ix_(index > 0, lengths == length)
                    places[drawn] = generator.permuted(places[drawn], axis=1)
                sources = (firsts[places] - firsts)[:, self._codes] + np.arange(len(columns))
            yield columns[sources.T].mT


def pvalues(observed: ArrayLike, maxima: list[Array]) -> Array:
    """The share of the draws that score as much, for the kind that has more of them. Ties survive rounding."""
    values = np.asarray(observed)
    least = values - np.finfo(maxima[0].dtype).eps ** 0.5 / 10 * (values + 1)
    return np.max([(len(null) - np.searchsorted(np.sort(null), least)) / len(null) for null in maxima], axis=0)


def _reduction(design: Design) -> tuple[csr_array, Array]:
    """Orthonormal rows that span the design within each group, and the group of each.

    A group's last row gives its mean, so that groups can change places.
    """
    count = len(design.codes)
    columns = np.column_stack([design.nuisance, design.tested, np.full(count, count**-0.5)])
    order, sizes = np.argsort(design.codes, kind="stable"), np.bincount(design.codes)
    entries, samples, lengths, codes = [], [], [], []
    for size in np.unique(sizes):
        groups = np.flatnonzero(sizes == size)
        members = order[(np.cumsum(sizes) - sizes)[groups, None] + np.arange(size)]
        if size == 1:
            rows, kept = np.ones((len(groups), 1, 1)), np.ones((len(groups), 1), bool)
        else:
            left, singular, _ = varying_axes(columns[members], 0.0)
            rows = left.mT * (singular > 0)[..., None]
            sums = rows.sum(axis=2, keepdims=True)
            rows = np.linalg.eigh(sums @ sums.mT + rows @ rows.mT)[1].mT @ rows
            rows[:, -1] = size**-0.5
            kept = np.vecdot(rows, rows) > 0.5
        owners = kept.nonzero()[0]
        entries.append(rows[kept].ravel())
        samples.append(members[owners].ravel())
        lengths.append(np.full(len(owners), size))
        codes.append(groups[owners])
    starts = np.concatenate([[0], np.concatenate(lengths).cumsum()])
    return csr_array((np.concatenate(entries), np.concatenate(samples), starts)), np.concatenate(codes)


def _weighted_fit(basis: Array, rows: Array, weights: Array) -> tuple[Array, Array]:
    """The residuals of rows (B, N, k) under weights (B, N), and the leverages."""
    weighted = basis.T * (weights / weights.max(axis=1, keepdims=True))[:, None]
    solver = np.linalg.inv(weighted @ basis + 1e-14 * np.eye(basis.shape[1])) @ weighted
    return rows - basis @ (solver @ rows), np.einsum("np,bpn->bn", basis, solver)


def _middle(singular: Array) -> Array:
    """The median of the singular values that are not zero."""
    rank = np.count_nonzero(singular, axis=-1, keepdims=True)
    return np.take_along_axis(singular, np.maximum(rank - 1, 0) // 2, axis=-1)


def _inflation(leverages: Array) -> Array:
    """What gives a residual the size of its error. A row that the fit passes through tells nothing."""
    return np.where(leverages < 1 - 1e-9, np.maximum(1 - leverages, 1e-9) ** -0.5, 0.0)
