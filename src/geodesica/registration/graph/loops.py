"""What the loops of a graph say, before any pose is known."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, depth_first_order

from geodesica._kernels.registration import pose_graphs
from geodesica._kernels.runtime.pairing import flat
from geodesica._typing import Array
from geodesica.manifolds import SE3

_MOST_WALKS = 2**16  # from one node, beyond its own arcs
_WALKS_AT_ONCE = 2**20


class Loops(NamedTuple):
    """For each pair; infinite without a loop. A score is the angle times the distance by which a loop is open."""

    repeat_score: Array
    """The best score against another measurement of the same pair."""
    detour_score: Array
    """The best score through other nodes."""
    shortest: Array
    """(E, 3): the angle, distance and number of pairs of a shortest loop."""


def close_loops(
    pairs: Array, transforms: Array, floors: tuple[float, float], probes: Array | None = None, breadth: int = 32
) -> Loops:
    """Try `breadth` walks from each end of each pair.

    Distances are taken at `probes` (E, 2, 3), points in the frames of both nodes, or else at their origins.
    """
    tails, heads = pairs.T.ravel(), pairs[:, ::-1].T.ravel()
    order, degrees = np.lexsort((heads, tails)), np.bincount(tails)
    steps = np.concatenate([transforms, SE3().inverse(transforms)])[order]
    points = np.zeros((len(order), 3)) if probes is None else np.concatenate([probes[:, 1], probes[:, 0]])[order]
    room = min(breadth * degrees.max(), degrees.max() + _MOST_WALKS)
    reached, found = np.empty((room, 4, 4)), np.full((len(order), 5), np.inf)
    reached[0] = np.eye(4)
    arcs = np.append(0, degrees.cumsum()), heads[order], flat(steps), flat(points)
    work = np.zeros((2, len(degrees)), int), np.empty((4, room), int), reached.reshape(-1)
    nodes = max(_WALKS_AT_ONCE * len(degrees) // (breadth * len(order) + 1), 1)
    for first in range(0, len(degrees), nodes):  # in parts, so that Ctrl-C is heard
        pose_graphs.close_loops(first, min(first + nodes, len(degrees)), *arcs, floors, breadth, *work, found)
    found[order] = found.copy()
    there, back = found.reshape(2, -1, 5)
    best = np.minimum(there, back)
    return Loops(best[:, 0], best[:, 1], np.where(there[:, 4:] <= back[:, 4:], there, back)[:, 2:])


def spanning_forest(pairs: Array, n_nodes: int, order: Array) -> tuple[Array, Array]:
    """Take the pairs listed in `order` that close no loop. Returns their mask, and each node's lowest relative."""
    chosen, roots = np.zeros(len(pairs), bool), np.arange(n_nodes)
    pose_graphs.join(pairs, order, roots, chosen)
    return chosen, roots


def looped_parts(pairs: Array, n_nodes: int) -> Array:
    """Label the nodes of a connected graph, so that a pair lies on a loop if and only if its labels are equal."""

    def matrix(tails: Array, heads: Array) -> csr_array:
        return csr_array((np.ones(len(tails)), (tails, heads)), shape=(n_nodes, n_nodes))

    # Robbins: with a depth-first tree pointing down and all other edges up, only bridges cannot be crossed back.
    visits, parents = depth_first_order(matrix(*pairs.T), 0, directed=False)
    depths = np.argsort(visits)
    early, late = np.where(depths[pairs[:, 0]] < depths[pairs[:, 1]], pairs.T, pairs.T[::-1])
    candidates = np.flatnonzero(parents[late] == early)
    down = np.zeros(len(pairs), bool)
    down[candidates[np.unique(late[candidates], return_index=True)[1]]] = True
    return connected_components(matrix(np.where(down, early, late), np.where(down, late, early)), connection="strong")[
        1
    ]
