"""Windows, Laplacians and neighbours on grids whose axes may have any lengths and angles."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from geodesica._typing import Array
from geodesica.imaging.field import Field

_NEGLIGIBLE = 1e-6  # the angles of an affine that was stored in single precision are off by less


class Stencil(NamedTuple):
    offsets: Array  # (K, 3), in voxels
    weights: Array  # (K,)


def grid_gram(field: Field) -> Array:
    """Inner products of the steps along the grid's axes. An axis of length 1 counts as normal to the others."""
    steps, extended = field.affine[:3, :3], np.array(field.shape) > 1
    return steps.T @ steps * (np.outer(extended, extended) | np.eye(3, dtype=bool))


def is_sheared(field: Field) -> bool:
    return bool(abs(grid_gram(field) / np.outer(field.voxel_size, field.voxel_size) - np.eye(3)).max() > _NEGLIGIBLE)


def window_radii(field: Field, length: float) -> Array:
    """Half sides, in voxels, of the box round a ball of this radius. They are rounded as in SciPy."""
    extents = length * np.sqrt(np.linalg.inv(grid_gram(field)).diagonal())
    return np.minimum(extents * (1 + _NEGLIGIBLE) + 0.5, np.array(field.shape) - 1).astype(int)


def gaussian_window(field: Field, sigma: float, truncate: float) -> Stencil:
    radii = window_radii(field, sigma * truncate)
    offsets = np.indices(2 * radii + 1).reshape(3, -1).T - radii
    lengths = np.linalg.norm(offsets @ field.affine[:3, :3].T, axis=1)
    return Stencil(offsets, np.exp(-0.5 * (lengths / sigma) ** 2))


def laplacian(field: Field) -> Stencil:
    """Δf(x) ≈ Σ weight·(f(x + offset) − f(x)) in world units. The second half of the offsets mirrors the first.

    Selling's reduction keeps the weights positive on sheared grids too, so that diffusion only ever averages.
    """
    inverse = np.linalg.inv(grid_gram(field))
    floor = 1e-4 * inverse.diagonal().min()  # the rounded angles of a scanner's header need no diagonal neighbours
    base = np.vstack([np.eye(3, dtype=int), [-1, -1, -1]])
    pairs = [(i, j, *sorted({0, 1, 2, 3} - {i, j})) for i, j in itertools.combinations(range(4), 2)]
    while acute := [pair for pair in pairs if base[pair[0]] @ inverse @ base[pair[1]] > floor]:
        i, _, k, m = acute[0]
        base[[k, m]] += base[i]
        base[i] *= -1
    weights = np.array([-base[i] @ inverse @ base[j] for i, j, _, _ in pairs])
    offsets = np.cross(*base[np.transpose(pairs)[2:]])
    used = (weights > 3 * floor) & (abs(offsets) < field.shape).all(axis=1)
    return Stencil(np.concatenate([offsets[used], -offsets[used]]), np.tile(weights[used], 2))


def voxel_measure(field: Field) -> float:
    """The volume of a voxel; its area in a slice, and its length on a line."""
    extended = np.array(field.shape) > 1
    return math.sqrt(np.linalg.det(grid_gram(field)[extended][:, extended]))


class Neighbourhood:
    """Finds the voxels at given offsets (K, 3) from those of a mask. Voxels are numbered as in `values[mask]`."""

    def __init__(self, mask: Array, offsets: Array) -> None:
        # Padding one side is enough: an index that wraps round lands in the padding too.
        padded = np.pad(mask, [(0, reach) for reach in abs(offsets).max(axis=0, initial=0)])
        self._places = np.flatnonzero(padded).astype(np.int32)
        self._numbers = np.full(padded.size, -1, np.int32)
        self._numbers[self._places] = np.arange(len(self._places), dtype=np.int32)
        self._shifts = (offsets @ [padded[0].size, padded.shape[2], 1]).astype(np.intp)[:, None]

    def of(self, run: slice | Array) -> tuple[Array, Array]:
        """Numbers (K, B) of the neighbours, and which are in the mask. A voxel stands in for those that are not."""
        places = self._places[run]
        found = self._numbers.take(places + self._shifts)
        present = found >= 0
        return np.where(present, found, self._numbers[places]), present
