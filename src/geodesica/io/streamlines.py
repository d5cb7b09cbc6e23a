"""TrackVis, MRtrix and TRX streamlines, as all points (V, 3) in RAS millimetres and the number in each streamline.

nibabel reads the header of a .trk file. Its readers of the rest drop empty streamlines, miss a .trk file that
ends early, and refuse a .tck file of doubles. trx-python opens its input for writing, and skips the checksums.
"""

import json
import re
import zipfile
import zlib
from io import BytesIO
from pathlib import Path

import numpy as np

from geodesica._kernels.curves import tracks
from geodesica._kernels.runtime.jit import frozen
from geodesica._typing import Array
from geodesica.io.text import read_bytes

MAX_BYTES = 2**32
_TCK_KEY = re.compile(rb"(?m)^[ \t]*(count|datatype|file)[ \t]*:[ \t.]*(\w{1,18})\s*?$")
_TCK_TYPES = {b"float32le": "<f4", b"float32be": ">f4", b"float64le": "<f8", b"float64be": ">f8"}
_TRX_PARTS = (
    re.compile(r"header\.json"),
    re.compile(r"positions\.3\.(float(?:16|32|64))"),
    re.compile(r"offsets(?:\.1)?\.(u?int(?:32|64))"),
)
_ONE_BUNDLE = "Save one bundle in each file."


def read_trk(path: Path) -> tuple[Array, Array]:
    from nibabel.streamlines import trk

    data = _bytes(path, b"TRACK", "TrackVis")
    try:
        header = trk.TrkFile.load(BytesIO(data[: trk.TrkFile.HEADER_SIZE]), lazy_load=True).header
    except Exception as error:  # nibabel raises many kinds on a damaged file
        raise ValueError(f"{path} has a header that cannot be read ({error}). Export it again.") from error
    order, extras = (
        header["endianness"],
        (int(header["nb_scalars_per_point"]), int(header["nb_properties_per_streamline"])),
    )
    if len(data) % 4 or min(extras) < 0 or not (header["voxel_sizes"] > 0).all():
        raise _damaged(path)
    claimed = int(np.frombuffer(data, trk.header_2_dtype.newbyteorder(order), 1)["nb_streamlines"][0])
    words = np.frombuffer(data, order + "i4", offset=trk.TrkFile.HEADER_SIZE).astype(np.int32, copy=False)
    layout, counts = (3 + extras[0], extras[1]), np.empty(len(words), np.int32)
    found = tracks.count_points(words, *layout, counts)
    if found < 0 or claimed not in (0, found):
        raise _damaged(path, claimed)
    counts = counts[:found].astype(int)
    points = np.empty((counts.sum(), 3))
    affine = trk.get_affine_trackvis_to_rasmm(header).astype(float)
    tracks.read_points(frozen(words[1:].view(np.float32)), layout[0], 1 + layout[1], counts, affine, points)
    return points, counts


def read_tck(path: Path) -> tuple[Array, Array]:
    data = _bytes(path, b"mrtrix tracks", "MRtrix tracks")
    keys = dict(_TCK_KEY.findall(data[: max(data.find(b"\nEND"), 0)].lower()))
    offset, claimed = keys.get(b"file", b""), keys.get(b"count", b"0")
    if keys.get(b"datatype") not in _TCK_TYPES or not offset.isdigit() or not claimed.isdigit():
        raise ValueError(f"{path} has a header without a usable datatype, file or count. Export it again.")
    kind, size = np.dtype(_TCK_TYPES[keys[b"datatype"]]), len(data) - int(offset)
    if size <= 0 or size % (3 * kind.itemsize):
        raise _damaged(path)
    numbers = np.frombuffer(data, kind, offset=int(offset)).astype(kind.newbyteorder("="), copy=False)
    rows = numbers.reshape(-1, 3)
    ends = np.flatnonzero(np.isnan(rows[:, 0]))  # a row of NaN ends a streamline, and one of infinity the file
    counts = np.diff(ends, prepend=-1) - 1
    whole = np.isinf(rows[-1]).all() and np.isnan(rows[ends]).all() and counts.sum() + len(ends) == len(rows) - 1
    if not whole or int(claimed) > len(ends):
        raise _damaged(path, int(claimed))
    points = np.empty((counts.sum(), 3))
    tracks.read_points(frozen(numbers), 3, 3, counts, np.eye(4), points)
    return points, counts


def read_trx(path: Path) -> tuple[Array, Array]:
    """A zip archive, or the same as a folder. Its positions are in RAS millimetres whatever grid its header names."""
    parts = _trx_parts(path)
    try:
        header = json.loads(parts[0][1])
        claimed, total = int(header["NB_STREAMLINES"]), int(header["NB_VERTICES"])
        if not claimed:
            return np.empty((0, 3)), np.empty(0, int)
        numbers, starts = (np.frombuffer(data, np.dtype(name[1]).newbyteorder("<")) for name, data in parts[1:])
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        raise ValueError(
            f"{path} is no whole TRX file. Expected positions, offsets, and a header.json that counts them."
        ) from None
    if len(numbers) != 3 * total or len(starts) not in (claimed, claimed + 1):
        raise _damaged(path, claimed)
    bounds = np.append(starts.astype(np.int64), total)[: claimed + 1]  # early files lack the last
    if bounds[0] or bounds[-1] != total or bounds.min() < 0 or (counts := np.diff(bounds)).min() < 0:
        raise _damaged(path, claimed)
    return numbers.reshape(-1, 3).astype(float), counts


def _trx_parts(path: Path) -> list[tuple[re.Match[str], bytes]]:
    """The names and contents of the header, the positions and the offsets, as far as they are there."""
    packed = None if path.is_dir() else _bytes(path, b"PK", "TRX")
    try:
        if packed is None:
            folder: Path | zipfile.Path = path
            sizes = {file.name: file.stat().st_size for file in path.iterdir()}
        else:
            folder = zipfile.Path(archive := zipfile.ZipFile(BytesIO(packed)))
            sizes = {entry.filename: entry.file_size for entry in archive.infolist()}
        names = [name for part in _TRX_PARTS for name in map(part.fullmatch, sizes) if name]
        if sum(sizes[name[0]] for name in names) <= MAX_BYTES:
            return [(name, (folder / name[0]).read_bytes()) for name in names]
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise ValueError(f"{path} is damaged or cut short ({error}). Export it again.") from None
    raise ValueError(f"{path} is larger than the {MAX_BYTES // 2**30} GiB allowed. {_ONE_BUNDLE}")


def _bytes(path: Path, magic: bytes, kind: str) -> bytes:
    data = read_bytes(path, MAX_BYTES, _ONE_BUNDLE)
    if not data.startswith(magic):
        raise ValueError(f"{path} is not a {kind} file: it does not begin with {magic.decode()!r}. Check its suffix.")
    return data


def _damaged(path: Path, claimed: int = 0) -> ValueError:
    promise = f": its header promises {claimed:,} streamlines" if claimed else ""
    return ValueError(f"{path} is damaged or cut short{promise}. Export it again.")
