"""Text files that list other files."""

from pathlib import Path

from geodesica.io.table import read_lines

_SUFFIXES = (".txt", ".lst", ".list")
_LISTED = (".npy", ".npz", ".zarr", ".nii", ".gz", ".nrrd", ".nhdr", ".mif", ".mih")
_MAX_BYTES = 2**26


def expand_list(path: Path) -> list[Path]:
    """The files that a list names, one a line and relative to its folder. Any other file stands for itself."""
    if path.suffix.lower() not in _SUFFIXES or path.stat().st_size > _MAX_BYTES:
        return [path]
    names = [(number, text.strip(' \t"').rstrip("/")) for number, text in read_lines(path) if not text.startswith("#")]
    if not names or not names[0][1].lower().endswith(_LISTED):
        return [path]
    for number, name in names:
        if not (path.parent / name).exists():
            raise ValueError(
                f"{path}, line {number}: there is no file {name}. Names are relative to the list's folder."
            )
    return [path.parent / name for _, name in names]
