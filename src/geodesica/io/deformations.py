"""Warps in the files of ITK, ANTs and Slicer, which say for each point of the fixed image where it comes from."""

import operator
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from geodesica._files import FilePath
from geodesica.imaging.deformation import Deformation
from geodesica.imaging.field import Field
from geodesica.imaging.space import space_of
from geodesica.io import itk_transforms, nifti
from geodesica.io.images import format_to_write, read_volume, write_volume
from geodesica.io.transforms import Image, grid_of, read_transform, to_itk
from geodesica.io.volume import MAX_VALUES, Volume

_TO_RAS = np.diag([-1.0, -1, 1, 1])
_WANTED = "Give a displacement field as ITK saves it, such as ANTs' 1Warp.nii.gz, or ANTs' Composite.h5."


def read_deformation(
    path: FilePath, affine: FilePath | None = None, source: Image = None, target: Image = None
) -> Deformation:
    """Read a nonlinear warp, or displacement field, that ANTs, ITK or Slicer saved.

    Args:
        path: ITK's displacement field as NIfTI or NRRD, such as ANTs' `1Warp.nii.gz`. Or an .h5 file with one such
            field and any linear transforms, such as ANTs' `Composite.h5`.
        affine: The file of the linear transform that goes with the field, such as ANTs' `0GenericAffine.mat`, if any.
        source: The moving image, as a file or a field. It gives `inverse()` its grid.
        target: The fixed image. Both may be None, unless ITK places them elsewhere than `read_image` does.

    Returns:
        The warp of the moving image onto the fixed one, ready for `resample`.
    """
    file = Path(path)
    parts = _composite(file) if file.suffix.lower() in (".h5", ".hdf5") else [_displacements(file)]
    if affine is not None:
        if (matrix := read_transform(affine)).ndim > 2 or not np.linalg.det(matrix):
            raise ValueError(f"{affine} must hold one invertible transform.")
        parts.append(np.linalg.inv(matrix))
    moving = None if source is None else grid_of(source)
    before, after = to_itk(moving), np.linalg.inv(to_itk(target))
    parts = [part for part in (after, *parts, before) if not np.array_equal(part, np.eye(4))]
    return Deformation(reduce(operator.matmul, parts).displacements, moving)


def write_deformation(deformation: Deformation, path: FilePath) -> None:
    """Save a warp as one ITK displacement field, affine part included, which ANTs, Slicer and SimpleITK can apply.

    Args:
        deformation: The warp. It is saved on its target's grid, which must not be sheared.
        path: A .nii or .nii.gz file.
    """
    if not isinstance(deformation, Deformation):
        raise ValueError(f"write_deformation takes a Deformation and then the path, not {deformation!r:.100}.")
    if format_to_write(path) != "nifti":
        raise ValueError(f"Cannot write a deformation as {path}. Name a file that ends in .nii or .nii.gz.")
    placed = to_itk(deformation.displacements) @ deformation @ np.linalg.inv(to_itk(deformation.source))
    grid = placed.displacements
    axes = grid.affine[:3, :3] / grid.voxel_size
    if abs(axes.T @ axes - np.eye(3)).max() > 1e-3:
        raise ValueError(
            "The deformation's grid is sheared, which ITK cannot hold. Put it on another first, as in "
            "deformation.inverse(source).inverse(target)."
        )
    vectors = np.asfortranarray(grid.values[:, :, :, None] * [-1, -1, 1], np.float32)
    write_volume(Volume(vectors, grid.affine, "", nifti.VECTOR), path)


def _displacements(path: Path) -> Deformation:
    volume = read_volume(path)
    # FSL and MRtrix save warps as three plain volumes, with other axes and meanings.
    stated = volume.format == "nrrd" or (volume.format == "nifti" and volume.data.ndim == 5)
    if volume.volumes.shape[3] != 3 or not stated:
        raise ValueError(f"{path} holds no vectors as ITK stores them, but has shape {volume.data.shape}. {_WANTED}")
    frame = volume.frame if volume.format == "nrrd" or volume.kind == nifti.DISPLACEMENT else _TO_RAS[:3, :3]
    return _deformation(volume.volumes @ frame.T, space_of(volume.affine).to_itk @ volume.affine, path)


def _composite(path: Path) -> list[Any]:
    """Its parts from source to target, the last to act first."""
    entries = itk_transforms.read_hdf5(path, MAX_VALUES // 8)
    entries = entries[entries[0].name.startswith("Composite") :]
    if sum(entry.name.startswith("DisplacementField") for entry in entries) != 1:
        raise ValueError(f"{path} does not hold exactly one displacement field. {_WANTED}")
    parts: list[Any] = []
    for entry in reversed(entries):
        if not entry.name.startswith("DisplacementField"):
            parts.append(np.linalg.inv(_TO_RAS @ itk_transforms.to_matrices([entry], path)[0] @ _TO_RAS))
            continue
        values, fixed = (entry.numbers.get(key, np.empty(0)) for key in ("parameters", "fixedparameters"))
        if len(fixed) != 18 or fixed[:3].min() < 1 or len(values) != 3 * fixed[:3].prod():
            raise ValueError(f"The displacement field in {path} is cut short, or not of three dimensions. {_WANTED}")
        grid = np.eye(4)
        grid[:3] = np.column_stack([fixed[9:].reshape(3, 3) * fixed[6:9], fixed[3:6]])
        vectors = values.reshape(*fixed[2::-1].astype(int), 3).transpose(2, 1, 0, 3)
        parts.append(_deformation(vectors @ _TO_RAS[:3, :3], _TO_RAS @ grid, path))
    return parts


def _deformation(vectors: Any, affine: Any, path: Path) -> Deformation:
    try:
        return Deformation(Field(np.ascontiguousarray(vectors), affine))
    except ValueError as error:
        raise ValueError(f"Cannot read {path}: {error}") from None
