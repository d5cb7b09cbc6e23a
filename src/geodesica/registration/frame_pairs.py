"""Pairs of frames, and their least-squares fit."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from geodesica._kernels.registration.landmark_errors import ROUNDING
from geodesica._kernels.registration.rigid_steps import refine
from geodesica._kernels.rigid import rotations
from geodesica._typing import Array
from geodesica.manifolds import SE3, SO3
from geodesica.registration.least_squares import inverse_information, rounding_variance, uncentred
from geodesica.registration.motions import motion_metric, moved, turned_covariance
from geodesica.registration.result import Registration, pooled_dof

ORIENTED = np.eye(3)[None]
_TURNS = np.diag([1.0, 1, 1, 0, 0, 0])


@dataclass(frozen=True)
class FramePairs:
    source: Array
    target: Array
    whitening: Array | None

    def __getitem__(self, rows: Array) -> "FramePairs":
        return FramePairs(
            self.source[rows], self.target[rows], None if self.whitening is None else self.whitening[rows]
        )

    @cached_property
    def turns(self) -> Array:
        """The rotation that each pair suggests."""
        return self.target[:, :3, :3] @ self.source[:, :3, :3].mT

    @cached_property
    def rounding(self) -> Array:
        """The least variances of rotation and position."""
        return np.array(
            [(8 * ROUNDING) ** 2, rounding_variance(self.source[:, :3, 3], self.target[:, :3, 3]) or 1e-130]
        )

    def residuals(self, transform: Array) -> Array:
        turns = rotations.relative_log(self.turns @ transform[:3, :3].T, SO3.identity, rotations.STRAIGHT)
        return np.hstack([turns, self.target[:, :3, 3] - moved(transform, self.source[:, :3, 3])])

    def squares(self, transforms: Array, group: Array = ORIENTED) -> Array:
        """Squared angles and distances (B, N, 2) under each transform. `group` begins with the identity."""
        gaps = self.target[:, :3, 3] - moved(transforms, self.source[:, :3, 3])
        turns = [self.turns, *(self.target[:, :3, :3] @ (self.source[:, :3, :3] @ other).mT for other in group[1:])]
        bases = transforms[:, None, :3, :3]
        angles = np.min([rotations.relative_log(turn, bases, rotations.SQUARED_NORM) for turn in turns], axis=0)
        return np.stack([angles, np.einsum("bni,bni->bn", gaps, gaps)], axis=-1) + self.rounding

    def guesses(self, rows: Array, group: Array) -> Array:
        """The transforms that fit single pairs, under each symmetry."""
        turned = np.repeat(self.source[rows, None], len(group), axis=1)
        turned[..., :3, :3] = turned[..., :3, :3] @ group
        return (self.target[rows, None] @ SE3().inverse(turned)).reshape(-1, 4, 4)

    def best_guess(self, rows: Array, group: Array) -> Array:
        guesses = self.guesses(rows, group)
        squares = np.sort(self.squares(guesses, group), axis=1)[:, : len(self.source) // 2 + 1]
        scores = np.log(squares.mean(axis=1) + 1e-20 * squares.max(axis=(0, 1))).sum(axis=1)
        first = np.argmin(scores) // len(group) * len(group)
        # The rounding of an exact fit must not pass for a preference.
        siblings = self.squares(guesses[first : first + len(group)], group).mean(axis=1) + 1e8 * self.rounding
        lowest, second = np.sort(np.log(siblings).sum(axis=1))[:2]
        if second - lowest < 1e-6:
            raise ValueError(
                "The transform is not unique: a symmetry of the frames fits as well. Add a frame off their common axis."
            )
        return guesses[np.argmin(scores)]

    def aligned(self, transform: Array, group: Array) -> "FramePairs":
        """With each frame of the source in the form that lands nearest to its partner."""
        if len(group) == 1:
            return self
        relative = (transform[:3, :3] @ self.source[:, :3, :3]).mT @ self.target[:, :3, :3]
        source = self.source.copy()
        source[:, :3, :3] = source[:, :3, :3] @ group[np.argmax(relative.reshape(-1, 9) @ group.reshape(-1, 9).T, 1)]
        return replace(self, source=source)

    def closed_form(self, masks: Array, variances: Array) -> Array:
        """For subsets (B, N) and variances (B, 2), the best transforms if angles are measured by their chords."""
        shares, x, y = masks / masks.sum(axis=1, keepdims=True), self.source[:, :3, 3], self.target[:, :3, 3]
        centres, images = shares @ x, shares @ y
        cross = (shares[..., None] * (y - images[:, None])).mT @ (x - centres[:, None])
        turns = (shares @ self.turns.reshape(-1, 9)).reshape(-1, 3, 3)
        transforms = np.tile(np.eye(4), (len(masks), 1, 1))
        transforms[:, :3, :3] = SO3().projection(turns + 2 * cross * (variances[:, 0] / variances[:, 1])[:, None, None])
        transforms[:, :3, 3] = images - np.einsum("bij,bj->bi", transforms[:, :3, :3], centres)
        return transforms

    def refit(self, masks: Array, variances: Array) -> Array:
        return self.squares(self.closed_form(masks, variances))

    def fit(self) -> tuple[Registration, Array]:
        """The result, and the whitening that it used."""
        source, target, count = self.source.copy(), self.target.copy(), len(self.source)
        centre, image = source[:, :3, 3].mean(axis=0), target[:, :3, 3].mean(axis=0)
        source[:, :3, 3] -= centre
        target[:, :3, 3] -= image
        centred, everything = FramePairs(source, target, None), np.ones((1, count), bool)
        if self.whitening is None:
            transform, whitening, parts = centred.estimate_noise(self.rounding)
        else:
            whitening, parts = self.whitening, []
            variances = 1 / np.einsum("nij,nij->j", whitening, whitening).reshape(1, 2, 3).sum(axis=-1)
            transform = centred.closed_form(everything, variances)[0]
        places = source[:, :3, 3], target[:, :3, 3]
        transform, covariance, residuals = refine(*places, centred.turns, whitening, transform)
        dof = pooled_dof(covariance, parts) if parts else math.inf
        if parts:  # Kackar and Harville's allowance for weights that were themselves estimated
            (first, first_dof), (second, second_dof) = parts
            scales = np.sqrt(covariance.diagonal())[:, None]
            shared = first @ (np.linalg.solve(covariance / scales / scales.T, second / scales) / scales)
            covariance = covariance + 4 * (1 / first_dof + 1 / second_dof) * shared
        return uncentred((transform, covariance, residuals), centre, image, dof), whitening

    def estimate_noise(self, rounding: Array) -> tuple[Array, Array, list[tuple[Array, float]]]:
        """Restricted maximum likelihood, on centred frames: a transform, the whitening, and each variance's share."""
        count, arms = len(self.source), self.source[:, :3, 3]
        radius, leverage = np.vdot(arms, arms) / count, count * motion_metric(arms, 0)
        variances, everything = np.array([1.0, radius + rounding[1]]), np.ones((1, count), bool)
        for _ in range(50):
            transform = self.closed_form(everything, variances[None])[0]
            blocks = [count / variances[0] * _TURNS, turned_covariance(leverage, transform[:3, :3]) / variances[1]]
            covariance = inverse_information(blocks[0] + blocks[1])
            dofs = np.array([3 * count - np.vdot(block, covariance) for block in blocks])
            residuals = self.residuals(transform)
            previous = variances
            variances = np.maximum(
                np.einsum("ni,ni->i", residuals, residuals).reshape(2, 3).sum(axis=1) / dofs, rounding
            )
            # Exact positions on a line must not drown the rotations, which alone fix the turn about it.
            variances[1] = max(variances[1], 1e-12 * radius * variances[0])
            if abs(variances / previous - 1).max() < 1e-4:
                break
        parts = [(covariance @ block @ covariance, dof) for block, dof in zip(blocks, dofs, strict=True)]
        return transform, np.diag(np.repeat(variances**-0.5, 3)), parts
