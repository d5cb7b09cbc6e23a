"""A k-d tree of 3-D points that other kernels can search.

It is complete and stored as a heap: node n has children 2n and 2n + 1, and the leaves share the sorted points evenly.
"""

import math
from typing import NamedTuple

import numpy as np

from geodesica._kernels.linalg.triples import Vector, dot, plus, read, write
from geodesica._kernels.runtime.jit import helper, inline, kernel
from geodesica._kernels.runtime.threads import run_kernel
from geodesica._typing import Array

_LEAF = 16
_NODE = 8  # numbers a node: the low and high corners of its box, the axis that it splits, and where
DEEPEST = 64


class Tree(NamedTuple):
    points: Array
    """(N, 3), sorted so that neighbours in the array are neighbours in space."""
    order: Array
    """Where each stood in the input."""
    nodes: Array


@inline
def _swap(points: Array, order: Array, i: int, j: int) -> None:
    first, second = read(points, 3 * i, 1), read(points, 3 * j, 1)
    write(points, 3 * i, 1, second)
    write(points, 3 * j, 1, first)
    order[np.uintp(i)], order[np.uintp(j)] = order[np.uintp(j)], order[np.uintp(i)]


@inline
def _select(points: Array, order: Array, low: int, high: int, rank: int, axis: int) -> None:
    """Quickselect, without a branch on the data."""
    state = 1
    while high - low > 1:
        state = (state * 48271) & 0x7FFFFFFF
        a, b, c = points[3 * low + axis], points[3 * (low + state % (high - low)) + axis], points[3 * high - 3 + axis]
        pivot, cut = max(min(a, b), min(max(a, b), c)), low
        for i in range(low, high):
            below = points[np.uintp(3 * i + axis)] < pivot
            _swap(points, order, i, cut)
            cut += below
        if cut == low:  # the pivot is the least value, and grids repeat values
            for i in range(low, high):
                equal = points[np.uintp(3 * i + axis)] == pivot
                _swap(points, order, i, cut)
                cut += equal
            if rank < cut:
                return
        low, high = (low, cut) if rank < cut else (cut, high)


@kernel
def _split(points: Array, order: Array, nodes: Array, width: int) -> None:
    """Bound and halve each of the `width` nodes of one level."""
    count, leaves = len(order), len(nodes) // (2 * _NODE)
    for place in range(width):
        low, high, at = place * count // width, (place + 1) * count // width, _NODE * (width + place)
        least = most = read(points, 3 * low, 1)
        for i in range(low, high):
            x, y, z = read(points, 3 * i, 1)
            least = min(least[0], x), min(least[1], y), min(least[2], z)
            most = max(most[0], x), max(most[1], y), max(most[2], z)
        write(nodes, at, 1, least)
        write(nodes, at + 3, 1, most)
        if width < leaves:
            x, y, z = plus(most, -1.0, least)
            axis, middle = 0 if x >= max(y, z) else 1 if y >= z else 2, (2 * place + 1) * count // (2 * width)
            _select(points, order, low, high, middle, axis)
            nodes[at + 6], nodes[at + 7] = axis, points[3 * middle + axis]


def build_tree(points: Array) -> Tree:
    """Of finite points (N, 3), with N at least 1."""
    depth = ((len(points) - 1) // _LEAF).bit_length()
    tree = Tree(np.array(points, float, order="C"), np.arange(len(points)), np.zeros(2 * _NODE << depth))
    flat = tree.points.reshape(-1)
    for level in range(depth + 1):  # Ctrl-C is heard between calls
        _split(flat, tree.order, tree.nodes, 1 << level)
    return tree


@inline
def _gap(nodes: Array, node: int, query: Vector) -> float:
    """The squared distance to the box of a node."""
    low, high = plus(read(nodes, _NODE * node, 1), -1.0, query), plus(query, -1.0, read(nodes, _NODE * node + 3, 1))
    gap = max(max(low[0], high[0]), 0.0), max(max(low[1], high[1]), 0.0), max(max(low[2], high[2]), 0.0)
    return dot(gap, gap)


@inline
def _home(nodes: Array, query: Vector) -> int:
    node, leaves = 1, len(nodes) // (2 * _NODE)
    while node < leaves:
        axis = nodes[np.uintp(_NODE * node + 6)]
        value = query[0] if axis == 0 else query[1] if axis == 1 else query[2]
        node = 2 * node + (value >= nodes[np.uintp(_NODE * node + 7)])
    return node


@inline
def _next_leaf(
    nodes: Array, query: Vector, bound: float, branch: int, stack: Array, depth: int
) -> tuple[int, int, int]:
    """Walk up from the home leaf and down the siblings, to a leaf within the bound, or 0; and the new state."""
    leaves = len(nodes) // (2 * _NODE)
    while depth or branch > 1:
        if depth:
            depth -= 1
            node = stack[np.uintp(depth)]
        else:
            node, branch = branch ^ 1, branch >> 1
        gap = _gap(nodes, node, query)
        while gap < bound and node < leaves:
            left, right = _gap(nodes, 2 * node, query), _gap(nodes, 2 * node + 1, query)
            node, gap = 2 * node + (right < left), min(left, right)
            stack[np.uintp(depth)] = node ^ 1
            depth += max(left, right) < bound
        if gap < bound:
            return node, branch, depth
    return 0, branch, depth


@inline
def _leaf_range(points: Array, nodes: Array, leaf: int) -> tuple[int, int]:
    leaves = len(nodes) // (2 * _NODE)
    share = (len(points) // 3) / leaves  # exact, since `leaves` is a power of two
    return int((leaf - leaves) * share), int((leaf - leaves + 1) * share)


@helper
def find_nearest(points: Array, nodes: Array, query: Vector, bound: float, stack: Array) -> tuple[int, float]:
    """The nearest point and its squared distance, or -1 and `bound` if none is nearer than that."""
    best, depth = -1, 0
    leaf = branch = _home(nodes, query)
    while leaf:
        low, high = _leaf_range(points, nodes, leaf)
        for i in range(low, high):
            offset = plus(read(points, 3 * i, 1), -1.0, query)
            square = dot(offset, offset)
            best, bound = i if square < bound else best, min(square, bound)
        leaf, branch, depth = _next_leaf(nodes, query, bound, branch, stack, depth)
    return best, bound


@helper
def find_neighbours(points: Array, nodes: Array, query: Vector, stack: Array, found: Array, squares: Array) -> None:
    """Fill `found` and `squares` with the nearest points, in order."""
    last, filled, depth, bound = len(found) - 1, 0, 0, math.inf
    leaf = branch = _home(nodes, query)
    while leaf:
        low, high = _leaf_range(points, nodes, leaf)
        for i in range(low, high):
            offset = plus(read(points, 3 * i, 1), -1.0, query)
            square = dot(offset, offset)
            if square < bound:
                place = min(filled, last)
                while place and squares[np.uintp(place - 1)] > square:
                    squares[np.uintp(place)] = squares[np.uintp(place - 1)]
                    found[np.uintp(place)] = found[np.uintp(place - 1)]
                    place -= 1
                squares[np.uintp(place)], found[np.uintp(place)] = square, i
                filled += 1
                bound = squares[np.uintp(last)] if filled > last else bound
        leaf, branch, depth = _next_leaf(nodes, query, bound, branch, stack, depth)


@kernel
def _query(
    start: int, stop: int, points: Array, nodes: Array, queries: Array, bound: float, found: Array, squares: Array
) -> None:
    stack = np.empty(DEEPEST, np.int64)
    for i in range(start, stop):
        if found.shape[1] == 1:
            found[i, 0], squares[i, 0] = find_nearest(points, nodes, read(queries, 3 * i, 1), bound, stack)
        else:
            find_neighbours(points, nodes, read(queries, 3 * i, 1), stack, found[i], squares[i])


def neighbours(tree: Tree, queries: Array, k: int, reach: float = math.inf) -> tuple[Array, Array]:
    """The distances and places in `tree.points`, both (..., k), of the k ≤ N points nearest to queries (..., 3)."""
    flat, shape = np.array(queries, float, order="C").reshape(-1), (*queries.shape[:-1], k)
    found, squares = np.zeros((len(flat) // 3, k), np.int64), np.full((len(flat) // 3, k), math.inf)
    run_kernel(_query, len(found), 8192, tree.points.reshape(-1), tree.nodes, flat, float(reach) ** 2, found, squares)
    return np.sqrt(squares).reshape(shape), found.reshape(shape)


def nearest(tree: Tree, queries: Array, reach: float = math.inf) -> tuple[Array, Array]:
    """The same for the nearest one alone. Where none is within `reach`, they are that and -1."""
    distances, found = neighbours(tree, queries, 1, reach)
    return distances[..., 0], found[..., 0]
