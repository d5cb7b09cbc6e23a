"""Text files as numbered lines."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np

from geodesica._typing import Array

MAX_BYTES = 2**30
PADDING = ' \t\xa0,;|"'
"""What a spreadsheet leaves of empty cells."""
_QUOTED_CELL = re.compile(r'(?<![^,;\t\n])"(?:[^"]++|"")*+"(?![^,;\t\n])')


@dataclass(frozen=True)
class Lines:
    texts: list[str]
    numbers: Array
    """The place of each in its file, counted from 1."""

    def __len__(self) -> int:
        return len(self.texts)

    def __iter__(self) -> Iterator[tuple[int, str]]:
        return zip(self.numbers.tolist(), self.texts, strict=True)

    def __getitem__(self, part: slice) -> "Lines":
        return Lines(self.texts[part], self.numbers[part])

    def where(self, kept: Sequence[object]) -> "Lines":
        if all(kept):
            return self
        return Lines(list(compress(self.texts, kept)), self.numbers[np.fromiter(kept, bool, len(kept))])


def read_text(path: Path) -> str:
    if path.is_dir():  # Windows would say that permission is denied
        raise ValueError(f"{path} is a directory. Name a file in it.")
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than the {MAX_BYTES // 2**30} GiB allowed for text. Save it as .npy.")
    text = path.read_text(encoding="utf-8-sig", errors="backslashreplace")  # labels that differ must stay different
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text: it is binary or UTF-16. Save it as text or CSV in UTF-8.")
    return text


def read_lines(path: Path, *, join_cells: bool = False) -> Lines:
    """The lines that are not empty, with the typographic minus sign as a plain one.

    With `join_cells`, a line break in a quoted cell, as in a spreadsheet's notes, becomes a blank.
    """
    whole = read_text(path).replace("\N{MINUS SIGN}", "-")
    if join_cells:
        whole = _QUOTED_CELL.sub(lambda cell: cell[0].replace("\n", "\r"), whole)
    texts = whole.split("\n")
    if not texts[-1]:
        texts.pop()
    numbers = np.arange(1, len(texts) + 1)
    if join_cells and "\r" in whole:
        numbers[1:] += np.cumsum([text.count("\r") for text in texts[:-1]], dtype=int)
        texts = [text.replace("\r", " ") for text in texts]
    return Lines(texts, numbers).where([text.lstrip(PADDING) for text in texts])
