"""Small inputs do not wait for the compiler: NumPy serves them until compiling would pay.

A kernel that is in memory or in the cache always runs. One that is not is compiled as soon as the process has met a
large input, or has spent `seconds` in NumPy.
"""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import wraps
from typing import Any

import numpy as np

_MOST_ENTRIES = 2**16
seconds = 0.0 if os.environ.get("GEODESICA_COMPILE") == "1" else 1.0
_has_stand_in = ContextVar("has_stand_in", default=False)


class _NotCompiledError(Exception):
    pass


def before_compiling() -> None:
    """Leave the call to its stand-in, if it has one."""
    if _has_stand_in.get():
        raise _NotCompiledError


def handed_over(task: Callable[[], None]) -> Callable[[], None]:
    """A task for another thread, which compiles only if this thread would."""
    has_stand_in = _has_stand_in.get()

    def run() -> None:
        _has_stand_in.set(has_stand_in)
        task()

    return run


def standing_in_for(compiled: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorate the NumPy form of a function that calls kernels. It may change nothing before its last kernel starts."""

    def decorate(stand_in: Callable[..., Any]) -> Callable[..., Any]:
        is_missing = False

        @wraps(stand_in)
        def either(*arguments: Any) -> Any:
            global seconds
            nonlocal is_missing
            if seconds <= 0:
                return compiled(*arguments)
            if not is_missing:  # a look in the cache takes longer than most stand-ins
                token = _has_stand_in.set(True)
                try:
                    return compiled(*arguments)
                except _NotCompiledError:
                    is_missing = True
                finally:
                    _has_stand_in.reset(token)
            if any(isinstance(array, np.ndarray) and array.size > _MOST_ENTRIES for array in arguments):
                seconds = 0.0
            left, began = seconds, time.thread_time()
            if left > 0:
                # Where NumPy raises, a kernel gives NaN for that sample alone.
                with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
                    result = stand_in(*arguments)
                    seconds = min(seconds, left - (time.thread_time() - began))
                    return result
            return compiled(*arguments)

        return either

    return decorate
