"""The errors of a series of poses, and statistics that allow for their correlation in time."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from geodesica._kernels.rigid import rotations
from geodesica._typing import Array
from geodesica.manifolds import SE3

_BLOCKS = 64  # their means show a slow drift that the jitter of single poses would hide
_FEWEST_TERMS, _MOST_TERMS = 2, 8


class ErrorIntervals(NamedTuple):
    """Confidence intervals for the errors of a much longer run of the same kind. Each has its lower end first."""

    position_rmse: Array
    """(2,), in the reference's unit of length."""
    rotation_rmse: Array
    """(2,), in radians."""
    mean: Array
    """(2, 6), for the mean error: its rotation vector in radians, and then its translation."""


class PoseErrors:
    """A time series of pose errors, with their RMS values, mean and covariance.

    Args:
        times: (N,), increasing.
        errors: (N, 4, 4), each of which maps the estimate's moving frame to the reference's.
    """

    times: Array
    """(N,), in the unit of the trajectories."""
    errors: Array
    """(N, 4, 4): `reference @ error` is the estimate."""
    position_errors: Array
    """(N,), the lengths of their translations, in the reference's unit of length."""
    rotation_errors: Array
    """(N,): their angles, in radians."""
    position_rmse: float
    """The root mean square of `position_errors`: the absolute trajectory error (ATE), or the relative one (RPE)."""
    rotation_rmse: float
    """The root mean square of `rotation_errors`, in radians."""

    def __init__(self, times: Array, errors: Array) -> None:
        self.times, self.errors = times, errors
        coords = rotations.relative_log(errors, SE3.identity, rotations.STRAIGHT).reshape(-1, 2, 3)
        squares = np.einsum("nki,nki->kn", coords, coords)
        self.rotation_errors, self.position_errors = np.sqrt(squares)
        self.rotation_rmse, self.position_rmse = np.sqrt(squares.mean(axis=1)).tolist()

    def __repr__(self) -> str:
        sizes = f"{self.position_rmse:.3g} and {math.degrees(self.rotation_rmse):.3g}° RMS"
        return f"{type(self).__name__}({len(self.errors)} poses, {sizes})"

    @cached_property
    def mean(self) -> Array:
        """4×4: the Fréchet mean. In absolute errors, it shows an offset between the two moving frames."""
        from geodesica.metrics import LeftInvariant  # the RMS errors alone need neither the metrics nor SciPy

        return LeftInvariant(SE3()).mean(self.errors)

    @cached_property
    def covariance(self) -> Array:
        """(6, 6), the covariance of `mean`⁻¹ times an error: its rotation vector in radians, then its translation."""
        return self._coords.T @ self._coords / max(len(self.errors) - 1, 1)

    @property
    def modes(self) -> Array:
        """(6, 6): each row is one standard deviation along a principal axis of `covariance`, the largest first.

        Rotation and translation count alike, each in units of its own spread.
        """
        return self._modes[0]

    @property
    def explained_variance_ratio(self) -> Array:
        """(6,), each mode's share of the variance."""
        return self._modes[1]

    def intervals(self, level: float = 0.95) -> ErrorIntervals:
        """Confidence intervals that allow for the autocorrelation of the errors.

        They come from the slowest cosine terms of the series (Lazarus et al. 2018). The errors must decorrelate well
        within a tenth of the run, which the absolute errors of pure odometry do not.

        Args:
            level: The confidence level, between 0 and 1.

        Returns:
            The lower and upper ends for both RMS errors and for the mean error.
        """
        from scipy.special import stdtrit

        from geodesica.learning._base.checks import check_level
        from geodesica.learning.inference import serial

        chance, count = (1 + check_level(level)) / 2, len(self.errors)
        if count <= _FEWEST_TERMS:
            return ErrorIntervals(np.array([0, np.inf]), np.array([0, np.inf]), np.outer([-1, 1], np.full(6, np.inf)))
        squares = np.column_stack([self.position_errors, self.rotation_errors]) ** 2
        offsets = self._coords.copy()  # along the axes of the mean's own coordinates
        offsets[:, 3:] = self.errors[:, :3, 3]
        edges = np.linspace(0, count, min(count, _BLOCKS) + 1).astype(int)
        sums = np.hstack([np.add.reduceat(rows, edges[:-1]) for rows in (squares, offsets)])
        blocks = (sums - np.diff(edges)[:, None] / count * sums.sum(axis=0)) / count
        widths = np.empty(8)
        for k, block in enumerate(blocks.T[:, :, None]):
            terms = serial.slow_terms(serial.lag_products(block), len(block), _FEWEST_TERMS) or _MOST_TERMS
            rows = serial.slow_rows(min((terms + 1) / len(block), 1), block)[1:]
            widths[k] = stdtrit(len(rows), chance) * math.sqrt(np.sum(rows**2) * len(block) / (len(block) - 1))
        signs, means = np.array([[-1], [1]]), squares.mean(axis=0)
        # Mean squares are skewed, and their logarithms much less.
        roots = np.sqrt(means) * np.exp(signs * widths[:2] / np.where(means > 0, 2 * means, 1))
        centre = rotations.relative_log(self.mean, SE3.identity, rotations.STRAIGHT)
        return ErrorIntervals(roots[:, 0], roots[:, 1], centre + signs * widths[2:])

    @cached_property
    def _coords(self) -> Array:
        return rotations.relative_log(self.errors, self.mean, rotations.STRAIGHT)

    @cached_property
    def _modes(self) -> tuple[Array, Array]:
        spreads = np.sqrt(self.covariance.diagonal().reshape(2, 3).sum(axis=1)).repeat(3)
        units = np.where(spreads > 0, spreads, 1)
        _, variances, axes = np.linalg.svd(self.covariance / units / units[:, None])
        axes *= np.sign(axes[range(6), abs(axes).argmax(axis=1)])[:, None]
        return np.sqrt(variances)[:, None] * axes * units, variances / (variances.sum() or 1)
