"""Conductances under which a fixed voxel keeps its reach on any grid.

Heat leaves a point through ever wider spheres, so nearly all of a harmonic field's change lies within a voxel or two of
it, however small they are. Here the narrow sections around each source conduct as much as a wide one. The field then
leaves a point, or a curve, at a steady rate, as it leaves a wall or the end of a tube.
"""

import numpy as np

from geodesica._typing import Array
from geodesica.imaging.harmonic_map import Grid

_NARROW = 0.5  # of a source's widest section; the steps of an oblique wall change a section by less


def even_out(grid: Grid, centres: Array, anchors: Array) -> None:
    """Raise the weights of a grid, whose voxels lie at `centres`, around those that are fixed."""
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    # Anchors that touch are one source. A voxel belongs to the nearest, or at a tie to none.
    count, sources = connected_components(grid.adjacency()[anchors][:, anchors], directed=False)
    gaps, nearest = KDTree(centres[anchors]).query(centres, 2)
    gaps = np.rint(gaps * (1024 / grid.spacing.min()))
    owners, rivals = np.append(sources, count)[nearest.T]
    owners[(owners != rivals) & (gaps[:, 0] == gaps[:, 1])] = count
    gaps = gaps[:, 0].copy()

    # The area of a surface of equal distance is the flux of the distance's gradient through it.
    rises = gaps[grid.neighbours] - gaps
    outflows = (grid.weights * rises * (owners[grid.neighbours] == owners)).sum(axis=0) * (owners < count)
    _, members, levels = np.unique(owners * (gaps.max() + 1) + gaps, return_index=True, return_inverse=True)
    areas, of_level = np.bincount(levels, outflows).cumsum(), owners[members]
    widest = np.zeros(count + 1)
    np.maximum.at(widest, of_level, areas)
    least = 1e-3 * grid.weights.max()  # less is rounding
    shares = np.where(areas > least, np.minimum(areas / (_NARROW * widest[of_level] + 1e-9 * least), 1), 0)
    # Only the first widening counts: a neck of the mask farther on stays a neck.
    shares = np.maximum.accumulate(shares + 2 * of_level) - 2 * of_level
    resistances = np.where(shares > 0, shares, 1)[levels]

    theirs = resistances[grid.neighbours]
    grid.weights /= np.where(rises == 0, np.minimum(resistances, theirs), np.where(rises > 0, resistances, theirs))
