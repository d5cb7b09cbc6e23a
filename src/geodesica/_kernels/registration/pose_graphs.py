"""Kernels for graphs whose edges measure rigid transforms."""

import math

from geodesica._kernels.linalg.triples import (
    Vector,
    apply,
    cross,
    dot,
    plus,
    product,
    read,
    rotation_at,
    scaled,
    store,
    translation_at,
    write,
)
from geodesica._kernels.runtime.jit import inline, kernel
from geodesica._typing import Array

_MOST_REPEATS = 16


@inline
def _times_ad(row: Vector, turn: Vector, shift: Vector) -> Vector:
    return plus(cross(row[0], turn), 1.0, cross(row[1], shift)), cross(row[1], turn)


@inline
def _add_rows(a: Vector, factor: float, b: Vector) -> Vector:
    return plus(a[0], factor, b[0]), plus(a[1], factor, b[1])


@inline
def _read_twist(values: Array, index: int, m: int) -> Vector:
    """A planar twist, with m = 3, turns about z and shifts along x and y."""
    first = read(values, m * index, 1)
    return (first, read(values, m * index + 3, 1)) if m == 6 else ((0.0, 0.0, first[0]), (first[1], first[2], 0.0))


@inline
def _write_twist(values: Array, index: int, m: int, turn: Vector, shift: Vector) -> None:
    write(values, m * index, 1, turn if m == 6 else (turn[2], shift[0], shift[1]))
    if m == 6:
        write(values, m * index + 3, 1, shift)


@kernel
def differentiate(m: int, measured: Array, residuals: Array, whiteners: Array, out: Array) -> None:
    """The derivatives (E, 2, m, m) of W·log(Z⁻¹Tᵢ⁻¹Tⱼ) by body-frame twists of Tᵢ and Tⱼ. All arrays are flat."""
    for e in range(len(residuals) // m):
        turn, shift = _read_twist(residuals, e, m)
        # The inverse right Jacobian is I + ad/2 + (β − θ²β′)·ad² − β′·ad⁴, where β = (1 − (θ/2)·cot(θ/2))/θ².
        square = dot(turn, turn)
        if square < 1e-2:
            beta = 1 / 12 + square * (1 / 720 + square * (1 / 30240 + square / 1209600))
            slope = 1 / 720 + square * (1 / 15120 + square / 403200)
        else:
            half = 0.5 * math.sqrt(square)
            stiffness = half / math.tan(half)
            beta = (1.0 - stiffness) / square
            slope = (0.125 - 0.5 * stiffness * beta - beta) / square
        rotation, translation = rotation_at(measured, e, 4), translation_at(measured, e, 4)
        for r in range(m):
            row = _read_twist(whiteners, m * e + r, m)
            once = _times_ad(row, turn, shift)
            twice = _times_ad(once, turn, shift)
            fourth = _times_ad(_times_ad(twice, turn, shift), turn, shift)
            even = _add_rows(_add_rows(row, beta - square * slope, twice), -slope, fourth)
            left, right = _add_rows(even, -0.5, once), _add_rows(even, 0.5, once)
            by_shift = apply(rotation, left[1])
            by_turn = plus(cross(by_shift, translation), -1.0, apply(rotation, left[0]))
            _write_twist(out, 2 * m * e + r, m, by_turn, scaled(-1.0, by_shift))
            _write_twist(out, 2 * m * e + m + r, m, right[0], right[1])


@kernel
def join(pairs: Array, order: Array, roots: Array, chosen: Array) -> None:
    """Kruskal's forest. `roots` starts as range(n), and ends as the lowest node of each node's tree."""
    for e in order:
        a, b = pairs[e, 0], pairs[e, 1]
        while roots[a] != a or roots[b] != b:
            roots[a], roots[b] = roots[roots[a]], roots[roots[b]]
            a, b = roots[a], roots[b]
        chosen[e] = a != b
        roots[max(a, b)] = min(a, b)
    for node in range(len(roots)):
        roots[node] = roots[roots[node]]


@kernel
def close_loops(
    start: int,
    stop: int,
    starts: Array,
    heads: Array,
    steps: Array,
    probes: Array,
    floors: tuple[float, float],
    breadth: int,
    marks: Array,
    walks: Array,
    reached: Array,
    out: Array,
) -> None:
    """Compare each arc out of these nodes with other walks, shortest first, by the angle and how far its probe moves.

    Arcs are sorted by tail and head, and `steps` are their transforms. A node tries `breadth` walks for each of its
    arcs. `out` gets the least product of angle and distance against one arc, and against longer walks; then the angle,
    distance and length of the shortest loop. `marks` (2, n) is zero, and `walks` (4, ·) and `reached` are work space.
    """
    first_arc, repeats = marks[0], marks[1]
    tips, previous, lengths, openers = walks[0], walks[1], walks[2], walks[3]
    for source in range(start, stop):
        for arc in range(starts[source + 1] - 1, starts[source] - 1, -1):
            first_arc[heads[arc]] = arc
            repeats[heads[arc]] += 1
        tips[0], previous[0], lengths[0] = source, source, 0
        walk, count, budget = 0, 1, min(breadth * (starts[source + 1] - starts[source]), len(tips))
        while walk < count < budget:
            rotation, translation = rotation_at(reached, walk, 4), translation_at(reached, walk, 4)
            for arc in range(starts[tips[walk]], starts[tips[walk] + 1]):
                head = heads[arc]
                if head == source or head == previous[walk] or count == budget:
                    continue
                turned = product(rotation, rotation_at(steps, arc, 4))
                moved = plus(translation, 1.0, apply(rotation, translation_at(steps, arc, 4)))
                store(reached, count, 4, turned, moved, 1.0)
                tips[count], previous[count], lengths[count] = head, tips[walk], lengths[walk] + 1
                openers[count] = opener = openers[walk] if walk else arc
                count += 1
                for repeat in range(min(repeats[head], _MOST_REPEATS)):
                    rival = first_arc[head] + (count + repeat) % repeats[head]
                    if rival == opener:
                        continue
                    x, y, z = rotation_at(steps, rival, 4)
                    x, y, z = plus(x, -1.0, turned[0]), plus(y, -1.0, turned[1]), plus(z, -1.0, turned[2])
                    gap = plus(translation_at(steps, rival, 4), -1.0, moved)
                    gap = plus(gap, 1.0, apply((x, y, z), read(probes, 3 * rival, 1)))
                    chord = math.sqrt(0.5 * (dot(x, x) + dot(y, y) + dot(z, z)))
                    distance = math.sqrt(dot(gap, gap))
                    kind = min(walk, 1)
                    out[rival, kind] = min(out[rival, kind], (chord + floors[0]) * (distance + floors[1]))
                    if lengths[walk] + 2 < out[rival, 4]:
                        out[rival, 2] = 2.0 * math.asin(min(0.5 * chord, 1.0))
                        out[rival, 3], out[rival, 4] = distance, lengths[walk] + 2
            walk += 1
        for arc in range(starts[source], starts[source + 1]):
            repeats[heads[arc]] = 0
