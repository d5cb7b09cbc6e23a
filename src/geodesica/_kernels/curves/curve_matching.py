"""Monotone matching of a template's nodes to polylines, by dynamic programming.

Polylines are packed: `vertices` (V, 3), and `starts` (N + 1) into them. A place on one is a share of its length, and
`arcs` (V) holds those of the vertices. With r the displacement from a node to its match and t the template's tangent,
a matching costs Σ (t·r)² + ACROSS·|r − (t·r)t|² + stiffness·Σ (t·Δr)².
"""

import math

import numpy as np

from geodesica._kernels.runtime.jit import inline, kernel
from geodesica._typing import Array

ACROSS = 1 / 16
_GRID = 97  # places that `search` tries, three for each gap between 33 nodes
_NEAR = 5


@kernel
def measure(vertices: Array, starts: Array, arcs: Array, lengths: Array) -> None:
    for curve in range(len(lengths)):
        first, stop, total = starts[curve], starts[curve + 1], 0.0
        arcs[first] = 0.0
        for v in range(first + 1, stop):
            square = 0.0
            for axis in range(3):
                square += (vertices[v, axis] - vertices[v - 1, axis]) ** 2
            total += math.sqrt(square)
            arcs[v] = total
        for v in range(first, stop):
            arcs[v] /= total
        lengths[curve] = total


@inline
def _locate(vertices: Array, arcs: Array, v: int, place: float) -> tuple[int, float, float, float]:
    """Walk from the segment that starts at vertex `v` to a place in [0, 1]. Returns its segment and coordinates."""
    while arcs[v + 1] < place:
        v += 1
    while arcs[v] > place:
        v -= 1
    width = arcs[v + 1] - arcs[v]
    share = (place - arcs[v]) / width if width > 0 else 0.0
    return (
        v,
        vertices[v, 0] + share * (vertices[v + 1, 0] - vertices[v, 0]),
        vertices[v, 1] + share * (vertices[v + 1, 1] - vertices[v, 1]),
        vertices[v, 2] + share * (vertices[v + 1, 2] - vertices[v, 2]),
    )


@kernel
def sample(start: int, stop: int, vertices: Array, starts: Array, arcs: Array, places: Array, out: Array) -> None:
    for curve in range(start, stop):
        v = starts[curve]
        for k in range(places.shape[1]):
            place = min(max(places[curve, k], 0.0), 1.0)
            v, out[curve, k, 0], out[curve, k, 1], out[curve, k, 2] = _locate(vertices, arcs, v, place)


@inline
def _offer(
    work: Array, nodes: Array, tangents: Array, k: int, j: int, place: float, x: float, y: float, z: float
) -> None:
    """Enter candidate j of node k: its place, its cost, and its displacement along the gaps before and after."""
    x, y, z = x - nodes[k, 0], y - nodes[k, 1], z - nodes[k, 2]
    along = x * tangents[k, 0] + y * tangents[k, 1] + z * tangents[k, 2]
    before, after = max(k - 1, 0), min(k + 1, len(nodes) - 1)
    work[k, 0, j] = place
    work[k, 1, j] = (1 - ACROSS) * along * along + ACROSS * (x * x + y * y + z * z)
    work[k, 2, j] = 0.5 * (along + x * tangents[before, 0] + y * tangents[before, 1] + z * tangents[before, 2])
    work[k, 3, j] = 0.5 * (along + x * tangents[after, 0] + y * tangents[after, 1] + z * tangents[after, 2])


@inline
def _cheapest_path(work: Array, size: int, stiffness: float, bound: float, best: Array, places: Array) -> None:
    """Choose one of `size` candidates for each node, never going back, from the very first to the very last.

    On the grid, paths that cost more than `bound` are given up.
    """
    work[0, 1, 1:] = np.inf
    for k in range(1, len(work)):
        for j in range(size):
            best[j] = np.inf
        stop = size
        while size == _GRID and stop > 1 and work[k, 1, stop - 1] > bound:
            stop -= 1
        for i in range(stop):
            place, cost, slide = work[k - 1, 0, i], work[k - 1, 1, i], work[k - 1, 3, i]
            if size == _GRID and cost > bound:
                continue
            for j in range(np.uint64(i if size == _GRID else 0), np.uint64(stop)):  # unsigned, so that it runs in SIMD
                total = cost + stiffness * (work[k, 2, j] - slide) ** 2
                best[j] = total if (total < best[j]) & (work[k, 0, j] >= place) else best[j]
        for j in range(size):
            work[k, 1, j] += best[j]
    j = size - 1
    for k in range(len(work) - 1, 0, -1):
        places[k] = work[k, 0, j]
        least, slide = np.inf, work[k, 2, j]
        for i in range(size):
            total = work[k - 1, 1, i] + stiffness * (slide - work[k - 1, 3, i]) ** 2
            if total < least and work[k - 1, 0, i] <= places[k]:
                least, j = total, i
    places[0] = 0.0


@kernel
def search(
    start: int,
    stop: int,
    vertices: Array,
    starts: Array,
    arcs: Array,
    nodes: Array,
    tangents: Array,
    stiffness: float,
    places: Array,
) -> None:
    """The best matching of 33 nodes among evenly spaced places."""
    work, best, grid = np.empty((len(nodes), 4, _GRID)), np.empty(_GRID), np.empty((3, _GRID))
    for curve in range(start, stop):
        v = starts[curve]
        for j in range(_GRID):
            v, grid[0, j], grid[1, j], grid[2, j] = _locate(vertices, arcs, v, j / (_GRID - 1))
        for k in range(len(nodes)):
            for j in range(_GRID):
                _offer(work, nodes, tangents, k, j, j / (_GRID - 1), grid[0, j], grid[1, j], grid[2, j])
        bound = work[0, 1, 0]  # the cost of matching in proportion to length
        for k in range(1, len(nodes)):
            bound += work[k, 1, 3 * k] + stiffness * (work[k, 2, 3 * k] - work[k - 1, 3, 3 * k - 3]) ** 2
        _cheapest_path(work, _GRID, stiffness, 1.001 * bound, best, places[curve])


@kernel
def refine(
    start: int,
    stop: int,
    vertices: Array,
    starts: Array,
    arcs: Array,
    nodes: Array,
    tangents: Array,
    stiffness: float,
    steps: Array,
    places: Array,
) -> None:
    """For each of `steps` in turn, the best matching within two such steps of the present one."""
    count = len(nodes)
    work, best = np.empty((count, 4, _NEAR)), np.empty(_NEAR)
    for curve in range(start, stop):
        for step in steps:
            v = starts[curve]
            for k in range(count):
                for j in range(_NEAR):
                    place = min(max(places[curve, k] + (j - _NEAR // 2) * step, 0.0), 1.0)
                    v, x, y, z = _locate(vertices, arcs, v, place)
                    _offer(work, nodes, tangents, k, j, place, x, y, z)
            _cheapest_path(work, _NEAR, stiffness, np.inf, best, places[curve])
