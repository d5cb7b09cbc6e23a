"""Sparse Cholesky factors UᵀU of matrices of 6×6 blocks, and the blocks of the inverse on the same pattern.

Block row j owns the slots `starts[j]:starts[j + 1]`, its diagonal first, and `columns` is sorted within a row. A block
is six packs, one for each of its rows, with two idle lanes. Equations tie two `ends`, of which −1 is held fixed.
"""

import math

import numpy as np

from geodesica._kernels.runtime.jit import helper, inline, kernel
from geodesica._kernels.simd.lanes import LANES, Pack, Tile, keep_alive, splat, tile_of
from geodesica._typing import Array

_LEAST_PIVOT = 1e-15  # of the diagonal entry. Anything smaller is rounding.


def new_blocks(count: int) -> Array:
    return np.zeros((6 * count + 1) * LANES)


@inline
def _combine(factors: Tile, a: int, row: int, packs: Tile, b: int, total: Pack, transposed: bool) -> Pack:
    for s in range(6):
        total -= (factors[6 * a, s, row] if transposed else factors[6 * a, row, s]) * packs[6 * b, s]
    return total


@inline
def _subtract_product(out: Tile, c: int, left: Tile, a: int, right: Tile, b: int, transposed: bool) -> None:
    """out[c] −= left[a]·right[b], or left[a]ᵀ·right[b]. Storing last lets all six rows stay in registers."""
    r0 = _combine(left, a, 0, right, b, out[6 * c, 0], transposed)
    r1 = _combine(left, a, 1, right, b, out[6 * c, 1], transposed)
    r2 = _combine(left, a, 2, right, b, out[6 * c, 2], transposed)
    r3 = _combine(left, a, 3, right, b, out[6 * c, 3], transposed)
    r4 = _combine(left, a, 4, right, b, out[6 * c, 4], transposed)
    r5 = _combine(left, a, 5, right, b, out[6 * c, 5], transposed)
    out[6 * c, 0], out[6 * c, 1], out[6 * c, 2], out[6 * c, 3], out[6 * c, 4], out[6 * c, 5] = r0, r1, r2, r3, r4, r5


@helper
def _subtract(out: Tile, c: int, left: Tile, a: int, right: Tile, b: int) -> None:
    _subtract_product(out, c, left, a, right, b, False)


@helper
def _subtract_transposed(out: Tile, c: int, left: Tile, a: int, right: Tile, b: int) -> None:
    _subtract_product(out, c, left, a, right, b, True)


@kernel
def trace_fill(starts: Array, neighbours: Array, marks: Array, cursors: Array, columns: Array, limit: int) -> None:
    """Follow the elimination tree from each node's earlier `neighbours`, and advance the cursor of every row met.

    With empty `columns`, that counts the rows' slots, up to `limit` in all. `marks` is (2, n), and full of −1.
    """
    parents, seen = marks[0], marks[1]
    for j in range(len(cursors)):
        for entry in range(starts[j] - 1, starts[j + 1]):
            k = j if entry < starts[j] else neighbours[entry]
            while seen[k] != j:
                seen[k] = j
                if len(columns):
                    columns[cursors[k]] = j
                cursors[k] += 1
                limit -= 1
                if parents[k] < 0 and k != j:
                    parents[k] = j
                k = max(k, parents[k])
        if limit < 0:
            return


@kernel
def assemble(starts: Array, ends: Array, slots: Array, jacobians: Array, blocks: Array, work: Array) -> None:
    """Subtract ΣJᵀJ from `blocks`, for `jacobians` (E, 2, 6, 6). `work` holds two blocks."""
    u, pair = tile_of(blocks, 0, 1), tile_of(work, 0, 1)
    for e in range(len(ends)):
        for side in range(2):
            for r in range(6):
                for c in range(6):
                    pair[6 * side, r, c] = jacobians[e, side, r, c]
            if ends[e, side] >= 0:
                _subtract_transposed(u, starts[ends[e, side]], pair, side, pair, side)
        if slots[e] >= 0:
            upper = 1 if ends[e, 1] < ends[e, 0] else 0
            _subtract_transposed(u, slots[e], pair, upper, pair, 1 - upper)
    keep_alive(blocks)
    keep_alive(work)


@kernel
def factorise(
    start: int, effort: int, starts: Array, columns: Array, blocks: Array, work: Array, links: Array
) -> tuple:
    """Factor what `assemble` left, from row `start`, for about `effort` products. Returns the next row and their count.

    `work` holds a block. `links` is (4, n), and full of −1 before the first row.
    """
    u, least, products, j = tile_of(blocks, 0, 1), tile_of(work, 0, 1), 0, start
    # Each finished row waits, in a linked list, for the next row that it changes.
    place, waiting, following, reached = links[0], links[1], links[2], links[3]
    while j < len(place) and products < effort:
        first, stop = starts[j], starts[j + 1]
        for slot in range(first, stop):
            place[columns[slot]] = slot
            for r in range(6):
                u[6 * slot, r] = -u[6 * slot, r]
        for r in range(6):
            least[0, 0, r] = _LEAST_PIVOT * u[6 * first, r, r]
        reached[j], following[j] = first, waiting[j]
        k = j
        while k >= 0:
            later = following[k]
            if k != j:
                products += starts[k + 1] - reached[k]
                for slot in range(reached[k], starts[k + 1]):
                    _subtract_product(u, place[columns[slot]], u, reached[k], u, slot, True)
            reached[k] += 1
            if reached[k] < starts[k + 1]:
                following[k], waiting[columns[reached[k]]] = waiting[columns[reached[k]]], k
            k = later
        for s in range(6):
            u[6 * first, s, s] = max(u[6 * first, s, s], least[0, 0, s])
            shrink = 1.0 / math.sqrt(u[6 * first, s, s])
            for slot in range(first, stop):
                pivot_row = shrink * u[6 * slot, s]
                u[6 * slot, s] = pivot_row
                for r in range(s + 1, 6):
                    u[6 * slot, r] = u[6 * slot, r] - u[6 * first, s, r] * pivot_row
        j += 1
    keep_alive(blocks)
    keep_alive(work)
    return j, products


@kernel
def solve(
    starts: Array, columns: Array, ends: Array, jacobians: Array, targets: Array, blocks: Array, work: Array, out: Array
) -> float:
    """Write x = (UᵀU)⁻¹Jᵀ·targets to `out`, and return |Ux|². `work` holds n + 1 packs of zeros."""
    u, x, n = tile_of(blocks, 0, 1), tile_of(work, 0, 1), len(starts) - 1
    for e in range(len(ends)):
        for side in range(2):
            if ends[e, side] >= 0:
                for c in range(6):
                    total = 0.0
                    for r in range(6):
                        total += jacobians[e, side, r, c] * targets[e, r]
                    x[ends[e, side], 0, c] += total
    gain = 0.0
    for j in range(n):
        first = starts[j]
        for s in range(6):
            value = x[j, 0, s]
            for r in range(s):
                value -= u[6 * first, r, s] * x[j, 0, r]
            x[j, 0, s] = value / u[6 * first, s, s]
            gain += x[j, 0, s] * x[j, 0, s]
        for slot in range(first + 1, starts[j + 1]):
            x[columns[slot], 0] = _combine(x, 0, j, u, slot, x[columns[slot], 0], False)
    for j in range(n - 1, -1, -1):
        first = starts[j]
        for s in range(5, -1, -1):
            products = splat(0.0)
            for slot in range(first + 1, starts[j + 1]):
                products += u[6 * slot, s] * x[columns[slot], 0]
            x[n, 0] = products
            value = x[j, 0, s]
            for c in range(6):
                value -= x[n, 0, c] + (u[6 * first, s, c] * x[j, 0, c] if c > s else 0.0)
            x[j, 0, s] = out[j, s] = value / u[6 * first, s, s]
    keep_alive(blocks)
    keep_alive(work)
    return gain


@kernel
def invert(start: int, effort: int, starts: Array, columns: Array, blocks: Array, work: Array) -> tuple:
    """Replace U by the blocks of Z = (UᵀU)⁻¹, from the last row up (Takahashi). `work` holds three longest rows.

    It goes on after `start` rows, and stops and returns as `factorise` does.
    """
    z, w, products, j = tile_of(blocks, 0, 1), tile_of(work, 0, 1), 0, len(starts) - 1 - start
    while j > 0 and products < effort:
        j -= 1
        first, count = starts[j], starts[j + 1] - starts[j]
        products += count * (count - 1) // 2
        # w holds this row of N = diag(U)⁻¹·U (but U_jj⁻¹ first), then its transposes, then sums that add to Zᵀ.
        mirrors, sums = count, 2 * count
        for a in range(count):
            for s in range(5, -1, -1):
                w[6 * a, s] = z[6 * (first + a), s] if a else splat(0.0)
                if a == 0:
                    w[0, s, s] = 1.0
                row = w[6 * a, s]
                for r in range(s + 1, 6):
                    row -= z[6 * first, s, r] * w[6 * a, r]
                w[6 * a, s], w[6 * (sums + a), s] = row * (1.0 / z[6 * first, s, s]), 0.0
                for c in range(6):
                    w[6 * (mirrors + a), c, s] = w[6 * a, s, c]
        for s in range(6 * count):
            z[6 * first, s] = 0.0
        for a in range(1, count):
            slot = starts[columns[first + a]]
            for b in range(a, count):
                while columns[slot] != columns[first + b]:
                    slot += 1
                _subtract(z, first + b, w, a, z, slot)
                if b > a:
                    _subtract(w, sums + a, z, slot, w, mirrors + b)
        _subtract(z, first, w, 0, w, mirrors)
        for s in range(6):
            z[6 * first, s] = -z[6 * first, s]
        for a in range(1, count):
            for r in range(6):
                for c in range(6):
                    z[6 * (first + a), r, c] += w[6 * (sums + a), c, r]
            _subtract(z, first, z, first + a, w, mirrors + a)
        for r in range(6):  # rounding that is not symmetric would grow from row to row
            for c in range(r):
                z[6 * first, r, c] = z[6 * first, c, r] = 0.5 * (z[6 * first, r, c] + z[6 * first, c, r])
    keep_alive(blocks)
    keep_alive(work)
    return len(starts) - 1 - j, products


def as_matrices(blocks: Array) -> Array:
    """A view (count, 6, 6), from where tiles start."""
    skipped = -blocks.ctypes.data % (8 * LANES) // 8
    return blocks[skipped : skipped + len(blocks) - LANES].reshape(-1, 6, LANES)[..., :6]
