"""Where the true mean may be."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.sparse import csr_array

from geodesica._chunks import is_chunked
from geodesica._kernels.linalg.packing import symmetric_part
from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array
from geodesica.learning._base.checks import check_level, with_weight
from geodesica.learning._base.chunked_set import ChunkedSet
from geodesica.learning._base.sample_sets import SampleSet, WholeSet
from geodesica.learning.distributions.normal import squared_lengths
from geodesica.learning.inference import serial
from geodesica.learning.inference.design import group_codes
from geodesica.learning.inference.hotelling import t_squared_pvalue, t_squared_quantile, varying_axes
from geodesica.metrics import Chart

Pool = Callable[[Array, Array], Array]  # from the samples' columns and shares to rows of independent errors

_LEAST_BEND = 0.02
_ENTRIES = 1_000_000  # held at once


def noise_level(chart: Chart) -> float:
    """A length in this chart that rounding could explain."""
    return 100 * float(chart.metric.resolution(chart.base_point))


def influences(coords: Array, hessian: Array) -> Array:
    """How far each sample pulls the mean: its coordinates, over the Hessian of half the variance.

    Negative curvature stiffens the mean and positive curvature loosens it, without bound as the variance flattens.
    """
    bends, axes = np.linalg.eigh(hessian)
    return (coords @ axes / np.maximum(bends, _LEAST_BEND)) @ axes.T


class ConfidenceRegion:
    """A confidence region for the Fréchet mean, as `FrechetMean.confidence_region` makes it.

    It holds the points in whose tangent space the samples could average zero. Hotelling's T² judges each point, so the
    level holds for few samples, and for spread ones up to the cut locus. Near the sample mean the region is the
    ellipsoid that `covariance`, `radii` and `axes` describe. Out-of-core samples are read once for that ellipsoid, and
    once in each call of a method.

    Args:
        chart: The chart at the samples' Fréchet mean.
        samples: Valid points of shape (n_samples, *point_shape).
        weights: Weights of shape (n_samples,) that sum to 1, or None for equal ones.
        level: The probability that such a region holds the population mean.
        groups: A label for each sample. Samples that share one are not independent. With None, the samples are checked
            for serial correlation.

    Attributes:
        centre: The sample mean.
        variance: The samples' mean squared distance from `centre`.
        dof: The degrees of freedom of the samples' covariance: N − 1 for independent ones of equal weight.
        rank: The number of directions in which the samples vary.
        threshold: The largest `t_squared` inside the region.

    References:
        - Bhattacharya and Patrangenaru (2005). Large sample theory of intrinsic and extrinsic sample means on
          manifolds, II. Annals of Statistics 33(3).
        - Lazarus, Lewis, Stock and Watson (2018). HAR inference: recommendations for practice. Journal of Business &
          Economic Statistics 36(4).

    Examples:
        >>> import numpy as np
        >>> from geodesica.learning import FrechetMean
        >>> from geodesica.manifolds import from_rotvec
        >>> rotations = from_rotvec(np.random.default_rng(1).normal(scale=0.2, size=(30, 3)))
        >>> region = FrechetMean("bi-invariant").fit(rotations).confidence_region(0.95)
        >>> region.contains(from_rotvec([[0, 0, 0], [0, 0, 0.3]])).tolist()
        [True, False]
    """

    def __init__(self, chart: Chart, samples: Any, weights: Any, level: float, groups: ArrayLike | None = None) -> None:
        self.chart, self.centre, self.level = chart, chart.base_point, check_level(level)
        codes = None if groups is None else group_codes(groups, samples.shape[0])
        self._samples: SampleSet = (
            ChunkedSet(chart.metric, samples, weights, codes)
            if is_chunked(samples)
            else WholeSet(chart.metric, samples, weights, codes=codes)
        )
        self.dof = _effective_count(self._samples.count, weights, chart.dim) - 1
        self._noise, count = noise_level(chart), self._samples.count
        self._pool: Pool | None = _independent
        if codes is not None:
            (shares,) = with_weight(np.bincount(codes, None if weights is None else np.asarray(weights, float)))
            self.dof, self._pool = _effective_count(len(shares), shares, chart.dim, "groups") - 1, None
        sums, lags = self._samples.total(partial(_sums_at_centre, chart, self._pool), _join_with_lags)
        sums = sums.closed()
        if groups is None and sums.reach > self._noise:
            count = count if weights is None else int(np.count_nonzero(np.asarray(weights)))
            if terms := serial.slow_terms(lags, count, chart.dim + 2):
                self.dof, self._pool = min(self.dof, terms), partial(_in_series, (terms + 1) / count)
                sums, _ = self._samples.total(partial(_sums_at_centre, chart, self._pool), _join_with_lags)
        self.variance, self._errors = float(sums.means[-1]), sums.root[:, 1:-1]
        self.rank = int(np.count_nonzero(sums.error_axes(self._noise)[0])) or 1
        self.threshold = t_squared_quantile(level, self.rank, self.dof)

    @cached_property
    def covariance(self) -> Array:
        """The sample mean's covariance (dim, dim) in `chart`: H⁻¹·C·H⁻¹/N, for the Hessian H of half the variance."""
        rows = influences(self._errors, self._samples.total(partial(_hessian, self.chart), np.add))
        return symmetric_part(rows.T @ rows)

    @property
    def radii(self) -> Array:
        """The half-lengths (dim,) of the ellipsoid's axes, longest first, in the metric's unit of distance."""
        return np.sqrt(self.threshold * np.linalg.svdvals(self.covariance))

    @property
    def axes(self) -> Array:
        """The directions of the ellipsoid's axes, as unit rows (dim, dim) in `chart`."""
        return np.linalg.svd(self.covariance).Vh

    def contains(self, points: ArrayLike) -> Array:
        """Tell which points lie in the region.

        Args:
            points: Points of shape (..., *point_shape).

        Returns:
            Booleans of shape (...).
        """
        return self.t_squared(points) <= self.threshold

    def pvalue(self, points: ArrayLike) -> Array:
        """Test the hypothesis that a point is the population mean.

        Args:
            points: Points of shape (..., *point_shape).

        Returns:
            For each, the probability of a larger `t_squared` if it were the mean, in shape (...).
        """
        return t_squared_pvalue(self.t_squared(points), self.rank, self.dof)

    def t_squared(self, points: ArrayLike) -> Array:
        """Compute Hotelling's T² statistic at each point.

        Args:
            points: Points of shape (..., *point_shape).

        Returns:
            Statistics of shape (...). They are huge off the directions in which the samples vary.
        """
        array, shape = self.chart.manifold.validate(points), self.centre.shape
        flat = array.reshape(-1, *shape)
        parts = [self._t_squared(flat[run]) for run in spans(len(flat), _ENTRIES // (self.chart.dim + 2) ** 2)]
        return np.concatenate([np.empty(0), *parts]).reshape(array.shape[: array.ndim - len(shape)])[()]

    def _t_squared(self, points: Array) -> Array:
        sums = self._samples.total(partial(_sums_at, points, self.chart, self._pool), _Sums.join).closed()
        deviations, axes = sums.error_axes(self._noise)
        along, tiny = (axes @ sums.means[:, 1:-1, None])[..., 0], np.finfo(float).tiny
        floor = np.maximum(1e-9 * deviations[:, :1], self._noise + tiny)
        # Coordinates cancel at a maximum of the variance too, such as the antipode. Its rise tells those apart, and
        # near the mean it is at most a quarter of the score.
        error = np.maximum(np.linalg.norm(sums.centred()[..., -1], axis=1), floor[:, 0] * sums.reach + tiny)
        with np.errstate(over="ignore"):
            score = np.square(along / np.where(deviations > 0, deviations, 10 * floor)).sum(axis=1)
            return np.maximum(score, np.square(np.maximum(sums.means[:, -1], 0) / error))

    def __repr__(self) -> str:
        return f"<{100 * self.level:g}% ConfidenceRegion, within about {self.radii[0]:.3g} of the mean>"


class _Sums(NamedTuple):
    """What samples tell about a point, in the columns: 1, their coordinates, the rise of their squared distance."""

    means: Array
    root: Array
    """Few rows whose outer products sum to those of the samples' contributions to the error of `means`."""
    reach: Array
    """The distance of the farthest."""
    groups: Array | None = None
    """If the samples come in groups, those seen so far. Until it is `closed`, `root` then holds each one's sums."""

    @classmethod
    def of(
        cls, coords: Array, shares: Array, earlier_squares: Array | float, pool: Pool | None, codes: Array
    ) -> "_Sums":
        """Without a `pool`, `codes` are the samples' groups."""
        squares = squared_lengths(coords)
        columns = np.empty((*squares.shape, coords.shape[-1] + 2))
        columns[..., 0], columns[..., 1:-1], columns[..., -1] = 1.0, coords, squares - earlier_squares
        means, reach = shares @ columns, np.sqrt(squares.max(axis=-1, initial=0))
        if pool is None:
            groups, sums = _by_group(codes, columns * shares[:, None])
            return cls(means, sums, reach, groups)
        return cls(means, np.asarray(np.linalg.qr(pool(columns, shares), mode="r")), reach)

    def join(self, other: "_Sums") -> "_Sums":
        root, groups = np.concatenate([self.root, other.root], axis=-2), None
        if self.groups is None or other.groups is None:
            root = np.asarray(np.linalg.qr(root, mode="r"))
        else:
            groups, root = _by_group(np.concatenate([self.groups, other.groups]), root)
        return _Sums(self.means + other.means, root, np.maximum(self.reach, other.reach), groups)

    def closed(self) -> "_Sums":
        """Once all samples are in, each group counts as one."""
        if self.groups is None:
            return self
        return _Sums(
            self.means, np.asarray(np.linalg.qr(self.root / np.sqrt(1 - self.root[..., :1]), mode="r")), self.reach
        )

    def centred(self) -> Array:
        """`root`, as if `means` had been taken off each sample."""
        return self.root - self.root[..., :1] * (self.means / self.means[..., :1])[..., None, :]

    def error_axes(self, noise: float) -> tuple[Array, Array]:
        """Standard errors of the average of coordinates, and their directions."""
        in_each_row = noise * abs(self.root[..., 0, 0]) / self.root.shape[-2] ** 0.5
        return varying_axes(self.centred()[..., 1:-1], in_each_row)[1:]


def _independent(columns: Array, shares: Array) -> Array:
    return columns * (shares / np.sqrt(1 - shares))[:, None]


def _in_series(share: float, columns: Array, shares: Array) -> Array:
    return serial.slow_rows(share, _independent(columns, shares))


def _by_group(codes: Array, rows: Array) -> tuple[Array, Array]:
    """The groups, and the sums of rows (..., N, k) within them."""
    groups, places = np.unique(codes, return_inverse=True)
    members = csr_array((np.ones(len(codes)), (places, np.arange(len(codes)))), (len(groups), len(codes)))
    rows = np.moveaxis(rows, -2, 0)
    sums = members @ rows.reshape(len(rows), math.prod(rows.shape[1:]))
    return groups, np.moveaxis(sums.reshape(len(groups), *rows.shape[1:]), 0, -2)


def _sums_at_centre(chart: Chart, pool: Any, points: Array, shares: Array, codes: Any) -> tuple[_Sums, Array]:
    codes = codes if pool else codes[shares > 0]
    shares, points = with_weight(shares, points)
    coords = chart.to_coords(points)
    return _Sums.of(coords, shares, 0.0, pool, codes), serial.lag_products(coords * shares[:, None])


def _join_with_lags(first: tuple[_Sums, Array], second: tuple[_Sums, Array]) -> tuple[_Sums, Array]:
    return first[0].join(second[0]), first[1] + second[1]


def _sums_at(bases: Array, centre: Chart, pool: Any, points: Array, shares: Array, codes: Any) -> _Sums:
    codes = codes if pool else codes[shares > 0]
    shares, points = with_weight(shares, points)
    squares, parts = squared_lengths(centre.to_coords(points)), []
    for run in spans(len(bases), _ENTRIES // max(points.size, 1)):
        coords = centre.metric.chart(bases[run]).to_coords(points[:, None]).swapaxes(0, 1)
        parts.append(_Sums.of(coords, shares, squares, pool, codes))
    means, root, reach, groups = zip(*parts, strict=True)
    return _Sums(np.concatenate(means), np.concatenate(root), np.concatenate(reach), groups[0])


def _hessian(chart: Chart, points: Array, shares: Array, codes: Array | None) -> Array:
    shares, points = with_weight(shares, points)
    return chart.hessian(chart.to_coords(points), shares) if len(points) else np.zeros((chart.dim, chart.dim))


def _effective_count(count: int, weights: ArrayLike | None, dim: int, unit: str = "samples") -> float:
    """How many samples of equal weight would tell as much. It must exceed the dimension."""
    worth = float(count)
    if weights is not None:
        (positive,) = with_weight(np.asarray(weights, float))
        count, worth = len(positive), _worth(positive / positive.sum(), dim)
    if worth < dim + 1 - 1e-6:
        weighted = "" if worth > count - 0.01 else f", whose weights make them worth {worth:.1f}"
        raise ValueError(
            f"A confidence region in dimension {dim} needs at least {dim + 1} {unit}, but there are "
            f"{count}{weighted}. Add {unit}, or try single points with one_sample_test."
        )
    return worth


def _worth(shares: Array, dim: int) -> float:
    """Kish's count, or fewer if some samples dominate the covariance.

    That depends on their leverages, which sum to `dim`. A heavy sample can take over only its own direction.
    """
    squares = np.square(shares)
    kish = float(1 / squares.sum())
    if kish <= dim + 0.5 or shares.min() == shares.max():
        return kish

    def leverages(log_rest: float) -> Array:
        return squares / (squares + np.exp(log_rest))

    found = leverages(brentq(lambda log_rest: leverages(log_rest).sum() - dim, -700, 1))
    return min(kish, dim**2 / float(found @ found))
