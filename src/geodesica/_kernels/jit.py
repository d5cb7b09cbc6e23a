"""How kernels are compiled and cached."""

import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np

from geodesica._typing import Array

_FOLDER = Path(__file__).parent
_IMPORT = re.compile(rb"^from geodesica\._kernels(?:\.(\w+) import| import (\([^)]*\)|.*))", re.MULTILINE)
_INTERNAL = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


@cache
def _digest(module: str) -> int:
    """A checksum of a module of this package, and of those that it imports."""
    source = (_FOLDER / f"{module}.py").read_bytes()
    names = [name.decode() for match in _IMPORT.findall(source) for name in re.findall(rb"\w+", b" ".join(match))]
    return zlib.crc32(source + str([_digest(name) for name in names if (_FOLDER / f"{name}.py").exists()]).encode())


def kernel(function: Callable[..., Any]) -> Any:
    """Compile an entry point on its first call, and cache it on disk."""
    # numba watches only the function's own file. The name makes an edit to an imported helper miss the cache too.
    function.__qualname__ += f"_{_digest(function.__module__.rpartition('.')[2]):08x}"
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    with suppress(RuntimeError):  # where no folder can be written to, each process compiles for itself
        compiled.enable_caching()
    return compiled


def inline(function: Callable[..., Any]) -> Any:
    """Compile a helper into its callers, so that loops over a constant size unroll."""
    return numba.njit(forceinline=True, **_INTERNAL)(function)


def helper(function: Callable[..., Any]) -> Any:
    """Compile a helper that only kernels call."""
    return numba.njit(**_INTERNAL)(function)


def frozen(array: Array) -> Array:
    """A contiguous read-only view. Every input then has one numba type, and each kernel compiles once."""
    view = np.ascontiguousarray(array).view()
    view.setflags(write=False)
    return view
