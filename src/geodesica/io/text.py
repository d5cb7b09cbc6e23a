"""Files as bytes, as text and as numbered lines. Any of them may be gzipped."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO, TextIOWrapper
from itertools import compress
from pathlib import Path

import numpy as np
from isal import igzip, isal_zlib

from geodesica._typing import Array

MAX_BYTES = 2**30
_CHUNK = 2**22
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


def suffix_of(path: Path) -> str:
    """In lower case, and that before any .gz."""
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() if suffix == ".gz" else suffix


def read_bytes(path: Path, limit: int, remedy: str) -> bytes:
    """The content, unpacked if the name ends in .gz. `remedy` is for one of more than `limit` bytes."""
    if path.is_dir():  # Windows would say that permission is denied
        raise ValueError(f"{path} is a directory. Name a file in it.")
    if path.stat().st_size <= limit:
        data = path.read_bytes()
        if _is_packed(data, path):
            data = _unpack(data, path, limit)
        if len(data) <= limit:
            return data
    raise ValueError(f"{path} is larger than the {limit // 2**30} GiB allowed. {remedy}")


def read_start(path: Path, size: int) -> bytes:
    """The first bytes of the content."""
    with path.open("rb") as stream:
        data = stream.read(size)
    return _unpack(path.read_bytes(), path, size)[:size] if _is_packed(data, path) else data


def _is_packed(data: bytes, path: Path) -> bool:
    return data.startswith(b"\x1f\x8b") and path.suffix.lower() == ".gz"  # a browser may have unpacked it


def _unpack(data: bytes, path: Path, limit: int) -> bytes:
    """It stops soon after the limit."""
    content = BytesIO()
    try:
        with igzip.IGzipFile(fileobj=BytesIO(data)) as stream:
            while content.tell() <= limit and content.write(stream.read(_CHUNK)):
                pass
    except (OSError, EOFError, isal_zlib.error) as error:  # type: ignore[misc]
        raise ValueError(f"{path} is damaged or cut short ({error}). Copy or compress it again.") from None
    return content.getvalue()


def read_text(path: Path) -> str:
    data = BytesIO(read_bytes(path, MAX_BYTES, "Save it in a binary format, such as .npy."))
    text = TextIOWrapper(data, "utf-8-sig", "backslashreplace").read()  # labels that differ must stay different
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
