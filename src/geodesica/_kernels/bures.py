"""Optimal transport between centred normal laws, in the eigenbasis of the base U·Λ·Uᵀ.

The map T = I + L takes the base to T·base·T, and L·base + base·L is its tangent vector. The *lift* Λ^½·Uᵀ·L·U is the
change that it makes to the square root Λ^½·Uᵀ, so its Frobenius norm is the distance.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from geodesica._kernels import bures_lanes, spd
from geodesica._kernels.packing import symmetric_part
from geodesica._kernels.pairing import flat, pair_up
from geodesica._kernels.products import product
from geodesica._kernels.threads import parallel_map, run_kernel, serial_blas_from, spans
from geodesica._typing import Array, Shape

_BASE_LIMIT = 1e4  # condition numbers past which a plain eigensolver leaves too few digits in the small eigenvalues
_PRODUCT_LIMIT = 1e7
_LARGEST_EXP_IN_LANES = 64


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
        """Write symmetric matrices in the eigenbasis."""
        return self.rows @ matrices @ self.rows.mT

    def leave(self, matrices: Array) -> Array:
        """Undo `enter`, and keep the symmetric part."""
        return symmetric_part(self.rows.mT @ matrices @ self.rows)


def eigenframe(matrices: Array) -> Eigenframe:
    """In a positive-definite matrix, small eigenvalues keep their relative accuracy."""
    values, rows = spd.eigh(matrices)
    hard = np.asarray(values.min(axis=-1) * _BASE_LIMIT < values.max(axis=-1))
    if hard.any():
        hard[hard] = np.isfinite(spd.asymmetry(matrices[hard], 1e-14))
        logs, rows[hard] = spd.log_spectrum(matrices[hard])
        values[hard] = np.exp(logs)
    return Eigenframe(matrices, values, rows)


def _map(function: Callable[[Array, Eigenframe], Array], items: Array, bases: Array, result_shape: Shape) -> Array:
    """Apply `function` to stacks that fit the cache, each with one frame for all its items or one for each."""
    n = items.shape[-1]
    shape, items, repeats, bases = pair_up(items, 2, bases)
    items, out = items.reshape(-1, n, n), np.empty((math.prod(shape), *result_shape))

    def fill(span: slice) -> None:
        indices = np.arange(span.start, span.stop)
        some = frame if len(frame.values) == 1 else Eigenframe(*(part[indices % len(part)] for part in frame))
        out[span] = function(items[span if repeats == 1 else indices // repeats], some)

    with serial_blas_from(n):
        frame = eigenframe(bases.reshape(-1, n, n))
        parallel_map(fill, spans(len(out), spd.chunk_size(n), spd.grain(n)))
    return out.reshape(shape + result_shape)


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
    squares = product(scaled_rows, product(points - shift[..., None] * frame.matrices, scaled_rows.mT))
    diagonals = squares.reshape(-1, n * n)[:, :: n + 1]
    excess = diagonals - ~shift * own**2
    diagonals += shift * own**2
    values, turns = spd.eigh(squares)
    singular, turns = np.sqrt(abs(values)), np.ascontiguousarray(turns)
    hard = (values * _PRODUCT_LIMIT < np.einsum("ki->k", values)[:, None] / n) @ np.ones(n, bool)
    if hard.any():
        factors = np.broadcast_to(scaled_rows, points.shape)[hard] @ np.linalg.cholesky(symmetric_part(points[hard]))
        _, singular[hard], turns[hard] = np.linalg.svd(factors.mT)
    diagonals[:] = excess
    turned = product(turns, squares)
    turned /= (singular[:, :, None] + own[:, None]) * ratios[:, None]
    return turned, turns


def _lifts(points: Array, frame: Eigenframe) -> Array:
    turned, turns = _turned_lifts(points, frame)
    return product(turns.mT, turned)


def lifts(points: Array, bases: Array) -> Array:
    """The lifts of the optimal maps, in `eigenframe(bases)`."""
    return _map(_lifts, points, bases, points.shape[-2:])


def squared_distance(points: Array, bases: Array) -> Array:
    def measure(some: Array, frame: Eigenframe) -> Array:
        turned = _turned_lifts(some, frame)[0]
        return np.einsum("kij,kij->k", turned, turned)

    return _map(measure, bases, points, ()) if bases.size > points.size else _map(measure, points, bases, ())


def log_map(points: Array, bases: Array) -> Array:
    def log(some: Array, frame: Eigenframe) -> Array:
        half = product(frame.rows.mT * np.sqrt(frame.values)[:, None], product(_lifts(some, frame), frame.rows))
        return half + half.mT

    return _map(log, points, bases, points.shape[-2:])


def _lift_gains(frame: Eigenframe) -> Array:
    """The factors that turn a tangent vector in the eigenbasis into its lift."""
    return np.sqrt(frame.values)[..., None] / frame.sums


def _exp_with_blas(vectors: Array, frame: Eigenframe) -> Array:
    change = (frame.enter(symmetric_part(vectors)) * _lift_gains(frame)) @ frame.rows
    return symmetric_part(change.mT @ change + vectors + frame.matrices)


def exp_map(vectors: Array, bases: Array) -> Array:
    """base + vector + L·base·L."""
    n = vectors.shape[-1]
    if n > _LARGEST_EXP_IN_LANES:
        return _map(_exp_with_blas, vectors, bases, (n, n))
    shape, vectors, repeats, bases = pair_up(vectors, 2, bases)
    frame, out = eigenframe(bases.reshape(-1, n, n)), np.empty((math.prod(shape), n * n))
    arguments = spd.order_of(n), flat(vectors), repeats, flat(bases), flat(frame.rows), flat(_lift_gains(frame)), out
    run_kernel(bures_lanes.exp_map, len(out), 2 * spd.chunk_size(n), *arguments)
    return out.reshape(*shape, n, n)
