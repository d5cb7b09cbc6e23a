"""The closed form of a hand-eye calibration, and the faults of the poses that it reveals."""

import math
from typing import NoReturn

import numpy as np

from geodesica._formulas import rigid
from geodesica._typing import Array
from geodesica.manifolds import SO3
from geodesica.registration.result import NotUniqueError

FEWEST_TO_JUDGE = 5  # poses
_NO_NOISE = math.radians(5) ** 2  # a spread of the axes that is real, however badly the poses fit
_OTHER_UNIT = 1.5  # a ratio of lengths that no noise explains


def closed_form(a: Array, b: Array, weights: Array) -> tuple[Array, Array]:
    """X and Y (B, 4, 4) for weights (B, N): the rotations by Shah's (2013) Kronecker product, then the translations."""
    shares, turns = weights / weights.sum(axis=1, keepdims=True), a[:, :3, :3]
    left, _, right = np.linalg.svd(_kronecker(turns, b[:, :3, :3], shares))
    matrices = np.array([right[:, 0], left[..., 0]]).reshape(2, -1, 3, 3)
    transforms = np.tile(np.eye(4), (2, len(weights), 1, 1))
    transforms[..., :3, :3] = SO3().projection(matrices * np.where(np.linalg.det(matrices) < 0, -1, 1)[..., None, None])
    x, y = rigid.invert(transforms[0]), transforms[1]
    # Along the axes of a's fixed frame, each gap is Rₐ·t + u for the translations t of X and u of Y.
    gaps, mean = b[:, :3, 3] @ y[:, :3, :3] - a[:, :3, 3], (shares @ turns.reshape(-1, 9)).reshape(-1, 3, 3)
    centre = shares[:, None] @ gaps
    moments = ((gaps - centre) * shares[..., None]).reshape(len(shares), 1, -1) @ turns.reshape(-1, 3)
    offset = moments @ np.linalg.pinv(np.eye(3) - mean.mT @ mean, hermitian=True)
    x[:, :3, 3], y[:, :3, 3] = offset[:, 0], ((centre - offset @ mean.mT) @ y[:, :3, :3].mT)[:, 0]
    return x, y


def _kronecker(first: Array, second: Array, shares: Array) -> Array:
    """The means (B, 9, 9) of second ⊗ first. If second = Y·first·X, each takes Xᵀ to Y and shortens all else."""
    means = (second.reshape(-1, 9).T * shares[:, None]) @ first.reshape(-1, 9)
    return means.reshape(-1, 3, 3, 3, 3).swapaxes(2, 3).reshape(-1, 9, 9)


def check_motions(a: Array, b: Array) -> None:
    """The first singular value falls short of 1 by the variance of the noise, and the second by that of the tilts."""
    count, first, second = len(a), a[:, :3, :3], b[:, :3, :3]
    shares = np.full((1, count), 1 / count)
    values, inverted = (np.linalg.svdvals(_kronecker(first, turns, shares)[0]) for turns in (second, second.mT))
    noise = max(1 - values[0], 0) * count / (count - 2)
    if count > 4 and noise > 1e-12 and 20 * (1 - inverted[0]) < 1 - values[0]:
        raise ValueError(
            "The poses fit far better if those of a or of b are inverted. Each must take its moving frame to its "
            "fixed one, so invert the poses of a target as a camera sees it, with SE3().inverse or --invert."
        )
    # Outliers among the poses of one must not pass for tilts that the other lacks.
    tilts = [1 - np.linalg.svdvals(turns.mean(axis=0))[0] for turns in (first, second)]
    if min(values[0] - values[1] if noise < _NO_NOISE else 1, *tilts) < min(4 * noise, _NO_NOISE) + 1e-12:
        _refuse(first, math.sqrt(3 * noise))


def check_lengths(a: Array, b: Array, rotation: Array, floor: float) -> None:
    """Robots often count in millimetres, and cameras in metres. `rotation` is that of Y."""
    columns = np.concatenate([a[:, :3, :3], a[:, :3, 3:], (b[:, :3, 3] @ rotation)[..., None]], axis=2)
    # What X's translation and Y's cannot explain of the two sets of positions must be the same.
    triangle = np.asarray(np.linalg.qr((columns - columns.mean(axis=0)).reshape(-1, 5), mode="r"))
    first, second = triangle[3:, 3:].T
    sizes = math.hypot(*first), math.hypot(*second)
    alike = abs(first @ second) > 0.98 * sizes[0] * sizes[1] and min(sizes) > floor * len(a)
    if alike and len(a) >= FEWEST_TO_JUDGE and max(sizes) > _OTHER_UNIT * min(sizes):
        raise ValueError(
            f"The motions of b are {sizes[1] / sizes[0]:.4g} times as long as those of a. Give both in the same unit "
            "of length, and check the size of the target."
        )


def _refuse(turns: Array, misfit: float) -> NoReturn:
    mean = turns.mean(axis=0)
    spreads, axes = np.linalg.eigh(np.eye(3) - mean.T @ mean)
    least, most = np.sqrt(spreads[[0, 2]].clip(0))
    limit = max(3 * misfit, 1e-5)
    noise = f"the {math.degrees(misfit):.2g}° by which a and b disagree"
    if most < limit or least > 0.5 * most:
        raise NotUniqueError(
            f"The calibration is not unique: the poses hardly turn, only by half turns, or not beyond {noise}, so no "
            "direction of X's translation can be seen. Add poses that turn about two different axes. If the "
            "disagreement is large, check that the rows correspond, or fit robustly."
        )
    axis = axes[:, 0] * np.sign(axes[abs(axes[:, 0]).argmax(), 0])
    own, fixed = (", ".join(f"{value:.3g}" for value in np.round(each, 3) + 0) for each in (axis, mean @ axis))
    raise NotUniqueError(
        f"The calibration is not unique: all motions turn about one axis, within {noise}. X's translation cannot be "
        f"seen in that direction, which is ({own}) in the moving frame of a, and ({fixed}) in its fixed frame. "
        "Add poses that are tilted about another axis."
    )
