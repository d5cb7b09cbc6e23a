"""How long computations tell the command line how far they are."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_listener: ContextVar[Callable[[str, float], None] | None] = ContextVar("listener", default=None)
_waiting: list[Callable[[], None]] = []  # not a context variable, since any thread may be the first to compile


def report(task: str, share: float) -> None:
    """Say that this share of a task, from 0 to 1, is done. Call it from the caller's thread."""
    if (listener := _listener.get()) is not None:
        listener(task, share)


def is_watched() -> bool:
    return _listener.get() is not None


@contextmanager
def listening(listener: Callable[[str, float], None]) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def report_compiling() -> None:
    while _waiting:
        _waiting.pop()()


@contextmanager
def on_first_compilation(listener: Callable[[], None]) -> Iterator[None]:
    _waiting.append(listener)
    try:
        yield
    finally:
        _waiting.clear()
