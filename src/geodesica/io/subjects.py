"""A table with a row for each subject or visit, whose columns the user names."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from geodesica._typing import Array
from geodesica.io import cells
from geodesica.io.spellings import fold
from geodesica.io.table import Table, parse_records
from geodesica.io.text import Lines, read_lines

_MOST_TITLES = 1000
_UNIT = re.compile(r"\[.*?\]|\(.*?\)")


class Variable(NamedTuple):
    """A column of numbers, or one of names, which `values` then count through."""

    name: str
    values: Array
    levels: list[str]
    """The names, in alphabetical order, with week 2 before week 10. Empty for numbers."""

    @property
    def counts(self) -> dict[str, int]:
        return dict(zip(self.levels, np.bincount(self.values).tolist(), strict=True)) if self.levels else {}

    @property
    def columns(self) -> dict[str, Array]:
        """For a linear model: the numbers, or an indicator of each name but the first."""
        if not self.levels:
            return {self.name: self.values}
        return {f"{self.name} = {level}": 1.0 * (self.values == k) for k, level in enumerate(self.levels) if k}


class Subjects:
    """The columns of a table, in the `rows` that are in use. `expected` names tell its header from its titles."""

    def __init__(self, path: Path, expected: Sequence[str]) -> None:
        self.path, self._table = path, _read(path, expected)
        self.names, self.rows = self._table.names, np.arange(len(self._table))

    def has(self, name: str) -> bool:
        return bool(_matches(name, self.names))

    def title(self, name: str) -> str:
        """The column's name as the header spells it."""
        return self.names[self._column(name)]

    def cells(self, name: str) -> list[str]:
        """A column's text, in which nothing is missing."""
        column = self._column(name)
        every = self._table.texts(column)
        found = [every[row] for row in self.rows]
        for k, cell in enumerate(found):
            if _is_gap(cell):
                held = f" (it says {cell[:40]!r})" if cell else ""
                raise self.error(k, f"the value is missing{held}. Fill it in, or use --skip-missing.", name)
        return found

    def every_cell(self) -> list[str]:
        return [cell for k in range(len(self.names)) for cell in self._table.texts(k)]

    def columns_with(self, wanted: Callable[[str], bool]) -> list[str]:
        return [name for k, name in enumerate(self.names) if any(map(wanted, self._table.texts(k)))]

    def repeats(self, name: str) -> bool:
        found = [fold(cell) for row in self.rows if not _is_gap(cell := self._table.cell(row, self.names.index(name)))]
        return len(set(found)) < len(found)

    def drop_gaps(self, name: str) -> int:
        """Stop using the rows that lack this column's value, and count them."""
        gaps = np.array(list(map(_is_gap, self._table.texts(self._column(name)))))[self.rows]
        if gaps.all():
            raise ValueError(f"{self.path}: column {name!r} has no value in any row that is left. Leave it out.")
        self.rows = self.rows[~gaps]
        return int(gaps.sum())

    def keep(self, name: str, values: Sequence[str]) -> None:
        """Use only the rows that have one of these values."""
        found = self.cells(name)
        keys, wanted = list(map(fold, found)), list(map(fold, values))
        for value, key in zip(values, wanted, strict=True):
            if key not in keys:
                offered = ", ".join(list(dict.fromkeys(found))[:20])
                raise ValueError(f"No row of {self.path} has {value!r} in column {name!r}. It holds: {offered}.")
        self.rows = self.rows[np.isin(keys, wanted)]

    def factor(self, name: str) -> Variable:
        """A column as names, whatever it holds. Letter case makes no difference."""
        found = self.cells(name)
        keys = [re.sub(r"[0-9]+", lambda digits: f"{len(digits[0]):03}{digits[0]}", fold(cell)) for cell in found]
        _, firsts, codes = np.unique(keys, return_index=True, return_inverse=True)
        return Variable(self.title(name), codes, [found[k] for k in firsts])

    def variable(self, name: str) -> Variable:
        """A column as numbers or as names. A mixture is more likely a slip than either."""
        found = self.cells(name)
        numeric = np.array(list(map(cells.is_number, found)))
        remedy = "Correct it or, if the column holds names, say so with --categorical."
        if numeric.all():
            table = self._table
            used = Lines([table.rows.texts[row] for row in self.rows], table.rows.numbers[self.rows])
            values = Table(self.path, used, table.separator, self.names).finite(
                [self._column(name)], repr(self.title(name))
            )
            return Variable(self.title(name), values[:, 0], [])
        if numeric.any():
            k = int(np.argmax(numeric != (numeric.mean() >= 0.5)))
            kind = "a number among names" if numeric[k] else "not a number"
            raise self.error(k, f"{found[k][:40]!r} is {kind}. {remedy}", name)
        factor = self.factor(name)
        if len(factor.levels) > 2 and all(re.match(r"\W*\d", level) for level in factor.levels):  # dates, or "12 kg"
            raise self.error(0, f"{found[0][:40]!r} is not a plain number. {remedy}", name)
        return factor

    def error(self, k: int, cause: str, name: str) -> ValueError:
        """About the kth row in use."""
        return ValueError(f"{self.path}, line {self.line(k)}, column {self.title(name)!r}: {cause}")

    def line(self, k: int) -> int:
        return int(self._table.rows.numbers[self.rows[k]])

    def _column(self, name: str) -> int:
        found = _matches(name, self.names)
        if len(found) > 1:
            raise ValueError(f"{self.path} has several columns named {name!r}. Give the whole name, or rename one.")
        if not found:
            offered = ", ".join(filter(None, self.names))[:400]
            raise ValueError(f"{self.path} has no column {name!r}. Its header has: {offered}.")
        return found[0]


def _is_gap(cell: str) -> bool:
    """A medication may be "none", which is a name. Stata and SAS write a dot."""
    return cell.lower() in ("nan", ".") or (bool(cells.GAP.fullmatch(cell)) and cell.lower() != "none")


def _matches(name: str, header: Sequence[str]) -> list[int]:
    """The columns of this name or, failing that, of this name and a unit."""
    key = fold(name)
    exact = [k for k, title in enumerate(header) if fold(title) == key]
    return exact or [k for k, title in enumerate(header) if fold(_UNIT.sub("", fold(title))) == key]


def _read(path: Path, expected: Sequence[str]) -> Table:
    """`read_table` looks for numbers, and would pass over rows of names. Here the header is known by its names."""
    lines = read_lines(path, join_cells=True)
    body = parse_records(lines, path).rows if not all(map(cells.is_comment, lines.texts)) else lines[:0]
    if not body or len(lines) < 2:
        raise ValueError(f"{path} holds no table. Give it a header, and a row for each subject.")
    parts = [*expected, *(part for name in expected for part in name.split(","))]

    def reading(text: str) -> tuple[list[str], cells.Separator]:
        text = re.sub("^[#%] +", "", text)
        separator = cells.likeliest_mark(text) or (None if len(text.split()) > 1 else "\t")
        return cells.split_row(text, separator), separator

    def fit(k: int) -> tuple[int, ...]:
        """A title may mention the columns too, but it is not laid out like the rows."""
        names, separator = reading(lines.texts[k])
        alike = abs(len(names) - len(cells.split_row(body.texts[-1], separator))) < 2
        known = sum(bool(_matches(name, names)) for name in parts)
        marked = separator is not None and separator in body.texts[-1]
        return known, marked, alike, any(names[1:]), not cells.is_comment(lines.texts[k])

    top = max(range(min(len(lines), _MOST_TITLES)), key=fit)
    names, separator = reading(lines.texts[top])
    rows = body.where((body.numbers > lines.numbers[top]).tolist())
    if rows and len(names) > 1 and cells.is_row_of_units(rows.texts[0]):
        rows = rows[1:]
    if not rows:
        raise ValueError(f"{path} has a header, but no subjects below it. Save it again with its rows.")
    table = Table(path, rows, separator, names)
    if len(table.samples[0]) == len(names) + 1 and rows.texts[0].startswith('"1"'):  # R gives row numbers no name
        table = Table(path, rows, separator, ["", *names])
    for k, text in enumerate(rows.texts):
        row = cells.split_row(text, separator)
        lacking = set(range(len(row), table.width))
        if any(row[table.width :]) or (lacking and not (separator and lacking <= set(table.text_columns))):
            remedy = "Give it a cell for each, with quotation marks around those that hold the separator."
            raise table.error(k, f"the header names {table.width} columns, and this row has {len(row)}. {remedy}")
    return table
