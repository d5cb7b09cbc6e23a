"""Curves in text tables: a point in each row, and perhaps columns that say which curve and subject it belongs to."""

import re
import warnings
from itertools import pairwise
from pathlib import Path

import numpy as np

from geodesica._typing import Array
from geodesica.io.point_tables import bare_names, named_points, parse_landmarks, read_point_table
from geodesica.io.spellings import composed, speller
from geodesica.io.table import Table

_CURVE = re.compile(r"(curve|streamline|sulcus|fib(er|re)|trac[kt]|(poly)?line)(id|name|index|number|no|nr)?")
_VAGUE = re.compile(r"id|name|label|instance|group")
_SUBJECT = re.compile(r"(subject|subj|sub|participant|patient|case)(id|name|index|number|no|nr)?")
_FAMILY = re.compile(r"(family|bundle|sulcus|tract)(id|name)?")
_SIDE = re.compile(r"hemi(sphere)?|side")
_POINT = re.compile(r"(point|node|vertex)(id|index|number|no|nr)?")
_LEAP = 5  # times the usual step
_APART = "If these are different curves, tell them apart in the columns 'subject', 'family' and 'curve'."

Key = tuple[str | None, str | None, str | None]
Columns = dict[str, list[str]]


def read_curve_table(path: Path) -> dict[Key, Array]:
    """The points of each (subject, family, curve), in the order of their rows."""
    table = read_point_table(path)
    points, columns = _with_header(table) if table.names else _without_header(table)
    groups = _group_rows(columns, table)
    order = next((column for name, column in columns.items() if _POINT.fullmatch(name)), [""])
    in_order = True
    if all(map(str.isdecimal, order)):
        places = np.array(order, float)
        for key, members in groups.items():
            groups[key] = ordered = members[np.argsort(places[members], kind="stable")]
            in_order &= bool((ordered == members).all())
            if len(twice := ordered[1:][places[ordered[1:]] == places[ordered[:-1]]]):
                raise table.error(twice[0], f"its curve already has a point {order[twice[0]]}. {_APART}")
    if in_order:
        _refuse_joined_curves(groups, points, columns, table)
    return {key: points[members] for key, members in groups.items()}


def _with_header(table: Table) -> tuple[Array, Columns]:
    """The points, and the other columns by name."""
    names = [] if "defined" in table.names else bare_names(table.names)  # Slicer's own tables hold one curve
    return named_points(table), {name: table.texts(k) for k, name in enumerate(names) if len(name) > 1}


def _without_header(table: Table) -> tuple[Array, Columns]:
    """A row is x y z, perhaps after a name or a whole number."""
    if table.width > 4:
        raise ValueError(
            f"{table.path} has {table.width} columns. Name them in a header, such as 'subject,curve,x,y,z'."
        )
    if table.width < 4 or table.text_columns:
        points, ids = parse_landmarks(table)
    else:
        values = table.finite(range(4), "the point")
        if (values[:, 0] % 1).any():
            raise ValueError(
                f"{table.path} has four columns, and the first does not number curves. Name them in a header, such as "
                "'x,y,z,curve'."
            )
        points, ids = values[:, 1:], [f"{number:.0f}" for number in values[:, 0].tolist()]
    return points, {"id": ids} if ids and len(set(ids)) < len(ids) else {}


def _group_rows(columns: Columns, table: Table) -> dict[Key, Array]:
    """The rows of each curve. The columns that name it are taken out of `columns`."""
    parts = _key_columns(columns, table)
    changes = np.zeros(len(table) - 1, bool)
    for column in filter(None, parts):
        changes |= _changes(column)
    starts = [0, *(np.flatnonzero(changes) + 1).tolist()]
    names = [map(speller(), map(column.__getitem__, starts)) if column else [None] * len(starts) for column in parts]
    blocks: dict[Key, list[Array]] = {}
    for (start, stop), subject, family, curve in zip(pairwise([*starts, len(table)]), *names, strict=True):
        blocks.setdefault((subject, family, curve), []).append(np.arange(start, stop))
    written = dict.fromkeys(zip(*(map(column.__getitem__, starts) for column in parts if column), strict=True))
    if len(written) > len(blocks):
        _warn_of_merged([composed(" ".join(key)) for key in written], table)
    return {key: np.concatenate(rows) for key, rows in blocks.items()}


def _warn_of_merged(names: list[str], table: Table) -> None:
    """Spellings may vary from subject to subject, but one subject's sulci "a" and "A" may be two."""
    spell = speller()
    if name := next((name for name in names if spell(name) != name), None):
        warnings.warn(
            f"{table.path}: the rows of {spell(name)!r} and {name!r} are read as one curve. If wrong, rename one.",
            stacklevel=2,
        )


def _key_columns(columns: Columns, table: Table) -> list[list[str] | None]:
    """Those of the subject, the family and the curve."""

    def take(pattern: re.Pattern[str]) -> list[str] | None:
        return next((columns.pop(name) for name in columns if pattern.fullmatch(name)), None)

    subject, family, curve = take(_SUBJECT), take(_FAMILY), take(_CURVE)
    # Such a column may as well name single points, or be left empty.
    vague = [name for name, column in columns.items() if _VAGUE.fullmatch(name) and 1 < len(set(column)) < len(column)]
    blocks = [name for name in vague if _runs(columns[name]) <= (len(table) + 1) / 2]
    if curve is None and blocks:
        curve = columns.pop(max(blocks, key=lambda name: _runs(columns[name])))
    elif family is None and "instance" in blocks:
        family, curve = curve, columns.pop("instance")
    if subject is family is curve is None:
        for name, column in columns.items():
            if name in vague or 1 < _runs(column) == len(set(column)) <= len(column) / 4:
                raise ValueError(
                    f"{table.path}: the column {name!r} may number several curves. If it does, rename it 'curve'. "
                    "If not, remove it."
                )
    for column in filter(None, (subject, family, curve)):
        if "" in column:
            raise table.error(column.index(""), "it names no curve. Repeat the name in each row.")
    if sides := take(_SIDE):
        named = family or (curve if curve and (subject or not curve[0].isdecimal()) else [""] * len(sides))
        family = [f"{name} {side}".strip() for name, side in zip(named, sides, strict=True)]
    return [subject, family, curve]


def _changes(column: list[str]) -> Array:
    cells = np.fromiter(column, object, len(column))
    return cells[1:] != cells[:-1]


def _runs(column: list[str]) -> int:
    return 1 + int(_changes(column).sum())


def _refuse_joined_curves(groups: dict[Key, Array], points: Array, others: Columns, table: Table) -> None:
    """One key must not cover several blocks of rows, nor leap just where rows are set apart or a column changes."""
    owners = np.empty(len(points), int)
    for number, members in enumerate(groups.values()):
        owners[members] = number
    follows = owners[1:] == owners[:-1]
    # Rows of several curves may alternate, but not whole blocks.
    blocks = np.bincount(owners[1:][follows & np.append(True, ~follows[:-1])], minlength=1)
    if blocks.max() > 1:
        name = " ".join(filter(None, list(groups)[np.argmax(blocks > 1)]))
        raise ValueError(f"{table.path}: {name!r} names several blocks of rows. {_APART}")
    signs = {f"the column {name!r} changes": _changes(column) for name, column in others.items()}
    if len(groups) == 1 and len(spacing := np.diff(table.rows.numbers)):
        signs["rows are set apart"] = spacing > spacing.min()
    for sign, marked in signs.items():
        at, rest = marked & follows, ~marked & follows
        if 0 < at.sum() < rest.sum():
            with np.errstate(over="ignore"):
                steps = np.linalg.norm(np.diff(points, axis=0), axis=1)
            if steps[at].mean() > _LEAP * steps[rest].mean():
                raise table.error(np.argmax(at) + 1, f"the curve leaps where {sign}. {_APART}")
