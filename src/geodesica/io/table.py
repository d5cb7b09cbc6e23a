"""The one reader of text tables of numbers."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from geodesica._typing import Array

MAX_BYTES = 2**30
_MAX_PREAMBLE = 1000
_UNIT = re.compile(r"\[[^\]]*\]|\([^)]*\)")
_ANY_SEPARATOR = re.compile(r"[\s,;|]+")
_DECIMAL_POINT = re.compile(r"\.\d")
_ERROR_CELL = r"#(?:DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!)"  # a spreadsheet's, which is no comment
_COMMENT = re.compile(rf"\s(?!{_ERROR_CELL})#.*")
_GAP = re.compile(r"(?i)n/?a|null|none|-+|\?|#.*")

Line = tuple[int, str]


@dataclass(frozen=True)
class Table:
    values: Array
    lines: Array
    """The line of the file that each row came from, counted from 1."""
    headers: list[list[str]]
    """Each way to read a line above the numbers as names of columns, nearest first, in lower case without units."""
    rows: list[str]
    separator: str | None

    def texts(self, column: int) -> list[str]:
        return [_split(row, self.separator)[column].strip(' "') for row in self.rows]

    def exact_integers(self, column: int) -> Array:
        """A column as int64 if it is written so, since float64 cannot hold nanosecond stamps."""
        try:
            return _parse(self.rows, self.separator, usecols=column, dtype=np.int64)[:, 0]
        except (ValueError, OverflowError):
            return self.values[:, column]


def read_lines(path: Path) -> list[Line]:
    """The numbered lines that are not empty."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than the {MAX_BYTES // 2**30} GiB allowed for text. Save it as .npy.")
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text: it is binary or UTF-16. Save it as UTF-8.")
    return [(number, line.strip(" ")) for number, line in enumerate(text.split("\n"), 1) if line.strip(' \t,;|"')]


def parse_table(lines: list[Line], path: Path) -> Table:
    """Numbers separated by blanks, commas, semicolons or bars, below any titles, comments and header."""
    start = next((k for k, (_, text) in enumerate(lines[:_MAX_PREAMBLE]) if _looks_like_numbers(text)), None)
    if start is None:
        raise ValueError(f"{path} holds no table of numbers. Expected a TUM, KITTI or EuRoC trajectory, .npy or .npz.")
    while start and _has_same_columns(lines[start - 1][1], lines[start][1]):
        start -= 1
    body = [(number, text) for number, text in lines[start:] if not _is_comment(text)]
    rows = [_COMMENT.sub("", text) if "#" in text else text for _, text in body]
    separator = _separator(rows[0])
    rows = [row.rstrip(" \t" + (separator or "")) for row in rows]
    if separator != "," and not any("." in row and _DECIMAL_POINT.search(row) for row in rows):
        rows = [row.replace(",", ".") for row in rows]
    labels = _label_columns(rows, separator)
    try:
        values = _parse(rows, separator, converters=dict.fromkeys(labels, lambda _: np.nan))
    except ValueError:
        raise ValueError(_first_fault(rows, [number for number, _ in body], separator, labels, path)) from None
    headers = [names for _, text in reversed(lines[:start]) for names in _names(text, separator, values.shape[1])]
    return Table(values, np.array([number for number, _ in body]), headers, rows, separator)


def _label_columns(rows: list[str], separator: str | None) -> list[int]:
    """Columns of text, such as the name of a frame. They are read as NaN."""
    ends = [_split(row, separator) for row in (rows[0], rows[len(rows) // 2], rows[-1])]
    columns = enumerate(zip(*ends, strict=False))
    return [k for k, fields in columns if any(map(_is_label, fields)) and not any(map(_is_number, fields))]


def _split(row: str, separator: str | None) -> list[str]:
    if '"' not in row or len(row) > csv.field_size_limit():
        return row.split(separator)
    return next(csv.reader([row if separator else " ".join(row.split())], delimiter=separator or " "))


def _is_label(field: str) -> bool:
    return any(map(str.isalpha, field)) and not _is_number(field) and not _GAP.fullmatch(field)


def _parse(rows: list[str], separator: str | None, **options: Any) -> Array:
    return np.loadtxt(rows, delimiter=separator, quotechar='"', comments=None, ndmin=2, **options)


def _is_comment(text: str) -> bool:
    bare = text.lstrip('\t"')
    return bare.startswith(("#", "%")) and not re.match(_ERROR_CELL, bare)


def _is_number(field: str) -> bool:
    try:
        float(field.strip('" \t'))
    except ValueError:
        return False
    return "_" not in field and field.isascii()


def _looks_like_numbers(text: str) -> bool:
    """A damaged first row counts too, so that it is reported and not taken for a title."""
    row = _COMMENT.sub("", text)
    separator = _separator(row)
    cells = _split(row, separator) if separator else [row]
    # A label is one field, however many words it has.
    parts = ([cell] if separator and _is_name(cell) else _ANY_SEPARATOR.split(cell) for cell in cells)
    fields = [field for part in parts for field in part if field]
    numeric = [_is_number(field) for field in fields]
    if _is_comment(text) or not fields:
        return False
    gaps_only = numeric[0] and all(ok or _GAP.fullmatch(field) for ok, field in zip(numeric, fields, strict=True))
    return gaps_only or (sum(numeric) >= 3 and sum(numeric) > 0.6 * len(numeric))


def _has_same_columns(text: str, row: str) -> bool:
    """Whether a line ends like the row below it, or differs from it in one field. Then it is no title either."""
    separator = _separator(row)
    above, below = ([_is_number(field) for field in _split(line, separator)] for line in (text, row))
    if _is_comment(text) or sum(above) < 2 or len(above) < len(below):
        return False
    if len(above) > len(below):  # a label of several words, between blanks
        return not all(below) and below in (above[: len(below)], above[-len(below) :])
    return sum(a != b for a, b in zip(above, below, strict=True)) < 2


def _is_name(field: str) -> bool:
    """Text with at most one number in it, such as "left eye" or "point 2"."""
    numbers = sum(_is_number(word) for word in _ANY_SEPARATOR.split(field))
    return any(map(str.isalpha, field)) and not _is_number(field) and numbers < 2


def _separator(row: str) -> str | None:
    """None stands for any run of blanks."""
    for separator in ";|":
        if separator in row and any(_is_number(field.replace(",", ".")) for field in _split(row, separator)):
            return separator
    tabbed = _split(row.rstrip(), "\t")
    if len(tabbed) > 2 and any(map(_is_name, tabbed)) and all(_is_name(f) or len(f.split()) == 1 for f in tabbed):
        return "\t"
    # Commas are decimal if blanks separate the numbers that lie between them.
    fields = _split(row, ",")
    return "," if len(fields) > 1 and all(len(field.split()) < 2 or _is_name(field) for field in fields) else None


def _names(text: str, separator: str | None, width: int) -> list[list[str]]:
    bare = _UNIT.sub("", text.lower()).replace('"', "").strip("#% \t,;|")
    splits = bare.split(separator or "\t"), _ANY_SEPARATOR.split(bare)
    return [[name.strip() for name in names] for names in splits if len(names) >= width]


def _first_fault(rows: list[str], numbers: list[int], separator: str | None, labels: list[int], path: Path) -> str:
    width = len(_split(rows[0], separator))
    for row, number in zip(rows, numbers, strict=True):
        fields = _split(row, separator)
        for column, field in enumerate(fields, 1):
            if not _is_number(field) and column - 1 not in labels:
                found = f"{field.strip()[:40]!r} is not a number" if field.strip() else "the value is missing"
                return f"{path}, line {number}, column {column}: {found}. Correct the line, or start it with #."
        if len(fields) != width:
            return (
                f"{path}, line {number}: it has {len(fields)} values, but line {numbers[0]} has {width}. "
                "If the file was cut short there, remove the line."
            )
    return f"{path} is not a plain table of numbers. Check its quotation marks."
