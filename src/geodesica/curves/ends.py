"""Ragged ends. The average of points that are strung out along a bend lies inside it, and their scatter is too wide."""

from typing import NamedTuple

import numpy as np

from geodesica._typing import Array
from geodesica.curves.matching import NODES, Matching, tangents_of
from geodesica.curves.polylines import Polylines, between

_ROUNDS, _SLIDES = 3, 6
_RAMP = 4  # nodes over which the correction sets in
_MOST_BENDING = 1.25  # more is a kink: where curves fan out round a tight bend, the normal planes meet


class Levelled(NamedTuple):
    """The matches as they would be if all curves stopped at the mean's ends."""

    matching: Matching
    points: Array
    """(N, NODES, 3)"""
    weights: Array
    """(NODES,): how far `points` replace the matches."""

    def at(self, indices: Array) -> Array:
        """For each curve, its points at fractional indices of nodes."""
        points = self.matching.lines.at(between(self.matching.places, indices))
        if self.weights.any():
            points += between(self.weights, indices)[:, None] * (between(self.points.mT, indices).mT - points)
        return points


def level_ends(matching: Matching) -> Levelled:
    """Level each end whose bias is more than half the standard error of the mean there, if that makes no kink."""
    matched = matching.lines.at(matching.places)
    nodes, points, weights = matched.mean(axis=0), matched.copy(), np.zeros(NODES)
    tangents, spacing = tangents_of(nodes), np.linalg.norm(np.diff(nodes, axis=0), axis=1).mean()
    offsets = matched - nodes
    slides = np.einsum("nki,ki->nk", offsets, tangents)
    spreads = np.sqrt(abs(np.einsum("nki,nki->k", offsets, offsets) / len(points) - slides.var(axis=0)))
    for end, outward in ((0, -1), (NODES - 1, 1)):
        along, across = slides[:, end], min(spreads[end], np.median(spreads))
        if along.std() <= max(across, 0.1 * spacing):  # no more than a shift would explain
            continue
        depth = min(int((abs(along).max() + 2 * across) / spacing) + _RAMP + 2, NODES // 2 - 1)
        zone = end + outward * np.arange(-depth, 1)
        places = matching.places[:, zone]
        for _ in range(_ROUNDS):
            centres = points.mean(axis=0)
            axes = tangents_of(centres)[zone]
            places = _cross_planes(matching.lines, places, centres[zone], axes)
            points[:, zone] = _continued(matching.lines.at(places), places != (outward > 0), centres[zone], axes)
        bias, error = np.linalg.norm(points[:, end].mean(axis=0) - nodes[end]), across / np.sqrt(len(points))
        share = 1 if bias >= error else max(2 * bias / error - 1, 0)
        ramp = share * np.minimum(np.arange(depth + 1) / _RAMP, 1)
        mean = nodes[zone] + ramp[:, None] * (points[:, zone].mean(axis=0) - nodes[zone])
        if _bending(mean) <= _MOST_BENDING * _bending(nodes[zone]):
            weights[zone] = ramp
        else:
            points[:, zone] = matched[:, zone]
    return Levelled(matching, points, weights)


def _cross_planes(lines: Polylines, places: Array, centres: Array, normals: Array) -> Array:
    """Slide to where the curves cross the planes, or else to their ends. No step can overshoot."""
    for _ in range(_SLIDES):
        gaps = np.einsum("nki,ki->nk", lines.at(places) - centres, normals)
        places = np.clip(places - gaps / lines.lengths[:, None], 0, 1)
    return places


def _continued(points: Array, running: Array, centres: Array, normals: Array) -> Array:
    """A curve that has stopped takes the average step of those that still run, and stays in their plane."""
    for k in range(1, len(centres)):
        own = running[:, k]
        step = (points[own, k] - points[own, k - 1]).mean(axis=0) if own.any() else centres[k] - centres[k - 1]
        moved = points[~own, k - 1] + step
        points[~own, k] = moved - np.outer((moved - centres[k]) @ normals[k], normals[k])
    return points


def _bending(nodes: Array) -> float:
    """Over several nodes at a time, so that noise counts for little."""
    return float(np.square(nodes[:-6] - 2 * nodes[3:-3] + nodes[6:]).sum())
