"""How kernels are compiled and cached."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np

from geodesica._typing import Array

_SOURCES = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))
_INTERNAL = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile an entry point on its first call, and cache it on disk."""
    # numba watches only the function's own file. The name makes an edit to any helper miss the cache too.
    function.__qualname__ += f"_{_SOURCES:08x}"
    return numba.njit(cache=True, nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)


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
