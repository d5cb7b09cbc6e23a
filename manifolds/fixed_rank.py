"""Positive semi-definite matrices of one rank."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodesica._arrays import constant, namespace
from geodesica._formulas.low_rank import factor, square
from geodesica._formulas.matrices import first_order, symmetric_part
from geodesica._typing import Array
from geodesica.manifolds.arrays import as_finite, positive_integer
from geodesica.manifolds.base import Manifold
from geodesica.manifolds.checking import checked
from geodesica.manifolds.spd import SPD, rank_margin


class FixedRankPSD(Manifold):
    """Symmetric positive semi-definite (PSD) matrices of one exact rank, whose ranges may differ.

    Such are the low-rank covariances of a few time points or factors. Rank is judged against the largest variance, so
    the rows should share a unit. A tangent vector is symmetric, and zero between any two vectors of the base point's
    kernel. Its metric is `BuresWasserstein`.

    Args:
        n: The size of the matrices. Points have shape (n, n).
        rank: Their rank, from 1 to n.
    """

    tolerance = SPD.tolerance

    def __init__(self, n: int, rank: int) -> None:
        self.n, self.rank = positive_integer(n, "n"), positive_integer(rank, "rank")
        if self.rank > self.n:
            raise ValueError(f"rank must be at most n, which is {self.n}, not {self.rank}.")
        self.dim = self.n * self.rank - self.rank * (self.rank - 1) // 2
        self.point_shape = (self.n, self.n)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.n}, {self.rank})"

    def projection(self, array: ArrayLike) -> Array:
        """Keep the `rank` largest eigenvalues of the symmetric part, and raise them to 1e-10 of the largest."""
        return self._truncated(as_finite(array, "array", self.point_shape), 1e-10)

    def _truncated(self, matrices: Array, floor: float) -> Array:
        values, vectors = np.linalg.eigh(symmetric_part(matrices))
        least = np.maximum(floor * abs(values).max(axis=-1, keepdims=True), 1e-150)
        return square(vectors[..., -self.rank :] * np.sqrt(np.maximum(values[..., -self.rank :], least))[..., None, :])

    @checked
    def to_tangent(self, array: Array, base_point: Array) -> Array:
        """The symmetric part, less its block on the kernel."""
        axes = namespace(base_point).linalg.qr(factor(base_point, self.rank))[0]
        images = symmetric_part(array) @ axes
        return symmetric_part((2 * images - axes @ (axes.mT @ images)) @ axes.mT)

    @checked
    def random_point(self, n_samples: int = 1, random_state: Any = None) -> Array:
        """Factors scattered about the first axes."""
        noise = random_state.normal(scale=0.4 / math.sqrt(self.n), size=(n_samples, self.n, self.rank))
        return square(np.eye(self.n, self.rank) + noise)

    def defect(self, array: Array, dtype: np.dtype[Any]) -> Array:
        xp, factors = namespace(array), factor(array, self.rank)
        with np.errstate(all="ignore"):
            size, pivot = xp.amax(array.diagonal(0, -2, -1), -1), xp.amax(factors[..., -1] ** 2, -1)
            rest = xp.amax(abs(array - factors @ factors.mT), (-2, -1))
            # The last direction must stand clear of rounding, and of what is left over.
            return xp.where((pivot > rank_margin(dtype, self.n) * size) & (pivot > 30 * rest), rest / size, math.inf)

    def snap(self, points: Array, rounded: Array) -> Array:
        tidy = points.copy()
        tidy[rounded] = self._truncated(points[rounded], 0.0)
        return tidy

    def smooth_projection(self, points: Array) -> Array:
        """X·U·(UᵀXU)⁻¹·Uᵀ·X, for a basis U of the range."""
        xp, fixed = namespace(points), symmetric_part(constant(points))
        axes = xp.linalg.qr(fixed @ xp.linalg.qr(factor(fixed, self.rank))[0])[0]
        images = fixed @ axes
        value = symmetric_part(images @ xp.linalg.solve(axes.mT @ images, images.mT))
        return first_order(value, self.unchecked.to_tangent(points, value))

    def diagnose(self, point: Array) -> str:
        if (skew := abs(point - point.T)).max() > self.tolerance * abs(point).max():
            i, j = divmod(int(skew.argmax()), self.n)
            return (
                f"is not symmetric: entry ({i}, {j}) is {point[i, j]:.6g} and entry ({j}, {i}) is {point[j, i]:.6g}. "
                "Check the order of the axes, or average the matrix with its transpose."
            )
        values = np.linalg.eigvalsh(point)[::-1]
        if values[-1] < -self.tolerance * abs(values).max():
            return (
                f"is not positive semi-definite: it has the negative eigenvalue {values[-1]:.3g}. "
                "Leave it out, or replace it by manifold.projection(point)."
            )
        rank = int((values > max(-4 * values[-1], rank_margin(point.dtype, self.n) * values[0])).sum())
        if rank > self.rank and values[self.rank] > 1e-7 * values[0]:
            return (
                f"has rank {rank}, not {self.rank}. Keep its {self.rank} largest eigenvalues with "
                "manifold.projection(point), or choose a higher rank."
            )
        rank = min(int((values > self.tolerance * values[0]).sum()), self.rank - 1)
        return f"has rank {rank}, not {self.rank}, as far as rounding shows. Leave it out, or choose a lower rank."
