"""Kernels for stacks of small Hermitian matrices. A complex matrix is a pair of tiles, and stacks are flat."""

from typing import TypeAlias

import numpy as np

from geodesica._kernels.runtime.jit import helper, inline, kernel
from geodesica._kernels.simd.lane_blocks import choose
from geodesica._kernels.simd.lane_eigen import diagonalise
from geodesica._kernels.simd.lane_matrices import whitening_limit
from geodesica._kernels.simd.lanes import (
    LANES,
    Pack,
    Tile,
    keep_alive,
    log_shifted,
    maximum,
    minimum,
    new_scratch,
    splat,
    sqrt,
    tile_of,
    where,
)
from geodesica._typing import Array

Pair: TypeAlias = tuple[Tile, Tile]

_whitening_limit = inline(whitening_limit)


@helper
def _pair(scratch: Array, slot: int, n: int) -> Pair:
    return tile_of(scratch, 2 * slot, n), tile_of(scratch, 2 * slot + 1, n)


@helper
def _gather(pair: Pair, flat: Array, indices: Array, n: int) -> None:
    real, imaginary = pair
    for i in range(n):
        for lane in range(LANES):
            row = (indices[lane] * n + i) * n
            for j in range(n):
                real[i, j, lane] = flat[np.uintp(2 * (row + j))]
                imaginary[i, j, lane] = flat[np.uintp(2 * (row + j) + 1)]


@inline
def _dot(a: Pair, i: int, b: Pair, j: int, stop: int) -> tuple[Pack, Pack]:
    """Σ a[i, k]·conj(b[j, k]) over k < stop."""
    (ar, ai), (br, bi) = a, b
    p = q = r = s = splat(0.0)
    for k in range(stop):
        x, y, u, v = ar[i, k], ai[i, k], br[j, k], bi[j, k]
        p += x * u
        q += y * v
        r += y * u
        s += x * v
    return p + q, r - s


@helper
def _times_adjoint(a: Pair, b: Pair, out: Pair, n: int, a_band: int, b_band: int) -> None:
    """The lower triangle of a·bᴴ. A band is 1 for a lower triangular matrix, and n for a full one."""
    for i in range(n):
        for j in range(i + 1):
            out[0][i, j], out[1][i, j] = _dot(a, i, b, j, min(i + a_band, j + b_band, n))


@helper
def _tridiagonalise(matrix: Pair, axes: Pair, work: Pair, n: int, rows: int) -> None:
    """Householder reflections, and phases that make the subdiagonal real. It ends in row n of the real tile.

    They multiply the first `rows` of `axes` on the right.
    """
    (real, imaginary), (wr, wi), (zr, zi) = matrix, work, axes
    cosine, sine = splat(1.0), splat(0.0)
    for i in range(n - 1, 0, -1):
        length, x, y = sqrt(_dot(matrix, i, matrix, i, i)[0]), real[i, i - 1], imaginary[i, i - 1]
        last = sqrt(x * x + y * y)
        c, s = where(last > 1e-140, x / last, 1.0), where(last > 1e-140, y / last, 0.0)
        weight = where(length > 1e-100, 1.0 / (length * (length + last)), 0.0)
        real[n, i - 1] = length
        real[i, i - 1], imaginary[i, i - 1] = x + c * length, y + s * length  # row i is the conjugate of the normal
        for j in range(i):
            x, y = real[i, j], imaginary[i, j]
            p, q = real[j, j] * x, real[j, j] * y
            for k in range(j):
                u, v = real[j, k], imaginary[j, k]
                p += u * real[i, k] + v * imaginary[i, k]
                q += u * imaginary[i, k] - v * real[i, k]
                wr[0, k] = wr[0, k] + x * u - y * v
                wi[0, k] = wi[0, k] + x * v + y * u
            wr[0, j], wi[0, j] = p, q
        overlap = 0.5 * weight * _dot(work, 0, matrix, i, i)[0]
        for j in range(i):
            x, y = real[i, j], imaginary[i, j]
            p, q = weight * (wr[0, j] - overlap * x), weight * (wi[0, j] - overlap * y)
            wr[0, j], wi[0, j] = p, q
            for k in range(j + 1):
                u, v, e, f = wr[0, k], wi[0, k], real[i, k], imaginary[i, k]
                real[j, k] = real[j, k] - x * u - y * v - p * e - q * f
                imaginary[j, k] = imaginary[j, k] - x * v + y * u - p * f + q * e
        cosine, sine = -(c * cosine + s * sine), s * cosine - c * sine
        for j in range(rows):
            p, q = _dot(axes, j, matrix, i, i)
            p, q = weight * p, weight * q
            for k in range(i):
                e, f = real[i, k], imaginary[i, k]
                zr[j, k], zi[j, k] = zr[j, k] - p * e + q * f, zi[j, k] - p * f - q * e
            p, q = zr[j, i - 1], zi[j, i - 1]
            zr[j, i - 1], zi[j, i - 1] = p * cosine - q * sine, p * sine + q * cosine


@kernel
def measure_asymmetry(start: int, stop: int, n: int, flat: Array, margin: float, out: Array) -> None:
    """That of each coherency matrix, or infinity unless its eigenvalues all exceed `margin`."""
    indices, scratch = np.empty(LANES, np.intp), new_scratch(2, n)
    real, imaginary = matrix = _pair(scratch, np.intp(0), n)
    for first in range(start, stop, LANES):
        choose(indices, first, stop, 1, stop)
        _gather(matrix, flat, indices, n)
        asymmetry = pivot = splat(0.0)
        for i in range(n):  # Cholesky's factor takes the lower triangle, and row n the inverse roots of both diagonals
            imaginary[n, i] = 1.0 / sqrt(real[i, i])
            for j in range(i + 1):
                x, y, u, v = real[i, j], imaginary[i, j], real[j, i], imaginary[j, i]
                skew = maximum(abs(x - u), abs(y + v)) * imaginary[n, i] * imaginary[n, j]
                asymmetry = maximum(skew, asymmetry) + 0.0 * skew
                p, q = _dot(matrix, i, matrix, j, j)
                pivot = 0.5 * x + 0.5 * u - p
                real[i, j], imaginary[i, j] = pivot * real[n, j], (0.5 * y - 0.5 * v - q) * real[n, j]
            pivot -= margin / (imaginary[n, i] * imaginary[n, i])
            real[n, i] = 1.0 / sqrt(pivot)
        real[0, 0] = where((pivot > 0.0) & (asymmetry < np.inf), asymmetry, np.inf)  # any NaN reaches the last pivot
        for lane in range(min(LANES, stop - first)):
            out[first + lane] = real[0, 0, lane]
    keep_alive(scratch)


@kernel
def take_logs(
    start: int, stop: int, n: int, points: Array, repeats: int, given: Array, squares: Array, out: Array
) -> None:
    """Item k pairs point k // repeats with base k modulo their number. Rows of `given` are bases, M and F.

    `squares` gets Σ log²λ over the eigenvalues of M·point·Mᴴ, or NaN if they are too far apart to be exact. Unless it
    is empty, `out` gets F·log(M·point·Mᴴ)·Fᴴ.
    """
    n_bases, rows, one = given.shape[1] // (2 * n * n), n if out.size else 0, np.intp(1)
    indices, scratch = np.empty(LANES, np.intp), new_scratch(14, n)
    base, whitener, frame = _pair(scratch, one - 1, n), _pair(scratch, one, n), _pair(scratch, one + 1, n)
    matrix, work, axes = _pair(scratch, one + 2, n), _pair(scratch, one + 3, n), _pair(scratch, one + 4, n)
    (real, imaginary), vectors = matrix, tile_of(scratch, 12, n)
    for first in range(start, stop, LANES):
        count = min(LANES, stop - first)
        if first == start or n_bases > 1:
            choose(indices, first, stop, 1, n_bases)
            for slot in range(3):
                _gather(_pair(scratch, slot, n), given[slot], indices, n)
        choose(indices, first, stop, repeats, stop)
        _gather(matrix, points, indices, n)

        # Points that may be close are subtracted first, which is exact, and the logarithm adds the identity back.
        shift = where((real[0, 0] > 0.5 * base[0][0, 0]) & (real[0, 0] < 2.0 * base[0][0, 0]), 1.0, 0.0)
        for i in range(n):
            for j in range(n):
                real[i, j] -= shift * base[0][i, j]
                imaginary[i, j] -= shift * base[1][i, j]
                if rows:
                    axes[0][i, j], axes[1][i, j], vectors[i, j] = frame[0][i, j], frame[1][i, j], 1.0 * (i == j)
        _times_adjoint(whitener, matrix, work, n, one, n)
        _times_adjoint(work, whitener, matrix, n, n, one)
        size = splat(1e-290)
        for i in range(n):
            for j in range(i + 1):
                size = maximum(abs(real[i, j]) + abs(imaginary[i, j]), size)
        shrink = 1.0 / size
        for i in range(n):
            for j in range(i + 1):
                real[i, j], imaginary[i, j] = real[i, j] * shrink, imaginary[i, j] * shrink

        _tridiagonalise(matrix, axes, work, n, rows)
        for i in range(n):
            vectors[n, i] = real[i, i]
        diagonalise(real, vectors, work[0], n, rows > 0)
        smallest = largest = size * vectors[n, 0]
        total = splat(0.0)
        for i in range(n):
            value = size * vectors[n, i]
            smallest, largest = minimum(value, smallest), maximum(value, largest)
            vectors[n, i] = value = log_shifted(value, shift)
            total += value * value
        smallest, largest = smallest + shift, largest + shift
        easy = (largest < _whitening_limit(n) * smallest) & (smallest > 1e-250) & (size < 1e250)
        real[n, 0] = where(easy, total, np.nan)
        for lane in range(count):
            squares[first + lane] = real[n, 0, lane]
        if rows:
            _recompose(axes, vectors, work, matrix, n)
            _scatter(matrix, out[first : first + count], n)
    keep_alive(scratch)


@helper
def _recompose(axes: Pair, vectors: Tile, work: Pair, out: Pair, n: int) -> None:
    """The lower triangle of Z·Q·diag(values)·Qᵀ·Zᴴ, for the axes Z and the real eigenvectors Q."""
    inner = out[0]
    for i in range(n):
        for k in range(n):
            inner[n, k] = vectors[i, k] * vectors[n, k]
        for j in range(i + 1):
            p = splat(0.0)
            for k in range(n):
                p += inner[n, k] * vectors[j, k]
            inner[i, j] = inner[j, i] = p
    for i in range(n):
        for j in range(0, n, 2):
            j2 = min(j + 1, n - 1)
            p = q = r = s = splat(0.0)
            for k in range(n):
                x, y, u, v = axes[0][i, k], axes[1][i, k], inner[j, k], inner[j2, k]
                p += x * u
                q += y * u
                r += x * v
                s += y * v
            work[0][i, j], work[1][i, j], work[0][i, j2], work[1][i, j2] = p, q, r, s
    _times_adjoint(work, axes, out, n, n, n)


@helper
def _scatter(matrix: Pair, out: Array, n: int) -> None:
    """Fill each row of `out` from the lower triangle in its lane."""
    real, imaginary = matrix
    for i in range(n):
        imaginary[i, i] = 0.0
        for j in range(i + 1, n):
            real[i, j], imaginary[i, j] = real[j, i], -imaginary[j, i]
        for lane in range(len(out)):
            for j in range(n):
                out[lane, np.uintp(2 * (i * n + j))] = real[i, j, lane]
                out[lane, np.uintp(2 * (i * n + j) + 1)] = imaginary[i, j, lane]
