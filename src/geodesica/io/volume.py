"""What the image formats have in common."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from isal import igzip
from numpy.typing import DTypeLike

from geodesica._typing import Array, Shape
from geodesica.imaging.space import is_unoriented, nearest_orthogonal

MAX_VALUES = 2**32
CHUNK = 2**22
_CACHED_VALUES = 2**19
BEST_COMPRESSION = 1032  # the limit of deflate
NOT_ITS_FORMAT = "Check that its suffix names its format, and that it was copied whole."


class Unreadable(ValueError):
    """A file that may be sound, but is not read. The message ends with the remedy."""


class CutShort(EOFError):
    def __init__(self, size: int, what: str = "bytes of data") -> None:
        super().__init__(f"it holds less than the {size:,} {what} that its header announces")


@dataclass(frozen=True)
class Volume:
    """An image as its file holds it, with the three axes of space first."""

    data: Array
    affine: Array
    """From voxel indices to RAS millimetres."""
    format: str
    kind: str = ""
    """What the header says of the other axes, in NRRD's words or in those of NIfTI's intents."""
    frame: Array = field(default_factory=lambda: np.eye(3))
    """From the axes that a NRRD or .mif file measures directions along, to RAS."""
    keys: Mapping[str, Any] = field(default_factory=dict)

    @property
    def volumes(self) -> Array:
        """The data as (X, Y, Z, n)."""
        return self.data.reshape(*self.data.shape[:3], -1, order="F")


def voxel_frame(affine: Array) -> Array:
    """From the axes of the grid to RAS."""
    return nearest_orthogonal(affine[:3, :3])


def fsl_frame(affine: Array) -> Array:
    """From FSL's axes to RAS: those of the grid, with x reversed if they are right-handed."""
    return voxel_frame(affine) * [-1 if fsl_reverses_x(affine) else 1, 1, 1]


def fsl_reverses_x(affine: Array) -> bool:
    """FSL takes an image without orientation for left-handed."""
    return bool(np.linalg.det(affine) > 0) and not is_unoriented(affine)


def warn_unoriented(path: Path, axes: str) -> None:
    warnings.warn(
        f"The orientation of {path} is unknown: its header states none. Its axes are taken to run {axes}, so left and "
        "right may be swapped. Export it again with its orientation.",
        stacklevel=2,
    )


def check_size(shape: Shape) -> None:
    claim = f"its header claims {'×'.join(map(str, shape))} values"
    if min(shape, default=0) < 1:
        raise ValueError(claim)
    if math.prod(map(int, shape)) > MAX_VALUES:
        raise Unreadable(f"{claim}, and the limit is {MAX_VALUES:,}. Split it.")


def open_bytes(path: Path, mode: str = "rb") -> Any:
    """ISA-L reads gzip three times as fast as zlib does, and writes it four times as fast."""
    gzipped = path.suffix.lower() in (".gz", ".mgz")
    if mode == "rb" and (gzipped or path.suffix.lower() in (".nii", ".mgh")):  # browsers unpack files, and keep names
        with path.open(mode) as stream:
            gzipped = stream.read(2) == b"\x1f\x8b"
    return igzip.IGzipFile(path, mode, compresslevel=1, mtime=0) if gzipped else path.open(mode)


def read_block(path: Path, offset: int, shape: Shape, dtype: np.dtype) -> Array:
    """An array whose first axis is the fastest. Unlike nibabel, this reaches gzip's checksum and makes no copy."""
    check_size(shape)
    size = math.prod(map(int, shape)) * dtype.itemsize
    with open_bytes(path) as stream:
        if offset + size > path.stat().st_size * (BEST_COMPRESSION if isinstance(stream, igzip.IGzipFile) else 1):
            raise CutShort(size)
        buffer = np.empty(size, np.uint8)
        stream.seek(offset)
        if sum(stream.readinto(buffer[start : start + CHUNK]) for start in range(0, size, CHUNK)) < size:
            raise CutShort(size)
        stream.read(CHUNK)
    return buffer.view(dtype).reshape(shape, order="F")


def in_order(data: Array, order: Literal["C", "F"], dtype: DTypeLike) -> Array:
    """As `np.asarray`, but three times as fast where that transposes: each plane is turned within the cache."""
    if data.flags[order] or data.size < _CACHED_VALUES:
        return np.asarray(data, dtype, order)
    out = np.empty(data.shape, dtype, order)
    for y in range(data.shape[1]):
        out[:, y] = data[:, y].copy("K")
    return out


def rescale(data: Array, slope: float, intercept: float, dtype: DTypeLike) -> Array:
    """Apply a header's scaling, in `dtype` or whatever wider type the data need."""
    if (slope, intercept) == (1, 0):
        return data
    scaled = data.astype(np.result_type(dtype, data.dtype))
    scaled *= slope
    scaled += intercept
    return scaled
