"""A criterion at one resolution: its values, its local maxima and their covariance.

A pose is a 4×4 matrix from the target's frame to the source's. Twists perturb it on the right.
"""

from typing import NamedTuple

import numpy as np

from geodesica._kernels.registration.similarity import compare
from geodesica._typing import Array
from geodesica.registration.motions import advance, motion_metric, twists_about
from geodesica.registration.pyramid import Level

CRITERIA = ("mi", "cr", "bcr")

_CUTS = 4  # along each axis, so 64 blocks


class Peak(NamedTuple):
    pose: Array
    covariance: Array
    """Of the twist."""
    dof: int
    error: float
    """The expected squared displacement of the samples, in spacings."""


class Similarity:
    """How well the source explains samples of the target."""

    def __init__(self, source: Level, samples: tuple[Array, Array, Array], criterion: str, spacing: float) -> None:
        self.source, self.spacing, self.points, self._samples = source, spacing, samples[0], samples
        self._channels = [source.trust, source.intensity, *([source.edges] if criterion == "bcr" else [])]
        n = int(np.clip(1.2 * len(self.points) ** (1 / 3), 10, 40))
        self._bins = {"mi": (n, 1, n), "cr": (n, 1, 0), "bcr": (n // 2 + 2, n // 4 + 3, 0)}[criterion]
        centre = self.points.mean(axis=0)
        root = np.linalg.cholesky(motion_metric(self.points - centre))
        # Six orthogonal twists, each of which moves the samples by one spacing.
        self._basis = spacing * twists_about(-centre) @ np.linalg.inv(root).T

    def merit(self, poses: Array) -> Array:
        """What poses are ranked by: the information beyond chance, discounted where the overlap is small."""
        information, overlap, _, _ = self._compare(poses, 0)
        first, second, columns = self._bins
        chance = first * second * max(columns / 4, 1) / 2
        return (information - chance / (overlap + 1e-9)) * np.sqrt(overlap / len(self.points))

    def distances(self, poses: Array, pose: Array) -> Array:
        """About the RMS distance, in spacings, between where poses and one other put the samples."""
        some = self.points[:: len(self.points) // 50 + 1]
        gaps = (poses - pose)[:, :3, :3] @ some.T + (poses - pose)[:, :3, 3:]
        return np.sqrt((gaps**2).sum(axis=1).mean(axis=1)) / self.spacing

    def climb(self, poses: Array, tolerance: float, most_steps: int = 15) -> Array:
        """Take each pose uphill, until its step is below `tolerance` spacings.

        The steps are BFGS's, from the outer product of the scores. They ignore what the criterion would gain by
        changing the overlap, which says nothing about the anatomy.
        """
        poses = poses.copy()
        _, _, gradients, scores = self._compare(poses, 2)
        curvatures = self._basis.T @ (scores.mT @ scores) @ self._basis
        curvatures += (1e-3 * np.trace(curvatures, axis1=1, axis2=2) + 1e-9)[:, None, None] * np.eye(6)
        active, reach = np.arange(len(poses)), np.full(len(poses), 0.7)
        for iteration in range(most_steps):
            steps = np.linalg.solve(curvatures, gradients[..., None])[..., 0]
            lengths = np.linalg.norm(steps, axis=1)
            steps *= np.minimum(1, reach / (lengths + 1e-30))[:, None]
            poses[active] = advance(poses[active], steps @ self._basis.T)
            going = np.minimum(lengths, reach) > (tolerance if iteration else 1e-9)
            if not going.any():
                break
            active, reach, steps, before, curvatures = (a[going] for a in (active, reach, steps, gradients, curvatures))
            gradients = self._compare(poses[active], 1)[2]
            reach[np.vecdot(gradients + before, steps) < 0] /= 2  # the step went downhill
            curvatures = _update(curvatures, steps, before - gradients, rescale=iteration == 0)
        return poses

    def peak(self, start: Array) -> Peak | None:
        """The maximum near `start`, unless it is a ridge. Its covariance is a sandwich over blocks of samples."""
        pose = self.climb(start[None], 0.003, 60)[0]
        step = 0.25
        probes = advance(pose, step * np.concatenate([self._basis.T, -self._basis.T]))
        gradients = self._compare(probes, 1)[2]
        hessian = (gradients[6:] - gradients[:6]) / (2 * step)
        hessian = (hessian + hessian.T) / 2
        scores = self._compare(pose[None], 2)[3][0]
        used = np.flatnonzero(scores[:, 3])
        strengths = np.linalg.eigvalsh(hessian)
        if len(used) < 4 * _CUTS**3 or not strengths[0] > 1e-4 * strengths[-1] > 0:
            return None
        blocks = _blocks(self.points[used])
        sums = np.array([scores[used[block]].sum(axis=0, dtype=float) for block in blocks]) @ self._basis
        dof = len(blocks) - 6
        shifts = np.linalg.solve(hessian, sums.T) * np.sqrt(len(blocks) / dof)
        twists = self._basis @ shifts
        return Peak(pose, twists @ twists.T, dof, np.sum(shifts**2))

    def _compare(self, poses: Array, detail: int) -> tuple[Array, Array, Array, Array]:
        matrices = self.source.to_voxels @ poses
        information, overlap, gradients, scores = compare(self._channels, self._samples, self._bins, matrices, detail)
        return information, overlap, gradients @ self._basis, scores


def _update(curvatures: Array, steps: Array, changes: Array, rescale: bool) -> Array:
    """BFGS, with Powell's damping to stay positive where the criterion is not concave."""
    pushes = (curvatures @ steps[..., None])[..., 0]
    expected, seen = np.vecdot(pushes, steps), np.vecdot(changes, steps)
    if rescale:
        factors = np.clip(seen / expected, 0.1, 100)
        curvatures, pushes, expected = (
            curvatures * factors[:, None, None],
            pushes * factors[:, None],
            expected * factors,
        )
    share = 0.7 * expected / np.maximum(expected - seen, 0.7 * expected)
    changes = share[:, None] * changes + (1 - share[:, None]) * pushes
    gained = changes[:, :, None] * changes[:, None] / np.vecdot(changes, steps)[:, None, None]
    return curvatures + gained - pushes[:, :, None] * pushes[:, None] / expected[:, None, None]


def _blocks(points: Array) -> list[Array]:
    """Compact groups of equally many points."""
    blocks = [np.arange(len(points))]
    for axis in np.linalg.eigh(np.cov(points.T))[1].T[::-1]:
        heights = points @ axis
        blocks = [part for block in blocks for part in np.array_split(block[heights[block].argsort()], _CUTS)]
    return blocks
