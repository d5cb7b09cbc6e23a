"""Amari's α-connections on a family of probability distributions."""

import math
import numbers
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.linalg.packing import symmetric_part
from geodesica._typing import Array
from geodesica.manifolds import Manifold, checked
from geodesica.manifolds.value import Value
from geodesica.metrics.information.fisher_rao import FisherRao
from geodesica.metrics.numerical.rows import row_by_row
from geodesica.metrics.spd.affine_invariant import AffineInvariant


class AlphaConnection(Value):
    """Amari's α-connection: the Levi-Civita connection minus α/2 times the skewness tensor.

    In an exponential family, its curvature is (1 − α²) times that of the metric.

    Args:
        metric: A `FisherRao`, or an `AffineInvariant`, whose points are the covariances of zero-mean normal
            distributions.
        alpha: 1 for the exponential connection, 0 for Levi-Civita's, −1 for the mixture connection, or any other
            number.

    References:
        Amari (1985). Differential-Geometrical Methods in Statistics. Springer.

    Examples:
        >>> from geodesica.manifolds import SPD
        >>> from geodesica.metrics import AffineInvariant, AlphaConnection
        >>> exponential = AlphaConnection(AffineInvariant(SPD(1)), alpha=1)
        >>> exponential.christoffels([[4]]).ravel().tolist()  # −2/σ²
        [-0.5]
    """

    metric: FisherRao | AffineInvariant
    alpha: float

    def __init__(self, metric: FisherRao | AffineInvariant, alpha: float) -> None:
        if not isinstance(metric, FisherRao | AffineInvariant):
            raise ValueError(f"AlphaConnection needs a FisherRao or an AffineInvariant metric, not {metric!r}.")
        if not isinstance(alpha, numbers.Real) or not math.isfinite(alpha):
            raise ValueError(f"alpha must be a finite number, not {alpha!r}.")
        self.metric, self.alpha = metric, float(alpha)

    @property
    def _space(self) -> Manifold:
        return self.metric.manifold

    def christoffels(self, base_point: ArrayLike) -> Array:
        """The Christoffel symbols Γᵏᵢⱼ. The coordinates of a matrix are its upper triangle, row by row.

        Args:
            base_point: Points of shape (..., *point_shape).

        Returns:
            Symbols of shape (..., dim, dim, dim), with the axes (k, i, j).
        """
        if isinstance(self.metric, FisherRao):
            base, _ = self.metric._checked(base_point, "base_point")
            return row_by_row(partial(self.metric._connection, alpha=self.alpha, strict=True), base)
        base = self.metric.manifold.validate(base_point, "base_point")
        rows, columns = np.triu_indices(base.shape[-1])
        axes = np.zeros((len(rows), *base.shape[-2:]))
        axes[range(len(rows)), rows, columns] = axes[range(len(rows)), columns, rows] = 1
        symbols = self._on_matrices(axes[:, None], axes, base[..., None, None, :, :])
        return np.moveaxis(symbols[..., rows, columns], -1, -3)

    @checked
    def covariant_derivative(self, u: Array, v: Array, base_point: Array) -> Array:
        """The covariant derivative ∇ᵤv of a field v with constant entries, which is Γᵏᵢⱼuⁱvʲ.

        For any other field, add its derivative along u.

        Args:
            u: Tangent vectors at `base_point`, of shape (..., *point_shape).
            v: Tangent vectors at `base_point`, of shape (..., *point_shape).
            base_point: Points of shape (..., *point_shape).

        Returns:
            Tangent vectors of shape (..., *point_shape).
        """
        if isinstance(self.metric, FisherRao):
            return np.einsum("...kij,...i,...j->...k", self.christoffels(base_point), u, v)
        return self._on_matrices(u, v, base_point)

    @checked
    def curvature(self, u: Array, v: Array, w: Array, base_point: Array) -> Array:
        """The curvature tensor R(u, v)w of the connection, with the sign of `RiemannianMetric.curvature`.

        Args:
            u: Tangent vectors at `base_point`, of shape (..., *point_shape).
            v: Tangent vectors at `base_point`, of shape (..., *point_shape).
            w: Tangent vectors at `base_point`, of shape (..., *point_shape).
            base_point: Points of shape (..., *point_shape).

        Returns:
            Tangent vectors of shape (..., *point_shape).
        """
        if not isinstance(self.metric, FisherRao):
            return (1 - self.alpha**2) * self.metric.unchecked.curvature(u, v, w, base_point)
        base, _ = self.metric._checked(base_point, "base_point")
        tensor = row_by_row(partial(self.metric._gauss_tensor, alpha=self.alpha), base)
        return np.einsum("...lijk,...i,...j,...k->...l", tensor, u, v, w)

    def _on_matrices(self, u: Array, v: Array, base: Array) -> Array:
        """−½(1 + α)(UΣ⁻¹V + VΣ⁻¹U)."""
        return -(1 + self.alpha) * symmetric_part(u @ np.linalg.solve(base, v))
