"""Symmetric positive-definite matrices."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodesica._arrays import zeros
from geodesica._formulas import spectral
from geodesica._formulas.matrices import symmetric_part, unpack
from geodesica._typing import Array
from geodesica.manifolds.arrays import as_finite, positive_integer
from geodesica.manifolds.base import Manifold, require_room_for_basis
from geodesica.manifolds.checking import checked

_EPS = float(np.finfo(float).eps)


def rank_margin(dtype: np.dtype[Any], n: int) -> float:
    """The eigenvalue of a correlation matrix below which it cannot be told from zero, at the input's precision."""
    if dtype.itemsize < 8 and dtype.kind == "f":
        return 2 * float(np.finfo(dtype).eps)
    return max(1e-13, 16 * n * _EPS)


def correlation_eigenvalues(matrices: Array) -> Array:
    """Eigenvalues after scaling rows and columns to a diagonal of size 1, so that no row's unit matters."""
    scale = np.sqrt(abs(np.diagonal(matrices, axis1=-2, axis2=-1)))
    scale = np.where(scale > 0, scale, 1.0)
    return np.linalg.eigvalsh(symmetric_part(matrices) / scale[..., None] / scale[..., None, :])


class SPD(Manifold):
    """Symmetric positive-definite (SPD) matrices, such as covariance matrices and diffusion tensors.

    Tangent vectors are symmetric matrices. Symmetry and rank are judged on the correlation matrix, so the answer does
    not depend on the unit of any row. Its metrics are `AffineInvariant`, `LogEuclidean`, `LogCholesky`,
    `BuresWasserstein` and `Euclidean`.

    Args:
        n: The size of the matrices. Points have shape (n, n), and the dimension is n(n + 1)/2.

    Examples:
        >>> from geodesica.manifolds import SPD
        >>> SPD(2).belongs([[[2, 1], [1, 2]], [[1, 2], [2, 1]]]).tolist()
        [True, False]
        >>> SPD(3).random_point(100, random_state=0).shape
        (100, 3, 3)
    """

    tolerance = 1e-5
    may_have_holes = False

    def __init__(self, n: int) -> None:
        self.n = positive_integer(n, "n")
        self.dim = self.n * (self.n + 1) // 2
        self.point_shape = (self.n, self.n)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.n})"

    def projection(self, array: ArrayLike) -> Array:
        """Symmetrise. In a matrix that is still not positive definite, raise eigenvalues to 1e-10 of the largest."""
        matrices = symmetric_part(as_finite(array, "array", self.point_shape))
        outside = np.isinf(spectral.asymmetry(matrices, rank_margin(matrices.dtype, self.n)))
        values, vectors = np.linalg.eigh(matrices[outside])
        floor = np.maximum(1e-10 * abs(values).max(axis=-1, keepdims=True), 1e-150)
        matrices[outside] = symmetric_part((vectors * np.maximum(values, floor)[..., None, :]) @ vectors.mT)
        return matrices

    @checked
    def tangent_basis(self, base_point: Array) -> Array:
        """The upper triangle row by row, orthonormal for the Frobenius product."""
        require_room_for_basis(self)
        return np.broadcast_to(unpack(np.eye(self.dim)), (*base_point.shape[:-2], self.dim, *self.point_shape))

    @checked
    def random_point(self, n_samples: int = 1, random_state: Any = None) -> Array:
        return spectral.white_exp(unpack(random_state.normal(scale=self.n**-0.5, size=(n_samples, self.dim))))

    def defect(self, array: Array, dtype: np.dtype[Any]) -> Array:
        return spectral.asymmetry(array, rank_margin(dtype, self.n))

    def snap(self, points: Array, rounded: Array) -> Array:
        tidy = np.add(points, points.mT, order="C")
        tidy *= 0.5
        return tidy

    def smooth_projection(self, points: Array) -> Array:
        return symmetric_part(points)

    def diagnose(self, point: Array) -> str:
        scale = np.sqrt(abs(point.diagonal()))
        if not scale.any() and point.any():
            return (
                "is not positive definite: its diagonal is zero, as connectivity toolboxes save it. If it holds "
                "correlations, put ones there. If it holds Fisher's z, take tanh first."
            )
        skew = abs(point - point.T) - self.tolerance * np.outer(scale, scale)
        if skew.max() > 0:
            i, j = divmod(int(skew.argmax()), self.n)
            return (
                f"is not symmetric: entry ({i}, {j}) is {point[i, j]:.6g} and entry ({j}, {i}) is {point[j, i]:.6g}. "
                "Check the order of the axes, or average the matrix with its transpose."
            )
        values = correlation_eigenvalues(point)
        if values[0] < -1e-5:
            return (
                f"is not positive definite: it has the negative eigenvalue {np.linalg.eigvalsh(point)[0]:.3g}. "
                "Leave it out, or replace it by manifold.projection(point)."
            )
        if values[0] > 1e-5:
            return super().diagnose(point)
        rank = int((values > 4 * max(abs(values[0]), rank_margin(point.dtype, self.n))).sum())
        if rank == 0:
            return "is not positive definite: it is zero (rank 0). Leave it out."
        return (
            f"is not positive definite: it has rank {rank} of {self.n}. Shrink the matrices with "
            "geodesica.manifolds.shrink or, if all lack the same directions (as after an average reference), "
            "project them onto their common range with geodesica.manifolds.project_onto_range."
        )

    @checked
    def to_tangent(self, array: Array, base_point: Array) -> Array:
        parts = symmetric_part(array)
        return (
            parts if base_point.ndim == 2 or base_point.shape == parts.shape else parts + zeros(base_point.shape, parts)
        )

    def tangent_defect(self, vectors: Array, base_point: Array) -> Array:
        return np.zeros(()) if np.array_equal(vectors, vectors.mT) else super().tangent_defect(vectors, base_point)
