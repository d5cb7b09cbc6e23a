"""Whether points depend on some variables, given others."""

from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from geodesica._typing import Array, Seed
from geodesica.learning._base.checks import as_samples
from geodesica.learning._base.coordinate_names import pair_names, row_names
from geodesica.learning._base.span_chart import sample_chart
from geodesica.learning.inference.confidence import noise_level
from geodesica.learning.inference.design import Design
from geodesica.learning.inference.draws import Draws, pvalues
from geodesica.learning.inference.familywise import TYPICAL, Family, family_rows
from geodesica.learning.inference.resampling import joint_test
from geodesica.metrics import Chart
from geodesica.metrics.names import MetricLike, resolve_metric


class RegressionTest(NamedTuple):
    """The result of `regression_test`."""

    statistic: float
    """The squared effect over its variance. It is near 1 if there is none."""
    pvalue: float
    """The chance of so large a statistic, if the points did not depend on the tested columns."""
    coordinate_statistics: Array
    """The statistic of each coordinate alone, (dim,)."""
    coordinate_pvalues: Array
    """Their p-values (dim,), with family-wise error correction over all the coordinates."""
    coefficients: Array
    """The change of the coordinates for a unit of each tested column, (columns, dim)."""
    chart: Chart
    """The coordinates of the tangent space at the mean. Where a basis would be huge, they cover the samples' span."""
    names: list[str] | None = None
    """The names of the matrices' rows, if they were given."""

    @property
    def coordinate_names(self) -> list[str]:
        """Pairs of `names`, such as "C3:C4", where the coordinates are a matrix's entries. Otherwise numbers."""
        return pair_names(self.chart, self.names) or row_names(None, self.chart.dim)


def regression_test(
    metric: MetricLike,
    points: ArrayLike,
    tested: Any,
    confounds: Any = None,
    groups: ArrayLike | None = None,
    n_permutations: int = 999,
    random_state: Seed = None,
    *,
    names: ArrayLike | None = None,
) -> RegressionTest:
    """Test whether points depend on some variables, given confounds: a permutation test of the general linear model.

    The model (GLM) is linear in the tangent space at the points' mean. The spread may differ from sample to sample, and
    there may be more dimensions than samples.

    Args:
        metric: A Riemannian metric, or a name such as "affine-invariant", which takes its size from the samples.
        points: The samples, of shape (n_samples, *point_shape).
        tested: The variables in question, with a row for each sample: a vector, a matrix, a DataFrame, or a mapping of
            names to columns. Several columns are tested together. Give a category as columns of 0 and 1.
        confounds: Nuisance variables in the same forms, or None. An intercept is always included.
        groups: A label for each sample, such as its subject. Samples that share one form an exchangeability block, and
            need not be independent. None takes all samples as independent.
        n_permutations: The number of resamples of each kind. If there are no more than that, all are tried.
        random_state: A seed or a NumPy generator. None gives a different result in each call.
        names: For matrices, the channel or region of each row. None numbers them.

    Returns:
        One p-value for all coordinates together, one for each with family-wise error (FWE) correction, and the
            coefficients.

    References:
        Winkler, Ridgway, Webster, Smith and Nichols (2014). Permutation inference for the general linear model.
        NeuroImage 92.

    Examples:
        >>> import numpy as np
        >>> from geodesica.learning import regression_test
        >>> from geodesica.manifolds import from_rotvec
        >>> rng = np.random.default_rng(0)
        >>> age = rng.uniform(20, 70, 40)
        >>> rotations = from_rotvec(np.outer(age - 45, [0, 0, 0.01]) + rng.normal(scale=0.05, size=(40, 3)))
        >>> result = regression_test("bi-invariant", rotations, {"age": age}, random_state=0)
        >>> result.pvalue, round(float(result.coefficients[0, 2]), 2)  # radians a year about z
        (0.001, 0.01)
    """
    points = as_samples(points, "points")
    metric = resolve_metric(metric, points, "points")
    points = metric.manifold.validate_samples(points, "points")
    labels = None if names is None else row_names(names, (*metric.manifold.point_shape, 1)[0])
    design = Design(len(points), tested, confounds, groups)
    design.require_replicates()
    draws = Draws(design, n_permutations, random_state)
    chart = sample_chart(metric, metric.fit_mean(points, tol=1e-3).mean, points)
    residuals, noise = design.residuals(chart.to_coords(points)), noise_level(chart)
    with draws.blas_threads():
        rows = family_rows(draws, residuals.T[..., None], noise)
        each = Family(draws, rows[:: len(rows) // TYPICAL + 1]).scores(rows)
    return RegressionTest(
        *joint_test(draws, residuals, noise),
        coordinate_statistics=each.observed,
        coordinate_pvalues=pvalues(*each),
        coefficients=design.slopes @ residuals,
        chart=chart,
        names=labels,
    )
