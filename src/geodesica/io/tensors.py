"""Tensor images, in the component orders and axes of the programs that write them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from geodesica._chunks import require
from geodesica._files import FilePath
from geodesica._typing import Array, Shape
from geodesica.imaging.chunked_field import ChunkedField
from geodesica.imaging.field import Field
from geodesica.io.images import format_to_write, read_volume, single_precision, write_volume
from geodesica.io.nifti import SYMMETRIC_MATRIX
from geodesica.io.volume import Volume, fsl_frame, fsl_reverses_x, in_order, voxel_frame
from geodesica.io.zarr_fields import is_zarr, open_zarr_tensors, read_zarr_tensors, write_zarr_tensors
from geodesica.manifolds import SPD

# For each entry of the matrix, the component that holds it.
UPPER = np.array([[0, 1, 2], [1, 3, 4], [2, 4, 5]])
_LOWER = np.array([[0, 1, 3], [1, 2, 4], [3, 4, 5]])
_DIAGONAL_FIRST = np.array([[0, 3, 4], [3, 1, 5], [4, 5, 2]])
_FULL = np.arange(9).reshape(3, 3)


class _Convention(NamedTuple):
    order: Array
    frame: Callable[[Array], Array]
    unit: float = 1.0
    """In mm²/s, if the program insists on one."""


_CONVENTIONS = {
    "fsl": _Convention(UPPER, fsl_frame),
    "mrtrix": _Convention(_DIAGONAL_FIRST, lambda affine: np.eye(3)),
    "ants": _Convention(_LOWER, voxel_frame),
    "dipy": _Convention(_LOWER, fsl_frame),
    "dtitk": _Convention(_LOWER, voxel_frame, 1e-3),
}
_NRRD_KINDS = {
    "3d-symmetric-matrix": UPPER,
    "3d-masked-symmetric-matrix": UPPER + 1,
    "3d-matrix": _FULL,
    "3d-masked-matrix": _FULL + 1,
}
_SIGNATURE = "geodesica tensors: "
_VOXELS_TO_JUDGE_BY = 20_000


def read_tensors(path: FilePath, convention: str | None = None) -> Field:
    """Read a diffusion tensor image of FSL, MRtrix, ANTs, DIPY, DTI-TK, Teem or Slicer.

    Voxels that are not positive definite or not finite leave the mask, and `n_invalid` counts them.

    Args:
        path: A NIfTI, NRRD or .mif file, or a .zarr store.
        convention: The program that wrote the file: "fsl", "mrtrix", "ants", "dipy" or "dtitk". None will do where the
            header states the order and the axes of the components. One that header or data contradict is refused.

    Returns:
        Tensors (X, Y, Z, 3, 3) in world RAS axes, in the file's unit. Only DTI-TK's µm²/ms are converted, to mm²/s.

    Examples:
        >>> import numpy as np
        >>> from geodesica.imaging import Field
        >>> from geodesica.io import read_tensors, write_tensors
        >>> field = Field(np.tile(np.diag([1.7e-3, 0.3e-3, 0.3e-3]), (4, 4, 4, 1, 1)))
        >>> write_tensors(field, "dti_tensor.nii.gz", "fsl")
        >>> np.allclose(read_tensors("dti_tensor.nii.gz", "fsl").values, field.values)
        True
    """
    return read_tensors_and_convention(path, convention)[0]


def open_tensors(
    path: FilePath, convention: str | None = None, mask: Field | None = None, *, like: Field | None = None
) -> ChunkedField:
    """Open a tensor image lazily, for out-of-core work with Dask.

    Args:
        path: A .zarr store, which is read block by block, or any file of `read_tensors`, which is read whole when it
            is needed.
        convention: As for `read_tensors`.
        mask: An image on the same grid, nonzero in the voxels to use. None uses all that are valid.
        like: A field on the file's grid. With None, a file other than a store is also read now, to learn its grid.

    Returns:
        A chunked field of tensors (X, Y, Z, 3, 3) in world RAS axes.
    """
    if is_zarr(path):
        return open_zarr_tensors(path, mask)
    grid = like or read_tensors(path, convention)
    read = partial(_read_values, Path(path).resolve(), _known(convention), mask, grid.shape, grid.affine)
    return ChunkedField(
        require("dask.array").from_delayed(require("dask").delayed(read)(), (*grid.shape, 3, 3), float), grid.affine
    )


def read_grid(path: FilePath) -> Field:
    """Only the shape and affine of any image."""
    if is_zarr(path):
        stored = open_tensors(path)
        return Field(np.zeros(stored.shape), stored.affine)
    volume = read_volume(path)
    return Field(np.zeros(volume.data.shape[:3]), volume.affine)


def _read_values(path: Path, convention: str | None, mask: Field | None, shape: Shape, affine: Array) -> Array:
    field, _ = read_tensors_and_convention(path, convention, mask)
    field = Field(np.zeros(shape), affine).reorder(field, str(path))
    field.values[~field.mask] = 0
    return field.values


def read_tensors_and_convention(
    path: FilePath, convention: str | None, mask: Field | None = None
) -> tuple[Field, str | None]:
    """`read_tensors` within a mask, and the convention that the file follows: None for NRRD's own."""
    convention = _known(convention)
    if is_zarr(path):
        return read_zarr_tensors(path, mask), None
    volume = read_volume(path)
    components, order = in_order(volume.volumes, "C", volume.data.dtype), _NRRD_KINDS.get(volume.kind.lower())
    if order is None:
        if components.shape[3] != 6 and (convention, components.shape[3]) != ("dipy", 7):  # DIPY may add -ln S0
            raise ValueError(
                f"{path} has {components.shape[3]} volume(s), but a tensor image has 6. "
                "If it is a diffusion-weighted scan, fit tensors to it first."
            )
        convention = _agree_with_header(volume, convention, path)
        present = np.any(components[..., :6], axis=-1)
        rows = components[present]
        order, (_, axes, unit) = _agree_with_data(rows, volume, convention, path), _CONVENTIONS[convention]
        frame = np.sqrt(unit) * axes(volume.affine)
    else:
        if convention is not None:
            raise ValueError(f"{path} states its own component order and axes. Leave out the convention.")
        if components.shape[3] != order.max() + 1:
            raise ValueError(
                f"{path} has {components.shape[3]} values a voxel, but one {volume.kind} has {order.max() + 1}. "
                "If it is a series of tensor images, save one of them."
            )
        present = np.any(components[..., order.min() :], axis=-1)
        if order.min():
            present &= components[..., 0] >= 0.5  # Teem's threshold of confidence
        rows, frame = components[present], volume.frame

    # Rank is judged at the precision of the file, before turning blurs it.
    stored = rows.take(order, axis=1)
    valid = np.zeros_like(present)
    valid[present] = SPD(3).belongs(stored)
    values = np.zeros((*present.shape, 3, 3))
    values[present] = _turn(stored, frame)
    if mask is not None:
        present &= Field(present, volume.affine).check_volume(mask, "The mask")
    field = Field(values, volume.affine, present & valid)
    field.n_invalid += int(np.count_nonzero(present & ~valid))
    return field, convention


def write_tensors(field: Field, path: FilePath, convention: str | None = None) -> None:
    """Save a diffusion tensor image, with zeros outside the mask.

    Args:
        field: Tensors (X, Y, Z, 3, 3) in world RAS axes.
        path: A .nii, .nii.gz, .nrrd, .mif or .mif.gz file, or a .zarr store.
        convention: The program whose component order and axes a NIfTI file follows: "fsl", "mrtrix", "ants", "dipy" or
            "dtitk", which takes the tensors to be in mm²/s. None means "ants", which is the NIfTI standard's form.
            The other formats have conventions of their own.
    """
    convention = convention_to_write(path, convention)
    if not isinstance(field, Field) or field.point_shape != (3, 3):
        raise ValueError(f"field must be a Field of 3×3 tensors, not {field!r:.100}. Save others with write_image.")
    if is_zarr(path):
        write_zarr_tensors(field, path)
        return
    field = field.compute() if isinstance(field, ChunkedField) else field
    tensors = field.values[field.mask]
    if not SPD(3).belongs(tensors).all():
        raise ValueError("The field's mask holds matrices that are not positive definite, so they are no tensors.")
    order, frame, unit = (UPPER, None, 1.0) if convention is None else _CONVENTIONS[convention]
    if frame is not None:
        tensors = _turn(tensors, frame(field.affine).T / np.sqrt(unit))
    rounded = single_precision(tensors)
    if SPD(3).belongs(rounded).all():
        tensors = rounded
    components = np.zeros((*field.shape, 6), tensors.dtype, order="F")
    components[field.mask] = tensors.reshape(-1, 9).take(np.unique(order, return_index=True)[1], axis=1)
    if convention is None:
        components = np.concatenate([field.mask[..., None], components], axis=-1)
        volume = Volume(components, field.affine, "", "3D-masked-symmetric-matrix")
    elif order is _LOWER:
        keys = {"descrip": _SIGNATURE + convention}
        volume = Volume(components[:, :, :, None], field.affine, "", SYMMETRIC_MATRIX, keys=keys)
    else:
        volume = Volume(components, field.affine, "")
    write_volume(volume, path)


def convention_to_write(path: FilePath, convention: str | None) -> str | None:
    """The convention that `write_tensors` would follow: None for NRRD's own."""
    convention, file_format = _known(convention), "zarr" if is_zarr(path) else format_to_write(path)
    if file_format == "nifti":
        return convention or "ants"
    if file_format == "mgh":
        raise ValueError(f"Cannot write tensors as {path}. Name a file that ends in .nii.gz, .nrrd, .mif or .zarr.")
    own = "mrtrix" if file_format == "mif" else None
    if convention not in (None, own):
        raise ValueError(f"{path} cannot follow the convention {convention!r}. Leave it out, or name a .nii.gz file.")
    return own


def _known(convention: str | None) -> str | None:
    name = None if convention is None else str(convention).lower().replace("dti-tk", "dtitk")
    if name is not None and name not in _CONVENTIONS:
        raise ValueError(f"convention must be one of {', '.join(_CONVENTIONS)}, not {convention!r}.")
    return name


def _turn(tensors: Array, frame: Array) -> Array:
    """Q·D·Qᵀ as one matrix product, symmetric bit for bit."""
    product = np.kron(frame, frame).reshape(3, 3, 9)
    with np.errstate(invalid="ignore", over="ignore"):
        upper = tensors.reshape(-1, 9) @ ((product + product.transpose(1, 0, 2))[np.triu_indices(3)].T / 2)
    return upper.take(UPPER, axis=1)


def _agree_with_header(volume: Volume, convention: str | None, path: FilePath) -> str:
    signed = str(volume.keys.get("descrip")).removeprefix(_SIGNATURE)
    # ANTs, DIPY and DTI-TK write the same header. DIPY's axes differ only on right-handed grids.
    same_axes = not fsl_reverses_x(volume.affine)
    if volume.format == "mif":
        possible = ["mrtrix"]
    elif volume.kind != SYMMETRIC_MATRIX or volume.data.ndim < 5:
        possible = list(_CONVENTIONS)
    elif signed in ("ants", "dipy") and convention and same_axes:
        possible = ["ants", "dipy"]
    elif signed in _CONVENTIONS:
        possible = [signed]
    else:
        possible = ["ants", "dipy", "dtitk"] if convention or not same_axes else ["ants"]
    if convention in possible or (convention is None and len(possible) == 1):
        return convention or possible[0]
    names = " or ".join(possible)
    if convention is not None:
        raise ValueError(f"The header of {path} contradicts the convention {convention!r}. Give {names}.")
    if len(possible) == 3:
        cause = "does not state the axes of its components, and on its grid ANTs and DIPY differ by a mirror image"
    else:
        cause = "does not state the order of its components"
    raise ValueError(f"{path} {cause}. Give the convention of the program that wrote it: {names}.")


def _agree_with_data(rows: Array, volume: Volume, convention: str, path: FilePath) -> Array:
    """The order of the components. A wrong one puts small numbers on the diagonal, and few voxels stay positive."""
    rows = rows[:: len(rows) // _VOXELS_TO_JUDGE_BY + 1]
    positive = {name: int(SPD(3).belongs(rows[:, order]).sum()) for name, (order, *_) in _CONVENTIONS.items()}
    own = convention
    if convention == "dipy" and volume.kind != SYMMETRIC_MATRIX and positive["fsl"] > positive["dipy"]:
        own = "fsl"  # the order of dipy_fit_dti's 4-D files, while scripts save `lower_triangular`
    count, best = positive[own], max(positive.values())
    # Background noise is positive by chance, and as often in any order.
    if best - count > 5 * np.sqrt(best + count) or best > max(2 * count, len(rows) / 2):
        names = " or ".join(name for name in positive if positive[name] == best)
        raise ValueError(
            f"The data of {path} contradict the convention {convention!r}: {count / len(rows):.0%} of the tensors "
            f"are positive definite in its component order, and {best / len(rows):.0%} in that of {names}. "
            "Give the convention of the program that wrote the file."
        )
    if len(rows) and not count:
        raise ValueError(
            f"No voxel of {path} is positive definite in the convention {convention!r}. Check that it holds tensors."
        )
    return _CONVENTIONS[own].order
