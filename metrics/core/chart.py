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
    """The exponential chart at `base_point`, in an orthonormal basis: `|to_coords(x)| == dist(x, base_point)`.

    The basis is `tangent_basis` times the symmetric inverse square root of its Gram matrix. A metric with closed forms
    returns a subclass. `validate=False` is for a base point that is known to be valid.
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
        """Coordinates (..., dim) of points."""
        return self.unchecked.from_tangent(sure_log(self.metric, points, self.base_point))

    @checked
    def from_coords(self, coords: Array) -> Array:
        """The points with these coordinates. Under an incomplete metric, far ones may be off the manifold, or NaN."""
        return safe_exp(self.metric.unchecked, self.unchecked.to_tangent(coords), self.base_point)

    @checked
    def to_tangent(self, coords: Array) -> Array:
        """The tangent vectors with these coordinates."""
        return from_real_rows(row_times(coords, self._basis.vectors), self.manifold.point_shape)

    @checked
    def from_tangent(self, tangent_vec: Array) -> Array:
        """Coordinates of tangent vectors."""
        return row_times(real_rows(tangent_vec, self.manifold.point_shape), self._basis.dual)

    @checked
    def contains(self, coords: Array) -> Array:
        """Whether the coordinates are those of a point: on the manifold, and short of the cut locus."""
        if self.metric.injectivity_radius == np.inf:
            return self.constant(True, coords)
        with np.errstate(all="ignore"):
            usable, points = self.usable(self.unchecked.from_coords(coords))
            return usable & self.comes_back(coords, self.to_coords(points))

    def comes_back(self, coords: Array, returned: Array) -> Array:
        """Whether `to_coords` has undone `from_coords`. Past the cut locus, it returns by another and shorter way."""
        length, slack = np.linalg.norm(coords, axis=-1), 1e3 * self.metric.resolution(self.base_point)
        jumped = np.linalg.norm(returned - coords, axis=-1) > 1e-4 * length + slack
        return np.isfinite(returned[..., 0]) & ~(jumped & (np.linalg.norm(returned, axis=-1) < length))

    @checked
    def leaves_manifold(self, coords: Array) -> Array:
        """Whether the geodesic with these coordinates runs off the manifold, as it can under an incomplete metric."""
        return super().leaves_manifold(coords)

    @checked
    def log_volume_density(self, coords: Array) -> Array:
        """The logarithm of `volume_density`."""
        return self.constant(0.0, coords) if self.is_flat else log_density_by_differences(self, coords)

    def volume_density(self, coords: ArrayLike) -> Array:
        """Riemannian volume per unit volume of coordinates, within the chart's domain."""
        return np.exp(self.log_volume_density(coords))

    def ricci_matrix(self) -> Array:
        """The Ricci curvature at the base point, (..., dim, dim) in these coordinates."""
        frame = self.to_tangent(np.eye(self.dim).reshape(self.dim, *(1,) * self.constant(0, np.empty(0)).ndim, -1))
        runs = spans(self.dim, 100_000 // (self.dim * frame.size))
        rows = [self.metric.ricci(frame[run, None], frame, self.base_point) for run in runs]
        return np.moveaxis(np.concatenate(rows), (0, 1), (-2, -1))

    def hessian(self, coords: ArrayLike, weights: ArrayLike | None = None) -> Array:
        """The Hessian (dim, dim), at the base point, of ½·Σ weight·dist² to the points with coordinates (N, dim).

        By default the weights are 1/N, and the result is the identity in flat space.
        """
        rows, shares = self.weighted_coords(coords, weights)
        return shares.sum() * np.eye(self.dim) if self.is_flat else hessian_by_differences(self, rows, shares)

    def weighted_coords(self, coords: ArrayLike, weights: ArrayLike | None) -> tuple[Array, Array]:
        """The arguments of `hessian`, checked."""
        rows = as_finite(coords, "coords", (self.dim,))
        if rows.ndim != 2 or not len(rows) or self.base_point.shape != tuple(self.manifold.point_shape):
            raise ValueError(f"Expected one base point, and coords of shape (N, {self.dim}), not {rows.shape}.")
        shares = np.full(len(rows), 1 / len(rows)) if weights is None else as_finite(weights, "weights")
        if shares.shape != rows.shape[:1]:
            raise ValueError(f"weights must have shape ({len(rows)},), but has shape {shares.shape}.")
        return rows, shares

    def constant(self, value: float, coords: Array) -> Array:
        """One value for each row of coordinates at each base point."""
        leading = self.base_point.shape[: self.base_point.ndim - len(self.manifold.point_shape)]
        return np.full(np.broadcast_shapes(coords.shape[:-1], leading), value)

    @cached_property
    def _basis(self) -> Basis:
        base = self.base_point  # one that needs a gradient is refused, since the basis would not follow it
        return orthonormal_basis(self.metric, base if getattr(base, "requires_grad", False) else on_host(base))
