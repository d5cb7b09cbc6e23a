"""Images in NIfTI, NRRD, MRtrix and FreeSurfer files."""

import errno
import os
import zlib
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from isal import igzip, isal_zlib
from numpy.typing import DTypeLike

from geodesica._files import FilePath, whole_file
from geodesica._typing import Array
from geodesica.imaging.field import Field, check_affine
from geodesica.io import mgh, mif, nifti, nrrd_file, teem
from geodesica.io.volume import Unreadable, Volume, in_order
from geodesica.manifolds.arrays import per_item

_WRITERS = {".nii": nifti, ".nii.gz": nifti, ".nrrd": teem, ".mif": mif, ".mif.gz": mif, ".mgh": mgh, ".mgz": mgh}
_READERS = _WRITERS | {".nhdr": teem, ".mih": mif, ".mgh.gz": mgh}
_READERS |= dict.fromkeys([".hdr", ".img", ".hdr.gz", ".img.gz"], nifti)
READ_SUFFIXES = tuple(_READERS)
_DAMAGE: Any = EOFError, igzip.BadGzipFile, zlib.error, isal_zlib.error
_NOT_UNDERSTOOD: Any = ValueError, LookupError, TypeError, OverflowError, OSError


def read_image(path: FilePath) -> Field:
    """Read an image of numbers, such as a T1 scan, an FA map, a mask or labels.

    Args:
        path: A NIfTI, NRRD, MRtrix (.mif) or FreeSurfer (.mgz) file.

    Returns:
        A field in float64, with its affine in RAS millimetres. With n volumes, its points have shape (n,), as stored.

    Examples:
        >>> import numpy as np
        >>> from geodesica.imaging import Field
        >>> from geodesica.io import read_image, write_image
        >>> write_image(Field(np.ones((4, 5, 6)), np.diag([2, 2, 3, 1])), "ones.nrrd")
        >>> image = read_image("ones.nrrd")
        >>> image.shape, image.voxel_size.tolist()
        ((4, 5, 6), [2.0, 2.0, 3.0])
    """
    volume = read_volume(path)
    if "matrix" in volume.kind.lower():
        raise ValueError(f"{path} holds tensors, not numbers. Read it with read_tensors.")
    values = volume.volumes
    return Field(in_order(values[..., 0] if values.shape[3] == 1 else values, "C", float), volume.affine)


def write_image(field: Field, path: FilePath, *, background: float = 0.0, rgb: bool = False) -> None:
    """Save an image of numbers, a mask or vectors. Whole numbers are stored as integers, and others as float32.

    Args:
        field: Points of shape () or (n,). Wrap an array as `Field(array, affine)`.
        path: A .nii, .nii.gz, .nrrd, .mif, .mif.gz, .mgh or .mgz file.
        background: The value that is written outside the field's mask.
        rgb: Whether to store colours from 0 to 1 as 8-bit triples. Otherwise they are three volumes, as FSL and MRtrix
            expect.
    """
    if not isinstance(field, Field):
        raise ValueError(f"field must be a Field, not {type(field).__name__}. Use Field(array, affine).")
    if len(field.point_shape) > 1:
        raise ValueError(f"These voxels have shape {field.point_shape}. Save tensors with write_tensors.")
    values, mask = np.asarray(field.values), np.asarray(field.mask)
    if not mask.all():
        values = np.where(per_item(mask, field.point_shape), values, background)
    if rgb:
        if field.point_shape != (3,) or not np.all(abs(values - 0.5) <= 0.501):
            raise ValueError("With rgb, each voxel must hold three numbers from 0 to 1.")
        values = np.rint(255 * values)
    write_volume(Volume(_compact(values), field.affine, "", "RGB-color" if rgb else ""), path)


def _compact(values: Array) -> Array:
    """In the order of the file, which is quicker to arrange in one go."""
    some = values.flat[:: values.size // 1000 + 1]
    with np.errstate(invalid="ignore"):
        for dtype in np.uint8, np.int16, np.int32:
            if np.array_equal(some.astype(dtype), some) and np.array_equal(whole := values.astype(dtype), values):
                return in_order(whole, "F", dtype)
    rounded = single_precision(values)
    return in_order(rounded, "F", rounded.dtype)


def single_precision(values: Array) -> Array:
    """float32, unless the values lie beyond its range."""
    largest = max(values.max(initial=0), -values.min(initial=0))
    if not np.isfinite(largest):
        largest = np.max(abs(values), where=np.isfinite(values), initial=0)
    return values.astype(np.float32) if 1e-25 < largest < 1e38 else values


def read_volume(path: FilePath, scaled_type: DTypeLike = np.float64) -> Volume:
    """Any image. Values keep their stored type, unless the header scales them."""
    path = Path(path)
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    reader = _module_for(path, _READERS, "read")
    try:
        if not path.is_file():
            raise Unreadable("it is not a file. Name an image.")
        volume = reader.read(path, scaled_type)
        check_affine(volume.affine)
        if volume.data.dtype.kind not in "iuf":
            raise Unreadable(f"it holds {volume.data.dtype} values, not real numbers. Save their magnitude.")
    except PermissionError:
        raise
    except Unreadable as error:
        raise ValueError(f"Cannot read {path}: {error}") from None
    except _DAMAGE as error:
        raise ValueError(f"Cannot read {path}: {error}. It is damaged or cut short: copy it again.") from error
    except _NOT_UNDERSTOOD as error:
        cause = f"its header lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ValueError(f"Cannot read {path}: {cause}. Export it again.") from error
    return volume


def detached_data(path: Path) -> list[Path]:
    """The files that hold the data of a .nhdr or .mih header."""
    with suppress(*_NOT_UNDERSTOOD):  # reading it will say why
        if path.suffix.lower() == ".nhdr":
            return nrrd_file.read_header(path).files
        if path.suffix.lower() == ".mih":
            return mif.data_files(path)
    return []


def write_volume(volume: Volume, path: FilePath) -> None:
    writer = _module_for(Path(path), _WRITERS, "write")
    with whole_file(path) as draft:
        writer.write(volume, draft)


def format_to_write(path: FilePath) -> str:
    return {nifti: "nifti", teem: "nrrd", mif: "mif", mgh: "mgh"}[_module_for(Path(path), _WRITERS, "write")]


def _module_for(path: Path, modules: dict[str, ModuleType], verb: str) -> ModuleType:
    for suffix, module in modules.items():
        if path.name.lower().endswith(suffix):
            return module
    raise ValueError(f"Cannot {verb} {path} as an image. Name a file that ends in {', '.join(modules)}.")
