"""Linear algebra on stacks of symmetric matrices."""

import math
from collections.abc import Sequence

import numpy as np

from geodesica._arrays import constant, is_tensor, like, namespace
from geodesica._formulas.acceleration import Linearised, accelerated
from geodesica._kernels.linalg import packing, products
from geodesica._typing import Array


def _linearised_symmetric_part(matrices: Array) -> Linearised:
    return packing.symmetric_part(matrices), lambda gradient, _: [packing.symmetric_part(gradient)]


@accelerated(packing.symmetric_part, _linearised_symmetric_part)
def symmetric_part(matrices: Array) -> Array:
    return 0.5 * matrices + 0.5 * matrices.mT


def upper_triangle(matrices: Array) -> Array:
    """Row by row."""
    rows, columns = np.triu_indices(matrices.shape[-1])
    return matrices[..., like(rows, matrices), like(columns, matrices)]


def mirrored(entries: Array) -> Array:
    """The symmetric matrices that have this `upper_triangle`."""
    n = math.isqrt(2 * entries.shape[-1])
    places = np.zeros((n, n), int)
    places[np.triu_indices(n)] = np.arange(entries.shape[-1])
    return entries[..., like(np.maximum(places, places.T), entries)]


def _packing_weights(matrices: Array) -> Array:
    return like(np.sqrt(2 - np.eye(matrices.shape[-1])), matrices)


def _linearised_pack(matrices: Array) -> Linearised:
    return packing.pack(matrices), lambda gradient, _: [packing.unpack(gradient)]


@accelerated(packing.pack, _linearised_pack)
def pack(matrices: Array) -> Array:
    """The upper triangle, row by row, off-diagonal entries times √2."""
    return upper_triangle(symmetric_part(matrices) * _packing_weights(matrices))


def _linearised_unpack(coords: Array) -> Linearised:
    return packing.unpack(coords), lambda gradient, _: [packing.pack(packing.symmetric_part(gradient))]


@accelerated(packing.unpack, _linearised_unpack)
def unpack(coords: Array) -> Array:
    matrices = mirrored(coords)
    return matrices / _packing_weights(matrices)


def _linearised_congruence(frames: Array, matrices: Array) -> Linearised:
    def pullback(gradient: Array, wanted: Sequence[bool]) -> list[Array | None]:
        return [
            (gradient + gradient.mT) @ frames @ packing.symmetric_part(matrices) if wanted[0] else None,
            products.congruence(frames.mT, gradient) if wanted[1] else None,
        ]

    return products.congruence(frames, matrices), pullback


@accelerated(products.congruence, _linearised_congruence)
def congruence(frames: Array, matrices: Array) -> Array:
    """F·M·Fᵀ for the symmetric part of M."""
    return symmetric_part(frames @ matrices @ frames.mT)


def cholesky(matrices: Array) -> Array:
    return namespace(matrices).linalg.cholesky(symmetric_part(matrices) if is_tensor(matrices) else matrices)


def whitener(bases: Array) -> Array:
    """The inverse of the Cholesky factor."""
    factors = cholesky(bases)
    if not is_tensor(bases):
        return np.linalg.inv(factors)
    return namespace(bases).linalg.solve_triangular(factors, like(np.eye(bases.shape[-1]), bases), upper=False)


def first_order(value: Array, linear: Array) -> Array:
    """`value`, with the first derivative of `linear`."""
    if not getattr(linear, "requires_grad", False):
        return value
    from geodesica._formulas.autograd import FirstOrder

    return FirstOrder.apply(constant(value), linear)


def polar_factor(matrices: Array) -> Array:
    """The orthogonal matrix nearest to each invertible one."""
    left, values, right = namespace(matrices).linalg.svd(constant(matrices))
    if not getattr(matrices, "requires_grad", False):
        return left @ right
    inner = left.mT @ matrices @ right.mT
    return first_order(left @ right, left @ ((inner - inner.mT) / (values[..., None] + values[..., None, :])) @ right)
