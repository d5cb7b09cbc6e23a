"""The absolute and relative errors of an estimated trajectory (Sturm et al. 2012)."""

import math
import warnings
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from geodesica._formulas import rigid
from geodesica._typing import Array
from geodesica.manifolds import SO3
from geodesica.registration.pose_errors import PoseErrors
from geodesica.registration.stamps import pair_by_time

_FAR_FROM_ONE = 1.1
_THIN = 0.05  # the width of a straight path, as a share of its length
_NEAR_DELTA = 0.1  # the share of a time or a distance by which a pair of poses may miss it


class TrajectoryComparison(PoseErrors):
    """The result of `compare_trajectories`: the absolute pose errors, and the alignment that leaves them.

    Args:
        times: (N,), increasing.
        estimate: (N, 4, 4), the poses at those times, from the moving frame to the world, before alignment.
        reference: (N, 4, 4), the ground truth at the same times.
        scale: Whether the alignment includes a scale factor.
    """

    transform: Array
    """4×4, from the estimate's world to the reference's, once the estimate's positions are multiplied by `scale`."""
    scale: float
    """The factor for the estimate's positions. It is 1 unless it was fitted."""
    estimate: Array
    """(N, 4, 4): the paired poses, aligned."""
    reference: Array
    """(N, 4, 4): the reference's poses at the same times."""
    aligned_by: str
    """What fixed the rotation: "positions", "orientations" for a motionless run, or "both" for a straight one."""

    def __init__(self, times: Array, estimate: Array, reference: Array, scale: bool) -> None:
        self.transform, self.scale, self.aligned_by = _alignment(estimate, reference, scale)
        if self.scale != 1:
            estimate = estimate.copy()
            estimate[:, :3, 3] *= self.scale
        self.estimate, self.reference = rigid.compose(self.transform, estimate), reference
        super().__init__(times, _between(reference, self.estimate))

    def relative(self, delta: float = 1, unit: str = "poses") -> PoseErrors:
        """The relative pose error (RPE), or drift: that of the motion from every pose to the one `delta` later.

        Args:
            delta: How far apart two poses are.
            unit: "poses"; or "time", in the unit of the timestamps; or "distance", along the reference. For these two,
                the nearest pose is taken if it is within a tenth of `delta`.

        Returns:
            The errors of all those motions, at the times at which they start.
        """
        if not (0 < delta < math.inf) or (unit == "poses" and not isinstance(delta, Integral) and delta % 1):
            raise ValueError(f"delta is {delta}, but must be positive, and whole unless unit is 'time' or 'distance'.")
        if unit == "poses":
            marks = np.arange(len(self.times))
        elif unit == "time":
            marks = self.times - self.times[0]
        elif unit == "distance":
            marks = np.append(0, np.linalg.norm(np.diff(self.reference[:, :3, 3], axis=0), axis=1).cumsum())
        else:
            raise ValueError(f"unit must be 'poses', 'time' or 'distance', not {unit!r}.")
        starts: slice | Array = slice(None, -int(delta))
        ends: slice | Array = slice(int(delta), None)
        if unit != "poses":
            nearest = np.searchsorted((marks[1:] + marks[:-1]) / 2, marks + delta)
            starts = np.flatnonzero(abs(marks[nearest] - marks - delta) <= _NEAR_DELTA * delta)
            ends = nearest[starts]
        if not len(times := self.times[starts]):
            raise ValueError(
                f"No two poses are {delta:g} apart in {unit}: the {len(marks):,} paired ones span {marks[-1]:.6g}. "
                "Choose another delta."
            )
        motions = (_between(poses[starts], poses[ends]) for poses in (self.reference, self.estimate))
        return PoseErrors(times, _between(*motions))


def compare_trajectories(
    estimate: tuple[ArrayLike, ArrayLike],
    reference: tuple[ArrayLike, ArrayLike],
    scale: bool = False,
    *,
    max_gap: float | None = None,
) -> TrajectoryComparison:
    """The absolute trajectory error (ATE) of a SLAM or odometry estimate against its ground truth.

    The reference is interpolated along geodesics at the estimate's times, or the other way round if the estimate is
    over twice as dense. The estimate is then aligned by its positions, with Umeyama's method. What the positions of a
    straight or motionless run leave open, the orientations decide.

    Args:
        estimate: Times (N,) and poses (N, 4, 4) from the moving frame to the world, as `read_poses` gives them.
        reference: Times (M,) and poses (M, 4, 4) of the ground truth, by the same clock and in the same unit of time.
        scale: Also fit a factor for the estimate's positions, which is the Sim(3) alignment that monocular SLAM needs.
        max_gap: The longest interval to interpolate in, in the unit of the times. None is 3.5 times the usual interval.

    Returns:
        The absolute errors and the alignment. Its method `relative` gives the relative pose error (RPE).

    Examples:
        The estimate is a helix at half its true size, in another world frame.

        >>> import numpy as np
        >>> from geodesica.manifolds import SE3
        >>> from geodesica.registration import compare_trajectories
        >>> times = np.linspace(0, 6, 50)
        >>> reference = SE3().group_exp(np.outer(times, [0, 0, 1, 2, 0, 0.4]))
        >>> estimate = SE3().group_exp([1, 0, 0, 5, 0, 0]) @ SE3().group_exp(np.outer(times, [0, 0, 1, 1, 0, 0.2]))
        >>> result = compare_trajectories((times, estimate), (times, reference), scale=True)
        >>> round(result.scale, 6), round(result.position_rmse, 6)
        (2.0, 0.0)

    References:
        Sturm, Engelhard, Endres, Burgard and Cremers (2012). A benchmark for the evaluation of RGB-D SLAM systems.
        IROS.

        Umeyama (1991). Least-squares estimation of transformation parameters between two point patterns. IEEE
        Transactions on Pattern Analysis and Machine Intelligence 13(4).
    """
    return TrajectoryComparison(*pair_by_time(estimate, reference, ("the estimate", "the reference"), max_gap), scale)


def _between(first: Array, second: Array) -> Array:
    return rigid.compose(rigid.invert(first), second)


def _alignment(estimate: Array, reference: Array, with_scale: bool) -> tuple[Array, float, str]:
    # Taken from the first, equal positions stay exactly equal.
    x, y = (np.ascontiguousarray(poses[:, :3, 3].T) - poses[0, :3, 3, None] for poses in (estimate, reference))
    centre, image = x.mean(axis=1), y.mean(axis=1)
    x -= centre[:, None]
    y -= image[:, None]
    size, other_size = float(np.linalg.norm(x)), float(np.linalg.norm(y))
    left, shared, right = np.linalg.svd(y @ x.T / (size * other_size or 1))
    if np.linalg.det(left @ right) < 0:
        left[:, 2], shared[2] = -left[:, 2], -shared[2]
    # With both paths at size 1: their correlation, what they share across their main direction, and their misfit.
    correlation, across, misfit = shared.sum(), shared[1:].sum(), 2 * (1 - shared.sum())
    motionless = correlation**2 < min(0.25 + 3 / len(estimate), 0.9)
    straight = across < 1e-12 + misfit * (10 if across < _THIN**2 else min(0.5, 2 / math.sqrt(len(estimate))))
    rotation, factor = left @ right, 1.0
    if motionless or straight:
        turns = np.tensordot(reference[:, :3, :3], estimate[:, :3, :3], ((0, 2), (0, 2))) / len(estimate)
        if not motionless:
            turns = 2 * left[:, :1] @ right[:1] + left[:, 1:] @ left[:, 1:].T @ turns @ right[1:].T @ right[1:]
        rotation = SO3().projection(turns)
    if motionless:
        if with_scale:
            message = "The scale is left at 1: the two paths share no motion that could show it."
            warnings.warn(message, stacklevel=4)
    elif with_scale:
        factor = float(np.vdot(rotation, y @ x.T)) / size**2
    elif max(other_size / size, size / other_size) * correlation > _FAR_FROM_ONE:
        warnings.warn(
            f"The reference is {other_size / size * correlation:.4g} times the size of the estimate, which adds to "
            "the errors. Give both in one unit of length, or fit the scale (scale=True, or --scale).",
            stacklevel=4,
        )
    transform = np.eye(4)
    transform[:3, :3] = rotation
    transform[:3, 3] = reference[0, :3, 3] + image - factor * rotation @ (estimate[0, :3, 3] + centre)
    return transform, factor, "orientations" if motionless else "both" if straight else "positions"
