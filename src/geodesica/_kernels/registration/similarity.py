"""How well one image explains samples of another, and the derivatives of that by a rigid motion.

Every criterion is a function of one table. Its rows are bins of the explaining image, with quadratic B-spline windows.
Its columns are bins of the explained intensity for mutual information, and else that intensity's first moments.
"""

import math

import numpy as np

from geodesica._kernels.runtime.jit import frozen, helper, inline, kernel
from geodesica._kernels.runtime.threads import parallel_map, spans
from geodesica._typing import Array

_SAMPLES_PER_TASK = 20_000
_TINY = 1e-12
_ONE = np.uintp(1)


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
def _trilinear(flat: Array, shape: tuple, cell: int, place: tuple) -> tuple:
    """The value, and its three derivatives."""
    x, y, z = place
    row, plane = np.uintp(shape[2]), np.uintp(shape[1] * shape[2])
    a, b, c, d = flat[cell], flat[cell + row], flat[cell + plane], flat[cell + plane + row]
    up = cell + _ONE
    da, db, dc, dd = flat[up] - a, flat[up + row] - b, flat[up + plane] - c, flat[up + plane + row] - d
    e, f, g, h = a + z * da, b + z * db, c + z * dc, d + z * dd
    near, far = e + y * (f - e), g + y * (h - g)
    near_z, far_z = da + y * (db - da), dc + y * (dd - dc)
    return near + x * (far - near), far - near, f - e + x * (h - g - f + e), near_z + x * (far_z - near_z)


@inline
def _window(value: float, bins: int) -> tuple:
    """For a value from 0 to 1: the first of three bins, their weights, and the derivatives of those."""
    width = bins - 2.001
    position = min(max(value, 0.0), 1.0) * width
    first = int(position)
    t, slope = position - first, width if 0 < value < 1 else 0.0
    weights = 0.5 * (1 - t) ** 2, 0.5 + t * (1 - t), 0.5 * t * t
    return first, weights, ((t - 1) * slope, (1 - 2 * t) * slope, t * slope)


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


@kernel
def _compare(
    image: tuple, shape: tuple, samples: tuple, bins: tuple, matrices: Array, results: Array, scores: Array
) -> None:
    (trust, intensity, edges), (points, values, weights), (n_first, n_second, n_columns) = image, samples, bins
    bivariate, count = n_second > 1, len(points)
    table = np.empty((n_first * n_second, max(n_columns, 2)))
    kept, columns, found = np.empty(count, np.uintp), np.empty(count, np.uintp), np.empty((count, 10), np.float32)
    for pose in range(len(matrices)):
        matrix, result = matrices[pose], results[pose]
        table.fill(0.0)
        n_kept, total, squares = 0, 0.0, 0.0
        for i in range(count):
            inside, cell, place = _locate(shape, matrix, points, i)
            weight = weights[i] * _trilinear(trust, shape, cell, place)[0] if inside else 0.0
            if weight <= 1e-4:
                continue
            total += weight
            if n_columns:
                position = values[i] * (n_columns - 1.001)
                j = np.uintp(position)
                b = weight * (position - j)
                a = weight - b
            else:
                j, a, b = np.uintp(0), weight, weight * values[i]
                squares += b * values[i]
            at = np.uintp(n_kept)
            kept[at], columns[at], found[at, 0], found[at, 1] = i, j, a, b
            found[at, 2], found[at, 3], found[at, 4], found[at, 5] = _trilinear(intensity, shape, cell, place)
            first, shares, _ = _window(found[at, 2], n_first)
            if bivariate:
                found[at, 6], found[at, 7], found[at, 8], found[at, 9] = _trilinear(edges, shape, cell, place)
                second, others, _ = _window(found[at, 6], n_second)
                for k in range(3):
                    for m in range(3):
                        row = np.uintp((first + k) * n_second + second + m)
                        table[row, 0] += shares[k] * others[m] * a
                        table[row, 1] += shares[k] * others[m] * b
            else:
                for k in range(3):
                    table[np.uintp(first + k), j] += shares[k] * a
                    table[np.uintp(first + k), j + _ONE] += shares[k] * b
            n_kept += 1
        if not n_kept:
            continue
        result[0] = _mutual_information(table) if n_columns else _correlation_ratio(table, squares)
        result[1] = total
        for n in range(n_kept if len(scores) else 0):
            i, j, a, b = kept[n], columns[n], found[n, 0], found[n, 1]
            first, shares, slopes = _window(found[n, 2], n_first)
            pull = x = y = z = 0.0
            if bivariate:
                second, others, other_slopes = _window(found[n, 6], n_second)
                other_pull = 0.0
                for k in range(3):
                    for m in range(3):
                        row = np.uintp((first + k) * n_second + second + m)
                        gain = a * table[row, 0] + b * table[row, 1]
                        pull += slopes[k] * others[m] * gain
                        other_pull += shares[k] * other_slopes[m] * gain
                x, y, z = other_pull * found[n, 7], other_pull * found[n, 8], other_pull * found[n, 9]
            else:
                for k in range(3):
                    pull += slopes[k] * (a * table[np.uintp(first + k), j] + b * table[np.uintp(first + k), j + _ONE])
            x, y, z = x + pull * found[n, 3], y + pull * found[n, 4], z + pull * found[n, 5]
            u = matrix[0, 0] * x + matrix[1, 0] * y + matrix[2, 0] * z
            v = matrix[0, 1] * x + matrix[1, 1] * y + matrix[2, 1] * z
            w = matrix[0, 2] * x + matrix[1, 2] * y + matrix[2, 2] * z
            p, q, r = points[i, 0], points[i, 1], points[i, 2]
            score = q * w - r * v, r * u - p * w, p * v - q * u, u, v, w
            for k in range(6):
                result[2 + k] += score[k]
            if scores.shape[1]:
                for k in range(6):
                    scores[pose, i, k] = score[k]


def compare(
    channels: list[Array], samples: tuple, bins: tuple[int, int, int], matrices: Array, detail: int
) -> tuple[Array, Array, Array, Array]:
    """For each matrix from points to voxels: information per weight, weight in the overlap, gradient and scores.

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
    results = np.zeros((len(matrices), 8))
    scores = np.zeros((len(matrices) if detail else 0, count if detail > 1 else 0, 6), np.float32)
    matrices = frozen(matrices)
    parallel_map(
        lambda span: _compare(image, shape, samples, bins, matrices[span], results[span], scores[span]),
        spans(len(matrices), _SAMPLES_PER_TASK // max(count, 1)),
    )
    return results[:, 0], results[:, 1], results[:, 2:], scores


@kernel
def _look_up(flat: Array, shape: tuple, matrix: Array, points: Array, out: Array) -> None:
    for i in range(len(points)):
        inside, cell, place = _locate(shape, matrix, points, i)
        out[i] = _trilinear(flat, shape, cell, place)[0] if inside else 0.0


def look_up(volume: Array, matrix: Array, points: Array) -> Array:
    """A float32 volume at the voxels to which `matrix` sends points, and 0 beyond its grid."""
    out = np.empty(len(points))
    _look_up(volume.ravel(), volume.shape, frozen(matrix), frozen(points), out)
    return out
