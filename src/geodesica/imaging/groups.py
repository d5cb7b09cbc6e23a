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
    """What `atlas` returns."""

    mean: Field
    """The Fréchet mean of the subjects that have each voxel."""
    variance: Array
    """Their mean squared distance from it. Zero outside its mask."""
    n_subjects: Array
    """How many subjects have each voxel."""


class GroupTest(NamedTuple):
    """What `group_test` and `regression_test` return. All but `maxima` are volumes."""

    statistic: Array
    """The squared effect over its variance. It is near 1 where there is none."""
    pvalue: Array
    """Corrected for all the voxels tested, and 1 elsewhere."""
    distance: Array
    """The gap between the groups, or the change for a unit of the tested columns, in the chart at the mean of all."""
    mask: Array
    """The voxels tested."""
    maxima: Array
    """The largest statistic in the field under the true design, and then under each draw, by the stricter kind."""

    @property
    def least_pvalue(self) -> float:
        """The least that these draws allow: the share of them that repeat the true design, or mirror it."""
        return float(_like_the_first(self.maxima).mean())

    def significant(self, level: float = 0.05) -> Array:
        """Where there is an effect. The chance of even one false alarm in the field is at most `level`."""
        if positive_number(level, "level") >= 1:
            raise ValueError(f"level must be a probability such as 0.05, not {level!r}.")
        return self.pvalue <= level


def atlas(fields: Iterable[Field], *, coverage: float = 0.5, metric: RiemannianMetric | None = None) -> Atlas:
    """The Fréchet mean and variance of aligned fields, in each voxel.

    Args:
        fields: One for each subject, all on one grid. An iterator need not fit in memory.
        coverage: The share of the subjects in which a voxel must be usable.
        metric: Affine-invariant by default.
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
    """Test in each voxel whether two groups of subjects have the same mean, with family-wise correction.

    Each voxel's statistic is set against the largest in the field when the subjects are regrouped, and in a wild
    bootstrap of their residuals. The groups may differ in spread and skew, and the noise may be correlated in space.

    Args:
        a: A field for each subject of one group, at least three.
        b: Those of the other group, on the same grid.
        n_permutations: How many draws of each kind are tried. If there are no more, all are.
        coverage: The share of the subjects in which a voxel must be usable. A missing subject favours neither group.
        metric: Affine-invariant by default.
        random_state: Makes the draws.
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
    """Test in each voxel whether the fields depend on some variables, given others, with family-wise correction.

    Args:
        fields: One for each scan, all on one grid. They may hold tensors, or numbers such as FA.
        tested: A row for each field: a vector, a matrix, a DataFrame, or a mapping of names to columns.
        confounds: Likewise. An intercept is always included.
        groups: A label for each field, such as its subject. Fields that share one are not independent.
        n_permutations: How many draws of each kind are tried.
        coverage: The share of the fields in which a voxel must be usable.
        metric: Affine-invariant by default.
        random_state: Makes the draws.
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
