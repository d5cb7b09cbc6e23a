"""Where results and messages go."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

_PICTURE_SUFFIXES = (".png", ".pdf", ".svg", ".jpg", ".jpeg")


def console(*, stderr: bool = False) -> Console:
    """Names from users' files stay text: nothing in them is read as markup."""
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def complain(kind: str, message: str) -> None:
    console(stderr=True).print(f"{kind}: {message}", style="red" if kind == "Error" else "yellow")


def print_json(results: dict[str, Any]) -> None:
    print(json.dumps(results, default=lambda value: value.tolist(), allow_nan=False))


def table(headers: list[str], rows: list[list[str]], *, labelled: bool = False) -> Table:
    """Columns of numbers, after a column of labels if `labelled`."""
    result = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for column, header in enumerate(headers):
        result.add_column(header, justify="left" if labelled and column == 0 else "right")
    for row in rows:
        result.add_row(*row)
    return result


def check_plot_path(path: Path, source: Path | None = None) -> None:
    """Refuse before the work is done, not after."""
    if source is not None and path.exists() and path.samefile(source):
        raise ValueError(f"The picture would overwrite the input {source}. Give --plot another name.")
    if path.suffix.lower() not in _PICTURE_SUFFIXES or path.is_dir():
        raise ValueError(f"Cannot save a picture as {path}. Name a file that ends in {', '.join(_PICTURE_SUFFIXES)}.")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise ValueError(f"Cannot save {path}: its folder does not exist or is read-only. Give --plot another place.")
