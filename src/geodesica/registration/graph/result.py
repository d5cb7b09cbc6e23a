"""Poses from many pairwise registrations, and how wrong they may be."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from geodesica._typing import Array
from geodesica.manifolds import SE3
from geodesica.registration.graph.fit import residuals_of
from geodesica.registration.graph.freedom import PLANE, SPACE, Freedom
from geodesica.registration.graph.loops import close_loops, looped_parts, spanning_forest
from geodesica.registration.graph.measurements import Measurements
from geodesica.registration.graph.noise import CommonNoise
from geodesica.registration.graph.search import Examination, Search
from geodesica.registration.least_squares import excess_over
from geodesica.registration.motions import shift_origins

_UNIFORM_TURN = {SPACE: (math.pi**2 / 3 + 2) / 3, PLANE: math.pi**2 / 3}  # a uniform rotation's variance along an axis


class LoopConsistency(NamedTuple):
    """The closure error of the shortest loop through each inlier. It needs no fit, and is NaN without short loops."""

    n_pairs: int
    """The number of inliers that lie on a short loop of inliers."""
    length: float
    """The mean number of pairs in those loops."""
    rotation: float
    """The RMS angle by which they fail to close, in radians."""
    translation: float
    """The RMS distance by which they fail to close, in the poses' unit of length."""


class MultipleRegistration:
    """The result of `register_multiple`, which alone constructs it.

    Covariances and diagnostics are computed when they are first read. Shapes are given for poses in 3D. In the plane,
    poses and covariances are 3×3, and a twist is the angle, x and y.

    Args:
        given: The pairs and transforms as they were given.
        search: The solved graph.
        distinct: (E,), the index in that graph of each given pair.
        robust: Whether the fit was robust.
    """

    pairs: Array
    """(E, 2), as given."""
    poses: Array
    """(N, 4, 4). Pose i maps the coordinates of image i to those of image 0, so the first is the identity."""
    inliers: Array
    """(E,), false for failed registrations and false loop closures."""
    placed: Array
    """(N,): false for poses whose ties to the largest consistent group contradict one another. They are guesses."""
    dof: int
    """The degrees of freedom: six for each independent loop of inliers, or three in the plane."""

    def __init__(self, given: Measurements, search: Search, distinct: Array, robust: bool) -> None:
        search.fit()[1].system.release()
        self._given, self._search, self._distinct, data = given, search, distinct, search.data
        self._freedom = data.freedom
        self.poses = data.freedom.own(shift_origins(search.poses, -data.pivot, -data.pivot))
        self.pairs, self._robust = given.pairs, robust
        self.dof = data.freedom.dim * int(search.used.sum() - data.n_nodes + 1)
        inliers, self._groups = _uncontested(data, search.used, search.gross)
        self.inliers, self.placed = inliers[distinct], self._groups == np.bincount(self._groups).argmax()

    def __repr__(self) -> str:
        return (
            f"MultipleRegistration({len(self.poses)} poses, {self.inliers.sum()} inliers of {len(self.inliers)} pairs)"
        )

    @cached_property
    def covariances(self) -> Array:
        """(N, 6, 6), the marginal covariance of each pose, with the first held fixed.

        It is that of the twist ξ in `pose @ exp(ξ)`: rotation in radians and then translation, along the pose's own
        axes. It is NaN if there are neither given covariances nor loops. Without given covariances it leaves out errors
        that belong to one image, since no loop shows them.
        """
        search = self._search
        search.linearise()
        blocks = search.fit()[1].system.invert()[0]
        if isinstance(search.noise, CommonNoise):  # Student's factor, for two variances that share `dof`
            blocks[1:] *= self.dof / max(self.dof - 4, 1) if self.dof else np.nan
        elif self._robust and self.dof:
            blocks = self._with_image_errors(blocks * max(search.noise.scale, 1))
        if self._groups.any():  # such a pose could be anywhere that a measurement reaches
            reach = self._freedom.sums(search.residuals() ** 2)[:, 1].max()
            reach += np.sum(search.poses[:, :3, 3] ** 2, 1).max()
            blocks[self._groups > 0] += np.diag(self._freedom.each([_UNIFORM_TURN[self._freedom], reach]))
        if search.data.pivot.any():
            blocks = self._outwards @ blocks @ self._outwards.T
        return (blocks + blocks.mT) / 2

    def _with_image_errors(self, blocks: Array) -> Array:
        """The share of the stated variance that the loops do not show is taken to belong to the images.

        It cancels round every loop, and more pairs do not average it away: a pose is no surer than one pair.
        """
        search, used = self._search, self._search.used
        residuals = np.einsum("eij,ej->ei", search.noise.whiteners[used], search.residuals()[used])
        unseen = 1 - np.sum(residuals**2) / chdtri(self.dof, 0.95)
        if unseen <= 0:
            return blocks
        roots = np.linalg.inv(search.noise.whiteners[used])
        single = _of_one_pair(search.data.pairs[used], search.poses, roots, self._freedom)
        blocks[1:] += unseen * excess_over(single, blocks[1:])
        return blocks

    @property
    def sigma_rot(self) -> float:
        """The RMS angle, in radians, by which one pair is inconsistent with the rest. Its error may be far larger."""
        return self._sigmas[0]

    @property
    def sigma_trans(self) -> float:
        """The RMS distance by which one pair is inconsistent with the rest."""
        return self._sigmas[1]

    @cached_property
    def residuals(self) -> Array:
        """(E, 6), the twists log(Z⁻¹Tᵢ⁻¹Tⱼ) of the measurements Z: rotation in radians and then translation."""
        return residuals_of(self.pairs, self._given.transforms, self._freedom.embedded(self.poses), self._freedom)

    @cached_property
    def squared_mahalanobis(self) -> Array:
        """(E,): μ² of each pair against the fit without it. It follows χ²₆ (χ²₃ in the plane), but is 0 on no loop."""
        return self._examination.squares[self._distinct]

    @cached_property
    def variance_factor(self) -> float:
        """Σμ² of the inliers' residuals over `dof`: near 1 if the covariances are right, and more if optimistic."""
        return float(np.sum(self._examination.errors[self._search.used] ** 2)) / self.dof if self.dof else math.nan

    @cached_property
    def loop_consistency(self) -> LoopConsistency:
        """How well short loops of inliers close."""
        data, used = self._search.data, self._search.used
        transforms = shift_origins(data.transforms[used], -data.pivot, -data.pivot)
        shortest = close_loops(data.pairs[used], transforms, data.floors).shortest
        found = shortest[np.isfinite(shortest[:, 2])]
        if not len(found):
            return LoopConsistency(0, math.nan, math.nan, math.nan)
        return LoopConsistency(len(found), float(found[:, 2].mean()), *np.sqrt(np.mean(found[:, :2] ** 2, 0)).tolist())

    @property
    def _outwards(self) -> Array:
        return self._freedom.twists_about(-self._search.data.pivot)

    @cached_property
    def _examination(self) -> Examination:
        return self._search.examine()

    @cached_property
    def _sigmas(self) -> list[float]:
        noise, used, sums = self._search.noise, self._search.used, self._freedom.sums
        if isinstance(noise, CommonNoise):
            root = self._outwards @ np.linalg.inv(noise.whitener)
            return np.sqrt(sums(np.sum(root**2, axis=1))).tolist() if self.dof else [math.nan, math.nan]
        roots = self._outwards @ np.linalg.inv(noise.whiteners[used])
        stated = sums(np.sum(roots**2, axis=2))
        if not self.dof:
            return np.sqrt(stated.mean(axis=0)).tolist()
        errors, spread, _ = self._examination
        absorbed = sums(np.sum(roots @ spread[used] * roots, axis=2))
        squares = sums(np.sum((roots @ errors[used, :, None]) ** 2, axis=(0, 2)))
        return np.sqrt(squares / np.sum(1 - absorbed / stated, axis=0)).tolist()


def _of_one_pair(pairs: Array, poses: Array, roots: Array, freedom: Freedom) -> Array:
    """The covariance (N − 1, dim, dim) of a pair from the first pose to each other. `roots` are those of the pairs'.

    Each image adds half of its pairs' mean. A pair's own covariance counts only where it is larger, since it is an
    estimate that no loop checks, and may be small by luck.
    """
    relative = SE3().inverse(poses[pairs[:, 0]]) @ poses[pairs[:, 1]]
    roots = np.stack([freedom.adjoint(relative) @ roots, roots], axis=1)  # in the frames of both ends
    covariances = roots @ roots.mT

    def means(ends: Array) -> Array:
        sums = np.zeros((len(poses), freedom.dim, freedom.dim))
        np.add.at(sums, pairs[ends], covariances[ends])
        return sums / np.bincount(pairs[ends], minlength=len(poses)).clip(1)[:, None, None]

    own, back = means(pairs >= 0) / 2, freedom.adjoint(SE3().inverse(poses[1:]))
    usual = own[1:] + back @ own[0] @ back.mT
    return usual + excess_over(means(pairs[:, ::-1] == 0)[1:], usual)


def _uncontested(data: Measurements, used: Array, gross: Array) -> tuple[Array, Array]:
    """The inliers, and the groups of poses that stay together without the pairs whose every loop fails grossly."""
    pairs, n_nodes = data.pairs, data.n_nodes
    if used[gross].all():
        return used, np.zeros(n_nodes, int)
    parts, whole = looped_parts(pairs[used], n_nodes)[pairs], looped_parts(pairs[used | gross], n_nodes)[pairs]
    disputed = (parts[:, 0] != parts[:, 1]) & (whole[:, 0] == whole[:, 1])
    contested = used & disputed & ~data.odometry
    # A pair that alone holds a part, against its other pairs, is no likelier right than they are.
    alone = np.bincount(parts[contested].ravel(), minlength=n_nodes) == 1
    groups = spanning_forest(pairs, n_nodes, np.flatnonzero(used & ~contested))[1]
    alone[parts[groups[pairs] == np.bincount(groups).argmax()]] = False
    return used & ~(contested & alone[parts].any(axis=1)), groups
