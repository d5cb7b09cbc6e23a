"""Large matrices, one at a time. A sheet is a tile whose lanes hold neighbours in a row, padded with zeros.

`sheet[i, k]` is pack k of row i, and `sheet[i, 0, j]` is entry (i, j).
"""

import numpy as np

from geodesica._kernels.runtime.jit import helper, inline
from geodesica._kernels.simd.lanes import LANES, Pack, Tile, splat, tile_at
from geodesica._typing import Array

SPARE = 5  # rows below the padding, for vectors
A_IS_LOWER, B_IS_UPPER, BOTH_FULL = range(3)


@inline
def packs_in(n: int) -> int:
    return (n + LANES - 1) // LANES


def new_sheets(count: int, n: int) -> Array:
    packs = packs_in.py_func(n)
    return np.empty((count * (packs * LANES + SPARE) * (packs | 1) + 1) * LANES)


@inline
def sheet_of(memory: Array, slot: int, n: int) -> Tile:
    stride = packs_in(n) | 1
    return tile_at(memory, slot * (packs_in(n) * LANES + SPARE) * stride * LANES, stride)


@inline
def total_of(pack: Pack, sheet: Tile, spare: int) -> float:
    """The sum of the lanes, by way of a spare row."""
    sheet[spare, 0] = pack
    low = (sheet[spare, 0, 0] + sheet[spare, 0, 1]) + (sheet[spare, 0, 2] + sheet[spare, 0, 3])
    return low + ((sheet[spare, 0, 4] + sheet[spare, 0, 5]) + (sheet[spare, 0, 6] + sheet[spare, 0, 7]))


@helper
def clear_padding(sheet: Tile, n: int) -> None:
    """Zero the last pack of each row, and the rows from n on."""
    packs = packs_in(n)
    for i in range(packs * LANES + SPARE):
        for k in range(packs - 1 if i < n else 0, packs):
            sheet[i, k] = 0.0


@helper
def lower_product(a: Tile, b: Tile, out: Tile, n: int, form: int) -> None:
    """The blocks of a·b up to the diagonal. `form` says which zeros to skip."""
    for column in range(packs_in(n)):
        for i in range(column * LANES, n, 4):
            p = q = r = s = splat(0.0)
            for k in range(min(n, i + 4 if form == A_IS_LOWER else (column + 1) * LANES if form == B_IS_UPPER else n)):
                entries = b[k, column]
                p += a[i, 0, k] * entries
                q += a[i + 1, 0, k] * entries
                r += a[i + 2, 0, k] * entries
                s += a[i + 3, 0, k] * entries
            out[i, column], out[i + 1, column], out[i + 2, column], out[i + 3, column] = p, q, r, s
