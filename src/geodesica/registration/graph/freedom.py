"""The degrees of freedom of a pose: six in space, and three in the plane.

Planar poses are held as 4×4 matrices that keep the plane z = 0. Twists have only their free coordinates, turns first.
"""

from dataclasses import dataclass

import numpy as np

from geodesica._kernels.rigid import rotations
from geodesica._typing import Array
from geodesica.manifolds import SE3
from geodesica.registration.motions import advance, twists_about

_IN_PLANE = np.array([0, 1, 3])


@dataclass(frozen=True)
class Freedom:
    turns: int
    shifts: int

    @property
    def dim(self) -> int:
        return self.turns + self.shifts

    @property
    def axes(self) -> slice:
        """The free coordinates of a twist in space."""
        return slice(3 - self.turns, 3 + self.shifts)

    def each(self, values: Array | list[float] | tuple[float, float]) -> Array:
        """Values (..., 2) for the turn and the shift, repeated for each coordinate."""
        return np.repeat(values, [self.turns, self.shifts], axis=-1)

    def sums(self, values: Array) -> Array:
        """The sums (..., 2) of values (..., dim) over the turn and over the shift."""
        return values @ self.each(np.eye(2)).T

    def log(self, poses: Array, bases: Array) -> Array:
        return rotations.relative_log(poses, bases, rotations.SCREW)[..., self.axes]

    def advance(self, poses: Array, twists: Array) -> Array:
        if self.dim == 6:
            return advance(poses, twists)
        whole = np.zeros((len(twists), 6))
        whole[:, self.axes] = twists
        return advance(poses, whole)

    def adjoint(self, poses: Array) -> Array:
        return SE3().adjoint(poses)[..., self.axes, self.axes]

    def twists_about(self, point: Array) -> Array:
        return twists_about(point)[self.axes, self.axes]

    def embedded(self, matrices: Array) -> Array:
        """A copy of the caller's poses (N, ·, ·), as 4×4 matrices."""
        if self.dim == 6:
            return matrices.copy()
        poses = np.zeros((len(matrices), 4, 4))
        poses[:, 2, 2], poses[:, _IN_PLANE[:, None], _IN_PLANE] = 1, matrices
        return poses

    def own(self, poses: Array) -> Array:
        """The inverse of `embedded`."""
        return poses if self.dim == 6 else np.ascontiguousarray(poses[:, _IN_PLANE[:, None], _IN_PLANE])


SPACE, PLANE = Freedom(3, 3), Freedom(1, 2)
