"""One small thread pool for kernels that release the GIL.

Work is cut into chunks that depend on the input alone, so results do not depend on the number of threads. That number
follows the BLAS limit, which threadpoolctl, joblib, Dask and OMP_NUM_THREADS all set.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Task = TypeVar("Task")
Result = TypeVar("Result")


class _Pool:
    def __init__(self) -> None:
        self.executor = ThreadPoolExecutor(os.cpu_count(), "geodesica")
        self.owner = threading.Lock()
        self.limits: list[tuple[Any, int]] = []

    @cached_property
    def blas(self) -> list[Any]:
        return ThreadpoolController().select(user_api="blas").lib_controllers

    @contextmanager
    def claim(self) -> Iterator[int]:
        """Take the cores from BLAS, and yield their number. Nested and concurrent callers get one."""
        if not self.owner.acquire(blocking=False):
            yield 1
            return
        try:
            self.limits = [(library, library.num_threads) for library in self.blas]
            for library, _ in self.limits:
                library.set_num_threads(1)
            yield min((count for _, count in self.limits), default=os.cpu_count() or 1)
        finally:
            self.restore_blas()
            self.owner.release()

    def restore_blas(self) -> None:
        for library, count in self.limits:
            library.set_num_threads(count)
        self.limits = []


_pool = _Pool()


def _replace_pool() -> None:
    global _pool
    _pool.restore_blas()
    _pool = _Pool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_replace_pool)


def spans(count: int, size: int) -> list[slice]:
    """Cut range(count) into nearly equal slices of at most `size`."""
    pieces = -(-count // max(size, 1))
    if pieces > 1:
        pieces = min(pieces + pieces % 2, count)  # an odd last piece would leave a core idle
    return [slice(count * k // pieces, count * (k + 1) // pieces) for k in range(pieces)]


def parallel_map(function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """`[function(task) for task in tasks]`, shared between this thread and the pool."""
    if len(tasks) < 2:
        return [function(task) for task in tasks]
    results: list[Any] = [None] * len(tasks)
    queue = deque(enumerate(tasks))

    def drain() -> None:
        try:
            while True:
                try:
                    index, task = queue.popleft()
                except IndexError:
                    return
                results[index] = function(task)
        finally:
            queue.clear()  # after an error or an interrupt, the other threads stop too

    with _pool.claim() as threads:
        helpers = []
        with suppress(RuntimeError):  # no thread can start while the interpreter exits
            helpers = [_pool.executor.submit(drain) for _ in range(min(threads, len(tasks)) - 1)]
        drain()
        for future in helpers:
            if not future.cancel():
                future.result()
    return results


def run_kernel(kernel: Callable[..., None], count: int, size: int, *arguments: Any) -> None:
    """Call `kernel(start, stop, *arguments)` over range(count), at most `size` items at a time."""
    if count <= size:
        kernel(0, count, *arguments)
    else:
        parallel_map(lambda span: kernel(span.start, span.stop, *arguments), spans(count, size))
