"""How well one image explains samples of another, and the derivatives of that by a rigid motion.

Every criterion is a function of one table. Its rows are bins of the explaining image, with quadratic B-spline windows.
Its columns are bins of the explained intensity for mutual information, and else that intensity's first moments.
"""

import math

import numpy as np

from geodesica._kernels.linalg.triples import cross, dot
from geodesica._kernels.runtime.jit import frozen, helper, inline, kernel
from geodesica._kernels.runtime.threads import parallel_map, spans
from geodesica._typing import Array

_SAMPLES_PER_TASK = 20_000
_TINY = 1e-12
_ONE = np.uintp(1)
_F = np.float32

# Samples go in batches, so that the arithmetic between looking up voxels and filling the table runs in SIMD. A batch is
# a flat array of rows, whose fixed offsets show the compiler that they do not overlap.
_BATCH = 128
_PLACE, _CORNERS, _SCRATCH = 0, 3 * _BATCH, 19 * _BATCH  # 3 rows; 8 for each channel
_POINT, _LEFT, _RIGHT, _FIRST, _SECOND, _RECORD = (k * _BATCH for k in (0, 3, 4, 5, 10, 15))
_WEIGHT = _LEFT  # until it is split between two columns
_SLOPES, _PULL = _BATCH, 4 * _BATCH  # within each of the two channels, after the position among its bins


@inline
def _locate(shape: tuple, matrix: Array, points: Array, i: int) -> tuple:
    """Whether a point lands in the grid, the flat index of its cell, and its place in that cell."""
    p, q, r = points[i, 0], points[i, 1], points[i, 2]
    x = matrix[0, 0] * p + matrix[0, 1] * q + matrix[0, 2] * r + matrix[0, 3]
    y = matrix[1, 0] * p + matrix[1, 1] * q + matrix[1, 2] * r + matrix[1, 3]
    z = matrix[2, 0] * p + matrix[2, 1] * q + matrix[2, 2] * r + matrix[2, 3]
    if not (0 <= x < shape[0] - 1 and 0 <= y < shape[1] - 1 and 0 <= z < shape[2] - 1):
        return False, np.uintp(0), (0.0, 0.0, 0.0)
    a, b, c = int(x), int(y), int(z)
    return True, np.uintp((a * shape[1] + b) * shape[2] + c), (x - a, y - b, z - c)


@inline
def _corners(flat: Array, shape: tuple, cell: int) -> tuple:
    row, plane, up = np.uintp(shape[2]), np.uintp(shape[1] * shape[2]), cell + _ONE
    low = flat[cell], flat[cell + row], flat[cell + plane], flat[cell + plane + row]
    return *low, flat[up], flat[up + row], flat[up + plane], flat[up + plane + row]


@inline
def _trilinear(corners: tuple, place: tuple) -> tuple:
    """The value, and its three derivatives."""
    (x, y, z), (a, b, c, d) = place, corners[:4]
    da, db, dc, dd = corners[4] - a, corners[5] - b, corners[6] - c, corners[7] - d
    e, f, g, h = a + z * da, b + z * db, c + z * dc, d + z * dd
    near, far = e + y * (f - e), g + y * (h - g)
    near_z, far_z = da + y * (db - da), dc + y * (dd - dc)
    return near + x * (far - near), far - near, f - e + x * (h - g - f + e), near_z + x * (far_z - near_z)


@inline
def _triple(rows: Array, at: int) -> tuple:
    return rows[at], rows[at + _BATCH], rows[at + 2 * _BATCH]


@inline
def _store(rows: Array, at: int, values: tuple) -> None:
    for k in range(len(values)):
        rows[at + k * _BATCH] = values[k]


@inline
def _interpolate(scratch: Array, corners: int, bins: int, count: int, record: Array, channel: int) -> None:
    """Each sample's position among the bins, and the derivatives of that."""
    width = _F(bins - 2.001)
    for n in range(count):
        at = corners + n
        eight = *_triple(scratch, at), *_triple(scratch, at + 3 * _BATCH), *_triple(scratch, at + 5 * _BATCH)[1:]
        value, x, y, z = _trilinear(eight, _triple(scratch, _PLACE + n))
        slope = width if (value > 0) & (value < 1) else _F(0)
        _store(record, channel + n, (min(max(value, _F(0)), _F(1)) * width, slope * x, slope * y, slope * z))


@helper
def _mutual_information(table: Array) -> float:
    """Also replaces the table by the derivative of the total information."""
    rows, columns, total = np.zeros(table.shape[0]), np.zeros(table.shape[1]), 0.0
    for k in range(table.shape[0]):
        for j in range(table.shape[1]):
            rows[k] += table[k, j]
            columns[j] += table[k, j]
        total += rows[k]
    information = 0.0
    for k in range(table.shape[0]):
        for j in range(table.shape[1]):
            count = table[k, j]
            if count > 0:
                table[k, j] = math.log(count / rows[k])
                information += count * table[k, j]
    for column in columns:
        if column > 0:
            information -= column * math.log(column / total)
    return information / total


@helper
def _correlation_ratio(table: Array, squares: float) -> float:
    """−½·log(1 − η²), which is the mutual information if residuals are Gaussian. Replaces the table likewise."""
    total, first_moment, residual = 0.0, 0.0, squares
    for k in range(len(table)):
        total += table[k, 0]
        first_moment += table[k, 1]
        residual -= table[k, 1] ** 2 / (table[k, 0] + _TINY)
    spread = max(squares - first_moment**2 / total, 0.0) + 1e-6 * total
    residual = max(residual, 0.0) + 1e-6 * total
    for k in range(len(table)):
        mean = table[k, 1] / (table[k, 0] + _TINY)
        table[k, 0], table[k, 1] = -0.5 * mean**2 * total / residual, mean * total / residual
    return 0.5 * math.log(spread / residual)


@inline
def _gather(
    image: tuple, shape: tuple, samples: tuple, bivariate: bool, matrix: Array, i: int, batch: tuple
) -> tuple[int, int]:
    """Fill a batch with the samples from `i` on that overlap. Returns their count, and the next sample."""
    (trust, intensity, edges), (points, _, weights), (scratch, record, kept) = image, samples, batch
    n, across = 0, np.uintp((shape[1] + 1) * shape[2] + 1)
    while n < _BATCH and i < len(points):
        inside, cell, place = _locate(shape, matrix, points, np.uintp(i))
        if inside:
            weight = weights[np.uintp(i)]
            if trust[cell] + trust[cell + across] < 1.999:
                weight *= _trilinear(_corners(trust, shape, cell), place)[0]
            if weight > 1e-4:
                at = n & (_BATCH - 1)  # which shows that it is not negative
                kept[at], record[_WEIGHT + at] = i, weight
                _store(scratch, _PLACE + at, place)
                _store(scratch, _CORNERS + at, _corners(intensity, shape, cell))
                if bivariate:
                    _store(scratch, _CORNERS + 8 * _BATCH + at, _corners(edges, shape, cell))
                n += 1
        i += 1
    return n, i


@inline
def _column(matrix: Array, k: int) -> tuple:
    return _F(matrix[0, k]), _F(matrix[1, k]), _F(matrix[2, k])


@inline
def _place(position: float) -> tuple:
    """The first of three bins, their weights, and the derivatives of those."""
    first = int(position)
    t = float(position) - first
    return np.uintp(first), (0.5 * (1 - t) ** 2, 0.5 + t * (1 - t), 0.5 * t * t), (t - 1, 1 - 2 * t, t)


@inline
def _tabulate(record: Array, own: Array, count: int, values: Array, bins: tuple, table: Array, cells: Array) -> tuple:
    """Add a batch to the table. Returns its weight, the sum of the squared weights, and that of the squared values."""
    width, total, crowding, squares = np.uintp(max(bins[2], 2)), 0.0, 0.0, 0.0
    stride = np.uintp(bins[1]) * width
    for n in range(count):
        weight, value = float(record[_WEIGHT + n]), values[own[n]]
        total += weight
        crowding += weight * weight
        if bins[2]:
            position = value * (bins[2] - 1.001)
            column = int(position)
            b = weight * (position - column)
            a = weight - b
        else:
            column, a, b = 0, weight, weight * value
            squares += b * value
        first, shares, _ = _place(record[_FIRST + n])
        at = first * stride + np.uintp(column)
        if bins[1] > 1:
            second, others, _ = _place(record[_SECOND + n])
            at += second * width
            for k in range(3):
                for m in range(3):
                    entry = at + np.uintp(k) * stride + np.uintp(m) * width
                    table[entry] += shares[k] * others[m] * a
                    table[entry + _ONE] += shares[k] * others[m] * b
        else:
            for k in range(3):
                table[at + np.uintp(k) * stride] += shares[k] * a
                table[at + np.uintp(k) * stride + _ONE] += shares[k] * b
        cells[n], record[_LEFT + n], record[_RIGHT + n] = at, a, b
    return total, crowding, squares


@inline
def _pull(record: Array, count: int, bins: tuple, table: Array, cells: Array) -> None:
    """The derivative of the information by each sample's position among the bins."""
    width = np.uintp(max(bins[2], 2))
    stride = np.uintp(bins[1]) * width
    for n in range(count):
        at, a, b = np.uintp(cells[n]), record[_LEFT + n], record[_RIGHT + n]
        pull, (_, shares, slopes) = 0.0, _place(record[_FIRST + n])
        if bins[1] > 1:
            other_pull, (_, others, other_slopes) = 0.0, _place(record[_SECOND + n])
            for k in range(3):
                for m in range(3):
                    entry = at + np.uintp(k) * stride + np.uintp(m) * width
                    gain = a * table[entry] + b * table[entry + _ONE]
                    pull += slopes[k] * others[m] * gain
                    other_pull += shares[k] * other_slopes[m] * gain
            record[_SECOND + _PULL + n] = other_pull
        else:
            for k in range(3):
                entry = at + np.uintp(k) * stride
                pull += slopes[k] * (a * table[entry] + b * table[entry + _ONE])
        record[_FIRST + _PULL + n] = pull


@inline
def _scores(record: Array, count: int, bivariate: bool, matrix: Array, out: Array) -> None:
    """Six rows: each sample's pull, as a torque and a force along the axes of the points."""
    across, along, up = _column(matrix, 0), _column(matrix, 1), _column(matrix, 2)
    for n in range(count):
        pull, (x, y, z) = record[_FIRST + _PULL + n], _triple(record, _FIRST + _SLOPES + n)
        x, y, z = pull * x, pull * y, pull * z
        if bivariate:
            pull, (p, q, r) = record[_SECOND + _PULL + n], _triple(record, _SECOND + _SLOPES + n)
            x, y, z = x + pull * p, y + pull * q, z + pull * r
        force = dot(across, (x, y, z)), dot(along, (x, y, z)), dot(up, (x, y, z))
        _store(out, n, (*cross(_triple(record, _POINT + n), force), *force))


@inline
def _clear(values: Array) -> None:
    for k in range(len(values)):
        values[k] = 0


@kernel
def _compare(
    image: tuple, shape: tuple, samples: tuple, bins: tuple, matrices: Array, results: Array, scores: Array
) -> None:
    points, bivariate, count = samples[0], bins[1] > 1, len(samples[0])
    grid = np.empty((bins[0] * bins[1], max(bins[2], 2)))
    table, room = grid.reshape(-1), count // _BATCH + 1 if len(scores) else 1
    scratch, sums, records = np.empty(_SCRATCH, _F), np.empty(6 * _BATCH, _F), np.empty((room, _RECORD), _F)
    kept, cells = np.empty((room, _BATCH), np.uint32), np.empty((room, _BATCH), np.uint32)
    for pose in range(len(matrices)):
        matrix, result = matrices[pose], results[pose]
        _clear(table)
        i, n_kept, total, crowding, squares = 0, 0, 0.0, 0.0, 0.0
        while i < count:
            batch = min(n_kept // _BATCH, room - 1)
            record = records[batch]
            size, i = _gather(image, shape, samples, bivariate, matrix, i, (scratch, record, kept[batch]))
            _interpolate(scratch, _CORNERS, bins[0], size, record, _FIRST)
            if bivariate:
                _interpolate(scratch, _CORNERS + 8 * _BATCH, bins[1], size, record, _SECOND)
            more = _tabulate(record, kept[batch], size, samples[1], bins, table, cells[batch])
            n_kept, total, crowding, squares = n_kept + size, total + more[0], crowding + more[1], squares + more[2]
        if not n_kept:
            continue
        result[0] = _mutual_information(grid) if bins[2] else _correlation_ratio(grid, squares)
        result[1], result[2] = total, total * total / crowding
        if not len(scores):
            continue
        _clear(sums)
        for first in range(0, n_kept, _BATCH):
            record, own, size = records[first // _BATCH], kept[first // _BATCH], min(n_kept - first, _BATCH)
            _pull(record, size, bins, table, cells[first // _BATCH])
            for n in range(size):
                _store(record, _POINT + n, (points[own[n], 0], points[own[n], 1], points[own[n], 2]))
            _scores(record, size, bivariate, matrix, scratch)
            for k in range(6):
                for n in range(size):
                    sums[k * _BATCH + n] += scratch[k * _BATCH + n]
            for n in range(size if scores.shape[1] else 0):
                for k in range(6):
                    scores[pose, own[n], k] = scratch[k * _BATCH + n]
        for n in range(_BATCH):
            for k in range(6):
                result[3 + k] += sums[k * _BATCH + n]


def compare(
    channels: list[Array], samples: tuple, bins: tuple[int, int, int], matrices: Array, detail: int
) -> tuple[Array, Array, Array, Array]:
    """For each matrix from points to voxels: information per weight, overlap, gradient and scores.

    The overlap is two numbers: its weight, and Kish's effective count of its samples.

    Args:
        channels: The explaining image's trust, its intensity and, if there are bins for it, its gradient norm.
        samples: Points, and their intensities and weights.
        bins: Of the intensity, of its gradient norm (1 for none), and of the samples (0 for a correlation ratio).
        matrices: (n, 4, 4).
        detail: From 1, fill in the gradient of the total information by a twist of the points. From 2, also the
            scores, which are each sample's part of it.
    """
    count, shape = len(samples[0]), channels[0].shape
    image = tuple(channels[k].ravel() for k in (0, 1, -1))
    results = np.zeros((len(matrices), 9))
    scores = np.zeros((len(matrices) if detail else 0, count if detail > 1 else 0, 6), np.float32)
    matrices = frozen(matrices)
    parallel_map(
        lambda span: _compare(image, shape, samples, bins, matrices[span], results[span], scores[span]),
        spans(len(matrices), _SAMPLES_PER_TASK // max(count, 1)),
    )
    return results[:, 0], results[:, 1:3], results[:, 3:], scores


@kernel
def _look_up(flat: Array, shape: tuple, matrix: Array, points: Array, out: Array) -> None:
    for i in range(len(points)):
        inside, cell, place = _locate(shape, matrix, points, i)
        out[i] = _trilinear(_corners(flat, shape, cell), place)[0] if inside else 0.0


def look_up(volume: Array, matrix: Array, points: Array) -> Array:
    """A float32 volume at the voxels to which `matrix` sends points, and 0 beyond its grid."""
    out = np.empty(len(points))
    _look_up(volume.ravel(), volume.shape, frozen(matrix), frozen(points), out)
    return out
