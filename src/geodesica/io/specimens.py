"""The landmarks of many specimens: from a file for each, from TPS files, or from tables with a row for each."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from geodesica._typing import Array
from geodesica.io.markups import is_markups
from geodesica.io.point_tables import Landmarks, bare_names
from geodesica.io.points import read_landmarks
from geodesica.io.table import parse_records, read_table
from geodesica.io.text import PADDING, read_lines, suffix_of

_COUNT = re.compile(r"(?i)lm(3?)\s*=\s*(\d{1,9})")
_AXIS_AND_LANDMARK = re.compile(r"(?P<axis>[xyz])_?(?P<label>\d+)"), re.compile(r"(?P<label>.*[\d_])(?P<axis>[xyz])")


class Specimens(NamedTuple):
    points: Array
    """(N, landmarks, 2 or 3)."""
    files: list[Path]
    """That of each."""
    lines: list[int | None]
    """Where each begins, if its file holds several."""


class _File(NamedTuple):
    points: Array
    labels: list[str] | None
    lines: Sequence[int | None]


def read_specimens(paths: Sequence[Path]) -> Specimens:
    """Landmarks are put in the order of the first file's labels. A common plane z is dropped."""
    files = list(map(_read, paths))
    if len(files) == 1 and files[0].lines[0] is None:
        raise ValueError(
            f"{paths[0]} is the landmarks of one shape. Give a file for each, or a .txt file that lists them."
        )
    first, stack = Landmarks(files[0].points[0], files[0].labels), []
    for path, file in zip(paths, files, strict=True):
        some = file.points[:, _order(first, Landmarks(file.points[0], file.labels), paths[0], path)]
        stack.append(np.pad(some, ((0, 0), (0, 0), (0, 3 - some.shape[2]))))
    points = np.concatenate(stack)
    # In space, a flat shape could be turned over onto its mirror image.
    return Specimens(
        points if (np.ptp(points[..., 2], axis=1) > 0).any() else points[..., :2],
        [path for path, file in zip(paths, files, strict=True) for _ in file.lines],
        [line for file in files for line in file.lines],
    )


def _read(path: Path) -> _File:
    if suffix_of(path) == ".tps":
        return _read_tps(path)
    if suffix_of(path) in (".csv", ".tsv", ".txt") and (rows := _read_rows(path)):
        return rows
    points, labels = _landmarks(path)
    return _File(points[None], labels, [None])


def _read_tps(path: Path) -> _File:
    """Rohlf's format: the points below each LM= or LM3=. Curves and outlines are no landmarks, and are passed over."""
    lines = read_lines(path)
    fields = [k for k, text in enumerate(lines.texts) if "=" in text]
    kept, starts, shape = np.zeros(len(lines), bool), [], None
    for k, end in zip(fields, [*fields[1:], len(lines)], strict=False):
        if not (field := lines.texts[k].strip(PADDING)).lower().startswith("lm"):
            continue
        place = f"{path}, line {lines.numbers[k]}"
        if not (found := _COUNT.fullmatch(field)) or int(found[2]) != end - k - 1:
            raise ValueError(f"{place}: {field[:40]!r} has {end - k - 1} points below it. Correct the count or them.")
        own = end - k - 1, 3 if found[1] else 2
        if own != (shape := shape or own):
            raise ValueError(
                f"{place}: this specimen has {own[0]} landmarks in {own[1]}-D, and the first {shape[0]} in "
                f"{shape[1]}-D. All need the same."
            )
        kept[k + 1 : end] = True
        starts.append(int(lines.numbers[k]))
    if shape is None or not shape[0]:
        raise ValueError(f"{path} holds no landmarks below a line LM=. If it has curves, append them to the landmarks.")
    table = parse_records(lines.where(kept.tolist()), path)
    if table.width != shape[1]:
        raise table.error(0, f"it has {table.width} values, where LM= asks for 2 and LM3= for 3. Correct that line.")
    points = table.numbers(range(shape[1]), gaps=True).reshape(-1, *shape)
    marked = (points == -1).all(axis=-1)  # as tpsDig writes a missing landmark, among pixels that are never negative
    points[marked & ~((points < 0).any(axis=-1) & ~marked).any()] = np.nan
    return _File(points, None, starts)


def _columns(names: list[str]) -> dict[str, dict[str, int]]:
    """The column of each axis of each landmark, for names such as x1 or nose_x. Empty if there are under three."""
    columns: dict[str, dict[str, int]] = {}
    for k, name in enumerate(names):
        if found := next(filter(None, (form.fullmatch(name) for form in _AXIS_AND_LANDMARK)), None):
            columns.setdefault(found["label"].strip("_"), {})[found["axis"]] = k
    is_one_point = {"x", "y"} <= set(bare_names(names))  # with its normal and its error, say
    return columns if sum("y" in axes for axes in columns.values()) > 2 and not is_one_point else {}


def _read_rows(path: Path) -> _File | None:
    """A table with a specimen in each row, if its header says so."""
    try:
        table = read_table(path, lambda names: [k for axes in _columns(names).values() for k in axes.values()])
    except ValueError:
        return None
    if not (columns := _columns(table.names)):
        return None
    if all(map(str.isdecimal, columns)):
        columns = dict(sorted(columns.items(), key=lambda item: int(item[0])))
    needed = "xyz" if any("z" in axes for axes in columns.values()) else "xy"
    for label, axes in columns.items():
        if lacking := set(needed) - set(axes):
            raise ValueError(f"{path} has no column {min(lacking)} for the landmark {label!r}. Add it.")
    points = table.numbers([axes[axis] for axes in columns.values() for axis in needed], gaps=True)
    return _File(points.reshape(len(table), -1, len(needed)), list(columns), table.rows.numbers.tolist())


def _landmarks(path: Path) -> Landmarks:
    """Those of `read_landmarks`, or a table of two numbers a row."""
    try:
        return read_landmarks(path)
    except ValueError:
        table = None
        with suppress(ValueError):
            table = None if is_markups(path) else read_table(path)
        if not table or len(columns := [k for k in range(table.width) if k not in table.text_columns]) != 2:
            raise
    labels = table.texts(table.text_columns[0]) if table.text_columns else []
    return Landmarks(np.pad(table.finite(columns, "the point"), ((0, 0), (0, 1))), labels if any(labels) else None)


def _order(first: Landmarks, other: Landmarks, first_path: Path, path: Path) -> Sequence[int]:
    """By label, unless the labels are not shared, as when a program makes them of the file's name."""
    own, theirs = ([label.strip().casefold() for label in one.labels or []] for one in (first, other))
    countings = [[str(start + row) for row in range(len(own))] for start in (0, 1)]
    if own != theirs and len(set(own) & set(theirs)) >= 3 and [own, theirs] not in (countings, countings[::-1]):
        if odd := sorted(set(own) ^ set(theirs)):
            raise ValueError(
                f"Only one of {first_path} and {path} has the landmark {odd[0]!r}. All files need the same."
            )
        if len(rows := {label: row for row, label in enumerate(theirs)}) < max(len(own), len(theirs)):
            raise ValueError(f"A label occurs twice in {first_path} or {path}, so they cannot be paired. Rename it.")
        return [rows[label] for label in own]
    if len(other.points) != len(first.points):
        raise ValueError(
            f"{path} has {len(other.points)} landmarks, and {first_path} {len(first.points)}. All files need the same."
        )
    return range(len(first.points))
