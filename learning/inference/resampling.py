"""One test of all coordinates together, in any dimension.

Flipping the signs of independent groups is valid whatever their spreads, if errors are symmetric. Permuting the groups
is valid whatever the errors' shape, if spreads are equal. Both are run, and the larger p-value counts.
"""

from collections.abc import Iterator

import numpy as np

from geodesica._typing import Array
from geodesica.learning.inference.design import weighted_fit
from geodesica.learning.inference.draws import PRIOR, Draws, beyond, inflation, pvalues
from geodesica.learning.inference.hotelling import middle, skew_factor, varying_axes

_COUNTLESS = 1000
_ROUNDS = 3
_FEW = 5  # groups per dimension, below which the rows' own spreads even out too little


def joint_test(draws: Draws, residuals: Array, noise: float) -> tuple[float, float]:
    """The statistic and p-value of residuals (N, k), in which lengths below `noise` are rounding.

    The statistic is the squared effect, over the variance that the groups' own residuals give it. Those are what the
    confounds leave, which keeps it unbiased in any dimension.
    """
    if not (largest := abs(residuals).max(initial=0)) > noise:
        return 0.0, 1.0
    rows, leverages = draws.reduce @ (residuals / largest), np.square(draws.nuisance).sum(axis=1)
    if rows.shape[1] > 1:
        rows, leverages = _whiten(draws, rows, leverages, noise / largest)
    errors = rows * inflation(leverages)[:, None]
    products, floor = draws.products(errors.T), 1e-5 * float(np.square(errors).mean()) + 1e-30
    products, data, nuisance = (each.astype(draws.dtype) for each in (products, rows.T, draws.nuisance))

    def score(drawn: Array) -> Array:
        columns = beyond(nuisance, np.ascontiguousarray(drawn))
        effects = (data @ columns.reshape(len(columns), -1)).reshape(-1, columns.shape[2])
        return np.einsum("kp,kp->p", effects, effects) / np.maximum(products @ draws.squares(columns), floor)

    def scores(kind: Iterator[Array]) -> Array:
        return np.concatenate(list(map(score, kind)))

    with draws.blas_threads():
        nulls = [scores(draws.flips()), *([scores(draws.permutations())] if draws.permutable else [])]
    statistic = float(nulls[0][0])
    if not draws.permutable and draws.tested.shape[1] == 1:
        sizes = np.sqrt(draws.sum @ draws.tested**2)
        counted = sizes[:, 0] > 1e-6 * sizes.max()
        nulls[0][1:] *= _allowance_for_skew((draws.sum @ (draws.tested * rows))[counted] / sizes[counted])
    return statistic, float(pvalues(statistic, nulls))


def _allowance_for_skew(parts: Array) -> float:
    """By how much flips understate the statistic, given the effect (groups, k) that each group shows.

    A sample that misses a long tail has a mean that points away from it, and too small a variance. Only then does skew
    mislead. So the factor for T² is spared in the other case, and counts twice in this one.
    """
    left, singular, _ = varying_axes(parts, 0.0)
    if len(parts) < 2 * np.count_nonzero(singular) + 2:  # the weak directions, which that needs, get little weight
        return 1.0
    mean = left[:, singular > 0].mean(axis=0)
    white, singular, axes = varying_axes(left[:, singular > 0] - mean, 1e-8)
    if not singular.all() or np.vecdot(white, white) @ white @ (axes @ mean / singular) >= 0:
        return 1.0
    share = len(parts) * mean @ mean  # the statistic rises with T² as this does
    return float(share + (1 - share) * skew_factor([white]) ** 2)


def _whiten(draws: Draws, rows: Array, fitted: Array, noise: float) -> tuple[Array, Array]:
    """Rows in coordinates in which no direction drowns the others, and their leverages.

    Widely spread groups get less weight. Else whitening would shrink the contrasts among them more than the one between
    them and the others, and the confounds' fit would leave in those a shared error. Both would pass for an effect.
    """
    if rows.shape[1] > len(rows):
        rows = np.asarray(np.linalg.qr(rows.T, mode="r")).T
    left, singular, _ = varying_axes(rows, noise)
    if not (dim := int(np.count_nonzero(singular))):
        return 0 * rows, fitted
    design = draws.design
    enough = design.n_groups >= 2 * dim + 2 and dim < len(rows) - draws.model.shape[1]
    if enough:
        rows, noise, singular = left[:, singular > 0], 0.0, np.sign(singular)
        if draws.permutable and (design.categorical or design.n_groups < _FEW * dim):
            return _whiten_by_design(draws, rows)
    elif dim >= len(rows) - draws.nuisance.shape[1]:  # the rows cannot show how many more there are
        dim = _COUNTLESS
    # Distances by the other rows' covariance, so that all directions tell of the spreads.
    own = np.square(left * (singular / np.hypot(singular, middle(singular)))).sum(axis=1)
    squares = own * (inflation(fitted) * inflation(fitted + own)) ** 2
    spreads = (dim * squares + PRIOR * squares.mean()) / (dim + PRIOR) + 1e-30
    rows, leverages = weighted_fit(draws.nuisance, rows, 1 / spreads)
    weights = np.sqrt(draws.used * spreads.min() / spreads)
    _, singular, axes = varying_axes(rows * weights[:, None], noise * weights.mean())
    ridge = 0.0 if enough else middle(singular)  # full whitening would make few rows all alike
    gains = np.divide(singular[0], np.hypot(singular, ridge), out=0 * singular, where=singular > 0)
    rows = rows @ (axes.T * gains)
    return rows / max(abs(rows).max(), 1e-300), leverages


def _whiten_by_design(draws: Draws, rows: Array) -> tuple[Array, Array]:
    """With spreads that are fitted by the model. Each round tells them better.

    They are precise for sets. Along a continuous variable they cost power, since its quiet end then sets the fit.
    """
    for _ in range(_ROUNDS):
        weights = draws.precisions(rows)
        rows, leverages = weighted_fit(draws.nuisance, rows, weights)
        _, singular, axes = varying_axes(rows * np.sqrt(draws.used * weights)[:, None], 0.0)
        rows = rows @ (axes[singular > 0].T / singular[singular > 0])
    return rows / abs(rows).max(), leverages
