"""Correlation matrices of full rank."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodesica._arrays import any_true, namespace, zeros
from geodesica._formulas.correlation import correlations, diagonal, strictly_lower, with_diagonal
from geodesica._formulas.matrices import symmetric_part
from geodesica._typing import Array
from geodesica.manifolds.arrays import InvalidPointError, as_real, first_false, positive_integer
from geodesica.manifolds.base import Manifold, require_room_for_basis
from geodesica.manifolds.checking import checked
from geodesica.manifolds.spd import SPD

_HOLLOW = (
    "has zeros on its diagonal, where a correlation matrix has ones. Add np.eye(n), after np.tanh if the entries are "
    "Fisher's z."
)


class Correlation(Manifold):
    """Correlation matrices of full rank: positive definite, with ones on the diagonal.

    Tangent vectors are symmetric, with zeros on the diagonal. Its metrics are `OffLog`, `LogScaled` and
    `EuclideanCholesky`.

    Args:
        n: The number of variables, at least 2. Points have shape (n, n).

    Examples:
        >>> from geodesica.manifolds import Correlation
        >>> Correlation(2).projection([[4, 3], [3, 9]]).round(6).tolist()  # from a covariance
        [[1.0, 0.5], [0.5, 1.0]]
    """

    tolerance = SPD.tolerance
    may_have_holes = False

    def __init__(self, n: int) -> None:
        self.n = positive_integer(n, "n", 2)
        self.dim = self.n * (self.n - 1) // 2
        self.point_shape = (self.n, self.n)
        self._cone = SPD(self.n)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.n})"

    def projection(self, array: ArrayLike) -> Array:
        """The correlations of each covariance, once `SPD.projection` has made it positive definite."""
        matrices = as_real(array, "array", self.point_shape)
        if not (has_variance := diagonal(matrices).any(axis=-1)).all():
            raise InvalidPointError("array", first_false(has_variance), _HOLLOW)
        return correlations(self._cone.projection(array))

    @checked
    def to_tangent(self, array: Array, base_point: Array) -> Array:
        """The symmetric part, off the diagonal."""
        parts = with_diagonal(symmetric_part(array), 0.0)
        return parts if base_point.ndim == 2 else parts + zeros(base_point.shape, parts)

    @checked
    def tangent_basis(self, base_point: Array) -> Array:
        """The lower triangle row by row, orthonormal for the Frobenius product."""
        require_room_for_basis(self)
        lower = strictly_lower(0.5**0.5 * np.eye(self.dim))
        return np.broadcast_to(lower + lower.mT, (*base_point.shape[:-2], self.dim, *self.point_shape))

    @checked
    def random_point(self, n_samples: int = 1, random_state: Any = None) -> Array:
        return correlations(self._cone.random_point(n_samples, random_state))

    def defect(self, array: Array, dtype: np.dtype[Any]) -> Array:
        xp, gaps = namespace(array), abs(diagonal(array) - 1)
        if not any_true(~(gaps <= 1e-15)):
            return self._cone.defect(array, dtype)
        return xp.maximum(self._cone.defect(with_diagonal(array, 1.0), dtype), xp.amax(gaps, -1))

    def snap(self, points: Array, rounded: Array) -> Array:
        return self.smooth_projection(points)

    def smooth_projection(self, points: Array) -> Array:
        return with_diagonal(symmetric_part(points), 1.0)

    def diagnose(self, point: Array) -> str:
        if not point.diagonal().any():
            return _HOLLOW
        if (gaps := abs(point.diagonal() - 1)).max() > self.tolerance:
            i = int(gaps.argmax())
            return (
                f"is not a correlation matrix: entry ({i}, {i}) is {point[i, i]:.6g}, not 1. "
                "Turn a covariance into one with manifold.projection(point)."
            )
        cause, other_remedy, _ = self._cone.diagnose(with_diagonal(point, 1.0)).partition(" or, if all lack")
        return f"{cause}." if other_remedy else cause  # a projection onto the range has no unit diagonal

    def tangent_defect(self, vectors: Array, base_point: Array) -> Array:
        if np.array_equal(vectors, vectors.mT) and not diagonal(vectors).any():
            return np.zeros(())
        return super().tangent_defect(vectors, base_point)
