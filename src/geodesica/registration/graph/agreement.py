"""Choices of pairs that rest on their agreement with each other, and need no model of the noise."""

import math
from typing import NamedTuple

import numpy as np

from geodesica._typing import Array
from geodesica.manifolds import SE3
from geodesica.registration.graph.freedom import PLANE, SPACE
from geodesica.registration.graph.loops import close_loops, looped_parts, spanning_forest
from geodesica.registration.graph.measurements import Measurements

CONTRADICTED = 3  # times a good loop's gap
_CLOSED_LOOP, _USUAL_LOOP, _OPEN_LOOP = 4, 15, 300  # times a good loop's score
_MOST_CANDIDATES = 32
_SAMPLE, _FEWEST_LOOPED, _FAR_BETTER = 200, 6, 4  # pairs, pairs on a loop, and the ratio of their gaps
# With fewer coordinates, a gap is more often small by luck. These make `CONTRADICTED` as rare as with three.
_LUCK = {SPACE: (1, 1), PLANE: (2.87, 1.33)}


class Trust(NamedTuple):
    """What the loops say before any fit."""

    used: Array
    """A connected set of pairs that are very likely right."""
    score: float = math.inf
    """That of a good loop."""
    gaps: tuple[float, float] = (math.inf, math.inf)
    """The angle and the distance by which a good loop is open."""


def trusted_pairs(data: Measurements) -> Trust:
    """A failure seldom closes a loop."""
    # A registration that gave up returns its start, with no turn or no shift, and such failures agree with each other.
    heard = np.ones(len(data.pairs), bool)
    for idle in (data.transforms[:, :3, :3] == np.eye(3)).all(axis=(1, 2)), ~data.transforms[:, :3, 3].any(axis=1):
        heard &= ~idle | (idle.mean() >= 0.5)
    loops = close_loops(data.pairs[heard], data.transforms[heard], data.floors)
    if data.freedom == PLANE and len(angles := np.sort(loops.shortest[np.isfinite(loops.shortest[:, 0]), 0])):
        # Among many loops, some close their one angle by luck, and would pass for far less noisy than they are.
        floor = data.floors[0] + _LUCK[PLANE][0] * angles[len(angles) // 5]
        loops = close_loops(data.pairs[heard], data.transforms[heard], (floor, data.floors[1]))
    # Repeats count last, because they can fail in the same way.
    scores = np.full(len(heard), np.inf)
    scores[heard] = np.where(np.isfinite(loops.detour_score), loops.detour_score, loops.repeat_score)
    finite = np.sort(scores[np.isfinite(scores)])
    if not len(finite):
        return Trust(np.ones(len(scores), bool))
    good = float(finite[len(finite) // 5])
    # Where loops cannot tell, poses with close numbers are the likeliest to be truly tied, as along a trajectory.
    order = np.lexsort((abs(data.pairs[:, 0] - data.pairs[:, 1]), np.minimum(scores, _OPEN_LOOP * good)))
    tree = spanning_forest(data.pairs, data.n_nodes, order)[0]
    usual = finite[len(finite) // 2]  # of few loops, the best may close by luck, and would understate the noise
    trusted = tree | (scores <= max(_CLOSED_LOOP * good, usual if usual < _USUAL_LOOP * good else 0))
    angle, distance = np.sort(loops.shortest[:, :2], axis=0)[len(finite) // 5] * _LUCK[data.freedom] + data.floors
    return Trust(trusted if trusted.sum() > tree.sum() else tree | np.isfinite(scores), good, (angle, distance))


def seems_reversed(data: Measurements) -> bool:
    """Whether short loops close far better with every transform inverted. Motions do not commute, so that shows."""
    rows = np.argsort(data.pairs.max(axis=1), kind="stable")[:_SAMPLE]
    pairs, transforms = data.pairs[rows], data.transforms[rows]
    given, other = (close_loops(ends, transforms, data.floors, breadth=8).shortest for ends in (pairs, pairs[:, ::-1]))
    looped = (given[:, 2] > 2) & np.isfinite(given[:, 2])
    if np.count_nonzero(looped) < _FEWEST_LOOPED:
        return False
    return bool(np.median(given[looped, 1]) > _FAR_BETTER * (np.median(other[looped, 1]) + data.floors[1]))


def better_votes(data: Measurements, poses: Array, used: Array, trust: Trust) -> Array:
    """Where more of a pose's rejected pairs agree with each other than it has pairs in use, they change places."""
    pairs, chosen = data.pairs, used.copy()
    ayes, noes = (np.bincount(pairs[side].ravel(), minlength=data.n_nodes) for side in (used, ~used))
    order, ends = np.argsort(pairs.ravel(), kind="stable"), np.cumsum(ayes + noes)
    swapped = np.zeros(data.n_nodes, bool)
    for node in sorted(np.flatnonzero(noes > ayes), key=lambda node: ayes[node] / noes[node]):
        edges = order[ends[node] - ayes[node] - noes[node] : ends[node]] // 2
        rejected = edges[~used[edges]]
        others, steps = pairs[rejected].sum(axis=1) - node, data.transforms[rejected]
        places = poses[others] @ np.where(pairs[rejected, 1, None, None] == node, steps, SE3().inverse(steps))
        twists = data.freedom.log(places, places[:_MOST_CANDIDATES, None])
        agree = (gap_sizes(twists, data, trust) <= CONTRADICTED).all(axis=-1) & ~swapped[others]
        voters = agree[agree.sum(axis=1).argmax()]
        if voters.sum() > ayes[node]:
            chosen[edges], chosen[rejected[voters]], swapped[node] = False, True, True
    if swapped.any():  # a pose may have hung by a pair that has just left
        chosen |= spanning_forest(pairs, data.n_nodes, np.append(np.flatnonzero(chosen), np.flatnonzero(used)))[0]
    return chosen


def better_bridges(data: Measurements, poses: Array, used: Array, trust: Trust) -> Array:
    """Where parts of the graph hang by one pair against others, the pairs that agree best tie them instead."""
    parts = looped_parts(data.pairs[used], data.n_nodes).astype(int)[data.pairs]
    between, chosen = np.flatnonzero(parts[:, 0] != parts[:, 1]), used.copy()
    if not used[between].all():
        ends = poses[data.pairs[between]]
        gaps = ends[:, 0] @ data.transforms[between] @ SE3().inverse(ends[:, 1])
        loops = close_loops(parts[between], gaps, data.floors, ends[..., :3, 3], breadth=256)
        scores = np.minimum(loops.repeat_score, loops.detour_score).clip(0, _OPEN_LOOP * trust.score)
        chosen[between] = spanning_forest(parts[between], parts.max() + 1, np.lexsort((~used[between], scores)))[0]
    return chosen


def gap_sizes(twists: Array, data: Measurements, trust: Trust) -> Array:
    """The angle and the distance (..., 2) of each twist, in units of a good loop's."""
    return np.sqrt(data.freedom.sums(twists**2)) / trust.gaps
