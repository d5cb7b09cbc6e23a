"""The Euclidean metric on angles."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodesica._arrays import like, zeros
from geodesica._formulas.rows import combine
from geodesica._kernels.linalg.rows import DOT
from geodesica._typing import Array
from geodesica.manifolds import Torus, checked
from geodesica.manifolds.torus import angle_gaps, wrapped
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.flat import average
from geodesica.metrics.core.means.samples import checked_mean
from geodesica.metrics.core.means.search import MeanResult, or_equal
from geodesica.metrics.core.metric import RiemannianMetric


def mean_angles(angles: Array, weights: Array) -> Array:
    """Along axis 0, of angles from −π to π: their plain mean, after the best of the N ways to cut the circle open."""
    if len(weights) == 1:
        angles, weights = np.broadcast_arrays(np.sort(angles, axis=0), weights)
    else:
        angles, weights = np.broadcast_arrays(angles, weights)
        order = angles.argsort(axis=0)
        angles, weights = np.take_along_axis(angles, order, 0), np.take_along_axis(weights, order, 0)
    return _after_best_cut(angles, weights)


def _after_best_cut(angles: Array, weights: Array) -> Array:
    means = (weights * angles).sum(axis=0) + 2 * math.pi * weights.cumsum(axis=0)
    variances = 4 * math.pi * (weights * (angles + math.pi)).cumsum(axis=0) - means**2  # up to a constant
    return np.take_along_axis(means, variances.argmin(axis=0)[None], 0)[0]


def _histograms(points: Array, weights: Array) -> tuple[Array, Array]:
    """The weight and the weighted sum of the angles in each of many equal arcs, (arcs, d)."""
    angles, d = wrapped(points), points.shape[1]
    count = min(max(2**20 // d, 2**8), 2**16)
    arcs = ((angles / math.tau + 0.5) * count).astype(int).clip(0, count - 1)
    places, shares = (arcs * d + np.arange(d)).ravel(), weights.repeat(d)
    masses, sums = (
        np.bincount(places, each, count * d).reshape(count, d) for each in (shares, shares * angles.ravel())
    )
    return masses, sums


class FlatTorus(RiemannianMetric):
    """The flat metric on angles, which `Euclidean(Torus(d))` gives.

    dist² is the sum of the squared differences, each taken the shorter way round. The mean is the intrinsic circular
    mean of each angle: the global minimum, found by sorting.

    Args:
        manifold: `Torus(d)`.

    References:
        Hotz and Huckemann (2015). Intrinsic means on the circle: uniqueness, locus and asymptotics. Annals of the
        Institute of Statistical Mathematics 67(1).

    Examples:
        >>> import numpy as np
        >>> from geodesica.manifolds import Torus
        >>> from geodesica.metrics import FlatTorus
        >>> mean = FlatTorus(Torus(1)).mean(np.radians([[350], [30]]))
        >>> np.degrees(mean).round(6).tolist()
        [10.0]
    """

    curvature_bounds, injectivity_radius, is_symmetric_space = (0.0, 0.0), math.pi, True

    def __init__(self, manifold: Torus) -> None:
        super().__init__(self.require(manifold, Torus, "Torus(d)"))

    @checked
    def inner_product(self, u: Array, v: Array, base_point: Array) -> Array:
        """The dot product."""
        return combine(u, v, DOT) + zeros(base_point.shape[:-1], u)

    @checked
    def exp(self, tangent_vec: Array, base_point: Array) -> Array:
        """The sum, from −π to π."""
        return wrapped(base_point + tangent_vec)

    @checked
    def log(self, point: Array, base_point: Array) -> Array:
        """The difference, from −π to π."""
        return angle_gaps(point, base_point)

    @checked
    def squared_dist(self, a: Array, b: Array) -> Array:
        """The sum of the squared angles."""
        gaps = angle_gaps(a, b)
        return combine(gaps, gaps, DOT)

    @checked
    def chart(self, base_point: Array) -> Chart:
        """Coordinates are the `log`."""
        return _AngleChart(self, base_point, validate=False)

    def working_chart(self, base_point: Array) -> Chart:
        """The same as `chart`."""
        return _AngleChart(self, base_point, validate=False)

    @checked
    def parallel_transport(self, v: Array, base_point: Array, end_point: Array) -> Array:
        """The vector itself."""
        return v + zeros(np.broadcast_shapes(base_point.shape, end_point.shape), v)

    @checked
    def riemannian_gradient(self, gradient: Array, base_point: Array) -> Array:
        """The gradient itself."""
        return gradient + np.zeros(base_point.shape)

    @checked
    def log_volume_element(self, points: Array) -> Array:
        """Zero."""
        return np.zeros(points.shape[:-1])

    @checked
    def curvature(self, u: Array, v: Array, w: Array, base_point: Array) -> Array:
        """Zero."""
        return np.zeros(np.broadcast_shapes(u.shape, v.shape, w.shape, base_point.shape))

    def initial_mean(self, points: Array, weights: Array) -> Array:
        """The global minimum itself, angle by angle."""
        return wrapped(mean_angles(wrapped(points), weights[..., None]))

    def mean_from_sums(self, total: Callable[..., tuple[Array, ...]]) -> Array:
        """The circle is cut between arcs instead of between samples."""
        masses, sums = total(_histograms)
        return wrapped(_after_best_cut(sums / np.where(masses > 0, masses, 1), masses / masses.sum(axis=0)))

    @checked_mean
    def fit_mean(self, points: Array, weights: Array | None = None, **search: Any) -> MeanResult:
        """One more pass gives the variance, and removes the rounding of the sorted sums.

        Args:
            **search: `init`, `tol` and `max_iter`, which have no effect, since there is no search.
        """
        means = self.initial_mean(points, or_equal(weights, points))
        result = average(angle_gaps(points, means), weights)
        return result._replace(mean=wrapped(means + result.mean))


class _AngleChart(Chart):
    rounding, has_smooth_axes = 1e-15, True

    @checked
    def to_coords(self, points: Array) -> Array:
        return angle_gaps(points, like(self.base_point, points))

    @checked
    def to_tangent(self, coords: Array) -> Array:
        return coords + zeros(self.base_point.shape, coords)

    @checked
    def from_tangent(self, tangent_vec: Array) -> Array:
        return self.unchecked.to_tangent(tangent_vec)

    @checked
    def contains(self, coords: Array) -> Array:
        return (abs(coords) <= math.pi * (1 + 1e-14)).all(axis=-1) & self.constant(True, coords)

    @checked
    def log_volume_density(self, coords: Array) -> Array:
        return self.constant(0.0, coords)

    def hessian(self, coords: ArrayLike, weights: ArrayLike | None = None) -> Array:
        return self.weighted_coords(coords, weights)[1].sum() * np.eye(self.dim)
