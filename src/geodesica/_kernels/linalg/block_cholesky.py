"""Sparse Cholesky factors UᵀU of matrices of m×m blocks, and the blocks of the inverse on the same pattern.

Block row j owns the slots `starts[j]:starts[j + 1]`, its diagonal first, and `columns` is sorted within a row. A block
is a pack for each of its rows. Equations tie two `ends`, of which −1 is held fixed. `size` is any tuple of length m,
which is 3 or 6: its length belongs to its type, so the loops over a block unroll.
"""

import math

import numpy as np

from geodesica._kernels.runtime.jit import helper, inline, kernel
from geodesica._kernels.simd.lanes import LANES, Pack, Tile, keep_alive, splat, tile_of
from geodesica._typing import Array

_LEAST_PIVOT = 1e-15  # of the diagonal entry. Anything smaller is rounding.


def new_blocks(count: int, m: int) -> Array:
    return np.zeros((m * count + 1) * LANES)


@inline
def _combine(m: int, factors: Tile, a: int, row: int, packs: Tile, b: int, total: Pack, transposed: bool) -> Pack:
    for s in range(m):
        total -= (factors[m * a, s, row] if transposed else factors[m * a, row, s]) * packs[m * b, s]
    return total


@inline
def _subtract_product(m: int, out: Tile, c: int, left: Tile, a: int, right: Tile, b: int, transposed: bool) -> None:
    """out[c] −= left[a]·right[b], or left[a]ᵀ·right[b]. Storing last lets all rows stay in registers."""
    r0 = _combine(m, left, a, 0, right, b, out[m * c, 0], transposed)
    r1 = _combine(m, left, a, 1, right, b, out[m * c, 1], transposed)
    r2 = _combine(m, left, a, 2, right, b, out[m * c, 2], transposed)
    if m == 6:
        r3 = _combine(m, left, a, 3, right, b, out[m * c, 3], transposed)
        r4 = _combine(m, left, a, 4, right, b, out[m * c, 4], transposed)
        r5 = _combine(m, left, a, 5, right, b, out[m * c, 5], transposed)
        out[m * c, 3], out[m * c, 4], out[m * c, 5] = r3, r4, r5
    out[m * c, 0], out[m * c, 1], out[m * c, 2] = r0, r1, r2


@helper
def _subtract(size: tuple, out: Tile, c: int, left: Tile, a: int, right: Tile, b: int) -> None:
    _subtract_product(len(size), out, c, left, a, right, b, False)


@helper
def _subtract_transposed(size: tuple, out: Tile, c: int, left: Tile, a: int, right: Tile, b: int) -> None:
    _subtract_product(len(size), out, c, left, a, right, b, True)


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
def assemble(
    size: tuple, starts: Array, ends: Array, slots: Array, jacobians: Array, blocks: Array, work: Array
) -> None:
    """Subtract ΣJᵀJ from `blocks`, for `jacobians` (E, 2, m, m). `work` holds two blocks."""
    m, u, pair = len(size), tile_of(blocks, 0, 1), tile_of(work, 0, 1)
    for e in range(len(ends)):
        for side in range(2):
            for r in range(m):
                for c in range(m):
                    pair[m * side, r, c] = jacobians[e, side, r, c]
            if ends[e, side] >= 0:
                _subtract_transposed(size, u, starts[ends[e, side]], pair, side, pair, side)
        if slots[e] >= 0:
            upper = 1 if ends[e, 1] < ends[e, 0] else 0
            _subtract_transposed(size, u, slots[e], pair, upper, pair, 1 - upper)
    keep_alive(blocks)
    keep_alive(work)


@kernel
def factorise(
    size: tuple, start: int, effort: int, starts: Array, columns: Array, blocks: Array, work: Array, links: Array
) -> tuple:
    """Factor what `assemble` left, from row `start`, for about `effort` products. Returns the next row and their count.

    `work` holds a block. `links` is (4, n), and full of −1 before the first row.
    """
    m, u, least, products, j = len(size), tile_of(blocks, 0, 1), tile_of(work, 0, 1), 0, start
    # Each finished row waits, in a linked list, for the next row that it changes.
    place, waiting, following, reached = links[0], links[1], links[2], links[3]
    while j < len(place) and products < effort:
        first, stop = starts[j], starts[j + 1]
        for slot in range(first, stop):
            place[columns[slot]] = slot
            for r in range(m):
                u[m * slot, r] = -u[m * slot, r]
        for r in range(m):
            least[0, 0, r] = _LEAST_PIVOT * u[m * first, r, r]
        reached[j], following[j] = first, waiting[j]
        k = j
        while k >= 0:
            later = following[k]
            if k != j:
                products += starts[k + 1] - reached[k]
                for slot in range(reached[k], starts[k + 1]):
                    _subtract_product(m, u, place[columns[slot]], u, reached[k], u, slot, True)
            reached[k] += 1
            if reached[k] < starts[k + 1]:
                following[k], waiting[columns[reached[k]]] = waiting[columns[reached[k]]], k
            k = later
        for s in range(m):
            u[m * first, s, s] = max(u[m * first, s, s], least[0, 0, s])
            shrink = 1.0 / math.sqrt(u[m * first, s, s])
            for slot in range(first, stop):
                pivot_row = shrink * u[m * slot, s]
                u[m * slot, s] = pivot_row
                for r in range(s + 1, m):
                    u[m * slot, r] = u[m * slot, r] - u[m * first, s, r] * pivot_row
        j += 1
    keep_alive(blocks)
    keep_alive(work)
    return j, products


@kernel
def solve(
    size: tuple,
    starts: Array,
    columns: Array,
    ends: Array,
    jacobians: Array,
    targets: Array,
    blocks: Array,
    work: Array,
    out: Array,
) -> float:
    """Write x = (UᵀU)⁻¹Jᵀ·targets to `out`, and return |Ux|². `work` holds n + 1 packs of zeros."""
    m, u, x, n = len(size), tile_of(blocks, 0, 1), tile_of(work, 0, 1), len(starts) - 1
    for e in range(len(ends)):
        for side in range(2):
            if ends[e, side] >= 0:
                for c in range(m):
                    total = 0.0
                    for r in range(m):
                        total += jacobians[e, side, r, c] * targets[e, r]
                    x[ends[e, side], 0, c] += total
    gain = 0.0
    for j in range(n):
        first = starts[j]
        for s in range(m):
            value = x[j, 0, s]
            for r in range(s):
                value -= u[m * first, r, s] * x[j, 0, r]
            x[j, 0, s] = value / u[m * first, s, s]
            gain += x[j, 0, s] * x[j, 0, s]
        for slot in range(first + 1, starts[j + 1]):
            x[columns[slot], 0] = _combine(m, x, 0, j, u, slot, x[columns[slot], 0], False)
    for j in range(n - 1, -1, -1):
        first = starts[j]
        for s in range(m - 1, -1, -1):
            products = splat(0.0)
            for slot in range(first + 1, starts[j + 1]):
                products += u[m * slot, s] * x[columns[slot], 0]
            x[n, 0] = products
            value = x[j, 0, s]
            for c in range(m):
                value -= x[n, 0, c] + (u[m * first, s, c] * x[j, 0, c] if c > s else 0.0)
            x[j, 0, s] = out[j, s] = value / u[m * first, s, s]
    keep_alive(blocks)
    keep_alive(work)
    return gain


@kernel
def invert(size: tuple, start: int, effort: int, starts: Array, columns: Array, blocks: Array, work: Array) -> tuple:
    """Replace U by the blocks of Z = (UᵀU)⁻¹, from the last row up (Takahashi). `work` holds three longest rows.

    It goes on after `start` rows, and stops and returns as `factorise` does.
    """
    m, z, w, products, j = len(size), tile_of(blocks, 0, 1), tile_of(work, 0, 1), 0, len(starts) - 1 - start
    while j > 0 and products < effort:
        j -= 1
        first, count = starts[j], starts[j + 1] - starts[j]
        products += count * (count - 1) // 2
        # w holds this row of N = diag(U)⁻¹·U (but U_jj⁻¹ first), then its transposes, then sums that add to Zᵀ.
        mirrors, sums = count, 2 * count
        for a in range(count):
            for s in range(m - 1, -1, -1):
                w[m * a, s] = z[m * (first + a), s] if a else splat(0.0)
                if a == 0:
                    w[0, s, s] = 1.0
                row = w[m * a, s]
                for r in range(s + 1, m):
                    row -= z[m * first, s, r] * w[m * a, r]
                w[m * a, s], w[m * (sums + a), s] = row * (1.0 / z[m * first, s, s]), 0.0
                for c in range(m):
                    w[m * (mirrors + a), c, s] = w[m * a, s, c]
        for s in range(m * count):
            z[m * first, s] = 0.0
        for a in range(1, count):
            slot = starts[columns[first + a]]
            for b in range(a, count):
                while columns[slot] != columns[first + b]:
                    slot += 1
                _subtract(size, z, first + b, w, a, z, slot)
                if b > a:
                    _subtract(size, w, sums + a, z, slot, w, mirrors + b)
        _subtract(size, z, first, w, 0, w, mirrors)
        for s in range(m):
            z[m * first, s] = -z[m * first, s]
        for a in range(1, count):
            for r in range(m):
                for c in range(m):
                    z[m * (first + a), r, c] += w[m * (sums + a), c, r]
            _subtract(size, z, first, z, first + a, w, mirrors + a)
        for r in range(m):  # rounding that is not symmetric would grow from row to row
            for c in range(r):
                z[m * first, r, c] = z[m * first, c, r] = 0.5 * (z[m * first, r, c] + z[m * first, c, r])
    keep_alive(blocks)
    keep_alive(work)
    return len(starts) - 1 - j, products


def as_matrices(blocks: Array, m: int) -> Array:
    """A view (count, m, m), from where tiles start."""
    skipped = -blocks.ctypes.data % (8 * LANES) // 8
    return blocks[skipped : skipped + len(blocks) - LANES].reshape(-1, m, LANES)[..., :m]
