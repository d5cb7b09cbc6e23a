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

_SAMPLES_PER_DIMENSION = 4  # from here on, the F distribution is accurate whatever the two covariances are


class MeanTest(NamedTuple):
    """The result of `one_sample_test` or `two_sample_test`."""

    statistic: float
    """Hotelling's T², or for permutations a score that grows with the gap between the means."""
    pvalue: float
    """The chance of so large a statistic, if the means were the same."""
    method: str
    """The method that was used: "hotelling" or "permutation"."""
    distance: float
    """The geodesic distance between the two means."""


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
    """Test whether two sets of points come from distributions with the same Fréchet mean.

    Args:
        metric: A Riemannian metric, or a name such as "affine-invariant", which takes its size from the samples.
        a: The first set, of shape (n_a, *point_shape).
        b: The second set, of shape (n_b, *point_shape).
        paired: Whether a[i] and b[i] belong together, so that their differences are tested.
        groups: Labels, such as subjects, that mark samples as dependent. Give one for each sample of `a` and then of
            `b`, or the pair of those two lists, or with `paired` one for each pair. None takes all as independent.
        method: "hotelling" is Hotelling's T² test, and lets the two covariances differ. "permutation" resamples as
            `regression_test` does, in any dimension. "auto" takes the first when each set has 4·(dim + 1) independent
            samples.
        n_permutations: The number of resamples of each kind. If there are no more than that, all are tried.
        random_state: A seed or a NumPy generator. None gives a different result in each call.

    Returns:
        The statistic, the p-value, the method that was used, and the distance between the two means.

    References:
        - Krishnamoorthy and Yu (2004). Modified Nel and Van der Merwe test for the multivariate Behrens-Fisher problem.
          Statistics & Probability Letters 66(2).
        - Winkler, Ridgway, Webster, Smith and Nichols (2014). Permutation inference for the general linear model.
          NeuroImage 92.

    Examples:
        >>> import numpy as np
        >>> from geodesica.learning import two_sample_test
        >>> from geodesica.manifolds import from_rotvec
        >>> a, b = from_rotvec(np.random.default_rng(1).normal(scale=0.1, size=(2, 20, 3)))
        >>> two_sample_test("bi-invariant", a, b).pvalue > 0.05
        True
        >>> two_sample_test("bi-invariant", a, b @ from_rotvec([0, 0, 0.3])).pvalue < 0.001
        True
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
    """Test whether points come from a distribution with a given Fréchet mean.

    Args:
        metric: A Riemannian metric, or a name such as "affine-invariant", which takes its size from the samples.
        X: Points of shape (n_samples, *point_shape).
        mean: The mean under the null hypothesis, at which the samples' log maps would average zero.
        groups: A label for each sample. Samples that share one are not independent, and are flipped together. None
            takes all as independent.
        method: "hotelling" is Hotelling's T² test. "permutation" is a sign-flipping test, in any dimension. Both allow
            for the skew that the samples show. "auto" takes the first from 4·(dim + 1) independent samples.
        n_permutations: The number of sign flips. If there are no more than that, all are tried.
        random_state: A seed or a NumPy generator. None gives a different result in each call.

    Returns:
        The statistic, the p-value, the method that was used, and the distance of the sample mean from `mean`.

    Examples:
        >>> import numpy as np
        >>> from geodesica.learning import one_sample_test
        >>> from geodesica.manifolds import from_rotvec
        >>> rotations = from_rotvec(np.random.default_rng(0).normal([0, 0, 0.3], 0.1, size=(20, 3)))
        >>> result = one_sample_test("bi-invariant", rotations, np.eye(3))
        >>> result.method, result.pvalue < 0.001, round(result.distance, 1)
        ('hotelling', True, 0.3)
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
