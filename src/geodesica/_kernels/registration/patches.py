"""Quadric patches that cover a cloud of points, and the heights of other points above them."""

import math
from typing import NamedTuple

import numpy as np

from geodesica._kernels.linalg.triples import (
    Matrix,
    Vector,
    apply,
    apply_transpose,
    cross,
    dot,
    plus,
    read,
    rotation_at,
    scaled,
    translation_at,
    write,
)
from geodesica._kernels.registration.kdtree import DEEPEST, Tree, find_nearest, find_neighbours
from geodesica._kernels.registration.rigid_fit import add_outer, divided
from geodesica._kernels.runtime.jit import helper, inline, kernel
from geodesica._kernels.runtime.threads import run_kernel
from geodesica._typing import Array

# The columns of a patch: its centre; its axes, the normal last; the coefficients of x, y, x², xy and y² in its height;
# its radius; the RMS of its points about the quadric, about the plane, and along the narrower axis of the plane;
# the constant in its height; xx, xy and yy of its points' inverse covariance;
# their number, and their mean mass.
CENTRE, AXES, NORMAL, SHAPE, RADIUS, ROUGHNESS, THICKNESS, WIDTH = 0, 3, 9, 12, 17, 18, 19, 20
LEVEL, FOOTPRINT, SIZE, MASS, COLUMNS = 21, 22, 25, 26, 27
# The rows that `heights_above` fills, after the six derivatives of the height by a twist of the moved point.
# They are the height; the squared distance to the partner along the surface; and the squared Mahalanobis distance along
# the patch from its centre.
HEIGHT, ASIDE, OUTWARD, ROWS = 6, 7, 8, 9
_MOST_STRAYS = 3
_LEAST_PIVOT = 5e-4  # a disc has 0.04 or more, and half a disc 0.005
_SEARCHES_PER_TASK = 4096


class Cover(NamedTuple):
    patches: Array
    owners: Array
    """The patch of each point of the tree."""


@inline
def normalised(a: Vector) -> Vector:
    return scaled(1 / math.sqrt(dot(a, a)), a)


@inline
def axes_around(normal: Vector) -> Matrix:
    first = normalised(cross(normal, (1.0, 0.0, 0.0) if abs(normal[0]) < 0.7 else (0.0, 1.0, 0.0)))
    return first, cross(normal, first), normal


@helper
def _thinnest(scatter: Matrix) -> Vector:
    """The last principal axis, which powers of the adjugate single out."""
    x, y, z = divided(scatter, scatter[0][0] + scatter[1][1] + scatter[2][2])
    x, y, z = cross(y, z), cross(z, x), cross(x, y)
    if not x[0] + y[1] + z[2] > 1e-14:
        return 0.0, 0.0, 1.0
    for _ in range(4):
        m = divided((x, y, z), x[0] + y[1] + z[2])
        x, y, z = apply(m, m[0]), apply(m, m[1]), apply(m, m[2])
    return normalised(x if x[0] >= max(y[1], z[2]) else y if y[1] >= z[2] else z)


@helper
def _fit_patch(
    points: Array, masses: Array, up: Vector, found: Array, radius: float, system: Array, out: Array, at: int
) -> bool:
    """Returns whether the points fix the quadric, which those of one or two scan lines do not."""
    count, zero, mass, is_curve = len(found), (0.0, 0.0, 0.0), 0.0, dot(up, up) > 0
    centre, scatter = zero, (zero, zero, zero)
    for k in range(count):
        centre, mass = plus(centre, 1 / count, read(points, 3 * found[k], 1)), mass + masses[found[k]] / count
    for k in range(count):
        offset = plus(read(points, 3 * found[k], 1), -1.0, centre)
        scatter = add_outer(scatter, offset, offset)
    normal = _thinnest(add_outer(scatter, scaled(count * radius**2, up), up))
    normal = normalised(plus(normal, -dot(normal, up), up))
    axes = (cross(up, normal), up, normal) if is_curve else axes_around(normal)

    # The normal equations of 1, x, y, x², xy, y², bordered by the height.
    low = mixed = high = (zero, zero, zero)
    of_low, of_high, squares = zero, zero, 0.0
    for k in range(count):
        x, y, z = scaled(1 / radius, apply(axes, plus(read(points, 3 * found[k], 1), -1.0, centre)))
        y, weight = 0.0 if is_curve else y, masses[found[k]] / mass
        plane, bend = (1.0, x, y), (x * x, x * y, y * y)
        low, mixed = add_outer(low, scaled(weight, plane), plane), add_outer(mixed, scaled(weight, plane), bend)
        high, squares = add_outer(high, scaled(weight, bend), bend), squares + weight * z * z
        of_low, of_high = plus(of_low, weight * z, plane), plus(of_high, weight * z, bend)
    for row in range(3):
        write(system, 7 * row, 1, low[row])
        write(system, 7 * row + 3, 1, mixed[row])
        write(system, 7 * row + 24, 1, high[row])
    write(system, 6, 7, of_low)
    write(system, 27, 7, of_high)
    system[48] = squares
    xx, xy, yy = system[8], system[9], system[8] if is_curve else system[16]
    out[at + WIDTH] = radius * math.sqrt(max((xx + yy) / 2 - math.sqrt((xx - yy) ** 2 / 4 + xy * xy), 0.0) / count)
    write(out, at + FOOTPRINT, 1, scaled(count / radius**2 / max(xx * yy - xy * xy, 1e-6), (yy, -xy, xx)))
    out[at + THICKNESS] = radius * math.sqrt(system[48] / max(count - 3, 1))
    fixed = True
    for pivot in range(6):
        if system[8 * pivot] < _LEAST_PIVOT * count:
            system[8 * pivot], fixed = _LEAST_PIVOT * count, is_curve
        for row in range(pivot + 1, 7):
            factor = system[7 * pivot + row] / system[8 * pivot]
            for column in range(row, 7):
                system[7 * row + column] -= factor * system[7 * pivot + column]
    for row in range(5, -1, -1):
        value = system[7 * row + 6]
        for column in range(row + 1, 6):
            value -= system[7 * row + column] * system[7 * column + 6]
        system[7 * row + 6] = value / system[8 * row]
        if row:
            out[at + SHAPE + row - 1] = system[7 * row + 6] / (radius if row > 2 else 1.0)
    write(out, at + CENTRE, 1, centre)
    for k in range(3):
        write(out, at + AXES + 3 * k, 1, axes[k])
    out[at + RADIUS], out[at + LEVEL], out[at + SIZE], out[at + MASS] = radius, radius * system[6], count, mass
    out[at + ROUGHNESS] = radius * math.sqrt(max(system[48], 0.0) / max(count - (3 if is_curve else 6), 1))
    return fixed


@helper
def _stray(points: Array, found: Array, patches: Array, at: int) -> int:
    """Which of its points makes a patch rough nearly alone, or -1."""
    if patches[at + ROUGHNESS] < 0.03 * patches[at + RADIUS]:
        return -1
    axes = read(patches, at + AXES, 1), read(patches, at + AXES + 3, 1), read(patches, at + NORMAL, 1)
    worst, largest, total = -1, 0.0, 0.0
    for k in range(len(found)):
        square = (_local(patches, at, axes, read(points, 3 * found[k], 1))[0] - patches[at + LEVEL]) ** 2
        worst, largest, total = k if square > largest else worst, max(square, largest), total + square
    return worst if largest > 0.4 * total else -1


@kernel
def _cover(start: int, stop: int, cloud: tuple, seeds: Array, sizes: tuple, owners: Array, out: Array) -> None:
    """Fit a patch at each seed that has none. If seeds are `shared`, the nearer half of its points take it too."""
    (points, nodes, masses, up), (least, most, shared) = cloud, sizes
    stack, found, squares, system = np.empty(DEEPEST, np.int64), np.empty(most, np.int64), np.empty(most), np.empty(49)
    claims, kept, upward, patch = np.empty(stop - start), np.empty(most, np.int64), read(up, 0, 1), start
    for i in range(start, stop):
        if owners[i] >= 0:
            continue
        size, at = least, COLUMNS * patch
        while True:
            find_neighbours(points, nodes, read(seeds, 3 * i, 1), stack, found[:size], squares)
            radius = max(math.sqrt(squares[size - 1]), 1e-150)
            if _fit_patch(points, masses, upward, found[:size], radius, system, out, at) or size == most:
                break
            size = min(2 * size, most)
        for k in range(size):
            kept[k] = found[k]
        for count in range(size, max(size - _MOST_STRAYS, 16), -1):
            stray = _stray(points, kept[:count], out, at)
            if stray < 0:
                break
            kept[stray] = kept[count - 1]
            _fit_patch(points, masses, upward, kept[: count - 1], radius, system, out, at)
        owners[i], claims[i - start] = patch, 0.0
        for k in range(size // 2 * shared):
            j = found[k]
            if start <= j < stop and (owners[j] < 0 or squares[k] < claims[j - start]):
                owners[j], claims[j - start] = patch, squares[k]
        patch += 1


def fit_patches(tree: Tree, masses: Array, up: Array, sizes: tuple[int, int], seeds: Array | None = None) -> Cover:
    """A patch at each seed (M, 3), or by default for each point of the tree, where neighbours share one.

    Args:
        tree: The points.
        masses: Their weights.
        up: Zero, or the normal of a plane in which the points trace curves. Patches then stand upright on it.
        sizes: A patch takes so many nearest points, and up to so many if it needs them to span scan lines.
        seeds: Where to fit.
    """
    places = tree.points if seeds is None else np.array(seeds, order="C")
    cover = Cover(np.empty((len(places), COLUMNS)), np.full(len(places), -1))
    cloud, counts = (tree.points.reshape(-1), tree.nodes, masses, up), (*sizes, seeds is None)
    run_kernel(_cover, len(places), 8192, cloud, places.reshape(-1), counts, cover.owners, cover.patches.reshape(-1))
    return cover


@inline
def _local(patches: Array, at: int, axes: Matrix, point: Vector) -> tuple[float, Vector]:
    """The height of a point above a patch, up to a constant, and its gradient along the patch's axes."""
    x, y, z = apply(axes, plus(point, -1.0, read(patches, at + CENTRE, 1)))
    (a, b, _), (xx, xy, yy) = read(patches, at + SHAPE, 1), read(patches, at + SHAPE + 2, 1)
    height = z - x * (a + xx * x + xy * y) - y * (b + yy * y)
    return height, (-a - 2 * xx * x - xy * y, -b - xy * x - 2 * yy * y, 1.0)


@kernel
def _drape(points: Array, spreads: Array, patches: Array, owners: Array, normals: Array, heights: Array) -> None:
    for i in range(len(owners)):
        at, point = COLUMNS * owners[i], read(points, 3 * i, 1)
        axes = read(patches, at + AXES, 1), read(patches, at + AXES + 3, 1), read(patches, at + NORMAL, 1)
        height, gradient = _local(patches, at, axes, point)
        lift = (patches[at + SHAPE + 2] + patches[at + SHAPE + 4]) * spreads[i] / 2
        write(points, 3 * i, 1, plus(point, -lift, axes[2]))
        write(normals, 3 * i, 1, apply_transpose(axes, normalised(gradient)))
        heights[i] = height - lift


def drape(tree: Tree, cover: Cover, masses: Array, spreads: Array) -> tuple[Array, Array]:
    """Put means of cells, which lie inside a bend, back on the surface. Returns their normals, and which lie on it.

    Each patch also shifts to the mean height of its own points, which cancels most of what a quadric cannot follow.
    """
    normals, heights = np.empty_like(tree.points), np.empty(len(masses))
    _drape(tree.points.reshape(-1), spreads, cover.patches.reshape(-1), cover.owners, normals.reshape(-1), heights)
    level, radius, roughness = (cover.patches[:, column][cover.owners] for column in (LEVEL, RADIUS, ROUGHNESS))
    on = abs(heights - level) < np.maximum(4 * roughness, 0.1 * radius)
    totals = np.bincount(cover.owners, masses * on)
    owned = np.flatnonzero(totals)
    cover.patches[owned, LEVEL] = np.bincount(cover.owners, masses * on * heights)[owned] / totals[owned]
    return normals, on


@kernel
def _heights(
    start: int,
    stop: int,
    points: Array,
    nodes: Array,
    patches: Array,
    owners: Array,
    queries: Array,
    poses: Array,
    reach: float,
    smooth: float,
    found: Array,
    out: Array,
) -> None:
    stack, count, total = np.empty(DEEPEST, np.int64), len(queries) // 3, len(found)
    for i in range(start, stop):
        query = read(queries, 3 * i, 1)
        for pose in range(total // count):
            rotation, item = rotation_at(poses, pose, 4), pose * count + i
            moved = plus(apply(rotation, query), 1.0, translation_at(poses, pose, 4))
            j, square = find_nearest(points, nodes, moved, reach * reach, stack)
            found[item] = j
            at, partner = COLUMNS * owners[max(j, 0)], read(points, 3 * max(j, 0), 1)
            axes = read(patches, at + AXES, 1), read(patches, at + AXES + 3, 1), read(patches, at + NORMAL, 1)
            base, gradient = _local(patches, at, axes, partner)
            height = dot(gradient, apply(axes, plus(moved, -1.0, partner)))
            # Farther off, the quadric means nothing and the tangent plane serves.
            if square < patches[at + RADIUS] ** 2:
                height, gradient = _local(patches, at, axes, moved)
                height -= base
            norm = 1 / math.sqrt(dot(gradient, gradient))
            lift = smooth * (base - patches[at + LEVEL])
            square, height = max(square + lift * (2 * height + lift) * norm**2, 0.0), height + lift
            normal = apply_transpose(rotation, apply_transpose(axes, scaled(norm, gradient)))
            write(out, item, total, cross(query, normal))
            write(out, 3 * total + item, total, normal)
            aside = square - (height * norm) ** 2 if j >= 0 else math.inf
            x, y, _ = apply(axes, plus(moved, -1.0, read(patches, at + CENTRE, 1)))
            outward = dot(read(patches, at + FOOTPRINT, 1), (x * x, 2 * x * y, y * y))
            write(out, HEIGHT * total + item, total, (height * norm, aside, outward))


def heights_above(
    tree: Tree, cover: Cover, queries: Array, poses: Array, reach: float, smooth: float
) -> tuple[Array, Array]:
    """Move contiguous queries (N, 3) by poses (..., 4, 4), and pair them with their nearest points within `reach`.

    Returns these (..., N), or -1, and measurements (ROWS, ..., N). The height is that above the partner's patch,
    shifted to pass through the partner, once that has been moved the share `smooth` of the way onto the patch.
    """
    shape = (*poses.shape[:-2], len(queries))
    found, out = np.empty(shape, np.int64), np.empty((ROWS, *shape))
    surface = tree.points.reshape(-1), tree.nodes, cover.patches.reshape(-1), cover.owners
    moved = queries.reshape(-1), poses.flatten(), float(reach), smooth
    size = _SEARCHES_PER_TASK * 16 // poses.size + 1
    run_kernel(_heights, len(queries), size, *surface, *moved, found.reshape(-1), out.reshape(-1))
    return found, out
