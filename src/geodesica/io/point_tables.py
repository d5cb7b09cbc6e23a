"""Points in text tables: which columns hold the coordinates, in which frame, and which the labels."""

import re
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from geodesica._typing import Array
from geodesica.io.cells import is_comment, names_in
from geodesica.io.pose_columns import find_positions
from geodesica.io.table import Table, parse_table
from geodesica.io.text import PADDING, read_lines, suffix_of

LPS_TO_RAS = np.array([-1.0, -1.0, 1.0])
CLOUDS = (".xyz", ".pts", ".asc")
"""Tables from scanners, which may have further columns, and write NaN where they saw nothing."""
_AXES = ("xyz", "ras", "lps")
_LABELS = ("label", "name", "landmark", "id", "point", "index")
_FILLER = re.compile(r"(?:^|_)(?:mm|cm|um|pos|position|coord|coordinate)(?=$|_)|_")


class Landmarks(NamedTuple):
    """The points and labels that `read_landmarks` returns."""

    points: Array
    """(N, 3), in RAS where the file names a frame."""
    labels: list[str] | None
    """One for each point, if the file has them."""


def bare_names(names: list[str]) -> list[str]:
    """Without punctuation, and words such as "position"."""
    return [_FILLER.sub("", name) if "_" in name else name for name in names]


def coordinate_columns(names: list[str]) -> list[int]:
    bare = bare_names(names)
    found = [[bare.index(axis) for axis in axes] for axes in _AXES if all(axis in bare for axis in axes)]
    return list(next(iter(found or find_positions(names)), []))


def read_point_table(path: Path) -> Table:
    lines = read_lines(path)
    if (count := next((text for text in lines.texts if not is_comment(text)), "").strip(PADDING)).isdecimal():
        rows = lines.where([not is_comment(text) for text in lines.texts])
        if count in (str(len(rows) - 1), str(len(rows) - 2)):  # of the points, which a title or a header may follow
            lines = rows[2:] if int(count) == len(rows) - 2 and re.search(r"\d", rows.texts[1]) else rows[1:]
    table = parse_table(lines, path, coordinate_columns, "points")
    for title in table.titles[-1:]:
        names = bare_names(names_in(title)[0])
        if len(missing := set("xyz") - set(names)) == 1 and not is_comment(title) and len(names) <= table.width:
            raise ValueError(f"{path}: there is no column {missing.pop()}. Name it so, or add it as zeros.")
    if "defined" in table.names:  # Slicer lists the points that were never placed too
        return placed(table, [flag != "0" for flag in table.texts(table.names.index("defined"))])
    return table


def placed(table: Table, flags: list[bool]) -> Table:
    if not any(flags):
        raise ValueError(f"{table.path} holds no points that have been placed. Save it again with at least one.")
    return replace(table, rows=table.rows.where(flags))


def named_points(table: Table, *, cloud: bool = False) -> Array:
    """Those of a table with a header, in RAS."""
    columns = coordinate_columns(table.names)
    points = table.numbers(columns) if cloud else table.finite(columns, "the point")
    return points * LPS_TO_RAS if bare_names(table.names)[columns[0]] == "l" else points


def parse_landmarks(table: Table, *, cloud: bool = False) -> Landmarks:
    """A header decides what the columns mean. Without one, a row is x y z, perhaps after a label or its number.

    The points of a `cloud` need not be finite.
    """
    if table.names:
        points, column = named_points(table, cloud=cloud), _label_column(table)
    else:
        numeric = [k for k in range(table.width) if k not in table.text_columns]
        values = table.numbers(numeric or [0]) if cloud else table.finite(numeric or [0], "the point")
        column = next((k for k in table.text_columns if any(any(row[k : k + 1]) for row in table.samples)), None)
        if len(numeric) in (4, 7) and len(values) > 1 and (np.diff(values[:, 0]) == 1).all():
            column, values = numeric[0] if column is None else column, values[:, 1:]
            del numeric[0]
        if (
            table.separator == ","
            and len(numeric) == 6
            and (values == np.floor(values)).all()
            and (values[:, 1::2] >= 0).all()
        ):
            raise table.error(0, "its commas may mark decimals too. If not, name the six columns in a header.")
        if len(numeric) not in (3, 6) and not (len(numeric) > 3 and suffix_of(table.path) in CLOUDS):
            raise table.error(
                0,
                f"it has {len(numeric)} numbers, but a point has 3. "
                "If there are other columns, name them all in a header, such as 'label,x,y,z'.",
            )
        points = np.ascontiguousarray(values[:, :3])
    labels = [] if column is None else table.texts(column)
    return Landmarks(points, labels if any(labels) else None)


def _label_column(table: Table) -> int | None:
    """By its name, or else one whose texts all differ. Row numbers are no labels: R starts at 1 and pandas at 0."""
    names = bare_names(table.names)
    named = (names.index(name) for name in _LABELS if name in names)
    texts = (k for k in table.text_columns if len(set(table.texts(k))) == len(table))
    unnamed = (k for k, name in enumerate(names) if not name and not table.counts_rows(k))
    return next(chain(named, texts, unnamed), None)
