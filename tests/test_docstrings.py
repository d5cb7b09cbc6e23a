"""Every public name documents its arguments and its result, and the examples in docstrings run."""

import dataclasses
import doctest
import inspect
import re
from importlib import import_module

import pytest
from optional import skip_without

PACKAGES = "curves imaging io learning manifolds metrics nn optimize plot registration signals testing".split()  # noqa: SIM905


def public(package):
    if package == "nn":
        skip_without("torch")
    module = import_module(f"geodesica.{package}")
    return {name: getattr(module, name) for name in module.__all__}


def ours(kind):
    return [base for base in kind.__mro__ if base.__module__.startswith("geodesica")]


def methods(kind):
    """For each public method, its definitions from the class up. An override need not repeat its parent's text."""
    found = {}
    for base in ours(kind):
        for name, member in vars(base).items():
            if not name.startswith("_") and inspect.isfunction(function := getattr(member, "__func__", member)):
                found.setdefault(name, []).append(function)
    return found


def entries(text, *sections):
    """The names that these sections of a docstring describe."""
    bodies = re.findall(rf"^(?:{'|'.join(sections)}):\n((?: .*\n|\n)*)", inspect.cleandoc(text or "") + "\n", re.M)
    return set(re.findall(r"^    \*{0,2}(\w+)(?: \(.*?\))?:", "".join(bodies), re.M))


def parameters(function):
    return set(inspect.signature(function).parameters) - {"self", "cls"}


def gaps_of_function(definitions):
    function, texts = definitions[0], [definition.__doc__ or "" for definition in definitions]
    if not any(texts):
        yield "no docstring"
    if missing := parameters(function) - set().union(*(entries(text, "Args") for text in texts)):
        yield f"Args lacks {sorted(missing)}"
    if extra := entries(texts[0], "Args") - parameters(function):
        yield f"Args names {sorted(extra)}, which it does not take"
    gives = inspect.signature(function).return_annotation not in (None, "None")
    if gives and not any(re.search(r"^\s*(Returns|Yields):$", text, re.M) for text in texts):
        yield "no Returns"


def gaps_of_class(kind):
    if not vars(kind).get("__doc__"):
        yield "no docstring"
    constructor = next((base for base in ours(kind) if "__init__" in vars(base)), None)
    if dataclasses.is_dataclass(kind) or issubclass(kind, tuple):
        source = "".join(map(inspect.getsource, ours(kind)))
        described = entries(kind.__doc__, "Args", "Attributes") | set(re.findall(r'(\w+): .*\n +r?"""', source))
        if missing := {name for name in parameters(kind) - described if not name.startswith("_")}:
            yield f"fields without a description: {sorted(missing)}"
    elif constructor:
        described = entries(kind.__doc__, "Args") or entries(constructor.__doc__, "Args")
        if different := parameters(constructor.__init__) ^ described:
            yield f"Args and the constructor differ in {sorted(different)}"
    for name, definitions in methods(kind).items():
        yield from (f"{definitions[0].__qualname__ or name}: {gap}" for gap in gaps_of_function(definitions))


@pytest.mark.parametrize("package", PACKAGES)
def test_arguments_and_results_are_documented(package):
    gaps = {}
    for name, value in public(package).items():
        for gap in gaps_of_class(value) if inspect.isclass(value) else gaps_of_function([value]):
            gaps.setdefault(gap if ": " in gap and "." in gap.split(":")[0] else f"{name}: {gap}")
    assert not gaps, "\n" + "\n".join(gaps)


@pytest.mark.parametrize("package", PACKAGES)
def test_examples(package, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for name, value in public(package).items():
        for test in doctest.DocTestFinder().find(value, name, globs={}):
            runner.run(test)
    assert runner.tries
    assert not runner.failures
