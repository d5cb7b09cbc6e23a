"""The metric on points that are known only up to a finite group of symmetries."""

import math

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.linalg import orbits
from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array
from geodesica.manifolds import LieGroup
from geodesica.manifolds.arrays import flatten_items, per_item
from geodesica.manifolds.finite_group import FiniteGroup, Symmetries, probe_points
from geodesica.metrics.constant_curvature.round import Round
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.means.search import MeanResult, find_means
from geodesica.metrics.core.means.variance import Departure, Expansion, VarianceModel
from geodesica.metrics.core.metric import RiemannianMetric
from geodesica.metrics.lie.bi_invariant import BiInvariant
from geodesica.metrics.lie.left_invariant import LeftInvariant

_ENTRIES = 2_000_000


class QuotientMetric(RiemannianMetric):
    """The distance to the nearest of a point's images under `symmetries`, a finite group of isometries of `metric`.

    Any image stands for its whole class, and a tangent vector belongs to the image at which it is given.
    `symmetries` holds functions of points, or matrices g, which act on vectors as g @ x, on rotations and poses as
    x @ g (a 3×3 g will do for poses), and on SPD matrices as g @ x @ g.T. The identity may be left out.
    """

    _fixed = ("manifold", "metric")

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
        """All images of the points, along a new first axis. The first is the points themselves."""
        return self._group.orbit(self.manifold.validate(points))

    def align(self, points: ArrayLike, base_point: ArrayLike | None = None) -> Array:
        """The image of each point that is nearest to `base_point`.

        By default that is one fixed point, the identity on a group, so equivalent points get the same image.
        """
        base = self._home if base_point is None else self.manifold.validate(base_point, "base_point")
        return self._align(self.manifold.validate(points), base)

    def inner_product(self, u: ArrayLike, v: ArrayLike, base_point: ArrayLike) -> Array:
        """That of `metric`."""
        base, first, second = self._tangents(base_point, u=u, v=v)
        return self.metric.inner_product(first, second, base)

    def exp(self, tangent_vec: ArrayLike, base_point: ArrayLike) -> Array:
        """That of `metric`."""
        base, vectors = self._tangents(base_point, tangent_vec=tangent_vec)
        return self.metric.exp(vectors, base)

    def log(self, point: ArrayLike, base_point: ArrayLike) -> Array:
        """That of `metric`, to the image of `point` that is nearest to `base_point`."""
        points, base = self.manifold.validate(point, "point"), self.manifold.validate(base_point, "base_point")
        return self.metric.log(self._align(points, base), base)

    def chart(self, base_point: ArrayLike) -> Chart:
        """The chart of `metric`, cut to the points that are nearer to `base_point` than to its other images."""
        return _CellChart(self, base_point)

    def log_volume_element(self, points: ArrayLike) -> Array:
        """A class shares its volume among its images, so a density on the common measure still integrates to 1."""
        return self.metric.log_volume_element(points) - math.log(self.order)

    def resolution(self, points: Array) -> Array:
        """That of `metric`."""
        return self.metric.resolution(points)

    def _require_isometries(self, probes: Array) -> None:
        images = self._group.orbit(probes)
        lengths = np.sqrt(self.metric._squared_dist(images[:, 1:], images[:, :-1]))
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
        isotropic = type(self.metric) is LeftInvariant and self.metric._closed_form
        if isotropic and np.allclose(self._group.orbit(probes)[..., 3:], probes[..., 3:], 1e-12, 0):
            return entries[:3, :3].ravel()
        return None

    def _nearest(self, points: Array, bases: Array) -> Array:
        """Which symmetry takes each base nearest to its point."""
        shape, compared = tuple(self.manifold.point_shape), self._compared
        full = np.broadcast_shapes(points.shape, bases.shape)
        index, least = np.zeros((), np.intp), np.array(np.inf)
        for run in spans(self.order, _ENTRIES // max(math.prod(full) if compared is None else bases.size, 1)):
            images = np.moveaxis(self._group.orbit(bases, run), 0, -1 - len(shape))
            if compared is None:
                squares = self.metric._squared_dist(np.expand_dims(points, -1 - len(shape)), images)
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
        return np.sqrt(self.metric._squared_dist(self._group.orbit(points, slice(1, None)), points))

    def _try_exp(self, vectors: Array, bases: Array) -> Array:
        return self.metric._try_exp(vectors, bases)

    def _squared_dist(self, a: Array, b: Array) -> Array:
        if a.size < b.size:  # the orbits of the smaller array cost less
            a, b = b, a
        return self.metric._squared_dist(self._align(a, b), b)

    def _geodesic(self, a: Array, b: Array, t: Array) -> Array:
        return self.metric._geodesic(a, self._align(b, a), t)

    def _transport(self, v: Array, base: Array, end: Array) -> Array:
        """The geodesic ends at an image of `end`, so its own image is followed, which ends at `end` itself."""
        index = self._nearest(end, base)
        start = self._group.apply(index, base)
        moved = self._group.apply(index, v) if self._group.is_linear else self._push_forward(index, v, base, start)
        return self.metric.parallel_transport(moved, start, end)

    def _push_forward(self, index: Array, v: Array, base: Array, image: Array) -> Array:
        """An isometry maps geodesics to geodesics, so a finite step is exact if it stays short of the cut locus."""
        chart = self.metric.chart(base)
        coords = chart._from_tangent(v)
        length, step = np.linalg.norm(coords, axis=-1), 1e13 * (self.resolution(base) + self.resolution(image))
        scale = np.where((length > 0) & (step > 0), step / np.where(length > 0, length, 1.0), 1.0)
        for _ in range(64):
            inside = chart.contains(2 * scale[..., None] * coords)
            if inside.all():
                break
            scale = np.where(inside, scale, scale / 4)
        ends = self._group.apply(index, chart.from_coords(scale[..., None] * coords))
        return self.metric.log(ends, image) / per_item(scale, self.manifold.point_shape)

    def _curvature(self, u: Array, v: Array, w: Array, base: Array) -> Array:
        return self.metric.curvature(u, v, w, base)

    def _ricci(self, u: Array, v: Array, base: Array) -> Array:
        return np.asarray(self.metric.ricci(u, v, base))

    def _scalar_curvature(self, base: Array) -> Array:
        return np.asarray(self.metric.scalar_curvature(base))

    def _find_means(self, points: Array, weights: Array, start: Array | None, tol: float, max_iter: int) -> MeanResult:
        result = find_means(_AlignedModel(self), points, weights, start, tol, max_iter)
        return result._replace(mean=self._align(result.mean, self._home if start is None else start))


class _CellChart(Chart):
    metric: QuotientMetric

    def __init__(self, metric: QuotientMetric, base_point: ArrayLike) -> None:
        super().__init__(metric, base_point)
        self._whole = metric.metric.chart(self.base_point)

    def _to_coords(self, points: Array) -> Array:
        return self._whole._to_coords(self.metric._align(points, self.base_point))

    def _from_coords(self, coords: Array) -> Array:
        return self._whole._from_coords(coords)

    def _to_tangent(self, coords: Array) -> Array:
        return self._whole._to_tangent(coords)

    def _from_tangent(self, vectors: Array) -> Array:
        return self._whole._from_tangent(vectors)

    def _contains(self, coords: Array) -> Array:
        with np.errstate(all="ignore"):
            points = self._whole._usable_points(coords)[1]
        direct = np.sqrt(self.metric.metric._squared_dist(points, self.base_point))
        shortest = np.sqrt(self.metric._squared_dist(points, self.base_point))
        slack = 1e-12 * direct + 100 * self.metric.resolution(self.base_point)
        return self._whole._contains(coords) & (direct <= shortest + slack)

    def _log_volume_density(self, coords: Array) -> Array:
        """Where k symmetries fix the base point, the cell holds each class k times."""
        fixing = self.metric._gaps(self.base_point) <= 100 * self.metric.resolution(self.base_point)
        return self._whole._log_volume_density(coords) - np.log1p(fixing.sum(axis=0))

    def _hessian(self, coords: Array, weights: Array) -> Array:
        return self._whole._hessian(coords, weights)


class _AlignedModel(VarianceModel):
    """Each pass picks the nearest images anew, and takes a step for them under the original metric."""

    metric: QuotientMetric

    def __init__(self, metric: QuotientMetric) -> None:
        super().__init__(metric)
        self.whole = VarianceModel(metric.metric)

    def start(self, points: Array, weights: Array) -> Array:
        """The heaviest sample. An average of entries would depend on the images that were given."""
        return points[weights.argmax(axis=0), np.arange(points.shape[1])]

    def expand(self, points: Array, weights: Array, bases: Array, departure: Departure | None) -> Expansion:
        nearest = self.metric._nearest(points, bases)
        aligned = self.metric._undo(nearest, points)
        if departure is not None:
            # Scaling a step by the last one fails across a change of images: it amplifies rounding until equivalent
            # samples end in different minima. An unknown gradient_norm gives the unit step.
            changed = ((nearest != self.metric._nearest(points, departure.base)) & (weights > 0)).any(axis=0)
            departure = departure._replace(gradient_norm=np.where(changed, np.nan, departure.gradient_norm))
        reach = np.sqrt(np.where(weights > 0, self.metric.metric._squared_dist(aligned, bases), 0.0).max(axis=0))
        return self.whole.expand(aligned, weights, bases, departure)._replace(reach=reach)

    def advance(self, steps: Array, bases: Array) -> Array:
        return self.whole.advance(steps, bases)

    def may_be_local(self, points: Array, weights: Array, bases: Array, variance: Array, reach: Array) -> Array:
        """A better minimum lies within twice the RMS distance. Could another image of a sample be nearer there?"""
        crossing = 2 * (reach + 2 * np.sqrt(variance)) >= self.metric._gaps(bases).min(axis=0, initial=np.inf)
        if crossing.all():
            return crossing
        return crossing | self.whole.may_be_local(self.metric._align(points, bases), weights, bases, variance, reach)
