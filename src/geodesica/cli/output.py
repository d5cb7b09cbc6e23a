"""How results, messages and progress are shown."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from geodesica._progress import listening


def console(*, stderr: bool = False) -> Console:
    """Names from users' files stay text: nothing in them is read as markup."""
    width = None if stderr else 10_000  # to fit a table to the screen, digits would be cut off
    return Console(stderr=stderr, width=width, markup=False, highlight=False, emoji=False, soft_wrap=True)


def complain(kind: str, message: str) -> None:
    console(stderr=True).print(f"{kind}: {message}", style="red" if kind == "Error" else "yellow")


def print_json(results: dict[str, Any]) -> None:
    """JSON has no NaN or infinity, so they become null. A complex number is the pair of its parts."""
    text = json.dumps(results, default=lambda x: [x.real, x.imag] if isinstance(x, complex) else x.tolist())
    if "NaN" in text or "Infinity" in text:
        text = json.dumps(json.loads(text, parse_constant=lambda _: None))
    print(text)


def bold(text: str) -> Text:
    return Text(text, style="bold")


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
    bars = Progress(console=screen, transient=True, redirect_stdout=False)
    with bars if screen.is_terminal else nullcontext():  # disabled, older versions of Rich still print a line
        bars.add_task("Working", total=None)
        tasks: dict[str, Any] = {}

        def show(task: str, share: float) -> None:
            if task not in tasks:
                tasks[task] = bars.add_task(task, total=1)
            bars.update(tasks[task], completed=share)

        with listening(show):
            yield
