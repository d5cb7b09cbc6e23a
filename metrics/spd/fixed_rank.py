"""The Bures–Wasserstein metric on positive semi-definite matrices of one rank."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from geodesica._arrays import constant, like, namespace
from geodesica._formulas import bures, spectral
from geodesica._formulas.low_rank import displacement, factor, lift, square, square_change
from geodesica._formulas.matrices import pack, symmetric_part, unpack
from geodesica._kernels.spd.spectral import eigenvalues
from geodesica._typing import Array
from geodesica.manifolds import FixedRankPSD, checked
from geodesica.manifolds.arrays import flatten_items, probe_generator
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.means.samples import checked_mean
from geodesica.metrics.core.means.search import MeanResult, find_means, or_equal
from geodesica.metrics.core.metric import OVERFLOW, RiemannianMetric
from geodesica.metrics.core.working_chart import WorkingChart
from geodesica.metrics.numerical.ode import flow
from geodesica.metrics.spd.bures_wasserstein import log_pair_sums
from geodesica.metrics.spd.factors import FactorMetric, Factors, is_lowest_of_any_rank


class FixedRankBuresWasserstein(RiemannianMetric):
    """The Bures–Wasserstein metric on low-rank matrices, which `BuresWasserstein(FixedRankPSD(n, rank))` gives.

    The distance is the least ‖Y − Z‖ for which A = Y·Yᵀ and B = Z·Zᵀ. That is still the 2-Wasserstein distance between
    zero-mean normal distributions, and geodesics are straight lines among the factors. Where YᵀZ is singular there are
    several, and `log` gives one. The mean keeps the rank.

    Args:
        spd: `FixedRankPSD(n, rank)`.

    References:
        Massart and Absil (2020). Quotient geometry with simple geodesics for the manifold of fixed-rank
        positive-semidefinite matrices. SIAM Journal on Matrix Analysis and Applications 41(1).

    Examples:
        >>> import numpy as np
        >>> from geodesica.manifolds import FixedRankPSD
        >>> from geodesica.metrics import BuresWasserstein
        >>> metric = BuresWasserstein(FixedRankPSD(2, 1))
        >>> metric.mean([np.outer(y, y) for y in ([3, 0], [1, 2])]).round(6).tolist()  # that of the factor (2, 1)
        [[4.0, 2.0], [2.0, 1.0]]
    """

    manifold: FixedRankPSD
    curvature_bounds = (0.0, math.inf)

    def __init__(self, spd: FixedRankPSD) -> None:
        super().__init__(self.require(spd, FixedRankPSD, "FixedRankPSD(n, rank)"))

    def _factor(self, points: Array) -> Array:
        return factor(points, self.manifold.rank)

    @checked
    def inner_product(self, u: Array, v: Array, base_point: Array) -> Array:
        """That of the least changes of a factor that give the vectors."""
        factors = self._factor(base_point)
        left = lift(u, factors)
        return namespace(u).einsum("...ij,...ij", left, left if v is u else lift(v, factors))

    @checked(failure=OVERFLOW)
    def exp(self, tangent_vec: Array, base_point: Array) -> Array:
        """Move a factor along a straight line."""
        factors = self._factor(base_point)
        with np.errstate(all="ignore"):
            return square(factors + lift(tangent_vec, factors))

    @checked
    def log(self, point: Array, base_point: Array) -> Array:
        """Towards the nearest factor of `point`."""
        factors = self._factor(base_point)
        return square_change(displacement(point, base_point, factors), factors)

    @checked
    def squared_dist(self, a: Array, b: Array) -> Array:
        """tr(a + b − 2(a^½·b·a^½)^½), without the cancellation."""
        moves = displacement(a, b, self._factor(b))
        return namespace(a).einsum("...ij,...ij", moves, moves)

    @checked
    def geodesic(self, a: Array, b: Array, t: Array) -> Array:
        """The straight line between the nearest factors."""
        factors = self._factor(a)
        return square(factors + t[..., None, None] * displacement(b, a, factors))

    @checked
    def chart(self, base_point: Array) -> Chart:
        """Coordinates are those of `BuresWasserstein` within the range, then the factor's change across it."""
        return _RangeChart(self, base_point, validate=False)

    def working_chart(self, base_point: Array) -> WorkingChart:
        """Rows are the displacements of a factor."""
        return _FactorChart(self, base_point)

    @checked
    def riemannian_gradient(self, gradient: Array, base_point: Array) -> Array:
        """2(G·Σ + Σ·G), for the symmetric part G of the gradient."""
        return 4 * symmetric_part(symmetric_part(gradient) @ base_point)

    @checked
    def log_volume_element(self, points: Array) -> Array:
        """That of `BuresWasserstein` within the range, less ½·Σ log(2λi) for each direction across it."""
        values, across = eigenvalues(square(self._factor(points).mT)), self.manifold.n - self.manifold.rank
        return -0.5 * ((np.log(4 * values) + across * np.log(2 * values)).sum(axis=-1) + log_pair_sums(2 * values))

    @checked
    def parallel_transport(self, v: Array, base_point: Array, end_point: Array) -> Array:
        """The factor's change turns only as much as keeps it horizontal. That equation is solved numerically."""
        factors = self._factor(base_point)
        parts = np.broadcast_arrays(factors, displacement(end_point, base_point, factors), lift(v, factors))
        states = np.stack(parts, axis=-3)
        shape, sizes = states.shape[-3:], abs(states).max(axis=(-2, -1), keepdims=True)[..., [0, 0, 2], :, :] + 1e-300

        def rate(rows: Array) -> Array:
            there, route, change = rows.reshape(-1, *shape).swapaxes(0, 1)
            (values, axes), twist = spectral.eigh(square(there.mT)), change.mT @ route
            turn = axes @ (twist - twist.mT) @ axes.mT / (values[:, None] + values[..., None])
            return np.stack([route, 0 * route, there @ axes.mT @ turn @ axes], axis=1).reshape(rows.shape)

        rows = flow(rate, (states / sizes).reshape(-1, math.prod(shape)), lambda _, errors: abs(errors).max(axis=-1))
        ends = sizes * rows.reshape(states.shape)
        return square_change(ends[..., 2, :, :], ends[..., 0, :, :])

    @checked
    def curvature(self, u: Array, v: Array, w: Array, base_point: Array) -> Array:
        """O'Neill's formula, for the flat space of factors divided by the orthogonal group."""
        factors = self._factor(base_point)
        x, y, z = (lift(vector, factors) for vector in (u, v, w))
        values, axes = spectral.eigh(square(factors.mT))

        def term(a: Array, b: Array, c: Array) -> Array:
            twist = axes @ (b.mT @ c - c.mT @ b) @ axes.mT / (values[..., None] + values[..., None, :])
            return a @ axes.mT @ twist @ axes

        return square_change(term(x, y, z) + term(y, z, x) - 2 * term(z, x, y), factors)

    @checked_mean
    def fit_mean(self, points: Array, weights: Array | None = None, *, init: Any = None, **search: Any) -> MeanResult:
        """The search runs among the factors, so that each sample is factored once.

        Args:
            **search: `tol` and `max_iter`. All arguments are those of `RiemannianMetric.fit_mean`.
        """
        if type(self) is not FixedRankBuresWasserstein:  # its overrides must count
            return find_means(self, points, weights, init, **search)
        start = self.initial_mean(points, or_equal(weights, points)) if init is None else init
        metric = FactorMetric(Factors(self.manifold))
        found = find_means(metric, self._factor(points), weights, self._factor(start), **search)
        return found._replace(mean=square(found.mean))

    def is_global_mean(self, points: Array, weights: Array, found: MeanResult, reach: Array) -> Array:
        """Where the average of the optimal maps stretches no direction, no matrix of any rank has less variance."""
        sure = is_lowest_of_any_rank(self._factor(points), weights, self._factor(found.mean))
        return sure if sure.all() else sure | super().is_global_mean(points, weights, found, reach)


def _orthonormal(columns: Array) -> Array:
    """Those of Gram and Schmidt."""
    axes, triangle = namespace(columns).linalg.qr(columns)
    return axes * (1 - 2 * (constant(triangle).diagonal(0, -2, -1) < 0))[..., None, :]


class _RangeChart(Chart):
    manifold: FixedRankPSD

    @cached_property
    def _pivoted(self) -> Array:
        return factor(self.base_point, self.manifold.rank)

    @cached_property
    def _turn(self) -> Array:
        """It undoes the choice of pivots, which rounding decides among equal variances, as of correlations."""
        probes = probe_generator().normal(size=(self.manifold.n, self.manifold.n))[:, -self.manifold.rank :]
        return _orthonormal(self._pivoted.mT @ like(probes, self._pivoted))

    @cached_property
    def _factors(self) -> Array:
        return self._pivoted @ self._turn

    @cached_property
    def _axes(self) -> tuple[Array, Array, Array]:
        """Orthonormal columns within the range and across it, and the base point in the former."""
        xp, (n, rank) = namespace(self._factors), self._factors.shape[-2:]
        others = like(probe_generator().normal(size=(n, n - rank)), self._factors)
        others = xp.broadcast_to(others, (*self._factors.shape[:-1], n - rank))
        axes = _orthonormal(xp.concat([self._factors, others], axis=-1))
        return axes[..., :rank], axes[..., rank:], square(axes[..., :rank].mT @ self._factors)

    def _change(self, coords: Array) -> Array:
        """That of the factor."""
        (within, across, core), (n, rank) = (like(part, coords) for part in self._axes), self._factors.shape[-2:]
        generator = 2 * bures.weigh(unpack(coords[..., : rank * (rank + 1) // 2]), core, -0.5)
        outward = coords[..., rank * (rank + 1) // 2 :].reshape(*coords.shape[:-1], n - rank, rank)
        return within @ (generator @ (within.mT @ like(self._factors, coords))) + across @ outward

    def _coords(self, changes: Array) -> Array:
        within, across, core = (like(part, changes) for part in self._axes)
        inward = square_change(within.mT @ changes, within.mT @ like(self._factors, changes))
        outward = across.mT @ changes
        parts = [pack(bures.weigh(inward, core, -0.5)), flatten_items(outward, outward.shape[-2:])]
        return namespace(changes).concat(parts, axis=-1)

    @checked
    def to_coords(self, points: Array) -> Array:
        moves = displacement(points, like(self.base_point, points), like(self._pivoted, points))
        return self._coords(moves @ like(self._turn, points))

    @checked
    def from_coords(self, coords: Array) -> Array:
        return square(like(self._factors, coords) + self._change(coords))

    @checked
    def to_tangent(self, coords: Array) -> Array:
        return square_change(self._change(coords), like(self._factors, coords))

    @checked
    def from_tangent(self, tangent_vec: Array) -> Array:
        return self._coords(lift(tangent_vec, like(self._pivoted, tangent_vec)) @ like(self._turn, tangent_vec))

    @checked
    def contains(self, coords: Array) -> Array:
        return eigenvalues(self._factors.mT @ (self._factors + self._change(coords))).min(axis=-1) > 0

    @checked
    def leaves_manifold(self, coords: Array) -> Array:
        """Below full rank, almost every geodesic passes beside the matrices of lower rank, and meets a cut locus."""
        return ~self.unchecked.contains(coords) & (self.manifold.rank == self.manifold.n)

    @checked
    def log_volume_density(self, coords: Array) -> Array:
        """Π (σi + σj) / √((λi + λj)(βi + βj)) over i < j, for the eigenvalues σ of YᵀZ, λ of YᵀY and β of ZᵀZ."""
        start, end = self._factors, self._factors + self._change(coords)
        pairs = (start, end), (start, start), (end, end)
        mixed, first, second = (log_pair_sums(abs(eigenvalues(a.mT @ b))) for a, b in pairs)
        return mixed - 0.5 * (first + second)


class _FactorChart(WorkingChart):
    def __init__(self, metric: FixedRankBuresWasserstein, base_point: Array) -> None:
        super().__init__(metric, base_point)
        self._factors = factor(base_point, metric.manifold.rank)

    def to_coords(self, points: Array) -> Array:
        return flatten_items(displacement(points, self.base_point, self._factors), self._factors.shape[-2:])

    def from_coords(self, coords: Array) -> Array:
        return square(self._factors + coords.reshape(coords.shape[:-1] + self._factors.shape[-2:]))
