"""Whether squared Mahalanobis distances are as large as their covariances predict."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtr, chdtrc

from geodesica._typing import Array
from geodesica.manifolds.arrays import as_real, first_false, positive_integer


class ChiSquaredTest(NamedTuple):
    """The result of `chi_squared_test`."""

    mean: float
    """The mean of the squared distances, which is near `dim` if the covariances are right."""
    variance: float
    """Their variance, which is near 2·`dim` if the errors are also Gaussian."""
    pvalue: float
    """The two-sided p-value of their sum. It is small if the distances are too large, or too small."""
    ks_statistic: float
    """The largest gap between the distribution function of the distances and that of χ²."""
    ks_pvalue: float
    """The p-value of the Kolmogorov–Smirnov test of their whole distribution."""
    pvalues: Array
    """For each sample, the chance of a larger distance."""


def chi_squared_test(squared_mahalanobis: ArrayLike, dim: int) -> ChiSquaredTest:
    """Test whether squared Mahalanobis distances follow χ², as they do if their covariances are right.

    In state estimation this is the consistency test of the normalised estimation error squared (NEES). The levels hold
    for a mean and covariance that are known, or fitted to many other samples. A fit to these very samples forces `mean`
    to be `dim`, and makes the tests lenient.

    Args:
        squared_mahalanobis: Independent squared distances, in an array of any shape.
        dim: The degrees of freedom of each, which is the dimension of the manifold.

    Returns:
        The p-values of their sum, of their whole distribution, and of each one.

    Examples:
        >>> import numpy as np
        >>> from geodesica.learning import chi_squared_test
        >>> squares = np.random.default_rng(0).chisquare(3, 200)
        >>> chi_squared_test(squares, 3).pvalue > 0.05
        True
        >>> chi_squared_test(2 * squares, 3).pvalue < 1e-6  # covariances that claim half the variance
        True
    """
    from scipy.stats import ks_1samp

    squares = as_real(squared_mahalanobis, "squared_mahalanobis").ravel()
    dim = positive_integer(dim, "dim")
    if not squares.size:
        raise ValueError("squared_mahalanobis is empty. Give at least one distance.")
    if not (valid := (squares >= 0) & (squares < np.inf)).all():
        (index,) = first_false(valid)
        raise ValueError(f"squared_mahalanobis[{index}] is {squares[index]}, but must be finite and not negative.")
    of_sum = dim * len(squares), squares.sum()
    check = ks_1samp(squares, partial(chdtr, dim))
    return ChiSquaredTest(
        mean=float(squares.mean()),
        variance=float(squares.var(ddof=min(1, len(squares) - 1))),
        pvalue=float(min(2 * min(chdtrc(*of_sum), chdtr(*of_sum)), 1)),
        ks_statistic=float(check.statistic),
        ks_pvalue=float(check.pvalue),
        pvalues=chdtrc(dim, squares),
    )
