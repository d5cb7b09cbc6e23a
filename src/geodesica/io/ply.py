"""The vertices of PLY files.

plyfile is under the GPL, and trimesh refuses PCL's files and meshes of mixed polygons.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from geodesica._typing import Array
from geodesica.io.point_tables import LPS_TO_RAS
from geodesica.io.records import cut_short, gather, read_cloud_bytes, text_rows
from geodesica.io.table import Table
from geodesica.io.text import Lines

_MAX_HEADER = 2**20
_END = re.compile(rb"\n[ \t]*end_header[ \t\r]*\n")
_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_OLD_NAMES = {
    "char": "i1",
    "uchar": "u1",
    "short": "i2",
    "ushort": "u2",
    "int": "i4",
    "uint": "u4",
    "float": "f4",
    "double": "f8",
}
_TYPES = _OLD_NAMES | {np.dtype(code).name: code for code in [*_OLD_NAMES.values(), "i8", "u8", "f2"]}


class _Property(NamedTuple):
    name: str
    kind: np.dtype
    length: np.dtype | None
    """The type of a list's length."""


class _Element(NamedTuple):
    name: str
    size: int
    properties: list[_Property]


def read_ply(path: Path) -> Array:
    """All vertices, also those that are not finite."""
    data = read_cloud_bytes(path)
    if not (end := _END.search(data, 0, _MAX_HEADER)):
        raise ValueError(f"{path} is not a PLY file, or is cut short: it has no line 'end_header'. Export it again.")
    header = data[: end.start()].decode("latin-1")
    order, elements = _parse_header(header, path)
    vertex = next((element for element in elements if element.name == "vertex" and element.size), None)
    if vertex and vertex.size > len(data):
        raise cut_short(path, vertex.size)
    names = [name.lower() if length is None else "" for name, _, length in vertex.properties] if vertex else []
    if vertex is None or not {*"xyz"} <= {*names}:
        raise ValueError(f"{path} holds no vertices. Expected 'element vertex' with the properties x, y and z.")
    read = _read_text if order == "=" else _read_binary
    points = read(path, data, end.end(), elements, vertex, [names.index(axis) for axis in "xyz"])
    return points * LPS_TO_RAS if "SPACE=LPS" in header else points


def _parse_header(header: str, path: Path) -> tuple[str, list[_Element]]:
    """The byte order, and the elements."""
    order, elements = "", list[_Element]()
    for number, line in enumerate(header.split("\n"), 1):
        match line.split():
            case ["property", kind, name] if order and elements and kind in _TYPES:
                elements[-1].properties.append(_Property(name, np.dtype(order + _TYPES[kind]), None))
            case ["property", "list", length, kind, name] if order and elements and {length, kind} <= _TYPES.keys():
                elements[-1].properties.append(_Property(name, *(np.dtype(order + _TYPES[k]) for k in (kind, length))))
            case ["element", name, size] if size.isdecimal() and len(size) <= 30:
                elements.append(_Element(name, int(size), []))
            case ["format", name, *_] if name in _ORDERS:
                order = _ORDERS[name]
            case ["format" | "element" | "property", *_]:
                raise ValueError(f"{path}, line {number}: {line.strip()[:80]!r} is not valid PLY. Export it again.")
    return order, [element for element in elements if element.properties]


def _read_text(
    path: Path, data: bytes, start: int, elements: list[_Element], vertex: _Element, axes: list[int]
) -> Array:
    rows, first = text_rows(data, start), sum(element.size for element in elements[: elements.index(vertex)])
    if len(rows) < (total := sum(element.size for element in elements)):
        raise cut_short(path, total, "lines of data")
    rows = rows[first : first + vertex.size]
    if any(length is not None for _, _, length in vertex.properties):
        rows = Lines([" ".join(_without_lists(text.split(), vertex)) for text in rows.texts], rows.numbers)
    return Table(path, rows, None, [name for name, _, _ in vertex.properties]).numbers(axes)


def _without_lists(cells: list[str], element: _Element) -> Iterator[str]:
    """One cell for each property: a list leaves its length."""
    at = 0
    for _, _, length in element.properties:
        if at < len(cells):
            yield cells[at]
            at += 1 + (int(cells[at]) if length is not None and cells[at].isdecimal() and len(cells[at]) < 9 else 0)


def _read_binary(
    path: Path, data: bytes, at: int, elements: list[_Element], vertex: _Element, axes: list[int]
) -> Array:
    """The other elements are measured too, since nothing else shows that bytes were lost or added."""
    for element in elements:
        if not element.size:
            continue
        places = _places(data, at, element)
        if places is None:
            raise cut_short(path, element.size, f"of the element {element.name!r}")
        offsets, step, at = places
        if element is vertex:
            kinds = [element.properties[axis].kind for axis in axes]
            if step:
                points = gather(data, vertex.size, [(k, offsets[a], step) for k, a in zip(kinds, axes, strict=True)])
            else:
                everywhere = (np.ndarray(len(data) - kind.itemsize + 1, kind, data, 0, 1) for kind in kinds)
                columns = [
                    values[offsets[axis :: len(vertex.properties)]]
                    for values, axis in zip(everywhere, axes, strict=True)
                ]
                points = np.column_stack(columns).astype(float)
    if data[at:].strip(b"\0\r\n\t "):
        raise ValueError(f"{path} holds {len(data) - at:,} bytes more than its header describes. Export it again.")
    return points


def _places(data: bytes, start: int, element: _Element) -> tuple[list[int], int, int] | None:
    """Where the values of the first record lie, the step to the next, and the end. None if the data end before that.

    If the lists differ in length, these are the values of all records, and the step is 0.
    """
    offsets, end = _walk(data, start, element, 1)
    if end > len(data):
        return None
    step = end - start
    if start + step * element.size <= len(data):
        lists = ((kind, at) for (_, _, kind), at in zip(element.properties, offsets, strict=True) if kind is not None)
        lengths = (np.ndarray(element.size, kind, data, at, step) for kind, at in lists)
        if all((each == each[0]).all() for each in lengths):
            return offsets, step, start + step * element.size
    elif all(length is None for _, _, length in element.properties):
        return None
    offsets, end = _walk(data, start, element, element.size)
    return None if end > len(data) else (offsets, 0, end)


def _walk(data: bytes, at: int, element: _Element, count: int) -> tuple[list[int], int]:
    """The place of each value or list in `count` records, and their end."""
    offsets = []
    sizes = [
        (kind.itemsize, 0 if length is None else length.itemsize, length is not None and length.str[0] == ">")
        for _, kind, length in element.properties
    ]
    for _ in range(count):
        for size, prefix, big in sizes:
            offsets.append(at)
            at += prefix + size * int.from_bytes(data[at : at + prefix], "big" if big else "little") if prefix else size
        if at > len(data):
            break
    return offsets, at
