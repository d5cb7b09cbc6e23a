"""Points in text tables: which columns hold the coordinates, in which frame, and which the labels."""

import csv
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from geodesica._typing import Array
from geodesica.io.table import _MAX_PREAMBLE, _UNIT, Line, Table, _is_comment, _is_number, parse_table

LPS_TO_RAS = np.array([-1.0, -1.0, 1.0])
_AXES = {"xyz": (1, 1, 1), "ras": (1, 1, 1), "lps": (-1, -1, 1)}
_LABELS = ("label", "name", "landmark", "id", "point", "index", "")
_FILLER = re.compile(r"(?:^|[\W_])(?:mm|cm|um|pos|position|coord|coordinate)(?=$|[\W_])|[\W_]")


class Landmarks(NamedTuple):
    points: Array
    """(N, 3), in RAS where the file names a frame."""
    labels: list[str] | None
    """One for each point, if the file has them."""


def parse_points(lines: list[Line], path: Path) -> Landmarks:
    """A header decides what the columns mean. Without one, a row is x y z, perhaps after a label."""
    for start, (_, text) in enumerate(lines[:_MAX_PREAMBLE]):
        if not re.search("[xlrXLR]", text):
            continue
        separator = separator_of(text)
        header = split_rows([(0, _UNIT.sub("", text.lower()).lstrip("#%/ "))], separator, path)[0]
        names = [_FILLER.sub("", name) for name in header]
        for axes, signs in _AXES.items():
            if set(axes) <= set(names):
                body = [line for line in lines[start + 1 :] if not _is_comment(line[1])]
                points, labels = _named_columns(body, separator, names, axes, path)
                return Landmarks(points * signs, labels)
    return _without_header(lines, path)


def separator_of(text: str) -> str:
    bare = re.sub('"[^"]*"', "", text)
    return max("\t;|,", key=lambda mark: min(bare.count(mark), 2)) if re.search("[\t;|,]", bare) else " "


def split_rows(lines: list[Line], separator: str, path: Path) -> list[list[str]]:
    """The fields of each line, without their quotation marks."""
    if separator == " " or not any('"' in text for _, text in lines):
        return [[field.strip(' "\r') for field in text.split(separator.strip(" ") or None)] for _, text in lines]
    try:
        rows = (next(csv.reader([text], delimiter=separator, skipinitialspace=True), []) for _, text in lines)
        return [[field.strip() for field in row] for row in rows]
    except csv.Error as error:
        raise ValueError(f"{path} is not a plain table ({error}). Check its quotation marks.") from None


def coordinates(lines: list[Line], rows: list[list[str]], columns: list[int], path: Path) -> Array:
    """Three columns of `rows`, as finite numbers."""
    if not rows:
        raise ValueError(f"{path} holds no points. Save it again with at least one.")
    picked = []
    for (number, _), row in zip(lines, rows, strict=True):
        fields = [row[column] if column < len(row) else "" for column in columns]
        for column, field in zip(columns, fields, strict=True):
            if not _is_number(field.replace(",", ".")):
                found = f"{field[:40]!r} is not a number" if field else "the coordinate is missing"
                raise ValueError(f"{path}, line {number}, column {column + 1}: {found}. Correct or remove the line.")
        picked.append((number, ";".join(fields)))
    return _finite(parse_table(picked, path), [0, 1, 2], path)


def _named_columns(lines: list[Line], separator: str, names: list[str], axes: str, path: Path) -> Landmarks:
    rows = split_rows(lines, separator, path)
    if rows and len(rows[0]) == len(names) + 1 and rows[0][-1]:  # R leaves its column of row names out of the header
        names = ["", *names]
    for (number, _), row in zip(lines, rows, strict=True):
        if any(row[len(names) :]):
            raise ValueError(
                f"{path}, line {number}: it has {len(row)} values, but the header names {len(names)}. "
                "Put quotation marks around text or numbers that hold the separator."
            )
    if "defined" in names:  # Slicer lists the points that were never placed too
        flag = names.index("defined")
        kept = [k for k, row in enumerate(rows) if row[flag : flag + 1] != ["0"]]
        lines, rows = [lines[k] for k in kept], [rows[k] for k in kept]
    points = coordinates(lines, rows, [names.index(axis) for axis in axes], path)
    _refuse_summary(rows[-1][0], lines[-1][0], path)
    column = next((names.index(name) for name in _LABELS if name in names), None)
    labels = [] if column is None else ["".join(row[column : column + 1]) for row in rows]
    return Landmarks(points, labels if any(labels) else None)


def _without_header(lines: list[Line], path: Path) -> Landmarks:
    lines = [line for line in lines if not _is_comment(line[1])]
    if lines and lines[0][1].strip() in (str(len(lines) - 1), str(len(lines) - 2)):  # a count, and perhaps a title
        lines = lines[len(lines) - int(lines[0][1]) :]
    if not any(len(re.findall(r"\d+", text)) >= 3 for _, text in lines[:_MAX_PREAMBLE]):
        raise ValueError(f"{path} holds no points. Expected rows of x, y and z.")
    table = parse_table(lines, path)
    numeric = [k for k, column in enumerate(table.values.T) if not np.isnan(column).all()]
    text_column = next((k for k in range(table.values.shape[1]) if k not in numeric), None)
    if len(numeric) in (4, 7) and len(table.values) > 1 and (np.diff(table.values[:, numeric[0]]) == 1).all():
        text_column = numeric.pop(0)
    labels = None if text_column is None else table.texts(text_column)
    if labels:
        _refuse_summary(labels[-1], table.lines[-1], path)
    if len(numeric) not in (3, 6) and not (len(numeric) > 3 and path.suffix.lower() in (".xyz", ".pts", ".asc")):
        raise ValueError(
            f"{path}, line {table.lines[0]}: it has {len(numeric)} numbers, but a point has 3. "
            "If there are other columns, name them all in a header, such as 'label,x,y,z'."
        )
    return Landmarks(_finite(table, numeric[:3], path), labels)


def _refuse_summary(label: str, line: int, path: Path) -> None:
    if label.lower().rstrip(":") in ("total", "sum", "mean", "average"):
        raise ValueError(f"{path}, line {line}: {label!r} is a summary, not a point. Remove the line.")


def _finite(table: Table, columns: list[int], path: Path) -> Array:
    points = np.ascontiguousarray(table.values[:, columns])
    if not (finite := np.isfinite(points).all(axis=1)).all():
        raise ValueError(f"{path}, line {table.lines[np.argmin(finite)]}: the point is not finite. Remove the line.")
    return points
