"""Where results and messages go."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from geodesica._files import is_store
from geodesica._progress import listening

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


@contextmanager
def progress_bars() -> Iterator[None]:
    """Show the library's progress on standard error, if that is a terminal."""
    from rich.progress import Progress

    screen = console(stderr=True)
    with Progress(console=screen, transient=True, redirect_stdout=False, disable=not screen.is_terminal) as bars:
        tasks: dict[str, Any] = {}

        def show(task: str, share: float) -> None:
            if task not in tasks:
                tasks[task] = bars.add_task(task, total=1)
            bars.update(tasks[task], completed=share)

        with listening(show):
            yield


def check_output_path(path: Path, suffixes: Sequence[str], *others: Path | None) -> None:
    """Refuse before the work is done, not after. `others` are the command's inputs and its other outputs."""
    for other in filter(None, others):
        if path.samefile(other) if path.exists() and other.exists() else path.resolve() == other.resolve():
            raise ValueError(f"Saving {path} would overwrite {other}, which this command uses. Give another name.")
    if not path.name.lower().endswith(tuple(suffixes)) or (path.is_dir() and not is_store(path)):
        raise ValueError(f"Cannot save {path}. Name a file that ends in {', '.join(suffixes)}.")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise ValueError(f"Cannot save {path}: its folder does not exist or is read-only. Give another place.")


def check_plot_path(path: Path | None, *others: Path | None) -> None:
    if path is not None:
        check_output_path(path, _PICTURE_SUFFIXES, *others)
