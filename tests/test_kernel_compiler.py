"""Kernels take a shorter way through numba's compiler. It must keep their meaning, and leave other functions alone."""

import gc
import importlib.util
import itertools
import sys

import numba
import numpy as np
import pytest
import typer

from geodesica import cli
from geodesica._kernels.runtime import jit


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))


def test_arrays_are_neither_leaked_nor_freed_early():
    @jit.inline
    def tail(values):
        return values[1:]

    @jit.helper
    def total(rows, k):
        row, found = rows[k], 0.0
        for i in range(len(row)):
            found += row[i]
        return found

    @jit.kernel
    def sums(rows):
        out = np.zeros(len(rows) + 1)
        view = tail(out)
        for k in range(len(rows)):
            view[k] = total(rows, k) + total(rows, 0)
        return view, tail(rows[0])

    rows = np.arange(6.0).reshape(2, 3).copy()
    before = sys.getrefcount(rows)
    found, rest = sums(rows)
    np.testing.assert_array_equal(found, [6, 15])
    np.testing.assert_array_equal(rest, [1, 2])
    assert found.base.refcount == 1
    del rest
    assert sys.getrefcount(rows) == before
    assert len(total.signatures) == 1  # the constant 0 has no version of its own


def test_loops_and_indices_mean_what_they_do_in_python():
    @jit.inline
    def by_threes(start, stop):
        return range(start, stop, 3)

    def visit(start, stop, step, table, out):
        for i in range(start, stop):
            out[0, -1] += table[i, -i]
        for i in range(start, stop, 2):
            out[1, 0] += table[np.uintp(abs(i)), i]
        for i in range(start, stop, -3):
            out[-2, 1] += table[i, 0] > 5
        for i in range(start, stop, step):
            out[2, 0] = 2 * out[2, 0] + i
        for i in by_threes(start, stop):
            out[2, 1] = 2 * out[2, 1] + i

    table, compiled = np.random.default_rng(0).integers(0, 99, (5, 6)).astype(np.int32), jit.kernel(visit)
    compiled(0, 0, 1, table, np.zeros((3, 2)))
    by_threes = by_threes.py_func
    for arguments in itertools.product(range(-4, 5), range(-4, 5), (-2, 1)):
        compiled(*arguments, table, found := np.zeros((3, 2)))
        visit(*arguments, table, expected := np.zeros((3, 2)))
        np.testing.assert_array_equal(found, expected)
    with pytest.raises(ValueError, match="must not be zero"):
        compiled(0, 1, 0, table, found)


def test_a_helper_is_linked_though_its_first_call_is_dead_code():
    twice = jit.helper(lambda x: 2 * x)
    more = jit.helper(lambda x: twice(x) + 1)

    @jit.kernel
    def total(count):
        found = 0
        for k in range(count):
            if k - k > 0:
                found += twice(k)
            found += more(k)
        return found

    assert total(3) == 9


def test_an_error_in_a_helper_reaches_the_caller():
    @jit.helper
    def room(count):
        return len(np.zeros(count))

    with pytest.raises(ValueError, match="negative"):
        jit.kernel(lambda count: room(count))(-1)
    assert gc.isenabled()


def test_a_users_function_compiles_as_it_would_without_us():
    assert jit.kernel(lambda a, b: max(a, b) / b)(1.0, 0.0) == np.inf
    own = numba.njit(lambda a, b: max(a, b) / b)
    with pytest.raises(ZeroDivisionError):
        own(1.0, 0.0)
    (compiled,) = own.overloads.values()
    assert all(type(kind).__module__.startswith("numba") for kind in compiled.type_annotation.typemap.values())
    assert all(type(part).__module__.startswith("numba") for part in compiled.library._linking_libraries)


def test_a_newer_numba_takes_its_own_way(monkeypatch):
    monkeypatch.setattr(numba, "version_info", numba.version_info._replace(short=(9, 0)))
    jit.__spec__.loader.exec_module(plain := importlib.util.module_from_spec(jit.__spec__))
    twice = plain.inline_with("contract")(lambda x: 2 * x)
    kernel = plain.kernel(lambda x: twice(x) + 1)
    assert kernel(3) == 7
    assert type(kernel.overloads[kernel.signatures[0]].library).__module__.startswith("numba")


def test_a_command_says_once_that_it_compiles_and_the_library_never(monkeypatch, capsys):
    def work():
        first = jit.kernel(lambda x: x + 1)(1)
        print(first, jit.kernel(lambda x: x + 2)(1))

    monkeypatch.setattr(cli, "app", app := typer.Typer())
    monkeypatch.setattr(sys, "argv", ["geodesica"])
    app.command()(work)
    for notes in 1, 0:
        with pytest.raises(SystemExit):
            cli.main()
        output = capsys.readouterr()
        assert (output.out, output.err.count("Compiling"), output.err.count("\n")) == ("2 3\n", notes, notes)
    jit.kernel(lambda x: x + 3)(1)
    assert not capsys.readouterr().err
