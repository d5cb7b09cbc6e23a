"""Normal coordinates, derived for any metric from exp, log and the inner product."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.linalg.sums import residual_sums
from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array
from geodesica.manifolds.arrays import as_finite, flatten_items, per_item
from geodesica.metrics.core.hessian import hessian_by_differences
from geodesica.metrics.core.means.variance import Symmetry

if TYPE_CHECKING:
    from geodesica.metrics.core.metric import RiemannianMetric

Hessian: TypeAlias = Array | Callable[[Array], Array]
"""A matrix, or the product of rows by it."""

_LARGEST_HESSIAN = 100


def gram_matrix(metric: "RiemannianMetric", vectors: Array, base_point: Array) -> Array:
    """Inner products (..., m, m) of the vectors (..., m, *point_shape) at base points (..., *point_shape)."""
    axis = -1 - len(metric.manifold.point_shape)
    leading = np.broadcast_shapes(vectors.shape[:axis], base_point.shape[: base_point.ndim + axis + 1])
    columns = np.moveaxis(np.broadcast_to(vectors, leading + vectors.shape[axis:]), axis, 0)
    gram = np.empty((len(columns), len(columns), *leading))
    for rows in spans(len(columns), 2_000_000 // max(columns.size, 1)):
        block = metric.inner_product(columns[rows, None], columns[None, rows.start :], base_point)
        gram[rows, rows.start :], gram[rows.start :, rows] = block, block.swapaxes(0, 1)
    return np.moveaxis(gram, (0, 1), (-2, -1))


def row_times(rows: Array, matrix: Array) -> Array:
    return rows @ matrix if matrix.ndim == 2 else (rows[..., None, :] @ matrix)[..., 0, :]


class Unchecked:
    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def __getattr__(self, name: str) -> Any:
        return getattr(self.owner, f"_try_{name}" if name in ("exp", "log") else f"_{name}", None) or getattr(
            self.owner, name
        )


class _Frame(NamedTuple):
    vectors: Array  # (..., dim, entries): orthonormal, flattened
    dual: Array  # (..., entries, dim): takes a flattened tangent vector to its coordinates


class Chart:
    """The exponential chart at `base_point`, in an orthonormal basis: `|to_coords(x)| == dist(x, base_point)`.

    The basis is `tangent_basis` times the symmetric inverse square root of its Gram matrix.
    A metric with closed forms returns a subclass. Built-in ones override the private methods, which get valid input.
    """

    quadrature_nodes = (2**11, 2**17)
    """How many points an integral over the chart should start with, and can afford."""

    is_flat = False
    """Whether distances are those between coordinates."""

    _symmetry: Symmetry | None = None
    """Set where a Hessian that `_moments` gives unasked is exact, for steps as long as the horizon."""

    def __init__(self, metric: "RiemannianMetric", base_point: ArrayLike) -> None:
        self.metric = metric
        self.manifold = metric.manifold
        self.dim = self.manifold.dim
        self.base_point = self.manifold.validate(base_point, "base_point").copy()

    @property
    def unchecked(self) -> Any:
        """The same methods, for arguments that are known to be valid."""
        return Unchecked(self)

    @property
    def needs_basis(self) -> bool:
        """Whether coordinates come from an explicit basis, at a cost of dim × entries numbers and dim² products."""
        return type(self) is Chart

    def to_coords(self, points: ArrayLike) -> Array:
        """Coordinates (..., dim) of points."""
        return self._to_coords(self.manifold.validate(points))

    def from_coords(self, coords: ArrayLike) -> Array:
        """The points with these coordinates. Under an incomplete metric, far ones may be off the manifold, or NaN."""
        return self._from_coords(self._check(coords))

    def to_tangent(self, coords: ArrayLike) -> Array:
        """The tangent vectors with these coordinates."""
        return self._to_tangent(self._check(coords))

    def from_tangent(self, tangent_vec: ArrayLike) -> Array:
        """Coordinates of tangent vectors."""
        return self._from_tangent(self.manifold.validate_tangent(tangent_vec, self.base_point))

    def contains(self, coords: ArrayLike) -> Array:
        """Whether the coordinates are those of a point: on the manifold, and short of the cut locus."""
        return self._contains(self._check(coords))

    def leaves_manifold(self, coords: ArrayLike) -> Array:
        """Whether the geodesic with these coordinates runs off the manifold, as it can under an incomplete metric."""
        return self._leaves_manifold(self._check(coords))

    def log_volume_density(self, coords: ArrayLike) -> Array:
        """The logarithm of `volume_density`."""
        return self._log_volume_density(self._check(coords))

    def volume_density(self, coords: ArrayLike) -> Array:
        """Riemannian volume per unit volume of coordinates, within the chart's domain."""
        return np.exp(self.log_volume_density(coords))

    def ricci_matrix(self) -> Array:
        """The Ricci curvature at the base point, (..., dim, dim) in these coordinates."""
        frame = self.to_tangent(np.eye(self.dim).reshape(self.dim, *(1,) * self._constant(0, np.empty(0)).ndim, -1))
        runs = spans(self.dim, 100_000 // (self.dim * frame.size))
        rows = [self.metric.ricci(frame[run, None], frame, self.base_point) for run in runs]
        return np.moveaxis(np.concatenate(rows), (0, 1), (-2, -1))

    def hessian(self, coords: ArrayLike, weights: ArrayLike | None = None) -> Array:
        """The Hessian (dim, dim), at the base point, of ½·Σ weight·dist² to the points with coordinates (N, dim).

        By default the weights are 1/N, and the result is the identity in flat space.
        """
        rows = self._check(coords)
        if rows.ndim != 2 or not len(rows) or self.base_point.shape != tuple(self.manifold.point_shape):
            raise ValueError(f"Expected one base point, and coords of shape (N, {self.dim}), not {rows.shape}.")
        shares = np.full(len(rows), 1 / len(rows)) if weights is None else as_finite(weights, "weights")
        if shares.shape != rows.shape[:1]:
            raise ValueError(f"weights must have shape ({len(rows)},), but has shape {shares.shape}.")
        return self._hessian(rows, shares)

    def _check(self, coords: ArrayLike) -> Array:
        return as_finite(coords, "coords", (self.dim,))

    def _constant(self, value: float, coords: Array) -> Array:
        leading = self.base_point.shape[: self.base_point.ndim - len(self.manifold.point_shape)]
        return np.full(np.broadcast_shapes(coords.shape[:-1], leading), value)

    @cached_property
    def _frame(self) -> _Frame:
        basis = np.asarray(self.manifold.tangent_basis(self.base_point), float)
        vectors = flatten_items(basis, self.manifold.point_shape)
        if vectors.shape[-2:-1] != (self.dim,):
            raise ValueError(f"tangent_basis must have shape (..., {self.dim}, *point_shape), not {basis.shape}.")
        lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
        dual = np.linalg.pinv(vectors / lengths) / lengths.mT
        for _ in range(5):  # an ill-conditioned Gram matrix is only partly undone by one round
            unflattened = vectors.reshape(vectors.shape[:-1] + tuple(self.manifold.point_shape))
            values, axes = np.linalg.eigh(gram_matrix(self.metric, unflattened, self.base_point))
            roots = np.sqrt(np.maximum(values, 1e-14 * abs(values[..., -1:])))[..., None, :]
            if not (roots > 0).all() or (values[..., 0] < -1e-3 * values[..., -1]).any():
                break
            vectors, dual = (axes / roots) @ axes.mT @ vectors, dual @ (axes * roots) @ axes.mT
            if (values[..., 0] > 1e-3 * values[..., -1]).all():
                return _Frame(vectors, dual)
        raise ValueError(
            f"The tangent basis has no orthonormal form under {self.metric!r}. Check that the vectors of "
            "tangent_basis are independent at this base point, and that inner_product is positive definite."
        )

    def _to_tangent(self, coords: Array) -> Array:
        entries = row_times(coords, self._frame.vectors)
        return entries.reshape(entries.shape[:-1] + tuple(self.manifold.point_shape))

    def _from_tangent(self, vectors: Array) -> Array:
        return row_times(flatten_items(vectors, self.manifold.point_shape), self._frame.dual)

    def _to_coords(self, points: Array) -> Array:
        return self._from_tangent(self.metric.log(points, self.base_point))

    def _from_coords(self, coords: Array) -> Array:
        return self.metric._try_exp(self._to_tangent(coords), self.base_point)

    def _try_coords(self, points: Array) -> Array:
        """NaN where `to_coords` would raise."""
        return self.to_coords(points)

    def _usable_points(self, coords: Array) -> tuple[Array, Array]:
        """Whether each point is on the manifold, and the points, with the base point standing in for those off it."""
        points = self.from_coords(coords)
        usable = self.manifold.belongs(points)
        return usable, np.where(per_item(usable, self.manifold.point_shape), points, self.base_point)

    def _leaves_manifold(self, coords: Array) -> Array:
        return ~self.manifold.belongs(self.from_coords(coords))

    def _contains(self, coords: Array) -> Array:
        """Past the cut locus, `log` comes back by another and shorter way."""
        with np.errstate(all="ignore"):
            usable, points = self._usable_points(coords)
            returned = self._try_coords(points)
        length, slack = np.linalg.norm(coords, axis=-1), 1e3 * self.metric.resolution(self.base_point)
        jumped = np.linalg.norm(returned - coords, axis=-1) > 1e-4 * length + slack
        return usable & np.isfinite(returned[..., 0]) & ~(jumped & (np.linalg.norm(returned, axis=-1) < length))

    def _log_volume_density(self, coords: Array) -> Array:
        """The determinant of the differential of `exp`, by central differences that `log` measures where they land."""
        coords = coords + self._constant(0.0, coords)[..., None]
        runs = spans(len(coords), 500_000 * len(coords) // max(coords.size * self.base_point.size, 1))
        if coords.ndim > 1 and len(runs) > 1 and self.base_point.ndim == len(self.manifold.point_shape):
            return np.concatenate([self._log_determinant(coords[run]) for run in runs])
        return self._log_determinant(coords)

    def _hessian(self, coords: Array, weights: Array) -> Array:
        return hessian_by_differences(self, coords, weights)

    def _moments(
        self, points: Array, weights: Array, with_hessian: bool = False
    ) -> tuple[float, Array, Hessian | None]:
        """Weighted sums of the squared distances and of the coordinates, and perhaps an estimate of their `hessian`."""
        own_coords = type(self).to_coords is not Chart.to_coords
        coords, hessian = self.to_coords(points) if own_coords else self._to_coords(points), None
        if with_hessian and self.dim <= _LARGEST_HESSIAN:
            some = slice(None, None, len(coords) * self.dim // 50_000 + 1)
            hessian = self._hessian(coords[some], weights[some] * (weights.sum() / weights[some].sum()))
        sums, squares = residual_sums(coords[:, None], weights[:, None], np.zeros((1, self.dim)))
        return float(squares.sum()), sums[0], hessian

    def _difference_steps(self, coords: Array) -> tuple[Array, Array, Array]:
        """The lengths of the coordinates, offsets (dim, ..., dim) along each axis, and the length of those."""
        length, resolution = np.linalg.norm(coords, axis=-1), self.metric.resolution(self.base_point)
        # No length is given but the vector's own, and rounding sets how much shorter than that a step may be.
        step = np.maximum(np.clip(1e10 * resolution, 1e-4 * length, 1e-2 * length), 1e7 * resolution)
        step = np.where(step > 0, step, 1.0)
        return length, np.eye(self.dim).reshape(self.dim, *(1,) * length.ndim, self.dim) * step[..., None], step

    def _log_determinant(self, coords: Array) -> Array:
        length, offsets, step = self._difference_steps(coords)
        shape = self.manifold.point_shape
        with np.errstate(all="ignore"):
            _, points = self._usable_points(coords)
            chords, widths = np.zeros(()), np.zeros(())
            for sign in (1, -1):  # beside the edge of the manifold, one side has to do
                usable, ends = self._usable_points(coords + sign * offsets)
                chords = chords + np.where(per_item(usable, shape), sign * self.metric.log(ends, points), 0.0)
                widths = widths + usable * step
            columns = np.moveaxis(chords / per_item(np.where(widths > 0, widths, 1.0), shape), 0, -1 - len(shape))
            return np.where(length > 0, 0.5 * np.linalg.slogdet(gram_matrix(self.metric, columns, points))[1], 0.0)


class FlatChart(Chart):
    """The chart of a metric without curvature."""

    is_flat = True

    def _log_volume_density(self, coords: Array) -> Array:
        return self._constant(0.0, coords)

    def _hessian(self, coords: Array, weights: Array) -> Array:
        return weights.sum() * np.eye(self.dim)
