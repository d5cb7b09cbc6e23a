"""Where the true mean may be."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.packing import symmetric_part
from geodesica._kernels.threads import spans
from geodesica._typing import Array
from geodesica.learning.hotelling import t_squared_pvalue, t_squared_quantile, varying_axes
from geodesica.manifolds.arrays import positive_number
from geodesica.metrics import Chart

_LEAST_BEND = 0.02


def noise_level(chart: Chart) -> float:
    """A length in this chart that rounding could explain."""
    return 100 * float(chart.metric.resolution(chart.base_point))


def influences(chart: Chart, coords: Array, weights: Array | None = None) -> Array:
    """How far each sample pulls the mean: its coordinates, over the Hessian of half the variance.

    Negative curvature stiffens the mean and positive curvature loosens it, without bound as the variance flattens.
    """
    bends, axes = np.linalg.eigh(chart.hessian(coords, weights))
    return (coords @ axes / np.maximum(bends, _LEAST_BEND)) @ axes.T


def _effective_count(shares: Array, dim: int) -> float:
    """How many samples of equal weight would tell as much: Kish's count, or fewer if some dominate the covariance.

    That depends on their leverages, which sum to `dim`. A heavy sample can take over only its own direction.
    """
    squares = np.square(shares)
    kish = float(1 / squares.sum())
    if kish <= dim + 0.5 or shares.min() == shares.max():
        return kish
    from scipy.optimize import brentq

    def leverages(log_rest: float) -> Array:
        return squares / (squares + np.exp(log_rest))

    found = leverages(brentq(lambda log_rest: leverages(log_rest).sum() - dim, -700, 1))
    return min(kish, dim**2 / float(found @ found))


class ConfidenceRegion:
    """The points that could be the true mean: those in whose chart the samples' coordinates could average zero.

    Hotelling's law judges that, so the level holds for few samples, and for spread ones up to the cut locus. Near the
    sample mean the region is the ellipsoid that `covariance`, `radii` and `axes` describe.

    Attributes:
        centre: The sample mean.
        chart: The chart there.
        dof: The degrees of freedom of the samples' covariance: N − 1 for equal weights.
        threshold: The largest `t_squared` inside.
    """

    def __init__(self, chart: Chart, samples: Array, weights: Array | None, level: float) -> None:
        if not positive_number(level, "level") < 1:
            raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
        shares = np.full(len(samples), 1 / len(samples)) if weights is None else weights
        self.chart, self.centre, self.level = chart, chart.base_point, level
        self._samples, self._shares = samples[shares > 0], shares[shares > 0]
        self.dof = _effective_count(self._shares, chart.dim) - 1
        if self.dof < chart.dim - 1e-6:
            count = len(self._shares)
            worth = "" if self.dof > count - 1.01 else f", whose weights make them worth {self.dof + 1:.1f}"
            raise ValueError(
                f"A confidence region in dimension {chart.dim} needs at least {chart.dim + 1} samples, but there are "
                f"{count}{worth}. Add samples, or try single points with one_sample_test."
            )
        self._coords = chart.to_coords(self._samples)
        self._error_scales = (self._shares / np.sqrt(1 - self._shares))[:, None]
        self._noise = noise_level(chart)
        self._rank = int(np.count_nonzero(self._error_axes(self._coords)[0])) or 1
        self.threshold = t_squared_quantile(level, self._rank, self.dof)

    @cached_property
    def covariance(self) -> Array:
        """That of the sample mean, (dim, dim) in `chart`: H⁻¹·C·H⁻¹/N, for the Hessian H of half the variance."""
        rows = influences(self.chart, self._coords, self._shares) * self._error_scales
        return symmetric_part(rows.T @ rows)

    @property
    def radii(self) -> Array:
        """The half-lengths of the ellipsoid's axes, longest first."""
        return np.sqrt(self.threshold * np.linalg.svdvals(self.covariance))

    @property
    def axes(self) -> Array:
        """Their directions, as unit rows in `chart`."""
        return np.linalg.svd(self.covariance).Vh

    def contains(self, points: ArrayLike) -> Array:
        """Whether each point is in the region."""
        return self.t_squared(points) <= self.threshold

    def pvalue(self, points: ArrayLike) -> Array:
        """The chance of a larger `t_squared`, if the point were the true mean."""
        return t_squared_pvalue(self.t_squared(points), self._rank, self.dof)

    def t_squared(self, points: ArrayLike) -> Array:
        """Hotelling's statistic at each point. It is huge off the directions in which the samples vary."""
        array, shape = self.chart.manifold.validate(points), self.centre.shape
        flat = array.reshape(-1, *shape)
        parts = [self._t_squared(flat[run]) for run in spans(len(flat), 1_000_000 // self._samples.size)]
        return np.concatenate([np.empty(0), *parts]).reshape(array.shape[: array.ndim - len(shape)])[()]

    def _t_squared(self, points: Array) -> Array:
        coords = self.chart.metric.chart(points).to_coords(self._samples[:, None]).swapaxes(0, 1)
        mean = self._shares @ coords
        deviations, axes = self._error_axes(coords - mean[:, None])
        along = (axes @ mean[..., None])[..., 0]
        floor = np.maximum(1e-9 * deviations[:, :1], self._noise + np.finfo(float).tiny)
        with np.errstate(over="ignore"):
            score = np.square(along / np.where(deviations > 0, deviations, 10 * floor)).sum(axis=1)
        # Coordinates cancel at a maximum of the variance too, such as the antipode. Its rise tells those apart, and
        # near the mean it is at most a quarter of the score.
        rises = np.vecdot(coords, coords) - np.vecdot(self._coords, self._coords)
        rise = rises @ self._shares
        error = np.linalg.norm((rises - rise[:, None]) * self._error_scales[:, 0], axis=1)
        rounding = floor[:, 0] * np.linalg.norm(coords, axis=-1).max(axis=1) + np.finfo(float).tiny
        with np.errstate(over="ignore"):
            return np.maximum(score, np.square(np.maximum(rise, 0) / np.maximum(error, rounding)))

    def _error_axes(self, centred: Array) -> tuple[Array, Array]:
        """Standard errors of the average of coordinates, and their directions."""
        return varying_axes(centred * self._error_scales, self._noise * self._error_scales.max())[1:]

    def __repr__(self) -> str:
        return f"<{100 * self.level:g}% ConfidenceRegion, within about {self.radii[0]:.3g} of the mean>"
