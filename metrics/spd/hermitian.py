"""Two metrics on Hermitian matrices. Their formulas are those of the real matrices of twice the size."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from geodesica._arrays import is_tensor
from geodesica._formulas import hermitian, spectral
from geodesica._formulas.eigenframe import Eigenframe, exp_gain, log_exp_gain, log_gain
from geodesica._formulas.hermitian import doubled, halved, hermitian_part, pack_hermitian, turned, unpack_doubled
from geodesica._formulas.matrices import pack, polar_factor, unpack
from geodesica._kernels.linalg.sums import weighted_sum
from geodesica._typing import Array
from geodesica.manifolds import HPD, SPD, checked
from geodesica.manifolds.arrays import from_real_rows, positive_number, real_rows
from geodesica.manifolds.checking import bare_form
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.flat_pullback import FlatChart, FlatPullback
from geodesica.metrics.core.isometric import ImageChart, IsometricMetric
from geodesica.metrics.core.means.search import MeanResult
from geodesica.metrics.core.pairwise import NEAR, pairwise_by_rows
from geodesica.metrics.core.working_chart import WorkingChart
from geodesica.metrics.spd.affine_invariant import AffineInvariant


class HermitianAffineInvariant(IsometricMetric):
    """The affine-invariant metric on Hermitian matrices, which `AffineInvariant(HPD(n))` gives.

    ⟨U, V⟩ = scale·tr(Σ⁻¹UΣ⁻¹V) at Σ. Distances do not change under Σ ↦ AΣAᴴ or Σ ↦ Σ⁻¹.

    Args:
        spd: `HPD(n)`.
        scale: A factor on squared distances. With 1 it is the Fisher metric of circular complex normal distributions.

    References:
        Bhatia (2009). Positive Definite Matrices. Princeton University Press.

    Examples:
        >>> import numpy as np
        >>> from geodesica.manifolds import HPD
        >>> from geodesica.metrics import AffineInvariant
        >>> spectrum = np.array([[2, 1j], [-1j, 2]])
        >>> mean = AffineInvariant(HPD(2)).mean([spectrum, np.linalg.inv(spectrum)])
        >>> bool(np.allclose(mean, np.eye(2)))
        True
    """

    keeps_geometry = True

    def __init__(self, spd: HPD, scale: float = 1) -> None:
        super().__init__(self.require(spd, HPD, "HPD(n)"))
        self.scale = positive_number(scale, "scale")
        self.metric = AffineInvariant(SPD(2 * spd.n), self.scale / 2)  # each eigenvalue comes twice there

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.manifold!r}, scale={self.scale})"

    @property
    def curvature_bounds(self) -> tuple[float, float]:  # type: ignore[override]
        """From −1/(2·scale) to 0."""
        return -0.5 / self.scale, 0.0

    def to_image(self, points: Array) -> Array:
        """[[A, −B], [B, A]] for A + iB."""
        return doubled(points)

    def from_image(self, images: Array) -> Array:
        """A + iB."""
        return halved(images)

    def push(self, vectors: Array, base_point: Array) -> Array:
        """As for points."""
        return doubled(vectors)

    def pull(self, vectors: Array, base_point: Array) -> Array:
        """As for points."""
        return halved(vectors)

    @checked
    def log(self, point: Array, base_point: Array) -> Array:
        """Σ^½·log(Σ^-½·point·Σ^-½)·Σ^½."""
        return hermitian.log_map(point, base_point)

    @checked
    def squared_dist(self, a: Array, b: Array) -> Array:
        """scale·Σ log²λ over the eigenvalues of a⁻¹b."""
        return self.scale * hermitian.squared_distance(a, b)

    @checked
    def pairwise_dist(self, X: Array, Y: Array | None = None) -> Array:
        """Each row factors its matrix once."""
        return pairwise_by_rows(self.unchecked.squared_dist, X, Y)

    def working_chart(self, base_point: Array) -> WorkingChart:
        """Rows are the entries of the logarithm, once the Cholesky factor has whitened it."""
        return _CholeskyChart(self, base_point)

    def initial_mean(self, points: Array, weights: Array) -> Array:
        """The average, scaled to the determinant that the mean is known to have."""
        averages = hermitian_part(weighted_sum(points, weights))
        excess = _log_det(averages) - (weights * _log_det(points)).sum(axis=0)
        return averages * np.exp(-excess / points.shape[-1])[:, None, None]

    def is_global_mean(self, points: Array, weights: Array, found: MeanResult, reach: Array) -> Array:
        """Always: there is no other minimum."""
        return np.ones(len(reach), bool)

    @checked
    def chart(self, base_point: Array) -> Chart:
        """Coordinates are those of √scale·log(Σ^-½·X·Σ^-½) along `tangent_basis`."""
        return _RootChart(self, base_point, validate=False)

    @checked
    def riemannian_gradient(self, gradient: Array, base_point: Array) -> Array:
        """Σ·G·Σ/scale. As in PyTorch, G holds the derivatives by the real parts, plus i times the others."""
        return hermitian_part(base_point @ gradient @ base_point) / self.scale

    @checked
    def log_volume_element(self, points: Array) -> Array:
        """−n·log det, plus a constant for the scale."""
        return 0.5 * self.manifold.dim * math.log(self.scale) - points.shape[-1] * _log_det(points)

    @checked
    def ricci(self, u: Array, v: Array, base_point: Array) -> Array:
        """−½(n·tr uv − tr u·tr v), once whitened."""
        return 0.5 * self.metric.unchecked.ricci(doubled(u), doubled(v), doubled(base_point))

    @checked
    def scalar_curvature(self, base_point: Array) -> Array:
        """−n(n² − 1)/(2·scale)."""
        n = base_point.shape[-1]
        return np.full(base_point.shape[:-2], -n * (n * n - 1) / (2 * self.scale))


def _log_det(points: Array) -> Array:
    return 2 * np.log(np.linalg.cholesky(points).diagonal(0, -2, -1).real).sum(axis=-1)


class _CholeskyChart(WorkingChart):
    has_smooth_axes = True

    def __init__(self, metric: HermitianAffineInvariant, base_point: Array) -> None:
        super().__init__(metric, base_point)
        self._unit, self._factors = math.sqrt(metric.scale), np.linalg.cholesky(base_point)
        self.rounding = 1e-15 * self._unit

    def to_coords(self, points: Array) -> Array:
        frames = np.broadcast_to(self._unit**0.5 * np.eye(points.shape[-1]), self._factors.shape)
        return real_rows(hermitian.framed_log(points, self.base_point, self._factors, frames), points.shape[-2:])

    def from_coords(self, coords: Array) -> Array:
        logs = from_real_rows(coords / self._unit, self.manifold.point_shape)
        if (np.vecdot(coords, coords) < (0.05 * self._unit) ** 2).all():  # as a search's last steps are
            term = roots = self._factors
            for k in range(1, 8):
                roots = roots + (term := term @ logs * (0.5 / k))
        else:
            values, axes = np.linalg.eigh(np.nan_to_num(logs))
            roots = self._factors @ (axes * np.exp(0.5 * values)[..., None, :]) + 0 * logs
        return hermitian_part(roots @ roots.conj().mT)


class _RootChart(ImageChart):
    metric: HermitianAffineInvariant

    @checked
    def to_coords(self, points: Array) -> Array:
        if is_tensor(points):
            return bare_form(ImageChart.to_coords)(self, points)
        factors = np.linalg.cholesky(self.base_point)
        frames = self.metric.scale**0.25 * polar_factor(factors)
        return pack_hermitian(hermitian.framed_log(points, self.base_point, factors, frames))

    def shown(self, coords: Array) -> Array:
        return math.sqrt(2) * pack_hermitian(halved(unpack(coords)))

    def hidden(self, coords: Array) -> Array:
        return pack(unpack_doubled(coords / math.sqrt(2)))

    @checked
    def log_volume_density(self, coords: Array) -> Array:
        """Each pair of eigenvalues counts twice here, and four times among the real matrices."""
        return 0.5 * self.image.unchecked.log_volume_density(self.hidden(coords))

    def hessian(self, coords: ArrayLike, weights: ArrayLike | None = None) -> Array:
        return self.shown(self.shown(super().hessian(coords, weights)).T)


class HermitianLogEuclidean(FlatPullback):
    """The log-Euclidean metric on Hermitian matrices, which `LogEuclidean(HPD(n))` gives.

    dist(A, B) = ‖log A − log B‖. It is flat and complete.

    Args:
        spd: `HPD(n)`.

    References:
        Arsigny, Fillard, Pennec and Ayache (2007). Geometric means in a novel vector space structure on symmetric
        positive-definite matrices. SIAM Journal on Matrix Analysis and Applications 29(1).

    Examples:
        >>> import numpy as np
        >>> from geodesica.manifolds import HPD
        >>> from geodesica.metrics import LogEuclidean
        >>> distance = LogEuclidean(HPD(2)).dist(np.eye(2), [[2, 1j], [-1j, 2]])  # the eigenvalues are 1 and 3
        >>> round(float(np.exp(distance)), 6)
        3.0
    """

    keeps_geometry = True

    def __init__(self, spd: HPD) -> None:
        super().__init__(self.require(spd, HPD, "HPD(n)"))

    def embed(self, points: Array) -> Array:
        """The coordinates of the matrix logarithms along `tangent_basis`."""
        return pack_hermitian(hermitian.logm(points))

    def restore(self, vectors: Array) -> Array:
        """The matrix exponentials."""
        return halved(spectral.expm(unpack_doubled(vectors)))

    @checked
    def log(self, point: Array, base_point: Array) -> Array:
        """The difference of the logarithms, scaled in the eigenbasis of the base point."""
        if is_tensor(point) or base_point.ndim > 2 or np.linalg.cond(base_point) > 1e4:
            return bare_form(FlatPullback.log)(self, point, base_point)
        values, axes = np.linalg.eigh(base_point)
        logs, unit = np.log(values), np.eye(len(values))
        gaps = hermitian.framed_log(point, unit, unit, axes.conj().T)
        gaps -= np.diag(logs)
        rows = real_rows(gaps, unit.shape)
        near = np.vecdot(rows, rows) < NEAR**2
        gaps *= exp_gain(logs[:, None], logs)
        vectors = hermitian_part(turned(axes, gaps))
        if near.any():
            vectors[near] = bare_form(FlatPullback.log)(self, point[near], base_point)
        return vectors

    @checked
    def chart(self, base_point: Array) -> FlatChart:
        """Coordinates are those of log X − log Σ along `tangent_basis`."""
        return _LogChart(self, base_point, validate=False)

    @checked
    def log_volume_element(self, points: Array) -> Array:
        """The log determinant of the differential of the matrix logarithm."""
        logs = spectral.log_spectrum(doubled(points))[0]
        return -0.25 * log_exp_gain(logs[..., :, None], logs[..., None, :]).sum(axis=(-2, -1))


class _LogChart(FlatChart):
    @cached_property
    def _frame(self) -> Eigenframe:
        return spectral.log_frame(doubled(self.base_point))

    @checked
    def to_tangent(self, coords: Array) -> Array:
        return halved(self._frame.weigh(unpack_doubled(coords), exp_gain))

    @checked
    def from_tangent(self, tangent_vec: Array) -> Array:
        return pack_hermitian(halved(self._frame.weigh(doubled(tangent_vec), log_gain)))

    def slopes(self, gradient: Array) -> Array:
        return pack_hermitian(halved(self._frame.weigh(doubled(gradient), exp_gain)))
