"""The metric that measures each factor of a product on its own."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array
from geodesica.manifolds import Product
from geodesica.manifolds.arrays import as_real
from geodesica.manifolds.product import gather_factors, side_by_side
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.means.search import MeanResult
from geodesica.metrics.core.metric import RiemannianMetric, is_built_in


class ProductMetric(RiemannianMetric):
    """Squared distances add up over the factors. `manifold` is the `Product` of their manifolds."""

    _fixed = ("manifold", "factors")
    manifold: Product

    def __init__(self, *metrics: RiemannianMetric | Sequence[RiemannianMetric]) -> None:
        example = "metrics, as in ProductMetric(Euclidean(EuclideanSpace(3)), Round(Sphere(2)))"
        self.factors: tuple[RiemannianMetric, ...] = gather_factors(metrics, RiemannianMetric, "ProductMetric", example)
        super().__init__(Product([factor.manifold for factor in self.factors]))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.factors))})"

    def inner_product(self, u: ArrayLike, v: ArrayLike, base_point: ArrayLike) -> Array:
        """The sum over the factors."""
        return reduce(add, self._checked("inner_product", u=u, v=v, base_point=base_point))

    def exp(self, tangent_vec: ArrayLike, base_point: ArrayLike) -> Array:
        """That of each factor, on its part."""
        return self.manifold._join(self._checked("exp", tangent_vec=tangent_vec, base_point=base_point))

    def log(self, point: ArrayLike, base_point: ArrayLike) -> Array:
        """That of each factor, on its part."""
        return self.manifold._join(self._checked("log", point=point, base_point=base_point))

    def squared_dist(self, a: ArrayLike, b: ArrayLike) -> Array:
        """The sum over the factors."""
        return reduce(add, self._checked("squared_dist", a=a, b=b))

    def chart(self, base_point: ArrayLike) -> Chart:
        """The coordinates in the factors' charts, one after the other."""
        return _ProductChart(self, base_point)

    def log_volume_element(self, points: ArrayLike) -> Array:
        """The sum over the factors."""
        return self._summed("log_volume_element", self.manifold.validate(points))

    def resolution(self, points: Array) -> Array:
        """Those of the factors, added in quadrature."""
        array = as_real(points, "points", self.manifold.point_shape)
        return np.sqrt(sum(self._each(lambda factor, part: factor.resolution(part) ** 2, array)))

    def _each(self, function: Callable[..., Any], *arrays: Array) -> list[Any]:
        return self.manifold._each(function, *arrays, owners=self.factors)

    def _checked(self, method: str, **arguments: ArrayLike) -> list[Array]:
        """Call a public method of each factor. A built-in one checks its own arguments, and a user's may not."""

        def call(factor: RiemannianMetric, *parts: Array) -> Array:
            function, manifold = getattr(factor, method), factor.manifold
            if is_built_in(function):
                return function(*parts)
            *others, (last_name, last) = zip(arguments, parts, strict=True)
            base = manifold.validate(last, last_name)
            if method in ("exp", "inner_product"):
                return function(*(manifold.validate_tangent(part, base, name) for name, part in others), base)
            return function(*(manifold.validate(part, name) for name, part in others), base)

        return self._each(call, *map(self.manifold._as_given, arguments.values(), arguments))

    def _called(self, method: str, *arrays: Array) -> list[Array]:
        return self._each(lambda factor, *parts: getattr(factor, method)(*parts), *arrays)

    def _summed(self, method: str, *arrays: Array) -> Array:
        return np.asarray(reduce(add, self._called(method, *arrays)))

    def _joined(self, method: str, *arrays: Array) -> Array:
        return self.manifold._join(self._called(method, *arrays))

    def _try_exp(self, vectors: Array, bases: Array) -> Array:
        return self._joined("_try_exp", vectors, bases)

    def _try_log(self, points: Array, bases: Array) -> Array:
        return self._joined("_try_log", points, bases)

    def _squared_dist(self, a: Array, b: Array) -> Array:
        return self._summed("_squared_dist", a, b)

    def _pairwise_dist(self, X: Array, Y: Array | None) -> Array:
        def squares(factor: RiemannianMetric, rows: Array, columns: Array) -> Array:
            return factor._pairwise_dist(rows, None if Y is None else columns) ** 2

        return np.sqrt(reduce(add, self._each(squares, X, X if Y is None else Y)))

    def _geodesic(self, a: Array, b: Array, t: Array) -> Array:
        return self.manifold._join(self._each(lambda factor, *ends: factor._geodesic(*ends, t), a, b))

    def _transport(self, v: Array, base: Array, end: Array) -> Array:
        return self._joined("parallel_transport", v, base, end)

    def _curvature(self, u: Array, v: Array, w: Array, base: Array) -> Array:
        return self._joined("curvature", u, v, w, base)

    def _ricci(self, u: Array, v: Array, base: Array) -> Array:
        return self._summed("ricci", u, v, base)

    def _scalar_curvature(self, base: Array) -> Array:
        return self._summed("scalar_curvature", base)

    def _find_means(self, points: Array, weights: Array, start: Array | None, tol: float, max_iter: int) -> MeanResult:
        """The variance is a sum over the factors, so each finds its own mean, whatever the units of the others."""
        starts = [None] * len(self.factors) if start is None else self.manifold._split(start)
        results = [
            factor._find_means(part, weights, first, tol, max_iter)
            for factor, part, first in zip(self.factors, self.manifold._split(points), starts, strict=True)
        ]
        means, variances, slopes, passes, converged = zip(*results, strict=True)
        return MeanResult(
            self.manifold._join(means),
            np.sum(variances, axis=0),
            np.linalg.norm(slopes, axis=0),
            np.max(passes, axis=0),
            np.all(converged, axis=0),
        )


class _ProductChart(Chart):
    manifold: Product

    def __init__(self, metric: ProductMetric, base_point: ArrayLike) -> None:
        super().__init__(metric, base_point)
        self._charts: list[Chart] = metric._each(lambda factor, base: factor.chart(base), self.base_point)

    def _with_coords(self, coords: Array) -> Iterator[tuple[Chart, Array]]:
        ends = np.cumsum([chart.dim for chart in self._charts])
        return zip(self._charts, np.split(coords, ends[:-1], axis=-1), strict=True)

    def _to_coords(self, points: Array) -> Array:
        return side_by_side(self.manifold._each(lambda chart, x: chart._to_coords(x), points, owners=self._charts))

    def _from_tangent(self, vectors: Array) -> Array:
        return side_by_side(self.manifold._each(lambda chart, v: chart._from_tangent(v), vectors, owners=self._charts))

    def _from_coords(self, coords: Array) -> Array:
        return self.manifold._join([chart._from_coords(part) for chart, part in self._with_coords(coords)])

    def _to_tangent(self, coords: Array) -> Array:
        return self.manifold._join([chart._to_tangent(part) for chart, part in self._with_coords(coords)])

    def _contains(self, coords: Array) -> Array:
        return np.all([chart.contains(part) for chart, part in self._with_coords(coords)], axis=0)

    def _log_volume_density(self, coords: Array) -> Array:
        return np.sum([chart.log_volume_density(part) for chart, part in self._with_coords(coords)], axis=0)

    def _hessian(self, coords: Array, weights: Array) -> Array:
        from scipy.linalg import block_diag

        return block_diag(*(chart.hessian(part, weights) for chart, part in self._with_coords(coords)))
