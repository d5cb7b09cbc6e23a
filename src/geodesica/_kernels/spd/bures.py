"""Optimal transport between centred normal laws, in the eigenbasis of the base U·Λ·Uᵀ.

The map T = I + L takes the base to T·base·T, and L·base + base·L is its tangent vector. The *lift* Λ^½·Uᵀ·L·U is the
change that it makes to the square root Λ^½·Uᵀ, so its Frobenius norm is the distance.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from geodesica._kernels.linalg.packing import symmetric_part
from geodesica._kernels.linalg.products import congruence, in_lanes
from geodesica._kernels.runtime.pairing import flat, pair_up
from geodesica._kernels.runtime.threads import parallel_map, run_kernel, serial_blas_from, spans
from geodesica._kernels.spd import bures_lanes, spectral
from geodesica._kernels.spd.bures_lanes import LIFT, PRODUCT_LIMIT, SQUARED_NORM, TANGENT
from geodesica._typing import Array, Shape

_BASE_LIMIT = 1e4  # the condition number past which the eigenvalues of a base come from its Cholesky factor


class Eigenframe(NamedTuple):
    """Matrices with their eigenvalues, and their eigenvectors as rows."""

    matrices: Array
    values: Array
    rows: Array

    @property
    def sums(self) -> Array:
        """λi + λj."""
        return self.values[..., :, None] + self.values[..., None, :]

    def enter(self, matrices: Array) -> Array:
        """Write the symmetric parts of matrices in the eigenbasis."""
        return congruence(self.rows, matrices)

    def leave(self, matrices: Array) -> Array:
        """Undo `enter`."""
        return congruence(self.rows.mT, matrices)

    def take(self, indices: Array) -> "Eigenframe":
        """The frames for these items of a pairing, from a stack. A lone one is shared."""
        return self if len(self.values) == 1 else Eigenframe(*(part[indices % len(part)] for part in self))


def eigenframe(matrices: Array) -> Eigenframe:
    """In a positive-definite matrix, small eigenvalues keep their relative accuracy."""
    values, rows = spectral.eigh(matrices)
    if not values.min(initial=np.inf) * _BASE_LIMIT >= values.max(initial=0.0):
        hard = np.asarray(values.min(axis=-1) * _BASE_LIMIT < values.max(axis=-1))
        if hard.any():
            hard[hard] = np.isfinite(spectral.asymmetry(matrices[hard], 1e-14))
            logs, rows[hard] = spectral.log_spectrum(matrices[hard])
            values[hard] = np.exp(logs)
    return Eigenframe(matrices, values, rows)


def _pair(items: Array, frame: Eigenframe) -> tuple[Shape, Array, int, Eigenframe]:
    """`pair_up`, with the items and the frames as stacks."""
    n = items.shape[-1]
    shape, paired, repeats, bases = pair_up(items, 2, frame.matrices)
    stack = Eigenframe(frame.matrices.reshape(-1, n, n), frame.values.reshape(-1, n), frame.rows.reshape(-1, n, n))
    if bases.size != frame.matrices.size:
        numbers = np.arange(len(stack.values)).reshape(frame.values.shape[:-1])
        stack = stack.take(pair_up(items, 2, numbers, 0)[3].ravel())
    return shape, paired.reshape(-1, n, n), repeats, stack


def _fill(
    function: Callable[[Array, Eigenframe], Array],
    items: Array,
    repeats: int,
    frame: Eigenframe,
    which: Array,
    out: Array,
) -> None:
    """Compute the rows `which` of `out` with BLAS, in stacks that fit the cache."""
    n = items.shape[-1]

    def fill(span: slice) -> None:
        out[which[span]] = function(items[which[span] // repeats], frame.take(which[span])).reshape(-1, out.shape[1])

    with serial_blas_from(n):
        parallel_map(fill, spans(len(which), spectral.chunk_size(n), spectral.grain(n)))


def _turned_lifts(points: Array, frame: Eigenframe) -> tuple[Array, Array]:
    """Wᵀ·lift and Wᵀ, where W holds the eigenvectors of S = (Λ^½·Uᵀ·point·U·Λ^½)^½.

    The lift is (S − Λ)·Λ^-½. In place of that subtraction, solve S·(S − Λ) + (S − Λ)·Λ = S² − Λ², whose right side is
    linear in point − base. One factor Λ is divided by its largest entry, so that nothing overflows.
    """
    n = points.shape[-1]
    roots = np.sqrt(frame.values)
    ratios = roots / roots.max(axis=-1, keepdims=True)
    scaled_rows, own = ratios[..., None] * frame.rows, ratios * roots
    size = np.einsum("kii->k", points) / frame.values.sum(axis=-1)
    shift = ((size > 0.5) & (size < 2))[:, None]  # points that may be close are subtracted first, which is exact
    squares = congruence(scaled_rows, points - shift[..., None] * frame.matrices)
    diagonals = squares.reshape(-1, n * n)[:, :: n + 1]
    excess = diagonals - ~shift * own**2
    diagonals += shift * own**2
    values, turns = spectral.eigh(squares)
    singular, turns = np.sqrt(abs(values)), np.ascontiguousarray(turns)
    hard = (values * PRODUCT_LIMIT < np.einsum("ki->k", values)[:, None] / n) @ np.ones(n, bool)
    if hard.any():
        factors = np.broadcast_to(scaled_rows, points.shape)[hard] @ np.linalg.cholesky(symmetric_part(points[hard]))
        _, singular[hard], turns[hard] = np.linalg.svd(factors.mT)
    diagonals[:] = excess
    turned = turns @ squares
    turned /= (singular[:, :, None] + own[:, None]) * ratios[:, None]
    return turned, turns


def _log_with_blas(layout: int, points: Array, frame: Eigenframe) -> Array:
    turned, turns = _turned_lifts(points, frame)
    if layout == SQUARED_NORM:
        return np.einsum("kij,kij->k", turned, turned)
    lifts = turns.mT @ turned
    return lifts if layout == LIFT else frame.leave(2 * np.sqrt(frame.values)[..., None] * lifts)


def _log(points: Array, frame: Eigenframe, layout: int) -> Array:
    n = points.shape[-1]
    shape, points, repeats, frame = _pair(points, frame)
    result = () if layout == SQUARED_NORM else (n, n)
    out = np.empty((math.prod(shape), math.prod(result)))
    if in_lanes(n, len(out)):
        arguments = spectral.order_of(n), flat(points), repeats, tuple(map(flat, frame)), layout, out
        run_kernel(bures_lanes.log_map, len(out), spectral.chunk_size(n), *arguments)
        left = np.isnan(out[:, 0]).nonzero()[0]
    else:
        left = np.arange(len(out))
    if len(left):
        _fill(partial(_log_with_blas, layout), points, repeats, frame, left, out)
    return out.reshape(shape + result)


def lifts(points: Array, frame: Eigenframe) -> Array:
    """The lifts of the optimal maps."""
    return _log(points, frame, LIFT)


def squared_distance(points: Array, bases: Array) -> Array:
    if bases.size > points.size:
        points, bases = bases, points
    return _log(points, eigenframe(bases), SQUARED_NORM)


def log_map(points: Array, bases: Array) -> Array:
    return _log(points, eigenframe(bases), TANGENT)


def lift_vectors(vectors: Array, frame: Eigenframe) -> Array:
    """The lifts of tangent vectors."""
    return frame.enter(vectors) * (np.sqrt(frame.values)[..., None] / frame.sums)


def _exp_with_blas(layout: int, vectors: Array, frame: Eigenframe) -> Array:
    if layout == LIFT:
        roots = vectors @ frame.rows + np.sqrt(frame.values)[..., None] * frame.rows
        return symmetric_part(roots.mT @ roots)
    change = lift_vectors(vectors, frame) @ frame.rows
    return symmetric_part(change.mT @ change + vectors + frame.matrices)


def _exp(vectors: Array, frame: Eigenframe, layout: int) -> Array:
    n = vectors.shape[-1]
    shape, vectors, repeats, frame = _pair(vectors, frame)
    out = np.empty((math.prod(shape), n * n))
    if in_lanes(n, len(out)):
        arguments = spectral.order_of(n), flat(vectors), repeats, tuple(map(flat, frame)), layout, out
        run_kernel(bures_lanes.exp_map, len(out), 2 * spectral.chunk_size(n), *arguments)
    else:
        _fill(partial(_exp_with_blas, layout), vectors, repeats, frame, np.arange(len(out)), out)
    return out.reshape(*shape, n, n)


def exp_map(vectors: Array, bases: Array) -> Array:
    """base + vector + L·base·L."""
    return _exp(vectors, eigenframe(bases), TANGENT)


def displace(lifts: Array, frame: Eigenframe) -> Array:
    """The points that these lifts lead to. As squares, they stay positive definite close to the edge of the cone."""
    return _exp(lifts, frame, LIFT)
