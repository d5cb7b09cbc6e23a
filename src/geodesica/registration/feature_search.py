"""Matching sets whose points or frames have true partners, though some are missing and some spurious."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc

from geodesica._kernels.registration import patches, votes
from geodesica._kernels.registration.kdtree import nearest, neighbours
from geodesica._kernels.registration.rigid_fit import fit_rigid
from geodesica._progress import report
from geodesica._typing import Array
from geodesica.registration.cloud import Cloud, quantile, spread_indices
from geodesica.registration.motions import moved

_LOCAL, _BASES, _LARGEST_TABLE = 24, 120, 4_000_000
# The log of the expected number of fits as good by chance: below this it is a match, and below that the search ends.
_SIGNIFICANT, _CERTAIN = math.log(1e-3), -40.0
_UNTRIED = 3 * math.log(4 * 4)  # the log of the triangles counted for the smallest sets
_WIDEST_TURN = math.radians(60)


class Pairing(NamedTuple):
    surprise: float
    """The log of the number of fits as good that chance would give."""
    pairs: Array
    """(M, 2), as places in the sorted clouds."""
    rival: Array | None = None
    """The pairs at another pose, if they are nearly as many."""


class Features:
    """Two clouds, and the rotations (N, 3, 3) of their sorted points if they are frames."""

    def __init__(self, source: Cloud, target: Cloud, turns: tuple[Array, Array] | None = None) -> None:
        self.source, self.target, self.turns = source, target, turns
        self.reach = target.spacing * (0.6 if turns is None else 1.0)
        # The crowding round each point, and the depth of the layer that they lie in, say what chance would do.
        count = min(6, len(target) - 1)
        self._crowding = count / neighbours(target.tree, target.points, count + 1)[0][:, -1] ** 2
        sizes = (min(12, len(target)),) * 2
        layers = patches.fit_patches(target.tree, np.ones(len(target)), np.zeros(3), sizes, target.sample(32)).patches
        self._depth = max(2 * quantile(layers[:, patches.THICKNESS]), 1e-9 * target.spacing)

    def grow(self, poses: Array, around: Array) -> Pairing:
        """Refit poses (K, 4, 4) that hold near a point, on more and more of the source, and keep the best."""
        order, count = np.argsort(np.linalg.norm(self.source.points - around, axis=1)), _LOCAL
        for _ in range(3 + math.ceil(math.log(max(len(order) / _LOCAL, 1), 2))):
            points = self.source.points[order[:count]]
            distances, partners = nearest(self.target.tree, moved(poses, points), self.reach)
            weights = (1 - (distances / self.reach) ** 2) ** 2 * (
                self._angles(poses, order[:count], partners) < _WIDEST_TURN
            )
            fits = fit_rigid(points, self.target.points[partners], weights)
            poses, count = np.where(np.isnan(fits), poses, fits), 2 * count
        return self.pair_up(poses[np.argmax(weights.sum(axis=1))])

    def pair_up(self, pose: Array) -> Pairing:
        """The pairs at a pose, one to one, refitted until they no longer change."""
        pairing = self._pairs_at(pose)
        for _ in range(10 if pairing.surprise < 20 else 0):
            pose = fit_rigid(self.source.points[pairing.pairs[:, 0]], self.target.points[pairing.pairs[:, 1]])
            if np.isnan(pose).any():
                break
            last, pairing = pairing, self._pairs_at(pose)
            if np.array_equal(last.pairs, pairing.pairs) or pairing.surprise == math.inf:
                break
        return pairing

    def _pairs_at(self, pose: Array) -> Pairing:
        total, fixed = len(self.source), 3 if self.turns is None else 1
        distances, partners = nearest(self.target.tree, moved(pose, self.source.points), 1.5 * self.reach)
        angles = self._angles(pose, np.arange(total), partners)
        found = np.flatnonzero((partners >= 0) & (angles < _WIDEST_TURN))
        found = found[np.argsort(distances[found])]
        found = found[np.sort(np.unique(partners[found], return_index=True)[1])]
        if len(found) <= max(fixed, 2):
            return Pairing(math.inf, np.empty((0, 2), int))
        gaps, counts = np.maximum(distances[found], 1e-9 * self.reach), np.arange(1, len(found) + 1)
        # A fit to few points leaves less than their noise.
        widths = gaps * np.sqrt(counts / np.maximum(counts - 2, 1))
        chances = self._crowding[partners[found]].mean() * widths**2 * np.minimum(widths / self._depth, 1)
        if self.turns is not None:
            widest = np.maximum(np.maximum.accumulate(angles[found]), 1e-4)
            chances = np.minimum(chances, 1) * (widest - np.sin(widest)) / math.pi
        tails = bdtrc(counts[fixed:] - fixed - 1, total - fixed, -np.expm1(-chances[fixed:]))
        best = len(tails) - 1 - int(np.argmin(tails[::-1]))
        surprise = math.log(max(tails[best], 1e-300)) + fixed * math.log(total * len(self.target)) + math.log(total)
        # The most surprising set leaves out the tail of the noise, which the covariance needs.
        kept = np.sort(found[gaps <= max(gaps[best + fixed], 3 * gaps[(best + fixed) // 2], 1e-4 * self.reach)])
        return Pairing(surprise, np.column_stack([kept, partners[kept]]))

    def _angles(self, poses: Array, places: Array, partners: Array) -> Array:
        if self.turns is None:
            return np.zeros(partners.shape)
        traces = ((poses[..., None, :3, :3] @ self.turns[0][places]) * self.turns[1][partners]).sum(axis=(-2, -1))
        return np.arccos(np.clip((traces - 1) / 2, -1, 1))

    def search(self, generator: np.random.Generator) -> Pairing:
        """The best pairing at any pose, from triangles or single frames of the source laid on the target."""
        source, target = self.source, self.target
        corners = spread_indices(len(source), _BASES)
        corners = np.resize(generator.permutation(corners), _BASES if self.turns is None else len(corners))
        around = neighbours(
            source.tree, source.points[corners], min(len(source), _LOCAL * (1 if self.turns is None else 2))
        )[1]
        scores, poses = np.empty(len(target)), np.tile(np.eye(4), (len(target), 1, 1))
        tree, out = (target.points.ravel(), target.tree.nodes), (scores, poses.ravel())
        if self.turns is None:
            count = min(
                48 * max(source.spacing / target.spacing, 1) ** 3, len(target), _LARGEST_TABLE / len(target) + 24
            )
            table = neighbours(target.tree, target.points, int(count))
        best, record, confirmed = Pairing(math.inf, np.empty((0, 2), int)), 0.0, 0
        for done, local in enumerate(around):
            report("Searching for features", done / len(around))
            if self.turns is None:
                points = _with_triangle_first(source.points[local], generator)
                votes.triangle_guesses(*tree, *table, points.ravel(), 0.35 * target.spacing, *out)
            else:
                frames = source.points[local].ravel(), self.turns[0][local].ravel()
                votes.frame_guesses(*tree, self.turns[1].ravel(), *frames, self.reach, *out)
            record = max(0.95 * record, scores.max())
            if scores.max() >= 0.8 * record:
                pairing = self.grow(poses[np.argsort(-scores)[:4]], source.points[local[0]])
                # A repeated motif, such as a helix, also beats chance. So stop only for most of a set, or a third find.
                confirmed += pairing.surprise < _CERTAIN and np.array_equal(pairing.pairs, best.pairs)
                if pairing.surprise < best.surprise or (
                    pairing.surprise == best.surprise and len(pairing.pairs) > len(best.pairs)
                ):
                    best, confirmed = pairing, 0
                    # A symmetry lays the same points just as well elsewhere.
                    elsewhere = poses[np.flatnonzero(scores >= 0.85 * scores.max())], source.points[local[0]]
                if best.surprise < _CERTAIN and (
                    len(best.pairs) > 0.8 * min(len(source), len(target)) or confirmed > 2
                ):
                    break
        return best._replace(rival=self._rival(best, *elsewhere)) if is_match(best) else best

    def _rival(self, best: Pairing, poses: Array, around: Array) -> Array | None:
        """Grow guesses that are not the best pose, and keep their pairs if they are nearly as many."""
        points, partners = self.source.points[best.pairs[:, 0]], self.target.points[best.pairs[:, 1]]
        nearby = np.argsort(np.linalg.norm(points - around, axis=1))[: _LOCAL // 2]
        gaps = np.linalg.norm(moved(poses, points[nearby]) - partners[nearby], axis=-1).mean(axis=-1)
        if not len(poses := poses[gaps > self.reach][:8]):
            return None
        other = self.grow(poses, around)
        shared = np.intersect1d(best.pairs @ [len(self.target), 1], other.pairs @ [len(self.target), 1])
        differs = len(other.pairs) >= 0.8 * len(best.pairs) > 2 * len(shared)
        return other.pairs if differs and is_match(other) and other.surprise < 0.7 * best.surprise else None


def is_match(pairing: Pairing, started_nearby: bool = False) -> bool:
    """From a start nearby, few of the triangles that `surprise` counts were tried. Small sets need that allowed for."""
    return pairing.surprise < _SIGNIFICANT + _UNTRIED * started_nearby


def _with_triangle_first(points: Array, generator: np.random.Generator) -> Array:
    """Move up two neighbours of the first point that make a broad triangle with it."""
    drawn = 1 + generator.permutation(min(len(points) - 1, 14))[:4]
    arms = points[drawn] - points[0]
    second, third = drawn[0], drawn[1 + np.argmax(np.linalg.norm(np.cross(arms[0], arms[1:]), axis=1))]
    return points[[0, second, third, *(k for k in range(1, len(points)) if k not in (second, third))]]
