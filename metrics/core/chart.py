"""Normal coordinates, derived for any metric from exp, log and the inner product."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike

from geodesica._arrays import is_tensor, on_host
from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array
from geodesica.manifolds import checked
from geodesica.manifolds.arrays import as_finite, from_real_rows, real_rows
from geodesica.manifolds.checking import Method
from geodesica.metrics.core.basis import Basis, orthonormal_basis, row_times
from geodesica.metrics.core.hessian import hessian_by_differences
from geodesica.metrics.core.logs import safe_exp, sure_log
from geodesica.metrics.core.volume import log_density_by_differences
from geodesica.metrics.core.working_chart import WorkingChart

if TYPE_CHECKING:
    from geodesica.metrics.core.metric import RiemannianMetric

NUMERICAL_NODES = (2**8, 2**11)


class Chart(WorkingChart):
    """Normal coordinates at a base point: the log map, written in an orthonormal basis of the tangent space.

    Get one from `metric.chart(base_point)`. The length of `to_coords(x)` is `dist(x, base_point)`. By default the basis
    is `tangent_basis` times the symmetric inverse square root of its Gram matrix. A metric with closed forms returns a
    subclass.

    Args:
        metric: The geometry.
        base_point: The origin of the coordinates, of shape (..., *point_shape).
        validate: False skips the check of a base point that is known to be valid.

    Examples:
        >>> import numpy as np
        >>> from geodesica.manifolds import SPD
        >>> from geodesica.metrics import LogEuclidean
        >>> chart = LogEuclidean(SPD(2)).chart(np.eye(2))
        >>> coords = chart.to_coords(np.diag(np.exp([1, 2])))
        >>> bool(np.allclose(coords, [1, 0, 2]))
        True
        >>> chart.from_coords(coords).shape
        (2, 2)
    """

    quadrature_nodes = (2**11, 2**17)
    """How many points an integral over the chart should start with, and can afford."""

    def __init__(self, metric: "RiemannianMetric", base_point: ArrayLike, *, validate: bool = True) -> None:
        base = metric.manifold.validate(base_point, "base_point") if validate else base_point
        super().__init__(metric, cast(Array, base) if is_tensor(base) else np.array(base))
        self.dim = self.manifold.dim

    def _on_tensors(self, method: Method, arguments: dict[str, Any]) -> Any:
        from geodesica.metrics.core.tensors.calls import call_chart

        return call_chart(self, method, arguments)

    @property
    def needs_basis(self) -> bool:
        """Whether coordinates come from an explicit basis, at a cost of dim × entries numbers and dim² products."""
        kind = type(self)
        return (kind.to_coords is Chart.to_coords and kind.from_tangent is Chart.from_tangent) or (
            kind.from_coords is Chart.from_coords and kind.to_tangent is Chart.to_tangent
        )

    @checked
    def to_coords(self, points: Array) -> Array:
        """Map points to tangent-space coordinates, which serve as feature vectors.

        Args:
            points: Points of shape (..., *point_shape).

        Returns:
            Coordinates of shape (..., dim), in units of distance.
        """
        return self.unchecked.from_tangent(sure_log(self.metric, points, self.base_point))

    @checked
    def from_coords(self, coords: Array) -> Array:
        """Map coordinates back to points, by the exponential map.

        Args:
            coords: Coordinates of shape (..., dim).

        Returns:
            Points of shape (..., *point_shape). Under an incomplete metric, far ones may be off the manifold, or NaN.
        """
        return safe_exp(self.metric.unchecked, self.unchecked.to_tangent(coords), self.base_point)

    @checked
    def to_tangent(self, coords: Array) -> Array:
        """Build tangent vectors from their coordinates.

        Args:
            coords: Coordinates of shape (..., dim).

        Returns:
            Tangent vectors at the base point, of shape (..., *point_shape).
        """
        return from_real_rows(row_times(coords, self._basis.vectors), self.manifold.point_shape)

    @checked
    def from_tangent(self, tangent_vec: Array) -> Array:
        """Write tangent vectors in the chart's orthonormal basis.

        Args:
            tangent_vec: Tangent vectors at the base point, of shape (..., *point_shape).

        Returns:
            Coordinates of shape (..., dim).
        """
        return row_times(real_rows(tangent_vec, self.manifold.point_shape), self._basis.dual)

    @checked
    def contains(self, coords: Array) -> Array:
        """Test whether coordinates lie in the chart's domain: on the manifold, and short of the cut locus.

        Args:
            coords: Coordinates of shape (..., dim).

        Returns:
            Booleans of shape (...).
        """
        if self.metric.injectivity_radius == np.inf:
            return self.constant(True, coords)
        with np.errstate(all="ignore"):
            usable, points = self.usable(self.unchecked.from_coords(coords))
            return usable & self.comes_back(coords, self.to_coords(points))

    def comes_back(self, coords: Array, returned: Array) -> Array:
        """Test whether `to_coords` has undone `from_coords`. Past the cut locus, it returns by a shorter way.

        Args:
            coords: Coordinates of shape (..., dim).
            returned: `to_coords(from_coords(coords))`, with NaN where that failed.

        Returns:
            Booleans of shape (...).
        """
        length, slack = np.linalg.norm(coords, axis=-1), 1e3 * self.metric.resolution(self.base_point)
        jumped = np.linalg.norm(returned - coords, axis=-1) > 1e-4 * length + slack
        return np.isfinite(returned[..., 0]) & ~(jumped & (np.linalg.norm(returned, axis=-1) < length))

    @checked
    def leaves_manifold(self, coords: Array) -> Array:
        """Whether the geodesic with these coordinates runs off the manifold, as it can under an incomplete metric."""
        return super().leaves_manifold(coords)

    @checked
    def log_volume_density(self, coords: Array) -> Array:
        """The logarithm of `volume_density`.

        Args:
            coords: Coordinates of shape (..., dim).

        Returns:
            Logarithms of shape (...).
        """
        return self.constant(0.0, coords) if self.is_flat else log_density_by_differences(self, coords)

    def volume_density(self, coords: ArrayLike) -> Array:
        """The Riemannian volume per unit volume of coordinates, within the chart's domain.

        Args:
            coords: Coordinates of shape (..., dim).

        Returns:
            Densities of shape (...), which are 1 at the origin.
        """
        return np.exp(self.log_volume_density(coords))

    def ricci_matrix(self) -> Array:
        """The Ricci curvature at the base point, in these coordinates.

        Returns:
            Symmetric matrices of shape (..., dim, dim).
        """
        frame = self.to_tangent(np.eye(self.dim).reshape(self.dim, *(1,) * self.constant(0, np.empty(0)).ndim, -1))
        runs = spans(self.dim, 100_000 // (self.dim * frame.size))
        rows = [self.metric.ricci(frame[run, None], frame, self.base_point) for run in runs]
        return np.moveaxis(np.concatenate(rows), (0, 1), (-2, -1))

    def hessian(self, coords: ArrayLike, weights: ArrayLike | None = None) -> Array:
        """The Hessian of ½·Σ weight·dist² to some samples, at the chart's one base point.

        Args:
            coords: The coordinates of the samples, of shape (N, dim).
            weights: Weights of shape (N,), which are used as they are. With None, each is 1/N.

        Returns:
            A matrix of shape (dim, dim). In flat space it is the identity times the sum of the weights.
        """
        rows, shares = self.weighted_coords(coords, weights)
        return shares.sum() * np.eye(self.dim) if self.is_flat else hessian_by_differences(self, rows, shares)

    def weighted_coords(self, coords: ArrayLike, weights: ArrayLike | None) -> tuple[Array, Array]:
        """Check the arguments of `hessian`, for an override of it.

        Args:
            coords: The coordinates of the samples, of shape (N, dim).
            weights: Weights of shape (N,), or None for 1/N each.

        Returns:
            The coordinates and the weights, as float64 arrays.
        """
        rows = as_finite(coords, "coords", (self.dim,))
        if rows.ndim != 2 or not len(rows) or self.base_point.shape != tuple(self.manifold.point_shape):
            raise ValueError(f"Expected one base point, and coords of shape (N, {self.dim}), not {rows.shape}.")
        shares = np.full(len(rows), 1 / len(rows)) if weights is None else as_finite(weights, "weights")
        if shares.shape != rows.shape[:1]:
            raise ValueError(f"weights must have shape ({len(rows)},), but has shape {shares.shape}.")
        return rows, shares

    def constant(self, value: float, coords: Array) -> Array:
        """Fill an array in the shape that a result for these coordinates must have.

        Args:
            value: What to fill it with.
            coords: Coordinates of shape (..., dim).

        Returns:
            One value for each row of coordinates at each base point, of shape (...).
        """
        leading = self.base_point.shape[: self.base_point.ndim - len(self.manifold.point_shape)]
        return np.full(np.broadcast_shapes(coords.shape[:-1], leading), value)

    @cached_property
    def _basis(self) -> Basis:
        base = self.base_point  # one that needs a gradient is refused, since the basis would not follow it
        return orthonormal_basis(self.metric, base if getattr(base, "requires_grad", False) else on_host(base))
