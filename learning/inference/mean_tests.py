"""Whether samples have a given Fréchet mean, or two sets of them the same one."""

from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array, Seed
from geodesica.learning._base.checks import as_samples, one_point
from geodesica.learning._base.span_chart import sample_chart
from geodesica.learning.inference import hotelling
from geodesica.learning.inference.confidence import ConfidenceRegion, influences, noise_level
from geodesica.learning.inference.design import FEWEST, Design, group_codes, two_sets
from geodesica.learning.inference.draws import Draws
from geodesica.learning.inference.resampling import joint_test
from geodesica.manifolds.arrays import positive_integer
from geodesica.metrics import Chart
from geodesica.metrics.names import MetricLike, resolve_metric

Method: TypeAlias = Literal["auto", "hotelling", "permutation"]

_SAMPLES_PER_DIMENSION = 4  # from here on, the F law is accurate whatever the two covariances are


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
    groups: ArrayLike | None = None,
    method: Method = "auto",
    n_permutations: int = 9999,
    random_state: Seed = None,
) -> MeanTest:
    """Test whether two sets of points come from laws with the same Fréchet mean.

    "hotelling" lets the two covariances differ, and is the default when each set has four samples per dimension.
    "permutation" serves fewer, and groups, by the resampling of `regression_test`. With `paired`, a[i] and b[i] belong
    together, and the differences are tested.

    Samples that share a label in `groups` are not independent. It has one for each sample of `a` and then of `b`, or
    is the pair of those two lists. With `paired` it has one for each pair.
    """
    a = as_samples(a, "a")
    metric = resolve_metric(metric, a, "a")
    sets = [metric.manifold.validate_samples(a, "a"), metric.manifold.validate_samples(b, "b")]
    sizes = [len(points) for points in sets]
    if paired and sizes[0] != sizes[1]:
        raise ValueError(f"Paired sets must have the same length, but a has {sizes[0]} samples and b {sizes[1]}.")
    method = _choose(method, n_permutations, min(sizes), metric.manifold.dim, groups)
    if isinstance(groups, tuple | list) and len(groups) == 2 and not paired:
        if list(map(np.shape, groups)) != [(size,) for size in sizes]:
            raise ValueError(f"groups must give {sizes[0]} labels for a and {sizes[1]} for b.")
        groups = [*groups[0], *groups[1]]
    design = _one_set(sizes[0], groups) if paired else two_sets(sizes[0], sizes[1], groups)
    distance = float(metric.dist(*map(metric.mean, sets)))
    points = np.concatenate(sets)
    chart = sample_chart(metric, metric.mean(points), points)
    first, second = map(chart.to_coords, sets)
    if method == "hotelling":
        first, second = (influences(rows, chart.hessian(rows)) for rows in (first, second))
    rows = first - second if paired else np.concatenate([first, second])
    if method == "permutation":
        return MeanTest(*_resample(chart, rows, design, n_permutations, random_state), method, distance)
    if paired:
        return MeanTest(*_t_squared([_varying(chart, rows)]), method, distance)
    first, second = np.split(_varying(chart, rows - rows.mean(axis=0)), sizes[:1])
    return MeanTest(*_t_squared([first, -second]), method, distance)


def one_sample_test(
    metric: MetricLike,
    X: ArrayLike,
    mean: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    method: Method = "auto",
    n_permutations: int = 9999,
    random_state: Seed = None,
) -> MeanTest:
    """Test whether points come from a law with this Fréchet mean, where their coordinates would average zero.

    "permutation" flips the signs of the coordinates, and allows for the skew that they show.
    Samples that share a label in `groups` are not independent, and are flipped together.
    """
    X = as_samples(X, "X")
    metric = resolve_metric(metric, X)
    points = metric.manifold.validate_samples(X, "X")
    base = one_point(metric.manifold, mean, "mean")
    method = _choose(method, n_permutations, len(points), metric.manifold.dim, groups)
    design = _one_set(len(points), groups)
    found = metric.fit_mean(points)
    distance = float(metric.dist(found.mean, base))
    if method == "hotelling":
        region = ConfidenceRegion(metric.chart(found.mean), points, None, 0.95, np.arange(len(points)))  # independent
        t_squared = region.t_squared(mean)
        white = _varying(region.chart, region.chart.to_coords(points))
        pvalue = hotelling.t_squared_pvalue(t_squared / hotelling.skew_factor([white]), region.rank, region.dof)
        return MeanTest(float(t_squared), float(pvalue), method, distance)
    chart = sample_chart(metric, base, points)
    coords = chart.to_coords(points)
    if distance**2 > found.variance and np.linalg.norm(coords.mean(axis=0)) < 0.9 * distance:
        # Coordinates also cancel at a maximum of the variance, such as the antipode. Look from the samples instead.
        own = sample_chart(metric, found.mean, np.concatenate([points, base[None]]))
        coords = own.to_coords(points) - own.to_coords(base)
    return MeanTest(*_resample(chart, coords, design, n_permutations, random_state), method, distance)


def _choose(method: Method, n_permutations: int, fewest: int, dim: int, groups: object) -> Method:
    if method not in get_args(Method):
        raise ValueError(f"method must be one of {', '.join(map(repr, get_args(Method)))}, not {method!r}.")
    positive_integer(n_permutations, "n_permutations")
    if groups is not None and method == "hotelling":
        raise ValueError('Hotelling\'s test needs independent samples. With groups, use method="permutation".')
    if method == "auto":
        return "hotelling" if groups is None and fewest >= _SAMPLES_PER_DIMENSION * dim + 4 else "permutation"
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


def _one_set(count: int, groups: ArrayLike | None) -> Design:
    """The design that asks whether rows average zero."""
    if (found := len(np.unique(group_codes(groups, count)))) < FEWEST:
        raise ValueError(
            f"A test needs at least {FEWEST} independent {'samples' if groups is None else 'groups'}, but there are "
            f"{found}. Add some, or judge one point by a Gaussian's density."
        )
    return Design(count, np.ones(count), groups=groups, intercept=False)


def _resample(chart: Chart, rows: Array, design: Design, count: int, random_state: Seed) -> tuple[float, float]:
    return joint_test(Draws(design, count, random_state), design.residuals(rows), noise_level(chart))


def _t_squared(sets: list[Array]) -> tuple[float, float]:
    """T² of the sum of the sets' means. For unequal covariances it has Krishnamoorthy and Yu's degrees of freedom."""
    dim = sets[0].shape[1]
    if not dim:
        return 0.0, 1.0
    gap = np.sum([rows.mean(axis=0) for rows in sets], axis=0)
    errors = [(rows - rows.mean(axis=0)) / np.sqrt(len(rows) * (len(rows) - 1)) for rows in sets]
    total = sum(rows.T @ rows for rows in errors)
    root = np.linalg.inv(np.linalg.cholesky(total + 1e-14 * (np.trace(total) + gap @ gap) * np.eye(dim))).T
    white = [rows @ root for rows in errors]
    spread = sum((np.square(rows.T @ rows).sum() + np.square(rows).sum() ** 2) / (len(rows) - 1) for rows in white)
    dof = min(dim * (dim + 1) / max(spread, 1e-300), sum(len(rows) - 1 for rows in sets))
    t_squared = np.square(gap @ root).sum()
    return float(t_squared), float(hotelling.t_squared_pvalue(t_squared / hotelling.skew_factor(white), dim, dof))
