"""The closed forms of the left-invariant metric Σθ² + |Δt|²/length_scale² on SO(n) and SE(n)."""

import math
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from geodesica._arrays import like
from geodesica._formulas.orthogonal import expm1, frobenius, skew, with_slopes
from geodesica._formulas.skew import bracket_function, plane_angles, root_spectrum, rotation_log
from geodesica._typing import Array
from geodesica.manifolds import checked
from geodesica.manifolds.motions import MotionGroup
from geodesica.metrics.core.symmetric_chart import LinearMap, SymmetricChart
from geodesica.metrics.lie.euler_arnold import EulerArnold

if TYPE_CHECKING:
    from geodesica.metrics.lie.left_invariant import LeftInvariant


class PlaneTwists(EulerArnold):
    """Geodesics turn each plane evenly, and translate in a straight line. No dim × dim matrix is formed unasked."""

    group: MotionGroup

    def __init__(self, group: MotionGroup, length_scale: float) -> None:
        self.group, self.length_scale = group, length_scale
        self.units = np.where(np.arange(group.dim) < group.n_turns, 1.0, length_scale)

    @cached_property
    def inertia(self) -> Array:  # type: ignore[override]
        return np.diag(self.units**-2)

    @cached_property
    def roots(self) -> tuple[Array, Array]:
        return np.diag(1 / self.units), np.diag(self.units)

    def inner_product(self, u: Array, v: Array) -> Array:
        return (u * v) @ like(self.units**-2, u)

    def move(self, twists: Array, bases: Array) -> Array:
        (spins, slides), (turns, shifts) = self.group.twist_parts(twists), self.group.parts(like(bases, twists))
        return self.group.whole(turns + turns @ expm1(spins), shifts + turns @ slides, 1.0)

    def _body_parts(self, points: Array, bases: Array) -> tuple[Array, Array]:
        back, (blocks, shifts) = self.group.parts(bases)[0].mT, self.group.parts(points - bases)
        return rotation_log(back @ blocks), back @ shifts

    def between(self, points: Array, bases: Array) -> Array:
        return self.group.twists(*self._body_parts(points, like(bases, points)))

    def sure_between(self, points: Array, bases: Array) -> Array:
        return self.between(points, bases)

    def velocity(self, points: Array, bases: Array) -> Array:
        blocks = self.group.parts(bases)[0] @ self._body_parts(points, bases)[0]
        return self.group.whole(blocks, self.group.parts(points)[1] - self.group.parts(bases)[1], 0.0)

    def squared_dist(self, a: Array, b: Array) -> Array:
        def value(there: Array, here: Array) -> Array:
            spins, shifts = self._body_parts(there, here)
            return 0.5 * frobenius(spins, spins) + frobenius(shifts, shifts) / self.length_scale**2

        return with_slopes(value, lambda there, here: -2 * self.velocity(there, here) / like(self.gains, here), a, b)

    @cached_property
    def gains(self) -> Array:
        """For each column, the squared length of the entries of a unit vector."""
        return np.where(np.arange(len(self.group.identity)) < self.group.n, 2.0, self.length_scale**2)

    def carry(self, twists: Array, routes: Array) -> Array:
        """The turn is undone by half, and the translation wholly."""
        spins, slides = self.group.twist_parts(twists)
        back = like(np.eye(self.group.n), routes) + expm1(-0.5 * self.group.twist_parts(routes)[0])
        return self.group.twists(back @ spins @ back.mT, back @ (back @ slides))

    def curvature(self, u: Array, v: Array, w: Array) -> Array:
        """−¼[[u, v], w], of the turns."""
        (first, _), (second, _), (third, slides) = map(self.group.twist_parts, (u, v, w))
        return self.group.twists(skew(third @ skew(first @ second)), 0 * slides)


class PlaneChart(SymmetricChart):
    """Coordinates are body-frame twists, with translations in units of `length_scale`."""

    metric: "LeftInvariant"
    manifold: MotionGroup

    def _units(self, other: Array) -> Array:
        return like(self.metric.twist_geometry.units, other)  # type: ignore[attr-defined]

    @checked
    def to_coords(self, points: Array) -> Array:
        return self.metric.twist_geometry.between(points, self.base_point) / self._units(points)

    @checked
    def from_coords(self, coords: Array) -> Array:
        return self.metric.twist_geometry.move(coords * self._units(coords), self.base_point)

    @checked
    def to_tangent(self, coords: Array) -> Array:
        return self.manifold.from_body_twist(coords * self._units(coords), self.base_point)

    @checked
    def from_tangent(self, tangent_vec: Array) -> Array:
        return self.manifold.unchecked.body_twist(tangent_vec, self.base_point) / self._units(tangent_vec)

    @checked
    def contains(self, coords: Array) -> Array:
        angles = plane_angles(self.manifold.twist_parts(coords)[0])
        return (angles[..., 0] <= math.pi * (1 + 1e-14)) & self.constant(True, coords)

    def jacobi_spectrum(self, coords: Array) -> tuple[Array, Array]:
        values, counts = root_spectrum(0.5 * plane_angles(self.manifold.twist_parts(coords)[0]), self.manifold.n % 2)
        return values, 2 * counts

    def jacobi_function(self, function: LinearMap, coords: Array) -> LinearMap:
        of_spins = bracket_function(lambda roots: function(roots**2), self.manifold.twist_parts(coords)[0])

        def times(rows: Array) -> Array:
            spins, slides = self.manifold.twist_parts(rows)
            return self.manifold.twists(of_spins(spins), function(np.zeros(())) * slides)

        return times
