"""Linear transforms in the files of ITK and FLIRT, and as plain matrices. Ours are in RAS, and keep their direction."""

import os
import re
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from geodesica._files import FilePath, whole_file
from geodesica._typing import Array
from geodesica.imaging.field import Field
from geodesica.imaging.space import misplacement, space_of
from geodesica.io import itk_transforms
from geodesica.io.table import parse_table
from geodesica.io.tensors import read_grid
from geodesica.io.text import Lines, read_lines
from geodesica.io.volume import fsl_reverses_x
from geodesica.manifolds.arrays import as_finite

Image: TypeAlias = FilePath | Field | None

_SWAP = np.outer([-1, -1, 1, 1], [-1, -1, 1, 1])  # between RAS and LPS, entry by entry
_HDF5 = b"\x89HDF"
_FLIRT_NAME = re.compile(r"(?i).*\.(fsl|fslmat)|MAT_\d+")
_FLIRT_ROW = re.compile(r"(\S+  ){4}")  # FSL puts two blanks after each number, the last included
_ALIGNED = 0.7  # the least share of the smaller image that a registration is taken to put in the other
_OTHER_FRAMES = (".lta", ".dat", ".xfm", ".1d", ".aff")  # of FreeSurfer, MINC, AFNI and DTI-TK
_WRITTEN = (".tfm", ".txt", ".h5", ".hdf5", ".csv", ".tsv")
_WRITTEN_SINGLY = (".mat", ".fsl")
_FORMATS = "Give ITK's .tfm, .txt, .mat or .h5, FLIRT's .mat or .fsl, or four rows of four numbers in RAS."


def read_transform(path: FilePath, source: Image = None, target: Image = None) -> Array:
    """Read a rigid or affine transform that ITK, ANTs, Slicer or FSL's FLIRT saved, or a plain matrix.

    The transform keeps its direction: ITK's files map fixed points to moving points, and FLIRT's map the points of its
    input to its reference. Other rows of four numbers are returned as they are. A text .mat file that FSL did not
    write may hold either kind. It is read in the one way that makes the images overlap, and is refused if both do.

    Args:
        path: ITK's .tfm, .txt, .mat or .h5, FLIRT's .mat or .fsl, or a text table with four numbers in each row.
        source: The image from which the transform sends points, as a file or a field.
        target: The image to which it sends them. A FLIRT matrix needs both. For ITK's transforms they may be None,
            unless ITK places them elsewhere than `read_image` does.

    Returns:
        A matrix (4, 4) in world RAS, or (N, 4, 4) if the file lists several. A composite transform gives one.

    Examples:
        >>> import numpy as np
        >>> from geodesica.io import read_transform, write_transform
        >>> shift = np.eye(4)
        >>> shift[:3, 3] = 1, 2, 3
        >>> write_transform(shift, "shift.tfm")  # in ITK's LPS axes
        >>> read_transform("shift.tfm")[:3, 3]
        array([1., 2., 3.])
    """
    file = Path(path)
    with file.open("rb") as stream:
        start = stream.read(64)
    if start.startswith(_HDF5):
        entries = itk_transforms.read_hdf5(file)
    elif b"\0" in start and file.suffix.lower() == ".mat":
        entries = itk_transforms.read_matlab(file)
    elif b"\0" in start and not start.startswith((b"\xff\xfe", b"\xfe\xff")):  # UTF-16 has its own message
        raise ValueError(f"{path} holds no transform that is read. {_FORMATS}")
    else:
        entries = itk_transforms.parse_text(lines := read_lines(file), file)
    if entries:
        matrices = itk_transforms.to_matrices(entries, file) * _SWAP + 0.0
        if source is not None or target is not None:
            matrices = np.linalg.solve(to_itk(target), matrices @ to_itk(source))
    else:
        matrices = _parse_matrices(lines, file)
        matrices = _in_world(matrices, lines, file, source, target)
    return matrices[0] if len(matrices) == 1 else matrices


def write_transform(transform: ArrayLike, path: FilePath, source: Image = None, target: Image = None) -> None:
    """Save a rigid or affine transform for ITK, ANTs, Slicer or FSL, or as a plain matrix.

    Args:
        transform: A matrix (4, 4) in world RAS, several (N, 4, 4), or the result of a registration.
        path: Its suffix chooses the format: .tfm, .txt, .mat or .h5 for ITK, .fsl for FLIRT, and .csv or .tsv for the
            matrix as it is. A .mat or .fsl file holds only one.
        source: The image from which the transform sends points, as a file or a field.
        target: The image to which it sends them. FLIRT's format needs both. For ITK's they may be None, unless ITK
            places them elsewhere than `read_image` does.
    """
    if isinstance(transform, str | Path):
        raise ValueError("write_transform takes the matrix first, and then the path.")
    matrices = _affine(as_finite(getattr(transform, "transform", transform), "transform", (4, 4)), "transform")
    suffix = Path(path).suffix.lower()
    if suffix not in _WRITTEN + _WRITTEN_SINGLY * (len(matrices) == 1):
        raise ValueError(
            f"Cannot write {path}. End its name with {', '.join(_WRITTEN)} or, for one transform, .mat or .fsl."
        )
    with whole_file(path) as draft:
        if suffix in (".csv", ".tsv"):
            np.savetxt(draft, matrices.reshape(-1, 4), "%.17g", "," if suffix == ".csv" else "\t")
        elif suffix == ".fsl":
            moving, fixed = (_to_fsl(_flirt_grid(image, path)) for image in (source, target))
            np.savetxt(draft, fixed @ matrices[0] @ np.linalg.inv(moving), "%.17g", "  ", "  \n")  # as FSL lays it out
        else:
            if source is not None or target is not None:
                matrices = to_itk(target) @ matrices @ np.linalg.inv(to_itk(source))
            itk_transforms.write(matrices * _SWAP, draft)


def _in_world(matrices: Array, lines: Lines, path: Path, source: Image, target: Image) -> Array:
    """FLIRT saves its matrix under whatever name it is given, and c3d and greedy save theirs in RAS as .mat too."""
    suffix, with_images = path.suffix.lower(), source is not None or target is not None
    is_flirt = _FLIRT_NAME.fullmatch(path.name) or (with_images and all(map(_FLIRT_ROW.fullmatch, lines.texts)))
    if suffix in (".csv", ".tsv") or not (is_flirt or suffix == ".mat"):
        return matrices
    moving, fixed = (_flirt_grid(image, path) for image in (source, target))
    converted = np.linalg.solve(_to_fsl(fixed), matrices @ _to_fsl(moving))
    if is_flirt or not misplacement(matrices[0] @ moving.affine, converted[0] @ moving.affine, moving.shape):
        return converted
    as_ras, as_flirt = (_overlap(reading[0], moving, fixed) for reading in (matrices, converted))
    if max(as_ras, as_flirt) > max(_ALIGNED, 2 * min(as_ras, as_flirt)):
        return matrices if as_ras > as_flirt else converted
    raise ValueError(
        f"{path} may be in FLIRT's scaled voxels or in world RAS: it is not laid out as FSL writes, and the images "
        f"overlap by {as_flirt:.0%} in one reading and {as_ras:.0%} in the other. End its name with .fsl if it is for "
        "FLIRT, or with .csv if it is in RAS."
    )


def _overlap(matrix: Array, source: Field, target: Field) -> float:
    """The share of the smaller field of view that lies in the other, once the source is moved."""
    voxels = np.linalg.solve(target.affine, matrix @ source.affine)
    lattice = (np.indices((10, 10, 10)).reshape(3, -1).T + 0.5) / 10
    shares = []
    for one, other, step in (source, target, voxels), (target, source, np.linalg.pinv(voxels)):
        places = (lattice * one.shape - 0.5) @ step[:3, :3].T + step[:3, 3] + 0.5
        shares.append(float(((places > 0) & (places < other.shape)).all(axis=1).mean()))
    return max(shares)


def grid_of(image: FilePath | Field) -> Field:
    if not isinstance(image, Field | str | os.PathLike):
        raise ValueError(f"source and target must each be an image file or a Field, not {type(image).__name__}.")
    return image if isinstance(image, Field) else read_grid(image)


def to_itk(image: Image) -> Array:
    return space_of(None if image is None else grid_of(image).affine).to_itk


def _flirt_grid(image: Image, path: FilePath) -> Field:
    if image is None:
        raise ValueError(
            f"{Path(path).name} is taken for a FLIRT matrix, which is not in world coordinates. Give both its images: "
            "FLIRT's input as source, and its reference as target. A matrix in RAS belongs in a .csv or .tsv file."
        )
    return grid_of(image)


def _to_fsl(grid: Field) -> Array:
    """From the world to FSL's coordinates: indices times pixdim, with x reversed if the grid is right-handed."""
    space = space_of(grid.affine)
    scaled = np.diag([*np.linalg.norm((space.to_qform @ grid.affine)[:3, :3], axis=0) / space.unit, 1])
    if fsl_reverses_x(grid.affine):
        scaled[0] = scaled[0, 0] * np.array([-1, 0, 0, grid.shape[0] - 1])
    return scaled @ np.linalg.inv(grid.affine)


def _affine(matrices: Array, name: str) -> Array:
    stack = matrices.reshape(-1, 4, 4)
    if not len(stack) or abs(stack[:, 3] - [0, 0, 0, 1]).max() > 1e-6:
        raise ValueError(f"{name} must have the last row 0 0 0 1. If that row holds the translation, transpose it.")
    return stack


def _parse_matrices(lines: Lines, path: Path) -> Array:
    """Other programs' files hold such rows too, but among other lines, and in frames of their own."""
    foreign = path.suffix.lower() in _OTHER_FRAMES and any(
        len(re.split(r"[\s,;]+", text.strip())) != 4 for text in lines.texts if not text.startswith("#")
    )
    if foreign or not any(len(re.findall(r"\d+", text)) >= 4 for text in lines.texts):
        raise ValueError(f"{path} holds no transform that is read. {_FORMATS}")
    table = parse_table(lines, path)
    values = table.finite(range(table.width))
    if values.shape == (3, 4):
        values = np.vstack([values, [0, 0, 0, 1]])
    if values.shape[1] != 4 or len(values) % 4:
        raise ValueError(f"{path} has {len(values)} rows of {values.shape[1]} numbers. A transform is 4 rows of 4.")
    return _affine(values, str(path))
