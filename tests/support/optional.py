"""Packages that the default environment lacks. Only the tests that use one skip without it."""

from importlib import import_module
from importlib.util import find_spec

import pytest


def _reason(package):
    return f"needs {package}, which `uv sync {'--extra torch' if package == 'torch' else '--group peers'}` installs"


def needs(package):
    """A mark for a test that imports the package itself, or makes geodesica import it."""
    return pytest.mark.skipif(find_spec(package) is None, reason=_reason(package))


def skip_without(package):
    """For a fixture, or the rest of a test."""
    __tracebackhide__ = True
    if find_spec(package) is None:
        pytest.skip(_reason(package))


def optional(module, package=None):
    """The module or, without its package, a placeholder that skips the test which calls anything in it."""
    package = package or module.partition(".")[0]
    return import_module(module) if find_spec(package) else _Missing(package)


class _Missing:
    def __init__(self, package):
        self._package = package

    def __getattr__(self, name):
        if name.startswith("_"):  # pytest looks for its own attributes on all that a test file defines
            raise AttributeError(name)
        return self

    def __call__(self, *arguments, **options):
        __tracebackhide__ = True
        skip_without(self._package)
