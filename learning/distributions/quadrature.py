"""Quadrature of a normal distribution over the domain of a chart, in standardised coordinates z, where it is φ."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple, cast

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from geodesica._kernels.runtime.threads import parallel_map, spans
from geodesica._typing import Array
from geodesica.learning.distributions.covariance import DENSE_DIM
from geodesica.learning.distributions.normal import Normal
from geodesica.metrics import Chart

REPLICATES = 8
WIDE_EVERY = 8  # one node in so many comes from a wider normal distribution, to see tails heavier than φ
NORMALIZER_GOAL = 1.5e-3
_BITS = 30


class Nodes(NamedTuple):
    """Nodes with the logarithms of their weights, in independent replicates, or in one if the rule is exact."""

    z: Array
    log_weights: Array
    replicate: Array

    def where(self, kept: Array) -> "Nodes":
        return self if kept.all() else Nodes(self.z[kept], self.log_weights[kept], self.replicate[kept])

    def relative_error(self, weights: Array) -> float:
        """The standard error of a total, to which the nodes give these shares."""
        if self.z.shape[1] == 1:
            return 0.0
        return float(np.bincount(self.replicate, weights, REPLICATES).std(ddof=1) * math.sqrt(REPLICATES))


class _Draws:
    """Rows of draws from φ, too many to hold. Each is drawn again from its seed when it is read."""

    def __init__(self, seeds: Array, dim: int) -> None:
        self.seeds, self.shape = seeds, (len(seeds), dim)

    def __len__(self) -> int:
        return len(self.seeds)

    def __getitem__(self, rows: Array | slice) -> "_Draws":
        return _Draws(self.seeds[rows], self.shape[1])

    def __array__(self, dtype: object = None, copy: object = None) -> Array:
        return np.stack([np.random.default_rng(seed).standard_normal(self.shape[1]) for seed in self.seeds])


def normal_nodes(chart: Chart, normal: Normal, size: int, seed: int, *, paired: bool = True) -> Nodes:
    """Nodes of φ, in the domain or not. In high dimension they are plain draws, to be read by `in_runs`."""
    if chart.dim == 1:
        return _line_nodes(lambda z: chart.contains(normal.colour(z[:, None])))
    if chart.dim > DENSE_DIM:
        draws = _Draws(np.random.default_rng(seed).integers(2**63, size=size), chart.dim)
        return Nodes(cast(Array, draws), np.full(size, -math.log(size)), np.arange(size) % REPLICATES)
    return sobol_nodes(chart.dim, size, seed, paired=paired)


def sobol_nodes(dim: int, size: int, seed: int, *, paired: bool = True) -> Nodes:
    """Quasi-random nodes of φ, in opposite pairs. Small sets are kept, since each fit asks for the same.

    Unless `paired`, only the first of each pair is given, with the weight of both. For even functions that is the same.
    """
    return (_draw_nodes if size * dim <= 2**19 else _draw_nodes.__wrapped__)(dim, size, seed, paired)


def is_well_inside(chart: Chart, normal: Normal) -> bool:
    """Whether a few draws stay in the domain when stretched far. The edge is then beyond what quadrature would see."""
    if chart.dim == 1 or chart.quadrature_nodes < Chart.quadrature_nodes:  # exact nodes, or dear geodesics
        return False
    if chart.manifold.may_have_holes:  # far draws would leap over them
        return False
    if chart.dim <= DENSE_DIM:
        return bool(chart.contains(normal.colour(_far_draws(chart.dim))).all())
    draws = normal_nodes(chart, normal, 64, seed=0).z
    return bool(in_runs(lambda x: chart.contains(4 * x) & chart.contains(-4 * x), draws, normal.colour).all())


def most_nodes(chart: Chart, entries: int) -> int:
    """How many nodes the chart can afford, if they are to hold at most so many numbers."""
    return min(chart.quadrature_nodes[1], 2 ** max(int(math.log2(entries / chart.dim)), 0))


def widening(dim: int) -> float:
    return 1 + 1.5 / math.sqrt(dim)


def log_normal_ratio(z: Array) -> Array:
    """log(φ / the mixture that nodes are drawn from)."""
    dim = z.shape[1]
    wide = 0.5 * (1 - widening(dim) ** -2) * np.vecdot(z, z) - dim * math.log(widening(dim))
    return -np.logaddexp(math.log(1 - 1 / WIDE_EVERY), wide - math.log(WIDE_EVERY))


def in_runs(function: Callable[[Array], Array], z: Array, colour: Callable[[Array], Array]) -> Array:
    """A method of a chart at the coordinates `colour(z)`, in bounded memory."""
    parts = [function(colour(np.asarray(z[run]))) for run in spans(len(z), 2**20 // z.shape[1])]
    return np.concatenate(parts) if parts else np.empty(0)


def share_off_manifold(chart: Chart, normal: Normal, outside: Nodes) -> float:
    """The mass of the nodes outside the domain, times the part that a thousand of them show to be off the manifold."""
    weights, some = np.exp(outside.log_weights), slice(None, None, len(outside.z) // 1024 + 1)
    leaving = weights[some] @ in_runs(chart.leaves_manifold, outside.z[some], normal.colour)
    return float(weights.sum() * leaving / weights[some].sum()) if leaving else 0.0


def draw_by_rejection(
    propose: Callable[[int], tuple[Array, Array]],
    count: int,
    dim: int,
    log_bound: float,
    log_mean: float,
    generator: np.random.Generator,
) -> Array:
    """Draws from candidates and the logarithms of their density ratios, whose bound and mean are roughly known.

    A ratio above the bound raises the bound for earlier candidates too.
    """
    kept, keys = np.empty((0, dim)), np.empty(0)
    while len(kept) < count:
        expected = (count - len(kept)) * math.exp(min(log_bound - log_mean, 20))
        z, log_ratios = propose(min(int(1.1 * expected) + 16, 2**22 // dim))
        log_bound = max(log_bound, log_ratios.max(initial=-np.inf))
        kept = np.concatenate([kept, z])
        keys = np.concatenate([keys, log_ratios + generator.exponential(size=len(z))])
        kept, keys = kept[keys > log_bound], keys[keys > log_bound]
    return kept[:count]


def last_inside(contains: Callable[[Array], Array], inside: Array, outside: Array, halvings: int = 48) -> Array:
    """Where each interval crosses the edge of a domain."""
    for _ in range(halvings if len(inside) else 0):
        middle = 0.5 * (inside + outside)
        within = contains(middle)
        inside, outside = np.where(within, middle, inside), np.where(within, outside, middle)
    return inside


def normalise(log_weights: Array) -> tuple[Array, float]:
    """The shares, and the logarithm of the total."""
    top = log_weights.max()
    weights = np.exp(log_weights - top)
    total = weights.sum()
    return weights / total, float(top + np.log(total))


@lru_cache(16)
def _far_draws(dim: int) -> Array:
    draws = 4 * np.random.default_rng(0).normal(size=(64, dim))
    return np.concatenate([draws, -draws])


@lru_cache(16)
def _draw_nodes(dim: int, size: int, seed: int, paired: bool) -> Nodes:
    """The replicates are random digital shifts of one scrambled net, since scrambling is slow in high dimension."""
    block, generator = size // (2 * REPLICATES), np.random.default_rng(seed)
    digits = (qmc.Sobol(dim, bits=_BITS, rng=generator).random(block) * 2**_BITS).astype(np.int32)
    shifts = generator.integers(2**_BITS, size=(REPLICATES, dim), dtype=np.int32)
    z = np.empty((REPLICATES, 1 + paired, block, dim))

    def fill(replicate: int) -> None:
        normal = ndtri(((digits ^ shifts[replicate]) + 0.5) / 2**_BITS, out=z[replicate, 0])
        normal[: block // WIDE_EVERY] *= widening(dim)
        np.negative(normal, out=z[replicate, 1:])

    parallel_map(fill, range(REPLICATES))
    weights = np.exp(log_normal_ratio(z.reshape(-1, dim))).reshape(REPLICATES, -1)
    weights /= REPLICATES * weights.sum(axis=1, keepdims=True)
    return Nodes(z.reshape(-1, dim), np.log(weights.ravel()), np.repeat(np.arange(REPLICATES), weights.shape[1]))


def _line_nodes(contains: Callable[[Array], Array]) -> Nodes:
    """Gauss–Legendre panels that break at the ends of the domain, which is exact to rounding."""
    edges = np.linspace(-24, 24, 97)
    within = contains(edges)
    before = np.flatnonzero(within[:-1] != within[1:])
    ends = last_inside(contains, edges[before + within[before + 1]], edges[before + within[before]])
    edges = np.union1d(edges, ends)
    places, weights = np.polynomial.legendre.leggauss(8)
    halves = 0.5 * np.diff(edges)[:, None]
    z = (edges[:-1, None] + halves * (places + 1)).ravel()
    log_weights = np.log(halves * weights / math.sqrt(2 * math.pi)).ravel() - 0.5 * z**2
    return Nodes(z[:, None], log_weights, np.zeros(len(z), int))
