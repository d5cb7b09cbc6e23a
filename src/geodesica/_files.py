"""Outputs are written whole or not at all."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeAlias

FilePath: TypeAlias = str | os.PathLike[str]

_DRAFTS = ".geodesica-"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def is_store(path: Path) -> bool:
    """Whether a folder is one Zarr array, which counts as a file."""
    return (
        path.suffix.lower() == ".zarr"
        and not path.is_symlink()
        and (path / "zarr.json").is_file()
        and ({entry.name for entry in path.iterdir()} <= {"zarr.json", "c"})
    )


@contextmanager
def whole_file(path: FilePath) -> Iterator[Path]:
    """Yield a draft of the same name to write to. It takes the place of `path` only if the block ends well."""
    target = Path(path)
    if (target.is_dir() and not is_store(target)) or not target.parent.is_dir():
        cause = "it is a folder" if target.is_dir() else f"the folder {target.parent} does not exist"
        raise ValueError(f"Cannot write {target}: {cause}. Give another name.")
    folder = None
    try:
        with TemporaryDirectory(dir=target.parent, prefix=_DRAFTS) as folder:
            draft = Path(folder, target.name)
            yield draft
            if target.is_dir():
                target.replace(Path(folder, "replaced"))
            draft.replace(target)
    except OSError as error:  # a failed write names no file, and a failed open names the draft
        if error.filename is not None:
            if folder is not None and Path(folder).name not in str(error.filename):
                raise
        elif error.errno not in _NO_ROOM:
            raise
        raise OSError(error.errno, error.strerror, str(target)) from None
