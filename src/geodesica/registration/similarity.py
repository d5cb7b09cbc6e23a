"""A criterion at one resolution: its values, its local maxima and their covariance.

A pose is a 4×4 matrix from the target's frame to the source's. Twists perturb it on the right.
"""

import copy
from typing import NamedTuple

import numpy as np

from geodesica._kernels.linalg.packing import symmetric_part
from geodesica._kernels.registration.similarity import compare
from geodesica._typing import Array
from geodesica.manifolds import SE3
from geodesica.registration.motions import advance, motion_metric, shift, shift_origins, twists_about
from geodesica.registration.pyramid import Level
from geodesica.registration.result import Registration
from geodesica.registration.windows import window_sums

CRITERIA = ("mi", "cr", "bcr")

_FEWEST_SAMPLES = 256
_SPAN = 2.5  # of a secant, in standard deviations
_SHORTEST, _FIRST, _LONGEST = 0.065, 0.17, 0.75  # secants, in spacings
_MOST_ROUNDS = 4
_THINNING = 2  # of the samples, for a hasty Hessian


class Peak(NamedTuple):
    pose: Array
    covariance: Array
    """Of the twist."""
    dof: float
    error: float
    """The RMS error at the samples."""
    strain: float
    """By what share the images are stretched against each other, as far as that shows through the noise."""

    def between(self, source_origin: Array, target_origin: Array) -> Registration:
        """In world coordinates, for images whose frames have these origins."""
        transform = shift_origins(SE3().inverse(self.pose), -source_origin, -target_origin)
        to_source = SE3().adjoint(shift(source_origin) @ self.pose)
        return Registration(transform, symmetric_part(to_source @ self.covariance @ to_source.T), self.dof)


class Similarity:
    """How well the source explains samples of the target."""

    def __init__(
        self, source: Level, samples: tuple[Array, Array, Array], criterion: str, spacing: float, room: float
    ) -> None:
        """`room` is the largest volume that the images could share."""
        self.points, values, volumes = samples
        unit = volumes.mean() or 1.0
        self.source, self.spacing, self._room = source, spacing, room / unit
        self._samples = self.points, values, volumes / unit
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
        weight, count = overlap.T
        return (information - chance / (count + 1e-9)) * np.sqrt(weight / self._room)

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

    def peak(self, start: Array, *, hasty: bool = False, strained: bool = False) -> Peak | None:
        """The maximum near `start`, unless it is a ridge. Its covariance is a sandwich over overlapping windows.

        A `hasty` Hessian takes fewer samples and rounds, which suits a sharp peak. Unless `strained`, strain is 0.
        """
        pose = self.climb(start[None], 0.003, 60)[0]
        scores = self._compare(pose[None], 2)[3][0]
        used = np.flatnonzero(scores[:, 3])
        if len(used) < _FEWEST_SAMPLES:
            return None
        points, pulls = self.points[used], scores[used, 3:]
        scores = scores[used] @ self._basis.astype(np.float32)
        forces, dof = window_sums(points, scores)
        probe = self._thinned() if hasty else self
        if (compliance := probe._compliance(pose, forces, 3 if hasty else 1.5)) is None:  # noqa: SLF001
            return None
        shifts = compliance @ forces.T
        twists = self._basis @ shifts
        strain = _strain(points, pulls, scores, compliance) if strained else 0.0
        return Peak(pose, twists @ twists.T, dof, self.spacing * float(np.linalg.norm(shifts)), strain)

    def _thinned(self) -> "Similarity":
        thinned, (points, values, weights) = copy.copy(self), (column[::_THINNING].copy() for column in self._samples)
        thinned._samples = points, values, _THINNING * weights  # noqa: SLF001
        return thinned

    def _compliance(self, pose: Array, forces: Array, slack: float) -> Array | None:
        """The inverse of the Hessian, by secants that span the error which `forces` then cause.

        Shorter ones would see the ripples that noise leaves on a flat peak, and longer ones the flanks of a sharp one.
        They are taken again if they turn out over `slack` times too short.
        """
        axes, steps = np.eye(6), np.full(6, _FIRST)
        for _ in range(_MOST_ROUNDS):
            twists = (self._basis @ axes * steps).T
            gradients = self._compare(advance(pose, np.concatenate([twists, -twists])), 1)[2]
            hessian = axes / (2 * steps) @ (gradients[6:] - gradients[:6])
            strengths, directions = np.linalg.eigh(hessian + hessian.T)
            if not (least := 1e-4 * strengths[-1]) > 0:
                return None
            compliance = 2 * directions / np.maximum(strengths, least) @ directions.T
            wanted, deviations, _ = np.linalg.svd(compliance @ forces.T, full_matrices=False)
            probed = 1 / np.linalg.norm(wanted.T @ axes / steps, axis=1)
            spans = np.clip(_SPAN * deviations, _SHORTEST, _LONGEST)
            too_long = (_SPAN * deviations < probed / 3) & (spans < probed / 1.5)
            if strengths[0] > least and not too_long.any() and (spans < slack * probed).all():
                break
            axes, steps = wanted, spans
        return compliance if strengths[0] > least else None

    def _compare(self, poses: Array, detail: int) -> tuple[Array, Array, Array, Array]:
        matrices = self.source.to_voxels @ poses
        information, overlap, gradients, scores = compare(self._channels, self._samples, self._bins, matrices, detail)
        return information, overlap, gradients @ self._basis, scores


def _strain(points: Array, pulls: Array, scores: Array, compliance: Array) -> float:
    """The RMS stretch that one step of an affine fit would make, less what chance explains.

    Its Hessian is the outer product of the scores, scaled as the rigid motions' is.
    """
    arms, (first, second) = (points - points.mean(axis=0)).astype(np.float32), np.triu_indices(3)
    stresses = pulls[:, first] * arms[:, second] + pulls[:, second] * arms[:, first]
    information = (scores.T @ scores).astype(float)
    stresses = stresses - scores @ (np.linalg.pinv(information) @ (scores.T @ stresses)).astype(np.float32)
    softness = np.linalg.slogdet(compliance @ information)[1] / 6
    loads = np.vstack([stresses.sum(axis=0), window_sums(points, stresses - stresses.mean(axis=0))[0]])
    strains = np.zeros((len(loads), 3, 3))
    strains[:, first, second] = np.exp(softness) * loads @ np.linalg.pinv((stresses.T @ stresses).astype(float))
    strains, spread = strains + strains.mT, arms.T @ arms
    squares = np.sum(strains @ spread * strains, axis=(1, 2)) / spread.trace()
    return float(np.sqrt(max(squares[0] - squares[1:].sum(), 0)))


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
