"""Point-to-plane steps from afar, from many poses at once."""

import math

import numpy as np

from geodesica._kernels.linalg.triples import (
    apply,
    apply_transpose,
    cross,
    dot,
    plus,
    product,
    read,
    rotation_at,
    scaled,
    store,
    translation_at,
)
from geodesica._kernels.registration.kdtree import DEEPEST, Tree, find_nearest
from geodesica._kernels.registration.rigid_steps import small_turn, sweep
from geodesica._kernels.runtime.jit import kernel
from geodesica._kernels.runtime.threads import run_kernel
from geodesica._typing import Array


@kernel
def _descend(start: int, stop: int, surface: tuple, sample: tuple, forms: tuple, ranges: tuple, poses: Array) -> None:
    (points, nodes, normals), (queries, own_normals), (metric, damping) = surface, sample, forms
    widths, least, gap, patience = ranges
    stack, system = np.empty(DEEPEST, np.int64), np.empty(49)
    for item in range(start, stop):
        rotation, shift = rotation_at(poses, item, 4), translation_at(poses, item, 4)
        width, waited = widths[item], 0
        while True:
            for entry in range(49):
                system[entry] = 0.0
            total, reach = 0.0, width * width + gap * gap
            for i in range(len(queries) // 3):
                query = read(queries, 3 * i, 1)
                place = plus(apply(rotation, query), 1.0, shift)
                j, square = find_nearest(points, nodes, place, 4 * reach, stack)
                if j < 0:
                    continue
                height = dot(read(normals, 3 * j, 1), plus(place, -1.0, read(points, 3 * j, 1)))
                normal, own = apply_transpose(rotation, read(normals, 3 * j, 1)), read(own_normals, 3 * i, 1)
                # A point far to the side of its partner is beyond an edge, and one turned from it on another face.
                aside = (square - height * height) / (0.25 * width * width + gap * gap)
                weight = ((1 - dot(own, own) + dot(own, normal) ** 2) / (1 + (height / width) ** 2 + aside)) ** 2
                terms, total = (*cross(query, normal), *normal, -height), total + weight
                for row in range(7):
                    for column in range(7):
                        system[7 * row + column] += weight * terms[row] * terms[column]
            if not total > 0:
                break
            for row in range(6):
                for column in range(6):
                    system[7 * row + column] += total * damping[6 * row + column]
            sweep(system)
            moved = 0.0
            for row in range(6):
                for column in range(6):
                    moved += system[42 + row] * metric[6 * row + column] * system[42 + column]
            share = min(1.0, math.sqrt(reach / moved))
            shift = plus(shift, share, apply(rotation, read(system, 45, 1)))
            rotation, waited = product(rotation, small_turn(scaled(share, read(system, 42, 1)))), waited + 1
            if moved < (0.04 * width) ** 2 or waited == patience:
                if width <= least:
                    break
                width, waited = max(0.4 * width, least), 0
        store(poses, item, 4, rotation, shift, 1.0)


def descend(
    tree: Tree,
    normals: Array,
    sample: tuple[Array, Array],
    forms: tuple[Array, Array],
    ranges: tuple[Array, float, float, int],
    poses: Array,
) -> Array:
    """Where poses (K, 4, 4) come to rest, as the range within which pairs count shrinks.

    Args:
        tree: The points of the surface.
        normals: Theirs. Points with a zero normal are not used.
        sample: The points that move, and their normals, which are zero if unknown.
        forms: The 6×6 metric of twists, and the damping.
        ranges: The first range for each pose, the last for all, the distance between points of the surface, and the
            most steps at one range.
        poses: The starts.
    """
    poses, surface = poses.copy(), (tree.points.ravel(), tree.nodes, normals.ravel())
    flat = [tuple(array.ravel() for array in pair) for pair in (sample, forms)]
    run_kernel(_descend, len(poses), 16, surface, *flat, ranges, poses.reshape(-1))
    return poses
