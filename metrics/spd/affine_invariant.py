"""The affine-invariant metric on positive-definite matrices."""

import math
from functools import cached_property
from typing import TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.linalg.packing import pack, symmetric_part, unpack
from geodesica._kernels.linalg.products import congruence
from geodesica._kernels.linalg.sums import weighted_sum
from geodesica._kernels.runtime.threads import serial_blas_from, spans
from geodesica._kernels.spd import moments as spd_moments
from geodesica._kernels.spd import spectral
from geodesica._typing import Array
from geodesica.manifolds import SPD
from geodesica.manifolds.arrays import positive_number, require_finite
from geodesica.manifolds.spd import rank_margin
from geodesica.metrics.core.chart import Chart, Hessian
from geodesica.metrics.core.means.search import MeanResult, find_means
from geodesica.metrics.core.means.variance import (
    Departure,
    Expansion,
    Symmetry,
    VarianceModel,
    newton_expansion,
    subsample,
)
from geodesica.metrics.core.metric import RiemannianMetric
from geodesica.metrics.core.neighbours import NeighbourModel, WhitenedNeighbours
from geodesica.metrics.core.pairwise import pairwise_by_rows
from geodesica.metrics.core.special import log_sinhc
from geodesica.metrics.numerical.rows import OVERFLOW

_MANY = 2**14


class AffineInvariant(RiemannianMetric):
    """⟨U, V⟩ = scale·tr(Σ⁻¹UΣ⁻¹V) at Σ. Distances do not change under Σ ↦ AΣAᵀ or Σ ↦ Σ⁻¹.

    `scale=0.5` gives the Fisher metric of zero-mean normal laws. Geodesics and means do not depend on the scale.
    """

    _fixed = ("manifold", "scale")

    def __init__(self, spd: SPD, scale: float = 1) -> None:
        super().__init__(self._require(spd, SPD, "SPD(n)"))
        self.scale = positive_number(scale, "scale")

    def inner_product(self, u: ArrayLike, v: ArrayLike, base_point: ArrayLike) -> Array:
        """scale·tr(Σ⁻¹uΣ⁻¹v)."""
        base, first, second = self._tangents(base_point, u=u, v=v)
        white = _whiten(base, first) if second is first else _whiten(base, first, second)
        return self.scale * np.einsum("...ij,...ij", white[0], white[-1])

    def exp(self, tangent_vec: ArrayLike, base_point: ArrayLike) -> Array:
        """Σ^½·exp(Σ^-½·tangent_vec·Σ^-½)·Σ^½."""
        base = self.manifold.validate(base_point, "base_point")
        points = spectral.exp_map(self.manifold.validate_tangent(tangent_vec, base), base)
        return require_finite(points, self.manifold.point_shape, "tangent_vec", OVERFLOW)

    def log(self, point: ArrayLike, base_point: ArrayLike) -> Array:
        """Σ^½·log(Σ^-½·point·Σ^-½)·Σ^½."""
        return spectral.log_map(
            self.manifold.validate(point, "point"), self.manifold.validate(base_point, "base_point")
        )

    def squared_dist(self, a: ArrayLike, b: ArrayLike) -> Array:
        """scale·Σ log²λ over the eigenvalues of a⁻¹b."""
        manifold = self.manifold
        if type(manifold) is SPD and _is_one_matrix(a, manifold) and _is_one_matrix(b, manifold):
            square = spectral.checked_squared_distance(a, b, rank_margin(a, manifold.n), manifold.tolerance)
            if not math.isnan(square):
                return np.float64(self.scale * square)  # type: ignore[return-value]
        return super().squared_dist(a, b)

    def chart(self, base_point: ArrayLike) -> Chart:
        """Coordinates are the upper triangle of √scale·log(Σ^-½·X·Σ^-½), row by row, off-diagonal entries times √2."""
        return _WhitenedChart(self, base_point)

    def log_volume_element(self, points: ArrayLike) -> Array:
        """−½(n + 1)·log det, plus a constant for the scale."""
        log_determinants = np.linalg.slogdet(self.manifold.validate(points)).logabsdet
        return 0.5 * (self.manifold.dim * math.log(self.scale) - (self.manifold.point_shape[0] + 1) * log_determinants)

    def _try_exp(self, vectors: Array, bases: Array) -> Array:
        return spectral.exp_map(vectors, bases)

    def _squared_dist(self, a: Array, b: Array) -> Array:
        return self.scale * spectral.squared_distance(a, b)

    def _pairwise_dist(self, X: Array, Y: Array | None) -> Array:
        return pairwise_by_rows(self._squared_dist, X, Y)

    def _geodesic(self, a: Array, b: Array, t: Array) -> Array:
        logs, rows = spectral.log_spectrum(b, a, ambient=True)
        return symmetric_part(rows.mT @ (np.exp(t[..., None] * logs)[..., None] * rows))

    def _neighbour_model(self) -> NeighbourModel:
        return WhitenedNeighbours(self, self.scale)

    def _transport(self, v: Array, base: Array, end: Array) -> Array:
        """E·v·Eᵀ with E = (end·base⁻¹)^½."""
        logs, rows = spectral.log_spectrum(end, base)
        carry = np.linalg.cholesky(base) @ rows.mT @ (np.exp(0.5 * logs)[..., None] * rows)
        return congruence(carry, _whiten(base, v)[0])

    def _curvature(self, u: Array, v: Array, w: Array, base: Array) -> Array:
        """−¼[[u, v], w], once whitened."""
        (u, v, w), factor = _whiten(base, u, v, w), np.linalg.cholesky(base)
        return -0.5 * symmetric_part(factor @ (u @ v - v @ u) @ w @ factor.mT)

    def _ricci(self, u: Array, v: Array, base: Array) -> Array:
        u, v = _whiten(base, u, v)
        traces = np.einsum("...ii", u) * np.einsum("...ii", v)
        return np.asarray(-0.25 * (base.shape[-1] * np.einsum("...ij,...ij", u, v) - traces))

    def _scalar_curvature(self, base: Array) -> Array:
        n = base.shape[-1]
        return np.full(base.shape[:-2], -n * (n - 1) * (n + 2) / (8 * self.scale))

    def _find_means(self, points: Array, weights: Array, start: Array | None, tol: float, max_iter: int) -> MeanResult:
        with serial_blas_from(points.shape[-1]):
            return find_means(_NewtonModel(self), points, weights, start, tol, max_iter)


def _symmetry(scale: float) -> Symmetry:
    """Sectional curvatures lie between −1/(2·scale) and 0."""
    return Symmetry(0.5 / scale)


def _whiten(base: Array, *vectors: Array) -> list[Array]:
    whitener = np.linalg.inv(np.linalg.cholesky(base))
    return [congruence(whitener, vector) for vector in vectors]


def _is_one_matrix(array: ArrayLike, manifold: SPD) -> TypeGuard[Array]:
    return type(array) is np.ndarray and array.shape == manifold.point_shape and array.dtype == np.float64


class _WhitenedChart(Chart):
    metric: AffineInvariant

    def __init__(self, metric: AffineInvariant, base_point: ArrayLike) -> None:
        super().__init__(metric, base_point)
        self._symmetry = _symmetry(metric.scale)

    @cached_property
    def _polar(self) -> tuple[Array, Array]:
        """Σ^½ and the rotation Q in L = Σ^½·Q. Whitening by the triangular L, then turning by Q, is more accurate."""
        with serial_blas_from(self.base_point.shape[-1]):
            factor = np.linalg.cholesky(self.base_point)
            left, _, right = np.linalg.svd(factor)
            turn = left @ right
            return factor @ turn.mT, turn

    def _white(self, coords: Array) -> Array:
        return unpack(coords if self.metric.scale == 1 else coords / math.sqrt(self.metric.scale))

    def _to_coords(self, points: Array) -> Array:
        return spectral.packed_log(points, self.base_point, self.metric.scale**0.25 * self._polar[1])

    def _from_coords(self, coords: Array) -> Array:
        return spectral.white_exp(self._white(coords), self.base_point, self._polar[0])

    def _to_tangent(self, coords: Array) -> Array:
        return congruence(self._polar[0], self._white(coords))

    def _from_tangent(self, vectors: Array) -> Array:
        return math.sqrt(self.metric.scale) * pack(congruence(self._polar[1], _whiten(self.base_point, vectors)[0]))

    def _contains(self, coords: Array) -> Array:
        return self._constant(True, coords)

    def _log_volume_density(self, coords: Array) -> Array:
        """Σ log(sinh δ / δ) over the half differences δ of the eigenvalues."""
        values = spectral.eigenvalues(self._white(coords))
        total = self._constant(0.0, coords)
        if values.size <= 128:  # for so few, the loop costs more than taking each pair twice
            return total + 0.5 * log_sinhc(0.5 * (values[..., None] - values[..., None, :])).sum(axis=(-2, -1))
        for i in range(1, values.shape[-1]):
            total += log_sinhc(0.5 * (values[..., :i] - values[..., i, None])).sum(axis=-1)
        return total

    def _hessian(self, coords: Array, weights: Array) -> Array:
        """In the eigenbasis of a sample's logarithm, entry (i, j) is scaled by δ·coth δ."""
        hessian = weights.sum() * np.eye(self.dim)
        i, j = np.triu_indices(self.base_point.shape[-1], 1)
        for run in spans(len(coords), 1_000_000 // self.dim**2):
            values, vectors = np.linalg.eigh(self._white(coords[run]))
            halves = np.maximum(0.5 * (values[:, j] - values[:, i]), 1e-100)
            excess = weights[run, None] * (halves / np.tanh(halves) - 1)
            outer = vectors.mT[:, i, :, None] * vectors.mT[:, j, None, :]
            shears = pack(outer + outer.mT).reshape(-1, self.dim)
            hessian += (shears.T * (0.5 * excess.ravel())) @ shears
        return hessian

    def _moments(
        self, points: Array, weights: Array, with_hessian: bool = False
    ) -> tuple[float, Array, Hessian | None]:
        """From the mean's own kernel, whose frame is this chart's but for a turn."""
        if len(self.base_point) != 3 and not with_hessian:
            return super()._moments(points, weights)
        total, turn = weights.sum(), self._polar[1]
        squares, logs, found = spd_moments.moments(points[:, None], weights[:, None], self.base_point[None])

        def turned(rows: Array, by: Array) -> Array:
            return pack(by @ unpack(rows) @ by.T)

        def times(rows: Array) -> Array:
            own = turned(rows, turn.T)
            return turned(found(own) if callable(found) else own @ found[0], turn) + (total - 1) * rows

        hessian = times if callable(found) else times(np.eye(self.dim))
        return self.metric.scale * squares[0], math.sqrt(self.metric.scale) * turned(logs[0], turn), hessian


class _NewtonModel(VarianceModel):
    """Newton steps with the exact Hessian, in the frame whitened by the base's Cholesky factor."""

    metric: AffineInvariant

    def __init__(self, metric: AffineInvariant) -> None:
        super().__init__(metric)
        self.least_gradient_norm = 1e-15 * math.sqrt(metric.scale)

    def start(self, points: Array, weights: Array) -> Array:
        """The average or, among many samples, one step on from that of a sixteenth of them."""
        many = len(points) >= _MANY
        if many:
            points, weights = subsample(points, weights, min(len(points) // 16, 2**16))
        average = symmetric_part(weighted_sum(points, weights))
        if not many:
            return average
        there = self.expand(points, weights, average, None)
        closer = self.advance(there.step(1e-3 * there.gradient_norm), average)
        return closer if self.metric.manifold.belongs(closer).all() else average

    def expand(self, points: Array, weights: Array, bases: Array, departure: Departure | None) -> Expansion:
        variance, mean_log, hessian = spd_moments.moments(points, weights, bases)
        scale = self.metric.scale
        return newton_expansion(scale * variance, math.sqrt(scale) * mean_log, hessian, symmetry=_symmetry(scale))

    def advance(self, steps: Array, bases: Array) -> Array:
        return spectral.white_exp(unpack(steps / math.sqrt(self.metric.scale)), bases)

    def may_be_local(self, points: Array, weights: Array, bases: Array, variance: Array, reach: Array) -> Array:
        return np.zeros(len(bases), bool)
