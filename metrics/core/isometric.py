"""Metrics that a map carries over from another manifold."""

from abc import abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodesica._arrays import like
from geodesica._typing import Array
from geodesica.manifolds import checked
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.logs import safe_log
from geodesica.metrics.core.means.samples import checked_mean
from geodesica.metrics.core.means.search import MeanResult, find_means
from geodesica.metrics.core.metric import RiemannianMetric
from geodesica.metrics.core.working_chart import Moments, WorkingChart


class IsometricMetric(RiemannianMetric):
    """Lengths are `stretch` times those of the images under `metric`, whose closed forms and bounds all carry over.

    A subclass writes the map, its inverse, and their differentials. Geodesics between images must stay among images.
    """

    metric: RiemannianMetric
    stretch = 1.0

    @abstractmethod
    def to_image(self, points: Array) -> Array:
        """Map points to the manifold of `metric`.

        Args:
            points: Valid points of shape (..., *point_shape). They are not checked.

        Returns:
            Their images, with the same leading axes.
        """

    @abstractmethod
    def from_image(self, images: Array) -> Array:
        """Map images back to points. It is the inverse of `to_image`.

        Args:
            images: Points of `metric.manifold`, with any leading axes.

        Returns:
            Points of shape (..., *point_shape).
        """

    @abstractmethod
    def push(self, vectors: Array, base_point: Array) -> Array:
        """The pushforward of tangent vectors, which is the differential of `to_image`.

        Args:
            vectors: Tangent vectors of shape (..., *point_shape).
            base_point: Points of shape (..., *point_shape).

        Returns:
            Tangent vectors at the image of `base_point`.
        """

    @abstractmethod
    def pull(self, vectors: Array, base_point: Array) -> Array:
        """Pull tangent vectors back from the image. It is the inverse of `push`.

        Args:
            vectors: Tangent vectors at the image of `base_point`.
            base_point: Points of shape (..., *point_shape).

        Returns:
            Tangent vectors at `base_point`, of shape (..., *point_shape).
        """

    @property
    def curvature_bounds(self) -> tuple[float, float]:  # type: ignore[override]
        """Those of the images."""
        low, high = self.metric.curvature_bounds
        return low / self.stretch**2, high / self.stretch**2

    @property
    def injectivity_radius(self) -> float:  # type: ignore[override]
        """Computed by `metric`, on the images."""
        return self.stretch * self.metric.injectivity_radius

    @property
    def is_symmetric_space(self) -> bool:  # type: ignore[override]
        """As for the images."""
        return self.metric.is_symmetric_space

    @property
    def has_numerical_geodesics(self) -> bool:  # type: ignore[override]
        """As for the images."""
        return self.metric.has_numerical_geodesics

    @checked
    def inner_product(self, u: Array, v: Array, base_point: Array) -> Array:
        """Computed by `metric`, on the images."""
        left = self.push(u, base_point)
        right = left if v is u else self.push(v, base_point)
        return self.stretch**2 * self.metric.unchecked.inner_product(left, right, self.to_image(base_point))

    @checked(failure="leads to no point of the manifold. Check that it is in the units of the base point.")
    def exp(self, tangent_vec: Array, base_point: Array) -> Array:
        """Follow the geodesic among the images."""
        return self.from_image(self.metric.unchecked.exp(self.push(tangent_vec, base_point), self.to_image(base_point)))

    @checked(failure="is reached by no geodesic that could be found from base_point. Leave it out.")
    def log(self, point: Array, base_point: Array) -> Array:
        """That of the images, pulled back."""
        return self.pull(safe_log(self.metric, self.to_image(point), self.to_image(base_point)), base_point)

    @checked
    def squared_dist(self, a: Array, b: Array) -> Array:
        """Computed by `metric`, on the images."""
        return self.stretch**2 * self.metric.unchecked.squared_dist(self.to_image(a), self.to_image(b))

    @checked
    def pairwise_dist(self, X: Array, Y: Array | None = None) -> Array:
        """Each point is mapped once."""
        others = None if Y is None else self.to_image(Y)
        return self.stretch * self.metric.unchecked.pairwise_dist(self.to_image(X), others)

    @checked
    def geodesic(self, a: Array, b: Array, t: Array) -> Array:
        """That between the images."""
        return self.from_image(self.metric.unchecked.geodesic(self.to_image(a), self.to_image(b), t))

    @checked
    def parallel_transport(self, v: Array, base_point: Array, end_point: Array) -> Array:
        """That among the images."""
        ends = self.to_image(base_point), self.to_image(end_point)
        return self.pull(self.metric.unchecked.parallel_transport(self.push(v, base_point), *ends), end_point)

    @checked
    def translate(self, points: Array, base_point: Array, end_point: Array) -> Array:
        """Computed by `metric`, on the images."""
        return self.from_image(self.metric.unchecked.translate(*map(self.to_image, (points, base_point, end_point))))

    @checked
    def curvature(self, u: Array, v: Array, w: Array, base_point: Array) -> Array:
        """Computed by `metric`, on the images."""
        vectors = (self.push(vector, base_point) for vector in (u, v, w))
        return self.pull(self.metric.unchecked.curvature(*vectors, self.to_image(base_point)), base_point)

    @checked
    def chart(self, base_point: Array) -> Chart:
        """Coordinates are those of the images."""
        return ImageChart(self, base_point, validate=False)

    def working_chart(self, base_point: Array) -> WorkingChart:
        """Computed by `metric`, on the images."""
        return _ImageWorkingChart(self, base_point)

    def resolution(self, points: Array) -> Array:
        """Computed by `metric`, on the images."""
        return self.stretch * self.metric.resolution(self.to_image(np.asarray(points)))

    def initial_mean(self, points: Array, weights: Array) -> Array:
        """Computed by `metric`, on the images."""
        return self.from_image(self.metric.initial_mean(self.to_image(points), weights))

    def is_global_mean(self, points: Array, weights: Array, found: MeanResult, reach: Array) -> Array:
        """As for the images."""
        there = found._replace(mean=self.to_image(found.mean), variance=found.variance / self.stretch**2)
        return self.metric.is_global_mean(self.to_image(points), weights, there, reach / self.stretch)

    @checked_mean
    def fit_mean(self, points: Array, weights: Array | None = None, *, init: Any = None, **search: Any) -> MeanResult:
        """The search runs among the images, so each point is mapped once. A subclass's own chart is used instead.

        Args:
            **search: `tol` and `max_iter`. All arguments are those of `RiemannianMetric.fit_mean`.
        """
        if type(self).working_chart is not IsometricMetric.working_chart:
            return find_means(self, points, weights, init, **search)
        start = None if init is None else self.to_image(init)
        found = self.metric.unchecked.fit_mean(self.to_image(points), weights, init=start, **search)
        variance, gradient_norm = self.stretch**2 * found.variance, self.stretch * found.gradient_norm
        return found._replace(mean=self.from_image(found.mean), variance=variance, gradient_norm=gradient_norm)


class ImageChart(Chart):
    """The chart at the image of the base point."""

    metric: IsometricMetric

    @cached_property
    def image(self) -> Chart:
        return self.metric.metric.unchecked.chart(self.metric.to_image(self.base_point))

    @property
    def needs_basis(self) -> bool:
        return self.image.needs_basis

    @property
    def is_flat(self) -> bool:  # type: ignore[override]
        return self.image.is_flat

    @property
    def quadrature_nodes(self) -> tuple[int, int]:  # type: ignore[override]
        return self.image.quadrature_nodes

    def shown(self, coords: Array) -> Array:
        """Coordinates of this chart, from those of `image`."""
        return coords if self.metric.stretch == 1 else self.metric.stretch * coords

    def hidden(self, coords: Array) -> Array:
        """The inverse of `shown`."""
        return coords if self.metric.stretch == 1 else coords / self.metric.stretch

    @checked
    def to_coords(self, points: Array) -> Array:
        return self.shown(self.image.unchecked.to_coords(self.metric.to_image(points)))

    @checked
    def from_coords(self, coords: Array) -> Array:
        return self.metric.from_image(self.image.unchecked.from_coords(self.hidden(coords)))

    @checked
    def to_tangent(self, coords: Array) -> Array:
        return self.metric.pull(self.image.unchecked.to_tangent(self.hidden(coords)), like(self.base_point, coords))

    @checked
    def from_tangent(self, tangent_vec: Array) -> Array:
        pushed = self.metric.push(tangent_vec, like(self.base_point, tangent_vec))
        return self.shown(self.image.unchecked.from_tangent(pushed))

    @checked
    def contains(self, coords: Array) -> Array:
        return self.image.unchecked.contains(self.hidden(coords))

    @checked
    def leaves_manifold(self, coords: Array) -> Array:
        return self.image.unchecked.leaves_manifold(self.hidden(coords))

    @checked
    def log_volume_density(self, coords: Array) -> Array:
        return self.image.unchecked.log_volume_density(self.hidden(coords))

    def hessian(self, coords: ArrayLike, weights: ArrayLike | None = None) -> Array:
        rows, shares = self.weighted_coords(coords, weights)
        return self.image.hessian(self.hidden(rows), shares)


class _ImageWorkingChart(WorkingChart):
    metric: IsometricMetric

    def __init__(self, metric: IsometricMetric, base_point: Array) -> None:
        super().__init__(metric, base_point)
        self._image, self._stretch = metric.metric.working_chart(metric.to_image(base_point)), metric.stretch
        self.is_orthonormal, self.is_flat = self._image.is_orthonormal, self._image.is_flat
        self.has_smooth_axes, self.rounding = self._image.has_smooth_axes, self._stretch * self._image.rounding

    def to_coords(self, points: Array) -> Array:
        return self._stretch * self._image.unchecked.to_coords(self.metric.to_image(points))

    def from_coords(self, coords: Array) -> Array:
        return self.metric.from_image(self._image.unchecked.from_coords(coords / self._stretch))

    def inner_product(self, a: Array, b: Array) -> Array:
        return self._image.inner_product(a, b)

    def moments(self, points: Array, weights: Array) -> Moments:
        found, stretch = self._image.moments(self.metric.to_image(points), weights), self._stretch
        reach = stretch * found.reach
        return found._replace(variance=stretch**2 * found.variance, mean=stretch * found.mean, reach=reach)
