"""numba's cache on disk, made unable to stop a call: whatever goes wrong with it, the kernel is compiled."""

import pickle
import zlib
from contextlib import suppress
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps


class KernelCache(FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file: Any = _CheckedFiles(self._cache_file)

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            rtsys.initialize(context)  # numba would also import all its definitions, which only the compiler needs
            return self._load_overload(signature, context)
        except Exception:  # a damaged pickle raises nearly any kind
            with suppress(OSError):
                self.flush()  # or the damaged index would stop each save too
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, compiled)


class _CheckedFiles:
    """Machine code is run only if it is intact, and was saved under the key that is asked for.

    numba writes the index first. If the disk then fills up, the index points to an older file, for other arguments.
    """

    def __init__(self, files: Any) -> None:
        self._files, self.flush = files, files.flush

    def save(self, key: Any, code: Any) -> None:
        content = dumps((numba.__version__, key, code))
        self._files.save(key, (zlib.crc32(content), content))

    def load(self, key: Any) -> Any:
        checksum, content = self._files.load(key) or (None, b"")
        if checksum != zlib.crc32(content):
            return None
        version, saved_key, code = pickle.loads(content)
        return code if (version, saved_key) == (numba.__version__, key) else None
