"""What PLY and PCD share: a header of text, and then a record for each point, as text or binary."""

from pathlib import Path

import numpy as np

from geodesica._typing import Array
from geodesica.io.text import Lines, read_bytes

_MAX_BYTES = 2**33


def read_cloud_bytes(path: Path) -> bytes:
    return read_bytes(path, _MAX_BYTES, "Thin it, or cut it into parts.")


def text_rows(data: bytes, start: int) -> Lines:
    """The lines from this byte on that are not empty."""
    texts = str(memoryview(data)[start:], "latin-1").replace("\r", " ").split("\n")
    if not texts[-1]:
        texts.pop()
    first = data.count(b"\n", 0, start) + 1
    return Lines(texts, np.arange(first, first + len(texts))).where(list(map(str.strip, texts)))


def gather(data: bytes, count: int, columns: list[tuple[np.dtype, int, int]]) -> Array:
    """Points (count, 3), from the type of each coordinate, the byte of its first value, and the step to its next."""
    points = np.empty((count, 3))
    with np.errstate(invalid="ignore"):  # a signalling NaN
        for axis, (kind, offset, step) in enumerate(columns):
            points[:, axis] = np.ndarray(count, kind, data, offset, step)
    return points


def cut_short(path: Path, count: int, items: str = "points") -> ValueError:
    return ValueError(f"{path} is damaged or cut short: its header promises {count:,} {items}. Export it again.")
