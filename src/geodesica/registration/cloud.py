"""The points that a scan or a set of features holds."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.registration.cells import copy_echoes
from geodesica._kernels.registration.kdtree import Tree, build_tree, nearest, neighbours
from geodesica._kernels.runtime.jit import frozen
from geodesica._typing import Array
from geodesica.manifolds.arrays import as_real, require_finite

_GOLDEN = (math.sqrt(5) - 1) / 2
_SHELL = 5e-4  # of a range, enough for coordinates that were rounded to millimetres


def quantile(values: Array, share: float = 0.5) -> float:
    """An order statistic, at a tenth of the cost of `np.quantile` on short arrays."""
    rank = int(share * len(values))
    return float(np.partition(values, rank)[rank])


def spread_indices(total: int, count: int) -> Array:
    """At most `count` of range(total), evenly spaced."""
    return np.arange(total) if total <= count else (np.arange(count) * 2 + 1) * total // (2 * count)


def weighted_indices(weights: Array, count: int) -> Array:
    """`count` indices in order, each as often as its weight says."""
    totals = weights.cumsum()
    return totals.searchsorted((np.arange(count) + 0.5) * (totals[-1] / count))


def some_of(points: Array, count: int) -> Array:
    """At most `count` points, at strides that no raster keeps step with."""
    if len(points) <= count:
        return points
    strides = np.arange(count)
    offsets = strides * _GOLDEN
    return points.take(((strides + offsets - np.floor(offsets)) * (len(points) / count)).astype(int), axis=0)


def middle_and_size(points: Array) -> tuple[Array, float]:
    """The median of points and their median distance from it, which stray points do not change."""
    middle = np.partition(points, len(points) // 2, axis=0)[len(points) // 2]
    offsets = points - middle
    return middle, math.sqrt(quantile(np.vecdot(offsets, offsets)))


class Cloud:
    """Points without missing echoes. Where they are paired one by one, also without repeats, centred and sorted.

    An echo is missing if it holds NaN, or if it is one of several at (0, 0, 0), unless `zeros` are points like others.
    """

    def __init__(self, points: ArrayLike, name: str, fewest: int = 4, zeros: bool = False) -> None:
        given = as_real(points, name, (3,))
        if given.ndim != 2:
            raise ValueError(f"{name} must have shape (N, 3), but has shape {given.shape}.")
        self._name, self._fewest = name, fewest
        echoes, self._kept, flat = np.empty(given.shape), np.empty(len(given), bool), frozen(given).reshape(-1)
        count = copy_echoes(flat, zeros, echoes.reshape(-1), self._kept)
        if count < 0:
            require_finite(np.where(np.isnan(given), 0, given), (3,), name, "is infinite. Mark missing echoes by NaN")
            raise ValueError(f"The size of {name} is beyond 1e±50. Give it in other units.")
        if count == len(given) - 1:  # a lone zero is the origin, as in a lattice
            count = copy_echoes(flat, True, echoes.reshape(-1), self._kept)
        self.echoes, self.n_missing = echoes[:count], len(given) - count
        self._check_count(count)
        self.origin, self.size = middle_and_size(some_of(self.echoes, 255))
        if not self.size:  # most are repeats of one point
            distinct = np.unique(self.echoes, axis=0)
            self._check_count(len(distinct))
            self.origin, self.size = middle_and_size(distinct)
        if not 1e-50 < self.size < 1e50:
            raise ValueError(f"The size of {name} is beyond 1e±50. Give it in other units.")

    def __len__(self) -> int:
        return len(self.points)

    @cached_property
    def rows(self) -> Array:
        """Where each of `echoes` stood in the input."""
        return np.flatnonzero(self._kept)

    @cached_property
    def tree(self) -> Tree:
        """Its `order` points into `echoes`."""
        tree = build_tree(self.echoes - self.origin)
        if _gaps(tree).all():
            return tree
        # Meshes repeat their vertices. All repeats of a point find the same one of them.
        kept = tree.order[nearest(tree, tree.points)[1] == np.arange(len(tree.order))]
        self._check_count(len(kept))
        tree = build_tree(self.echoes[kept] - self.origin)
        return tree._replace(order=kept[tree.order])

    @property
    def points(self) -> Array:
        return self.tree.points

    @cached_property
    def spacing(self) -> float:
        return spacing(self.tree)

    def sample(self, count: int) -> Array:
        """At most so many points, from all over the cloud."""
        return self.points[spread_indices(len(self), count)]

    def pairs_with(self, other: "Cloud", places: Array) -> Array:
        """Pairs (M, 2) of places in the sorted clouds, as indices of their echoes, in the order of these."""
        pairs = np.column_stack([self.tree.order[places[:, 0]], other.tree.order[places[:, 1]]])
        return pairs.take(np.argsort(pairs[:, 0]), axis=0)

    def _check_count(self, count: int) -> None:
        if count < self._fewest:
            besides = f" besides {self.n_missing} missing echoes (NaN or all zero)" if self.n_missing else ""
            raise ValueError(
                f"The transform is not unique: {self._name} has {count} distinct points{besides}. "
                f"Give {self._fewest} or more."
            )


def scans(source: ArrayLike, target: ArrayLike) -> tuple[Cloud, Cloud]:
    """Both clouds, also without the missing echoes that a scanner at the origin has put at its greatest range.

    These form a sphere that moves with the scanner. Parts have spheres too, so the other points must be far inside it,
    or both clouds must have the same one.
    """
    clouds = [Cloud(source, "source"), Cloud(target, "target")]
    shells = [_outer_shell(cloud.echoes) for cloud in clouds]
    shared = math.isclose(shells[0][0], shells[1][0], rel_tol=_SHELL)
    for k, (given, name) in enumerate([(source, "source"), (target, "target")]):
        radius, inside = shells[k]
        if inside < (0.9 if shared else 0.5) * radius:
            points = as_real(given, name)
            beyond = np.linalg.norm(points, axis=1, keepdims=True) > (1 - _SHELL) * radius
            clouds[k] = Cloud(np.where(beyond, np.nan, points), name)
    return clouds[0], clouds[1]


def _outer_shell(points: Array) -> tuple[float, float]:
    """The greatest distance from the origin, and the median of the others; or zeros, unless points pile up there."""
    points = some_of(points, 2048)
    ranges = np.sqrt(np.vecdot(points, points))
    radius = float(ranges.max())
    on = ranges > (1 - _SHELL) * radius
    count, near = np.count_nonzero(on), np.count_nonzero(ranges > (1 - 11 * _SHELL) * radius)
    if max(near / 2, 20) < count < len(on) - 50 and len(np.unique(points[on], axis=0)) > 20:
        return radius, quantile(ranges[~on])
    return 0.0, 0.0


def spacing(tree: Tree) -> float:
    """The median distance to the nearest neighbour."""
    return quantile(_gaps(tree))


def _gaps(tree: Tree) -> Array:
    return neighbours(tree, tree.points[spread_indices(len(tree.points), 48)], 2)[0][:, 1]
