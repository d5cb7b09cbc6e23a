"""The canonical metric on orthonormal frames."""

import math

import numpy as np

from geodesica._arrays import like, on_host
from geodesica._formulas import stiefel
from geodesica._formulas.matrices import first_order
from geodesica._formulas.orthogonal import (
    TOO_LONG,
    Complement,
    frame_flow,
    frobenius,
    joined,
    needs_gradient,
    skew,
    with_slopes,
)
from geodesica._formulas.skew import plane_angles, root_spectrum
from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array
from geodesica.manifolds import Stiefel, checked
from geodesica.manifolds.arrays import require_finite
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.frame import MovingFrame
from geodesica.metrics.core.metric import RiemannianMetric
from geodesica.metrics.core.symmetric_chart import LiftedChart
from geodesica.metrics.frames.polar_frame import PolarFrame

_NO_GEODESIC = (
    "is joined to the base point by no geodesic that could be found. With p = n, frames of opposite handedness have "
    "none: negate one column. Otherwise leave it out, or compare the spans with Grassmann."
)


class Canonical(RiemannianMetric):
    """The canonical metric on the Stiefel manifold: ⟨U, V⟩ = tr(Uᵀ·(I − ½XXᵀ)·V) at X.

    A turn of a frame by θ in any one plane has length θ. `log` is iterated to rounding. Up to a length of 0.894·π it is
    the shortest geodesic, and beyond that the shortest from three starts. It raises where it finds none.

    Args:
        frames: `Stiefel(n, p)`.

    References:
        Edelman, Arias and Smith (1998). The geometry of algorithms with orthogonality constraints. SIAM Journal on
        Matrix Analysis and Applications 20(2).

        Zimmermann (2017). A matrix-algebraic algorithm for the Riemannian logarithm on the Stiefel manifold under the
        canonical metric. SIAM Journal on Matrix Analysis and Applications 38(2).

    Examples:
        >>> import numpy as np
        >>> from geodesica.manifolds import Stiefel, from_rotvec
        >>> from geodesica.metrics import Canonical
        >>> frame = np.eye(3)[:, :2]
        >>> round(float(Canonical(Stiefel(3, 2)).dist(frame, from_rotvec([0.3, 0, 0.4]) @ frame)), 6)
        0.5
    """

    manifold: Stiefel
    curvature_bounds, injectivity_radius = (0.0, 1.25), stiefel.SURELY_SHORTEST

    def __init__(self, frames: Stiefel) -> None:
        super().__init__(self.require(frames, Stiefel, "frames, such as Stiefel(5, 2)"))

    @checked
    def inner_product(self, u: Array, v: Array, base_point: Array) -> Array:
        """Turns within the frame move two columns, and so count half."""
        first = base_point.mT @ u
        return frobenius(u, v) - 0.5 * frobenius(first, first if v is u else base_point.mT @ v)

    @checked(failure=TOO_LONG)
    def exp(self, tangent_vec: Array, base_point: Array) -> Array:
        """The closed form of Edelman, Arias and Smith."""
        spin, moves = _split(tangent_vec, base_point)
        along, across = frame_flow(spin, moves.mT @ moves)
        return base_point + (base_point @ along + moves @ across)

    @checked(failure=_NO_GEODESIC)
    def log(self, point: Array, base_point: Array) -> Array:
        """The velocity of a geodesic to `point`."""
        (n, p), bases = self.manifold.point_shape, on_host(base_point)
        steps, complement = on_host(point) - bases, Complement(bases)
        axes, moves = np.linalg.qr(complement.lower(steps)) if n > 2 * p else (np.eye(n - p), complement.lower(steps))
        logs = stiefel.generator(joined([bases.mT @ steps, moves], -2))
        axes = joined([bases, complement.lift(axes)], -1)
        vectors = like(axes @ logs[..., :p], point)
        if not needs_gradient(point, base_point) or np.isnan(logs).any():
            return vectors
        # To first order, the vector changes by what makes `exp` reach the point again.
        guess, axes = self.manifold.unchecked.to_tangent(vectors, base_point), like(axes, point)
        misses = point - self.unchecked.exp(guess, base_point)
        within, gain = axes.mT @ misses, frame_flow(logs[..., :p, :p], logs[..., p:, :p].mT @ logs[..., p:, :p])[1]
        outside = (misses - axes @ within) @ like(np.linalg.pinv(gain), point)
        return first_order(vectors, guess + axes @ stiefel.generator_change(logs, within) + outside)

    @checked
    def squared_dist(self, a: Array, b: Array) -> Array:
        """The squared length of `log`."""

        def value(there: Array, here: Array) -> Array:
            logs = self.unchecked.log(there, here)
            require_finite(on_host(logs), self.manifold.point_shape, "a", _NO_GEODESIC)
            return self.unchecked.inner_product(logs, logs, here)

        def slope(there: Array, here: Array) -> Array:
            logs = self.unchecked.log(there, here)
            return here @ (here.mT @ logs) - 2 * logs

        return with_slopes(value, slope, a, b)

    @checked
    def parallel_transport(self, v: Array, base_point: Array, end_point: Array) -> Array:
        """Seen from the turning frame, a vector follows a linear equation, whose series is summed."""
        routes = self.unchecked.log(end_point, base_point)
        require_finite(on_host(routes), self.manifold.point_shape, "end_point", _NO_GEODESIC)
        moves = _split(routes, base_point)[1]

        def held_back(vectors: Array) -> Array:
            return -0.5 * _bracket(routes, vectors, base_point)

        def turned(vectors: Array) -> Array:
            return routes @ (base_point.mT @ vectors) - base_point @ (moves.mT @ vectors)

        for rate in (held_back, turned):  # neither is faster than π, so that 30 terms reach rounding
            term = v
            for k in range(1, 31):
                term = rate(term) / k
                v = v + term
        return v

    @checked
    def chart(self, base_point: Array) -> Chart:
        """Coordinates along `tangent_basis`."""
        return _FrameChart(self, base_point, validate=False)

    def working_chart(self, base_point: Array) -> Chart:
        """The same as `chart`."""
        return _FrameChart(self, base_point, validate=False)

    def moving_frame(self, base_point: Array) -> MovingFrame:
        """A step is added to the columns, and the sum orthonormalised."""
        return PolarFrame(self, base_point, math.sqrt(2))

    @checked
    def curvature(self, u: Array, v: Array, w: Array, base_point: Array) -> Array:
        """That of a naturally reductive space."""
        x, (a, b, c) = base_point, (_split(vector, base_point)[1] for vector in (u, v, w))
        twice = _bracket(u, _bracket(v, w, x), x) - _bracket(v, _bracket(u, w, x), x)
        return a @ (b.mT @ c) - b @ (a.mT @ c) - 0.5 * _bracket(_bracket(u, v, x), w, x) + 0.25 * twice

    @checked
    def riemannian_gradient(self, gradient: Array, base_point: Array) -> Array:
        """G − X·Gᵀ·X."""
        return gradient - base_point @ (gradient.mT @ base_point)

    @checked
    def log_volume_element(self, points: Array) -> Array:
        """A constant."""
        return np.full(points.shape[:-2], -0.25 * self.manifold.p * (self.manifold.p - 1) * math.log(2))


def _split(vectors: Array, bases: Array) -> tuple[Array, Array]:
    """The skew A and the H across the frame, for X·A + H."""
    overlaps = bases.mT @ vectors
    return skew(overlaps), vectors - bases @ overlaps


def _bracket(u: Array, v: Array, bases: Array) -> Array:
    """The velocity that the commutator of the two vectors' rotations gives the frame."""
    (a, h), (b, k) = _split(u, bases), _split(v, bases)
    return bases @ (2 * skew(a @ b - h.mT @ k)) + h @ b - k @ a


class _FrameChart(LiftedChart):
    manifold: Stiefel
    quadrature_nodes, rounding = (2**11, 2**14), 2e-15

    @checked
    def contains(self, coords: Array) -> Array:
        """Only between the injectivity radius and a half turn in some plane does `log` have to tell."""
        if self.base_point.ndim > 2:  # it is the same at every point
            one = _FrameChart(self.metric, np.eye(self.manifold.n, self.manifold.p))
            return one.unchecked.contains(coords) & self.constant(True, coords)
        inside = np.asarray(np.linalg.norm(coords, axis=-1) < stiefel.SURELY_SHORTEST)
        doubtful = np.array(~inside)
        doubtful[~inside] = plane_angles(self._generators(coords[~inside]))[:, 0] <= math.pi * (1 + 1e-14)
        if doubtful.any():
            logs = self.metric.unchecked.log(self.unchecked.from_coords(coords[doubtful]), self.base_point)
            squares = self.metric.unchecked.inner_product(logs, logs, self.base_point)
            inside[doubtful] = squares >= (1 - 1e-11) * (coords[doubtful] ** 2).sum(axis=-1)
        return inside

    def _generators(self, coords: Array) -> Array:
        spins, moves = self.manifold.blocks(coords)
        moves = np.asarray(np.linalg.qr(moves, "r")) if moves.shape[-2] > self.manifold.p else moves
        return joined([joined([spins, -moves.mT], -1), joined([moves, 0 * moves @ moves.mT], -1)], -2)

    @checked
    def log_volume_density(self, coords: Array) -> Array:
        """That of the rotations of the span, times a minor of their inverse differential, and the gain outside it."""
        (n, p), rows = self.manifold.point_shape, coords.reshape(-1, self.dim)
        densities = np.empty(len(rows))
        for run in spans(len(rows), 200_000 // p**4):
            logs = self._generators(rows[run])
            size, moves = logs.shape[-1], logs[:, p:, :p]
            values, counts = root_spectrum(0.5 * plane_angles(logs), size % 2)
            densities[run] = 2 * np.log(abs(np.sinc(np.sqrt(values) / math.pi))) @ counts
            densities[run] += np.linalg.slogdet(stiefel.completion_hessian(logs, p)[1])[1]
            if n > size:
                densities[run] += (n - size) * np.linalg.slogdet(frame_flow(logs[:, :p, :p], moves.mT @ moves)[1])[1]
        return densities.reshape(coords.shape[:-1]) + self.constant(0.0, coords)
