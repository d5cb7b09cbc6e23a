"""The number of threads where threadpoolctl finds no BLAS to ask, as with Apple's Accelerate."""

import os

import threadpoolctl

_VARIABLES = ("OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def _allowed() -> int:
    values = (os.environ.get(name, "").partition(",")[0].strip() for name in _VARIABLES)  # OpenMP takes a list
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *(int(value) for value in values if value.isdecimal() and int(value))])


class ThreadLimit(threadpoolctl.LibController):
    """What `threadpool_limits` sets. A controller must name a loaded library, so this names the kernels' compiler."""

    user_api = internal_api = "geodesica"
    filename_prefixes = ("libllvmlite", "llvmlite")
    count = _allowed()

    def get_num_threads(self) -> int:
        return ThreadLimit.count

    def set_num_threads(self, num_threads: int) -> None:
        ThreadLimit.count = max(num_threads, 1)

    def get_version(self) -> None:
        return None


threadpoolctl.register(ThreadLimit)
