"""Symmetric eigensolvers, one matrix per lane.

Each leaves the eigenvalues in row n of `vectors` and, if asked, multiplies its first n rows on the right by the matrix
of eigenvectors. A lane that has converged is left untouched, so its result does not depend on its neighbours.
"""

import numpy as np

from geodesica._kernels.runtime.jit import helper, inline
from geodesica._kernels.simd.lanes import Pack, Tile, any_lane, copysign, dot, maximum, minimum, splat, sqrt, where

EPS = float(np.finfo(float).eps)
_TINY = 1e-290
_MAX_SWEEPS = 60

# The largest root of x³ − 3x = 2r for 0 ≤ r ≤ 1, close enough for one Newton step to finish.
_ROOT = tuple(
    np.polynomial.Chebyshev.interpolate(lambda r: 2 * np.cos(np.arccos(r) / 3), 7, domain=[0, 1])
    .convert(kind=np.polynomial.Polynomial)
    .coef
)


@inline
def jacobi_rotation(a: Pack, b: Pack, c: Pack) -> tuple[Pack, Pack]:
    """Cosine and tangent of the smallest rotation that diagonalises [[a, b], [b, c]]."""
    half_gap = 0.5 * (c - a)
    tangent = b / (half_gap + copysign(sqrt(half_gap * half_gap + b * b + _TINY), half_gap))
    return 1.0 / sqrt(1.0 + tangent * tangent), tangent


@inline
def eigh_2x2(matrix: Tile, vectors: Tile, with_vectors: bool) -> None:
    a, b, c = matrix[0, 0], matrix[1, 0], matrix[1, 1]
    shrink = 1.0 / (abs(a) + abs(b) + abs(c) + _TINY)
    cosine, tangent = jacobi_rotation(a * shrink, b * shrink, c * shrink)
    vectors[2, 0], vectors[2, 1] = a - tangent * b, c + tangent * b
    if with_vectors:
        for i in range(2):
            x, y = vectors[i, 0], vectors[i, 1]
            vectors[i, 0], vectors[i, 1] = cosine * (x - tangent * y), cosine * (y + tangent * x)


@inline
def eigh_3x3(matrix: Tile, vectors: Tile, with_vectors: bool) -> None:
    """Find the most isolated eigenvalue from the cubic, then diagonalise the plane normal to its eigenvector."""
    centre = (matrix[0, 0] + matrix[1, 1] + matrix[2, 2]) * (1 / 3)
    xx = ((matrix[0, 0] - matrix[1, 1]) + (matrix[0, 0] - matrix[2, 2])) * (1 / 3)
    yy = ((matrix[1, 1] - matrix[0, 0]) + (matrix[1, 1] - matrix[2, 2])) * (1 / 3)
    xy, xz, yz = matrix[1, 0], matrix[2, 0], matrix[2, 1]
    size = abs(xx) + abs(yy) + abs(xy) + abs(xz) + abs(yz)
    isotropic = size < _TINY
    shrink = 1.0 / (size + _TINY)
    xx, yy, xy, xz, yz = where(isotropic, 1.0, xx * shrink), yy * shrink, xy * shrink, xz * shrink, yz * shrink
    zz = -(xx + yy)

    # The eigenvalues of this traceless part are spread·x, with x³ − 3x = 2r.
    square = (xx * xx + yy * yy + zz * zz) * (1 / 6) + (xy * xy + xz * xz + yz * yz) * (1 / 3)
    spread = sqrt(square)
    determinant = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
    r = minimum(abs(determinant) / (2.0 * square * spread), 1.0)
    r2 = r * r
    low = (_ROOT[0] + _ROOT[1] * r) + r2 * (_ROOT[2] + _ROOT[3] * r)
    high = (_ROOT[4] + _ROOT[5] * r) + r2 * (_ROOT[6] + _ROOT[7] * r)
    x = low + r2 * r2 * high
    x -= (x * (x * x - 3.0) - 2.0 * r) / (3.0 * (x * x - 1.0))
    isolated = copysign(x * spread, determinant)

    # Every column of the adjugate is a multiple of the eigenvector: take the longest.
    a, b, c = xx - isolated, yy - isolated, zz - isolated
    axx, ayy, azz = b * c - yz * yz, a * c - xz * xz, a * b - xy * xy
    axy, axz, ayz = xz * yz - xy * c, xy * yz - xz * b, xy * xz - yz * a
    first, second = axx >= maximum(ayy, azz), ayy >= azz
    ux = where(first, axx, where(second, axy, axz))
    uy = where(first, axy, where(second, ayy, ayz))
    uz = where(first, axz, where(second, ayz, azz))
    length = copysign(sqrt(ux * ux + uy * uy + uz * uz), uz)
    inverse, bend = 1.0 / length, 1.0 / (length * (length + uz))

    # v and w complete u: they are two columns of the reflection that sends the z axis to −u.
    vx, vy, vz = 1.0 - ux * ux * bend, -ux * uy * bend, -ux * inverse
    wx, wy, wz = vy, 1.0 - uy * uy * bend, -uy * inverse
    px, py, pz = xx * vx + xy * vy + xz * vz, xy * vx + yy * vy + yz * vz, xz * vx + yz * vy + zz * vz
    vv, vw = px * vx + py * vy + pz * vz, px * wx + py * wy + pz * wz
    ww = -isolated - vv
    cosine, tangent = jacobi_rotation(vv, vw, ww)
    size = where(isotropic, 0.0, size)
    vectors[3, 0] = centre + size * isolated
    vectors[3, 1] = centre + size * (vv - tangent * vw)
    vectors[3, 2] = centre + size * (ww + tangent * vw)
    if with_vectors:
        for i in range(3):
            fx, fy, fz = vectors[i, 0], vectors[i, 1], vectors[i, 2]
            along_v, along_w = fx * vx + fy * vy + fz * vz, fx * wx + fy * wy + fz * wz
            vectors[i, 0] = (fx * ux + fy * uy + fz * uz) * inverse
            vectors[i, 1] = cosine * (along_v - tangent * along_w)
            vectors[i, 2] = cosine * (along_w + tangent * along_v)


@helper
def normalise(matrix: Tile, n: int) -> Pack:
    """Divide the lower triangle by its largest entry, which is returned, so that squares stay in range."""
    size = splat(_TINY)
    for i in range(n):
        for j in range(i + 1):
            size = maximum(abs(matrix[i, j]), size)
    shrink = 1.0 / size
    for i in range(n):
        for j in range(i + 1):
            matrix[i, j] *= shrink
    return size


@helper
def _tridiagonalise(matrix: Tile, vectors: Tile, work: Tile, n: int, with_vectors: bool) -> None:
    """Householder reflections. The diagonal ends in row n of `vectors`, the subdiagonal in row n of `matrix`."""
    for i in range(n - 1, 1, -1):
        square, last = dot(matrix, i, matrix, i, 0, i), matrix[i, i - 1]
        image = -copysign(sqrt(square), last)
        weight = where(square > _TINY, 1.0 / (square - last * image), 0.0)
        matrix[n, i - 1] = image
        matrix[i, i - 1] = last - image  # row i is now the reflection's normal
        for j in range(i):
            normal = matrix[i, j]
            total = matrix[j, j] * normal
            for k in range(j):
                entry = matrix[j, k]
                total += entry * matrix[i, k]
                work[0, k] += entry * normal
            work[0, j] = total
        overlap = 0.5 * weight * dot(work, 0, matrix, i, 0, i)
        for j in range(i):
            normal = matrix[i, j]
            partner = weight * (work[0, j] - overlap * normal)
            work[0, j] = partner
            for k in range(j + 1):
                matrix[j, k] = matrix[j, k] - normal * work[0, k] - partner * matrix[i, k]
        if with_vectors:
            for j in range(n):
                along = weight * dot(vectors, j, matrix, i, 0, i)
                for k in range(i):
                    vectors[j, k] -= along * matrix[i, k]
    matrix[n, 0] = matrix[1, 0]
    for i in range(n):
        vectors[n, i] = matrix[i, i]


@helper
def eigh_any_size(matrix: Tile, vectors: Tile, work: Tile, n: int, with_vectors: bool) -> None:
    size = normalise(matrix, n)
    _tridiagonalise(matrix, vectors, work, n, with_vectors)
    diagonalise(matrix, vectors, work, n, with_vectors)
    for i in range(n):
        vectors[n, i] *= size


@helper
def diagonalise(matrix: Tile, vectors: Tile, work: Tile, n: int, with_vectors: bool) -> None:
    """Tridiagonal QL. The shift is explicit: an implicit one is lost in lanes whose matrix has split in two."""
    for top in range(n - 1):
        for _ in range(_MAX_SWEEPS):
            coupling = matrix[n, top]
            active = abs(coupling) > EPS
            if not any_lane(active):
                break
            shift = vectors[n, top] - coupling * jacobi_rotation(vectors[n, top], coupling, vectors[n, top + 1])[1]
            pivot, cosine, sine = vectors[n, n - 1] - shift, splat(1.0), splat(0.0)
            for i in range(n - 2, top - 1, -1):
                below, diagonal = matrix[n, i], vectors[n, i] - shift
                below = where(abs(below) > EPS * EPS, below, 0.0)  # keeps clear of slow subnormal numbers
                turned, kept = cosine * below, cosine * pivot
                pivot = where(abs(pivot) > EPS**4, pivot, EPS**4)
                radius = sqrt(pivot * pivot + below * below)
                matrix[n, i + 1] = where(active, sine * radius, matrix[n, i + 1])
                cosine, sine = pivot / radius, below / radius
                pivot = cosine * diagonal - sine * turned
                updated = kept + sine * (cosine * turned + sine * diagonal) + shift
                vectors[n, i + 1] = where(active, updated, vectors[n, i + 1])
                work[0, i], work[1, i] = where(active, cosine, 1.0), where(active, sine, 0.0)
            matrix[n, top] = where(active, sine * pivot, coupling)
            vectors[n, top] = where(active, cosine * pivot + shift, vectors[n, top])
            if with_vectors:
                _rotate_columns(vectors, work, top, n)


@inline
def _rotate_columns(vectors: Tile, rotations: Tile, top: int, n: int) -> None:
    """Apply one sweep's rotations, to two rows at a time. For odd n the last row is paired with itself."""
    for row in range(0, n, 2):
        other = min(row + 1, n - 1)
        carry, other_carry = vectors[row, n - 1], vectors[other, n - 1]
        for i in range(n - 2, top - 1, -1):
            cosine, sine, left, other_left = rotations[0, i], rotations[1, i], vectors[row, i], vectors[other, i]
            vectors[row, i + 1] = sine * left + cosine * carry
            vectors[other, i + 1] = sine * other_left + cosine * other_carry
            carry, other_carry = cosine * left - sine * carry, cosine * other_left - sine * other_carry
        vectors[row, top], vectors[other, top] = carry, other_carry


@helper
def orthogonalise_rows(rows: Tile, n: int) -> None:
    """One-sided Jacobi. Row lengths end as the singular values, the small ones with full relative accuracy."""
    for _ in range(_MAX_SWEEPS):
        rotated = False
        for i in range(n):
            for j in range(i):
                ii = ij = jj = splat(0.0)
                for k in range(n):
                    ii += rows[i, k] * rows[i, k]
                    ij += rows[i, k] * rows[j, k]
                    jj += rows[j, k] * rows[j, k]
                oblique = abs(ij) > (4 * EPS) * sqrt(ii) * sqrt(jj)
                if any_lane(oblique):
                    rotated = True
                    shrink = 1.0 / (ii + jj)
                    cosine, tangent = jacobi_rotation(ii * shrink, where(oblique, ij * shrink, 0.0), jj * shrink)
                    sine = cosine * tangent
                    for k in range(n):
                        upper, lower = rows[i, k], rows[j, k]
                        rows[i, k], rows[j, k] = cosine * upper - sine * lower, sine * upper + cosine * lower
        if not rotated:
            return
