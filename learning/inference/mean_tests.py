"""Whether samples have a given Fréchet mean, or two sets of them the same one."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array, Seed
from geodesica.learning._base.checks import as_samples, one_point
from geodesica.learning._base.span_chart import sample_chart
from geodesica.learning.inference import hotelling
from geodesica.learning.inference.confidence import ConfidenceRegion, influences, noise_level
from geodesica.manifolds.arrays import positive_integer
from geodesica.metrics import Chart
from geodesica.metrics.names import MetricLike, resolve_metric

Method: TypeAlias = Literal["auto", "hotelling", "permutation"]

_SAMPLES_PER_DIMENSION = 4  # from here on, the F law is accurate whatever the two covariances are
_DRAWN_AT_ONCE = 1000  # samples for which all permutations are held in memory


class MeanTest(NamedTuple):
    """The result of `one_sample_test` or `two_sample_test`."""

    statistic: float
    """Hotelling's T², or for permutations a score that grows with the gap between the means."""
    pvalue: float
    """The chance of so large a statistic, if the means were the same."""
    method: str
    """The one that was used: "hotelling" or "permutation"."""
    distance: float
    """Between the two means."""


def two_sample_test(
    metric: MetricLike,
    a: ArrayLike,
    b: ArrayLike,
    *,
    paired: bool = False,
    method: Method = "auto",
    n_permutations: int = 9999,
    random_state: Seed = None,
) -> MeanTest:
    """Test whether two sets of points come from laws with the same Fréchet mean.

    "hotelling" lets the two covariances differ, and is the default when each set has four samples per dimension.
    "permutation" serves fewer: it is exact if the two laws are the same, and tries all groupings if there are at
    most `n_permutations`. With `paired`, a[i] and b[i] belong together, and the differences are tested.
    """
    a = as_samples(a, "a")
    metric = resolve_metric(metric, a.shape, "a")
    sets = [metric.manifold.validate_samples(a, "a"), metric.manifold.validate_samples(b, "b")]
    sizes = [len(points) for points in sets]
    if paired and sizes[0] != sizes[1]:
        raise ValueError(f"Paired sets must have the same length, but a has {sizes[0]} samples and b {sizes[1]}.")
    method = _choose(method, n_permutations, min(sizes), metric.manifold.dim)
    distance = float(metric.dist(*map(metric.mean, sets)))
    points = np.concatenate(sets)
    chart = sample_chart(metric, metric.mean(points), points)
    first, second = map(chart.to_coords, sets)
    if method == "hotelling":
        first, second = (influences(rows, chart.hessian(rows)) for rows in (first, second))
    if paired:
        return MeanTest(*_test_zero(chart, first - second, method, n_permutations, random_state), method, distance)

    pooled = np.concatenate([first, second])
    pooled -= pooled.mean(axis=0)
    if method == "hotelling":
        return MeanTest(*_welch(np.split(_varying(chart, pooled), sizes[:1])), method, distance)
    white = hotelling.whiten(pooled, noise_level(chart))
    draw = partial(hotelling.groupings, sizes[0], sizes[1], generator=np.random.default_rng(random_state))
    statistic = hotelling.separation_statistic(white, sizes[0], affordable=150)
    return MeanTest(*_permute(statistic, draw, n_permutations, len(white)), method, distance)


def one_sample_test(
    metric: MetricLike,
    X: ArrayLike,
    mean: ArrayLike,
    *,
    method: Method = "auto",
    n_permutations: int = 9999,
    random_state: Seed = None,
) -> MeanTest:
    """Test whether points come from a law with this Fréchet mean, where their coordinates would average zero.

    "permutation" flips the signs of the coordinates, and is exact for laws that are symmetric about the mean.
    """
    X = as_samples(X, "X")
    metric = resolve_metric(metric, X.shape)
    points = metric.manifold.validate_samples(X, "X")
    base = one_point(metric.manifold, mean, "mean")
    method = _choose(method, n_permutations, len(points), metric.manifold.dim)
    found = metric.fit_mean(points)
    distance = float(metric.dist(found.mean, base))
    if method == "hotelling":
        region = ConfidenceRegion(metric.chart(found.mean), points, None, 0.95)
        t_squared = region.t_squared(mean)
        pvalue = hotelling.t_squared_pvalue(t_squared, region.rank, region.dof)
        return MeanTest(float(t_squared), float(pvalue), method, distance)
    chart = sample_chart(metric, base, points)
    coords = chart.to_coords(points)
    if distance**2 > found.variance and np.linalg.norm(coords.mean(axis=0)) < 0.9 * distance:
        # Coordinates also cancel at a maximum of the variance, such as the antipode. Look from the samples instead.
        own = sample_chart(metric, found.mean, np.concatenate([points, base[None]]))
        coords = own.to_coords(points) - own.to_coords(base)
    return MeanTest(*_test_zero(chart, coords, method, n_permutations, random_state), method, distance)


def _choose(method: Method, n_permutations: int, fewest: int, dim: int) -> Method:
    if method not in get_args(Method):
        raise ValueError(f"method must be one of {', '.join(map(repr, get_args(Method)))}, not {method!r}.")
    positive_integer(n_permutations, "n_permutations")
    if fewest < 2:
        raise ValueError("A test needs at least two samples in each set. Judge one point by a Gaussian's density.")
    if method == "auto":
        return "hotelling" if fewest >= _SAMPLES_PER_DIMENSION * dim + 4 else "permutation"
    if method == "hotelling" and fewest <= dim:
        raise ValueError(
            f"Hotelling's test in dimension {dim} needs more than {dim} samples in each set, but one has {fewest}. "
            'Use method="permutation".'
        )
    return method


def _varying(chart: Chart, rows: Array) -> Array:
    """Whitened, without the directions in which nothing varies, as when all matrices have the same determinant."""
    left, singular, _ = hotelling.varying_axes(rows, noise_level(chart))
    return left[:, singular > 0]


def _test_zero(chart: Chart, rows: Array, method: Method, count: int, random_state: Seed) -> tuple[float, float]:
    size = len(rows)
    white = _varying(chart, rows) if method == "hotelling" else hotelling.whiten(rows, noise_level(chart))
    total = np.square(white).sum()
    if not total:
        return 0.0, 1.0
    if method == "hotelling":
        share = np.square(white.sum(axis=0)).sum() / size
        t_squared = (size - 1) * share / max(1 - share, 1e-16)
        return float(t_squared), float(hotelling.t_squared_pvalue(t_squared, white.shape[1], size - 1))
    draw = partial(hotelling.sign_flips, size, generator=np.random.default_rng(random_state))
    return _permute(lambda kept: np.square((2.0 * kept - 1) @ white).sum(axis=1) / total, draw, count, size)


def _welch(sets: list[Array]) -> tuple[float, float]:
    """T² for unequal covariances, with Krishnamoorthy and Yu's degrees of freedom."""
    dim = sets[0].shape[1]
    if not dim:
        return 0.0, 1.0
    gap = sets[0].mean(axis=0) - sets[1].mean(axis=0)
    parts = [np.atleast_2d(np.cov(rows.T)) / len(rows) for rows in sets]
    total = parts[0] + parts[1]
    inverse = np.linalg.inv(total + 1e-14 * (total.trace() + gap @ gap) * np.eye(dim))
    ratios = [part @ inverse for part in parts]
    spread = sum(((r * r.T).sum() + r.trace() ** 2) / (len(rows) - 1) for r, rows in zip(ratios, sets, strict=True))
    dof = min(dim * (dim + 1) / max(spread, 1e-300), sum(map(len, sets)) - 2)
    t_squared = gap @ inverse @ gap
    return float(t_squared), float(hotelling.t_squared_pvalue(t_squared, dim, dof))


def _permute(
    statistic: Callable[[Array], Array], draw: Callable[[int], Array], count: int, size: int
) -> tuple[float, float]:
    """`draw` gives the true choice among `size` samples, then so many others. Many samples are drawn in batches."""
    parts = []
    for batch in spans(count, count if size <= _DRAWN_AT_ONCE else _DRAWN_AT_ONCE * 10_000 // size):
        choices = draw(len(range(count)[batch]))[1 if batch.start else 0 :]
        parts += [statistic(choices[run]) for run in spans(len(choices), min(256 + 50_000 // size, 2_000_000 // size))]
    null = np.concatenate(parts)
    return float(null[0]), float(hotelling.permutation_pvalue(null[0], null))
