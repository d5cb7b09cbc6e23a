"""The fit of matched extremal points, whose noise is anisotropic, uneven, heavy-tailed and shared by neighbours."""

import numpy as np
from scipy.linalg import eigh

from geodesica._typing import Array
from geodesica.registration.frame_hashing import FrameSets, Pose, cheapest
from geodesica.registration.frame_pairs import FramePairs
from geodesica.registration.least_squares import inverse_information, inverse_roots
from geodesica.registration.motions import motion_jacobians, turned_covariance
from geodesica.registration.result import Matching, Registration
from geodesica.registration.windows import window_sums

_TAIL = 5.0  # the degrees of freedom of Student's distribution
_LIMIT = 60.0  # μ² of a pair. That distribution exceeds it once in 100.
_REACH, _SLACK = 1.5, 2.0  # of pairs that are considered: in scales, and in the limits of the search
_ROUNDS, _UPDATES = 4, 4
_FLIP = np.array([-1.0, -1, 1, -1, -1, 1])


def fit_frames(sets: FrameSets, pose: Pose) -> tuple[Matching, Array]:
    """The result, and the covariance (6, 6) of the pairs' residuals along the axes of their frames.

    A pair's noise is a multiple of what image noise would do to its two frames, plus a variance along each axis. These
    seven numbers, the pairs and the pose are estimated in turn.
    """
    transform, pairs = pose
    units = np.repeat([1.0, sets.scale], 3)
    variances = np.array([1.0, *(0.05 * units) ** 2])
    for turn in range(_ROUNDS):
        if turn:
            pairs = sets.candidates(transform, _REACH, _SLACK)[0]
            frames, own, predicted = _paired(sets, pairs, transform)
            residuals = _times(own, frames.residuals(transform))
            squares = _whitened(residuals, predicted, variances)[1]
            kept = cheapest(pairs, squares)
            pairs = pairs[np.sort(kept[squares[kept] <= max(_LIMIT, np.median(squares[kept]))])]
        frames, own, predicted = _paired(sets, pairs, transform)
        residuals = _times(own, frames.residuals(transform))
        for _ in range(_UPDATES):
            variances = np.maximum(_updated(residuals, predicted, variances), 1e-10 * np.append(1, units**2))
        whitening, squares = _whitened(residuals, predicted, variances)
        weights = (_TAIL + 6) / (_TAIL + squares)
        whitening = np.sqrt(weights)[:, None, None] * whitening @ own
        fit = FramePairs(frames.source, frames.target, whitening).fit()[0]
        transform = fit.transform
    result = Matching.of(_with_sandwich(fit, frames, whitening), pairs=pairs)
    return result, residuals.T @ residuals / len(pairs)


def _paired(sets: FrameSets, pairs: Array, transform: Array) -> tuple[FramePairs, Array, Array]:
    """The frames, the turn (M, 6, 6) of residuals to the target frames' axes, and their predicted covariances."""
    frames = sets.paired(pairs, transform)
    own = np.zeros((len(pairs), 6, 6))
    own[:, :3, :3] = own[:, 3:, 3:] = frames.target[:, :3, :3].mT
    flipped = np.vecdot(frames.source[:, :3, 0], sets.source.frames[pairs[:, 0], :3, 0]) < 0
    signs = np.where(flipped[:, None], _FLIP, 1)
    first, second = sets.source.covariances[pairs[:, 0]], sets.target.covariances[pairs[:, 1]]
    return frames, own, first * signs[:, None] * signs[..., None] + second


def _times(matrices: Array, vectors: Array) -> Array:
    return np.einsum("nij,nj->ni", matrices, vectors)


def _whitened(residuals: Array, predicted: Array, variances: Array) -> tuple[Array, Array]:
    whitening = inverse_roots(variances[0] * predicted + np.diag(variances[1:]))
    return whitening, (_times(whitening, residuals) ** 2).sum(axis=1)


def _updated(residuals: Array, predicted: Array, variances: Array) -> Array:
    """A step towards maximum likelihood: each part is scaled by what is seen of it over what is expected."""
    whitening, squares = _whitened(residuals, predicted, variances)
    precisions = whitening.mT @ whitening
    pulls = _times(precisions, residuals) * np.sqrt((_TAIL + 6) / (_TAIL + squares))[:, None]
    seen = np.append(np.vdot(pulls, _times(predicted, pulls)), (pulls**2).sum(axis=0))
    expected = np.append(np.vdot(precisions, predicted), precisions.sum(axis=0).diagonal())
    return variances * seen / expected / (1 - 1 / len(residuals))


def _with_sandwich(fit: Registration, frames: FramePairs, whitening: Array) -> Registration:
    """With the covariance that regions of the object show, and in no direction less than independent pairs give."""
    centre, rotation = np.asarray(fit.centre), fit.transform[:3, :3]
    arms = (frames.source[:, :3, 3] - centre) @ rotation.T
    rows = whitening @ np.concatenate([np.broadcast_to(np.eye(3, 6), (len(arms), 3, 6)), motion_jacobians(arms)], 1)
    scores = _times(rows.mT, _times(whitening, np.asarray(fit.residuals)))
    information = rows.reshape(-1, 6).T @ rows.reshape(-1, 6)
    bread = inverse_information(information - 2 / (_TAIL + 6) * scores.T @ scores)  # weights fall as residuals grow
    # A pair pulls the fit its own way. Among few, it must be judged by the fit to the others.
    others = inverse_information(information) @ (information - rows.mT @ rows)
    scores = np.linalg.solve(others.mT, scores[..., None])[..., 0]
    sums, dof = window_sums(arms, scores, 6 - np.trace(others, axis1=1, axis2=2))
    independent = scores.T @ scores + information * 6 / len(arms)
    excess, axes = eigh(sums.T @ sums, independent)
    root = bread @ independent @ axes * np.sqrt(np.maximum(excess, 1))
    covariance = turned_covariance(root @ root.T, rotation.T) * (1 + 7 / len(arms))  # for seven estimated variances
    return Registration.about(centre, fit.transform, covariance, dof, residuals=fit.residuals, inliers=fit.inliers)
