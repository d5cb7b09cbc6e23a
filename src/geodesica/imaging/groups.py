"""Statistics across subjects, voxel by voxel. Their fields must be aligned, on one grid."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array, Seed
from geodesica.imaging.cohort import Cohort
from geodesica.imaging.field import Field
from geodesica.learning.inference import hotelling
from geodesica.manifolds.arrays import positive_integer, positive_number
from geodesica.metrics import RiemannianMetric

MOST_PERMUTATIONS = 1_000_000
_TILE = 32, 1024  # voxels and groupings at a time, which stay in the cache
_MANY = 500  # from here on, one tie lost to single precision cannot matter


class Atlas(NamedTuple):
    """What `atlas` returns."""

    mean: Field
    """The Fréchet mean of the subjects that have each voxel."""
    variance: Array
    """Their mean squared distance from it. Zero outside its mask."""
    n_subjects: Array
    """How many subjects have each voxel."""


class GroupTest(NamedTuple):
    """What `group_test` returns. All but `maxima` are volumes."""

    statistic: Array
    """Like that of `two_sample_test` by permutations. It grows with the gap between the groups' means."""
    pvalue: Array
    """Corrected for all the voxels tested, and 1 elsewhere."""
    distance: Array
    """That gap, in the chart at the mean of all subjects."""
    mask: Array
    """The voxels tested."""
    maxima: Array
    """The largest statistic in the field under each grouping, the true one first."""

    def significant(self, level: float = 0.05) -> Array:
        """Where the groups differ. The chance of even one false alarm in the field is at most `level`."""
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

    Each voxel's statistic is set against the largest in the field when the subjects are regrouped at random, or in
    every way if there are at most `n_permutations`. That needs no model of the noise or of its spatial correlation.

    Args:
        a: A field for each subject of one group, at least two.
        b: Those of the other group, on the same grid.
        n_permutations: How many regroupings are tried.
        coverage: The share of the subjects in which a voxel must be usable. A missing subject favours neither group.
        metric: Affine-invariant by default.
        random_state: Draws the regroupings.
    """
    if positive_integer(n_permutations, "n_permutations") > MOST_PERMUTATIONS:
        raise ValueError(f"n_permutations is limited to {MOST_PERMUTATIONS:,}. A few thousand are enough.")
    cohort = Cohort({"a": a, "b": b}, coverage, metric)
    first, second = cohort.sizes
    if min(first, second) < 2:
        raise ValueError(f"A test needs at least two subjects in each group, but these have {first} and {second}.")
    members = hotelling.groupings(first, second, n_permutations, np.random.default_rng(random_state))
    kind = np.float32 if len(members) >= _MANY else np.float64
    (statistic, distance), maxima = np.zeros((2, *cohort.mask.shape)), np.full(len(members), -np.inf, kind)

    geometry = cohort.metric

    def test(points: Array, present: Array) -> tuple[Array, Array, Array]:
        rows, noise = _deviations(geometry, points, present)
        shares = [present * group[:, None] / present[group].sum(axis=0).clip(1) for group in (members[0], ~members[0])]
        gaps = np.einsum("nb,bnk->bk", shares[0] - shares[1], rows)
        # Fully whitened, a large gap would score little above the largest that chance gives in a field.
        observed, largest = _permute(hotelling.whiten(rows, noise, partly=True).astype(kind), members)
        return observed, np.linalg.norm(gaps, axis=1), largest

    for index, (observed, gaps, largest) in cohort.map(test, "Permuting"):
        statistic[index], distance[index] = observed, gaps
        np.maximum(maxima, largest, out=maxima)
    pvalue = np.where(cohort.mask & (statistic > 0), hotelling.permutation_pvalue(statistic, maxima), 1.0)
    return GroupTest(statistic, pvalue, distance, cohort.mask, maxima)


def _deviations(metric: RiemannianMetric, points: Array, present: Array) -> tuple[Array, Array]:
    """Centred coordinates (B, subjects, dim), zero for the absent, and the length in them that rounding explains."""
    chart = metric.chart(metric.fit_mean(points, present, tol=1e-4).mean)
    coords, shares = chart.to_coords(points), present / present.sum(axis=0)
    coords = (coords - np.einsum("nb,nbk->bk", shares, coords)) * present[..., None]
    return coords.swapaxes(0, 1), 100 * metric.resolution(chart.base_point)


def _permute(white: Array, members: Array) -> tuple[Array, Array]:
    """Each voxel's statistic under the true grouping, and each grouping's largest."""
    observed, largest = np.empty(len(white)), np.full(len(members), -np.inf, white.dtype)
    for voxels in spans(len(white), _TILE[0]):
        for run in spans(len(members), _TILE[1]):
            values = hotelling.separation(white[voxels], members[run])
            np.maximum(largest[run], values.max(axis=0), out=largest[run])
            if not run.start:
                observed[voxels] = values[:, 0]
    return observed, largest
