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
# the constant in its height, once `level_patches` has set it; xx, xy and yy of its points' inverse covariance.
CENTRE, AXES, NORMAL, SHAPE, RADIUS, ROUGHNESS, THICKNESS, WIDTH = 0, 3, 9, 12, 17, 18, 19, 20
LEVEL, FOOTPRINT, COLUMNS = 21, 22, 25
# The rows that `heights_above` fills, after the six derivatives of the height by a twist of the moved point.
# The last is the squared Mahalanobis distance along the patch from its centre.
HEIGHT, DISTANCE, PATCH_RADIUS, PATCH_ROUGHNESS, OUTWARD, ROWS = 6, 7, 8, 9, 10, 11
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
def _fit_patch(points: Array, found: Array, radius: float, system: Array, out: Array, at: int) -> None:
    count, zero = len(found), (0.0, 0.0, 0.0)
    centre, scatter = zero, (zero, zero, zero)
    for k in range(count):
        centre = plus(centre, 1 / count, read(points, 3 * found[k], 1))
    for k in range(count):
        offset = plus(read(points, 3 * found[k], 1), -1.0, centre)
        scatter = add_outer(scatter, offset, offset)
    axes = axes_around(_thinnest(scatter))

    # The normal equations of 1, x, y, x², xy, y², bordered by the height.
    for k in range(49):
        system[k] = 0.0
    for k in range(count):
        x, y, z = scaled(1 / radius, apply(axes, plus(read(points, 3 * found[k], 1), -1.0, centre)))
        terms = (1.0, x, y, x * x, x * y, y * y, z)
        for row in range(7):
            for column in range(7):
                system[7 * row + column] += terms[row] * terms[column]
    xx, xy, yy = system[8], system[9], system[16]
    out[at + WIDTH] = radius * math.sqrt(max((xx + yy) / 2 - math.sqrt((xx - yy) ** 2 / 4 + xy * xy), 0.0) / count)
    write(out, at + FOOTPRINT, 1, scaled(count / radius**2 / max(xx * yy - xy * xy, 1e-6), (yy, -xy, xx)))
    out[at + THICKNESS] = radius * math.sqrt(system[48] / max(count - 3, 1))
    for pivot in range(6):
        system[8 * pivot] += 1e-5 * count  # keeps the quadric tame where the points lie on two lines
        for row in range(pivot + 1, 7):
            factor = system[7 * pivot + row] / system[8 * pivot]
            for column in range(row, 7):
                system[7 * row + column] -= factor * system[7 * pivot + column]
    for row in range(5, 0, -1):
        value = system[7 * row + 6]
        for column in range(row + 1, 6):
            value -= system[7 * row + column] * system[7 * column + 6]
        system[7 * row + 6] = value / system[8 * row]
        out[at + SHAPE + row - 1] = system[7 * row + 6] / (radius if row > 2 else 1.0)
    out[at + LEVEL] = 0.0
    write(out, at + CENTRE, 1, centre)
    for k in range(3):
        write(out, at + AXES + 3 * k, 1, axes[k])
    out[at + RADIUS], out[at + ROUGHNESS] = radius, radius * math.sqrt(max(system[48], 0.0) / max(count - 6, 1))


@kernel
def _cover(
    start: int, stop: int, points: Array, nodes: Array, seeds: Array, size: int, shared: int, owners: Array, out: Array
) -> None:
    """Fit a patch at each seed that has none. Its `shared` nearest points take it too, unless theirs is nearer."""
    stack, found, squares, system = np.empty(DEEPEST, np.int64), np.empty(size, np.int64), np.empty(size), np.empty(49)
    claims, patch = np.empty(stop - start), start
    for i in range(start, stop):
        if owners[i] >= 0:
            continue
        find_neighbours(points, nodes, read(seeds, 3 * i, 1), stack, found, squares)
        _fit_patch(points, found, max(math.sqrt(squares[size - 1]), 1e-150), system, out, COLUMNS * patch)
        owners[i], claims[i - start] = patch, 0.0
        for k in range(shared):
            j = found[k]
            if start <= j < stop and (owners[j] < 0 or squares[k] < claims[j - start]):
                owners[j], claims[j - start] = patch, squares[k]
        patch += 1


def _run_cover(tree: Tree, seeds: Array, size: int, shared: int) -> Cover:
    cover = Cover(np.empty((len(seeds), COLUMNS)), np.full(len(seeds), -1))
    arguments = tree.points.reshape(-1), tree.nodes, seeds.reshape(-1), size, shared
    run_kernel(_cover, len(seeds), 8192, *arguments, cover.owners, cover.patches.reshape(-1))
    return cover


def fit_patches(tree: Tree, seeds: Array, size: int) -> Array:
    """A patch (M, COLUMNS) through the `size` points nearest to each seed (M, 3)."""
    return _run_cover(tree, np.array(seeds, order="C"), size, 0).patches


def cover_with_patches(tree: Tree, size: int) -> Cover:
    """Give every point a patch. Neighbours share one, which saves most of the searches and fits."""
    return _run_cover(tree, tree.points, size, size // 2)


def level_patches(tree: Tree, cover: Cover) -> None:
    """Shift each patch to the mean height of its own points, which cancels most of what a quadric cannot follow."""
    heights = heights_above(tree, cover, tree.points, np.eye(4), math.inf, True)[1][HEIGHT]
    counts = np.bincount(cover.owners)
    owned = np.flatnonzero(counts)
    cover.patches[owned, LEVEL] = np.bincount(cover.owners, heights)[owned] / counts[owned]


@inline
def _local(patches: Array, at: int, axes: Matrix, point: Vector) -> tuple[float, Vector]:
    """The height of a point above a patch, up to a constant, and its gradient along the patch's axes."""
    x, y, z = apply(axes, plus(point, -1.0, read(patches, at + CENTRE, 1)))
    (a, b, _), (xx, xy, yy) = read(patches, at + SHAPE, 1), read(patches, at + SHAPE + 2, 1)
    height = z - x * (a + xx * x + xy * y) - y * (b + yy * y)
    return height, (-a - 2 * xx * x - xy * y, -b - xy * x - 2 * yy * y, 1.0)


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
    smooth: bool,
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
            if smooth:
                lift = base - patches[at + LEVEL]
                square, height = max(square + lift * (2 * height + lift) * norm**2, 0.0), height + lift
            normal = apply_transpose(rotation, apply_transpose(axes, scaled(norm, gradient)))
            write(out, item, total, cross(query, normal))
            write(out, 3 * total + item, total, normal)
            distance = math.sqrt(square) if j >= 0 else math.inf
            write(out, HEIGHT * total + item, total, (height * norm, distance, patches[at + RADIUS]))
            out[PATCH_ROUGHNESS * total + item] = patches[at + ROUGHNESS]
            x, y, _ = apply(axes, plus(moved, -1.0, read(patches, at + CENTRE, 1)))
            out[OUTWARD * total + item] = dot(read(patches, at + FOOTPRINT, 1), (x * x, 2 * x * y, y * y))


def heights_above(
    tree: Tree, cover: Cover, queries: Array, poses: Array, reach: float, smooth: bool
) -> tuple[Array, Array]:
    """Move contiguous queries (N, 3) by poses (..., 4, 4), and pair them with their nearest points within `reach`.

    Returns these (..., N), or -1, and measurements (ROWS, ..., N). The height is that above the partner's patch,
    shifted to pass through the partner. With `smooth` the patch stays, and the partner is moved onto it.
    """
    shape = (*poses.shape[:-2], len(queries))
    found, out = np.empty(shape, np.int64), np.empty((ROWS, *shape))
    surface = tree.points.reshape(-1), tree.nodes, cover.patches.reshape(-1), cover.owners
    moved = queries.reshape(-1), poses.flatten(), float(reach), smooth
    size = _SEARCHES_PER_TASK * 16 // poses.size + 1
    run_kernel(_heights, len(queries), size, *surface, *moved, found.reshape(-1), out.reshape(-1))
    return found, out
