"""The metric that measures each factor of a product on its own."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import accumulate
from operator import add
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodesica._arrays import is_tensor
from geodesica._typing import Array
from geodesica.manifolds import Product, checked
from geodesica.manifolds.arrays import as_real
from geodesica.manifolds.checking import Method, is_checked
from geodesica.manifolds.layout import side_by_side
from geodesica.manifolds.product import gather_factors
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.frame import JointFrame, MovingFrame
from geodesica.metrics.core.logs import safe_log
from geodesica.metrics.core.means.samples import checked_mean
from geodesica.metrics.core.means.search import MeanResult
from geodesica.metrics.core.metric import RiemannianMetric
from geodesica.metrics.numerical.rows import LEFT_DOMAIN, NO_GEODESIC


def _by_factors(method: str, *names: str) -> Method:
    """Let each factor check its own part, if all do."""

    def fused(metric: "ProductMetric", *arrays: ArrayLike) -> Array | None:
        if not all(is_checked(factor, method) for factor in metric.factors):
            return None
        layout, parts = metric.manifold.layout, map(metric.manifold.layout.as_given, arrays, names)
        results = layout.each(lambda factor, *own: getattr(factor, method)(*own), *parts, owners=metric.factors)
        return layout.join(results) if method in ("exp", "log") else reduce(add, results)

    return fused


class ProductMetric(RiemannianMetric):
    """The product metric, under which squared distances add up over the factors.

    Its `manifold` is the `Product` of their manifolds, whose `join` and `split` build points and take them apart.

    Args:
        *metrics: The factors, one by one or as a list.

    References:
        Lee (2018). Introduction to Riemannian Manifolds, 2nd edition. Springer.

    Examples:
        >>> import numpy as np
        >>> from geodesica.manifolds import EuclideanSpace, Sphere
        >>> from geodesica.metrics import Euclidean, ProductMetric, Round
        >>> metric = ProductMetric(Euclidean(EuclideanSpace(1)), Round(Sphere(1)))  # a cylinder
        >>> a, b = metric.manifold.join([0], [1, 0]), metric.manifold.join([4], [np.cos(3), np.sin(3)])
        >>> round(float(metric.dist(a, b)), 6)
        5.0
    """

    manifold: Product

    def __init__(self, *metrics: RiemannianMetric | Sequence[RiemannianMetric]) -> None:
        example = "metrics, as in ProductMetric(Euclidean(EuclideanSpace(3)), Round(Sphere(2)))"
        self.factors: tuple[RiemannianMetric, ...] = gather_factors(metrics, RiemannianMetric, "ProductMetric", example)
        super().__init__(Product([factor.manifold for factor in self.factors]))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.factors))})"

    @property
    def injectivity_radius(self) -> float:  # type: ignore[override]
        """The least of the factors'."""
        return min(factor.injectivity_radius for factor in self.factors)

    @property
    def curvature_bounds(self) -> tuple[float, float]:  # type: ignore[override]
        """Those of the factors, and 0 for planes that span two."""
        lows, highs = zip((0.0, 0.0), *(factor.curvature_bounds for factor in self.factors), strict=True)
        return min(lows), max(highs)

    @checked(fused=_by_factors("inner_product", "u", "v", "base_point"))
    def inner_product(self, u: Array, v: Array, base_point: Array) -> Array:
        """The sum over the factors."""
        return self._summed("inner_product", u, v, base_point)

    @checked(fused=_by_factors("exp", "tangent_vec", "base_point"), failure=LEFT_DOMAIN)
    def exp(self, tangent_vec: Array, base_point: Array) -> Array:
        """Computed by each factor, on its own part."""
        return self._joined("exp", tangent_vec, base_point)

    @checked(fused=_by_factors("log", "point", "base_point"), failure=NO_GEODESIC)
    def log(self, point: Array, base_point: Array) -> Array:
        """Computed by each factor, on its own part."""
        return self.manifold.layout.join(self._each(safe_log, point, base_point))

    @checked(fused=_by_factors("squared_dist", "a", "b"))
    def squared_dist(self, a: Array, b: Array) -> Array:
        """The sum over the factors."""
        return self._summed("squared_dist", a, b)

    @checked
    def pairwise_dist(self, X: Array, Y: Array | None = None) -> Array:
        """Those of the factors, added in quadrature."""

        def squares(factor: RiemannianMetric, rows: Array, columns: Array) -> Array:
            return factor.unchecked.pairwise_dist(rows, None if Y is None else columns) ** 2

        return np.sqrt(reduce(add, self._each(squares, X, X if Y is None else Y)))

    @checked
    def geodesic(self, a: Array, b: Array, t: Array) -> Array:
        """Computed by each factor, on its own part."""
        return self.manifold.layout.join(self._each(lambda factor, *ends: factor.unchecked.geodesic(*ends, t), a, b))

    @checked
    def chart(self, base_point: Array) -> Chart:
        """The coordinates in the factors' charts, one after the other."""
        return _ProductChart(
            self, base_point, self._each(lambda factor, base: factor.unchecked.chart(base), base_point)
        )

    def moving_frame(self, base_point: Array) -> MovingFrame:
        """Those of the factors. Equal ones share a frame, as a stack."""
        entries = self.manifold.layout.split(np.arange(base_point.size).reshape(base_point.shape))
        groups: dict[RiemannianMetric, list[Array]] = {}
        for factor, own in zip(self.factors, entries, strict=True):
            groups.setdefault(factor, []).append(own)
        places = [np.stack(group) if len(group) > 1 else group[0] for group in groups.values()]
        parts = [factor.moving_frame(base_point.take(own)) for factor, own in zip(groups, places, strict=True)]
        return JointFrame(self, base_point, parts, places)

    @checked
    def riemannian_gradient(self, gradient: Array, base_point: Array) -> Array:
        """Computed by each factor, on its own part."""
        return self._joined("riemannian_gradient", gradient, base_point)

    @checked
    def log_volume_element(self, points: Array) -> Array:
        """The sum over the factors."""
        return self._summed("log_volume_element", points)

    @checked
    def parallel_transport(self, v: Array, base_point: Array, end_point: Array) -> Array:
        """Computed by each factor, on its own part."""
        return self._joined("parallel_transport", v, base_point, end_point)

    @checked
    def curvature(self, u: Array, v: Array, w: Array, base_point: Array) -> Array:
        """Computed by each factor, on its own part."""
        return self._joined("curvature", u, v, w, base_point)

    @checked
    def ricci(self, u: Array, v: Array, base_point: Array) -> Array:
        """The sum over the factors."""
        return self._summed("ricci", u, v, base_point)

    @checked
    def scalar_curvature(self, base_point: Array) -> Array:
        """The sum over the factors."""
        return self._summed("scalar_curvature", base_point)

    def resolution(self, points: Array) -> Array:
        """Those of the factors, added in quadrature."""
        array = as_real(points, "points", self.manifold.point_shape)
        return np.sqrt(sum(self._each(lambda factor, part: factor.resolution(part) ** 2, array)))

    @checked_mean
    def fit_mean(
        self, points: Array, weights: Array | None = None, *, init: Array | None = None, **search: Any
    ) -> MeanResult:
        """The variance is a sum over the factors, so each finds its own mean, whatever the units of the others.

        Args:
            **search: `tol` and `max_iter`. All arguments are those of `RiemannianMetric.fit_mean`.
        """
        layout = self.manifold.layout
        starts = [None] * len(self.factors) if init is None else layout.split(init)
        results = [
            factor.unchecked.fit_mean(part, weights, init=start, **search)
            for factor, part, start in zip(self.factors, layout.split(points), starts, strict=True)
        ]
        means, variances, gradient_norms, passes, converged = zip(*results, strict=True)
        return MeanResult(
            layout.join(means),
            np.sum(variances, axis=0),
            np.linalg.norm(gradient_norms, axis=0),
            np.max(passes, axis=0),
            np.all(converged, axis=0),
        )

    def _each(self, function: Callable[..., Any], *arrays: Array) -> list[Any]:
        return self.manifold.layout.each(function, *arrays, owners=self.factors)

    def _called(self, method: str, *arrays: Array) -> list[Array]:
        return self._each(lambda factor, *parts: getattr(factor.unchecked, method)(*parts), *arrays)

    def _summed(self, method: str, *arrays: Array) -> Array:
        total = reduce(add, self._called(method, *arrays))
        return total if is_tensor(total) else np.asarray(total)

    def _joined(self, method: str, *arrays: Array) -> Array:
        return self.manifold.layout.join(self._called(method, *arrays))


class _ProductChart(Chart):
    manifold: Product

    def __init__(self, metric: ProductMetric, base_point: Array, charts: list[Chart]) -> None:
        super().__init__(metric, base_point, validate=False)
        self._charts = charts

    @property
    def needs_basis(self) -> bool:
        return any(chart.needs_basis for chart in self._charts)

    def _with_coords(self, coords: Array) -> Iterator[tuple[Chart, Array]]:
        ends = accumulate(chart.dim for chart in self._charts)
        return ((chart, coords[..., end - chart.dim : end]) for chart, end in zip(self._charts, ends, strict=True))

    @checked
    def to_coords(self, points: Array) -> Array:
        return side_by_side(
            self.manifold.layout.each(lambda chart, x: chart.unchecked.to_coords(x), points, owners=self._charts)
        )

    @checked
    def from_tangent(self, tangent_vec: Array) -> Array:
        return side_by_side(
            self.manifold.layout.each(
                lambda chart, v: chart.unchecked.from_tangent(v), tangent_vec, owners=self._charts
            )
        )

    @checked
    def from_coords(self, coords: Array) -> Array:
        return self.manifold.layout.join(
            [chart.unchecked.from_coords(part) for chart, part in self._with_coords(coords)]
        )

    @checked
    def to_tangent(self, coords: Array) -> Array:
        return self.manifold.layout.join(
            [chart.unchecked.to_tangent(part) for chart, part in self._with_coords(coords)]
        )

    @checked
    def contains(self, coords: Array) -> Array:
        return np.all([chart.contains(part) for chart, part in self._with_coords(coords)], axis=0)

    @checked
    def log_volume_density(self, coords: Array) -> Array:
        return np.sum([chart.log_volume_density(part) for chart, part in self._with_coords(coords)], axis=0)

    def hessian(self, coords: ArrayLike, weights: ArrayLike | None = None) -> Array:
        from scipy.linalg import block_diag

        rows, shares = self.weighted_coords(coords, weights)
        return block_diag(*(chart.hessian(part, shares) for chart, part in self._with_coords(rows)))
