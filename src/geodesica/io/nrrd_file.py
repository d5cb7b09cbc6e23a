"""The header and the values of a NRRD file, as Teem's definition of the format has them.

pynrrd takes keys for fields, drops the µ of µm, and reads neither lists of data files nor bytes skipped in gzip.
"""

import bz2
import math
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from isal import igzip_lib

from geodesica._typing import Array
from geodesica.io.volume import CHUNK, NOT_ITS_FORMAT, CutShort, Unreadable, check_size, read_block

_MAX_HEADER = 2**26
_TYPES = {
    "i1": "signed char|int8(_t)?",
    "u1": "(u|unsigned )char|uint8(_t)?",
    "i2": "(signed )?short( int)?|int16(_t)?",
    "u2": "(u|unsigned )short( int)?|uint16(_t)?",
    "i4": "(signed )?int|int32(_t)?",
    "u4": "(u|unsigned )int|uint32(_t)?",
    "i8": "(signed )?long ?long( int)?|int64(_t)?",
    "u8": "(u|unsigned )long ?long( int)?|uint64(_t)?",
    "f4": "float",
    "f8": "double",
}
_TEXT = ("ascii", "text", "txt")
_PACKED: dict[str, tuple[Callable[[], Any], bytes]] = {
    **dict.fromkeys(["gz", "gzip"], (partial(igzip_lib.IgzipDecompressor, igzip_lib.DECOMP_GZIP), b"\x1f\x8b")),
    **dict.fromkeys(["bz2", "bzip2"], (bz2.BZ2Decompressor, b"BZh")),
}
_NUMBERED = re.compile(r"(\S*%\d{0,2}d\S*)\s+(-?\d+)\s+(-?\d+)\s+(-?\d+)(\s+\d+)?")


class Header(NamedTuple):
    fields: dict[str, str]
    """By their names in lower case and without blanks, since the format allows either spelling."""
    keys: dict[str, str]
    """The pairs `key:=value`."""
    files: list[Path]
    """That hold the values, if this one does not."""
    size: int


def read_header(path: Path) -> Header:
    fields: dict[str, str] = {}
    keys: dict[str, str] = {}
    listed: list[str] = []
    with path.open("rb") as stream:
        if not stream.readline(100).startswith(b"NRRD"):
            raise Unreadable(f"it does not start with NRRD. {NOT_ITS_FORMAT}")
        while raw := stream.readline(_MAX_HEADER).rstrip():
            if stream.tell() > _MAX_HEADER:
                raise ValueError("its header has no end")
            line = _decoded(raw)
            if fields.get("datafile", "").split()[:1] == ["LIST"]:
                listed.append(line)
            elif not line.startswith("#"):
                (key, is_pair, text), (name, colon, value) = line.partition(":="), line.partition(":")
                if not colon:
                    raise ValueError(f"its header has the line {line[:40]!r}, which is no field")
                if is_pair and ": " not in key:  # a key may hold colons, and a field's value ":="
                    keys[key.strip()] = text.strip()
                elif fields.setdefault(name.lower().replace(" ", ""), value.strip()) != value.strip():
                    raise ValueError(f"its header gives {name} twice")
        names = listed or _file_names(fields.get("datafile"), path)
        return Header(fields, keys, [path.parent / name for name in names], stream.tell())


def _decoded(line: bytes) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError:
        return line.decode("latin-1")


def _file_names(field: str | None, path: Path) -> list[str]:
    if field is None or not (match := _NUMBERED.fullmatch(field)):
        return [] if field is None else [field]
    first, last, step = map(int, match.groups()[1:4])
    names = []
    for number in range(first, last + (1 if step > 0 else -1), step):
        names.append(match[1] % number)
        if not (path.parent / names[-1]).is_file():  # which `read_values` reports, however many more are claimed
            break
    return names


def read_values(header: Header, path: Path) -> Array:
    """With the axes in the header's order."""
    fields = header.fields
    check_size(shape := tuple(map(int, fields["sizes"].split())))
    if len(shape) != int(fields["dimension"]):
        raise ValueError(f"its header gives {len(shape)} sizes for {fields['dimension']} axes")
    code = next((code for code, names in _TYPES.items() if re.fullmatch(names, fields["type"].lower())), None)
    if code is None:
        raise Unreadable(f"its type is {fields['type']!r}, not one of numbers. Convert it with unu convert.")
    dtype = np.dtype(code)
    if dtype.itemsize > 1 and fields["encoding"].lower() not in _TEXT:
        if (endian := fields["endian"].lower()) not in ("little", "big"):
            raise ValueError(f"its endian is {endian!r}, not little or big")
        dtype = dtype.newbyteorder("<" if endian == "little" else ">")
    for file in header.files:
        if not file.is_file():
            raise Unreadable(f"its data file {file} is missing. Copy it along with the header.")
    sources = [(file, 0) for file in header.files] or [(path, header.size)]
    count, left_over = divmod(math.prod(shape), len(sources))
    if left_over:
        raise ValueError(f"its values cannot be shared among its {len(sources)} data files")
    parts = [_read_part(file, start, fields, count, dtype) for file, start in sources]
    return (np.concatenate(parts) if len(parts) > 1 else parts[0]).reshape(shape, order="F")


def _read_part(path: Path, start: int, fields: dict[str, str], count: int, dtype: np.dtype) -> Array:
    encoding, size, length = fields["encoding"].lower(), count * dtype.itemsize, path.stat().st_size
    if (skip := int(fields.get("byteskip", 0))) < -1:  # with -1 the values end the file, whatever comes before them
        raise ValueError(f"its header claims {skip:,} bytes before the data")
    with path.open("rb") as stream:
        stream.seek(start)
        for _ in range(lines := int(fields.get("lineskip", 0))):
            if not stream.readline():
                raise ValueError(f"its header claims {lines:,} lines before the data")
        if encoding == "raw":
            return read_block(path, max(stream.tell() + max(skip, 0), (length - size) * (skip < 0)), (count,), dtype)
        if encoding in _TEXT:
            values = np.fromstring(stream.read()[max(skip, 0) :].replace(b",", b" ").strip(), dtype, sep=" ")
            if len(values) < count:
                raise CutShort(count, "numbers")
            return values[:count]
        if encoding == "hex":
            data = bytearray.fromhex("".join(stream.read()[max(skip, 0) :].decode().split()))
        elif encoding in _PACKED:
            data = _span(_unpacked(stream.read(), *_PACKED[encoding]), skip, size)
        else:
            raise Unreadable(f"its encoding {encoding!r} is not read. Convert it with unu save -f nrrd -e gzip.")
    if len(data) < size:
        raise CutShort(size)
    return np.frombuffer(data, dtype, count)


def _unpacked(data: bytes, new_decoder: Callable[[], Any], magic: bytes) -> Iterator[bytes]:
    """Piece by piece. Unlike a gzip file, a NRRD may go on with other bytes after the checksum."""
    while data.startswith(magic):
        decoder = new_decoder()
        yield decoder.decompress(data, CHUNK)
        while not decoder.eof:
            if not (piece := decoder.decompress(b"", CHUNK)) and not decoder.eof:
                raise EOFError("its compressed data stop before their end")
            yield piece
        data = decoder.unused_data


def _span(pieces: Iterator[bytes], skip: int, size: int) -> bytearray:
    """`size` bytes after the first `skip`, or the last ones if that is -1."""
    data, seen = bytearray(), 0
    for piece in pieces:
        data += piece[max(skip - seen, 0) :]
        seen += len(piece)
        if skip < 0:
            del data[:-size]
        elif len(data) > size + CHUNK:
            break
    return data if skip >= 0 else data.copy()  # which aligns it again
