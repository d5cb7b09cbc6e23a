"""Pairwise registrations, checked, and seen from a point amid the data."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array
from geodesica.manifolds import SE, SE3
from geodesica.manifolds.arrays import InvalidPointError, as_finite, as_real
from geodesica.registration.graph.freedom import PLANE, SPACE, Freedom
from geodesica.registration.graph.loops import spanning_forest
from geodesica.registration.motions import shift_origins

RESOLUTION = 1e-10  # noise is taken to be at least this, in radians and as a share of the translations
_LEAST_STEPS = 40  # fewer poses may as well be images, in any order


@dataclass(frozen=True, eq=False)
class Measurements:
    """`transforms` have `pivot` as the origin of every frame. Far from the data, lever arms would drown the rest."""

    pairs: Array
    transforms: Array
    n_nodes: int
    pivot: Array
    freedom: Freedom

    @classmethod
    def checked(cls, pairs: ArrayLike, transforms: ArrayLike) -> Self:
        ends = _checked_pairs(pairs)
        freedom = PLANE if as_real(transforms, "transforms").shape[-2:] == (3, 3) else SPACE
        matrices = SE(freedom.shifts).validate(transforms, "transforms")
        if matrices.shape[:-2] != (len(ends),):
            shape = len(ends), *matrices.shape[-2:]
            raise ValueError(f"transforms must have shape {shape}, one a pair, but has {matrices.shape}.")
        return cls(ends, freedom.embedded(matrices), int(ends.max()) + 1, np.zeros(3), freedom)

    @cached_property
    def length(self) -> float:
        """A typical translation."""
        lengths = np.linalg.norm(self.transforms[:, :3, 3], axis=1)
        return float(np.sort(lengths)[len(lengths) // 2] or lengths.max() or 1.0)

    @cached_property
    def floors(self) -> tuple[float, float]:
        """The least noise of rotations and of translations."""
        return RESOLUTION, RESOLUTION * (self.length + 1e-3 * float(np.linalg.norm(self.pivot)))

    @cached_property
    def odometry(self) -> Array:
        """The steps of a planar trajectory: pairs of successive poses, if they tie nearly all."""
        steps = abs(self.pairs[:, 0] - self.pairs[:, 1]) == 1
        return steps & (self.freedom == PLANE and steps.sum() >= max(0.9 * self.n_nodes, _LEAST_STEPS))

    def centred(self, trusted: Array) -> Self:
        """About the point that the trusted pairs move least, if they move the origin ten times more."""
        rows = (self.transforms.compress(trusted, axis=0) - SE3.identity).reshape(-1, 4)  # they move (x, y, z, 1)
        squares = rows.T @ rows
        point = np.linalg.lstsq(squares[:3, :3], -squares[:3, 3], rcond=1e-12)[0]
        if not squares[3, 3] + squares[3, :3] @ point < 0.1**2 * squares[3, 3] > 1e-12 * point @ point:
            return self
        return replace(self, transforms=shift_origins(self.transforms, point, point), pivot=self.pivot + point)

    def originals(self) -> Array:
        """For each pair, the first that says the very same, either way round. A copy is no second opinion."""
        keys = np.sort(self.pairs) @ [self.n_nodes, 1]
        order, firsts = np.argsort(keys, kind="stable"), np.arange(len(keys))
        repeated = np.flatnonzero(np.diff(keys[order]) == 0)
        if len(repeated):
            backwards = (self.pairs[:, 0] > self.pairs[:, 1])[:, None, None]
            entries = np.where(backwards, SE3().inverse(self.transforms), self.transforms)[:, :3]
            order = np.lexsort((entries.sum(axis=(1, 2)), keys))
            limits = np.array([1e-12, 1e-12, 1e-12, 1e-12 * self.length])
            alike = (abs(np.diff(entries[order], axis=0)) <= limits).all(axis=(1, 2)) & (np.diff(keys[order]) == 0)
            opens = np.append(True, ~alike)
            firsts[order] = np.minimum.reduceat(order, np.flatnonzero(opens))[opens.cumsum() - 1]
        return firsts


def _checked_pairs(pairs: ArrayLike) -> Array:
    numbers = as_finite(pairs, "pairs", (2,)) if np.size(pairs) else np.empty(0)
    if numbers.ndim != 2:
        raise ValueError(f"pairs must list at least one (i, j), in shape (E, 2), but has shape {np.shape(pairs)}.")
    faults = {
        "is not two whole numbers from 0 up. Number the poses 0, 1, 2, …": (numbers < 0) | (numbers % 1 != 0),
        "ties a pose to itself, which says nothing about it. Leave it out.": numbers == numbers[:, ::-1],
        f"names a pose that {len(numbers):,} pairs cannot reach. Number the poses 0, 1, 2, … without gaps, "
        "and add pairs that tie them all together.": numbers > 2 * len(numbers),
    }
    for cause, faulty in faults.items():
        if faulty.any():
            index = int(np.argmax(faulty)) // 2
            raise InvalidPointError("pairs", (index,), f"({numbers[index, 0]:g}, {numbers[index, 1]:g}) {cause}")
    ends = np.ascontiguousarray(numbers, dtype=int)
    roots = spanning_forest(ends, ends.max() + 1, np.arange(len(ends)))[1]
    if roots.any():
        stray = np.argmax(roots > 0)
        unnamed = next((node for node in (0, stray) if node not in ends), None)
        cause = (
            f"no chain of pairs leads from pose 0 to pose {stray}" if unnamed is None else f"none names pose {unnamed}"
        )
        raise ValueError(
            f"The pairs are not connected, but form {len(np.unique(roots))} groups: {cause}. "
            "Number the poses from 0 without gaps, and add pairs between the groups or register each alone."
        )
    return ends
