"""The closed forms of the left-invariant metric θ² + |Δt|²/length_scale² on SO3 and SE3."""

import numpy as np

from geodesica._arrays import like
from geodesica._formulas import rigid
from geodesica._kernels.linalg.sums import select, weighted_sum
from geodesica._kernels.rigid import rotations
from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array
from geodesica.manifolds.arrays import flatten_items
from geodesica.metrics.lie.euler_arnold import EulerArnold


class IsotropicTwists(EulerArnold):
    """Geodesics turn and translate separately."""

    def move(self, twists: Array, bases: Array) -> Array:
        return rigid.move(twists, bases, rotations.STRAIGHT)

    def between(self, points: Array, bases: Array) -> Array:
        return rigid.relative_log(points, bases, rotations.STRAIGHT)

    def sure_between(self, points: Array, bases: Array) -> Array:
        return self.between(points, bases)

    def carry(self, twists: Array, routes: Array) -> Array:
        """The turn is undone by half, and the translation wholly."""
        parts = len(self.group.identity) - 2
        back = rigid.from_rotvecs(routes[..., None, :3] * like(np.array([[-0.5], [-1.0]])[:parts], routes))
        return flatten_items(rigid.act(back, twists.reshape(*twists.shape[:-1], parts, 3)), (parts, 3))


def is_lowest_rotation(points: Array, weights: Array, bases: Array) -> Array:
    """Whether a critical point is surely the global minimum.

    θ² is a convex function of cos θ, which is linear in the matrix. So the variance lies above a chordal variance that
    touches it here, with the weights θ/sin θ. The base minimises that if no two eigenvalues of baseᵀ·ΣwR sum below 0.
    """
    total = np.zeros(bases.shape)
    for run in spans(len(points), 500_000 // bases.size):
        angles = np.sqrt(rotations.relative_log(points[run], bases, rotations.SQUARED_NORM)) + 1e-100
        total += weighted_sum(points[run], select(weights, run) * angles / np.maximum(np.sin(angles), 1e-200))
    values = np.linalg.eigvalsh(bases.mT @ total)
    return values[:, 0] + values[:, 1] > 1e-6 * abs(values[:, 2])
