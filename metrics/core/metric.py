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
    """The base class of all Riemannian metrics: distances, geodesics, exponential and log maps, and means.

    A subclass writes `inner_product`, `exp` and `log`, and gets the rest. Tangent vectors have the shape of points, the
    base point comes last, and leading axes broadcast. Whatever else a subclass overrides is what all algorithms use.
    One that redefines its parent's geometry loses the parent's closed forms, unless it sets `keeps_geometry`.

    Args:
        manifold: The manifold on which it measures.

    References:
        Pennec (2006). Intrinsic statistics on Riemannian manifolds: basic tools for geometric measurements. Journal of
        Mathematical Imaging and Vision 25(1).

    Examples:
        >>> import numpy as np
        >>> from geodesica.manifolds import SPD
        >>> from geodesica.metrics import AffineInvariant
        >>> metric = AffineInvariant(SPD(2))  # every metric has the same methods
        >>> a, b = np.eye(2), np.diag([4.0, 9.0])
        >>> vector = metric.log(b, a)
        >>> bool(np.isclose(metric.norm(vector, a), metric.dist(a, b)))
        True
        >>> metric.exp(vector / 2, a).diagonal().round(6).tolist()
        [2.0, 3.0]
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
        """Check the type of an argument in a subclass's constructor.

        Args:
            argument: What the caller gave.
            kind: The class, or union of classes, that it must be an instance of.
            description: What the `ValueError` says is needed, such as "a sphere".

        Returns:
            The argument itself.
        """
        if not isinstance(argument, kind):
            raise ValueError(f"{type(self).__name__} needs {description}, not {argument!r}.")
        return argument

    @abstractmethod
    def inner_product(self, u: Array, v: Array, base_point: Array) -> Array:
        """The Riemannian inner product of two tangent vectors.

        Args:
            u: Tangent vectors at `base_point`, of shape (..., *point_shape).
            v: Tangent vectors at `base_point`, of shape (..., *point_shape).
            base_point: Points of shape (..., *point_shape).

        Returns:
            Inner products of shape (...).
        """

    @abstractmethod
    def exp(self, tangent_vec: Array, base_point: Array) -> Array:
        """The exponential map: follow the geodesic that leaves `base_point` with this velocity, for unit time.

        Args:
            tangent_vec: Tangent vectors at the base point, of shape (..., *point_shape).
            base_point: Points of shape (..., *point_shape).

        Returns:
            The end points, of shape (..., *point_shape).
        """

    @abstractmethod
    def log(self, point: Array, base_point: Array) -> Array:
        """The log map (Riemannian logarithm), from the manifold to the tangent space at `base_point`.

        Args:
            point: The points to reach, of shape (..., *point_shape).
            base_point: The points to start from, of shape (..., *point_shape).

        Returns:
            The velocities of shortest geodesics that reach `point` at time 1, of shape (..., *point_shape). For feature
                vectors in an orthonormal basis, use `chart`.
        """

    def norm(self, tangent_vec: ArrayLike, base_point: ArrayLike) -> Array:
        """The Riemannian norm of tangent vectors.

        Args:
            tangent_vec: Tangent vectors at the base point, of shape (..., *point_shape).
            base_point: Points of shape (..., *point_shape).

        Returns:
            Lengths of shape (...).
        """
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
        """The geodesic (Riemannian) distance: the length of a shortest geodesic.

        Args:
            a: Points of shape (..., *point_shape).
            b: Points of shape (..., *point_shape), which broadcast against `a`.

        Returns:
            Distances of shape (...), between matching points. `pairwise_dist` gives those between all pairs.
        """
        if is_tensor(a) or is_tensor(b):
            return self._on_tensors(type(self).squared_dist, {"a": a, "b": b}, rooted=True)
        if is_checked(self, "squared_dist"):
            return np.sqrt(self.squared_dist(a, b))
        return np.sqrt(self.squared_dist(self.manifold.validate(a, "a"), self.manifold.validate(b, "b")))

    @checked
    def squared_dist(self, a: Array, b: Array) -> Array:
        """The squared geodesic distance, which unlike `dist` is smooth where the points meet.

        Args:
            a: Points of shape (..., *point_shape).
            b: Points of shape (..., *point_shape), which broadcast against `a`.

        Returns:
            Squared distances of shape (...).
        """
        vectors = sure_log(self, a, b)
        squares = self.unchecked.inner_product(vectors, vectors, b)
        # A log that is all rounding need not be tangent, and its square may then be negative.
        return squares - constant(squares).clip(None, 0) if is_tensor(squares) else np.asarray(np.maximum(squares, 0))

    @checked
    def pairwise_dist(self, X: Array, Y: Array | None = None) -> Array:
        """The distance matrix between two sets of points, or within one.

        Args:
            X: Points of shape (n, *point_shape).
            Y: Points of shape (m, *point_shape). With None, the distances are those within `X`.

        Returns:
            Distances of shape (n, m). Without `Y` they are symmetric, with a zero diagonal.
        """
        return pairwise_by_blocks(self.unchecked.squared_dist, X, Y)

    @checked
    def geodesic(self, a: Array, b: Array, t: Array) -> Array:
        """Interpolate along the shortest geodesic between two points. For rotations and directions this is slerp.

        Args:
            a: The points at t = 0, of shape (..., *point_shape).
            b: The points at t = 1, of shape (..., *point_shape).
            t: Times, whose axes broadcast with the leading axes of the points. Those outside [0, 1] extrapolate.

        Returns:
            Points of shape (..., *point_shape).

        Examples:
            >>> from geodesica.manifolds import SPD
            >>> from geodesica.metrics import LogEuclidean
            >>> metric = LogEuclidean(SPD(1))
            >>> metric.geodesic([[1]], [[100]], [0, 0.5, 1]).ravel().round(6).tolist()
            [1.0, 10.0, 100.0]
        """
        return safe_exp(self, per_item(t, self.manifold.point_shape) * sure_log(self, b, a), a)

    @checked
    def chart(self, base_point: Array) -> Chart:
        """Normal coordinates: the tangent space at `base_point`, with an orthonormal basis.

        Args:
            base_point: Points of shape (..., *point_shape).

        Returns:
            A `Chart`, whose `to_coords` turns points into feature vectors and whose `from_coords` turns them back.
        """
        return Chart(self, base_point, validate=False)

    def working_chart(self, base_point: Array) -> WorkingChart:
        """The chart that means, medians and filters iterate in. By default it is `chart`, if that has closed forms.

        Args:
            base_point: One valid point, or B of them of shape (B, *point_shape). By default, several are passed on to
                `chart` only if its result has its own `moments`.

        Returns:
            A `WorkingChart` there.
        """
        bases = base_point.reshape(-1, *self.manifold.point_shape)
        if type(self).chart is not RiemannianMetric.chart and not (chart := self.unchecked.chart(bases[0])).needs_basis:
            if len(bases) == 1:
                return chart
            if type(chart).moments is not Chart.moments:
                return self.unchecked.chart(base_point)
        return AmbientChart(self, bases[0] if len(bases) == 1 else base_point)

    def volume_density(self, tangent_vec: ArrayLike, base_point: ArrayLike) -> Array:
        """The factor by which the exponential map changes volumes: its Jacobian determinant.

        Args:
            tangent_vec: Tangent vectors at the base point, of shape (..., *point_shape).
            base_point: Points of shape (..., *point_shape).

        Returns:
            Factors of shape (...). They are 1 in flat space, and less under positive curvature.
        """
        chart = self.chart(base_point)
        return chart.volume_density(chart.from_tangent(tangent_vec))

    @checked
    def log_volume_element(self, points: Array) -> Array:
        """The logarithm of the Riemannian volume per unit of plain Euclidean volume of the points' entries.

        Adding it to a log density puts that on a scale which all metrics on the manifold share.

        Args:
            points: Points of shape (..., *point_shape).

        Returns:
            Logarithms of shape (...).
        """
        require_room_for_basis(self.manifold, "give the metric a log_volume_element")
        basis = self.manifold.unchecked.tangent_basis(points)
        entries = real_rows(basis, self.manifold.point_shape)
        own, plain = np.linalg.slogdet(gram_matrix(self, basis, points)), np.linalg.slogdet(entries @ entries.mT)
        return 0.5 * (own.logabsdet - plain.logabsdet)

    @checked
    def parallel_transport(self, v: Array, base_point: Array, end_point: Array) -> Array:
        """Parallel transport of tangent vectors along the shortest geodesic. By default it uses the pole ladder.

        Args:
            v: Tangent vectors at `base_point`, of shape (..., *point_shape).
            base_point: Points of shape (..., *point_shape).
            end_point: The destinations, points of shape (..., *point_shape).

        Returns:
            Tangent vectors at `end_point`, of shape (..., *point_shape), with the same lengths and angles.
        """
        return ladder_transport(self, v, base_point, end_point)

    @checked
    def translate(self, points: Array, base_point: Array, end_point: Array) -> Array:
        """Recentre points by parallel transport of their log maps, as in domain adaptation.

        Args:
            points: Points of shape (..., *point_shape).
            base_point: The old centre, of shape (..., *point_shape).
            end_point: The new centre, of shape (..., *point_shape).

        Returns:
            Points of shape (..., *point_shape), which lie about `end_point` as they did about `base_point`.
        """
        carried = self.unchecked.parallel_transport(sure_log(self, points, base_point), base_point, end_point)
        return safe_exp(self, carried, end_point)

    @checked
    def curvature(self, u: Array, v: Array, w: Array, base_point: Array) -> Array:
        """The Riemann curvature tensor R(u, v)w. On the unit sphere it is ⟨v, w⟩u − ⟨u, w⟩v.

        Args:
            u: Tangent vectors at `base_point`, of shape (..., *point_shape).
            v: Tangent vectors at `base_point`, of shape (..., *point_shape).
            w: Tangent vectors at `base_point`, of shape (..., *point_shape).
            base_point: Points of shape (..., *point_shape).

        Returns:
            Tangent vectors of shape (..., *point_shape).
        """
        return curvature_from_geodesics(self, u, v, w, base_point)

    @checked
    def sectional_curvature(self, u: Array, v: Array, base_point: Array) -> Array:
        """The sectional curvature of the plane that two tangent vectors span. It is 1 on the unit sphere.

        Args:
            u: Tangent vectors at `base_point`, of shape (..., *point_shape).
            v: Tangent vectors of the same shape, not parallel to `u`.
            base_point: Points of shape (..., *point_shape).

        Returns:
            Curvatures of shape (...).
        """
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
        """The Ricci curvature Ric(u, v), which is the trace of w ↦ R(w, u)v.

        Args:
            u: Tangent vectors at `base_point`, of shape (..., *point_shape).
            v: Tangent vectors at `base_point`, of shape (..., *point_shape).
            base_point: Points of shape (..., *point_shape).

        Returns:
            Values of shape (...).
        """
        frame, bare = orthonormal_frame(self, base_point, u, v), self.unchecked
        return bare.inner_product(bare.curvature(frame, u, v, base_point), frame, base_point).sum(axis=0)

    @checked
    def scalar_curvature(self, base_point: Array) -> Array:
        """The scalar curvature, which is the trace of the Ricci curvature.

        Args:
            base_point: Points of shape (..., *point_shape).

        Returns:
            Curvatures of shape (...).
        """
        frame = orthonormal_frame(self, base_point)
        return self.unchecked.ricci(frame, frame, base_point).sum(axis=0)

    def moving_frame(self, base_point: Array) -> MovingFrame:
        """The retraction and vector transport that `optimize.minimize` uses.

        Args:
            base_point: A valid point, or a stack of them that move together.

        Returns:
            A `MovingFrame` there.
        """
        return ambient_frame(self, base_point, RiemannianMetric.riemannian_gradient)

    @checked
    def riemannian_gradient(self, gradient: Array, base_point: Array) -> Array:
        """Convert the Euclidean gradient of a function to its Riemannian gradient.

        Args:
            gradient: The derivatives of the function by the entries of the point, of shape (..., *point_shape).
            base_point: Points of shape (..., *point_shape).

        Returns:
            The tangent vectors u for which `inner_product(u, v, base_point)` is Σ gradient·v at every tangent v.
        """
        return general_gradient(self, gradient, base_point)

    def resolution(self, points: Array) -> Array:
        """Estimate how far the rounding of their entries moves points. Nothing finer can be measured there.

        Args:
            points: Points of shape (..., *point_shape).

        Returns:
            Distances of shape (...).
        """
        shape = tuple(self.manifold.point_shape)
        points = self.manifold.as_array(points, "points", shape)
        errors = _rounding_errors(shape).reshape(-1, *(1,) * (points.ndim - len(shape)), *shape)
        squares = 0.0
        for some in spans(len(errors), 100_000 // max(points.size, 1)):
            moves = self.manifold.unchecked.to_tangent(points * errors[some], points)
            squares += abs(self.inner_product(moves, moves, points)).sum(axis=0)
        return np.sqrt(squares / len(errors))

    def mean(self, points: ArrayLike, weights: ArrayLike | None = None) -> Array:
        """The Fréchet mean (Karcher mean, or barycenter), which minimises the weighted sum of squared distances.

        A `ConvergenceWarning` says if it was not reached. PyTorch tensors are differentiated at the optimum.

        Args:
            points: N samples of shape (N, *point_shape), or (N, ..., *point_shape) for many means at once.
            weights: Weights of shape (N,) or (N, ...), which are not negative and need not sum to 1. With None they are
                equal.

        Returns:
            The mean along axis 0, of shape (..., *point_shape).

        Examples:
            >>> from geodesica.manifolds import SPD
            >>> from geodesica.metrics import LogEuclidean
            >>> LogEuclidean(SPD(1)).mean([[[1]], [[16]]], weights=[3, 1]).round(6).tolist()
            [[2.0]]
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
        """Compute `mean`, with the Fréchet variance and an account of the search.

        If a subclass has a `mean` of its own, the search starts from that answer and only has to confirm it.

        Args:
            points: N samples of shape (N, *point_shape), or (N, ..., *point_shape) for many means at once.
            weights: Weights of shape (N,) or (N, ...). With None they are equal.
            init: Where the search starts, of the shape of the mean. With None, `initial_mean` chooses.
            tol: The search ends when the gradient is at most this times the RMS distance from the mean, or is down to
                rounding.
            max_iter: The most passes over the samples.

        Returns:
            A `MeanResult`, with one entry for each mean in every field.
        """
        kind = type(self)
        singly = kind.working_chart is RiemannianMetric.working_chart and kind.chart is not RiemannianMetric.chart
        return find_means(self, points, weights, init, tol, max_iter, singly)

    def initial_mean(self, points: Array, weights: Array) -> Array:
        """Choose where the search for B means starts.

        By default it is the projected average of the entries or, where that is no point, the heaviest sample.

        Args:
            points: Valid samples of shape (N, B, *point_shape). Axes of length 1 broadcast.
            weights: Weights of shape (N, B), whose columns sum to 1. Axes of length 1 broadcast.

        Returns:
            Valid points of shape (B, *point_shape).
        """
        try:
            averages = self.manifold.projection(weighted_sum(points, weights))
        except ValueError:
            return heaviest(points, weights)
        if all_true(usable := self.manifold.belongs(averages)):
            return averages
        return np.where(per_item(usable, self.manifold.point_shape), averages, heaviest(points, weights))

    def mean_from_sums(self, total: Callable[..., tuple[Array, ...]]) -> Array | None:
        """For out-of-core data, find from sums over the chunks a start that leads to the global mean.

        Args:
            total: `total(statistic)` takes one pass, and adds up the arrays that `statistic(points, weights)` returns
                as a tuple for each chunk.

        Returns:
            One point, or by default None. The search then starts from the mean of a subsample, and may try other
                starts.
        """
        return None

    def is_global_mean(self, points: Array, weights: Array, found: MeanResult, reach: Array) -> Array:
        """Tell whether each of B local minima of the variance is the global one.

        By default the declared bounds decide or, failing that, a few geodesics.

        Args:
            points: Valid samples of shape (N, B, *point_shape). Axes of length 1 broadcast.
            weights: Weights of shape (N, B), whose columns sum to 1. Axes of length 1 broadcast.
            found: The local minima.
            reach: The distance from each to its farthest sample, of shape (B,). It is infinite where it is not known.

        Returns:
            Booleans of shape (B,). Where one is false, other starts are tried.
        """
        if self.injectivity_radius == np.inf or self.has_numerical_geodesics:
            return np.ones(len(reach), bool)
        return is_only_basin(self, points, weights, found.mean, found.variance, reach)
