"""The usable voxels of a field, as a stack of points under a metric."""

import numbers
import warnings
from collections.abc import Callable

import numpy as np

from geodesica._typing import Array
from geodesica.imaging.field import Field, metric_for, require_field, with_point_axis
from geodesica.imaging.neighbours import NeighbourModel
from geodesica.imaging.runs import Runs
from geodesica.metrics import RiemannianMetric


def not_negative(value: float, name: str) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < np.inf:
        raise ValueError(f"{name} must be one finite number that is not negative, not {value!r}.")
    return float(value)


def warn_unconverged(what: str) -> None:
    from sklearn.exceptions import ConvergenceWarning

    advice = "Check that exp, log and inner_product are accurate and agree with each other."
    warnings.warn(f"{what} did not converge. {advice}", ConvergenceWarning, stacklevel=4)


class WeightedMeans:
    """Takes many batches of means, and warns once of those that were not reached."""

    def __init__(self, metric: RiemannianMetric, tol: float) -> None:
        self.metric, self.tol = metric, tol
        self._failures: list[int] = []

    def __call__(self, points: Array, weights: Array, start: Array | None = None) -> Array:
        """Along axis 0."""
        result = self.metric.unchecked.fit_mean(points, weights / weights.sum(axis=0), init=start, tol=self.tol)
        if not result.converged.all():
            self._failures.append(int(np.count_nonzero(~result.converged)))
        return result.mean

    def check(self) -> None:
        if self._failures:
            warn_unconverged(f"{sum(self._failures)} of the weighted means")


class Voxels:
    """A field under a metric. An image of plain numbers is Euclidean by default."""

    def __init__(self, field: Field, metric: RiemannianMetric | None) -> None:
        require_field(field, "field")
        self.point_shape = field.point_shape
        self.field, self.metric = with_point_axis(field).on(metric_for(self.point_shape, metric))
        self.mask = self.field.mask
        self.model = NeighbourModel(
            self.metric, self.field.values[np.unravel_index(self.mask.argmax(), self.mask.shape)]
        )
        self.count = int(np.count_nonzero(self.mask))
        self.point_size = self.field.values[0, 0, 0].size

    def runs(self, count: int, samples: int, copies: float) -> Runs:
        """For items that handle this many points each, within the memory of so many copies of the field."""
        cost = (samples + 2) * (self.point_size * self.model.temporaries + 3)
        return Runs(count, cost, copies * max(self.field.values.size, count * self.point_size), samples + 2)

    def points(self) -> Array:
        """A new stack of the usable points."""
        points = self.field.values[self.mask]
        for run in self.runs(self.count, 0, 1).spans:
            points[run] = self.metric.manifold.validate(points[run])
        return points

    def convert(self, function: Callable[[Array], Array], stack: Array) -> Array:
        """`function(stack)`, without its temporaries."""
        out = np.empty((len(stack), *function(stack[:1]).shape[1:]))

        def fill(run: slice) -> None:
            out[run] = function(stack[run])

        self.runs(len(stack), 0, 1).each(fill)
        return out

    def to_field(self, points: Array) -> Field:
        """The field with these points in its mask, and zeros elsewhere."""
        values = scatter(points.reshape(-1, *self.point_shape), self.mask)
        return Field(values, self.field.affine, self.mask, flagged=self.field.flagged)


def scatter(items: Array, mask: Array) -> Array:
    """The volume with these items in its mask, and zeros elsewhere."""
    if len(items) == mask.size:
        return items.reshape(mask.shape + items.shape[1:])
    volume = np.zeros(mask.shape + items.shape[1:], items.dtype)
    volume[mask] = items
    return volume
