"""Curves in text tables: a point in each row, and perhaps columns that say which curve and subject it belongs to."""

import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np

from geodesica._typing import Array
from geodesica.io.point_tables import _AXES, _FILLER, _finite, parse_points, separator_of, split_rows
from geodesica.io.table import _MAX_PREAMBLE, _UNIT, Line, _is_comment, _is_number, parse_table, read_lines

_CURVE = re.compile(r"(curve|streamline|sulcus|fib(er|re)|trac[kt]|(poly)?line)(id|name|index|number|no|nr)?")
_VAGUE = re.compile(r"id|name|label|instance|group")
_SUBJECT = re.compile(r"(subject|subj|sub|participant|patient|case)(id|name|index|number|no|nr)?")
_FAMILY = re.compile(r"(family|bundle|sulcus|tract)(id|name)?")
_SIDE = re.compile(r"hemi(sphere)?|side")
_POINT = re.compile(r"(point|node|vertex)(id|index|number|no|nr)?")
_LEAP = 5  # times the usual step
_APART = "If these are different curves, tell them apart in the columns 'subject', 'family' and 'curve'."

Key = tuple[str | None, str | None, str | None]


def read_curve_table(path: Path) -> dict[Key, Array]:
    """The points of each (subject, family, curve), in the order of their rows."""
    lines = read_lines(path)
    start, names = _find_header(lines, path)
    body = [line for line in lines[start + bool(names) :] if not _is_comment(line[1])]
    if names:
        points, columns = _with_header(lines[start], body, names, path)
    else:
        points, ids = _without_header(lines, path)
        columns = {"id": ids} if ids else {}
    numbers = np.array([number for number, _ in body[-len(points) :]])
    groups: dict[Key, list[int]] = {}
    for row, key in enumerate(_keys(columns, numbers, path)):
        groups.setdefault(key, []).append(row)
    order = next((column for name, column in columns.items() if _POINT.fullmatch(name)), [""])
    if all(map(str.isdecimal, order)):
        for members in groups.values():
            members.sort(key=lambda row: float(order[row]))
            if repeated := [row for earlier, row in pairwise(members) if order[row] == order[earlier]]:
                raise ValueError(
                    f"{path}, line {numbers[repeated[0]]}: its curve already has a point {order[repeated[0]]}. {_APART}"
                )
    if all(members == sorted(members) for members in groups.values()):
        _refuse_joined_curves(groups, points, columns, numbers, path)
    return {key: points[members] for key, members in groups.items()}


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


def _with_header(header: Line, body: list[Line], names: list[str], path: Path) -> tuple[Array, dict[str, list[str]]]:
    """The points, and the other columns by name."""
    separator, texts = separator_of(header[1]), [text for _, text in body]
    whole, others = separator.join(texts), [k for k, name in enumerate(names) if len(name) > 1]
    even = {text.count(separator) for text in texts} == {len(names) - 1}
    if even and {*"xyz"} <= {*names} and "defined" not in names and separator != " " and '"' not in whole:
        # Studies fill large tables. If one is plain, it needs no look at each row but the last, which may be a total.
        with suppress(ValueError):
            points = np.loadtxt(
                texts, delimiter=separator, usecols=list(map(names.index, "xyz")), comments=None, ndmin=2
            )
            if np.isfinite(points).all() and parse_points([header, body[-1]], path):
                fields = whole.split(separator)
                return points, {names[k]: list(map(str.strip, fields[k :: len(names)])) for k in others}
    points, rows = parse_points([header, *body], path).points, split_rows(body, separator, path)
    if len(rows) != len(points):  # only Slicer's own tables have rows without a point, and they hold one curve
        return points, {}
    skip = len(rows[0]) == len(names) + 1 and bool(rows[0][-1])  # R's row names
    return points, {names[k]: ["".join(row[k + skip : k + skip + 1]) for row in rows] for k in others}


def _keys(columns: dict[str, list[str]], numbers: Array, path: Path) -> Iterable[Key]:
    """That of each row. The columns that it is made of are taken out of `columns`."""

    def take(pattern: re.Pattern[str]) -> list[str] | None:
        return next((columns.pop(name) for name in columns if pattern.fullmatch(name)), None)

    subject, family, curve = take(_SUBJECT), take(_FAMILY), take(_CURVE)
    # Such a column may as well name single points, or be left empty.
    vague = [name for name, column in columns.items() if _VAGUE.fullmatch(name) and 1 < len(set(column)) < len(column)]
    blocks = [name for name in vague if _runs(columns[name]) <= (len(numbers) + 1) / 2]
    if curve is None and blocks:
        curve = columns.pop(max(blocks, key=lambda name: _runs(columns[name])))
    elif family is None and "instance" in blocks:
        family, curve = curve, columns.pop("instance")
    if subject is family is curve is None:
        for name, column in columns.items():
            if name in vague or 1 < _runs(column) == len(set(column)) <= len(column) / 4:
                raise ValueError(
                    f"{path}: the column {name!r} may number several curves. If it does, rename it 'curve'. "
                    "If not, remove it."
                )
    for column in filter(None, (subject, family, curve)):
        if "" in column:
            raise ValueError(
                f"{path}, line {numbers[column.index('')]}: it names no curve. Repeat the name in each row."
            )
    if sides := take(_SIDE):
        named = family or (curve if curve and (subject or not curve[0].isdecimal()) else [""] * len(sides))
        family = [f"{name} {side}".strip() for name, side in zip(named, sides, strict=True)]
    nothing = [None] * len(numbers)
    return zip(subject or nothing, family or nothing, curve or nothing, strict=True)


def _runs(column: list[str]) -> int:
    return 1 + sum(map(str.__ne__, column, column[1:]))


def _refuse_joined_curves(
    groups: dict[Key, list[int]], points: Array, others: dict[str, list[str]], numbers: Array, path: Path
) -> None:
    """One key must not cover several blocks of rows, nor leap just where rows are set apart or a column changes."""
    follows = np.zeros(len(points), bool)
    for key, members in groups.items():
        follows[members] = together = np.diff(members, prepend=-2) == 1
        if (together[1:] > together[:-1]).sum() > 1:  # rows of several curves may alternate, but not whole blocks
            raise ValueError(f"{path}: {' '.join(filter(None, key))!r} names several blocks of rows. {_APART}")
    steps = np.linalg.norm(np.diff(points, axis=0), axis=1)
    signs = {
        f"the column {name!r} changes": np.array(column[1:]) != np.array(column[:-1]) for name, column in others.items()
    }
    if len(groups) == 1 and len(steps):
        signs["rows are set apart"] = np.diff(numbers) > np.diff(numbers).min()
    for sign, marked in signs.items():
        at, rest = marked & follows[1:], ~marked & follows[1:]
        if 0 < at.sum() < rest.sum() and steps[at].mean() > _LEAP * steps[rest].mean():
            raise ValueError(f"{path}, line {numbers[np.argmax(at) + 1]}: the curve leaps where {sign}. {_APART}")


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
