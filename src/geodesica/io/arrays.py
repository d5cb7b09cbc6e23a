"""Stacks of matrices in NumPy's .npy and .npz files. Nothing is ever unpickled."""

import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from geodesica._typing import Array, Shape
from geodesica.io.volume import BEST_COMPRESSION

MAX_BYTES = 2**33
MAX_ORDER = 2000
_NPY, _ZIP = b"\x93NUM", b"PK"
_DAMAGE = ValueError, OSError, EOFError, SyntaxError, RuntimeError, tokenize.TokenError, zipfile.BadZipFile, zlib.error


class Entry(NamedTuple):
    """An array as its header describes it."""

    shape: Shape
    dtype: np.dtype

    def __str__(self) -> str:
        return f"{self.dtype} {self.shape}"

    def holds(self, ndim: int, kinds: str) -> bool:
        """Whether it has samples of `ndim` axes, with numbers of one of NumPy's `kinds`."""
        return len(self.shape) > ndim and self.dtype.kind in kinds and math.prod(self.shape) > 0

    @property
    def holds_matrices(self) -> bool:
        square_or_pose = len(self.shape) > 2 and (self.shape[-1] == self.shape[-2] or self.shape[-2:] == (3, 4))
        return square_or_pose and self.holds(2, "iuf")


def _signature(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4)


def is_array_file(path: Path) -> bool:
    if path.suffix.lower() in (".xlsx", ".ods"):  # zip archives too
        return False
    return path.suffix.lower() in (".npy", ".npz") or _signature(path).startswith((_NPY, _ZIP))


@contextmanager
def _streams(path: Path) -> Iterator[dict[str, IO[bytes]]]:
    """The arrays of a file by name. That of a .npy file has the empty name."""
    zipped = _signature(path).startswith(_ZIP)
    try:
        if zipped:
            with path.open("rb") as file, zipfile.ZipFile(file) as archive:
                yield {name[:-4]: archive.open(name) for name in archive.namelist() if name.endswith(".npy")}
        else:
            with path.open("rb") as file:
                yield {"": file}
    except _DAMAGE as error:
        raise ValueError(f"{path} is damaged or is no NumPy file ({error}). Write it again with numpy.save.") from None


def list_arrays(path: Path) -> dict[str, Entry]:
    """Read the headers only."""
    entries = {}
    with _streams(path) as streams:
        for name, stream in streams.items():
            first = np.lib.format.read_magic(stream) == (1, 0)
            header = np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
            shape, _, dtype = header(stream)
            entries[name] = Entry(shape, dtype)
    return entries


def read_array(path: Path, name: str) -> Array:
    with _streams(path) as streams:
        return np.lib.format.read_array(streams[name], allow_pickle=False)


def read_stack(path: Path, name: str, entry: Entry, ndim: int) -> Array:
    """An entry that `holds` samples of `ndim` axes, with its leading axes flattened."""
    if 8 * math.prod(entry.shape) > MAX_BYTES or (ndim == 2 and entry.shape[-1] > MAX_ORDER):
        raise ValueError(
            f"{path} holds an array of shape {entry.shape}, but the limits are {MAX_BYTES // 2**30} GiB in float64 and "
            f"{MAX_ORDER} rows a matrix. Use a part of it."
        )
    packing = BEST_COMPRESSION if name else 1
    if math.prod(entry.shape) * entry.dtype.itemsize > packing * path.stat().st_size:
        raise ValueError(f"{path} is cut short: its header promises an array of shape {entry.shape}. Write it again.")
    return read_array(path, name).reshape(-1, *entry.shape[-ndim:])


def read_matrices(path: Path, name: str, entry: Entry) -> Array:
    """An entry that `holds_matrices`, as one stack. Rows [R t] become 4×4 transforms."""
    return as_transforms(read_stack(path, name, entry, 2))


def as_transforms(stack: Array) -> Array:
    if stack.shape[1:] == (3, 4):
        return np.concatenate([stack, np.broadcast_to([0, 0, 0, 1], (len(stack), 1, 4))], axis=1)
    return stack
