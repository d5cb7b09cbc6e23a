"""The one reader of text tables. It finds the titles, header, separator and rows; formats say what columns mean."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np

from geodesica._typing import Array
from geodesica.io import cells
from geodesica.io.cells import GAP, Separator, is_comment, is_number, split_row
from geodesica.io.text import Lines, read_lines

Wanted = Callable[[list[str]], Sequence[int]]
"""The columns that a format would read under these names, in its own order. None of them, if this is no header."""

_MOST_TITLES = 1000
_MOST_METADATA = 20  # lines between one that looks like a row and a header
_LONGEST_HEADER = 10_000
_FEW_CELLS = 40  # below this, loadtxt takes longer to start than Python takes to finish
_NUMBER = re.compile(r'(?<![^\s,;|"])-?\d')
_DECIMAL_MARK = re.compile(r"[.,](?=\d)")
_NO_THOUSANDS = re.compile(r"(?<!\d)0,\d|\d{4},\d|,(?!\d{3}(?![\deE]))\d")
_SUMMARY = re.compile(r'(?i)[ "]*(total|sum|mean|average|summe|mittelwert|somme|moyenne):?"?(?= *[\t,;|]| +[-\d])')


@dataclass(frozen=True)
class Table:
    path: Path
    rows: Lines
    separator: Separator
    names: list[str] = field(default_factory=list)
    """Those of all columns, as `cells.names_in` gives them, if the format knew a header."""
    titles: list[str] = field(default_factory=list)
    """Otherwise, the lines above the rows."""

    def __post_init__(self) -> None:
        if len(self) > 1 and (last := _SUMMARY.match(self.rows.texts[-1])) and not _SUMMARY.match(self.rows.texts[-2]):
            raise self.error(-1, f"{last[1]!r} is a summary of the rows above it. Remove the line.")

    @cached_property
    def samples(self) -> list[list[str]]:
        """The cells of the first, middle and last rows."""
        return [split_row(self.rows.texts[k], self.separator) for k in sorted({0, len(self) // 2, len(self) - 1})]

    @cached_property
    def width(self) -> int:
        return len(self.names) or _filled(self.samples[0])

    @cached_property
    def text_columns(self) -> list[int]:
        """Those that hold labels, or nothing."""
        columns = ([row[k] for row in self.samples if k < len(row) and row[k]] for k in range(self.width))
        return [k for k, seen in enumerate(columns) if not seen or cells.are_labels(seen)]

    @property
    def values(self) -> Array:
        return self.numbers(range(self.width))

    def __len__(self) -> int:
        return len(self.rows)

    def numbers(self, columns: Sequence[int], *, gaps: bool = False) -> Array:
        """(rows, columns). With `gaps`, cells that are empty or say "NA" or the like give NaN, and no error."""
        comma, values = self._has_decimal_commas(columns), None
        if len(self) * len(columns) > _FEW_CELLS:
            with suppress(ValueError):
                values = self._load(columns, comma, gaps)
        if values is None:
            values = np.fromiter(self._each_number(columns, comma, gaps), float).reshape(len(self), len(columns))
        doubtful = comma and self.separator != ";" and (values == np.floor(values)).any()
        each_cell = (cell for text in self.rows.texts for cell in split_row(text, self.separator))
        if doubtful and not any(map(_NO_THOUSANDS.search, each_cell)):
            row = next(k for k, text in enumerate(self.rows.texts) if "," in text)
            raise self.error(row, "its commas may mark decimals or thousands. Use decimal points, and no other mark.")
        return values

    def finite(self, columns: Sequence[int], item: str = "a value") -> Array:
        values = self.numbers(columns)
        self.require(np.isfinite(values), f"{item} is not finite. Correct or remove the line.")
        return values

    def cell(self, row: int, column: int) -> str:
        return "".join(split_row(self.rows.texts[row], self.separator)[column : column + 1])

    def texts(self, column: int) -> list[str]:
        """Empty where a row has no such cell."""
        if len(self) > _FEW_CELLS and '"' not in self._marks:
            with suppress(ValueError):
                found = np.loadtxt(self.rows.texts, object, None, self.separator, usecols=column)
                return list(map(str.strip, found.tolist()))
        return [self.cell(row, column) for row in range(len(self))]

    def exact_integers(self, column: int) -> Array | None:
        """A column as int64 if it is written so, since float64 cannot hold nanosecond stamps."""
        try:
            return np.array(self.texts(column), np.int64)
        except (ValueError, OverflowError):
            return None

    def counts_rows(self, column: int) -> bool:
        """Whether a column runs 0, 1, 2… or 1, 2, 3…"""
        found = self.texts(column)
        return any(
            found == list(map(str, range(first, first + len(self)))) for first in (0, 1) if found[0] == str(first)
        )

    def require(self, valid: Array | np.bool_, cause: str) -> None:
        """Raise at the first row that is not all valid."""
        if not valid.all():
            raise self.error(int(np.argmin(valid)) * len(self) // valid.size, cause)

    def error(self, row: int | np.integer, cause: str, column: int | None = None) -> ValueError:
        place = "" if column is None else f", column {column + 1}"
        return ValueError(f"{self.path}, line {self.rows.numbers[row]}{place}: {cause}")

    @cached_property
    def _marks(self) -> set[str]:
        whole = "".join(self.rows.texts)
        return {mark for mark in '",' if mark in whole}

    def _has_decimal_commas(self, columns: Sequence[int]) -> bool:
        """The first decimal mark in these columns decides. Others may hold dates or prose."""
        if ('"' if self.separator == "," else ",") not in self._marks:
            return False
        rows = (split_row(row, self.separator) for row in self.rows.texts)
        marks = (_DECIMAL_MARK.search(row[k]) for row in rows for k in columns if k < len(row))
        return next((mark[0] for mark in marks if mark), ".") == ","

    def _load(self, columns: Sequence[int], comma: bool, gaps: bool) -> Array:
        """All rows at once, if they are complete and alike."""
        rows, count, wanted = self.rows.texts, len(self.samples[0]), set(columns)
        if max(columns) >= count or (comma and self.separator == ","):
            raise ValueError
        if comma:
            rows = [row.replace(".", "!").replace(",", ".") for row in rows]
        if gaps and count <= self.width and (mark := self.separator):
            rows = [_fill_gaps(r, mark) if mark + mark in r or "NA" in r or r[-1] == mark else r for r in rows]
        # Unlike `usecols`, a field for each cell makes loadtxt count them. Two characters take the room of a float.
        kind = "f8" if len(wanted) == count else [(str(k), "f8" if k in wanted else "U2") for k in range(count)]
        values = np.loadtxt(rows, kind, None, self.separator, quotechar='"').reshape(-1).view(float).reshape(-1, count)
        if len(values) != len(rows) or values[:, self.width :].view(np.int64).any():
            raise ValueError
        return values if list(columns) == list(range(count)) else values.take(columns, axis=1)

    def _each_number(self, columns: Sequence[int], comma: bool, gaps: bool) -> Iterator[float]:
        """Cell by cell, to pass over gaps and uneven rows, or to name the first fault."""
        other_mark, shortest = "." if comma else ",", self.width
        for k, text in enumerate(self.rows.texts):
            row = split_row(text, self.separator)
            if len(row) != self.width:
                self._check_length(k, row, columns, 0 < k == len(self) - 1 and len(row) < shortest)
                shortest = min(shortest, len(row))
            for column in columns:
                cell = row[column] if column < len(row) else ""
                if other_mark not in cell and (number := cells.to_number(cell)) is not None:
                    yield number
                elif gaps and GAP.fullmatch(cell):
                    yield np.nan
                else:
                    found = f"{cell[:40]!r} is not a number" if cell else "the value is missing"
                    found += ", since those before it have another decimal mark" if is_number(cell) else ""
                    raise self.error(k, f"{found}. Correct the line, or start it with #.", column)

    def _check_length(self, k: int, row: list[str], columns: Sequence[int], cut: bool) -> None:
        """A row may have empty cells to spare, and may lack remarks, or all that is asked of it."""
        if len(row) > self.width:
            if not any(row[self.width :]):
                return
            remedy = "Name every column, and put quotation marks around cells that hold the separator."
        elif cut or (len(row) > min(columns) and not set(range(len(row), self.width)) <= set(self.text_columns)):
            remedy = "If the file was cut short there, remove the line."
        else:
            return
        if k == 1 and not self.names:
            remedy += f" If line {self.rows.numbers[0]} is a title, start it with #."
        norm = "the header names" if self.names else f"line {self.rows.numbers[0]} has"
        raise self.error(k, f"it has {len(row)} values, but {norm} {self.width}. {remedy}")


def read_table(path: Path, wanted: Wanted = lambda _: (), items: str = "numbers") -> Table:
    return parse_table(read_lines(path), path, wanted, items)


def parse_table(lines: Lines, path: Path, wanted: Wanted = lambda _: (), items: str = "numbers") -> Table:
    """The rows below the last header that `wanted` knows or, without one, from the first that looks like numbers."""
    headers, start = _locate(lines.texts[:_MOST_TITLES], wanted)
    if start is None:
        if headers:
            raise ValueError(f"{path} has a header, but no {items} below it. Save it again with its rows.")
        raise ValueError(f"{path} holds no table of numbers. Check that it is the right file, and its suffix.")
    rows = _without_comments(lines[start:])
    if not headers:
        return _without_header(lines.texts[:start], rows, path)
    tables = (_with_header(lines.texts[header], rows, path, wanted) for header in reversed(headers))
    return next(filter(None, tables), None) or parse_table(lines, path)


def parse_records(lines: Lines, path: Path) -> Table:
    """Lines that are known to be rows, and hold no labels of several words."""
    rows = _without_comments(lines)
    separator = cells.separator_of(rows.texts[0])
    return Table(path, rows, None if separator == "\t" else separator)


def _without_comments(lines: Lines) -> Lines:
    whole = "".join(lines.texts)
    if "#" not in whole and "%" not in whole:
        return lines
    kept = lines.where([not is_comment(text) for text in lines.texts])
    return Lines(list(map(cells.without_comment, kept.texts)), kept.numbers)


def _locate(texts: list[str], wanted: Wanted) -> tuple[list[int], int | None]:
    """The places of the lines that may be the header, and of the first row."""
    headers: list[int] = []
    for k, text in enumerate(texts):
        if not headers and not is_comment(text) and cells.looks_like_numbers(text):
            break
        if _readings(text, wanted):
            headers.append(k)
        elif headers and not (is_comment(text) or cells.is_row_of_units(text) or cells.is_subtitle(text)):
            return headers, k
    else:
        return headers, None
    for later in range(k + 1, min(k + _MOST_METADATA, len(texts) - 1)):  # as below "Spacing,1,1,2"
        text = texts[later]
        if len(_NUMBER.findall(text)) > 1 or not _readings(text, wanted) or is_comment(texts[later + 1]):
            continue
        above = texts[k:later] if is_comment(text) else [texts[later - 1]]
        if not any(cells.has_same_columns(line, texts[later + 1]) for line in above):
            return _locate(["#"] * later + texts[later:], wanted)
    while k and cells.has_same_columns(texts[k - 1], texts[k]):
        k -= 1
    return [], k


def _readings(text: str, wanted: Wanted) -> list[list[str]]:
    return [names for names in cells.names_in(text) if wanted(names)] if len(text) < _LONGEST_HEADER else []


def _with_header(header: str, rows: Lines, path: Path, wanted: Wanted) -> Table | None:
    """Match names to cells. None for a remark that only mentions some columns, in their usual order."""
    first, mark = rows.texts[0], cells.likeliest_mark(header)
    marks = [mark, cells.separator_of(first)][:: 1 if mark else -1]  # the first wins a tie
    names, separator = min(
        product(_readings(header, wanted), marks), key=lambda way: abs(len(way[0]) - len(split_row(first, way[1])))
    )
    samples = Table(path, rows, separator).samples
    count, columns = max(map(_filled, samples)), list(dict.fromkeys(wanted(names)))
    if count < len(names) and (mark is None or separator != mark):  # words beside the names
        runs = [names[k : k + count] for k in range(len(names) - count + 1)]
        found = [len(wanted(run)) for run in runs]
        if found.count(max(found)) > 1 and max(found):
            raise ValueError(
                f"{path}: the header {header.strip()[:80]!r} has {len(names)} words for {count} columns. "
                "Give each column one name, and leave out other words."
            )
        names = runs[int(np.argmax(found))] if max(found) else names
    elif _filled(samples[0]) > len(names):
        if is_comment(header) and columns == sorted(columns):
            return None
        firsts = [split_row(text, separator)[0] for text in rows.texts[:_FEW_CELLS]]
        row_names = {cell for cell in firsts if cell.isdecimal() or not is_number(cell)}
        if _filled(samples[0]) == len(names) + 1 and len(row_names) == len(firsts):  # R gives them no name
            names = ["", *names]
        elif mark is None and columns == sorted(columns) and all(map(is_number, samples[0])):
            return None
    columns = list(wanted(names))
    if twice := {names[k] for k in columns} & {name for k, name in enumerate(names) if k not in columns}:
        raise ValueError(f"{path} has several columns named {min(twice)!r}. Rename or remove those that are not meant.")
    return Table(path, rows, separator, names)


def _without_header(titles: list[str], rows: Lines, path: Path) -> Table:
    """Less the numbers that pandas and R give to the rows and columns of a matrix."""
    table = Table(path, rows, separator := cells.separator_of(rows.texts[0]), titles=titles)
    first, second = table.samples[0], split_row(rows.texts[min(1, len(rows) - 1)], separator)
    if table.width == 1 and len(_NUMBER.findall(rows.texts[:2][-1])) > 2:
        raise table.error(0, "it has one value, and the next line more. If it is a title or a count, start it with #.")
    numbered = first[not first[0] :]
    if len(rows) > 1 and numbered == list(map(str, range(len(numbered)))):
        if not first[0] or len(first) > 4:
            titles, rows = [*titles, rows.texts[0]], rows[1:]
        elif len(first) > 2 and all(map(_DECIMAL_MARK.search, second[-3:])):
            raise table.error(0, "it may number the columns. If so, remove it. If not, write decimal points in it.")
    title, row = titles[-1] if titles else "-", rows.texts[0]
    head = split_row(title, cells.likeliest_mark(title))
    has_corner = (
        len(head) == len(first) > 1 and not head[0] and all(head[1:]) and split_row(row, separator)[0].isdecimal()
    )
    if has_corner or (row.startswith('"1"') and len(first) > 1 and not row.endswith('"') and table.counts_rows(0)):
        rows = Lines([text.split(separator, 1)[-1] for text in rows.texts], rows.numbers)
    return Table(path, rows, separator, titles=titles)


def _fill_gaps(row: str, mark: str) -> str:
    return mark.join([cell if cell and cell != "NA" else "nan" for cell in row.split(mark)])


def _filled(row: list[str]) -> int:
    """The number of cells, less the empty ones at the end."""
    return next((k for k in range(len(row), 1, -1) if row[k - 1]), 1)
