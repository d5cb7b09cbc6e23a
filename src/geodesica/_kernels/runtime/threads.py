"""One small thread pool for kernels that release the GIL.

Work is cut into chunks that depend on the input alone, so results do not depend on the number of threads. That number
follows the BLAS limit, which threadpoolctl, joblib, Dask and OMP_NUM_THREADS all set, or else `ThreadLimit`.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cached_property
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from geodesica._kernels.runtime.patience import handed_over
from geodesica._kernels.runtime.thread_limit import ThreadLimit
from geodesica._kernels.simd.lanes import LANES

Task = TypeVar("Task")
Result = TypeVar("Result")


class _Pool:
    def __init__(self) -> None:
        self.executor = ThreadPoolExecutor(os.cpu_count(), "geodesica")
        self.owner = threading.RLock()
        self.limits: list[tuple[Any, int]] = []
        self.claimed = self.busy = False

    @cached_property
    def blas(self) -> list[Any]:
        import scipy.linalg  # noqa: F401  (SciPy has a BLAS of its own, which must be loaded to be found)

        return ThreadpoolController().select(user_api="blas").lib_controllers

    def take_cores(self) -> None:
        self.claimed = True
        self.limits = [(library, library.num_threads) for library in self.blas]
        for library, _ in self.limits:
            library.set_num_threads(1)

    def return_cores(self) -> None:
        for library, count in self.limits:
            library.set_num_threads(count)
        self.limits, self.claimed = [], False


_pool = _Pool()


def _replace_pool() -> None:
    global _pool
    _pool.return_cores()
    _pool = _Pool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_replace_pool)


@contextmanager
def serial_blas() -> Iterator[int]:
    """Keep BLAS on one thread, and yield the number that it had. Concurrent callers and the pool's own tasks get 1.

    After a threaded call, OpenBLAS's workers spin for a tenth of a second, which halves the speed of our own.
    """
    pool = _pool
    if not pool.owner.acquire(blocking=False):
        yield 1
        return
    outermost = not pool.claimed
    try:
        if outermost:
            pool.take_cores()
        yield 1 if pool.busy else min((count for _, count in pool.limits), default=ThreadLimit.count)
    finally:
        if outermost:
            pool.return_cores()
        pool.owner.release()


def serial_blas_from(n: int) -> AbstractContextManager[Any]:
    """`serial_blas`, unless n×n matrices are too small for BLAS to use threads on."""
    return serial_blas() if n > 16 else nullcontext()


def spans(count: int, size: int, grain: int = 1) -> list[slice]:
    """Cut range(count) into nearly equal slices of about `size` at most, which start at multiples of `grain`."""
    if 0 < count <= size - size % grain:
        return [slice(0, count)]
    grains = -(-count // grain)
    pieces = -(-grains // max(size // grain, 1))
    if pieces > 1:
        pieces = min(pieces + pieces % 2, grains)  # an odd last piece would leave a core idle
    return [slice(grains * k // pieces * grain, min(grains * (k + 1) // pieces * grain, count)) for k in range(pieces)]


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

    with serial_blas() as threads:
        if threads == 1:
            return [function(task) for task in tasks]
        helpers = []
        try:
            _pool.busy = True
            with suppress(RuntimeError):  # no thread can start while the interpreter exits
                helpers = [_pool.executor.submit(handed_over(drain)) for _ in range(min(threads, len(tasks)) - 1)]
            drain()
            for future in helpers:
                if not future.cancel():
                    future.result()
        except Exception:
            wait([future for future in helpers if not future.cancel()])  # a stand-in may be about to fill their output
            raise
        finally:
            _pool.busy = False
    return results


def run_kernel(kernel: Callable[..., None], count: int, size: int, *arguments: Any) -> None:
    """Call `kernel(start, stop, *arguments)` over range(count), at most `size` items at a time."""
    if count <= size:
        kernel(0, count, *arguments)
    else:
        parallel_map(lambda span: kernel(span.start, span.stop, *arguments), spans(count, size, LANES))
