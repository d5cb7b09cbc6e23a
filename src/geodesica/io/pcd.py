"""The points of the Point Cloud Library's PCD files.

pypcd4 refuses those from before version 0.7, which PCL still ships and reads, and Open3D is too heavy for one format.
"""

import re
import struct
from itertools import accumulate
from pathlib import Path

import numpy as np

from geodesica._typing import Array
from geodesica.io.extras import formats_extra
from geodesica.io.records import cut_short, gather, read_cloud_bytes, text_rows
from geodesica.io.table import Table

_MAX_HEADER = 2**20
_MOST_VALUES = 2**20  # in a point
_BEST_COMPRESSION = 88  # the limit of LZF
_DATA = re.compile(rb"(?i)\n[ \t]*DATA[ \t]+(ascii|binary|binary_compressed)[ \t\r]*\n")


def read_pcd(path: Path) -> Array:
    """All points, also those that are not finite. As in PCL, the viewpoint is not applied to them."""
    data = read_cloud_bytes(path)
    if not (end := _DATA.search(data, 0, _MAX_HEADER)):
        raise ValueError(f"{path} is not a PCD file: it has no line 'DATA ascii', 'binary' or 'binary_compressed'.")
    count, names, kinds, repeats = _parse_header(data[: end.start()].decode("latin-1"), path)
    axes, start, encoding = [names.index(axis) for axis in "xyz"], end.end(), end[1].lower()
    if encoding == b"ascii":
        rows = text_rows(data, start)
        if len(rows) < count:
            raise cut_short(path, count)
        if len(rows) > count:
            raise ValueError(f"{path} has {len(rows):,} rows, but its header counts {count:,}. Correct POINTS.")
        columns = [name for name, times in zip(names, repeats, strict=True) for _ in range(times)]
        return Table(path, rows, None, columns).numbers([columns.index(axis) for axis in "xyz"])
    sizes = [kind.itemsize * times for kind, times in zip(kinds, repeats, strict=True)]
    *offsets, step = accumulate(sizes, initial=0)
    if encoding == b"binary":
        if len(data) < start + count * step:  # PCL pads the file to a whole page
            raise cut_short(path, count)
        return gather(data, count, [(kinds[k], start + offsets[k], step) for k in axes])
    # Compressed files hold one field after the other.
    return gather(
        _unpack(data, start, count, step, path), count, [(kinds[k], count * offsets[k], sizes[k]) for k in axes]
    )


def _parse_header(header: str, path: Path) -> tuple[int, list[str], list[np.dtype], list[int]]:
    """The number of points, and each field's name, type and number of values. Early versions leave some lines out."""
    keys = {words[0]: words[1:] for line in header.lower().split("\n") if (words := line.split())}
    names = keys.get("fields", keys.get("columns", []))
    sizes, letters, counts = (
        keys.get(key, [usual] * len(names)) for key, usual in [("size", "4"), ("type", "f"), ("count", "1")]
    )
    try:
        count = int(keys["points"][0]) if "points" in keys else int(keys["width"][0]) * int(keys["height"][0])
        fields = list(zip(names, letters, map(int, sizes), map(int, counts), strict=True))
        repeats = [times for *_, times in fields]
        if not {*letters} <= {*"fiu"} or min(repeats) < 0 or sum(repeats) > _MOST_VALUES:
            raise ValueError
        kinds = [np.dtype(f"<{letter}{size}") for _, letter, size, _ in fields]
    except (KeyError, IndexError, TypeError, ValueError):
        raise ValueError(
            f"{path} has a header without usable FIELDS, SIZE, TYPE, COUNT and POINTS. Export it again."
        ) from None
    if count < 1 or not all(axis in names and repeats[names.index(axis)] for axis in "xyz"):
        raise ValueError(f"{path} holds no points with the fields x, y and z. Save the cloud, and not its descriptors.")
    return count, names, kinds, repeats


def _unpack(data: bytes, start: int, count: int, step: int, path: Path) -> bytes:
    packed, size = struct.unpack("<II", data[start : start + 8].ljust(8, b"\0"))
    if size != count * step or len(data) < start + 8 + packed or size > _BEST_COMPRESSION * packed:
        raise cut_short(path, count)
    lzf = formats_extra("lzf", path)
    try:
        content = lzf.decompress(data[start + 8 : start + 8 + packed], size)
    except ValueError:
        content = None
    if content is None or len(content) != size:
        raise cut_short(path, count)
    return content
