"""Two metrics on Hermitian matrices. Both work on the real matrices of twice the size that stand for them."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from geodesica._formulas import spectral
from geodesica._formulas.eigenframe import Eigenframe, exp_gain, log_exp_gain, log_gain
from geodesica._formulas.hermitian import doubled, halved, hermitian_part, pack_doubled, unpack_doubled
from geodesica._formulas.matrices import pack, unpack
from geodesica._typing import Array
from geodesica.manifolds import HPD, SPD, checked
from geodesica.manifolds.arrays import positive_number
from geodesica.metrics.core.chart import Chart
from geodesica.metrics.core.flat_pullback import FlatChart, FlatPullback
from geodesica.metrics.core.isometric import ImageChart, IsometricMetric
from geodesica.metrics.spd.affine_invariant import AffineInvariant


class HermitianAffineInvariant(IsometricMetric):
    """What `AffineInvariant(HPD(n))` gives: ⟨U, V⟩ = scale·tr(Σ⁻¹UΣ⁻¹V), unchanged by Σ ↦ AΣAᴴ or Σ ↦ Σ⁻¹.

    With `scale=1` it is the Fisher metric of circular complex normal laws.
    """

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
        return 0.5 * self.manifold.dim * math.log(self.scale) - points.shape[-1] * np.linalg.slogdet(points).logabsdet

    @checked
    def ricci(self, u: Array, v: Array, base_point: Array) -> Array:
        """−½(n·tr uv − tr u·tr v), once whitened."""
        return 0.5 * self.metric.unchecked.ricci(doubled(u), doubled(v), doubled(base_point))

    @checked
    def scalar_curvature(self, base_point: Array) -> Array:
        """−n(n² − 1)/(2·scale)."""
        n = base_point.shape[-1]
        return np.full(base_point.shape[:-2], -n * (n * n - 1) / (2 * self.scale))


class _RootChart(ImageChart):
    def shown(self, coords: Array) -> Array:
        return math.sqrt(2) * pack_doubled(unpack(coords))

    def hidden(self, coords: Array) -> Array:
        return pack(unpack_doubled(coords / math.sqrt(2)))

    @checked
    def log_volume_density(self, coords: Array) -> Array:
        """Each pair of eigenvalues counts twice here, and four times among the real matrices."""
        return 0.5 * self.image.unchecked.log_volume_density(self.hidden(coords))

    def hessian(self, coords: ArrayLike, weights: ArrayLike | None = None) -> Array:
        return self.shown(self.shown(super().hessian(coords, weights)).T)


class HermitianLogEuclidean(FlatPullback):
    """What `LogEuclidean(HPD(n))` gives: dist(A, B) = ‖log A − log B‖. It is flat and complete."""

    def __init__(self, spd: HPD) -> None:
        super().__init__(self.require(spd, HPD, "HPD(n)"))

    def embed(self, points: Array) -> Array:
        """The coordinates of the matrix logarithms along `tangent_basis`."""
        return pack_doubled(spectral.logm(doubled(points)))

    def restore(self, vectors: Array) -> Array:
        """The matrix exponentials."""
        return halved(spectral.expm(unpack_doubled(vectors)))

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
        return pack_doubled(self._frame.weigh(doubled(tangent_vec), log_gain))

    def slopes(self, gradient: Array) -> Array:
        return pack_doubled(self._frame.weigh(doubled(gradient), exp_gain))
