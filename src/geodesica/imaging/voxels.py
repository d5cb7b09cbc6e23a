"""The usable voxels of a field as a stack of points, and work on them in runs of bounded memory."""

import numbers
import warnings
from collections.abc import Callable

import numpy as np

from geodesica import _progress
from geodesica._kernels.lanes import LANES
from geodesica._kernels.threads import parallel_map, spans
from geodesica._typing import Array
from geodesica.imaging.field import Field, metric_for
from geodesica.metrics import RiemannianMetric
from geodesica.metrics.mean import MAX_ITER

_SMALLEST_RUN, _LARGEST_RUN = (40_000, 500_000), 1_500_000  # numbers that a run may hold
_FEWEST_ITEMS = 64
_RUNS_PER_REPORT = 16


def require_field(field: Field, name: str) -> None:
    if not isinstance(field, Field):
        raise ValueError(f"{name} must be a Field, not {type(field).__name__}. Wrap an array as Field(values, affine).")


def not_negative(value: float, name: str) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < np.inf:
        raise ValueError(f"{name} must be one finite number that is not negative, not {value!r}.")
    return float(value)


def warn_unconverged(what: str) -> None:
    from sklearn.exceptions import ConvergenceWarning

    advice = "Check that exp, log and inner_product are accurate and agree with each other."
    warnings.warn(f"{what} did not converge. {advice}", ConvergenceWarning, stacklevel=4)


class Runs:
    """Runs of items that take `cost` numbers each. Those in progress hold about `budget` numbers, on any machine."""

    def __init__(self, count: int, cost: int, budget: float) -> None:
        worthwhile = np.clip(_FEWEST_ITEMS * cost, *_SMALLEST_RUN)  # smaller runs would spend their time in Python
        run = max(int(np.clip(budget / 2, worthwhile, _LARGEST_RUN)), cost)
        self.spans = spans(count, run // cost, LANES if run >= LANES * cost else 1)
        self.workers = max(int(budget // run), 1)

    def each(self, work: Callable[[slice], None], task: str | None = None) -> None:
        for wave in spans(len(self.spans), _RUNS_PER_REPORT * self.workers):
            runs = self.spans[wave]
            shares = [runs[first :: self.workers] for first in range(min(self.workers, len(runs)))]
            parallel_map(lambda share: list(map(work, share)), shares)
            if task:
                _progress.report(task, wave.stop / len(self.spans))


class Neighbourhood:
    """Finds the voxels at given offsets (K, 3) from those of a mask. Voxels are numbered as in `values[mask]`."""

    def __init__(self, mask: Array, offsets: Array) -> None:
        # Padding one side is enough: an index that wraps round lands in the padding too.
        padded = np.pad(mask, [(0, reach) for reach in abs(offsets).max(axis=0, initial=0)])
        self._places = np.flatnonzero(padded).astype(np.int32)
        self._numbers = np.full(padded.size, -1, np.int32)
        self._numbers[self._places] = np.arange(len(self._places), dtype=np.int32)
        self._shifts = (offsets @ [padded[0].size, padded.shape[2], 1]).astype(np.intp)[:, None]

    def of(self, run: slice | Array) -> tuple[Array, Array]:
        """Numbers (K, B) of the neighbours, and which are in the mask. A voxel stands in for those that are not."""
        places = self._places[run]
        found = self._numbers.take(places + self._shifts)
        present = found >= 0
        return np.where(present, found, self._numbers[places]), present


class Voxels:
    """A field under a metric. An image of plain numbers is Euclidean by default."""

    def __init__(self, field: Field, metric: RiemannianMetric | None) -> None:
        require_field(field, "field")
        self.point_shape = field.point_shape
        if not field.point_shape:
            field = Field(field.values[..., None], field.affine, field.mask)
        self.field, self.metric = field.on(metric_for(self.point_shape, metric))
        self.mask, self.model = self.field.mask, self.metric._neighbour_model()
        self.count = int(np.count_nonzero(self.mask))
        self.point_size = self.field.values[0, 0, 0].size
        self.failures: list[int] = []

    def runs(self, count: int, samples: int, copies: float) -> Runs:
        """For items that handle this many points each, within the memory of so many copies of the field."""
        cost = (samples + 2) * (self.point_size * self.model.temporaries + 3)
        return Runs(count, cost, copies * max(self.field.values.size, count * self.point_size))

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

    def means(self, points: Array, neighbours: Array, weights: Array, start: Array | None, tol: float) -> Array:
        """Weighted means of points[neighbours], along axis 0. `check_means` reports those that were not reached."""
        shares = weights / weights.sum(axis=0)
        result = self.metric._find_means(points.take(neighbours, axis=0), shares, start, tol, MAX_ITER)
        if not result.converged.all():
            self.failures.append(int(np.count_nonzero(~result.converged)))
        return result.mean

    def check_means(self) -> None:
        if self.failures:
            warn_unconverged(f"{sum(self.failures)} of the weighted means")

    def to_field(self, points: Array) -> Field:
        """The field with these points in its mask, and zeros elsewhere."""
        return assemble(points.reshape(-1, *self.point_shape), self.mask, self.field.affine, self.field.flagged)


def assemble(points: Array, mask: Array, affine: Array, flagged: Array | None = None) -> Field:
    if mask.all():
        values = points.reshape(mask.shape + points.shape[1:])
    else:
        values = np.zeros(mask.shape + points.shape[1:])
        values[mask] = points
    return Field(values, affine, mask, flagged=flagged)
