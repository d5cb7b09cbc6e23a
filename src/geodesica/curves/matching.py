"""Which way the curves of a family run, and which of their points belong together."""

from typing import NamedTuple

import numpy as np

from geodesica._kernels.curves import curve_matching
from geodesica._kernels.runtime.threads import run_kernel
from geodesica._typing import Array
from geodesica.curves.polylines import Polylines, between, even_indices

NODES = 65
_INDICES = np.arange(NODES, dtype=float)
_STEPS = 3.0 ** -np.arange(5) / (NODES - 1)
_SMOOTHING = np.exp(-0.5 * ((_INDICES[:, None] - _INDICES[:-1] - 0.5) / 1.5) ** 2)  # from chords to tangents
_RIGID_SPAN = 1.5  # matches slide freely only over more than this many times the RMS displacement
_CLEARLY_PARALLEL = 0.95
_MOST_SEARCHES, _MOST_ROUNDS = 8, 30
_TOLERANCE = 0.01  # of the RMS displacement
_CHUNK = 40


class Matching(NamedTuple):
    lines: Polylines
    """The curves, all running the same way."""
    flipped: Array
    places: Array
    """(N, NODES): where on each curve the nodes of the template are matched."""
    rounds: int
    converged: bool = True


class Template:
    """Evenly spaced nodes (NODES, 3), with what matching to them needs. `points` are their present matches."""

    def __init__(self, nodes: Array, points: Array) -> None:
        self.nodes, self.tangents = nodes, tangents_of(nodes)
        self.spacing = float(np.linalg.norm(np.diff(nodes, axis=0), axis=1).mean())
        displacements = (points - nodes).ravel()
        self.spread = float(np.sqrt(3 * (displacements @ displacements) / displacements.size))
        self.stiffness = (_RIGID_SPAN * self.spread / self.spacing) ** 2 if self.spacing else 0.0

    def search(self, lines: Polylines) -> Array:
        """The best places anywhere, coarsely: every other node is matched to a grid."""
        nodes, tangents, places = (
            self.nodes[::2].copy(),
            self.tangents[::2].copy(),
            np.empty((len(lines), NODES // 2 + 1)),
        )
        run_kernel(
            curve_matching.search, len(lines), _CHUNK, *lines.packed, nodes, tangents, self.stiffness / 4, places
        )
        return between(places, _INDICES / 2)

    def refine(self, lines: Polylines, places: Array, steps: Array = _STEPS) -> Array:
        places, terms = places.copy(), (self.nodes, self.tangents, self.stiffness)
        run_kernel(curve_matching.refine, len(lines), _CHUNK, *lines.packed, *terms, steps, places)
        return places

    def search_both_ways(self, lines: Polylines, doubtful: Array) -> tuple[Array, Array]:
        """Which of the `doubtful` curves fit better reversed, and the places on all once those are."""
        places, flips = self.search(lines), np.zeros(len(lines), bool)
        if doubtful.any():
            forward = lines.select(doubtful)
            backward = forward.flip(np.ones(len(forward), bool))
            others = self.search(backward)
            better = self._misfit(backward.at(others)) < self._misfit(forward.at(places[doubtful])) * (1 - 1e-9)
            flips[doubtful] = better
            places[flips] = others[better]
        return flips, places

    def _misfit(self, points: Array) -> Array:
        """Blind to a shift, and nearly so to where a curve was cut, since neither says which way it runs."""
        displacements = points - self.nodes
        displacements -= displacements.mean(axis=1, keepdims=True)
        along = np.einsum("nki,ki->nk", displacements, self.tangents)
        return np.square(displacements).sum(axis=(1, 2)) - (1 - curve_matching.ACROSS) * np.square(along).sum(axis=1)


def tangents_of(nodes: Array) -> Array:
    """Unit tangents, smoothed so that noise does not turn them. They are zero where there is no direction."""
    tangents = _SMOOTHING @ np.diff(nodes, axis=0)
    norms = np.linalg.norm(tangents, axis=1, keepdims=True)
    return np.divide(tangents, norms, out=np.zeros_like(tangents), where=norms > 1e-9 * norms.max())


def match_family(lines: Polylines) -> Matching:
    """Match the curves to their mean and move the mean, in turn. It runs the way of the first curve."""
    flipped, doubtful = _first_directions(lines.evenly(NODES // 2 + 1))
    lines = lines.flip(flipped)
    places, template = _mean_of(lines, np.tile(_INDICES / (NODES - 1), (len(lines), 1)))
    rounds, moved, converged = 0, np.inf, False
    while rounds < _MOST_SEARCHES:
        rounds, before = rounds + 1, template
        flips, places = template.search_both_ways(lines, doubtful)
        lines, flipped = lines.flip(flips), flipped ^ flips
        places, template = _mean_of(lines, template.refine(lines, places, _STEPS[:3]))
        if not flips.any() and _movement(before, template) < 0.25 * template.spread + 1e-3 * template.spacing:
            break
    while not converged and rounds < _MOST_ROUNDS:
        rounds, before, earlier = rounds + 1, template, moved
        places, template = _mean_of(lines, template.refine(lines, places, _STEPS[1:]))
        moved = _movement(before, template)
        # Among rough curves the mean never quite rests: its moves merely stop shrinking.
        converged = bool(moved < _TOLERANCE * template.spread + 1e-3 * template.spacing or moved > 0.95 * earlier)
    if flipped[0]:
        return Matching(lines.flip(np.ones(len(lines), bool)), ~flipped, 1 - places[:, ::-1], rounds, converged)
    return Matching(lines, flipped, places, rounds, converged)


def match_to(curve: Polylines, lines: Polylines) -> Matching:
    """Match `lines`, whichever way they run, to one curve that stays as it is."""
    nodes, points = curve.evenly(NODES)[0], lines.evenly(NODES)
    flipped = np.einsum("nki,ki->n", points, nodes - nodes[::-1]) < 0
    lines = lines.flip(flipped)
    flips, places = Template(nodes, lines.evenly(NODES)).search_both_ways(lines, np.ones(len(lines), bool))
    lines = lines.flip(flips)
    for _ in range(3):
        places = Template(nodes, lines.at(places)).refine(lines, places)
    return Matching(lines, flipped ^ flips, places, 4)


def _first_directions(points: Array) -> tuple[Array, Array]:
    """Which curves to reverse, and which of those choices need checking.

    Reversal changes the sign of a curve's odd part, its difference from its own reverse. So the leading principal axis
    of those parts sorts the curves, whatever their order, and even where their ends lie close together.
    """
    odd = (points - points[:, ::-1])[:, : points.shape[1] // 2].reshape(len(points), -1)
    norms = np.linalg.norm(odd, axis=1, keepdims=True)
    odd = np.divide(odd, norms, out=np.zeros_like(odd), where=norms > 0)
    cosines = odd @ np.linalg.eigh(odd.T @ odd)[1][:, -1]
    return cosines * cosines[0] < 0, abs(cosines) < _CLEARLY_PARALLEL


def _mean_of(lines: Polylines, places: Array) -> tuple[Array, Template]:
    """The mean of the matches, once these have all slid together so that its nodes are evenly spaced."""
    places = between(places, even_indices(lines.at(places).mean(axis=0)))
    points = lines.at(places)
    return places, Template(points.mean(axis=0), points)


def _movement(before: Template, after: Template) -> float:
    """The RMS distance that the nodes have moved across the curve."""
    return float(np.sqrt(np.square(np.cross(after.nodes - before.nodes, after.tangents)).sum(axis=1).mean()))
