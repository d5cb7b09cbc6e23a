"""A whole geometry from its metric matrix in coordinates."""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array
from geodesica.manifolds import InvalidPointError, Manifold, Product, Torus, checked
from geodesica.manifolds.arrays import first_false, require_finite
from geodesica.metrics.core.chart import NUMERICAL_NODES, Chart
from geodesica.metrics.core.means.samples import checked_mean
from geodesica.metrics.core.means.search import MeanResult, find_means
from geodesica.metrics.core.metric import RiemannianMetric
from geodesica.metrics.core.volume import log_density_by_differences
from geodesica.metrics.core.working_chart import AmbientChart, WorkingChart
from geodesica.metrics.numerical.differences import metric_jet, partials
from geodesica.metrics.numerical.ode import flow
from geodesica.metrics.numerical.rows import (
    LEFT_DOMAIN,
    NO_GEODESIC,
    row_by_row,
)
from geodesica.metrics.numerical.shortest_path import Geodesics, Variation, find_geodesics, vary_by_differences


def curvature_tensor(christoffels: Callable[[Array], Array], points: Array, steps: Array) -> Array:
    """The components (M, l, i, j, k) of R(eᵢ, eⱼ)eₖ, for the connection whose symbols (M, k, i, j) are given."""
    symbols = christoffels(points)
    half = partials(christoffels, points, steps).swapaxes(1, 2) + np.einsum("mlip,mpjk->mlijk", symbols, symbols)
    return half - half.swapaxes(2, 3)


class CoordinateMetric(RiemannianMetric):
    """The base class for a metric that is given by its metric tensor in coordinates.

    A subclass writes `metric_matrix`, in plain NumPy, and gets the rest numerically. `exp` raises if its geodesic
    leaves the domain. `log` finds the locally shortest geodesic that the straight segment relaxes to, and raises if it
    does not converge.

    Args:
        manifold: The domain of the coordinates, such as an `OpenSubset`. On a `Torus`, or a `Product` with one, that
            segment takes each angle the shorter way round.

    References:
        Lee (2018). Introduction to Riemannian Manifolds, 2nd edition. Springer.

    Examples:
        >>> import numpy as np
        >>> from geodesica.manifolds import OpenSubset
        >>> from geodesica.metrics import CoordinateMetric
        >>> class HalfPlane(CoordinateMetric):
        ...     def metric_matrix(self, base_point):
        ...         return np.eye(2) / base_point[..., 1, None, None] ** 2
        >>> metric = HalfPlane(OpenSubset(2, lambda x: x[..., 1] > 0))
        >>> round(float(metric.dist([0, 1], [0, np.e])), 6)
        1.0
    """

    has_numerical_geodesics = True

    _earlier: dict[bytes, Geodesics] | None = None
    """The last geodesics to each set of ends. Only the copy of the metric that serves one mean keeps them."""

    def __init__(self, manifold: Manifold) -> None:
        super().__init__(manifold)
        if tuple(manifold.point_shape) != (manifold.dim,):
            raise ValueError(f"{type(self).__name__} needs coordinates, such as OpenSubset(d), not {manifold!r}.")

    @abstractmethod
    def metric_matrix(self, base_point: Array) -> Array:
        """The metric tensor: the matrix of the inner product. It must be smooth.

        Args:
            base_point: Points of shape (..., dim), which always lie in the domain.

        Returns:
            Positive-definite matrices of shape (..., dim, dim).
        """

    @property
    def _space(self) -> Any:
        return _Domain(self)

    @checked
    def christoffels(self, base_point: Array) -> Array:
        """The Christoffel symbols Γᵏᵢⱼ. Override it, and `exp` and transport need no finite differences.

        Args:
            base_point: Points of shape (..., dim).

        Returns:
            Symbols of shape (..., dim, dim, dim), with the axes (k, i, j).
        """
        return row_by_row(self._symbols, base_point)

    def inner_product(self, u: ArrayLike, v: ArrayLike, base_point: ArrayLike) -> Array:
        """uᵀ·metric_matrix·v."""
        base, matrices = self._checked(base_point, "base_point")
        u, v = self.manifold.validate_tangent(u, base, "u"), self.manifold.validate_tangent(v, base, "v")
        return np.einsum("...i,...ij,...j", u, matrices, v)

    @checked(failure=LEFT_DOMAIN)
    def exp(self, tangent_vec: Array, base_point: Array) -> Array:
        """Integrate the geodesic equation."""
        return self._shoot(tangent_vec, base_point)

    @checked(failure=NO_GEODESIC)
    def log(self, point: Array, base_point: Array) -> Array:
        """Find the geodesic by minimising the energy of paths."""

        def solve(starts: Array, ends: Array) -> Array:
            earlier, key = {} if self._earlier is None else self._earlier, ends.tobytes()
            earlier[key] = find_geodesics(self._field, self._vary, starts, ends, self._shoot, earlier.get(key))
            return earlier[key].velocities.copy()

        return row_by_row(solve, base_point, _unwrapped(self.manifold, point, base_point))

    @checked
    def chart(self, base_point: Array) -> Chart:
        """Coordinates are `log` times the square root of the metric matrix."""
        return _CoordinateChart(self, base_point, validate=False)

    def _checked(self, points: ArrayLike, name: str) -> tuple[Array, Array]:
        """Valid points, and their metric matrices, which must be valid too."""
        array = self.manifold.validate(points, name)
        matrices = row_by_row(self._matrices, array)
        with np.errstate(all="ignore"):
            roots = np.sqrt(matrices.diagonal(axis1=-2, axis2=-1))
            scaled = np.nan_to_num(matrices / roots[..., None] / roots[..., None, :], posinf=0, neginf=0)
        symmetric = abs(scaled - scaled.mT).max(axis=(-2, -1)) < 1e-6
        valid = symmetric & (np.linalg.eigvalsh(scaled)[..., 0] > 1e-14) & np.isfinite(matrices).all(axis=(-2, -1))
        if not valid.all():
            cause = "has a metric_matrix that is not finite, symmetric and positive definite. Narrow the domain."
            raise InvalidPointError(name, first_false(valid), cause)
        return array, matrices

    def _matrices(self, points: Array) -> Array:
        shape = (len(points), self.manifold.dim, self.manifold.dim)
        matrices = np.asarray(self.metric_matrix(points), float) if len(points) else np.empty(shape)
        if matrices.shape not in (shape, shape[1:]):
            raise ValueError(f"metric_matrix must map shape {points.shape} to {shape}, but gave {matrices.shape}.")
        if matrices.ndim == 2 and len(points) > 1 and not np.allclose(matrices, self.metric_matrix(points[:1]), atol=0):
            raise ValueError("metric_matrix gave one matrix for many points. Index with ..., and reduce with axis=-1.")
        return np.broadcast_to(matrices, shape)

    def _inside(self, function: Callable[[Array], Array], points: Array, rank: int) -> Array:
        """`function` is never called outside the domain, where the result is NaN."""
        inside = self.manifold.belongs(points)
        if inside.all() and len(points):
            return function(points)
        result = np.full((len(points), *(self.manifold.dim,) * rank), np.nan)
        if inside.any():
            result[inside] = function(points[inside])
        return result

    def _field(self, points: Array) -> Array:
        return self._inside(self._matrices, points, 2)

    def _steps(self, points: Array) -> Array:
        """Steps (M, d) for differences, which suit the metric's scale and stay inside the domain."""
        with np.errstate(all="ignore"):
            return metric_jet(self._field, points).steps

    def _symbols(self, points: Array) -> Array:
        with np.errstate(all="ignore"):
            jet = metric_jet(self._field, points)
        slopes, dim = jet.slopes, self.manifold.dim
        lowered = 0.5 * (slopes.transpose(0, 2, 1, 3) + slopes.transpose(0, 2, 3, 1) - slopes).reshape(-1, dim, dim**2)
        usable = np.linalg.slogdet(np.nan_to_num(jet.value)).sign[:, None, None] > 0
        raised = np.linalg.solve(np.where(usable, jet.value, np.eye(dim)), lowered)
        return np.where(usable, raised, np.nan).reshape(slopes.shape)

    def _follow(self, bases: Array, *vectors: Array) -> Array:
        """Rows of the end point, the velocity there and the other vectors, carried along the first one's geodesic."""
        dim = self.manifold.dim

        def rate(states: Array) -> Array:
            velocities, carried = states[:, dim : 2 * dim], states[:, dim:].reshape(len(states), len(vectors), dim)
            connection = np.einsum(
                "mkij,mi->mjk", self._inside(self.unchecked.christoffels, states[:, :dim], 3), velocities
            )
            return np.concatenate(
                [velocities, -(carried @ connection).reshape(len(states), len(vectors) * dim)], axis=1
            )

        def error_size(states: Array, errors: Array) -> Array:
            rows = np.concatenate([states[None], errors]).reshape(3, len(states), -1, dim)
            squares = abs(np.einsum("smai,mij,smaj->sma", rows, self._field(states[:, :dim]), rows))
            squares[0, :, 0] = squares[0, :, 1]  # an error of position is compared with the length travelled
            return np.sqrt((squares[1:] / (squares[0] + 1e-300)).max(axis=2))

        return flow(rate, np.concatenate([bases, *vectors], axis=1), error_size)

    def _shoot(self, vectors: Array, bases: Array) -> Array:
        return row_by_row(self._follow, bases, vectors)[..., : self.manifold.dim].copy()

    def _vary(self, positions: Array, velocities: Array) -> Variation:
        return vary_by_differences(self._field, positions, velocities)

    @checked
    def parallel_transport(self, v: Array, base_point: Array, end_point: Array) -> Array:
        """Integrate the equation of transport."""
        carried = row_by_row(self._follow, base_point, self.log(end_point, base_point), v)[..., -self.manifold.dim :]
        return require_finite(carried, self.manifold.point_shape, "end_point", NO_GEODESIC)

    def _riemann(self, base: Array) -> Array:
        return row_by_row(lambda rows: curvature_tensor(self.unchecked.christoffels, rows, self._steps(rows)), base)

    @checked
    def curvature(self, u: Array, v: Array, w: Array, base_point: Array) -> Array:
        """From differences of the Christoffel symbols."""
        return np.einsum("...lijk,...i,...j,...k->...l", self._riemann(base_point), u, v, w)

    @checked_mean
    def fit_mean(self, points: Array, weights: Array | None = None, **search: Any) -> MeanResult:
        """Each pass finds its geodesics from those of the last.

        Args:
            **search: `init`, `tol` and `max_iter`. All arguments are those of `RiemannianMetric.fit_mean`.
        """
        remembering = copy.copy(self)
        remembering._earlier = {}
        return find_means(remembering, points, weights, **search)

    def initial_mean(self, points: Array, weights: Array) -> Array:
        """The sample nearest to the median of the coordinates, which keeps the first geodesics short."""
        ranks = points.argsort(axis=0).argsort(axis=0) - (len(points) - 1) / 2
        remoteness = np.where(weights > 0, np.square(ranks).sum(axis=-1), np.inf)
        return points[remoteness.argmin(axis=0), np.arange(points.shape[1])]

    def working_chart(self, base_point: Array) -> WorkingChart:
        """Rows are the tangent vectors themselves."""
        return _ParabolaChart(self, base_point)


def _unwrapped(manifold: Manifold, points: Array, bases: Array) -> Array:
    """Angles within half a turn of those of the bases, so that the straight segment goes the shorter way round."""
    if isinstance(manifold, Product):
        return manifold.layout.join(manifold.layout.each(_unwrapped, points, bases))
    return points - math.tau * ((points - bases) / math.tau).round() if isinstance(manifold, Torus) else points


class _Domain(NamedTuple):
    """The manifold as the checks of arguments see it. On a bad matrix, a geodesic would take long to fail."""

    metric: CoordinateMetric

    def validate(self, points: ArrayLike, name: str) -> Array:
        return self.metric._checked(points, name)[0]

    def validate_samples(self, points: ArrayLike, name: str) -> Array:
        return self.validate(self.metric.manifold.validate_samples(points, name), name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.metric.manifold, name)


class _ParabolaChart(AmbientChart):
    metric: CoordinateMetric

    def step(self, coords: Array) -> Array:
        """Short steps follow the geodesic's parabola, which takes one look at the metric and not dozens."""
        symbols = self.metric.unchecked.christoffels(self.base_point)
        bends = 0.5 * np.einsum("...kij,...i,...j->...k", symbols, coords, coords)
        both = np.stack([bends, coords])
        squares = np.einsum("...i,...ij,...j", both, row_by_row(self.metric._field, self.base_point), both)
        if (squares[0] <= 0.01 * squares[1]).all():
            return self.usable(self.base_point + coords - bends)[1]
        return super().step(coords)


class _CoordinateChart(Chart):
    metric: CoordinateMetric
    quadrature_nodes = NUMERICAL_NODES

    @checked
    def contains(self, coords: Array) -> Array:
        with np.errstate(all="ignore"):  # where no geodesic is found, `to_coords` would raise
            usable, points = self.usable(self.unchecked.from_coords(coords))
            returned = self.unchecked.from_tangent(self.metric.unchecked.log(points, self.base_point))
            return usable & self.comes_back(coords, returned)

    @checked
    def log_volume_density(self, coords: Array) -> Array:
        return log_density_by_differences(self, coords, self._log_determinant)

    def _log_determinant(self, coords: Array, offsets: Array, step: Array) -> Array:
        """Differences of coordinates are tangent vectors already, so no `log` is needed."""
        ahead, behind = self.unchecked.from_coords(np.stack([coords + offsets, coords - offsets]))
        usable, points = self.usable(self.unchecked.from_coords(coords))
        widths = step[..., None] * (np.isfinite(ahead).astype(int) + np.isfinite(behind))  # one side, beside the edge
        chords = np.where(np.isfinite(ahead), ahead, points) - np.where(np.isfinite(behind), behind, points)
        stretch = np.linalg.slogdet(np.moveaxis(chords / np.where(widths > 0, widths, 1.0), 0, -1)).logabsdet
        volume = stretch + 0.5 * np.linalg.slogdet(row_by_row(self.metric._matrices, points)).logabsdet
        return np.where(usable, volume, -np.inf)
