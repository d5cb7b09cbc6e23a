"""The metric on points that are known only up to a finite group of symmetries."""

import math
from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from geodesica._arrays import is_tensor, on_host
from geodesica._kernels.linalg import orbits
from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array
from geodesica.manifolds import SE3, SO3, LieGroup, checked, make_pose
from geodesica.manifolds.arrays import flatten_items, per_item
from geodesica.manifolds.finite_group import FiniteGroup, Symmetries, probe_points
from geodesica.metrics.constant_curvature.round import Round
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.flat import average
from geodesica.metrics.core.frame import MovingFrame
from geodesica.metrics.core.means.samples import checked_mean, heaviest
from geodesica.metrics.core.means.search import MeanResult, find_means
from geodesica.metrics.core.metric import RiemannianMetric
from geodesica.metrics.core.working_chart import AmbientChart, Moments, WorkingChart
from geodesica.metrics.lie.bi_invariant import BiInvariant
from geodesica.metrics.lie.left_invariant import LeftInvariant
from geodesica.metrics.numerical.rows import LEFT_DOMAIN

_ENTRIES = 2_000_000


class QuotientMetric(RiemannianMetric):
    """The quotient of a metric by a finite group of symmetries, for axes, unsigned frames and crystal orientations.

    The distance is that to the nearest of a point's images: for crystals, the disorientation angle. Any image stands
    for its whole class, and a tangent vector belongs to the image at which it is given.

    Args:
        metric: A metric of which the symmetries are isometries.
        symmetries: Functions of points, or matrices g, which act on vectors as g @ x, on rotations and poses as x @ g
            (a 3×3 g will do for poses), and on SPD matrices as g @ x @ g.T. The identity may be left out.

    References:
        Arnold, Jupp and Schaeben (2018). Statistics of ambiguous rotations. Journal of Multivariate Analysis 165.

    Examples:
        >>> import numpy as np
        >>> from geodesica.manifolds import SO3, crystal_symmetries, from_rotvec
        >>> from geodesica.metrics import BiInvariant, QuotientMetric
        >>> cubic = QuotientMetric(BiInvariant(SO3()), crystal_symmetries("cubic"))
        >>> turned = from_rotvec([0, 0, np.radians(80)])
        >>> round(float(np.degrees(cubic.dist(np.eye(3), turned))), 6)
        10.0
    """

    def __init__(self, metric: RiemannianMetric, symmetries: Symmetries) -> None:
        if not isinstance(metric, RiemannianMetric):
            raise ValueError(f"QuotientMetric needs a metric, such as Round(Sphere(2)), not {metric!r}.")
        super().__init__(metric.manifold)
        self.metric = metric
        self._group = FiniteGroup.of(self.manifold, symmetries)
        probes = probe_points(self.manifold)
        self._require_isometries(probes)
        self._compared = self._deciding_entries(probes)
        # With positive entries where possible, so that a mean axis near (0, 0, 1) is not written as (0, 0, −1).
        general = abs(probes[0]) if self.manifold.belongs(abs(probes[0])) else probes[0]
        self._home = np.asarray(self.manifold.identity, float) if isinstance(self.manifold, LieGroup) else general

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.metric!r}, <{self.order} symmetries>)"

    @property
    def order(self) -> int:
        """The number of symmetries, with the identity."""
        return len(self._group)

    def orbit(self, points: ArrayLike) -> Array:
        """List the symmetrically equivalent images of points.

        Args:
            points: Points of shape (..., *point_shape).

        Returns:
            The images, of shape (order, ..., *point_shape). The first is the points themselves.
        """
        return self._group.orbit(self.manifold.validate(points))

    def align(self, points: ArrayLike, base_point: ArrayLike | None = None) -> Array:
        """Replace each point by its image that is nearest to a base point.

        Args:
            points: Points of shape (..., *point_shape).
            base_point: Points of shape (..., *point_shape). With None it is one fixed point, the identity on a group,
                so that equivalent points get the same image, in the fundamental zone.

        Returns:
            The nearest images, of shape (..., *point_shape).
        """
        base = self._home if base_point is None else self.manifold.validate(base_point, "base_point")
        return self._align(self.manifold.validate(points), base)

    @checked
    def inner_product(self, u: Array, v: Array, base_point: Array) -> Array:
        """The same as under `metric`."""
        return self.metric.unchecked.inner_product(u, v, base_point)

    @checked(failure=LEFT_DOMAIN)
    def exp(self, tangent_vec: Array, base_point: Array) -> Array:
        """The same as under `metric`."""
        return self.metric.unchecked.exp(tangent_vec, base_point)

    @checked
    def log(self, point: Array, base_point: Array) -> Array:
        """That of `metric`, to the image of `point` that is nearest to `base_point`."""
        return self.metric.log(self._align(point, base_point), base_point)

    @checked
    def chart(self, base_point: Array) -> Chart:
        """The chart of `metric`, cut to the points that are nearer to `base_point` than to its other images."""
        return _CellChart(self, base_point, validate=False)

    def working_chart(self, base_point: Array) -> WorkingChart:
        """That of `metric`, for the nearest images."""
        return _AlignedChart(self, base_point)

    def moving_frame(self, base_point: Array) -> MovingFrame:
        """The same as under `metric`."""
        return self.metric.moving_frame(base_point)

    @checked
    def riemannian_gradient(self, gradient: Array, base_point: Array) -> Array:
        """The same as under `metric`."""
        return self.metric.unchecked.riemannian_gradient(gradient, base_point)

    def log_volume_element(self, points: ArrayLike) -> Array:
        """A class shares its volume among its images, so a density on the common measure still integrates to 1."""
        return self.metric.log_volume_element(points) - math.log(self.order)

    def resolution(self, points: Array) -> Array:
        """The same as under `metric`."""
        return self.metric.resolution(points)

    def _require_isometries(self, probes: Array) -> None:
        images = self._group.orbit(probes)
        lengths = np.sqrt(self.metric.unchecked.squared_dist(images[:, 1:], images[:, :-1]))
        change = abs(lengths / lengths[0] - 1).max(axis=1)
        if not change.max() <= 1e-5:
            raise ValueError(
                f"symmetries[{self._group.given[change.argmax()]}] is not an isometry of {self.metric!r}: it changes "
                f"a distance by {100 * change.max():.2g}%. Choose a metric that has this symmetry."
            )

    def _deciding_entries(self, probes: Array) -> Array | None:
        """The entries whose plain distance ranks images as the metric does, if there are any."""
        entries = np.arange(probes[0].size).reshape(probes[0].shape)
        if type(self.metric) in (Round, BiInvariant):
            return entries.ravel()
        isotropic = type(self.metric) is LeftInvariant and not self.metric.has_numerical_geodesics
        if isotropic and np.allclose(self._group.orbit(probes)[..., 3:], probes[..., 3:], 1e-12, 0):
            return entries[:3, :3].ravel()
        return None

    @cached_property
    def _orientations(self) -> "QuotientMetric | None":
        """For poses whose symmetries only turn their axes, the quotient of the rotations alone."""
        if type(self) is not QuotientMetric or self._compared is None or not isinstance(self.manifold, SE3):
            return None
        probes, turns = probe_points(self.manifold), self._group.orbit(np.eye(4))
        if not np.allclose(self._group.orbit(probes), probes @ turns[:, None]):
            return None
        return QuotientMetric(BiInvariant(SO3()), turns[:, :3, :3])

    def _nearest(self, points: Array, bases: Array) -> Array:
        """Which symmetry takes each base nearest to its point."""
        shape, compared = tuple(self.manifold.point_shape), self._compared
        if is_tensor(points) or is_tensor(bases):  # the choice has no gradient
            points, bases = on_host(points), on_host(bases)
        full = np.broadcast_shapes(points.shape, bases.shape)
        index, least = np.zeros((), np.intp), np.array(np.inf)
        for run in spans(self.order, _ENTRIES // max(math.prod(full) if compared is None else bases.size, 1)):
            images = np.moveaxis(self._group.orbit(bases, run), 0, -1 - len(shape))
            if compared is None:
                squares = self.metric.unchecked.squared_dist(np.expand_dims(points, -1 - len(shape)), images)
                found, square = squares.argmin(axis=-1), squares.min(axis=-1)
            else:
                rows, columns = flatten_items(points, shape), flatten_items(images, shape)
                if len(compared) < rows.shape[-1]:
                    rows, columns = rows[..., compared], columns[..., compared]
                found, square = orbits.nearest(rows, columns.mT)
            index, least = np.where(square < least, run.start + found, index), np.minimum(square, least)
        return index

    def _align(self, points: Array, bases: Array) -> Array:
        return self._undo(self._nearest(points, bases), points)

    def _undo(self, index: Array, points: Array) -> Array:
        return self._group.apply(self._group.inverses[index], points)

    def _gaps(self, points: Array) -> Array:
        """The distances (order − 1, ...) from points to their other images."""
        if self.order == 1:
            return np.empty((0, *points.shape[: points.ndim - len(self.manifold.point_shape)]))
        return np.sqrt(self.metric.unchecked.squared_dist(self._group.orbit(points, slice(1, None)), points))

    @checked
    def squared_dist(self, a: Array, b: Array) -> Array:
        """That of `metric`, to the nearest image."""
        if math.prod(a.shape) < math.prod(b.shape):  # the orbits of the smaller array cost less
            a, b = b, a
        return self.metric.unchecked.squared_dist(self._align(a, b), b)

    @checked
    def geodesic(self, a: Array, b: Array, t: Array) -> Array:
        """That of `metric`, to the nearest image of `b`."""
        return self.metric.unchecked.geodesic(a, self._align(b, a), t)

    @checked
    def parallel_transport(self, v: Array, base_point: Array, end_point: Array) -> Array:
        """The geodesic ends at an image of `end`, so its own image is followed, which ends at `end` itself."""
        index = self._nearest(end_point, base_point)
        start = self._group.apply(index, base_point)
        moved = (
            self._group.apply(index, v) if self._group.is_linear else self._push_forward(index, v, base_point, start)
        )
        return self.metric.unchecked.parallel_transport(moved, start, end_point)

    def _push_forward(self, index: Array, v: Array, base: Array, image: Array) -> Array:
        """An isometry maps geodesics to geodesics, so a finite step is exact if it stays short of the cut locus."""
        chart = AmbientChart(self.metric, base)
        coords = flatten_items(v, self.manifold.point_shape)
        length, step = (
            np.sqrt(chart.inner_product(coords, coords)),
            1e13 * (self.resolution(base) + self.resolution(image)),
        )
        scale = np.where((length > 0) & (step > 0), step / np.where(length > 0, length, 1.0), 1.0)
        for _ in range(64):
            with np.errstate(all="ignore"):
                usable, ends = chart.usable(chart.from_coords(2 * scale[..., None] * coords))
            inside = usable & (self.metric.unchecked.squared_dist(ends, base) >= (1.999 * scale * length) ** 2)
            if inside.all():
                break
            scale = np.where(inside, scale, scale / 4)
        ends = self._group.apply(index, chart.from_coords(scale[..., None] * coords))
        return self.metric.log(ends, image) / per_item(scale, self.manifold.point_shape)

    @checked
    def curvature(self, u: Array, v: Array, w: Array, base_point: Array) -> Array:
        """The same as under `metric`."""
        return self.metric.unchecked.curvature(u, v, w, base_point)

    @checked
    def ricci(self, u: Array, v: Array, base_point: Array) -> Array:
        """The same as under `metric`."""
        return np.asarray(self.metric.unchecked.ricci(u, v, base_point))

    @checked
    def scalar_curvature(self, base_point: Array) -> Array:
        """The same as under `metric`."""
        return np.asarray(self.metric.unchecked.scalar_curvature(base_point))

    @checked_mean
    def fit_mean(
        self, points: Array, weights: Array | None = None, *, init: Array | None = None, **search: Any
    ) -> MeanResult:
        """Each pass picks the nearest images anew. The result is aligned to `init`, or as `align` does by default.

        Args:
            **search: `tol` and `max_iter`. All arguments are those of `RiemannianMetric.fit_mean`.
        """
        if self._orientations is None:
            result = find_means(self, points, weights, init, **search)
        else:  # apart, so that the unit of length cannot affect the turn
            start = None if init is None else init[:, :3, :3]
            turn = find_means(self._orientations, points[..., :3, :3], weights, start, **search)
            shift = average(points[..., :3, 3], weights)
            variance = turn.variance + shift.variance / cast(LeftInvariant, self.metric).length_scale ** 2
            result = turn._replace(mean=make_pose(turn.mean, shift.mean), variance=variance)
        return result._replace(mean=self._align(result.mean, self._home if init is None else init))

    def initial_mean(self, points: Array, weights: Array) -> Array:
        """The heaviest sample. An average of entries would depend on the images that were given."""
        return heaviest(points, weights)

    def is_global_mean(self, points: Array, weights: Array, found: MeanResult, reach: Array) -> Array:
        """A better minimum lies within twice the RMS distance. Could another image of a sample be nearer there?"""
        apart = 2 * (reach + 2 * np.sqrt(found.variance)) < self._gaps(found.mean).min(axis=0, initial=np.inf)
        if not apart.any():
            return apart
        aligned = self._align(points, found.mean)
        return apart & RiemannianMetric.is_global_mean(self.metric, aligned, weights, found, reach)


class _CellChart(Chart):
    metric: QuotientMetric

    @cached_property
    def _whole(self) -> Chart:
        return self.metric.metric.unchecked.chart(self.base_point)

    @property
    def needs_basis(self) -> bool:
        return self._whole.needs_basis

    @checked
    def to_coords(self, points: Array) -> Array:
        return self._whole.unchecked.to_coords(self.metric._align(points, self.base_point))

    @checked
    def from_coords(self, coords: Array) -> Array:
        return self._whole.unchecked.from_coords(coords)

    @checked
    def to_tangent(self, coords: Array) -> Array:
        return self._whole.unchecked.to_tangent(coords)

    @checked
    def from_tangent(self, tangent_vec: Array) -> Array:
        return self._whole.unchecked.from_tangent(tangent_vec)

    @checked
    def contains(self, coords: Array) -> Array:
        with np.errstate(all="ignore"):
            points = self.usable(self._whole.unchecked.from_coords(coords))[1]
        direct = np.sqrt(self.metric.metric.unchecked.squared_dist(points, self.base_point))
        shortest = np.sqrt(self.metric.unchecked.squared_dist(points, self.base_point))
        slack = 1e-12 * direct + 100 * self.metric.resolution(self.base_point)
        return self._whole.unchecked.contains(coords) & (direct <= shortest + slack)

    @checked
    def log_volume_density(self, coords: Array) -> Array:
        """Where k symmetries fix the base point, the cell holds each class k times."""
        fixing = self.metric._gaps(self.base_point) <= 100 * self.metric.resolution(self.base_point)
        return self._whole.unchecked.log_volume_density(coords) - np.log1p(fixing.sum(axis=0))

    def hessian(self, coords: ArrayLike, weights: ArrayLike | None = None) -> Array:
        return self._whole.hessian(*self.weighted_coords(coords, weights))


class _AlignedChart(WorkingChart):
    metric: QuotientMetric

    def __init__(self, metric: QuotientMetric, base_point: Array) -> None:
        super().__init__(metric, base_point)
        self._whole = metric.metric.working_chart(base_point)
        self.is_orthonormal, self.rounding = self._whole.is_orthonormal, self._whole.rounding

    def to_coords(self, points: Array) -> Array:
        return self._whole.unchecked.to_coords(self.metric._align(points, self.base_point))

    def from_coords(self, coords: Array) -> Array:
        return self._whole.unchecked.from_coords(coords)

    def inner_product(self, a: Array, b: Array) -> Array:
        return self._whole.inner_product(a, b)

    def step(self, coords: Array) -> Array:
        return self._whole.step(coords)

    def moments(self, points: Array, weights: Array) -> Moments:
        nearest = self.metric._nearest(points, self.base_point)
        aligned = self.metric._undo(nearest, points)
        squares = np.where(weights > 0, self.metric.metric.unchecked.squared_dist(aligned, self.base_point), 0.0)
        branch = np.cos(np.arange(len(points))) @ (nearest * (weights > 0))
        return self._whole.moments(aligned, weights)._replace(reach=np.sqrt(squares.max(axis=0)), branch=branch)
