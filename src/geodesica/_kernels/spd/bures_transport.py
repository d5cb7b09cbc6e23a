"""Parallel transport under the Bures–Wasserstein metric, by Taylor series.

A square root X of the point moves along a straight line, X + t·W. A vector is the change Y = X·S of that root, for a
symmetric S, and stays parallel while S′·Σ + Σ·S′ = −(S·WᵀX + XᵀW·S), where Σ = XᵀX. All factors are polynomials in t,
so each term of the series of S follows from the last two, in the eigenbasis of Σ at the start of the step.
"""

import numpy as np

from geodesica._kernels.linalg.packing import symmetric_part
from geodesica._kernels.runtime.threads import parallel_map, serial_blas_from, spans
from geodesica._kernels.spd import bures
from geodesica._typing import Array

_TERMS = 30
_TOLERANCE = 1e-15
_POWERS = np.arange(_TERMS + 1.0).reshape(-1, 1, 1, 1, 1)


def transport(vectors: Array, bases: Array, ends: Array) -> Array:
    n = bases.shape[-1]
    with serial_blas_from(n):
        frame, factors = bures.eigenframe(bases), np.linalg.cholesky(ends).mT
        roots = np.sqrt(frame.values)[..., None] * frame.rows
        left, _, right = np.linalg.svd(roots @ factors.mT)
        targets, changes = left @ right @ factors, bures.lift_vectors(vectors, frame) @ frame.rows
        shape, shared = np.broadcast_shapes(targets.shape, changes.shape), targets.size == n * n
        if not shared:
            roots, targets, changes = np.broadcast_arrays(roots, targets, changes)
        roots, targets, changes = (part.reshape(-1, 1, n, n) for part in (roots, targets, changes))
        out = np.empty(changes.shape)

        def fill(span: slice) -> None:
            if shared:
                out[span] = _follow(roots, targets, changes[span].swapaxes(0, 1)).swapaxes(0, 1)
            else:
                out[span] = _follow(roots[span], targets[span], changes[span])

        parallel_map(fill, spans(len(out), (24_000 if shared else 8000) // n**2))
    return symmetric_part(out.reshape(shape))


def _follow(roots: Array, targets: Array, changes: Array) -> Array:
    """Carry changes (M, K, n, n) along M geodesics, whose steps shorten near the edge of the cone. Return 2·XᵀY."""
    sizes = abs(changes).max(axis=(2, 3), keepdims=True) + 1e-300
    changes, active = changes / sizes, np.arange(len(roots))
    elapsed = np.zeros((len(roots), 1, 1, 1))
    remaining = 1 - elapsed  # each is accurate near its own end
    while len(active):
        left, singular, right = np.linalg.svd(remaining * roots[active] + elapsed * targets[active])
        largest = singular[..., :1, None]
        route = left.mT @ (targets[active] - roots[active]) @ right.mT / largest
        diagonal = np.maximum(singular[..., None] / largest, 1e-16)
        change, steps = _step(diagonal, route, _times(left.mT @ changes[active], right.mT), remaining)
        changes[active], going = _times(left @ change, right), (steps < remaining).ravel()
        active, elapsed, remaining = active[going], (elapsed + steps)[going], (remaining - steps)[going]
    return 2 * targets.mT @ (sizes * changes)


def _step(diagonal: Array, route: Array, change: Array, remaining: Array) -> tuple[Array, Array]:
    """From diagonal roots (M, 1, n, 1): the changes after the longest accurate step, and that step."""
    # In this unit of time the terms neither overflow nor vanish, however near the edge is.
    unit = 1 / np.maximum(_norm(route / diagonal), 1 / remaining)
    route, gains = unit * route, 2 / (diagonal**2 + diagonal.mT**2)
    drift, bend = route.mT * diagonal.mT, route.mT @ route
    by_last, by_previous, factors = _POWERS * (drift + drift.mT) + drift, _POWERS * bend, gains / (-1 - _POWERS)
    terms = np.empty((_TERMS + 1, *change.shape))
    terms[0] = symmetric_part(diagonal * change) * gains
    for k in range(_TERMS):
        half = _times(terms[k], by_last[k])
        if k:
            half += _times(terms[k - 1], by_previous[k])
        np.multiply(symmetric_part(half), factors[k], out=terms[k + 1])
    room = (_TOLERANCE * _norm(change) + 1e-100) / (_norm(diagonal * terms[-2:]) + 1e-200)
    steps = np.minimum(unit * (room ** (1 / _POWERS[-2:])).min(axis=(0, 2))[:, None], remaining)
    total = np.einsum("tm,tmkij->mkij", ((steps / unit) ** _POWERS)[:, :, 0, 0, 0], terms)
    return diagonal * total + (steps / unit * route) @ total, steps


def _times(stacks: Array, matrices: Array) -> Array:
    """(M, K, n, n) @ (M, 1, n, n), in one product for each geodesic."""
    return (stacks.reshape(len(stacks), 1, -1, stacks.shape[-1]) @ matrices).reshape(stacks.shape)


def _norm(matrices: Array) -> Array:
    return np.sqrt(np.einsum("...ij,...ij", matrices, matrices))[..., None, None]
