"""The Bures–Wasserstein metric on positive-definite matrices."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.linalg.packing import pack, symmetric_part, unpack
from geodesica._kernels.linalg.sums import residual_sums, select, weighted_sum
from geodesica._kernels.runtime.threads import serial_blas_from, spans
from geodesica._kernels.spd import bures, bures_transport, spectral
from geodesica._kernels.spd.bures import Eigenframe, eigenframe
from geodesica._typing import Array
from geodesica.manifolds import SPD
from geodesica.manifolds.arrays import require_finite
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.means.search import MeanResult, find_means
from geodesica.metrics.core.means.variance import Departure, Expansion, VarianceModel, secant_curvature
from geodesica.metrics.core.metric import RiemannianMetric
from geodesica.metrics.core.pairwise import pairwise_by_rows
from geodesica.metrics.numerical.rows import OVERFLOW


class BuresWasserstein(RiemannianMetric):
    """The 2-Wasserstein distance between centred normal laws: dist² = tr(A + B − 2(A^½·B·A^½)^½).

    At Σ, ⟨U, V⟩ = ½·tr(L·U), where L·Σ + Σ·L = V, and exp(V) = (I + L)·Σ·(I + L). Its curvature is non-negative, and it
    is incomplete: a geodesic reaches a singular matrix where I + L does. `exp` carries on from there, back into the
    cone, but `log` no longer undoes it. `chart(Σ).contains` tells the two sides apart.
    """

    def __init__(self, spd: SPD) -> None:
        super().__init__(self._require(spd, SPD, "SPD(n)"))

    def inner_product(self, u: ArrayLike, v: ArrayLike, base_point: ArrayLike) -> Array:
        """½·tr(L·u), where L·Σ + Σ·L = v."""
        base, first, second = self._tangents(base_point, u=u, v=v)
        frame = eigenframe(base)
        left = frame.enter(first)
        return np.einsum("...ij,...ij", left * (0.5 / frame.sums), left if second is first else frame.enter(second))

    def exp(self, tangent_vec: ArrayLike, base_point: ArrayLike) -> Array:
        """(I + L)·Σ·(I + L), where L·Σ + Σ·L = tangent_vec."""
        base, vectors = self._tangents(base_point, tangent_vec=tangent_vec)
        return require_finite(bures.exp_map(vectors, base), self.manifold.point_shape, "tangent_vec", OVERFLOW)

    def log(self, point: ArrayLike, base_point: ArrayLike) -> Array:
        """The vector for which I + L is the optimal map between the two normal laws."""
        return bures.log_map(self.manifold.validate(point, "point"), self.manifold.validate(base_point, "base_point"))

    def chart(self, base_point: ArrayLike) -> Chart:
        """Coordinates are the packed `log`, with entry (i, j) in Σ's eigenbasis divided by √(2λi + 2λj)."""
        return _LyapunovChart(self, base_point)

    def log_volume_element(self, points: ArrayLike) -> Array:
        """−½·Σ log(4λi) − ½·Σ log(2λi + 2λj) over i < j."""
        values = eigenframe(self.manifold.validate(points)).values
        return -0.5 * (np.log(4 * values).sum(axis=-1) + _log_pair_sums(2 * values))

    def _squared_dist(self, a: Array, b: Array) -> Array:
        return bures.squared_distance(a, b)

    def _geodesic(self, a: Array, b: Array, t: Array) -> Array:
        frame = eigenframe(a)
        return bures.displace(t[..., None, None] * bures.lifts(b, frame), frame)

    def _pairwise_dist(self, X: Array, Y: Array | None) -> Array:
        return pairwise_by_rows(self._squared_dist, X, Y)

    def _transport(self, v: Array, base: Array, end: Array) -> Array:
        return bures_transport.transport(v, base, end)

    def _find_means(self, points: Array, weights: Array, start: Array | None, tol: float, max_iter: int) -> MeanResult:
        with serial_blas_from(points.shape[-1]):
            return find_means(_BarycentreModel(self), points, weights, start, tol, max_iter)

    def _curvature(self, u: Array, v: Array, w: Array, base: Array) -> Array:
        """O'Neill's formula, for the flat space of square roots divided by the orthogonal group."""
        frame = eigenframe(base)
        x, y, z = (frame.enter(vector) / frame.sums for vector in (u, v, w))
        weights = _twist_weights(frame)

        def term(a: Array, b: Array, c: Array) -> Array:
            return _commutator(a, weights * _commutator(b, c))

        return frame.leave(term(x, y, z) + term(y, z, x) - 2 * term(z, x, y))

    def _ricci(self, u: Array, v: Array, base: Array) -> Array:
        frame = eigenframe(base)
        x, y = frame.enter(u) / frame.sums, frame.enter(v) / frame.sums
        diagonals = np.einsum("...ii,...ij,...jj->...", x, _twist_weights(frame) / frame.sums, y)
        return 3 * ((x * y * _ricci_weights(frame)).sum(axis=(-2, -1)) - diagonals)

    def _scalar_curvature(self, base: Array) -> Array:
        frame = eigenframe(base)
        terms = _ricci_weights(frame) / frame.sums
        return 3 * (terms.sum(axis=(-2, -1)) + np.einsum("...ii", terms))


def _commutator(a: Array, b: Array) -> Array:
    return a @ b - b @ a


def _twist_weights(frame: Eigenframe) -> Array:
    """λi·λj / (λi + λj), off the diagonal: how much entry (i, j) of the commutator of two maps counts as curvature."""
    values = frame.values
    return values[..., :, None] / frame.sums * values[..., None, :] * (1 - spectral.identity(values.shape[-1]))


def _ricci_weights(frame: Eigenframe) -> Array:
    weights = _twist_weights(frame)
    return weights @ (1 / frame.sums) + weights / (2 * frame.values[..., None, :])


def _log_pair_sums(values: Array) -> Array:
    """Σ log(λi + λj) over i < j."""
    total = np.zeros(values.shape[:-1])
    for i in range(1, values.shape[-1]):
        total += np.log(values[..., :i] + values[..., i, None]).sum(axis=-1)
    return total


class _LyapunovChart(Chart):
    @cached_property
    def _eigen(self) -> Eigenframe:
        return eigenframe(self.base_point)

    @cached_property
    def _roots(self) -> Array:
        return np.sqrt(self._eigen.values)[..., None]

    @cached_property
    def _gains(self) -> Array:
        return np.sqrt(2 * self._eigen.sums)

    def _generator(self, coords: Array) -> Array:
        """L, in the eigenbasis."""
        return self._eigen.enter(unpack(coords)) * (2 / self._gains)

    def _to_coords(self, points: Array) -> Array:
        return pack(self._eigen.leave(bures.lifts(points, self._eigen) * (2 * self._roots / self._gains)))

    def _from_coords(self, coords: Array) -> Array:
        return bures.displace(self._roots * self._generator(coords), self._eigen)

    def _to_tangent(self, coords: Array) -> Array:
        return self._eigen.leave(self._eigen.enter(unpack(coords)) * self._gains)

    def _from_tangent(self, vectors: Array) -> Array:
        return pack(self._eigen.leave(self._eigen.enter(vectors) / self._gains))

    def _transport_map(self, coords: Array) -> Array:
        """I + L, in the eigenbasis."""
        return self._generator(coords) + spectral.identity(self.base_point.shape[-1])

    def _contains(self, coords: Array) -> Array:
        return np.isfinite(spectral.asymmetry(self._transport_map(coords), 0.0))

    def _leaves_manifold(self, coords: Array) -> Array:
        """There is no cut locus: a geodesic that leaves the domain has crossed the edge of the cone."""
        return ~self._contains(coords)

    def _log_volume_density(self, coords: Array) -> Array:
        """Π (σi + σj) / √((λi + λj)(βi + βj)) over i < j, for the eigenvalues σ of (I + L)·Σ and β of the point."""
        lifted = self._roots * self._transport_map(coords)
        sigma, beta = (abs(eigenframe(matrix).values) for matrix in (lifted * self._roots.mT, lifted.mT @ lifted))
        return _log_pair_sums(sigma) - 0.5 * (_log_pair_sums(self._eigen.values) + _log_pair_sums(beta))


class _BarycentreModel(VarianceModel):
    """Steps are lifts. The unit step, which applies the mean of the optimal maps, is never too long but often short.

    It is lengthened by the curvature seen along the last step, as in the general model.
    """

    def start(self, points: Array, weights: Array) -> Array:
        return symmetric_part(weighted_sum(points, weights))

    def expand(self, points: Array, weights: Array, bases: Array, departure: Departure | None) -> Expansion:
        frame = eigenframe(bases)
        mean_lift, squares = totals = np.zeros((2, *bases.shape))
        for run in spans(len(points), 1_000_000 // bases.size):
            totals += residual_sums(bures.lifts(points[run], frame), select(weights, run), np.zeros(bases.shape))

        def step(_: Array) -> Array:
            if departure is None:
                return mean_lift
            back = bures.lifts(departure.base, frame)
            bend = secant_curvature(
                departure.gradient_norm, (back**2).sum(axis=(1, 2)), (mean_lift * back).sum(axis=(1, 2))
            )
            return mean_lift / np.clip(bend, 0.01, 1)[:, None, None]

        return Expansion(squares.sum(axis=(1, 2)), np.linalg.norm(mean_lift, axis=(1, 2)), step)

    def advance(self, steps: Array, bases: Array) -> Array:
        return bures.displace(steps, eigenframe(bases))

    def may_be_local(self, points: Array, weights: Array, bases: Array, variance: Array, reach: Array) -> Array:
        """The variance is strictly convex along straight lines."""
        return np.zeros(len(bases), bool)
