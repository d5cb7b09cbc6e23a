"""Which pair of channels or regions each coordinate of a matrix belongs to."""

import numpy as np
from numpy.typing import ArrayLike

from geodesica import metrics
from geodesica._typing import Array
from geodesica.manifolds import SPD
from geodesica.metrics import Chart
from geodesica.metrics.spd.hermitian import HermitianAffineInvariant, HermitianLogEuclidean

_PACKED = metrics.AffineInvariant, metrics.LogEuclidean, metrics.Euclidean, metrics.LogCholesky


def row_names(names: ArrayLike | None, count: int) -> list[str]:
    """By default the rows' numbers."""
    if names is not None and np.shape(names) != (count,):
        raise ValueError(f"There must be one name for each of the {count} channels, not shape {np.shape(names)}.")
    return list(map(str, range(count) if names is None else np.asarray(names).tolist()))


def coordinate_pairs(chart: Chart) -> tuple[Array, Array] | None:
    """The row and the column, which is no less, of each coordinate. None if the chart's axes mix the entries."""
    metric, manifold, n = chart.metric, chart.manifold, (*chart.manifold.point_shape, 1)[0]
    if chart.dim != manifold.dim or chart.needs_basis:
        return None
    upper, lower = np.triu_indices(n), np.tril_indices(n, -1)
    if isinstance(manifold, SPD) and isinstance(metric, _PACKED):
        return upper[0], upper[1]
    if isinstance(metric, metrics.OffLog | metrics.EuclideanCholesky):
        return lower[1], lower[0]
    if isinstance(metric, HermitianAffineInvariant | HermitianLogEuclidean):
        return np.append(upper[0], lower[1]), np.append(upper[1], lower[0])
    return None


def pair_names(chart: Chart, names: ArrayLike | None, form: str = "{}:{}") -> list[str] | None:
    """Such as "C3:C4", from the names of the rows."""
    if (pairs := coordinate_pairs(chart)) is None:
        return None
    rows = row_names(names, n := chart.manifold.point_shape[0])
    found = [form.format(rows[i], rows[j]) for i, j in np.transpose(pairs).tolist()]
    return [name + " (imaginary)" * (k >= n * (n + 1) // 2) for k, name in enumerate(found)]
