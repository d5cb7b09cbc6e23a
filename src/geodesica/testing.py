"""The laws that every metric obeys, as one check for the tests of your own."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array
from geodesica.manifolds.arrays import per_item, probe_generator
from geodesica.metrics import RiemannianMetric
from geodesica.metrics.core.basis import gram_matrix
from geodesica.metrics.core.curvature import clean_log, curvature_from_geodesics, tame_radius
from geodesica.metrics.core.logs import safe_log

__all__ = ["check_metric"]

_FEWEST_PAIRS, _MOST_PAIRS, _ENTRIES = 3, 12, 50_000  # large points get fewer pairs
_MOST_AXES = 200


def check_metric(metric: RiemannianMetric, points: ArrayLike, *, tol: float = 1e-6) -> None:
    """Test that a metric is consistent: that its inner product, maps, distances, charts and means agree.

    Args:
        metric: The metric to test, usually your own subclass.
        points: At least two different points that are typical of your data, of shape (n_samples, *point_shape).
        tol: The largest relative error. Properties that need finite differences get 100 times as much.

    Raises:
        AssertionError: It names the first property that fails, and the pair of points that shows it.

    Examples:
        >>> from geodesica.manifolds import Sphere
        >>> from geodesica.metrics import Round
        >>> from geodesica.testing import check_metric
        >>> check_metric(Round(Sphere(2)), Sphere(2).random_point(4, random_state=0))
    """
    samples = metric.manifold.validate_samples(points, "points")
    if len(samples) < 2 or (samples == samples[0]).all():
        raise ValueError("check_metric needs at least two different points.")
    laws = _Laws(metric, samples)
    checks: list[tuple[str, Callable[[], Array], float]] = [
        ("batches match loops", laws.batches, tol),
        ("the inner product is symmetric, bilinear and positive", laws.inner_product, tol),
        ("exp and log are inverse", laws.inverse, tol),
        ("the norm of the log is the distance", laws.distance, tol),
        ("geodesics are those of the inner product", laws.geodesics, 100 * tol),
        ("no geodesic is shorter than the log", laws.shortest, 100 * tol),
        ("transport is an isometry that carries the geodesic's velocity", laws.transport, tol),
        ("curvature is that of the geodesics", laws.curvature, 100 * tol),
        ("the declared bounds hold", laws.bounds, 100 * tol),
        ("chart coordinates are orthonormal", laws.chart, tol),
        ("the logs sum to zero at the mean", laws.mean, tol),
    ]
    for law, measure, limit in checks:
        failure = f'{metric!r} breaks the law "{law}"'
        try:
            with np.errstate(all="ignore"):
                errors = np.nan_to_num(measure(), nan=np.inf)
        except Exception as error:
            raise AssertionError(f"{failure}: checking it raised {type(error).__name__}: {error}") from error
        if errors.max() > limit:
            where = (
                f" for points {laws.first[errors.argmax()]} and {laws.second[errors.argmax()]}" if errors.ndim else ""
            )
            raise AssertionError(
                f"{failure}: the relative error is {errors.max():.2g}{where}, above {limit:.2g} (see tol)."
            )


class _Laws:
    """Each law gives the relative error for each pair (a, b), or one for all."""

    def __init__(self, metric: RiemannianMetric, points: Array) -> None:
        self.metric, self.manifold = metric, metric.manifold
        different = (points != np.roll(points, -1, axis=0)).reshape(len(points), -1).any(axis=1)
        self.first = np.flatnonzero(different)[: np.clip(_ENTRIES // points[0].size, _FEWEST_PAIRS, _MOST_PAIRS)]
        with suppress(Exception), np.errstate(all="ignore"):  # the laws report a `log` that fails
            logs = np.array([metric.log(points[(k + 1) % len(points)], points[k]) for k in self.first])
            sizes = abs(logs).reshape(len(logs), -1).max(axis=1)
            self.first = self.first[~(sizes < 1e-12 * sizes.max())]  # on a quotient, different arrays can be one point
        self.second = (self.first + 1) % len(points)
        self.a, self.b = points[self.first], points[self.second]
        self.generator = probe_generator()

    def _entry_error(self, actual: Array, expected: Array) -> Array:
        if np.shape(actual) != np.shape(expected):
            raise ValueError(f"a result has shape {np.shape(actual)} and not {np.shape(expected)}")
        gap, size = (abs(x).reshape(len(expected), -1).max(axis=1) for x in (actual - expected, expected))
        return gap / np.maximum(size, 1e-3 * size.max() + 1e-300)

    def _length(self, vectors: Array, base: Array) -> Array:
        tangent = self.manifold.to_tangent(vectors, base)
        return np.sqrt(abs(self.metric.inner_product(tangent, tangent, base)))

    def _unit(self, base: Array) -> Array:
        vectors = self.manifold.to_tangent(self.generator.normal(size=base.shape), base)
        return self._scaled(1 / self._length(vectors, base), vectors)

    def _scaled(self, factors: Array, vectors: Array) -> Array:
        return per_item(factors, self.manifold.point_shape) * vectors

    def batches(self) -> Array:
        metric, a, b = self.metric, self.a, self.b
        v = 0.5 * np.array([metric.log(*pair) for pair in zip(b, a, strict=True)])
        errors = []
        calls: list[tuple[Callable[..., Array], tuple[Array, ...]]] = [
            (metric.log, (b, a)),
            (metric.exp, (v, a)),
            (metric.inner_product, (v, v, a)),
            (metric.dist, (b, a)),
        ]
        for function, arguments in calls:
            looped = np.array([function(*row) for row in zip(*arguments, strict=True)])
            errors.append(self._entry_error(function(*arguments), looped))
            errors.append(self._entry_error(function(*(np.stack([x, x]) for x in arguments[:-1]), a)[1], looped))
        looped = np.array([safe_log(metric, point, a[0]) for point in b])
        errors.append(self._entry_error(safe_log(metric, b, a[0]), looped))
        if not metric.chart(a[0]).needs_basis:
            looped = np.array([metric.chart(base).to_coords(point) for base, point in zip(a, b, strict=True)])
            errors.append(self._entry_error(metric.chart(a).to_coords(b), looped))
        return np.max(errors, axis=0)

    def inner_product(self) -> Array:
        u, v = self._unit(self.a), self._unit(self.a)
        uu, uv, vu, vv, mixed = (
            self.metric.inner_product(*pair, self.a) for pair in [(u, u), (u, v), (v, u), (v, v), (2 * u - 3 * v, u)]
        )
        return np.max([abs(uv - vu), abs(mixed - 2 * uu + 3 * vu), 1 - uu, 1 - vv, abs(uv) - 1], axis=0)

    def inverse(self) -> Array:
        """Points are compared through `log`, so that equivalent points of a quotient count as equal."""
        metric, a, b = self.metric, self.a, self.b
        v = metric.log(b, a)
        ends = self.manifold.validate(metric.exp(v, a), "exp(log(b, a), a)")
        halfway = self.manifold.validate(metric.exp(v / 2, a), "exp(log(b, a) / 2, a)")
        gaps = np.maximum(self._length(clean_log(metric, ends, b), b), self._length(metric.log(halfway, a) - v / 2, a))
        return np.maximum(gaps / self._length(v, a), self._entry_error(self.manifold.to_tangent(v, a), v))

    def distance(self) -> Array:
        metric, a, b = self.metric, self.a, self.b
        distances = np.array(
            [
                metric.dist(a, b),
                metric.dist(b, a),
                metric.pairwise_dist(a, b).diagonal(),
                metric.norm(metric.log(b, a), a),
            ]
        )
        lengths = np.array([self._length(metric.log(a, b), b), self._length(metric.log(b, a), a)])
        return abs(distances / lengths[[0, 1, 0, 1]] - 1).max(axis=0)

    def geodesics(self) -> Array:
        """exp leaves with its velocity and keeps its speed, and −log is the gradient of half the squared distance."""
        metric, a = self.metric, self.a
        v = 0.7 * metric.log(self.b, a)  # short of the cut locus, where the distance has no gradient
        end, length, h = metric.exp(v, a), self._length(v, a), 1e-4
        back, w = metric.log(a, end), self._scaled(length, self._unit(end))
        ahead, behind = (self._length(metric.log(metric.exp(s * w, end), a), a) ** 2 for s in (h, -h))
        velocity = (metric.exp(h * v, a) - metric.exp(-h * v, a)) / (2 * h)
        errors = [
            self._length(velocity - v, a),
            abs(self._length(back, end) - length),
            abs((ahead - behind) / (4 * h) + metric.inner_product(back, w, end)) / length,
            self._length(clean_log(metric, metric.geodesic(a, self.b, 0.7), end), end),
        ]
        return np.max(errors, axis=0) / length

    def _shortening(self, vectors: Array) -> Array:
        """By what share the log of each geodesic's end is shorter than it: 0 where the end is of no use."""
        metric, a = self.metric, self.a
        ends = metric.unchecked.exp(vectors, a)
        usable = self.manifold.belongs(ends)
        ends = np.where(per_item(usable, self.manifold.point_shape), ends, self.b)
        logs, length = metric.log(ends, a), self._length(vectors, a)
        # Far out, a log may simply have lost its digits. It counts only if it leads back to the end.
        usable &= self._length(clean_log(metric, metric.exp(logs, a), ends), ends) < 1e-6 * length
        return np.where(usable, 1 - self._length(logs, a) / length, 0.0)

    def shortest(self) -> Array:
        """Geodesics are followed backwards and beyond, to cross any seam. Numerical logs are only locally shortest."""
        v, errors = self.metric.log(self.b, self.a), [np.zeros(len(self.a))]
        for multiple in () if self.metric.has_numerical_geodesics else (-2, -1, -0.5, -0.2, 2):
            with suppress(ValueError, ArithmeticError):  # an incomplete metric may fail in any way this far out
                errors.append(-self._shortening(multiple * v))
        return np.max(errors, axis=0)

    def bounds(self) -> Array:
        metric, a, errors = self.metric, self.a, [np.zeros(len(self.a))]
        (low, high), distances = metric.curvature_bounds, metric.dist(a, self.b)
        if metric.injectivity_radius:
            lengths = np.minimum(0.99 * metric.injectivity_radius, 3 * distances)
            errors.append(self._shortening(self._scaled(lengths / distances, metric.log(self.b, a))))
        if self.manifold.dim > 1 and max(low, -high) > -np.inf:
            curvatures = metric.sectional_curvature(self._unit(a), self._unit(a), a)
            errors.append(np.maximum(low - curvatures, curvatures - high) / (abs(curvatures) + distances.max() ** -2))
        return np.max(errors, axis=0)

    def transport(self) -> Array:
        metric, a = self.metric, self.a
        v = 0.7 * metric.log(self.b, a)
        end, length = metric.exp(v, a), self._length(v, a)
        vectors = np.stack([self._scaled(1 / length, v), self._unit(a), self._unit(a)])
        carried = metric.parallel_transport(vectors, a, end)
        before, after = (
            metric.inner_product(vectors[:, None], vectors, a),
            metric.inner_product(carried[:, None], carried, end),
        )
        drift = self._length(carried[0] + self._scaled(1 / length, metric.log(a, end)), end)
        # A mirror image passes all that, but unlike a transport it moves vectors even over a short way.
        near = metric.exp(1e-3 * v, a)
        flipped = self._length(metric.parallel_transport(vectors, a, near) - vectors, near).max(axis=0) > 0.2
        return np.max([abs(after - before).max(axis=(0, 1)), drift, flipped], axis=0)

    def curvature(self) -> Array:
        """Only a formula that a subclass supplies can be wrong by itself."""
        metric, a = self.metric, self.a
        if type(metric).curvature is RiemannianMetric.curvature or metric.has_numerical_geodesics:
            return np.zeros(())
        u, v, w = (self._unit(a) for _ in range(3))
        derived = curvature_from_geodesics(metric, u, v, w, a)
        # It was measured within this radius, where a much smaller curvature is lost in rounding.
        size = (
            self._length(derived, a).max()
            + 1e-3 / np.minimum(tame_radius(metric, a), metric.dist(a, self.b).max()) ** 2
        )
        return self._length(metric.curvature(u, v, w, a) - derived, a) / size

    def chart(self) -> Array:
        """Of the chart, unless it would need a large basis, and of the working chart."""
        metric, base = self.metric, self.a[0]
        points = metric.geodesic(base, self.b[(self.b != base).reshape(len(self.b), -1).any(axis=1)], 0.7)
        chart, working, logs = metric.chart(base), metric.working_chart(base), safe_log(metric, points, base)
        products, errors = gram_matrix(metric, logs, base), []
        size = products.max() ** 0.5
        charts = [working] if chart.needs_basis and chart.dim > _MOST_AXES else [chart, working]
        for one in charts:
            coords = one.to_coords(points)
            errors.append(abs(one.inner_product(coords[:, None], coords[None]) - products).max() / size**2)
            errors.append(self._length(clean_log(metric, one.from_coords(coords), points), points).max() / size)
            if one is chart:
                errors.append(self._length(chart.to_tangent(coords) - logs, base).max() / size)
                errors.append(abs(chart.from_tangent(logs) - coords).max() / size)
        moments = working.moments(points[:, None], np.full((1, 1), 1 / len(points)))
        gap = moments.mean - coords.mean(axis=0)
        errors += [abs(working.inner_product(gap, gap)).max() ** 0.5 / size]
        return np.max([*errors, abs(moments.variance[0] - products.diagonal().mean()) / size**2])

    def mean(self) -> Array:
        metric, weights = self.metric, 0.5 + self.generator.random(len(self.b))
        points = metric.geodesic(self.a[0], self.b, 0.5)
        mean = metric.mean(points, weights)
        logs = safe_log(metric, points, mean)
        return self._length(np.average(logs, axis=0, weights=weights), mean) / self._length(logs, mean).max()
