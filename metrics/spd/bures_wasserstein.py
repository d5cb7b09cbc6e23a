"""The Bures–Wasserstein metric on positive-definite matrices."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from geodesica._arrays import is_tensor
from geodesica._formulas import bures as formulas
from geodesica._formulas.matrices import pack, symmetric_part, unpack
from geodesica._kernels.linalg.sums import weighted_sum
from geodesica._kernels.runtime.threads import serial_blas_from
from geodesica._kernels.spd import bures, bures_transport, spectral
from geodesica._kernels.spd.bures import Eigenframe, eigenframe
from geodesica._typing import Array
from geodesica.manifolds import SPD, FixedRankPSD, checked
from geodesica.manifolds.arrays import flatten_items
from geodesica.manifolds.checking import bare_form
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.means.samples import checked_mean
from geodesica.metrics.core.means.search import MeanResult, find_means
from geodesica.metrics.core.metric import OVERFLOW, RiemannianMetric
from geodesica.metrics.core.pairwise import pairwise_by_rows
from geodesica.metrics.core.variants import is_for, refuse_subclass
from geodesica.metrics.core.working_chart import WorkingChart


class BuresWasserstein(RiemannianMetric):
    """The Bures–Wasserstein metric: the 2-Wasserstein distance between zero-mean normal distributions.

    dist² = tr(A + B − 2(A^½·B·A^½)^½), and the mean is the Wasserstein barycenter. At Σ, ⟨U, V⟩ = ½·tr(L·U), where L·Σ
    + Σ·L = V, and exp(V) = (I + L)·Σ·(I + L).

    Its curvature is non-negative, and it is incomplete: a geodesic reaches a singular matrix where I + L does. `exp`
    carries on from there, back into the cone, but `log` no longer undoes it. `chart(Σ).contains` tells the two sides
    apart.

    Args:
        spd: `SPD(n)`, or `FixedRankPSD(n, rank)`, on which it gives a `FixedRankBuresWasserstein`.

    References:
        Bhatia, Jain and Lim (2019). On the Bures–Wasserstein distance between positive definite matrices. Expositiones
        Mathematicae 37(2).

        Malagò, Montrucchio and Pistone (2018). Wasserstein Riemannian geometry of Gaussian densities. Information
        Geometry 1.

    Examples:
        >>> import numpy as np
        >>> from geodesica.manifolds import SPD
        >>> from geodesica.metrics import BuresWasserstein
        >>> mean = BuresWasserstein(SPD(2)).mean([np.eye(2), np.diag([9, 25])])
        >>> mean.diagonal().round(6).tolist()  # the standard deviations are averaged
        [4.0, 9.0]
    """

    curvature_bounds = (0.0, math.inf)

    def __new__(cls, *given: Any, **named: Any) -> Any:
        if cls is BuresWasserstein and is_for(FixedRankPSD, given, named):
            from geodesica.metrics.spd.fixed_rank import FixedRankBuresWasserstein

            return FixedRankBuresWasserstein(*given, **named)
        return super().__new__(cls)

    def __init__(self, spd: SPD) -> None:
        refuse_subclass(self, spd, FixedRankPSD, "FixedRankBuresWasserstein")
        super().__init__(self.require(spd, SPD, "SPD(n) or FixedRankPSD(n, rank)"))

    @checked
    def inner_product(self, u: Array, v: Array, base_point: Array) -> Array:
        """½·tr(L·u), where L·Σ + Σ·L = v."""
        return formulas.inner_product(u, v, base_point)

    @checked(failure=OVERFLOW)
    def exp(self, tangent_vec: Array, base_point: Array) -> Array:
        """(I + L)·Σ·(I + L), where L·Σ + Σ·L = tangent_vec."""
        return formulas.exp_map(tangent_vec, base_point)

    @checked
    def log(self, point: Array, base_point: Array) -> Array:
        """The vector for which I + L is the optimal map between the two normal laws."""
        return formulas.log_map(point, base_point)

    @checked
    def chart(self, base_point: Array) -> Chart:
        """Coordinates are the packed `log`, with entry (i, j) in Σ's eigenbasis divided by √(2λi + 2λj)."""
        return _LyapunovChart(self, base_point, validate=False)

    @checked
    def riemannian_gradient(self, gradient: Array, base_point: Array) -> Array:
        """2(G·Σ + Σ·G), for the symmetric part G of the gradient."""
        return 4 * symmetric_part(symmetric_part(gradient) @ base_point)

    @checked
    def log_volume_element(self, points: Array) -> Array:
        """−½·Σ log(4λi) − ½·Σ log(2λi + 2λj) over i < j."""
        values = eigenframe(points).values
        return -0.5 * (np.log(4 * values).sum(axis=-1) + log_pair_sums(2 * values))

    @checked
    def squared_dist(self, a: Array, b: Array) -> Array:
        """tr(a + b − 2(a^½·b·a^½)^½), without the cancellation."""
        return formulas.squared_distance(a, b)

    @checked
    def geodesic(self, a: Array, b: Array, t: Array) -> Array:
        """The optimal map, applied in part."""
        return formulas.geodesic(a, b, t)

    @checked
    def pairwise_dist(self, X: Array, Y: Array | None = None) -> Array:
        """Each row factors its matrix once."""
        return pairwise_by_rows(self.unchecked.squared_dist, X, Y)

    @checked
    def parallel_transport(self, v: Array, base_point: Array, end_point: Array) -> Array:
        """By Taylor series along the geodesic."""
        return bures_transport.transport(v, base_point, end_point)

    def working_chart(self, base_point: Array) -> WorkingChart:
        """Rows are the displacements of a square root of the base point, which spares two changes of basis."""
        return _LiftChart(self, base_point)

    @checked_mean
    def fit_mean(self, points: Array, weights: Array | None = None, **search: Any) -> MeanResult:
        """The general search, with BLAS kept off the cores that the kernels use.

        Args:
            **search: `init`, `tol` and `max_iter`. All arguments are those of `RiemannianMetric.fit_mean`.
        """
        with serial_blas_from(points.shape[-1]):
            return find_means(self, points, weights, **search)

    def initial_mean(self, points: Array, weights: Array) -> Array:
        """The average."""
        return symmetric_part(weighted_sum(points, weights))

    def is_global_mean(self, points: Array, weights: Array, found: MeanResult, reach: Array) -> Array:
        """Always: the variance is strictly convex along straight lines."""
        return np.ones(len(reach), bool)

    @checked
    def curvature(self, u: Array, v: Array, w: Array, base_point: Array) -> Array:
        """O'Neill's formula, for the flat space of square roots divided by the orthogonal group."""
        frame = eigenframe(base_point)
        x, y, z = (frame.enter(vector) / frame.sums for vector in (u, v, w))
        weights = _twist_weights(frame)

        def term(a: Array, b: Array, c: Array) -> Array:
            return _commutator(a, weights * _commutator(b, c))

        return frame.leave(term(x, y, z) + term(y, z, x) - 2 * term(z, x, y))

    @checked
    def ricci(self, u: Array, v: Array, base_point: Array) -> Array:
        """In closed form."""
        frame = eigenframe(base_point)
        x, y = frame.enter(u) / frame.sums, frame.enter(v) / frame.sums
        diagonals = np.einsum("...ii,...ij,...jj->...", x, _twist_weights(frame) / frame.sums, y)
        return 3 * ((x * y * _ricci_weights(frame)).sum(axis=(-2, -1)) - diagonals)

    @checked
    def scalar_curvature(self, base_point: Array) -> Array:
        """In closed form."""
        frame = eigenframe(base_point)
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


def log_pair_sums(values: Array) -> Array:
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

    @checked
    def to_coords(self, points: Array) -> Array:
        if is_tensor(points):
            return bare_form(Chart.to_coords)(self, points)
        return pack(self._eigen.leave(bures.lifts(points, self._eigen) * (2 * self._roots / self._gains)))

    @checked
    def from_coords(self, coords: Array) -> Array:
        if is_tensor(coords):
            return bare_form(Chart.from_coords)(self, coords)
        return bures.displace(self._roots * self._generator(coords), self._eigen)

    @checked
    def to_tangent(self, coords: Array) -> Array:
        if is_tensor(coords):
            return formulas.weigh(unpack(coords), self.base_point, 0.5)
        return self._eigen.leave(self._eigen.enter(unpack(coords)) * self._gains)

    @checked
    def from_tangent(self, tangent_vec: Array) -> Array:
        if is_tensor(tangent_vec):
            return pack(formulas.weigh(tangent_vec, self.base_point, -0.5))
        return pack(self._eigen.leave(self._eigen.enter(tangent_vec) / self._gains))

    def _transport_map(self, coords: Array) -> Array:
        """I + L, in the eigenbasis."""
        return self._generator(coords) + spectral.identity(self.base_point.shape[-1])

    @checked
    def contains(self, coords: Array) -> Array:
        return np.isfinite(spectral.asymmetry(self._transport_map(coords), 0.0))

    @checked
    def leaves_manifold(self, coords: Array) -> Array:
        """There is no cut locus: a geodesic that leaves the domain has crossed the edge of the cone."""
        return ~self.unchecked.contains(coords)

    @checked
    def log_volume_density(self, coords: Array) -> Array:
        """Π (σi + σj) / √((λi + λj)(βi + βj)) over i < j, for the eigenvalues σ of (I + L)·Σ and β of the point."""
        lifted = self._roots * self._transport_map(coords)
        sigma, beta = (abs(eigenframe(matrix).values) for matrix in (lifted * self._roots.mT, lifted.mT @ lifted))
        return log_pair_sums(sigma) - 0.5 * (log_pair_sums(self._eigen.values) + log_pair_sums(beta))


class _LiftChart(WorkingChart):
    def __init__(self, metric: BuresWasserstein, base_point: Array) -> None:
        super().__init__(metric, base_point)
        self._eigen = eigenframe(base_point)

    def to_coords(self, points: Array) -> Array:
        return flatten_items(bures.lifts(points, self._eigen), self.manifold.point_shape)

    def from_coords(self, coords: Array) -> Array:
        return bures.displace(coords.reshape(coords.shape[:-1] + self.manifold.point_shape), self._eigen)
