"""A whole geometry from its metric matrix in coordinates."""

import copy
from abc import abstractmethod
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array
from geodesica.manifolds import InvalidPointError, Manifold
from geodesica.manifolds.arrays import first_false, require_finite
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.means.search import MeanResult, find_means
from geodesica.metrics.core.metric import RiemannianMetric
from geodesica.metrics.numerical.differences import metric_jet, partials
from geodesica.metrics.numerical.ode import flow
from geodesica.metrics.numerical.rows import (
    LEFT_DOMAIN,
    NO_GEODESIC,
    NUMERICAL_NODES,
    LocalModel,
    row_by_row,
)
from geodesica.metrics.numerical.shortest_path import Geodesics, Variation, find_geodesics, vary_by_differences


def curvature_tensor(christoffels: Callable[[Array], Array], points: Array, steps: Array) -> Array:
    """The components (M, l, i, j, k) of R(eᵢ, eⱼ)eₖ, for the connection whose symbols (M, k, i, j) are given."""
    symbols = christoffels(points)
    half = partials(christoffels, points, steps).swapaxes(1, 2) + np.einsum("mlip,mpjk->mlijk", symbols, symbols)
    return half - half.swapaxes(2, 3)


class CoordinateMetric(RiemannianMetric):
    """A metric on an open set of coordinates. A subclass writes `metric_matrix`, in plain NumPy, and gets the rest.

    `exp` raises if its geodesic leaves the domain. `log` finds the locally shortest geodesic that the straight segment
    relaxes to, and raises if it does not converge.
    """

    _earlier: dict[bytes, Geodesics] | None = None
    """The last geodesics to each set of ends. Only the copy of the metric that serves one mean keeps them."""

    def __init__(self, manifold: Manifold) -> None:
        super().__init__(manifold)
        if tuple(manifold.point_shape) != (manifold.dim,):
            raise ValueError(f"{type(self).__name__} needs coordinates, such as OpenSubset(d), not {manifold!r}.")

    @abstractmethod
    def metric_matrix(self, base_point: Array) -> Array:
        """The positive-definite matrices (..., dim, dim) of the inner product, at points (..., dim)."""

    def christoffels(self, base_point: ArrayLike) -> Array:
        """The symbols Γᵏᵢⱼ, with axes (..., k, i, j)."""
        return row_by_row(self._christoffels, self._checked(base_point, "base_point")[0])

    def inner_product(self, u: ArrayLike, v: ArrayLike, base_point: ArrayLike) -> Array:
        """uᵀ·metric_matrix·v."""
        base, matrices = self._checked(base_point, "base_point")
        u, v = self.manifold.validate_tangent(u, base, "u"), self.manifold.validate_tangent(v, base, "v")
        return np.einsum("...i,...ij,...j", u, matrices, v)

    def exp(self, tangent_vec: ArrayLike, base_point: ArrayLike) -> Array:
        """Integrate the geodesic equation."""
        base, _ = self._checked(base_point, "base_point")
        points = self._try_exp(self.manifold.validate_tangent(tangent_vec, base), base)
        return require_finite(points, self.manifold.point_shape, "tangent_vec", LEFT_DOMAIN)

    def log(self, point: ArrayLike, base_point: ArrayLike) -> Array:
        """Find the geodesic by minimising the energy of paths."""
        vectors = self._try_log(self._checked(point, "point")[0], self._checked(base_point, "base_point")[0])
        return require_finite(vectors, self.manifold.point_shape, "point", NO_GEODESIC)

    def chart(self, base_point: ArrayLike) -> Chart:
        """Coordinates are `log` times the square root of the metric matrix."""
        return _CoordinateChart(self, self._checked(base_point, "base_point")[0])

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

    def _christoffels(self, points: Array) -> Array:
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
            connection = np.einsum("mkij,mi->mjk", self._inside(self._christoffels, states[:, :dim], 3), velocities)
            return np.concatenate(
                [velocities, -(carried @ connection).reshape(len(states), len(vectors) * dim)], axis=1
            )

        def error_size(states: Array, errors: Array) -> Array:
            rows = np.concatenate([states[None], errors]).reshape(3, len(states), -1, dim)
            squares = abs(np.einsum("smai,mij,smaj->sma", rows, self._field(states[:, :dim]), rows))
            squares[0, :, 0] = squares[0, :, 1]  # an error of position is compared with the length travelled
            return np.sqrt((squares[1:] / (squares[0] + 1e-300)).max(axis=2))

        return flow(rate, np.concatenate([bases, *vectors], axis=1), error_size)

    def _try_exp(self, vectors: Array, bases: Array) -> Array:
        return row_by_row(self._follow, bases, vectors)[..., : self.manifold.dim].copy()

    def _try_log(self, points: Array, bases: Array) -> Array:
        def solve(starts: Array, ends: Array) -> Array:
            earlier, key = {} if self._earlier is None else self._earlier, ends.tobytes()
            earlier[key] = find_geodesics(self._field, self._vary, starts, ends, self._try_exp, earlier.get(key))
            return earlier[key].velocities.copy()

        return row_by_row(solve, bases, points)

    def _vary(self, positions: Array, velocities: Array) -> Variation:
        return vary_by_differences(self._field, positions, velocities)

    def _transport(self, v: Array, base: Array, end: Array) -> Array:
        carried = row_by_row(self._follow, base, self.log(end, base), v)[..., -self.manifold.dim :]
        return require_finite(carried, self.manifold.point_shape, "end_point", NO_GEODESIC)

    def _riemann(self, base: Array) -> Array:
        return row_by_row(lambda rows: curvature_tensor(self._christoffels, rows, self._steps(rows)), base)

    def _curvature(self, u: Array, v: Array, w: Array, base: Array) -> Array:
        return np.einsum("...lijk,...i,...j,...k->...l", self._riemann(self._checked(base, "base_point")[0]), u, v, w)

    def _find_means(self, points: Array, weights: Array, start: Array | None, tol: float, max_iter: int) -> MeanResult:
        remembering = copy.copy(self)
        remembering._earlier = {}
        return find_means(_CoordinateModel(remembering), points, weights, start, tol, max_iter)


class _CoordinateModel(LocalModel):
    metric: CoordinateMetric

    def start(self, points: Array, weights: Array) -> Array:
        """The sample nearest to the median of the coordinates, which keeps the first geodesics short."""
        ranks = points.argsort(axis=0).argsort(axis=0) - (len(points) - 1) / 2
        remoteness = np.where(weights > 0, np.square(ranks).sum(axis=-1), np.inf)
        return points[remoteness.argmin(axis=0), np.arange(points.shape[1])]

    def advance(self, steps: Array, bases: Array) -> Array:
        """Short steps follow the geodesic's parabola, which takes one look at the metric and not dozens."""
        bends = 0.5 * np.einsum("mkij,mi,mj->mk", row_by_row(self.metric._christoffels, bases), steps, steps)
        both = np.stack([bends, steps])
        squares = np.einsum("smi,mij,smj->sm", both, self.metric._field(bases), both)
        return bases + steps - bends if (squares[0] <= 0.01 * squares[1]).all() else super().advance(steps, bases)


class _CoordinateChart(Chart):
    metric: CoordinateMetric
    quadrature_nodes = NUMERICAL_NODES

    def _try_coords(self, points: Array) -> Array:
        return self._from_tangent(self.metric._try_log(points, self.base_point))

    def _log_determinant(self, coords: Array) -> Array:
        """Differences of coordinates are tangent vectors already, so no `log` is needed."""
        length, offsets, step = self._difference_steps(coords)
        ahead, behind = self._from_coords(np.stack([coords + offsets, coords - offsets]))
        usable, points = self._usable_points(coords)
        widths = step[..., None] * (np.isfinite(ahead).astype(int) + np.isfinite(behind))  # one side, beside the edge
        chords = np.where(np.isfinite(ahead), ahead, points) - np.where(np.isfinite(behind), behind, points)
        stretch = np.linalg.slogdet(np.moveaxis(chords / np.where(widths > 0, widths, 1.0), 0, -1)).logabsdet
        volume = stretch + 0.5 * np.linalg.slogdet(row_by_row(self.metric._matrices, points)).logabsdet
        return np.where(length > 0, np.where(usable, volume, -np.inf), 0.0)
