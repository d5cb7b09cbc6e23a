"""Derivatives of a log density by its parameters, with steps that suit each law and stay in the domain."""

from collections.abc import Callable
from functools import cache

import numpy as np

from geodesica._typing import Array
from geodesica.manifolds import Manifold

# Central differences of order 6, and the fifth and sixth differences on the same points, which gauge their error.
_OFFSETS = np.array([-3.0, -2, -1, 1, 2, 3])
_FIRST = np.array([-1, 9, -45, 45, -9, 1]) / 60
_SECOND = np.array([2, -27, 270, 270, -27, 2]) / 180
_GAUGES = np.array([_FIRST, [-0.5, 2, -2.5, 2.5, -2, 0.5], [1, -6, 15, 15, -6, 1]])

_ROUGHNESS = 1e-6  # fifth difference over first: balances truncation against rounding in second derivatives


@cache
def stencil(dim: int, order: int) -> tuple[Array, Array]:
    """Offsets (S, dim) in steps, zero first, and the matrix that takes values there to derivatives up to `order`.

    Its rows are the dim first derivatives, then the dim² second ones. Mixed ones come from the diagonals.
    """
    pairs = [(i, j) for i in range(dim) for j in range(i)] if order > 1 else []
    axes = np.eye(dim)
    directions = np.array([*axes, *(axes[i] + axes[j] for i, j in pairs)])
    offsets = np.concatenate([np.zeros((1, dim)), (directions[:, None] * _OFFSETS[:, None]).reshape(-1, dim)])
    lines = np.eye(len(directions))
    rows = np.kron(lines[:dim], _FIRST)
    if order > 1:
        along = np.kron(lines, _SECOND)
        second = axes[:, :, None] * along[:dim]
        for diagonal, (i, j) in zip(along[dim:], pairs, strict=True):
            second[i, j] = second[j, i] = 0.5 * (diagonal - along[i] - along[j])
        rows = np.concatenate([rows, second.reshape(dim * dim, -1)])
    return offsets, np.column_stack([-rows.sum(axis=1), rows])


def shrink_into(manifold: Manifold, points: Array, steps: Array, offsets: Array) -> Array:
    """Halve the steps until the whole stencil is in the domain. NaN where that cannot be."""
    for _ in range(60):
        inside = manifold.belongs(points + offsets[:, None] * steps).all(axis=0)
        outside = np.asarray(~inside & ~np.isnan(steps).any(axis=1))
        if not outside.any():
            return steps
        steps = np.where(outside[:, None], steps / 2, steps)
    return np.where(outside[:, None], np.nan, steps)


def roughness_of(values: Array, weights: Array, lengths: Array) -> Array:
    """The sixth differences of values (S, M, N) on the stencil, relative to first derivatives of norms (M, dim).

    It shows kinks and noise. Differences would smear a kink that moves with a parameter into something smooth,
    and wrong.
    """
    count, dim = lengths.shape
    sixth = (_GAUGES[2] @ values[1 : 1 + 6 * dim].reshape(dim, 6, -1)).reshape(dim, count, -1) - 20 * values[0]
    squares = np.where(abs(sixth) < 1e50, sixth * sixth * weights, 0.0).sum(axis=-1)
    return (np.sqrt(squares.T) / lengths).max(axis=1)


def hides_kink(values: Array, masses: Array, first: Array) -> Array:
    """Whether the steps are so short that a kink has slipped between the nodes, which have these masses (M, N).

    Bartlett's identity E[∂²log p] = −E[(∂ log p)²] then fails, as it does where the steps drown in rounding.
    """
    count, dim, _ = first.shape
    second = (_SECOND @ (values[1 : 1 + 6 * dim] - values[0]).reshape(dim, 6, -1)).reshape(dim, count, -1)
    terms = np.nan_to_num(np.stack([second.swapaxes(0, 1), first * first]), posinf=0, neginf=0)
    bends, squares = np.vecdot(terms, masses[:, None])
    return np.any(abs(bends + squares) > 1e-3 * squares, axis=1)


def choose_steps(
    manifold: Manifold,
    log_density: Callable[[Array, Array], Array],
    points: Array,
    centre: Array,
    weights: Array,
    most_change: float,
) -> Array:
    """The largest steps (M, dim) over which the log density is a polynomial of low degree. NaN where there are none.

    `log_density(params, rows)` gives values (S, len(rows), N) at a few nodes of each law. `centre` (M, N) holds them
    at the points, and `weights` says how much each node counts. `most_change` bounds the RMS change over a step.
    Steps are powers of two, so that adding them is exact.
    """
    dim = points.shape[1]
    offsets = stencil(dim, 1)[0][1:, None]
    weights = weights / weights.sum(axis=1, keepdims=True)
    rounding = 1e-10 + 1e-13 * abs(centre)
    result = np.full(points.shape, np.nan)
    rows, powers = np.arange(len(points)), np.frexp(points)[1].T - 8.0
    # Exponents known to be too small and too large, and the roughness at the latter.
    small, large, previous = (np.full(powers.shape, value) for value in (-np.inf, np.inf, np.inf))
    for _ in range(100):
        params = points[rows] + offsets * np.exp2(powers.T)
        inside = manifold.belongs(params)
        changes = log_density(np.where(inside[..., None], params, points[rows]), rows) - centre[rows]
        sizes = abs(_GAUGES @ changes.reshape(dim, 6, -1)).reshape(dim, 3, len(rows), -1)
        sizes[:, 1:] = np.maximum(sizes[:, 1:] - rounding[rows], 0)
        sizes = np.sqrt(np.where(weights[rows] > 0, sizes * sizes * weights[rows], 0).sum(axis=-1))
        change, roughness = sizes[:, 0], sizes[:, 1:].max(axis=1) / (sizes[:, 0] + 1e-300)
        usable = inside.reshape(dim, 6, -1).all(axis=1) & np.isfinite(change + roughness)
        # A shorter step that is rougher shows cancellation inside the formula, which only a longer one can help.
        noisy = usable & (previous < 1e-3) & (roughness > previous)
        excess = np.log2(np.maximum(change / most_change, (roughness / _ROUGHNESS) ** 0.25))
        excess = np.where(usable, np.clip(excess, -24, 12), 4.0)
        too_large = excess > 0.5
        fits = ~too_large & ((excess > -1) | (powers + 1 >= large))
        powers = np.where(noisy, large, powers)
        settled = fits | noisy | (small == large)
        previous = np.where(too_large, np.where(change < 2 * most_change, roughness, np.inf), previous)
        previous = np.where(usable & ~settled, previous, np.inf)
        small = np.where(settled | ~too_large, powers, small)
        large = np.where(settled | too_large, powers, large)
        guess = np.maximum(powers - np.rint(excess), np.floor((small + powers) / 2))
        powers = np.where(settled, powers, np.maximum(np.minimum(guess, large - 1), small))
        done = settled.all(axis=0)
        result[rows[done]] = np.where(change > 0, np.exp2(powers), np.nan).T[done]
        if done.all():
            break
        rows, powers, small, large, previous = rows[~done], *(a[:, ~done] for a in (powers, small, large, previous))
    return np.where(points + result > points, result, np.nan)
