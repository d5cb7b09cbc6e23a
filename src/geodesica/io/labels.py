"""A class or a group for each sample of a data set."""

import itertools
import math
import os
import re
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

from geodesica._typing import Array
from geodesica.io.arrays import is_array_file, list_arrays, read_array
from geodesica.io.cells import is_comment, is_row_of_units, split_row
from geodesica.io.spellings import composed, fold, speller
from geodesica.io.text import read_lines

_LONGEST_LABEL = 4096  # bytes
_MOST_HEADER_ROWS = 3
_ROW_NUMBER = re.compile(r'^ *"?(\d+)"? +(?=[^\s,;])')
_MISSING = ("", "nan", "na", "n/a", "#n/a")


def label_names(path: Path, count: int) -> list[str]:
    """The arrays of a file that have one entry for each of `count` samples."""
    entries = list_arrays(path) if is_array_file(path) else {}
    return [
        name
        for name, (shape, dtype) in entries.items()
        if math.prod(shape) == count and dtype.kind in "biufSU" and dtype.itemsize <= _LONGEST_LABEL
    ]


def read_labels(source: str, data: Path, count: int) -> Array:
    """The array of that name in `data`, or else a file: .npy, or text. FILE:COLUMN picks one column of a table."""
    offered, path, column = label_names(data, count), Path(source), None
    if source in offered:
        return read_array(data, source).ravel()
    if not os.path.isfile(path):
        name, _, column = source.rpartition(":")
        path = Path(name)
    if not os.path.isfile(path):
        raise ValueError(
            f"{source!r} is no file, and {data} has no array of that name with one number or string for each of its "
            f"{count} samples. It offers: {', '.join(offered) or 'none'}."
        )
    if not is_array_file(path):
        return _read_text(path, column, count)
    names = [name for name in label_names(path, count) if column in (None, name)]
    if len(names) != 1:
        raise ValueError(f"{source} must be one array of {count} numbers or strings. Name one as {path}:NAME.")
    return read_array(path, names[0]).ravel()


def _read_text(path: Path, column: str | None, count: int) -> Array:
    """One label a row, perhaps below a title and a header, or all in one row. A missing one is None."""
    lines = [text for text in read_lines(path).texts if not is_comment(text)]
    separator: str | None = next((mark for mark in "\t;," if lines and mark in lines[-1]), ",")
    # R and pandas may put row numbers before a blank, where they would make every label a class of its own.
    numbers = {match[1] for text in lines[-count:] if (match := _ROW_NUMBER.match(text))}
    if len(numbers) == count:
        lines, separator = [_ROW_NUMBER.sub("", text) for text in lines], None if '"' in lines[-1] else separator
    elif len(lines) == 1 and separator == "," and "," not in lines[0]:
        separator = None
    rows = [split_row(text, separator) for text in lines]
    if len(rows) == 1:
        rows = [[cell] for cell in rows[0] if cell]
    above, body = rows[:-count], rows[-count:]
    if len(above) > 1 and len(above[-1]) > 1 and is_row_of_units(",".join(above[-1])):
        above.pop()
    miscounted = f"{path} has {len(rows)} labels, but there are {count} samples. Give one label a line."
    if len(body) < count or len(above) > _MOST_HEADER_ROWS:
        raise ValueError(miscounted)
    index = _choose_column(path, above[-1] if above else [], body, column)
    labels, heads = (["".join(row[index : index + 1]) for row in part] for part in (body, above))
    spellings = dict(zip(distinct := dict.fromkeys(labels), map(speller(), distinct), strict=True))
    labels = [spellings[label] for label in labels]
    tally, unnamed_index = Counter(labels), bool(above) and not above[-1][0]  # as pandas writes a header
    if not unnamed_index and any(head in tally or (head + labels[0]).isdigit() for head in heads if head):
        raise ValueError(miscounted)
    # A header would make up for the empty line of a missing label, and shift the others by one.
    lone = [label for label, times in tally.items() if times == 1 and label.lower() not in _MISSING]
    if not above and lone == labels[:1]:
        raise ValueError(
            f"{path} begins with {labels[0]!r}, which looks like a header, so one of the {count} labels is missing. "
            "Fill it in or, if that is a label, put a header above it."
        )
    for label, first in spellings.items():
        if composed(label) != first and label.lower() not in _MISSING:  # the genotypes AA and Aa are not one
            warnings.warn(f"{path}: {label!r} is read as {first!r}. If they differ, rename one.", stacklevel=2)
    return np.array([None if label.lower() in _MISSING else label for label in labels], object)


def _choose_column(path: Path, header: list[str], body: list[list[str]], column: str | None) -> int:
    """Unless one is named, the only column that is neither empty nor different in each row, as row numbers are."""
    names = list(map(fold, header))
    columns = list(itertools.zip_longest(*body, fillvalue=""))
    found = [k for k, cells in enumerate(columns) if any(cells) and (len(set(cells)) < len(cells) or len(columns) == 1)]
    if column is not None:
        found = [k for k, name in enumerate(names) if name == fold(column)]
    if len(found) != 1:
        raise ValueError(
            f"Which column of {path}? Name one as {path}:COLUMN. "
            f"Its header has: {', '.join(filter(None, header)) or 'no names'}."
        )
    return found[0]
