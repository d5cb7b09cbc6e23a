"""Orthonormal bases of tangent spaces, from any basis and the inner product."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from geodesica._arrays import like
from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array
from geodesica.manifolds.arrays import from_real_rows, real_rows
from geodesica.manifolds.base import require_room_for_basis

if TYPE_CHECKING:
    from geodesica.metrics.core.metric import RiemannianMetric


class Basis(NamedTuple):
    vectors: Array  # (..., dim, entries): orthonormal, flattened
    dual: Array  # (..., entries, dim): takes a flattened tangent vector to its coordinates


def gram_matrix(metric: "RiemannianMetric", vectors: Array, base_point: Array) -> Array:
    """Inner products (..., m, m) of the vectors (..., m, *point_shape) at base points (..., *point_shape)."""
    axis = -1 - len(metric.manifold.point_shape)
    leading = np.broadcast_shapes(vectors.shape[:axis], base_point.shape[: base_point.ndim + axis + 1])
    columns = np.moveaxis(np.broadcast_to(vectors, leading + vectors.shape[axis:]), axis, 0)
    gram = np.empty((len(columns), len(columns), *leading))
    for rows in spans(len(columns), 2_000_000 // max(columns.size, 1)):
        block = metric.unchecked.inner_product(columns[rows, None], columns[None, rows.start :], base_point)
        gram[rows, rows.start :], gram[rows.start :, rows] = block, block.swapaxes(0, 1)
    return np.moveaxis(gram, (0, 1), (-2, -1))


def row_times(rows: Array, matrix: Array) -> Array:
    matrix = like(matrix, rows)
    return rows @ matrix if matrix.ndim == 2 else (rows[..., None, :] @ matrix)[..., 0, :]


def orthonormal_basis(metric: "RiemannianMetric", base_point: Array) -> Basis:
    """`tangent_basis` times the symmetric inverse square root of its Gram matrix."""
    manifold = metric.manifold
    require_room_for_basis(manifold)
    basis = np.asarray(manifold.unchecked.tangent_basis(base_point), complex if manifold.is_complex else float)
    vectors = real_rows(basis, manifold.point_shape)
    if vectors.shape[-2:-1] != (manifold.dim,):
        raise ValueError(f"tangent_basis must have shape (..., {manifold.dim}, *point_shape), not {basis.shape}.")
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    dual = np.linalg.pinv(vectors / lengths) / lengths.mT
    for _ in range(5):  # an ill-conditioned Gram matrix is only partly undone by one round
        unflattened = from_real_rows(vectors, manifold.point_shape)
        values, axes = np.linalg.eigh(gram_matrix(metric, unflattened, base_point))
        roots = np.sqrt(np.maximum(values, 1e-14 * abs(values[..., -1:])))[..., None, :]
        if not (roots > 0).all() or (values[..., 0] < -1e-3 * values[..., -1]).any():
            break
        vectors, dual = (axes / roots) @ axes.mT @ vectors, dual @ (axes * roots) @ axes.mT
        if (values[..., 0] > 1e-3 * values[..., -1]).all():
            return Basis(vectors, dual)
    raise ValueError(
        f"The tangent basis has no orthonormal form under {metric!r}. Check that the vectors of "
        "tangent_basis are independent at this base point, and that inner_product is positive definite."
    )
