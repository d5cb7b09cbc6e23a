"""The outputs of a command: checked before the work, and saved all or none after it."""

import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from geodesica._files import is_store, whole_file
from geodesica._progress import report
from geodesica.cli.output import console, print_json, progress_bars

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PICTURE_SUFFIXES = (".png", ".pdf", ".svg", ".jpg", ".jpeg")
_FEW_FILES = 5


class Job:
    """One run of a command. `results` is what `--json` prints. A path that is None was not asked for."""

    def __init__(self, inputs: Iterable[Path | None], plot: Path | None, as_json: bool) -> None:
        self.results: dict[str, Any] = {}
        self._used = [path for path in inputs if path is not None]
        self._plot, self._as_json = plot, as_json
        self._writers: dict[Path, Callable[[Path], object]] = {}
        self._notes: dict[Path, str] = {}
        self.claim(_PICTURE_SUFFIXES, plot)

    def claim(self, suffixes: Sequence[str], *paths: Path | None) -> None:
        """Refuse now the outputs that could not be saved, or would take the place of an input or of each other."""
        for path in filter(None, paths):
            for other in self._used:
                if path.samefile(other) if path.exists() and other.exists() else _same_name(path, other):
                    raise ValueError(
                        f"Saving {path} would overwrite {other}, which this command uses. Give another name."
                    )
            if not path.name.lower().endswith(tuple(suffixes)):
                raise ValueError(f"Cannot save {path}. Name a file that ends in {', '.join(suffixes)}.")
            if path.is_dir() and not is_store(path):
                raise ValueError(f"Cannot save {path}: it is a folder. Give another name.")
            if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
                raise ValueError(f"Cannot save {path}: its folder does not exist or is read-only. Give another place.")
            self._used.append(path)

    def save(self, path: Path | None, write: Callable[[Path], object], note: str = "") -> None:
        """`finish` will call `write` with a draft of the file."""
        if path is not None:
            self._writers[path], self._notes[path] = write, note and f" ({note})"

    def finish(self, lines: Sequence[object], figure: Callable[[Any], "Figure"]) -> None:
        """Save, and print the `lines` or the JSON. `figure` gets `geodesica.plot`, which is slow to import."""
        if self._plot is not None:
            from geodesica import plot

            self.save(self._plot, lambda draft: plot.save_figure(figure(plot), draft))
        with ExitStack() as drafts, progress_bars() if len(self._writers) > _FEW_FILES else nullcontext():
            for index, (path, write) in enumerate(self._writers.items()):
                report("Saving", index / len(self._writers))
                write(drafts.enter_context(whole_file(path)))
        if self._as_json:
            print_json(self.results | {"saved": list(map(str, self._writers))})
            return
        screen = console()
        for line in [*lines, *(f"Saved {path}{note}" for path, note in self._notes.items())]:
            screen.print(line)


def _same_name(path: Path, other: Path) -> bool:
    return os.path.realpath(path) == os.path.realpath(other)  # Path.resolve raises on a loop of links


@contextmanager
def leaving_on_sigterm() -> Iterator[None]:
    """A batch system ends a job with SIGTERM, a closed terminal with SIGHUP, and a closed console with SIGBREAK.

    Leaving by an exception removes the drafts and stops the workers. What nohup ignores stays ignored.
    """

    def leave(number: int, frame: object) -> None:
        if number != signal.SIGTERM:  # the terminal and the shell each send one, and the second would stop the cleaning
            signal.signal(number, signal.SIG_IGN)
        sys.exit(128 + number)

    with ExitStack() as handlers:
        for name in "SIGTERM", "SIGHUP", "SIGBREAK":
            if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
                handlers.callback(signal.signal, number, signal.signal(number, leave))
        yield
