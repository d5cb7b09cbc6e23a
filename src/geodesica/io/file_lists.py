"""Text files that list other files."""

import os
from pathlib import Path

from geodesica.io.text import PADDING, read_text

_SUFFIXES = (".txt", ".lst", ".list")
_LISTED = (
    ".npy",
    ".npz",
    ".zarr",
    ".nii",
    ".gz",
    ".nrrd",
    ".nhdr",
    ".mif",
    ".mih",
    ".mgh",
    ".mgz",
    ".fcsv",
    ".mrk.json",
)
_MAX_BYTES = 2**26
_MOST_TITLES = 3


def expand_list(path: Path) -> list[Path]:
    """The files that a list names, one a line and relative to its folder. Any other file stands for itself."""
    if path.suffix.lower() not in _SUFFIXES or path.stat().st_size > _MAX_BYTES:
        return [path]
    lines = enumerate((text.strip(PADDING).rstrip("/") for text in read_text(path).split("\n")), 1)
    names = [(number, name) for number, name in lines if name and not name.startswith("#")]

    def starts_list(k: int) -> bool:
        """A table's title may name another table, so that takes two files in a row."""
        found = sum(os.path.isfile(path.parent / name) for _, name in names[k : k + 2])
        return names[k][1].lower().endswith(_LISTED) or found == 2

    if (first := next(filter(starts_list, range(min(len(names), _MOST_TITLES + 1))), None)) is None:
        return [path]
    names = [line for k, line in enumerate(names) if k >= first or os.path.isfile(path.parent / line[1])]
    for number, name in names:
        if not os.path.exists(path.parent / name):
            raise ValueError(
                f"{path}, line {number}: there is no file {name[:200]}. Names are relative to the list's folder."
            )
    return [path.parent / name for _, name in names]
