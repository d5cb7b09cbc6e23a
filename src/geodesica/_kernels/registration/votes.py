"""Guesses at a pose, from congruent triangles, from pairs of frames, and from hashed pairs of oriented points."""

import math

import numpy as np

from geodesica._kernels.linalg.triples import (
    Matrix,
    Vector,
    apply,
    apply_transpose,
    cross,
    dot,
    plus,
    product,
    read,
    rotation_at,
    store,
    transpose,
)
from geodesica._kernels.registration.kdtree import DEEPEST, find_nearest
from geodesica._kernels.registration.patches import axes_around, normalised
from geodesica._kernels.runtime.jit import helper, inline, kernel
from geodesica._typing import Array

TURNS, _TILTS, LENGTHS = 30, 11, 40
KEYS = LENGTHS * _TILTS**3


@inline
def _aligning(from_axes: Matrix, from_point: Vector, to_axes: Matrix, to_point: Vector) -> tuple[Matrix, Vector]:
    rotation = product(transpose(to_axes), from_axes)
    return rotation, plus(to_point, -1.0, apply(rotation, from_point))


@inline
def _triangle_axes(first: Vector, second: Vector) -> Matrix:
    along, normal = normalised(plus(first, 1.0, second)), normalised(cross(first, second))
    return along, cross(normal, along), normal


@kernel
def triangle_guesses(
    points: Array, nodes: Array, lengths: Array, near: Array, local: Array, slack: float, scores: Array, poses: Array
) -> None:
    """Lay the triangle of the first three `local` points on every congruent one, and score it by the other points.

    `near` and `lengths` list the neighbours of each point of the tree. Keeps the best pose for each first corner.
    """
    stack = np.empty(DEEPEST, np.int64)
    corner = read(local, 0, 1)
    first, second = plus(read(local, 3, 1), -1.0, corner), plus(read(local, 6, 1), -1.0, corner)
    third, axes = plus(second, -1.0, first), _triangle_axes(first, second)
    middle = plus(corner, 1 / 3, plus(first, 1.0, second))
    one, two, three = math.sqrt(dot(first, first)), math.sqrt(dot(second, second)), math.sqrt(dot(third, third))
    for a in range(len(near)):
        origin, low, scores[a] = read(points, 3 * a, 1), 1, 0.0
        while low < near.shape[1] and lengths[a, low] < two - slack:
            low += 1
        for b in range(1, near.shape[1]):
            if lengths[a, b] > one + slack:
                break
            if lengths[a, b] < one - slack:
                continue
            for c in range(low, near.shape[1]):
                if lengths[a, c] > two + slack:
                    break
                first = plus(read(points, 3 * near[a, b], 1), -1.0, origin)
                second = plus(read(points, 3 * near[a, c], 1), -1.0, origin)
                third = plus(second, -1.0, first)
                misfit = (math.sqrt(dot(third, third)) - three) ** 2
                misfit += (lengths[a, b] - one) ** 2 + (lengths[a, c] - two) ** 2
                if b == c or misfit > slack**2:
                    continue
                centre = plus(origin, 1 / 3, plus(first, 1.0, second))
                rotation, shift = _aligning(axes, middle, _triangle_axes(first, second), centre)
                score, bound = 1 - misfit / slack**2, (1.5 * slack) ** 2
                for k in range(3, len(local) // 3):
                    query = plus(apply(rotation, read(local, 3 * k, 1)), 1.0, shift)
                    score += 1 - find_nearest(points, nodes, query, bound, stack)[1] / bound
                    if not score > 0.2 * (k - 6):
                        break
                if score > scores[a]:
                    scores[a] = score
                    store(poses, a, 4, rotation, shift, 1.0)


@kernel
def frame_guesses(
    points: Array,
    nodes: Array,
    turns: Array,
    local: Array,
    local_turns: Array,
    reach: float,
    scores: Array,
    poses: Array,
) -> None:
    """Lay the first `local` frame on each frame of the tree, and count the others that land near one turned alike."""
    stack = np.empty(DEEPEST, np.int64)
    axes, corner = transpose(rotation_at(local_turns, 0, 3)), read(local, 0, 1)
    for a in range(len(scores)):
        rotation, shift = _aligning(axes, corner, transpose(rotation_at(turns, a, 3)), read(points, 3 * a, 1))
        scores[a] = 0.0
        store(poses, a, 4, rotation, shift, 1.0)
        for k in range(len(local) // 3):
            j, square = find_nearest(
                points, nodes, plus(apply(rotation, read(local, 3 * k, 1)), 1.0, shift), reach**2, stack
            )
            if j >= 0:
                own, other = product(rotation, rotation_at(local_turns, k, 3)), rotation_at(turns, j, 3)
                cosine = (dot(own[0], other[0]) + dot(own[1], other[1]) + dot(own[2], other[2]) - 1) / 2
                scores[a] += max(2 * cosine - 1, 0.0) * (1 - 0.5 * square / reach**2)


@inline
def _tilt(sine: float) -> int:
    return min(max(int((sine * (0.7 + 0.3 * sine * sine) + 1) * (_TILTS / 2)), 0), _TILTS - 1)


@helper
def _pair_key(axes: Matrix, offset: Vector, normal: Vector, step: float) -> tuple[int, float]:
    """What no motion changes of two oriented points, or -1; and the bearing of the second, in `TURNS` of a circle."""
    (x, y, z), (u, v, w) = apply(axes, offset), apply(axes, normal)
    across, length = math.sqrt(x * x + y * y), math.sqrt(x * x + y * y + z * z)
    if not (across > step and length < LENGTHS * step):
        return -1, 0.0
    side = (1.0 if w >= 0 else -1.0) / across  # normals have no sign
    key = (int(length / step) * _TILTS + _tilt(z / length)) * _TILTS + _tilt(side * (u * x + v * y))
    return key * _TILTS + _tilt(side * (v * x - u * y)), (math.atan2(y, x) / (2 * math.pi) + 0.5) * TURNS


@kernel
def hash_pairs(points: Array, normals: Array, step: float, keys: Array, bearings: Array) -> None:
    for i in range(len(keys)):
        origin, axes = read(points, 3 * i, 1), axes_around(read(normals, 3 * i, 1))
        for j in range(len(keys)):
            offset = plus(read(points, 3 * j, 1), -1.0, origin)
            keys[i, j], bearings[i, j] = _pair_key(axes, offset, read(normals, 3 * j, 1), step)


@kernel
def pair_votes(
    start: int,
    stop: int,
    model: Array,
    model_normals: Array,
    table: tuple[Array, Array, Array],
    points: Array,
    normals: Array,
    anchors: Array,
    step: float,
    poses: Array,
) -> None:
    """Drost's voting. For each anchor and each sign of its normal, the pose of the model that most pairs agree on.

    The table lists the model's pairs by key: where each key starts, their first points, and their bearings.
    """
    starts, firsts, bearings = table
    votes = np.empty(len(model) // 3 * TURNS)
    for item in range(start, stop):
        origin, sign = read(points, 3 * anchors[item // 2], 1), 1.0 - 2 * (item % 2)
        axes = axes_around(plus((0.0, 0.0, 0.0), sign, read(normals, 3 * anchors[item // 2], 1)))
        for cell in range(len(votes)):
            votes[cell] = 0.0
        for j in range(len(points) // 3):
            key, bearing = _pair_key(axes, plus(read(points, 3 * j, 1), -1.0, origin), read(normals, 3 * j, 1), step)
            # Common pairs, as on flat parts, say little and cost much.
            if key >= 0 and 0 < starts[key + 1] - starts[key] < 2 * len(model) // 3:
                for entry in range(starts[key], starts[key + 1]):
                    turn = int(bearing - bearings[np.uintp(entry)] + TURNS)
                    votes[np.uintp(firsts[np.uintp(entry)] * TURNS + turn % TURNS)] += 1.0
        best, most, bearing = 0, -1.0, 0.0
        for cell in range(len(votes)):
            following = votes[cell + 1 - TURNS * (cell % TURNS == TURNS - 1)]
            if votes[cell] + following > most:
                best, most = cell // TURNS, votes[cell] + following
                bearing = (cell % TURNS + 0.5 + following / max(most, 1.0)) * (2 * math.pi / TURNS)
        cosine, sine = math.cos(bearing), math.sin(bearing)
        turned = apply_transpose(axes, (cosine, sine, 0.0)), apply_transpose(axes, (-sine, cosine, 0.0)), axes[2]
        own = axes_around(read(model_normals, 3 * best, 1))
        rotation, shift = _aligning(own, read(model, 3 * best, 1), turned, origin)
        store(poses, item, 4, rotation, shift, 1.0)
