"""The draws behind every test: the columns of the design are redrawn, and the data scored against each draw."""

import itertools
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from geodesica._kernels.runtime.threads import serial_blas
from geodesica._typing import Array, Seed
from geodesica.learning.inference.design import Design
from geodesica.learning.inference.hotelling import varying_axes
from geodesica.manifolds.arrays import positive_integer

MOST_PERMUTATIONS = 10_000_000
PRIOR = 4  # dimensions' worth of belief that all samples are equally spread
_BATCH = 250_000  # entries of one column of the draws that are held at once
_THIN = 128  # draws in a batch
_MANY = 500  # from here on, one tie lost to single precision cannot matter
_BLUR = 0.5  # half the way from a sign to zero. Normal weights would raise false alarms under skew.
_JITTER = 0.2  # gives a few groups more than a few distinct draws


class Draws:
    """The draws for a design, which are the same in each call, and are made in batches.

    Within a group, only the part of the data that lies in the span of the design's columns matters. So each group is
    reduced to a few rows, and the cost does not grow with its size.

    Attributes:
        reduce: Takes samples to those rows. `codes`, `nuisance` and `tested` are the design's, on them.
        sum: Adds up the rows of each group.
        pairs: The pairs of rows that share a group, each once.
        used: The share of each row in its group's tested columns.
        permutable: Whether permutations can tell anything.
    """

    def __init__(self, design: Design, n_permutations: int, random_state: Seed) -> None:
        if positive_integer(n_permutations, "n_permutations") > MOST_PERMUTATIONS:
            raise ValueError(f"n_permutations is limited to {MOST_PERMUTATIONS:,}. A few thousand are enough.")
        self.design, self.count = design, n_permutations
        self._seed = int(np.random.default_rng(random_state).integers(2**63))
        self.reduce, self.codes = _reduction(design)
        self.nuisance, self.tested = self.reduce @ design.nuisance, self.reduce @ design.tested
        self.model = np.column_stack([self.tested, self.nuisance])
        rows = np.arange(len(self.codes))
        self.sum = csr_array((np.ones(len(rows)), (self.codes, rows)))
        self.pairs = np.array((self.sum.T @ self.sum).nonzero())
        self.pairs = self.pairs[:, self.pairs[0] <= self.pairs[1]]
        used = np.square(self.tested).sum(axis=1)
        used += 1e-12 * used.max()
        self.used = used / (self.sum @ used)[self.codes]
        self.batch = max(_BATCH // (self.pairs.shape[1] * self.tested.shape[1]), 1)
        self.dtype = np.float32 if n_permutations >= _MANY and design.n_groups > 12 else np.float64

        # Only groups of one length change places. Unless most of the tested variance lies between such groups, the
        # draws would all be near the true design, and hide any effect.
        sizes, lengths = np.bincount(design.codes), np.bincount(self.codes)
        means = np.stack([np.bincount(design.codes, column) / sizes for column in design.tested.T], axis=1)
        for length in np.unique(lengths):
            means[lengths == length] -= means[lengths == length].mean(axis=0)
        self.permutable = bool(self.nuisance.size and (sizes @ means**2).mean() > 0.5)

        # Two plain sets may have few enough groupings to list. Flipping all signs changes nothing.
        columns, size = self.tested, design.n_groups
        levels = columns[[0, abs(columns - columns[0]).sum(axis=1).argmax()]]
        alike = abs(columns[:, None] - levels).max(axis=2) < 1e-12
        self._first_set, chosen = alike[:, 0], int(alike[:, 0].sum())
        self._lists_groupings = bool(len(columns) == size and alike.any(axis=1).all()) and (
            math.lgamma(size + 1) - math.lgamma(chosen + 1) - math.lgamma(size - chosen + 1)
            < math.log(self.count + 1.5)
        )
        self._lists_flips = size - 1 <= math.log2(self.count + 1)
        if self._lists_groupings if self.permutable else self._lists_flips:
            self._seed = 0  # an exact test has one answer, so its other draws are fixed too

    def blas_threads(self) -> AbstractContextManager[Any]:
        """Many samples leave few draws to a batch. BLAS's threads then mostly wait for each other on such products."""
        return serial_blas() if self.batch < _THIN else nullcontext()

    def squares(self, columns: Array) -> Array:
        """For columns (rows, q, P), what takes `products` to the sum over groups of their squared effects."""
        pairs = (columns, columns) if self.pairs.shape[1] == len(columns) else columns[self.pairs]
        return np.einsum("nqp,nqp->np", *pairs)

    def products(self, rows: Array) -> Array:
        """Those (..., pairs) of rows (..., k, rows) within groups."""
        if self.pairs.shape[1] == rows.shape[-1]:
            return np.einsum("...kn,...kn->...n", rows, rows)
        first, second = self.pairs
        return np.einsum("...kn,...kn->...n", rows[..., first], rows[..., second]) * np.float32(2 - (first == second))

    def precisions(self, rows: Array) -> Array:
        """One over the variance of each of the rows (..., rows, k), at most 1.

        In few dimensions a row tells little of its own, so the logarithms are fitted by the model's columns.
        """
        gains, features, solver = self._spread_model
        errors = rows - self.model @ (self.model.T @ rows)
        squares = np.einsum("...k,...k->...", errors, errors) * gains
        logs = np.log(squares + 1e-3 * squares.mean(axis=-1, keepdims=True) + 1e-30)
        logs = np.clip(logs @ solver.T @ features.T, logs.min(axis=-1, keepdims=True), logs.max(axis=-1, keepdims=True))
        return np.exp(logs.min(axis=-1, keepdims=True) - logs)

    @cached_property
    def _spread_model(self) -> tuple[Array, Array, Array]:
        gains = inflation(np.square(self.model).sum(axis=1)) ** 2
        told = np.sqrt(self.used * (gains > 0))
        features = np.column_stack([np.full(len(gains), len(gains) ** -0.5), self.model])
        return gains, features, np.linalg.pinv(features * told[:, None], 1e-5) * told

    def wild(self, columns: Array, share: float, *, even: bool) -> Iterator[Array]:
        """Columns (rows, m) with a skewed weight on each group, less their fit by the model, as (rows, m, P).

        They see the errors alone, so an effect cannot leak into them. A weight is high with the chance `share`.
        With `even`, the groups on each side of a contrast get just that share in every draw.
        """
        generators = [np.random.default_rng([self._seed, kind]) for kind in (2, 3)]
        sides = np.unique(self.sum @ self.tested > 1e-9, axis=0, return_inverse=True)[1].ravel()
        for start in range(0, self.count, self.batch):
            chance, jitter = (each.random((min(self.batch, self.count - start), len(sides))).T for each in generators)
            high = chance < share
            for members in (np.flatnonzero(sides == side) for side in range(sides.max() + 1) if even):
                due = np.floor(share * len(members) + (1 + jitter[members[0]]) / 2)
                high[members] = chance[members].argsort(axis=0) < due
            weights = high + _JITTER * jitter
            yield beyond(self.model, columns[..., None] * weights[self.codes, None])

    def flips(self) -> Iterator[Array]:
        """The tested columns (rows, q, P), the true ones first, with the signs of some groups changed.

        In a quarter of the draws, the signs of a set of three would agree and repeat its effect. So those are blurred.
        """
        size, generator = self.design.n_groups, np.random.default_rng([self._seed, 0])
        scarce = self.design.scarce if self.permutable else np.arange(0)
        every = self._lists_flips
        total = 2 ** (size - 1) if every else self.count + 1
        for start in range(0, total, self.batch):
            index = np.arange(start, min(start + self.batch, total))
            flips = (
                index >> np.arange(size)[:, None] & 1
                if every
                else generator.integers(2, size=(size, len(index)), dtype=bool)
            )
            signs: Array = (1 - 2 * flips.astype(np.int8)).astype(self.dtype)
            signs[scarce] += generator.normal(0, _BLUR, (len(scarce), len(index)))
            if not start:
                signs[:, 0] = 1
            yield self.tested.astype(self.dtype)[..., None] * signs[self.codes, None]

    def permutations(self) -> Iterator[Array]:
        """The tested columns (rows, q, P), the true ones first, with the groups in other orders."""
        size, generator = self.design.n_groups, np.random.default_rng([self._seed, 1])
        columns, lengths = self.tested, np.bincount(self.codes)
        firsts = np.unique(self.codes, return_index=True)[1]
        chosen, every = int(self._first_set.sum()), self._lists_groupings
        total = math.comb(size, chosen) if every else self.count + 1
        order = np.argsort(~self._first_set, kind="stable")
        subsets = itertools.combinations(order.tolist(), chosen)
        for start in range(0, total, self.batch):
            index = np.arange(start, min(start + self.batch, total))
            if every:
                members = np.fromiter(itertools.chain.from_iterable(itertools.islice(subsets, len(index))), np.intp)
                sources = np.full((len(index), size), order[-1])
                np.put_along_axis(sources, members.reshape(-1, chosen), 0, axis=1)
            else:
                sources = np.tile(np.arange(size), (len(index), 1))
                if np.ptp(lengths):
                    for length in np.unique(lengths):  # only groups with as many rows can change places
                        drawn = np.ix_(index > 0, lengths == length)
                        sources[drawn] = generator.permuted(sources[drawn], axis=1)
                else:
                    generator.permuted(sources[int(not start) :], axis=1, out=sources[int(not start) :])
                if len(columns) > size:
                    sources = (firsts[sources] - firsts)[:, self.codes] + np.arange(len(columns))
            yield np.moveaxis(columns.T.astype(self.dtype).take(sources, axis=1), 2, 0)


def beyond(basis: Array, columns: Array) -> Array:
    """What an orthonormal basis (rows, m) leaves of columns (rows, ...)."""
    flat = columns.reshape(len(columns), -1)
    fitted = np.dot(basis, basis.T @ flat)
    return np.subtract(flat, fitted, out=fitted).reshape(columns.shape)


def inflation(leverages: Array) -> Array:
    """What gives a residual the size of its error. A row that the fit passes through tells nothing."""
    return (leverages < 1 - 1e-6) / np.sqrt(np.maximum(1 - leverages, 1e-6))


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
