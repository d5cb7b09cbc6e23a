"""The interface of a Riemannian metric, and all that follows from its three required methods."""

import math
from abc import ABC, abstractmethod
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array, Shape
from geodesica.manifolds import InvalidPointError, Manifold
from geodesica.manifolds.arrays import (
    as_finite,
    as_real,
    first_false,
    flatten_items,
    per_item,
    positive_integer,
    positive_number,
)
from geodesica.manifolds.value import Value
from geodesica.metrics.core import curvature
from geodesica.metrics.core.chart import Chart, Unchecked, gram_matrix
from geodesica.metrics.core.means.samples import Samples
from geodesica.metrics.core.means.search import MAX_ITER, TOLERANCE, MeanResult, find_means, warn_unless_converged
from geodesica.metrics.core.means.variance import VarianceModel
from geodesica.metrics.core.neighbours import NeighbourModel
from geodesica.metrics.core.pairwise import pairwise_by_blocks
from geodesica.metrics.core.transport import ladder_transport

_SHORTCUTS = (
    "chart",
    "squared_dist",
    "parallel_transport",
    "log_volume_element",
    "_squared_dist",
    "_pairwise_dist",
    "_geodesic",
    "_find_means",
    "_try_exp",
    "_try_log",
    "_neighbour_model",
    "_transport",
    "_curvature",
    "_ricci",
    "_scalar_curvature",
)


def is_built_in(method: Any) -> bool:
    """Whether a method is one of ours, which check their own arguments."""
    return getattr(method, "__module__", "").startswith("geodesica.")


@lru_cache(16)
def _rounding_errors(shape: Shape) -> Array:
    return np.finfo(float).eps * np.random.default_rng(0).normal(size=(4, *shape))


class RiemannianMetric(Value, ABC):
    """A way to measure on a manifold. A subclass writes `inner_product`, `exp` and `log`, and gets the rest.

    Tangent vectors have the shape of points, the base point comes last, and leading axes broadcast.
    """

    _fixed: ClassVar[tuple[str, ...]] = ("manifold",)

    def __init__(self, manifold: Manifold) -> None:
        self.manifold = self._require(manifold, Manifold, "a manifold, such as SPD(3)")
        missing = [name for name in ("dim", "point_shape") if not hasattr(manifold, name)]
        if missing:
            raise ValueError(f"{type(manifold).__name__} must set {' and '.join(missing)}.")

    def __init_subclass__(cls, **options: Any) -> None:
        """A subclass that changes a built-in geometry must not inherit closed forms that describe the old one."""
        super().__init_subclass__(**options)
        if not all(map(is_built_in, (cls.inner_product, cls.exp, cls.log))):
            for name in _SHORTCUTS:
                if is_built_in(getattr(cls, name)):
                    setattr(cls, name, getattr(RiemannianMetric, name))

    def __repr__(self) -> str:
        return super().__repr__().replace("(manifold=", "(", 1)

    def _require(self, manifold: Manifold, kind: type, description: str) -> Manifold:
        if not isinstance(manifold, kind):
            raise ValueError(f"{type(self).__name__} needs {description}, not {manifold!r}.")
        return manifold

    @abstractmethod
    def inner_product(self, u: Array, v: Array, base_point: Array) -> Array:
        """The inner product of two tangent vectors."""

    @abstractmethod
    def exp(self, tangent_vec: Array, base_point: Array) -> Array:
        """Where the geodesic that leaves `base_point` with this velocity is at time 1."""

    @abstractmethod
    def log(self, point: Array, base_point: Array) -> Array:
        """The velocity of a shortest geodesic that reaches `point` at time 1."""

    def norm(self, tangent_vec: ArrayLike, base_point: ArrayLike) -> Array:
        """The length of a tangent vector."""
        vectors = as_real(tangent_vec, "tangent_vec", tuple(self.manifold.point_shape))
        base: Any = base_point
        if not is_built_in(self.inner_product):
            vectors = as_finite(vectors, "tangent_vec", tuple(self.manifold.point_shape))
            base = self.manifold.validate(base_point, "base_point")
        try:
            return np.sqrt(self.inner_product(vectors, vectors, base))
        except InvalidPointError as error:
            if error.name != "u":
                raise
            raise InvalidPointError("tangent_vec", error.index, error.cause) from None

    def dist(self, a: ArrayLike, b: ArrayLike) -> Array:
        """The length of a shortest geodesic."""
        return np.sqrt(self.squared_dist(a, b))

    def squared_dist(self, a: ArrayLike, b: ArrayLike) -> Array:
        """The square of `dist`."""
        return self._squared_dist(self.manifold.validate(a, "a"), self.manifold.validate(b, "b"))[()]

    def pairwise_dist(self, X: ArrayLike, Y: ArrayLike | None = None) -> Array:
        """Distances of shape (len(X), len(Y)). Without `Y`, those within `X`: symmetric, with a zero diagonal."""
        return self._pairwise_dist(
            self.manifold.validate_samples(X), None if Y is None else self.manifold.validate_samples(Y, "Y")
        )

    def geodesic(self, a: ArrayLike, b: ArrayLike, t: ArrayLike) -> Array:
        """The shortest geodesic from `a` (t = 0) to `b` (t = 1). The axes of `t` broadcast with the leading axes."""
        return self._geodesic(self.manifold.validate(a, "a"), self.manifold.validate(b, "b"), as_finite(t, "t"))

    def chart(self, base_point: ArrayLike) -> Chart:
        """Normal coordinates: `log` at `base_point`, written in an orthonormal basis."""
        return Chart(self, base_point)

    def volume_density(self, tangent_vec: ArrayLike, base_point: ArrayLike) -> Array:
        """The factor by which `exp` changes volumes at this vector: 1 in flat space, less under positive curvature."""
        chart = self.chart(base_point)
        return chart.volume_density(chart.from_tangent(tangent_vec))

    def log_volume_element(self, points: ArrayLike) -> Array:
        """The logarithm of this metric's volume per unit of plain Euclidean volume of the points' entries.

        Adding it to a log density puts that on a scale which all metrics on the manifold share.
        """
        array = self.manifold.validate(points)
        basis = self.manifold.tangent_basis(array)
        entries = flatten_items(basis, self.manifold.point_shape)
        own, plain = np.linalg.slogdet(gram_matrix(self, basis, array)), np.linalg.slogdet(entries @ entries.mT)
        return 0.5 * (own.logabsdet - plain.logabsdet)

    def parallel_transport(self, v: ArrayLike, base_point: ArrayLike, end_point: ArrayLike) -> Array:
        """Carry a tangent vector along the shortest geodesic from `base_point` to `end_point`."""
        base, vector = self._tangents(base_point, v=v)
        return self._transport(vector, base, self.manifold.validate(end_point, "end_point"))

    def curvature(self, u: ArrayLike, v: ArrayLike, w: ArrayLike, base_point: ArrayLike) -> Array:
        """The tangent vector R(u, v)w. On the unit sphere it is ⟨v, w⟩u − ⟨u, w⟩v."""
        base, *vectors = self._tangents(base_point, u=u, v=v, w=w)
        return self._curvature(vectors[0], vectors[1], vectors[2], base)

    def sectional_curvature(self, u: ArrayLike, v: ArrayLike, base_point: ArrayLike) -> Array:
        """The curvature of the plane that two tangent vectors span: 1 on the unit sphere."""
        base, first, second = self._tangents(base_point, u=u, v=v)
        shape, uu = self.manifold.point_shape, self.inner_product(first, first, base)
        with np.errstate(all="ignore"):
            across = second - per_item(self.inner_product(first, second, base) / uu, shape) * first
        across = np.nan_to_num(across, posinf=0, neginf=0)
        across = self.manifold._to_tangent(across, base)
        height = self.inner_product(across, across, base)
        spanning = np.asarray(height > 1e-20 * self.inner_product(second, second, base))
        if not spanning.all():
            cause = "is parallel to u, or one of them is zero, so they span no plane. Pass two independent vectors."
            raise InvalidPointError("v", first_false(spanning), cause)
        return self.inner_product(self._curvature(first, across, across, base), first, base) / (uu * height)

    def ricci(self, u: ArrayLike, v: ArrayLike, base_point: ArrayLike) -> Array:
        """The trace of w ↦ R(w, u)v."""
        base, first, second = self._tangents(base_point, u=u, v=v)
        return self._ricci(first, second, base)[()]

    def scalar_curvature(self, base_point: ArrayLike) -> Array:
        """The trace of the Ricci curvature."""
        return self._scalar_curvature(self.manifold.validate(base_point, "base_point"))[()]

    def resolution(self, points: Array) -> Array:
        """About how far rounding their entries moves the points. Nothing finer than this can be measured there."""
        shape = tuple(self.manifold.point_shape)
        points = as_real(points, "points", shape)
        errors = _rounding_errors(shape).reshape(-1, *(1,) * (points.ndim - len(shape)), *shape)
        squares = 0.0
        for some in spans(len(errors), 100_000 // max(points.size, 1)):
            moves = self.manifold._to_tangent(points * errors[some], points)
            squares += abs(self.inner_product(moves, moves, points)).sum(axis=0)
        return np.sqrt(squares / len(errors))

    def mean(self, points: ArrayLike, weights: ArrayLike | None = None) -> Array:
        """The Fréchet mean along axis 0, which minimises the weighted sum of squared distances.

        Points of shape (N, ..., *point_shape) and weights of shape (N, ...) give many means at once.
        A `ConvergenceWarning` says if one was not reached.
        """
        return self._solve(points, weights, None, TOLERANCE, MAX_ITER).mean

    def fit_mean(
        self,
        points: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        init: ArrayLike | None = None,
        tol: float = TOLERANCE,
        max_iter: int = MAX_ITER,
    ) -> MeanResult:
        """`mean`, with the variance and an account of the search.

        It ends when the gradient is at most `tol` times the RMS distance from the mean, or is down to rounding.
        If a subclass has a `mean` of its own, the search starts from that answer and only has to confirm it.
        """
        if init is None and type(self).mean is not RiemannianMetric.mean:
            samples = Samples.check(self.manifold, points, weights)
            init = self.mean(self.manifold.validate(points), samples.given_weights)
        return self._solve(points, weights, init, positive_number(tol, "tol"), positive_integer(max_iter, "max_iter"))

    def _solve(
        self, points: ArrayLike, weights: ArrayLike | None, init: ArrayLike | None, tol: float, max_iter: int
    ) -> MeanResult:
        samples = Samples.check(self.manifold, points, weights)
        shape, start = tuple(self.manifold.point_shape), None
        if init is not None:
            start = self.manifold.validate(init, "init")
            if start.shape not in (shape, samples.batch + shape):
                raise ValueError(f"init must have the shape {samples.batch + shape} of the mean, not {start.shape}.")
            start = np.broadcast_to(start, samples.batch + shape).reshape(-1, *shape)
        if not math.prod(samples.batch):
            nothing = (np.empty(samples.batch, kind) for kind in (float, float, int, bool))
            return MeanResult(np.empty(samples.batch + shape), *nothing)
        result = self._find_means(samples.points, samples.weights, start, tol, max_iter)
        warn_unless_converged(result, bool(samples.batch))
        return MeanResult(*(part.reshape(samples.batch + part.shape[1:])[()] for part in result))

    @property
    def unchecked(self) -> Any:
        """The same methods, for arguments that are known to be valid."""
        return Unchecked(self)

    def _tangents(self, base_point: ArrayLike, **vectors: ArrayLike) -> list[Array]:
        """The checked base point, then the checked vectors."""
        base = self.manifold.validate(base_point, "base_point")
        checked, last = [base], None
        for name, vector in vectors.items():
            again = vector is last and last is not None
            checked.append(checked[-1] if again else self.manifold.validate_tangent(vector, base, name))
            last = vector
        return checked

    # Built-in metrics override the methods below for speed. They take arrays that are known to be valid.

    def _try_exp(self, vectors: Array, bases: Array) -> Array:
        """NaN where `exp` would raise."""
        return self.exp(vectors, bases)

    def _try_log(self, points: Array, bases: Array) -> Array:
        return self.log(points, bases)

    def _squared_dist(self, a: Array, b: Array) -> Array:
        vectors = self.log(a, b)
        return np.asarray(self.inner_product(vectors, vectors, b))

    def _pairwise_dist(self, X: Array, Y: Array | None) -> Array:
        return pairwise_by_blocks(self._squared_dist, X, Y)

    def _geodesic(self, a: Array, b: Array, t: Array) -> Array:
        return self.exp(per_item(t, self.manifold.point_shape) * self.log(b, a), a)

    def _neighbour_model(self) -> NeighbourModel:
        return NeighbourModel(self)

    def _transport(self, v: Array, base: Array, end: Array) -> Array:
        return ladder_transport(self, v, base, end)

    def _curvature(self, u: Array, v: Array, w: Array, base: Array) -> Array:
        return curvature.from_geodesics(self, u, v, w, base)

    def _ricci(self, u: Array, v: Array, base: Array) -> Array:
        frame = curvature.orthonormal_frame(self, base, u, v)
        return self.inner_product(self._curvature(frame, u, v, base), frame, base).sum(axis=0)

    def _scalar_curvature(self, base: Array) -> Array:
        frame = curvature.orthonormal_frame(self, base)
        return self._ricci(frame, frame, base).sum(axis=0)

    def _find_means(self, points: Array, weights: Array, start: Array | None, tol: float, max_iter: int) -> MeanResult:
        return find_means(VarianceModel(self), points, weights, start, tol, max_iter)
