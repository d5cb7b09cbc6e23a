"""A family of curves, checked and packed into one array."""

from collections.abc import Iterable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.curves import curve_matching
from geodesica._kernels.runtime.jit import frozen
from geodesica._kernels.runtime.threads import run_kernel
from geodesica._typing import Array
from geodesica.manifolds.arrays import as_real

_TOO_SHORT = "but a curve needs two different ones. Leave it out."


class Polylines:
    """A place on a curve is a share of its length, from 0 to 1."""

    def __init__(self, vertices: Array, counts: Array) -> None:
        self.vertices, self.counts = frozen(vertices), counts
        self.starts = np.concatenate([[0], np.cumsum(counts)])
        self.arcs, self.lengths = np.empty(len(vertices)), np.empty(len(counts))
        curve_matching.measure(self.vertices, self.starts, self.arcs, self.lengths)

    @classmethod
    def check(cls, curves: Iterable[ArrayLike], name: str = "curves") -> Self:
        if isinstance(curves, str) or not isinstance(curves, Iterable):
            raise ValueError(f"{name} must be a list of arrays of shape (n, 3). To read a file, use io.read_curves.")
        arrays = [as_real(curve, f"Curve {k} of {name}") for k, curve in enumerate(curves)]
        if not arrays:
            raise ValueError(f"{name} is empty. Pass at least one curve.")
        for k, array in enumerate(arrays):
            if array.size and array.shape[1:] != (3,):
                remedy = "Pass a list of curves, even for one." if array.ndim < 2 else "A point is a row of x, y and z."
                raise ValueError(f"Curve {k} of {name} must have shape (n, 3), but has shape {array.shape}. {remedy}")
            if array.size < 6:
                raise ValueError(f"Curve {k} of {name} has {'one point' if array.size else 'no points'}, {_TOO_SHORT}")
        lines = cls(np.concatenate(arrays), np.array([len(array) for array in arrays]))
        if not (finite := np.isfinite(lines.lengths)).all():
            raise ValueError(f"Curve {np.argmin(finite)} of {name} is not finite. Remove its NaN or infinite points.")
        if not lines.lengths.all():
            raise ValueError(f"Curve {np.argmin(lines.lengths)} of {name} repeats one point, {_TOO_SHORT}")
        return lines

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def packed(self) -> tuple[Array, Array, Array]:
        """What the kernels take."""
        return self.vertices, self.starts, self.arcs

    def at(self, places: Array) -> Array:
        """The points (N, K, 3) at places (N, K), or at the same places (K,) on every curve."""
        rows = frozen(np.broadcast_to(places, (len(self), places.shape[-1])))
        points = np.empty((*rows.shape, 3))
        run_kernel(curve_matching.sample, len(self), 2048, *self.packed, rows, points)
        return points

    def evenly(self, n_points: int) -> Array:
        return self.at(np.linspace(0, 1, n_points))

    def flip(self, which: Array) -> "Polylines":
        """With the curves reversed where `which` is true."""
        if not which.any():
            return self
        order = np.arange(len(self.vertices))
        mirrored = np.repeat(self.starts[:-1] + self.starts[1:] - 1, self.counts) - order
        return Polylines(self.vertices.take(np.where(np.repeat(which, self.counts), mirrored, order), 0), self.counts)

    def select(self, which: Array) -> "Polylines":
        return Polylines(self.vertices[np.repeat(which, self.counts)], self.counts[which])

    def moved(self, transforms: Array) -> "Polylines":
        """With each curve under its own 4×4 transform."""
        each = np.repeat(transforms[:, :3], self.counts, axis=0)
        return Polylines(np.einsum("vij,vj->vi", each[..., :3], self.vertices) + each[..., 3], self.counts)


def even_indices(points: Array) -> Array:
    """The fractional indices into one polyline that cut it into as many pieces as it has, of equal length."""
    lengths = np.concatenate([[0], np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1))])
    indices = np.arange(len(points), dtype=float)
    if lengths[-1] > 0:
        indices[1:-1] = np.interp(indices * (lengths[-1] / indices[-1]), lengths, indices)[1:-1]
    return indices


def between(rows: Array, indices: Array) -> Array:
    """Each row, interpolated at fractional indices."""
    below = np.minimum(indices.astype(int), rows.shape[-1] - 2)
    share = indices - below
    return np.ascontiguousarray(rows[..., below] * (1 - share) + rows[..., below + 1] * share)
