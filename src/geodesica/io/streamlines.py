"""TrackVis and MRtrix streamlines, as all points (V, 3) in RAS millimetres and the number in each streamline.

nibabel reads the header of a .trk file. Its readers of the rest drop empty streamlines, miss a .trk file that
ends early, and refuse a .tck file of doubles.
"""

import re
from io import BytesIO
from pathlib import Path

import numpy as np

from geodesica._kernels.curves import tracks
from geodesica._kernels.runtime.jit import frozen
from geodesica._typing import Array

MAX_BYTES = 2**32
_TCK_KEY = re.compile(rb"(?m)^[ \t]*(count|datatype|file)[ \t]*:[ \t.]*(\w{1,18})\s*?$")
_TCK_TYPES = {b"float32le": "<f4", b"float32be": ">f4", b"float64le": "<f8", b"float64be": ">f8"}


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


def _bytes(path: Path, magic: bytes, kind: str) -> bytes:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than the {MAX_BYTES // 2**30} GiB allowed. Save one bundle in each file.")
    data = path.read_bytes()
    if not data.startswith(magic):
        raise ValueError(f"{path} is not a {kind} file: it does not begin with {magic.decode()!r}. Check its suffix.")
    return data


def _damaged(path: Path, claimed: int = 0) -> ValueError:
    promise = f": its header promises {claimed:,} streamlines" if claimed else ""
    return ValueError(f"{path} is damaged or cut short{promise}. Export it again.")
