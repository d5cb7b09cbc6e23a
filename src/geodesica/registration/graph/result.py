"""Poses from many pairwise registrations, and how wrong they may be."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from geodesica._typing import Array
from geodesica.registration.graph.fit import residuals_of
from geodesica.registration.graph.loops import close_loops, looped_parts, spanning_forest
from geodesica.registration.graph.measurements import Measurements
from geodesica.registration.graph.noise import CommonNoise
from geodesica.registration.graph.search import Examination, Search
from geodesica.registration.motions import shift_origins, twists_about

_UNIFORM_TURN = (math.pi**2 / 3 + 2) / 3  # the variance of a uniform rotation's vector, along one axis


class LoopConsistency(NamedTuple):
    """How far the shortest loop through each inlier is from closing. It needs no fit. NaN without short loops."""

    n_pairs: int
    """The inliers that lie on a short loop of inliers."""
    length: float
    """The mean number of pairs in those loops."""
    rotation: float
    """The RMS angle, in radians."""
    translation: float
    """The RMS distance."""


class MultipleRegistration:
    """What `register_multiple` returns. Covariances and diagnostics are computed when they are first read."""

    pairs: Array
    """(E, 2), as given."""
    poses: Array
    """(N, 4, 4). The first is the identity."""
    inliers: Array
    """(E,): the pairs that did not fail."""
    placed: Array
    """(N,): false for poses whose ties to the largest consistent group contradict one another. They are guesses."""
    dof: int
    """Six for each independent loop of inliers."""

    def __init__(self, given: Measurements, search: Search, distinct: Array) -> None:
        """`distinct` holds, for each pair `given`, its place in the search."""
        search.fit()[1].system.release()
        self._given, self._search, self._distinct, data = given, search, distinct, search.data
        self.poses = shift_origins(search.poses, -data.pivot, -data.pivot)
        self.pairs = given.pairs
        self.dof = 6 * int(search.used.sum() - data.n_nodes + 1)
        inliers, self._groups = _uncontested(data.pairs, search.used, search.gross, data.n_nodes)
        self.inliers, self.placed = inliers[distinct], self._groups == np.bincount(self._groups).argmax()

    def __repr__(self) -> str:
        return (
            f"MultipleRegistration({len(self.poses)} poses, {self.inliers.sum()} inliers of {len(self.inliers)} pairs)"
        )

    @cached_property
    def covariances(self) -> Array:
        """(N, 6, 6), of the twist ξ in `pose @ exp(ξ)`, given the first pose. NaN if the noise cannot be known."""
        search = self._search
        search.linearise()
        blocks = search.fit()[1].system.invert()[0]
        if isinstance(search.noise, CommonNoise):  # Student's factor: half of `dof` went into each of two variances
            blocks[1:] *= self.dof / (self.dof - 4) if self.dof else np.nan
        if self._groups.any():  # such a pose could be anywhere that a measurement reaches
            reach = np.sum(search.residuals()[:, 3:] ** 2, axis=1).max() + np.sum(search.poses[:, :3, 3] ** 2, 1).max()
            blocks[self._groups > 0] += np.diag(np.repeat([_UNIFORM_TURN, reach], 3))
        if search.data.pivot.any():
            blocks = self._outwards @ blocks @ self._outwards.T
        return (blocks + blocks.mT) / 2

    @property
    def sigma_rot(self) -> float:
        """The RMS error of one measurement's rotation, in radians, as the residuals show it."""
        return self._sigmas[0]

    @property
    def sigma_trans(self) -> float:
        """The RMS error of one measurement's translation, as the residuals show it."""
        return self._sigmas[1]

    @cached_property
    def residuals(self) -> Array:
        """(E, 6): the twists log(Z⁻¹Tᵢ⁻¹Tⱼ) of the measurements Z."""
        return residuals_of(self.pairs, self._given.transforms, self.poses)

    @cached_property
    def squared_mahalanobis(self) -> Array:
        """(E,): μ² of each pair against the fit without it. It follows χ²₆, but is 0 for a pair on no loop."""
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
        return twists_about(-self._search.data.pivot)

    @cached_property
    def _examination(self) -> Examination:
        return self._search.examine()

    @cached_property
    def _sigmas(self) -> list[float]:
        noise, used = self._search.noise, self._search.used
        if isinstance(noise, CommonNoise):
            root = self._outwards @ np.linalg.inv(noise.whitener)
            return np.linalg.norm(root.reshape(2, -1), axis=1).tolist() if self.dof else [math.nan, math.nan]
        roots = self._outwards @ np.linalg.inv(noise.whiteners[used])
        stated = np.sum(roots.reshape(-1, 2, 18) ** 2, axis=2)
        if not self.dof:
            return np.sqrt(stated.mean(axis=0)).tolist()
        errors, spread, _ = self._examination
        absorbed = np.sum((roots @ spread[used] * roots).reshape(-1, 2, 18), axis=2)
        squares = np.sum((roots @ errors[used, :, None]).reshape(-1, 2, 3) ** 2, axis=(0, 2))
        return np.sqrt(squares / np.sum(1 - absorbed / stated, axis=0)).tolist()


def _uncontested(pairs: Array, used: Array, gross: Array, n_nodes: int) -> tuple[Array, Array]:
    """The inliers, and the groups of poses that stay together without the pairs whose every loop fails grossly."""
    if used[gross].all():
        return used, np.zeros(n_nodes, int)
    parts, whole = looped_parts(pairs[used], n_nodes)[pairs], looped_parts(pairs[used | gross], n_nodes)[pairs]
    disputed = (parts[:, 0] != parts[:, 1]) & (whole[:, 0] == whole[:, 1])
    contested = used & disputed
    # A pair that alone holds a part, against its other pairs, is no likelier right than they are.
    alone = np.bincount(parts[contested].ravel(), minlength=n_nodes) == 1
    groups = spanning_forest(pairs, n_nodes, np.flatnonzero(used & ~contested))[1]
    alone[parts[groups[pairs] == np.bincount(groups).argmax()]] = False
    return used & ~(contested & alone[parts].any(axis=1)), groups
