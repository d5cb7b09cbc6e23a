"""The usual metric on subspaces."""

import math

import numpy as np

from geodesica._arrays import is_tensor, zeros
from geodesica._formulas.orthogonal import (
    TOO_LONG,
    arc_ratio,
    chosen,
    frame_flow,
    frobenius,
    residual,
    singular_function,
)
from geodesica._formulas.skew import root_spectrum
from geodesica._formulas.spectral import eigh
from geodesica._kernels.spd.spectral import eigenvalues
from geodesica._typing import Array
from geodesica.manifolds import Grassmann, checked
from geodesica.metrics.constructions.aligned import AlignedMetric, EntryChart
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.frame import MovingFrame
from geodesica.metrics.core.means.samples import heaviest
from geodesica.metrics.core.means.search import MeanResult
from geodesica.metrics.core.symmetric_chart import LiftedChart, LinearMap, SymmetricChart
from geodesica.metrics.core.working_chart import WorkingChart
from geodesica.metrics.frames.polar_frame import PolarFrame

_CLOSE = 1e-6  # a squared distance, below which plain products leave fewer than 13 digits


class PrincipalAngles(AlignedMetric):
    """The usual metric on the Grassmann manifold: dist² is the sum of the squared principal angles, in radians.

    Where an angle is π/2, `log` turns one of the two ways.

    Args:
        subspaces: `Grassmann(n, p)`.

    References:
        Edelman, Arias and Smith (1998). The geometry of algorithms with orthogonality constraints. SIAM Journal on
        Matrix Analysis and Applications 20(2).

    Examples:
        >>> import numpy as np
        >>> from geodesica.manifolds import Grassmann, from_rotvec
        >>> from geodesica.metrics import PrincipalAngles
        >>> plane = np.eye(3)[:, :2]
        >>> tilted, spun = from_rotvec([[0.3, 0, 0], [0, 0, 0.3]]) @ plane
        >>> PrincipalAngles(Grassmann(3, 2)).dist(plane, [tilted, spun]).round(6).tolist()
        [0.3, 0.0]
    """

    manifold: Grassmann
    curvature_bounds, injectivity_radius, is_symmetric_space = (0.0, 2.0), math.pi / 2, True

    def __init__(self, subspaces: Grassmann) -> None:
        super().__init__(self.require(subspaces, Grassmann, "subspaces, such as Grassmann(5, 2)"))

    @checked(failure=TOO_LONG)
    def exp(self, tangent_vec: Array, base_point: Array) -> Array:
        """Turn the basis out of its subspace, and not within it."""
        vectors = self.manifold.unchecked.to_tangent(tangent_vec, base_point)
        gram = vectors.mT @ vectors
        along, across = frame_flow(zeros(gram.shape[-2:], gram), gram)
        return base_point + (base_point @ along + vectors @ across)

    @checked
    def log(self, point: Array, base_point: Array) -> Array:
        """Its singular values are the principal angles."""
        overlaps, across = _split(point, base_point)
        return across @ singular_function(overlaps.mT, arc_ratio)

    def squared_length(self, a: Array, b: Array) -> Array:
        """From the squared cosines, where they have the digits: not for close points, nor near a right angle."""
        if is_tensor(a) or is_tensor(b):
            return super().squared_length(a, b)
        overlaps = a.mT @ b
        cosines = np.sqrt(eigenvalues(overlaps.mT @ overlaps).clip(0, 1))
        squares = np.asarray(np.vecdot(angles := np.arccos(cosines), angles))
        if (hard := (squares < 0.1) | (cosines < 1e-2).any(axis=-1)).any():
            squares[hard] = super().squared_length(*chosen(hard, a, b))
        return squares

    def carry(self, vectors: Array, routes: Array, bases: Array) -> Array:
        """The part along the route turns with it."""
        gram = routes.mT @ routes
        # Twice the versine of θ over θ² is the square of the sine of θ/2 over θ/2.
        sines, halves = (frame_flow(zeros(gram.shape[-2:], gram), share * gram)[1] for share in (1, 0.25))
        return vectors - (bases @ sines + 0.5 * routes @ halves @ halves) @ (routes.mT @ vectors)

    @checked
    def chart(self, base_point: Array) -> Chart:
        """Coordinates are the (n − p, p) entries of the log, in an orthonormal basis of the subspace's complement."""
        return _SubspaceChart(self, base_point, validate=False)

    def working_chart(self, base_point: Array) -> WorkingChart:
        """The entries of the tangent vectors."""
        return EntryChart(self, base_point)

    def moving_frame(self, base_point: Array) -> MovingFrame:
        """A step is added to the columns, and the sum orthonormalised."""
        return PolarFrame(self, base_point, 0.0)

    @checked
    def curvature(self, u: Array, v: Array, w: Array, base_point: Array) -> Array:
        """(u·vᵀ − v·uᵀ)·w + w·(vᵀ·u − uᵀ·v)."""
        return u @ (v.mT @ w) - v @ (u.mT @ w) + w @ (v.mT @ u - u.mT @ v) + np.zeros(base_point.shape)

    @checked
    def ricci(self, u: Array, v: Array, base_point: Array) -> Array:
        """(n − 2)·⟨u, v⟩."""
        return (self.manifold.n - 2) * self.unchecked.inner_product(u, v, base_point)

    @checked
    def scalar_curvature(self, base_point: Array) -> Array:
        """(n − 2)·dim."""
        return np.full(base_point.shape[:-2], (self.manifold.n - 2.0) * self.manifold.dim)

    def initial_mean(self, points: Array, weights: Array) -> Array:
        """Near the leading eigenspace of the average projector, by power steps from the heaviest sample."""
        columns = np.moveaxis(points * np.sqrt(weights)[..., None, None], 0, 2)
        columns, means = columns.reshape(*columns.shape[:2], -1), heaviest(points, weights)
        for _ in range(3):
            means = self.manifold.projection(columns @ (columns.mT @ means))
        return means

    def is_global_mean(self, points: Array, weights: Array, found: MeanResult, reach: Array) -> Array:
        """Wherever the mean is the leading eigenspace of the samples' principal vectors, weighted by 2θ/sin 2θ.

        θ² is a convex function of cos²θ, so the variance is convex in the projector. It thus lies above its tangent at
        the mean, which among projectors is lowest at that eigenspace.
        """
        overlaps = points.mT @ found.mean
        squares, axes = eigh(overlaps @ overlaps.mT)
        angles = np.arccos(np.sqrt(squares.clip(1e-30, 1)))
        columns = axes.mT * np.sqrt(weights[..., None] / np.sinc(2 * angles / math.pi))[..., None, :]
        within = overlaps.mT @ columns
        least = (1 - 1e-9) * np.linalg.eigvalsh((within @ within.mT).sum(axis=0))[:, 0]
        sure = (weights * np.vecdot(angles, np.tan(angles))).sum(axis=0) < least  # the trace bounds the rest
        if sure.all() or (sure := sure | super().is_global_mean(points, weights, found, reach)).all():
            return sure
        rest = np.moveaxis(points @ columns - found.mean @ within, 0, -2).reshape(*found.mean.shape[:-1], -1)
        gram = rest @ rest.mT if rest.shape[-2] < rest.shape[-1] else rest.mT @ rest
        return sure | (np.linalg.eigvalsh(gram)[:, -1] < least)


def _split(points: Array, bases: Array) -> tuple[Array, Array]:
    """The columns of the points in the bases, and their parts across them."""
    overlaps = bases.mT @ points
    across = points - bases @ overlaps
    if not is_tensor(across) and (close := np.asarray(frobenius(across, across) < _CLOSE)).any():
        some, own, within = chosen(close, points, bases, overlaps)
        exact = residual(some, own, within)
        across[close] = (exact - own @ (own.mT @ exact)) * (some != own).any(axis=(1, 2), keepdims=True)
    return overlaps, across


class _SubspaceChart(LiftedChart, SymmetricChart):
    manifold: Grassmann

    def _blocks(self, coords: Array) -> Array:
        return coords.reshape(*coords.shape[:-1], self.manifold.n - self.manifold.p, self.manifold.p)

    def _angles(self, coords: Array) -> Array:
        blocks = self._blocks(coords)
        return np.sqrt(abs(eigh(blocks.mT @ blocks if blocks.shape[-1] < blocks.shape[-2] else blocks @ blocks.mT)[0]))

    @checked
    def contains(self, coords: Array) -> Array:
        return (self._angles(coords) <= math.pi / 2 * (1 + 1e-14)).all(axis=-1) & self.constant(True, coords)

    def jacobi_spectrum(self, coords: Array) -> tuple[Array, Array]:
        return root_spectrum(self._angles(coords), abs(self.manifold.n - 2 * self.manifold.p))

    def jacobi_function(self, function: LinearMap, coords: Array) -> LinearMap:
        """In the singular bases of the log, entries (i, j) and (j, i) mix, and those outside its span do not."""
        logs = self._blocks(coords)
        squares, axes = eigh(logs.mT @ logs)
        logs, angles = logs @ axes.mT, np.sqrt(squares.clip(min=1e-14))
        first, second = angles[:, :, None], angles[:, None]
        of_sum, of_gap, outside = function((first + second) ** 2), function((first - second) ** 2), function(second**2)
        even, odd = (0.5 * (of_sum + of_gap) - outside) / first**2, (of_gap - of_sum) / (2 * first * second)

        def times(rows: Array) -> Array:
            blocks = self._blocks(rows) @ axes.mT
            inner = logs.mT @ blocks
            products = (blocks * outside + logs @ (even * inner + odd * inner.mT)) @ axes
            return products.reshape(*products.shape[:-2], self.dim)

        return times
