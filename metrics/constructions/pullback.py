"""A metric carried over by a user's change of variables."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import numpy as np

from geodesica._arrays import is_tensor
from geodesica._typing import Array
from geodesica.manifolds import Manifold, Torus, checked
from geodesica.manifolds.arrays import all_true, per_item
from geodesica.manifolds.torus import wrapped
from geodesica.metrics.constant_curvature.euclidean import is_bent
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.isometric import ImageChart, IsometricMetric
from geodesica.metrics.core.logs import safe_log
from geodesica.metrics.core.metric import RiemannianMetric
from geodesica.metrics.numerical.directional import directional_derivative

Map = Callable[[Array], Array]


class PullbackMetric(IsometricMetric):
    """The pullback of a metric by a change of variables: dist(a, b) = metric.dist(forward(a), forward(b)).

    Distances, geodesics, means and coordinates use the two maps alone. Tangent vectors need their differentials, which
    come from finite differences, to about 1e-10.

    Args:
        manifold: Where the points lie.
        metric: A metric on a manifold of the same dimension.
        forward: A smooth one-to-one map into `metric.manifold`, over any leading axes. If it covers only a part of it,
            the shortest geodesics between images must stay in that part.
        inverse: Its inverse, which must be smooth too.

    References:
        Lee (2018). Introduction to Riemannian Manifolds, 2nd edition. Springer.

    Examples:
        >>> import numpy as np
        >>> from geodesica.manifolds import EuclideanSpace, OpenSubset
        >>> from geodesica.metrics import Euclidean, PullbackMetric
        >>> positive = OpenSubset(1, lambda x: x[..., 0] > 0)
        >>> metric = PullbackMetric(positive, Euclidean(EuclideanSpace(1)), np.log, np.exp)
        >>> metric.mean([[1], [100]]).round(6).tolist()  # the geometric mean
        [10.0]
    """

    keeps_geometry = True

    def __init__(self, manifold: Manifold, metric: RiemannianMetric, forward: Map, inverse: Map) -> None:
        super().__init__(manifold)
        self.metric = self.require(metric, RiemannianMetric, "a metric for the images, such as Round(Sphere(2))")
        if not (callable(forward) and callable(inverse)):
            raise ValueError(f"forward and inverse must be functions, not {forward!r} and {inverse!r}.")
        self.forward, self.inverse = forward, inverse
        if manifold.dim != metric.manifold.dim:
            raise ValueError(
                f"{manifold!r} has {manifold.dim} dimensions and {metric.manifold!r} has {metric.manifold.dim}, so no "
                "smooth map between them has a smooth inverse. Choose a metric of the same dimension."
            )
        if self._never_returns():
            raise ValueError("inverse does not undo forward. Check their formulas, and that they are in this order.")

    def __repr__(self) -> str:
        names = (getattr(function, "__name__", repr(function)) for function in (self.forward, self.inverse))
        return f"{type(self).__name__}({self.manifold!r}, {self.metric!r}, {', '.join(names)})"

    def _never_returns(self) -> bool:
        """Random points may be far from those that the maps are meant for, so one that returns is enough."""
        with suppress(ValueError, ArithmeticError), np.errstate(all="ignore"):
            images = self.to_image(self.manifold.random_point(8, random_state=0))
            return not self.is_image(images, self.metric.dist(images, images[0]).max()).any()
        return False

    def is_image(self, images: Array, length: Array) -> Array:
        """Test whether points of `metric.manifold` are images, which is whether `forward` undoes `inverse` there.

        Args:
            images: Points of `metric.manifold`, with any leading axes.
            length: A typical distance, or one for each point. An error of 1e-4 times this is allowed.

        Returns:
            Booleans, one for each point.
        """
        shape = tuple(self.manifold.point_shape)
        with np.errstate(all="ignore"):
            points = self.from_image(images)
            found = np.array(self.manifold.belongs(points))
            if found.any():
                returned = self.to_image(points[found].reshape(-1, *shape))
                errors = np.sqrt(self.metric.unchecked.squared_dist(returned, images[found]))
                found[found.copy()] = errors <= 1e-4 * np.broadcast_to(length, found.shape)[found]
        return found

    @cached_property
    def is_onto(self) -> bool:
        """Whether random points of `metric.manifold`, near and far, are all images."""
        with suppress(ValueError, ArithmeticError), np.errstate(all="ignore"):
            images = self.metric.manifold.random_point(64, random_state=0)
            far = self.metric.unchecked.geodesic(images[:32], images[32:], np.array(3.0))
            probes = np.concatenate([images, far[self.metric.manifold.belongs(far)]])
            return bool(self.is_image(probes, self.metric.dist(images, images[0]).max()).all())
        return False

    @property
    def injectivity_radius(self) -> float:  # type: ignore[override]
        """That of `metric`, unless the images have an edge."""
        return self.metric.injectivity_radius if self.is_onto else 0.0

    @checked
    def chart(self, base_point: Array) -> Chart:
        """Coordinates are those of the images."""
        return (ImageChart if self.is_onto else _PartialChart)(self, base_point, validate=False)

    def to_image(self, points: Array) -> Array:
        """`forward`, whose results are checked."""
        images, space = self.forward(points), self.metric.manifold
        if is_tensor(images):
            return images
        images = space.as_array(images, "forward(points)", tuple(space.point_shape))
        if images.shape != (*points.shape[: points.ndim - len(self.manifold.point_shape)], *space.point_shape):
            raise ValueError(
                f"forward turned points of shape {points.shape} into an array of shape {images.shape}. It must keep "
                "the leading axes: reduce along negative axes, and index with `...`."
            )
        # A search may probe off the manifold, and expects NaN there.
        if all_true(space.belongs(images)) or all_true(self.manifold.belongs(points)):
            return space.validate(images, "forward(points)")
        return images

    def from_image(self, images: Array) -> Array:
        """`inverse`."""
        points, shape = self.inverse(images), tuple(self.manifold.point_shape)
        return points if is_tensor(points) else self.manifold.as_array(points, "inverse(images)", shape)

    def push(self, vectors: Array, base_point: Array) -> Array:
        """By differences of `forward`."""
        image = self.to_image(_plain(base_point))

        def change(points: Array) -> Array:  # by the log, since one image may have many arrays, as an angle has
            images = np.asarray(self.forward(points))
            usable = per_item(self.metric.manifold.belongs(images), self.metric.manifold.point_shape)
            return np.where(usable, safe_log(self.metric, np.where(usable, images, image), image), np.nan)

        found = directional_derivative(change, self.manifold, self._are_bent[0], _plain(vectors), base_point, image)
        return self.metric.manifold.unchecked.to_tangent(found, image)

    def pull(self, vectors: Array, base_point: Array) -> Array:
        """By differences of `inverse`."""
        space, image = self.metric.manifold, self.to_image(_plain(base_point))

        def change(images: Array) -> Array:
            gaps = self.from_image(images) - base_point
            return wrapped(gaps) if isinstance(self.manifold, Torus) else gaps

        found = directional_derivative(change, space, self._are_bent[1], _plain(vectors), image, base_point)
        return self.manifold.unchecked.to_tangent(found, base_point)

    @cached_property
    def _are_bent(self) -> tuple[bool, bool]:
        return is_bent(self.manifold), is_bent(self.metric.manifold)

    def resolution(self, points: Array) -> Array:
        """That of the points and of their images together."""
        return RiemannianMetric.resolution(self, points) + super().resolution(points)


class _PartialChart(ImageChart):
    metric: PullbackMetric

    @checked
    def contains(self, coords: Array) -> Array:
        return self.image.unchecked.contains(coords) & ~self.unchecked.leaves_manifold(coords)

    @checked
    def leaves_manifold(self, coords: Array) -> Array:
        usable, images = self.image.usable(self.image.unchecked.from_coords(coords))
        length = np.linalg.norm(coords, axis=-1) + 1e7 * self.metric.metric.resolution(self.image.base_point)
        return ~(usable & self.metric.is_image(images, length)) | self.image.unchecked.leaves_manifold(coords)


def _plain(array: Array) -> Array:
    if is_tensor(array):
        raise TypeError("Differences take NumPy arrays.")  # the caller then passes those, and differentiates the result
    return array
