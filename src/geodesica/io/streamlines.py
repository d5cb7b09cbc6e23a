"""TrackVis and MRtrix streamlines, as all points (V, 3) in RAS millimetres and the number in each streamline.

nibabel reads the headers. Its readers of the rest drop empty streamlines, and miss a .trk file that ends early.
"""

from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from geodesica._kernels import tracks
from geodesica._typing import Array

MAX_BYTES = 2**32


def read_trk(path: Path) -> tuple[Array, Array]:
    from nibabel.streamlines import trk

    data = _bytes(path, b"TRACK", "TrackVis")
    header = _header(trk.TrkFile, data[: trk.TrkFile.HEADER_SIZE], path)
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
    tracks.read_points(words.view(np.float32), *layout, counts, affine, points)
    return points, counts


def read_tck(path: Path) -> tuple[Array, Array]:
    from nibabel.streamlines import TckFile

    data = _bytes(path, b"mrtrix tracks", "MRtrix tracks")
    header = _header(TckFile, data, path)
    offset, claimed = header["_offset_data"], header.get("count", "0")
    if not 0 < offset <= len(data) - 12 or (len(data) - offset) % 12 or not claimed.isdecimal():
        raise _damaged(path)
    rows = np.frombuffer(data, header["endianness"] + "f4", offset=offset).reshape(-1, 3)
    kept = ~np.isnan(rows[:-1, 0])
    ends = np.flatnonzero(~kept)
    if not np.isinf(rows[-1]).all() or kept[-1:].any() or not np.isnan(rows[ends]).all() or int(claimed) > len(ends):
        raise _damaged(path, int(claimed))
    return rows[:-1].compress(kept, axis=0).astype(float), np.diff(ends, prepend=-1) - 1


def _bytes(path: Path, magic: bytes, kind: str) -> bytes:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than the {MAX_BYTES // 2**30} GiB allowed. Save one bundle in each file.")
    data = path.read_bytes()
    if not data.startswith(magic):
        raise ValueError(f"{path} is not a {kind} file: it does not begin with {magic.decode()!r}. Check its suffix.")
    return data


def _header(reader: Any, data: bytes, path: Path) -> dict[str, Any]:
    try:
        return reader._read_header(BytesIO(data))
    except Exception as error:  # nibabel raises many kinds on a damaged file
        raise ValueError(f"{path} has a header that cannot be read ({error}). Export it again.") from error


def _damaged(path: Path, claimed: int = 0) -> ValueError:
    promise = f": its header promises {claimed:,} streamlines" if claimed else ""
    return ValueError(f"{path} is damaged or cut short{promise}. Export it again.")
