"""Gradients of the sphere's exp and log. Those by a point are right along the sphere."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from geodesica._kernels.linalg.rows import dot
from geodesica._kernels.runtime.jit import kernel
from geodesica._kernels.runtime.pairing import flat, pair_up, paired_indices
from geodesica._kernels.runtime.threads import run_kernel
from geodesica._kernels.simd.lane_matrices import size_of
from geodesica._kernels.spd.spectral import order_of
from geodesica._kernels.sphere import spheres
from geodesica._typing import Array, Pullback

_ENTRIES = 80_000


@kernel
def _pull_back(
    start: int,
    stop: int,
    order: Any,
    items: Array,
    repeats: int,
    bases: Array,
    gradients: Array,
    is_log: bool,
    by_item: Array,
    by_base: Array,
) -> None:
    """Both maps are p·base + q·u, where u is the item's part across the base, and p and q depend on the angle."""
    n = size_of(order)
    n_bases, across = len(bases) // n, np.empty(n)
    for item in range(start, stop):
        i, j = paired_indices(item, repeats, n_bases)
        place, radial = item * n, dot(items, i * n, bases, j * n, n)
        for k in range(n):
            across[k] = items[np.uintp(i * n + k)] - radial * bases[np.uintp(j * n + k)]
        square = dot(across, 0, across, 0, n)
        length = math.sqrt(square)
        g_across, g_base = dot(gradients, place, across, 0, n), dot(gradients, place, bases, j * n, n)
        if is_log:  # `rate` is the derivative of q by the length of u, over that length
            angle = math.atan2(length, radial)
            p, q, by_radial = 0.0, angle / length if length > 1e-150 else 1.0, -g_across
            near = square < 1e-4 and radial > 0
            rate = -2 / 3 - square * (0.2 + square * 3 / 28) if near else (radial - q) / (square + 1e-300)
            along = rate * g_across
        else:
            p, q, by_radial = math.cos(length), math.sin(length) / length if length > 1e-150 else 1.0, 0.0
            rate = -1 / 3 + square * (1 / 30 - square / 840) if square < 1e-4 else (p - q) / square
            along = rate * g_across - q * g_base
        by_radial -= q * g_base
        for k in range(n):
            gradient, base = gradients[np.uintp(place + k)], bases[np.uintp(j * n + k)]
            by_across = q * gradient + along * across[k]
            by_item[np.uintp(place + k)] = by_across + by_radial * base
            if len(by_base):
                by_base[np.uintp(place + k)] = p * gradient - radial * by_across + by_radial * across[k]


def _pullback(items: Array, bases: Array, is_log: bool) -> Pullback:
    def pullback(gradient: Array, wanted: Sequence[bool]) -> list[Array]:
        n, (shape, paired, repeats, paired_bases) = bases.shape[-1], pair_up(items, 1, bases, 1)
        outs = [np.empty(gradient.shape), np.empty(gradient.shape if wanted[1] else 0)]
        arguments = order_of(n), flat(paired), repeats, flat(paired_bases), flat(gradient), is_log
        run_kernel(_pull_back, math.prod(shape), _ENTRIES // n + 1, *arguments, outs[0].ravel(), outs[1].ravel())
        return outs

    return pullback


def linearised_exp(vectors: Array, bases: Array) -> tuple[Array, Pullback]:
    return spheres.exp(vectors, bases)[0], _pullback(vectors, bases, False)


def linearised_log(points: Array, bases: Array) -> tuple[Array, Pullback]:
    return spheres.log(points, bases)[0], _pullback(points, bases, True)
