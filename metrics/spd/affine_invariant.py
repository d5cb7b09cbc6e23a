"""The affine-invariant metric on positive-definite matrices."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from geodesica._arrays import namespace
from geodesica._formulas import spectral
from geodesica._formulas.matrices import cholesky, congruence, pack, polar_factor, symmetric_part, unpack, whitener
from geodesica._formulas.special import log_sinhc
from geodesica._kernels.linalg.sums import weighted_sum
from geodesica._kernels.runtime.threads import serial_blas_from, spans
from geodesica._kernels.spd.moments import moments
from geodesica._kernels.spd.neighbours import packed_logs
from geodesica._kernels.spd.spectral import arithmetic_harmonic_mean, checked_squared_distance, eigenvalues
from geodesica._typing import Array
from geodesica.manifolds import HPD, SPD, checked
from geodesica.manifolds.arrays import positive_number
from geodesica.manifolds.spd import rank_margin
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.frame import Linear, MovingFrame
from geodesica.metrics.core.means.samples import checked_mean
from geodesica.metrics.core.means.search import MeanResult, find_means
from geodesica.metrics.core.means.steps import newton_step
from geodesica.metrics.core.means.subsample import subsample
from geodesica.metrics.core.metric import OVERFLOW, RiemannianMetric
from geodesica.metrics.core.pairwise import pairwise_by_rows
from geodesica.metrics.core.variants import is_for, refuse_subclass
from geodesica.metrics.core.working_chart import Moments, WorkingChart

_FEW, _MANY = 16, 2**14
_LARGE = 64  # rows, from which the inverses cost a small part of the pass that they save


class AffineInvariant(RiemannianMetric):
    """The affine-invariant Riemannian metric (AIRM) on SPD matrices: ⟨U, V⟩ = scale·tr(Σ⁻¹UΣ⁻¹V) at Σ.

    Distances do not change under Σ ↦ AΣAᵀ or Σ ↦ Σ⁻¹. The mean is the geometric, or Karcher, mean of the matrices.

    Args:
        spd: `SPD(n)`, or `HPD(n)`, on which it gives a `HermitianAffineInvariant`.
        scale: A factor on squared distances. 0.5 gives the Fisher metric of zero-mean normal distributions. Geodesics
            and means do not depend on it.

    References:
        Pennec, Fillard and Ayache (2006). A Riemannian framework for tensor computing. International Journal of
        Computer Vision 66(1).

        Lenglet, Rousson, Deriche and Faugeras (2004). Statistics on multivariate normal distributions. INRIA RR-5242.

    Examples:
        >>> import numpy as np
        >>> from geodesica.manifolds import SPD
        >>> from geodesica.metrics import AffineInvariant
        >>> covariance = np.array([[2, 1], [1, 3]])
        >>> mean = AffineInvariant(SPD(2)).mean([covariance, np.linalg.inv(covariance)])
        >>> bool(np.allclose(mean, np.eye(2)))
        True
    """

    injectivity_radius, is_symmetric_space = math.inf, True

    def __new__(cls, *given: Any, **named: Any) -> Any:
        if cls is AffineInvariant and is_for(HPD, given, named):
            from geodesica.metrics.spd.hermitian import HermitianAffineInvariant

            return HermitianAffineInvariant(*given, **named)
        return super().__new__(cls)

    def __init__(self, spd: SPD, scale: float = 1) -> None:
        refuse_subclass(self, spd, HPD, "HermitianAffineInvariant")
        super().__init__(self.require(spd, SPD, "SPD(n) or HPD(n)"))
        self.scale = positive_number(scale, "scale")

    @property
    def curvature_bounds(self) -> tuple[float, float]:  # type: ignore[override]
        """From −1/(2·scale) to 0."""
        return -0.5 / self.scale, 0.0

    @checked
    def inner_product(self, u: Array, v: Array, base_point: Array) -> Array:
        """scale·tr(Σ⁻¹uΣ⁻¹v)."""
        white = _whiten(base_point, u) if v is u else _whiten(base_point, u, v)
        return self.scale * namespace(u).einsum("...ij,...ij", white[0], white[-1])

    @checked(failure=OVERFLOW)
    def exp(self, tangent_vec: Array, base_point: Array) -> Array:
        """Σ^½·exp(Σ^-½·tangent_vec·Σ^-½)·Σ^½."""
        return spectral.exp_map(tangent_vec, base_point)

    @checked
    def log(self, point: Array, base_point: Array) -> Array:
        """Σ^½·log(Σ^-½·point·Σ^-½)·Σ^½."""
        return spectral.log_map(point, base_point)

    def _one_pair(self, a: ArrayLike, b: ArrayLike) -> np.float64 | None:
        manifold = self.manifold
        if type(manifold) is not SPD or not (_is_one_matrix(a, manifold) and _is_one_matrix(b, manifold)):
            return None
        square = checked_squared_distance(a, b, rank_margin(a.dtype, manifold.n), manifold.tolerance)
        return None if math.isnan(square) else np.float64(self.scale * square)

    @checked(fused=_one_pair)
    def squared_dist(self, a: Array, b: Array) -> Array:
        """scale·Σ log²λ over the eigenvalues of a⁻¹b."""
        return self.scale * spectral.squared_distance(a, b)

    @checked
    def pairwise_dist(self, X: Array, Y: Array | None = None) -> Array:
        """Each row factors its matrix once."""
        return pairwise_by_rows(self.unchecked.squared_dist, X, Y)

    @checked
    def geodesic(self, a: Array, b: Array, t: Array) -> Array:
        """a^½·(a^-½·b·a^-½)^t·a^½."""
        return spectral.power(b, a, t)

    @checked
    def chart(self, base_point: Array) -> Chart:
        """Coordinates are the upper triangle of √scale·log(Σ^-½·X·Σ^-½), row by row, off-diagonal entries times √2."""
        return _SymmetricRootChart(self, base_point, validate=False)

    def working_chart(self, base_point: Array) -> WorkingChart:
        """The same with the Cholesky factor in place of Σ^½."""
        return _CholeskyChart(self, base_point)

    def moving_frame(self, base_point: Array) -> MovingFrame:
        """A factor of the matrix is carried along, so that no step needs a decomposition."""
        if type(self.manifold) is not SPD:
            return super().moving_frame(base_point)
        return _FactorFrame(self, base_point, np.linalg.cholesky(base_point), math.inf)

    @checked
    def riemannian_gradient(self, gradient: Array, base_point: Array) -> Array:
        """Σ·G·Σ/scale, for the symmetric part G of the gradient."""
        return _scaled(symmetric_part(base_point @ gradient @ base_point), 1 / self.scale)

    @checked
    def log_volume_element(self, points: Array) -> Array:
        """−½(n + 1)·log det, plus a constant for the scale."""
        log_determinants = np.linalg.slogdet(points).logabsdet
        return 0.5 * (self.manifold.dim * math.log(self.scale) - (points.shape[-1] + 1) * log_determinants)

    @checked
    def parallel_transport(self, v: Array, base_point: Array, end_point: Array) -> Array:
        """E·v·Eᵀ with E = (end_point·base_point⁻¹)^½."""
        carry = cholesky(base_point) @ spectral.white_root(end_point, base_point)
        return congruence(carry, _whiten(base_point, v)[0])

    @checked
    def translate(self, points: Array, base_point: Array, end_point: Array) -> Array:
        """The congruence that transports vectors moves points too."""
        return self.unchecked.parallel_transport(points, base_point, end_point)

    @checked
    def curvature(self, u: Array, v: Array, w: Array, base_point: Array) -> Array:
        """−¼[[u, v], w], once whitened."""
        (u, v, w), factor = _whiten(base_point, u, v, w), np.linalg.cholesky(base_point)
        return -0.5 * symmetric_part(factor @ (u @ v - v @ u) @ w @ factor.mT)

    @checked
    def ricci(self, u: Array, v: Array, base_point: Array) -> Array:
        """−¼(n·tr uv − tr u·tr v), once whitened."""
        u, v = _whiten(base_point, u, v)
        traces = np.einsum("...ii", u) * np.einsum("...ii", v)
        return -0.25 * (base_point.shape[-1] * np.einsum("...ij,...ij", u, v) - traces)

    @checked
    def scalar_curvature(self, base_point: Array) -> Array:
        """−n(n − 1)(n + 2)/(8·scale)."""
        n = base_point.shape[-1]
        return np.full(base_point.shape[:-2], -n * (n - 1) * (n + 2) / (8 * self.scale))

    @checked_mean
    def fit_mean(self, points: Array, weights: Array | None = None, **search: Any) -> MeanResult:
        """The general search, with BLAS kept off the cores that the kernels use.

        Args:
            **search: `init`, `tol` and `max_iter`. All arguments are those of `RiemannianMetric.fit_mean`.
        """
        with serial_blas_from(points.shape[-1]):
            return find_means(self, points, weights, **search)

    def initial_mean(self, points: Array, weights: Array) -> Array:
        """The average or, among many samples, one step on from that of a sixteenth of them.

        Large matrices start midway between their arithmetic and harmonic means.
        """
        if points.shape[-1] >= _LARGE and _FEW <= len(points) < _MANY:
            start = arithmetic_harmonic_mean(points, weights)
            if self.manifold.belongs(start).all():
                return start
        if len(points) < _MANY:
            return symmetric_part(weighted_sum(points, weights))
        few, shares = subsample(points, weights, min(len(points) // 16, 2**16))
        chart = _CholeskyChart(self, symmetric_part(weighted_sum(few, shares)))
        there = chart.moments(few, shares)
        gradient_norm = np.linalg.norm(there.mean, axis=1)
        return chart.step(newton_step(there, gradient_norm, 1e-3 * gradient_norm, None)[0])


def _whiten(base: Array, *vectors: Array) -> list[Array]:
    inverse = whitener(base)
    return [congruence(inverse, vector) for vector in vectors]


def _is_one_matrix(array: ArrayLike, manifold: SPD) -> TypeGuard[Array]:
    return type(array) is np.ndarray and array.shape == manifold.point_shape and array.dtype == np.float64


def _scaled(array: Array, factor: float) -> Array:
    return array if factor == 1 else factor * array


class _CholeskyChart(WorkingChart):
    metric: AffineInvariant
    has_smooth_axes = True

    def __init__(self, metric: AffineInvariant, base_point: Array) -> None:
        super().__init__(metric, base_point)
        self._unit = math.sqrt(metric.scale)
        self.rounding, self.temporaries = 1e-15 * self._unit, 3 if base_point.shape[-1] == 3 else 6

    def to_coords(self, points: Array) -> Array:
        return _scaled(spectral.packed_log(points, self.base_point), self._unit)

    def from_coords(self, coords: Array) -> Array:
        return spectral.white_exp(unpack(_scaled(coords, 1 / self._unit)), self.base_point)

    def to_tangent(self, coords: Array) -> Array:
        return congruence(cholesky(self.base_point), unpack(coords / self._unit))

    def from_tangent(self, tangent_vec: Array) -> Array:
        return self._unit * pack(_whiten(self.base_point, tangent_vec)[0])

    def moments(self, points: Array, weights: Array) -> Moments:
        variance, mean, hessian = moments(points, weights, self.base_point.reshape(-1, *points.shape[2:]))
        return Moments(_scaled(variance, self.metric.scale), _scaled(mean, self._unit), hessian)

    def neighbour_coords(self, points: Array, neighbours: Array) -> tuple[Array, Array]:
        if points.shape[-1] != 3:
            return super().neighbour_coords(points, neighbours)
        logs, squares = packed_logs(points, neighbours, self.base_point)
        return _scaled(logs, self._unit), _scaled(squares, self.metric.scale)


class _SymmetricRootChart(Chart):
    metric: AffineInvariant

    @cached_property
    def _polar(self) -> tuple[Array, Array]:
        """Σ^½ and the rotation Q in L = Σ^½·Q. Whitening by the triangular L, then turning by Q, is more accurate."""
        with serial_blas_from(self.base_point.shape[-1]):
            factor = cholesky(self.base_point)
            turn = polar_factor(factor)
            return factor @ turn.mT, turn

    def _white(self, coords: Array) -> Array:
        return unpack(_scaled(coords, self.metric.scale**-0.5))

    @checked
    def to_coords(self, points: Array) -> Array:
        return spectral.packed_log(points, self.base_point, self.metric.scale**0.25 * self._polar[1])

    @checked
    def from_coords(self, coords: Array) -> Array:
        return spectral.white_exp(self._white(coords), self.base_point, self._polar[0])

    @checked
    def to_tangent(self, coords: Array) -> Array:
        return congruence(self._polar[0], self._white(coords))

    @checked
    def from_tangent(self, tangent_vec: Array) -> Array:
        return self.metric.scale**0.5 * pack(congruence(self._polar[1], _whiten(self.base_point, tangent_vec)[0]))

    @checked
    def log_volume_density(self, coords: Array) -> Array:
        """Σ log(sinh δ / δ) over the half differences δ of the eigenvalues."""
        values = eigenvalues(self._white(coords))
        total = self.constant(0.0, coords)
        if values.size <= 128:  # for so few, the loop costs more than taking each pair twice
            return total + 0.5 * log_sinhc(0.5 * (values[..., None] - values[..., None, :])).sum(axis=(-2, -1))
        for i in range(1, values.shape[-1]):
            total += log_sinhc(0.5 * (values[..., :i] - values[..., i, None])).sum(axis=-1)
        return total

    def hessian(self, coords: ArrayLike, weights: ArrayLike | None = None) -> Array:
        """In the eigenbasis of a sample's logarithm, entry (i, j) is scaled by δ·coth δ."""
        rows, shares = self.weighted_coords(coords, weights)
        hessian = shares.sum() * np.eye(self.dim)
        i, j = np.triu_indices(self.base_point.shape[-1], 1)
        for run in spans(len(rows), 1_000_000 // self.dim**2):
            values, vectors = np.linalg.eigh(self._white(rows[run]))
            halves = np.maximum(0.5 * (values[:, j] - values[:, i]), 1e-100)
            excess = shares[run, None] * (halves / np.tanh(halves) - 1)
            outer = vectors.mT[:, i, :, None] * vectors.mT[:, j, None, :]
            shears = pack(outer + outer.mT).reshape(-1, self.dim)
            hessian += (shears.T * (0.5 * excess.ravel())) @ shears
        return hessian


class _FactorFrame(MovingFrame):
    """At F·Fᵀ, the row W stands for F·W·Fᵀ/√scale. A step takes F to F·exp(W/2), which is parallel transport."""

    metric: AffineInvariant

    def __init__(self, metric: AffineInvariant, point: Array, factor: Array, unchecked: float) -> None:
        super().__init__(metric, point)
        self._factor, self._unchecked, self.radius = factor, unchecked, math.sqrt(metric.scale)

    def slopes(self, gradient: Array) -> Array:
        white = self._factor.mT @ gradient @ self._factor
        white = white + white.mT
        white *= 0.5 / self.radius
        return white.ravel()

    def tangent(self, row: Array) -> Array:
        return _scaled(self._factor @ row.reshape(self.point.shape) @ self._factor.mT, 1 / self.radius)

    def moved(self, row: Array) -> MovingFrame | None:
        if not (length := self.length(row) / self.radius) < 100 * math.sqrt(row.size):
            return None
        squarings = max(math.frexp(length)[1], 0)
        change = row.reshape(self.point.shape) * (0.5 ** (squarings + 1) / self.radius)  # the exponential, less I
        if length > 0.02:
            change = change + 0.5 * (change @ change)
        for _ in range(squarings):
            change = 2 * change + change @ change
        factor = self._factor + self._factor @ change
        point = factor @ factor.mT
        if self._unchecked + length < 0.3:  # too short a way to use up the margin of the last check
            return _FactorFrame(self.metric, point, factor, self._unchecked + length)
        is_valid = np.isfinite(spectral.asymmetry(point, 2 * rank_margin(point.dtype, point.shape[-1]))).all()
        return _FactorFrame(self.metric, point, factor, 0.0) if is_valid else None

    def bend(self, gradient: Array) -> Linear:
        half = self.slopes(gradient).reshape(self.point.shape) * (0.5 / self.radius)

        def times(row: Array) -> Array:
            product = row.reshape(half.shape) @ half
            return (product + product.mT).ravel()

        return times

    def axes(self) -> Iterator[tuple[Array, Array]]:
        leading, dim = self.point.shape[:-2], self.metric.manifold.dim
        for k in range(count := math.prod(leading) * dim):
            row = unpack(np.eye(1, count, k).reshape(*leading, dim)).ravel()
            yield row, row
