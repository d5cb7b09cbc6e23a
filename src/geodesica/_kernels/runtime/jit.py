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

from geodesica import _kernels
from geodesica._kernels.runtime.cache import KernelCache
from geodesica._kernels.runtime.patience import before_compiling
from geodesica._progress import report_compiling
from geodesica._typing import Array

if numba.config.DISABLE_JIT:
    raise ImportError(
        "geodesica cannot run while NUMBA_DISABLE_JIT is set: its kernels use SIMD types that exist only in compiled "
        "code. Unset the variable, or set it to 0."
    )

_NEWEST_TESTED = (0, 68)
_Pipeline: Any = numba.core.compiler.Compiler
_helper: Any = numba.njit
if numba.version_info.short <= _NEWEST_TESTED:  # a newer numba takes its own way, which is twice as long
    from geodesica._kernels.runtime.compiler import pipeline

    _Pipeline, _helper = pipeline.Compiler, pipeline.Helper

_PACKAGE = "geodesica._kernels"
_FOLDER = Path(_kernels.__file__).parent
_IMPORT = re.compile(rf"^ *from ({re.escape(_PACKAGE)}[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def _digest(module: str) -> int:
    """A checksum of a module of this package, and of those that it imports. Any other name gives 0."""
    path = _FOLDER.joinpath(*module.removeprefix(_PACKAGE).split("."))
    if module.rpartition(".")[2] not in _modules_in(path.parent):
        return 0
    source = path.with_suffix(".py").read_text("utf-8")
    imported = [
        _digest(name)
        for parent, names in _IMPORT.findall(source)
        for name in (parent, *(f"{parent}.{child}" for child in re.findall(r"\w+", names)))
    ]
    return zlib.crc32(f"{source}{imported}".encode())


@cache
def _modules_in(folder: Path) -> set[str]:
    return {path.stem for path in folder.glob("*.py")}


class Compiler(_Pipeline):
    def __init__(self, *arguments: Any) -> None:
        before_compiling()
        report_compiling()
        super().__init__(*arguments)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile an entry point on its first call, and cache it on disk."""
    # numba watches only the function's own file. The name makes an edit to an imported helper miss the cache too.
    function.__qualname__ += f"_{_digest(function.__module__):08x}"
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, pipeline_class=Compiler)(function)
    with suppress(RuntimeError, OSError):  # where no folder can be written to, each process compiles for itself
        compiled._cache = KernelCache(function)  # noqa: SLF001  (as `enable_caching` sets numba's own)
    return compiled


def inline(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a helper into its callers, so that loops over a constant size unroll."""
    return _helper(function, error_model="numpy", forceinline=True, **options)


def inline_with(flag: str) -> Callable[[Callable[..., Any]], Any]:
    """`inline`, with one of LLVM's fast-math flags."""
    return lambda function: inline(function, fastmath={flag})


def helper(function: Callable[..., Any]) -> Any:
    """Compile a helper that only kernels call."""
    return _helper(function, error_model="numpy")


def frozen(array: Array) -> Array:
    """A contiguous read-only view. Every input then has one numba type, and each kernel compiles once."""
    view = np.ascontiguousarray(array).view()
    view.setflags(write=False)
    return view
