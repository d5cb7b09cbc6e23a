"""What a file says of the world that its affine leads to."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from geodesica._formulas.matrices import polar_factor
from geodesica._typing import Array, Shape


class Space(NamedTuple):
    """Programs place one file differently: we follow NIfTI's sform, and ITK often its qform."""

    sform_code: int = 1
    """NIfTI's name of the world: 0 unknown, 1 scanner, 2 aligned, 3 Talairach, 4 MNI, 5 another template."""
    qform_code: int = 1
    to_qform: Array = np.eye(4)
    """From our world to the qform's."""
    to_itk: Array = np.eye(4)
    """From our world to that in which ITK places the file, both as RAS."""
    unit: float = 1.0
    """The file's, in millimetres."""


class Affine(np.ndarray):
    """An affine that carries its `Space`, so that every `Field(values, other.affine)` lies in that of `other`.

    The space holds for these sixteen numbers only: a copy has it, until it is changed.
    """

    spaces: dict[bytes, Space]

    def __array_finalize__(self, source: Any) -> None:
        self.spaces = source.spaces if isinstance(source, Affine) else {}

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]

    def __reduce__(self) -> tuple[Any, ...]:
        plain, space = np.asarray(self), space_of(self)
        return (np.array, (plain,)) if space is SCANNER else (in_space, (plain, space))

    def __repr__(self) -> str:
        return repr(np.asarray(self))


SCANNER = Space()


def space_of(affine: ArrayLike | None) -> Space:
    return affine.spaces.get(affine.tobytes(), SCANNER) if isinstance(affine, Affine) else SCANNER


def in_space(matrix: Array, space: Space) -> Array:
    if space is SCANNER:
        return np.asarray(matrix)
    affine = matrix.view(Affine)
    affine.spaces = {affine.tobytes(): space}
    return affine


def regridded(affine: Array, indices: Array) -> Array:
    """The affine of another grid in the same space. `indices` is 4×4, and sends its voxels to those of this one."""
    return in_space(affine @ indices, space_of(affine))


def nearest_orthogonal(axes: Array) -> Array:
    """The directions of the columns, without their lengths, shear or rounding. A mirror stays one."""
    return polar_factor(axes / np.linalg.norm(axes, axis=0))


def is_unoriented(affine: Array) -> bool:
    """Whether it is still the bare voxel sizes of a NIfTI file with neither sform nor qform."""
    return not space_of(affine).sform_code and np.array_equal(affine, np.diag(abs(np.diag(affine))))


def misplacement(affine: Array, other: Array, shape: Shape) -> float:
    """How far apart two affines put the corners of a grid, or 0 if within a hundredth of a voxel."""
    corners = (np.indices((2, 2, 2)).reshape(3, -1).T - 0.5) * shape + (np.array(shape) - 1) / 2
    difference = (other - affine)[:3]
    shift = float(np.linalg.norm(corners @ difference[:, :3].T + difference[:, 3], axis=1).max())
    return 0.0 if shift <= 0.01 * np.linalg.norm(affine[:3, :3], axis=0).min() else shift
