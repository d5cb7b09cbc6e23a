"""The view of a geometry that iterations take: tangent vectors as rows of numbers, in whatever form is cheapest."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING, ClassVar, NamedTuple, TypeAlias

import numpy as np

from geodesica._kernels.linalg.sums import residual_sums, select, weighted_sum
from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array
from geodesica.manifolds import InvalidPointError, Manifold
from geodesica.manifolds.arrays import all_true, from_real_rows, per_item, real_rows
from geodesica.manifolds.interface import Interface
from geodesica.metrics.core.logs import inner_product_or_nan, safe_log

if TYPE_CHECKING:
    from geodesica.metrics.core.metric import RiemannianMetric

Hessian: TypeAlias = Array | Callable[[Array], Array]

_ENTRIES, _CACHED_ENTRIES = 2**20, 2**16  # of the samples in one call: at most, and where there is a choice


class Moments(NamedTuple):
    """What one pass over weighted samples tells about their variance at each of B base points."""

    variance: Array
    """(B,): the weighted mean of the squared distances."""
    mean: Array
    """(B, width): that of the coordinates, which is minus the gradient of half the variance."""
    hessian: Hessian | None = None
    """Of half the variance: positive-definite matrices (B, width, width), or the function that multiplies rows
    (B, width) by them. With it, means take Newton steps."""
    reach: Array | float = np.inf
    """The distance to the farthest sample that has weight, or infinity if it is not known."""
    is_exact: bool = True
    """False if `hessian` is only an estimate."""
    branch: Array | None = None
    """(B,): numbers that change whenever the `log` of a sample jumps, as it does on a quotient."""


class WorkingChart(Interface, ABC):
    """The log and exponential maps at a base point, with tangent vectors as rows in whatever form is cheapest.

    A subclass writes `to_coords` and `from_coords`, so that inner products are the dot products of rows. Unlike those
    of a `Chart`, the rows are never shown to users: their axes may be any, and their width may exceed `dim`. Nothing is
    checked, and leading axes broadcast against those of the base point.

    Args:
        metric: The geometry.
        base_point: One valid point, or B of them of shape (B, *point_shape).
    """

    is_orthonormal = True
    """Whether `inner_product` is the dot product."""
    is_flat = False
    """Whether distances are those between coordinates."""
    has_smooth_axes = False
    """Whether the axes turn smoothly with the base point. Image filters then work in these rows."""
    rounding = 0.0
    """A length that is only rounding, wherever the base point lies. A gradient below it ends a search at once."""
    temporaries = 10
    """About how many copies of its samples a call holds at once, from which image filters size their batches."""

    _depends_on: ClassVar = dict.fromkeys(("moments", "neighbour_coords"), ("to_coords",))

    def __init__(self, metric: "RiemannianMetric", base_point: Array) -> None:
        self.metric, self.manifold, self.base_point = metric, metric.manifold, base_point

    @property
    def _space(self) -> Manifold:
        return self.manifold

    @abstractmethod
    def to_coords(self, points: Array) -> Array:
        """The log map of points, as rows.

        Args:
            points: Points of shape (..., *point_shape).

        Returns:
            Rows of shape (..., width).
        """

    @abstractmethod
    def from_coords(self, coords: Array) -> Array:
        """The exponential map of rows.

        Args:
            coords: Rows of shape (..., width).

        Returns:
            Points of shape (..., *point_shape). Under an incomplete metric, far ones may be off the manifold, or NaN.
        """

    def inner_product(self, a: Array, b: Array) -> Array:
        """The inner product of the tangent vectors that two rows stand for.

        Args:
            a: Rows of shape (..., width).
            b: Rows of shape (..., width).

        Returns:
            Inner products of shape (...).
        """
        if b.ndim == 1:
            return a @ b
        return np.vecdot(a, b) if a.size < 500 else np.einsum("...i,...i", a, b)  # the one starts sooner

    def leaves_manifold(self, coords: Array) -> Array:
        """Test whether geodesics run off the manifold, as they can under an incomplete metric.

        Args:
            coords: Their initial velocities, as rows of shape (..., width).

        Returns:
            Booleans of shape (...).
        """
        return ~self.manifold.belongs(self.unchecked.from_coords(coords))

    def moments(self, points: Array, weights: Array) -> Moments:
        """Take one pass over the samples for B means. Override this to sum in a single loop, or to add the Hessian.

        There are B base points, or one without that axis.

        Args:
            points: Valid samples of shape (N, B, *point_shape). Axes of length 1 broadcast.
            weights: Weights of shape (N, B), whose columns sum to 1. Axes of length 1 broadcast.

        Returns:
            The variance at each base point, with its gradient and perhaps its Hessian.
        """
        size = self.base_point.size
        count = _ENTRIES // size
        if not self.is_orthonormal and not self.metric.has_numerical_geodesics:
            # NumPy's formulas run quickest on pieces that stay in the cache, but each call factors the base again.
            count = min(max(_CACHED_ENTRIES // size, 64), count)
        return reduce(_added, (self._sums(points, weights, run) for run in spans(len(points), count)))

    def _sums(self, points: Array, weights: Array, run: slice) -> Moments:
        lone, shares = self.base_point.ndim < points.ndim - 1, select(weights, run)
        coords = self.unchecked.to_coords(points[run, 0] if lone else points[run])
        rows = coords[:, None] if lone else coords
        if self.is_orthonormal:
            sums, squares = residual_sums(rows, shares, np.zeros(rows.shape[1:]))
            return Moments(squares.sum(axis=1), sums)
        squares = abs(self.inner_product(coords, coords)).reshape(len(rows), -1)  # rounding need not be tangent
        reach = np.sqrt(np.maximum.reduce(squares, 0, where=shares > 0, initial=0))
        return Moments((shares * squares).sum(axis=0), weighted_sum(rows, shares), reach=reach)

    def neighbour_coords(self, points: Array, neighbours: Array) -> tuple[Array, Array]:
        """The log maps of K neighbours of each of B base points, for image filters.

        Args:
            points: All the points of the image, of shape (N, *point_shape).
            neighbours: Indices into them, of shape (K, B).

        Returns:
            The rows, of shape (K, B, width), and their squared lengths, of shape (K, B).
        """
        coords = self.unchecked.to_coords(points.take(neighbours, axis=0))
        return coords, self.inner_product(coords, coords)

    def step(self, coords: Array) -> Array:
        """Take a step of a search. Unlike `from_coords`, it always ends on the manifold.

        Args:
            coords: Rows of shape (..., width).

        Returns:
            Valid points of shape (..., *point_shape), with the base point wherever the geodesic would leave the
                manifold.
        """
        points = self.unchecked.from_coords(coords)
        try:
            return self.manifold.validate(points)
        except InvalidPointError:
            return self.manifold.validate(self.usable(points)[1])

    def usable(self, points: Array) -> tuple[Array, Array]:
        """Replace arrays that are off the manifold by the base point.

        Args:
            points: Arrays of shape (..., *point_shape), as `from_coords` gives them.

        Returns:
            Booleans of shape (...) that tell which were on the manifold, and the points after the replacement.
        """
        usable = self.manifold.belongs(points)
        if all_true(usable):
            return usable, points
        return usable, np.where(per_item(usable, self.manifold.point_shape), points, self.base_point)


def _added(a: Moments, b: Moments) -> Moments:
    return Moments(a.variance + b.variance, a.mean + b.mean, reach=np.maximum(a.reach, b.reach))


class AmbientChart(WorkingChart):
    """For any metric, in any dimension: the rows are the entries of the tangent vectors. NaN where `log` fails."""

    is_orthonormal = False

    def to_coords(self, points: Array) -> Array:
        return real_rows(safe_log(self.metric, points, self.base_point), self.manifold.point_shape)

    def from_coords(self, coords: Array) -> Array:
        return self.metric.unchecked.exp(self._vectors(coords), self.base_point)

    def inner_product(self, a: Array, b: Array) -> Array:
        first = self._vectors(a)
        return inner_product_or_nan(self.metric, first, first if b is a else self._vectors(b), self.base_point)

    def step(self, coords: Array) -> Array:
        """Project after each step: many a `log` amplifies its base point's drift off the manifold."""
        manifold, points = self.manifold, self.usable(self.from_coords(coords))[1]
        if type(manifold).belongs is Manifold.belongs:
            return manifold.snap(points, np.ones(points.shape[: points.ndim - len(manifold.point_shape)], bool))
        return manifold.snap(points, manifold.defect(points, points.dtype) <= manifold.tolerance)

    def _vectors(self, rows: Array) -> Array:
        return from_real_rows(rows, self.manifold.point_shape)
