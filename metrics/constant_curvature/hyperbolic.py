"""The metric of curvature −1."""

import math

import numpy as np
from numpy.typing import ArrayLike

from geodesica._arrays import is_tensor, like
from geodesica._formulas.hyperbolic import asinh_ratio, gyrate, height, sinh_ratio, with_time
from geodesica._formulas.rows import dot
from geodesica._formulas.special import log_sinhc
from geodesica._kernels.sphere import hyperbolic as kernels
from geodesica._kernels.sphere import hyperbolic_sums
from geodesica._typing import Array
from geodesica.manifolds import Hyperboloid, PoincareBall, checked
from geodesica.manifolds.arrays import as_real
from geodesica.manifolds.checking import Method
from geodesica.manifolds.hyperbolic import HyperbolicModel
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.means.samples import heaviest
from geodesica.metrics.core.metric import RiemannianMetric
from geodesica.metrics.core.symmetric_chart import LiftedChart
from geodesica.metrics.core.working_chart import Moments

_TOO_FAR = (
    "is so long that floating point cannot hold its end point, which must be within 36 of the origin in the ball."
)
_LARGEST_HESSIAN = 24  # in higher dimensions, products by the Hessian cost less than forming it


def _by_kernel(model: HyperbolicModel, points: Array, bases: Array, layout: int) -> Array | None:
    if is_tensor(points) or is_tensor(bases) or type(model) not in (Hyperboloid, PoincareBall):
        return None
    return kernels.log(points, bases, model.dim, layout)


def _if_clean(layout: int, *names: str) -> Method:
    def fused(metric: "Hyperbolic", first: ArrayLike, second: ArrayLike) -> Array | None:
        model, shape = metric.manifold, metric.manifold.point_shape
        return _by_kernel(model, as_real(first, names[0], shape), as_real(second, names[1], shape), layout)

    return fused


class Hyperbolic(RiemannianMetric):
    """The metric of hyperbolic space, which has the constant curvature −1.

    In the ball, the distance from the origin is 2·artanh|x|. Both models give a point the same chart coordinates.

    Args:
        model: `Hyperboloid(d)` or `PoincareBall(d)`.

    References:
        Cannon, Floyd, Kenyon and Parry (1997). Hyperbolic geometry. In Flavors of Geometry.

    Examples:
        >>> import numpy as np
        >>> from geodesica.manifolds import PoincareBall
        >>> from geodesica.metrics import Hyperbolic
        >>> metric = Hyperbolic(PoincareBall(2))
        >>> round(float(metric.dist([0, 0], [np.tanh(1), 0])), 6)
        2.0
    """

    manifold: HyperbolicModel
    curvature_bounds, injectivity_radius, is_symmetric_space = (-1.0, -1.0), math.inf, True

    def __init__(self, model: HyperbolicModel) -> None:
        super().__init__(self.require(model, HyperbolicModel, "Hyperboloid(d) or PoincareBall(d)"))

    @checked
    def inner_product(self, u: Array, v: Array, base_point: Array) -> Array:
        """Minkowski's on the hyperboloid, and 4·u·v / (1 − |x|²)² in the ball."""
        first = self.manifold.lower(u, base_point)
        return dot(first, first if v is u else self.manifold.lower(v, base_point))[..., 0]

    @checked(failure=_TOO_FAR)
    def exp(self, tangent_vec: Array, base_point: Array) -> Array:
        """Follow the geodesic for the length of the vector."""
        return _from_coords(self.manifold, self.manifold.lower(tangent_vec, base_point), base_point)

    @checked(fused=_if_clean(kernels.TANGENT, "point", "base_point"))
    def log(self, point: Array, base_point: Array) -> Array:
        """The velocity of the one geodesic to `point`."""
        return self.manifold.lift(_to_coords(self.manifold, point, base_point), base_point)

    @checked(fused=_if_clean(kernels.SQUARED_NORM, "a", "b"))
    def squared_dist(self, a: Array, b: Array) -> Array:
        """Accurate for close points, and far from the origin."""
        if (squares := _by_kernel(self.manifold, a, b, kernels.SQUARED_NORM)) is not None:
            return squares
        seen = self.manifold.seen_from(a, b)
        squares = dot(seen, seen)[..., 0]
        return squares * asinh_ratio(squares) ** 2

    @checked(failure=_TOO_FAR)
    def geodesic(self, a: Array, b: Array, t: Array) -> Array:
        """The one geodesic."""
        return _from_coords(self.manifold, t[..., None] * _to_coords(self.manifold, b, a), a)

    @checked
    def parallel_transport(self, v: Array, base_point: Array, end_point: Array) -> Array:
        """Along the one geodesic."""
        (base, own), (end, theirs) = self.manifold.in_ball(base_point), self.manifold.in_ball(end_point)
        return self.manifold.lift(gyrate(self.manifold.lower(v, base_point), base, end, own + theirs), end_point)

    @checked
    def chart(self, base_point: Array) -> Chart:
        """The axes are those of the origin, carried straight to the base point."""
        return _BoostedChart(self, base_point, validate=False)

    def working_chart(self, base_point: Array) -> Chart:
        """The same as `chart`."""
        return _BoostedChart(self, base_point, validate=False)

    @checked
    def riemannian_gradient(self, gradient: Array, base_point: Array) -> Array:
        """The slopes along the axes, as a vector."""
        if not isinstance(self.manifold, Hyperboloid):
            return self.manifold.lift(self.manifold.lift(gradient, base_point), base_point)
        t, x, space = base_point[..., :1], base_point[..., 1:], gradient[..., 1:]
        return self.manifold.lift(space + (gradient[..., :1] + dot(space, x) / (1 + t)) * x, base_point)

    @checked
    def log_volume_element(self, points: Array) -> Array:
        """In closed form."""
        if isinstance(self.manifold, Hyperboloid):
            return -0.5 * np.log(2 * points[..., 0] ** 2 - 1)
        return self.manifold.dim * np.log(2 / self.manifold.in_ball(points)[1][..., 0])

    @checked
    def curvature(self, u: Array, v: Array, w: Array, base_point: Array) -> Array:
        """⟨u, w⟩v − ⟨v, w⟩u."""
        inner = self.unchecked.inner_product
        return inner(u, w, base_point)[..., None] * v - inner(v, w, base_point)[..., None] * u

    @checked
    def ricci(self, u: Array, v: Array, base_point: Array) -> Array:
        """−(dim − 1)·⟨u, v⟩."""
        return (1 - self.manifold.dim) * self.unchecked.inner_product(u, v, base_point)

    @checked
    def scalar_curvature(self, base_point: Array) -> Array:
        """−dim·(dim − 1)."""
        return np.full(base_point.shape[:-1], self.manifold.dim * (1.0 - self.manifold.dim))

    def initial_mean(self, points: Array, weights: Array) -> Array:
        """The centroid on the hyperboloid, in the frame of one sample unless its length keeps its digits as it is."""
        if isinstance(self.manifold, Hyperboloid) and (totals := _totals(points, weights))[:, 0].max() < 100:
            space = totals[:, 1:]
            return with_time(space / np.sqrt(totals[:, :1] ** 2 - dot(space, space)))
        origins = heaviest(points, weights)
        if (rows := _by_kernel(self.manifold, points, origins, kernels.SEEN)) is None:
            seen = self.manifold.seen_from(points, origins)
            rows = np.concatenate([seen, height(seen)], axis=-1)
        space, time = np.split(_totals(rows, weights), [-1], axis=1)
        squares = np.maximum(time**2 - dot(space, space), 1 + 1e-8 * time**2)
        return self.manifold.placed(space / np.sqrt(squares), origins)


def _totals(rows: Array, weights: Array) -> Array:
    return (np.broadcast_to(weights, (len(rows), weights.shape[1])).T.copy()[:, None] @ rows.swapaxes(0, 1))[:, 0]


def _to_coords(model: HyperbolicModel, points: Array, bases: Array) -> Array:
    if (coords := _by_kernel(model, points, bases, kernels.COORDS)) is not None:
        return coords
    seen = model.seen_from(points, bases)
    return asinh_ratio(dot(seen, seen)) * seen


def _from_coords(model: HyperbolicModel, coords: Array, bases: Array) -> Array:
    with np.errstate(all="ignore"):
        return model.placed(sinh_ratio(dot(coords, coords)) * coords, bases)


class _BoostedChart(LiftedChart):
    has_smooth_axes = True

    @checked
    def to_coords(self, points: Array) -> Array:
        return _to_coords(self.manifold, points, like(self.base_point, points))

    @checked
    def from_coords(self, coords: Array) -> Array:
        return _from_coords(self.manifold, coords, like(self.base_point, coords))

    @checked
    def log_volume_density(self, coords: Array) -> Array:
        """(dim − 1)·log(sinh r / r)."""
        return (self.dim - 1) * log_sinhc(np.sqrt(dot(coords, coords)[..., 0])) + self.constant(0.0, coords)

    def hessian(self, coords: ArrayLike, weights: ArrayLike | None = None) -> Array:
        logs, shares = self.weighted_coords(coords, weights)
        squares, across = _with_bends(logs)[:, -2:].T
        return (shares @ across) * np.eye(self.dim) + (logs.T * (shares * (1 - across) / (squares + 1e-30))) @ logs

    def moments(self, points: Array, weights: Array) -> Moments:
        if (rows := _by_kernel(self.manifold, points, self.base_point, kernels.BENDS)) is None:
            rows = _with_bends(self.unchecked.to_coords(points))
        if self.dim <= _LARGEST_HESSIAN:
            return Moments(*hyperbolic_sums.moments(rows, weights))
        totals, logs, squares = _totals(rows, weights), rows[..., :-2].swapaxes(0, 1), rows[..., -2].T
        across, along = totals[:, -1:], weights.T * (1 - rows[..., -1].T) / (squares + 1e-30)

        def times(vectors: Array) -> Array:
            return across * vectors + ((along * (logs @ vectors[..., None])[..., 0])[:, None] @ logs)[:, 0]

        return Moments(totals[:, -2], totals[:, :-2], times)


def _with_bends(logs: Array) -> Array:
    """Followed by r² and r·coth r. The Hessian of ½r² is the latter across the log, and 1 along it."""
    squares = dot(logs, logs)
    lengths = np.sqrt(squares) + 1e-100
    return np.concatenate([logs, squares, lengths / np.tanh(lengths)], axis=-1)
