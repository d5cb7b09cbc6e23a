"""Parallel transport under the Bures–Wasserstein metric, by Taylor series.

A square root X of the point moves along a straight line, X + t·W. A vector is the change Y = X·S of that root, for a
symmetric S, and stays parallel while S′·Σ + Σ·S′ = −(S·WᵀX + XᵀW·S), where Σ = XᵀX. All factors are polynomials in t,
so each term of the series of S follows from the last two, in the eigenbasis of Σ at the start of the step.
"""

import numpy as np

from geodesica._kernels import bures
from geodesica._kernels.packing import symmetric_part
from geodesica._kernels.threads import parallel_map, serial_blas_from, spans
from geodesica._typing import Array

_TERMS = 30
_TOLERANCE = 1e-15


def transport(vectors: Array, bases: Array, ends: Array) -> Array:
    n = bases.shape[-1]

    def fill(span: slice) -> None:
        out[span] = 2 * targets[span].mT @ _follow(roots[span], targets[span], changes[span])

    with serial_blas_from(n):
        frame, factors = bures.eigenframe(bases), np.linalg.cholesky(ends).mT
        roots = np.sqrt(frame.values)[..., None] * frame.rows
        left, _, right = np.linalg.svd(roots @ factors.mT)
        parts = np.broadcast_arrays(roots, left @ right @ factors, bures.lift_vectors(vectors, frame) @ frame.rows)
        roots, targets, changes = (part.reshape(-1, n, n) for part in parts)
        out = np.empty(roots.shape)
        parallel_map(fill, spans(len(out), 10_000 // n**2))
    return symmetric_part(out.reshape(parts[0].shape))


def _follow(roots: Array, targets: Array, changes: Array) -> Array:
    """The changes at time 1. Each item takes its own steps, which shorten near the edge of the cone."""
    sizes = abs(changes).max(axis=(1, 2), keepdims=True) + 1e-300
    changes, active = changes / sizes, np.arange(len(roots))
    elapsed, remaining = np.zeros(sizes.shape), np.ones(sizes.shape)  # each is accurate near its own end
    while len(active):
        left, singular, right = np.linalg.svd(remaining * roots[active] + elapsed * targets[active])
        largest = singular[:, :1, None]
        route, change = left.mT @ np.stack([(targets[active] - roots[active]) / largest, changes[active]]) @ right.mT
        change, steps = _step(np.maximum(singular[..., None] / largest, 1e-16), route, change, remaining)
        changes[active], going = left @ change @ right, (steps < remaining)[:, 0, 0]
        active, elapsed, remaining = active[going], (elapsed + steps)[going], (remaining - steps)[going]
    return sizes * changes


def _step(singular: Array, route: Array, change: Array, remaining: Array) -> tuple[Array, Array]:
    """From a diagonal root with these entries (M, n, 1): the change after the longest accurate step, and that step."""
    # In this unit of time the terms neither overflow nor vanish, however near the edge is.
    unit = 1 / np.maximum(_norm(route / singular), 1 / remaining)
    route, sums = unit * route, singular**2 + singular.mT**2
    drift, bend, half = route.mT * singular.mT, route.mT @ route, singular * change
    slope, terms = drift + drift.mT, [np.zeros(change.shape), (half + half.mT) / sums]
    for k in range(_TERMS):
        half = terms[-1] @ (k * slope + drift) + k * (terms[-2] @ bend)
        terms.append((half + half.mT) / (-(k + 1) * sums))
    allowed = _TOLERANCE * _norm(change) + 1e-100
    before, last = (allowed / (_norm(singular * term) + 1e-200) for term in terms[-2:])
    steps = np.minimum(unit * np.minimum(before ** (1 / (_TERMS - 1)), last ** (1 / _TERMS)), remaining)
    total, length = terms[-1], steps / unit
    for term in terms[-2:0:-1]:
        total = total * length + term
    return singular * total + length * route @ total, steps


def _norm(matrices: Array) -> Array:
    return np.sqrt(np.einsum("kij,kij->k", matrices, matrices))[:, None, None]
