"""First-order propagation of a mean and a covariance through a map between manifolds."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.linalg.packing import symmetric_part
from geodesica._typing import Array
from geodesica.manifolds.arrays import InvalidPointError, as_finite, first_false
from geodesica.metrics import RiemannianMetric
from geodesica.metrics.core.chart import Chart

_RUNGS, _PRECISE = 24, 1e-8
_RATIO = 61**0.5  # were it a whole number, the quotients of a function that rounds could agree exactly, by chance


class Uncertain(NamedTuple):
    """A point with its uncertainty, as a pair that the functions of propagation take and give.

    Attributes:
        mean: Points of shape (..., *point_shape).
        covariance: Their covariances (..., dim, dim), in the tangent space at each.
    """

    mean: Array
    covariance: Array


def check_covariance(covariance: ArrayLike, dim: int, name: str = "covariance") -> Array:
    """Return matrices (..., dim, dim) that are positive semi-definite, up to rounding, in any units."""
    matrices = as_finite(covariance, name, (dim, dim))
    variances = abs(np.einsum("...ii->...i", matrices))
    # A variance that is zero but for rounding has no meaningful correlations.
    units = np.sqrt(variances + 1e-10 * variances.max(axis=-1, keepdims=True)) + 1e-150
    scaled = matrices / units[..., None] / units[..., None, :]
    valid = (np.linalg.eigvalsh(scaled)[..., 0] > -1e-4) & (abs(scaled - scaled.mT).max(axis=(-2, -1)) < 1e-4)
    if not valid.all():
        cause = "is not symmetric and positive semi-definite, so it is no covariance. Check its entries."
        raise InvalidPointError(name, first_false(valid), cause)
    return matrices


def _deviations(covariance: Array) -> list[Array]:
    """Vectors whose outer products sum to the covariance, by a Cholesky factorisation that skips null directions."""
    rest, vectors = covariance, []
    for _ in covariance:
        variances = np.where(rest.diagonal() > 1e-14 * abs(covariance.diagonal()), rest.diagonal(), 0.0)
        pivot = variances.argmax()
        if not variances[pivot]:
            break
        bounds = np.sqrt(variances)  # which rounding may break, in a direction that is all but null
        vectors.append(np.clip(rest[pivot] / bounds[pivot], -bounds, bounds))
        rest = rest - np.outer(vectors[-1], vectors[-1])
    return vectors


def propagate(
    function: Callable[..., ArrayLike],
    mean: Any,
    covariance: Any,
    metric: RiemannianMetric | Sequence[RiemannianMetric],
    out_metric: RiemannianMetric | None = None,
) -> Uncertain:
    """Propagate a mean and a covariance through a function, to first order (the delta method).

    The Jacobian is taken by central differences whose steps adapt to the function. For `function(x, y, …)` of
    independent inputs, give sequences of means, covariances and metrics.

    Args:
        function: Takes one point to a point, or to a stack of points, each of which gets its own covariance.
        mean: The mean of the input.
        covariance: Its covariance (dim, dim) in `metric.chart(mean)`. It may be singular.
        metric: The metric of the input.
        out_metric: The metric of the function's value. None takes that of the (first) input.

    Returns:
        `function(mean)`, and its covariance in the chart of `out_metric` there.

    References:
        Pennec. Statistical computing on Riemannian manifolds: applications in medical image analysis. Lecture, INRIA.

    Examples:
        A rotation that is uncertain by 0.01 radians about each axis points its z axis as uncertainly.

        >>> import numpy as np
        >>> from geodesica.learning import propagate
        >>> from geodesica.manifolds import SO3, Sphere
        >>> from geodesica.metrics import BiInvariant, Round
        >>> axis = propagate(lambda r: r[:, 2], np.eye(3), 1e-4 * np.eye(3), BiInvariant(SO3()), Round(Sphere(2)))
        >>> np.sqrt(axis.covariance.diagonal()).round(6)
        array([0.01, 0.01])
    """
    means, covariances = (mean, covariance) if isinstance(metric, Sequence) else ([mean], [covariance])
    metrics = metric if isinstance(metric, Sequence) else [metric]
    if not metrics or not all(isinstance(each, RiemannianMetric) for each in (*metrics, out_metric or metrics[0])):
        raise ValueError("metric and out_metric must be metrics, such as BiInvariant(SO3()).")
    if not len(means) == len(covariances) == len(metrics):
        raise ValueError(
            f"Give one mean and one covariance for each of the {len(metrics)} metrics, not {len(means)} and "
            f"{len(covariances)}."
        )
    charts = [each.chart(each.manifold.validate(point, "mean")) for each, point in zip(metrics, means, strict=True)]
    target = out_metric or metrics[0]

    def evaluate(position: int, point: Array) -> Array:
        arguments = [(point if k == position else chart.base_point).copy() for k, chart in enumerate(charts)]
        value = target.manifold.as_array(function(*arguments), "The function's value")
        return value[None] if value.shape == () and tuple(target.manifold.point_shape) == (1,) else value

    value = evaluate(0, charts[0].base_point)
    try:
        out = target.chart(target.manifold.validate(value, "The function's value"))
    except ValueError as error:
        raise ValueError(f"{error} If it lies on another manifold than {target.manifold!r}, pass out_metric.") from None
    columns, rounding = [0 * out.to_coords(value)], target.resolution(out.base_point).max()
    for position, (chart, given) in enumerate(zip(charts, covariances, strict=True)):
        matrix = check_covariance(given, chart.dim)
        if matrix.ndim != 2 or chart.base_point.shape != tuple(chart.manifold.point_shape):
            raise ValueError(f"Give one mean and covariance, not {chart.base_point.shape} and {matrix.shape}.")
        slope = _Slope(partial(evaluate, position), chart, out, float(rounding))
        columns += [slope.along(axis) for axis in _deviations(matrix)]
    stacked = np.stack(columns, axis=-1)
    return Uncertain(out.base_point, symmetric_part(stacked @ stacked.mT))


class _Slope:
    """Central differences, with the step that best balances rounding against the bend of the function."""

    def __init__(self, function: Callable[[Array], Array], source: Chart, target: Chart, rounding: float) -> None:
        self.function, self.source, self.target = function, source, target
        self.rounding_in, self.rounding_out = float(source.metric.resolution(source.base_point)), rounding

    def _quotient(self, direction: Array, step: float) -> Array:
        ends = self.source.manifold.validate(self.source.from_coords([step * direction, -step * direction]))
        ahead, behind = (self.target.to_coords(self.function(end)) for end in ends)
        return (ahead - behind) / (2 * step)

    def along(self, axis: Array) -> Array:
        """The derivative along one standard deviation. Steps climb from far below it, until they agree."""
        deviation = float(np.linalg.norm(axis))
        direction, step = axis / deviation, min(1e-7 * deviation, 1e9 * self.rounding_in or np.inf)
        step = max(step, 1e-14 * deviation, 1e3 * self.rounding_in)
        best = current = self._quotient(direction, step)
        least, change = np.inf, 0.0
        for _ in range(_RUNGS):
            try:
                with np.errstate(all="ignore"):
                    longer = self._quotient(direction, _RATIO * step)
            except (ValueError, ArithmeticError):  # the step has left the domain
                break
            # The function's own rounding shrinks by one ratio a rung. Closer agreement than that is luck.
            noise, change = change / _RATIO, float(np.linalg.norm(longer - current))
            size = np.linalg.norm(current)
            error = max(change, noise) + (self.rounding_out + size * self.rounding_in) / step
            relative = error / size if error < 0.1 * size else np.inf
            if relative < least:
                best, least = current, relative
            elif least == np.inf and size < np.linalg.norm(best):  # no signal so far: the derivative may be zero
                best = current
            far = step > max(deviation, 1e12 * self.rounding_in) and (relative > least or least == np.inf)
            if least < _PRECISE or (least < 1e-3 and relative > 30 * least) or far:
                break
            current, step = longer, _RATIO * step
        return deviation * best
