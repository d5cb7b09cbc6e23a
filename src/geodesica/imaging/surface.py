"""The region that best trades a gain in each voxel against the area of its surface.

This is the convex total-variation problem on the graph of neighbouring voxels. A minimum cut solves it exactly.
"""

import itertools

import numpy as np
from scipy import ndimage
from scipy.optimize import nnls
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

from geodesica._typing import Array, Shape

_LEVELS = 2000  # capacities are integers, and those of a voxel's edges add up to about this
_DIAGONAL = 1.2  # of the longest side: a cube is joined by its faces alone


def area_weights(steps: Array, shape: Shape) -> tuple[Array, Array]:
    """Offsets (k, 3) to a voxel's neighbours, and the area that cutting the edge to each stands for.

    The weights make planes of every direction measure about their true area (Cauchy–Crofton), for voxels of any shape.
    The unit is the face of a cube of the voxel's volume. In a single slice, areas are lengths.
    """
    wide = np.greater(shape, 1)
    dim = int(wide.sum())
    basis = np.linalg.qr(steps[:, wide], mode="r")
    basis /= abs(np.linalg.det(basis)) ** (1 / dim)
    edges, normals = _half_lattice(1, dim), _half_lattice(4, dim) @ np.linalg.inv(basis)
    # Short lattice vectors crowd the directions of fine spacing, so planes across them balance the sample.
    normals = np.concatenate([normals, _half_lattice(4, dim) @ basis.T])
    crossings = abs(normals @ basis @ edges.T) / np.linalg.norm(normals, axis=1, keepdims=True)
    weights = nnls(crossings, np.ones(len(normals)))[0]
    offsets = np.zeros((len(edges), 3), int)
    offsets[:, wide] = edges
    used = weights > 1e-6
    return np.concatenate([offsets[used], -offsets[used]]), np.tile(weights[used], 2)


def best_region(gains: Array, free: Array, held: Array, usable: Array, offsets: Array, costs: Array) -> Array:
    """The volume that has all of `held` and those voxels of `free` that maximise Σ gains − Σ costs of edges cut.

    `gains` has one entry for each free voxel. Edges that leave `usable` cost nothing.
    """
    scale = _LEVELS / costs.sum()
    capacities = np.rint(scale * costs).astype(np.int32)
    side = np.pad(np.where(free | ~usable, 0, np.where(held, 1, -1)).astype(np.int8), 1)
    voxels = np.flatnonzero(np.pad(free, 1))
    jumps, sides = offsets @ side.strides, side.reshape(-1)
    pull = np.rint(np.clip(scale * gains, -2 * _LEVELS, 2 * _LEVELS)).astype(np.int32)
    sure = abs(pull) > capacities.sum()
    sides[voxels[sure]] = np.sign(pull[sure])
    voxels, pull = voxels[~sure], pull[~sure]

    node = np.full(side.size, -1, np.int32)
    node[voxels] = np.arange(len(voxels))
    around = voxels[:, None] + jumps
    pull += sides[around] @ capacities
    sides[voxels[_source_side(pull, node[around], capacities)]] = 1
    return side[1:-1, 1:-1, 1:-1] > 0


def front_of(region: Array, mask: Array, deep: bool) -> Array:
    """The voxels that may change sides. Long steps would jump thin walls; a `deep` one passes an unlucky layer."""
    outside = mask & ~region
    front = (count_around(region) > 0) & (count_around(outside) > 0) & mask
    return front | (outside & (count_around(front & outside) > 0)) if deep else front


def touching(steps: Array) -> Array:
    """Which of the 27 voxels around one are joined to it. A thin sheet crosses thick slices from edge to edge."""
    lengths = np.linalg.norm(np.moveaxis(np.indices((3, 3, 3)) - 1, 0, -1) @ steps.T, axis=-1)
    return lengths < _DIAGONAL * np.linalg.norm(steps, axis=0).max()


def parts_with(volume: Array, marked: Array, joined: Array | None = None) -> Array:
    """The connected parts of a boolean volume that hold a marked voxel. By default voxels are `joined` by faces."""
    labels, count = ndimage.label(volume, joined)
    kept = np.zeros(count + 1, bool)
    kept[labels[marked & volume]] = True
    return kept[labels]


def part_with_most(volume: Array, marked: Array) -> Array:
    """The connected part of a boolean volume that holds the most marked voxels, if any does."""
    labels = ndimage.label(volume)[0]
    return volume & (labels == np.bincount(labels[marked & volume], minlength=1).argmax())


def count_around(volume: Array) -> Array:
    """How many of the 27 voxels around each are true."""
    counts = np.pad(volume, 1).view(np.uint8)
    counts = counts[:-2] + counts[1:-1] + counts[2:]
    counts = counts[:, :-2] + counts[:, 1:-1] + counts[:, 2:]
    return counts[..., :-2] + counts[..., 1:-1] + counts[..., 2:]


def box_around(part: Array, box: tuple[slice, ...], room: int) -> tuple[slice, ...]:
    """The bounding box of what is true in the `box` of a volume, widened by `room` voxels."""
    (tight,) = ndimage.find_objects(part.view(np.uint8))
    ends = [(outer.start + inner.start, outer.start + inner.stop) for outer, inner in zip(box, tight, strict=True)]
    return tuple(slice(max(start - room, 0), stop + room) for start, stop in ends)


def _source_side(pull: Array, neighbours: Array, capacities: Array) -> Array:
    """The nodes on the source's side of a minimum cut. Positive `pull` ties to the source; −1 is no neighbour."""
    source, sink = len(pull), len(pull) + 1
    nodes, edges = np.nonzero(neighbours >= 0)
    every = np.arange(len(pull))
    tails = np.concatenate([nodes, np.where(pull > 0, source, every)]).astype(np.int32)
    heads = np.concatenate([neighbours[nodes, edges], np.where(pull > 0, every, sink)]).astype(np.int32)
    graph = csr_array((np.concatenate([capacities[edges], abs(pull)]), (tails, heads)), shape=(sink + 1, sink + 1))
    residual = graph - maximum_flow(graph, source, sink).flow
    return breadth_first_order(residual > 0, source, return_predecessors=False)[1:]


def _half_lattice(reach: int, dim: int) -> Array:
    """One of each pair ±v of the integer vectors in a box."""
    vectors = np.array(list(itertools.product(range(-reach, reach + 1), repeat=dim)))
    return vectors[len(vectors) // 2 + 1 :]
