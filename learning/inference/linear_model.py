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
    """Their p-values, corrected for all the coordinates."""
    coefficients: Array
    """The change of the coordinates for a unit of each tested column, (columns, dim)."""
    chart: Chart
    """The one at the points' mean, which gives the coordinates. In place of a huge basis, it has the samples' span."""
    names: list[str] | None = None
    """Those of the matrices' rows, if they were given."""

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
    """Test whether points depend on some variables, given others, by a linear model in the chart at their mean.

    The spread may differ from sample to sample, and there may be more dimensions than samples.

    Args:
        metric: A metric, or its name.
        points: The samples.
        tested: A row for each sample: a vector, a matrix, a DataFrame, or a mapping of names to columns. Several
            columns are tested together.
        confounds: Likewise. An intercept is always included.
        groups: A label for each sample, such as its subject. Samples that share one are not independent.
        n_permutations: How many draws of each kind are tried. If there are no more, all are.
        random_state: Makes the draws.
        names: For matrices, the channel or region of each row.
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
