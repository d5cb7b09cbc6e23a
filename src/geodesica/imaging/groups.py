"""Statistics across subjects, voxel by voxel. Their fields must be aligned, on one grid."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array, Seed
from geodesica.imaging.cohort import Cohort
from geodesica.imaging.field import Field
from geodesica.learning.inference.design import Design, two_sets
from geodesica.learning.inference.draws import Draws, pvalues
from geodesica.learning.inference.familywise import TYPICAL, Family, Scores, family_rows
from geodesica.manifolds.arrays import positive_number
from geodesica.metrics import RiemannianMetric


class Atlas(NamedTuple):
    """The voxelwise mean and variance that `atlas` returns."""

    mean: Field
    """The Fréchet mean of the subjects that have each voxel."""
    variance: Array
    """(X, Y, Z), their mean squared distance from it. It is zero outside the mean's mask."""
    n_subjects: Array
    """(X, Y, Z), how many subjects have each voxel."""


class GroupTest(NamedTuple):
    """The maps that `group_test` and `regression_test` return. All but `maxima` are volumes (X, Y, Z)."""

    statistic: Array
    """The squared effect over its variance. It is near 1 where there is none."""
    pvalue: Array
    """The p-value, corrected for the family-wise error over all voxels tested. It is 1 elsewhere."""
    distance: Array
    """The gap between the groups, or the change for a unit of the tested columns, in the tangent space at the mean."""
    mask: Array
    """The voxels tested."""
    maxima: Array
    """The null distribution of the field's largest statistic: the observed one first, and then one for each draw."""

    @property
    def least_pvalue(self) -> float:
        """The smallest attainable p-value: the share of the permutations that repeat the true design, or mirror it."""
        return float(_like_the_first(self.maxima).mean())

    def significant(self, level: float = 0.05) -> Array:
        """Threshold the corrected p-values.

        Args:
            level: The family-wise error rate, which bounds the chance of even one false positive in the field.

        Returns:
            A boolean volume (X, Y, Z), true where there is an effect.
        """
        if positive_number(level, "level") >= 1:
            raise ValueError(f"level must be a probability such as 0.05, not {level!r}.")
        return self.pvalue <= level


def atlas(fields: Iterable[Field], *, coverage: float = 0.5, metric: RiemannianMetric | None = None) -> Atlas:
    """Average aligned subjects into an atlas: the Fréchet mean (barycenter) and the variance in each voxel.

    `geodesica.registration.build_template` aligns the subjects too.

    Args:
        fields: One for each subject, all on one grid. An iterator need not fit in memory.
        coverage: The share of the subjects in which a voxel must be usable.
        metric: None means affine-invariant for tensors, and Euclidean for numbers.

    Returns:
        The mean field, the variance (X, Y, Z), and the number of subjects in each voxel.

    Examples:
        >>> import numpy as np
        >>> from geodesica.imaging import Field, atlas
        >>> subjects = [Field(np.tile(size * np.eye(3), (2, 2, 2, 1, 1))) for size in (1, 2, 4)]
        >>> mean, variance, n_subjects = atlas(subjects)
        >>> mean.values[0, 0, 0].diagonal().round(6)
        array([2., 2., 2.])
    """
    cohort = Cohort({"fields": fields}, coverage, metric)
    mean, variance = np.zeros(cohort.grid.values.shape), np.zeros(cohort.mask.shape)
    for index, found in cohort.map(cohort.metric.fit_mean, "Averaging"):
        mean[index], variance[index] = found.mean, found.variance
    mean = mean.reshape(cohort.grid.shape + cohort.point_shape)
    return Atlas(Field(mean, cohort.grid.affine, cohort.mask), variance, cohort.count)


def group_test(
    a: Iterable[Field],
    b: Iterable[Field],
    *,
    n_permutations: int = 999,
    coverage: float = 0.8,
    metric: RiemannianMetric | None = None,
    random_state: Seed = None,
) -> GroupTest:
    """Voxelwise two-sample permutation test of equal means, corrected for the family-wise error rate (FWE).

    Each voxel's statistic is set against the largest in the field when the subjects are permuted, and in a wild
    bootstrap of their residuals. The groups may differ in spread and skew, and the noise may be correlated in space.

    Args:
        a: A field for each subject of one group, at least three. They may hold tensors, or numbers such as FA.
        b: Those of the other group, on the same grid.
        n_permutations: How many permutations are drawn, and as many bootstrap samples. If there are no more, all are.
        coverage: The share of the subjects in which a voxel must be usable. A missing subject favours neither group.
        metric: None means affine-invariant for tensors, and Euclidean for numbers.
        random_state: A seed or a generator for the draws. None gives other draws each time.

    Returns:
        Maps of the statistic, the corrected p-value and the effect size.

    Examples:
        >>> import numpy as np
        >>> from geodesica.imaging import Field, group_test
        >>> maps = np.random.default_rng(0).normal(0.5, 0.02, (20, 4, 4, 4))
        >>> maps[10:, 1, 2, 3] -= 0.2
        >>> test = group_test(map(Field, maps[:10]), map(Field, maps[10:]), random_state=0)
        >>> np.argwhere(test.significant(0.01))
        array([[1, 2, 3]])

    References:
        Nichols and Holmes (2002). Nonparametric permutation tests for functional neuroimaging: a primer with examples.
        Human Brain Mapping 15(1), 1–25.
    """
    cohort = Cohort({"a": a, "b": b}, coverage, metric)
    return _test_voxels(cohort, two_sets(*cohort.sizes), n_permutations, random_state)


def regression_test(
    fields: Iterable[Field],
    tested: Any,
    confounds: Any = None,
    groups: ArrayLike | None = None,
    *,
    n_permutations: int = 999,
    coverage: float = 0.8,
    metric: RiemannianMetric | None = None,
    random_state: Seed = None,
) -> GroupTest:
    """Voxelwise general linear model (GLM) with covariates, tested by permutation with family-wise error correction.

    Args:
        fields: One for each scan, all on one grid. They may hold tensors, or numbers such as FA.
        tested: The variables of interest, with a row for each field: a vector, a matrix, a DataFrame, or a mapping of
            names to columns.
        confounds: Nuisance covariates, in the same forms. An intercept is always included, and None adds nothing else.
        groups: A label for each field, such as its subject, for repeated measures. With None, all are independent.
        n_permutations: How many permutations are drawn, and as many bootstrap samples.
        coverage: The share of the fields in which a voxel must be usable.
        metric: None means affine-invariant for tensors, and Euclidean for numbers.
        random_state: A seed or a generator for the draws. None gives other draws each time.

    Returns:
        Maps of the statistic, the corrected p-value and the effect size.

    Examples:
        >>> import numpy as np
        >>> from geodesica.imaging import Field, regression_test
        >>> rng = np.random.default_rng(0)
        >>> patient, age = np.arange(24) % 2, rng.uniform(20, 80, 24)
        >>> maps = rng.normal(0.6, 0.02, (24, 4, 4, 4)) - 0.002 * age[:, None, None, None]
        >>> maps[:, 1, 2, 3] -= 0.2 * patient
        >>> test = regression_test(map(Field, maps), {"patient": patient}, {"age": age}, random_state=0)
        >>> np.argwhere(test.significant(0.01))
        array([[1, 2, 3]])

    References:
        Winkler, Ridgway, Webster, Smith and Nichols (2014). Permutation inference for the general linear model.
        NeuroImage 92, 381–397.
    """
    cohort = Cohort({"fields": fields}, coverage, metric)
    design = Design(cohort.sizes[0], tested, confounds, groups)
    design.require_replicates()
    return _test_voxels(cohort, design, n_permutations, random_state)


def _test_voxels(cohort: Cohort, design: Design, n_permutations: int, random_state: Seed) -> GroupTest:
    draws, metric = Draws(design, n_permutations, random_state), cohort.metric

    def prepare(points: Array, present: Array) -> tuple[Array, Array]:
        chart = metric.chart(metric.fit_mean(points, present, tol=1e-4).mean)
        residuals = design.residuals(chart.to_coords(points).swapaxes(0, 1), present.T)
        rows = family_rows(draws, residuals, 100 * metric.resolution(chart.base_point))
        return rows, np.linalg.norm(design.coefficients(residuals, present.T), axis=(1, 2))

    def test(points: Array, present: Array) -> tuple[Scores, Array]:
        rows, gaps = prepare(points, present)
        return family.scores(rows), gaps

    family = Family(draws, cohort.sample(prepare, TYPICAL)[0])

    statistic, distance = np.zeros((2, *cohort.mask.shape))
    maxima: list[Array] = []
    for index, (scores, gaps) in cohort.map(test, "Permuting"):
        statistic[index], distance[index] = scores.observed, gaps
        maxima = list(map(np.maximum, maxima or scores.maxima, scores.maxima))
    pvalue = np.where(cohort.mask, pvalues(statistic, maxima), 1.0)
    # One list for both kinds of draw: the first kind's, raised to the same quantile of the last where that is larger.
    null, ranks = maxima[0], (maxima[0].argsort().argsort() + 0.5) / len(maxima[0])
    raised = np.maximum(null, np.quantile(maxima[-1], ranks, method="inverted_cdf"))
    null = np.where(_like_the_first(null), null, raised)
    return GroupTest(statistic, pvalue, distance, cohort.mask, null)


def _like_the_first(maxima: Array) -> Array:
    return np.isclose(maxima, maxima[0], rtol=1e-6, atol=0)
