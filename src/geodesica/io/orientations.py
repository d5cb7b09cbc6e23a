"""Tables of rotations, whose header names a quaternion or the nine entries of a matrix, and no position."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from geodesica._typing import Array
from geodesica.io.point_tables import separator_of, split_rows
from geodesica.io.pose_columns import _TIME
from geodesica.io.table import _GAP, _MAX_PREAMBLE, _UNIT, Line, _is_comment, parse_table
from geodesica.manifolds import from_quaternion

_ROW_BY_ROW = [f"{i}{j}" for i in "123" for j in "123"]
# The endings of the columns' names, in the order x y z w or row by row.
_LAYOUTS = {
    "quaternions": [list("xyzw"), list("ijkw"), list("ijkr"), list("xyzs"), list("1230")],
    "quaternions, taken to have the scalar first": [list("2341")],
    "matrices": [_ROW_BY_ROW, [f"{i}{j}" for i in "012" for j in "012"]],
    "matrices, taken to be column by column": [list("147258369")],
}
_HEIGHT = re.compile(r".*z(\W+\w*)?|z[\W_].*|z_?pos.*")  # beside a rotation, it makes a pose


class OrientationRows(NamedTuple):
    matrices: Array
    """Unchecked, and NaN where a row lacks its numbers or its quaternion is far from length 1."""
    lines: Array
    format: str


def parse_orientations(lines: list[Line], path: Path) -> OrientationRows | None:
    """None unless a header settles that the table holds rotations alone."""
    for start, (_, text) in enumerate(lines[:_MAX_PREAMBLE]):
        if not re.search(r"[^\W\deE]", text):
            continue
        separator = separator_of(text)
        names = split_rows([(0, _UNIT.sub("", text.lower()).lstrip("#%/ "))], separator, path)[0]
        if (found := _find_columns(names)) is not None:
            body = [line for line in lines[start + 1 :] if not _is_comment(line[1])]
            others = [k for k, name in enumerate(names) if k not in found[0] and not _TIME.fullmatch(name)]
            last = split_rows(body[-1:], separator, path)
            fractions = [
                k for k in others if last and re.fullmatch(r"-?\d*[.,]\d+(?i:e.*)?", "".join(last[0][k : k + 1]))
            ]
            if len(others) == len(fractions) == 3:  # a position, under whatever names
                return None
            return _read_rows(body, separator, len(names), *found, path)
    return None


def _find_columns(names: list[str]) -> tuple[list[int], str] | None:
    for description, layouts in _LAYOUTS.items():
        for endings in layouts:
            for stem in [name.removesuffix(endings[-1]) for name in names if name.endswith(endings[-1])]:
                wanted = [stem + ending for ending in endings]
                others = [name for name in names if name not in wanted]
                longer = any(re.fullmatch(re.escape(stem) + r"\d+", name) for name in others)
                if set(wanted) <= set(names) and not longer:
                    is_pose = any(_HEIGHT.fullmatch(name) for name in others)
                    return None if is_pose else ([names.index(name) for name in wanted], description)
    return None


def _read_rows(
    lines: list[Line], separator: str, width: int, columns: list[int], description: str, path: Path
) -> OrientationRows:
    rows = split_rows(lines, separator, path)
    if not rows:
        raise ValueError(f"{path} has a header, but no rotations below it.")
    shift = int(len(rows[0]) == width + 1 and bool(rows[0][-1]))  # R leaves its row names out of the header
    picked = []
    for (number, _), row in zip(lines, rows, strict=True):
        fields = [row[column + shift] if column + shift < len(row) else "" for column in columns]
        if any(row[width + shift :]) or (len(row) < width + shift and any(fields)):
            raise ValueError(
                f"{path}, line {number}: it has {len(row)} values, but the header names {width}. "
                "If the file was cut short there, remove the line."
            )
        picked.append((number, ";".join("nan" if not field or _GAP.fullmatch(field) else field for field in fields)))
    table = parse_table(picked, path)
    if len(columns) == 9:
        return OrientationRows(table.values.reshape(-1, 3, 3), table.lines, description)
    matrices, usable = np.full((len(table.values), 3, 3), np.nan), abs(np.hypot.reduce(table.values, 1) - 1) < 0.1
    matrices[usable] = from_quaternion(table.values[usable])
    return OrientationRows(matrices, table.lines, description)
