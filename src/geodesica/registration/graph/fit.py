"""The poses that fit chosen pairs best, by weighted least squares."""

import numpy as np

from geodesica._kernels.registration import pose_graphs
from geodesica._kernels.rigid import rotations
from geodesica._kernels.runtime.pairing import flat
from geodesica._typing import Array
from geodesica.manifolds import SO3
from geodesica.registration.graph.system import GraphSystem
from geodesica.registration.motions import advance

_MAX_STEPS, _STRIDE = 500, 8
_MAX_HALVINGS = 12
_NEGLIGIBLE = 1e-6  # share of the cost
_GOOD_PROGRESS = 0.03  # an old factor serves while each step gains less than this share of the one before


class GraphFit:
    """Minimises Σ|W·log(Z⁻¹Tᵢ⁻¹Tⱼ)|² over the poses T, for `measured` Z and `whiteners` W. The first pose stays put."""

    def __init__(self, pairs: Array, measured: Array, n_nodes: int, floors: tuple[float, float]) -> None:
        self.pairs, self.measured, self.n_nodes, self.floors = pairs, measured, n_nodes, floors
        self.system = GraphSystem(pairs, n_nodes)

    def start(self, whiteners: Array) -> Array:
        """The chordal start: rotations as if they were any matrices, then translations. One factor serves both."""
        weights = np.sqrt(np.einsum("eri,eri->ei", whiteners, whiteners).reshape(-1, 2, 3).sum(axis=2))
        turns, shifts = self.measured[:, :3, :3], self.measured[:, :3, 3]
        jacobians = np.zeros((len(turns), 2, 6, 6))
        jacobians[:, 0, :3, :3] = -weights[:, 0, None, None] * turns.mT
        jacobians[:, 1, range(6), range(6)] = weights.repeat(3, axis=1)
        jacobians[:, 0, range(3, 6), range(3, 6)] = -weights[:, 1:]
        self.system.factorise(jacobians)

        edges, sides = np.nonzero(self.pairs == 0)
        targets, matrices = np.zeros((len(turns), 6)), np.empty((self.n_nodes, 3, 3))
        for row in range(3):
            targets[edges] = -jacobians[edges, sides, :, row]
            matrices[:, row] = self.system.solve(jacobians, targets)[0][:, :3]
        matrices[0] = np.eye(3)
        matrices /= np.sqrt(np.einsum("nij,nij->n", matrices, matrices) / 3 + 1e-300)[:, None, None]
        poses = np.tile(np.eye(4), (self.n_nodes, 1, 1))
        # By way of a quaternion, the logarithm finds a rotation near any matrix.
        poses[:, :3, :3] = advance(SO3.identity, rotations.relative_log(matrices, SO3.identity, rotations.SCREW))

        targets[:, :3], targets[:, 3:] = 0, np.einsum("eij,ej->ei", poses[self.pairs[:, 0], :3, :3], shifts)
        poses[:, :3, 3] = self.system.solve(jacobians, targets * weights[:, 1:])[0][:, 3:]
        return poses

    def refine(self, poses: Array, whiteners: Array, tolerance: float) -> tuple[Array, bool]:
        """Gauss–Newton steps, until one gains less than `tolerance` of the cost. Also says whether that happened."""
        # Errors a thousand times below the floors of the noise are rounding.
        rounding = 1e-6 * np.einsum("eri,eri->i", whiteners, whiteners) @ np.repeat(self.floors, 3) ** 2

        def evaluate(poses: Array) -> tuple[Array, Array, float]:
            residuals = residuals_of(self.pairs, self.measured, poses)
            errors = np.einsum("eij,ej->ei", whiteners, residuals)
            return residuals, -errors, np.einsum("ei,ei", errors, errors)

        residuals, targets, cost = evaluate(poses)
        last_gain, earlier = 0.0, poses
        for count in range(1, _MAX_STEPS):
            if count % _STRIDE == 0:  # large residuals make the steps creep or zigzag: go on the way that they drift
                drift = rotations.relative_log(poses, earlier, rotations.SCREW)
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
        """The covariance (E, 6, 6) that the poses pass on to each pair, under the last factor. This uses it up."""
        own, shared = self.system.invert()
        first, second = jacobians[:, 0], jacobians[:, 1]
        cross = first @ shared @ second.mT
        return first @ own[self.pairs[:, 0]] @ first.mT + second @ own[self.pairs[:, 1]] @ second.mT + cross + cross.mT


def residuals_of(pairs: Array, measured: Array, poses: Array) -> Array:
    predicted = poses.take(pairs[:, 0], axis=0) @ measured
    return rotations.relative_log(poses.take(pairs[:, 1], axis=0), predicted, rotations.SCREW)


def differentiate(measured: Array, residuals: Array, whiteners: Array) -> Array:
    out = np.empty((len(residuals), 2, 6, 6))
    pose_graphs.differentiate(flat(measured), flat(residuals), flat(whiteners), out.reshape(-1))
    return out
