"""Smooth warps from one image's space to another's."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.imaging import trilinear
from geodesica._kernels.linalg.polar import polar_factors
from geodesica._typing import Array
from geodesica.imaging.field import Field, require_field
from geodesica.imaging.reorientation import check_transform
from geodesica.manifolds.arrays import as_finite

_TOLERANCE = 1e-6  # of a voxel
_NEWTON_STEPS = 60


class Deformation:
    """A warp from a source's space to a target's. `resample` takes it as it takes a matrix.

    It is stored as ITK stores one, by where each voxel of the target comes from, and is linear between the voxels.
    Beyond the target's grid it goes on as the affine transform that fits it best. `deformation @ matrix` and
    `matrix @ deformation` compose it with a 4×4 matrix, and `second @ first` with another. The right one acts first.

    Args:
        displacements: A field of vectors (3,) on the target's grid: from each voxel to its place in the source, in
            world RAS.
        source: Any field on the source's grid, if that is known.
    """

    __array_ufunc__ = None  # so that `matrix @ deformation` comes here

    def __init__(self, displacements: Field, source: Field | None = None) -> None:
        require_field(displacements, "displacements")
        if displacements.point_shape != (3,) or min(displacements.shape) < 2 or not displacements.mask.all():
            raise ValueError(
                "displacements must hold a finite vector (3,) in every voxel, on a grid that is at least two voxels "
                f"thick, but is {displacements!r}."
            )
        if source is not None:
            require_field(source, "source")
        self.displacements = displacements
        self.source = source and Field(np.zeros(source.shape), source.affine)

    def apply(self, positions: ArrayLike) -> Array:
        """Move points from the source to the target.

        Args:
            positions: (..., 3), in the source's world RAS millimetres.

        Returns:
            Where they lie in the target, with the same shape.
        """
        given = as_finite(positions, "positions", (3,))
        wanted, grid = given.reshape(-1, 3), self.displacements
        to_indices = np.linalg.inv(self._split[0])
        indices, tolerance = _moved(to_indices, wanted), _TOLERANCE * grid.voxel_size.min()
        left, gaps = np.arange(len(wanted)), wanted - self._origins(indices)
        lengths, errors = np.ones(len(wanted)), np.linalg.norm(gaps, axis=1)
        for _ in range(_NEWTON_STEPS):
            if not (left := left[errors[left] > tolerance]).size:
                return grid.to_world(indices).reshape(given.shape)
            here, reached = indices[left], wanted[left] - gaps[left]
            columns = [(self._origins(here + nudge) - reached) * 1e3 for nudge in 1e-3 * np.eye(3)]
            rows = [np.cross(columns[axis - 2], columns[axis - 1]) for axis in range(3)]
            volumes = np.vecdot(rows[0], columns[0])
            steps = np.column_stack([np.vecdot(row, gaps[left]) for row in rows])
            steps *= np.divide(lengths[left], volumes, np.zeros(len(left)), where=volumes != 0)[:, None]
            new_gaps = wanted[left] - self._origins(trial := here + steps)
            better = (new_errors := np.linalg.norm(new_gaps, axis=1)) < errors[left]
            kept = left[better]
            indices[kept], gaps[kept], errors[kept] = trial[better], new_gaps[better], new_errors[better]
            lengths[left] = np.where(better, np.minimum(2 * lengths[left], 1), lengths[left] / 3)
        if errors.max() > 1e4 * tolerance:
            raise ValueError(
                f"The deformation cannot be inverted at {wanted[errors.argmax()].round(3).tolist()}: it folds or tears "
                "there. Look at its jacobian_determinant, and register again with a smoother warp."
            )
        return grid.to_world(indices).reshape(given.shape)

    def apply_inverse(self, positions: ArrayLike) -> Array:
        """Move points from the target to the source.

        Args:
            positions: (..., 3), in the target's world RAS millimetres.

        Returns:
            Where they lie in the source, with the same shape.
        """
        indices = self.displacements.to_voxel(positions)
        return self._origins(indices.reshape(-1, 3)).reshape(indices.shape)

    def inverse(self, like: Field | None = None) -> "Deformation":
        """Invert the warp.

        Args:
            like: Any field on the grid on which to store the result. None means the source's grid.

        Returns:
            The warp from the target to the source.
        """
        if (grid := like or self.source) is None:
            raise ValueError("The source's grid is not known. Pass any image on it as like.")
        positions = grid_positions(grid)
        return Deformation(Field(self.apply(positions) - positions, grid.affine), self.displacements)

    def jacobian_determinant(self) -> Array:
        """By what factor `apply` enlarges the anatomy that arrives at each voxel of the target. A fold is negative.

        ANTs' Jacobian images hold its reciprocal.

        Returns:
            The ratios of volumes, with the shape (X, Y, Z) of the target's grid.
        """
        (a, b, c), grid = self._slopes(), self.displacements
        with np.errstate(divide="ignore"):
            return np.linalg.det(grid.affine) / np.vecdot(a, np.cross(b, c))

    def rotations(self, positions: ArrayLike) -> Array:
        """How the anatomy that arrives at these positions has turned: the finite-strain reorientation.

        Args:
            positions: (..., 3), in the target's world RAS millimetres.

        Returns:
            Rotation matrices (..., 3, 3), the polar factors of the Jacobian.
        """
        grid = self.displacements
        indices = grid.to_voxel(positions).clip(0, np.subtract(grid.shape, 1))
        places = trilinear.Places.at(indices, np.eye(4))
        slopes = np.stack([trilinear.averages(along, grid.mask, places)[0] for along in self._slopes()], axis=-1)
        backward = slopes.reshape(-1, 3) @ np.linalg.inv(grid.affine[:3, :3])
        return polar_factors(backward.reshape(*indices.shape, 3)).mT

    def __matmul__(self, first: "ArrayLike | Deformation") -> "Deformation":
        grid = self.displacements
        origins = (positions := grid_positions(grid)) + grid.values
        if isinstance(first, Deformation):
            return Deformation(Field(first.apply_inverse(origins) - positions, grid.affine), first.source)
        return Deformation(Field(_moved(np.linalg.inv(check_transform(first)), origins) - positions, grid.affine))

    def __rmatmul__(self, second: ArrayLike) -> "Deformation":
        grid, matrix = self.displacements, check_transform(second)
        positions = grid_positions(grid)
        moves = positions + grid.values - _moved(matrix, positions)
        return Deformation(Field(moves, matrix @ grid.affine), self.source)

    def __repr__(self) -> str:
        return f"<Deformation on {'×'.join(map(str, self.displacements.shape))} voxels>"

    def _slopes(self) -> list[Array]:
        """Of positions in the source, along each axis of the grid."""
        grid = self.displacements
        return [np.gradient(grid.values, axis=axis) + grid.affine[:3, axis] for axis in range(3)]

    @cached_property
    def _split(self) -> tuple[Array, Array]:
        """The 4×4 matrix from indices to the source that fits best, and what it leaves in each voxel."""
        grid, fit = self.displacements, np.zeros((4, 4))
        for axis, length in enumerate(grid.shape):
            ramp = np.arange(length) - (length - 1) / 2
            fit[:3, axis] = ramp @ grid.values.mean(axis=tuple({0, 1, 2} - {axis})) / (ramp @ ramp)
        fit[:3, 3] = grid.values.mean(axis=(0, 1, 2)) - fit[:3, :3] @ np.subtract(grid.shape, 1) / 2
        if not np.linalg.cond((fit + grid.affine)[:3, :3]) < 1e8:
            raise ValueError("The deformation flattens its grid. Check that it holds displacements, not positions.")
        return fit + grid.affine, grid.values - _on_grid(fit, grid)

    def _origins(self, indices: Array) -> Array:
        (matrix, rest), grid = self._split, self.displacements
        places = trilinear.Places.at(indices.clip(0, np.subtract(grid.shape, 1)), np.eye(4))
        return _moved(matrix, indices) + trilinear.averages(rest, grid.mask, places)[0]


def grid_positions(grid: Field) -> Array:
    """The world positions (X, Y, Z, 3) of its voxels."""
    return _on_grid(grid.affine, grid)


def _on_grid(matrix: Array, grid: Field) -> Array:
    x, y, z = (np.outer(np.arange(length), matrix[:3, axis]) for axis, length in enumerate(grid.shape))
    return (x[:, None, None] + matrix[:3, 3]) + (y[:, None] + z)


def _moved(matrix: Array, positions: Array) -> Array:
    return (positions.reshape(-1, 3) @ matrix[:3, :3].T + matrix[:3, 3]).reshape(positions.shape)
