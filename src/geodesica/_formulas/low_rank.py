"""Positive semi-definite matrices as Y·Yᵀ, for a factor Y with as many columns as their rank."""

import numpy as np

from geodesica._arrays import any_true, constant, like, namespace
from geodesica._formulas import bures, spectral
from geodesica._formulas.acceleration import accelerated
from geodesica._formulas.matrices import polar_factor, symmetric_part
from geodesica._typing import Array


def factor(matrices: Array, rank: int) -> Array:
    """Cholesky's, with the largest remaining variance as each pivot. It reads only `rank` rows and the diagonal."""
    xp, n = namespace(matrices), matrices.shape[-1]
    stack = matrices.reshape(-1, n, n)
    each, left, rows = like(np.arange(len(stack)), stack), constant(stack).diagonal(0, -2, -1), stack[:, :0]
    with np.errstate(all="ignore"):
        for _ in range(rank):
            pivots = left.argmax(-1)
            row = stack[each, pivots][:, None] - rows[each, :, pivots][:, None] @ rows
            row = row / xp.sqrt(row[each, :, pivots])[..., None]
            rows, left = xp.concat([rows, row], axis=1), left - constant(row[:, 0]) ** 2
    return rows.mT.reshape(*matrices.shape[:-1], rank)


def square(factors: Array) -> Array:
    return symmetric_part(factors @ factors.mT)


def square_change(changes: Array, factors: Array) -> Array:
    """The differential of `square`."""
    return symmetric_part((2 * changes) @ factors.mT)


def lift(vectors: Array, factors: Array) -> Array:
    """The shortest change W of the factors whose `square_change` is the tangent part of these vectors."""
    gram, images = square(factors.mT), symmetric_part(vectors) @ factors
    overlap = 2 * bures.weigh(factors.mT @ images, gram, -1)  # YᵀW, which is symmetric
    return (images - factors @ overlap) @ namespace(gram).linalg.inv(gram)


def _turn_by_eigenvectors(matrices: Array) -> Array:
    """M·(MᵀM)^-½ takes a quarter of the time of the singular vectors, which remain for where it would lose digits."""
    with np.errstate(all="ignore"):
        matrices = matrices / (np.einsum("...ij->...", abs(matrices))[..., None, None] + 1e-300)
        values, axes = spectral.eigh(matrices.mT @ matrices)
        turns = matrices @ (axes.mT @ (axes / np.sqrt(values)[..., None]))
        hard = ~(1e3 * values > np.einsum("...i->...", values)[..., None] / values.shape[-1]).all(axis=-1)
    if hard.any():
        turns[hard] = polar_factor(np.nan_to_num(matrices[hard])) + 0 * matrices[hard]
    return turns


_nearest_turn = accelerated(_turn_by_eigenvectors)(polar_factor)


def displacement(points: Array, bases: Array, factors: Array) -> Array:
    """From the factors of the bases to the nearest factors of the points."""
    xp, own = namespace(points), factor(points, factors.shape[-1])
    moves = own @ _nearest_turn(own.mT @ factors) - factors
    fixed, ends = constant(moves), constant(factors)
    near = xp.einsum("...ij,...ij", fixed, fixed) < 1e-8 * xp.amin((ends**2).sum(-2), -1)
    if not any_true(near):
        return moves
    # The points differ by exactly the `square_change` of the move at its middle, so nothing need cancel.
    corrections = 0 * fixed
    gaps = xp.broadcast_to(constant(points - bases), (*near.shape, *points.shape[-2:]))
    corrections[near] = lift(gaps[near], (ends + 0.5 * fixed)[near]) - fixed[near]
    return moves + corrections
