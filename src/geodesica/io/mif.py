"""MRtrix images."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from geodesica._typing import Array
from geodesica.io.volume import (
    NOT_ITS_FORMAT,
    Unreadable,
    Volume,
    check_size,
    open_bytes,
    read_block,
    rescale,
)

_MAX_HEADER = 2**22
_DATA_TYPE = re.compile(r"(u?int(?:8|16|32|64)|float(?:32|64))(le|be|)")


def read(path: Path, scaled_type: DTypeLike) -> Volume:
    """The grid keeps the order of the file, as in a NIfTI file that mrconvert makes of it."""
    keys = _read_header(path)
    shape = [int(size) for size in keys["dim"][0].split(",")]
    layout = [entry.strip() for entry in keys["layout"][0].split(",")]
    if len(shape) != len(layout):
        raise ValueError("its dim and layout do not describe the same axes")
    for axis in range(len(shape), 3):
        shape, layout = [*shape, 1], [*layout, f"+{axis}"]
    fastest_first = sorted(range(len(shape)), key=lambda axis: abs(int(layout[axis])))
    data = _read_data(path, keys, tuple(shape[axis] for axis in fastest_first)).transpose(np.argsort(fastest_first))
    data = np.flip(data, [axis for axis in range(3, len(shape)) if layout[axis].startswith("-")])

    affine = np.eye(4)
    sizes = np.append(rows_of(keys["vox"])[0], [1, 1])[:3]
    if "transform" in keys:
        affine[:3] = rows_of(keys["transform"])[:3]
    else:  # MRtrix centres the grid
        affine[:3, 3] = -sizes * np.subtract(shape[:3], 1) / 2
    affine[:3, :3] *= sizes
    for axis in range(3):
        if layout[axis].startswith("-"):
            affine[:, 3] += (shape[axis] - 1) * affine[:, axis]
            affine[:, axis] *= -1
    order = [axis for axis in fastest_first if axis < 3]
    intercept, slope = rows_of(keys.get("scaling", ["0,1"]))[0]
    data = rescale(data.transpose(*order, *range(3, len(shape))), slope, intercept, scaled_type)
    return Volume(data, affine[:, [*order, 3]], "mif", keys=keys)


def rows_of(lines: list[str]) -> Array:
    """The matrix that a repeated key spells."""
    return np.array([line.split(",") for line in lines], float)


def data_files(path: Path) -> list[Path]:
    return [path.parent / entry.split()[0] for entry in _read_header(path)["file"]]


def _read_header(path: Path) -> dict[str, list[str]]:
    keys = defaultdict(list)
    with open_bytes(path) as stream:
        if stream.readline(100).strip() != b"mrtrix image":
            raise Unreadable(f"it does not start with 'mrtrix image'. {NOT_ITS_FORMAT}")
        while (line := stream.readline(_MAX_HEADER)) and line.strip() != b"END":
            if stream.tell() > _MAX_HEADER:
                raise ValueError("its header has no END")
            key, _, value = line.decode(errors="replace").partition("#")[0].partition(":")
            keys[key.strip().lower()].append(value.strip())
    return dict(keys)


def _read_data(path: Path, keys: dict[str, list[str]], shape: tuple[int, ...]) -> Array:
    if len(keys["file"]) > 1:
        raise Unreadable("its data are spread over several files. Join them with mrconvert.")
    name, *rest = keys["file"][0].split()
    source, offset = path if name == "." else path.parent / name, int(rest[0]) if rest else 0
    if not source.is_file():
        raise Unreadable(f"its data file {source} is missing. Copy it along with the header.")
    data_type = keys["datatype"][0].lower()
    if data_type == "bit":  # MRtrix's masks
        check_size(shape)
        count = int(np.prod(shape))
        bits = np.unpackbits(read_block(source, offset, (-(-count // 8),), np.dtype(np.uint8)), count=count)
        return bits.reshape(shape, order="F")
    if not (match := _DATA_TYPE.fullmatch(data_type)):
        raise Unreadable(f"its datatype {data_type!r} is not a type of real numbers. Save its magnitude.")
    return read_block(source, offset, shape, np.dtype(match[1]).newbyteorder(">" if match[2] == "be" else "<"))


def write(volume: Volume, path: Path) -> None:
    data = volume.data.astype(volume.data.dtype.newbyteorder("<"), copy=False)
    sizes = np.linalg.norm(volume.affine[:3, :3], axis=0)
    data_type = data.dtype.name.capitalize().replace("Uint", "UInt") + ("LE" if data.itemsize > 1 else "")
    entries = [
        ("dim", data.shape),
        ("vox", [*sizes, 1][: data.ndim]),
        ("layout", [f"+{axis}" for axis in range(data.ndim)]),
        ("datatype", [data_type]),
        *(("transform", row) for row in volume.affine[:3] / [*sizes, 1]),
    ]
    text = "mrtrix image\n" + "".join(f"{key}: {','.join(map(str, values))}\n" for key, values in entries)
    offset = (len(text) // 16 + 3) * 16  # room for the last two lines
    with open_bytes(path, "wb") as stream:
        stream.write(f"{text}file: . {offset}\nEND\n".encode().ljust(offset, b"\0"))
        stream.write(data.ravel("F").data)
