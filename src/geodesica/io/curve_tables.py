"""Curves in text tables: a point in each row, and perhaps columns that say which curve and subject it belongs to."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from geodesica._typing import Array
from geodesica.io.point_tables import _AXES, _FILLER, _finite, parse_points, separator_of, split_rows
from geodesica.io.table import _MAX_PREAMBLE, _UNIT, Line, _is_comment, _is_number, parse_table, read_lines

_CURVE = re.compile(r"(curve|streamline|sulcus|fib(er|re)|trac[kt]|(poly)?line)(id|name|index|number|no|nr)?")
_VAGUE = re.compile(r"id|name|label|instance|group")
_SUBJECT = re.compile(r"(subject|subj|sub|participant|patient|case)(id|name|index|number|no|nr)?")
_FAMILY = re.compile(r"(family|bundle|sulcus|tract)(id|name)?")

Key = tuple[str | None, str | None, str | None]


def read_curve_table(path: Path) -> dict[Key, Array]:
    """The points of each (subject, family, curve), in the order of their rows."""
    lines = read_lines(path)
    start, names = _find_header(lines, path)
    if names:
        points, body = (
            parse_points(lines, path).points,
            [line for line in lines[start + 1 :] if not _is_comment(line[1])],
        )
        rows = split_rows(body, separator_of(lines[start][1]), path)
        # Only Slicer's own tables have rows without a point, and they hold one curve.
        columns = (
            _key_columns(names, rows, [number for number, _ in body], path) if len(rows) == len(points) else [None] * 3
        )
    else:
        points, ids = _without_header(lines, path)
        columns = [None, None, ids]
    groups: dict[Key, list[int]] = {}
    nothing: list[Any] = [None] * len(points)
    for row, key in enumerate(zip(*(column or nothing for column in columns), strict=True)):
        groups.setdefault(key, []).append(row)
    for key, members in groups.items():
        together = np.diff(members, prepend=-2) == 1
        if (together[1:] > together[:-1]).sum() > 1:  # rows of several curves may alternate, but not whole blocks
            raise ValueError(
                f"{path}: {' '.join(filter(None, key))!r} names several blocks of rows. If they are different curves, "
                "tell them apart in a column 'subject'. If not, put them together."
            )
    return {key: points[rows] for key, rows in groups.items()}


def _find_header(lines: list[Line], path: Path) -> tuple[int, list[str]]:
    """Where among the lines the columns are named, and their names: none if there is no such line."""
    for k, (number, text) in enumerate(lines[:_MAX_PREAMBLE]):
        fields = split_rows([(number, _UNIT.sub("", text.lower()).lstrip("#%/ "))], separator_of(text), path)[0]
        names = [_FILLER.sub("", field) for field in fields]
        if any(set(axes) <= set(names) for axes in _AXES):
            return k, names
        if len(missing := set("xyz") - set(names)) == 1 and not _is_comment(text) and len(names) <= 4:
            raise ValueError(f"{path}, line {number}: there is no column {missing.pop()}. Add it, as zeros if need be.")
    return 0, []


def _key_columns(names: list[str], rows: list[list[str]], numbers: list[int], path: Path) -> list[list[str] | None]:
    if len(rows[0]) == len(names) + 1 and rows[0][-1]:  # R's row names
        names = ["", *names]

    def values(k: int) -> list[str]:
        return ["".join(row[k : k + 1]) for row in rows]

    def find(pattern: re.Pattern[str], taken: int | None = None) -> int | None:
        return next((k for k, name in enumerate(names) if pattern.fullmatch(name) and k != taken), None)

    subject, family = find(_SUBJECT), find(_FAMILY)
    curve = find(_CURVE, family)
    if curve is None:
        # Such a column may as well name single points, or be left empty.
        vague = (k for k, name in enumerate(names) if _VAGUE.fullmatch(name) and any(values(k)))
        curve = next((k for k in vague if len(set(values(k))) < len(rows)), None)
    if subject is family is curve is None:
        for k, name in enumerate(names):
            column = values(k)
            runs = 1 + sum(map(str.__ne__, column, column[1:]))
            if len(name) > 1 and 1 < runs == len(set(column)) <= len(rows) / 4:
                raise ValueError(
                    f"{path}: the column {name!r} may number several curves. If it does, rename it 'curve'. "
                    "If not, remove it."
                )
    columns = [None if k is None else values(k) for k in (subject, family, curve)]
    for column in filter(None, columns):
        if "" in column:
            raise ValueError(
                f"{path}, line {numbers[column.index('')]}: it names no curve. Repeat the name in each row."
            )
    return columns


def _without_header(lines: list[Line], path: Path) -> tuple[Array, list[str] | None]:
    """A row is x y z, perhaps after a name or a whole number."""
    last = next((text for _, text in reversed(lines) if not _is_comment(text)), "")
    fields = [field for field in split_rows([(0, last)], separator_of(last), path)[0] if field]
    if len(fields) > 4 and not re.search(r"\d,\d+\s", last):  # but blanks may separate numbers with decimal commas
        raise ValueError(f"{path} has {len(fields)} columns. Name them in a header, such as 'subject,curve,x,y,z'.")
    if (
        fields
        and _is_number(fields[0].split()[0].replace(",", "."))
        and (table := parse_table(lines, path)).values.shape[1] == 4
    ):
        ids = table.values[:, 0]
        if not (ids == np.round(ids)).all():
            raise ValueError(
                f"{path} has four columns, and the first does not number curves. Name them in a header, such as "
                "'x,y,z,curve'."
            )
        points, labels = _finite(table, [1, 2, 3], path), [f"{number:.0f}" for number in ids]
    else:
        points, labels = parse_points(lines, path)  # type: ignore[assignment]
    return points, labels if labels and len(set(labels)) < len(labels) else None
