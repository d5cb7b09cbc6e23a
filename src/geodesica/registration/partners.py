"""Partners of single points, from a pose that is roughly right: true ones if there are any, or else the nearest."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from geodesica._kernels.registration.kdtree import Tree, build_tree, nearest, neighbours
from geodesica._kernels.registration.rigid_fit import fit_rigid
from geodesica._kernels.runtime.threads import spans
from geodesica._progress import report
from geodesica._typing import Array
from geodesica.registration.cloud import Cloud, quantile, some_of, spread_indices
from geodesica.registration.feature_search import Features, is_match
from geodesica.registration.motions import moved, shift_origins
from geodesica.registration.points import register_points
from geodesica.registration.result import Matching
from geodesica.registration.surface import Surface

_FEW, _MANY = 200, 4096
SPARSE = 600  # fewer points may be landmarks, even if they lie on a surface
_HALF_TURNS = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
_CHI_SQUARED = 22.5  # of six degrees of freedom, exceeded once in 1,000


def fit_pairs(source: Cloud, target: Cloud, places: Array, rival: Array | None = None) -> Matching:
    """Points with true partners are landmarks. A `rival` pairing gives the second pose."""
    first, second = source.pairs_with(target, places).T
    return Matching.of(
        register_points(source.echoes[first], target.echoes[second]),
        pairs=np.column_stack([source.rows[first], target.rows[second]]),
        n_missing=(source.n_missing, target.n_missing),
        alternative=pose_of(source, target, rival),
    )


def pose_of(source: Cloud, target: Cloud, places: Array | None) -> Array | None:
    """The transform that fits pairs of sorted places, if there are any."""
    if places is None:
        return None
    pose = fit_rigid(source.points[places[:, 0]], target.points[places[:, 1]])
    return shift_origins(pose, -source.origin, -target.origin) if np.isfinite(pose).all() else None


@dataclass
class NearestPartners:
    """Echoes of a moving cloud and the nearest of a fixed one. A fit by cells needs none, so they are found if read."""

    moving: Surface
    fixed: Cloud
    cells: Array
    """Those whose echoes were used."""
    pose: Array
    reach: float
    swapped: bool
    """Whether the moving cloud is the target."""

    def pairs(self) -> Array:
        return self._found[0]

    def residuals(self) -> Array:
        return self._found[1]

    @cached_property
    def _found(self) -> tuple[Array, Array]:
        moving, echoes = self.moving.cloud, self.moving.echoes_in(self.cells)
        places = moved(self.pose, moving.echoes.take(echoes, axis=0) - moving.origin)
        partners = np.empty(len(places), int)
        for span in spans(len(places), 2**18):
            report("Pairing points", span.start / len(places))
            partners[span] = nearest(self.fixed.tree, places[span], self.reach)[1]
        report("Pairing points", 1.0)
        kept = np.flatnonzero(partners >= 0)
        pairs = np.column_stack([moving.rows[echoes], self.fixed.rows[self.fixed.tree.order[partners]]])
        gaps = self.fixed.points.take(partners, axis=0) - places
        if self.swapped:
            pairs, gaps, kept = pairs[:, ::-1], -gaps @ self.pose[:3, :3], kept[np.argsort(pairs[kept, 1])]
        return pairs.take(kept, axis=0), gaps.take(kept, axis=0)


def pair_copy(source: Surface, target: Surface, pose: Array) -> Array | None:
    """The pairs (M, 2) of sorted places, if one cloud is the other moved, with noise well below the spacing.

    Principal axes find the motion, also along a plane or a sphere, and where a lattice would slip by a cell.
    """
    if len(source.cloud.echoes) != len(target.cloud.echoes):
        return None
    (centre, spreads, axes), (other_centre, other_spreads, other_axes) = map(_principal_axes, (source, target))
    noise = 0.1 * target.patch_radius
    if (abs(spreads**2 - other_spreads**2) > noise * (noise + 6 * spreads / math.sqrt(len(source.cloud.echoes)))).any():
        return None
    turns = (other_axes * _HALF_TURNS[:, None]) @ axes.T
    near = np.eye(4)
    near[:3, :3] = turns[np.argmax((turns * pose[:3, :3]).sum(axis=(1, 2)))]
    near[:3, 3] = other_centre - near[:3, :3] @ centre
    return pair_coincident(source, target, near, np.arange(len(source.cloud.echoes)))


def pair_overlap(surfaces: tuple[Surface, Surface], cells: tuple[Array, Array], pose: Array) -> Array | None:
    """The pairs (M, 2) of sorted places, if two surfaces hold the same points in the `cells` where they overlap."""
    first, second = (
        each.counts @ (np.bincount(own, minlength=len(each)) > 0) for each, own in zip(surfaces, cells, strict=True)
    )
    order = -1 if second < 0.9 * first else 1  # only the sparser can be part of the other
    source, target = surfaces[::order]
    pairs = pair_coincident(
        source, target, pose if order > 0 else np.linalg.inv(pose), source.echoes_in(cells[::order][0])
    )
    return None if pairs is None else pairs[:, ::order]


def pair_coincident(source: Surface, target: Surface, pose: Array, echoes: Array) -> Array | None:
    """The pairs (M, 2) of sorted places, if at this pose nearly all these echoes of the source are in the target."""
    probes = moved(pose, source.cloud.echoes[some_of(echoes, 16)] - source.cloud.origin)
    around = target.echoes_around(probes, 6)
    gaps = neighbours(around, probes, min(8, len(around.order)))[0]
    # Among unrelated points the nearest is half as far as the next, or farther. Repeats do not count as the next.
    if quantile(gaps[:, 0] - 0.45 * np.where(gaps > gaps[:, :1], gaps, gaps[:, -1:]).min(axis=1), 0.55) > 0:
        return None
    pairing = Features(source.cloud, target.cloud).pair_up(pose)
    if not is_match(pairing):
        return None
    places = pairing.pairs
    if len(places) <= 0.9 * len(source.cloud):
        # Rasters that are whole pixels apart pair up in part too, so a part must repeat its very noise.
        wanted = np.isin(source.cloud.tree.order, echoes)
        is_covered = wanted[places[:, 0]].sum() > 0.8 * wanted.sum()
        if not (is_covered and _are_exact(_fit_some(source.cloud, target.cloud, places)[1], target)):
            return None
    return places if are_true_partners(source.cloud, target, places) else None


def are_true_partners(source: Cloud, target: Surface, places: Array) -> bool:
    """Whether pairs are the same points, and not just the same pixels of a scanner, between which things have slid.

    Pixels differ along their rays alone, and a slide leaves heights that another pose would remove.
    """
    if not target.is_surface and len(target.cloud) <= SPARSE:
        return True
    if len(places) < 0.1 * min(len(source), len(target.cloud)):  # a few pixels repeat their range by chance
        return False
    pose, gaps, second = _fit_some(source, target.cloud, places)
    if _are_exact(gaps, target):
        return target.is_volume or not _have_stepped(source, target, places, pose)
    squares, products = np.vecdot(gaps, gaps), np.vecdot(gaps[1:], gaps[:-1])
    if products @ products > 0.7 * squares[1:] @ squares[:-1]:
        return False
    if not target.is_surface:
        return True
    normals = target.skin.normals[nearest(target.tree, second)[1]]
    heights, slopes = np.vecdot(gaps, normals), np.hstack([np.cross(second, normals) / target.size, normals])
    explained = slopes @ np.linalg.lstsq(slopes, heights)[0]
    return bool(explained @ explained <= _CHI_SQUARED * np.mean(heights**2))


def _fit_some(source: Cloud, target: Cloud, places: Array) -> tuple[Array, Array, Array]:
    """The pose that fits the pairs; and for some of them, what it leaves and their points in the target."""
    first, second = source.points[places[:, 0]], target.points[places[:, 1]]
    pose, chosen = fit_rigid(first, second), spread_indices(len(places), _MANY)
    return pose, moved(pose, first[chosen]) - second[chosen], second[chosen]


def _are_exact(gaps: Array, surface: Surface) -> bool:
    return not np.vecdot(gaps, gaps).mean() > (0.05 * surface.roughness) ** 2


def _have_stepped(source: Cloud, target: Surface, places: Array, pose: Array) -> bool:
    """Whether the points left over are whole steps of a lattice apart. Rounding has then made the others coincide."""
    first, second = np.delete(source.points, places[:, 0], 0), np.delete(target.cloud.points, places[:, 1], 0)
    if min(len(first), len(second)) < 3:
        return False
    distances, partners = nearest(build_tree(second), moved(pose, first), 2 * target.patch_radius)
    distances = np.sort(some_of(distances[partners >= 0], 256))
    return bool(np.count_nonzero(np.diff(distances) < 1e-4 * distances[1:]) >= max(2, len(distances) / 2))


def _principal_axes(surface: Surface) -> tuple[Array, Array, Array]:
    """The mean of the echoes, the spread along each axis, and the axes as a rotation."""
    points = surface.cloud.echoes - surface.cloud.origin
    centre = np.ones(len(points)) @ points / len(points)
    variances, axes = np.linalg.eigh(points.T @ points / len(points) - np.outer(centre, centre))
    return centre, np.sqrt(np.maximum(variances, 0)), axes * np.sign(np.linalg.det(axes))


def pair_nearby(source: Cloud, target: Surface, pose: Array, reach: float) -> Array | None:
    """The pairs (M, 2) of sorted places, if more points find a partner than chance would give."""
    features = Features(source, target.cloud)
    for near in _starts(source, target.cloud.tree, pose, reach):
        pairing = features.pair_up(near)
        if is_match(pairing, started_nearby=True) and are_true_partners(source, target, pairing.pairs):
            return pairing.pairs
    return None


def _starts(source: Cloud, target: Tree, pose: Array, reach: float) -> Iterator[Array]:
    """Poses at which features may pair up, the cheapest first."""
    yield pose
    yield point_to_point(
        source.sample(_FEW * min(math.ceil(len(source) / len(target.order)), 50)), target, pose, reach, shrink=True
    )
    many = source.sample(_MANY)
    yield point_to_point(many, target, point_to_point(many, target, pose, reach), reach, shrink=True)


def point_to_point(points: Array, target: Tree, pose: Array, reach: float, shrink: bool = False) -> Array:
    """Besl and McKay's iteration. With `shrink`, the farther pairs count less and less."""
    for _ in range(60):
        places = moved(pose, points)
        distances, partners = nearest(target, places, reach)
        width = max(2 * quantile(distances, 0.4), 1e-9 * reach) if shrink else math.inf
        fit = fit_rigid(
            points, target.points.take(partners, axis=0), (partners >= 0) / (1 + (distances / width) ** 2) ** 2
        )
        if np.isnan(fit).any():
            break
        pose = fit
        if abs(moved(pose, points) - places).max() <= 2e-3 * distances.mean() + 1e-12 * reach:
            break
    return pose
