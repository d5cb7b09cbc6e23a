"""The poses that fit chosen pairs best, by weighted least squares."""

import numpy as np

from geodesica._formulas import rigid
from geodesica._kernels.registration import pose_graphs
from geodesica._kernels.runtime.pairing import flat
from geodesica._typing import Array
from geodesica.manifolds import SE3
from geodesica.registration.graph.freedom import Freedom
from geodesica.registration.graph.measurements import Measurements
from geodesica.registration.graph.system import GraphSystem

_MAX_STEPS, _STRIDE = 500, 8
_MAX_HALVINGS = 12
_NEGLIGIBLE = 1e-6  # share of the cost
_GOOD_PROGRESS = 0.03  # an old factor serves while each step gains less than this share of the one before


class GraphFit:
    """Minimises Σ|W·log(Z⁻¹Tᵢ⁻¹Tⱼ)|² over the poses T, for `measured` Z and `whiteners` W. The first pose stays put."""

    def __init__(self, data: Measurements, active: Array) -> None:
        self.pairs, self.measured, self.n_nodes = data.pairs[active], data.transforms[active], data.n_nodes
        self.floors, self.freedom = data.floors, data.freedom
        self.system = GraphSystem(self.pairs, self.n_nodes, self.freedom.dim)

    def start(self, whiteners: Array) -> Array:
        """The chordal start: rotations as if they were any matrices, then translations. One factor serves both.

        A node's first n unknowns are a row of its rotation. The rest hold its position, or in the plane half of it.
        """
        n, dim = self.freedom.shifts, self.freedom.dim
        weights = np.sqrt(self.freedom.sums(np.einsum("eri,eri->ei", whiteners, whiteners)))
        turns, shifts = self.measured[:, :n, :n], self.measured[:, :n, 3]
        jacobians = np.zeros((len(turns), 2, dim, dim))
        jacobians[:, 0, :n, :n] = -weights[:, 0, None, None] * turns.mT
        jacobians[:, 1, range(dim), range(dim)] = weights.repeat([n, dim - n], axis=1)
        jacobians[:, 0, range(n, dim), range(n, dim)] = -weights[:, 1:]
        self.system.factorise(jacobians)

        edges, sides = np.nonzero(self.pairs == 0)
        targets, matrices = np.zeros((len(turns), dim)), np.empty((self.n_nodes, n, n))
        for row in range(n):
            targets[edges] = -jacobians[edges, sides, :, row]
            matrices[:, row] = self.system.solve(jacobians, targets)[0][:, :n]
        matrices[0] = np.eye(n)
        poses = np.tile(np.eye(4), (self.n_nodes, 1, 1))
        poses[:, :n, :n] = matrices / np.sqrt(np.einsum("nij,nij->n", matrices, matrices) / n + 1e-300)[:, None, None]
        # By way of a quaternion, the logarithm finds a rotation near any matrix.
        poses = self.freedom.advance(SE3.identity, self.freedom.log(poses, SE3.identity))

        steps = np.einsum("eij,ej->ei", poses[self.pairs[:, 0], :n, :n], shifts) * weights[:, 1:]
        for axes in np.arange(n).reshape(-1, dim - n):
            targets[:, :n], targets[:, n:] = 0, steps[:, axes]
            poses[:, axes, 3] = self.system.solve(jacobians, targets)[0][:, n:]
        return poses

    def refine(self, poses: Array, whiteners: Array, tolerance: float) -> tuple[Array, bool]:
        """Gauss–Newton steps, until one gains less than `tolerance` of the cost. Also says whether that happened."""
        # Errors a thousand times below the floors of the noise are rounding.
        rounding = 1e-6 * np.einsum("eri,eri->i", whiteners, whiteners) @ self.freedom.each(self.floors) ** 2
        advance = self.freedom.advance

        def evaluate(poses: Array) -> tuple[Array, Array, float]:
            residuals = residuals_of(self.pairs, self.measured, poses, self.freedom)
            errors = np.einsum("eij,ej->ei", whiteners, residuals)
            return residuals, -errors, np.einsum("ei,ei", errors, errors)

        residuals, targets, cost = evaluate(poses)
        last_gain, earlier = 0.0, poses
        for count in range(1, _MAX_STEPS):
            if count % _STRIDE == 0:  # large residuals make the steps creep or zigzag: go on the way that they drift
                drift = self.freedom.log(poses, earlier)
                while (outcome := evaluate(trial := advance(poses, drift)))[2] < cost:
                    poses, (residuals, targets, cost), drift = trial, outcome, 2 * drift
                earlier = poses
            jacobians = differentiate(self.measured, residuals, whiteners)
            step, gain = self.system.solve(jacobians, targets) if last_gain else (poses, np.inf)
            enough = tolerance * cost + rounding
            fresh = gain > max(_GOOD_PROGRESS * last_gain, enough)
            if fresh:
                self.system.factorise(jacobians)
                step, gain = self.system.solve(jacobians, targets)
            if gain <= enough:
                return advance(poses, step), True
            for halving in range(_MAX_HALVINGS if fresh else 1):
                trial = advance(poses, step / 2**halving)
                outcome = evaluate(trial)
                if fresh and not outcome[2] < cost:  # long levers bend the valley: step back into it
                    remaining = (1 - 0.5**halving) * np.einsum("esij,esj->ei", jacobians, step[self.pairs])
                    trial = advance(trial, self.system.solve(jacobians, outcome[1] - remaining)[0])
                    outcome = evaluate(trial)
                if outcome[2] < cost:
                    poses, (residuals, targets, cost), last_gain = trial, outcome, gain
                    break
            else:
                if fresh:
                    break
                last_gain = 0.0
        return poses, gain <= _NEGLIGIBLE * cost + rounding

    def spread(self, jacobians: Array) -> Array:
        """The covariance (E, dim, dim) that the poses pass on to each pair, under the last factor. This uses it up."""
        own, shared = self.system.invert()
        first, second = jacobians[:, 0], jacobians[:, 1]
        # A product with a transposed view is several times slower than with a copy.
        first_t, second_t = first.mT.copy(), second.mT.copy()
        at_first, at_second = own.take(self.pairs.T, axis=0)
        both = first @ at_first @ first_t + (2 * first @ shared + second @ at_second) @ second_t
        return (both + both.mT) / 2


def residuals_of(pairs: Array, measured: Array, poses: Array, freedom: Freedom) -> Array:
    predicted = rigid.compose(poses.take(pairs[:, 0], axis=0), measured)
    return freedom.log(poses.take(pairs[:, 1], axis=0), predicted)


def differentiate(measured: Array, residuals: Array, whiteners: Array) -> Array:
    count, dim = residuals.shape
    out = np.empty((count, 2, dim, dim))
    pose_graphs.differentiate(dim, flat(measured), flat(residuals), flat(whiteners), out.reshape(-1))
    return out
