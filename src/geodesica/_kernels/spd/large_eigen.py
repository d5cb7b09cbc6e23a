"""An eigensolver for large symmetric matrices, in a third of LAPACK's time. Lanes hold parts of one matrix.

Householder's reflections make it tridiagonal, in one sweep over the memory for each. QL gives the eigenvalues, of
eight matrices at once. Each eigenvector then follows from a twisted factorisation (Parlett and Dhillon, 1997).
"""

import math

import numpy as np

from geodesica._kernels.runtime.jit import helper, inline, kernel
from geodesica._kernels.runtime.pairing import flat
from geodesica._kernels.simd.lane_eigen import EPS, diagonalise
from geodesica._kernels.simd.lanes import (
    LANES,
    Pack,
    Tile,
    any_lane,
    dot,
    keep_alive,
    new_scratch,
    splat,
    sqrt,
    tile_at,
    tile_of,
    where,
)
from geodesica._kernels.simd.sheets import (
    A_IS_LOWER,
    B_IS_UPPER,
    clear_padding,
    lower_product,
    new_sheets,
    packs_in,
    sheet_of,
    total_of,
)
from geodesica._typing import Array

_CLOSE = 2e-3  # of the norm: eigenvectors whose values lie closer than this need to be made orthogonal


@helper
def _normalise(sheet: Tile, n: int) -> float:
    """Divide by about the largest entry, which is returned. That is not finite if any entry is not."""
    spare, size = packs_in(n) * LANES, splat(0.0)
    for i in range(n):
        row = splat(0.0)
        for k in range(i // LANES + 1):
            row += abs(sheet[i, k])
        size += row * (1 / n)
    total = total_of(size, sheet, spare) + 1e-290
    for i in range(n):
        for k in range(i // LANES + 1):
            sheet[i, k] = sheet[i, k] * (1 / total) if total < math.inf else splat(0.0)
    return total


@helper
def _tridiagonalise(a: Tile, n: int, bands: Array) -> None:
    """Row i ends as the normal v of the reflection I − v·vᵀ that cleared it. Diagonal blocks are held whole.

    Each sweep applies the last reflection, as a − u·wᵀ − w·uᵀ, and multiplies the result by the next normal.
    """
    spare = packs_in(n) * LANES
    u, w, v, image = spare + 1, spare + 2, spare + 3, spare + 4
    for i in range(n - 1, -1, -1):
        packs, u_i, w_i = i // LANES + 1, a[u, 0, i], a[w, 0, i]
        for k in range(packs):
            a[v, k], a[image, k] = a[i, k] - u_i * a[w, k] - w_i * a[u, k], 0.0
        bands[0, i], a[u, 0, i], a[w, 0, i] = a[v, 0, i], 0.0, 0.0
        for j in range(i, packs * LANES):
            a[v, 0, j] = 0.0
        square, scale = total_of(dot(a, v, a, v, 0, packs), a, spare), 0.0
        bands[1, i] = 0.0
        if square > 1e-200:
            last = a[v, 0, i - 1]
            bands[1, i] = coupling = -math.copysign(math.sqrt(square), last)
            a[v, 0, i - 1], scale = last - coupling, 1 / math.sqrt(square - last * coupling)
        for k in range(packs):
            a[v, k] = a[i, k] = a[v, k] * scale
        for j in range(0, i, 2):
            u0, w0, v0, u1, w1, v1 = a[u, 0, j], a[w, 0, j], a[v, 0, j], a[u, 0, j + 1], a[w, 0, j + 1], a[v, 0, j + 1]
            block, sum0, sum1 = j // LANES, splat(0.0), splat(0.0)
            for k in range(block + 1):
                uk, wk, vk = a[u, k], a[w, k], a[v, k]
                upper, lower = a[j, k] - u0 * wk - w0 * uk, a[j + 1, k] - u1 * wk - w1 * uk
                a[j, k], a[j + 1, k] = upper, lower
                sum0 += upper * vk
                sum1 += lower * vk
                if k < block:
                    a[image, k] = a[image, k] + upper * v0 + lower * v1
            a[image, 0, j], a[image, 0, j + 1] = total_of(sum0, a, spare), total_of(sum1, a, spare)
        a[image, 0, i] = 0.0
        overlap = 0.5 * total_of(dot(a, image, a, v, 0, packs), a, spare)
        for k in range(packs):
            a[u, k], a[w, k] = a[v, k], a[image, k] - overlap * a[v, k]


@kernel
def _reduce(
    matrices: Array, bases: Array, shifts: Array, whiteners: Array, sheets: Array, work: Array, bands: Array, keep: bool
) -> None:
    """Fill `bands` (count, 3, n) with each diagonal and the couplings to the left of it, over the norm in [2, 0]."""
    n = bands.shape[2]
    lower, upper, half = sheet_of(work, 0, n), sheet_of(work, 1, n), sheet_of(work, 2, n)
    for item in range(len(bands)):
        a, start = sheet_of(sheets, item if keep else 0, n), item * n * n
        base = start if len(bases) > n * n else 0
        clear_padding(a, n)
        for i in range(n):
            for j in range(n):
                entry = 0.5 * matrices[np.uintp(start + i * n + j)] + 0.5 * matrices[np.uintp(start + j * n + i)]
                a[i, 0, j] = entry - shifts[item] * bases[np.uintp(base + i * n + j)]
        if len(whiteners):
            if base or not item:
                clear_padding(lower, n)
                clear_padding(upper, n)
                for i in range(n):
                    for j in range(n):
                        lower[i, 0, j] = upper[j, 0, i] = whiteners[np.uintp(base + i * n + j)]
            lower_product(lower, a, half, n, np.intp(A_IS_LOWER))
            lower_product(half, upper, a, n, np.intp(B_IS_UPPER))
        size = _normalise(a, n)
        _tridiagonalise(a, n, bands[item])
        norm = 1e-290
        for i in range(n):
            norm = max(norm, abs(bands[item, 0, i]) + abs(bands[item, 1, i]))
        for i in range(n):
            bands[item, 0, i] /= norm
            bands[item, 1, i] /= norm
        bands[item, 2, 0] = size * norm if size < math.inf else math.nan


@kernel
def _eigenvalues(bands: Array, out: Array) -> None:
    count, n = out.shape
    scratch = new_scratch(3, n)  # only four rows are touched
    couplings, diagonal, work = tile_of(scratch, 0, n), tile_of(scratch, 1, n), tile_of(scratch, 2, n)
    for first in range(0, count, LANES):
        for lane in range(LANES):
            item = min(first + lane, count - 1)
            for i in range(n):
                diagonal[n, i, lane], couplings[n, i, lane] = bands[item, 0, i], bands[item, 1, (i + 1) % n]
        diagonalise(couplings, diagonal, work, n, False)
        for lane in range(min(LANES, count - first)):
            for i in range(n):
                out[first + lane, i] = diagonal[n, i, lane]
    keep_alive(scratch)


@inline
def _clear_of_zero(pivot: Pack) -> Pack:
    return where(abs(pivot) > EPS * EPS, pivot, EPS * EPS)


@helper
def _twist(bands: Array, value: Pack, z: Tile, n: int) -> tuple[Pack, Pack]:
    """Solve (T − value)·z = γ·e into row 0 of `z`, for the axis e with the least γ. Give γ and 1/|z|."""
    down = up = splat(0.0)
    for i in range(n):
        j = n - 1 - i
        z[1, i], z[2, j] = down, up  # what elimination from either end takes off the diagonal
        below, above = bands[1, i + 1] if j else 0.0, bands[1, j]
        z[3, i] = factor = -below / _clear_of_zero(bands[0, i] - value - down)
        z[4, j] = other = -above / _clear_of_zero(bands[0, j] - value - up)
        down, up = -below * factor, -above * other
    least, twist = splat(math.inf), splat(0.0)
    for i in range(n):
        gamma = bands[0, i] - value - z[1, i] - z[2, i]
        is_less = abs(gamma) < abs(least)
        least, twist = where(is_less, gamma, least), where(is_less, float(i), twist)
    rising = falling = square = splat(0.0)
    for i in range(n):
        j = n - 1 - i
        z[1, i] = falling = where(twist < i, z[4, i] * falling, where(twist > i, 0.0, 1.0))
        z[2, j] = rising = where(twist > j, z[3, j] * rising, where(twist < j, 0.0, 1.0))
    for i in range(n):
        entry = where(twist < i, z[1, i], z[2, i])
        z[0, i] = entry = where(abs(entry) < 1e-100, 0.0, entry)  # keeps clear of slow subnormal numbers
        square += entry * entry
    return least, 1.0 / sqrt(square)


@helper
def _reflect(normals: Tile, overlaps: Array, z: Tile, n: int) -> None:
    """Apply all reflections to the vectors in row 0 of `z`, four at a time."""
    for i in range(0, n, 4):
        length = min(i + 3, n)
        p = q = r = s = splat(0.0)
        for k in range(length):
            entry = z[0, k]
            p += normals[i, 0, k] * entry
            q += normals[i + 1, 0, k] * entry
            r += normals[i + 2, 0, k] * entry
            s += normals[i + 3, 0, k] * entry
        q = q - overlaps[i + 1, 0] * p
        r = r - overlaps[i + 2, 0] * p - overlaps[i + 2, 1] * q
        s = s - overlaps[i + 3, 0] * p - overlaps[i + 3, 1] * q - overlaps[i + 3, 2] * r
        for k in range(length):
            entry = z[0, k] - normals[i, 0, k] * p - normals[i + 1, 0, k] * q
            z[0, k] = entry - normals[i + 2, 0, k] * r - normals[i + 3, 0, k] * s


@helper
def _orthogonalise(rows: Tile, values: Array, n: int) -> bool:
    """Gram–Schmidt among close eigenvalues. False if two are so close that their vectors were not told apart."""
    packs = packs_in(n)
    for i in range(n):
        for j in range(i - 1, -1, -1):
            if values[i] - values[j] > _CLOSE:
                break
            overlap = total_of(dot(rows, i, rows, j, 0, packs), rows, packs * LANES)
            if not abs(overlap) < 1e-8:
                return False
            if abs(overlap) > 4 * EPS:
                for k in range(packs):
                    rows[i, k] -= overlap * rows[j, k]
    return True


@kernel
def _eigenvectors(sheets: Array, work: Array, bands: Array, values: Array, out: Array, failed: Array) -> None:
    """Fill the rows of `out`, and refine the rising `values`."""
    count, n = values.shape
    scratch, overlaps = np.empty((5 * n + 1) * LANES), np.empty((n + 3, 3))
    z, rows = tile_at(scratch, 0, n), sheet_of(work, 0, n)
    clear_padding(rows, n)
    for item in range(count):
        if failed[item]:
            continue
        normals, band, solved = sheet_of(sheets, item, n), bands[item], True
        for i in range(-(-n // 4) * 4):
            for j in range(i % 4):
                pack = dot(normals, i, normals, i - i % 4 + j, 0, i // LANES + 1)
                overlaps[i, j] = total_of(pack, rows, packs_in(n) * LANES)
        for first in range(0, n, LANES):
            for lane in range(LANES):
                z[0, 0, lane] = values[item, min(first + lane, n - 1)]
            value = z[0, 0]
            for _ in range(2):  # the first time for Rayleigh's quotient
                gamma, shrink = _twist(band, value, z, n)
                value += gamma * shrink * shrink
            solved = solved and not any_lane(~((abs(gamma) * shrink < n * EPS) & (shrink > 0.0)))
            _reflect(normals, overlaps, z, n)
            z[1, 0] = value
            for k in range(n):
                z[0, k] *= shrink
            for lane in range(min(LANES, n - first)):
                values[item, first + lane] = z[1, 0, lane]
                for k in range(n):
                    rows[first + lane, 0, k] = z[0, k, lane]
        failed[item] = not (solved and _orthogonalise(rows, values[item], n))
        for i in range(n):
            for k in range(n):
                out[item, i, k] = rows[i, 0, k]
    keep_alive(scratch)


def whitened_spectra(
    matrices: Array, bases: Array, shifts: Array, whiteners: Array | None, with_vectors: bool
) -> tuple[Array, Array]:
    """Of whitener·(matrix − shift·base)·whitenerᵀ: (count, n + 1, n) eigenvectors as rows, then rising eigenvalues.

    Also which matrices have eigenvalues too close for this method. Without vectors, the result has one row.
    """
    count, n = matrices.shape[:2]
    sheets, work = new_sheets(count if with_vectors else 1, n), new_sheets(3, n)
    bands, values = np.empty((count, 3, n)), np.empty((count, n))
    factors = flat(np.empty(0) if whiteners is None else whiteners)
    _reduce(flat(matrices), flat(bases), flat(shifts), factors, sheets, work, bands, with_vectors)
    _eigenvalues(bands, values)
    values.sort()
    failed = np.diff(values).min(axis=1, initial=1) < (1e-11 if with_vectors else 0)
    out = np.empty((count, n + 1 if with_vectors else 1, n))
    if with_vectors:
        _eigenvectors(sheets, work, bands, values, out, failed)
    out[:, -1] = values * bands[:, 2, :1]
    return out, failed
