"""Whatever state the cache of compiled kernels is in, a call gives its result."""

import errno
import importlib.util

import numba
import pytest
from numba.core.caching import IndexDataCacheFile

from geodesica._kernels.runtime import jit


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """Makes the same kernel anew, as a new process would."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def fresh():
        def twice(x):
            return x + x

        return jit.kernel(twice)

    return fresh


def flip_a_bit(data):
    at = len(data) // 4
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[: len(data) // 2], flip_a_bit])
@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_a_damaged_cache_is_replaced(fresh, tmp_path, pattern, damage):
    fresh()(1)
    (file,) = tmp_path.rglob(pattern)
    file.write_bytes(damage(file.read_bytes()))
    for hits in 0, 1:
        kernel = fresh()
        assert kernel(21) == 42
        assert len(kernel.stats.cache_hits) == hits


def test_a_disk_that_fills_up_after_the_index_was_written(fresh, tmp_path, monkeypatch):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    fresh()(1)
    next(tmp_path.rglob("*.nbi")).unlink()
    monkeypatch.setattr(IndexDataCacheFile, "_save_data", fail)
    for _ in range(2):  # the second time, the index names the file that holds the code for integers
        assert fresh()(0.25) == 0.5


def test_running_without_the_compiler_gets_a_clear_message(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    with pytest.raises(ImportError, match="NUMBA_DISABLE_JIT"):
        jit.__spec__.loader.exec_module(importlib.util.module_from_spec(jit.__spec__))
