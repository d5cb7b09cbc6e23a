"""Hermitian positive-definite matrices."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodesica._arrays import zeros
from geodesica._formulas import spectral
from geodesica._formulas.hermitian import asymmetry, doubled, halved, hermitian_part, unpack_doubled
from geodesica._typing import Array
from geodesica.manifolds.arrays import as_finite, positive_integer
from geodesica.manifolds.base import Manifold, require_room_for_basis
from geodesica.manifolds.checking import checked
from geodesica.manifolds.spd import SPD, correlation_eigenvalues, rank_margin


class HPD(Manifold):
    """Complex Hermitian positive-definite matrices: cross-spectra, and the covariances of radar signals.

    Tangent vectors are Hermitian, and have n² real dimensions. As on `SPD`, the unit of a row does not matter. Its
    metrics are `AffineInvariant` and `LogEuclidean`.

    Args:
        n: The number of channels. Points have shape (n, n).
    """

    tolerance = SPD.tolerance
    may_have_holes, is_complex = False, True

    def __init__(self, n: int) -> None:
        self.n = positive_integer(n, "n")
        self.dim = self.n**2
        self.point_shape = (self.n, self.n)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.n})"

    def projection(self, array: ArrayLike) -> Array:
        """The Hermitian part, with eigenvalues raised as by `SPD.projection`."""
        return halved(SPD(2 * self.n).projection(doubled(as_finite(array, "array", self.point_shape, self.as_array))))

    @checked
    def to_tangent(self, array: Array, base_point: Array) -> Array:
        """The Hermitian part."""
        return hermitian_part(array) + zeros(base_point.shape, array)

    @checked
    def tangent_basis(self, base_point: Array) -> Array:
        """That of `SPD`, then the imaginary parts below the diagonal, row by row."""
        require_room_for_basis(self)
        basis = halved(unpack_doubled(np.eye(self.dim)))
        return np.broadcast_to(basis, (*base_point.shape[:-2], *basis.shape))

    @checked
    def random_point(self, n_samples: int = 1, random_state: Any = None) -> Array:
        logs = unpack_doubled(random_state.normal(scale=self.n**-0.5, size=(n_samples, self.dim)))
        return halved(spectral.expm(logs))

    def defect(self, array: Array, dtype: np.dtype[Any]) -> Array:
        return asymmetry(array, rank_margin(_real_type(dtype), self.n))

    def snap(self, points: Array, rounded: Array) -> Array:
        return hermitian_part(points)

    def smooth_projection(self, points: Array) -> Array:
        return hermitian_part(points)

    def diagnose(self, point: Array) -> str:
        scale = np.sqrt(abs(point.diagonal()))
        skew = np.maximum(abs(point.real - point.real.T), abs(point.imag + point.imag.T))
        if (skew := skew - self.tolerance * np.outer(scale, scale)).max() > 0:
            i, j = divmod(int(skew.argmax()), self.n)
            return (
                f"is not Hermitian: entry ({i}, {j}) is {point[i, j]:.6g}, which is not the conjugate of entry "
                f"({j}, {i}), {point[j, i]:.6g}. Form a covariance as Z @ Z.conj().T, and fill both triangles."
            )
        values = correlation_eigenvalues(doubled(point))[::2]
        if values[0] < -1e-5:
            return (
                f"is not positive definite: it has the negative eigenvalue {np.linalg.eigvalsh(point)[0]:.3g}. "
                "Leave it out, or replace it by manifold.projection(point)."
            )
        rank = min(int((values > 4 * max(abs(values[0]), 1e-13)).sum()), self.n - 1)
        return (
            f"is not positive definite: it has rank {rank} of {self.n}. Average over more windows or frequencies, "
            "leave out a channel after an average reference, or add a small share of its diagonal."
        )

    def tangent_defect(self, vectors: Array, base_point: Array) -> Array:
        is_exact = np.array_equal(vectors, vectors.conj().mT)
        return np.zeros(()) if is_exact else super().tangent_defect(vectors, base_point)


def _real_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype
