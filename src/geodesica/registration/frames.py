"""Rigid registration of paired frames: places that carry an orientation."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array, Seed
from geodesica.manifolds import SE3, SO3
from geodesica.manifolds.arrays import as_real
from geodesica.manifolds.symmetries import non_oriented_symmetries, semi_oriented_symmetries
from geodesica.registration.consensus import Split, likeliest_subset, searched, settle, with_second_pose
from geodesica.registration.frame_pairs import ORIENTED, FramePairs
from geodesica.registration.least_squares import deviations, whiteners
from geodesica.registration.result import Registration

_KINDS = {
    "oriented": ORIENTED,
    "semi-oriented": semi_oriented_symmetries(),
    "non-oriented": non_oriented_symmetries(),
}
_GUESSES = 32


def register_frames(
    source: ArrayLike,
    target: ArrayLike,
    noise: ArrayLike | None = None,
    robust: bool = False,
    symmetries: str | ArrayLike = "oriented",
    random_state: Seed = 0,
) -> Registration:
    """Rigid registration of paired frames, which are points with an orientation, by least squares.

    Args:
        source: (N, 4, 4), poses that map each frame's own coordinates to those of the source.
        target: (N, 4, 4), the corresponding poses in the target, row for row.
        noise: The noise of the residuals, to which the errors of both sets add. It is two standard deviations per
            coordinate, of the rotation in radians and of the position: (2,) or (N, 2). Or it is a covariance along the
            axes of the target frames, rotation first: (6, 6) or (N, 6, 6). None estimates both deviations, which takes
            at least two pairs.
        robust: Leave out the pairs that disagree with the majority.
        symmetries: "oriented", "semi-oriented" (only the third axis has a sign), "non-oriented" (none has), or the
            rotations (K, 3, 3) about its own axes that leave a frame the same.
        random_state: The seed or generator for the first guesses.

    Returns:
        The transform for which `transform @ source` is closest to `target`, with its covariance and the residuals (N,
        6).

    Examples:
        >>> from geodesica.manifolds import SE3
        >>> from geodesica.registration import register_frames
        >>> source = SE3().random_point(5, random_state=0)
        >>> motion = SE3().group_exp([0, 0, 0, 1, 2, 3])
        >>> register_frames(source, motion @ source, noise=[0.01, 0.1]).transform[:3, 3].round(6)
        array([1., 2., 3.])

    References:
        Pennec and Thirion (1997). A framework for uncertainty and validation of 3D registration methods based on points
        and frames. International Journal of Computer Vision 25(3).
    """
    x, y = SE3().validate(source, "source"), SE3().validate(target, "target")
    if x.shape != y.shape or x.ndim > 3 or not x.size:
        raise ValueError(
            f"source and target must both have shape (N, 4, 4), row for row, but have {x.shape} and {y.shape}. "
            "For frames that are not paired, use match."
        )
    x, y = x.reshape(-1, 4, 4), y.reshape(-1, 4, 4)
    if noise is None and len(x) < 2:
        raise ValueError(
            "One pair of frames leaves no residual to estimate the noise from. Give noise, or more frames."
        )
    pairs = FramePairs(x, y, None if noise is None else _whitening(noise, y))
    group, generator = _group(symmetries), np.random.default_rng(random_state)
    rows = searched(len(x), generator)
    if len(group) > 1:
        guesses = generator.permutation(len(rows))[:_GUESSES]
        pairs = pairs.aligned(pairs[rows].best_guess(guesses, group), group)
    if not robust:
        result = pairs.fit()[0]
        return result if len(group) == 1 else pairs.aligned(result.transform, group).fit()[0]

    def fit(inliers: Array) -> tuple[Registration, Array]:
        nonlocal pairs
        result, whitening = pairs[inliers].fit()
        pairs = pairs.aligned(result.transform, group)
        residuals = pairs.residuals(result.transform)
        white = (whitening if pairs.whitening is None else pairs.whitening) @ residuals[..., None]
        return replace(result, residuals=residuals, inliers=inliers), (white**2).sum(axis=(1, 2))

    sample, inliers, smallest = pairs[rows], np.zeros(len(x), bool), min(2, len(x))
    starts = sample.guesses(generator.permutation(len(rows))[:_GUESSES], ORIENTED)
    inliers[rows], doubt = (
        likeliest_subset(sample.squares(starts), sample.refit, smallest, known=False) if len(x) > 2 else (True, 1.0)
    )
    result = settle(Split(inliers, doubt), fit, 6, smallest)
    return with_second_pose(result, lambda rest: register_frames(x[rest], y[rest], None, True, group, generator))


def _group(symmetries: str | ArrayLike) -> Array:
    if not isinstance(symmetries, str):
        given = SO3().validate(symmetries, "symmetries").reshape(-1, 3, 3)
        return np.concatenate([np.eye(3)[None], given[abs(given - np.eye(3)).max(axis=(1, 2)) > 1e-3]])
    if symmetries not in _KINDS:
        raise ValueError(f"symmetries must be {', '.join(map(repr, _KINDS))} or rotations, not {symmetries!r}.")
    return _KINDS[symmetries]


def _whitening(noise: ArrayLike, target: Array) -> Array:
    """Whiteners (N, 6, 6) of residuals along the axes of the target's space."""
    values, count = as_real(noise, "noise"), len(target)
    if values.shape in ((2,), (count, 2)):
        return np.broadcast_to(np.eye(6) / np.repeat(deviations(values), 3, axis=-1)[..., None], (count, 6, 6))
    if values.shape in ((6, 6), (count, 6, 6)):
        to_own_axes = np.zeros((count, 6, 6))
        to_own_axes[:, :3, :3] = to_own_axes[:, 3:, 3:] = target[:, :3, :3].mT
        return whiteners(values, 6) @ to_own_axes
    raise ValueError(
        f"noise has shape {values.shape}. Give the standard deviations of rotation and position, of shape (2,) or "
        f"({count}, 2), or covariances of shape (6, 6) or ({count}, 6, 6)."
    )
