"""The interface of a Riemannian metric, and all that follows from its three required methods."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import lru_cache
from types import UnionType
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from geodesica._arrays import constant, is_tensor
from geodesica._kernels.linalg.sums import weighted_sum
from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array, Shape
from geodesica.manifolds import InvalidPointError, Manifold, checked
from geodesica.manifolds.arrays import NOT_FINITE, all_true, first_false, per_item, real_rows, require_finite
from geodesica.manifolds.base import require_room_for_basis
from geodesica.manifolds.checking import Method, bare_form, is_checked, taking_tensors
from geodesica.manifolds.interface import Interface
from geodesica.manifolds.value import Value
from geodesica.metrics.core.ambient_frame import ambient_frame
from geodesica.metrics.core.basis import gram_matrix
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.curvature import curvature_from_geodesics, orthonormal_frame
from geodesica.metrics.core.frame import MovingFrame
from geodesica.metrics.core.gradient import general_gradient
from geodesica.metrics.core.logs import safe_exp, sure_log
from geodesica.metrics.core.means.basin import is_only_basin
from geodesica.metrics.core.means.samples import checked_mean, heaviest
from geodesica.metrics.core.means.search import MAX_ITER, TOLERANCE, MeanResult, find_means
from geodesica.metrics.core.pairwise import pairwise_by_blocks
from geodesica.metrics.core.transport import ladder_transport
from geodesica.metrics.core.working_chart import AmbientChart, WorkingChart

Kind = TypeVar("Kind")

OVERFLOW = "is so long that its end point overflows. Check that it is in the units of the base point."

_REQUIRED = ("inner_product", "exp", "log")
_DERIVED = (
    *("curvature_bounds", "injectivity_radius", "is_symmetric_space", "has_numerical_geodesics", "resolution"),
    *("norm", "dist", "squared_dist", "geodesic", "chart", "volume_density", "log_volume_element"),
    "riemannian_gradient",
    "moving_frame",
    *("parallel_transport", "curvature", "mean", "fit_mean", "initial_mean", "is_global_mean", "mean_from_sums"),
)
_ON_TENSORS = {  # what a user's override gives with gradients, even in plain NumPy and without `checked`
    **dict.fromkeys(("dist", "squared_dist"), ("a", "b")),
    "pairwise_dist": ("X", "Y"),
    "mean": ("points", "weights"),
    "chart": ("base_point",),
}


@lru_cache(16)
def _rounding_errors(shape: Shape) -> Array:
    return np.finfo(float).eps * np.random.default_rng(0).normal(size=(4, *shape))


def _squaring_dist(inherited: Method) -> Method:
    @checked
    def squared_dist(self: "RiemannianMetric", a: Array, b: Array) -> Array:
        """The square of `dist`."""
        return self.unchecked.dist(a, b) ** 2

    return squared_dist


def _confirming_mean(inherited: Method) -> Method:
    @checked_mean
    def fit_mean(self: Any, points: Array, weights: Array | None = None, *, init: Any = None, **limits: Any) -> Any:
        """The search starts from the answer of `mean`, and only has to confirm it."""
        if init is None:  # one at a time, since a closed form seldom takes many
            count = max(points.shape[1], 1 if weights is None else weights.shape[1])
            columns = ((points[:, k % points.shape[1]], _column(weights, k)) for k in range(count))
            init = self.manifold.validate([self.mean(*column) for column in columns], "mean")
        return bare_form(inherited)(self, points, weights, init=init, **limits)

    return fit_mean


def _column(weights: Array | None, k: int) -> Array | None:
    return None if weights is None else weights[:, k % weights.shape[1]]


class RiemannianMetric(Value, Interface, ABC):
    """A way to measure on a manifold. A subclass writes `inner_product`, `exp` and `log`, and gets the rest.

    Tangent vectors have the shape of points, the base point comes last, and leading axes broadcast. Whatever else a
    subclass overrides is what all algorithms use. One that redefines its parent's geometry loses the parent's closed
    forms, unless it sets `keeps_geometry`.
    """

    curvature_bounds: tuple[float, float] = (-np.inf, np.inf)
    """Bounds below and above on the sectional curvature."""
    injectivity_radius: float = 0.0
    """A length up to which every geodesic stays on the manifold and is the shortest."""
    is_symmetric_space: bool = False
    """Whether curvature is parallel. With `curvature_bounds`, a mean's last Newton step then needs no checking pass."""
    has_numerical_geodesics: bool = False
    """Whether `exp` and `log` are dear and only as exact as a solver. Searches then try no other starts."""

    _depends_on: ClassVar = dict.fromkeys(_DERIVED, _REQUIRED) | {
        "pairwise_dist": (*_REQUIRED, "squared_dist", "dist"),
        "translate": (*_REQUIRED, "parallel_transport"),
        "working_chart": (*_REQUIRED, "chart"),
        **dict.fromkeys(("sectional_curvature", "ricci"), (*_REQUIRED, "curvature")),
        "scalar_curvature": (*_REQUIRED, "curvature", "ricci"),
    }
    _follows: ClassVar = {"squared_dist": ("dist", _squaring_dist), "fit_mean": ("mean", _confirming_mean)}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name, arguments in _ON_TENSORS.items():
            if inspect.isfunction(own := vars(cls).get(name)) and bare_form(own) is own and name not in cls._added:
                setattr(cls, name, taking_tensors(own, name, arguments))

    def __init__(self, manifold: Manifold) -> None:
        self.manifold = self.require(manifold, Manifold, "a manifold, such as SPD(3)")
        missing = [name for name in ("dim", "point_shape") if not hasattr(manifold, name)]
        if missing:
            raise ValueError(f"{type(manifold).__name__} must set {' and '.join(missing)}.")

    def __repr__(self) -> str:
        return super().__repr__().replace("(manifold=", "(", 1)

    @property
    def _space(self) -> Manifold:
        return self.manifold

    def _on_tensors(self, method: Method, arguments: dict[str, Any], rooted: bool = False) -> Any:
        from geodesica.metrics.core.tensors.calls import call_metric

        return call_metric(self, method, arguments, rooted)

    def require(self, argument: Kind, kind: type | UnionType, description: str) -> Kind:
        """An argument of the constructor, unless it is of the wrong kind."""
        if not isinstance(argument, kind):
            raise ValueError(f"{type(self).__name__} needs {description}, not {argument!r}.")
        return argument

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
        base: Any = base_point
        try:
            if is_tensor(tangent_vec) or is_tensor(base):
                arguments = {"u": tangent_vec, "v": tangent_vec, "base_point": base}
                return self._on_tensors(type(self).inner_product, arguments, rooted=True)
            vectors = self.manifold.as_array(tangent_vec, "tangent_vec", tuple(self.manifold.point_shape))
            if not is_checked(self, "inner_product"):
                vectors = require_finite(vectors, self.manifold.point_shape, "tangent_vec", NOT_FINITE)
                base = self.manifold.validate(base_point, "base_point")
            return np.sqrt(self.inner_product(vectors, vectors, base))
        except InvalidPointError as error:
            if error.name != "u":
                raise
            raise InvalidPointError("tangent_vec", error.index, error.cause) from None

    def dist(self, a: ArrayLike, b: ArrayLike) -> Array:
        """The length of a shortest geodesic."""
        if is_tensor(a) or is_tensor(b):
            return self._on_tensors(type(self).squared_dist, {"a": a, "b": b}, rooted=True)
        if is_checked(self, "squared_dist"):
            return np.sqrt(self.squared_dist(a, b))
        return np.sqrt(self.squared_dist(self.manifold.validate(a, "a"), self.manifold.validate(b, "b")))

    @checked
    def squared_dist(self, a: Array, b: Array) -> Array:
        """The square of `dist`."""
        vectors = sure_log(self, a, b)
        squares = self.unchecked.inner_product(vectors, vectors, b)
        # A log that is all rounding need not be tangent, and its square may then be negative.
        return squares - constant(squares).clip(None, 0) if is_tensor(squares) else np.asarray(np.maximum(squares, 0))

    @checked
    def pairwise_dist(self, X: Array, Y: Array | None = None) -> Array:
        """Distances of shape (len(X), len(Y)). Without `Y`, those within `X`: symmetric, with a zero diagonal."""
        return pairwise_by_blocks(self.unchecked.squared_dist, X, Y)

    @checked
    def geodesic(self, a: Array, b: Array, t: Array) -> Array:
        """The shortest geodesic from `a` (t = 0) to `b` (t = 1). The axes of `t` broadcast with the leading axes."""
        return safe_exp(self, per_item(t, self.manifold.point_shape) * sure_log(self, b, a), a)

    @checked
    def chart(self, base_point: Array) -> Chart:
        """Normal coordinates: `log` at `base_point`, written in an orthonormal basis."""
        return Chart(self, base_point, validate=False)

    def working_chart(self, base_point: Array) -> WorkingChart:
        """What iterations use in place of `chart`, at valid points: that itself, if it has closed forms.

        It is given several base points at once only if it has its own `moments`.
        """
        bases = base_point.reshape(-1, *self.manifold.point_shape)
        if type(self).chart is not RiemannianMetric.chart and not (chart := self.unchecked.chart(bases[0])).needs_basis:
            if len(bases) == 1:
                return chart
            if type(chart).moments is not Chart.moments:
                return self.unchecked.chart(base_point)
        return AmbientChart(self, bases[0] if len(bases) == 1 else base_point)

    def volume_density(self, tangent_vec: ArrayLike, base_point: ArrayLike) -> Array:
        """The factor by which `exp` changes volumes at this vector: 1 in flat space, less under positive curvature."""
        chart = self.chart(base_point)
        return chart.volume_density(chart.from_tangent(tangent_vec))

    @checked
    def log_volume_element(self, points: Array) -> Array:
        """The logarithm of this metric's volume per unit of plain Euclidean volume of the points' entries.

        Adding it to a log density puts that on a scale which all metrics on the manifold share.
        """
        require_room_for_basis(self.manifold, "give the metric a log_volume_element")
        basis = self.manifold.unchecked.tangent_basis(points)
        entries = real_rows(basis, self.manifold.point_shape)
        own, plain = np.linalg.slogdet(gram_matrix(self, basis, points)), np.linalg.slogdet(entries @ entries.mT)
        return 0.5 * (own.logabsdet - plain.logabsdet)

    @checked
    def parallel_transport(self, v: Array, base_point: Array, end_point: Array) -> Array:
        """Carry a tangent vector along the shortest geodesic from `base_point` to `end_point`."""
        return ladder_transport(self, v, base_point, end_point)

    @checked
    def translate(self, points: Array, base_point: Array, end_point: Array) -> Array:
        """Move points so that they lie about `end_point` as they did about `base_point`, by transporting their logs."""
        carried = self.unchecked.parallel_transport(sure_log(self, points, base_point), base_point, end_point)
        return safe_exp(self, carried, end_point)

    @checked
    def curvature(self, u: Array, v: Array, w: Array, base_point: Array) -> Array:
        """The tangent vector R(u, v)w. On the unit sphere it is ⟨v, w⟩u − ⟨u, w⟩v."""
        return curvature_from_geodesics(self, u, v, w, base_point)

    @checked
    def sectional_curvature(self, u: Array, v: Array, base_point: Array) -> Array:
        """The curvature of the plane that two tangent vectors span: 1 on the unit sphere."""
        inner, shape = self.unchecked.inner_product, self.manifold.point_shape
        uu = inner(u, u, base_point)
        with np.errstate(all="ignore"):
            across = v - per_item(inner(u, v, base_point) / uu, shape) * u
        across = self.manifold.unchecked.to_tangent(np.nan_to_num(across, posinf=0, neginf=0), base_point)
        height = inner(across, across, base_point)
        spanning = np.asarray(height > 1e-20 * inner(v, v, base_point))
        if not spanning.all():
            cause = "is parallel to u, or one of them is zero, so they span no plane. Pass two independent vectors."
            raise InvalidPointError("v", first_false(spanning), cause)
        return inner(self.unchecked.curvature(u, across, across, base_point), u, base_point) / (uu * height)

    @checked
    def ricci(self, u: Array, v: Array, base_point: Array) -> Array:
        """The trace of w ↦ R(w, u)v."""
        frame, bare = orthonormal_frame(self, base_point, u, v), self.unchecked
        return bare.inner_product(bare.curvature(frame, u, v, base_point), frame, base_point).sum(axis=0)

    @checked
    def scalar_curvature(self, base_point: Array) -> Array:
        """The trace of the Ricci curvature."""
        frame = orthonormal_frame(self, base_point)
        return self.unchecked.ricci(frame, frame, base_point).sum(axis=0)

    def moving_frame(self, base_point: Array) -> MovingFrame:
        """What `optimize.minimize` moves in, from a valid point or a stack of them."""
        return ambient_frame(self, base_point, RiemannianMetric.riemannian_gradient)

    @checked
    def riemannian_gradient(self, gradient: Array, base_point: Array) -> Array:
        """The tangent vector u for which `inner_product(u, v, base_point)` is Σ gradient·v at every tangent v.

        `gradient` is the Euclidean gradient of a function: its derivatives by the entries of the point.
        """
        return general_gradient(self, gradient, base_point)

    def resolution(self, points: Array) -> Array:
        """About how far rounding their entries moves the points. Nothing finer than this can be measured there."""
        shape = tuple(self.manifold.point_shape)
        points = self.manifold.as_array(points, "points", shape)
        errors = _rounding_errors(shape).reshape(-1, *(1,) * (points.ndim - len(shape)), *shape)
        squares = 0.0
        for some in spans(len(errors), 100_000 // max(points.size, 1)):
            moves = self.manifold.unchecked.to_tangent(points * errors[some], points)
            squares += abs(self.inner_product(moves, moves, points)).sum(axis=0)
        return np.sqrt(squares / len(errors))

    def mean(self, points: ArrayLike, weights: ArrayLike | None = None) -> Array:
        """The Fréchet mean along axis 0, which minimises the weighted sum of squared distances.

        Points of shape (N, ..., *point_shape) and weights of shape (N, ...) give many means at once.
        A `ConvergenceWarning` says if one was not reached. Tensors are differentiated at the optimum.
        """
        if is_tensor(points) or is_tensor(weights):
            from geodesica.metrics.core.tensors.mean import tensor_mean

            return tensor_mean(self, points, weights)
        return self.fit_mean(points, weights).mean

    @checked_mean
    def fit_mean(
        self,
        points: Array,
        weights: Array | None = None,
        *,
        init: Array | None = None,
        tol: float = TOLERANCE,
        max_iter: int = MAX_ITER,
    ) -> MeanResult:
        """`mean`, with the variance and an account of the search.

        It ends when the gradient is at most `tol` times the RMS distance from the mean, or is down to rounding.
        If a subclass has a `mean` of its own, the search starts from that answer and only has to confirm it.
        """
        kind = type(self)
        singly = kind.working_chart is RiemannianMetric.working_chart and kind.chart is not RiemannianMetric.chart
        return find_means(self, points, weights, init, tol, max_iter, singly)

    def initial_mean(self, points: Array, weights: Array) -> Array:
        """Where the search for B means starts, for the arguments of `WorkingChart.moments`.

        By default it is the projected average of the entries or, where that is no point, the heaviest sample.
        """
        try:
            averages = self.manifold.projection(weighted_sum(points, weights))
        except ValueError:
            return heaviest(points, weights)
        if all_true(usable := self.manifold.belongs(averages)):
            return averages
        return np.where(per_item(usable, self.manifold.point_shape), averages, heaviest(points, weights))

    def mean_from_sums(self, total: Callable[..., tuple[Array, ...]]) -> Array | None:
        """For samples in chunks: a point from which the variance descends to its lowest minimum, if sums can give one.

        `total(statistic)` takes one pass, and adds up the arrays that `statistic(points, weights)` returns as a tuple
        for each chunk. By default the search starts from the mean of a subsample, and may try other starts.
        """
        return None

    def is_global_mean(self, points: Array, weights: Array, found: MeanResult, reach: Array) -> Array:
        """Whether each of B local minima of the variance is the lowest. Where it may not be, other starts are tried.

        `reach` is that of `Moments`. By default the declared bounds decide or, failing that, a few geodesics.
        """
        if self.injectivity_radius == np.inf or self.has_numerical_geodesics:
            return np.ones(len(reach), bool)
        return is_only_basin(self, points, weights, found.mean, found.variance, reach)
